"""Solving the equations of a chain that leaves nothing to chance, in one pass each way."""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.equations import Moves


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
