"""Double Q-learning (van Hasselt, 2010)."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, max_q, step_size_for
from planners.tabular.learner import TabularLearner
from planners.tabular.single_update import single_update


class TwinTables(NamedTuple):
    """The two tables' Q values and update counts, each shaped (2, S + 1, A)."""

    q: Array
    updates: Array


class DoubleQLearning(TabularLearner):
    """Q-learning with two tables: one selects the best next action, and the other evaluates it.

    That removes the maximisation bias of noisy estimates. It acts on the mean of the tables.
    """

    _stored = ("twins",)

    def __post_init__(self) -> None:
        super().__post_init__()
        table = self._table
        self._twins = TwinTables(np.array([table.q] * 2), np.array([table.updates] * 2))

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            run(actor, self._table, self._twins, self.discount, self.rng)

    def _most_updates(self, steps: int) -> int:
        return int(self._twins.updates.max()) + steps

    update = single_update

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        which = int(self.rng.random() < 0.5)
        update(self._table, self._twins, which, step, step_size, self.discount)


@loop
def run(actor: Actor, mean: QTable, twins: TwinTables, discount: float, rng: Generator) -> None:
    """Choose, step, and update one of the two tables, picked at random."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, mean, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        step, which = (state, action, reward, next_state), int(rng.random() < 0.5)
        update(mean, twins, which, step, actor.now.step_size, discount)


@inner_kernel
def update(
    mean: QTable, twins: TwinTables, which: int, step: Step, step_size: float, discount: float
) -> None:
    """Q1(s, a) moves towards r + discount * Q2(s', argmax Q1(s', .)), averaged over ties."""
    state, action, reward, next_state = step
    first = QTable(twins.q[which], twins.updates[which], mean.available, mean.step_sizes)
    q2 = twins.q[1 - which]
    best, total, ties = max_q(first, next_state), 0.0, 0
    for next_action in range(first.q.shape[1]):
        if first.available[next_state, next_action] and first.q[next_state, next_action] == best:
            total, ties = total + q2[next_state, next_action], ties + 1
    error = reward + discount * total / ties - first.q[state, action]
    first.q[state, action] += step_size_for(first, state, action, step_size) * error
    mean.q[state, action] = (first.q[state, action] + q2[state, action]) / 2
