"""How close a planner must come, and what happens if it cannot."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mdp.checks import check_positive
from mdp.errors import ConvergenceError
from mdp.model import MDP

_DEFAULT = 1e-6


@dataclass(frozen=True)
class Target:
    """The error bound to `aim` for. Unless it is `required`, rounding may excuse a wider one."""

    aim: float
    required: bool = False

    @staticmethod
    def of(model: MDP, tolerance: float | None) -> Target:
        """A user's `tolerance`. The default shrinks with the rewards, if they are all tiny."""
        if tolerance is not None:
            return Target(check_positive("tolerance", tolerance), required=True)
        rewards = model.outcomes.rewards
        return Target(_DEFAULT * min(1.0, 100 * float(max(rewards.max(), -rewards.min()))))

    def check(self, bound: float) -> float:
        """Return `bound`, the best that rounding allows, or raise if that is not good enough."""
        if not math.isfinite(bound):
            raise ConvergenceError(
                "the error cannot be bounded in floating point, because the values are too large "
                "or the episodes too long: use smaller rewards or a lower discount"
            )
        if self.required and bound > self.aim:
            raise ConvergenceError(
                f"tolerance {self.aim:g} is out of reach: on this model rounding alone may cost "
                f"{bound:.2g}. Leave it out, to come as close as can be certified"
            )
        return float(bound)
