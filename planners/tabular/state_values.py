"""`state_values`, an addition that takes the maximum out of Q-learning's target.

With many actions and free steps, maximisation bias grows with each backup, so the longest way to a
reward looks best. Here the target is r + discount * V(s'), and V is learned from the steps that
took the greedy action. Such a step's noise had no part in choosing the action, so V has no such
bias. It is QV-learning (Wiering, 2005), with V restricted to the greedy policy.

Q then has only to rank the actions, so it averages over many steps. But V changes meanwhile, and an
average lags behind it by more than the actions differ. Two rules keep that lag from ranking them:

- An update counts towards the n of its step size in proportion to its squared error. An action with
  little noise needs no long average, so it keeps a large step size, and so does V while that action
  is greedy. V then crosses a long run of small, safe steps in time.
- A change in V(s) moves every Q(s, .), as in VA-learning (Tang et al., 2023), so that an action
  that is seldom taken is not left behind.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import index32, inner_kernel
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import SAMPLE_AVERAGE, QTable, Step, max_q, step_size_for
from planners.tabular.rising_discount import discount_loss

STEPS, STEP_REWARDS = range(2)

# Q's "horizon" step size has this share of V's h.
_Q_HORIZON_SHARE = 0.04
# The least that an update counts, so that step sizes still fall after early errors that were huge.
_MIN_COUNT = 0.02
# Q(s, .) follows this share of a change in V(s). The part that comes from the next states applies
# to every action, but the part that comes from a change of the greedy action does not.
_SHARED_CHANGE = 0.5
# With `rising_discount`, step t discounts by at most 1 - this / sqrt(t). There is no bias to
# remove, so it has only to exceed the noise by which a free loop could beat the way out of it.
_EXTRA_DISCOUNT = 0.5


class StateValues(NamedTuple):
    """V, and what its updates need. The first three arrays are (S + 1, 1).

    Attributes:
        value_updates: The count of each state's updates, which is 0 until it has a value.
        values_lost: How much `rising_discount` has taken from each value.
        errors: For each state, the sum of its squared TD errors, and their number.
        totals: The STEPS so far; and STEP_REWARDS, which is 1 once a step has had a reward without
            terminating.
    """

    values: Array
    value_updates: Array
    values_lost: Array
    errors: Array
    totals: Array

    @classmethod
    def of(cls, table: QTable) -> StateValues:
        """Zeros, for the states of `table`."""
        values, updates, lost = np.zeros((3, len(table.q), 1))
        return cls(values, updates, lost, np.zeros((len(table.q), 2)), np.zeros(2))

    def clear(self, table: QTable) -> None:
        """Add the losses back for good, and forget V, which goes out of date while it is unused."""
        table.q[:] += self.values_lost
        self.value_updates[:] = self.values_lost[:] = 0


@loop
def run(
    actor: Actor,
    table: QTable,
    learned: StateValues,
    discount: float,
    rising_discount: bool,
    only_if_free: bool,
    rng: Generator,
) -> None:
    """Q-learning's loop, with the update below. If `only_if_free`, a step's reward ends it."""
    totals = learned.totals
    while running(actor.now) and not (only_if_free and totals[STEP_REWARDS]):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        totals[STEPS] += 1
        if reward != 0 and next_state != len(table.q) - 1:
            totals[STEP_REWARDS] = 1
        lowered = 1 - _EXTRA_DISCOUNT / np.sqrt(totals[STEPS]) if rising_discount else 1.0
        step = state, action, reward, next_state
        update(table, learned, step, actor.now.step_size, discount, lowered)


@inner_kernel
def update(
    table: QTable,
    learned: StateValues,
    step: Step,
    step_size: float,
    discount: float,
    lowered: float,
) -> None:
    """Q(s, a) moves towards r + discount * V(s'), and so does V(s) if the action is greedy."""
    state, action, reward, next_state = step
    q, lost, errors = table.q, learned.values_lost, learned.errors
    v = QTable(learned.values, learned.value_updates, table.available, table.step_sizes)
    next_value = v.q[next_state, 0] if v.updates[next_state, 0] else max_q(table, next_state)
    loss = discount_loss(next_value, discount, lowered)
    target = reward + discount * next_value - loss
    error, is_greedy = target - q[state, action], _is_greedy(table, state, action)
    if is_greedy and not v.updates[state, 0]:
        v.q[state, 0] = q[state, action]

    errors[state, 0] += error**2
    errors[state, 1] += 1
    count, q_step_size = 1.0, step_size
    if step_size < SAMPLE_AVERAGE:  # Any other step size is used as it was given.
        q_step_size = SAMPLE_AVERAGE - _Q_HORIZON_SHARE * (SAMPLE_AVERAGE - step_size)
        mean_square = errors[state, 0] / errors[state, 1]
        count = _MIN_COUNT + (error**2 / mean_square if mean_square else 1.0)
    q[state, action] += _counted_step_size(table, state, action, q_step_size, count) * error
    if not is_greedy:
        return

    size = _counted_step_size(v, state, index32(0), step_size, count)
    change = size * (target - v.q[state, 0])
    change_lost = size * (loss + discount * lost[next_state, 0] - lost[state, 0])
    v.q[state, 0] += change
    lost[state, 0] += change_lost
    # The extra discount must lower a loop alone, so the other actions do not follow that part.
    for other in range(q.shape[1]):
        q[state, other] += _SHARED_CHANGE * (change + change_lost)


@inner_kernel
def _counted_step_size(
    table: QTable, state: int, action: int, step_size: float, count: float
) -> float:
    """`step_size_for`, for an update that adds `count` to n, whatever the rule."""
    before = table.updates[state, action]
    size = step_size_for(table, state, action, step_size)
    table.updates[state, action] = before + count
    return size


@inner_kernel
def _is_greedy(table: QTable, state: int, action: int) -> bool:
    """Whether no available action has a greater Q value."""
    better = 0
    for other in range(table.q.shape[1]):  # A count is vectorised, which a maximum is not.
        better += table.available[state, other] & (table.q[state, other] > table.q[state, action])
    return better == 0
