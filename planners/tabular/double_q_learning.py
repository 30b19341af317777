"""Double Q-learning (van Hasselt, 2010)."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.tabular.one_step import OneStepLearner
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, step_size, take
from planners.tabular.parts.table import OneStep, QTable, best_value, step_size_for


class Twins(NamedTuple):
    """The two tables' Q values and update counts, each shaped (2, S + 1, A)."""

    q: Array
    updates: Array


class DoubleQLearning(OneStepLearner):
    """Q-learning with two tables: one picks the best next action, and the other values it.

    That removes the upward bias of a maximum over noisy estimates. It acts on the tables' mean.
    """

    _stored = ("twins",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._twins = Twins(np.array([self._table.q] * 2), np.array([self._table.updates] * 2))

    def _train(self, steps: int) -> None:
        for actor in self._blocks(steps):
            run(actor, self._table, self._twins, self.discount, self.rng)

    def _apply(self, step: OneStep, next_action: int | None, step_size: float) -> None:
        coin = int(self.rng.random() < 0.5)
        update(self._table, self._twins, coin, step, step_size, self.discount)


@loop
def run(actor: Actor, mean: QTable, twins: Twins, discount: float, rng: Generator) -> None:
    """Choose, step, and toss a coin for the table to update."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, mean, state, rng)
        reward, successor, _ = take(actor, action, rng)
        coin = int(rng.random() < 0.5)
        update(mean, twins, coin, (state, action, reward, successor), step_size(actor), discount)


@inner_kernel
def update(
    mean: QTable, twins: Twins, coin: int, step: OneStep, step_size: float, discount: float
) -> None:
    """Q1(s, a) moves towards r + discount * Q2(s', argmax Q1(s', .)), averaged over ties."""
    state, action, reward, successor = step
    mine, other = QTable(twins.q[coin], twins.updates[coin], mean.available), twins.q[1 - coin]
    best, ahead, ties = best_value(mine, successor), 0.0, 0
    for each in range(mine.q.shape[1]):
        if mine.available[successor, each] and mine.q[successor, each] == best:
            ahead, ties = ahead + other[successor, each], ties + 1
    error = reward + discount * ahead / ties - mine.q[state, action]
    mine.q[state, action] += step_size_for(mine, state, action, step_size) * error
    mean.q[state, action] = (mine.q[state, action] + other[state, action]) / 2
