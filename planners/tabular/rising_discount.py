"""`rising_discount`, an addition to Q-learning's target. The plain rule is in `q_learning`.

A maximum of noisy estimates is too high. Where steps are free and barely discounted, each backup
around a loop adds to that bias and nothing removes it, so the loop looks better than the way out.

So an update discounts a positive next value a little more, in proportion to its step size, and so
less and less. What this takes from the values is learned too, and added back when they are read.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, step_size_for

# At this discount and below, discounting alone ranks a free loop below the way out of it.
LOOPS_TIE_ABOVE = 0.99
# An update discounts by at most 1 - this times its step size. At 0.01 a quarter of the runs on
# FrozenLake still end in a loop, and at 0.1 the policy on its 8x8 map takes a riskier short way.
_EXTRA_DISCOUNT = 0.04


class Losses(NamedTuple):
    """How much the extra discount has taken from each Q value."""

    lost: Array

    def restored(self, table: QTable) -> Array:
        """Q, plus in each state what its greedy action has lost. The actions keep their order."""
        greedy = np.where(table.available, table.q, -np.inf).argmax(axis=1, keepdims=True)
        return table.q + np.take_along_axis(self.lost, greedy, axis=1)

    def clear(self, table: QTable) -> None:
        """Add the losses back for good, since they go out of date while the addition is off."""
        table.q[:], self.lost[:] = self.restored(table), 0


@loop
def run(actor: Actor, table: QTable, losses: Losses, discount: float, rng: Generator) -> None:
    """Q-learning's loop, with the update below."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        step = state, action, reward, next_state
        update(table, losses, step, actor.now.step_size, discount)


@inner_kernel
def update(table: QTable, losses: Losses, step: Step, step_size: float, discount: float) -> None:
    """Q(s, a) moves towards r + discount * max Q(s', .), less the loss from the lower discount."""
    state, action, reward, next_state = step
    q, lost = table.q, losses.lost
    next_action, next_value = 0, -np.inf
    for candidate in range(q.shape[1]):
        if table.available[next_state, candidate] and q[next_state, candidate] > next_value:
            next_action, next_value = candidate, q[next_state, candidate]
    size = step_size_for(table, state, action, step_size)
    loss = discount_loss(next_value, discount, 1 - _EXTRA_DISCOUNT * size)
    target_lost = loss + discount * lost[next_state, next_action]
    q[state, action] += size * (reward + discount * next_value - loss - q[state, action])
    lost[state, action] += size * (target_lost - lost[state, action])


@inner_kernel
def discount_loss(value: float, discount: float, lowered: float) -> float:
    """What a target loses if `value` is discounted by `lowered`, where that is below `discount`.

    A negative value is left alone, since discounting it would favour the longer way.
    """
    return max(discount - lowered, 0.0) * max(value, 0.0)
