"""Forward searches of the graph that a set of pairs makes, with no copy of it."""

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import lean_kernel, signed, unsigned
from planners.exact.sparse_model import SparseModel
from planners.exact.sweeps import Rows


def strong_components(
    choices: SparseModel, pairs: Array, to_end: bool = False
) -> tuple[Array, Array]:
    """Each state's component, numbered from 1, and the states with successors first.

    With `to_end`, component 0 holds all that have a path to the end. One way there is enough, so
    most outcomes are then never read.
    """
    labels, low = np.full(choices.n + 1, -1, np.int32), np.zeros(choices.n + 1, np.int32)
    labels[-1] = 0
    order, stack = np.empty((2, choices.n), np.uint32)
    path = np.empty((choices.n, 4), np.uint32)
    if to_end:
        _spread_the_end(choices.rows, frozen(pairs), labels)
    if not to_end or (labels[:-1][choices.live] < 0).any():
        _tarjan(choices.rows, frozen(pairs), to_end, labels, low, order, stack, path)
    return labels[:-1], order


def within(choices: SparseModel, pairs: Array, groups: Array) -> Array:
    """Those of `pairs` whose outcomes are all in their state's group."""
    kept, nodes = pairs.copy(), np.append(groups, -1).astype(np.int32)
    choices.sweep(_keep_within, choices.rows, nodes, kept)
    return kept


@lean_kernel
def _keep_within(rows: Rows, groups: Array, pairs: Array, begin: int, end: int) -> None:
    first, indptr, successors = rows[0], rows[1], rows[2]
    for state in range(unsigned(begin), unsigned(end)):
        for pair in range(first[state], first[state + 1]):
            if pairs[pair]:
                for k in range(indptr[pair], indptr[pair + 1]):
                    if groups[successors[k]] != groups[state]:
                        pairs[pair] = False
                        break


@lean_kernel
def _spread_the_end(rows: Rows, pairs: Array, labels: Array) -> None:
    """Sweep down the states and back up, which is quick and often leaves little to search."""
    first, indptr, successors, n = rows[0], rows[1], rows[2], labels.size - 1
    for step in range(2 * n):
        state = unsigned(n - 1 - step if step < n else step - n)
        if labels[state] < 0:
            for pair in range(first[state], first[state + 1]):
                if pairs[pair] and labels[state] < 0:
                    for k in range(indptr[pair], indptr[pair + 1]):
                        labels[state] = max(labels[state], labels[successors[k]])


@lean_kernel
def _tarjan(
    rows: Rows,
    pairs: Array,
    to_end: bool,
    labels: Array,
    low: Array,
    order: Array,
    stack: Array,
    path: Array,
) -> None:
    """Tarjan's search. A row of `path` is a state, its next pair and outcome, and its number."""
    first, indptr, successors = rows[0], rows[1], rows[2]
    met = count = finished = 0
    for root in range(order.size):
        depth = height = 0
        new = root if labels[root] < 0 else -1
        while new >= 0 or depth > 0:
            if new >= 0:
                met += 1
                low[new], stack[height], path[depth, 0], path[depth, 3] = met, new, new, met
                path[depth, 1], path[depth, 2] = first[new], indptr[first[new]]
                depth, height, new = depth + 1, height + 1, -1
            state, ended = path[depth - 1, 0], False
            pair, k = signed(path[depth - 1, 1]), signed(path[depth - 1, 2])
            while pair < first[state + 1] and new < 0 and not ended:
                if k == indptr[pair + 1] or not pairs[pair]:
                    pair += 1
                    k = signed(indptr[pair])
                elif labels[successors[k]] >= 0:
                    ended, k = to_end and labels[successors[k]] == 0, k + 1
                elif low[successors[k]] == 0:
                    new = signed(successors[k])  # This outcome is read again on the way back.
                else:
                    low[state], k = min(low[state], low[successors[k]]), k + 1
            if new >= 0:
                path[depth - 1, 1], path[depth - 1, 2] = pair, k
            elif ended:  # Every state on the stack has a path to this one.
                for place in range(height):
                    labels[stack[place]] = 0
                depth = 0
            else:
                order[finished], finished, depth = state, finished + 1, depth - 1
                if low[state] == path[depth, 3]:
                    count += 1
                    while labels[state] < 0:
                        height -= 1
                        labels[stack[height]] = count
