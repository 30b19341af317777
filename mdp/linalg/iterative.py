"""Approximate solutions for large chains, by BiCGSTAB with a portfolio of preconditioners."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel_with, signed, unsigned
from mdp._utils.threads import in_blocks
from mdp.errors import ConvergenceError
from mdp.linalg.elimination import Factors, SparseLU
from mdp.linalg.equations import ONE_WAY, ChainEquations, ChainRows
from mdp.linalg.multigrid import SETUP_PASSES, Multigrid
from mdp.linalg.ordering import successors_first_order
from mdp.linalg.portfolio import ConvergenceRate, Forecasts, PortfolioMethod, take_turns

_WORK_PER_STEP = 30_000  # Python's overhead on a step of BiCGSTAB, in entries read.
_WORK_PER_STATE = 8  # The cost of permuting a vector and back.

# Costs in passes, the work of one ILU step: ordering, splitting, and symbolic factorisation.
_ORDER_PASSES, _LAYOUT_PASSES, _SYMBOLIC_PASSES = 15, 5, 500
# The initial estimates for a whole solve.
_MULTIGRID_PASSES, _ILUT_PASSES, _ONE_WAY_ILUT_PASSES, _ELIMINATION_PASSES = 45, 100, 20, 2000
_ILU_GRACE, _MULTIGRID_GRACE = 8, 20  # Steps before a rate of convergence is judged.
_MAX_PASSES = 20_000  # One solve stops iterating after this many.

# The order and the coarse levels are kept until these fractions of the states have changed rows.
_REORDER_FRACTION, _COARSEN_FRACTION = 0.05, 0.01
_NEARLY_TRIANGULAR = 0.05  # The `backflow` of a chain whose order needs no improvement.
# ILUT drops transitions below this relative probability, and may hold this multiple of the chain.
_ILUT_DROP, _ILUT_FILL = 1e-3, 3
_DIVERGED = 1e12  # BiCGSTAB is stopped when its residual is this multiple of the best so far.
_MIN_COSINE = 0.7  # The value that Sleijpen and van der Vorst (1995) recommend.
_ABS_MASK = 2**63 - 1  # Clears the sign bit of a float64.
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio.

_vector_kernel = kernel_with(_nrt=False, fastmath={"contract", "reassoc"})


class Preconditioner(Protocol):
    """An approximate solver, one step of which costs `work`."""

    work: float

    def precondition(self, rhs: Array, transposed: bool) -> tuple[Array, Array]:
        """An approximate solution x, and the matrix times x."""


class _ThresholdILU:
    """ILUT with predecessors first, for chains that drift one way and seldom step back.

    In that order the fill-in comes from repeated steps back, which soon become improbable. The
    factors are exact on a tree, and accurate in traps that multigrid's weights misjudge.
    """

    def __init__(self, equations: ChainEquations) -> None:
        self._equations, chain = equations, equations.chain
        order = successors_first_order(chain)[::-1].copy()
        max_size = _ILUT_FILL * equations.slots[-1]
        self.factors = Factors(chain, equations.discount, order, _ILUT_DROP, max_size)
        self.work = equations.work + self.factors.size + _WORK_PER_STATE * order.size

    def precondition(self, rhs: Array, transposed: bool) -> tuple[Array, Array]:
        x = self.factors.solve(rhs, transposed)
        return x, self._equations.multiply(x, transposed)


class IterativeSolver:
    """Solves a sequence of similar systems, and remembers which method suited the previous one.

    Attributes:
        order: The states with successors first, or None if their own order serves as well.
        equations: The current chain's equations, in that order.
        elimination: Their exact factors, which are computed only if they are used.
        work: The total work so far, in entries read.
    """

    equations: ChainEquations

    def __init__(self) -> None:
        self.work = 0.0
        self.order: Array | None = None
        self._ordered_for = self._coarsened_for = np.empty(0, np.int32)
        self._multigrid: Multigrid | None = None
        self._passes = np.array([1.0, _MULTIGRID_PASSES, _ILUT_PASSES, _ELIMINATION_PASSES])
        self._retry_passes: float = _MULTIGRID_PASSES

    def set_chain(self, chain: ChainRows, discount: float) -> None:
        """Switch to this chain, which must have the same states as any before it."""
        if self.work:
            self.equations.release()
        self._rows = rows = chain.rows.copy()
        self._threshold_ilu: _ThresholdILU | None = None
        if self.order is not None and _changed(self._ordered_for, rows) > _REORDER_FRACTION:
            self.order, self._ordered_for, self._multigrid = None, rows[:0], None
        if self._multigrid and (
            discount != self.equations.discount
            or _changed(self._coarsened_for, rows) > _COARSEN_FRACTION
        ):
            self._multigrid = None
        self.equations = self._equations_of(chain, discount)
        if not self._ordered_for.size and self.equations.backflow > ONE_WAY:
            # Another order is kept if it makes the chain nearly triangular, or brings neighbours
            # together. If it does neither, it is not tried again.
            self.order, self._ordered_for = successors_first_order(chain), rows
            self._multigrid = None
            self.work += _ORDER_PASSES * self.equations.work
            ordered = self._equations_of(chain, discount)
            is_local = 2 * ordered.n_outside < self.equations.n_outside
            if ordered.backflow < _NEARLY_TRIANGULAR or is_local:
                self.equations = ordered
            else:
                self.order = None
        if self.equations.backflow < ONE_WAY and self._passes[2] == _ILUT_PASSES:
            self._passes[2] = _ONE_WAY_ILUT_PASSES  # It is untried, and suits such a chain.
        self.elimination = SparseLU(self.equations.chain, discount)

    def to_order(self, vector: Array) -> Array:
        """A vector over the states, rearranged for `equations`."""
        return vector if self.order is None else vector[self.order]

    def from_order(self, vector: Array) -> Array:
        """The inverse of `to_order`."""
        if self.order is None:
            return vector
        result = np.empty(vector.size)
        result[self.order] = vector
        return result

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
        self._passes = np.clip(costs / self.equations.work, 1.0, _MAX_PASSES) * [0.7, 1, 1, 1]
        if winner and winner is not methods[1]:
            # Likewise multigrid, if the winner was slow, but less readily after each defeat.
            self._retry_passes *= 1 if self._multigrid is None else 1.5
            retry = max(self._retry_passes, winner.cost / self.equations.work / 2)
            self._passes[1] = min(self._passes[1], retry)
        x, self._x, self._residual = self._x, rhs[:0], rhs[:0]
        return np.multiply(x, scale, out=x)

    def rough_steps(self) -> Array:
        """Each state's expected discounted number of steps, within a factor of 2; or else inf."""
        n = self.equations.n
        with np.errstate(over="ignore", invalid="ignore"), suppress(ConvergenceError):
            steps = self.solve(np.ones(n), 0.25)
            # If A steps > 1/2 in every state, the true numbers are below twice these.
            if self.equations.multiply(steps).min() > 0.5:
                return self.from_order(np.abs(steps))
        return np.full(n, np.inf)

    @property
    def done(self) -> bool:
        """Whether the residual is small enough."""
        return self._error <= self._goal

    def _equations_of(self, chain: ChainRows, discount: float) -> ChainEquations:
        ordered = chain if self.order is None else chain.reordered(self.order)
        equations = ChainEquations(ordered, discount)
        self.work += _LAYOUT_PASSES * equations.work
        return equations

    def _methods(self) -> list[PortfolioMethod]:
        equations, costs = self.equations, self._passes * self.equations.work
        # Multigrid, and ILU on a chain whose only cycles pass through hubs, may show no progress
        # at first and then converge suddenly.
        ilu = partial(self._iterate, lambda: equations, _ILU_GRACE * (equations.backflow < ONE_WAY))
        multigrid = partial(self._iterate, self._multigrid_cycle, _MULTIGRID_GRACE)
        return [
            PortfolioMethod("ILU", costs[0], ilu),
            PortfolioMethod("multigrid", costs[1], multigrid),
            PortfolioMethod("ILUT", costs[2], partial(self._iterate, self._ilut, _ILU_GRACE)),
            PortfolioMethod("elimination", costs[3], self._eliminate, self._elimination_cost),
        ]

    def _iterate(self, set_up: Callable[[], Preconditioner | None], grace: int) -> Forecasts:
        """BiCGSTAB, whose rate of convergence is not judged in the first `grace` steps."""
        equations, rate = self.equations, ConvergenceRate(self)
        try:
            if (preconditioner := set_up()) is None:
                yield math.inf
                return
            step = partial(preconditioner.precondition, transposed=self._transposed)
            for x, residual, error in bicgstab(step, self._x, self._residual, equations.bounds):
                self.work += preconditioner.work + _WORK_PER_STEP
                if error < self._error:
                    self._x, self._residual, self._error = x, residual, error
                self._goal = max(self._goal, self._inexact_rtol * self._error)
                self._inexact_rtol = 0.0
                if self.work > self._limit or not error < _DIVERGED * self._error:
                    break
                grace -= 1
                yield rate.forecast(error, self._goal) * (grace < 0)
        except ConvergenceError:  # The preconditioner's solution overflowed.
            yield math.inf
            return
        self.work += equations.work
        yield math.inf if self.work > self._limit else rate.forecast(self._error, self._goal)

    def _multigrid_cycle(self) -> Multigrid:
        if self._multigrid is None:
            self._multigrid, self._coarsened_for = Multigrid(self.equations), self._rows
            self.work += SETUP_PASSES * self.equations.work
        self._multigrid.fine = self.equations
        return self._multigrid

    def _ilut(self) -> Preconditioner | None:
        if self._threshold_ilu is None:
            ilut = _ThresholdILU(self.equations)
            self.work += _ORDER_PASSES * self.equations.work + ilut.factors.work
            self._threshold_ilu = ilut if ilut.factors.complete else None
        return self._threshold_ilu

    def _elimination_cost(self) -> float:
        self.work += _SYMBOLIC_PASSES * self.equations.work
        return self.elimination.work

    def _eliminate(self) -> Forecasts:
        self.work += self.elimination.work
        self._x += self.elimination.solve(self._residual, transposed=self._transposed)
        self._error = 0.0
        yield 0.0


def _changed(rows: Array, other_rows: Array) -> float:
    """The fraction of the states whose rows differ."""
    return np.count_nonzero(rows != other_rows) / rows.size


def bicgstab(
    precondition: Callable[[Array], tuple[Array, Array]], x: Array, residual: Array, bounds: Array
) -> Iterator[tuple[Array, Array, float]]:
    """Preconditioned BiCGSTAB (van der Vorst, 1992), with vector operations in the blocks `bounds`.

    After each half step it yields x, its residual and the max norm of that, which need not fall
    monotonically. Returns if the method breaks down.
    """

    def dots(a: Array, b: Array) -> list[float]:
        return [sum(terms) for terms in zip(*in_blocks(_dots, bounds, a, b), strict=True)]

    def advance(distance: float, step: Array, product: Array) -> tuple[Array, Array, float]:
        new = np.empty(x.size), np.empty(x.size)
        sizes = in_blocks(_advance, bounds, x, residual, distance, step, product, *new)
        return *new, float(np.max(sizes))

    # The usual shadow residual, the residual itself, ignores most states if it is sparse.
    shadow, direction = np.empty(x.size), residual
    in_blocks(_add_noise, bounds, residual, (dots(residual, residual)[0] / x.size) ** 0.5, shadow)
    rho = dots(shadow, residual)[1]
    while True:
        step, product = precondition(direction)
        if not (rho and (shadow_product := dots(shadow, product)[1])):
            return
        x, residual, largest = advance(rho / shadow_product, step, product)
        yield x, residual, largest

        step, second_product = precondition(residual)
        product_square, inner, residual_square = dots(second_product, residual)
        if not product_square > 0 < residual_square:
            return
        # Keep omega away from 0 (Sleijpen and van der Vorst, 1995). On a periodic chain the
        # minimising omega is near 0, and the method would stall.
        smallest = _MIN_COSINE * math.sqrt(residual_square / product_square)
        omega = math.copysign(max(abs(inner) / product_square, smallest), inner)
        if not omega:
            return
        x, residual, largest = advance(omega, step, second_product)
        yield x, residual, largest

        rho, previous, direction = dots(shadow, residual)[1], direction, np.empty(x.size)
        beta = rho / shadow_product / omega
        in_blocks(_new_direction, bounds, residual, beta, previous, omega, product, direction)


@_vector_kernel
def _dots(a: Array, b: Array, begin: int, end: int) -> tuple[float, float, float]:
    """The inner products a a, a b and b b."""
    aa = ab = bb = 0.0
    for k in range(unsigned(begin), unsigned(end)):
        aa, ab, bb = aa + a[k] * a[k], ab + a[k] * b[k], bb + b[k] * b[k]
    return aa, ab, bb


@_vector_kernel
def _add_noise(vector: Array, size: float, out: Array, begin: int, end: int) -> None:
    """Add a number between 0 and `size` to each entry, by a multiplicative hash of its index."""
    for k in range(unsigned(begin), unsigned(end)):
        out[k] = vector[k] + size / 2**32 * np.uint32(k * k * _HASH_FACTOR >> unsigned(32))


@_vector_kernel
def _advance(
    x: Array,
    residual: Array,
    distance: float,
    step: Array,
    product: Array,
    new_x: Array,
    new_residual: Array,
    begin: int,
    end: int,
) -> tuple[float]:
    """Move x by `distance * step`. Returns the max norm of the new residual."""
    largest = signed(0)
    for k in range(unsigned(begin), unsigned(end)):
        new_x[k] = x[k] + distance * step[k]
        new_residual[k] = entry = residual[k] - distance * product[k]
        # Nonnegative floats sort as their bit patterns do, and an integer maximum vectorises.
        largest = max(largest, np.float64(entry).view(np.int64) & _ABS_MASK)
    return (np.int64(largest).view(np.float64),)


@_vector_kernel
def _new_direction(
    residual: Array,
    beta: float,
    previous: Array,
    omega: float,
    product: Array,
    direction: Array,
    begin: int,
    end: int,
) -> None:
    for k in range(unsigned(begin), unsigned(end)):
        direction[k] = residual[k] + beta * (previous[k] - omega * product[k])
