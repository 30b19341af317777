"""Gaussian elimination for a chain whose states can be numbered so that moves are short.

Each pivot is found as the sum of the ways to leave its state, not as one minus the chance of
staying (the method of Grassmann, Taksar and Heyman). Nothing is ever subtracted, so the factors
are accurate however long the chain takes to end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mdp._utils.arrays import Array, frozen, sparse_rows
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.errors import ConvergenceError
from mdp.linalg.equations import Moves

_FLOPS_A_CALL = 10**8
_PROBED_MOVES, _DOUBLINGS, _MANY_IN_REACH = 48, 12, 1000


@dataclass(frozen=True)
class Line:
    """Each state's `position` in a line, along which no move is longer than `width`."""

    position: Array
    width: int


def line_within(indptr: Array, successors: Array, width: int) -> Line | None:
    """A numbering with no move longer than `width`, if one is found.

    State s moves to `successors[indptr[s]:indptr[s + 1]]`, where n, the end, is no move.
    """
    indptr = frozen(indptr)
    position = frozen(np.arange(indptr.size - 1, dtype=np.int32))
    if (found := _width(indptr, successors, position, width)) > width:
        if fans_out(indptr, successors, width):
            return None
        position = frozen(_breadth_first_positions(indptr, successors))
        found = _width(indptr, successors, position, width)
    return Line(position, found) if found <= width else None


def fans_out(indptr: Array, successors: Array, width: int) -> bool:
    """A quick proof that no numbering is as narrow as `width`; False if none is found.

    In a band, k moves reach at most 2 k width + 1 states, and one state is entered from at most
    2 width + 1.
    """
    n = indptr.size - 1
    sample = np.arange(0, n, 1 + n // (8 * width + 4))
    places, entered = _moves_from(indptr, successors, sample)
    entered = _distinct(entered * sample.size + places) // sample.size
    if np.bincount(entered)[:n].max(initial=0) > 2 * width + 1:
        return True
    for start in n // 3, 2 * n // 3:
        most = min(_PROBED_MOVES, n // (2 * width + 1))
        for moves, count in zip(range(1, most), _reach(indptr, successors, start), strict=False):
            if count > 2 * moves * width + 1:
                return True
    return False


def grows_fast(indptr: Array, successors: Array) -> bool:
    """Whether one more move still doubles the states in reach, once these are many."""
    before = 1
    for count in islice(_reach(indptr, successors, (indptr.size - 1) // 3), _DOUBLINGS):
        if before > _MANY_IN_REACH:
            return count > 2 * before
        before = count
    return False


def _reach(indptr: Array, successors: Array, start: int) -> Iterator[int]:
    """How many states lie within one move of `start`, within two, and so on."""
    seen, layer, count = np.zeros(indptr.size, bool), np.array([start]), 1
    seen[[start, -1]] = True
    while layer.size:
        ahead = _moves_from(indptr, successors, layer)[1]
        layer = _distinct(ahead[~seen[ahead]])
        seen[layer], count = True, count + layer.size
        yield count


def _moves_from(indptr: Array, successors: Array, states: Array) -> tuple[Array, Array]:
    """For each move out of `states`, the place of its state among them, and where it leads."""
    starts, stops = indptr[states].astype(np.int64), indptr[states + 1]
    places = np.repeat(np.arange(states.size), counts := stops - starts)
    offsets = stops - counts.cumsum()
    return places, successors[offsets[places] + np.arange(places.size)].astype(np.int64)


def _distinct(numbers: Array) -> Array:
    """As `np.unique`, which takes several times as long."""
    numbers, new = np.sort(numbers), np.ones(numbers.size, bool)
    new[1:] = numbers[1:] != numbers[:-1]
    return numbers[new]


def _breadth_first_positions(indptr: Array, successors: Array) -> Array:
    """Reverse Cuthill-McKee: neighbours in the undirected graph end up close together."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n = indptr.size - 1
    graph = sparse_rows(indptr, successors, np.ones(successors.size, bool), n + 1)[:, :n]
    graph.sum_duplicates()
    position = np.empty(n, np.int32)
    position[reverse_cuthill_mckee(graph)] = np.arange(n)
    return position


def checked(solution: Array) -> Array:
    """Return the solution of a policy's equations, unless it has overflowed."""
    if not np.isfinite(solution).all():
        raise ConvergenceError(
            "a policy's values, or the length of its episodes, overflow floating point: use a "
            "lower discount or smaller rewards"
        )
    return solution


class Band:
    """The factors of I - discount * P, for chains that fit one numbering."""

    def __init__(self, line: Line) -> None:
        self._position = line.position
        n, width = line.position.size, line.width
        self._band = np.empty((n, 2 * width + 1))
        self._scratch = np.empty(n)

    def factor(self, moves: Moves, discount: float) -> None:
        """Factor this chain, in place of the last."""
        band, leaks = self._band, self._scratch
        band.fill(0.0)
        _fill(*moves, discount, self._position, band, leaks)
        stride = max(1, 4 * _FLOPS_A_CALL // band.shape[1] ** 2)
        for begin in range(0, leaks.size, stride):
            _eliminate(band, leaks, begin, min(begin + stride, leaks.size))

    def solve(self, right: Array, *, transposed: bool = False) -> Array:
        """The x with (I - discount * P) x = right, or with that matrix transposed."""
        x = self._scratch
        x[self._position] = right
        (_substitute_transposed if transposed else _substitute)(self._band, x)
        return checked(x[self._position])


@lean_kernel
def _width(indptr: Array, successors: Array, position: Array, widest: int) -> int:
    n, width = position.size, 0
    for state in range(n):
        if width > widest:
            break
        for k in range(indptr[state], indptr[state + 1]):
            if successors[k] < n:
                width = max(width, abs(position[successors[k]] - position[state]))
    return width


@lean_kernel
def _fill(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    position: Array,
    band: Array,
    leaks: Array,
) -> None:
    """Put discount * P[i, j] at `band[i, width + j - i]`, and what is left of row i in `leaks`."""
    n, width = position.size, band.shape[1] // 2
    for state in range(n):
        i, row, ends = position[state], rows[state], 0.0
        if row < 0:
            ends = 1.0
        else:
            for k in range(indptr[row], indptr[row + 1]):
                if successors[k] < n:
                    band[i, width + position[successors[k]] - i] += discount * probabilities[k]
                else:
                    ends += probabilities[k]
        leaks[i] = (1.0 - discount) + discount * ends


@lean_kernel
def _eliminate(band: Array, leaks: Array, begin: int, end: int) -> None:
    """Leave the multipliers below the diagonal, and the pivots' reciprocals on it."""
    n, width = leaks.size, band.shape[1] // 2
    right = unsigned(width + 1)
    for k in range(begin, end):
        reach = min(width, n - 1 - k)
        pivot = leaks[k]
        for j in range(unsigned(reach)):
            pivot += band[k, right + j]
        band[k, width] = inverse = 1.0 / pivot
        for below in range(1, reach + 1):
            i, left = k + below, unsigned(width + 1 - below)
            if band[i, width - below] != 0.0:
                band[i, width - below] = multiplier = band[i, width - below] * inverse
                leaks[i] += multiplier * leaks[k]
                target, source = band[i], band[k]
                for j in range(unsigned(reach)):
                    target[left + j] += multiplier * source[right + j]


@lean_kernel
def _substitute(band: Array, x: Array) -> None:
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


@lean_kernel
def _substitute_transposed(band: Array, x: Array) -> None:
    n, width = x.size, band.shape[1] // 2
    for i in range(n):
        x[i] *= band[i, width]
        for j in range(i + 1, min(n, i + width + 1)):
            x[j] += band[i, width + j - i] * x[i]
    for i in range(n - 1, -1, -1):
        for j in range(max(0, i - width), i):
            x[j] += band[i, width + j - i] * x[i]
