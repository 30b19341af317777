"""Solving the strongly connected components in order, each after all that it can reach.

A state on no cycle then takes one backup. Small components that mix fast take a few sweeps, and
the others become problems of their own, in which leaving pays the value of where one lands.
"""

import math
from collections.abc import Callable

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.bellman import Rows, expected_value
from mdp.linalg.portfolio import Forecasts
from planners.exact.solvers.gauss_seidel import gauss_seidel_sweep
from planners.exact.solvers.state import Search
from planners.exact.sparse_model import OUTSIDE, SparseModel, SparseSolution, among, max_abs

_GIANT = 0.75  # With this share of the states in one component, there is too little to gain.
_BATCH = 30_000  # Outcomes. A smaller problem would cost more to set up than to solve.
_LARGE, _OUTCOMES_A_CALL = 1_000_000, 5_000_000
_SLOW_RATE, _FIRST_SWEEPS = 0.7, 4
_FINISHED = 2**32 - 1


class ComponentsInOrder:
    """The method. `finish` solves the problems that sweeps do not settle."""

    def __init__(self, search: Search, finish: Callable[[Search], object]) -> None:
        self._search, self._finish = search, finish

    def appraise(self) -> float:
        """Find the components. If they divide the model well, nothing else is cheaper."""
        sparse = self._search.sparse
        order, bounds = ordered_components(sparse)
        self._search.work += 2 * sparse.work
        if np.diff(bounds).max() > _GIANT * sparse.n_states:
            return math.inf
        outcomes = np.r_[0, np.cumsum(np.diff(sparse.indptr[sparse.first])[order])]
        self._plan = order, bounds, outcomes[bounds]
        return sparse.work

    def steps(self) -> Forecasts:
        """Only one: on each component it does what the other methods would do on them all."""
        search, sparse, values = self._search, self._search.sparse, self._search.backup
        order, bounds, outcomes = self._plan
        done, places = 0, np.full(sparse.n_states + 1, OUTSIDE, np.uint32)
        while done < bounds.size - 1:
            state = (values, *self._plan, search.enough / 4)
            done, stuck = _settle(sparse.rows, sparse.discount, *state, done)
            if stuck and self._settles_apart(done, places):
                done += 1
            elif stuck:
                last = min(np.searchsorted(outcomes, outcomes[done] + _BATCH), bounds.size - 1)
                states = np.sort(order[bounds[done] : bounds[last]])
                part = search.part(*among(sparse, states, values, places))
                self._finish(part)
                values[states], done = part.values(), int(last)
                search.work += part.work
        search.improve(attained=True)
        yield math.inf

    def _settles_apart(self, component: int, places: Array) -> bool:
        """Sweep a component of middling size on a copy, which is read in sequence."""
        search, (order, bounds, outcomes) = self._search, self._plan
        if not _BATCH < outcomes[component + 1] - outcomes[component] <= _LARGE:
            return False
        states = order[bounds[component] : bounds[component + 1]]
        part = among(search.sparse, states, search.backup, places)[0]
        values, in_turn = (
            np.append(search.backup[states], 0.0),
            np.arange(part.n_states, dtype=np.uint32),
        )
        settled = _sweep(part.rows, part.discount, values, in_turn, search.enough / 4)
        search.backup[states] = values[:-1]
        return settled


def ordered_components(sparse: SparseModel) -> tuple[Array, Array]:
    """The states, successors first, and where each component begins and ends among them."""
    n = sparse.n_states
    order, bounds, lowest = np.empty(n, np.uint32), *np.zeros((2, n + 1), np.uint32)
    lowest[n] = _FINISHED
    graph = sparse.indptr[sparse.first], sparse.successors
    count = _tarjan(*graph, lowest, np.empty((n, 3), np.uint32), order, bounds)
    return order, bounds[: count + 1]


@lean_kernel
def _tarjan(
    indptr: Array, successors: Array, lowest: Array, path: Array, order: Array, bounds: Array
) -> int:
    """Depth-first search, noting for each state the earliest visit that it can get back to.

    States whose component is still open wait at the far end of `order`.
    """
    n = order.size
    visits = count = placed = 0
    waiting = n
    for root in range(n):
        if lowest[root]:
            continue
        visits, depth = visits + 1, 0
        path[0, 0], path[0, 1], path[0, 2], lowest[root] = root, indptr[root], visits, visits
        while depth >= 0:
            state, k = path[depth, 0], unsigned(path[depth, 1])
            least, end = lowest[state], indptr[state + 1]
            while k < end and lowest[successors[k]]:
                least, k = min(least, lowest[successors[k]]), k + unsigned(1)
            lowest[state] = least
            if k < end:
                path[depth, 1], ahead = k, successors[k]
                visits, depth = visits + 1, depth + 1
                path[depth, 0], path[depth, 1] = ahead, indptr[ahead]
                path[depth, 2] = lowest[ahead] = visits
                continue
            if least < path[depth, 2]:
                waiting -= 1
                order[waiting] = state
            else:
                last = waiting
                while last < n and lowest[order[last]] >= least:
                    last += 1
                for i in range((last - waiting) // 2):  # Those that finished first go first.
                    near, far = waiting + i, last - 1 - i
                    order[near], order[far] = order[far], order[near]
                for i in range(waiting, last):
                    order[placed], lowest[order[i]], placed = order[i], _FINISHED, placed + 1
                order[placed], lowest[state], waiting = state, _FINISHED, last
                count, placed = count + 1, placed + 1
                bounds[count] = placed
            depth -= 1
    return count


@lean_kernel
def _settle(
    rows: Rows,
    discount: float,
    values: Array,
    order: Array,
    bounds: Array,
    outcomes: Array,
    enough: float,
    first: int,
) -> tuple[int, bool]:
    """Sweep components from the `first` on. Returns the next, and whether it needs more."""
    for component in range(first, bounds.size - 1):
        if outcomes[component] - outcomes[first] > _OUTCOMES_A_CALL:
            return component, False
        states = order[bounds[component] : bounds[component + 1]]
        large = states.size > 1 and outcomes[component + 1] - outcomes[component] > _BATCH
        if large or not _sweep(rows, discount, values, states, enough):
            return component, True
    return bounds.size - 1, False


@lean_kernel
def _sweep(rows: Rows, discount: float, values: Array, states: Array, enough: float) -> bool:
    """Sweep a component for as long as that goes well, and say whether it has settled."""
    allowed, count = np.inf, 0
    while True:
        change, size = gauss_seidel_sweep(rows, discount, values, states)
        if states.size == 1 or change <= max(enough, 4 * UNIT_ROUNDOFF * size):
            return True
        count += 1
        allowed = change if count <= _FIRST_SWEEPS else allowed * _SLOW_RATE
        if not change <= allowed < np.inf:
            return False


_FEW_OUTCOMES = 50_000  # A smaller model is solved sooner than this file is compiled.
_UNSEEN, _OPEN = 0, -1


def back_substitution(sparse: SparseModel) -> SparseSolution | None:
    """The optimum of a large model, or None as soon as a cycle is met."""
    n = sparse.n_states
    if sparse.successors.size < _FEW_OUTCOMES:
        return None
    values, policy, heights = np.zeros(n + 1), np.full(n, -1, np.int32), np.zeros(n + 1, np.int32)
    heights[n] = 1
    path = np.empty((n, 3), np.uint32)
    if not _back_up_depth_first(sparse.rows, sparse.discount, values, policy, heights, path):
        return None
    # Each backup on the longest path adds its rounding, and scales that of those after it.
    steps = int(heights.max())
    bound = sparse.rounding_error(2 * max_abs(values)) * steps * math.exp(sparse.row_error * steps)
    return SparseSolution(values[:-1], policy, np.full(n, bound), 1, "back-substitution")


@lean_kernel
def _back_up_depth_first(
    rows: Rows, discount: float, values: Array, policy: Array, heights: Array, path: Array
) -> bool:
    """Depth first, backing each state up once all its successors have been.

    A state's height is the number of states on the longest path from it, the end included.
    """
    first, indptr, successors, _, rewards, _ = rows
    for root in range(policy.size):
        depth = 0 if heights[root] == _UNSEEN else -1
        path[0, 0], path[0, 1], path[0, 2] = root, indptr[first[root]], 0
        while depth >= 0:
            state, k, height = path[depth, 0], unsigned(path[depth, 1]), np.int32(path[depth, 2])
            heights[state], end = _OPEN, indptr[first[state + 1]]
            while k < end and heights[successors[k]] > 0:
                height, k = max(height, heights[successors[k]]), k + unsigned(1)
            if k < end:
                if heights[successors[k]] == _OPEN:
                    return False
                path[depth, 1], path[depth, 2], depth = k, height, depth + 1
                path[depth, 0], path[depth, 1] = successors[k], indptr[first[successors[k]]]
                path[depth, 2] = 0
                continue
            for pair in range(first[state], first[state + 1]):
                low, high = indptr[pair], indptr[pair + 1]
                if low < high:
                    q = rewards[pair] + discount * expected_value(rows, low, high, values)
                    if policy[state] < 0 or q > values[state]:
                        values[state], policy[state] = q, pair
            heights[state], depth = height + 1, depth - 1
    return True
