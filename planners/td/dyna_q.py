"""Dyna-Q (Sutton, 1990): Q-learning on real steps, and on steps replayed from a learned model."""

from functools import partial

import numpy as np
from numpy.random import Generator

from mdp.checks import check_count
from mdp.kernels import inner_kernel
from mdp.outcomes import Array
from mdp.settings import setting, settings
from planners.td import q_learning
from planners.td.learner import TabularLearner
from planners.td.parts.acting import Actor, choose, loop, observe, redraw, running, step_size, take
from planners.td.parts.counts import COUNT, NEXT_OF_PAIR, SUCCESSOR, Counts, count
from planners.td.parts.table import OneStep, QTable


@settings
class DynaQ(TabularLearner):
    """Q-learning that follows each real step with `planning_steps` imagined ones.

    The model remembers every outcome and how often it came, so it suits random worlds too.
    """

    planning_steps: int = setting(10, partial(check_count, least=0))

    _stored = ("counts",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._counts = Counts.of(self._table)

    def _train(self, steps: int) -> None:
        draws = np.empty(2 * self.planning_steps)
        for actor in self._blocks(steps):
            self._counts = self._counts.with_room(actor.steps)
            run(actor, self._table, self._counts, draws, self.discount, self.rng)


@loop
def run(
    actor: Actor, table: QTable, counts: Counts, draws: Array, discount: float, rng: Generator
) -> None:
    """Choose, step, and update from that step and from imagined ones."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, _ = take(actor, action, rng)
        redraw(draws, rng)
        update(table, counts, (state, action, reward, successor), draws, step_size(actor), discount)


@inner_kernel
def update(
    table: QTable, counts: Counts, step: OneStep, draws: Array, step_size: float, discount: float
) -> None:
    """Learn from the step, and count it. Then learn from one step for each two uniform draws."""
    q_learning.update(table, step, step_size, discount)
    count(counts, table, step)
    for each in range(0, len(draws), 2):
        imagined = _imagine(counts, table.q.shape[1], draws[each], draws[each + 1])
        q_learning.update(table, imagined, step_size, discount)


@inner_kernel
def _imagine(counts: Counts, n_actions: int, which_pair: float, which_outcome: float) -> OneStep:
    """Any pair that was tried, and one of its outcomes as often as it came."""
    pair = counts.tried[int(which_pair * counts.size[1])]
    row, draw = counts.first_of_pair[pair], int(which_outcome * counts.tries[pair])
    while draw >= counts.outcomes[row, COUNT]:
        row, draw = counts.outcomes[row, NEXT_OF_PAIR], draw - counts.outcomes[row, COUNT]
    state, action = divmod(pair, n_actions)
    return state, action, counts.rewards[row], counts.outcomes[row, SUCCESSOR]
