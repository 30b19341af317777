"""Putting a chain's states in an order along which one sweep carries values far."""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel, lean_kernel
from mdp.linalg.equations import Moves

_LIKELY = 0.1  # A move counts if it has this share of the chance of its state's likeliest.
_HUB = 50  # A hub is entered from this many times as many states as is usual.
_WALKED, _TOUCHED, _PLACED = 1, 2, 3


def upstream(moves: Moves) -> Array:
    """The states, successors first as far as cycles allow.

    Hubs go first, since most cycles pass through them. Then comes any state whose successors are
    all placed, as in Kahn's topological sort, or failing that the one that has waited longest
    since one of them was, as in a breadth-first search.
    """
    n = moves.rows.size
    starts, sources, waiting, likeliest = _predecessors(*moves)
    hubs = np.flatnonzero(np.diff(starts) > _HUB * (1 + sources.size // n))
    first = np.union1d(hubs, np.flatnonzero(waiting == 0))
    order, touched, marks = np.empty(n, np.uint32), np.empty(n, np.uint32), np.zeros(n, np.uint8)
    order[: first.size], marks[first] = first, _PLACED
    _spread(starts, sources, waiting, likeliest, marks, touched, order, first.size)
    return order


@kernel
def _predecessors(
    rows: Array, indptr: Array, successors: Array, probabilities: Array
) -> tuple[Array, Array, Array, Array]:
    """The likely moves by where they lead, how many leave each state, and its likeliest."""
    n = rows.size
    starts, counts = np.zeros(n + 2, np.uint32), np.zeros(n, np.uint32)
    likeliest, bars = np.zeros(n, np.uint32), np.zeros(n)
    for state in range(n):
        if rows[state] >= 0:
            for k in range(indptr[rows[state]], indptr[rows[state] + 1]):
                if successors[k] < n and successors[k] != state and probabilities[k] > bars[state]:
                    likeliest[state], bars[state] = successors[k], probabilities[k]
            bars[state] *= _LIKELY
            for k in range(indptr[rows[state]], indptr[rows[state] + 1]):
                if successors[k] < n and successors[k] != state and probabilities[k] > bars[state]:
                    starts[successors[k] + 2] += 1
                    counts[state] += 1
    for state in range(n):
        starts[state + 2] += starts[state + 1]
    sources = np.zeros(starts[n + 1], np.uint32)
    for state in range(n):
        if rows[state] >= 0:
            for k in range(indptr[rows[state]], indptr[rows[state] + 1]):
                if successors[k] < n and successors[k] != state and probabilities[k] > bars[state]:
                    sources[starts[successors[k] + 1]] = state
                    starts[successors[k] + 1] += 1
    return starts[: n + 1], sources, counts, likeliest


@lean_kernel
def _spread(
    starts: Array,
    sources: Array,
    waiting: Array,
    likeliest: Array,
    marks: Array,
    touched: Array,
    order: Array,
    placed: int,
) -> None:
    oldest = newest = unseen = 0
    for done in range(order.size):
        if done == placed:
            while oldest < newest and marks[touched[oldest]] == _PLACED:
                oldest += 1
            if oldest < newest:
                state = touched[oldest]
            else:  # Nothing leads to what is placed, so follow the flow to a cycle.
                while marks[unseen] == _PLACED:
                    unseen += 1
                state = np.uint32(unseen)
                while marks[state] != _WALKED:
                    marks[state], state = _WALKED, likeliest[state]
            order[placed], marks[state], placed = state, _PLACED, placed + 1
        for k in range(starts[order[done]], starts[order[done] + 1]):
            state = sources[k]
            if marks[state] != _PLACED:
                waiting[state] -= 1
                if waiting[state] == 0:
                    order[placed], marks[state], placed = state, _PLACED, placed + 1
                elif marks[state] != _TOUCHED:
                    touched[newest], marks[state], newest = state, _TOUCHED, newest + 1
