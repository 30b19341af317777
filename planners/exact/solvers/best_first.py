"""Ordering states from the most promising outward, by Dijkstra's method on estimated values."""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, signed, unsigned
from planners.exact.sparse_model import SparseModel

_WAITING, _SETTLED = -1, -2  # A state's place in the heap, when it is not there.


def best_first(choices: SparseModel, discount: float, floor: float) -> Array:
    """States by their estimated gain over `floor`, if each move is retried until it succeeds."""
    n, incoming = choices.n, choices.matrix.tocsc()
    graph = (incoming.indptr.view(f"u{incoming.indptr.itemsize}"), incoming.indices, incoming.data)
    earnings = choices.rewards - (1 - discount) * floor
    gains = np.zeros(n + 1)
    _gains_of_staying(choices.rows, earnings, discount, gains)
    gains[n] = -floor
    # The end goes first, whatever it is worth: it is never swept.
    seeds = np.r_[n, np.argsort(-gains[:n], kind="stable")]
    heap, places = np.empty(n + 1, np.uint32), np.full(n + 1, _WAITING, np.int32)
    order = np.empty(n + 1, np.uint32)
    _dijkstra(graph, choices.owners, earnings, discount, gains, seeds, heap, places, order)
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
