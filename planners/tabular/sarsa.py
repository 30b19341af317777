"""SARSA (Rummery and Niranjan, 1994)."""

from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from planners.tabular.learner import FADING_EPSILON
from planners.tabular.one_step import OneStepLearner
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, step_size, take
from planners.tabular.parts.table import OneStep, QTable, step_size_for


class Sarsa(OneStepLearner):
    """Q(s, a) moves towards r + discount * Q(s', a'), where a' is the action taken next."""

    _default_epsilon = FADING_EPSILON

    def _train(self, steps: int) -> None:
        for actor in self._blocks(steps):
            run(actor, self._table, self.discount, self.rng)

    def _apply(self, step: OneStep, next_action: int | None, step_size: float) -> None:
        if next_action is None:
            raise ValueError("SARSA's target needs the action taken next: pass next_action=")
        update(self._table, step, next_action, step_size, self.discount)


@loop
def run(actor: Actor, table: QTable, discount: float, rng: Generator) -> None:
    """Step, commit to the next action, and only then update."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        next_action = choose(actor, table, successor, rng)  # It stands, and is taken next.
        update(table, (state, action, reward, successor), next_action, step_size(actor), discount)


@inner_kernel
def update(
    table: QTable, step: OneStep, next_action: int, step_size: float, discount: float
) -> None:
    """Q(s, a) += step size * (r + discount * Q(s', a') - Q(s, a))."""
    state, action, reward, successor = step
    error = reward + discount * table.q[successor, next_action] - table.q[state, action]
    table.q[state, action] += step_size_for(table, state, action, step_size) * error
