import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.utils.env_checker import check_env

from mdp import ModelError, discretize, dynamics_of, evaluate
from mdp.continuous.conversion import has_dynamics
from support.small_dynamics import Given, Walk, endless

IDS = ["CartPole-v1", "MountainCar-v0", "Pendulum-v1", "MountainCarContinuous-v0", "Acrobot-v1"]
RNG = np.random.default_rng(0)


def altered(name, **attributes):
    env = gym.make(name)
    vars(env.unwrapped).update(attributes)
    return env


def assert_steps_alike(env, count=600):
    """From states well past the usual ones, where the limits, wraps and terminations all apply."""
    dynamics, core, rng = dynamics_of(env), env.unwrapped, np.random.default_rng(1)
    low, high = np.transpose(dynamics.default_grid().bounds)
    states = rng.uniform(low - 0.2 * (high - low), high + 0.2 * (high - low), (count, len(low)))
    core.action_space.seed(0)
    actions = np.array([core.action_space.sample() for _ in states])
    if actions.ndim == 2:
        actions *= 1.5
    before = states.copy()
    moved, rewards, terminated = dynamics.step(states, actions, rng)
    np.testing.assert_array_equal(states, before)
    expected = []
    for state, action in zip(states, actions, strict=True):
        core.reset()
        core.state = state.copy()
        observation, reward, ended, _, _ = core.step(action)
        expected.append([*observation, reward, ended])
    found = np.column_stack([dynamics.observation_of(moved), rewards, terminated])
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    return terminated


@pytest.mark.parametrize("name", IDS)
def test_each_step_is_gymnasiums(name):
    terminated = assert_steps_alike(gym.make(name))
    assert terminated.any() == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", IDS)
def test_an_episode_is_followed_from_its_observations(name):
    env, dynamics = gym.make(name), dynamics_of(name)
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(150):
        action = env.action_space.sample()
        moved, _, _ = dynamics.step(dynamics.state_of(observation[None]), np.array([action]), RNG)
        observation, _, terminated, _, _ = env.step(action)
        np.testing.assert_allclose(dynamics.observation_of(moved)[0], observation, atol=1e-5)
        if terminated:
            observation, _ = env.reset()


@pytest.mark.parametrize("name", IDS)
def test_episodes_start_where_gymnasiums_do(name):
    env, dynamics = gym.make(name), dynamics_of(name)
    env.reset(seed=0)
    theirs = dynamics.state_of(np.array([env.reset()[0] for _ in range(500)]))
    ours = dynamics.start(500, np.random.default_rng(0))
    for extreme in (np.min, np.max):
        gap = abs(extreme(ours, axis=0) - extreme(theirs, axis=0))
        assert (gap <= 0.03 * np.ptp(theirs, axis=0)).all()
    assert dynamics.time_limit == env.spec.max_episode_steps


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("Pendulum-v1", g=1.6),
        lambda: altered("Pendulum-v1", m=2.0, l=0.7, dt=0.02, max_speed=5, max_torque=1.0),
        lambda: gym.make("CartPole-v1", sutton_barto_reward=True),
        lambda: altered("CartPole-v1", length=1.0, masspole=0.3, force_mag=4.0, x_threshold=1.0),
        lambda: gym.make("MountainCar-v0", goal_velocity=0.03),
        lambda: altered("MountainCarContinuous-v0", power=0.004, goal_position=0.1),
        lambda: altered("Acrobot-v1", LINK_MASS_2=2.0, LINK_LENGTH_1=0.6, LINK_MOI=0.5, dt=0.1),
    ],
)
def test_an_envs_own_parameters_are_modelled(make):
    assert_steps_alike(make(), count=200)


class Windy(PendulumEnv):
    pass


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gym.wrappers.ClipReward(gym.make("Pendulum-v1"), -1, 0), "ClipReward"),
        (lambda: gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), "NormalizeObs"),
        (lambda: gym.wrappers.ClipAction(gym.make("Pendulum-v1")), "ClipAction"),
        (lambda: gym.wrappers.ClipReward(Walk().as_env(), -0.5, 0), "ClipReward"),
        (lambda: altered("Acrobot-v1", torque_noise_max=0.1), "does not follow"),
        (lambda: altered("Acrobot-v1", book_or_nips="nips"), "does not follow"),
        (lambda: altered("CartPole-v1", kinematics_integrator="implicit"), "does not follow"),
        (lambda: altered("MountainCarContinuous-v0", max_action=0.5), "does not follow"),
        (lambda: altered("Acrobot-v1", _terminal=lambda: False), "_terminal replaced"),
        (Windy, "Windy has no built-in dynamics"),
        ("FrozenLake-v1", "FrozenLake-v1 has no built-in dynamics"),
    ],
)
def test_an_env_that_the_equations_would_not_describe_is_refused(make, cause):
    assert not has_dynamics(make)
    with pytest.raises(ModelError, match=cause):
        discretize(make)


def test_finding_the_dynamics_leaves_the_env_as_it_was():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1", max_episode_steps=7))
    env.reset(seed=0)
    state, stream = env.unwrapped.state.copy(), env.np_random.bit_generator.state
    assert pickle.loads(pickle.dumps(dynamics_of(env))).time_limit == 7
    np.testing.assert_array_equal(env.unwrapped.state, state)
    assert env.np_random.bit_generator.state == stream


@pytest.mark.parametrize("dynamics", [Walk(), *map(dynamics_of, IDS)])
def test_dynamics_are_a_valid_env(dynamics):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(infinity|normalized)")  # advice on the spaces
        check_env(dynamics.as_env().unwrapped, skip_render_check=True)


def test_an_env_of_dynamics_terminates_and_is_truncated():
    assert evaluate(lambda _: 1, Walk(), episodes=2).mean == -5
    cut = evaluate(lambda _: 1, Walk().as_env(time_limit=3), episodes=2)
    assert cut.mean == -3
    assert np.all(cut.truncated)
    env = Walk().as_env()
    env.reset()
    with pytest.raises(ValueError, match="2 is not an action"):
        env.step(2)
    with pytest.raises(ModelError, match="start"):
        Given(lambda s, a, rng: endless(s, s[:, 0])).as_env()
