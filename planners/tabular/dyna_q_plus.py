"""Dyna-Q+ (Sutton, 1990): planning adds a bonus reward for actions not tried for a long time.

`DynaQ(time_bonus=...)` runs this loop; see Sutton and Barto, Section 8.3. So do the other variants
of Dyna-Q, with a bonus of 0.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.learning.interaction import (
    Actor,
    choose,
    fill_uniform,
    loop,
    observe,
    running,
    take,
)
from planners.learning.q_table import POLYNOMIAL, QTable, Step, step_size_for
from planners.tabular import q_learning
from planners.tabular.empirical_model import (
    TransitionCounts,
    add_step,
    discount_after,
    expected_target,
    forget_pair,
    sample_step,
)

UNTRIED = -1
"""In `tried_at`: the state-action pair was never tried, and the model has a placeholder for it."""


class VisitTimes(NamedTuple):
    """The step at which each state-action pair was last tried, and in `now[0]` the steps so far."""

    tried_at: Array
    now: Array


class DynaTables(NamedTuple):
    """All that is learned."""

    table: QTable
    counts: TransitionCounts
    visits: Array
    times: VisitTimes


class DynaRule(NamedTuple):
    """The discount, the bonus's weight, and whether the model keeps only the `latest` outcome."""

    discount: float
    rising_discount: bool
    bonus: float
    latest: bool


@loop
def run(actor: Actor, tables: DynaTables, uniforms: Array, rule: DynaRule, rng: Generator) -> None:
    """Choose, step, learn from that step, and plan."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, tables.table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        fill_uniform(uniforms, rng)
        learn(tables, (state, action, reward, next_state), actor.now.step_size, rule)
        plan(tables, uniforms, actor.now.step_size, rule)


@inner_kernel
def learn(tables: DynaTables, step: Step, step_size: float, rule: DynaRule) -> None:
    """Add a real step to the model, and apply Q-learning to it."""
    table, counts, _, times = tables
    state, action, n_actions = step[0], step[1], table.q.shape[1]
    if rule.latest or times.tried_at[state, action] == UNTRIED:
        forget_pair(counts, state * n_actions + action)
    add_step(counts, table, step)
    _update(tables, step, 0.0, step_size, rule)
    times.now[0] += 1
    times.tried_at[state, action] = times.now[0]
    for other in range(n_actions if rule.bonus else 0):
        # To get the bonus, an untried action is modelled as a self-loop with a reward of 0.
        if table.available[state, other] and not counts.tries[state * n_actions + other]:
            add_step(counts, table, (state, other, 0.0, state))
            times.tried_at[state, other] = UNTRIED


@inner_kernel
def plan(tables: DynaTables, uniforms: Array, step_size: float, rule: DynaRule) -> None:
    """Apply Q-learning to simulated steps, with rewards r + bonus * sqrt(steps since tried)."""
    table, counts, _, times = tables
    for i in range(0, len(uniforms), 2):
        step = sample_step(counts, table, uniforms[i], uniforms[i + 1])
        bonus = rule.bonus * np.sqrt(times.now[0] - max(times.tried_at[step[0], step[1]], 0))
        _update(tables, step, bonus, step_size, rule)


@inner_kernel
def _update(tables: DynaTables, step: Step, bonus: float, step_size: float, rule: DynaRule) -> None:
    """Q-learning's update. With `rising_discount`, an expected update (Section 8.5).

    Near a discount of 1, the noise of sampled outcomes would build up as maximisation bias.
    """
    (table, counts, visits, _), (state, action, reward, next_state) = tables, step
    if not rule.rising_discount:
        rewarded = state, action, reward + bonus, next_state
        q_learning.update(table, rewarded, step_size, rule.discount)
        return
    pair, lowered = state * table.q.shape[1] + action, discount_after(visits[state, action])
    target = bonus + expected_target(counts, table, pair, rule.discount, lowered)
    size = step_size_for(table, state, action, step_size)
    if step_size == POLYNOMIAL and not rule.latest:  # The model has done the averaging.
        size = 1.0
    table.q[state, action] += size * (target - table.q[state, action])
