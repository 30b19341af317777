"""Comparing actions to within the rounding of the numbers that they involve, and no more.

A width taken from the largest value of all would let one huge penalty tie everything else.
"""

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.kernels import lean_kernel, unsigned
from planners.exact.sparse_model import SparseModel, magnitude, taken
from planners.exact.sweeps import Rows

_DECISIVE = 1e-6


def greedy_pairs(
    choices: SparseModel, values: Array, current: Array | None = None, q: Array | None = None
) -> Array:
    """The greedy pairs. Ties, up to rounding, keep the `current` one, then take the first."""
    policy = np.full(choices.n, -1, np.int32) if current is None else current.astype(np.int32)
    q = choices.action_values(values) if q is None else q
    widest = 2 * choices.rounding(magnitude(values))
    state = (q, np.append(values, 0.0), policy, 2 * unit(choices), widest)
    choices.sweep(_choose, choices.rows, *state)
    return policy


def unit(choices: SparseModel) -> float:
    """A bound on the error of one backup, as a share of the size of its terms."""
    return choices.row_error + (choices.longest_row + 4) * UNIT_ROUNDOFF


def roundings(choices: SparseModel, values: Array) -> Array:
    """For each pair, a bound on the rounding of its Q value. Infinite values do not count."""
    sizes = np.append(np.where(np.isfinite(values), np.abs(values), 0.0), 0.0)
    return unit(choices) * (np.abs(choices.rewards) + choices.discount * (choices.matrix @ sizes))


def sizes_around(choices: SparseModel, values: Array, policy: Array) -> Array:
    """The size of the terms that make up each state's value, which may cancel."""
    return taken(roundings(choices, values), policy) / unit(choices)


def advantages(choices: SparseModel, rewards: Array, values: Array) -> tuple[Array, Array]:
    """Each pair's Q value less its state's value, and a bound on the rounding of that.

    It is found from differences of values, so its rounding is in proportion to those and not to
    the values. That reads each pair's probabilities as summing to exactly 1.
    """
    out, sizes = np.zeros((2, rewards.size))
    state = (choices.discount, frozen(rewards), np.append(values, 0.0), out, sizes)
    choices.sweep(_advantages, choices.rows, *state)
    return out, unit(choices) * sizes


def decisive(choices: SparseModel, values: Array) -> Array:
    """The pairs that move the value. A policy of ties that do cannot dawdle for ever."""
    values = np.where(np.isfinite(values), values, 0.0)
    moved = advantages(choices, choices.rewards, values)[1] / unit(choices)
    return moved > _DECISIVE * np.abs(values[choices.owners])


@lean_kernel
def _choose(
    rows: Rows,
    q: Array,
    values: Array,
    policy: Array,
    share: float,
    widest: float,
    begin: int,
    end: int,
) -> None:
    first, indptr, successors, probabilities, rewards = rows[0], rows[1], rows[2], rows[3], rows[4]
    for state in range(unsigned(begin), unsigned(end)):
        best, second, top = -np.inf, -np.inf, first[state]
        for pair in range(first[state], first[state + 1]):
            if q[pair] > best:
                best, second, top = q[pair], best, pair
            elif second < q[pair] < best:
                second = q[pair]
        wide = widest + share * abs(best)
        if best > second >= best - wide:  # Only a close call is worth reading the outcomes for.
            size = abs(rewards[top])
            for k in range(indptr[top], indptr[top + 1]):
                size += probabilities[k] * abs(values[successors[k]])
            best -= min(wide, share * size)
        if policy[state] < 0 or q[policy[state]] < best:
            for pair in range(first[state], first[state + 1]):
                if q[pair] >= best and indptr[pair] < indptr[pair + 1]:
                    policy[state] = pair
                    break


@lean_kernel
def _advantages(
    rows: Rows,
    discount: float,
    rewards: Array,
    values: Array,
    out: Array,
    sizes: Array,
    begin: int,
    end: int,
) -> None:
    first, indptr, successors, probabilities = rows[0], rows[1], rows[2], rows[3]
    for state in range(unsigned(begin), unsigned(end)):
        decay = (1 - discount) * values[state]
        for pair in range(first[state], first[state + 1]):
            change = size = 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                term = probabilities[k] * (values[successors[k]] - values[state])
                change, size = change + term, size + abs(term)
            out[pair] = rewards[pair] + discount * change - decay
            sizes[pair] = abs(rewards[pair]) + discount * size + abs(decay)
