"""Q values from state values: Q(s, a) = r(s, a) + discount * sum over s' of P(s' | s, a) V(s').

Kernels read a model as `Rows`. Their value arrays have one extra entry, always 0, which is the
value after the episode has terminated.
"""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import TINY, kernel_with, tiered_kernel
from mdp.models.outcomes import Outcomes
from mdp.models.stages import StagedOutcomes

Rows = tuple[Any, ...]
"""`(first, indptr, successors, probabilities, rewards, dense_from)`: a model in CSR form.

State s has the state-action pairs `first[s]:first[s + 1]`. Pair p has the expected reward
`rewards[p]` and the outcomes `indptr[p]:indptr[p + 1]`; an unavailable action has no outcomes.
A row of at least `dense_from` outcomes is tested for consecutive successors.
"""

_DENSE_FROM = 16  # Outcomes. On a shorter row, a vectorised dot product gains nothing.
_NEVER_DENSE = 2**32


def dense_from(distinct: bool) -> int:
    """The last entry of `Rows`. The test for a dense row holds only if no successor repeats."""
    return _DENSE_FROM if distinct else _NEVER_DENSE


def rows_of(outcomes: Outcomes, rewards: Array | None = None) -> Rows:
    """A view of a model's outcomes, in which pair `s * A + a` is action a in state s."""
    first = frozen(np.arange(0, outcomes.rewards.size + 1, outcomes.n_actions, dtype=np.uint32))
    rewards = outcomes.rewards if rewards is None else rewards
    arrays = (outcomes.indptr, outcomes.successors, outcomes.probabilities, rewards)
    return (first, *arrays, dense_from(outcomes.outcome_rewards is None))


def q_table(outcomes: Outcomes, discount: float, values: Array) -> Array:
    """The (S, A) Q values of the (S,) `values`; -inf where an action is unavailable."""
    q, n_states = np.empty(outcomes.rewards.size), outcomes.n_states
    values = (
        outcomes.pull_back(values)
        if isinstance(outcomes, StagedOutcomes)
        else np.append(values, 0.0)
    )
    fill_q_values(
        rows_of(outcomes.stages[0], outcomes.rewards), float(discount), values, q, 0, n_states
    )
    return q.reshape(n_states, outcomes.n_actions)


@kernel_with(_nrt=False, fastmath={"contract", "reassoc"})
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(a.size):
        total += a[k] * b[k]
    return total


@kernel_with(interpreted_size=TINY, _nrt=False, forceinline=True)
def expected_value(rows: Rows, begin: int, end: int, values: Array) -> float:
    """The expected next value over the outcomes `begin:end`."""
    successors, probabilities = rows[2], rows[3]
    if end - begin >= rows[5]:
        low, high = successors[begin], successors[end - 1]
        if high - low == end - begin - 1 and high < values.size - 1:
            return _dot(probabilities[begin:end], values[low : high + 1])
    total = 0.0
    for k in range(begin, end):
        total += probabilities[k] * values[successors[k]]
    return total


@kernel_with(interpreted_size=TINY, _nrt=False, forceinline=True)
def q_value(rows: Rows, discount: float, values: Array, pair: int) -> float:
    """The Q value of one state-action pair; -inf if its action is unavailable."""
    indptr, rewards = rows[1], rows[4]
    begin, end = indptr[pair], indptr[pair + 1]
    if begin == end:
        return -np.inf
    return rewards[pair] + discount * expected_value(rows, begin, end, values)


@tiered_kernel
def fill_q_values(
    rows: Rows, discount: float, values: Array, out: Array, begin: int, end: int
) -> None:
    """Write to `out` the Q value of every pair of the states `begin:end`."""
    first = rows[0]
    for pair in range(first[begin], first[end]):
        out[pair] = q_value(rows, discount, values, pair)
