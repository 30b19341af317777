"""SARSA (Rummery and Niranjan, 1994)."""

from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, step_size_for
from planners.learning.runner import EPSILON_TO_ZERO
from planners.tabular.learner import TabularLearner
from planners.tabular.single_update import single_update


class Sarsa(TabularLearner):
    """Q(s, a) moves towards r + discount * Q(s', a'), where a' is the action taken next."""

    _default_epsilon = EPSILON_TO_ZERO

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            run(actor, self._table, self.discount, self.rng)

    update = single_update

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        if next_action is None:
            raise ValueError("SARSA's target needs the action taken next: pass next_action=")
        update(self._table, step, next_action, step_size, self.discount)


@loop
def run(actor: Actor, table: QTable, discount: float, rng: Generator) -> None:
    """Step, choose the next action, and only then update."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        next_action = choose(actor, table, next_state, rng)  # The next `choose` returns it again.
        step = state, action, reward, next_state
        update(table, step, next_action, actor.now.step_size, discount)


@inner_kernel
def update(table: QTable, step: Step, next_action: int, step_size: float, discount: float) -> None:
    """Q(s, a) += step size * (r + discount * Q(s', a') - Q(s, a))."""
    state, action, reward, next_state = step
    error = reward + discount * table.q[next_state, next_action] - table.q[state, action]
    table.q[state, action] += step_size_for(table, state, action, step_size) * error
