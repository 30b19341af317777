"""An env with discrete observations and actions, stepped by state and action indices."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp._utils.seeding import env_seed
from mdp._utils.spaces import Numbering, choice_counts
from mdp.envs.problem import Problem
from mdp.envs.stepper import Stepper
from mdp.errors import PolicyError
from mdp.models.observations import ObservationTable


class _ModelObservationIndex:
    """Indexes a model's distinct observations, of any space, as `Numbering` does a discrete one."""

    def __init__(self, table: ObservationTable) -> None:
        self.table, self.space = table, table.space
        self.size, self.shape = table.n_distinct, (table.n_distinct,)

    def __call__(self, observations: Any) -> Array:
        indices = self.table.find(observations)
        if indices.min(initial=0) < 0:
            raise PolicyError("this table's model has no state that shows this observation")
        return indices


class IndexedEnv:
    """Steps an env and reports each observation as an index, for use as a row of a table.

    A step that terminates leads to the extra index `n_states`.

    Attributes:
        states: Converts observations to indices.
        available: If set to an (S, A) table, the action mask of each state visited is written in.
        interrupted: Whether the current episode cannot go on, because a step raised an error or
            other code has stepped the env.
    """

    def __init__(self, problem: Problem, states: Any = None) -> None:
        if states is None and not choice_counts(problem.action_space):
            raise ValueError(
                f"a table needs Discrete actions, or MultiDiscrete along one axis, not "
                f"{problem.action_space}. For Box actions, use a deep agent, or make a table of "
                "the problem with discretize"
            )
        table = problem.model.observations if problem.model else None
        self.states = states or (
            _ModelObservationIndex(table) if table else Numbering(problem.observation_space)
        )
        self.n_states = self.states.size
        self.stepper = Stepper.for_training(problem.env())
        self.available: Array | None = None
        self.interrupted = self._seeded = self._already_reset = False
        space = self.states.space
        self._observes_index = not table and isinstance(space, spaces.Discrete) and space.start == 0

    @cached_property
    def actions(self) -> Numbering:
        """Converts actions to indices. Prediction, which gives its own `states`, needs none."""
        return Numbering(self.stepper.env.action_space)

    @property
    def n_actions(self) -> int:
        return self.actions.size

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold the env for training. Outside this block, other code may step it."""
        if self.stepper.resume():
            self.interrupted = self._already_reset = True
        try:
            yield
        finally:
            if self._seeded:
                self.stepper.pause()

    def reset(self, rng: np.random.Generator) -> int:
        """Start an episode and return its state. The first call seeds the env from `rng`."""
        if not self._already_reset:
            self.stepper.reset(None if self._seeded else env_seed(rng))
        self._seeded, self._already_reset, self.interrupted = True, False, False
        return self._current_state()

    def step(self, action: Any) -> tuple[float, int, bool]:
        """Take an action of the env's own space. Returns (reward, next state, truncated)."""
        self.interrupted = True  # It stays set if the step raises an error.
        _, reward, terminated, truncated = self.stepper.step(action)
        next_state = self.n_states if terminated else self._current_state()
        self.interrupted = False
        return reward, next_state, truncated

    def _current_state(self) -> int:
        state, mask = self.stepper.observation, self.stepper.mask
        if not (self._observes_index and isinstance(state, int) and 0 <= state < self.n_states):
            if isinstance(self.states, _ModelObservationIndex):
                env: Any = self.stepper.env
                state = self.states.table.numbers[env.state]
            else:
                state = self.states(state)
        if self.available is not None:
            self.available[int(state)] = True if mask is None else self.actions.joint(mask)
        return int(state)
