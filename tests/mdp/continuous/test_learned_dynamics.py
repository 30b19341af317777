import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import deep
from deep.model_based import DeepDyna, LearnedMPC, MLPDynamics
from deep.model_based.mlp import dynamics_loss
from mdp import (
    Experience,
    FileError,
    LinearDynamics,
    LinearQuadratic,
    ModelError,
    discretize,
    dynamics_of,
    evaluate,
)
from mdp.continuous.linear_quadratic import linear_quadratic
from planners import ilqr, lqr, mpc, solve
from support.small_dynamics import Walk, simulate

RNG = np.random.default_rng(0)
TINY = {"warmup_steps": 40, "fit_every": 25, "model_updates": 10, "model_hidden": (8,)}
AGENTS = {
    LearnedMPC: TINY | {"horizon": 4, "samples": 8, "iterations": 2},
    DeepDyna: TINY | {"rollouts": 10, "imagine_every": 7, "batch_size": 16, "updates": 1},
}
FITS = {
    LinearDynamics: LinearDynamics.fit,
    MLPDynamics: lambda steps, **given: MLPDynamics.fit(steps, members=2, updates=20, **given),
}


@pytest.fixture(scope="module")
def swings():
    return Experience.collect("Pendulum-v1", 3000, seed=0)


@pytest.fixture(scope="module")
def pendulum_model(swings):
    return MLPDynamics.fit(swings, seed=0)


def test_collected_steps_keep_their_episodes_apart():
    steps = Experience.collect(Walk().as_env(time_limit=7), 12, policy=lambda _: 1, seed=0)
    assert steps.states[:, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1]
    assert np.flatnonzero(steps.terminated).tolist() == [4, 9]
    cut = Experience.collect(Walk().as_env(time_limit=3), 6, policy=lambda _: 1)
    assert cut.next_states[:, 0].tolist() == [1, 2, 3, 1, 2, 3]
    assert not cut.terminated.any()
    assert repr(cut) == "Experience(6 steps in 2 episodes)"


def test_regression_recovers_the_matrices_and_the_reward():
    a, b = [[0.9, 0.2, 0], [-0.1, 0.8, 0.3], [0, 0, 0.5]], [[0, 1], [1e-3, 0], [20, 0]]
    world = LinearQuadratic(a, b, np.diag([1, 2, 3]), 0.5, action_limit=1)
    model = LinearDynamics.fit(Experience.collect(world, 300, seed=0))
    np.testing.assert_allclose(model.state_matrix, a, atol=1e-9)
    np.testing.assert_allclose(model.action_matrix, b, atol=1e-9)
    np.testing.assert_allclose(model.offset, 0, atol=1e-9)
    assert model.held_out_errors.max() < 1e-9
    states, actions = RNG.normal(size=(9, 3)), RNG.uniform(-2, 2, (9, 2))
    for ours, theirs in zip(*(x.step(states, actions, RNG) for x in (model, world)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_regression_recovers_noisy_dynamics_and_their_policy():
    world = linear_quadratic()
    model = LinearDynamics.fit(Experience.collect(world, 3000, seed=0))
    np.testing.assert_allclose(model.state_matrix, world.state_matrix, atol=3e-3)
    np.testing.assert_allclose(model.action_matrix, world.action_matrix, atol=1e-3)
    assert model.held_out_errors[0] == pytest.approx(world.noise, rel=0.15)
    assert model.held_out_errors[-1] > 2 * world.noise
    exact = lqr(world, horizon=40)([0.5, 0.2], step=0)
    assert ilqr(model)([0.5, 0.2]) == pytest.approx(exact, abs=0.05)


def test_errors_compound_along_the_logged_actions():
    x = np.arange(40.0)
    actions = RNG.normal(size=40)
    model = LinearDynamics.fit(Experience(x, actions, x, x + 1))
    assert model.offset == pytest.approx([1])
    still = Experience([0, 0, 0], [0.0] * 3, None, [0, 0, 0], [False, False, True])
    np.testing.assert_allclose(model.errors(still, 4), [1, 2, 3, np.nan])


@pytest.mark.parametrize(
    "fit", [LinearDynamics.fit, lambda x: MLPDynamics.fit(x, updates=500, seed=0)]
)
def test_a_learned_termination_lets_value_iteration_solve_the_model(fit):
    model = fit(Experience.collect(Walk().as_env(time_limit=30), 1500, seed=0))
    assert model.action_space == Discrete(3, start=-1)
    grid = discretize(model, bounds=[(0, 4)], bins=5, discount=0.99)
    solution = solve(grid.model)
    assert solution.values[0] == pytest.approx(-4.9, abs=0.3)
    assert evaluate(grid.policy(solution), Walk().as_env(time_limit=30), episodes=1).mean == -5
    assert evaluate(lambda _: 1, model.as_env(), episodes=1).mean in (-5, -6)


def test_a_network_learns_the_pendulum_and_a_linear_model_cannot(swings, pendulum_model):
    fresh = Experience.collect("Pendulum-v1", 600, seed=1)
    errors = pendulum_model.errors(fresh)
    assert errors[0] < 0.02
    assert errors[-1] < 0.15 < LinearDynamics.fit(swings).errors(fresh)[-1]
    assert pendulum_model.held_out_errors[0] < 0.02


@pytest.mark.parametrize("planner", [mpc, lambda model: ilqr(model, horizon=20, iterations=3)])
def test_any_planner_balances_the_real_pendulum_with_a_learned_model(planner, pendulum_model):
    _, states = simulate(planner(pendulum_model), dynamics_of("Pendulum-v1"), [[2, 0]], 60)
    assert abs(states[0, 0]) < 0.3


def test_scaling_makes_the_units_irrelevant():
    x, u = RNG.normal(size=(200, 2)), RNG.normal(size=(200, 1))
    following, units = x + np.sin(x + u), np.array([2.0**-20, 2.0**20])
    plain, scaled = (
        MLPDynamics.fit(Experience(x * k, u, x[:, 0], following * k), updates=30, seed=0)
        for k in (1, units)
    )
    np.testing.assert_allclose(scaled.step(x * units, u, RNG)[0] / units, plain.step(x, u, RNG)[0])


def test_an_ensemble_draws_a_member_and_averages_for_planning(swings):
    model = MLPDynamics.fit(swings, members=3, updates=5, seed=0)
    states, actions = swings.states[[0] * 60], swings.actions[[0] * 60]
    answers = np.unique(model.step(states, actions, RNG)[1].round(4))
    assert len(answers) == 3
    assert model.mean_step(states, actions, RNG)[1] == pytest.approx(answers.mean(), abs=1e-3)


def test_a_model_predicts_what_its_network_was_trained_to(swings, pendulum_model):
    metadata, (network,) = pendulum_model.metadata, pendulum_model.networks
    inputs = (
        np.hstack([swings.states, swings.actions]) - metadata.input_mean
    ) / metadata.input_scale
    outputs = (
        metadata.output_mean + metadata.output_scale * network.predict(np.float32(inputs))[:, :-1]
    )
    rewards = pendulum_model.step(swings.states, swings.actions, RNG)[1]
    np.testing.assert_allclose(rewards, outputs[:, -1], atol=1e-4)


def test_the_loss_on_literal_numbers():
    loss = dynamics_loss(torch.tensor([[1.0, 3.0, 0.0]]), torch.tensor([[0.0, 0.0, 1.0]]))
    assert loss.item() == pytest.approx(5 + np.log(2))


@pytest.mark.parametrize("kind", FITS)
def test_a_model_saves_and_asks_for_its_functions_again(kind, swings, tmp_path):
    given = {"reward": lambda s, a, following: following[:, 2], "terminated": lambda s: s[:, 0] > 0}
    model, path = FITS[kind](swings, **given), tmp_path / "model.npz"
    model.save(path)
    with pytest.raises(FileError, match="reward="):
        kind.load(path)
    loaded = kind.load(path, **given)
    moved, rewards, ended = loaded.mean_step(swings.states, swings.actions, RNG)
    np.testing.assert_array_equal(moved, model.mean_step(swings.states, swings.actions, RNG)[0])
    np.testing.assert_array_equal(rewards, moved[:, 2])
    np.testing.assert_array_equal(ended, moved[:, 0] > 0)
    assert (repr(loaded), loaded.time_limit) == (repr(model), 200)
    assert loaded.action_space == model.action_space
    with pytest.raises(FileError):
        (set(FITS) - {kind}).pop().load(path, **given)
    with pytest.raises(ModelError, match="shape"):
        loaded.step(swings.states[:, :2], swings.actions, RNG)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": [0.0, 1.0]}, "actions must have 3 rows"),
        ({"next_observations": np.zeros((3, 2))}, "next_observations must have 3 rows of 1"),
        ({"rewards": [0, np.nan, 0]}, "row 1 of rewards"),
        ({"terminated": [0, 2, 0]}, "terminated"),
        ({"observations": []}, "a row for each step"),
        ({"action_space": Discrete(2, start=1)}, "row 0 of actions"),
        ({"action_space": Box(0, 1, (2,))}, "3 rows of 2"),
        ({"rewards": None}, "no rewards"),
        ({"actions": [0.0, -1.0, -2.0]}, "linear function of the state"),
    ],
)
def test_bad_logs_name_their_cause(changes, cause):
    log = {
        "observations": [0, 1, 2],
        "actions": [0, 1, 0],
        "rewards": [0, 0, 0],
        "next_observations": [1, 2, 3],
    }
    with pytest.raises(ModelError, match=cause):
        LinearDynamics.fit(Experience(**log | changes))


def test_a_learned_model_that_diverges_says_so():
    x, u = RNG.normal(size=50), RNG.normal(size=50)
    model = LinearDynamics.fit(Experience(x, u, x, 1e30 * x))
    with pytest.raises(ModelError, match="diverges"):
        mpc(model)([1.0])
    with pytest.raises(ModelError, match="diverged"):
        evaluate(lambda _: np.zeros(1), model.as_env(time_limit=50), episodes=1)


@pytest.mark.parametrize("kind", AGENTS)
def test_only_real_steps_count_and_slices_do_not_matter(kind):
    taken = []

    def make():
        env = gym.make("Pendulum-v1", max_episode_steps=30)
        return gym.wrappers.TransformReward(env, lambda reward: taken.append(reward) or reward)

    whole = kind(make, seed=0, **AGENTS[kind]).learn(90)
    assert len(taken) == whole.steps == 90
    assert whole.diagnostics["model_error"] == whole.dynamics.held_out_errors[0]
    part = kind(make, seed=0, **AGENTS[kind]).learn(47, total=90)
    frozen, before = part.snapshot(), part([1.0, 0.0, 0.5])
    assert copy.deepcopy(part).learn(43).metrics.equals(whole.metrics)
    assert part.learn(43)([1.0, 0.0, 0.5]) == whole([1.0, 0.0, 0.5]) != before
    assert frozen([1.0, 0.0, 0.5]) == before


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("steps", [10, 60])
def test_an_agent_saves_and_resumes(kind, steps, tmp_path):
    path, seen = tmp_path / "agent.npz", [0.6, 0.8, -1.0]
    agent = kind("Pendulum-v1", seed=0, **AGENTS[kind]).learn(steps, total=100)
    agent.save(path)
    agent.snapshot().save(tmp_path / "policy.npz")
    loaded = deep.load(path, "Pendulum-v1")
    for policy in (loaded, deep.load(path), deep.load(tmp_path / "policy.npz")):
        assert policy(seen) == agent(seen)
    assert loaded.learn(100 - steps).buffer.size == 100
    np.testing.assert_array_equal(
        loaded.buffer.stored().rewards[:steps], agent.buffer.stored().rewards
    )


@pytest.mark.parametrize("kind", AGENTS)
def test_an_agent_uses_a_given_reward_and_needs_it_to_load(kind, tmp_path):
    def reward(states, actions, following):
        return np.full(len(states), 7.0)

    agent = kind(linear_quadratic(), seed=0, reward=reward, **AGENTS[kind]).learn(40)
    assert agent.dynamics.step(np.zeros((1, 2)), np.zeros((1, 1)), RNG)[1] == [7]
    agent.save(tmp_path / "agent.npz")
    with pytest.raises(FileError, match="reward="):
        kind.load(tmp_path / "agent.npz", linear_quadratic())
    assert kind.load(tmp_path / "agent.npz", linear_quadratic(), reward=reward).steps == 40


def test_agents_refuse_what_they_cannot_model():
    for method in AGENTS:
        with pytest.raises(ValueError, match=r"Box|continuous"):
            method("FrozenLake-v1", seed=0)
        with pytest.raises(ValueError, match="bounded"):
            method(LinearQuadratic(1, 1), seed=0)
        with pytest.raises(ValueError, match="reward must be a function"):
            method("Pendulum-v1", reward=1)
    with pytest.raises(ValueError, match="samples"):
        LearnedMPC("Pendulum-v1", samples=2)


def test_learned_mpc_takes_discrete_actions():
    env = Walk().as_env(time_limit=30)
    agent = LearnedMPC(env, seed=0, horizon=8, warmup_steps=500, model_updates=400).learn(500)
    assert evaluate(agent, env, episodes=1).mean == -5


def test_dyna_learns_from_imagined_steps_alone():
    world = LinearQuadratic(1, 0.5, 1, 0.1, action_limit=2, time_limit=10)
    options = {"warmup_steps": 100, "updates": 400, "members": 1, "discount": 0.8}
    options |= {"step_size": 3e-3, "critic_step_size": 3e-3, "target_rate": 0.05}

    def score(reward):
        agent = DeepDyna(world, seed=0, real_share=0, reward=reward, **options).learn(100)
        return simulate(agent, world, [[-1.0], [0.5], [1.0]], 10)[0].sum()

    optimum = -2.25 * lqr(world).cost_matrix.item()
    assert score(None) > 1.3 * optimum
    assert score(lambda states, actions, following: states[:, 0]) < 5 * optimum
