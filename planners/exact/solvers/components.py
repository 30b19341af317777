"""Topological value iteration (Dai and Goldsmith, 2007), and its special case, back-substitution.

The strongly connected components are solved in order, each after all that it can reach. A state on
no cycle takes one backup. Small components that mix fast take a few sweeps. The others become
submodels, in which leaving terminates with the value of the state entered.
"""

import math
from collections.abc import Callable

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.bellman import Rows, q_value
from mdp.linalg.portfolio import Forecasts
from planners.exact.solvers.gauss_seidel import gauss_seidel_sweep
from planners.exact.solvers.state import SolverState
from planners.exact.sparse_model import OUTSIDE, SparseModel, SparseSolution, max_abs, submodel

# With more than this fraction of the states in one component, there is little to gain. Below
# discount 1, where such models are rarer, the search gives up sooner.
_MAX_FRACTION, _MAX_FRACTION_DISCOUNTED = 0.75, 0.125
# Sizes in outcomes. A smaller submodel would cost more to set up than to solve, and a larger copy
# is given to the portfolio without trying sweeps first.
_MIN_SUBMODEL, _MAX_SWEPT_COPY = 30_000, 1_000_000
_OUTCOMES_PER_CALL = 5_000_000  # Python can handle Ctrl-C only between calls of a kernel.
# After the first 8 sweeps of a component, its change must shrink by a factor of 0.7 per sweep.
_SLOW_RATE, _FIRST_SWEEPS = 0.7, 8
_STEADY = 0.05  # A rate r is extrapolated if it has moved by less than this fraction of 1 - r.
_FINISHED = 2**32 - 1  # The low-link of a state whose component is complete.

# A model with fewer outcomes is solved in less time than back-substitution takes to compile.
_MIN_BACK_SUBSTITUTION = 50_000
_UNSEEN, _OPEN = 0, -1  # The heights of states not yet visited, and of those on the current path.


class ComponentsInOrder:
    """Topological value iteration. `solve_submodel` handles the components that mix slowly."""

    def __init__(
        self, shared: SolverState, solve_submodel: Callable[[SolverState], object]
    ) -> None:
        self._state, self._solve_submodel = shared, solve_submodel

    def estimate_cost(self) -> float:
        """Find the components. The cost is one sweep if they divide the model well, else inf."""
        sparse = self._state.sparse
        fraction = _MAX_FRACTION if sparse.discount == 1 else _MAX_FRACTION_DISCOUNTED
        order, bounds = ordered_components(sparse, max_size := int(fraction * sparse.n_states))
        self._state.work += 2 * fraction * sparse.work
        if (largest := np.diff(bounds).max()) > max_size:
            return math.inf
        self._scratch = np.empty(largest)
        outcomes = np.r_[0, np.cumsum(np.diff(sparse.indptr[sparse.first])[order])]
        self._plan = order, bounds, outcomes[bounds]
        return sparse.work

    def steps(self) -> Forecasts:
        """Solve every component in one step, and then withdraw."""
        shared, sparse, values = self._state, self._state.sparse, self._state.backup
        order, bounds, outcomes = self._plan
        done, positions = 0, np.full(sparse.n_states + 1, OUTSIDE, np.uint32)
        while done < bounds.size - 1:
            arguments = (values, self._scratch, *self._plan, shared.threshold / 4)
            done, stuck = _sweep_components(sparse.rows, sparse.discount, *arguments, done)
            if stuck and self._sweep_copy(done, positions):
                done += 1
            elif stuck:
                last = min(
                    np.searchsorted(outcomes, outcomes[done] + _MIN_SUBMODEL), bounds.size - 1
                )
                states = np.sort(order[bounds[done] : bounds[last]])
                part = shared.for_submodel(*submodel(sparse, states, values, positions))
                self._solve_submodel(part)
                values[states], done = part.values(), int(last)
                shared.work += part.work
        shared.improve(attained=True)
        yield math.inf

    def _sweep_copy(self, component: int, positions: Array) -> bool:
        """Sweep a medium-sized component on a contiguous copy. Returns whether it converged."""
        shared, (order, bounds, outcomes) = self._state, self._plan
        if not _MIN_SUBMODEL < outcomes[component + 1] - outcomes[component] <= _MAX_SWEPT_COPY:
            return False
        states = order[bounds[component] : bounds[component + 1]]
        part = submodel(shared.sparse, states, shared.backup, positions)[0]
        values = np.append(shared.backup[states], 0.0)
        in_order = np.arange(part.n_states, dtype=np.uint32)
        converged = _sweep_component(
            part.rows, part.discount, values, self._scratch, in_order, shared.threshold / 4
        )
        shared.backup[states] = values[:-1]
        return converged


def ordered_components(sparse: SparseModel, max_size: int = _FINISHED) -> tuple[Array, Array]:
    """The states with successors first, and the boundaries of the components in that order.

    Once a component is seen to exceed `max_size`, the search may return all states as one.
    """
    n = sparse.n_states
    order, bounds, lowest = np.empty(n, np.uint32), *np.zeros((2, n + 1), np.uint32)
    lowest[n] = _FINISHED
    graph = sparse.indptr[sparse.first], sparse.successors
    count = _tarjan(*graph, lowest, np.empty((n, 3), np.uint32), order, bounds, max_size)
    return (order, bounds[: count + 1]) if count else (np.arange(n), np.array([0, n]))


@lean_kernel
def _tarjan(
    indptr: Array,
    successors: Array,
    lowest: Array,
    path: Array,
    order: Array,
    bounds: Array,
    max_size: int,
) -> int:
    """Tarjan's algorithm (1972), without recursion. Returns the number of components, or 0.

    `lowest` holds the low-links, and the far end of `order` is the stack. Unlike the search in
    `graphs`, this reads all pairs as one list of edges, and orders the states within a component.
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
            if visits - least - placed > max_size:  # The open states since `least` are connected.
                return 0
            if k < end:
                path[depth, 1], successor = k, successors[k]
                visits, depth = visits + 1, depth + 1
                path[depth, 0], path[depth, 1] = successor, indptr[successor]
                path[depth, 2] = lowest[successor] = visits
                continue
            if least < path[depth, 2]:
                waiting -= 1
                order[waiting] = state
            else:
                last = waiting
                while last < n and lowest[order[last]] >= least:
                    last += 1
                # The states that finished first are swept first.
                for i in range((last - waiting) // 2):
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
def _sweep_components(
    rows: Rows,
    discount: float,
    values: Array,
    scratch: Array,
    order: Array,
    bounds: Array,
    outcomes: Array,
    threshold: float,
    first: int,
) -> tuple[int, bool]:
    """Sweep components from `first` on. Returns the next one, and whether sweeps failed on it."""
    for component in range(first, bounds.size - 1):
        if outcomes[component] - outcomes[first] > _OUTCOMES_PER_CALL:
            return component, False
        states = order[bounds[component] : bounds[component + 1]]
        large = states.size > 1 and outcomes[component + 1] - outcomes[component] > _MIN_SUBMODEL
        if states.size > 1 and discount == 1:
            _start_low(rows, values, states)
        if large or not _sweep_component(rows, discount, values, scratch, states, threshold):
            return component, True
    return bounds.size - 1, False


@lean_kernel
def _start_low(rows: Rows, values: Array, states: Array) -> None:
    """Start `states` at their lowest successor's value. From above, cycling would look best."""
    first, indptr, successors, lowest = rows[0], rows[1], rows[2], np.inf
    for state in states:
        for k in range(indptr[first[state]], indptr[first[state + 1]]):
            lowest = min(lowest, values[successors[k]])
    for state in states:
        values[state] = lowest


@lean_kernel
def _sweep_component(
    rows: Rows, discount: float, values: Array, previous: Array, states: Array, threshold: float
) -> bool:
    """Sweep a component while the change shrinks fast. Returns whether it converged.

    Changes that shrink at a steady rate are summed as a geometric series (Aitken's method).
    """
    allowed, count, change, rate = np.inf, 0, np.nan, np.nan
    while True:
        for i, state in enumerate(states):
            previous[i] = values[state]
        last_change, last_rate = change, rate
        change, size = gauss_seidel_sweep(rows, discount, values, states)
        if states.size == 1 or change <= max(threshold, 4 * UNIT_ROUNDOFF * size):
            return True
        count, rate = count + 1, change / last_change
        allowed = change if count <= _FIRST_SWEEPS else allowed * _SLOW_RATE
        if not change <= allowed < np.inf:
            return False
        if abs(rate - last_rate) < _STEADY * (1 - rate):
            for i, state in enumerate(states):
                values[state] += (values[state] - previous[i]) * (rate / (1 - rate))
            change = np.nan


def back_substitution(sparse: SparseModel) -> SparseSolution | None:
    """The optimum of a large acyclic model, by one backup per state; None for any other model."""
    n = sparse.n_states
    if sparse.successors.size < _MIN_BACK_SUBSTITUTION:
        return None
    values, policy, heights = np.zeros(n + 1), np.full(n, -1, np.int32), np.zeros(n + 1, np.int32)
    heights[n] = 1
    path = np.empty((n, 3), np.uint32)
    # Start from the end that transitions lead towards, which often leaves nothing to search.
    middle = sparse.indptr[sparse.first[n // 2]]
    backwards = bool(sparse.successors[max(middle, 1) - 1] >= n // 2)
    arguments = (sparse.discount, values, policy, heights, path, backwards)
    if not _back_up_depth_first(sparse.rows, *arguments):
        return None
    # Each backup on the longest path adds its rounding error, and multiplies the earlier ones by at
    # most 1 + row_error.
    steps = int(heights.max())
    bound = sparse.rounding_error(2 * max_abs(values)) * steps * math.exp(sparse.row_error * steps)
    return SparseSolution(values[:-1], policy, np.full(n, bound), 1, "back-substitution")


@lean_kernel
def _back_up_depth_first(
    rows: Rows,
    discount: float,
    values: Array,
    policy: Array,
    heights: Array,
    path: Array,
    backwards: bool,
) -> bool:
    """Back up each state after all its successors, depth first. Returns False on finding a cycle.

    A state's height is the number of states on the longest path from it, termination included.
    """
    first, indptr, successors = rows[0], rows[1], rows[2]
    for step in range(policy.size):
        root = policy.size - 1 - step if backwards else step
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
                if indptr[pair] < indptr[pair + 1]:
                    q = q_value(rows, discount, values, pair)
                    if policy[state] < 0 or q > values[state]:
                        values[state], policy[state] = q, pair
            heights[state], depth = height + 1, depth - 1
    return True
