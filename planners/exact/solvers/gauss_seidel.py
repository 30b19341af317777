"""Gauss-Seidel sweeps outward from the goal, for models in which value flows one way.

States are renumbered from the most promising outward and start from a pessimistic value, so each
update reads successors that are already good. Only a window of states is swept: it advances a
layer at a time, and leaves behind the states that have stopped moving.
"""

import math

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel, lean_kernel, signed, unsigned
from mdp.linalg.banded import grows_fast
from mdp.linalg.bellman import Rows
from mdp.linalg.portfolio import Forecasts, Pace
from planners.exact.solvers.state import Search
from planners.exact.sparse_model import SparseModel, at_policy

_SETUP_SWEEPS, _WORK_A_STATE = 8, 100
_SWEEPS_A_STEP, _MOST_A_STEP = 5, 100_000_000


def price_of_ordering(search: Search) -> float:
    """What the method usually costs; inf with no goal: no end, and no good state to rest in."""
    sparse, policy = search.sparse, search.policy
    if not search.ends:
        starts, earned = sparse.indptr[policy], sparse.rewards[policy]
        resting = sparse.successors.take(starts, mode="clip") == np.arange(sparse.n_states)
        resting &= sparse.indptr[policy + 1] == starts + 1
        if (
            not resting.any()
            or 2 * np.count_nonzero(earned > earned[resting].max()) > sparse.n_states
        ):
            return math.inf
    setup = _SETUP_SWEEPS * sparse.work + _WORK_A_STATE * sparse.n_states
    price = setup + 2 * sparse.work if sparse.longest_row == 1 else 2 * setup + 24 * sparse.work
    # Where every state is near every other, order matters little and finding it is slow.
    return 4 * price if grows_fast(sparse.indptr[sparse.first], sparse.successors) else price


def ordered_gauss_seidel(search: Search) -> Forecasts:
    """Slide the window over the states, again and more strictly if that was not enough."""
    sparse, n = search.sparse, search.sparse.n_states
    # At discount 1 there is no finite floor, so take that of a very long horizon.
    discount = sparse.discount if sparse.discount < 1 else 1 - 1 / (100 * n)
    greediest = sparse.argmax(np.where(sparse.available, sparse.rewards, -np.inf))
    least = at_policy(sparse.rewards, greediest).min(initial=0.0 if search.ends else np.inf)
    floor = least / (1 - discount)
    order = best_first(sparse, discount, floor)
    rows = _renumber(sparse.rows, sparse.discount, order)
    rows = (*rows, *_neighbourhoods(*rows[:3]))
    search.work += _SETUP_SWEEPS * sparse.work + _WORK_A_STATE * n
    start = search.backup[order] if search.attained else floor
    values = np.where(search.policy[order] >= 0, start, 0.0)

    size = max(1, rows[2].size)
    step, pace, began = min(_SWEEPS_A_STEP * size, _MOST_A_STEP), Pace(search), search.work
    begin, end, strictness = 0, 0, 0.25
    try:
        while True:
            size_guess = max(values[:end].max(initial=0), -values[:end].min(initial=0))
            threshold = strictness * search.enough_among(size_guess)
            begin, end, read, change = _slide(rows, values, threshold, begin, end, step)
            search.work += (read + 1) * sparse.work / size
            if begin == n:
                search.backup[order] = values
                search.improve(attained=True)
                begin, strictness = 0, strictness / 2
                yield search.work - began
            else:
                sliding = (search.work - began) * (n - begin) / (begin + 1)
                shrinking = pace.forecast(change, threshold) if end == n else math.inf
                yield min(sliding, shrinking, 64 * (search.work - began))
    finally:
        if not search.done:
            search.backup[order] = values
            search.improve(attained=True)


def _renumber(rows: Rows, discount: float, order: Array) -> tuple[Array, ...]:
    """The choices in `order`, with the discount and each pair's chance of staying folded in."""
    position = np.zeros(order.size + 1, np.uint32)
    position[order] = np.arange(order.size, dtype=np.uint32)
    # NumPy, unlike Numba, asks for huge pages, which are faster to fill and to read.
    first, indptr, successors, weights, rewards = copy = tuple(map(np.empty_like, rows[:5]))
    size = _copy_in_order(rows, discount, order, position, copy)
    return first, indptr, successors[:size], weights[:size], rewards


@lean_kernel
def _copy_in_order(
    rows: Rows, discount: float, order: Array, position: Array, copy: tuple[Array, ...]
) -> int:
    first, indptr, successors, probabilities, rewards, _ = rows
    to_first, to_indptr, to_successors, weights, to_rewards = copy
    to_first[0] = to_indptr[0] = 0
    n = order.size
    n_pairs = size = unsigned(0)
    for place, state in enumerate(order):
        for pair in range(first[state], first[state + 1]):
            begin, leaving = size, 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                # Every outcome is written, and some are overwritten: that is faster than a branch.
                to_successors[size], weights[size] = position[successors[k]], probabilities[k]
                leaving += probabilities[k] * (successors[k] != state)
                size += unsigned((successors[k] != state) & (successors[k] < n))
            scale = 1 / (1 - discount + discount * leaving)
            if indptr[pair] == indptr[pair + 1] or scale == np.inf:
                size = begin
                continue
            for k in range(begin, size):
                weights[k] *= discount * scale
            to_rewards[n_pairs] = rewards[pair] * scale
            n_pairs += unsigned(1)
            to_indptr[n_pairs] = size
        to_first[place + 1] = n_pairs
    return size


@kernel
def _neighbourhoods(first: Array, indptr: Array, successors: Array) -> tuple[Array, Array]:
    """States before s read none from `ahead[s]` on. Those before `behind[s]` read none from s."""
    n = first.size - 1
    ahead, behind = np.zeros(n + 1, np.uint32), np.full(n + 1, n, np.uint32)
    reach = 0
    for state in range(n):
        last = state
        for k in range(indptr[first[state]], indptr[first[state + 1]]):
            last = max(last, successors[k])
        while reach <= last:
            behind[reach] = state
            reach += 1
        ahead[state + 1] = reach
    return ahead, behind


@lean_kernel
def _slide(
    rows: Rows,
    values: Array,
    threshold: float,
    begin: int,
    end: int,
    allowed: int,
) -> tuple[int, int, int, float]:
    """Sweep and move the window until it is empty or has read the `allowed` number of outcomes."""
    first, indptr, successors, weights, rewards, ahead, behind = rows
    n, work, largest = values.size, 0, 0.0
    while begin < n and work < allowed:
        # A window that leaves nothing behind must grow geometrically, or the work is quadratic.
        end = min(n, max(end + 1 + (end - begin) // 32, ahead[end]))
        moved, largest = end, 0.0
        for state in range(unsigned(begin), unsigned(end)):
            best = -np.inf if first[state] < first[state + 1] else 0.0
            for pair in range(first[state], first[state + 1]):
                q = rewards[pair]
                for k in range(indptr[pair], indptr[pair + 1]):
                    q += weights[k] * values[successors[k]]
                best = max(best, q)
            largest = max(largest, abs(best - values[state]))
            if moved == end and largest > threshold:
                moved = signed(state)
            values[state] = best
        work += signed(indptr[first[end]] - indptr[first[begin]])
        begin = signed(behind[moved])
    return begin, end, work, largest


@lean_kernel
def gauss_seidel_sweep(
    rows: Rows, discount: float, values: Array, order: Array
) -> tuple[float, float]:
    """Back up the states in `order`, in place, as if each pair were kept until it moves on.

    Returns the largest change, and the largest size of a value.
    """
    first, indptr, successors, probabilities, rewards, _ = rows
    change = size = 0.0
    for state in order:
        best = -np.inf
        for pair in range(first[state], first[state + 1]):
            ahead = staying = 0.0
            k, end = unsigned(indptr[pair]), indptr[pair + 1]
            while k < end:
                moving = probabilities[k] * (successors[k] != state)
                staying += probabilities[k] - moving
                ahead += moving * values[successors[k]]
                k += unsigned(1)
            if indptr[pair] < end and discount * staying < 1:
                steps = 1 / (1 - discount * staying)  # Apart, this waits for no value.
                best = max(best, (rewards[pair] + discount * ahead) * steps)
        best = best if best > -np.inf else 0.0
        change, size = max(change, abs(best - values[state])), max(size, abs(best))
        values[state] = best
    return change, size


_WAITING, _SETTLED = -1, -2  # A state's place in the heap, when it is not there.


def best_first(sparse: SparseModel, discount: float, floor: float) -> Array:
    """States by their estimated gain over `floor`, if each move is retried until it succeeds."""
    n, incoming = sparse.n_states, sparse.matrix.tocsc()
    graph = (incoming.indptr.view(f"u{incoming.indptr.itemsize}"), incoming.indices, incoming.data)
    earnings = sparse.rewards - (1 - discount) * floor
    gains = np.zeros(n + 1)
    _gains_of_staying(sparse.rows, earnings, discount, gains)
    gains[n] = -floor
    # The end goes first, whatever it is worth: it is never swept.
    seeds = np.r_[n, np.argsort(-gains[:n], kind="stable")]
    heap, places = np.empty(n + 1, np.uint32), np.full(n + 1, _WAITING, np.int32)
    order = np.empty(n + 1, np.uint32)
    _dijkstra(graph, sparse.pair_states, earnings, discount, gains, seeds, heap, places, order)
    return order[1:]


@lean_kernel
def _gains_of_staying(
    rows: tuple[Array, ...], earnings: Array, discount: float, gains: Array
) -> None:
    """What each state can earn before it moves on."""
    first, indptr, successors, chances = rows[0], rows[1], rows[2], rows[3]
    for state in range(unsigned(first.size - 1)):
        for pair in range(first[state], first[state + 1]):
            if indptr[pair] < indptr[pair + 1]:
                staying = 0.0
                for k in range(indptr[pair], indptr[pair + 1]):
                    staying += chances[k] * (successors[k] == state)
                gains[state] = max(gains[state], earnings[pair] / (1 - discount * staying))


@lean_kernel
def _dijkstra(
    graph: tuple[Array, ...],
    owners: Array,
    earnings: Array,
    discount: float,
    gains: Array,
    seeds: Array,
    heap: Array,
    places: Array,
    order: Array,
) -> None:
    """Fill `order`. The heap holds only the states that a neighbour has raised."""
    indptr, pairs, chances = graph
    seed = size = 0
    for count in range(order.size):
        while places[seeds[seed]] == _SETTLED:
            seed += 1
        state = unsigned(seeds[seed])
        if size and gains[heap[0]] >= gains[state]:
            state, size = unsigned(heap[0]), size - 1
            _pop(heap, places, gains, size)
        order[count], places[state] = state, _SETTLED
        for k in range(indptr[state], indptr[state + 1]):
            pair = unsigned(pairs[k])
            owner = unsigned(owners[pair])
            if places[owner] != _SETTLED:
                moved = discount * chances[k]
                gain = (earnings[pair] + moved * gains[state]) / (1 - discount + moved)
                if gain > gains[owner]:
                    gains[owner] = gain
                    if places[owner] == _WAITING:
                        places[owner], size = size, size + 1
                    _rise(heap, places, gains, owner, signed(places[owner]))


@lean_kernel
def _rise(heap: Array, places: Array, gains: Array, state: int, place: int) -> None:
    """Put `state` at `place` in the heap, or as far above it as its gain takes it."""
    while place > 0:
        parent = heap[unsigned(place - 1 >> 1)]
        if gains[parent] >= gains[state]:
            break
        heap[place], places[parent], place = parent, place, place - 1 >> 1
    heap[place], places[state] = state, place


@lean_kernel
def _pop(heap: Array, places: Array, gains: Array, size: int) -> None:
    """Drop the top of a heap, leaving `size` states: the gap sinks, and the last state fills it."""
    place, child = 0, 1
    while child < size:
        child += gains[heap[unsigned(child + 1)]] > gains[heap[unsigned(child)]]
        if child == size:
            break
        state = heap[unsigned(child)]
        heap[place], places[state], place, child = state, place, child, 2 * child + 1
    _rise(heap, places, gains, unsigned(heap[size]), place)
