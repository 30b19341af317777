"""What `solve` returns for a game."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.builders.games import move_probabilities
from mdp.errors import warn
from mdp.io.frames import Spelling, policy_frame
from mdp.io.results import Tabulated
from mdp.linalg.total_reward import expectation
from mdp.models.game import Game
from mdp.policies.tabular import TabularPolicy
from planners.exact.sparse_model import max_abs
from planners.exact.target import LOOSE, ErrorTarget
from planners.games.minimax import Minimax
from planners.games.moves import Moves
from planners.games.regret import GameRegret, game_regret

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class GameSolution(Tabulated):
    """The minimax values of `game`, and a policy for both players, with a certified error.

    Attributes:
        values: (S,) What each state is worth to player 0, within its entry of `error_bounds`.
        policy: In either seat and from any state, it secures the value to within twice that.
        iterations: How many policies were tried.
    """

    game: Game
    values: Array
    policy: TabularPolicy
    error_bounds: Array
    iterations: int
    method: str

    @property
    def error_bound(self) -> float:
        """The widest of `error_bounds`."""
        return float(self.error_bounds.max())

    @property
    def start_value(self) -> float:
        """What the game is worth to player 0."""
        return expectation(self.game.start, self.values)

    @cached_property
    def q_values(self) -> Array:
        """Player 0's (S, A) Q values. A move that is not available is infinitely bad to make."""
        return frozen(np.where(self.game.players == 1, -1, 1)[:, None] * self._moves.worth + 0.0)

    @property
    def optimal_actions(self) -> Array:
        """The boolean (S, A) array of the moves that the error bounds cannot rule out."""
        return frozen(self._moves.tied)

    def regret(self, policy: Any) -> GameRegret:
        """What `policy` loses to its best reply, averaged over the two seats, and where."""
        return game_regret(
            move_probabilities(policy, self.game), self.game, self.values, self.error_bounds
        )

    @cached_property
    def _moves(self) -> Moves:
        return Moves(self.game, self.values, self.error_bounds)

    @property
    def _start_bound(self) -> float:
        return expectation(self.game.start, self.error_bounds)

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        """Each state's action and value. It reads back as a policy."""
        return policy_frame(self.policy, spell, {"value": self.values})

    def __repr__(self) -> str:
        return (
            f"GameSolution(start value {self.start_value:.6g} to player 0, error at most "
            f"{self.error_bound:.2g})"
        )


def solve_game(game: Game, tolerance: float | None) -> GameSolution:
    """See `solve`."""
    target = ErrorTarget.of(game.model, tolerance)
    best = Minimax(game).optimum(target.tolerance)
    size = max(max_abs(best.values), max_abs(game.model.outcomes.each_reward()))
    if target.check(best.error_bounds.max()) > LOOSE * size:
        warn(
            f"the game's values are proved only to within {best.error_bounds.max():.2g}: games "
            "are too long for floating point. Use a lower discount"
        )
    policy = TabularPolicy(np.where(game.terminal, -1, best.policy), model=game.model)
    parts = frozen(best.values), policy, frozen(best.error_bounds), best.iterations, best.method
    return GameSolution(game, *parts)
