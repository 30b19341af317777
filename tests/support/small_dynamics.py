"""Small continuous worlds whose answers can be worked out on paper."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from mdp import Context, Dynamics


class Walk(Dynamics):
    """Move left or right by 1, or stay, at -1 a step. The episode ends at 5."""

    action_space = Discrete(3, start=-1)

    def step(self, states, actions, rng):
        moved = states + actions[:, None]
        return moved, np.full(len(states), -1.0), moved[:, 0] >= 5

    def start(self, count, rng):
        return np.zeros((count, 1))


class Given(Dynamics):
    """The dynamics of a function from states, actions and a generator to a step's three arrays."""

    def __init__(self, function, action_space=None, angles=()):
        self.function, self.angles = function, angles
        self.action_space = action_space or Box(-1, 1, (1,))

    def step(self, states, actions, rng):
        return self.function(states, actions, rng)


def endless(next_states, rewards):
    return next_states, rewards, np.zeros(len(next_states), bool)


def simulate(policy, dynamics, states, steps, seed=0):
    """The returns and the last states of a batch of episodes that never terminate."""
    rng, returns, states = np.random.default_rng(seed), 0, np.array(states, float)
    for step in range(steps):
        actions = policy.act(dynamics.observation_of(states), Context(rng, None, step))
        states, rewards, _ = dynamics.step(states, actions, rng)
        returns = returns + rewards
    return returns, states
