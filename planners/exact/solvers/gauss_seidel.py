"""Gauss-Seidel value iteration outward from the goal, for models in which value flows one way.

The states are ordered by decreasing estimated value, by Dijkstra's algorithm, and start from a
lower bound. So each backup reads successors that are already accurate (compare McMahan and Gordon,
2005). Only a window of states is swept. It advances one layer at a time, and drops the states that
have converged.
"""

import math

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import TINY, kernel_with, lean_kernel, signed, tiered_kernel, unsigned
from mdp._utils.threads import block_count, even_blocks, in_blocks
from mdp.linalg.banded import is_expander
from mdp.linalg.bellman import Rows
from mdp.linalg.portfolio import ConvergenceRate, Forecasts
from planners.exact.solvers.state import SolverState
from planners.exact.sparse_model import SparseModel, at_policy

# Ordering and copying the model costs this many sweeps, plus this much for each state.
_SETUP_SWEEPS, _WORK_PER_STATE = 8, 100
# The method yields a forecast after this many sweeps' work, or after this many outcomes.
_SWEEPS_PER_STEP, _MAX_OUTCOMES_PER_STEP = 5, 100_000_000
# Value crosses one block per sweep, so their number grows only as the square root of the work.
_WORK_OF_ONE_BLOCK = 50_000
_GROWTH_SWEEPS = 32  # The window grows by at least its own size in this many sweeps.
_REACH_SAMPLES = 4000
_MIN_LEAVING = 1e-9  # A smaller probability of leaving a state may be rounding error.
_UNQUEUED, _SETTLED = -1, -2  # The heap positions of states that are not in the heap.


def estimate_gauss_seidel_cost(shared: SolverState) -> float:
    """The typical cost; inf if there is no goal: no termination, and no good absorbing state."""
    sparse, policy = shared.sparse, shared.policy
    if not shared.terminates:
        starts, rewards = sparse.indptr[policy], sparse.rewards[policy]
        absorbing = sparse.successors.take(starts, mode="clip") == np.arange(sparse.n_states)
        absorbing &= sparse.indptr[policy + 1] == starts + 1
        if (
            not absorbing.any()
            or 2 * np.count_nonzero(rewards > rewards[absorbing].max()) > sparse.n_states
        ):
            return math.inf
    setup = _SETUP_SWEEPS * sparse.work + _WORK_PER_STATE * sparse.n_states
    # A deterministic model converges in about two sweeps, and a stochastic one in about 24.
    cost = setup + 2 * sparse.work if sparse.longest_row == 1 else 2 * setup + 24 * sparse.work
    # In an expander graph the order matters little, and is slow to find.
    return 4 * cost if is_expander(sparse.indptr[sparse.first], sparse.successors) else cost


def ordered_gauss_seidel(shared: SolverState) -> Forecasts:
    """Slide the window over all states, and repeat with half the threshold until converged."""
    sparse, n = shared.sparse, shared.sparse.n_states
    # At discount 1 there is no finite lower bound, so use that of a very long horizon.
    discount = sparse.discount if sparse.discount < 1 else 1 - 1 / (100 * n)
    myopic = sparse.argmax(np.where(sparse.available, sparse.rewards, -np.inf))
    worst_reward = at_policy(sparse.rewards, myopic).min(
        initial=0.0 if shared.terminates else np.inf
    )
    lower_bound = worst_reward / (1 - discount)
    order, estimates = best_first_order(sparse, discount, lower_bound)
    if sparse.longest_row == 1 and sparse.discount < 1:
        # In a deterministic model the estimates are a policy's values. They are optimal unless a
        # cycle is better.
        shared.work += _WORK_PER_STATE * n
        shared.backup[:-1] = np.where(shared.policy >= 0, estimates, 0.0)
        shared.improve(attained=True)
        yield math.inf
    rows = _reorder(sparse, order)
    shared.work += _SETUP_SWEEPS * sparse.work + _WORK_PER_STATE * n
    start = shared.backup[order] if shared.attained else lower_bound
    values = np.where(shared.policy[order] >= 0, start, 0.0)

    size = max(1, rows[2].size)
    step = min(_SWEEPS_PER_STEP * size, _MAX_OUTCOMES_PER_STEP)
    rate = ConvergenceRate(shared)
    work_before = shared.work
    # The window drops states that change by less than this fraction of the shared threshold.
    begin, end, strictness, has_values = 0, 0, 0.25, shared.attained
    try:
        while True:
            size_guess = max(values[:end].max(initial=0), -values[:end].min(initial=0))
            threshold = strictness * shared.threshold_for(size_guess)
            begin, end, read, change = _sweep_window(rows, values, threshold, begin, end, step)
            shared.work += (read + 1) * sparse.work / size
            if begin == n:
                shared.backup[order] = values
                shared.improve(attained=True)
                begin, strictness, has_values = 0, strictness / 2, True
                yield shared.work - work_before
            else:
                # Until the window reaches the end, the values beyond it are of no use to another
                # method, and its growth bounds the work. After that, forecast from the changes.
                sliding = (shared.work - work_before) * (n - begin) / (begin + 1)
                if end < n:
                    yield min(sliding, _GROWTH_SWEEPS * sparse.work * (n - end) / n)
                else:
                    yield min(sliding, rate.forecast(change, threshold))
    finally:
        if not shared.done:
            if not has_values:
                _estimate_the_rest(rows, values, begin)
            shared.backup[order] = values
            shared.improve(attained=True)


def _reorder(sparse: SparseModel, order: Array) -> Rows:
    """The model's arrays in `order`, and the ranges of indices that determine how the window moves.

    The discount is folded into the weights. So are self-transitions: a pair that stays with
    probability p has its reward and weights divided by 1 - discount * p. States before s rarely
    read a state from `ahead[s]` on, and states before `behind[s]` rarely read one from s on.
    """
    n = order.size
    position, ahead = np.zeros((2, n + 1), np.uint32)
    position[order] = np.arange(n, dtype=np.uint32)
    first, starts = sparse.layout_of(order)
    # NumPy, unlike Numba, asks for huge pages, which are faster to fill and to read.
    copy = (first, *map(np.empty_like, sparse.rows[1:5]))
    copy[1][0], bounds = 0, even_blocks(n, block_count(sparse.work))
    arguments = (sparse.discount, order, position, starts, copy, ahead[1:])
    in_blocks(_copy_in_order, bounds, sparse.rows, *arguments)
    # A few long jumps, as into a trap, would stretch the window over all states. They are left to
    # the next pass.
    places = np.arange(n + 1)
    usual = np.quantile((ahead - places)[:: 1 + n // _REACH_SAMPLES], 0.99)
    ahead = np.maximum.accumulate(np.minimum(ahead, places + 2 * int(usual) + 1)).astype(np.uint32)
    behind = np.cumsum(np.bincount(ahead[1:], minlength=n + 1), dtype=np.uint32)
    return (*copy, ahead, behind)


@lean_kernel
def _copy_in_order(
    rows: Rows,
    discount: float,
    order: Array,
    position: Array,
    starts: Array,
    copy: tuple[Array, ...],
    reach: Array,
    begin: int,
    end: int,
) -> None:
    first, indptr, successors, probabilities, rewards, _ = rows
    to_first, to_indptr, to_successors, weights, to_rewards = copy
    for place in range(unsigned(begin), unsigned(end)):
        state, size, to_pair, last = order[place], unsigned(starts[place]), to_first[place], place
        for pair in range(first[state], first[state + 1]):
            start, leaving = size, 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                moving = probabilities[k] * (successors[k] != state)
                # An outcome that stays or terminates gets the weight 0.
                to_successors[size] = successor = position[successors[k]]
                weights[size], size = moving * (successors[k] < order.size), size + unsigned(1)
                leaving, last = leaving + moving, max(last, unsigned(successor))
            scale = 1 / (1 - discount + discount * leaving)
            usable = start < size and scale < np.inf
            for k in range(start, size):
                weights[k] *= discount * scale if usable else 0.0
            to_rewards[to_pair] = rewards[pair] * scale if usable else -np.inf
            to_pair += 1
            to_indptr[to_pair] = size
        reach[place] = last + unsigned(1)


@lean_kernel
def _sweep_window(
    rows: Rows,
    values: Array,
    threshold: float,
    begin: int,
    end: int,
    allowed: int,
) -> tuple[int, int, int, float]:
    """Sweep and move the window `begin:end`, until it is empty or has read `allowed` outcomes."""
    first, indptr, successors, weights, rewards, ahead, behind = rows
    n, work, largest = values.size, 0, 0.0
    while begin < n and work < allowed:
        # A window that drops no states must grow geometrically, or the work would be quadratic.
        end = min(n, max(end + 1 + (end - begin) // _GROWTH_SWEEPS, ahead[end]))
        moved, largest = end, 0.0
        for state in range(unsigned(begin), unsigned(end)):
            best = -np.inf
            for pair in range(first[state], first[state + 1]):
                q = rewards[pair]
                for k in range(indptr[pair], indptr[pair + 1]):
                    q += weights[k] * values[successors[k]]
                best = max(best, q)
            best = best if best > -np.inf else 0.0
            largest = max(largest, abs(best - values[state]))
            if moved == end and largest > threshold:
                moved = signed(state)
            values[state] = best
        work += signed(indptr[first[end]] - indptr[first[begin]])
        begin = signed(behind[moved])
    return begin, end, work, largest


@lean_kernel
def _estimate_the_rest(rows: Rows, values: Array, begin: int) -> None:
    """Raise the values from `begin` on, assuming that a step to a later state stays in place.

    The next method needs this, since a policy that is greedy for the lower bound avoids every risk
    of a step back, and so may never arrive.
    """
    first, indptr, successors, weights, rewards = rows[0], rows[1], rows[2], rows[3], rows[4]
    for state in range(unsigned(begin), unsigned(values.size)):
        for pair in range(first[state], first[state + 1]):
            total, leaving = rewards[pair], 1.0
            for k in range(indptr[pair], indptr[pair + 1]):
                is_earlier = successors[k] < state
                total += is_earlier * weights[k] * values[successors[k]]
                leaving -= (not is_earlier) * weights[k]
            if leaving > _MIN_LEAVING and total > values[state] * leaving:
                values[state] = total / leaving


@kernel_with(interpreted_size=TINY, _nrt=False, forceinline=True)
def _state_backup(
    rows: Rows, discount: float, state: int, values: Array, others: Array, begin: int, end: int
) -> float:
    """The best Q = (r + discount * E[V(s'); s' != s]) / (1 - discount * P(s | s, a)).

    V is `values` in the states `begin:end`, and `others` elsewhere.
    """
    first, indptr, successors, probabilities, rewards, _ = rows
    best = -np.inf
    for pair in range(first[state], first[state + unsigned(1)]):
        next_value = staying = 0.0
        k, stop = unsigned(indptr[pair]), indptr[pair + 1]
        while k < stop:
            successor = unsigned(successors[k])
            moving = probabilities[k] * (successor != state)
            staying += probabilities[k] - moving
            source = values if successor - unsigned(begin) < unsigned(end - begin) else others
            next_value += moving * source[successor]
            k += unsigned(1)
        if indptr[pair] < stop and discount * staying < 1:
            # As a separate factor, this division does not wait for any value to be read.
            steps = 1 / (1 - discount * staying)
            best = max(best, (rewards[pair] + discount * next_value) * steps)
    return best if best > -np.inf else 0.0


@tiered_kernel
def gauss_seidel_sweep(
    rows: Rows, discount: float, values: Array, order: Array
) -> tuple[float, float]:
    """Back up the states in `order`, in place. Returns the largest change and absolute value."""
    change = size = 0.0
    for state in order:
        best = _state_backup(rows, discount, unsigned(state), values, values, 0, 0)
        change, size = max(change, abs(best - values[state])), max(size, abs(best))
        values[state] = best
    return change, size


def sweep_blocks(sparse: SparseModel, values: Array, backwards: bool) -> None:
    """A Gauss-Seidel sweep of each block of states, in parallel, from the others' old values."""
    bounds = even_blocks(sparse.n_states, block_count((sparse.work / _WORK_OF_ONE_BLOCK) ** 0.5, 1))
    in_blocks(_sweep_block, bounds, sparse.rows, sparse.discount, values, values.copy(), backwards)


@lean_kernel
def _sweep_block(
    rows: Rows, discount: float, values: Array, old: Array, backwards: bool, begin: int, end: int
) -> None:
    for step in range(end - begin):
        state = unsigned(end - 1 - step if backwards else begin + step)
        values[state] = _state_backup(rows, discount, state, values, old, begin, end)


def best_first_order(
    sparse: SparseModel, discount: float, lower_bound: float
) -> tuple[Array, Array]:
    """The states by decreasing estimated value, which is at least `lower_bound`; and the estimates.

    The estimate assumes that a transition which fails stays in place and is retried.
    """
    n, incoming = sparse.n_states, sparse.matrix.tocsc()
    graph = (incoming.indptr.view(f"u{incoming.indptr.itemsize}"), incoming.indices, incoming.data)
    excess_rewards = sparse.rewards - (1 - discount) * lower_bound
    estimates = np.zeros(n + 1)
    _estimate_without_moving(sparse.rows, excess_rewards, discount, estimates)
    estimates[n] = -lower_bound
    # Termination is settled first, whatever its value, since it is never swept.
    seeds = np.r_[n, np.argsort(-estimates[:n], kind="stable")]
    heap, heap_positions = np.empty(n + 1, np.uint32), np.full(n + 1, _UNQUEUED, np.int32)
    order = np.empty(n + 1, np.uint32)
    _dijkstra(
        graph,
        sparse.pair_states,
        excess_rewards,
        discount,
        estimates,
        seeds,
        heap,
        heap_positions,
        order,
    )
    return order[1:], estimates[:n] + lower_bound


@lean_kernel
def _estimate_without_moving(
    rows: tuple[Array, ...], excess_rewards: Array, discount: float, estimates: Array
) -> None:
    """Raise each estimate to the reward that its state can collect before leaving."""
    first, indptr, successors, probabilities = rows[0], rows[1], rows[2], rows[3]
    for state in range(unsigned(first.size - 1)):
        for pair in range(first[state], first[state + 1]):
            if indptr[pair] < indptr[pair + 1]:
                staying = 0.0
                for k in range(indptr[pair], indptr[pair + 1]):
                    staying += probabilities[k] * (successors[k] == state)
                estimates[state] = max(
                    estimates[state], excess_rewards[pair] / (1 - discount * staying)
                )


@lean_kernel
def _dijkstra(
    graph: tuple[Array, ...],
    pair_states: Array,
    excess_rewards: Array,
    discount: float,
    estimates: Array,
    seeds: Array,
    heap: Array,
    heap_positions: Array,
    order: Array,
) -> None:
    """Fill `order` by Dijkstra's algorithm on the reversed graph.

    The max-heap holds only states whose estimate has been raised. The others come from `seeds`.
    """
    indptr, pairs, probabilities = graph
    seed = size = 0
    for count in range(order.size):
        while heap_positions[seeds[seed]] == _SETTLED:
            seed += 1
        state = unsigned(seeds[seed])
        if size and estimates[heap[0]] >= estimates[state]:
            state, size = unsigned(heap[0]), size - 1
            _pop(heap, heap_positions, estimates, size)
        order[count], heap_positions[state] = state, _SETTLED
        for k in range(indptr[state], indptr[state + 1]):
            pair = unsigned(pairs[k])
            predecessor = unsigned(pair_states[pair])
            if heap_positions[predecessor] != _SETTLED:
                moved = discount * probabilities[k]
                estimate = (excess_rewards[pair] + moved * estimates[state]) / (
                    1 - discount + moved
                )
                if estimate > estimates[predecessor]:
                    estimates[predecessor] = estimate
                    if heap_positions[predecessor] == _UNQUEUED:
                        heap_positions[predecessor], size = size, size + 1
                    _sift_up(
                        heap,
                        heap_positions,
                        estimates,
                        predecessor,
                        signed(heap_positions[predecessor]),
                    )


@lean_kernel
def _sift_up(heap: Array, heap_positions: Array, estimates: Array, state: int, place: int) -> None:
    """Insert `state` at `place` in the heap, and move it up to restore the heap order."""
    while place > 0:
        parent = heap[unsigned(place - 1 >> 1)]
        if estimates[parent] >= estimates[state]:
            break
        heap[place], heap_positions[parent], place = parent, place, place - 1 >> 1
    heap[place], heap_positions[state] = state, place


@lean_kernel
def _pop(heap: Array, heap_positions: Array, estimates: Array, size: int) -> None:
    """Remove the top of the heap, leaving `size` states. The last state fills the sunken gap."""
    place, child = 0, 1
    while child < size:
        child += estimates[heap[unsigned(child + 1)]] > estimates[heap[unsigned(child)]]
        if child == size:
            break
        state = heap[unsigned(child)]
        heap[place], heap_positions[state], place, child = state, place, child, 2 * child + 1
    _sift_up(heap, heap_positions, estimates, unsigned(heap[size]), place)
