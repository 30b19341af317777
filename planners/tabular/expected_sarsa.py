"""Expected SARSA (van Seijen, van Hasselt, Whiteson and Wiering, 2009)."""

from dataclasses import field
from typing import Any

import numpy as np
from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import settings
from planners.tabular.learner import FADING_EPSILON
from planners.tabular.one_step import OneStepLearner
from planners.tabular.parts.acting import (
    Actor,
    choose,
    exploration,
    loop,
    observe,
    running,
    step_size,
    take,
)
from planners.tabular.parts.table import OneStep, QTable, best_value, step_size_for


@settings
class ExpectedSarsa(OneStepLearner):
    """Q(s, a) moves towards r + discount * the mean of Q(s', .) under the exploring policy."""

    ucb: None = field(default=None, init=False)  # UCB has one action, so that would be SARSA.

    _default_epsilon = FADING_EPSILON

    def _train(self, steps: int) -> None:
        for actor in self._blocks(steps):
            run(actor, self._table, self.discount, self.rng)

    def _apply(self, step: OneStep, next_action: int | None, step_size: float) -> None:
        exploring: Any = self.temperature or self.epsilon
        amount, softmax = exploring(self.steps, self.total), self.temperature is not None
        update(self._table, step, amount, softmax, step_size, self.discount)


@loop
def run(actor: Actor, table: QTable, discount: float, rng: Generator) -> None:
    """Choose, step, and update towards what the next choice is worth on average."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        step = state, action, reward, successor
        update(table, step, exploration(actor), actor.softmax, step_size(actor), discount)


@inner_kernel
def update(
    table: QTable,
    step: OneStep,
    exploration: float,
    softmax: bool,
    step_size: float,
    discount: float,
) -> None:
    """Q(s, a) += step size * (r + discount * E Q(s', .) - Q(s, a))."""
    state, action, reward, successor = step
    ahead = _expected_value(table, successor, exploration, softmax and exploration > 0)
    error = reward + discount * ahead - table.q[state, action]
    table.q[state, action] += step_size_for(table, state, action, step_size) * error


@inner_kernel
def _expected_value(table: QTable, state: int, exploration: float, softmax: bool) -> float:
    best, total, weights = best_value(table, state), 0.0, 0.0
    for action in range(table.q.shape[1]):
        if table.available[state, action]:
            weight = np.exp((table.q[state, action] - best) / exploration) if softmax else 1.0
            total, weights = total + weight * table.q[state, action], weights + weight
    return total / weights if softmax else best + exploration * (total / weights - best)
