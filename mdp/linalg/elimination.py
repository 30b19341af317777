"""Sparse Gaussian elimination: for a general chain, and for a deterministic one.

`SparseLU` orders the states by nested dissection. A symbolic factorisation on the elimination tree
(Liu, 1990) then gives the cost before any arithmetic is done. The pivots are those of the GTH
algorithm, as in `banded`, so the result is accurate however long the chain takes to terminate.
"""

import math
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.banded import require_finite
from mdp.linalg.equations import ChainEquations, ChainRows, Triangle, substitute
from mdp.linalg.ordering import nested_dissection_order

# Elimination is ruled out above this work, or above this many entries in each factor.
_MAX_WORK, _MAX_ENTRIES = 1e11, 150_000_000
_WORK_PER_CALL = 1e8  # Python can handle Ctrl-C only between calls of a kernel.


class SparseLU:
    """The exact LU factors of I - discount * P, computed on first use."""

    def __init__(self, chain: ChainRows, discount: float) -> None:
        self._chain, self._discount = chain, discount
        self.factored = False

    @cached_property
    def work(self) -> float:
        """The cost of factoring, in entries read; inf if it needs too much time or memory."""
        graph = _undirected(ChainEquations(self._chain, self._discount))
        # A separator of k states fills in completely, which alone costs k**3 / 6.
        order = nested_dissection_order(*graph, int((6 * _MAX_WORK) ** (1 / 3)))
        if order is None:
            return math.inf
        self._order = order.astype(np.uint32)
        self._equations = ChainEquations(self._chain, self._discount, self._order)
        self._graph = _undirected(self._equations)
        self._counts, self._parents = np.zeros((2, order.size), np.int64)
        count_only = (np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0))
        if not self._symbolic_pass(self._counts, count_only):
            return math.inf
        # A row of c entries costs c**2 / 2, and its overhead is that of 8 more entries.
        work = float(np.square(self._counts + 8.0).sum()) / 2
        return work if work <= _MAX_WORK else math.inf

    def solve(self, rhs: Array, *, transposed: bool = False) -> Array:
        """The solution, to within rounding error. `work` must be finite."""
        x = np.empty(rhs.size)
        x[self._order] = substitute(*self._factors, rhs[self._order], transposed)
        return require_finite(x)

    def _symbolic_pass(self, offsets: Array, upper: Triangle) -> bool:
        self._parents.fill(-1)
        return _symbolic_factor(
            *self._graph, self._parents, self._parents.copy(), offsets, upper[1]
        )

    @cached_property
    def _factors(self) -> tuple[Triangle, Triangle, Array]:
        equations, n, starts = self._equations, self._order.size, np.r_[0, np.cumsum(self._counts)]
        upper = (starts.astype(np.uint32), np.empty(starts[-1], np.uint32), np.zeros(starts[-1]))
        self._symbolic_pass(starts[:-1].copy(), upper)
        transpose = _matrix(upper).tocsc()
        lower = (
            transpose.indptr.astype(np.uint32),
            transpose.indices.astype(np.uint32),
            transpose.data,
        )
        row_sums, inverse_pivots, row = equations.row_sums.copy(), np.empty(n), np.zeros(n)
        arguments = (equations.lower, equations.upper, lower, upper, row_sums, inverse_pivots, row)
        done = 0
        while done < n:
            done = _eliminate(*arguments, done)
        self.factored = True
        return lower, upper, inverse_pivots


def _matrix(triangle: Triangle) -> sp.csr_array:
    starts, columns, weights = triangle
    entries = weights[: starts[-1]], columns[: starts[-1]].view(np.int32), starts.view(np.int32)
    return sp.csr_array(entries, shape=(starts.size - 1,) * 2)


def _undirected(equations: ChainEquations) -> tuple[Array, Array]:
    """The adjacency lists of the symmetrised graph, in CSR form."""
    graph = _matrix(equations.lower) + _matrix(equations.upper)
    graph = (graph + graph.T).tocsr()
    return graph.indptr.astype(np.int64), graph.indices.astype(np.int64)


@lean_kernel
def _symbolic_factor(
    indptr: Array, neighbours: Array, parents: Array, marks: Array, offsets: Array, columns: Array
) -> bool:
    """Find the nonzero pattern of U from the elimination tree. Returns False if it is too large.

    Row j's columns are written to `columns` from `offsets[j]` on. If `columns` is empty, they are
    only counted in `offsets`.
    """
    entries = 0
    for i in range(parents.size):
        marks[i] = i
        for k in range(indptr[i], indptr[i + 1]):
            j = neighbours[k]
            while j < i and marks[j] != i:
                if columns.size:
                    columns[offsets[j]] = i
                if parents[j] < 0:
                    parents[j] = i
                marks[j], offsets[j], entries = i, offsets[j] + 1, entries + 1
                j = parents[j]
        if entries > _MAX_ENTRIES:
            return False
    return True


@lean_kernel
def _eliminate(
    given_lower: Triangle,
    given_upper: Triangle,
    lower: Triangle,
    upper: Triangle,
    row_sums: Array,
    inverse_pivots: Array,
    row: Array,
    i: int,
) -> int:
    """Factor rows from `i` on, for a bounded amount of work. Returns the next row."""
    work = 0.0
    while i < row.size and work < _WORK_PER_CALL:
        for starts, columns, weights in (given_lower, given_upper):
            for k in range(starts[i], starts[i + 1]):
                row[columns[k]] += weights[k]
        for k in range(lower[0][i], lower[0][i + 1]):
            j = unsigned(lower[1][k])
            lower[2][k], multiplier, row[j] = row[j], row[j] * inverse_pivots[j], 0.0
            if multiplier != 0.0:
                row_sums[i] += multiplier * row_sums[j]
                for m in range(upper[0][j], upper[0][j + unsigned(1)]):
                    row[upper[1][m]] += multiplier * upper[2][m]
                work += upper[0][j + unsigned(1)] - upper[0][j]
        pivot, row[i] = row_sums[i], 0.0
        for k in range(upper[0][i], upper[0][i + 1]):
            upper[2][k], row[upper[1][k]] = row[upper[1][k]], 0.0
            pivot += upper[2][k]
        inverse_pivots[i], i = 1.0 / pivot, i + 1
    return i


def solve_deterministic(chain: ChainRows, discount: float, rhs: Array) -> Array:
    """The x with x = rhs + discount * P x, in O(n), if each state has at most one successor.

    The discount must be below 1.
    """
    n = rhs.size
    next_state, in_degree, order = np.zeros((3, n + 1), np.uint32)
    x = np.append(rhs, 0.0)
    _solve_along_paths(
        chain.rows, chain.indptr, chain.successors, discount, next_state, in_degree, order, x
    )
    return x[:n]


@lean_kernel
def _solve_along_paths(
    rows: Array,
    indptr: Array,
    successors: Array,
    discount: float,
    next_state: Array,
    in_degree: Array,
    order: Array,
    x: Array,
) -> None:
    """Solve in place, by a topological sort of a graph whose out-degrees are 1.

    Removing states of in-degree 0 leaves only cycles. One root of each cycle gets its value from a
    geometric series, and all other states follow by back-substitution.
    """
    n, peeled, done = rows.size, unsigned(0), unsigned(0)
    # Node n, termination, must never be removed.
    in_degree[n] = 1
    for state in range(n):
        next_state[state] = successors[indptr[rows[state]]] if rows[state] >= 0 else n
        in_degree[next_state[state]] += 1
    for state in range(n):
        order[peeled] = state
        peeled += unsigned(in_degree[state] == 0)
    while done < peeled:
        order[peeled] = following = next_state[order[done]]
        in_degree[following] -= 1
        peeled, done = peeled + unsigned(in_degree[following] == 0), done + unsigned(1)
    for root in range(n):
        if in_degree[root]:
            total, steps, weight, last, member = x[root], 1.0, discount, peeled, next_state[root]
            while member != root:
                total, steps, weight = total + weight * x[member], steps + weight, weight * discount
                order[last] = member
                in_degree[member] = 0
                last = last + unsigned(1)
                member = next_state[member]
            x[root], peeled = total / (steps * (1 - discount)), last
    for back in range(peeled):
        member = order[peeled - unsigned(1) - back]
        x[member] += discount * x[next_state[member]]
