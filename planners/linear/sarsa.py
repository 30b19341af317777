"""Episodic semi-gradient SARSA (Sutton and Barto, Section 10.1)."""

from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from planners.linear.learner import LinearLearner
from planners.linear.weights import Linear, descend, read_values, value
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, step_size, take
from planners.tabular.parts.table import OneStep, QTable


class LinearSarsa(LinearLearner):
    """SARSA on features: w . x(s, a) moves towards r + discount * w . x(s', a')."""

    def _train(self, steps: int) -> None:
        for actor in self._blocks(steps):
            run(actor, self._linear, self._table, self.discount, self.rng)


@loop
def run(actor: Actor, linear: Linear, table: QTable, discount: float, rng: Generator) -> None:
    """Step, commit to the next action, and only then update."""
    while running(actor):
        state = observe(actor, rng)
        read_values(linear, table, state)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        read_values(linear, table, successor)
        next_action = choose(actor, table, successor, rng)  # It stands, and is taken next.
        update(linear, (state, action, reward, successor), next_action, step_size(actor), discount)


@inner_kernel
def update(
    linear: Linear, step: OneStep, next_action: int, step_size: float, discount: float
) -> None:
    """w += step size * (r + discount * Q(s', a') - Q(s, a)) * x(s, a)."""
    state, action, reward, successor = step  # An ending has no features, so it is worth 0.
    error = reward + discount * value(linear, successor, next_action) - value(linear, state, action)
    descend(linear, state, action, error, step_size)
