"""The minimax values of a game, with a proof.

If every way of playing ends, sweeps find the values, and their error is at most what one more
backup would change, times the length of the longest game.

Otherwise, fix one player's moves: the other's best reply is the optimum of an MDP, which has a true
bound. What player 0's moves secure lies below the game's value, and what player 1's concede lies
above it. Each side improves its moves until the two meet (Hoffman and Karp 1966).
"""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp.builders.games import best_response_model
from mdp.errors import ConvergenceError
from mdp.models.game import Game
from mdp.policies.policy import one_hot
from planners.exact.optimum import precise_optimum
from planners.exact.sparse_model import SparseModel, SparseSolution, max_abs, policy_hash
from planners.exact.target import LOOSE, ErrorTarget
from planners.games.moves import Moves
from planners.games.sweeps import most_steps, swept_bound, swept_values

_NOISE = (
    64 * UNIT_ROUNDOFF
)  # The share of a swept value within which moves tie. No bound rests on it.
_SHARP = 1e-9  # The share of the smallest reward within which sweeps are proof enough.


class Minimax:
    """Finds player 0's values to rounding. A result's `policy` holds actions, not pairs."""

    def __init__(self, game: Game) -> None:
        self._game, self._steps = game, most_steps(SparseModel.of(game.model))
        sizes = np.abs(game.model.outcomes.each_reward())
        self._enough = _SHARP * sizes.min(initial=sizes.max(), where=sizes > 0)

    def optimum(self, tolerance: float) -> SparseSolution:
        """The values of best play by both."""
        best = self._swept(self._game)
        if best.error_bounds.max() <= min(self._enough, tolerance):
            return best
        return self._strategy_iteration(best.policy)

    def secured(self, table: Array, player: int) -> SparseSolution:
        """The values if `player` follows the (S, A) `table`, and the other's best reply."""
        game, model = self._game, best_response_model(self._game, table, 1 - player)
        reply = self._swept(Game(model, np.zeros(game.n_states))) if self._steps < np.inf else None
        if reply is None or reply.error_bounds.max() > self._enough:
            try:
                reply = precise_optimum(model)
            except ConvergenceError as error:
                if game.discount < 1:
                    raise
                cause = str(error).partition(". Use a")[0]  # Its advice is for one player.
                raise _endless(f"for player {1 - player}, {cause}") from None
            reply = replace(reply, policy=reply.policy % game.n_actions)
        return reply if player == 1 else replace(reply, values=0.0 - reply.values)

    def _swept(self, game: Game) -> SparseSolution:
        sparse = SparseModel.of(game.model)
        values = swept_values(sparse, game._signs) + 0.0
        if not np.isfinite(values).all():
            raise ErrorTarget.overflow_error()
        moves = Moves(game, values, _NOISE * np.abs(values))
        actions = moves.best()
        worths = moves.worth.max(axis=1), moves.worth[np.arange(actions.size), actions]
        backups = [game._signs * np.where(game.terminal, 0.0, each) for each in worths]
        bounds = np.where(game.terminal, 0.0, swept_bound(sparse, values, backups, self._steps))
        return SparseSolution(frozen(values), actions, bounds, 1, "minimax backups")

    def _strategy_iteration(self, actions: Array) -> SparseSolution:
        game, seen = self._game, set()
        while True:
            seen.add(policy_hash(actions))
            low, high = (self._finite(actions, player) for player in (0, 1))
            gap, better = np.abs(high.values - low.values), actions
            if (gap > low.error_bounds + high.error_bounds).any():
                for player, side in enumerate((low, high)):
                    better = Moves(game, side.values, side.error_bounds).improved(better, player)
            if policy_hash(better) in seen:
                break
            actions = better
        values, bounds = (
            low.values / 2 + high.values / 2,
            np.maximum(low.error_bounds, high.error_bounds),
        )
        if game.discount == 1 and gap.max() > LOOSE * max_abs(values) + 4 * bounds.max():
            state = gap.argmax()
            raise _endless(
                f"from state {game.state_labels[state]!r}, player 0 is sure of only "
                f"{low.values[state]:.6g}, and player 1 of paying at most {high.values[state]:.6g}"
            )
        bounds += gap / 2 + np.where(gap > 0, np.spacing(np.abs(values)), 0.0)
        return SparseSolution(values + 0.0, actions, bounds, len(seen), "strategy iteration")

    def _finite(self, actions: Array, player: int) -> SparseSolution:
        side = self.secured(one_hot(actions, self._game.n_actions), player)
        if not (finite := np.isfinite(side.values)).all():
            state = self._game.state_labels[finite.argmin()]
            raise _endless(f"from state {state!r}, player {player} can stall and gain without end")
        return side


def _endless(why: str) -> ConvergenceError:
    return ConvergenceError(
        "this game can go on for ever with rewards on the way, so its total is not found at "
        f"discount 1. Use a lower discount, or count the moves in the state and stop. Here, {why}"
    )
