"""What a planner needs of a world that has no table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Step = tuple[Floats, Floats, NDArray[np.bool_]]


class Dynamics(ABC):
    """A batched simulator: known equations, or a model learned from data.

    Set `action_space` and write `step`. The rest is optional::

        class Slider(Dynamics):
            action_space = Box(-1, 1, (1,))

            def step(self, states, actions, rng):
                moved = states + 0.1 * actions
                return moved, -moved[:, 0] ** 2, np.zeros(len(states), bool)

    Attributes:
        action_space: A `Discrete` or a one-dimensional `Box`.
        angles: The state coordinates that are angles in radians, and so wrap around.
    """

    action_space: spaces.Discrete | spaces.Box
    angles: tuple[int, ...] = ()

    @abstractmethod
    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        """Advance n independent states by one step each, leaving the arguments unchanged.

        `states` is (n, d). `actions` is (n,) for a Discrete space and (n, m) for a Box. All
        randomness comes from `rng`. Returns next states (n, d), rewards (n,) and terminated (n,).
        """

    def state_of(self, observations: NDArray[Any]) -> Floats:
        """The (n, d) states behind n observations; by default the observations themselves."""
        return np.asarray(observations, dtype=np.float64)

    def observation_of(self, states: Floats) -> NDArray[Any]:
        """What an agent sees of n states: the inverse of `state_of`."""
        return states

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw `count` states in which an episode begins."""
        raise NotImplementedError(
            f"{type(self).__name__} does not say where episodes begin; "
            "give it a start(count, rng) method that returns a (count, d) array"
        )
