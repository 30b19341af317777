"""Two aids that tabular and deep learners share: a count bonus, and restarts.

The bonus has a table of its own, the novelty, which is learned like Q but from 1 / sqrt(n + 1) in
place of rewards. So it needs no scale, and it never enters the values by which an agent is scored.
"""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inline_as, inner_kernel
from mdp.models.model import MDP

NOVELTY_DISCOUNT = 0.95


@inner_kernel
def update_novelty(
    novelty: Array, visits: Array, state: int, action: int, successor: int, terminated: bool
) -> None:
    """Move a pair's novelty towards its mean discounted bonus, after a step that `visits` counts.

    All novelty starts at 1, above any bonus, so what is untried attracts from any distance.
    """
    bonus, ahead = 1 / np.sqrt(visits[state, action] + 1), 0.0
    for each in range(novelty.shape[1]):  # An ending counts as staying, or it would be shunned.
        ahead = max(ahead, novelty[np.int64(state) if terminated else np.int64(successor), each])
    target = (1 - NOVELTY_DISCOUNT) * bonus + NOVELTY_DISCOUNT * ahead
    step_size = 1.0 if visits[state, action] == 1 else 0.5
    novelty[state, action] += step_size * (target - novelty[state, action])


def restart_horizon(discount: float) -> int:
    """The length of the shortest episodes under restarts: 1 / (1 - discount), from 10 to 100."""
    return max(10, round(1 / max(1 - discount, 0.01)))


def restart_length(horizon: int, episode: int) -> int:
    """The step at which an episode is cut: 1, 1, 2, 1, 1, 2, 1, 1, 4... horizons, from episode 1.

    Twice the length comes a third as often. Short episodes practise the start, which is what a
    discount cares for, and long ones reach whatever lies far from it.
    """
    while episode % 3 == 0:
        episode, horizon = episode // 3, 2 * horizon
    return horizon


inline_as(restart_length, restart_length)


def aligned_visits(agent: Any, model: MDP) -> Array | None:
    """An agent's (S, A) `visits` in `model`'s order, or None if it kept no count of them there."""
    visits, names = getattr(agent, "visits", None), getattr(agent, "model_labels", None)
    if names is None or not isinstance(visits, np.ndarray) or visits.shape != model.available.shape:
        return None
    if not 0 < agent.steps <= 2 * visits.sum():  # It may be from a file that held no counts.
        return None
    places = names.places_of(model)
    return visits if places is None else visits[np.ix_(*places)]
