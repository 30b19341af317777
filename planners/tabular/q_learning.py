"""Q-learning (Watkins, 1989)."""

from numpy.random import Generator

from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import settings
from mdp.training.schedules import Schedule, ScheduleLike
from planners.learning.interaction import (
    Actor,
    choose,
    loop,
    observe,
    running,
    step_size,
    take,
)
from planners.learning.q_table import QTable, Step, max_q, step_size_for
from planners.tabular.learner import TabularLearner
from planners.tabular.single_update import single_update


@settings
class QLearning(TabularLearner):
    """Q(s, a) moves towards r + discount * max Q(s', .), whichever action is taken next."""

    step_size: ScheduleLike | str | None = "horizon"

    _default_bonus = Schedule.piecewise({0.0: 1.0, 0.2: 1.0, 0.4: 0.0})

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            run(actor, self._table, self.discount, self.rng)

    update = single_update

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        update(self._table, step, step_size, self.discount)


@loop
def run(actor: Actor, table: QTable, discount: float, rng: Generator) -> None:
    """Choose, step, update."""
    while running(actor):  # Until the budget is spent.
        state = observe(actor, rng)  # A new episode begins here if the last one is over.
        action = choose(actor, table, state, rng)  # By the count bonus, or epsilon-greedily.
        reward, next_state, _ = take(actor, action, rng)
        update(table, (state, action, reward, next_state), step_size(actor), discount)


@inner_kernel
def update(table: QTable, step: Step, step_size: float, discount: float) -> None:
    """Q(s, a) += step size * (r + discount * max Q(s', .) - Q(s, a))."""
    state, action, reward, next_state = step  # Termination leads to a state whose Q stays 0.
    error = reward + discount * max_q(table, next_state) - table.q[state, action]
    table.q[state, action] += step_size_for(table, state, action, step_size) * error
