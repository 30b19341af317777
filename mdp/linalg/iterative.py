"""Solving a large chain's equations roughly, by whichever preconditioner pays."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel_with
from mdp.errors import ConvergenceError
from mdp.linalg.elimination import Elimination
from mdp.linalg.equations import Equations, Moves
from mdp.linalg.multigrid import SETUP_PASSES, Multigrid
from mdp.linalg.ordering import upstream
from mdp.linalg.portfolio import Forecasts, Method, Pace, take_turns

_WORK_A_STEP = 15_000  # What Python adds to a step of BiCGSTAB.
_ORDER_PASSES, _LAYOUT_PASSES, _PLAN_PASSES = 8, 6, 60
_MULTIGRID_PASSES, _ELIMINATION_PASSES = 100, 500  # First prices.
_MOST_PASSES = 20_000
_STALE = 0.05  # The order is renewed when this share of the states have changed their rows.


class IterativeSolver:
    """Solves for one chain after another, and remembers which method suited the last.

    Attributes:
        order: The states, successors first as far as cycles allow.
        equations: The present chain's, in that order.
        elimination: Its exact factors, which cost nothing until they are asked for.
        work: All that has been done, counted in moves.
    """

    def __init__(self) -> None:
        self.work = 0.0
        self._ordered_for: Array | None = None
        self._passes = np.array([1.0, _MULTIGRID_PASSES, _ELIMINATION_PASSES])

    def adopt(self, moves: Moves, discount: float) -> None:
        """Take up a chain, which has the same states as any before it."""
        passes = _LAYOUT_PASSES
        if self._ordered_for is None or np.mean(self._ordered_for != moves.rows) > _STALE:
            self.order, self._ordered_for = upstream(moves), moves.rows.copy()
            passes += _ORDER_PASSES
        self._multigrid: Multigrid | None = None
        self.elimination = Elimination(moves, discount)
        self.equations = Equations(moves, discount, self.order)
        self.work += passes * self.equations.work

    def solve(
        self, right: Array, share: float, *, rough: float = 0.0, transposed: bool = False
    ) -> Array:
        """An x whose residual is at most `share` as large as `right`, or the best that is found.

        Both vectors are in `order`. It may stop sooner, at a `rough` share of what the first step
        leaves: that step can spread a residual thin, and yet remove little of the error.
        """
        scale = max(right.max(), -right.min())
        if not 0 < scale < math.inf:
            self._error = self._goal = 0.0
            return right
        self._x, self._residual, self._transposed = np.zeros(right.size), right / scale, transposed
        self._error, self._goal, self._rough = 1.0, share, rough
        self._limit = self.work + _MOST_PASSES * self.equations.work
        methods = self._methods()
        winner = take_turns(self, methods)
        self.method = winner and winner.name
        # A method that lost on one chain deserves another try, sooner or later.
        prices = np.array([method.price for method in methods])
        self._passes = np.clip(prices / self.equations.work, 1.0, _MOST_PASSES) * [0.7, 1, 1]
        return scale * self._x

    @property
    def done(self) -> bool:
        """Whether the residual is small enough."""
        return self._error <= self._goal

    def _methods(self) -> list[Method]:
        first, second, third = self._passes * self.equations.work
        return [
            Method("incomplete factors", first, partial(self._iterate, multigrid=False)),
            Method("multigrid", second, partial(self._iterate, multigrid=True)),
            Method("elimination", third, self._eliminate, self._price_of_elimination),
        ]

    def _iterate(self, multigrid: bool) -> Forecasts:
        equations, pace = self.equations, Pace(self)
        try:
            preconditioner = self._cycle() if multigrid else equations
            x, residual = self._x.copy(), self._residual.copy()
            step = partial(preconditioner.step, transposed=self._transposed)
            for error in bicgstab(step, x, residual):
                self.work += preconditioner.work + equations.work + _WORK_A_STEP
                if error < self._error:
                    self._x[:], self._residual[:], self._error = x, residual, error
                self._goal, self._rough = max(self._goal, self._rough * self._error), 0.0
                if self.work > self._limit or not error < 1e12 * self._error:
                    break
                yield pace.forecast(error, self._goal)
        except ConvergenceError:  # The smallest chain's values overflow.
            yield math.inf
            return
        self.work += equations.work
        yield math.inf if self.work > self._limit else pace.forecast(self._error, self._goal)

    def _cycle(self) -> Multigrid:
        if self._multigrid is None:
            self._multigrid = Multigrid(self.equations)
            self.work += SETUP_PASSES * self.equations.work
        return self._multigrid

    def _price_of_elimination(self) -> float:
        self.work += _PLAN_PASSES * self.equations.work
        return self.elimination.work

    def _eliminate(self) -> Forecasts:
        elimination = self.elimination
        self.work += elimination.work
        right = np.empty(self.order.size)
        right[self.order] = self._residual
        self._x += elimination.solve(right, transposed=self._transposed)[self.order]
        self._error = 0.0
        yield 0.0


Step = Callable[[Array], tuple[Array, Array]]
"""Gives a rough solution for a right-hand side, and the matrix times that solution."""

_LEAST_COSINE = 0.7
_ALL_BUT_SIGN = 2**63 - 1
_vector_kernel = kernel_with(_nrt=False, fastmath={"contract", "reassoc"})


def bicgstab(precondition: Step, x: Array, residual: Array) -> Iterator[float]:
    """Improve `x` and its `residual` in place, until the method breaks down.

    Yields the residual's largest size after each step. It may rise on the way.
    """
    # The usual shadow, the residual alone, is blind to most states if the residual is sparse.
    shadow = residual + np.sqrt(dot(residual, residual) / x.size) * np.random.default_rng(0).random(
        x.size
    )
    direction, rho = residual.copy(), dot(shadow, residual)
    while True:
        step, image = precondition(direction)
        if not (rho and (slope := dot(shadow, image))):
            return
        length, largest = _advance(x, residual, rho / slope, step, image)
        yield largest

        step, second = precondition(residual)
        if not (size := dot(second, second) ** 0.5) > 0 < length:
            return
        # Sleijpen and van der Vorst's safeguard: on a cycle the best step is near 0, and stalls.
        cosine = dot(second, residual) / size / length
        omega = float(np.copysign(max(abs(cosine), _LEAST_COSINE), cosine)) * length / size
        yield _advance(x, residual, omega, step, second)[1]

        rho = dot(shadow, residual)
        _turn(direction, residual, rho / slope / omega, omega, image)


@_vector_kernel
def dot(a: Array, b: Array) -> float:
    """The inner product. BLAS's would wake threads that gain nothing on one vector."""
    total = 0.0
    for k in range(a.size):
        total += a[k] * b[k]
    return total


@_vector_kernel
def _advance(
    x: Array, residual: Array, distance: float, step: Array, image: Array
) -> tuple[float, float]:
    """Returns the residual's length and largest size."""
    squares, largest, bits = 0.0, 0, residual.view(np.int64)
    for k in range(x.size):
        x[k] += distance * step[k]
        residual[k] -= distance * image[k]
        squares += residual[k] * residual[k]
    for k in range(x.size):  # Sizes sort as their bits do, and integers compare many at a time.
        largest = max(largest, bits[k] & _ALL_BUT_SIGN)
    return np.sqrt(squares), np.int64(largest).view(np.float64)


@_vector_kernel
def _turn(direction: Array, residual: Array, beta: float, omega: float, image: Array) -> None:
    for k in range(direction.size):
        direction[k] = residual[k] + beta * (direction[k] - omega * image[k])
