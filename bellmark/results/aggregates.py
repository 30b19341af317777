"""Summaries of several problems, after Agarwal et al. (2021) and their library rliable.

A run's score is its normalised regret, a share of the random policy's: 0 is optimal, and 1 is no
better than random. Intervals come from a bootstrap that resamples each problem's seeds separately.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from bellmark.formatting import TextTable, format_interval, format_number, join_names
from bellmark.results.frames import finished_runs
from mdp._utils.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

    from bellmark.results.comparison import Comparison

RESAMPLES = 2_000
_RESAMPLES_AT_ONCE = 250
# A profile's thresholds are 0, and then evenly spaced on a log scale. 1 is among them.
THRESHOLDS = np.array([0, *10 ** (np.arange(-45, 6) / 15)])


def summarize_problems(
    parts: Mapping[str, Comparison],
) -> tuple[tuple[pd.DataFrame, ...], list[TextTable]]:
    """The three DataFrames that `Sweep` documents, and the first two as text."""
    import pandas as pd

    # A baseline that only some problems have, such as LQR, is left out.
    first, *others = (part.summary.index[part.summary["seeds"] > 0] for part in parts.values())
    methods = [name for name in first if all(name in each for each in others)]
    losses = {name: {key: _losses(part, name) for key, part in parts.items()} for name in methods}
    scales = {key: scale for key, part in parts.items() if (scale := _random_regret(part))}
    aggregate, profile = [], []
    for name in methods if scales else ():
        shares = [losses[name][key] / scale for key, scale in scales.items()]
        iqm = map(float, stratified_bootstrap(interquartile_mean, shares))
        aggregate.append((name, *iqm, np.mean([each.mean() for each in shares])))
        fractions = stratified_bootstrap(fraction_within, shares)
        profile += [(name, *row) for row in zip(THRESHOLDS, *fractions, strict=True)]
    improvement = []
    for name, other in combinations(methods, 2):
        samples = [*losses[name].values(), *losses[other].values()]
        mean, low, high = map(float, stratified_bootstrap(probability_of_improvement, samples))
        improvement += [(name, other, mean, low, high), (other, name, 1 - mean, 1 - high, 1 - low)]
    improvement.sort(key=lambda row: methods.index(row[0]))
    frames = (
        pd.DataFrame(aggregate, columns=["method", "iqm", "iqm_low", "iqm_high", "mean"]),
        pd.DataFrame(improvement, columns=["method", "over", "probability", "low", "high"]),
        pd.DataFrame(profile, columns=["method", "threshold", "fraction", "low", "high"]),
    )
    frames[0].index = frames[0]["method"].tolist()
    left_out = [key for key in parts if key not in scales]
    tables = _iqm_table(frames[0], left_out), _improvement_table(frames[1])
    return frames, [table for table in tables if table.rows or table.remarks]


def _losses(part: Comparison, method: str) -> Array:
    """Each finished run's regret or, if that is unknown, its negated value."""
    runs = finished_runs(part.runs, method)
    if math.isnan(part.optimum):
        return -runs["value"].to_numpy(float)
    # Policies with the same value must tie, whatever the rounding errors of their evaluation.
    return np.where(runs["optimal"], 0, runs["regret"]).astype(np.float32).astype(float)


def _random_regret(part: Comparison) -> float | None:
    """The random policy's regret, if it can serve as a unit. It is rounded as in `_losses`."""
    regret = part.optimum - part._intervals.random
    is_unit = part._intervals.optimum.tolerance < regret < math.inf
    return float(np.float32(regret)) if is_unit else None


# Each statistic takes an array for each problem, with seeds along the last axis.


def interquartile_mean(*shares: Array, axis: int = -1) -> Array:
    """The mean of the middle half of all the runs."""
    from scipy.stats import trim_mean

    return np.asarray(trim_mean(np.concatenate(shares, axis), 0.25, axis))


def fraction_within(*shares: Array, axis: int = -1) -> Array:
    """For each of THRESHOLDS, the fraction of runs at or below it, averaged over problems."""
    fractions = [np.greater_equal.outer(THRESHOLDS, each).mean(axis) for each in shares]
    return np.asarray(np.mean(fractions, axis=0))


def probability_of_improvement(*losses: Array, axis: int = -1) -> Array:
    """The probability that a run of one method beats a run of another, averaged over problems.

    The first half of the arrays are the first method's. On each problem this is the Mann-Whitney
    statistic divided by the number of pairs, so a tie counts as half.
    """
    from scipy.stats import rankdata

    count, probabilities = len(losses) // 2, []
    for own, theirs in zip(losses[:count], losses[count:], strict=True):
        m, n = own.shape[axis], theirs.shape[axis]
        ranks = rankdata(np.concatenate([own, theirs], axis), axis=axis)
        probabilities.append((ranks[..., m:].sum(axis) - n * (n + 1) / 2) / (m * n))
    return np.asarray(np.mean(probabilities, axis=0))


def stratified_bootstrap(
    statistic: Callable[..., Array], samples: Sequence[Array]
) -> tuple[Array, Array, Array]:
    """A statistic, and the ends of its 95% interval. They are NaN if a sample has only one seed.

    A plain percentile interval is too narrow with few seeds, so its level is expanded to match
    Student's interval (Hesterberg, 2015).
    """
    from scipy import stats

    estimate, seeds = statistic(*samples), min(map(len, samples))
    if seeds < 2:
        return estimate, estimate * np.nan, estimate * np.nan
    freedom = sum(len(sample) - 1 for sample in samples)
    tail = stats.norm.cdf(math.sqrt(seeds / (seeds - 1)) * stats.t.ppf(0.025, freedom))
    # SciPy warns of samples that are constant or infinite. Its own interval is not used.
    with warnings.catch_warnings(action="ignore"):
        resampled = stats.bootstrap(
            samples,
            statistic,
            n_resamples=RESAMPLES,
            batch=_RESAMPLES_AT_ONCE,
            method="percentile",
            random_state=np.random.default_rng(0),
        ).bootstrap_distribution
    low, high = np.quantile(resampled, [tail, 1 - tail], axis=-1, method="inverted_cdf")
    return estimate, low, high


def _iqm_table(aggregate: pd.DataFrame, left_out: list[str]) -> TextTable:
    rows = [
        [name, format_number(iqm, 3), format_interval(low, high), format_number(mean, 3)]
        for name, iqm, low, high, mean in aggregate.itertuples(index=False)
    ]
    remarks = []
    if left_out:
        remarks.append(
            f"This leaves out {join_names(left_out)}, where the random policy's regret is unknown, "
            "zero or infinite. For an env's regret, compare on from_simulator(env)."
        )
    legend = [
        "0 is optimal, and 1 is the random policy's regret. IQM: the interquartile mean of the "
        "runs on all problems. Its interval is from a bootstrap of each problem's seeds."
    ]
    header = ["method", "IQM", "95% interval", "mean"]
    return TextTable("Normalised regret", [], header, rows, remarks, legend)


def _improvement_table(improvement: pd.DataFrame) -> TextTable:
    """Each pair once, with the better method first. The random policy is left out."""
    shown: dict[frozenset[str], list[str]] = {}
    for row in improvement.itertuples():
        if row.probability >= 0.5 and "random" not in (row.method, row.over):
            cells = [format_number(row.probability, 3), format_interval(row.low, row.high)]
            shown.setdefault(frozenset((row.method, row.over)), [row.method, row.over, *cells])
    legend = [
        "The probability that a run of the one scores higher than a run of the other, on a problem "
        "that is picked at random. A tie counts as half."
    ]
    header, rows = ["method", "over", "probability", "95% interval"], list(shown.values())
    return TextTable("Probability of improvement", [], header, rows, [], legend, name_columns=2)
