"""Solving a chain's equations in each state at its own scale, so that no value blurs another."""

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.linalg.linear_system import LinearSystem
from mdp.linalg.sparse_chain import SparseChain, reached_from

_MOST_CORRECTIONS = 30
_SLACK = 256  # In roundings: what a solver may leave of a residual.


def solve_each(
    system: LinearSystem,
    chain: SparseChain,
    discount: float,
    right: Array,
    *,
    least: Array | float | None = None,
    transposed: bool = False,
    guess: Array | None = None,
) -> Array:
    """The solution, corrected until each equation holds to its own rounding, or to `least`.

    By default `least` is the rounding of 1, or of the smallest amount in `right` if that is less.
    """
    x, sizes = system.solve(right, transposed=transposed, guess=guess), np.abs(right)
    if least is None:
        least = _SLACK * UNIT_ROUNDOFF * sizes.min(initial=1.0, where=sizes > 0)
    moves = chain.moves.T.tocsr() if transposed else chain.moves
    share, paid = UNIT_ROUNDOFF * (_SLACK + 4 * np.diff(moves.indptr)), None
    for _ in range(_MOST_CORRECTIONS):
        residual = right + discount * (moves @ x) - x
        size = np.abs(x)
        allowed = share * size + share * (sizes + discount * (moves @ size)) + least
        if not (np.abs(residual) > allowed).any():
            break
        if paid is None:  # Where nothing can ever be paid the answer is 0, with no rounding at all.
            paid = reached_from(moves.T, right != 0)
        else:
            residual[np.abs(residual) < allowed / 8] = 0.0
            x = x + system.solve(residual, transposed=transposed)
        x = np.where(paid, x, 0.0)
    return x
