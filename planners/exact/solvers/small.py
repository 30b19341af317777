"""Policy iteration in one kernel call, for a discounted model so small that Python would dominate.

A policy is evaluated by a few sweeps while that makes progress, and otherwise exactly, by banded
elimination. The bound is that of the final Bellman residual. A model that this does not finish
within its budget is left to the portfolio.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import TINY, kernel_with, tiered_kernel, unsigned
from mdp.linalg.banded import bandwidth, eliminate_band, fill_band, substitute_band
from mdp.linalg.bellman import Rows, expected_value, fill_q_values
from planners.exact.greedy import choose_greedy
from planners.exact.solvers.gauss_seidel import gauss_seidel_sweep
from planners.exact.sparse_model import SparseModel, SparseSolution, fill_argmax
from planners.exact.target import ErrorTarget

_MAX_STATES, _MAX_OUTCOMES = 1000, 2**20
_MAX_ITERATIONS = 60
# An evaluation sweeps until it has left this fraction of the residual. A chain that needs this many
# sweeps mixes slowly, and then gets this many Gauss-Seidel sweeps after each evaluation.
_EVALUATION_RTOL, _MAX_SWEEPS, _PROPAGATIONS = 0.01, 16, 4
_NEGLIGIBLE_WORK = 2000  # An elimination this cheap is used from the start.
_NOISE = 8  # A residual within this many rounding errors cannot be reduced.


def solve_small(
    sparse: SparseModel, target: ErrorTarget, terminates: bool, guess: Array | None = None
) -> SparseSolution | None:
    """A solution proved to the tolerance; None if the model does not suit, or that is not met."""
    n, horizon = sparse.n_states, sparse.horizon
    threshold = target.tolerance / horizon / 2
    is_small = n <= _MAX_STATES and sparse.successors.size <= _MAX_OUTCOMES
    if not (is_small and threshold and sparse.stages is None):
        return None
    values, policy = np.zeros(n + 1), np.empty(n, np.int32)
    if guess is not None:
        values[:-1] = guess
    count, residual, size, exact = _iterate(
        sparse.rows, sparse.discount, terminates, sparse.relative_error, threshold, values, policy
    )
    if not (bound := sparse.residual_bound(residual, size)) <= target.tolerance:
        return None
    method = "policy iteration" if exact else "modified policy iteration"
    return SparseSolution(values[:-1], policy, (policy >= 0) * bound, count, method)


# A user who solves a third model is likely to go on, and to notice the time that each one takes.
@kernel_with(interpreted_size=TINY, interpreted_calls=2)
def _iterate(
    rows: Rows,
    discount: float,
    terminates: bool,
    relative_error: float,
    threshold: float,
    values: Array,
    policy: Array,
) -> tuple[int, float, float, bool]:
    """Improve `values` until their residual is below `threshold` and cannot hide a tie.

    Returns the iterations, the residual (inf on giving up), the largest absolute value, and whether
    the last evaluation was exact.
    """
    first, indptr, successors, probabilities, rewards, _ = rows
    n, q = policy.size, np.empty(rewards.size)
    position, near_ties = np.empty(n, np.int32), np.empty(n, np.int32)
    spare, state_indptr = np.empty(n + 1), np.empty(n + 1, np.uint32)
    order = np.empty(n, np.uint32)
    for state in range(n):
        position[state] = order[state] = state
        state_indptr[state + 1] = indptr[first[state + 1]]
    spare[n], state_indptr[0] = 0.0, 0
    width = bandwidth(state_indptr, successors, position, n // 2)
    width = width if width <= n // 2 else n - 1
    band = np.empty((n, 2 * width + 1))
    # Work is in outcomes read. Elimination is vectorised, and skips the zeros of short rows.
    row_length = successors.size / rewards.size
    sweep_work = n * (row_length + 4)
    elimination_work = n * (width + 12) * min(1 + width / 12, row_length**2 / 2)
    sweeps, exact, mixes_slowly = 0, False, False
    for count in range(_MAX_ITERATIONS):
        size = 0.0
        for state in range(n):
            size, policy[state], near_ties[state] = max(size, abs(values[state])), -1, -1
        rounding = relative_error * size
        fill_q_values(rows, discount, values, q, 0, n)
        choose_greedy(rows, q, values, policy, 2 * relative_error, 2 * rounding, 0, n)
        residual = _residual(first, q, values, policy)
        if not residual < np.inf:
            break
        if residual <= _NOISE * rounding:
            return count, residual, size, exact
        if residual <= threshold:
            fill_argmax(first, q, near_ties, 2 * (residual + rounding) / (1 - discount))
            hidden = 0
            for state in range(n):
                hidden += near_ties[state] != policy[state]
            if not hidden:
                return count, residual, size, exact
            threshold = 0.0
        # Eliminate once the sweeps since the last time have cost about as much.
        affordable = (sweeps + _MAX_SWEEPS) * sweep_work if mixes_slowly else _NEGLIGIBLE_WORK
        exact = elimination_work <= affordable
        if exact:
            band.fill(0.0)
            fill_band(policy, indptr, successors, probabilities, discount, position, band, spare)
            eliminate_band(band, spare[:n], 0, n)
            for state in range(n):
                values[state] = rewards[policy[state]] if policy[state] >= 0 else 0.0
            substitute_band(band, values[:n])
            sweeps = 0
        else:
            goal = max(threshold / 2, _EVALUATION_RTOL * residual)
            used = _evaluate(rows, discount, terminates, policy, goal, values, spare)
            sweeps, mixes_slowly = sweeps + used, used == _MAX_SWEEPS
        # An improvement carries a better action only one state further, and these sweeps far.
        for _ in range(_PROPAGATIONS if mixes_slowly else 0):
            for state in range(n):
                order[state] = n - 1 - order[state]
            gauss_seidel_sweep(rows, discount, values, order)
    return _MAX_ITERATIONS, np.inf, 0.0, exact


@tiered_kernel
def _residual(first: Array, q: Array, values: Array, policy: Array) -> float:
    """The most by which any Q value exceeds its state's value, or the policy's falls short."""
    residual = 0.0
    for state in range(policy.size):
        if not abs(values[state]) < np.inf:
            return np.inf
        if policy[state] >= 0:
            residual = max(residual, values[state] - q[policy[state]])
        for pair in range(first[state], first[state + 1]):
            residual = max(residual, q[pair] - values[state])
    return residual


@tiered_kernel
def _evaluate(
    rows: Rows,
    discount: float,
    terminates: bool,
    policy: Array,
    goal: float,
    values: Array,
    spare: Array,
) -> int:
    """Sweep under `policy`, and extrapolate the change that all states share. Returns the count."""
    indptr, rewards = rows[1], rows[4]
    count, residual, shift = 0, np.inf, 0.0
    while count < _MAX_SWEEPS and residual > goal:
        low, high = (0.0, 0.0) if terminates else (np.inf, -np.inf)
        for state in range(unsigned(policy.size)):
            spare[state] = 0.0
            if policy[state] >= 0:
                pair = unsigned(policy[state])
                begin, end = indptr[pair], indptr[pair + unsigned(1)]
                spare[state] = rewards[pair] + discount * expected_value(rows, begin, end, values)
                change = spare[state] - values[state]
                low, high = min(low, change), max(high, change)
        # Without a shift, values that are already exact, such as a goal's, stay exact.
        middle = 0.0 if low <= 0 <= high else (low + high) / 2
        count, residual = count + 1, max(high - middle, middle - low)
        shift = middle * discount / (1 - discount)
        for state in range(unsigned(policy.size)):
            values[state] = spare[state]
    for state in range(policy.size):
        values[state] += shift if policy[state] >= 0 else 0.0
    return count
