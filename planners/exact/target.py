"""How close a planner must come, and what happens if it cannot."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_positive
from mdp.errors import ConvergenceError
from mdp.models.model import MDP
from planners.exact.sparse_model import SparseModel

_DEFAULT = 1e-6

SHARP = 1e-8
"""A bound above both the aim and this share of a state's value is worth a dearer proof."""

LOOSE = 1e-4
"""A bound above both the aim and this share of the values around a state is of little use."""


@dataclass(frozen=True)
class ErrorTarget:
    """The error bound to `aim` for. Unless it is `required`, rounding may excuse a wider one.

    A method may be told to aim at rounding, with 0. A bound of `enough` then needs no dearer proof.
    """

    tolerance: float
    required: bool = False
    enough: float = 1e-280

    @staticmethod
    def of(model: MDP, tolerance: float | None) -> ErrorTarget:
        """A user's `tolerance`. The default shrinks with the rewards, if they are all tiny."""
        if tolerance is not None:
            return ErrorTarget(check_positive("tolerance", tolerance), required=True)
        rewards = model.outcomes.rewards
        return ErrorTarget(_DEFAULT * min(1.0, 100 * float(max(rewards.max(), -rewards.min()))))

    @property
    def sufficient(self) -> float:
        """The bound that will do for any value, however small."""
        return max(self.tolerance, self.enough)

    def sufficient_for(self, values: Array) -> Array:
        """The bound that will do in each state."""
        if self.required:
            return np.full(np.shape(values), self.tolerance)
        return np.maximum(self.sufficient, SHARP * np.abs(values))

    def is_met(self, bound: float, values: Array, sparse: SparseModel) -> bool:
        """Whether this one bound will do in every state."""
        return bound <= self.sufficient or bool(
            (bound <= self.sufficient_for(values[sparse.nonterminal])).all()
        )

    def negligible_gain(self, sparse: SparseModel) -> float:
        """A gain in one step that is too small to matter, even if it is missed at every step."""
        return 1e-3 * self.sufficient / min(sparse.horizon, 1e13)

    def check(self, bound: float) -> float:
        """Return `bound`, the best that rounding allows, or raise if that is not good enough."""
        if not math.isfinite(bound):
            raise self.overflow_error()
        if self.required and bound > self.tolerance:
            raise ConvergenceError(
                f"tolerance {self.tolerance:g} is out of reach: on this model rounding alone may cost "  # noqa: E501
                f"{bound:.2g}. Leave it out, to come as close as can be certified"
            )
        return float(bound)

    @staticmethod
    def overflow_error() -> ConvergenceError:
        """The error for numbers that floating point cannot hold."""
        return ConvergenceError(
            "the error cannot be bounded in floating point, because the values are too large "
            "or the episodes too long: use smaller rewards or a lower discount"
        )
