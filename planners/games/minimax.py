"""The minimax values of a turn-based zero-sum game, with a proved error bound.

Value iteration (Shapley 1953) takes the maximum Q value on player 0's turns and the minimum on
player 1's. If no pair of policies has an expected discounted length above N, its error is at most N
times the Bellman residual.

If that bound is missing or loose, strategy iteration follows (Hoffman and Karp 1966). Fixing one
player's policy leaves an MDP for the other, whose optimum is the best response. Below discount 1,
approximate responses find the values, and the residual bound is tried again. If it still fails,
each response is certified. What player 0's policy guarantees is then a lower bound on the game's
value, and what player 1's concedes is an upper bound. Both are improved until the bounds meet.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.kernels import lean_kernel, signed
from mdp.builders.games import best_response_model
from mdp.errors import ConvergenceError
from mdp.linalg.bellman import Rows, q_value
from mdp.models.game import Game
from mdp.policies.policy import one_hot
from planners.exact.graphs import TransitionGraph
from planners.exact.optimum import precise_optimum
from planners.exact.solvers.components import ordered_components
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import (
    SparseModel,
    SparseSolution,
    at_policy,
    max_abs,
    policy_hash,
    policy_values,
)
from planners.exact.target import LOOSE, TIGHT, ErrorTarget
from planners.games.greedy import GameQValues

# Q values within this relative distance are tied. It affects the policy, and no error bound.
_TIE_TOLERANCE = 64 * UNIT_ROUNDOFF
# Value iteration's result is accepted if its error bound is this fraction of the smallest reward.
_SUFFICIENT_ERROR = 1e-9
# The sweeps of a component are limited, since strategy iteration can continue from any values.
_MIN_SWEEPS, _MAX_SWEEPS, _TOTAL_OUTCOMES = 300, 5_000, 1e7
_LOOKAHEAD_SWEEPS = 50  # In each direction. They cost about as much as one best response.
_MAX_APPROXIMATE_ROUNDS = 100
_NEARLY_ONE = 1 - 1e-9  # At discount 1, the first policies are found at this discount.
_OUTCOMES_PER_CALL = 100_000_000  # Python checks for Ctrl-C between calls.


def minimax(game: Game, tolerance: float) -> SparseSolution:
    """Player 0's values, and both players' optimal action indices as the `policy`."""
    sparse, sizes = SparseModel.of(game.model), np.abs(game.model.outcomes.each_reward())
    sufficient = _SUFFICIENT_ERROR * sizes.min(initial=sizes.max(), where=sizes > 0)
    values = value_iteration_values(sparse, game._signs)
    best = _bounded_by_residual(game, sparse, values, 1, "minimax backups")
    if best.error_bound <= min(sufficient, tolerance):
        return best
    if game.discount < 1:
        values, _, rounds = _approximate_strategy_iteration(sparse, game._signs, values)
        found = _bounded_by_residual(game, sparse, values, rounds, "strategy iteration")
        smallest = np.abs(values[sparse.nonterminal]).min()
        if found.error_bound <= min(max(sufficient, TIGHT * smallest), tolerance):
            return found
        # Where the rounding error of a huge value hides a small one, the sweeps' action is better.
        is_resolved = np.abs(values) > found.error_bounds
        best = replace(found, policy=np.where(is_resolved, found.policy, best.policy))
    elif max_abs(_sweep(sparse, game._signs, 1, 0.0, values) - values) > TIGHT * max_abs(values):
        # The sweeps were too slow, and certified responses to their poor policies would be too.
        nearly = replace(sparse, discount=_NEARLY_ONE)
        _, pairs, rounds = _approximate_strategy_iteration(nearly, game._signs, values)
        best = replace(best, policy=pairs % game.n_actions, iterations=rounds)
    return _strategy_iteration(game, best, sufficient, min(sufficient, tolerance))


def against_best_response(game: Game, table: Array, player: int, guess: Array) -> SparseSolution:
    """Player 0's values, and the best response, if `player` follows the (S, A) `table`."""
    model, sign = best_response_model(game, table, 1 - player), 2 * player - 1
    try:
        response = precise_optimum(model, sign * guess if game.discount < 1 else None)
    except ConvergenceError as error:
        if game.discount < 1:
            raise
        cause = str(error).partition(". Use a")[0]  # Its advice is for MDPs.
        raise _nontermination_error(f"for player {1 - player}, {cause}") from None
    return replace(
        response, values=sign * response.values + 0.0, policy=response.policy % game.n_actions
    )


def _bounded_by_residual(
    game: Game, sparse: SparseModel, values: Array, iterations: int, method: str
) -> SparseSolution:
    """`values` with a greedy policy, and a bound on their distance to its values and the game's.

    The bound is steps * (residual + rounding error), since the residual can recur at every step.
    """
    if not np.isfinite(values).all():
        raise ErrorTarget.overflow_error()
    q_values = GameQValues(game, values, _TIE_TOLERANCE * np.abs(values))
    actions, steps = q_values.best(), _max_expected_steps(sparse)
    backups = np.array([q_values.q.max(axis=1), q_values.q[np.arange(actions.size), actions]])
    residual = np.abs(game._signs * np.where(game.terminal, 0.0, backups) - values).max()
    rounding = 2 * sparse.rounding_error(max_abs(values) + max_abs(sparse.rewards))
    bounds = np.where(
        game.terminal, 0.0, steps * (residual + rounding) if steps < np.inf else steps
    )
    return SparseSolution(values + 0.0, actions, bounds, iterations, method)


def _approximate_strategy_iteration(
    sparse: SparseModel, signs: Array, values: Array
) -> tuple[Array, Array, int]:
    """The values below discount 1, a policy and the number of rounds. Player 0 is the responder.

    A response is only as accurate as the residual.
    """
    graph, pair_signs = TransitionGraph(sparse), signs[sparse.pair_states]
    policy, seen = np.full(sparse.n_states, -1), Counter[bytes]()
    while seen.total() < _MAX_APPROXIMATE_ROUNDS:
        q, rounding = sparse.q_values(values), sparse.rounding_error(max_abs(values))
        scores = np.multiply(q, pair_signs, out=q.copy(), where=sparse.available)
        policy = sparse.argmax(scores, policy, 2 * rounding)
        seen[digest := policy_hash(policy)] += 1
        # Policies that recur are evaluated exactly, and if they recur again they are final.
        if seen[digest] > 2:
            break
        if seen[digest] == 2:
            values = policy_values(sparse, sparse.rewards, policy, 0.0, values)
            continue
        response = sparse.restricted_to(graph.pairs_of(policy) | (pair_signs > 0))
        residual = max_abs(at_policy(q, policy) - values)
        target = ErrorTarget(max(residual, 16 * rounding * min(sparse.horizon, 1e15)))
        terminates = response.successors.max() == sparse.n_states
        values = run_portfolio(response, target, terminates, values).values
        values = _look_ahead(sparse, signs, values)
    return values, policy, len(seen)


def _strategy_iteration(
    game: Game, start: SparseSolution, sufficient: float, tolerance: float
) -> SparseSolution:
    """Improve both players' policies from `start`, against certified best responses."""
    improved, seen = start.policy, set()
    low = high = start
    while (digest := policy_hash(improved)) not in seen:
        seen.add(digest)
        actions = improved
        low, high = (_guarantee(game, actions, player, x) for player, x in enumerate((low, high)))
        gap, noise = np.abs(high.values - low.values), low.error_bounds + high.error_bounds
        if (gap > noise).any() and (game.discount == 1 or (gap + noise).max() > tolerance):
            for player, guarantee in enumerate((low, high)):
                # Sweeps from a guarantee move monotonically towards the game's value, and below
                # discount 1 the greedy policy guarantees the values that they reach.
                ahead = guarantee.values
                if game.discount < 1:
                    ahead = _look_ahead(SparseModel.of(game.model), game._signs, ahead)
                q_values = GameQValues(game, ahead, guarantee.error_bounds)
                improved = q_values.improved(improved, player)
    values, bounds = (
        low.values / 2 + high.values / 2,
        np.maximum(low.error_bounds, high.error_bounds),
    )
    # The part of the gap between the guarantees that rounding error cannot explain.
    excess = gap - (LOOSE * np.abs(values) + 4 * bounds.max() + sufficient)
    if game.discount == 1 and excess[state := excess.argmax()] > 0:
        raise _nontermination_error(
            f"from state {game.state_labels[state]!r}, player 0 can guarantee only "
            f"{low.values[state]:.6g}, and player 1 at most {high.values[state]:.6g}"
        )
    bounds += gap / 2 + np.where(gap > 0, np.spacing(np.abs(values)), 0.0)
    rounds = start.iterations + len(seen) - 1
    return SparseSolution(values + 0.0, actions, bounds, rounds, "strategy iteration")


def _guarantee(game: Game, actions: Array, player: int, last: SparseSolution) -> SparseSolution:
    """The values that `player`'s actions guarantee, which must be finite."""
    table = one_hot(actions, game.n_actions)
    guarantee = against_best_response(game, table, player, last.values)
    if not (finite := np.isfinite(guarantee.values)).all():
        state = game.state_labels[finite.argmin()]
        raise _nontermination_error(
            f"from state {state!r}, player {player} can gain reward for ever"
        )
    return guarantee


def _nontermination_error(reason: str) -> ConvergenceError:
    return ConvergenceError(
        "this game cannot be solved at discount 1: it can continue for ever with nonzero rewards, "
        "or too long for floating point. Use a lower discount, or count the moves in the state and "
        f"stop. Here, {reason}"
    )


def value_iteration_values(sparse: SparseModel, signs: Array) -> Array:
    """Gauss-Seidel value iteration on each strongly connected component, successors first.

    On a game that never repeats a position this is backward induction, with one backup per state.
    `signs` is 1 in maximising states, -1 in minimising states and 0 in terminal states.
    """
    max_sweeps = int(np.clip(_TOTAL_OUTCOMES / sparse.successors.size, _MIN_SWEEPS, _MAX_SWEEPS))
    return _sweep(sparse, signs, max_sweeps, 0.0)


def _look_ahead(sparse: SparseModel, signs: Array, values: Array) -> Array:
    """Sweep forwards and backwards, as a one-step improvement may change only one state a round."""
    states = np.arange(sparse.n_states, dtype=np.uint32)
    there_and_back = np.r_[states, states[::-1]], np.array([0, 2 * states.size], np.uint32)
    return _sweep(sparse, signs, _LOOKAHEAD_SWEEPS, 0.0, values, there_and_back)


def _max_expected_steps(sparse: SparseModel) -> float:
    """A bound on the expected discounted length of the game under any policies, or inf.

    Below discount 1 it is the effective horizon. At discount 1, approximate lengths serve as a
    ranking function: if every action decreases them by at least d > 0 in expectation, no expected
    length exceeds their maximum divided by d.
    """
    if sparse.discount < 1:
        return sparse.horizon
    counting = replace(sparse, rewards=frozen(np.ones(sparse.rewards.size)), reward_error=0.0)
    lengths = _sweep(counting, frozen(sparse.nonterminal, float), _MIN_SWEEPS, 0.1)
    decreases = lengths[sparse.pair_states] - sparse.expected(lengths)
    min_decrease = decreases[sparse.available].min() - 2 * counting.rounding_error(lengths.max())
    return float(lengths.max() / min_decrease) if min_decrease > 0 else np.inf


def _sweep(
    sparse: SparseModel,
    signs: Array,
    max_sweeps: int,
    tolerance: float,
    initial: Array | float = 0.0,
    components: tuple[Array, Array] | None = None,
) -> Array:
    rows, (order, offsets) = sparse.rows, components or ordered_components(sparse)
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
