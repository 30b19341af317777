"""A chain's equations (I - discount * P) x = b, laid out for iterating on them."""

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import kernel_with, lean_kernel, signed, unsigned

Triangle = tuple[Array, Array, Array]
"""Compressed sparse rows: where each starts, the columns and the weights."""

_WORK_A_STATE = 8  # Starting on a row takes as long as reading this many of its moves.
_LONGEST_SEARCH = 32


class Moves(NamedTuple):
    """A chain in which state s follows sparse row `rows[s]`.

    It ends on successor n, and where the row is -1. So a policy's chain is a view of its model.
    """

    rows: Array
    indptr: Array
    successors: Array
    probabilities: Array

    @property
    def n_moves(self) -> int:
        """How many outcomes the rows that are followed have."""
        return _count(self.rows, self.indptr)


def moves_of(
    indptr: Array, successors: Array, probabilities: Array, rows: Array | None = None
) -> Moves:
    """Moves in the types that the kernels are compiled for. By default state s follows row s."""
    rows = np.arange(indptr.size - 1, dtype=np.int32) if rows is None else rows
    indptr, successors = (
        frozen(a.view(np.uint32) if a.dtype == np.int32 else a, np.uint32)
        for a in (indptr, successors)
    )
    return Moves(frozen(rows, np.int32), indptr, successors, frozen(probabilities, float))


class Equations:
    """The matrix as D - L - U, with the states in a given order, and its incomplete factors.

    The factors are (E - L) and (I - U / E), with the pivots E chosen so that their product has the
    diagonal D. That is ILU(0) kept to the diagonal. It is exact if all moves go one way in the
    order, or along a line.

    Attributes:
        leaks: Each row's sum, which is the chance of ending or being discounted away.
        work: The cost of one pass over the matrix, counted in moves.
    """

    def __init__(self, moves: Moves, discount: float, order: Array | None = None) -> None:
        self.n = n = moves.rows.size
        position = np.arange(n + 1, dtype=np.uint32)
        order = position[:n].copy() if order is None else order
        position[order] = np.arange(n, dtype=np.uint32)
        size = moves.n_moves + 1
        self.lower, self.upper = (
            (np.zeros(n + 1, np.uint32), np.empty(size, np.uint32), np.empty(size))
            for _ in range(2)
        )
        self.leaks, self.diagonal, self._inverse_pivots = np.empty((3, n))
        _split(*moves, discount, order, position, self.lower, self.upper, self.leaks)
        _factor(self.lower, self.upper, self.leaks, self.diagonal, self._inverse_pivots)
        self.work = int(self.lower[0][n]) + int(self.upper[0][n]) + _WORK_A_STATE * n

    def times(self, x: Array, transposed: bool = False) -> Array:
        """The matrix times `x`."""
        product = np.empty(self.n)
        multiply = _times_transposed if transposed else _times
        multiply(self.lower, self.upper, self.diagonal, x, product)
        return product

    def terms(self, transposed: bool) -> Array:
        """How many terms each entry of a product sums."""
        below, above = (
            np.bincount(columns[: starts[-1]], minlength=self.n) if transposed else np.diff(starts)
            for starts, columns, _ in (self.lower, self.upper)
        )
        return 1 + below + above

    def roughly_solve(self, right: Array, transposed: bool = False) -> Array:
        """Solve with the incomplete factors."""
        return substitute(self.lower, self.upper, self._inverse_pivots, right, transposed)

    def step(
        self, right: Array, transposed: bool = False, guess: Array | None = None
    ) -> tuple[Array, Array]:
        """A rough solution, and the matrix times it. Untransposed, it can improve a `guess`."""
        if transposed:
            return (x := self.roughly_solve(right, True)), self.times(x, True)
        x, image = np.empty(self.n) if guess is None else guess, np.empty(self.n)
        pivots = self.diagonal, self._inverse_pivots
        _step(self.lower, self.upper, *pivots, right, guess is not None, x, image)
        return x, image


def substitute(
    lower: Triangle, upper: Triangle, inverse_pivots: Array, right: Array, transposed: bool
) -> Array:
    """The x with (E - L) (I - U / E) x = right, or with that matrix transposed."""
    x = np.empty(right.size)
    (_substitute_transposed if transposed else _substitute)(lower, upper, inverse_pivots, right, x)
    return x


@lean_kernel
def _count(rows: Array, indptr: Array) -> int:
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
    leaks: Array,
) -> None:
    n = unsigned(order.size)
    below = above = unsigned(0)
    for i in range(n):
        row, ends = rows[order[i]], 1.0
        if row >= 0:
            ends = 0.0
            for k in range(indptr[row], indptr[row + 1]):
                # A move is written to both sides and kept by one: that is faster than a branch.
                j = lower[1][below] = upper[1][above] = position[successors[k]]
                lower[2][below] = upper[2][above] = discount * probabilities[k]
                below += unsigned(j < i)
                above += unsigned((j > i) & (j < n))
                ends += probabilities[k] * (j == n)
        lower[0][i + unsigned(1)], upper[0][i + unsigned(1)] = below, above
        leaks[i] = (1.0 - discount) + discount * ends


@lean_kernel
def _factor(
    lower: Triangle, upper: Triangle, leaks: Array, diagonal: Array, inverse_pivots: Array
) -> None:
    """Sum each pivot from the ways to leave, less those that come straight back."""
    for i in range(leaks.size):
        total = pivot = leaks[i]
        for k in range(upper[0][i], upper[0][i + 1]):
            total = pivot = pivot + upper[2][k]
        for k in range(lower[0][i], lower[0][i + 1]):
            j, back = lower[1][k], 0.0
            if upper[0][j + 1] - upper[0][j] <= _LONGEST_SEARCH:
                for m in range(upper[0][j], upper[0][j + 1]):
                    back += upper[2][m] * (upper[1][m] == i)
            total += lower[2][k]
            pivot += lower[2][k] * max(1.0 - back * inverse_pivots[j], leaks[j] * inverse_pivots[j])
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
def _times(lower: Triangle, upper: Triangle, diagonal: Array, x: Array, out: Array) -> None:
    for i in range(unsigned(x.size)):
        out[i] = diagonal[i] * x[i] - _gather(lower, i, x) - _gather(upper, i, x)


@lean_kernel
def _times_transposed(
    lower: Triangle, upper: Triangle, diagonal: Array, x: Array, out: Array
) -> None:
    for i in range(unsigned(x.size)):
        out[i] = diagonal[i] * x[i]
    for i in range(unsigned(x.size)):
        _scatter(lower, i, -x[i], out)
        _scatter(upper, i, -x[i], out)


@lean_kernel
def _substitute(
    lower: Triangle, upper: Triangle, inverse_pivots: Array, right: Array, x: Array
) -> None:
    for i in range(unsigned(x.size)):
        x[i] = (right[i] + _gather(lower, i, x)) * inverse_pivots[i]
    for back in range(x.size):
        i = unsigned(x.size - 1 - back)
        x[i] += _gather(upper, i, x) * inverse_pivots[i]


@lean_kernel
def _step(
    lower: Triangle,
    upper: Triangle,
    diagonal: Array,
    inverse_pivots: Array,
    right: Array,
    guessed: bool,
    x: Array,
    image: Array,
) -> None:
    """A residual, a substitution and a product, which share their sums as in Eisenstat's trick."""
    for i in range(unsigned(x.size)):
        if guessed:
            image[i] = above = _gather(upper, i, x)
            rest = x[i] + (right[i] + above - diagonal[i] * x[i]) * inverse_pivots[i]
        else:
            image[i], rest = 0.0, right[i] * inverse_pivots[i]
        x[i] = rest + _gather(lower, i, x) * inverse_pivots[i]
    for back in range(x.size):
        i = unsigned(x.size - 1 - back)
        above = _gather(upper, i, x)
        x[i] += (above - image[i]) * inverse_pivots[i]
        image[i] = diagonal[i] * x[i] - above
    for i in range(unsigned(x.size)):
        image[i] -= _gather(lower, i, x)


@lean_kernel
def _substitute_transposed(
    lower: Triangle, upper: Triangle, inverse_pivots: Array, right: Array, x: Array
) -> None:
    for i in range(unsigned(x.size)):
        x[i] = right[i]
    for i in range(unsigned(x.size)):
        _scatter(upper, i, x[i] * inverse_pivots[i], x)
    for back in range(x.size):
        i = unsigned(x.size - 1 - back)
        x[i] *= inverse_pivots[i]
        _scatter(lower, i, x[i], x)
