"""The prediction rules on literal numbers, and their convergence to the exact values."""

import numpy as np
import pytest

from mdp import (
    MDP,
    ConvergenceError,
    Policy,
    PolicyError,
    Schedule,
    TabularPolicy,
    evaluate,
    worlds,
)
from planners import (
    Estimate,
    linear_td_evaluation,
    lstd_evaluation,
    monte_carlo_evaluation,
    td_evaluation,
)
from support.tapes import Tape, loop, uneven

WALK = worlds.random_walk()
DRIFT = TabularPolicy.uniform(WALK)
methods = pytest.mark.parametrize(
    ("method", "options"),
    [
        (td_evaluation, {}),
        (td_evaluation, {"n_step": 3}),
        (td_evaluation, {"trace_decay": 0.8}),
        (td_evaluation, {"trace_decay": 1, "traces": "replacing"}),
        (monte_carlo_evaluation, {}),
        (monte_carlo_evaluation, {"first_visit": False}),
        (linear_td_evaluation, {"trace_decay": 0.5}),
        (lstd_evaluation, {}),
        (lstd_evaluation, {"trace_decay": 0.5}),
    ],
)


def one_hot(model):
    return model.replace(features=np.eye(model.n_states))


def replay(method, tape, **options):
    options = {"discount": 1, "episodes": len(tape), **options}
    return method(lambda state: 0, Tape(tape), **options).values.tolist()


@methods
def test_every_method_converges_with_its_defaults(method, options):
    found = method(DRIFT, one_hot(WALK), steps=1_000_000, seed=0, **options)
    assert isinstance(found, Estimate)
    assert found.values == pytest.approx([0, 1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 0], abs=0.04)
    assert found.visits.sum() == found.steps == 1_000_000


@methods
def test_a_time_limit_is_bootstrapped_through(method, options):
    found = method([0], one_hot(loop()), steps=500_000, seed=0, **options)
    assert found.values[0] == pytest.approx(10, abs=0.01)


@methods
def test_recording_changes_nothing_and_gives_the_error(method, options):
    for budget in ({"episodes": 30}, {"steps": 20_011}):
        plain = method(DRIFT, one_hot(WALK), seed=1, **budget, **options)
        recorded = method(DRIFT, one_hot(WALK), seed=1, record=True, **budget, **options)
        np.testing.assert_array_equal(plain.values, recorded.values)
        np.testing.assert_array_equal(recorded.history[-1].values, plain.values)
        assert plain.history == ()
        assert recorded.history[0].error == pytest.approx(np.sqrt(11) / 6)
        assert recorded.history[-1].error < recorded.history[0].error


def test_history_counts_episodes():
    history = td_evaluation(DRIFT, WALK, episodes=50, seed=0, record=True).history
    assert [reading.episodes for reading in history] == list(range(51))


def test_the_default_step_size_copes_with_a_long_horizon():
    found = td_evaluation([0], loop(discount=0.999, time_limit=None), steps=1_000_000)
    assert found.values[0] == pytest.approx(1000, rel=0.01)


def test_traces_do_not_outlive_an_episode():
    for first in ([0, 0], [0, 0, 2]):
        assert replay(td_evaluation, [first, [1, 1]], step_size=0.5, trace_decay=0.8) == [
            0,
            0.5,
            0,
            0,
        ]


@pytest.mark.parametrize("traces", ["accumulating", "replacing"])
@pytest.mark.parametrize("trace_decay", [0, 0.01, 0.6, 1])
def test_td_lambda_matches_the_textbook_loop(trace_decay, traces):
    rng = np.random.default_rng(0)
    states, rewards = rng.integers(4, size=400).tolist(), rng.normal(size=400)
    tape = [x for step in zip(states, rewards, strict=True) for x in step]
    settings = {"step_size": 0.1, "discount": 0.9, "trace_decay": trace_decay, "traces": traces}
    values, trace = np.zeros(5), np.zeros(5)
    for state, reward, successor in zip(states, rewards, [*states[1:], 4], strict=True):
        trace[state] = 1 + trace[state] * (traces == "accumulating")
        values += 0.1 * (reward + 0.9 * values[successor] - values[state]) * trace
        trace *= 0.9 * trace_decay
    assert replay(td_evaluation, [tape], **settings) == pytest.approx(values[:4], abs=1e-8)


def test_n_step_td_looks_n_rewards_ahead_and_stops_at_the_end():
    episodes, settings = [[0, 1, 1, 2, 2, 4], [3, 16]], {"discount": 0.5, "initial": 8}
    assert replay(td_evaluation, episodes, n_step=2, step_size=1, **settings) == [4, 4, 4, 16]


def test_monte_carlo_averages_first_or_every_visit():
    episodes = [[0, 1, 0, 2], [0, 7]]
    assert replay(monte_carlo_evaluation, episodes)[0] == 5
    assert replay(monte_carlo_evaluation, episodes, first_visit=False)[0] == 4


def test_a_schedule_runs_on_the_budgets_clock():
    falling, tape = Schedule.linear(0.5, 0), [[0, 0, 1, 8]] * 2
    assert replay(td_evaluation, tape, step_size=falling)[1] == 5
    assert replay(td_evaluation, tape, step_size=falling, episodes=None, steps=4)[1] == 3.625


def test_td_beats_monte_carlo_on_the_random_walk():
    def error(method, step_size):
        settings = {"episodes": 50, "step_size": step_size, "initial": 0.5}
        runs = [method(DRIFT, WALK, seed=seed, **settings).values[1:6] for seed in range(60)]
        return np.sqrt(((runs - np.arange(1, 6) / 6) ** 2).mean(axis=1)).mean()

    worst_td = max(error(td_evaluation, size) for size in (0.05, 0.1))
    assert worst_td < min(error(monte_carlo_evaluation, size) for size in (0.01, 0.04))


@pytest.mark.parametrize("on_env", [False, True])
def test_importance_sampling_values_the_target_policy(on_env):
    rows = [(s, a, s + 1, 1.0, float(a), s == 1) for s in (0, 1) for a in (0, 1)]
    model = MDP.from_transitions(rows, discount=1, start=0)
    target, problem = TabularPolicy([1, 1, -1]), model.as_env() if on_env else model
    settings = {"behavior": TabularPolicy.uniform(model), "discount": 1, "seed": 0}
    weighted = monte_carlo_evaluation(target, problem, episodes=30, **settings)
    ordinary = monte_carlo_evaluation(target, problem, episodes=600, weighted=False, **settings)
    assert weighted.values.tolist() == [2, 1, 0]
    assert ordinary.values == pytest.approx([2, 1, 0], abs=0.35)
    assert ordinary.values[0] != 2
    with pytest.raises(PolicyError, match="takes action 1 and the behavior never does"):
        monte_carlo_evaluation(target, problem, episodes=1, behavior=[0, 0, -1])


def test_blackjacks_published_state_off_policy():
    game = worlds.blackjack().replace(start=(13, 2, True))
    stick, hit = (game.action_labels.index(name) for name in ("stick", "hit"))
    actions = [hit if isinstance(s, tuple) and s[0] < 20 else stick for s in game.state_labels]
    policy = np.where(game.terminal, -1, actions)
    settings = {"behavior": TabularPolicy.uniform(game), "episodes": 400_000, "seed": 0}
    found = monte_carlo_evaluation(policy, game, **settings)
    assert found.values[game.index((13, 2, True))] == pytest.approx(-0.277204, abs=0.02)


def test_on_a_tuple_space_values_are_indexed_by_the_observation():
    found = monte_carlo_evaluation(lambda hand: 0, "Blackjack-v1", episodes=1500, seed=0)
    assert found.values.shape == (32, 11, 2)
    assert found.values[20, 10, 0] == pytest.approx(0.435, abs=0.25)


@pytest.mark.parametrize("method", [linear_td_evaluation, lstd_evaluation])
def test_linear_methods_find_the_td_fixed_point(method):
    line = WALK.replace(features=np.arange(7.0)[:, None] * 1000)
    found = method(DRIFT, line, steps=1_000_000, seed=0)
    assert found.weights == pytest.approx([1 / 6000], rel=0.05)
    assert found.values[[0, 6]].tolist() == [0, 0]

    # One constant feature on the episode 0, 1, end, with rewards 0 and 1 at discount 0.5.
    rows = [(0, 0, 1, 1.0, 0.0, False), (1, 0, 0, 1.0, 1.0, True)]
    flat = MDP.from_transitions(rows, discount=0.5, start=0).replace(features=[[1], [1]])
    for trace_decay, expected in [(0, 2 / 3), (1, 3 / 4)]:
        found = method([0, 0], flat, steps=200_000, trace_decay=trace_decay)
        assert found.weights == pytest.approx([expected], abs=0.01)


def test_divergence_is_reported():
    with pytest.raises(ConvergenceError, match="diverged"):
        linear_td_evaluation(DRIFT, one_hot(WALK), steps=100_000, step_size=5, seed=0)
    endless = worlds.random_walk(length=60)
    with pytest.raises(ConvergenceError, match="diverged"):
        td_evaluation(
            TabularPolicy.uniform(endless), endless, steps=10**6, step_size=1, trace_decay=1, seed=0
        )


class Always(Policy):
    def __init__(self, action):
        self.action = action

    def act(self, observations, context):
        return np.full(len(observations), self.action)


def test_a_policy_that_only_acts_is_followed_and_checked():
    found = td_evaluation(Always(0), uneven(), steps=3000, seed=0, record=True)
    assert found.values == pytest.approx([-14, -10], abs=0.5)
    assert np.isnan(found.history[-1].error)
    with pytest.raises(PolicyError, match="not available"):
        td_evaluation(Always(1), uneven(), steps=1)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (td_evaluation, {}, "one budget"),
        (td_evaluation, {"steps": 1, "episodes": 1}, "one budget"),
        (td_evaluation, {"steps": 0}, "steps must be"),
        (td_evaluation, {"steps": 1, "trace_decay": 2}, "trace_decay"),
        (td_evaluation, {"steps": 1, "trace_decay": 0.5, "n_step": 2}, "not both"),
        (monte_carlo_evaluation, {"steps": 1, "behavior": DRIFT, "step_size": 0.1}, "step_size"),
        (lstd_evaluation, {"steps": 1}, "features"),
    ],
)
def test_bad_options_are_refused(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(DRIFT, WALK, **options)


def test_the_error_ignores_states_that_the_policy_cannot_reach():
    model = uneven().replace(start=1)
    history = td_evaluation([0, 0], model, steps=20_000, seed=0, record=True).history
    assert evaluate([0, 0], model).values[0] == pytest.approx(-14)
    assert history[-1].error < 0.05
