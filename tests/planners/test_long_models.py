"""Long, thin models full of traps, where policy iteration from a poor start needs many rounds."""

import numpy as np
import pytest

from benchmarks.call_growth import rope, walk
from mdp import Game
from planners import average_reward, q_values, reachability, solve
from planners.exact.solvers.state import SolverState


@pytest.fixture
def backups(monkeypatch):
    """A list with an item for each Bellman backup that a solver makes."""
    made, improve = [], SolverState.improve
    monkeypatch.setattr(SolverState, "improve", lambda *a, **k: made.append(improve(*a, **k)))
    return made


@pytest.mark.parametrize("shape", ["line", "ring", "restarts"])
def test_average_reward_solves_its_equations_in_few_backups(shape, backups):
    model = walk(shape, 20_000, 1)
    best = average_reward(model)
    assert best.error_bound < 1e-8 and len(backups) < 200
    next_gain = q_values(best.gain, model) - model.rewards
    assert next_gain.max(axis=1) == pytest.approx(best.gain, abs=1e-12)
    q = q_values(best.bias, model)
    taken = q[np.arange(model.n_states), best.policy.actions]
    assert taken == pytest.approx(best.gain + best.bias, abs=1e-6)
    if shape == "line":  # It has one end component, so every action preserves the gain.
        assert q.max(axis=1) == pytest.approx(taken, abs=1e-6)


def test_a_shortest_path_on_a_line_takes_few_backups(backups):
    model = walk("line", 20_000, 1)
    model = model.replace(rewards=-model.rewards, terminal=[0])
    best = solve(model)
    assert len(backups) < 30
    assert q_values(best.values, model)[1:].max(axis=1) == pytest.approx(best.values[1:], abs=1e-6)


@pytest.mark.parametrize("minimize", [False, True])
def test_reachability_on_a_line_has_the_gamblers_ruin_probabilities(minimize, backups):
    n = 20_000
    model = walk("line", n, 1)
    best = reachability(model, [0], avoid=[n - 1], minimize=minimize)
    assert len(backups) < 100
    # The best action has the most extreme odds of moving towards the goal.
    moves = model.outcomes.matrix()[3 : 3 * (n - 1)]
    odds = np.log(moves.data[::3] / moves.data[2::3]).reshape(-1, 3)
    heights = np.r_[0, np.cumsum(odds.min(axis=1) if minimize else odds.max(axis=1))]
    beyond = np.logaddexp.accumulate(heights[::-1])[::-1]
    assert best.values[:-1] == pytest.approx(np.exp(beyond - beyond[0]), abs=1e-9)


@pytest.mark.parametrize("shape", ["line", "grid"])
def test_a_game_near_discount_1_is_a_saddle_point(shape):
    model, players = walk(shape, 1500, 0.9999), np.random.default_rng(0).integers(2, size=1500)
    best = solve(Game(model, players))
    q = q_values(best.values, model)
    backed_up = np.where(players == 0, q.max(axis=1), q.min(axis=1))
    assert np.abs(backed_up - best.values).max() / 1e-4 <= best.error_bound < 1e-6
    assert best.regret(best.policy).total < 1e-6


def test_a_long_undiscounted_tug_of_war_is_a_fair_walk():
    game = rope(1000, 1)
    best = solve(game)
    # Both players push, so every two moves are one step of a symmetric walk between even places.
    values = [best.value((place, 0)) for place in (200, 400, 600, 800)]
    assert np.diff(values) == pytest.approx(0.4, abs=1e-2) and best.error_bound < 1e-6
    assert np.diff(values, 2) == pytest.approx(0, abs=1e-9)
