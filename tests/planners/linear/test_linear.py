"""Linear control: its rules on literal numbers, its tiles, and the equations that it steps."""

import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from mdp import ConvergenceError, FileError, PolicyError, evaluate, worlds
from mdp.continuous.classic import Equations, step_in_place, write_observation
from mdp.continuous.conversion import compilable_dynamics
from mdp.envs.problem import Problem
from planners import LinearQLearning, LinearSarsa, QLearning, Sarsa, TileCoding, solve
from planners.linear.tile_coding import TileEncoder
from support.tapes import Forced, Tape

MAZE = worlds.dyna_maze()


def one_hot(cell, action):
    return np.arange(MAZE.n_states * 4) == 4 * MAZE.index(cell) + MAZE.action_labels.index(action)


@pytest.mark.parametrize(
    ("linear", "tabular"), [(LinearSarsa, Sarsa), (LinearQLearning, QLearning)]
)
def test_with_one_hot_features_it_is_the_tabular_method(linear, tabular):
    options = {"seed": 0, "epsilon": 0.2, "step_size": 0.5}
    ours = linear(MAZE, features=one_hot, **options).learn(episodes=30)
    np.testing.assert_allclose(
        ours.q_values(), tabular(MAZE, **options).learn(episodes=30).q_values()
    )


@pytest.mark.parametrize("method", [LinearSarsa, LinearQLearning])
def test_the_rule_on_an_env_by_hand(method):
    # The first episode terminates. The second is truncated, so it bootstraps from state 2.
    agent = method(
        Forced(["1a", 4, "2b", 2], ["1a", 0, "2b"]),
        features=lambda state, action: [state, action],
        step_size=0.125,
        discount=0.5,
    )
    assert agent.learn(1, total=3).weights.tolist() == [0.5, 0]
    assert agent.learn(1).weights.tolist() == [0.75, 0.125]
    assert agent.learn(1).weights.tolist() == [0.75 + 0.125 * (0.5 * 1.625 - 0.75), 0.125]
    assert (agent(1), agent(1, mask=[1, 1, 0])) == (2, 1)


def test_the_default_step_size_does_not_depend_on_the_features_units():
    small, large = (
        LinearSarsa(MAZE, seed=0, features=lambda *pair, unit=unit: unit * one_hot(*pair)).learn(
            5000
        )
        for unit in (1, 1024)
    )
    np.testing.assert_allclose(small.q_values(), large.q_values())
    assert small.values().max() > 0.5


@pytest.mark.parametrize("dimensions", [1, 2, 12])
def test_points_share_tiles_as_they_are_near(dimensions):
    space = spaces.Box(0, 4, (dimensions,))
    tiles = TileEncoder(TileCoding(8, 4), space, np.array([(0, 4)] * dimensions), 2)
    for axis in {0, dimensions - 1}:
        points = np.full((10, dimensions), 1.01)
        points[:, axis] += np.arange(10) / 8
        indices, _ = tiles(points)
        shared = [len(np.intersect1d(indices[0, 0], each[0])) for each in indices]
        assert shared == [8, 7, 6, 5, 4, 3, 2, 1, 0, 0]
        assert not np.intersect1d(indices[:, 0], indices[:, 1]).size
    corner, beyond = tiles(np.array([[4] * dimensions, [np.inf] * dimensions]))[0]
    assert (corner == beyond).all() and corner.max() < tiles.n_features


@pytest.mark.parametrize("name", ["MountainCar-v0", "CartPole-v1", "Acrobot-v1"])
def test_the_compiled_equations_are_gymnasiums(name):
    env, rng = gym.make(name), np.random.default_rng(0)
    dynamics, core = compilable_dynamics(Problem(env)), env.unwrapped
    equations, seen = Equations.of(dynamics), np.zeros(env.observation_space.shape)
    low, high = np.transpose(dynamics.default_grid().bounds)
    for state in rng.uniform(low, high, (300, len(low))):
        core.reset(seed=0)
        core.state, action = state.copy(), int(rng.integers(env.action_space.n))
        observation, *outcome = core.step(action)[:3]
        assert list(step_in_place(equations, state, action)) == outcome
        write_observation(equations, state, seen)
        np.testing.assert_allclose(seen, observation, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("method", [LinearSarsa, LinearQLearning])
def test_mountain_car_takes_under_130_steps_after_500_episodes(method):
    agent = method("MountainCar-v0", features=TileCoding(), seed=1000).learn(episodes=500)
    assert agent.metrics.length[:20].mean() > 190 and agent.metrics.length[400:].mean() < 130
    assert evaluate(agent, "MountainCar-v0", episodes=20, seed=0).mean > -130


def test_a_wrapped_env_is_stepped_and_a_changed_env_is_followed():
    watched = gym.wrappers.RecordEpisodeStatistics(gym.make("MountainCar-v0", max_episode_steps=9))
    assert LinearSarsa(watched).learn(episodes=2).steps == sum(watched.length_queue) == 18
    env = gym.make("MountainCar-v0")
    agent = LinearSarsa(env, seed=0).learn(episodes=1, total=2)
    env.unwrapped.goal_position = -1
    assert agent.learn(episodes=1).metrics.length.tolist()[1] < 50


def test_learning_resumes_from_a_checkpoint_or_a_copy(tmp_path):
    whole = LinearSarsa(MAZE, seed=0).learn(9000)
    LinearSarsa(MAZE, seed=0).learn(4001, total=9000).save(path := tmp_path / "agent")
    np.testing.assert_array_equal(LinearSarsa.load(path, MAZE).learn(4999).weights, whole.weights)
    with pytest.raises(FileError, match="features that it learned on"):
        LinearSarsa.load(path, MAZE, features=one_hot)
    LinearSarsa(MAZE, features=one_hot).save(path)
    with pytest.raises(FileError, match="cannot store a function"):
        LinearSarsa.load(path, MAZE)

    whole = LinearSarsa("CartPole-v1", seed=0).learn(900)
    part = LinearSarsa("CartPole-v1", seed=0).learn(401, total=900)
    for agent in (copy.deepcopy(part), pickle.loads(pickle.dumps(part))):
        np.testing.assert_array_equal(agent.learn(499).weights, whole.weights)
    whole.save(path)
    seen = np.full((1, 4), 0.01)
    assert LinearSarsa.load(path, "CartPole-v1").values(seen) == whole.values(seen) != 0


def test_tiles_on_a_model_reach_its_optimum_among_the_available_actions():
    stock = worlds.inventory()
    agent = LinearQLearning(stock, seed=0, epsilon=0.5).learn(200_000)
    assert solve(stock).regret(agent).total < 1e-6


def test_a_dict_is_read_by_name():
    space = spaces.Dict(a=spaces.Box(0, 1, (1,), float), b=spaces.Discrete(3, start=1))
    agent = LinearSarsa(Tape([[{"a": np.ones(1), "b": 1}, 5]], observations=space)).learn(1)
    assert agent.values({"b": [1, 3], "a": [[1], [0]]}).tolist() == [5, 0]
    with pytest.raises(PolicyError, match="not a batch"):
        agent.values({"a": [1, 0], "b": [1, 3]})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LinearSarsa("Pendulum-v1"), "discrete actions"),
        (lambda: LinearSarsa(Tape([], observations=spaces.Box(0, np.inf))), "no bounds"),
        (lambda: LinearSarsa(MAZE, features=TileCoding), "must be a TileCoding"),
        (lambda: LinearSarsa(MAZE, features=TileCoding(tiles=[2, 2, 2])), "one number or 2"),
        (lambda: LinearSarsa(MAZE, features=TileCoding(bounds=[(0, 1)])), "each of 2"),
        (lambda: LinearSarsa(worlds.taxicab()), "replace.features="),
        (lambda: LinearSarsa(MAZE, features=lambda cell, _: [1] * (1 + cell[0])), r"for \(1, 0\)"),
        (lambda: LinearSarsa(MAZE, features=lambda *_: {"bias": 1}), "fixed order"),
        (lambda: TileCoding(bounds=[(1, 0)]), "low, high"),
        (lambda: TileCoding(0), "tilings"),
    ],
)
def test_what_does_not_fit_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_diverging_weights_are_reported():
    with pytest.raises(ConvergenceError, match="lower step_size"):
        LinearQLearning("MountainCar-v0", seed=0, step_size=0.5).learn(100_000)


def test_features_that_cannot_tell_actions_apart_are_warned_of():
    with pytest.raises(ValueError, match="an observation and an action"):
        LinearSarsa(MAZE, features=lambda cell: cell)
    with pytest.warns(UserWarning, match="same numbers in every state"):
        LinearSarsa(MAZE, features=lambda cell, action: cell)
    with pytest.warns(UserWarning, match="same numbers in each of 1,000") as caught:
        LinearSarsa("FrozenLake-v1", features=lambda state, action: [state], seed=0).learn(2_500)
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        LinearSarsa(MAZE, features=lambda cell, action: [(cell, action) == ((1, 8), "up")])
        LinearSarsa("FrozenLake-v1", features=lambda s, a: [s == 4 == 2 * a], seed=0).learn(2_500)
