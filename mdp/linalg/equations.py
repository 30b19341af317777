"""The sparse matrix I - discount * P in the form that iterative methods need, and its ILU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import kernel_with, lean_kernel, signed, unsigned
from mdp._utils.threads import block_count, even_blocks, in_blocks

Entries = tuple[Array, Array, Array]
"""A sparse matrix as a list: each entry's row, column and weight.

Short rows of uneven length are read up to four times as fast as in CSR form, since there is no
branch to mispredict. Swapping the first two arrays transposes the matrix.
"""

_WORK_PER_ROW = 3  # A row's vector operations take as long as reading this many entries.
_LONG_ROW = 8
_MAX_ROW_SEARCHED = 32  # A longer row is not searched for the entry (j, i) that mirrors (i, j).
# More blocks use more cores, but leave more entries out of the factors. So their number grows as
# the square root of the work, from one block at this much.
_WORK_OF_ONE_BLOCK, _MAX_BLOCKS = 14_000, 16

ONE_WAY = 0.25
"""Value flows one way through a chain whose `backflow` is below this."""


class ChainRows(NamedTuple):
    """A Markov chain in which state s has the transitions of CSR row `rows[s]`.

    The successor n, and the row -1, mean termination. A deterministic policy's chain is thus a view
    of its model, with the policy as `rows`.
    """

    rows: Array
    indptr: Array
    successors: Array
    probabilities: Array

    def count_entries(self, bounds: Array) -> Array:
        """The number of entries in each block of states. The row -1 counts as one."""
        return np.array(in_blocks(_count_entries, bounds, self.rows, self.indptr), np.int64)[:, 0]

    def reordered(self, order: Array) -> ChainRows:
        """A copy in which state i is state `order[i]`, and has row i."""
        n = order.size
        position = np.full(n + 1, n, np.uint32)
        position[order] = np.arange(n, dtype=np.uint32)
        permuted, bounds = (
            self._replace(rows=frozen(self.rows[order])),
            even_blocks(n, block_count(n)),
        )
        indptr = np.zeros(n + 1, np.uint32)
        indptr[bounds[1:]] = np.cumsum(permuted.count_entries(bounds))
        copy = indptr, np.empty(indptr[n], np.uint32), np.empty(indptr[n])
        in_blocks(_copy_rows, bounds, *permuted, position, *copy)
        return chain_rows(*copy)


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
    """I - discount * P, split as E (D - L - U - O), and its incomplete factors (I - L) (I - U).

    The states are divided into blocks, which are factored and solved independently, on all cores.
    L and U hold the entries below and above the diagonal within a block, and O those between
    blocks. The pivots E are those of D-ILU (Barrett et al., Templates, 1994, section 3.4). Within a
    block the factors are exact if it is triangular or tridiagonal.

    Attributes:
        bounds: The boundaries of the blocks of states. `blocks` numbers them, for `in_blocks`.
        slots: Where each block's entries start.
        n_outside: The number of entries in O.
        backflow: The number of entries in the smaller of L and U, as a fraction of the larger.
        backwards: Whether U is the larger, so that value flows from the last states to the first.
        work: The cost of one `precondition`, in entries read, assuming two cores.
    """

    def __init__(self, chain: ChainRows, discount: float) -> None:
        self.chain, self.discount, self.n = chain, discount, (n := chain.rows.size)
        sizes = chain.count_entries(even_blocks(n, min(_MAX_BLOCKS, block_count(n))))
        work = int(sizes.sum()) + _WORK_PER_ROW * n
        count = min(_MAX_BLOCKS, block_count((work / _WORK_OF_ONE_BLOCK) ** 0.5, 1))
        self.work = 2 * work / min(count, 2)
        self.bounds, self.blocks = even_blocks(n, count), np.arange(count + 1)
        self.slots = np.append(0, np.cumsum(chain.count_entries(self.bounds) + 1))
        size = self.slots[-1]
        self._entries = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size)
        # For each block, the ranges of `_entries` that hold L, U and O.
        self._ranges = np.empty((count, 3, 2), np.int64)
        self._pivots, self._diagonal = np.empty(n), np.empty(n)
        arguments = (self.slots, *self._matrix, np.empty(n, np.uint32), np.empty(n))
        in_blocks(_split_and_factor, self.blocks, *chain, discount, *arguments)
        lower, upper, self.n_outside = np.diff(self._ranges).sum(axis=0)[:, 0].tolist()
        self.backflow = min(lower, upper) / max(lower, upper, 1)
        self.backwards = upper > lower

    def release(self) -> None:
        """Free the entries, which makes room for the next chain's. Nothing more can be solved."""
        del self._entries, self._pivots, self._diagonal

    def diagonal(self) -> Array:
        """The diagonal of I - discount * P."""
        return self._diagonal * self._pivots

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        """The matrix times `x`."""
        return self._multiply(x * self._pivots if transposed else x, transposed, None)

    def precondition(
        self, rhs: Array, transposed: bool = False, guess: Array | None = None
    ) -> tuple[Array, Array]:
        """`guess` or 0, improved by solving with the incomplete factors; and the matrix times it.

        If value flows one way, solving the blocks in that order saves more than threads would.
        """
        matrix, x, partial_product = self._matrix, np.empty(self.n), np.empty(self.n)
        if transposed:
            matrix = self._transposed_blocks
            if guess is not None:
                guess, rhs = guess * self._pivots, rhs.copy()
                _add_between_blocks(self._entries, self._ranges, 1.0, guess, rhs)
        if guess is None and self.backflow < ONE_WAY and self.blocks.size > 2:
            x.fill(0.0)
            rhs = rhs.copy() if transposed else rhs
            for block in self.blocks[:-1][:: -1 if transposed != self.backwards else 1]:
                _smooth(*matrix, rhs, x[:0], x, x, partial_product, block, block + 1)
                if transposed:
                    _add_between_blocks(self._entries, self._ranges[block : block + 1], 1.0, x, rhs)
        else:
            start = x[:0] if guess is None else guess
            in_blocks(_smooth, self.blocks, *matrix, rhs, start, start, x, partial_product)
        product = self._multiply(x, transposed, partial_product)
        return x / self._pivots if transposed else x, product

    @property
    def _matrix(self) -> tuple[Entries, Array, Array, Array, Array]:
        return self._entries, self._ranges, self.bounds, self._pivots, self._diagonal

    @property
    def _transposed_blocks(self) -> tuple[Entries, Array, Array, Array, Array]:
        """The transpose of D - L - U. That of O writes to other blocks, so it is applied apart."""
        (rows, columns, weights), ranges = self._entries, self._ranges[:, [1, 0, 2]].copy()
        ranges[:, 2] = 0
        return (columns, rows, weights), ranges, self.bounds, np.ones(self.n), self._diagonal

    def _multiply(self, x: Array, transposed: bool, partial_product: Array | None) -> Array:
        matrix = self._transposed_blocks if transposed else self._matrix
        product = np.empty(self.n) if partial_product is None else partial_product
        in_blocks(_multiply, self.blocks, *matrix, x, partial_product is not None, product)
        if transposed:
            _add_between_blocks(self._entries, self._ranges, -1.0, x, product)
        return product


@lean_kernel
def add_product(entries: Entries, begin: int, end: int, x: Array, out: Array) -> None:
    """Add the entries `begin:end` times `x` to `out`. In place, this is forward substitution."""
    _add_entries(entries, begin, end - begin, 1, x, out)


@lean_kernel
def substitute_backwards(entries: Entries, begin: int, end: int, x: Array) -> None:
    """`add_product` in place, from the last entry to the first."""
    _add_entries(entries, end - 1, end - begin, -1, x, x)


@kernel_with(_nrt=False, fastmath={"contract"}, forceinline=True)
def _add_entries(entries: Entries, first: int, count: int, step: int, x: Array, out: Array) -> None:
    rows, columns, weights = entries
    k, stop = unsigned(first), unsigned(first + step * count)
    if count and count > _LONG_ROW * (1 + abs(signed(rows[k]) - rows[first + step * (count - 1)])):
        # Summing a long row in a register is worth a mispredicted branch at its end.
        while k != stop:
            row, total = rows[k], 0.0
            while k != stop and rows[k] == row:
                total, k = total + weights[k] * x[columns[k]], k + unsigned(step)
            out[row] += total
    while k != stop:
        out[rows[k]] += weights[k] * x[columns[k]]
        k += unsigned(step)


@lean_kernel
def _count_entries(rows: Array, indptr: Array, begin: int, end: int) -> tuple[int]:
    total = 0
    for row in rows[begin:end]:
        total += signed(indptr[unsigned(row + 1)] - indptr[unsigned(row)]) if row >= 0 else 1
    return (total,)


@lean_kernel
def _copy_rows(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    position: Array,
    to_indptr: Array,
    to_successors: Array,
    to_probabilities: Array,
    begin: int,
    end: int,
) -> None:
    size = unsigned(to_indptr[begin])
    for i in range(unsigned(begin), unsigned(end)):
        to_indptr[i] = size
        if rows[i] >= 0:
            for k in range(indptr[unsigned(rows[i])], indptr[unsigned(rows[i] + 1)]):
                to_successors[size] = position[successors[k]]
                to_probabilities[size], size = probabilities[k], size + unsigned(1)
        else:
            to_successors[size], to_probabilities[size], size = rows.size, 1.0, size + unsigned(1)


@lean_kernel
def _split_and_factor(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    slots: Array,
    entries: Entries,
    ranges: Array,
    bounds: Array,
    pivots: Array,
    diagonal: Array,
    upper_ends: Array,
    row_sums: Array,
    block: int,
    _: int,
) -> None:
    """Fill one block. As in the GTH algorithm, D and E are sums of nonnegative terms.

    E[i] is the probability of leaving i, less that of returning at once from an earlier state.
    """
    to_rows, columns, weights = entries
    begin, end, n = unsigned(bounds[block]), unsigned(bounds[block + 1]), unsigned(rows.size)
    first_lower = first_upper = first_outside = unsigned(slots[block])
    for i in range(begin, end):
        if rows[i] >= 0:
            for k in range(indptr[unsigned(rows[i])], indptr[unsigned(rows[i] + 1)]):
                first_upper += unsigned((begin <= successors[k]) & (successors[k] < i))
                first_outside += unsigned(
                    (begin <= successors[k]) & (successors[k] < end) & (successors[k] != i)
                )
    lower, upper, outside = first_lower, first_upper, first_outside
    for i in range(begin, end):
        termination, moving, leaving = 1.0, 0.0, 0.0
        if rows[i] >= 0:
            termination = 0.0
            for k in range(indptr[unsigned(rows[i])], indptr[unsigned(rows[i] + 1)]):
                j, probability = unsigned(successors[k]), probabilities[k]
                below, above = (begin <= j) & (j < i), (i < j) & (j < end)
                between = ((j < begin) | (j >= end)) & (j < n)
                # An entry of no list is written to O and then overwritten, which avoids a branch.
                place = lower if below else upper if above else outside
                to_rows[place], columns[place], weights[place] = i, j, discount * probability
                lower, upper = lower + unsigned(below), upper + unsigned(above)
                outside += unsigned(between)
                termination += probability * (j == n)
                moving += probability * (below | above | between)
                leaving += probability * (above | between)
        row_sums[i], upper_ends[i] = (1.0 - discount) + discount * termination, upper
        diagonal[i], pivots[i] = row_sums[i] + discount * moving, row_sums[i] + discount * leaving
    for k in range(first_lower, lower):
        i, j, returning = to_rows[k], columns[k], 0.0
        first = unsigned(upper_ends[j - unsigned(1)]) if j > begin else first_upper
        if upper_ends[j] - first <= _MAX_ROW_SEARCHED:
            for m in range(first, unsigned(upper_ends[j])):
                returning += weights[m] * (columns[m] == i)
        pivots[i] += weights[k] * max(pivots[j] - returning, row_sums[j]) / pivots[j]
    for i in range(begin, end):
        row_sums[i] = 1.0 / pivots[i]
        diagonal[i] *= row_sums[i]
    for k in range(first_lower, outside):
        weights[k] *= row_sums[to_rows[k]]
    ranges[block, 0, 0], ranges[block, 0, 1] = first_lower, lower
    ranges[block, 1, 0], ranges[block, 1, 1] = first_upper, upper
    ranges[block, 2, 0], ranges[block, 2, 1] = first_outside, outside


@lean_kernel
def _smooth(
    entries: Entries,
    ranges: Array,
    bounds: Array,
    pivots: Array,
    diagonal: Array,
    rhs: Array,
    guess: Array,
    other_blocks: Array,
    x: Array,
    partial_product: Array,
    block: int,
    _: int,
) -> None:
    """A residual, an ILU solve and (U - D) x, sharing their sums (Eisenstat, 1981)."""
    begin, end, above = unsigned(bounds[block]), unsigned(bounds[block + 1]), partial_product
    lower, upper, outside = ranges[block, 0], ranges[block, 1], ranges[block, 2]
    for i in range(begin, end):
        above[i], x[i] = 0.0, rhs[i] / pivots[i]
    if other_blocks.size:
        add_product(entries, outside[0], outside[1], other_blocks, x)
    if guess.size:
        add_product(entries, upper[0], upper[1], guess, above)
        for i in range(begin, end):
            x[i] += above[i] + (1.0 - diagonal[i]) * guess[i]
    add_product(entries, lower[0], lower[1], x, x)
    for i in range(begin, end):
        x[i] = partial_product[i] = x[i] - above[i]
    substitute_backwards(entries, upper[0], upper[1], x)
    for i in range(begin, end):
        partial_product[i] = (1.0 - diagonal[i]) * x[i] - partial_product[i]


@lean_kernel
def _multiply(
    entries: Entries,
    ranges: Array,
    bounds: Array,
    pivots: Array,
    diagonal: Array,
    x: Array,
    has_partial_product: bool,
    product: Array,
    block: int,
    _: int,
) -> None:
    begin, end = unsigned(bounds[block]), unsigned(bounds[block + 1])
    if not has_partial_product:
        for i in range(begin, end):
            product[i] = -diagonal[i] * x[i]
        add_product(entries, ranges[block, 1, 0], ranges[block, 1, 1], x, product)
    for part in 0, 2:
        add_product(entries, ranges[block, part, 0], ranges[block, part, 1], x, product)
    for i in range(begin, end):
        product[i] *= -pivots[i]


@lean_kernel
def _add_between_blocks(entries: Entries, ranges: Array, sign: float, x: Array, out: Array) -> None:
    """Add `sign` times the transpose of O times `x` to `out`."""
    rows, columns, weights = entries
    for block in range(ranges.shape[0]):
        for k in range(unsigned(ranges[block, 2, 0]), unsigned(ranges[block, 2, 1])):
            out[columns[k]] += sign * weights[k] * x[rows[k]]
