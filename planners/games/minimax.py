"""The minimax values of a turn-based zero-sum game, with a proved error bound.

Value iteration (Shapley 1953) takes the maximum Q value on player 0's turns and the minimum on
player 1's. If no pair of policies has an expected discounted length above N, its error is at most N
times the Bellman residual.

If that bound is missing or loose, strategy iteration follows (Hoffman and Karp 1966). Fixing one
player's policy leaves an MDP for the other, whose optimum is the best response and has its own
error bound. What player 0's policy guarantees is a lower bound on the game's value, and what player
1's concedes is an upper bound. Both policies are improved until the bounds meet. An improvement
looks ahead by some sweeps of value iteration, as one step may change only one state a round.
"""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.kernels import lean_kernel, signed
from mdp.builders.games import best_response_model
from mdp.errors import ConvergenceError
from mdp.linalg.bellman import Rows, q_value
from mdp.models.game import Game
from mdp.policies.policy import one_hot
from planners.exact.optimum import precise_optimum
from planners.exact.solvers.components import ordered_components
from planners.exact.sparse_model import SparseModel, SparseSolution, max_abs, policy_hash
from planners.exact.target import LOOSE, ErrorTarget
from planners.games.greedy import GameQValues

# Q values within this relative distance are tied. It affects the policy, and no error bound.
_TIE_TOLERANCE = 64 * UNIT_ROUNDOFF
# Value iteration's result is accepted if its error bound is this fraction of the smallest reward.
_SUFFICIENT_ERROR = 1e-9
# The sweeps of a component are limited, since strategy iteration can continue from any values.
_MIN_SWEEPS, _MAX_SWEEPS, _TOTAL_OUTCOMES = 300, 5_000, 1e7
_LOOKAHEAD_SWEEPS = 50  # They cost about as much as one best response.
_OUTCOMES_PER_CALL = 100_000_000  # Python checks for Ctrl-C between calls.


class MinimaxSolver:
    """Finds player 0's values. A result's `policy` holds action indices, not state-action pairs."""

    def __init__(self, game: Game) -> None:
        self._game, self._sparse = game, SparseModel.of(game.model)
        self._steps = max_expected_steps(self._sparse)
        # Value iteration is tried on best responses too, until it first proves too slow.
        self._sweeps_suffice = self._steps < np.inf
        self._last_responses: dict[int, Array] = {}  # By player: where the next one starts.
        sizes = np.abs(game.model.outcomes.each_reward())
        self._sufficient_error = _SUFFICIENT_ERROR * sizes.min(initial=sizes.max(), where=sizes > 0)

    def optimum(self, tolerance: float) -> SparseSolution:
        """The minimax values, and an optimal policy for both players."""
        best = self._value_iteration(self._game)
        tolerance = min(self._sufficient_error, tolerance)
        if best.error_bounds.max() <= tolerance:
            return best
        self._sweeps_suffice = False
        return self._strategy_iteration(best.policy, tolerance)

    def against_best_response(self, table: Array, player: int) -> SparseSolution:
        """Player 0's values, and the best response, if `player` follows the (S, A) `table`."""
        game, model = self._game, best_response_model(self._game, table, 1 - player)
        response = (
            self._value_iteration(Game(model, np.zeros(game.n_states)))
            if self._sweeps_suffice
            else None
        )
        if response is None or response.error_bounds.max() > self._sufficient_error:
            self._sweeps_suffice = False
            try:
                response = precise_optimum(model, self._last_responses.get(player))
            except ConvergenceError as error:
                if game.discount < 1:
                    raise
                cause = str(error).partition(". Use a")[0]  # Its advice is for MDPs.
                raise _nontermination_error(f"for player {1 - player}, {cause}") from None
            if game.discount < 1:
                self._last_responses[player] = response.values
            response = replace(response, policy=response.policy % game.n_actions)
        return response if player == 1 else replace(response, values=0.0 - response.values)

    def _value_iteration(self, game: Game) -> SparseSolution:
        """Values whose bound covers both the minimax values and those of the returned policy."""
        sparse = SparseModel.of(game.model)
        values = value_iteration_values(sparse, game._signs) + 0.0
        if not np.isfinite(values).all():
            raise ErrorTarget.overflow_error()
        q_values = GameQValues(game, values, _TIE_TOLERANCE * np.abs(values))
        actions = q_values.best()
        backed_up = q_values.q.max(axis=1), q_values.q[np.arange(actions.size), actions]
        backups = [game._signs * np.where(game.terminal, 0.0, each) for each in backed_up]
        bounds = np.where(game.terminal, 0.0, residual_bound(sparse, values, backups, self._steps))
        return SparseSolution(frozen(values), actions, bounds, 1, "minimax backups")

    def _strategy_iteration(self, actions: Array, tolerance: float) -> SparseSolution:
        game, seen = self._game, set()
        while True:
            seen.add(policy_hash(actions))
            low, high = (self._finite_response(actions, player) for player in (0, 1))
            gap, improved_actions = np.abs(high.values - low.values), actions
            noise = low.error_bounds + high.error_bounds
            if (gap > noise).any() and (game.discount == 1 or (gap + noise).max() > tolerance):
                for player, solution in enumerate((low, high)):
                    improved_actions = self._improved(improved_actions, player, solution)
            if policy_hash(improved_actions) in seen:
                break
            actions = improved_actions
        values = low.values / 2 + high.values / 2
        bounds = np.maximum(low.error_bounds, high.error_bounds)
        if game.discount == 1 and (excess := gap - self._allowed_gaps(values, bounds)).max() > 0:
            state = excess.argmax()
            raise _nontermination_error(
                f"from state {game.state_labels[state]!r}, player 0 can guarantee only "
                f"{low.values[state]:.6g}, and player 1 at most {high.values[state]:.6g}"
            )
        bounds += gap / 2 + np.where(gap > 0, np.spacing(np.abs(values)), 0.0)
        return SparseSolution(values + 0.0, actions, bounds, len(seen), "strategy iteration")

    def _improved(self, actions: Array, player: int, guarantee: SparseSolution) -> Array:
        """Improve `player`'s actions, given the values that they guarantee.

        Sweeps from a guarantee move monotonically towards the game's value, and below discount 1
        the greedy policy guarantees the values that they reach.
        """
        game, values = self._game, guarantee.values
        if game.discount < 1:
            values = _sweep(self._sparse, game._signs, _LOOKAHEAD_SWEEPS, 0.0, values)
        return GameQValues(game, values, guarantee.error_bounds).improved(actions, player)

    def _allowed_gaps(self, values: Array, bounds: Array) -> Array:
        """The gap between the players' guarantees that rounding could explain, in each state."""
        return LOOSE * np.abs(values) + 4 * bounds.max() + self._sufficient_error

    def _finite_response(self, actions: Array, player: int) -> SparseSolution:
        solution = self.against_best_response(one_hot(actions, self._game.n_actions), player)
        if not (finite := np.isfinite(solution.values)).all():
            state = self._game.state_labels[finite.argmin()]
            raise _nontermination_error(
                f"from state {state!r}, player {player} can gain reward for ever"
            )
        return solution


def _nontermination_error(reason: str) -> ConvergenceError:
    return ConvergenceError(
        "this game can continue for ever with nonzero rewards, so it cannot be solved at "
        "discount 1. Use a lower discount, or count the moves in the state and stop. "
        f"Here, {reason}"
    )


def value_iteration_values(sparse: SparseModel, signs: Array) -> Array:
    """Gauss-Seidel value iteration on each strongly connected component, successors first.

    On a game that never repeats a position this is backward induction, with one backup per state.
    `signs` is 1 in maximising states, -1 in minimising states and 0 in terminal states.
    """
    max_sweeps = int(np.clip(_TOTAL_OUTCOMES / sparse.successors.size, _MIN_SWEEPS, _MAX_SWEEPS))
    return _sweep(sparse, signs, max_sweeps, 0.0)


def max_expected_steps(sparse: SparseModel) -> float:
    """A bound on the expected discounted length of the game under any policies, or inf.

    Below discount 1 it is the effective horizon. At discount 1, approximate lengths serve as a
    ranking function: if every action decreases them by at least d > 0 in expectation, no expected
    length exceeds their maximum divided by d.
    """
    if sparse.discount < 1:
        return sparse.horizon
    counting = replace(sparse, rewards=frozen(np.ones(sparse.rewards.size)), reward_error=0.0)
    lengths = _sweep(counting, frozen(sparse.nonterminal, float), _MIN_SWEEPS, 0.1)
    decreases = lengths[sparse.pair_states] - sparse.matrix @ np.append(lengths, 0.0)
    min_decrease = decreases[sparse.available].min() - 2 * counting.rounding_error(lengths.max())
    return float(lengths.max() / min_decrease) if min_decrease > 0 else np.inf


def residual_bound(sparse: SparseModel, values: Array, backups: list[Array], steps: float) -> float:
    """A bound on the distance from `values` to the fixed point of each backup operator.

    It is `steps` * (residual + rounding error), since the residual can recur at every step.
    """
    if steps == np.inf:
        return np.inf
    residual = max(float(np.abs(backup - values).max()) for backup in backups)
    return steps * (residual + 2 * sparse.rounding_error(max_abs(values) + max_abs(sparse.rewards)))


def _sweep(
    sparse: SparseModel,
    signs: Array,
    max_sweeps: int,
    tolerance: float,
    initial: Array | float = 0.0,
) -> Array:
    rows = sparse.rows
    order, offsets = ordered_components(sparse)
    values, position = np.zeros(sparse.n_states + 1), (0, 0)
    values[:-1] = initial
    while position[0] < offsets.size - 1:
        position = _sweep_components(
            rows, sparse.discount, signs, values, order, offsets, max_sweeps, tolerance, *position
        )
    return values[:-1]


@lean_kernel
def _sweep_components(
    rows: Rows,
    discount: float,
    signs: Array,
    values: Array,
    order: Array,
    offsets: Array,
    max_sweeps: int,
    tolerance: float,
    component: int,
    sweeps: int,
) -> tuple[int, int]:
    """Resume at `component` after `sweeps` sweeps of it, and return the same pair on pausing."""
    first, indptr, successors = rows[0], rows[1], rows[2]
    work = 0
    while component < offsets.size - 1 and work < _OUTCOMES_PER_CALL:
        change, size, cyclic = 0.0, 0.0, offsets[component + 1] - offsets[component] > 1
        for position in range(offsets[component], offsets[component + 1]):
            state, best = order[position], -np.inf
            for pair in range(first[state], first[state + 1]):
                if indptr[pair] < indptr[pair + 1]:
                    best = max(best, signs[state] * q_value(rows, discount, values, pair))
            begin, end = indptr[first[state]], indptr[first[state + 1]]
            work += signed(end - begin)
            if not cyclic:  # A component of one state is cyclic if the state can lead to itself.
                for k in range(begin, end):
                    cyclic |= successors[k] == state
            if signs[state] != 0:
                change = max(change, abs(signs[state] * best - values[state]))
                values[state], size = signs[state] * best, max(size, abs(best))
        sweeps += 1
        if not cyclic or change <= max(tolerance, 4 * UNIT_ROUNDOFF * size) or sweeps == max_sweeps:
            component, sweeps = component + 1, 0
    return component, sweeps
