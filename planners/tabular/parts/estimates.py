"""The Q values that would be optimal if the counts were the truth."""

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.assemble import assemble
from mdp.models.model import MDP
from planners.tabular.parts.counts import COUNT, PAIR, SUCCESSOR, Counts
from planners.tabular.parts.table import QTable

_NEARLY_ONE = 1 - 1e-5


def counted_q_values(counts: Counts, table: QTable, discount: float) -> Array:
    """The counted model's Q values. An action that was never tried ranks below all that were."""
    from planners.exact import solve

    shape = table.q[:-1].shape
    if not counts.size[0]:
        return np.zeros(shape)
    # Undiscounted, a loop may seem to pay for ever, or to tie with the action that finishes.
    discount = _NEARLY_ONE if discount == 1 else discount
    solved = solve(_counted_model(counts, shape[0], shape[1], discount)).q_values
    tried = np.isfinite(solved)
    return np.where(tried, solved, np.nextafter(min(solved[tried].min(), 0.0) * 2, -1))


def _counted_model(counts: Counts, n_states: int, n_actions: int, discount: float) -> MDP:
    """The model that the counts describe, in which a state that was never left is terminal."""
    pairs, successors, seen = counts.outcomes[: counts.size[0], [PAIR, SUCCESSOR, COUNT]].T
    states, actions = np.divmod(pairs, n_actions)
    ended = successors == n_states
    return assemble(
        states,
        actions,
        np.where(ended, states, successors),
        seen / counts.tries[pairs],
        counts.rewards[: counts.size[0]],
        ended,
        state_labels=range(n_states),
        action_labels=range(n_actions),
        discount=discount,
        terminal=np.bincount(states, minlength=n_states) == 0,
    )
