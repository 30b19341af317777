"""Training on an env that never ends an episode and has no time limit."""

import gymnasium as gym
import pytest

import planners


class Endless(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


@pytest.mark.parametrize("learner", [planners.QLearning, planners.Sarsa])
def test_an_episode_is_truncated_at_10_000_steps_and_bootstrapped(learner):
    agent = learner(Endless(), discount=0.9, step_size=1.0, plain=True, seed=0).learn(10_000)
    assert agent.metrics[["length", "truncated"]].to_numpy().tolist() == [[10_000, True]]
    # At this step size, a last step that was taken for a termination would leave the value 1.
    assert agent.values() == pytest.approx([10])
