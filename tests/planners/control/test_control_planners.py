import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.optimize import lsq_linear

from mdp import (
    Context,
    ConvergenceError,
    LinearQuadratic,
    ModelError,
    PolicyError,
    dynamics_of,
    evaluate,
)
from mdp.continuous.linear_quadratic import linear_quadratic
from mdp.training.registry import METHODS
from planners import ilqr, lqr, mpc
from support.small_dynamics import Given, Walk, endless, simulate

GOLDEN = (1 + 5**0.5) / 2
HANGING = [[np.pi, 0.0]]


def random_world(seed, d=3, m=2, **options):
    rng = np.random.default_rng(seed)
    q, r = rng.normal(size=(d, d)), rng.normal(size=(m, m))
    a, b = 0.6 * rng.normal(size=(d, d)), rng.normal(size=(d, m))
    return LinearQuadratic(a, b, q @ q.T, r @ r.T + np.eye(m), **options)


def least_squares_plan(world, state, horizon):
    """All the actions at once, as one bounded least-squares problem, with no Riccati equation."""
    d, m = world.action_matrix.shape
    q, r = np.linalg.cholesky(world.state_cost).T, np.linalg.cholesky(world.action_cost).T
    free, forced, rows, offsets = np.array(state), np.zeros((d, horizon * m)), [], []
    for pick in np.eye(horizon * m).reshape(horizon, m, -1):
        rows += [q @ forced, r @ pick]
        offsets += [q @ free, np.zeros(m)]
        free = world.state_matrix @ free
        forced = world.state_matrix @ forced + world.action_matrix @ pick
    bounds = -world.action_limit, world.action_limit
    best = lsq_linear(np.vstack(rows), -np.concatenate(offsets), bounds, method="bvls")
    return best.x.reshape(horizon, m), -2 * best.cost


def test_lqr_of_an_integrator_is_the_golden_ratio():
    world = LinearQuadratic(1, 1, 1, 1)
    policy = lqr(world)
    assert policy.cost_matrix.item() == pytest.approx(GOLDEN)
    assert policy([2.0]) == pytest.approx([-2 / GOLDEN])
    assert policy.expected_return == pytest.approx(-GOLDEN / 3)
    assert lqr(world, horizon=4).cost_matrix.ravel() == pytest.approx([21 / 13, 1.6, 1.5, 1, 0])


@pytest.mark.parametrize("seed", range(4))
def test_lqr_is_the_least_squares_plan_and_its_long_horizon_is_the_fixed_point(seed):
    world, state = random_world(seed), [1.0, -2.0, 0.5]
    actions, value = least_squares_plan(world, state, 6)
    policy = lqr(world, horizon=6)
    assert policy(state, step=0) == pytest.approx(actions[0])
    assert simulate(policy, world, [state], 6)[0] == pytest.approx([value])
    long, endless_run = lqr(world, horizon=300, discount=0.9), lqr(world, discount=0.9)
    np.testing.assert_allclose(long.gain[0], endless_run.gain, atol=1e-9)


def test_lqrs_sampled_return_is_the_closed_form():
    world = linear_quadratic(noise=0.1, action_limit=10)
    policy = METHODS["lqr"].load()(world, seed=0)
    returns, _ = simulate(policy, world, world.start(50_000, np.random.default_rng(1)), 50)
    assert returns.mean() == pytest.approx(policy.expected_return, abs=4 * returns.std() / 223)
    low, high = evaluate(policy, world, episodes=200, seed=0).interval
    assert low < policy.expected_return < high
    noisy = random_world(0, noise=0.3)
    discounted = lqr(noisy, horizon=400, discount=0.9).expected_return
    assert lqr(noisy, discount=0.9).expected_return == pytest.approx(discounted)
    assert lqr(noisy).expected_return == -np.inf


def test_lqr_says_when_the_action_limit_saturates():
    assert not METHODS["lqr"].load()(linear_quadratic(), seed=0).saturates
    for options in ({"action_limit": 1}, {"noise": 0.5}):
        policy = lqr(linear_quadratic(**options))
        assert policy.saturates
        assert "clipped" in repr(policy)
        assert policy([50.0, 0.0]) in policy.dynamics.action_space


@pytest.mark.parametrize(
    "world",
    [
        LinearQuadratic(np.diag([2.0, 0.5]), [0, 1]),
        LinearQuadratic(np.diag([1.0, 0.5]), [0, 1]),
        LinearQuadratic(2 * np.eye(2), [1, 1]),
    ],
)
def test_an_unstabilisable_system_is_refused(world):
    with pytest.raises(ConvergenceError, match="not stabilisable"):
        lqr(world)
    assert np.isfinite(lqr(world, discount=0.2).gain).all()


def test_a_finite_horizon_refuses_overflow_and_steps_past_it():
    with pytest.raises(ConvergenceError, match="overflows"):
        lqr(LinearQuadratic(10, 0), horizon=500)
    with pytest.raises(PolicyError, match="steps 0 to 2, not step 3"):
        lqr(LinearQuadratic(1, 1), horizon=3)([1.0], step=3)


@pytest.mark.parametrize(
    ("matrices", "cause"),
    [
        ((np.eye(2), np.ones((3, 1))), r"not \(2, 2\) and \(3, 1\)"),
        ((np.eye(2), [0, 1], np.eye(3)), "state_cost must be a number or"),
        ((np.eye(2), [0, 1], [[1, 1], [0, 1]]), "symmetric"),
        ((1, 1, -1), "semidefinite"),
        ((1, 1, 1, 0), "positive definite"),
        ((np.nan, 1), "finite"),
    ],
)
def test_mismatched_matrices_are_refused(matrices, cause):
    with pytest.raises(ModelError, match=cause):
        LinearQuadratic(*matrices)


@pytest.mark.parametrize(
    ("world", "discount"),
    [
        (linear_quadratic(), 1),
        (random_world(0, noise=0.5), 1),
        (random_world(1), 0.8),
        (LinearQuadratic([[2, 1], [0, 0.9]], np.eye(2)), 1),
    ],
)
def test_ilqr_equals_lqr(world, discount):
    exact = lqr(world, horizon=25, discount=discount)
    policy = ilqr(world, horizon=25, discount=discount)
    states = world.start(5, np.random.default_rng(0))
    context = Context(np.random.default_rng(0), None, 0)
    np.testing.assert_allclose(policy.act(states, context), exact.act(states, context), atol=1e-6)
    plan = policy.plan(states[0])
    assert plan.converged
    assert plan.value == pytest.approx(-states[0] @ exact.cost_matrix[0] @ states[0])
    np.testing.assert_allclose(plan.gains, -exact.gain, atol=1e-6)
    assert plan(states[1], step=7) == pytest.approx(exact(states[1], step=7), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("m", [1, 2])
def test_ilqr_finds_the_optimum_within_action_bounds(seed, m):
    world, state = random_world(seed, m=m, action_limit=0.3), [20.0, -10.0, 5.0]
    actions, value = least_squares_plan(world, state, 6)
    assert abs(actions).max() == pytest.approx(0.3)
    plan = ilqr(world, horizon=6).plan(state)
    assert abs(plan.actions).max() <= 0.3
    assert plan.value == pytest.approx(value, rel=2e-3)


def test_ilqr_swings_up_from_hanging():
    pendulum = dynamics_of("Pendulum-v1")
    returns, states = simulate(ilqr(pendulum), pendulum, HANGING, 85)
    assert abs(states).max() < 0.05
    assert returns > -400


def test_a_planned_swing_up_survives_a_perturbation_through_its_feedback():
    pendulum = dynamics_of("Pendulum-v1")
    plan = ilqr(pendulum, horizon=100, iterations=100).plan([-1, 0, 0])
    _, states = simulate(plan, pendulum, [[np.pi, 0], [0.01 - np.pi, 0]], 95)
    assert abs(states[:, 0]).max() < 0.1


def test_ilqr_counts_no_reward_after_termination():
    def once(states, actions, rng):
        return states + actions, 3 - (actions[:, 0] - 0.5) ** 2, np.ones(len(states), bool)

    plan = ilqr(Given(once), horizon=5).plan([0.0])
    assert (plan.value, plan.actions[0, 0]) == pytest.approx((3, 0.5))


@pytest.mark.parametrize("method", ["cross_entropy", "random_shooting"])
def test_mpc_balances_the_pendulum_from_anywhere(method):
    pendulum = dynamics_of("Pendulum-v1")
    evenly = np.arange(21) + 0.5  # over half the env's starts; the rest are their mirror images
    starts = np.column_stack([evenly / 21 * np.pi, evenly * GOLDEN % 1 * 2 - 1])
    returns, states = simulate(mpc(pendulum, method=method), pendulum, starts, 90)
    assert abs(states[:, 0]).max() < 0.2
    assert returns.mean() > -160
    assert simulate(mpc(pendulum, method=method, horizon=2), pendulum, starts, 90)[0].mean() < -300


def test_mpc_takes_discrete_actions_and_stops_at_termination():
    assert evaluate(mpc(Walk(), horizon=8), Walk().as_env(time_limit=20), episodes=1).mean == -5
    short = gym.make("CartPole-v1", max_episode_steps=100)
    assert evaluate(mpc(short, method="random_shooting"), short, episodes=2, seed=0).mean == 100


def test_mpc_discounts():
    def now_or_later(states, actions, rng):  # Take 1 and stop, or wait a step for 3.
        waited = states[:, 0] > 0
        return states + 1, np.where(waited, 3.0, actions == 0), waited | (actions == 0)

    world = Given(now_or_later, Discrete(2))
    assert [mpc(world, discount=g)([0.0]) for g in (0.3, 0.4)] == [0, 1]


def test_the_cross_entropy_method_converges_where_random_shooting_does_not():
    space, target = Box(np.float32([2, -1, 0]), np.float32([6, 0, 1])), [5.0, -0.25, 0.5]
    world = Given(lambda s, a, rng: endless(s, -((a - target) ** 2).sum(axis=1)), space)
    refined = mpc(world, horizon=1, samples=200, iterations=10)([0.0])
    guessed = mpc(world, horizon=1, samples=2000, method="random_shooting")([0.0])
    assert refined in space
    assert abs(refined - target).max() < 1e-3 < abs(guessed - target).max()


@pytest.mark.parametrize("planner", [mpc, ilqr])
def test_a_rows_action_does_not_depend_on_its_batch(planner):
    pendulum, rng = dynamics_of("Pendulum-v1"), np.random.default_rng(0)
    policy, seen = planner(pendulum), pendulum.observation_of(pendulum.start(70, rng))
    together = policy.act(seen, Context(rng))
    for row in (0, 30, 69):
        assert policy(seen[row]) == pytest.approx(together[row], abs=1e-5)
        assert together[row] in pendulum.action_space


@pytest.mark.parametrize("planner", [mpc, ilqr])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda s, a, rng: endless(s**4 + 2, s[:, 0]), "diverges"),
        (lambda s, a, rng: endless(s * np.nan, a[:, 0]), "diverges"),
        (lambda s, a, rng: endless(s, a[:, 0] * np.nan), "diverges"),
        (lambda s, a, rng: endless(s[:, 0], s[:, 0]), "shapes"),
    ],
)
def test_a_broken_model_gives_an_error_and_never_a_nan_action(planner, function, cause):
    with pytest.raises(ModelError, match=cause):
        planner(Given(function))([1.0])


def test_a_planner_refuses_a_problem_that_it_does_not_fit():
    class Sticky(LinearQuadratic):
        def mean_step(self, states, actions, rng):
            return super().mean_step(states, actions.round(), rng)

    with pytest.raises(ModelError, match=r"Sticky\.mean_step"):
        lqr(Sticky(1, 1))
    with pytest.raises(TypeError, match="an instance"):
        mpc(Walk)
    with pytest.raises(ModelError, match="use ilqr"):
        lqr("Pendulum-v1")
    with pytest.raises(ModelError, match="use mpc"):
        ilqr("CartPole-v1")
    with pytest.raises(ModelError, match="bounded"):
        mpc(LinearQuadratic(1, 1))
    with pytest.raises(ModelError, match="mean_step"):
        ilqr(Given(lambda s, a, rng: endless(rng.normal(s), s[:, 0])))([0.0])
    with pytest.raises(ValueError, match="Did you mean 'cross_entropy'"):
        mpc("Pendulum-v1", method="cross-entropy")
    with pytest.raises(ValueError, match="GB"):
        mpc("Pendulum-v1", samples=10**12)
