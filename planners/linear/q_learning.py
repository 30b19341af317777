"""Semi-gradient Q-learning with linear function approximation."""

from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, max_q
from planners.linear.learner import LinearLearner
from planners.linear.q_function import LinearQ, gradient_step, q_value, tabulate


class LinearQLearning(LinearLearner):
    """Q-learning on features: w . x(s, a) moves towards r + discount * max w . x(s', .).

    It is off-policy, so with some features the weights diverge at any step size.
    """

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            run(actor, self._q, self._table, self.discount, self.rng)


@loop
def run(actor: Actor, q: LinearQ, table: QTable, discount: float, rng: Generator) -> None:
    """Choose, step, update."""
    while running(actor.now):
        state = observe(actor, rng)
        tabulate(q, table, state)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        update(q, table, (state, action, reward, next_state), actor.now.step_size, discount)


@inner_kernel
def update(q: LinearQ, table: QTable, step: Step, step_size: float, discount: float) -> None:
    """w += step size * (r + discount * max Q(s', .) - Q(s, a)) * x(s, a)."""
    state, action, reward, next_state = step
    tabulate(q, table, next_state)
    error = reward + discount * max_q(table, next_state) - q_value(q, state, action)
    gradient_step(q, state, action, error, step_size)
