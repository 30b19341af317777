"""Sparse Gaussian elimination: for a general chain, and for a deterministic one.

`SparseLU` orders the states by nested dissection. A symbolic factorisation on the elimination tree
(Liu, 1990) then gives the cost before any arithmetic is done. The pivots are those of the GTH
algorithm, as in `banded`, so the result is accurate however long the chain takes to terminate.
"""

import math
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array, sparse_rows
from mdp._utils.kernels import lean_kernel, unsigned
from mdp._utils.threads import block_count, even_blocks, in_blocks
from mdp.linalg.banded import require_finite
from mdp.linalg.equations import ChainRows, Entries, add_product, substitute_backwards
from mdp.linalg.ordering import nested_dissection_order

_Triangle = tuple[Array, Array, Array]  # In CSR form: the row starts, the columns and the entries.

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
        graph = _undirected(self._chain.reordered(np.arange(self._chain.rows.size)))
        # A separator of k states fills in completely, which alone costs k**3 / 6.
        order = nested_dissection_order(*graph, int((6 * _MAX_WORK) ** (1 / 3)))
        if order is None:
            return math.inf
        self._order = order.astype(np.uint32)
        self._ordered = self._chain.reordered(order)
        self._graph = _undirected(self._ordered)
        self._counts, self._parents = np.zeros((2, order.size), np.int64)
        count_only = (np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0))
        if not self._symbolic_pass(self._counts, count_only):
            return math.inf
        # A row of c entries costs c**2 / 2, and its overhead is that of 8 more entries.
        work = float(np.square(self._counts + 8.0).sum()) / 2
        return work if work <= _MAX_WORK else math.inf

    def solve(self, rhs: Array, *, transposed: bool = False) -> Array:
        """The solution, to within rounding error. `work` must be finite."""
        (lower, upper, inverse_pivots), x = self._factors, np.empty(rhs.size)
        if transposed:
            lower, upper = ((columns, rows, weights) for rows, columns, weights in (upper, lower))
        y = rhs[self._order].astype(float)
        add_product(lower, 0, lower[0].size, y, y)
        with np.errstate(over="ignore", invalid="ignore"):
            y *= inverse_pivots
        substitute_backwards(upper, 0, upper[0].size, y)
        x[self._order] = y
        return require_finite(x)

    def _symbolic_pass(self, offsets: Array, upper: _Triangle) -> bool:
        self._parents.fill(-1)
        return _symbolic_factor(
            *self._graph, self._parents, self._parents.copy(), offsets, upper[1]
        )

    @cached_property
    def _factors(self) -> tuple[Entries, Entries, Array]:
        """L, U and 1 / E, such that the matrix is (I - L) E (I - U)."""
        n, starts = self._order.size, np.r_[0, np.cumsum(self._counts)].astype(np.uint32)
        upper = (starts, np.empty(starts[-1], np.uint32), np.zeros(starts[-1]))
        self._symbolic_pass(starts[:-1].astype(np.int64), upper)
        by_column = sparse_rows(*upper, n).tocsc()
        lower = by_column.indptr.astype(np.uint32), by_column.indices.view("u4"), by_column.data
        row_sums, inverse_pivots, row = np.empty(n), np.empty(n), np.zeros(n + 1)
        arguments = (self._discount, lower, upper, row_sums, inverse_pivots, row)
        _, indptr, successors, probabilities = self._ordered
        done = 0
        while done < n:
            done = _eliminate(indptr, successors, probabilities, *arguments, done)
        self.factored = True
        return _as_list(*lower), _as_list(*upper), inverse_pivots


def _as_list(starts: Array, columns: Array, weights: Array) -> Entries:
    return np.repeat(np.arange(starts.size - 1, dtype=np.uint32), np.diff(starts)), columns, weights


def _undirected(chain: ChainRows) -> tuple[Array, Array]:
    """The adjacency lists of the symmetrised graph, in CSR form. State s must have row s."""
    n = chain.rows.size
    graph = sparse_rows(*chain[1:], n + 1)[:, :n]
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
    indptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    lower: _Triangle,
    upper: _Triangle,
    row_sums: Array,
    inverse_pivots: Array,
    row: Array,
    i: int,
) -> int:
    """Factor rows from `i` on, for a bounded amount of work. Returns the next row."""
    work, n = 0.0, row_sums.size
    while i < n and work < _WORK_PER_CALL:
        for k in range(indptr[i], indptr[i + 1]):
            row[successors[k]] += discount * probabilities[k]
        row_sum, row[n] = (1.0 - discount) + row[n], 0.0
        for k in range(lower[0][i], lower[0][i + 1]):
            j = unsigned(lower[1][k])
            lower[2][k], entry, row[j] = row[j] * inverse_pivots[j], row[j], 0.0
            if entry != 0.0:
                row_sum += lower[2][k] * row_sums[j]
                for m in range(upper[0][j], upper[0][j + unsigned(1)]):
                    row[upper[1][m]] += entry * upper[2][m]
                work += upper[0][j + unsigned(1)] - upper[0][j]
        pivot, row[i] = row_sum, 0.0
        for k in range(upper[0][i], upper[0][i + 1]):
            pivot += row[upper[1][k]]
        for k in range(upper[0][i], upper[0][i + 1]):
            upper[2][k], row[upper[1][k]] = row[upper[1][k]] / pivot, 0.0
        row_sums[i], inverse_pivots[i], i = row_sum, 1.0 / pivot, i + 1
    return i


def solve_deterministic(chain: ChainRows, discount: float, rhs: Array, rtol: float) -> Array:
    """The x with x = rhs + discount * P x, if each state has at most one successor.

    By pointer jumping (Wyllie, 1979): after k rounds, each state has the sum over its next 2**k
    steps and the state that they lead to. The residual is then at most discount**(2**k) times
    `rhs`, and the rounds stop when that factor is below `rtol`. The discount must be below 1.
    """
    n, weight = rhs.size, discount
    bounds = even_blocks(n, block_count(2 * n))
    x, ahead = np.append(rhs, 0.0), np.full(n + 1, n, np.uint32)
    new_x, new_ahead = np.zeros(n + 1), ahead.copy()
    in_blocks(_find_successors, bounds, *chain[:3], ahead)
    while weight > rtol:
        nearest = min(in_blocks(_jump, bounds, weight, x, ahead, new_x, new_ahead))[0]
        x, ahead, new_x, new_ahead = new_x, new_ahead, x, ahead
        weight = weight * weight if nearest < n else 0.0
    return x[:n]


@lean_kernel
def _find_successors(
    rows: Array, indptr: Array, successors: Array, ahead: Array, begin: int, end: int
) -> None:
    for state in range(unsigned(begin), unsigned(end)):
        if rows[state] >= 0:
            ahead[state] = successors[indptr[unsigned(rows[state])]]


@lean_kernel
def _jump(
    weight: float, x: Array, ahead: Array, new_x: Array, new_ahead: Array, begin: int, end: int
) -> tuple[int]:
    """Double the number of steps. Returns the lowest state reached, or n if all have terminated."""
    lowest = ahead[-1]
    for state in range(unsigned(begin), unsigned(end)):
        new_x[state] = x[state] + weight * x[ahead[state]]
        new_ahead[state] = further = ahead[ahead[state]]
        lowest = min(lowest, further)
    return (lowest,)
