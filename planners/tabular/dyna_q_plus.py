"""Dyna-Q+ (Sutton, 1990): in imagination, what has long gone untried pays a bonus."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.tabular import q_learning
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
from planners.tabular.parts.counts import Counts, count, forget, imagine
from planners.tabular.parts.table import OneStep, QTable

GUESSED = -1
"""In place of a time: the pair was never tried, and the model holds a guess for it."""


class Clock(NamedTuple):
    """The step at which each pair was last tried, and in `now[0]` the steps so far."""

    tried_at: Array
    now: Array


class Rule(NamedTuple):
    """The discount, the bonus's weight, and whether the model keeps only the `latest` outcome."""

    discount: float
    bonus: float
    latest: bool


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: Counts,
    clock: Clock,
    draws: Array,
    rule: Rule,
    rng: Generator,
) -> None:
    """Choose, step, learn from that step, and plan."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        redraw(draws, rng)
        learn(table, counts, clock, (state, action, reward, successor), step_size(actor), rule)
        plan(table, counts, clock, draws, step_size(actor), rule)


@inner_kernel
def learn(
    table: QTable, counts: Counts, clock: Clock, step: OneStep, step_size: float, rule: Rule
) -> None:
    """Q-learning on a real step, which then goes into the model."""
    state, action, n_actions = step[0], step[1], table.q.shape[1]
    q_learning.update(table, step, step_size, rule.discount)
    if rule.latest or clock.tried_at[state, action] == GUESSED:
        forget(counts, state * n_actions + action)
    count(counts, table, step)
    clock.now[0] += 1
    clock.tried_at[state, action] = clock.now[0]
    for other in range(n_actions if rule.bonus else 0):
        # An untried action earns the bonus too. The guess is that it stays put and pays 0.
        if table.available[state, other] and not counts.tries[state * n_actions + other]:
            count(counts, table, (state, other, 0.0, state))
            clock.tried_at[state, other] = GUESSED


@inner_kernel
def plan(
    table: QTable, counts: Counts, clock: Clock, draws: Array, step_size: float, rule: Rule
) -> None:
    """Q-learning on imagined steps that pay r + bonus * sqrt(steps since the pair was tried)."""
    for each in range(0, len(draws), 2):
        state, action, reward, successor = imagine(counts, table, draws[each], draws[each + 1])
        reward += rule.bonus * np.sqrt(clock.now[0] - max(clock.tried_at[state, action], 0))
        q_learning.update(table, (state, action, reward, successor), step_size, rule.discount)
