"""A table of Q values, its step sizes, and action selection: epsilon-greedy, softmax and UCB."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel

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
    table.updates[state, action] += 1
    if step_size == TABULATED:
        return table.step_sizes[int(table.updates[state, action]) - 1]
    if step_size == POLYNOMIAL:
        root = np.sqrt(table.updates[state, action])
        return 1 / (root * np.sqrt(np.sqrt(root)))  # n^(-5/8), at a tenth of the cost of a power
    h = SAMPLE_AVERAGE - step_size
    return (1 + h) / (table.updates[state, action] + h)


@inner_kernel
def sample_action(
    table: QTable, state: int, exploration: float, softmax: bool, rng: Generator
) -> int:
    """Sample an available action, breaking ties at random.

    The policy is epsilon-greedy with epsilon = `exploration`, or softmax at that temperature.
    """
    q, available, chosen = table.q[state], table.available[state], 0
    if softmax and exploration > 0:
        highest = -np.inf
        for action in range(len(q)):  # The argmax of Q plus Gumbel noise is a softmax sample.
            noisy = q[action] - exploration * np.log(-np.log(max(rng.random(), 1e-300)))
            if available[action] and noisy >= highest:
                chosen, highest = action, noisy
        return chosen
    threshold = -np.inf  # It rises to max Q for a greedy step.
    if rng.random() >= exploration:
        tied = False
        for action in range(len(q)):
            value = q[action] if available[action] else -np.inf
            tied = (value == threshold) | (tied & (value < threshold))
            chosen, threshold = (action if value > threshold else chosen), max(threshold, value)
        if not tied and available[chosen]:
            return chosen
    while True:  # Rejection sampling: uniform over the available actions that reach the threshold.
        chosen = int(rng.random() * len(q))
        if available[chosen] and not q[chosen] < threshold:
            return chosen


@inner_kernel
def most_novel_action(table: QTable, novelty: Array, state: int, rng: Generator) -> int:
    """The available action with the greatest novelty, breaking ties at random."""
    chosen, highest, ties = 0, -1.0, 0
    for action in range(novelty.shape[1]):
        if not table.available[state, action]:
            novelty[state, action] = 0  # It is never tried, so it would stay novel for ever.
        elif novelty[state, action] > highest:
            chosen, highest, ties = action, novelty[state, action], 1
        elif novelty[state, action] == highest:
            ties += 1
            chosen = action if rng.random() * ties < 1 else chosen
    return chosen


@inner_kernel
def ucb_action(table: QTable, visits: Array, state: int, weight: float, rng: Generator) -> int:
    """The available action with the greatest Q + weight * sqrt(ln t / n), breaking ties at random.

    This is the state's t-th visit, and the action has been taken there n times. An action with
    n = 0 comes first (Sutton and Barto, Section 2.7).
    """
    chosen, highest, ties, t = 0, -np.inf, 0, 1
    for action in range(visits.shape[1]):
        t += visits[state, action]
    for action in range(visits.shape[1]):
        n = visits[state, action]
        bound = table.q[state, action] + weight * np.sqrt(np.log(t) / n) if n else np.inf
        if table.available[state, action] and not bound < highest:
            ties, highest = ties + 1 if bound == highest else 1, bound
            if ties == 1 or rng.random() * ties < 1:
                chosen = action
    return chosen
