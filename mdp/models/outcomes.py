"""A model's transitions and rewards, stored as compressed sparse rows (CSR)."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array, frozen, sparse_rows

MAX_ENTRIES = 2**31 - 1
"""The most outcomes, and the most state-action pairs, that 32-bit indices can address."""


class Outcome(NamedTuple):
    """One possible result of taking an action in a state."""

    next_state: Any
    probability: float
    reward: float
    terminated: bool


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """Every outcome of a model, in one row for each state-action pair.

    The pair (s, a) has the index `s * A + a`, and its outcomes are at
    `indptr[pair]:indptr[pair + 1]`. An unavailable action has none. Within a row, successors are
    sorted, and one is repeated only if it is `n_states` or the rewards differ. Indices are
    unsigned, so that Numba omits its check for negative ones.

    Attributes:
        successors: The next state, or `n_states` if the episode terminates. A kernel that appends
            a 0 to the value function therefore needs no special case for termination.
        ended_in: The next state of each terminating outcome, in order.
        rewards: The expected reward of each state-action pair.
        outcome_rewards: The reward of each outcome, or None if it depends only on the pair.
        row_error: A bound on the difference between 1 and the exact sum of a row's probabilities.
        reward_error: A bound on the error in `rewards` from cancellation between gains and losses.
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

    @property
    def stages(self) -> tuple[Outcomes, ...]:
        """The stages of one step. `mdp.models.stages` has the subclass with more than one."""
        return (self,)

    @property
    def explicit(self) -> Outcomes:
        """The outcomes of a whole step, in arrays of their own."""
        return self

    @property
    def unrolled(self) -> Outcomes:
        """The rows of all the stages, one after another."""
        return self

    @property
    def counts(self) -> Array:
        """The number of outcomes in each row."""
        return np.diff(self.indptr)

    @property
    def n_stored(self) -> int:
        """The sum of the stages' numbers of outcomes."""
        return len(self)

    @property
    def terminates(self) -> bool:
        """Whether any outcome terminates the episode."""
        return any(stage.ended_in.size for stage in self.stages)

    def of_pair(self, pair: int) -> tuple[Outcomes, int]:
        """Return explicit outcomes that include those of `pair`, and the row that has them."""
        return self, pair

    def expected(self, values: Array) -> Array:
        """Return each row's expected next value. The last of `values` is that of termination."""
        return self._matrix @ values

    def probability_of_entering(self, states: Array) -> Array:
        """Return each row's probability of a next state in this mask, terminating or not."""
        hits = self.probabilities * states[self.next_states()]
        return np.bincount(self.pairs(), hits, self.rewards.size)

    @cached_property
    def _matrix(self) -> Any:
        return self.matrix()

    def matrix(self) -> Any:
        """Return the (S*A, S + 1) transition matrix as a SciPy CSR array that shares memory."""
        return sparse_rows(self.indptr, self.successors, self.probabilities, self.n_states + 1)

    def pairs(self) -> Array:
        """Return the state-action pair, `s * A + a`, of each outcome."""
        return np.repeat(np.arange(self.rewards.size), np.diff(self.indptr))

    def terminated(self) -> Array:
        return self.successors == self.n_states

    @cached_property
    def endings(self) -> Array:
        """The positions of the terminating outcomes, in the order of `ended_in`."""
        return np.flatnonzero(self.terminated())

    def next_states(self) -> Array:
        """Return the next state of each outcome, including those that terminate the episode."""
        next_states = self.successors.copy()
        next_states[self.terminated()] = self.ended_in
        return next_states

    def each_reward(self) -> Array:
        """Return the reward of each outcome, whether rewards are stored by outcome or by pair."""
        if self.outcome_rewards is not None:
            return self.outcome_rewards
        return frozen(np.repeat(self.rewards, np.diff(self.indptr)))

    def rewards_at(self, pairs: Any, outcomes: Any) -> Array:
        """Return the rewards of some outcomes, given their state-action pairs too."""
        by_outcome = self.outcome_rewards
        return self.rewards[pairs] if by_outcome is None else by_outcome[outcomes]

    def expectation(self, amounts: Array) -> Array:
        """Return the (S, A) expectations of a quantity that is given for each outcome."""
        totals = np.bincount(self.pairs(), self.probabilities * amounts, self.rewards.size)
        return totals.reshape(self.n_states, self.n_actions)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Outcomes):
            return NotImplemented
        return all(map(np.array_equal, self._values(), other._values()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Outcomes, self._values()

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))
