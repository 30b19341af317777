"""A seeded trial is a fixed sequence of steps, since results folders store its digest."""

import gymnasium as gym
import pytest

from mdp.envs.trial import seeded_trial


@pytest.mark.parametrize("seed_every_episode", [False, True])
def test_a_trial_is_the_seeded_run_of_available_actions(seed_every_episode):
    env = gym.make("Taxi-v4", max_episode_steps=7)
    env.action_space.seed(0)
    observation, info = env.reset(seed=0)
    expected = [(observation,)]
    for step in range(1, 31):
        *result, info = env.step(env.action_space.sample(info["action_mask"]))
        expected.append(tuple(result))
        if step % 7 == 0:
            observation, info = env.reset(seed=step if seed_every_episode else None)
            expected.append((observation,))
    other = gym.make("Taxi-v4", max_episode_steps=7)
    assert list(seeded_trial(other, 30, seed_every_episode=seed_every_episode)) == expected
