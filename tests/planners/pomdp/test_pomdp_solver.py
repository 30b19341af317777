"""The POMDP solver, against brute force and published values."""

import numpy as np
import pytest

from mdp import MDP, POMDP, ConvergenceError, ModelError, evaluate, load, load_policy, worlds
from planners import qmdp, solve
from planners.pomdp import blocks, search_state, solver
from support.small_pomdps import KINDS, small_pomdp

TIGER = worlds.tiger()


@pytest.fixture(autouse=True)
def short_refinement(monkeypatch):
    monkeypatch.setattr(solver, "_CURVE_WORK", 10**7)


@pytest.mark.parametrize(("discount", "optimum"), [(0.95, 19.371368), (0.75, 1.933439), (0, -1)])
def test_tiger_has_its_published_value(discount, optimum):
    solution = solve(worlds.tiger(discount=discount), tolerance=1e-6)
    assert solution.error_bound <= 1e-6
    assert solution.start_value == pytest.approx(optimum, abs=2e-6)
    assert solution.full_sight == pytest.approx(10 / (1 - discount))


def test_tigers_policy_is_the_textbooks_and_survives_a_file(tmp_path):
    solution = solve(TIGER)
    assert len(solution.policy.nodes) == 5
    play = solution.policy.new_episode()
    assert [play(seen) for seen in (2, 0, 1, 0, 0, 1)] == [0, 0, 0, 0, 2, 0]
    assert [solution.action([p, 1 - p]) for p in (0.01, 0.85)] == ["open left", "listen"]
    assert solution.bounds("left") == pytest.approx((10 + 0.95 * 19.371368,) * 2, abs=0.01)
    solution.policy.save(path := tmp_path / "policy.npz")
    for policy in load(path), load_policy(path), load_policy(path, TIGER):
        assert evaluate(policy, TIGER).mean == pytest.approx(19.371368)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_the_bounds_bracket_brute_force_and_the_policy_attains_the_lower(kind, seed, monkeypatch):
    if seed == 1:  # As large models do: components are split by observation, or blocks are coarse.
        monkeypatch.setattr(blocks, "_SPLIT_ABOVE", 0)
        monkeypatch.setattr(blocks, "_SPLIT_RATIO", 1)
    monkeypatch.setattr(blocks, "_MAX_PASSES", 0 if seed == 2 else 200)
    small = small_pomdp(kind, seed, 0.35)
    low, high = small.optimum(8)
    tolerance = 1e-5 * max(1, abs(low))
    solution = solve(small.pomdp, tolerance=tolerance)
    noise = 1e-13 * max(1, abs(low))
    assert solution.error_bound <= tolerance
    assert high - low < 300 * tolerance
    for bracket in solution.history:
        assert bracket.lower <= high + noise and low - noise <= bracket.upper
    score = evaluate(solution.policy, small.pomdp)
    assert score.exact and solution.start_value <= score.mean <= solution.history[-1].upper
    belief = np.random.default_rng(seed).dirichlet(np.ones(small.pomdp.n_states))
    if kind != "masked":
        lower, upper = solution.bounds(belief)
        low, high = small.optimum(6, (belief * ~small.pomdp.model.terminal)[None])
        assert lower <= high and low <= upper


@pytest.mark.parametrize("kind", KINDS)
def test_whenever_it_is_stopped_the_bounds_hold(kind, monkeypatch):
    small, brackets = small_pomdp(kind, 5, 0.9), []
    for work in 1, 10**4, 10**5, 10**6:
        monkeypatch.setattr(solver, "_DEFAULT_WORK", work)
        monkeypatch.setattr(solver, "_WORK_PER_CALL", work)
        monkeypatch.setattr(solver, "_CURVE_WORK", 0)
        solution = solve(small.pomdp)
        value = evaluate(solution.policy, small.pomdp).mean
        if len(solution.policy.nodes) < 100 and kind != "pit":
            assert value == pytest.approx(small.value_of(solution.policy))
        assert value >= solution.start_value
        brackets.append((value, solution.start_value + solution.error_bound))
    assert max(value for value, _ in brackets) <= min(upper for _, upper in brackets)


def test_with_two_states_it_agrees_with_a_fine_grid_at_every_belief():
    small = next(x for x in (small_pomdp("still", k, 0.9) for k in range(99)) if len(x.moves) == 2)
    grid, values = np.linspace(0, 1, 2001), np.zeros(2001)
    beliefs = np.c_[1 - grid, grid]
    joint = np.einsum("ns,sat,ato->naot", beliefs, small.moves, small.sensor)
    probabilities = joint.sum(axis=3)
    for _ in range(200):
        later = (probabilities * np.interp(joint[..., 1] / probabilities, grid, values)).sum(axis=2)
        values = (beliefs @ small.rewards + 0.9 * later).max(axis=1)
    solution = solve(small.pomdp)
    for belief, value in zip(beliefs[::333], values[::333], strict=True):
        lower, upper = solution.bounds(belief)
        assert value - 0.02 < lower <= value + 1e-7 and value - 1e-4 <= upper < value + 0.02


def test_a_rover_has_a_block_for_each_location_and_beats_qmdp():
    rover = worlds.rock_sample(size=3, rocks=3)
    assert np.diff(blocks.find_blocks(rover, coarse=False).first).tolist() == [8] * 9
    solution = solve(rover, tolerance=0.01)
    played = evaluate(solution.policy, rover, episodes=1_000, seed=0)
    assert played.interval[0] < solution.start_value < played.interval[1]
    assert (
        evaluate(qmdp(rover), rover, horizon=100, seed=0).mean
        < solution.start_value
        < solution.full_sight
    )


def test_the_t_maze_needs_only_memory():
    solution = solve(worlds.t_maze())
    assert solution.start_value == pytest.approx(4 * 0.98**10) == solution.full_sight


def test_qmdp_tracks_the_belief_and_never_gathers_information():
    play = qmdp(TIGER).new_episode()
    assert [play(seen) for seen in (2, 0, 0)] == [0, 0, 2]
    assert play.memory["probabilities"][0] == pytest.approx(0.85**2 / (0.85**2 + 0.15**2))

    def outcomes(side, action):
        yield side, 1, {"look": -2, "wait": -1, side: 10}.get(action, -100), action in "ab"

    model = MDP.from_function(
        {"a": 0.5, "b": 0.5}, ["a", "b", "look", "wait"], outcomes, discount=0.5
    )
    doors = POMDP(model, lambda side, action: side if action == "look" else "nothing")
    assert evaluate(qmdp(doors), doors).mean == pytest.approx(-2)
    assert solve(doors).start_value == pytest.approx(3)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_search_returns_what_it_has(error, monkeypatch, recwarn):
    calls = iter(range(20))

    def room(search):
        if next(calls, None) is None:
            raise error
        return search_state.grow_pools(search)

    monkeypatch.setattr(solver, "grow_pools", room)
    monkeypatch.setattr(solver, "_WORK_PER_CALL", 10**4)
    solution = solve(TIGER)
    assert -20 < solution.start_value < 19.37 < solution.start_value + solution.error_bound < 90
    assert ("interrupted" in repr(solution), len(recwarn)) == (
        (True, 0) if error is KeyboardInterrupt else (False, 1)
    )


def test_limits_are_respected_and_bad_ones_refused():
    assert solve(worlds.rock_sample(size=4, rocks=4), seconds=1e-3).stopped == "time ran out"
    with pytest.raises(ModelError, match="discount"):
        solve(worlds.t_maze(discount=1))
    with pytest.raises(ConvergenceError, match="out of reach"):
        solve(TIGER, tolerance=1e-15)
    with pytest.raises(ValueError, match="seconds"):
        solve(TIGER, seconds=0)
    with pytest.raises(ValueError, match="for a POMDP"):
        solve(TIGER.model, seconds=1)
