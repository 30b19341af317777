"""Prioritised sweeping (Moore and Atkeson, 1993)."""

from dataclasses import field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_flag, check_number
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, max_q
from planners.priorities import pop, set_priority
from planners.tabular.empirical_model import (
    NEXT_INTO_STATE,
    PAIR,
    TransitionCounts,
    add_step,
    discount_after,
    expected_target,
)
from planners.tabular.learner import TabularLearner
from planners.tabular.rising_discount import LOOPS_TIE_ABOVE


class PairQueue(NamedTuple):
    """A priority queue of state-action pairs, as a tournament tree. Entry 1 is the maximum."""

    priorities: Array


class SweepRule(NamedTuple):
    """How to plan. A state-action pair tried fewer than `known_after` times is not queued."""

    discount: float
    steps: int
    threshold: float
    known_after: int = 1
    rising_discount: bool = False


@settings
class PrioritizedSweeping(TabularLearner):
    """After each real step, back up the `planning_steps` Q values with the largest Bellman errors.

    A backup is an expected update over the outcomes seen, so there is no step size. A change in a
    state's value queues its predecessors. Errors up to `threshold` are not backed up.

    Args:
        rising_discount: Discount a positive value by 1 - 0.15 / n, for a pair tried n times. A
            free loop then ranks below the way out of it. By default it is on at a discount above
            0.99, unless the exploration is given.
    """

    step_size: None = field(default=None, init=False)
    planning_steps: int = setting(5, check_count)
    threshold: float = setting(0.0, partial(check_number, least=0))
    rising_discount: bool | None = setting(None, check_flag)

    _stored = ("counts", "queue")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._counts = TransitionCounts.of(self._table)
        self._queue = PairQueue(np.zeros(2 * self._table.q.size))

    def _train(self, steps: int) -> None:
        rule = self._rule()
        for actor in self._actors(steps):
            self._counts = self._counts.with_capacity_for(actor.now.max_steps)
            run(actor, self._table, self._counts, self._queue, rule, self.rng)

    def _rule(self) -> SweepRule:
        rising = self.rising_discount
        if rising is None:
            rising = self._uses_additions and self.discount > LOOPS_TIE_ABOVE
        return SweepRule(self.discount, self.planning_steps, self.threshold, rising_discount=rising)

    def _additions(self) -> list[str]:
        return super()._additions() + ["rising_discount"] * self._rule().rising_discount

    def _on_setting_changed(self, name: str) -> None:
        super()._on_setting_changed(name)
        if name in ("discount", "rising_discount"):
            for pair in np.flatnonzero(self._counts.tries).tolist():
                enqueue(self._table, self._counts, self._queue, self._rule(), pair)


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: TransitionCounts,
    queue: PairQueue,
    rule: SweepRule,
    rng: Generator,
) -> None:
    """Choose, step, update."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        update(table, counts, queue, rule, (state, action, reward, next_state))


@inner_kernel
def update(
    table: QTable, counts: TransitionCounts, queue: PairQueue, rule: SweepRule, step: Step
) -> None:
    """Add the step to the model, queue its state-action pair, and plan."""
    pair = add_step(counts, table, step)
    enqueue(table, counts, queue, rule, pair)
    plan(table, counts, queue, rule)


@inner_kernel
def plan(table: QTable, counts: TransitionCounts, queue: PairQueue, rule: SweepRule) -> None:
    """Back up the state-action pairs of highest priority, and queue their predecessors."""
    for _ in range(rule.steps):
        if queue.priorities[1] <= rule.threshold:
            return
        pair = pop(queue.priorities)
        state, action = divmod(pair, table.q.shape[1])
        old_value = max_q(table, state)
        table.q[state, action] = backup(table, counts, rule, pair)
        row, changed = counts.first_into_state[state], max_q(table, state) != old_value
        while changed and row >= 0:
            predecessor, row = counts.outcomes[row, PAIR], counts.outcomes[row, NEXT_INTO_STATE]
            if counts.tries[predecessor] >= rule.known_after:
                enqueue(table, counts, queue, rule, predecessor)


@inner_kernel
def backup(table: QTable, counts: TransitionCounts, rule: SweepRule, pair: int) -> float:
    """The mean of r + discount * max Q(s', .) over the outcomes seen."""
    lowered = discount_after(counts.tries[pair]) if rule.rising_discount else 1.0
    return expected_target(counts, table, pair, rule.discount, lowered)


@inner_kernel
def enqueue(
    table: QTable, counts: TransitionCounts, queue: PairQueue, rule: SweepRule, pair: int
) -> None:
    """Set a state-action pair's priority to its absolute Bellman error."""
    error = backup(table, counts, rule, pair) - table.q[divmod(pair, table.q.shape[1])]
    set_priority(queue.priorities, pair, abs(error))
