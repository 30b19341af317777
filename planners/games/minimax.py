"""The minimax values of a game, with a proof.

Fix one player's moves, and the other's best reply is the optimum of an MDP, which is solved with a
true bound. What player 0's moves secure lies below the game's value, and what player 1's concede
lies above it. Each side improves its moves until the two meet (Hoffman and Karp 1966).
"""

from dataclasses import replace
from itertools import count

import numpy as np

from mdp.errors import ConvergenceError
from mdp.game import Game
from mdp.opponents import facing
from mdp.outcomes import ROUNDING, Array
from mdp.policy import one_hot
from planners.exact.certified import Certified
from planners.exact.choices import Choices, fingerprint, magnitude
from planners.exact.optimum import sharpest
from planners.exact.target import Target
from planners.games.moves import Moves
from planners.games.sweeps import swept_values

_SWEEP_NOISE = 64 * ROUNDING  # As a share of a value. A guess, on which no bound rests.


def minimax(game: Game) -> Certified:
    """Player 0's values, to rounding, and each state's action in place of a pair."""
    guess = swept_values(Choices.of(game.model), game._signs)
    if not np.isfinite(guess).all():
        raise Target.overflow()
    actions, seen = Moves(game, guess, _SWEEP_NOISE * np.abs(guess)).best(), set()
    for iterations in count(1):  # noqa: B007
        seen.add(fingerprint(actions))
        table = one_hot(actions, game.n_actions)
        low, high = (_finite(secured(game, table, player), game, player) for player in (0, 1))
        gap = np.abs(high.values - low.values)
        if (gap <= low.bounds + high.bounds).all():
            break
        better = actions
        for player, side in enumerate((low, high)):
            better = Moves(game, side.values, side.bounds).improved(better, player)
        if fingerprint(better) in seen:
            break
        actions = better
    values = low.values / 2 + high.values / 2 + 0.0
    bounds = (
        np.maximum(low.bounds, high.bounds) + gap / 2 + np.where(gap, np.spacing(abs(values)), 0)
    )
    if gap.max() > 1e-4 * magnitude(values) + 2 * (low.bounds + high.bounds).max():
        state = gap.argmax()
        raise _endless(
            f"player 0 can be sure of only {low.values[state]:.6g} from state "
            f"{game.state_labels[state]!r}, and player 1 only of conceding {high.values[state]:.6g}"
        )
    actions = np.where(game.terminal, -1, actions)
    return Certified(values, actions, bounds, iterations, "strategy iteration")


def secured(game: Game, table: Array, player: int) -> Certified:
    """Player 0's values if `player` follows the (S, A) `table`, and the other's best reply."""
    try:
        reply = sharpest(facing(game, table, 1 - player))
    except ConvergenceError as error:
        if game.discount < 1:
            raise
        raise _endless(f"in player {1 - player}'s best reply, {error}") from None
    return reply if player == 1 else replace(reply, values=0.0 - reply.values)


def _finite(side: Certified, game: Game, player: int) -> Certified:
    if not (finite := np.isfinite(side.values)).all():
        state = game.state_labels[finite.argmin()]
        raise _endless(f"from state {state!r}, player {player} can stall and gain without limit")
    return side


def _endless(why: str) -> ConvergenceError:
    return ConvergenceError(
        "this game can go on for ever with rewards on the way, and is not solved at discount 1. "
        f"Use a lower discount, or put a limit on the moves in the state. The cause: {why}"
    )
