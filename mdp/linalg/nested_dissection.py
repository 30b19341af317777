"""George's nested dissection: an order of elimination that adds few moves to a map-like chain."""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel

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
            high = _search(indptr, neighbours, order[place], fresh - 1, marks, queue, depths, low)
            _search(indptr, neighbours, queue[high - 1], fresh, marks, queue, depths, low)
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
def _search(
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
