"""Gauss-Seidel sweeps outward from the goal, for models in which value flows one way.

States are renumbered from the most promising outward and start from a pessimistic value, so each
update reads successors that are already good. Only a window of states is swept: it advances a
layer at a time, and leaves behind the states that have stopped moving.
"""

import numpy as np

from mdp.kernels import kernel, lean_kernel, signed, unsigned
from mdp.outcomes import Array
from planners.exact.choices import taken
from planners.exact.fast.best_first import best_first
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
        self._order = best_first(choices, discount, self._floor)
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
