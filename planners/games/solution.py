"""The result of `solve` on a game, and the regret of a policy against its best response."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import warn
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.game import Game
from mdp.policies.games import move_probabilities
from mdp.policies.policy import one_hot
from mdp.policies.tabular import TabularPolicy
from planners.exact.regret import Regret
from planners.exact.sparse_model import SparseSolution, max_abs
from planners.exact.target import LOOSE, ErrorTarget
from planners.games.greedy import GameQValues
from planners.games.minimax import against_best_response, minimax
from planners.results import PlannerResult


@dataclass(frozen=True, eq=False, repr=False)
class GameSolution(PlannerResult):
    """The minimax values of `game` and a policy for both players, with a proved error bound.

    Attributes:
        values: (S,) Player 0's value in each state, to within its entry of `error_bounds`.
        policy: For either player and from any state, it guarantees the value to within twice that.
        iterations: The number of policies that were evaluated.
    """

    game: Game
    values: Array
    policy: TabularPolicy
    error_bounds: Array
    iterations: int
    method: str

    @property
    def model(self) -> Game:
        """The same as `game`."""
        return self.game

    @property
    def error_bound(self) -> float:
        """The largest of `error_bounds`."""
        return float(self.error_bounds.max())

    @cached_property
    def q_values(self) -> Array:
        """Player 0's (S, A) Q values. An unavailable action has -inf, or inf on player 1's turn."""
        return frozen(np.where(self.game.players == 1, -1, 1)[:, None] * self._q_values.q + 0.0)

    @property
    def optimal_actions(self) -> Array:
        """The boolean (S, A) array of the actions that the error bounds cannot rule out."""
        return frozen(self._q_values.tied)

    def regret(self, policy: Any) -> GameRegret:
        """The exploitability of `policy`, averaged over the two seats, and where it arises."""
        return game_regret(
            move_probabilities(policy, self.game), self.game, self.values, self.error_bounds
        )

    @cached_property
    def _q_values(self) -> GameQValues:
        return GameQValues(self.game, self.values, self.error_bounds)

    @property
    def _start_bound(self) -> float:
        return expectation(self.game.start, self.error_bounds)

    def __repr__(self) -> str:
        return f"GameSolution(start value {self.start_value:.6g} to player 0, {self._accuracy()})"


def solve_game(game: Game, tolerance: float | None) -> GameSolution:
    """See `solve`."""
    target = ErrorTarget.of(game.model, tolerance)
    best = minimax(game, target.tolerance)
    if target.check(best.error_bounds.max()) > max(target.sufficient, LOOSE * max_abs(best.values)):
        warn(
            f"the game's values are proved only to within {best.error_bounds.max():.2g}: games "
            "are too long for floating point. Use a lower discount"
        )
    policy = TabularPolicy(np.where(game.terminal, -1, best.policy), model=game.model)
    parts = frozen(best.values), policy, frozen(best.error_bounds), best.iterations, best.method
    return GameSolution(game, *parts)


@dataclass(frozen=True, eq=False, repr=False)
class GameRegret(Regret):
    """The game's value minus a policy's value against a best response, averaged over the seats.

    This is the policy's exploitability. `blame` is nonzero only on the policy's own turns, and sums
    to `total`. It is proportional to a state's expected visits against the best response, times the
    policy's expected action gap there.

    Attributes:
        by_seat: The regret as player 0, and as player 1.
    """

    by_seat: tuple[float, float] = (0.0, 0.0)


def game_regret(table: Array, game: Game, values: Array, bounds: Array) -> GameRegret:
    """The regret of the (S, A) probabilities in `table`, given the minimax `values`."""
    q_values = GameQValues(game, values, bounds)
    mistakes = game.available & ~q_values.tied
    action_gaps = np.where(mistakes, (game._signs * values)[:, None] - q_values.q, 0.0)
    gaps = (table * action_gaps.clip(min=0)).sum(axis=1)
    losses, blame, error_bound = np.zeros((2, game.n_states)), np.zeros(game.n_states), 0.0
    for player, sign in enumerate((1, -1)):
        response = against_best_response(game, table, player, values)
        loss, uncertainty = sign * (values - response.values), bounds + response.error_bounds
        losses[player] = np.where(loss > uncertainty, loss, 0.0)
        # Twice the mean over the seats, since a loss within the uncertainty counts as 0.
        error_bound += expectation(game.start, uncertainty)
        if (total := expectation(game.start, losses[player])) > 0:
            seat_blame = _blame_in_seat(game, table, player, response, gaps, sign * values)
            # A best response may accept a worse position to reach one where the policy errs. The
            # policy's gaps then sum to more than its loss, so they are rescaled.
            blame += seat_blame * (total / seat_blame.sum() if seat_blame.any() else 0.0)
    first, second = (expectation(game.start, loss) for loss in losses)
    parts = frozen(losses.mean(axis=0)), frozen(blame / 2), game.state_labels, error_bound
    return GameRegret((first + second) / 2, *parts, by_seat=(first, second))


def _blame_in_seat(
    game: Game, table: Array, player: int, response: SparseSolution, gaps: Array, own_values: Array
) -> Array:
    """`player`'s loss in each state against `response`, from action gaps and nontermination."""
    on_turn, other = game.players == player, game.players == 1 - player
    responses = one_hot(np.where(other, response.policy, -1), game.n_actions)
    chain = SparseChain.of_policy(game.model.outcomes, np.where(on_turn[:, None], table, responses))
    totals = TotalReward(chain, game.discount)
    visits = np.where(totals.recurrent, 0.0, totals.visits(game.start))
    seat_blame = np.where(on_turn, visits * gaps, 0.0)
    if (recurrent := totals.recurrent).any():
        # A positive value is lost on entering a recurrent class. The player's states in that class
        # share the blame equally.
        arrivals = game.start + visits @ chain.transitions
        uncollected = (arrivals * own_values.clip(min=0))[recurrent]
        classes, turns = chain.classes[recurrent], on_turn[recurrent]
        per_turn = np.bincount(classes, uncollected) / np.bincount(classes, turns).clip(1)
        seat_blame[recurrent] = turns * per_turn[classes]
    return seat_blame
