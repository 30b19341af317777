"""Proving, for the price of a few sweeps, how far values are from the optimum.

Suppose that no action beats the values v by more than e in one step, and that a policy's actions
fall short by no more than e. Errors of e a step add up over the steps that are left, so the
optimum and the policy's value both lie within e * steps of v. With a discount, 1 / (1 - discount)
steps will do. Otherwise any w with w - P w >= 1, for the actions that matter, counts them.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import lean_kernel, unsigned
from planners.exact.greedy import greedy_pairs
from planners.exact.sparse_model import SparseModel, magnitude, taken
from planners.exact.sweeps import Rows, expected
from planners.exact.target import SHARP
from planners.exact.undiscounted.searches import strong_components

_FREE_STEPS, _MOST_SWEEPS = 32, 12
_FEW_OUTCOMES, _FEW_STATES = 50_000, 5_000


class _Survey(NamedTuple):
    """The pairs `near` the best, of which the `free` cost about nothing, and their extremes."""

    near: Array
    free: Array
    gain: float  # The most by which one beats its state's value.
    cheapest: float  # The greatest reward among those that are not free.
    richest: float  # The greatest reward of all.


class Certificate:
    """What one backup of `values` proves. At discount 1, never ending must lose for ever."""

    def __init__(self, choices: SparseModel, values: Array, aim: float) -> None:
        self._choices, self._values, self._aim = choices, values, aim

    def bound(self, policy: Array) -> float:
        """A bound on the distance from the values to the optimum, and to the value of `policy`."""
        choices, values = self._choices, self._values
        if not np.isfinite(values).all():
            return math.inf
        residual = max(self._survey.gain, (values - taken(self._q, policy)).max(), 0.0)
        error = residual + choices.rounding(self._size + residual)
        bound = error * choices.horizon if error else 0.0
        if bound > self._aim and error < self._margin and error * self._steps <= self._margin / 2:
            return float(min(bound, error * self._steps))
        return float(bound)

    @cached_property
    def lowest(self) -> Array:
        """The greedy policy that takes the first of the pairs that tie to within rounding."""
        return greedy_pairs(self._choices, self._values, q=self._q)

    def hides_ties(self, bound: float) -> bool:
        """Whether an error of `bound` could hide a tie, in a model small enough to look closer."""
        choices = self._choices
        few = choices.discount == 1 and choices.n <= _FEW_STATES
        if choices.successors.size > _FEW_OUTCOMES and not few:
            return False
        return not np.array_equal(choices.best(self._q, tie=2 * bound), self.lowest)

    @cached_property
    def _q(self) -> Array:
        return self._choices.action_values(self._values)

    @cached_property
    def _survey(self) -> _Survey:
        near, free = np.zeros((2, self._q.size), bool)
        state = (self._q, frozen(self._values), self._margin, near, free)
        found = np.max(self._choices.sweep(_survey, self._choices.rows, *state), axis=0)
        return _Survey(near, free, *found)

    @cached_property
    def _size(self) -> float:
        return magnitude(self._values)

    @property
    def _margin(self) -> float:
        """A pair that falls short by this much cannot upset a bound of half as much."""
        return 2 * max(self._aim, SHARP * self._size)

    @cached_property
    def _steps(self) -> float:
        """The most steps that the other pairs can take, if that is soon found; or else inf.

        Where steps cost something, the values themselves count those that are left. Sweeps add
        the free steps in between, which is quick if these seldom go round in circles.
        """
        choices, values = self._choices, self._values
        if choices.successors.max(initial=0) < choices.n:
            return math.inf
        near, free, _, cheapest, richest = self._survey
        order, weight = np.arange(choices.n, dtype=np.uint32), 1.25
        if richest > cheapest:
            order, weight = strong_components(choices, free)[1], _FREE_STEPS
        steps = np.zeros(choices.n + 1)
        if richest <= 0:
            steps[:-1] = (2 * max(values.max(), 0) - values) * (weight / -cheapest)
        for _ in range(_MOST_SWEEPS):
            rise = _count_steps(choices.rows, choices.discount, near, order, steps)
            if rise <= 0.5:
                drop = 1 - rise - choices.rounding(magnitude(steps))
                return magnitude(steps) / drop if drop > 0 else math.inf
        return math.inf


@lean_kernel
def _survey(
    rows: Rows,
    q: Array,
    values: Array,
    margin: float,
    near: Array,
    free: Array,
    begin: int,
    end: int,
) -> tuple[float, float, float]:
    first, rewards = rows[0], rows[4]
    gain, cheapest, richest = 0.0, -np.inf, -np.inf
    for state in range(unsigned(begin), unsigned(end)):
        for pair in range(first[state], first[state + 1]):
            if q[pair] >= values[state] - margin and q[pair] > -np.inf:
                near[pair], free[pair] = True, rewards[pair] >= -8 * margin
                gain, richest = max(gain, q[pair] - values[state]), max(richest, rewards[pair])
                if not free[pair]:
                    cheapest = max(cheapest, rewards[pair])
    return gain, cheapest, richest


@lean_kernel
def _count_steps(rows: Rows, discount: float, pairs: Array, order: Array, steps: Array) -> float:
    """Raise each state's count to one more than it expects next, and return the greatest rise."""
    first, indptr, rise = rows[0], rows[1], 0.0
    for state in order:
        count = steps[state]
        for pair in range(first[state], first[state + 1]):
            if pairs[pair]:
                ahead = expected(rows, indptr[pair], indptr[pair + 1], steps)
                count = max(count, 1 + discount * ahead)
        rise, steps[state] = max(rise, count - steps[state]), count
    return rise
