"""Expected SARSA (van Seijen, van Hasselt, Whiteson and Wiering, 2009)."""

from dataclasses import field

import numpy as np
from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import settings
from planners.learning.interaction import (
    Actor,
    choose,
    loop,
    observe,
    running,
    take,
)
from planners.learning.q_table import QTable, Step, max_q, step_size_for
from planners.learning.runner import EPSILON_TO_ZERO
from planners.tabular.learner import TabularLearner
from planners.tabular.single_update import single_update


@settings
class ExpectedSarsa(TabularLearner):
    """Q(s, a) moves towards r + discount * the mean of Q(s', .) under the behaviour policy."""

    ucb: None = field(default=None, init=False)  # UCB is deterministic, so this would be SARSA.

    _default_epsilon = EPSILON_TO_ZERO

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            run(actor, self._table, self.temperature is not None, self.discount, self.rng)

    update = single_update

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        amount, softmax = self._exploration_now(), self.temperature is not None
        update(self._table, step, amount, softmax, step_size, self.discount)


@loop
def run(actor: Actor, table: QTable, softmax: bool, discount: float, rng: Generator) -> None:
    """Choose, step, and update towards the expected value of the next action."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        step = state, action, reward, next_state
        update(table, step, actor.now.exploration, softmax, actor.now.step_size, discount)


@inner_kernel
def update(
    table: QTable, step: Step, exploration: float, softmax: bool, step_size: float, discount: float
) -> None:
    """Q(s, a) += step size * (r + discount * E Q(s', .) - Q(s, a))."""
    state, action, reward, next_state = step
    next_value = _expected_q(table, next_state, exploration, softmax and exploration > 0)
    error = reward + discount * next_value - table.q[state, action]
    table.q[state, action] += step_size_for(table, state, action, step_size) * error


@inner_kernel
def _expected_q(table: QTable, state: int, exploration: float, softmax: bool) -> float:
    """The mean of Q(s, .) under the softmax or the epsilon-greedy policy."""
    best, total, weights = max_q(table, state), 0.0, 0.0
    for action in range(table.q.shape[1]):
        if table.available[state, action]:
            weight = np.exp((table.q[state, action] - best) / exploration) if softmax else 1.0
            total, weights = total + weight * table.q[state, action], weights + weight
    return total / weights if softmax else best + exploration * (total / weights - best)
