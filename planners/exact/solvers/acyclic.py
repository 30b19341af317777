"""Back-substitution, for a model with no cycle: one whose state holds the time, for example.

At discount 1 this also spares the analysis of the graph, since every policy is sure to end.
"""

import math

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, unsigned
from planners.exact.solvers.portfolio import Optimum
from planners.exact.sparse_model import SparseModel, magnitude
from planners.exact.sweeps import Rows, expected

_FEW_OUTCOMES = 50_000  # A smaller model is solved sooner than this file is compiled.
_UNSEEN, _OPEN = 0, -1


def back_substitution(choices: SparseModel) -> Optimum | None:
    """The optimum of a large model, or None as soon as a cycle is met."""
    n = choices.n
    if choices.successors.size < _FEW_OUTCOMES:
        return None
    values, policy, heights = np.zeros(n + 1), np.full(n, -1, np.int32), np.zeros(n + 1, np.int32)
    heights[n] = 1
    path = np.empty((n, 3), np.uint32)
    if not _search(choices.rows, choices.discount, values, policy, heights, path):
        return None
    # Each backup on the longest path adds its rounding, and scales that of those after it.
    steps = int(heights.max())
    bound = choices.rounding(2 * magnitude(values)) * steps * math.exp(choices.row_error * steps)
    return Optimum(values[:-1], policy, bound, 1, "back-substitution")


@lean_kernel
def _search(
    rows: Rows, discount: float, values: Array, policy: Array, heights: Array, path: Array
) -> bool:
    """Depth first, backing each state up once all its successors have been.

    A state's height is the number of states on the longest path from it, the end included.
    """
    first, indptr, successors, _, rewards, _ = rows
    for root in range(policy.size):
        depth = 0 if heights[root] == _UNSEEN else -1
        path[0, 0], path[0, 1], path[0, 2] = root, indptr[first[root]], 0
        while depth >= 0:
            state, k, height = path[depth, 0], unsigned(path[depth, 1]), np.int32(path[depth, 2])
            heights[state], end = _OPEN, indptr[first[state + 1]]
            while k < end and heights[successors[k]] > 0:
                height, k = max(height, heights[successors[k]]), k + unsigned(1)
            if k < end:
                if heights[successors[k]] == _OPEN:
                    return False
                path[depth, 1], path[depth, 2], depth = k, height, depth + 1
                path[depth, 0], path[depth, 1] = successors[k], indptr[first[successors[k]]]
                path[depth, 2] = 0
                continue
            for pair in range(first[state], first[state + 1]):
                low, high = indptr[pair], indptr[pair + 1]
                if low < high:
                    q = rewards[pair] + discount * expected(rows, low, high, values)
                    if policy[state] < 0 or q > values[state]:
                        values[state], policy[state] = q, pair
            heights[state], depth = height + 1, depth - 1
    return True
