"""A table of Q values, and its step sizes."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, signed

Step: TypeAlias = tuple[int, int, float, int]
"""One transition: (state, action, reward, next state)."""

# A kernel takes its step size as one float, so negative codes select the rules that depend on n,
# the number of updates of the state-action pair.
TABULATED = -0.5
"""The step size `step_sizes[n - 1]`, from a function of n that the user gave."""
POLYNOMIAL = -1.0
"""The step size n^(-5/8). Any exponent in (1/2, 1] meets the Robbins-Monro conditions."""
SAMPLE_AVERAGE = -2.0
"""The step size 1 / n, with which Q is the mean of its targets.

`SAMPLE_AVERAGE - h` selects (1 + h) / (n + h), which gives early targets less weight.
"""


class QTable(NamedTuple):
    """Q values, the number of updates of each, and the available actions, all (S + 1, A).

    The extra row is the absorbing state that follows termination. Its values stay 0, so no update
    rule needs a special case. A `pair` is the flat index `state * A + action`.

    Attributes:
        step_sizes: For TABULATED, the step sizes of the first, second... update of a Q value.
    """

    q: Array
    updates: Array
    available: Array
    step_sizes: Array = np.empty(0)

    @classmethod
    def filled(cls, n_states: int, n_actions: int, value: float) -> QTable:
        """A table with every Q value at `value`, and every action available."""
        q = np.full((n_states + 1, n_actions), value)
        q[-1] = 0
        return cls(q, np.zeros(q.shape), np.ones(q.shape, bool))


@inner_kernel
def max_q(table: QTable, state: int) -> float:
    """max Q(s, a) over the actions that are available in s."""
    best = -np.inf
    for action in range(table.q.shape[1]):
        best = max(best, table.q[state, action] if table.available[state, action] else -np.inf)
    return best


@inner_kernel
def step_size_for(table: QTable, state: int, action: int, step_size: float) -> float:
    """The step size of the next update of Q(s, a). A negative code also counts that update."""
    if step_size >= 0:
        return step_size
    n = table.updates[state, action] = table.updates[state, action] + 1
    if step_size == TABULATED:
        return table.step_sizes[signed(n) - 1]
    if step_size == POLYNOMIAL:
        root = np.sqrt(n)
        return 1 / (root * np.sqrt(np.sqrt(root)))  # n^(-5/8), at a tenth of the cost of a power
    h = SAMPLE_AVERAGE - step_size
    return (1 + h) / (n + h)
