"""Confidence intervals over seeds, which stay within the range of their quantity.

A few seeds often lack the rare run that fails, or the rare one that succeeds. So the interval of a
method that depends on the seed allows for one more run that is no better than the random policy,
and for one that is optimal. The worst policy's value only clips it, being usually far more remote.

Without discounting, a learner that fails usually loops for ever, and its regret is infinite. No
finite interval allows for that, and the random policy's regret is then only an arbitrary number
(65,362 on the cliff, whose optimum is -13). So such a learner's interval is for its runs of finite
regret, and allows for one as poor as its worst finite point in training.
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
        failures: For each method that depends on the seed, the value of its rare poor run.
        constant: The methods whose score is exact and independent of the seed.
    """

    optimum: OptimalValue
    bounds: Range
    random: float
    failures: dict[str, float]
    constant: frozenset[str]

    @classmethod
    def of(cls, records: RunRecords) -> "SeedIntervals":
        scores = [run.metrics["value"] for run in records.finished(records.random).values()]
        random = sum(scores) / len(scores) if scores else math.nan
        failures = {name: random for name, seeded in records.seeded.items() if seeded}
        for name in failures:
            values = records.training_values(name)
            if -math.inf in values and np.isfinite(values).any():
                failures[name] = np.fmax(random, values[np.isfinite(values)].min())
        constant = frozenset(filter(records.is_deterministic, records.seeded))
        return cls(records.problem.optimum, records.problem.bounds, random, failures, constant)

    def __call__(self, method: str, metric: str, samples: ArrayLike) -> tuple[Array, Array, Array]:
        """A column's mean over seeds, which are the first axis, and the ends of its interval."""
        bounds, extremes = self._ranges(metric, self.failures.get(method, math.nan))
        mean, low, high = mean_interval(
            samples, bounds=bounds, extremes=extremes if method in self.failures else UNBOUNDED
        )
        if method in self.constant and metric != "seconds":
            return mean, mean, mean
        # A sampled score may fall outside the range, but what it estimates does not.
        low, high = np.clip([low, high], np.minimum(bounds[0], mean), np.maximum(bounds[1], mean))
        return mean, low, high

    def columns(self, method: str, metric: str, samples: ArrayLike) -> dict[str, float]:
        """The same as a summary's `metric`, `metric_low` and `metric_high`; NaN without samples."""
        ends = self(method, metric, samples if np.size(samples) else [math.nan])
        return dict(zip((metric, f"{metric}_low", f"{metric}_high"), map(float, ends), strict=True))

    def _ranges(self, metric: str, failure: float) -> tuple[Range, Range]:
        """A metric's bounds, and the extremes to allow for."""
        best, least = self.optimum.value, self.bounds[0]
        if metric not in ("value", "regret", "regret_area"):
            return _RANGES.get(metric, UNBOUNDED), UNBOUNDED
        if not math.isfinite(best):
            known = self.bounds, (failure, math.inf)
            return known if metric == "value" else (UNBOUNDED, UNBOUNDED)
        gap = self.optimum.error_bound if self.optimum.is_pomdp else 0.0
        if metric == "value":
            return (least, best + gap), (failure, best + gap)
        worst = best - (failure if metric == "regret" else self.random)
        return (0.0 - gap, best - least), (0.0 - gap, worst)
