"""The sparse matrix I - discount * P in the form that iterative methods need, and its ILU."""

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import kernel_with, lean_kernel, signed, unsigned

Triangle = tuple[Array, Array, Array]
"""A triangular matrix in CSR form: the row starts, the columns and the entries."""

_WORK_PER_ROW = 8  # Starting a row takes as long as reading this many of its entries.
_MAX_ROW_SEARCHED = 32  # A longer row is not searched for the entry (j, i) that mirrors (i, j).


class ChainRows(NamedTuple):
    """A Markov chain in which state s has the transitions of CSR row `rows[s]`.

    The successor n, and the row -1, mean termination. A deterministic policy's chain is thus a view
    of its model, with the policy as `rows`.
    """

    rows: Array
    indptr: Array
    successors: Array
    probabilities: Array

    @property
    def n_entries(self) -> int:
        """The number of nonzero entries in the selected rows."""
        return _count_entries(self.rows, self.indptr)


def chain_rows(
    indptr: Array, successors: Array, probabilities: Array, rows: Array | None = None
) -> ChainRows:
    """`ChainRows` in the dtypes that the kernels are compiled for. By default `rows[s]` is s."""
    rows = np.arange(indptr.size - 1, dtype=np.int32) if rows is None else rows
    indptr, successors = (
        frozen(a.view(np.uint32) if a.dtype == np.int32 else a, np.uint32)
        for a in (indptr, successors)
    )
    return ChainRows(frozen(rows, np.int32), indptr, successors, frozen(probabilities, float))


class ChainEquations:
    """I - discount * P, split as D - L - U with the states in `order`, and its D-ILU factors.

    The incomplete factors are (E - L) and (I - U / E), with the diagonal E chosen so that their
    product has the diagonal D (Barrett et al., Templates, 1994, section 3.4). They are exact if the
    matrix is triangular or tridiagonal.

    Attributes:
        row_sums: Each row's sum, 1 - discount * (the probability of not terminating).
        work: The cost of one pass over the matrix, in entries read.
    """

    def __init__(self, chain: ChainRows, discount: float, order: Array | None = None) -> None:
        self.n = n = chain.rows.size
        position = np.arange(n + 1, dtype=np.uint32)
        order = position[:n].copy() if order is None else order
        position[order] = np.arange(n, dtype=np.uint32)
        size = chain.n_entries + 1
        self.lower, self.upper = (
            (np.zeros(n + 1, np.uint32), np.empty(size, np.uint32), np.empty(size))
            for _ in range(2)
        )
        self.row_sums, self.diagonal, self._inverse_pivots = np.empty((3, n))
        _split(*chain, discount, order, position, self.lower, self.upper, self.row_sums)
        _factor(self.lower, self.upper, self.row_sums, self.diagonal, self._inverse_pivots)
        self.work = int(self.lower[0][n]) + int(self.upper[0][n]) + _WORK_PER_ROW * n

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        """The matrix times `x`."""
        product = np.empty(self.n)
        apply = _multiply_transposed if transposed else _multiply
        apply(self.lower, self.upper, self.diagonal, x, product)
        return product

    def term_counts(self, transposed: bool) -> Array:
        """How many terms are summed in each entry of a product."""
        below, above = (
            np.bincount(columns[: starts[-1]], minlength=self.n) if transposed else np.diff(starts)
            for starts, columns, _ in (self.lower, self.upper)
        )
        return 1 + below + above

    def solve_ilu(self, rhs: Array, transposed: bool = False) -> Array:
        """Solve with the incomplete factors."""
        return substitute(self.lower, self.upper, self._inverse_pivots, rhs, transposed)

    def precondition(
        self, rhs: Array, transposed: bool = False, guess: Array | None = None
    ) -> tuple[Array, Array]:
        """An approximate solution x, and the matrix times x.

        A `guess` is improved in place. It is used only for the untransposed system.
        """
        if transposed:
            return (x := self.solve_ilu(rhs, True)), self.multiply(x, True)
        x, product = np.empty(self.n) if guess is None else guess, np.empty(self.n)
        pivots = self.diagonal, self._inverse_pivots
        _precondition(self.lower, self.upper, *pivots, rhs, guess is not None, x, product)
        return x, product


def substitute(
    lower: Triangle, upper: Triangle, inverse_pivots: Array, rhs: Array, transposed: bool
) -> Array:
    """The x with (E - L) (I - U / E) x = right, or with that matrix transposed."""
    x = np.empty(rhs.size)
    (_substitute_transposed if transposed else _substitute)(lower, upper, inverse_pivots, rhs, x)
    return x


@lean_kernel
def _count_entries(rows: Array, indptr: Array) -> int:
    total = 0
    for row in rows:
        if row >= 0:
            total += signed(indptr[row + 1] - indptr[row])
    return total


@lean_kernel
def _split(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    order: Array,
    position: Array,
    lower: Triangle,
    upper: Triangle,
    row_sums: Array,
) -> None:
    """Fill L, U and the row sums, with state `order[i]` as row i."""
    n = unsigned(order.size)
    below = above = unsigned(0)
    for i in range(n):
        row, termination = rows[order[i]], 1.0
        if row >= 0:
            termination = 0.0
            for k in range(indptr[row], indptr[row + 1]):
                # An entry is written to both triangles and kept by one, which avoids a branch.
                j = lower[1][below] = upper[1][above] = position[successors[k]]
                lower[2][below] = upper[2][above] = discount * probabilities[k]
                below += unsigned(j < i)
                above += unsigned((j > i) & (j < n))
                termination += probabilities[k] * (j == n)
        lower[0][i + unsigned(1)], upper[0][i + unsigned(1)] = below, above
        row_sums[i] = (1.0 - discount) + discount * termination


@lean_kernel
def _factor(
    lower: Triangle, upper: Triangle, row_sums: Array, diagonal: Array, inverse_pivots: Array
) -> None:
    """Compute D and 1 / E. As in the GTH algorithm, both are sums of nonnegative terms.

    E[i] is the probability of leaving i, less that of returning at once from an earlier state.
    """
    for i in range(row_sums.size):
        total = pivot = row_sums[i]
        for k in range(upper[0][i], upper[0][i + 1]):
            total = pivot = pivot + upper[2][k]
        for k in range(lower[0][i], lower[0][i + 1]):
            j, returning = lower[1][k], 0.0
            if upper[0][j + 1] - upper[0][j] <= _MAX_ROW_SEARCHED:
                for m in range(upper[0][j], upper[0][j + 1]):
                    returning += upper[2][m] * (upper[1][m] == i)
            total += lower[2][k]
            pivot += lower[2][k] * max(
                1.0 - returning * inverse_pivots[j], row_sums[j] * inverse_pivots[j]
            )
        diagonal[i], inverse_pivots[i] = total, 1.0 / pivot


@kernel_with(_nrt=False, fastmath={"contract"}, forceinline=True)
def _gather(triangle: Triangle, i: int, x: Array) -> float:
    """Row i times `x`."""
    total, k, end = 0.0, unsigned(triangle[0][i]), triangle[0][i + unsigned(1)]
    while k < end:
        total += triangle[2][k] * x[triangle[1][k]]
        k += unsigned(1)
    return total


@kernel_with(_nrt=False, fastmath={"contract"}, forceinline=True)
def _scatter(triangle: Triangle, i: int, amount: float, x: Array) -> None:
    """Add `amount` times row i to `x`."""
    for k in range(triangle[0][i], triangle[0][i + unsigned(1)]):
        x[triangle[1][k]] += triangle[2][k] * amount


@lean_kernel
def _multiply(lower: Triangle, upper: Triangle, diagonal: Array, x: Array, out: Array) -> None:
    for i in range(unsigned(x.size)):
        out[i] = diagonal[i] * x[i] - _gather(lower, i, x) - _gather(upper, i, x)


@lean_kernel
def _multiply_transposed(
    lower: Triangle, upper: Triangle, diagonal: Array, x: Array, out: Array
) -> None:
    for i in range(unsigned(x.size)):
        out[i] = diagonal[i] * x[i]
    for i in range(unsigned(x.size)):
        _scatter(lower, i, -x[i], out)
        _scatter(upper, i, -x[i], out)


@lean_kernel
def _substitute(
    lower: Triangle, upper: Triangle, inverse_pivots: Array, rhs: Array, x: Array
) -> None:
    for i in range(unsigned(x.size)):
        x[i] = (rhs[i] + _gather(lower, i, x)) * inverse_pivots[i]
    for back in range(x.size):
        i = unsigned(x.size - 1 - back)
        x[i] += _gather(upper, i, x) * inverse_pivots[i]


@lean_kernel
def _precondition(
    lower: Triangle,
    upper: Triangle,
    diagonal: Array,
    inverse_pivots: Array,
    rhs: Array,
    has_guess: bool,
    x: Array,
    product: Array,
) -> None:
    """A residual, an ILU solve and a product, sharing their sums (Eisenstat, 1981)."""
    for i in range(unsigned(x.size)):
        if has_guess:
            product[i] = above = _gather(upper, i, x)
            rest = x[i] + (rhs[i] + above - diagonal[i] * x[i]) * inverse_pivots[i]
        else:
            product[i], rest = 0.0, rhs[i] * inverse_pivots[i]
        x[i] = rest + _gather(lower, i, x) * inverse_pivots[i]
    for back in range(x.size):
        i = unsigned(x.size - 1 - back)
        above = _gather(upper, i, x)
        x[i] += (above - product[i]) * inverse_pivots[i]
        product[i] = diagonal[i] * x[i] - above
    for i in range(unsigned(x.size)):
        product[i] -= _gather(lower, i, x)


@lean_kernel
def _substitute_transposed(
    lower: Triangle, upper: Triangle, inverse_pivots: Array, rhs: Array, x: Array
) -> None:
    for i in range(unsigned(x.size)):
        x[i] = rhs[i]
    for i in range(unsigned(x.size)):
        _scatter(upper, i, x[i] * inverse_pivots[i], x)
    for back in range(x.size):
        i = unsigned(x.size - 1 - back)
        x[i] *= inverse_pivots[i]
        _scatter(lower, i, x[i], x)
