"""Dyna-Q (Sutton, 1990): Q-learning on real steps, and on steps simulated by a learned model."""

from functools import partial

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_count, check_flag, check_number
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from planners.learning.interaction import (
    Actor,
    choose,
    fill_uniform,
    loop,
    observe,
    running,
    take,
)
from planners.learning.q_table import QTable, Step
from planners.tabular import dyna_q_plus, q_learning
from planners.tabular.empirical_model import TransitionCounts, add_step, sample_step
from planners.tabular.learner import TabularLearner
from planners.tabular.rising_discount import LOOPS_TIE_ABOVE
from planners.tabular.single_update import single_update


@settings
class DynaQ(TabularLearner):
    """Q-learning that follows each real step with `planning_steps` simulated ones.

    Args:
        time_bonus: Above 0, this is Dyna-Q+: a simulated step's reward gains this much, times the
            square root of the steps since its state-action pair was last tried.
        remember: What the model keeps for each state-action pair: "all" outcomes with their counts,
            for a stochastic world; or the "latest", for one that changes. By default "all", but
            "latest" with a `time_bonus` or `plain`.
        rising_discount: As in PrioritizedSweeping, and with its expected updates in place of
            sampled ones. By default it is on at a discount above 0.99, unless the exploration or
            `step_size` is given.
    """

    planning_steps: int = setting(10, partial(check_count, least=0))
    time_bonus: float = setting(0.0, partial(check_number, least=0))
    remember: str | None = setting(None, partial(check_choice, choices=("all", "latest")))
    rising_discount: bool | None = setting(None, check_flag)

    _stored = ("counts", "clock")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._counts = TransitionCounts.of(self._table)
        tried_at = np.zeros(self._table.q.shape, np.int64)
        self._clock = dyna_q_plus.VisitTimes(tried_at, np.zeros(1, np.int64))

    def _train(self, steps: int) -> None:
        uniforms, rule = np.empty(2 * self.planning_steps), self._rule()
        for actor in self._actors(steps):
            table = self._table
            # Dyna-Q+ also adds an outcome for each untried action of the states that it visits.
            untried = min(table.q.size, actor.now.max_steps * table.q.shape[1]) if rule.bonus else 0
            self._counts = counts = self._counts.with_capacity_for(actor.now.max_steps + untried)
            if rule.bonus or rule.latest or rule.rising_discount:
                dyna_q_plus.run(actor, self._tables(), uniforms, rule, self.rng)
            else:
                run(actor, table, counts, uniforms, self.discount, self.rng)

    update = single_update

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        self._counts = self._counts.with_capacity_for(self._table.q.shape[1])
        rule = self._rule()._replace(rising_discount=False)
        dyna_q_plus.learn(self._tables(), step, step_size, rule)

    def _tables(self) -> dyna_q_plus.DynaTables:
        return dyna_q_plus.DynaTables(self._table, self._counts, self._runner.visits, self._clock)

    def _rule(self) -> dyna_q_plus.DynaRule:
        latest = self.remember == "latest" if self.remember else self.time_bonus > 0 or self.plain
        rising = self.rising_discount
        if rising is None:
            by_default = self._uses_additions and self.step_size is None
            rising = by_default and self.discount > LOOPS_TIE_ABOVE
        return dyna_q_plus.DynaRule(self.discount, rising, self.time_bonus, latest)

    def _additions(self) -> list[str]:
        return super()._additions() + ["rising_discount"] * self._rule().rising_discount

    def _most_updates(self, steps: int) -> int:
        return super()._most_updates(steps * (1 + self.planning_steps))


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: TransitionCounts,
    uniforms: Array,
    discount: float,
    rng: Generator,
) -> None:
    """Choose, step, and update from that step and from simulated ones."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        fill_uniform(uniforms, rng)
        step = state, action, reward, next_state
        update(table, counts, step, uniforms, actor.now.step_size, discount)


@inner_kernel
def update(
    table: QTable,
    counts: TransitionCounts,
    step: Step,
    uniforms: Array,
    step_size: float,
    discount: float,
) -> None:
    """Direct RL, model learning, and then planning with one step for each two of `uniforms`."""
    q_learning.update(table, step, step_size, discount)
    add_step(counts, table, step)
    for i in range(0, len(uniforms), 2):
        simulated = sample_step(counts, table, uniforms[i], uniforms[i + 1])
        q_learning.update(table, simulated, step_size, discount)
