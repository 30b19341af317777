"""Solving (I - discount * P) x = b to within rounding, by whichever method suits the chain.

- Elimination along a band, if that is cheap.
- Otherwise BiCGSTAB, with incomplete factors or multigrid, corrected until only rounding is left.
- Sparse elimination, if iterating proves dearer or the episodes are too long for it.
"""

import math

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.errors import ConvergenceError
from mdp.linalg.banded import Band, checked, line_within
from mdp.linalg.elimination import Elimination
from mdp.linalg.equations import moves_of
from mdp.linalg.iterative import IterativeSolver
from mdp.linalg.sparse_chain import SparseChain, reachable_from

_CHEAP_FLOPS, _NARROW = 1e8, 16
_MOST_ROUNDS = 30
_LEAST_SHARE = 1e-11  # BiCGSTAB's own residual drifts from the true one, so it is started afresh.

# Subtraction loses as many digits as the expected number of steps has.
_SAFE_STEPS, _MOST_STEPS = 1e7, 1e11


class LinearSystem:
    """The system of a chain that is sure to end, or is discounted.

    `solve(rewards)` gives values, and `solve(start, transposed=True)` the expected visits.
    """

    def __init__(self, chain: SparseChain, discount: float) -> None:
        rows = chain.rows()
        moves = moves_of(rows.indptr, rows.indices, rows.data)
        cheap = max(_NARROW, int((_CHEAP_FLOPS / len(chain)) ** 0.5))
        self._factors: Band | Elimination | None = None
        if line := line_within(moves.indptr, moves.successors, cheap):
            self._factors = Band(line)
            self._factors.factor(moves, discount)
            return
        self._solver = IterativeSolver()
        self._solver.adopt(moves, discount)
        if (1 - discount) * _SAFE_STEPS < 1 and (steps := self._most_steps()) > _SAFE_STEPS:
            if self._solver.elimination.work < math.inf:
                self._factors = self._solver.elimination
            elif steps > _MOST_STEPS:
                raise ConvergenceError(
                    f"the policy's episodes last over {_MOST_STEPS:.0e} steps, too long to score "
                    "exactly on a model this large: use a lower discount, or a horizon"
                )

    def solve(self, right: Array, *, transposed: bool = False, guess: Array | None = None) -> Array:
        """The solution, to within rounding. A good `guess` may save time."""
        if self._factors is not None:
            return self._factors.solve(right, transposed=transposed)
        order, x = self._solver.order, np.zeros(right.size)
        if right.any():
            start = (x if guess is None else guess)[order].astype(float)
            with np.errstate(over="ignore", invalid="ignore"):
                x[order] = self._iterate(right[order].astype(float), start, transposed)
        if self._solver.elimination.factored:
            self._factors = self._solver.elimination
        return checked(x)

    def _most_steps(self) -> float:
        """The longest expected episode, to within a factor of two; inf if it cannot be found."""
        solver, n = self._solver, self._solver.order.size
        with np.errstate(over="ignore", invalid="ignore"):
            try:
                steps = solver.solve(np.ones(n), 0.25)
            except ConvergenceError:
                return math.inf
            return steps.max() if solver.equations.times(steps).min() > 0.5 else math.inf

    def _iterate(self, right: Array, x: Array, transposed: bool) -> Array:
        """Correct x by its residual until only rounding is left of that."""
        equations, previous = self._solver.equations, math.inf
        rounding = UNIT_ROUNDOFF * np.sqrt(equations.terms(transposed))
        for _ in range(_MOST_ROUNDS):
            residual, size = right - equations.times(x, transposed), np.abs(x)
            terms = 2 * equations.diagonal * size - equations.times(size, transposed)
            excess = np.abs(residual).max() / (rounding * (terms + np.abs(right))).max()
            if not excess > 2 or previous / 2 < excess <= 64:
                return x
            previous, share = excess, max(_LEAST_SHARE, 0.3 / excess)
            x = x + self._solver.solve(residual, share, transposed=transposed)
            if not self._solver.done:
                break
        raise ConvergenceError(
            f"the policy's {right.size:,} equations are too ill-conditioned to solve: use a lower "
            "discount, or a horizon"
        )


_MOST_CORRECTIONS = 30
_SLACK = 256  # In roundings: what a solver may leave of a residual.


def solve_each(
    system: LinearSystem,
    chain: SparseChain,
    discount: float,
    right: Array,
    *,
    atol: Array | float | None = None,
    transposed: bool = False,
    guess: Array | None = None,
) -> Array:
    """The solution, corrected until each equation holds to its own rounding, or to `least`.

    By default `least` is the rounding of 1, or of the smallest amount in `right` if that is less.
    """
    x, sizes = system.solve(right, transposed=transposed, guess=guess), np.abs(right)
    if atol is None:
        atol = _SLACK * UNIT_ROUNDOFF * sizes.min(initial=1.0, where=sizes > 0)
    moves = chain.transitions.T.tocsr() if transposed else chain.transitions
    share, paid = UNIT_ROUNDOFF * (_SLACK + 4 * np.diff(moves.indptr)), None
    for _ in range(_MOST_CORRECTIONS):
        residual = right + discount * (moves @ x) - x
        size = np.abs(x)
        allowed = share * size + share * (sizes + discount * (moves @ size)) + atol
        if not (np.abs(residual) > allowed).any():
            break
        if paid is None:  # Where nothing can ever be paid the answer is 0, with no rounding at all.
            paid = reachable_from(moves.T, right != 0)
        else:
            residual[np.abs(residual) < allowed / 8] = 0.0
            x = x + system.solve(residual, transposed=transposed)
        x = np.where(paid, x, 0.0)
    return x
