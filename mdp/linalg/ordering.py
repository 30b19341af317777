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


_FEW_STATES = 6
_DONE = -1


def dissection_order(indptr: Array, neighbours: Array, widest: int) -> Array | None:
    """The nodes of an undirected graph, each separator after the parts that it keeps apart.

    Returns None if some separator has more than `widest` nodes.
    """
    n, degrees = indptr.size - 1, np.diff(indptr)
    hubs = degrees > 10 * max(degrees.mean(), n**0.25)
    order, inner = np.argsort(hubs, kind="stable"), n - int(hubs.sum())
    marks, queue, depths = np.where(hubs, _DONE, 0), np.empty(n, np.int64), np.empty(n, np.int64)
    parts = np.zeros((n + 1, 2), np.int64)
    parts[0, 1] = inner
    found = _dissect(indptr, neighbours, widest - (n - inner), order, parts, marks, queue, depths)
    return order if found else None


@lean_kernel
def _dissect(
    indptr: Array,
    neighbours: Array,
    widest: int,
    order: Array,
    parts: Array,
    marks: Array,
    queue: Array,
    depths: Array,
) -> bool:
    """Split ranges of `order`, which wait in `parts`. The nodes of a range share a mark."""
    waiting, fresh = 1, 0
    while waiting and widest >= 0:
        waiting -= 1
        begin, end = parts[waiting, 0], parts[waiting, 1]
        if end - begin <= _FEW_STATES:
            continue
        # A first search from each piece's first node finds the piece, and a far end of it.
        mark, low = marks[order[begin]], begin
        for place in range(begin, end):
            if marks[order[place]] != mark:
                continue
            fresh += 2
            high = _breadth_first_search(
                indptr, neighbours, order[place], fresh - 1, marks, queue, depths, low
            )
            _breadth_first_search(
                indptr, neighbours, queue[high - 1], fresh, marks, queue, depths, low
            )
            left, right = _thinnest_layer(depths, low, high)
            if right - left > widest:
                return False
            for k in range(left, right):
                marks[queue[k]] = _DONE
            for k in range(right - left):  # The separator goes last.
                near, far = right - 1 - k, high - 1 - k
                queue[near], queue[far] = queue[far], queue[near]
            parts[waiting, 0], parts[waiting, 1] = low, high - (right - left)
            waiting, low = waiting + 1, high
        for place in range(begin, end):
            order[place] = queue[place]
    return widest >= 0


@lean_kernel
def _breadth_first_search(
    indptr: Array,
    neighbours: Array,
    root: int,
    new: int,
    marks: Array,
    queue: Array,
    depths: Array,
    head: int,
) -> int:
    """Breadth first through the nodes marked like `root`, into `queue` from `head` on."""
    old, tail = marks[root], head + 1
    queue[head], depths[head], marks[root] = root, 0, new
    while head < tail:
        for k in range(indptr[queue[head]], indptr[queue[head] + 1]):
            if marks[neighbours[k]] == old:
                queue[tail], depths[tail] = neighbours[k], depths[head] + 1
                marks[neighbours[k]], tail = new, tail + 1
        head += 1
    return tail


@lean_kernel
def _thinnest_layer(depths: Array, low: int, high: int) -> tuple[int, int]:
    """The range of the layer that is smallest beside its two sides, neither of them too large."""
    best, least, left = (low, high), np.inf, low
    for right in range(low + 1, high + 1):
        if right == high or depths[right] != depths[left]:
            cost = (right - left) / ((left - low + 1) * (high - right + 1))
            if cost < least and max(left - low, high - right) <= 0.8 * (high - low):
                best, least = (left, right), cost
            left = right
    return best
