"""The confidence interval for a mean, which every score, table and curve uses.

Student's t interval misses the mean of a skewed or two-peaked quantity far more often than it
should, since a sample that lacks the rare values also has a small variance. Gaffke's interval
(Gaffke, 2005; Learned-Miller and Thomas, 2019) allows for what the sample lacks. For its upper end,
add one more sample at the largest possible value, weight the n + 1 values by a uniform draw from
the simplex, and take the 97.5% quantile of that weighted mean. The lower end is its mirror image.
For a quantity with two values it is the Clopper-Pearson interval.
"""

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array

Range = tuple[float, float]
UNBOUNDED: Range = (-np.inf, np.inf)

# A two-sided 95% interval leaves 2.5% in each tail.
_UPPER_QUANTILE = 0.975
# The extremes of so few samples understate the range, and Student's interval may be the wider.
_FEW_SAMPLES = 10


def mean_interval(
    samples: ArrayLike,
    *,
    bounds: Range = UNBOUNDED,
    extremes: Range | None = None,
    skip_nan: bool = False,
) -> tuple[Array, Array, Array]:
    """The mean along the first axis, and the lower and upper ends of its 95% confidence interval.

    The ends are NaN if there is only one sample, or an infinite one. Where no extreme is known,
    it is extrapolated from the sample, so equal samples then give an interval of no width.

    Args:
        bounds: The least and greatest possible value, either of which may be infinite. The
            interval stays within them. With both, it covers whatever the distribution is.
        extremes: The values to allow for though the sample lacks them; by default, `bounds`. Give
            these where the bounds are too remote to be informative. An infinite one is unknown.
        skip_nan: Treat NaN as a missing sample, so that n may differ from column to column.
    """
    values = np.asarray(samples, dtype=np.float64)
    present = ~np.isnan(values) if skip_nan else np.ones(values.shape, bool)
    count = present.sum(axis=0)
    lowest = values.min(axis=0, where=present, initial=np.inf)
    highest = values.max(axis=0, where=present, initial=-np.inf)
    least, greatest = bounds if extremes is None else extremes
    with np.errstate(invalid="ignore", divide="ignore"):
        # Averaging equal numbers can round, and an exact score should stay exact.
        mean = np.where(lowest == highest, lowest, np.where(present, values, 0).sum(axis=0) / count)
        deviations = np.where(present, values - mean, np.nan)
        below = _upper_margin(-deviations, count, mean - least, mean - bounds[0])
        above = _upper_margin(deviations, count, greatest - mean, bounds[1] - mean)
        is_defined = (count > 1) & np.isfinite(mean)
        low = np.maximum(mean - below, np.minimum(bounds[0], lowest))
        high = np.minimum(mean + above, np.maximum(bounds[1], highest))
    return mean, np.where(is_defined, low, np.nan), np.where(is_defined, high, np.nan)


def _upper_margin(deviations: Array, count: Array, extreme: Array, bound: Array) -> Array:
    """The distance from the mean to the upper end. All arguments are measured from the mean."""
    # scipy.stats takes far longer to import than these inverses of the distributions' CDFs.
    from scipy.special import betaincinv, stdtrit

    missing = np.isnan(deviations)
    if len(deviations) < 2:
        return np.full(count.shape, np.nan)
    second, highest = np.partition(np.where(missing, -np.inf, deviations), -2, axis=0)[-2:]
    lowest = deviations.min(axis=0, where=~missing, initial=np.inf)
    # Robson and Whitlock's estimate of the end of a range: as far again as the last gap.
    extrapolated = 2 * highest - second
    added = np.where(np.isfinite(extreme), np.maximum(extreme, extrapolated), extrapolated)
    added = np.maximum(np.minimum(added, bound), highest)

    # The weighted mean is approximated by the beta distribution on [lowest, added] that has its
    # mean and variance. That is exact if there are only two values.
    span = added - lowest
    squares, scaled = np.nansum((deviations / span) ** 2, axis=0), added / span
    shift = scaled / (count + 1)
    variance = ((squares + scaled**2) / (count + 1) - shift**2) / (count + 2)
    centre = shift - lowest / span
    concentration = centre * (1 - centre) / variance - 1
    quantile = betaincinv(centre * concentration, (1 - centre) * concentration, _UPPER_QUANTILE)
    margin = lowest + span * quantile

    student = stdtrit(count - 1, _UPPER_QUANTILE) * span * np.sqrt(squares / (count - 1) / count)
    margin = np.where(count <= _FEW_SAMPLES, np.maximum(margin, student), margin)
    return np.where(span > 0, margin, 0.0)
