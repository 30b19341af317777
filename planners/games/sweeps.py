"""Shapley's value iteration: player 0 takes the highest Q value, and player 1 the lowest."""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.kernels import lean_kernel, signed
from mdp.linalg.bellman import Rows, q_value
from planners.exact.solvers.components import ordered_components
from planners.exact.sparse_model import SparseModel, max_abs

# Sweeps may give up, since strategy iteration can go on from wherever they stop.
_FEWEST_SWEEPS, _MOST_SWEEPS, _OUTCOMES_IN_ALL = 300, 5_000, 1e9
_OUTCOMES_A_CALL = 100_000_000  # Ctrl-C is heard between calls.


def swept_values(sparse: SparseModel, signs: Array) -> Array:
    """Sweep each strongly connected component until it settles, after all that it can reach.

    A game that never repeats a position thus takes one backup a state: backward induction.
    `signs` is 1 where the highest Q value is taken, -1 for the lowest, and 0 at the end.
    """
    most = int(np.clip(_OUTCOMES_IN_ALL / sparse.successors.size, _FEWEST_SWEEPS, _MOST_SWEEPS))
    return _sweep(sparse, signs, most, 0.0)


def most_steps(sparse: SparseModel) -> float:
    """A bound on the expected discounted length of a game, however it is played; inf if unproved.

    If every move lowers some lengths by d or more on average, none is truly above theirs / d.
    """
    if sparse.discount < 1:
        return sparse.horizon
    counting = replace(sparse, rewards=frozen(np.ones(sparse.rewards.size)), reward_error=0.0)
    lengths = _sweep(counting, frozen(sparse.nonterminal, float), _FEWEST_SWEEPS, 0.1)
    falls = lengths[sparse.pair_states] - sparse.matrix @ np.append(lengths, 0.0)
    least = falls[sparse.available].min() - 2 * counting.rounding_error(lengths.max())
    return float(lengths.max() / least) if least > 0 else np.inf


def swept_bound(sparse: SparseModel, values: Array, backups: list[Array], steps: float) -> float:
    """How far `values` can be from the fixed point of any of these backups of them."""
    if steps == np.inf:
        return np.inf
    residual = max(float(np.abs(backup - values).max()) for backup in backups)
    return steps * (residual + 2 * sparse.rounding_error(max_abs(values) + max_abs(sparse.rewards)))


def _sweep(sparse: SparseModel, signs: Array, most: int, enough: float) -> Array:
    rows = sparse.rows
    order, bounds = ordered_components(sparse)
    values, place = np.zeros(sparse.n_states + 1), (0, 0)
    while place[0] < bounds.size - 1:
        place = _settle(rows, sparse.discount, signs, values, order, bounds, most, enough, *place)
    return values[:-1]


@lean_kernel
def _settle(
    rows: Rows,
    discount: float,
    signs: Array,
    values: Array,
    order: Array,
    bounds: Array,
    most: int,
    enough: float,
    component: int,
    sweeps: int,
) -> tuple[int, int]:
    """Go on from a component that has had so many sweeps, and return the place reached."""
    first, indptr, successors = rows[0], rows[1], rows[2]
    work = 0
    while component < bounds.size - 1 and work < _OUTCOMES_A_CALL:
        change, size, cyclic = 0.0, 0.0, bounds[component + 1] - bounds[component] > 1
        for place in range(bounds[component], bounds[component + 1]):
            state, best = order[place], -np.inf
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
        if not cyclic or change <= max(enough, 4 * UNIT_ROUNDOFF * size) or sweeps == most:
            component, sweeps = component + 1, 0
    return component, sweeps
