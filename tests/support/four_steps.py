"""Four literal steps for a deep agent to learn from, and a record of what reaches its optimisers.

    state  action  reward  next state
      0      0       1        1
      1      1       2        2      cut short by a time limit
      1      0      -1        0
      0      1       4        2      terminated

Networks have no hidden layer and the discount is 0.5, so every target can be worked out by hand.
"""

import itertools
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from deep.parts import optimizers

STATES, NEXT_STATES = np.array([0, 1, 1, 0]), np.array([1, 2, 0, 2])
REWARDS = np.array([1.0, 2, -1, 4])
CHOICES, PUSHES = np.array([0, 1, 0, 1]), np.array([0.5, -0.25, 1, 0])  # Discrete, or in a Box.
NORMALS = np.array([0.5, -1, 4, -3])


class FourSteps(gym.Env):
    """Shows a state as an index, or as a vector of one number. `masks` has a row for each."""

    def __init__(self, *, continuous=False, vector=False, masks=None):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.observation_space = spaces.Box(-9, 9, (1,)) if vector else spaces.Discrete(3)
        self.vector, self.masks, self.t = vector, masks, 0

    def reset(self, *, seed=None, options=None):
        return self._show(STATES[self.t])

    def step(self, action):
        t, self.t = self.t, (self.t + 1) % 4
        seen, info = self._show(NEXT_STATES[t])
        return seen, REWARDS[t], t == 3, t == 1, info

    def _show(self, state):
        info = {} if self.masks is None else {"action_mask": np.array(self.masks[state])}
        return np.float32([state]) if self.vector else int(state), info


class Unsurprising(np.random.Generator):
    """Samples a buffer evenly and in order, and draws NORMALS."""

    def __init__(self):
        super().__init__(np.random.PCG64(0))

    def random(self, size=None):
        return (
            0.5
            if size is None
            else ((np.arange(np.prod(size)) + 0.5) / np.prod(size)).reshape(size)
        )

    def integers(self, *bounds, size, **options):
        return np.arange(size) % bounds[-1]

    def standard_normal(self, size, dtype=np.float64):
        return np.resize(NORMALS, tuple(size)).astype(dtype)

    def permutation(self, count):
        return np.array([2, 0, 3, 1])


class Update(NamedTuple):
    """One step of an optimiser, with the network's weights before it."""

    network: Any
    weights: np.ndarray
    gradient: np.ndarray
    step_size: float

    def descends(self, loss):
        """Whether this was the gradient of `loss`, a function of the weights."""
        return self.gradient == pytest.approx(slopes(loss, self.weights), rel=1e-4, abs=2e-5)


def slopes(function, point, nudge=1e-6):
    """Central differences."""
    nudges = nudge * np.eye(len(point))
    return np.array([function(point + x) - function(point - x) for x in nudges]) / (2 * nudge)


def flat(network):
    return network.weights.numpy().astype(np.float64)


def fill(network, *parts):
    """Set the weights: the layer's matrix, its bias, then any action weights or free numbers."""
    network.weights.copy_(torch.tensor(np.concatenate([np.ravel(part) for part in parts])))


def updates_of(agent, steps=4):
    """Let `agent` learn from the four steps, whatever it would choose, and list its updates."""
    updates, step, collect = [], optimizers.Optimizer.step, agent.collector.step
    actions = itertools.cycle(CHOICES if agent.collector.actions.discrete else PUSHES[:, None])

    def record(self, gradient, step_size):
        updates.append(Update(self.network, flat(self.network), gradient.numpy().copy(), step_size))
        step(self, gradient, step_size)

    def dictate(chosen, *others):
        return collect(np.array([next(actions)] * len(chosen)), *others)

    agent.rng = agent.streams = Unsurprising()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optimizers.Optimizer, "step", record)
        patch.setattr(agent.collector, "step", dictate)
        agent.learn(steps, total=2 * steps)
    return updates
