"""Solving (I - discount * P) x = b, by whichever method suits the chain.

- Elimination along a band, if that is cheap. It is exact to rounding on any chain.
- Otherwise a Krylov method with a Gauss-Seidel preconditioner. It needs a few dozen sweeps on a
  chain that mixes fast or has few cycles, which is where a sparse LU would fill in.
- If that is slow and the graph has small separators, as a map does, a sparse LU.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from threadpoolctl import ThreadpoolController

from mdp.chains.band import Band, checked, narrow_numbering
from mdp.chains.chain import Chain, components
from mdp.errors import ConvergenceError
from mdp.kernels import kernel
from mdp.outcomes import ROUNDING, Array

_CHEAP_FLOPS, _NARROW = 1e8, 16
_MOST_FLOPS, _MOST_BYTES = 3e11, 4e9
_SMALL_SEPARATOR, _FEW_NEIGHBOURS = 2_500, 100
_TRIAL_ROUNDS, _MOST_ROUNDS = 3, 500

# Subtraction loses as many digits as the expected number of steps has.
_SAFE_STEPS, _MOST_STEPS = 1e7, 1e11


class LinearSystem:
    """The system of a chain that is sure to end, or is discounted.

    `solve(rewards)` gives values, and `solve(start, transposed=True)` the expected visits.

    Attributes:
        stiff: Whether iterating has proved slow, on this chain or on one like it.
    """

    def __init__(self, chain: Chain, discount: float, *, stiff: bool = False) -> None:
        self._chain, self._discount, self.stiff = chain, discount, stiff
        self._band: Band | None = None
        self._lu: Any = None
        cheap = max(_NARROW, int((_CHEAP_FLOPS / len(chain)) ** 0.5))
        self._numbering = narrow_numbering(chain.moves.indptr, chain.moves.indices, cheap)
        if self._numbering.width <= cheap:
            self._eliminate()
        elif (1 - discount) * _SAFE_STEPS < 1:
            self._check_conditioning()

    def solve(self, right: Array, *, transposed: bool = False, guess: Array | None = None) -> Array:
        """The solution, to within rounding. A good `guess` may save time."""
        if self._band is not None:
            return self._band.solve(right, transposed=transposed)
        # BLAS's threads gain nothing on vectors, and wait for one another on a busy machine.
        with (
            np.errstate(over="ignore", invalid="ignore"),
            _libraries().limit(limits=1, user_api="blas"),
        ):
            return checked(self._iterate(right, transposed, guess))

    def _eliminate(self) -> None:
        rows = self._chain.rows()
        self._band = Band(self._numbering, self._discount)
        self._band.factor(np.arange(len(self._chain)), rows.indptr, rows.indices, rows.data)

    def _check_conditioning(self) -> None:
        try:
            steps = self.solve(np.ones(len(self._chain)))
            longest = steps.max() if steps.min() > 0.5 else np.inf
        except ConvergenceError:
            longest = np.inf
        if longest <= _SAFE_STEPS:
            return
        if self._numbering.flops <= _MOST_FLOPS and self._numbering.n_bytes <= _MOST_BYTES:
            self._eliminate()
        elif longest > _MOST_STEPS:
            raise ConvergenceError(
                f"the policy's episodes last over {_MOST_STEPS:.0e} steps, too long to score "
                "exactly on a model this large: use a lower discount, or a horizon"
            )

    @cached_property
    def _matrix(self) -> Any:
        chain, discount = self._chain, self._discount
        others = chain.moves - sp.diags_array(chain.moves.diagonal(), format="csr")
        diagonal = (1 - discount) + discount * (chain.ending + others.sum(axis=1))
        return sp.diags_array(diagonal, format="csr") - discount * others

    @cached_property
    def _components(self) -> Array:
        return components(self._chain.moves)

    def _iterate(self, right: Array, transposed: bool, guess: Array | None) -> Array:
        """Correct x by its residual until only rounding is left of that."""
        matrix = self._matrix.T.tocsr() if transposed else self._matrix
        sizes, terms = abs(matrix), np.diff(matrix.indptr)
        krylov = self._krylov(matrix, transposed)
        x = np.zeros(right.size) if guess is None else guess
        previous = np.inf
        for rounds in range(_MOST_ROUNDS):
            residual = right - matrix @ x
            error = np.abs(residual).max()
            noise = ROUNDING * ((sizes @ np.abs(x) + np.abs(right)) * np.sqrt(terms)).max()
            if not error > noise or previous / 2 < error <= 64 * noise:
                return x
            self.stiff |= rounds >= _TRIAL_ROUNDS and error > previous * 1e-2
            if self.stiff and self._lu is None and self._has_small_separators:
                self._lu = self._factor()
            previous = error
            if self._lu is None:
                x = x + error * krylov(residual / error, noise / error)
            else:
                x = x + self._lu.solve(residual, "T" if transposed else "N")
        raise ConvergenceError(
            f"the policy's {right.size:,} equations are too ill-conditioned to solve: use a lower "
            "discount, or a horizon"
        )

    def _krylov(self, matrix: Any, transposed: bool) -> Callable[[Array, float], Array]:
        """One round of GCROT, which remembers the slow directions that earlier rounds found."""
        from scipy.sparse.linalg import LinearOperator, gcrotmk

        # SciPy numbers components successors first, so one sweep settles all that has no cycle.
        order = np.argsort(-self._components if transposed else self._components, kind="stable")
        sparse = (matrix.indptr, matrix.indices, matrix.data, matrix.diagonal())
        sweep = LinearOperator(matrix.shape, lambda b: _sweep(order, *sparse, b), dtype=float)
        memory: list[Any] = []

        def correction(residual: Array, enough: float) -> Array:
            settings = {"rtol": 1e-12, "atol": enough / 2, "maxiter": 1, "m": 12, "k": 8}
            return gcrotmk(matrix, residual, M=sweep, CU=memory, **settings)[0]

        return correction

    @cached_property
    def _has_small_separators(self) -> bool:
        """Whether a sparse LU stays sparse. Hubs and moves between components add little to it."""
        if self._numbering.width <= _SMALL_SEPARATOR:
            return True
        graph, component = self._chain.moves.tocoo(), self._components
        hub = np.bincount(graph.col, minlength=component.size) > 10 * component.size**0.5
        kept = (component[graph.row] == component[graph.col]) & ~hub[graph.col]
        core = sp.csr_array((graph.data[kept], (graph.row[kept], graph.col[kept])), graph.shape)
        width = narrow_numbering(core.indptr, core.indices, _SMALL_SEPARATOR).width
        return width + hub.sum() <= _SMALL_SEPARATOR

    def _factor(self) -> Any:
        from scipy.sparse.linalg import splu

        # Minimum degree halves the fill, but is quadratic in a state's number of neighbours.
        matrix = self._matrix.tocsc()
        degree = max(np.diff(matrix.indptr).max(), np.diff(self._matrix.indptr).max())
        ordering = "MMD_AT_PLUS_A" if degree <= _FEW_NEIGHBOURS else "COLAMD"
        # The matrix is diagonally dominant, so it needs no pivoting.
        options = {"SymmetricMode": ordering != "COLAMD"}
        try:
            return splu(
                matrix, ordering, diag_pivot_thresh=0.0, relax=1, panel_size=4, options=options
            )
        except RuntimeError:
            raise ConvergenceError("the policy's equations are singular to rounding") from None


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own)

    return ThreadpoolController()


@kernel
def _sweep(
    order: Array, indptr: Array, indices: Array, data: Array, diagonal: Array, right: Array
) -> Array:
    """One Gauss-Seidel sweep from zero."""
    x = np.zeros(right.size)
    for i in order:
        total = right[i]
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total -= data[k] * x[np.uint64(indices[k])]
        x[i] = total / diagonal[i]
    return x
