"""Asking the `player` function of `Game.from_function` who is to move."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.exploring import placed
from mdp.builders.findings import BATCH
from mdp.errors import ModelError
from mdp.models.model import MDP


def read_players(player: Callable[[Any], Any], model: MDP, batched: bool) -> Array:
    """Its answer in each state that is not terminal, which `Game` then checks."""
    labels, acting = model.state_labels, np.flatnonzero(~model.terminal)
    players = np.full(model.n_states, -1, object)
    for states in np.split(acting, range(BATCH, acting.size, BATCH)) if batched else acting:
        try:
            answer = player(labels.items[states].astype(np.int64) if batched else labels[states])
            if np.shape(answer) not in ((), np.shape(states), (*np.shape(states), 1)):
                raise ModelError(f"player() must give 0 or 1 for each state, not {answer!r:.80}")
        except Exception as error:
            where = "a batch of states such as" if batched else "state"
            placed(error, "player", f"{where} {labels[np.min(states)]!r}")
            raise
        players[states] = np.ravel(answer) if batched else np.ravel(answer).tolist()[0]
    return players
