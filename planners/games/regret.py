"""What a policy loses to its best reply, and in which positions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.game import Game
from mdp.policies.policy import one_hot
from planners.exact.regret import Regret
from planners.exact.sparse_model import SparseSolution
from planners.games.minimax import Minimax
from planners.games.moves import Moves


@dataclass(frozen=True, eq=False, repr=False)
class GameRegret(Regret):
    """The game's value minus what a policy gets against its best reply, averaged over the seats.

    `blame` lies on the policy's own turns, and sums to `total`. It goes by how often the best reply
    leads the game to a position, times what the policy's move gives up there.

    Attributes:
        by_seat: The regret as player 0, and as player 1.
    """

    by_seat: tuple[float, float] = (0.0, 0.0)


def game_regret(table: Array, game: Game, values: Array, bounds: Array) -> GameRegret:
    """The regret of the (S, A) probabilities in `table`, given the minimax `values`."""
    moves, minimax = Moves(game, values, bounds), Minimax(game)
    mistakes = game.available & ~moves.tied
    given_up = np.where(mistakes, (game._signs * values)[:, None] - moves.worth, 0.0)
    gaps = (table * given_up.clip(min=0)).sum(axis=1)
    losses, blame, doubt = np.zeros((2, game.n_states)), np.zeros(game.n_states), 0.0
    for player, sign in enumerate((1, -1)):
        reply = minimax.secured(table, player)
        loss, noise = sign * (values - reply.values), bounds + reply.error_bounds
        losses[player] = np.where(loss > noise, loss, 0.0)
        doubt += expectation(game.start, noise)  # Twice the mean, since a loss may be left out.
        if (total := expectation(game.start, losses[player])) > 0:
            causes = _causes(game, table, player, reply, gaps, sign * values)
            # A reply may give up some value to lure the policy, which then gives up that much more.
            blame += causes * (total / causes.sum() if causes.any() else 0.0)
    first, second = (expectation(game.start, loss) for loss in losses)
    parts = frozen(losses.mean(axis=0)), frozen(blame / 2), game.state_labels, doubt
    return GameRegret((first + second) / 2, *parts, by_seat=(first, second))


def _causes(
    game: Game, table: Array, player: int, reply: SparseSolution, gaps: Array, leads: Array
) -> Array:
    """What `player` gives up in each state against `reply`: by its moves, and by never ending."""
    own, other = game.players == player, game.players == 1 - player
    replies = one_hot(np.where(other, reply.policy, -1), game.n_actions)
    play = SparseChain.of_policy(game.model.outcomes, np.where(own[:, None], table, replies))
    totals = TotalReward(play, game.discount)
    visits = np.where(totals.recurrent, 0.0, totals.visits(game.start))
    causes = np.where(own, visits * gaps, 0.0)
    if (endless := totals.recurrent).any():
        # A lead that is never collected is lost, and the player's turns in that loop share it.
        lost = ((game.start + visits @ play.transitions) * leads.clip(min=0))[endless]
        loops, turns = play.classes[endless], own[endless]
        causes[endless] = (
            turns * (np.bincount(loops, lost) / np.bincount(loops, turns).clip(1))[loops]
        )
    return causes
