"""R-max (Brafman and Tennenholtz, 2002), planning by prioritised sweeping."""

from typing import Any

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction, check_number
from mdp._utils.kernels import inner_kernel
from mdp.models.model import MDP
from mdp.training.hyperparameters import setting, settings
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step
from planners.tabular.certainty_equivalence import CertaintyEquivalentLearner
from planners.tabular.empirical_model import TransitionCounts, add_step
from planners.tabular.prioritized_sweeping import PairQueue, SweepRule, enqueue, plan

# Planning stops at Bellman errors this small, relative to the optimistic value.
_RELATIVE_THRESHOLD = 1e-9


def _check_discount(name: str, value: object) -> float:
    if (discount := check_fraction(name, value)) == 1:
        raise ValueError("RMax needs a discount below 1, to bound a value: pass discount=0.99")
    return discount


def _max_reward(model: MDP) -> float:
    return float(model.rewards[model.available].max())


@settings
class RMax(CertaintyEquivalentLearner):
    """Explore by optimism in the face of uncertainty.

    A state-action pair tried fewer than `known_after` times has the greatest possible value,
    `max_reward / (1 - discount)`, so acting greedily leads to what is unknown. It replans by
    prioritised sweeping when a pair becomes known, and whenever its count doubles. The policy that
    is scored has no optimism: it is optimal for the empirical model of all the steps seen. With
    `plain`, a known pair's model is fixed, and the policy that is scored is the optimistic one.

    Args:
        max_reward: An upper bound on expected rewards. An env needs it given. An MDP supplies it,
            and again when `problem` is changed.
    """

    discount: float = setting(None, _check_discount)
    planning_steps: int = setting(100, check_count)
    known_after: int = setting(50, check_count)
    max_reward: float = setting(None, check_number)

    _stored = ("counts", "queue")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_reward is None:
            if (model := self._resolved.model) is None:
                raise ValueError("on an env, RMax needs max_reward: the greatest reward of a step")
            self.max_reward = _max_reward(model)
        self._queue = PairQueue(np.zeros(2 * self._table.q.size))
        self._table.q[:-1] = self._optimistic_value()

    def _train(self, steps: int) -> None:
        rule = self._rule()
        for actor in self._actors(steps):
            run(actor, self._table, self._counts, self._queue, rule, self.plain, self.rng)

    def _rule(self) -> SweepRule:
        threshold = _RELATIVE_THRESHOLD * self._optimistic_value()
        return SweepRule(self.discount, self.planning_steps, threshold, self.known_after)

    def _optimistic_value(self) -> float:
        return max(self.max_reward, 0.0) / (1 - self.discount)

    def _on_setting_changed(self, name: str) -> None:
        super()._on_setting_changed(name)
        if name != "planning_steps":  # Any other setting changes the optimistic model.
            self._table.q[:-1], self._queue.priorities[:] = self._optimistic_value(), 0
            for pair in np.flatnonzero(self._counts.tries >= self.known_after).tolist():
                enqueue(self._table, self._counts, self._queue, self._rule(), pair)

    def _switch_model(self, model: Any) -> None:
        old = self._model
        super()._switch_model(model)
        if old is not None and self.max_reward == _max_reward(old):
            self.max_reward = _max_reward(model)

    def _estimates(self) -> Array:
        return self._table.q[:-1].copy() if self.plain else super()._estimates()


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: TransitionCounts,
    queue: PairQueue,
    rule: SweepRule,
    plain: bool,
    rng: Generator,
) -> None:
    """Act greedily on the optimistic values, step, update."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        if plain and counts.tries[state * table.q.shape[1] + action] >= rule.known_after:
            plan(table, counts, queue, rule)
        else:
            update(table, counts, queue, rule, (state, action, reward, next_state))


@inner_kernel
def update(
    table: QTable, counts: TransitionCounts, queue: PairQueue, rule: SweepRule, step: Step
) -> None:
    """Add the step to the model, queue it at 1, 2, 4... times `known_after` tries, and plan."""
    pair = add_step(counts, table, step)
    multiple, remainder = divmod(counts.tries[pair], rule.known_after)
    if remainder == 0 and multiple & (multiple - 1) == 0:
        enqueue(table, counts, queue, rule, pair)
    plan(table, counts, queue, rule)
