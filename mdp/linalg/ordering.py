"""Orderings of a chain's states: successors first for ILU, nested dissection for elimination."""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel, lean_kernel
from mdp.linalg.equations import ChainRows

# A transition is ignored if it is below this fraction of its state's most probable one.
_SIGNIFICANT = 0.1
_HUB_DEGREE = 50  # A hub has this many times the mean number of predecessors.
# Marks of a state: on the walk in search of a cycle; has a placed successor; placed.
_WALKED, _TOUCHED, _PLACED = 1, 2, 3

_LEAF_STATES = 6  # Nested dissection does not split a part this small.
_MAX_IMBALANCE = 0.8  # Neither side of a separator may have more than this fraction of the nodes.
_REMOVED = -1  # The mark of a hub, or of a node in a separator.


def successors_first_order(chain: ChainRows) -> Array:
    """The states, successors first as far as cycles allow, so one sweep propagates values far.

    Hubs go first, since most cycles pass through them. Next is any state whose successors are all
    placed, as in Kahn's topological sort. If there is none, it is the state that has had a placed
    successor for longest, as in a breadth-first search.
    """
    n = chain.rows.size
    starts, sources, unplaced_successors, most_probable = _predecessors(*chain)
    hubs = np.diff(starts) > _HUB_DEGREE * (1 + sources.size // n)
    first = np.flatnonzero(hubs | (unplaced_successors == 0))
    order, touched, marks = np.empty(n, np.uint32), np.empty(n, np.uint32), np.zeros(n, np.uint8)
    order[: first.size], marks[first] = first, _PLACED
    _place_states(
        starts, sources, unplaced_successors, most_probable, marks, touched, order, first.size
    )
    return order


@inner_kernel
def _is_edge(state: int, successor: int, n: int, probability: float, threshold: float) -> bool:
    """Whether a transition leads to another of the n states, with more than this probability."""
    return successor < n and successor != state and probability > threshold


@kernel
def _predecessors(
    rows: Array, indptr: Array, successors: Array, probabilities: Array
) -> tuple[Array, Array, Array, Array]:
    """The significant transitions, as CSR lists of predecessors.

    Also returns each state's number of significant successors, and its most probable one.
    """
    n = rows.size
    starts, counts = np.zeros(n + 2, np.uint32), np.zeros(n, np.uint32)
    most_probable, thresholds = np.zeros(n, np.uint32), np.zeros(n)
    for state in range(n):
        if rows[state] >= 0:
            for k in range(indptr[rows[state]], indptr[rows[state] + 1]):
                if _is_edge(state, successors[k], n, probabilities[k], thresholds[state]):
                    most_probable[state], thresholds[state] = successors[k], probabilities[k]
            thresholds[state] *= _SIGNIFICANT
            for k in range(indptr[rows[state]], indptr[rows[state] + 1]):
                if _is_edge(state, successors[k], n, probabilities[k], thresholds[state]):
                    starts[successors[k] + 2] += 1
                    counts[state] += 1
    for state in range(n):
        starts[state + 2] += starts[state + 1]
    sources = np.zeros(starts[n + 1], np.uint32)
    for state in range(n):
        if rows[state] >= 0:
            for k in range(indptr[rows[state]], indptr[rows[state] + 1]):
                if _is_edge(state, successors[k], n, probabilities[k], thresholds[state]):
                    sources[starts[successors[k] + 1]] = state
                    starts[successors[k] + 1] += 1
    return starts[: n + 1], sources, counts, most_probable


@lean_kernel
def _place_states(
    starts: Array,
    sources: Array,
    unplaced_successors: Array,
    most_probable: Array,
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
            # No state leads to a placed one, so follow the most probable transitions to a cycle.
            else:
                while marks[unseen] == _PLACED:
                    unseen += 1
                state = np.uint32(unseen)
                while marks[state] != _WALKED:
                    marks[state], state = _WALKED, most_probable[state]
            order[placed], marks[state], placed = state, _PLACED, placed + 1
        for k in range(starts[order[done]], starts[order[done] + 1]):
            state = sources[k]
            if marks[state] != _PLACED:
                unplaced_successors[state] -= 1
                if unplaced_successors[state] == 0:
                    order[placed], marks[state], placed = state, _PLACED, placed + 1
                elif marks[state] != _TOUCHED:
                    touched[newest], marks[state], newest = state, _TOUCHED, newest + 1


def nested_dissection_order(indptr: Array, neighbours: Array, max_separator: int) -> Array | None:
    """The nodes of an undirected graph, each separator after the parts that it separates.

    This is nested dissection (George, 1973) with separators from breadth-first level sets, which
    keeps the fill-in small on grid-like graphs. Trees go first, from their leaves, which causes no
    fill-in, and nodes of very high degree go last. Returns None if a separator has more than
    `max_separator` nodes.
    """
    n, degrees = indptr.size - 1, np.diff(indptr)
    marks, queue, depths = np.zeros((3, n), np.int64)
    leaves = queue[: _peel_leaves(indptr, neighbours, marks, queue, depths)]
    hubs = np.flatnonzero((degrees > 10 * max(degrees.mean(), n**0.25)) & (marks == 0))
    marks[hubs] = _REMOVED
    order, parts = np.r_[leaves, np.flatnonzero(marks == 0), hubs], np.zeros((n + 1, 2), np.int64)
    parts[0] = leaves.size, n - hubs.size
    found = _dissect(
        indptr, neighbours, max_separator - hubs.size, order, parts, marks, queue, depths
    )
    return order if found else None


@lean_kernel
def _peel_leaves(
    indptr: Array, neighbours: Array, marks: Array, queue: Array, degrees: Array
) -> int:
    """Repeatedly remove the nodes with at most one neighbour. Returns how many are in `queue`."""
    head = tail = 0
    for node in range(marks.size):
        for k in range(indptr[node], indptr[node + 1]):
            degrees[node] += neighbours[k] != node
        if degrees[node] <= 1:
            queue[tail], marks[node], tail = node, _REMOVED, tail + 1
    while head < tail:
        for k in range(indptr[queue[head]], indptr[queue[head] + 1]):
            node = neighbours[k]
            degrees[node] -= 1
            if degrees[node] == 1 and marks[node] != _REMOVED:
                queue[tail], marks[node], tail = node, _REMOVED, tail + 1
        head += 1
    return tail


@lean_kernel
def _dissect(
    indptr: Array,
    neighbours: Array,
    max_separator: int,
    order: Array,
    parts: Array,
    marks: Array,
    queue: Array,
    depths: Array,
) -> bool:
    """Split the ranges of `order` on the stack `parts`. The nodes of a range share a mark."""
    n_parts, new_mark = 1, 0
    while n_parts and max_separator >= 0:
        n_parts -= 1
        begin, end = parts[n_parts, 0], parts[n_parts, 1]
        if end - begin <= _LEAF_STATES:
            continue
        # In each connected component, one search finds a peripheral node, and a second search from
        # that node gives the level sets.
        mark, low = marks[order[begin]], begin
        for place in range(begin, end):
            if marks[order[place]] != mark:
                continue
            new_mark += 2
            high = _breadth_first_search(
                indptr, neighbours, order[place], new_mark - 1, marks, queue, depths, low
            )
            _breadth_first_search(
                indptr, neighbours, queue[high - 1], new_mark, marks, queue, depths, low
            )
            left, right = _best_separator(depths, low, high)
            if right - left > max_separator:
                return False
            for k in range(left, right):
                marks[queue[k]] = _REMOVED
            for k in range(right - left):  # The separator goes last.
                near, far = right - 1 - k, high - 1 - k
                queue[near], queue[far] = queue[far], queue[near]
            parts[n_parts, 0], parts[n_parts, 1] = low, high - (right - left)
            n_parts, low = n_parts + 1, high
        for place in range(begin, end):
            order[place] = queue[place]
    return max_separator >= 0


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
    """Visit the nodes marked like `root`, appending to `queue` at `head`. Returns its end."""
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
def _best_separator(depths: Array, low: int, high: int) -> tuple[int, int]:
    """The range of the level set that is smallest relative to the product of its two sides."""
    best, best_cost, left = (low, high), np.inf, low
    for right in range(low + 1, high + 1):
        if right == high or depths[right] != depths[left]:
            cost = (right - left) / ((left - low + 1) * (high - right + 1))
            if cost < best_cost and max(left - low, high - right) <= _MAX_IMBALANCE * (high - low):
                best, best_cost = (left, right), cost
            left = right
    return best
