"""Approximate solutions for large chains, by BiCGSTAB with a portfolio of preconditioners."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel_with
from mdp.errors import ConvergenceError
from mdp.linalg.elimination import SparseLU
from mdp.linalg.equations import ChainEquations, ChainRows
from mdp.linalg.multigrid import SETUP_PASSES, Multigrid
from mdp.linalg.ordering import successors_first_order
from mdp.linalg.portfolio import ConvergenceRate, Forecasts, PortfolioMethod, take_turns

Preconditioner = Callable[[Array], tuple[Array, Array]]
"""Maps a right-hand side to an approximate solution x, and the matrix times x."""

_WORK_PER_STEP = 15_000  # Python's overhead on a step of BiCGSTAB, in entries read.

# Costs in passes over the matrix: ordering, splitting, and symbolic factorisation.
_ORDER_PASSES, _LAYOUT_PASSES, _SYMBOLIC_PASSES = 8, 6, 60
_MULTIGRID_PASSES, _ELIMINATION_PASSES = 100, 500  # The initial estimates for a whole solve.
_MAX_PASSES = 20_000  # One solve stops iterating after this many.

_REORDER_FRACTION = 0.05  # The states are reordered once this fraction have changed their rows.
_DIVERGED = 1e12  # BiCGSTAB is stopped when its residual is this multiple of the best so far.
_MIN_COSINE = 0.7  # The value that Sleijpen and van der Vorst (1995) recommend.
_ABS_MASK = 2**63 - 1  # Clears the sign bit of a float64.

_vector_kernel = kernel_with(_nrt=False, fastmath={"contract", "reassoc"})


class IterativeSolver:
    """Solves a sequence of similar systems, and remembers which method suited the previous one.

    Attributes:
        order: The states, successors first as far as cycles allow.
        equations: The current chain's equations, in that order.
        elimination: Their exact factors, which are computed only if they are used.
        work: The total work so far, in entries read.
    """

    def __init__(self) -> None:
        self.work = 0.0
        self._ordered_for: Array | None = None
        self._passes = np.array([1.0, _MULTIGRID_PASSES, _ELIMINATION_PASSES])

    def set_chain(self, chain: ChainRows, discount: float) -> None:
        """Switch to this chain, which must have the same states as any before it."""
        passes = _LAYOUT_PASSES
        if (
            self._ordered_for is None
            or np.mean(self._ordered_for != chain.rows) > _REORDER_FRACTION
        ):
            self.order, self._ordered_for = successors_first_order(chain), chain.rows.copy()
            passes += _ORDER_PASSES
        self._multigrid: Multigrid | None = None
        self.elimination = SparseLU(chain, discount)
        self.equations = ChainEquations(chain, discount, self.order)
        self.work += passes * self.equations.work

    def solve(
        self, rhs: Array, rtol: float, *, inexact_rtol: float = 0.0, transposed: bool = False
    ) -> Array:
        """An x whose residual is at most `rtol` times `rhs` in the max norm, or the best found.

        Both vectors are in `order`. It also stops at `inexact_rtol` times the residual after the
        first step. That is the reference because the first step can shrink the largest residual, by
        spreading it over many states, and yet remove little of the error.
        """
        scale = max(rhs.max(), -rhs.min())
        if not 0 < scale < math.inf:
            self._error = self._goal = 0.0
            return rhs
        self._x, self._residual, self._transposed = np.zeros(rhs.size), rhs / scale, transposed
        self._error, self._goal, self._inexact_rtol = 1.0, rtol, inexact_rtol
        self._limit = self.work + _MAX_PASSES * self.equations.work
        methods = self._methods()
        winner = take_turns(self, methods)
        self.method = winner and winner.name
        # Lower the cost of ILU, so that it is tried again on some later chain.
        costs = np.array([method.cost for method in methods])
        self._passes = np.clip(costs / self.equations.work, 1.0, _MAX_PASSES) * [0.7, 1, 1]
        return scale * self._x

    @property
    def done(self) -> bool:
        """Whether the residual is small enough."""
        return self._error <= self._goal

    def _methods(self) -> list[PortfolioMethod]:
        ilu_cost, multigrid_cost, elimination_cost = self._passes * self.equations.work
        return [
            PortfolioMethod(
                "incomplete factors", ilu_cost, partial(self._iterate, multigrid=False)
            ),
            PortfolioMethod("multigrid", multigrid_cost, partial(self._iterate, multigrid=True)),
            PortfolioMethod(
                "elimination", elimination_cost, self._eliminate, self._elimination_cost
            ),
        ]

    def _iterate(self, multigrid: bool) -> Forecasts:
        equations, rate = self.equations, ConvergenceRate(self)
        try:
            preconditioner = self._multigrid_cycle() if multigrid else equations
            x, residual = self._x.copy(), self._residual.copy()
            step = partial(preconditioner.precondition, transposed=self._transposed)
            for error in bicgstab(step, x, residual):
                self.work += preconditioner.work + equations.work + _WORK_PER_STEP
                if error < self._error:
                    self._x[:], self._residual[:], self._error = x, residual, error
                self._goal = max(self._goal, self._inexact_rtol * self._error)
                self._inexact_rtol = 0.0
                if self.work > self._limit or not error < _DIVERGED * self._error:
                    break
                yield rate.forecast(error, self._goal)
        except ConvergenceError:
            # The solution on the coarsest level overflowed.
            yield math.inf
            return
        self.work += equations.work
        yield math.inf if self.work > self._limit else rate.forecast(self._error, self._goal)

    def _multigrid_cycle(self) -> Multigrid:
        if self._multigrid is None:
            self._multigrid = Multigrid(self.equations)
            self.work += SETUP_PASSES * self.equations.work
        return self._multigrid

    def _elimination_cost(self) -> float:
        self.work += _SYMBOLIC_PASSES * self.equations.work
        return self.elimination.work

    def _eliminate(self) -> Forecasts:
        elimination = self.elimination
        self.work += elimination.work
        rhs = np.empty(self.order.size)
        rhs[self.order] = self._residual
        self._x += elimination.solve(rhs, transposed=self._transposed)[self.order]
        self._error = 0.0
        yield 0.0


def bicgstab(precondition: Preconditioner, x: Array, residual: Array) -> Iterator[float]:
    """Preconditioned BiCGSTAB (van der Vorst, 1992). Updates `x` and `residual` in place.

    Yields the max norm of the residual after each half step, which need not fall monotonically.
    Returns if the method breaks down.
    """
    # The usual shadow residual, the residual itself, ignores most states if it is sparse.
    noise = np.random.default_rng(0).random(x.size)
    shadow = residual + np.sqrt(_dot(residual, residual) / x.size) * noise
    direction, rho = residual.copy(), _dot(shadow, residual)
    while True:
        step, product = precondition(direction)
        if not (rho and (shadow_product := _dot(shadow, product))):
            return
        residual_norm, largest = _advance(x, residual, rho / shadow_product, step, product)
        yield largest

        step, second_product = precondition(residual)
        if not (product_norm := _dot(second_product, second_product) ** 0.5) > 0 < residual_norm:
            return
        # Keep omega away from 0 (Sleijpen and van der Vorst, 1995). On a periodic chain the
        # minimising omega is near 0, and the method would stall.
        cosine = _dot(second_product, residual) / product_norm / residual_norm
        omega = (
            float(np.copysign(max(abs(cosine), _MIN_COSINE), cosine)) * residual_norm / product_norm
        )
        yield _advance(x, residual, omega, step, second_product)[1]

        rho = _dot(shadow, residual)
        _update_direction(direction, residual, rho / shadow_product / omega, omega, product)


@_vector_kernel
def _dot(a: Array, b: Array) -> float:
    """The inner product. BLAS would start threads, which gain nothing on one vector."""
    total = 0.0
    for k in range(a.size):
        total += a[k] * b[k]
    return total


@_vector_kernel
def _advance(
    x: Array, residual: Array, distance: float, step: Array, product: Array
) -> tuple[float, float]:
    """Move x by `distance * step`. Returns the 2-norm and the max norm of the new residual."""
    squares, largest, bits = 0.0, 0, residual.view(np.int64)
    for k in range(x.size):
        x[k] += distance * step[k]
        residual[k] -= distance * product[k]
        squares += residual[k] * residual[k]
    # Nonnegative floats sort as their bit patterns do, and an integer maximum vectorises.
    for k in range(x.size):
        largest = max(largest, bits[k] & _ABS_MASK)
    return np.sqrt(squares), np.int64(largest).view(np.float64)


@_vector_kernel
def _update_direction(
    direction: Array, residual: Array, beta: float, omega: float, product: Array
) -> None:
    for k in range(direction.size):
        direction[k] = residual[k] + beta * (direction[k] - omega * product[k])
