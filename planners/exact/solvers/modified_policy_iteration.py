"""Modified policy iteration (Puterman and Shin, 1978), for models that mix fast.

A sweep under a fixed policy reads one action per state instead of all. The sweeps need only make
the changes equal across states, not 0, because `SolverState` extrapolates the common part.
"""

import math

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import kernel, lean_kernel, signed, tiered_kernel, unsigned
from mdp._utils.threads import in_blocks
from mdp.linalg.bellman import Rows, expected_value
from mdp.linalg.portfolio import ConvergenceRate, Forecasts
from planners.exact.solvers.gauss_seidel import gauss_seidel_sweep
from planners.exact.solvers.state import SolverState
from planners.exact.sparse_model import at_policy

_EVALUATION_RTOL = 0.03  # Evaluation stops at this fraction of the last improvement's residual.
_LONG_ROW = 64  # With more outcomes per pair, extrapolation is cheap relative to a sweep.
_SETTLING_ITERATIONS = 6
# A model with fewer outcomes than this first gets up to 30 Gauss-Seidel sweeps.
_SMALL_OUTCOMES, _FIRST_SWEEPS = 20_000, 30
# Sweeps are batched to read this many outcomes per call, which amortises Python's overhead.
_OUTCOMES_PER_CALL, _WORK_PER_CALL = 20_000, 5_000
# The policy's rows are copied in a model of over this many outcomes, with rows shorter than this.
_PACK_MIN_OUTCOMES, _PACK_MAX_ROW = 200_000, 32


def modified_policy_iteration(shared: SolverState) -> Forecasts:
    """Alternate a few sweeps under the greedy policy with a greedy improvement."""
    sparse = shared.sparse
    is_small = sparse.successors.size < _SMALL_OUTCOMES and sparse.stages is None
    if is_small and shared.iterations == 1:
        # A few sweeps solve many small models in less time than the setup below takes.
        order = np.arange(sparse.n_states, dtype=np.uint32)
        for _ in range(_FIRST_SWEEPS):
            shared.work += sparse.work
            change, _ = gauss_seidel_sweep(sparse.rows, sparse.discount, shared.backup, order)
            if change <= shared.threshold:
                break
        shared.improve()
        yield 0.0
    sweeper, rate = _PolicySweeper(shared), ConvergenceRate(shared)
    n_pairs = sparse.rewards.size
    outcomes = sparse.successors.size * sparse.n_states // n_pairs
    has_long_rows = outcomes > _LONG_ROW * sparse.n_states
    # An even number, so that the result ends in `shared.backup`.
    batch = 2 * min(48, 1 + _OUTCOMES_PER_CALL // (outcomes + sparse.n_states))
    while True:
        sweeper.set_policy(shared.policy)
        residual = shared.residual
        goal = max(shared.threshold / 2, _EVALUATION_RTOL * residual if shared.n_switched else 0.0)
        # About as much work as an improvement, and more once the policy is stable.
        max_sweeps = max(2 * n_pairs // sparse.n_states, batch) * (1 if shared.n_switched else 4)
        count = 0
        while count == 0 or (count < max_sweeps and residual > goal):
            previous, residual = residual, sweeper.sweep(batch)
            count += batch
            # Extrapolate if the sweeps are used up and shrink the residual by less than 30% each.
            slow = residual > previous * max(0.7**batch, 0.2) and count >= max_sweeps
            if residual > goal and (slow or has_long_rows):
                residual = min(residual, sweeper.extrapolate())
        sweeper.improve()
        if shared.done:
            return
        # Once the policy is stable, each sweep multiplies the residual by at most the discount.
        # Most models need under half as many sweeps as that implies.
        at_worst = sparse.horizon * math.log(shared.residual / max(shared.threshold, 1e-300))
        forecast = min(
            rate.forecast(shared.residual, shared.threshold), sweeper.work * at_worst / 2
        )
        # Long rows usually mix fast, but the residual does not fall until the policy has settled.
        is_early = has_long_rows and shared.iterations <= _SETTLING_ITERATIONS
        yield min(forecast, shared.work) if is_early else forecast


class _PolicySweeper:
    """Applies one policy's backup to the shared values."""

    def __init__(self, shared: SolverState) -> None:
        self._state = shared
        self._sparse = sparse = shared.sparse
        self._spare = np.zeros(sparse.n_states + 1)
        self._more: tuple[Array, ...] = tuple(np.zeros((2, sparse.n_states + 1)))
        fraction = sparse.n_states / sparse.rewards.size
        self._blocks, self.work = (
            sparse.blocks_for_fraction(fraction),
            sparse.parallel_work(fraction),
        )
        self.work += sparse.stage_work
        # Short rows scattered through a large model are packed together, to be read sequentially.
        size = sparse.successors.size
        self._packed = _PACK_MIN_OUTCOMES < size < _PACK_MAX_ROW * sparse.rewards.size
        if self._packed:
            starts = _slots(sparse.first, sparse.indptr)
            self._arrays: tuple[Array, ...] = (
                starts,
                np.empty(sparse.n_states, np.uint32),
                np.empty(starts[-1], np.uint32),
                np.empty(starts[-1]),
                np.empty(sparse.n_states),
            )
            self._packed_pairs = np.full(sparse.n_states, -2, np.int32)  # No policy has -2.

    def set_policy(self, policy: Array) -> None:
        """Use `policy` for the following sweeps."""
        sparse = self._sparse
        self._state.work += self.work + 4 * _WORK_PER_CALL
        if self._packed:
            sparse.sweep(_pack, sparse.rows, policy, self._packed_pairs, self._arrays)
        else:
            starts, stops = sparse.indptr[policy], sparse.indptr[policy + 1]
            stops[policy < 0] = 0
            rewards = at_policy(sparse.rewards, policy)
            self._arrays = (np.minimum(starts, stops), stops, *sparse.rows[2:4], rewards)
        starts, self._stops, *outcomes = map(frozen, self._arrays)
        self._rows = (sparse.first, starts, *outcomes, sparse.rows[5])

    def sweep(self, count: int) -> float:
        """Sweep an even number of times, and return the residual of the last sweep."""
        values = self._state.backup
        if self._blocks.size == 2 and self._sparse.stages is None:
            return self._run(values, self._spare, count)
        for _ in range(count // 2):
            self._run(values, self._spare)
            residual = self._run(self._spare, values)
        return residual

    def improve(self) -> None:
        """Make the policy greedy, computing its own Q values from the packed rows if any."""
        shared = self._state
        # Sweeps from a policy's values only raise them, so they remain no overestimate.
        backup = self._run if self._packed and shared.lazy else None
        shared.improve(attained=shared.attained, policy_backup=backup)

    def extrapolate(self) -> float:
        """Sweep twice, and jump to the limit if two geometric rates fit the last three changes.

        This is reduced rank extrapolation (Eddy, 1979). Two rates can fit one slow mode and one
        oscillating mode. The jump is taken only if it at least halves the residual.
        """
        shared, n = self._state, self._sparse.n_states
        shared.work += 4 * n + 4 * _WORK_PER_CALL
        iterates = (self._spare, shared.backup, *self._more)
        self._run(iterates[1], iterates[2])
        residual = self._run(iterates[2], iterates[3])
        # Without termination, a change that all states share does not count.
        offsets = np.diff([values[0] for values in iterates]) * (not shared.terminates)
        sums = np.sum(in_blocks(_inner_products, self._blocks, iterates, offsets), axis=0)
        with np.errstate(all="ignore"):
            products = sums[[[0, 1, 2], [1, 3, 4]]]
            products -= np.outer(sums[5:7], sums[5:]) * ((not shared.terminates) / n)
        if np.isfinite(products).all():
            a, b = np.linalg.lstsq(products[:, :2], -products[:, 2], rcond=1e-12)[0]
            remaining = self._residual(in_blocks(_combine, self._blocks, iterates, offsets, a, b))
            if remaining < residual / 2:
                self._spare, self._more = iterates[2], (iterates[0], iterates[3])
                return remaining
        shared.backup, self._spare, self._more = iterates[3], iterates[2], iterates[:2]
        return residual

    def _run(self, old: Array, new: Array, count: int = 1) -> float:
        self._state.work += count * self.work + _WORK_PER_CALL
        arguments = (
            self._rows,
            self._stops,
            self._sparse.discount,
            self._sparse.pull_back(old),
            new,
            count,
        )
        return self._residual(in_blocks(_policy_sweeps, self._blocks, *arguments))

    def _residual(self, ranges: list[tuple[float, float]]) -> float:
        """The residual, given the smallest and largest change in each block."""
        lows, highs = zip(*ranges, strict=True)
        low, high = min(lows), max(highs)
        return max(high, -low) if self._state.terminates else (high - low) / 2


@lean_kernel
def _inner_products(
    iterates: tuple[Array, ...], offsets: Array, begin: int, end: int
) -> tuple[float, ...]:
    """Sums of products of z, the last change, and of x and y, the earlier changes less z."""
    v0, v1, v2, v3 = iterates
    xx = xy = xz = yy = yz = x_sum = y_sum = z_sum = 0.0
    for s in range(unsigned(begin), unsigned(end)):
        z = v3[s] - v2[s] - offsets[2]
        x, y = v1[s] - v0[s] - offsets[0] - z, v2[s] - v1[s] - offsets[1] - z
        xx, xy, xz, yy, yz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z
        x_sum, y_sum, z_sum = x_sum + x, y_sum + y, z_sum + z
    return xx, xy, xz, yy, yz, x_sum, y_sum, z_sum


@lean_kernel
def _combine(
    iterates: tuple[Array, ...], offsets: Array, a: float, b: float, begin: int, end: int
) -> tuple[float, float]:
    """Write the extrapolated values to `iterates[1]`. Returns the range of their residuals."""
    v0, v1, v2, v3 = iterates
    low, high = np.inf, -np.inf
    for s in range(unsigned(begin), unsigned(end)):
        first, second = v1[s] - v0[s] - offsets[0], v2[s] - v1[s] - offsets[1]
        last = v3[s] - v2[s] - offsets[2]
        residual = a * (first - last) + b * (second - last) + last
        low, high = min(low, residual), max(high, residual)
        v1[s] = v3[s] - a * second - (a + b) * last
    return low, high


@kernel
def _slots(first: Array, indptr: Array) -> Array:
    """Where each state's packed row starts, leaving room for its longest pair."""
    starts = np.zeros(first.size, np.uint32)
    for state in range(first.size - 1):
        longest = 0
        for pair in range(first[state], first[state + 1]):
            longest = max(longest, signed(indptr[pair + 1] - indptr[pair]))
        starts[state + 1] = starts[state] + longest
    return starts


@lean_kernel
def _pack(
    rows: Rows, policy: Array, packed_pairs: Array, packed: tuple[Array, ...], begin: int, end: int
) -> None:
    """Copy the rows of the states whose pair differs from the one already packed."""
    _, indptr, successors, probabilities, rewards, _ = rows
    starts, stops, to_successors, to_probabilities, to_rewards = packed
    for state in range(unsigned(begin), unsigned(end)):
        pair = policy[state]
        if pair != packed_pairs[state]:
            packed_pairs[state], position = pair, unsigned(starts[state])
            to_rewards[state] = rewards[pair] if pair >= 0 else 0.0
            if pair >= 0:
                for k in range(indptr[pair], indptr[pair + 1]):
                    to_successors[position] = successors[k]
                    to_probabilities[position] = probabilities[k]
                    position += unsigned(1)
            stops[state] = position


@tiered_kernel
def _policy_sweeps(
    rows: Rows,
    stops: Array,
    discount: float,
    old: Array,
    new: Array,
    count: int,
    begin: int,
    end: int,
) -> tuple[float, float]:
    """Apply a policy's backup `count` times, alternating between the two arrays.

    State s has the reward `rows[4][s]` and the outcomes `rows[1][s]:stops[s]`. Returns the smallest
    and largest change in the last sweep.
    """
    starts, rewards = rows[1], rows[4]
    min_change, max_change = np.inf, -np.inf
    for _ in range(count):
        min_change, max_change = np.inf, -np.inf
        for state in range(unsigned(begin), unsigned(end)):
            value = rewards[state] + discount * expected_value(
                rows, starts[state], stops[state], old
            )
            min_change = min(min_change, value - old[state])
            max_change = max(max_change, value - old[state])
            new[state] = value
        old, new = new, old
    return min_change, max_change
