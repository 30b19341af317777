"""Two additions to exploration that tabular and deep learners share: a count bonus, and restarts.

The count-based bonus has its own table, the novelty. It is learned like Q, with 1 / sqrt(n + 1) in
place of the reward. So it needs no weight against the rewards, and it never biases the Q values.
"""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inline_as, inner_kernel
from mdp.models.model import MDP

NOVELTY_DISCOUNT = 0.95  # An effective horizon of 20 steps.


@inner_kernel
def update_novelty(
    novelty: Array, visits: Array, state: int, action: int, next_state: int, terminated: bool
) -> None:
    """Apply Q-learning to the novelty of a step, which `visits` has already counted.

    Novelty starts at 1, above any bonus, so a greedy policy heads for untried actions from afar.
    """
    bonus, next_novelty = 1 / np.sqrt(visits[state, action] + 1), 0.0
    # Termination counts as staying in place. With a novelty of 0 it would always be avoided.
    row = np.int64(state) if terminated else np.int64(next_state)
    for next_action in range(novelty.shape[1]):
        next_novelty = max(next_novelty, novelty[row, next_action])
    target = (1 - NOVELTY_DISCOUNT) * bonus + NOVELTY_DISCOUNT * next_novelty
    step_size = 1.0 if visits[state, action] == 1 else 0.5
    novelty[state, action] += step_size * (target - novelty[state, action])


def restart_horizon(discount: float) -> int:
    """The length of the shortest episodes under restarts: 1 / (1 - discount), from 10 to 100."""
    return max(10, round(1 / max(1 - discount, 0.01)))


def restart_length(horizon: int, episode: int) -> int:
    """The length limit of an episode, numbered from 1: 1, 1, 2, 1, 1, 2, 1, 1, 4... horizons.

    Twice the length comes a third as often. Short episodes sample the states near the start, which
    dominate a discounted return, and long ones reach the distant states.
    """
    while episode % 3 == 0:
        episode, horizon = episode // 3, 2 * horizon
    return horizon


inline_as(restart_length, restart_length)


def aligned_visits(agent: Any, model: MDP) -> Array | None:
    """An agent's (S, A) `visits` in `model`'s order, or None if it kept no count of them there."""
    visits, labels = getattr(agent, "visits", None), getattr(agent, "model_labels", None)
    if labels is None or not isinstance(visits, np.ndarray):
        return None
    if visits.shape != model.available.shape:
        return None
    if not 0 < agent.steps <= 2 * visits.sum():  # It may be from a file that held no counts.
        return None
    indices = labels.positions_of(model)
    return visits if indices is None else visits[np.ix_(*indices)]
