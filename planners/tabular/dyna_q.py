"""Dyna-Q (Sutton, 1990): Q-learning on real steps, and on steps replayed from a learned model."""

from functools import partial

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_count, check_number
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from planners.tabular import dyna_q_plus, q_learning
from planners.tabular.one_step import OneStepLearner
from planners.tabular.parts.acting import (
    Actor,
    choose,
    loop,
    observe,
    redraw,
    running,
    step_size,
    take,
)
from planners.tabular.parts.counts import Counts, count, imagine
from planners.tabular.parts.table import OneStep, QTable


@settings
class DynaQ(OneStepLearner):
    """Q-learning that follows each real step with `planning_steps` imagined ones.

    Args:
        time_bonus: Above 0, this is Dyna-Q+: an imagined step pays this much more, times the root
            of the steps since its pair was last tried.
        remember: "all" outcomes and how often each came, for a random world; or each pair's
            "latest", for one that changes. By default "all", but "latest" with a `time_bonus`.
    """

    planning_steps: int = setting(10, partial(check_count, least=0))
    time_bonus: float = setting(0.0, partial(check_number, least=0))
    remember: str | None = setting(None, partial(check_choice, choices=("all", "latest")))

    _stored = ("counts", "clock")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._counts = Counts.of(self._table)
        self._clock = dyna_q_plus.Clock(np.zeros_like(self._visits), np.zeros(1, np.int64))

    def _train(self, steps: int) -> None:
        draws = np.empty(2 * self.planning_steps)
        rule = dyna_q_plus.Rule(self.discount, self.time_bonus, self._keeps_latest)
        for actor in self._blocks(steps):
            guesses = min(self._table.q.size, actor.steps * self._table.q.shape[1])
            self._counts = counts = self._counts.with_room(actor.steps + guesses * (rule.bonus > 0))
            if rule.bonus or rule.latest:
                dyna_q_plus.run(actor, self._table, counts, self._clock, draws, rule, self.rng)
            else:
                run(actor, self._table, counts, draws, self.discount, self.rng)

    def _apply(self, step: OneStep, next_action: int | None, step_size: float) -> None:
        rule = dyna_q_plus.Rule(self.discount, self.time_bonus, self._keeps_latest)
        self._counts = self._counts.with_room(self._table.q.shape[1])
        dyna_q_plus.learn(self._table, self._counts, self._clock, step, step_size, rule)

    @property
    def _keeps_latest(self) -> bool:
        return self.remember == "latest" if self.remember else self.time_bonus > 0


@loop
def run(
    actor: Actor, table: QTable, counts: Counts, draws: Array, discount: float, rng: Generator
) -> None:
    """Choose, step, and update from that step and from imagined ones."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        redraw(draws, rng)
        update(table, counts, (state, action, reward, successor), draws, step_size(actor), discount)


@inner_kernel
def update(
    table: QTable, counts: Counts, step: OneStep, draws: Array, step_size: float, discount: float
) -> None:
    """Learn from the step, and count it. Then learn from one step for each two uniform draws."""
    q_learning.update(table, step, step_size, discount)
    count(counts, table, step)
    for each in range(0, len(draws), 2):
        imagined = imagine(counts, table, draws[each], draws[each + 1])
        q_learning.update(table, imagined, step_size, discount)
