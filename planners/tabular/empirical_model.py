"""The maximum-likelihood model of the steps seen, which the model-based learners plan on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.learning.q_table import QTable, Step, max_q

# The columns of `TransitionCounts.outcomes`. The last two are links of lists, which end at -1.
PAIR, NEXT_STATE, COUNT, NEXT_OF_PAIR, NEXT_INTO_STATE = range(5)

# Expected updates add no noise, so this has only to break ties. At 1 it favours short episodes
# enough to leave a third of random play's regret in the gambler's problem with favourable odds.
_EXTRA_DISCOUNT = 0.15


class TransitionCounts(NamedTuple):
    """A row of `outcomes`, and a mean reward, for each (state, action, next state) seen.

    Each row is in two linked lists: the outcomes of its state-action pair, and the outcomes that
    lead to its next state.

    Attributes:
        tries: The sum of the counts of each state-action pair's outcomes.
        first_of_pair: The first row of each state-action pair's list.
        first_into_state: The first row of each next state's list.
        tried: The state-action pairs that have been tried, in order.
        size: How many entries of `outcomes`, and of `tried`, are in use.
    """

    outcomes: Array
    rewards: Array
    tries: Array
    first_of_pair: Array
    first_into_state: Array
    tried: Array
    size: Array

    @classmethod
    def of(cls, table: QTable) -> TransitionCounts:
        """Empty counts for the states and actions of `table`."""
        return cls(
            outcomes=np.zeros((0, 5), np.int64),
            rewards=np.zeros(0),
            tries=np.zeros(table.q.size, np.int64),
            first_of_pair=np.full(table.q.size, -1),
            first_into_state=np.full(len(table.q), -1),
            tried=np.zeros(table.q.size, np.int64),
            size=np.zeros(2, np.int64),
        )

    def with_capacity_for(self, new_outcomes: int) -> TransitionCounts:
        """These counts, with enough unused rows. A kernel cannot grow the arrays itself."""
        if self.size[0] + new_outcomes <= len(self.rewards):
            return self
        extra = max(new_outcomes, len(self.rewards))
        outcomes = np.pad(self.outcomes, ((0, extra), (0, 0)))
        return self._replace(outcomes=outcomes, rewards=np.pad(self.rewards, (0, extra)))


@inner_kernel
def add_step(counts: TransitionCounts, table: QTable, step: Step) -> int:
    """Count one step, and return the index of its state-action pair."""
    state, action, reward, next_state = step
    pair = state * table.q.shape[1] + action
    outcomes, row = counts.outcomes, counts.first_of_pair[pair]
    if row < 0:
        counts.tried[counts.size[1]] = pair
        counts.size[1] += 1
    while row >= 0 and outcomes[row, NEXT_STATE] != next_state:
        row = outcomes[row, NEXT_OF_PAIR]
    if row < 0:
        row, counts.size[0] = counts.size[0], counts.size[0] + 1
        outcomes[row, PAIR], outcomes[row, NEXT_STATE] = pair, next_state
        outcomes[row, NEXT_OF_PAIR] = counts.first_of_pair[pair]
        outcomes[row, NEXT_INTO_STATE] = counts.first_into_state[next_state]
        counts.first_of_pair[pair] = counts.first_into_state[next_state] = row
    counts.tries[pair] += 1
    outcomes[row, COUNT] += 1
    counts.rewards[row] += (reward - counts.rewards[row]) / outcomes[row, COUNT]
    return pair


@inner_kernel
def forget_pair(counts: TransitionCounts, pair: int) -> None:
    """Zero a state-action pair's counts. It stays in `tried`, so `add_step` must follow at once."""
    row, counts.tries[pair] = counts.first_of_pair[pair], 0
    while row >= 0:
        counts.outcomes[row, COUNT], counts.rewards[row] = 0, 0.0
        row = counts.outcomes[row, NEXT_OF_PAIR]


@inner_kernel
def sample_step(
    counts: TransitionCounts, table: QTable, pair_draw: float, outcome_draw: float
) -> Step:
    """Simulate a step from two uniform draws.

    The state-action pair is uniform over those tried, and its outcome is in proportion to counts.
    """
    pair = counts.tried[int(pair_draw * counts.size[1])]
    row, draw = counts.first_of_pair[pair], int(outcome_draw * counts.tries[pair])
    while draw >= counts.outcomes[row, COUNT]:
        row, draw = counts.outcomes[row, NEXT_OF_PAIR], draw - counts.outcomes[row, COUNT]
    state, action = divmod(pair, table.q.shape[1])
    return state, action, counts.rewards[row], counts.outcomes[row, NEXT_STATE]


@inner_kernel
def expected_target(
    counts: TransitionCounts, table: QTable, pair: int, discount: float, lowered: float
) -> float:
    """The mean of r + discount * max Q(s', .) over the outcomes seen.

    A positive next value is discounted by `lowered` instead, if that is lower.
    """
    total, row, lowered = 0.0, counts.first_of_pair[pair], min(lowered, discount)
    while row >= 0:
        next_value = max_q(table, counts.outcomes[row, NEXT_STATE])
        discounted = next_value * (lowered if next_value > 0 else discount)
        total += counts.outcomes[row, COUNT] * (counts.rewards[row] + discounted)
        row = counts.outcomes[row, NEXT_OF_PAIR]
    return total / counts.tries[pair]


@inner_kernel
def discount_after(tries: int) -> float:
    """The `rising_discount` of an expected update, for a pair that was tried this often."""
    return 1 - _EXTRA_DISCOUNT / max(tries, 1)
