"""Confidence intervals over seeds, which stay within the range of their quantity.

A few seeds often lack the rare run that fails, or the rare one that succeeds. So the interval of a
method that depends on the seed allows for one more run that is no better than random play, and for
one that is optimal. The worst policy's value only clips it, since that is usually far more remote.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bellmark.running.experiment import RunRecords
from bellmark.running.scorer import OptimalValue
from mdp._utils.arrays import Array
from mdp._utils.statistics import UNBOUNDED, Range, mean_interval

_RANGES = {
    "finish_chance": (0.0, 1.0),
    **dict.fromkeys(("seconds", "iterations", "q_error"), (0.0, math.inf)),
}


@dataclass(frozen=True)
class SeedIntervals:
    """What a comparison knows of the range of its scores.

    Attributes:
        bounds: The lowest value that any policy has and, without an optimum, the highest.
        random: The value of the uniform random policy, or NaN if it has no run.
        seeded: The methods whose policy depends on the seed.
        constant: Those whose score is exact and independent of the seed.
    """

    optimum: OptimalValue
    bounds: Range
    random: float
    seeded: frozenset[str]
    constant: frozenset[str]

    @classmethod
    def of(cls, records: RunRecords) -> "SeedIntervals":
        random = [run.metrics["value"] for run in records.finished(records.random).values()]
        return cls(
            records.problem.optimum or OptimalValue(),
            records.problem.bounds,
            sum(random) / len(random) if random else math.nan,
            frozenset(name for name, seeded in records.seeded.items() if seeded),
            frozenset(name for name in records.seeded if records.is_deterministic(name)),
        )

    def __call__(self, method: str, metric: str, samples: ArrayLike) -> tuple[Array, Array, Array]:
        """A column's mean over seeds, which are the first axis, and the ends of its interval."""
        bounds, extremes = self._ranges(metric)
        mean, low, high = mean_interval(
            samples, bounds=bounds, extremes=extremes if method in self.seeded else UNBOUNDED
        )
        if method in self.constant and metric != "seconds":
            return mean, mean, mean
        # A sampled score may fall outside the range, but what it estimates does not.
        low, high = np.clip([low, high], np.minimum(bounds[0], mean), np.maximum(bounds[1], mean))
        return mean, low, high

    def _ranges(self, metric: str) -> tuple[Range, Range]:
        """A metric's bounds, and the extremes to allow for."""
        best, least = self.optimum.value, self.bounds[0]
        if metric not in ("value", "regret", "regret_area"):
            return _RANGES.get(metric, UNBOUNDED), UNBOUNDED
        if not math.isfinite(best):
            known = self.bounds, (self.random, math.inf)
            return known if metric == "value" else (UNBOUNDED, UNBOUNDED)
        gap = self.optimum.error_bound if self.optimum.is_pomdp else 0.0
        if metric == "value":
            return (least, best + gap), (self.random, best + gap)
        return (0.0 - gap, best - least), (0.0 - gap, best - self.random)
