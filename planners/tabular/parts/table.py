"""A table of Q values, and the ways to read one."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel

OneStep: TypeAlias = tuple[int, int, float, int]
"""One step: the state, the action, the reward and the next state."""

BY_VISITS = -1.0
"""In place of a step size: a pair's n-th update takes n^(-5/8)."""
AVERAGE = -2.0
"""In place of a step size: a pair's n-th update takes 1 / n, so Q is the mean of its targets.

`AVERAGE - h` takes (1 + h) / (n + h), which forgets the early targets sooner.
"""


class QTable(NamedTuple):
    """Q values, how often each was updated, and the available actions.

    It has one more row than there are states. That stands for "the episode has ended" and stays 0,
    so no rule needs a special case for endings. A pair is the flat index `state * A + action`.
    """

    q: Array
    updates: Array
    available: Array

    @classmethod
    def filled(cls, n_states: int, n_actions: int, value: float) -> QTable:
        """Every Q value at `value`, and every action available."""
        q = np.full((n_states + 1, n_actions), value)
        q[-1] = 0
        return cls(q, np.zeros(q.shape), np.ones(q.shape, bool))


@inner_kernel
def best_value(table: QTable, state: int) -> float:
    """The greatest Q value among a state's available actions."""
    best = -np.inf
    for action in range(table.q.shape[1]):
        best = max(best, table.q[state, action] if table.available[state, action] else -np.inf)
    return best


@inner_kernel
def step_size_for(table: QTable, state: int, action: int, step_size: float) -> float:
    """The step size of the update that is about to be made to a pair."""
    if step_size >= 0:
        return step_size
    table.updates[state, action] += 1
    if step_size == BY_VISITS:
        root = np.sqrt(table.updates[state, action])
        return 1 / (root * np.sqrt(np.sqrt(root)))  # n^(-5/8), at a tenth of the cost of a power
    extra = AVERAGE - step_size
    return (1 + extra) / (table.updates[state, action] + extra)


@inner_kernel
def explore(table: QTable, state: int, exploration: float, softmax: bool, rng: Generator) -> int:
    """Draw an available action by softmax or epsilon-greedily, breaking ties at random."""
    q, available, chosen = table.q[state], table.available[state], 0
    if softmax and exploration > 0:
        highest = -np.inf
        for action in range(len(q)):  # The argmax of Q plus Gumbel noise is a softmax draw.
            noisy = q[action] - exploration * np.log(-np.log(max(rng.random(), 1e-300)))
            if available[action] and noisy >= highest:
                chosen, highest = action, noisy
        return chosen
    floor = -np.inf
    if rng.random() >= exploration:
        tied = False
        for action in range(len(q)):
            value = q[action] if available[action] else -np.inf
            tied = (value == floor) | (tied & (value < floor))
            chosen, floor = (action if value > floor else chosen), max(floor, value)
        if not tied and available[chosen]:
            return chosen
    while True:
        chosen = int(rng.random() * len(q))
        if available[chosen] and not q[chosen] < floor:
            return chosen


@inner_kernel
def most_novel(table: QTable, novelty: Array, state: int, rng: Generator) -> int:
    """The available action with the greatest novelty. Ties go by lot."""
    chosen, highest, ties = 0, -1.0, 0
    for action in range(novelty.shape[1]):
        if not table.available[state, action]:
            novelty[state, action] = 0  # What cannot be tried must not attract for ever.
        elif novelty[state, action] > highest:
            chosen, highest, ties = action, novelty[state, action], 1
        elif novelty[state, action] == highest:
            ties += 1
            chosen = action if rng.random() * ties < 1 else chosen
    return chosen


@inner_kernel
def most_promising(table: QTable, visits: Array, state: int, weight: float, rng: Generator) -> int:
    """UCB: the action with the greatest Q + weight * sqrt(ln t / n), and first any with n = 0.

    This is the state's t-th visit, and the action has been taken there n times. Ties go by lot.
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
