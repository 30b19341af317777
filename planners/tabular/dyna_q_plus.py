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
from planners.learning.q_table import QTable, Step
from planners.tabular import corrections, q_learning
from planners.tabular.corrections import Corrections, TargetRule
from planners.tabular.empirical_model import (
    TransitionCounts,
    add_step,
    discount_by_tries,
    forget_pair,
    sample_step,
)

UNTRIED = -1
"""In `tried_at`: the state-action pair was never tried, and the model has a placeholder for it."""


class VisitTimes(NamedTuple):
    """The step at which each state-action pair was last tried, and in `now[0]` the steps so far."""

    tried_at: Array
    now: Array


class DynaRule(NamedTuple):
    """The target, the bonus's weight, and whether the model keeps only the `latest` outcome."""

    target: TargetRule
    bonus: float
    latest: bool


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: TransitionCounts,
    corrected: Corrections,
    times: VisitTimes,
    uniforms: Array,
    rule: DynaRule,
    rng: Generator,
) -> None:
    """Choose, step, learn from that step, and plan."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        fill_uniform(uniforms, rng)
        step = state, action, reward, next_state
        learn(table, counts, corrected, times, step, actor.now.step_size, rule)
        plan(table, counts, corrected, times, uniforms, actor.now.step_size, rule)


@inner_kernel
def learn(
    table: QTable,
    counts: TransitionCounts,
    corrected: Corrections,
    times: VisitTimes,
    step: Step,
    step_size: float,
    rule: DynaRule,
) -> None:
    """Add a real step to the model, and apply Q-learning to it."""
    state, action, n_actions = step[0], step[1], table.q.shape[1]
    if rule.latest or times.tried_at[state, action] == UNTRIED:
        forget_pair(counts, state * n_actions + action)
    add_step(counts, table, step)
    _update(table, counts, corrected, step, step_size, rule)
    times.now[0] += 1
    times.tried_at[state, action] = times.now[0]
    for other in range(n_actions if rule.bonus else 0):
        # To get the bonus, an untried action is modelled as a self-loop with a reward of 0.
        if table.available[state, other] and not counts.tries[state * n_actions + other]:
            add_step(counts, table, (state, other, 0.0, state))
            times.tried_at[state, other] = UNTRIED


@inner_kernel
def plan(
    table: QTable,
    counts: TransitionCounts,
    corrected: Corrections,
    times: VisitTimes,
    uniforms: Array,
    step_size: float,
    rule: DynaRule,
) -> None:
    """Apply Q-learning to simulated steps, with rewards r + bonus * sqrt(steps since tried)."""
    for i in range(0, len(uniforms), 2):
        state, action, reward, next_state = sample_step(counts, table, uniforms[i], uniforms[i + 1])
        reward += rule.bonus * np.sqrt(times.now[0] - max(times.tried_at[state, action], 0))
        step = state, action, reward, next_state
        _update(table, counts, corrected, step, step_size, rule)


@inner_kernel
def _update(
    table: QTable,
    counts: TransitionCounts,
    corrected: Corrections,
    step: Step,
    step_size: float,
    rule: DynaRule,
) -> None:
    """Q-learning's update, with `rising_discount` if that is on."""
    if not rule.target.extra_discount:
        q_learning.update(table, step, step_size, rule.target.discount)
        return
    pair = step[0] * table.q.shape[1] + step[1]
    max_discount = 1.0 if rule.latest else discount_by_tries(counts, table, pair)
    corrections.update(table, corrected, step, step_size, rule.target, max_discount)
