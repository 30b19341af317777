"""Building from games: the MDP that one player faces when the other's policy is fixed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.assemble import check_size
from mdp.builders.batch_storage import BATCH_SIZE
from mdp.builders.repeatability import not_repeatable, sample_of
from mdp.builders.replace import rebuilt
from mdp.builders.rows import Rows
from mdp.builders.user_functions import add_location
from mdp.errors import ModelError
from mdp.models.game import Game
from mdp.models.labels import Labels
from mdp.models.model import MDP


def against(game: Game, table: Array, player: int) -> MDP:
    """Build the MDP of `player` against the (S, A) probabilities `table`; see `Game.against`."""
    reduced = best_response_model(game, table, player)
    # So that any policy of the game can be scored, each of the opponent's moves stays available.
    pairs, rows = np.flatnonzero(game.available), Rows.of(reduced.outcomes, reduced.measures)
    sources = _merged_pairs(game, player)[pairs]
    counts = np.diff(rows.indptr)[sources]
    check_size(game.n_states, game.n_actions, int(counts.sum()))
    labels = game.state_labels, game.action_labels
    rows = rows.of_pairs(sources).regrouped(pairs.repeat(counts), *labels)
    return rebuilt(reduced, [rows], reduced.terminal)


def best_response_model(game: Game, table: Array, player: int) -> MDP:
    """Return the MDP of `player` when the other follows the (S, A) probabilities in `table`.

    On the other's turn only action 0 is available, and it stands for whatever the other does.
    """
    rows = Rows.of(game.model.outcomes, game.model.measures)
    weights = rows.each(np.where((game.players == 1 - player)[:, None], table, 1.0))
    # A state's outcomes are contiguous, so they need not move to become those of its first action.
    counts = np.bincount(_merged_pairs(game, player), np.diff(rows.indptr), table.size)
    rows = replace(
        rows.map_amounts(rows.each),
        indptr=np.r_[0, counts.cumsum(dtype=np.int64)],
        probabilities=rows.probabilities * weights,
    )
    if player == 1:
        objective = "reward" if "reward" in rows.measures else "cost"
        measures = {name: 0.0 - x if name == objective else x for name, x in rows.measures.items()}
        rows = replace(rows, rewards=0.0 - rows.rewards, measures=measures)
    return rebuilt(game.model, [rows], game.terminal)


def _merged_pairs(game: Game, player: int) -> Array:
    """Map each state-action pair to itself or, on the other's turn, to its state's first pair."""
    pairs = np.arange(game.available.size).reshape(game.available.shape)
    return np.where((game.players == 1 - player)[:, None], pairs[:, :1], pairs).ravel()


def read_players(player: Callable[[Any], Any], model: MDP, batched: bool) -> Array:
    """Call `player` in each non-terminal state. `Game` validates the results."""
    acting = np.flatnonzero(~model.terminal)
    players, again = np.full(model.n_states, -1, object), sample_of(acting)
    players[acting] = _call_player(player, model.state_labels, acting, batched)
    differs = _call_player(player, model.state_labels, again, batched) != players[again]
    if differs.any():
        about = f"state {model.state_labels[again[differs.argmax()]]!r}"
        raise not_repeatable("player", about, "make whose turn it is a part of the state")
    return players


def _call_player(player: Any, labels: Labels, acting: Array, batched: bool) -> Array:
    players: list[Any] = []
    coordinates = np.asarray(labels.items if batched else ())
    batches = np.split(acting, range(BATCH_SIZE, acting.size, BATCH_SIZE)) if batched else acting
    for states in batches:
        try:
            answer = player(coordinates[states] if batched else labels[states])
            if np.shape(answer) not in ((), np.shape(states), (*np.shape(states), 1)):
                raise ModelError(f"player() must give 0 or 1 for each state, not {answer!r:.80}")
        except Exception as error:
            where = "a batch of states such as" if batched else "state"
            add_location(error, "player", f"{where} {labels[np.min(states)]!r}")
            raise
        players += np.ravel(answer).tolist() * (1 if np.ndim(answer) else np.size(states))
    return np.array(players, object)
