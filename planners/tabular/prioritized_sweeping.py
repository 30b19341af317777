"""Prioritised sweeping (Moore and Atkeson, 1993)."""

from dataclasses import field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_number
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from planners.priorities import pop, set_priority
from planners.tabular.learner import TabularLearner
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, take
from planners.tabular.parts.counts import (
    COUNT,
    NEXT_INTO_STATE,
    NEXT_OF_PAIR,
    PAIR,
    SUCCESSOR,
    Counts,
    count,
)
from planners.tabular.parts.table import OneStep, QTable, best_value


class PairQueue(NamedTuple):
    """Each pair's priority, in a tournament."""

    priorities: Array


class Planning(NamedTuple):
    """How to plan. A pair that was tried fewer than `known_after` times is left alone."""

    discount: float
    steps: int
    threshold: float
    known_after: int = 1


@settings
class PrioritizedSweeping(TabularLearner):
    """After each real step, back up the `planning_steps` pairs with the largest Bellman errors.

    A backup is the mean over the outcomes seen, so there is no step size. A change in a state's
    value queues the pairs that lead to it. Errors up to `threshold` are left alone.
    """

    step_size: None = field(default=None, init=False)
    planning_steps: int = setting(5, check_count)
    threshold: float = setting(0.0, partial(check_number, least=0))

    _stored = ("counts", "queue")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._counts, self._queue = (
            Counts.of(self._table),
            PairQueue(np.zeros(2 * self._table.q.size)),
        )

    def _train(self, steps: int) -> None:
        planning = Planning(self.discount, self.planning_steps, self.threshold)
        for actor in self._blocks(steps):
            self._counts = self._counts.with_room(actor.steps)
            run(actor, self._table, self._counts, self._queue, planning, self.rng)

    def _revise(self, name: str) -> None:
        super()._revise(name)
        if name == "discount":
            for pair in np.flatnonzero(self._counts.tries).tolist():
                enqueue(self._table, self._counts, self._queue, self.discount, pair)


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: Counts,
    queue: PairQueue,
    planning: Planning,
    rng: Generator,
) -> None:
    """Choose, step, update."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        update(table, counts, queue, planning, (state, action, reward, successor))


@inner_kernel
def update(
    table: QTable, counts: Counts, queue: PairQueue, planning: Planning, step: OneStep
) -> None:
    """Count the step, queue its pair, and plan."""
    pair = count(counts, table, step)
    enqueue(table, counts, queue, planning.discount, pair)
    plan(table, counts, queue, planning)


@inner_kernel
def plan(table: QTable, counts: Counts, queue: PairQueue, planning: Planning) -> None:
    """Back up the pairs that are furthest from the learned model, and queue their predecessors."""
    for _ in range(planning.steps):
        if queue.priorities[1] <= planning.threshold:
            return
        pair = pop(queue.priorities)
        state, action = divmod(pair, table.q.shape[1])
        before = best_value(table, state)
        table.q[state, action] = backup(table, counts, planning.discount, pair)
        row, changed = counts.first_into_state[state], best_value(table, state) != before
        while changed and row >= 0:
            predecessor, row = counts.outcomes[row, PAIR], counts.outcomes[row, NEXT_INTO_STATE]
            if counts.tries[predecessor] >= planning.known_after:
                enqueue(table, counts, queue, planning.discount, predecessor)


@inner_kernel
def backup(table: QTable, counts: Counts, discount: float, pair: int) -> float:
    """The mean of r + discount * max Q(s', .) over the outcomes seen."""
    total, row = 0.0, counts.first_of_pair[pair]
    while row >= 0:
        ahead = best_value(table, counts.outcomes[row, SUCCESSOR])
        total += counts.outcomes[row, COUNT] * (counts.rewards[row] + discount * ahead)
        row = counts.outcomes[row, NEXT_OF_PAIR]
    return total / counts.tries[pair]


@inner_kernel
def enqueue(table: QTable, counts: Counts, queue: PairQueue, discount: float, pair: int) -> None:
    """Give a pair the size of its Bellman error as its priority."""
    error = backup(table, counts, discount, pair) - table.q[divmod(pair, table.q.shape[1])]
    set_priority(queue.priorities, pair, abs(error))
