"""How a model stores what can happen: compressed sparse rows, one for each state and action."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen, sparse_rows

MAX_ENTRIES = 2**31 - 1
"""The most outcomes, and the most state-action pairs, that 32-bit indices can address."""


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """The outcomes of pair `s * A + a` lie at `indptr[pair]:indptr[pair + 1]`.

    An unavailable action has none. Within a pair, successors never decrease, and one repeats only
    if it is `n_states` or the rewards differ. Indices are unsigned, which saves Numba a check.

    Attributes:
        successors: The next state, or `n_states` if the episode ends. A kernel that reads values
            from an array with one extra 0 therefore needs no special case for endings.
        ended_in: The state that each ending outcome lands in, in order.
        rewards: Each pair's expected reward.
        outcome_rewards: Each outcome's reward, or None if it is always the pair's.
        row_error: A bound on how far the exact sum of a pair's probabilities is from 1.
        reward_error: A bound on the rounding in `rewards` that comes from cancellation.
    """

    n_states: int
    n_actions: int
    indptr: Array
    successors: Array
    probabilities: Array
    rewards: Array
    outcome_rewards: Array | None
    ended_in: Array
    row_error: float
    reward_error: float

    def __post_init__(self) -> None:
        for name in ("indptr", "successors", "ended_in"):
            object.__setattr__(self, name, frozen(getattr(self, name), np.uint32))
        for name in ("probabilities", "rewards", "outcome_rewards"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, frozen(getattr(self, name), np.float64))

    def __len__(self) -> int:
        return self.successors.size

    def matrix(self) -> Any:
        """The (S*A, S + 1) SciPy CSR array of probabilities, which shares this memory."""
        return sparse_rows(self.indptr, self.successors, self.probabilities, self.n_states + 1)

    def pairs(self) -> Array:
        """Each outcome's pair, `s * A + a`."""
        return np.repeat(np.arange(self.rewards.size), np.diff(self.indptr))

    def terminated(self) -> Array:
        """Whether each outcome ends the episode."""
        return self.successors == self.n_states

    @cached_property
    def endings(self) -> Array:
        """Where the outcomes that `ended_in` describes lie."""
        return np.flatnonzero(self.terminated())

    def next_states(self) -> Array:
        """The state that each outcome lands in, whether or not the episode ends there."""
        next_states = self.successors.copy()
        next_states[self.terminated()] = self.ended_in
        return next_states

    def each_reward(self) -> Array:
        """Each outcome's reward, however it is stored."""
        if self.outcome_rewards is not None:
            return self.outcome_rewards
        return frozen(np.repeat(self.rewards, np.diff(self.indptr)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Outcomes):
            return NotImplemented
        return all(map(np.array_equal, self._values(), other._values()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Outcomes, self._values()

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))
