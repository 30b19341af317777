"""The gridworlds, against the answers in their books."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mdp import TabularPolicy, evaluate, gridworld, worlds
from planners import backward_induction, policy_evaluation, solve


def start_value(model):
    return model.start @ solve(model).values


def test_5x5_random_and_optimal_values():
    model = worlds.gridworld_5x5()
    random = evaluate(TabularPolicy.uniform(model), model).values.reshape(5, 5)
    best = solve(model).values.reshape(5, 5)
    assert_allclose(random[0], [3.3090, 8.7893, 4.4276, 5.3224, 1.4922], atol=5e-5)
    assert_allclose(random[4], [-1.9, -1.3, -1.2, -1.4, -2.0], atol=0.05)
    assert_allclose(best[0], [21.9775, 24.4194, 21.9775, 19.4194, 17.4775], atol=5e-5)
    assert_allclose(best[4], [14.4, 16.0, 14.4, 13.0, 11.7], atol=0.05)
    assert best[0, 1] == pytest.approx(10 / (1 - 0.9**5), abs=1e-6)


def test_4x4_sweeps_limit_and_optimum():
    model = worlds.gridworld_4x4()
    uniform = TabularPolicy.uniform(model)
    for sweeps, top in [
        (3, [0.0, -2.4, -2.9, -3.0, -2.4, -2.9, -3.0, -2.9]),
        (10, [0.0, -6.1, -8.4, -9.0, -6.1, -7.7, -8.4, -8.4]),
    ]:
        assert_allclose(policy_evaluation(uniform, model, sweeps=sweeps).values[:8], top, atol=0.07)
    limit = [0, -14, -20, -22, -14, -18, -20, -20]
    assert_allclose(evaluate(uniform, model).values, limit + limit[::-1])
    best = [0, -1, -2, -3, -1, -2, -3, -2]
    assert_allclose(solve(model).values, best + best[::-1], atol=1e-6)


@pytest.mark.parametrize(("edition", "higher"), [(3, 0), (4, 0.04)])
def test_4x3_utilities_and_policy(edition, higher):
    model = worlds.gridworld_4x3(edition=edition)
    solution = solve(model)
    third = [0.811558, 0.867808, 0.917808, 0.761558, 0.660274]
    third += [0.705308, 0.655308, 0.611416, 0.387925]
    assert_allclose(solution.values[~model.terminal], np.add(third, higher), atol=2e-6)
    book = TabularPolicy(model.grid.read_arrows("R R R *\nU # U *\nU L L L")).actions
    assert (solution.policy.actions == book)[~model.terminal].all()


@pytest.mark.parametrize("edition", [3, 4])
@pytest.mark.parametrize(
    ("reward", "x", "y", "below", "above"),
    [
        (-1.649707, 3, 2, "right", "up"),
        (-1.564259, 3, 1, "right", "up"),
        (-0.731138, 1, 1, "right", "up"),
        (-0.452624, 4, 1, "up", "left"),
        (-0.084989, 2, 1, "right", "left"),
        (-0.044833, 3, 1, "up", "left"),
        (-0.027357, 3, 2, "up", "left"),
        (-0.022145, 4, 1, "left", "down"),
    ],
)
def test_4x3_policy_changes_with_the_step_reward(edition, reward, x, y, below, above):
    for offset, action in [(-2e-5, below), (2e-5, above)]:
        model = worlds.gridworld_4x3(step_reward=reward + offset, edition=edition)
        assert solve(model, tolerance=1e-9).policy.to_dict(model)[3 - y, x - 1] == action


def test_4x3_third_edition_discounts_the_exit():
    # U = r + 0.9 * 1 beside the exit, where the book's exit is a state worth 1.
    model = worlds.gridworld_4x3(slip=0, discount=0.9)
    assert solve(model).values[model.index((0, 2))] == pytest.approx(-0.04 + 0.9, abs=1e-6)


def test_cliff_walking():
    model = worlds.cliff_walking()
    assert start_value(model) == pytest.approx(-13, abs=1e-6)
    assert model.rewards[model.index((3, 0))].tolist() == [-1, -100, -1, -1]
    slippery = worlds.cliff_walking(slip=2 / 3, discount=0.99)
    assert start_value(slippery) == pytest.approx(-46.352672, abs=2e-6)


@pytest.mark.parametrize(
    ("options", "n_actions", "steps"),
    [({}, 4, 15), ({"diagonal": True}, 8, 7), ({"diagonal": True, "stay": True}, 9, 7)],
)
def test_windy_gridworld_shortest_paths(options, n_actions, steps):
    model = worlds.windy_gridworld(**options)
    assert model.n_actions == n_actions
    assert start_value(model) == pytest.approx(-steps, abs=1e-6)


def test_exploring_in_the_wind():
    model = worlds.windy_gridworld()
    exploring = TabularPolicy.epsilon_greedy(solve(model).q_values.round(3), 0.1, model=model)
    assert evaluate(exploring, model).mean == pytest.approx(-17.0533, abs=5e-5)


def test_dyna_maze():
    model = worlds.dyna_maze()
    assert model.n_states == 47
    assert start_value(model) == pytest.approx(0.95**13, abs=1e-6)
    walk = evaluate(TabularPolicy.uniform(model), model.replace(discount=1))
    assert walk.occupancy.sum() == pytest.approx(868.73, abs=0.005)


@pytest.mark.parametrize(
    ("size", "limit", "at_99", "at_90", "unlimited", "limited"),
    [(4, 100, 0.542026, 0.068891, 14 / 17, 0.744190), (8, 200, 0.414640, 0.006411, 1, 0.913220)],
)
def test_frozen_lake(size, limit, at_99, at_90, unlimited, limited):
    model = worlds.frozen_lake(size=size)
    assert model.time_limit == limit
    for discount, value in [(0.99, at_99), (0.9, at_90), (1, unlimited)]:
        assert start_value(model.replace(discount=discount)) == pytest.approx(value, abs=2e-6)
    plan = backward_induction(model.replace(discount=1), limit)
    assert plan.values[0, 0] == pytest.approx(limited, abs=1e-6)


def test_frozen_lake_maps_work_as_they_are():
    typed = gridworld(["SFFF", "FHFH", "FFFH", "HFFG"], discount=0.99, slip=2 / 3)
    assert_allclose(solve(typed).values, solve(worlds.frozen_lake()).values, atol=2e-6)


@pytest.mark.parametrize(
    ("reset", "best", "right", "top"),
    [
        (0, 1828.610, -471.568, [1842.031, 1857.190, 1881, 1900, 1900]),
        (0.5, 159.259, -75.348, [159.446, 159.637, 163.052, 172.130, 172.130]),
    ],
)
def test_reset_grid(reset, best, right, top):
    model = worlds.reset_grid(reset=reset)
    assert start_value(model) == pytest.approx(best, abs=5e-4)
    assert_allclose(solve(model).values[:5], top, atol=5e-4)
    assert evaluate(lambda cell: "right", model).mean == pytest.approx(right, abs=5e-4)


@pytest.mark.parametrize(
    ("slip", "at_start", "mean"),
    [(0, 4.304672, -92.834527), (0.1, 0.332524, -103.651816), (0.25, 0.071321, -116.968330)],
)
def test_heading_robot(slip, at_start, mean):
    model = worlds.heading_robot(slip=slip)
    values = solve(model).values
    assert (model.n_states, model.n_actions) == (432, 7)
    assert (model.start @ values, values.mean()) == pytest.approx((at_start, mean), abs=2e-6)
