"""Two additions to Q-learning's target, for discounts near 1. The plain rule is in `q_learning`.

A maximum of noisy estimates is too high. Where steps are free and barely discounted, each backup
adds to that bias and nothing removes it, so the longest way to a reward looks best.

`rising_discount` removes the bias from loops: an update discounts a positive next value a little
more, in proportion to its step size, so less and less. A loop then ranks below a way out that it
would tie with. What this takes from the values is learned too, and added back when they are read.

`state_values` avoids the maximum: the target uses V(s'), which is learned from the steps that took
the greedy action. Such a step's noise had no part in choosing the action, so V has no maximisation
bias. It is QV-learning (Wiering, 2005), with V restricted to the greedy policy.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import SAMPLE_AVERAGE, QTable, Step, step_size_for

# At this discount and below, discounting alone ranks a free loop below the way out of it.
LOOPS_TIE_ABOVE = 0.99
# An update discounts by at most 1 - this times its step size. At 0.01 a quarter of the runs on
# FrozenLake still end in a loop, and at 0.1 the policy on its 8x8 map takes a riskier short way.
EXTRA_DISCOUNT = 0.04
# V carries values back, so Q has only to rank the actions. For that it averages over more steps:
# its "horizon" step size has this share of h.
_Q_HORIZON_SHARE = 0.07


class TargetRule(NamedTuple):
    """The discount, and which additions are on.

    Attributes:
        extra_discount: The weight of `rising_discount`, or 0 if it is off.
        only_if_free: End the block at the first reward on a step that does not terminate.
    """

    discount: float
    extra_discount: float = 0.0
    state_values: bool = False
    only_if_free: bool = False

    def additions(self) -> list[str]:
        """The names of those that are on."""
        in_use = {"rising_discount": self.extra_discount > 0, "state_values": self.state_values}
        return [name for name in in_use if in_use[name]]


class Corrections(NamedTuple):
    """What the additions learn.

    Attributes:
        lost: How much the extra discount has taken from each Q value.
        values, value_updates, values_lost: V, its count of updates and its loss, each (S + 1, 1).
        step_rewards: One number, which is 1 once a block has ended for `only_if_free`.
    """

    lost: Array
    values: Array
    value_updates: Array
    values_lost: Array
    step_rewards: Array

    @classmethod
    def of(cls, table: QTable) -> Corrections:
        """Zeros, for the states and actions of `table`."""
        values, updates, lost = np.zeros((3, len(table.q), 1))
        return cls(np.zeros(table.q.shape), values, updates, lost, np.zeros(1))

    def restored(self, table: QTable) -> Array:
        """Q, plus in each state what its greedy action has lost. The actions keep their order."""
        greedy = np.where(table.available, table.q, -np.inf).argmax(axis=1, keepdims=True)
        return table.q + np.take_along_axis(self.lost, greedy, axis=1)

    def clear_unused(self, table: QTable, rule: TargetRule) -> None:
        """Clear what an addition that is off has learned, since that would go out of date."""
        if not rule.extra_discount:
            table.q[:], self.lost[:] = self.restored(table), 0
            self.values[:], self.values_lost[:] = self.values + self.values_lost, 0
        if not rule.state_values:
            self.value_updates[:] = 0


@loop
def run(
    actor: Actor, table: QTable, corrections: Corrections, rule: TargetRule, rng: Generator
) -> None:
    """Q-learning's loop, with the corrected update."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        step = state, action, reward, next_state
        update(table, corrections, step, actor.now.step_size, rule, 1.0)
        if rule.only_if_free and reward != 0 and next_state != len(table.q) - 1:
            corrections.step_rewards[0] = 1
            corrections.value_updates[:] = 0  # V is not kept up to date from here on.
            return


@inner_kernel
def update(
    table: QTable,
    corrections: Corrections,
    step: Step,
    step_size: float,
    rule: TargetRule,
    max_discount: float,
) -> None:
    """Q(s, a) moves towards r + discount * (V(s') or max Q(s', .)), less the extra discount.

    A positive next value is discounted by `max_discount`, if that is the lowest.
    """
    state, action, reward, next_state = step
    q, lost = table.q, corrections.lost
    if rule.state_values and corrections.value_updates[next_state, 0]:
        next_value = corrections.values[next_state, 0]
        next_lost = corrections.values_lost[next_state, 0]
    else:
        next_action, next_value = 0, -np.inf
        for candidate in range(q.shape[1]):
            if table.available[next_state, candidate] and q[next_state, candidate] > next_value:
                next_action, next_value = candidate, q[next_state, candidate]
        next_lost = lost[next_state, next_action]
    q_step_size = step_size
    if rule.state_values and step_size < SAMPLE_AVERAGE:
        q_step_size = SAMPLE_AVERAGE - _Q_HORIZON_SHARE * (SAMPLE_AVERAGE - step_size)
    size = step_size_for(table, state, action, q_step_size)

    # A negative value is left alone, since discounting it would favour the longer way.
    lowered = min(rule.discount, max_discount, 1 - rule.extra_discount * size)
    loss = (rule.discount - lowered) * max(next_value, 0.0)
    target = reward + rule.discount * next_value - loss
    target_lost = loss + rule.discount * next_lost
    if rule.state_values and _is_greedy(table, state, action):
        v = QTable(corrections.values, corrections.value_updates, table.available, table.step_sizes)
        v_lost = corrections.values_lost
        if not v.updates[state, 0]:
            v.q[state, 0], v_lost[state, 0] = q[state, action], lost[state, action]
        v_size = step_size_for(v, state, 0, step_size)
        v.updates[state, 0] = max(v.updates[state, 0], 1)  # A constant step size counts nothing.
        v.q[state, 0] += v_size * (target - v.q[state, 0])
        v_lost[state, 0] += v_size * (target_lost - v_lost[state, 0])
    q[state, action] += size * (target - q[state, action])
    lost[state, action] += size * (target_lost - lost[state, action])


@inner_kernel
def _is_greedy(table: QTable, state: int, action: int) -> bool:
    """Whether no available action has a greater Q value."""
    better = 0
    for other in range(table.q.shape[1]):  # A count is vectorised, which a maximum is not.
        better += table.available[state, other] & (table.q[state, other] > table.q[state, action])
    return better == 0
