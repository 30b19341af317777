"""The behaviour policies of a learner: epsilon-greedy, softmax and UCB; and the count bonus.

Each of the three is a class, so that a loop compiles only the one that it uses.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import by_class, inner_kernel, signed


class EpsilonGreedy(NamedTuple):
    """A uniformly random action with probability `amount`, and otherwise a greedy one."""


class Softmax(NamedTuple):
    """Each action with a probability proportional to exp(Q / amount)."""


class UCB(NamedTuple):
    """The greatest Q + amount * sqrt(ln t / n) (Sutton and Barto, Section 2.7).

    This is the state's t-th visit, and the action has been taken there n times. An action with
    n = 0 comes first.
    """

    visits: Array


Behavior: TypeAlias = EpsilonGreedy | Softmax | UCB


@by_class
@inner_kernel
def sample_action(
    behavior: Any, q: Array, available: Array, state: int, amount: float, rng: Generator
) -> int:
    """Sample an available action, breaking ties at random. This body is for EpsilonGreedy."""
    chosen, threshold = 0, -np.inf  # The threshold rises to max Q for a greedy step.
    if rng.random() >= amount:
        tied = False
        for action in range(q.shape[1]):
            value = q[state, action] if available[state, action] else -np.inf
            tied = (value == threshold) | (tied & (value < threshold))
            chosen, threshold = (action if value > threshold else chosen), max(threshold, value)
        if not tied and threshold > -np.inf:
            return chosen
    while True:  # Rejection sampling: uniform over the available actions that reach the threshold.
        chosen = signed(rng.random() * q.shape[1])
        if available[state, chosen] and not q[state, chosen] < threshold:
            return chosen


@sample_action.register(Softmax)
@inner_kernel
def _softmax_action(
    behavior: Any, q: Array, available: Array, state: int, amount: float, rng: Generator
) -> int:
    if amount == 0:
        return sample_action(EpsilonGreedy(), q, available, state, 0.0, rng)
    chosen, highest = 0, -np.inf
    for action in range(q.shape[1]):  # The argmax of Q plus Gumbel noise is a softmax sample.
        noisy = q[state, action] - amount * np.log(-np.log(max(rng.random(), 1e-300)))
        if available[state, action] and noisy >= highest:
            chosen, highest = action, noisy
    return chosen


@sample_action.register(UCB)
@inner_kernel
def _ucb_action(
    behavior: Any, q: Array, available: Array, state: int, amount: float, rng: Generator
) -> int:
    chosen, highest, ties, t = 0, -np.inf, 0, 1
    for action in range(q.shape[1]):
        t += behavior.visits[state, action]
    for action in range(q.shape[1]):
        n = behavior.visits[state, action]
        bound = q[state, action] + amount * np.sqrt(np.log(t) / n) if n else np.inf
        if available[state, action] and not bound < highest:
            ties, highest = ties + 1 if bound == highest else 1, bound
            if ties == 1 or rng.random() * ties < 1:
                chosen = action
    return chosen


@inner_kernel
def most_novel_action(novelty: Array, available: Array, state: int, rng: Generator) -> int:
    """The available action with the greatest novelty, breaking ties at random."""
    chosen, highest, ties = 0, -1.0, 0
    for action in range(novelty.shape[1]):
        value = novelty[state, action]
        if not available[state, action]:
            novelty[state, action] = 0  # It is never tried, so it would stay novel for ever.
        elif value > highest:
            chosen, highest, ties = action, value, 1
        elif value == highest:
            ties += 1
            chosen = action if rng.random() * ties < 1 else chosen
    return chosen
