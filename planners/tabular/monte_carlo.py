"""On-policy Monte Carlo control (Sutton and Barto, Sections 5.3 and 5.4)."""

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
from planners.learning.behavior import EpsilonGreedy, sample_action
from planners.learning.interaction import (
    Actor,
    choose,
    loop,
    observe,
    running,
    take,
)
from planners.learning.q_table import QTable, step_size_for
from planners.learning.runner import EPSILON_TO_ZERO
from planners.tabular.learner import TabularLearner

_BUFFER_STEPS = 20_000


class EpisodeBuffer(NamedTuple):
    """The `size[0]` steps of an episode so far, and how often each state-action pair occurs."""

    pairs: Array
    rewards: Array
    occurrences: Array
    size: Array


@settings
class MonteCarlo(TabularLearner):
    """After each episode, Q(s, a) moves towards the return after its first, or every, visit.

    The return of an episode that is truncated, or has run for 20,000 steps, bootstraps from Q.

    Args:
        exploring_starts: Begin each episode with a uniformly random state and action. `epsilon` is
            then 0 by default. It needs an MDP.
    """

    first_visit: bool = setting(True, check_flag)
    exploring_starts: bool = setting(False, check_flag, fixed=True)

    _default_epsilon = EPSILON_TO_ZERO
    _stored = ("episode",)

    def __post_init__(self) -> None:
        if self.exploring_starts:
            self._default_epsilon = Schedule.constant(0)
        super().__post_init__()
        if self.exploring_starts and self._model is None:
            raise ValueError(
                "exploring starts need an MDP that is fully observable, since an env chooses its "
                "own start: see from_gymnasium"
            )
        self._episode = EpisodeBuffer(
            pairs=np.zeros(_BUFFER_STEPS, int),
            rewards=np.zeros(_BUFFER_STEPS),
            occurrences=np.zeros(self._table.q.size, int),
            size=np.zeros(1, int),
        )

    def _train(self, steps: int) -> None:
        options = self.first_visit, self.exploring_starts, self.discount
        for actor in self._actors(steps):
            run(actor, self._table, self._episode, *options, self.rng)

    def _most_updates(self, steps: int) -> int:
        return super()._most_updates(steps + int(self._episode.size[0]))

    def _sampler(self, model: MDP) -> Sampler:
        if self.exploring_starts:
            nonterminal = ~model.terminal
            model = model.replace(start=nonterminal / nonterminal.sum())
        return sampler_of(model)

    def _abandon_episode(self) -> None:
        super()._abandon_episode()
        self._episode.occurrences[:] = self._episode.size[0] = 0


@loop
def run(
    actor: Actor,
    table: QTable,
    episode: EpisodeBuffer,
    first_visit: bool,
    exploring_starts: bool,
    discount: float,
    rng: Generator,
) -> None:
    """Choose, step and store the step. Update only when the episode is over."""
    while running(actor.now):
        state = observe(actor, rng)
        if exploring_starts and actor.now.length == 0:
            first = sample_action(EpsilonGreedy(), table.q, table.available, state, 1.0, rng)
            actor.now.action = first
        action = choose(actor, table, state, rng)
        reward, next_state, done = take(actor, action, rng)
        next_action = choose(actor, table, next_state, rng)
        pair, size = state * table.q.shape[1] + action, episode.size[0]
        episode.pairs[size], episode.rewards[size], episode.size[0] = pair, reward, size + 1
        episode.occurrences[pair] += 1
        if done or size + 1 == len(episode.pairs):
            bootstrap = table.q[next_state, next_action]  # 0 if the episode terminated
            update(table, episode, bootstrap, first_visit, actor.now.step_size, discount)


@inner_kernel
def update(
    table: QTable,
    episode: EpisodeBuffer,
    bootstrap: float,
    first_visit: bool,
    step_size: float,
    discount: float,
) -> None:
    """From the last step back: G = r + discount * G, and Q(s, a) += step size * (G - Q(s, a))."""
    total = bootstrap
    for t in range(episode.size[0] - 1, -1, -1):
        pair, total = episode.pairs[t], episode.rewards[t] + discount * total
        episode.occurrences[pair] -= 1
        if episode.occurrences[pair] == 0 or not first_visit:
            state, action = divmod(pair, table.q.shape[1])
            error = total - table.q[state, action]
            table.q[state, action] += step_size_for(table, state, action, step_size) * error
    episode.size[0] = 0
