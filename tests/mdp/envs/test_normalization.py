"""A policy is scored with the running statistics of its training, and in raw rewards."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from mdp import PolicyError, evaluate

deep = pytest.importorskip("deep")


def normalised():
    return NormalizeObservation(gym.make("CartPole-v1"))


def returns(policy, problem):
    return evaluate(policy, problem, episodes=5, seed=0).returns.tolist()


@pytest.mark.parametrize("from_factory", [False, True])
def test_an_agent_has_one_score_on_its_env_and_on_new_ones(from_factory, tmp_path):
    env = normalised()
    agent = deep.DQN(normalised if from_factory else env, seed=0).learn(200)
    count, expected = env.obs_rms.count, returns(agent, env)
    assert env.obs_rms.count == count
    agent.save(tmp_path / "agent.npz")
    snapshot, loaded = agent.snapshot(), deep.DQN.load(tmp_path / "agent.npz", normalised)
    for policy in (agent, snapshot, loaded):
        assert returns(policy, normalised) == expected
    agent.learn(50)
    assert returns(snapshot, env) == expected
    with pytest.raises(PolicyError, match="same wrappers"):
        evaluate(agent, "CartPole-v1")


def test_an_envs_own_statistics_are_held_fixed_for_a_function():
    env = normalised()
    env.obs_rms.update(np.random.default_rng(0).normal(0.05, 2, (50, 4)))
    by_hand = returns(lambda x: int(x[3] > env.obs_rms.mean[3]), "CartPole-v1")
    assert returns(lambda x: int(x[3] > 0), env) == by_hand


def test_a_score_is_in_raw_rewards():
    env = NormalizeReward(gym.make("CartPole-v1"))
    env.return_rms.update(np.arange(50.0))
    assert returns(lambda _: 0, env) == pytest.approx(returns(lambda _: 0, "CartPole-v1"))
    assert env.return_rms.var > 100
