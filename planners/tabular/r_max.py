"""R-max (Brafman and Tennenholtz, 2002), planning by prioritised sweeping."""

from dataclasses import field

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction, check_number
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, take
from planners.tabular.parts.counts import Counts, count
from planners.tabular.parts.estimates import counted_q_values
from planners.tabular.parts.table import OneStep, QTable
from planners.tabular.prioritized_sweeping import (
    PairQueue,
    Planning,
    PrioritizedSweeping,
    enqueue,
    plan,
)


def _check_discount(name: str, value: object) -> float:
    if (discount := check_fraction(name, value)) == 1:
        raise ValueError("RMax needs a discount below 1, to bound a value: pass discount=0.99")
    return discount


@settings
class RMax(PrioritizedSweeping):
    """Explore by optimism: a pair tried fewer than `known_after` times is worth the most possible.

    That is `max_reward / (1 - discount)`, so acting greedily seeks out what is unknown. It replans
    by prioritised sweeping when a pair becomes known, and whenever its count doubles. The policy
    that is scored has no optimism: it is optimal for the model of all the steps seen.

    Args:
        max_reward: A bound on a pair's mean reward. An MDP supplies it; an env needs it given.
    """

    discount: float = setting(None, _check_discount)
    known_after: int = setting(50, check_count)
    max_reward: float = setting(None, check_number)
    planning_steps: int = 100
    epsilon: Schedule = field(default=Schedule.constant(0), init=False)
    temperature: None = field(default=None, init=False)
    ucb: None = field(default=None, init=False)
    count_bonus: None = field(default=None, init=False)
    initial: float = field(default=0.0, init=False)
    threshold: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_reward is None:
            if (model := self._resolved.model) is None:
                raise ValueError("on an env, RMax needs max_reward: the most that a step can pay")
            self.max_reward = model.rewards[model.available].max()
        self._table.q[:-1] = self._hope()

    def _train(self, steps: int) -> None:
        planning = Planning(
            self.discount, self.planning_steps, 1e-9 * self._hope(), self.known_after
        )
        for actor in self._blocks(steps):
            self._counts = self._counts.with_room(actor.steps)
            run(actor, self._table, self._counts, self._queue, planning, self.rng)

    def _hope(self) -> float:
        """The most that a pair can be worth."""
        return max(self.max_reward, 0.0) / (1 - self.discount)

    def _revise(self, name: str) -> None:
        if name != "planning_steps":
            self._frozen = None
            self._table.q[:-1], self._queue.priorities[:] = self._hope(), 0
            for pair in np.flatnonzero(self._counts.tries >= self.known_after).tolist():
                enqueue(self._table, self._counts, self._queue, self.discount, pair)

    def _estimates(self) -> Array:
        return counted_q_values(self._counts, self._table, self.discount)


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: Counts,
    queue: PairQueue,
    planning: Planning,
    rng: Generator,
) -> None:
    """Act greedily on the optimistic values, step, update."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        update(table, counts, queue, planning, (state, action, reward, successor))


@inner_kernel
def update(
    table: QTable, counts: Counts, queue: PairQueue, planning: Planning, step: OneStep
) -> None:
    """Count the step. Queue its pair if that makes it known, or doubles its evidence."""
    pair = count(counts, table, step)
    multiple, rest = divmod(counts.tries[pair], planning.known_after)
    if rest == 0 and multiple & (multiple - 1) == 0:
        enqueue(table, counts, queue, planning.discount, pair)
    plan(table, counts, queue, planning)
