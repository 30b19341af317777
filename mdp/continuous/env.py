"""Dynamics as a Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from mdp.continuous.dynamics import Dynamics, Floats, checked_start, checked_step
from mdp.continuous.spaces import action_space_of


class DynamicsEnv(gym.Env[NDArray[Any], Any]):
    """Runs `dynamics` one state at a time, from the states that its `start` draws."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.action_space = action_space_of(dynamics)
        example = dynamics.observation_of(checked_start(dynamics, 1, np.random.default_rng(0)))[0]
        unbounded = gym.spaces.Box(-np.inf, np.inf, np.shape(example), np.float64)
        self.observation_space = dynamics.observation_space or unbounded
        self._states: Floats | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        super().reset(seed=None if seed is None else int(seed))
        self._states = checked_start(self.dynamics, 1, self.np_random)
        return self._observe(self._states), {}

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        if self._states is None:
            raise gym.error.ResetNeeded("no episode is running: call reset() first")
        space = self.action_space
        discrete = isinstance(space, gym.spaces.Discrete)
        if np.shape(action) != space.shape or (discrete and action not in space):
            raise ValueError(f"{action!r} is not an action of {space}")
        actions = np.asarray(action)[None]
        moved, rewards, ended = checked_step(self.dynamics, self._states, actions, self.np_random)
        self._states = None if ended[0] else moved
        return self._observe(moved), float(rewards[0]), bool(ended[0]), False, {}

    def _observe(self, states: Floats) -> NDArray[Any]:
        return np.array(self.dynamics.observation_of(states)[0], self.observation_space.dtype)
