"""Gauss-Seidel sweeps outward from the goal, for models in which value flows one way.

States are renumbered from the most promising outward and start from a pessimistic value, so each
update reads successors that are already good. Only a window of states is swept: it advances a
layer at a time, and leaves behind the states that have stopped moving.
"""

import heapq

import numpy as np

from mdp.kernels import kernel, lean_kernel, signed, unsigned
from mdp.outcomes import Array
from planners.exact.choices import Choices, taken
from planners.exact.fast.search import Search
from planners.exact.sweeps import Rows

_SWEEPS_A_RUN, _MOST_RUNS = 40, 10
_OUTCOMES_A_CALL = 100_000_000


class OrderedSweeps:
    """A renumbered copy of a search's choices, and the sweeps over it."""

    def __init__(self, search: Search) -> None:
        self._search, choices = search, search.choices
        # At discount 1 there is no finite floor, so take that of a very long horizon.
        discount = choices.discount if choices.discount < 1 else 1 - 1 / (100 * choices.n)
        greediest = choices.best(np.where(choices.offered, choices.rewards, -np.inf))
        least = taken(choices.rewards, greediest).min(initial=0.0 if search.ends else np.inf)
        self._floor = least / (1 - discount)
        self._order = _best_first(choices, discount, self._floor)
        rows = _renumber(choices.rows, choices.discount, self._order)
        self._rows = (*rows, *_neighbourhoods(*rows[:3]))

    def from_the_floor(self) -> None:
        """Sweep until the search is done, or the pace shows that it will not be soon."""
        search, n = self._search, self._order.size
        values = np.where(search.policy[self._order] >= 0, self._floor, 0.0)
        (begin, end), spread, strictness = (0, 0), np.inf, 0.25
        for runs_left in reversed(range(_MOST_RUNS)):
            began, before = begin, spread
            begin, end = self._run(values, begin, end, search.enough * strictness)
            spread = search.spread if end == n else np.inf
            if search.done:
                return
            if begin == n:
                begin, strictness = 0, strictness / 2
            elif (
                before < np.inf
                and (begin - began) * runs_left < n - begin
                and spread * min(1.0, spread / before) ** runs_left > search.enough
            ):
                return

    def spread_news(self) -> None:
        """Carry improvements far in a few sweeps, starting from a policy's backed-up values."""
        search = self._search
        self._run(search.backup[self._order], 0, 0, search.enough / 4)

    def _run(self, values: Array, begin: int, end: int, threshold: float) -> tuple[int, int]:
        size = max(1, self._rows[2].size)
        budget = _SWEEPS_A_RUN * size
        while budget > 0 and begin < values.size:
            allowed = min(budget, _OUTCOMES_A_CALL)
            begin, end, work = _slide(self._rows, values, threshold, begin, end, allowed)
            budget -= work
        self._search.backup[self._order] = values
        self._search.improve()
        return begin, end


def _best_first(choices: Choices, discount: float, floor: float) -> Array:
    incoming = choices.matrix.tocsc()
    edges = (incoming.indptr, incoming.indices, incoming.data)
    return _dijkstra(*edges, choices.owners, choices.rewards, choices.offered, discount, floor)


@kernel
def _dijkstra(
    indptr: Array,
    pairs: Array,
    chances: Array,
    owners: Array,
    rewards: Array,
    offered: Array,
    discount: float,
    floor: float,
) -> Array:
    """States by their estimated gain over `floor`, if each move is retried until it succeeds."""
    n = indptr.size - 2
    gains = np.zeros(n + 1)
    for pair in range(owners.size):
        if offered[pair]:
            gains[owners[pair]] = max(gains[owners[pair]], rewards[pair] - (1 - discount) * floor)
    gains[n] = -floor
    for state in range(n):
        for k in range(indptr[state], indptr[state + 1]):
            if owners[pairs[k]] == state:
                gain = (rewards[pairs[k]] - (1 - discount) * floor) / (1 - discount * chances[k])
                gains[state] = max(gains[state], gain)

    seeds = np.argsort(-gains, kind="mergesort")
    order, settled = np.empty(n, np.uint32), np.zeros(n + 1, np.bool_)
    heap = [(-np.inf, n)]  # The end goes first, whatever it is worth: it is never swept.
    count = seed = 0
    while count < n:
        while settled[seeds[seed]]:
            seed += 1
        state = seeds[seed]
        if heap and -heap[0][0] >= gains[state]:
            state = heapq.heappop(heap)[1]
            if settled[state]:
                continue
        settled[state] = True
        if state < n:
            order[count] = state
            count += 1
        for k in range(indptr[state], indptr[state + 1]):
            owner = owners[pairs[k]]
            if not settled[owner]:
                moved = discount * chances[k]
                earned = rewards[pairs[k]] - (1 - discount) * floor
                gain = (earned + moved * gains[state]) / (1 - discount + moved)
                if gain > gains[owner]:
                    gains[owner] = gain
                    heapq.heappush(heap, (-gain, signed(owner)))
    return order


@kernel
def _renumber(rows: Rows, discount: float, order: Array) -> tuple[Array, ...]:
    """The choices in `order`, with the discount and each pair's chance of staying folded in."""
    first, indptr, successors, probabilities, rewards, _ = rows
    n = order.size
    position = np.empty(n, np.uint32)
    for place in range(n):
        position[order[place]] = place
    to_first, to_indptr = np.zeros(n + 1, np.uint32), np.zeros(rewards.size + 1, np.uint32)
    to_successors, weights = np.empty(successors.size, np.uint32), np.empty(successors.size)
    to_rewards = np.empty(rewards.size)
    n_pairs = size = 0
    for place, state in enumerate(order):
        for pair in range(first[state], first[state + 1]):
            leaving = 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                leaving += probabilities[k] * (successors[k] != state)
            scale = 1 / (1 - discount + discount * leaving)
            if indptr[pair] == indptr[pair + 1] or scale == np.inf:
                continue
            for k in range(indptr[pair], indptr[pair + 1]):
                if successors[k] != state and successors[k] < n:
                    to_successors[size] = position[successors[k]]
                    weights[size] = discount * probabilities[k] * scale
                    size += 1
            to_rewards[n_pairs] = rewards[pair] * scale
            n_pairs += 1
            to_indptr[n_pairs] = size
        to_first[place + 1] = n_pairs
    return to_first, to_indptr, to_successors[:size], weights[:size], to_rewards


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
) -> tuple[int, int, int]:
    """Sweep and move the window until it is empty or has read the `allowed` number of outcomes."""
    first, indptr, successors, weights, rewards, ahead, behind = rows
    n, work = values.size, 0
    while begin < n and work < allowed:
        # A window that leaves nothing behind must grow geometrically, or the work is quadratic.
        end = min(n, max(end + 1 + (end - begin) // 32, ahead[end]))
        moved = end
        for state in range(unsigned(begin), unsigned(end)):
            best = -np.inf if first[state] < first[state + 1] else 0.0
            for pair in range(first[state], first[state + 1]):
                q = rewards[pair]
                for k in range(indptr[pair], indptr[pair + 1]):
                    q += weights[k] * values[successors[k]]
                best = max(best, q)
            if moved == end and abs(best - values[state]) > threshold:
                moved = signed(state)
            values[state] = best
        work += signed(indptr[first[end]] - indptr[first[begin]])
        begin = signed(behind[moved])
    return begin, end, work
