"""Expected visits in logarithms, for a chain whose episodes are too long for floating point.

A nearly reducible chain may take 1e500 steps to move between two sets of states, although the
ratios of its visits are ordinary numbers. The GTH algorithm (Grassmann, Taksar and Heyman, 1985)
only adds, multiplies and divides positive numbers, so it works unchanged on their logarithms.
"""

import heapq
import math

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel, signed
from mdp.errors import ConvergenceError
from mdp.linalg.ordering import nested_dissection_order
from mdp.linalg.sparse_chain import SparseChain

_MAX_SEPARATOR = 2_000  # A separator of k states fills in completely, at a cost of k**3 / 3.
_WORK_PER_CALL = 10_000_000  # Python can handle Ctrl-C only between calls of a kernel.
_NEGLIGIBLE = -37.0  # The logarithm of a ratio that is below rounding error.

_Rows = tuple[Array, Array, Array]  # In CSR form: the row starts, the columns and the logarithms.


def log_visits(chain: SparseChain, start: Array) -> Array:
    """The logarithm of the expected visits to each state. The chain must surely terminate."""
    n, graph = len(chain), (chain.transitions + chain.transitions.T).tocsr()
    order = nested_dissection_order(
        graph.indptr.astype(np.int64), graph.indices.astype(np.int64), _MAX_SEPARATOR
    )
    if order is None:
        raise ConvergenceError(
            "parts of this chain are so rarely left that only elimination can solve it, and its "
            f"{n:,} states are too densely connected for that: merge states, or study each part "
            "as a chain of its own"
        )
    matrix = sp.csr_array(chain.rows()[order][:, np.append(order, n)])
    matrix.eliminate_zeros()
    given = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), np.log(matrix.data)
    starts, columns, logs = np.zeros(n + 1, np.int64), np.zeros(0, np.int32), np.zeros(0)
    splits, pivots, done = np.zeros(n, np.int64), np.zeros(n), 0
    while done < n:
        if starts[done] + n >= columns.size:
            room = 0, columns.size + 2 * n
            columns, logs = np.pad(columns, room), np.pad(logs, room)
        done = _eliminate(given, (starts, columns, logs), splits, pivots, done)
    with np.errstate(divide="ignore"):
        visits = np.log(np.append(start[order], 0.0))
    _substitute((starts, columns, logs), splits, pivots, visits)
    return visits[np.argsort(order)]


@inner_kernel
def _add(a: float, b: float) -> float:
    """log(exp(a) + exp(b)). Unlike `np.logaddexp` it skips a negligible term, as most are here."""
    larger, ratio = max(a, b), -abs(a - b)
    return larger + math.log1p(math.exp(ratio)) if ratio > _NEGLIGIBLE else larger


@kernel
def _eliminate(given: _Rows, factors: _Rows, splits: Array, pivots: Array, i: int) -> int:
    """Factor rows from `i` on, while work and room allow, and return the next row.

    Before `splits[i]`, row i has its probabilities of entering each earlier state as that is
    eliminated. After it, it has those of the later state, or column n, that it next moves to.
    """
    (starts, columns, logs), n, work = factors, pivots.size, 0
    row = np.full(n + 1, -np.inf)
    while i < n and work < _WORK_PER_CALL and starts[i] + n < columns.size:
        pending = [n + 1]  # A heap of columns. Numba needs an item, to know the list's type.
        size, pivot = starts[i], -np.inf
        for k in range(given[0][i], given[0][i + 1]):
            if row[given[1][k]] == -np.inf:
                heapq.heappush(pending, given[1][k])
            row[given[1][k]] = _add(row[given[1][k]], given[2][k])
        splits[i] = size
        while len(pending) > 1:
            j = heapq.heappop(pending)
            entry, row[j] = row[j], -np.inf
            if j != i:
                columns[size], logs[size], size = j, entry, size + 1
            if j > i:
                pivot = _add(pivot, entry)
            elif j < i:
                splits[i], work = size, work + starts[j + 1] - splits[j]
                for k in range(splits[j], starts[j + 1]):
                    if row[columns[k]] == -np.inf:
                        heapq.heappush(pending, signed(columns[k]))
                    row[columns[k]] = _add(row[columns[k]], entry + logs[k])
        for k in range(splits[i], size):
            logs[k] -= pivot
        starts[i + 1], pivots[i], i = size, pivot, i + 1
    return i


@kernel
def _substitute(factors: _Rows, splits: Array, pivots: Array, x: Array) -> None:
    """Turn the logarithms of a start distribution into those of the visits, in place."""
    starts, columns, logs = factors
    for i in range(pivots.size):
        for k in range(splits[i], starts[i + 1]):
            x[columns[k]] = _add(x[columns[k]], x[i] + logs[k])
    for i in range(pivots.size - 1, -1, -1):
        x[i] -= pivots[i]
        for k in range(starts[i], splits[i]):
            x[columns[k]] = _add(x[columns[k]], x[i] + logs[k])
