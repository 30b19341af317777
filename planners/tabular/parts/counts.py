"""A model learned by counting the outcomes seen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.tabular.parts.table import OneStep, QTable

# The columns of `Counts.outcomes`. The last two link lists, which -1 ends.
PAIR, SUCCESSOR, COUNT, NEXT_OF_PAIR, NEXT_INTO_STATE = range(5)


class Counts(NamedTuple):
    """A learned model, with a row of `outcomes` and a mean reward for each (pair, successor) seen.

    Attributes:
        first_of_pair: Where each pair's list of outcomes begins.
        first_into_state: Where the list of outcomes that lead to each state begins.
        tried: The pairs that have been tried, in order.
        size: How many `outcomes`, and how many `tried`, are in use.
    """

    outcomes: Array
    rewards: Array
    tries: Array
    first_of_pair: Array
    first_into_state: Array
    tried: Array
    size: Array

    @classmethod
    def of(cls, table: QTable) -> Counts:
        """Nothing seen yet."""
        return cls(
            outcomes=np.zeros((0, 5), np.int64),
            rewards=np.zeros(0),
            tries=np.zeros(table.q.size, np.int64),
            first_of_pair=np.full(table.q.size, -1),
            first_into_state=np.full(len(table.q), -1),
            tried=np.zeros(table.q.size, np.int64),
            size=np.zeros(2, np.int64),
        )

    def with_room(self, more: int) -> Counts:
        """These counts, with room for `more` new outcomes."""
        if self.size[0] + more <= len(self.rewards):
            return self
        extra = max(more, len(self.rewards))
        outcomes = np.pad(self.outcomes, ((0, extra), (0, 0)))
        return self._replace(outcomes=outcomes, rewards=np.pad(self.rewards, (0, extra)))


@inner_kernel
def count(counts: Counts, table: QTable, step: OneStep) -> int:
    """Add one step to the learned model, and return its pair."""
    state, action, reward, successor = step
    pair = state * table.q.shape[1] + action
    outcomes, row = counts.outcomes, counts.first_of_pair[pair]
    if row < 0:
        counts.tried[counts.size[1]] = pair
        counts.size[1] += 1
    while row >= 0 and outcomes[row, SUCCESSOR] != successor:
        row = outcomes[row, NEXT_OF_PAIR]
    if row < 0:
        row, counts.size[0] = counts.size[0], counts.size[0] + 1
        outcomes[row, PAIR], outcomes[row, SUCCESSOR] = pair, successor
        outcomes[row, NEXT_OF_PAIR] = counts.first_of_pair[pair]
        outcomes[row, NEXT_INTO_STATE] = counts.first_into_state[successor]
        counts.first_of_pair[pair] = counts.first_into_state[successor] = row
    counts.tries[pair] += 1
    outcomes[row, COUNT] += 1
    counts.rewards[row] += (reward - counts.rewards[row]) / outcomes[row, COUNT]
    return pair


@inner_kernel
def forget(counts: Counts, pair: int) -> None:
    """Count all that the pair has led to for nothing. Its next outcome must be counted at once."""
    row, counts.tries[pair] = counts.first_of_pair[pair], 0
    while row >= 0:
        counts.outcomes[row, COUNT], counts.rewards[row] = 0, 0.0
        row = counts.outcomes[row, NEXT_OF_PAIR]


@inner_kernel
def imagine(counts: Counts, table: QTable, which_pair: float, which_outcome: float) -> OneStep:
    """From two uniform draws: any pair that was tried, and an outcome as often as it came."""
    pair = counts.tried[int(which_pair * counts.size[1])]
    row, draw = counts.first_of_pair[pair], int(which_outcome * counts.tries[pair])
    while draw >= counts.outcomes[row, COUNT]:
        row, draw = counts.outcomes[row, NEXT_OF_PAIR], draw - counts.outcomes[row, COUNT]
    state, action = divmod(pair, table.q.shape[1])
    return state, action, counts.rewards[row], counts.outcomes[row, SUCCESSOR]
