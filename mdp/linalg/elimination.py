"""Sparse Gaussian elimination, whose cost is known before it starts.

As along a band, nothing is ever subtracted, so it is accurate however long the chain takes to end.
"""

import math
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.banded import checked
from mdp.linalg.equations import Equations, Moves, Triangle, substitute
from mdp.linalg.ordering import dissection_order

_MOST_WORK, _MOST_ENTRIES = 1e11, 150_000_000
_WORK_A_CALL = 1e8


class Elimination:
    """The exact factors of I - discount * P, made when they are first needed."""

    def __init__(self, moves: Moves, discount: float) -> None:
        self._moves, self._discount = moves, discount
        self.factored = False

    @cached_property
    def work(self) -> float:
        """What factoring costs, counted in moves; inf if that is beyond time or memory."""
        given = _undirected(Equations(self._moves, self._discount))
        order = dissection_order(*given, int((6 * _MOST_WORK) ** (1 / 3)))
        if order is None:
            return math.inf
        self._order = order.astype(np.uint32)
        self._equations = Equations(self._moves, self._discount, self._order)
        self._graph = _undirected(self._equations)
        self._counts, self._parents = np.zeros((2, order.size), np.int64)
        nothing = (np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0))
        if not self._trace(self._counts, nothing):
            return math.inf
        work = float(np.square(self._counts + 8.0).sum()) / 2
        return work if work <= _MOST_WORK else math.inf

    def solve(self, right: Array, *, transposed: bool = False) -> Array:
        """The solution, to within rounding. `work` must be finite."""
        x = np.empty(right.size)
        x[self._order] = substitute(*self._factors, right[self._order], transposed)
        return checked(x)

    def _trace(self, places: Array, upper: Triangle) -> bool:
        self._parents.fill(-1)
        return _trace_fill(*self._graph, self._parents, self._parents.copy(), places, upper[1])

    @cached_property
    def _factors(self) -> tuple[Triangle, Triangle, Array]:
        given, n, starts = self._equations, self._order.size, np.r_[0, np.cumsum(self._counts)]
        upper = (starts.astype(np.uint32), np.empty(starts[-1], np.uint32), np.zeros(starts[-1]))
        self._trace(starts[:-1].copy(), upper)
        mirror = _matrix(upper).tocsc()
        lower = (mirror.indptr.astype(np.uint32), mirror.indices.astype(np.uint32), mirror.data)
        leaks, inverse_pivots, row = given.leaks.copy(), np.empty(n), np.zeros(n)
        state = (given.lower, given.upper, lower, upper, leaks, inverse_pivots, row)
        done = 0
        while done < n:
            done = _eliminate(*state, done)
        self.factored = True
        return lower, upper, inverse_pivots


def _matrix(triangle: Triangle) -> sp.csr_array:
    starts, columns, weights = triangle
    entries = weights[: starts[-1]], columns[: starts[-1]].view(np.int32), starts.view(np.int32)
    return sp.csr_array(entries, shape=(starts.size - 1,) * 2)


def _undirected(equations: Equations) -> tuple[Array, Array]:
    """Each state's neighbours, whichever way the move goes."""
    graph = _matrix(equations.lower) + _matrix(equations.upper)
    graph = (graph + graph.T).tocsr()
    return graph.indptr.astype(np.int64), graph.indices.astype(np.int64)


@lean_kernel
def _trace_fill(
    indptr: Array, neighbours: Array, parents: Array, marks: Array, places: Array, columns: Array
) -> bool:
    """Find the upper factor's entries by climbing the elimination tree, unless they are too many.

    Row j's go at `places[j]` in `columns`. If that is empty, they are only counted.
    """
    entries = 0
    for i in range(parents.size):
        marks[i] = i
        for k in range(indptr[i], indptr[i + 1]):
            j = neighbours[k]
            while j < i and marks[j] != i:
                if columns.size:
                    columns[places[j]] = i
                if parents[j] < 0:
                    parents[j] = i
                marks[j], places[j], entries = i, places[j] + 1, entries + 1
                j = parents[j]
        if entries > _MOST_ENTRIES:
            return False
    return True


@lean_kernel
def _eliminate(
    given_lower: Triangle,
    given_upper: Triangle,
    lower: Triangle,
    upper: Triangle,
    leaks: Array,
    inverse_pivots: Array,
    row: Array,
    i: int,
) -> int:
    """Factor some rows from `i` on, and return the next."""
    work = 0.0
    while i < row.size and work < _WORK_A_CALL:
        for starts, columns, weights in (given_lower, given_upper):
            for k in range(starts[i], starts[i + 1]):
                row[columns[k]] += weights[k]
        for k in range(lower[0][i], lower[0][i + 1]):
            j = unsigned(lower[1][k])
            lower[2][k], share, row[j] = row[j], row[j] * inverse_pivots[j], 0.0
            if share != 0.0:
                leaks[i] += share * leaks[j]
                for m in range(upper[0][j], upper[0][j + unsigned(1)]):
                    row[upper[1][m]] += share * upper[2][m]
                work += upper[0][j + unsigned(1)] - upper[0][j]
        pivot, row[i] = leaks[i], 0.0
        for k in range(upper[0][i], upper[0][i + 1]):
            upper[2][k], row[upper[1][k]] = row[upper[1][k]], 0.0
            pivot += upper[2][k]
        inverse_pivots[i], i = 1.0 / pivot, i + 1
    return i


def along_paths(moves: Moves, discount: float, right: Array) -> Array:
    """The x with x = right + discount * P x, if no row has two moves. The discount is below 1."""
    n = right.size
    ahead, entries, order = np.zeros((3, n + 1), np.uint32)
    x = np.append(right, 0.0)
    _follow(moves.rows, moves.indptr, moves.successors, discount, ahead, entries, order, x)
    return x[:n]


@lean_kernel
def _follow(
    rows: Array,
    indptr: Array,
    successors: Array,
    discount: float,
    ahead: Array,
    entries: Array,
    order: Array,
    x: Array,
) -> None:
    """Peel off the states that none enters, sum the cycles that are left, and work back."""
    n, peeled, done = rows.size, unsigned(0), unsigned(0)
    entries[n] = 1  # The end is never peeled.
    for state in range(n):
        ahead[state] = successors[indptr[rows[state]]] if rows[state] >= 0 else n
        entries[ahead[state]] += 1
    for state in range(n):
        order[peeled] = state
        peeled += unsigned(entries[state] == 0)
    while done < peeled:
        order[peeled] = following = ahead[order[done]]
        entries[following] -= 1
        peeled, done = peeled + unsigned(entries[following] == 0), done + unsigned(1)
    for cut in range(n):
        if entries[cut]:
            total, steps, weight, last, on = x[cut], 1.0, discount, peeled, ahead[cut]
            while on != cut:
                total, steps, weight = total + weight * x[on], steps + weight, weight * discount
                order[last], entries[on], last, on = on, 0, last + unsigned(1), ahead[on]
            x[cut], peeled = total / (steps * (1 - discount)), last
    for back in range(peeled):
        on = order[peeled - unsigned(1) - back]
        x[on] += discount * x[ahead[on]]
