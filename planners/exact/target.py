"""The error bound that a planner aims for, and the errors raised when it cannot be met."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_positive
from mdp.errors import ConvergenceError
from mdp.models.model import MDP
from planners.exact.sparse_model import SparseModel, max_abs

_DEFAULT_TOLERANCE, _SMALL_REWARD = 1e-6, 0.01

TIGHT = 1e-8
"""A bound within this fraction of a state's value suffices, unless the user gave a tolerance."""

LOOSE = 1e-4
"""A bound above both the tolerance and this fraction of nearby values causes a warning."""


@dataclass(frozen=True)
class ErrorTarget:
    """The error bound to aim for.

    Attributes:
        tolerance: The absolute error at which a solver stops. With 0 it goes on to rounding error.
        required: Whether missing `tolerance` is an error, as it is when the user gave one.
        enough: An absolute bound that needs no tighter proof, even if `tolerance` is lower. The
            default is just above underflow.
    """

    tolerance: float
    required: bool = False
    enough: float = 1e-280

    @staticmethod
    def of(model: MDP, tolerance: float | None) -> ErrorTarget:
        """The target for a user's `tolerance`. The default scales down with rewards below 0.01.

        The scale is that of each state's best reward, since a large penalty may never be incurred.
        """
        if tolerance is not None:
            return ErrorTarget(check_positive("tolerance", tolerance), required=True)
        rewards = model.outcomes.rewards
        if (size := float(rewards.max())) < _SMALL_REWARD:
            size = max_abs(model.rewards.max(axis=1, initial=-np.inf, where=model.available))
            if not size:
                sizes = np.abs(rewards)
                size = float(sizes.min(initial=sizes.max(), where=sizes > 0))
        return ErrorTarget(_DEFAULT_TOLERANCE * min(1.0, size / _SMALL_REWARD))

    @property
    def sufficient(self) -> float:
        """The bound that suffices for any value, however small."""
        return max(self.tolerance, self.enough)

    def sufficient_for(self, values: Array) -> Array:
        """The bound that suffices in each state, given its value."""
        if self.required:
            return np.full(np.shape(values), self.tolerance)
        return np.maximum(self.sufficient, TIGHT * np.abs(values))

    def is_met(self, bound: float, values: Array, sparse: SparseModel) -> bool:
        """Whether this one bound suffices in every nonterminal state."""
        return bound <= self.sufficient or bool(
            (bound <= self.sufficient_for(values[sparse.nonterminal])).all()
        )

    def negligible_gain(self, sparse: SparseModel) -> float:
        """A one-step improvement that, if missed at every step, costs 0.1% of `sufficient`.

        At discount 1 it assumes 1e13 steps, about the most that floating point can resolve.
        """
        return 1e-3 * self.sufficient / min(sparse.horizon, 1e13)

    def check(self, bound: float) -> float:
        """Return `bound`, the best that can be proved, or raise if it misses a required target."""
        if not math.isfinite(bound):
            raise self.overflow_error()
        if self.required and bound > self.tolerance:
            raise ConvergenceError(
                f"tolerance {self.tolerance:g} is out of reach: the rounding error may be "
                f"{bound:.2g}. Omit it, to get the best bound that can be proved"
            )
        return float(bound)

    @staticmethod
    def overflow_error() -> ConvergenceError:
        """The error for values that floating point cannot represent."""
        return ConvergenceError(
            "the error cannot be bounded in floating point, because the values are too large "
            "or the episodes too long: use smaller rewards or a lower discount"
        )
