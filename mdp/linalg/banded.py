"""Banded Gaussian elimination, and the search for an ordering of small bandwidth.

Elimination is by the GTH algorithm (Grassmann, Taksar and Heyman, 1985): each pivot is the sum of
the probabilities of leaving its state, not 1 minus the probability of staying. Nothing is
subtracted, so the factors are accurate however long the chain takes to terminate.

A graph is given as `indptr, successors`: state s leads to `successors[indptr[s]:indptr[s + 1]]`,
where the successor n is termination and is ignored.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges, frozen, sparse_rows
from mdp._utils.kernels import tiered_kernel, unsigned
from mdp.errors import ConvergenceError
from mdp.linalg.equations import ChainRows

_FLOPS_PER_CALL = 10**8  # Python can handle Ctrl-C only between calls of a kernel.
_BANDWIDTH_PROBE_DEPTH = 48  # Layers of breadth-first search spent on ruling out a band.
# Growth is measured within this many layers, once this many states have been reached.
_EXPANDER_PROBE_DEPTH, _EXPANDER_MIN_STATES = 12, 1000
_MAX_PROBED_EDGES = 64  # For each state. Reading all of a long row would cost more than a sweep.


@dataclass(frozen=True)
class BandOrdering:
    """Each state's `position` in an ordering in which no transition spans more than `width`."""

    position: Array
    width: int


def find_band_ordering(indptr: Array, successors: Array, width: int) -> BandOrdering | None:
    """The given or the reverse Cuthill-McKee ordering, if its bandwidth is at most `width`."""
    indptr = frozen(indptr)
    position = frozen(np.arange(indptr.size - 1, dtype=np.int32))
    if (found := bandwidth(indptr, successors, position, width)) > width:
        if exceeds_bandwidth(indptr, successors, width):
            return None
        position = frozen(_cuthill_mckee_positions(indptr, successors))
        found = bandwidth(indptr, successors, position, width)
    return BandOrdering(position, found) if found <= width else None


def exceeds_bandwidth(indptr: Array, successors: Array, width: int) -> bool:
    """True if a quick test proves that every ordering has a bandwidth above `width`.

    Within a band, k steps reach at most 2 k width + 1 states, and a state has at most 2 width + 1
    predecessors.
    """
    n = indptr.size - 1
    sample = np.arange(0, n, 1 + n // (8 * width + 4))
    sources, targets = _edges_from(indptr, successors, sample)
    targets = _unique(targets * sample.size + sources) // sample.size
    if np.bincount(targets)[:n].max(initial=0) > 2 * width + 1:
        return True
    for start in n // 3, 2 * n // 3:
        max_depth = min(_BANDWIDTH_PROBE_DEPTH, n // (2 * width + 1))
        for depth, count in zip(
            range(1, max_depth), _reachable_counts(indptr, successors, start), strict=False
        ):
            if count > 2 * depth * width + 1:
                return True
    return False


def is_expander(indptr: Array, successors: Array) -> bool:
    """Whether the number of states within k steps still doubles with k, once it is large.

    That is true of random graphs, in which no ordering gives locality, and false of grids.
    """
    previous = 1
    for count in islice(
        _reachable_counts(indptr, successors, (indptr.size - 1) // 3), _EXPANDER_PROBE_DEPTH
    ):
        if previous > _EXPANDER_MIN_STATES:
            return count > 2 * previous
        previous = count
    return False


def _reachable_counts(indptr: Array, successors: Array, start: int) -> Iterator[int]:
    """Yield a lower bound on how many states are within 1, 2, ... steps of `start`."""
    seen, layer, count = np.zeros(indptr.size, bool), np.array([start]), 1
    seen[[start, -1]] = True
    while layer.size:
        targets = _edges_from(indptr, successors, layer)[1]
        layer = _unique(targets[~seen[targets]])
        seen[layer], count = True, count + layer.size
        yield count


def _edges_from(indptr: Array, successors: Array, states: Array) -> tuple[Array, Array]:
    """For a sample of the edges out of `states`, the source's index in `states`, and the target."""
    starts = indptr[states].astype(np.int64)
    degrees = indptr[states + 1] - starts
    sources = np.repeat(np.arange(states.size), counts := np.minimum(degrees, _MAX_PROBED_EDGES))
    offsets = concatenate_ranges(np.zeros_like(counts), counts)
    if (degrees > counts).any():  # Multiples of a large prime scatter, and do not repeat.
        offsets = offsets * 2654435761 % degrees[sources]
    return sources, successors[starts[sources] + offsets].astype(np.int64)


def _unique(numbers: Array) -> Array:
    """As `np.unique`, which takes several times as long."""
    numbers, new = np.sort(numbers), np.ones(numbers.size, bool)
    new[1:] = numbers[1:] != numbers[:-1]
    return numbers[new]


def _cuthill_mckee_positions(indptr: Array, successors: Array) -> Array:
    """Each state's position in the reverse Cuthill-McKee ordering of the undirected graph."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n = indptr.size - 1
    graph = sparse_rows(indptr, successors, np.ones(successors.size, bool), n + 1)[:, :n]
    graph.sum_duplicates()
    position = np.empty(n, np.int32)
    position[reverse_cuthill_mckee(graph)] = np.arange(n)
    return position


def require_finite(solution: Array) -> Array:
    """Return the solution of a policy's equations, or raise if it has overflowed."""
    if not np.isfinite(solution).all():
        raise ConvergenceError(
            "a policy's values, or the length of its episodes, overflow floating point: use a "
            "lower discount or smaller rewards"
        )
    return solution


class BandedLU:
    """The LU factors of I - discount * P, for any chain that fits the given ordering."""

    def __init__(self, ordering: BandOrdering) -> None:
        self._position = ordering.position
        n, width = ordering.position.size, ordering.width
        self._band = np.empty((n, 2 * width + 1))
        self._scratch = np.empty(n)

    def factor(self, chain: ChainRows, discount: float) -> None:
        """Factor this chain's matrix, replacing the previous factors."""
        band, row_sums = self._band, self._scratch
        band.fill(0.0)
        fill_band(*chain, discount, self._position, band, row_sums)
        stride = max(1, 4 * _FLOPS_PER_CALL // band.shape[1] ** 2)
        for begin in range(0, row_sums.size, stride):
            eliminate_band(band, row_sums, begin, min(begin + stride, row_sums.size))

    def solve(self, rhs: Array, *, transposed: bool = False) -> Array:
        """The x with (I - discount * P) x = rhs, or with that matrix transposed."""
        x = self._scratch
        x[self._position] = rhs
        (_substitute_transposed if transposed else substitute_band)(self._band, x)
        return require_finite(x[self._position])


@tiered_kernel
def bandwidth(indptr: Array, successors: Array, position: Array, limit: int) -> int:
    """The bandwidth of the ordering `position`. It returns early once that exceeds `limit`."""
    n, width = position.size, 0
    for state in range(n):
        if width > limit:
            break
        for k in range(indptr[state], indptr[state + 1]):
            if successors[k] < n:
                width = max(width, abs(position[successors[k]] - position[state]))
    return width


@tiered_kernel
def fill_band(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    position: Array,
    band: Array,
    row_sums: Array,
) -> None:
    """Put discount * P[i, j] at `band[i, width + j - i]`, and the row sums of I - discount * P."""
    n, width = position.size, band.shape[1] // 2
    for state in range(n):
        i, row, termination = position[state], rows[state], 0.0
        if row < 0:
            termination = 1.0
        else:
            for k in range(indptr[row], indptr[row + 1]):
                if successors[k] < n:
                    band[i, width + position[successors[k]] - i] += discount * probabilities[k]
                else:
                    termination += probabilities[k]
        row_sums[i] = (1.0 - discount) + discount * termination


@tiered_kernel
def eliminate_band(band: Array, row_sums: Array, begin: int, end: int) -> None:
    """Eliminate columns `begin:end`. Stores the multipliers, and 1 / pivot on the diagonal."""
    n, width = row_sums.size, band.shape[1] // 2
    right = unsigned(width + 1)
    for k in range(begin, end):
        reach = min(width, n - 1 - k)
        pivot = row_sums[k]
        for j in range(unsigned(reach)):
            pivot += band[k, right + j]
        band[k, width] = inverse = 1.0 / pivot
        for below in range(1, reach + 1):
            i, left = k + below, unsigned(width + 1 - below)
            if band[i, width - below] != 0.0:
                band[i, width - below] = multiplier = band[i, width - below] * inverse
                row_sums[i] += multiplier * row_sums[k]
                target, source = band[i], band[k]
                for j in range(unsigned(reach)):
                    target[left + j] += multiplier * source[right + j]


@tiered_kernel
def substitute_band(band: Array, x: Array) -> None:
    """Replace the right-hand side `x` by the solution, given the factors."""
    n, width = x.size, band.shape[1] // 2
    for i in range(n):
        total = x[i]
        for j in range(max(0, i - width), i):
            total += band[i, width + j - i] * x[j]
        x[i] = total
    for i in range(n - 1, -1, -1):
        total = x[i]
        for j in range(i + 1, min(n, i + width + 1)):
            total += band[i, width + j - i] * x[j]
        x[i] = total * band[i, width]


@tiered_kernel
def _substitute_transposed(band: Array, x: Array) -> None:
    n, width = x.size, band.shape[1] // 2
    for i in range(n):
        x[i] *= band[i, width]
        for j in range(i + 1, min(n, i + width + 1)):
            x[j] += band[i, width + j - i] * x[i]
    for i in range(n - 1, -1, -1):
        for j in range(max(0, i - width), i):
            x[j] += band[i, width + j - i] * x[i]
