"""On-policy Monte Carlo control."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag
from mdp._utils.kernels import inner_kernel
from mdp.models.model import MDP
from mdp.models.sampling import Sampler, sampler_of
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule
from planners.tabular.learner import FADING_EPSILON, TabularLearner
from planners.tabular.parts.acting import (
    ACTION,
    LENGTH,
    Actor,
    choose,
    loop,
    observe,
    running,
    step_size,
    take,
)
from planners.tabular.parts.table import QTable, explore, step_size_for

_LONGEST_RETURN = 20_000


class Visits(NamedTuple):
    """The first `size[0]` steps of an episode, and how often each pair occurs in them."""

    pairs: Array
    rewards: Array
    occurrences: Array
    size: Array


@settings
class MonteCarlo(TabularLearner):
    """After each episode, Q(s, a) moves towards the return after its first, or every, visit.

    An episode that is cut, or has run for 20,000 steps, takes the rest of its return from Q.

    Args:
        exploring_starts: Begin each episode in any state, with any action, each equally likely.
            `epsilon` is then 0 by default. It needs an MDP.
    """

    first_visit: bool = setting(True, check_flag)
    exploring_starts: bool = setting(False, check_flag, fixed=True)

    _default_epsilon = FADING_EPSILON
    _stored = ("episode",)

    def __post_init__(self) -> None:
        if self.exploring_starts:
            self._default_epsilon = Schedule.constant(0)
        super().__post_init__()
        if self.exploring_starts and self._model is None:
            raise ValueError(
                "exploring starts need an MDP whose states can be seen, since an env chooses its "
                "own start: see from_gymnasium"
            )
        pairs, occurrences = np.zeros(_LONGEST_RETURN, int), np.zeros(self._table.q.size, int)
        self._episode = Visits(pairs, np.zeros(len(pairs)), occurrences, np.zeros(1, int))

    def _train(self, steps: int) -> None:
        table, episode, anywhere = self._table, self._episode, self.exploring_starts
        for actor in self._blocks(steps):
            run(actor, table, episode, self.first_visit, anywhere, self.discount, self.rng)

    def _sampler(self, model: MDP) -> Sampler:
        live = ~model.terminal
        return sampler_of(
            model.replace(start=live / live.sum()) if self.exploring_starts else model
        )

    def _abandon_episode(self) -> None:
        super()._abandon_episode()
        self._episode.occurrences[:] = self._episode.size[0] = 0


@loop
def run(
    actor: Actor,
    table: QTable,
    episode: Visits,
    first_visit: bool,
    exploring_starts: bool,
    discount: float,
    rng: Generator,
) -> None:
    """Choose, step and remember. Learn only when the episode is over."""
    while running(actor):
        state = observe(actor, rng)
        if exploring_starts and actor.place[LENGTH] == 0:
            actor.place[ACTION] = explore(table, state, 1.0, False, rng)
        action = choose(actor, table, state, rng)
        reward, successor, last = take(actor, action, rng)
        next_action = choose(actor, table, successor, rng)
        pair, size = state * table.q.shape[1] + action, episode.size[0]
        episode.pairs[size], episode.rewards[size], episode.size[0] = pair, reward, size + 1
        episode.occurrences[pair] += 1
        if last or size + 1 == len(episode.pairs):
            rest = table.q[successor, next_action]
            update(table, episode, rest, first_visit, step_size(actor), discount)


@inner_kernel
def update(
    table: QTable, episode: Visits, rest: float, first: bool, step_size: float, discount: float
) -> None:
    """From the last step back: G = r + discount * G, and Q(s, a) += step size * (G - Q(s, a))."""
    total = rest
    for step in range(episode.size[0] - 1, -1, -1):
        pair, total = episode.pairs[step], episode.rewards[step] + discount * total
        episode.occurrences[pair] -= 1
        if episode.occurrences[pair] == 0 or not first:
            state, action = divmod(pair, table.q.shape[1])
            error = total - table.q[state, action]
            table.q[state, action] += step_size_for(table, state, action, step_size) * error
    episode.size[0] = 0
