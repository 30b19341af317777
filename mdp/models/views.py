"""A model in the forms that its builders take: one action's outcomes, or whole arrays."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import compress, count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mdp._utils.arrays import sparse_rows
from mdp.errors import ModelError
from mdp.models.labels import Labels

if TYPE_CHECKING:
    from mdp.models.model import MDP


class Outcome(NamedTuple):
    """One thing that can follow an action."""

    next_state: Any
    probability: float
    reward: float
    terminated: bool


def outcomes_of(model: MDP, state: Hashable, action: Hashable) -> list[Outcome]:
    """See `MDP.transitions`."""
    row, column, stored = model.index(state), model.action_labels.index(action), model.outcomes
    if not model.available[row, column]:
        offered = Labels(compress(model.action_labels, model.available[row]))
        why = f"its actions are {offered}" if offered else "it is terminal"
        raise ModelError(f"state {state!r} does not offer action {action!r}: {why}")
    pair, found = row * model.n_actions + column, []
    for place in range(stored.indptr[pair], stored.indptr[pair + 1]):
        target = int(stored.successors[place])
        if ends := target == model.n_states:
            target = int(stored.ended_in[stored.endings.searchsorted(place)])
        each = stored.outcome_rewards
        reward = float(stored.rewards[pair] if each is None else each[place])
        chance = float(stored.probabilities[place])
        found.append(Outcome(model.state_labels[target], chance, reward, ends))
    return found


def arrays_of(model: MDP) -> dict[str, Any]:
    """See `MDP.to_arrays`."""
    stored, labels, targets = model.outcomes, list(model.state_labels), model.outcomes.next_states()
    # Arrays can end an episode only by entering a terminal state.
    targets[stored.terminated() & ~model.terminal[targets]] = model.n_states
    if more := int(targets.max() == model.n_states):
        names = (f"end{number or ''}" for number in count())
        labels.append(next(name for name in names if name not in model.state_labels))

    def padded(array: Any, fill: Any = 0) -> Any:
        return np.concatenate([array, np.full((more, *array.shape[1:]), fill, array.dtype)])

    indptr = np.pad(stored.indptr, (0, more * model.n_actions), "edge")
    transitions = sparse_rows(indptr, targets, stored.probabilities.copy(), len(labels))
    transitions.sum_duplicates()
    return {
        "transitions": transitions,
        "rewards": padded(model.rewards),
        "discount": model.discount,
        "start": padded(model.start),
        "terminal": padded(model.terminal, True),
        "available": padded(model.available),
        "state_labels": labels,
        "action_labels": list(model.action_labels),
        "features": None if model.features is None else padded(model.features),
        "time_limit": model.time_limit,
    }
