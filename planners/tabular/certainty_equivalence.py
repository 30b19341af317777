"""The base class of R-max and posterior sampling, which explore by planning on their counts."""

from collections.abc import Iterator
from dataclasses import field

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.assemble import assemble
from mdp.models.model import MDP
from mdp.training.hyperparameters import settings
from mdp.training.schedules import Schedule
from planners.exact import solve
from planners.learning.interaction import Actor
from planners.tabular.empirical_model import COUNT, NEXT_STATE, PAIR, TransitionCounts
from planners.tabular.learner import TabularLearner

# Replaces a discount of 1, at which a cycle in the empirical model may have an infinite value, or
# tie with the action that terminates.
_NEARLY_ONE = 1 - 1e-5


@settings
class CertaintyEquivalentLearner(TabularLearner):
    """Acts greedily on its table, and is scored by the optimal policy of its empirical model."""

    step_size: None = field(default=None, init=False)
    epsilon: Schedule = field(default=Schedule.constant(0), init=False)
    temperature: None = field(default=None, init=False)
    ucb: None = field(default=None, init=False)
    count_bonus: None = field(default=None, init=False)
    initial: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._counts = TransitionCounts.of(self._table)

    def _actors(self, steps: int) -> Iterator[Actor]:
        for actor in super()._actors(steps):
            self._counts = self._counts.with_capacity_for(actor.now.max_steps)
            yield actor

    def _estimates(self) -> Array:
        """The empirical model's optimal Q values. An untried action ranks below all tried ones."""
        n_states, n_actions = self._table.q[:-1].shape
        if not self._counts.size[0]:
            return np.zeros((n_states, n_actions))
        discount = _NEARLY_ONE if self.discount == 1 else self.discount
        q_values = solve(_as_mdp(self._counts, n_states, n_actions, discount)).q_values
        tried = np.isfinite(q_values)
        below_all = np.nextafter(min(q_values[tried].min(), 0.0) * 2, -1)
        return np.where(tried, q_values, below_all)


def _as_mdp(counts: TransitionCounts, n_states: int, n_actions: int, discount: float) -> MDP:
    """The empirical model as an MDP, in which a state where no action was tried is terminal."""
    pairs, next_states, seen = counts.outcomes[: counts.size[0], [PAIR, NEXT_STATE, COUNT]].T
    states, actions = np.divmod(pairs, n_actions)
    terminated = next_states == n_states
    return assemble(
        states,
        actions,
        np.where(terminated, states, next_states),
        seen / counts.tries[pairs],
        counts.rewards[: counts.size[0]],
        terminated,
        state_labels=range(n_states),
        action_labels=range(n_actions),
        discount=discount,
        terminal=np.bincount(states, minlength=n_states) == 0,
    )
