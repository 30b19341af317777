"""Q-learning with linear function approximation."""

from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from planners.linear.learner import LinearLearner
from planners.linear.weights import Linear, descend, read_values, value
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, step_size, take
from planners.tabular.parts.table import OneStep, QTable, best_value


class LinearQLearning(LinearLearner):
    """Q-learning on features: w . x(s, a) moves towards r + discount * max w . x(s', .).

    It learns off the policy, so with some features the weights diverge at any step size.
    """

    def _train(self, steps: int) -> None:
        for actor in self._blocks(steps):
            run(actor, self._linear, self._table, self.discount, self.rng)


@loop
def run(actor: Actor, linear: Linear, table: QTable, discount: float, rng: Generator) -> None:
    """Choose, step, update."""
    while running(actor):
        state = observe(actor, rng)
        read_values(linear, table, state)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        update(linear, table, (state, action, reward, successor), step_size(actor), discount)


@inner_kernel
def update(linear: Linear, table: QTable, step: OneStep, step_size: float, discount: float) -> None:
    """w += step size * (r + discount * max Q(s', .) - Q(s, a)) * x(s, a)."""
    state, action, reward, successor = step
    read_values(linear, table, successor)
    error = reward + discount * best_value(table, successor) - value(linear, state, action)
    descend(linear, state, action, error, step_size)
