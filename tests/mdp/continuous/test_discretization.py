import pickle
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from mdp import ModelError, PolicyError, TabularPolicy, discretize, evaluate
from mdp.continuous.grid import Lattice
from mdp.continuous.linear_quadratic import LinearQuadratic
from planners import QLearning, backward_induction, lqr, solve
from support.small_dynamics import Given, Walk, endless

WALK = {"bounds": [(0, 5)], "bins": 6, "discount": 1}


def outcomes(model, state, action):
    frame = model.to_frame()
    rows = frame[(frame["state"] == state) & (frame["action"] == action)]
    return rows.groupby("next_state")["probability"].sum().to_dict()


@pytest.mark.parametrize("d", [1, 2, 3, 5])
def test_interpolation_is_exact_for_linear_functions(d):
    rng = np.random.default_rng(d)
    lattice = Lattice(-rng.random(d), 1 + rng.random(d), tuple(rng.integers(2, 6, d)))
    points = lattice.points(np.arange(lattice.size))
    states = np.vstack([rng.uniform(lattice.low, lattice.high, (200, d)), points])
    corners, weights = lattice.locate(states)
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(lattice.interpolate(points, states), states, atol=1e-12)
    cell = (lattice.high - lattice.low) / lattice.cells
    assert (abs(points[corners] - states[:, None]) <= cell + 1e-12).all()
    closest = np.linalg.norm(states[:200, None] - points, axis=2).argmin(axis=1)
    np.testing.assert_array_equal(lattice.nearest(states[:200]), closest)


def test_a_walk_on_its_own_grid_is_exact():
    grid = discretize(Walk(), **WALK)
    solution = solve(grid.model)
    np.testing.assert_allclose(solution.values, [-5, -4, -3, -2, -1, -1], atol=1e-6)
    np.testing.assert_array_equal(grid.model.start, [1, 0, 0, 0, 0, 0])
    assert grid.model.action_labels == [-1, 0, 1]
    assert grid.interpolate(solution.values, [[0.25]]) == pytest.approx([-4.75])
    assert grid.clipped == pytest.approx(1 / 18)  # only a step left from 0
    for policy in (solution, solution.policy, [2] * 6, backward_induction(grid.model, 6)):
        played = pickle.loads(pickle.dumps(grid.policy(policy)))
        assert evaluate(played, Walk().as_env(time_limit=6), episodes=1).mean == -5
        assert played([0.3], step=0) == 1


def test_a_random_policy_on_the_grid_stays_random():
    grid = discretize(Walk(), **WALK)
    policy = grid.policy(TabularPolicy.uniform(grid.model))
    assert {policy([2.2], rng=seed) for seed in range(30)} == {-1, 0, 1}


@pytest.mark.parametrize("turn", [(-np.pi, np.pi), (0, 2 * np.pi), (-3.14, 3.14)])
def test_an_angle_wraps_from_the_last_point_to_the_first(turn):
    spin = Given(lambda s, a, rng: endless(s + np.pi / 8, s[:, 0]), Discrete(1), angles=(0,))
    grid = discretize(spin, bounds=[turn], bins=4, discount=0.5)
    assert np.diff(grid.axes[0]) == pytest.approx([np.pi / 2] * 3)
    assert outcomes(grid.model, 3, 0) == pytest.approx({3: 0.75, 0: 0.25})
    assert grid.clipped == 0
    table = [0, 1, 2, 3]
    assert grid.interpolate(table, [[turn[0] + 2.5 * np.pi]]) == pytest.approx([1])


def test_part_of_a_turn_is_clipped_at_the_nearer_edge():
    spin = Given(lambda s, a, rng: endless(s, s[:, 0]), Discrete(1), angles=(0,))
    grid = discretize(spin, bounds=[(np.pi - 1, np.pi + 1)], bins=3, discount=0.5)
    seen = [[0.5 - np.pi], [1.5 - np.pi], [1.0]]
    assert grid.interpolate([0, 1, 2], seen) == pytest.approx([1.5, 2, 0])


def test_stochastic_dynamics_are_sampled_many_times():
    def coin(states, actions, rng):
        heads = rng.random(len(states)) < 0.25
        return heads[:, None] * 1.0, 8.0 * heads, ~heads

    settings = {"bounds": [(0, 1)], "bins": 2, "discount": 1}
    world = Given(coin, Discrete(1))
    assert len(outcomes(discretize(world, **settings).model, 0, 0)) == 2
    model = discretize(world, samples=20_000, **settings).model
    assert solve(model).values == pytest.approx([8 / 3, 8 / 3], rel=0.05)
    assert model == discretize(world, samples=20_000, **settings).model


def test_a_finer_grid_approaches_the_riccati_solution():
    world = LinearQuadratic(0.9, 0.5, action_limit=1)
    truth = -lqr(world, discount=0.9).cost_matrix.item()
    errors = []
    for n in (11, 101):
        grid = discretize(world, bounds=[(-1, 1)], bins=n, actions=n, discount=0.9)
        errors.append(abs(solve(grid.model).values - truth * grid.axes[0] ** 2).max())
    assert errors[1] < min(2e-3, errors[0] / 20)


def test_a_box_gets_a_product_of_actions_with_short_labels():
    space = Box(np.float32([0, -1, 3]), np.float32([0.2, 1, 3]))
    world = Given(lambda s, a, rng: endless(s, a.sum(axis=1)), space)
    grid = discretize(world, bounds=[(0, 1)], bins=2, actions=3, discount=0)
    assert len(grid.actions) == 9
    assert grid.model.action_labels[3] == (0.1, -1, 3)
    assert grid.policy(solve(grid.model))([0.5]) in space


@pytest.mark.parametrize(
    "options", [{"bins": 1000}, {"bins": 10**9}, {"bins": 10**200}, {"samples": 10**9}]
)
def test_a_grid_too_large_for_memory_is_refused_with_its_size(options):
    discretize("CartPole-v1", bins=2)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"\d x \d+ = [\d,]+ points.* GB"):
        discretize("CartPole-v1", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("world", "options", "cause"),
    [
        (Walk(), {"bounds": None}, "give bounds, bins and discount"),
        (Walk(), {"bounds": [(5, 0)]}, "low below high"),
        (Walk(), {"bounds": [(0, np.inf)]}, "finite"),
        (Walk(), {"bounds": [(0, 1)] * 2}, "has 1 coordinates"),
        (Walk(), {"bins": 1}, "at least 2"),
        (Walk(), {"bins": (3, 3)}, "2 numbers"),
        (Walk(), {"actions": [0, 2]}, "not an action"),
        (Walk(), {"actions": [0.5]}, "not an action"),
        (Walk(), {"actions": [1, 1]}, "distinct"),
        (Walk(), {"actions": 2}, "list some"),
        (Walk(), {"discount": 2}, "discount"),
        ("Pendulum-v1", {"bounds": [(-180, 180), (-8, 8)]}, "radians"),
        ("Pendulum-v1", {"bounds": None, "actions": 10**10}, "GB"),
        (LinearQuadratic(1, 1), {"actions": 3}, "as a list"),
        (Given(lambda s, a, rng: endless(s, s)), {"actions": 2}, "shapes"),
        (Given(lambda s, a, rng: (s, s[:, 0])), {"actions": 2}, "shapes"),
        (Given(lambda s, a, rng: endless(np.exp(1e3 * s), s[:, 0])), {"actions": 2}, "diverged"),
        (Given(None, action_space="left or right"), {}, "action_space"),
    ],
)
def test_a_bad_request_names_its_cause(world, options, cause):
    with pytest.raises(ValueError, match=cause):
        discretize(world, **WALK | options)


def test_a_policy_refuses_what_does_not_fit_its_grid():
    grid = discretize("Pendulum-v1", bins=5)
    policy = grid.policy(solve(grid.model))
    with pytest.raises(PolicyError, match=r"shape \(3,\)"):
        policy([0.0, 1.0])
    with pytest.raises(PolicyError, match="not finite"):
        policy([1.0, 0.0, np.nan])
    with pytest.raises(PolicyError, match="another model"):
        grid.policy(solve(discretize("Pendulum-v1", bins=4).model))
    with pytest.raises(ModelError, match="diverged"):
        discretize(Given(lambda s, a, rng: endless(s, s[:, 0] * np.nan)), actions=2, **WALK)


@pytest.mark.parametrize(
    ("name", "episodes", "least"),
    [
        ("CartPole-v1", 20, 500),
        ("MountainCar-v0", 200, -99),
        ("Pendulum-v1", 200, -148),
        ("MountainCarContinuous-v0", 10, 96),
        ("Acrobot-v1", 100, -85),
    ],
)
def test_the_default_grids_reach_their_scores(name, episodes, least):
    grid = discretize(name)
    policy = grid.policy(solve(grid.model))
    assert evaluate(policy, name, episodes=episodes, seed=0).mean >= least


@pytest.mark.parametrize(
    "other", [{"bins": (4, 16)}, {"bounds": [(-1, 0), (-0.01, 0.01)]}, {"actions": [2, 1, 0]}]
)
def test_the_solution_of_another_grid_of_the_same_size_is_refused(other):
    grid = discretize("MountainCar-v0", bins=8)
    grid.policy(solve(grid.model.replace(discount=0.5)))
    with pytest.raises(PolicyError, match="other points or other actions"):
        grid.policy(solve(discretize("MountainCar-v0", **{"bins": 8} | other).model))


@pytest.mark.parametrize("other", [{"bins": (4, 16)}, {"bounds": [(-1, 0), (-0.01, 0.01)]}])
@pytest.mark.parametrize(
    "plan",
    [
        lambda model: solve(model).policy,
        lambda model: pickle.loads(pickle.dumps(solve(model).policy)),
        lambda model: solve(model.replace(discount=0.5), temperature=1),
        lambda model: backward_induction(model, 3).policy,
        lambda model: QLearning(model, seed=0),
        lambda model: QLearning(model, seed=0).snapshot(),
    ],
)
def test_the_policy_of_another_grid_of_the_same_size_is_refused(plan, other):
    grid = discretize("MountainCar-v0", bins=8)
    grid.policy(plan(discretize("MountainCar-v0", bins=8).model))
    with pytest.raises(PolicyError, match="a grid with other points"):
        grid.policy(plan(discretize("MountainCar-v0", **{"bins": 8} | other).model))
