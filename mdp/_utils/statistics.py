"""Confidence intervals for a mean."""

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array

# A two-sided 95% interval leaves 2.5% in each tail.
_UPPER_QUANTILE = 0.975


def mean_interval(samples: ArrayLike, *, skip_nan: bool = False) -> tuple[Array, Array, Array]:
    """The mean along the first axis, and the lower and upper ends of its 95% Student t interval.

    The interval is mean +- t(n - 1) s / sqrt(n), where s is the sample standard deviation. Its
    ends are NaN if there is only one sample, or an infinite one.

    Args:
        skip_nan: Treat NaN as a missing sample, so that n may differ from column to column.
    """
    # scipy.stats takes far longer to import than this inverse of the t distribution's CDF.
    from scipy.special import stdtrit

    values = np.asarray(samples, dtype=np.float64)
    present = ~np.isnan(values) if skip_nan else np.ones(values.shape, bool)
    count = present.sum(axis=0)
    lowest = values.min(axis=0, where=present, initial=np.inf)
    highest = values.max(axis=0, where=present, initial=-np.inf)
    with np.errstate(invalid="ignore", divide="ignore"):
        # Averaging equal numbers can round, and an exact score should stay exact.
        mean = np.where(lowest == highest, lowest, np.where(present, values, 0).sum(axis=0) / count)
        variance = np.where(present, (values - mean) ** 2, 0).sum(axis=0) / (count - 1)
        margin = stdtrit(count - 1, _UPPER_QUANTILE) * np.sqrt(variance) / np.sqrt(count)
    return mean, mean - margin, mean + margin
