"""Solves (I - discount * P) x = b to within rounding error, by a method that suits the chain.

1. Banded elimination, if the states have an ordering of small bandwidth.
2. Otherwise BiCGSTAB, preconditioned by ILU or multigrid, with iterative refinement.
3. Sparse elimination, if iterating proves more expensive or the system is too ill-conditioned.
"""

import math

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.errors import ConvergenceError
from mdp.linalg.banded import BandedLU, find_band_ordering, require_finite
from mdp.linalg.equations import chain_rows
from mdp.linalg.iterative import IterativeSolver
from mdp.linalg.sparse_chain import SparseChain, reachable_from

# Banded elimination takes n * bandwidth**2 flops. It is used within this budget, and always up to
# this bandwidth.
_BAND_FLOPS, _SMALL_BANDWIDTH = 1e8, 16
_MAX_REFINEMENTS = 30
# BiCGSTAB's recursive residual drifts from the true one, so it is restarted after this reduction.
_MIN_RTOL = 1e-11
# The condition number is about the expected episode length. Above the first length elimination is
# preferred, as it does not subtract. Above the second, iterating is refused.
_SAFE_STEPS, _MAX_STEPS = 1e7, 1e11
_RESIDUAL_ROUNDINGS = 256  # The residual that an equation may keep, in units of its roundoff.


class LinearSystem:
    """The system (I - discount * P) x = b of a chain that is discounted or surely terminates.

    `solve(rewards)` gives the values, and `solve(start, transposed=True)` the expected visits.
    """

    def __init__(self, chain: SparseChain, discount: float) -> None:
        matrix = chain.rows()
        rows = chain_rows(matrix.indptr, matrix.indices, matrix.data)
        max_bandwidth = max(_SMALL_BANDWIDTH, int((_BAND_FLOPS / len(chain)) ** 0.5))
        self._band: BandedLU | None = None
        if ordering := find_band_ordering(rows.indptr, rows.successors, max_bandwidth):
            self._band = BandedLU(ordering)
            self._band.factor(rows, discount)
            return
        self._solver = IterativeSolver()
        self._solver.set_chain(rows, discount)
        self._eliminates = False
        if (1 - discount) * _SAFE_STEPS < 1 and (
            steps := self._solver.rough_steps().max()
        ) > _SAFE_STEPS:
            self._eliminates = self._solver.elimination.work < math.inf
            if not self._eliminates and steps > _MAX_STEPS:
                raise ConvergenceError(
                    f"the policy's episodes last over {_MAX_STEPS:.0e} steps, too long to score "
                    "exactly on a model this large: use a lower discount, or a horizon"
                )

    def solve(self, rhs: Array, *, transposed: bool = False, guess: Array | None = None) -> Array:
        """The solution, accurate relative to its largest entry. A good `guess` may save time."""
        if self._band is not None:
            return self._band.solve(rhs, transposed=transposed)
        solver, x = self._solver, np.zeros(rhs.size)
        rhs = solver.to_order(np.array(rhs, float))
        if self._eliminates or solver.elimination.factored:
            x = solver.elimination.solve(rhs, transposed=transposed)
        elif rhs.any():
            start = x if guess is None else solver.to_order(np.array(guess, float))
            with np.errstate(over="ignore", invalid="ignore"):
                x = self._iterate(rhs, start, transposed)
        return require_finite(solver.from_order(x))

    def _iterate(self, rhs: Array, x: Array, transposed: bool) -> Array:
        """Iterative refinement: correct x until its residual is at the level of rounding error."""
        equations, previous = self._solver.equations, math.inf
        _, indptr, successors, _ = equations.chain
        counts = (
            np.bincount(successors, minlength=x.size)[: x.size] if transposed else np.diff(indptr)
        )
        rounding = UNIT_ROUNDOFF * np.sqrt(1.0 + counts)
        for _ in range(_MAX_REFINEMENTS):
            residual, size = rhs - equations.multiply(x, transposed), np.abs(x)
            terms = 2 * equations.diagonal() * size - equations.multiply(size, transposed)
            excess = np.abs(residual).max() / (rounding * (terms + np.abs(rhs))).max()
            # Stop within 2 rounding errors, or within 64 if the residual has stopped halving.
            if not excess > 2 or previous / 2 < excess <= 64:
                return x
            previous, rtol = excess, max(_MIN_RTOL, 0.3 / excess)
            x = x + self._solver.solve(residual, rtol, transposed=transposed)
            if not self._solver.done:
                break
        raise ConvergenceError(
            f"the policy's {rhs.size:,} equations are too ill-conditioned to solve: use a lower "
            "discount, or a horizon"
        )


def solve_refined(
    system: LinearSystem,
    chain: SparseChain,
    discount: float,
    rhs: Array,
    *,
    atol: Array | float | None = None,
    transposed: bool = False,
    guess: Array | None = None,
) -> Array:
    """The solution, refined until each equation holds to its own rounding error plus `atol`.

    This is componentwise iterative refinement (Skeel, 1980): a huge value in one state does not
    reduce the accuracy of the others. By default `atol` is the rounding error of 1, or of the
    smallest nonzero entry of `rhs` if that is less.
    """
    x, sizes = system.solve(rhs, transposed=transposed, guess=guess), np.abs(rhs)
    if atol is None:
        atol = _RESIDUAL_ROUNDINGS * UNIT_ROUNDOFF * sizes.min(initial=1.0, where=sizes > 0)
    matrix = chain.transitions.T.tocsr() if transposed else chain.transitions
    rtol, nonzero = UNIT_ROUNDOFF * (_RESIDUAL_ROUNDINGS + 4 * np.diff(matrix.indptr)), None
    for _ in range(_MAX_REFINEMENTS):
        residual = rhs + discount * (matrix @ x) - x
        size = np.abs(x)
        allowed = rtol * size + rtol * (sizes + discount * (matrix @ size)) + atol
        if not (np.abs(residual) > allowed).any():
            break
        # A state with no path to a nonzero entry of `rhs` has exactly the solution 0.
        if nonzero is None:
            nonzero = reachable_from(matrix.T, rhs != 0)
        else:
            # Leave out the equations that already hold, whose noise would swamp the others.
            residual[np.abs(residual) < allowed / 8] = 0.0
            x = x + system.solve(residual, transposed=transposed)
        x = np.where(nonzero, x, 0.0)
    return x
