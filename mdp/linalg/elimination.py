"""Sparse Gaussian elimination: for a general chain, and for a deterministic one.

Eliminating a state redirects its predecessors to its successors. The pivots are those of the GTH
algorithm, as in `banded`, so the result is accurate however long the chain takes to terminate. One
kernel gives both the exact factors and the incomplete ones of ILUT (Saad, 1994), which leave out
improbable transitions.
"""

import math
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array, sparse_rows
from mdp._utils.kernels import inner_kernel, lean_kernel, signed, unsigned
from mdp._utils.threads import block_count, even_blocks, in_blocks
from mdp.linalg.banded import require_finite
from mdp.linalg.equations import ChainRows, Entries, add_product, substitute_backwards
from mdp.linalg.ordering import nested_dissection_order

# Exact elimination is ruled out above this work, or above this many entries in each factor.
_MAX_WORK, _MAX_ENTRIES = 1e11, 150_000_000
_WORK_PER_CALL = 1e8  # Python can handle Ctrl-C only between calls of a kernel.
_WORK_PER_ENTRY = 8  # Storing an entry takes as long as this many multiplications.
_LEAST_PROGRESS = (
    0.2  # The size of the factors is not extrapolated from a smaller share of the rows.
)


class Factors:
    """I - discount * P as (I - L) E (I - U), with the states eliminated in `order`.

    Args:
        drop: A transition is left out, and treated as staying in place, if it is less probable than
            this fraction of its state's way out. With 0 the factors are exact.
        max_size: Factoring stops once the factors are on course for more entries than this.

    Attributes:
        complete: Whether all states were eliminated. If not, the factors cannot solve.
        size: The number of entries in L and U.
        work: The cost of factoring, in entries read.
    """

    def __init__(
        self,
        chain: ChainRows,
        discount: float,
        order: Array,
        drop: float = 0.0,
        max_size: float = math.inf,
    ) -> None:
        self._order, n = order, order.size
        self._lower, self._upper = lower, upper = _no_entries(), _no_entries()
        self._ends, self._inverse_pivots = np.zeros((2, n + 1), np.uint32), np.empty(n)
        position = np.full(n + 1, n, np.uint32)
        position[order] = np.arange(n, dtype=np.uint32)
        factors = lower, upper, self._ends, self._inverse_pivots
        scratch = np.empty(n), np.zeros(n + 1), np.empty(n + 1, np.uint32)
        reordered, done, self.size, self.work = (chain.rows[order], *chain[1:]), 0, 0, 0.0
        while done < n and self.size <= max_size * max(done / n, _LEAST_PROGRESS):
            for entries, used in zip((lower, upper), self._ends[:, done].tolist(), strict=True):
                for array in entries:  # A row has at most n entries.
                    array.resize(used + n + max(n // 2, used // 4), refcheck=False)
            done, work = _eliminate(reordered, position, discount, drop, factors, scratch, done)
            self.size, self.work = int(self._ends[:, done].sum()), self.work + work
        self.complete = done == n
        self.work += _WORK_PER_ENTRY * (self.size + done)

    def solve(self, rhs: Array, transposed: bool = False) -> Array:
        """The x for which the product of the factors, or its transpose, times x is `rhs`."""
        lower, upper, (n_lower, n_upper) = self._lower, self._upper, self._ends[:, -1].tolist()
        if transposed:
            lower, upper = ((columns, rows, weights) for rows, columns, weights in (upper, lower))
            n_lower, n_upper = n_upper, n_lower
        x, y = np.empty(rhs.size), rhs[self._order].astype(float, copy=False)
        add_product(lower, 0, n_lower, y, y)
        with np.errstate(over="ignore", invalid="ignore"):
            y *= self._inverse_pivots
        substitute_backwards(upper, 0, n_upper, y)
        x[self._order] = y
        return require_finite(x)


class SparseLU:
    """The exact factors in nested dissection order, computed on first use.

    A symbolic factorisation on the elimination tree (Liu, 1990) gives their cost beforehand.
    """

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
        counts, parents = np.zeros(order.size, np.int64), np.full(order.size, -1)
        graph = _undirected(self._chain.reordered(order))
        if not _count_fill(*graph, parents, parents.copy(), counts):
            return math.inf
        self._order = order
        # A row of c entries costs c**2 / 2, and its overhead is that of a few more entries.
        work = float(np.square(counts + float(_WORK_PER_ENTRY)).sum()) / 2
        return work if work <= _MAX_WORK else math.inf

    def solve(self, rhs: Array, *, transposed: bool = False) -> Array:
        """The solution, to within rounding error. `work` must be finite."""
        if not self.factored:
            self._factors = Factors(self._chain, self._discount, self._order)
            self.factored = True
        return self._factors.solve(rhs, transposed)


def _no_entries() -> Entries:
    return np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0)


def _undirected(chain: ChainRows) -> tuple[Array, Array]:
    """The adjacency lists of the symmetrised graph, in CSR form. State s must have row s."""
    n = chain.rows.size
    graph = sparse_rows(*chain[1:], n + 1)[:, :n]
    graph = (graph + graph.T).tocsr()
    return graph.indptr.astype(np.int64), graph.indices.astype(np.int64)


@lean_kernel
def _count_fill(
    indptr: Array, neighbours: Array, parents: Array, marks: Array, counts: Array
) -> bool:
    """Count the entries in each row of U, by the elimination tree. False if there are too many."""
    entries = 0
    for i in range(parents.size):
        marks[i] = i
        for k in range(indptr[i], indptr[i + 1]):
            j = neighbours[k]
            while j < i and marks[j] != i:
                if parents[j] < 0:
                    parents[j] = i
                marks[j], counts[j], entries = i, counts[j] + 1, entries + 1
                j = parents[j]
        if entries > _MAX_ENTRIES:
            return False
    return True


@inner_kernel
def _enqueue(queue: Array, size: int, state: int) -> int:
    """Insert `state` in a queue that is sorted downwards. Returns the new size."""
    place = size
    while place > 0 and queue[place - 1] < state:
        queue[place], place = queue[place - 1], place - 1
    queue[place] = state
    return size + 1


@lean_kernel
def _eliminate(
    chain: tuple[Array, ...],
    position: Array,
    discount: float,
    drop: float,
    factors: tuple[Entries, Entries, Array, Array],
    scratch: tuple[Array, ...],
    i: int,
) -> tuple[int, float]:
    """Factor rows from `i` on, while work and room allow. Returns the next row, and the work.

    `row` holds state i's probabilities. Each one that leads to an eliminated state j, in `queue`,
    is replaced by where j leads: its row of U, and its entry of `terminations`.
    """
    rows, indptr, successors, probabilities = chain
    (lower, upper, ends, inverse_pivots), (terminations, row, queue) = factors, scratch
    work, n = 0.0, rows.size
    while i < n and work < _WORK_PER_CALL:
        n_lower, n_upper, queued = signed(ends[0, i]), signed(ends[1, i]), 0
        if n_lower + n > lower[2].size or n_upper + n > upper[2].size:
            break
        termination = leaving = 1.0 - discount if rows[i] >= 0 else 1.0
        for k in range(indptr[max(rows[i], 0)], indptr[rows[i] + 1]):
            j, amount = position[successors[k]], discount * probabilities[k]
            if j == n:
                termination += amount
            elif j != i and amount > 0.0:
                if row[j] == 0.0 and j < i:
                    queued = _enqueue(queue, queued, j)
                elif row[j] == 0.0:
                    upper[1][n_upper], n_upper = j, n_upper + 1
                row[j] += amount
            leaving += amount * (j > i)
        while queued:
            queued -= 1
            eliminated = unsigned(queue[queued])
            entry, row[eliminated] = row[eliminated], 0.0
            if entry <= drop * leaving:
                continue
            lower[0][n_lower], lower[1][n_lower] = i, eliminated
            lower[2][n_lower], n_lower = entry * inverse_pivots[eliminated], n_lower + 1
            termination += entry * terminations[eliminated]
            begin, end = ends[1, eliminated], ends[1, eliminated + unsigned(1)]
            for k in range(unsigned(begin), unsigned(end)):
                j, amount = upper[1][k], entry * upper[2][k]
                if row[j] == 0.0 and j != i and amount > 0.0:
                    if j < i:
                        queued = _enqueue(queue, queued, j)
                    else:
                        upper[1][n_upper], n_upper = j, n_upper + 1
                row[j] += amount
            work += end - begin
        first, found, row[i] = signed(ends[1, i]), n_upper, 0.0
        largest = pivot = termination
        for k in range(first, found):
            largest = max(largest, row[upper[1][k]])
        n_upper = first
        for k in range(first, found):
            j = upper[1][k]
            amount, row[j] = row[j], 0.0
            if amount > drop * largest:
                upper[0][n_upper], upper[1][n_upper], upper[2][n_upper] = i, j, amount
                pivot, n_upper = pivot + amount, n_upper + 1
        for k in range(first, n_upper):
            upper[2][k] /= pivot
        terminations[i], inverse_pivots[i] = termination / pivot, 1.0 / pivot
        ends[0, i + 1], ends[1, i + 1], i = n_lower, n_upper, i + 1
    return i, work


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
