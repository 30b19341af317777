"""Solving a large chain's equations roughly, by whichever preconditioner pays."""

import math
from functools import partial

import numpy as np

from mdp.chains.elimination import Elimination
from mdp.chains.equations import Equations, Moves
from mdp.chains.krylov import bicgstab, dot
from mdp.chains.multigrid import SETUP_PASSES, Multigrid
from mdp.chains.ordering import upstream
from mdp.chains.turns import Forecasts, Method, Pace, take_turns
from mdp.errors import ConvergenceError
from mdp.outcomes import Array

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

    def __init__(self, moves: Moves, discount: float) -> None:
        self.work = 0.0
        self._ordered_for: Array | None = None
        self.adopt(moves, discount)
        self._prices = np.array([1.0, _MULTIGRID_PASSES, _ELIMINATION_PASSES]) * self.equations.work

    def adopt(self, moves: Moves, discount: float) -> None:
        """Go on to another chain on the same states."""
        passes = _LAYOUT_PASSES
        if self._ordered_for is None or np.mean(self._ordered_for != moves.rows) > _STALE:
            self.order, self._ordered_for = upstream(moves), moves.rows.copy()
            passes += _ORDER_PASSES
        self._multigrid: Multigrid | None = None
        self.elimination = Elimination(moves, discount)
        self.equations = Equations(moves, discount, self.order)
        self.work += passes * self.equations.work

    def solve(self, right: Array, share: float, *, transposed: bool = False) -> Array:
        """An x whose residual is at most `share` as long as `right`, or the best that is found.

        Both vectors are in `order`.
        """
        scale = max(right.max(), -right.min())
        if not 0 < scale < math.inf:
            self._length = self._goal = 0.0
            return right
        self._x, self._residual, self._transposed = np.zeros(right.size), right / scale, transposed
        self._length = dot(self._residual, self._residual) ** 0.5
        self._goal = share * self._length
        self._limit = self.work + _MOST_PASSES * self.equations.work
        ways = {
            "incomplete factors": partial(self._iterate, multigrid=False),
            "multigrid": partial(self._iterate, multigrid=True),
            "elimination": self._eliminate,
        }
        methods = list(map(Method, ways, self._prices, ways.values()))
        self.method = take_turns(self, methods).name
        # A method that lost on one chain deserves another try, sooner or later.
        most = _MOST_PASSES * self.equations.work
        self._prices = np.minimum([method.price for method in methods], most)
        self._prices[0] *= 0.7
        return scale * self._x

    @property
    def done(self) -> bool:
        """Whether the residual is short enough."""
        return self._length <= self._goal

    def _iterate(self, multigrid: bool) -> Forecasts:
        equations, pace = self.equations, Pace(self)
        try:
            preconditioner = self._cycle() if multigrid else equations
            x, residual = self._x.copy(), self._residual.copy()
            for length in bicgstab(
                partial(equations.times, transposed=self._transposed),
                partial(preconditioner.roughly_solve, transposed=self._transposed),
                x,
                residual,
            ):
                self.work += preconditioner.work + 1.5 * equations.work + _WORK_A_STEP
                if length < self._length:
                    self._x[:], self._residual[:], self._length = x, residual, length
                if self.work > self._limit or not length < 1e12 * self._length:
                    break
                yield pace.forecast(length, self._goal)
        except ConvergenceError:  # The smallest chain's values overflow.
            yield math.inf
            return
        self.work += equations.work
        yield math.inf if self.work > self._limit else pace.forecast(self._length, self._goal)

    def _cycle(self) -> Multigrid:
        if self._multigrid is None:
            self._multigrid = Multigrid(self.equations)
            self.work += SETUP_PASSES * self.equations.work
        return self._multigrid

    def _eliminate(self) -> Forecasts:
        """A first turn only finds out the price."""
        elimination = self.elimination
        if not elimination.planned:
            self.work += _PLAN_PASSES * self.equations.work
            yield elimination.work
            return
        if elimination.work == math.inf:
            yield math.inf
            return
        self.work += 0.0 if elimination.factored else elimination.work
        right = np.empty(self.order.size)
        right[self.order] = self._residual
        self._x += elimination.solve(right, transposed=self._transposed)[self.order]
        self._length = 0.0
        yield 0.0
