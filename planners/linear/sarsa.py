"""Episodic semi-gradient SARSA (Sutton and Barto, Section 10.1)."""

from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step
from planners.linear.learner import LinearLearner
from planners.linear.q_function import LinearQ, gradient_step, q_value, tabulate


class LinearSarsa(LinearLearner):
    """SARSA on features: w . x(s, a) moves towards r + discount * w . x(s', a')."""

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            run(actor, self._q, self._table, self.discount, self.rng)


@loop
def run(actor: Actor, q: LinearQ, table: QTable, discount: float, rng: Generator) -> None:
    """Step, choose the next action, and only then update."""
    while running(actor.now):
        state = observe(actor, rng)
        tabulate(q, table, state)
        action = choose(actor, table, state, rng)
        reward, next_state, _ = take(actor, action, rng)
        tabulate(q, table, next_state)
        next_action = choose(actor, table, next_state, rng)  # The next `choose` returns it again.
        update(q, (state, action, reward, next_state), next_action, actor.now.step_size, discount)


@inner_kernel
def update(q: LinearQ, step: Step, next_action: int, step_size: float, discount: float) -> None:
    """w += step size * (r + discount * Q(s', a') - Q(s, a)) * x(s, a)."""
    state, action, reward, next_state = step  # Termination leads to a state with features of 0.
    error = reward + discount * q_value(q, next_state, next_action) - q_value(q, state, action)
    gradient_step(q, state, action, error, step_size)
