"""A comparison's runs as DataFrames, and statistics over seeds.

A seed is one observation, however many episodes were used to score it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bellmark.results.intervals import SeedIntervals
from bellmark.running.executors import RunFailure
from bellmark.running.experiment import RunRecords
from bellmark.running.run import Run
from bellmark.running.scorer import OptimalValue, Quantity, quantity_columns
from mdp._utils.arrays import Array
from mdp._utils.statistics import mean_interval

if TYPE_CHECKING:
    import pandas as pd

# The columns of every run, with the values that a failed run has.
MISSING_METRICS = {
    "value": np.nan,
    "regret": np.nan,
    "exact": False,
    "optimal": False,
    "finish_chance": np.nan,
    "episode_return": np.nan,
    "steps": None,
    "seconds": np.nan,
    "iterations": None,
}
_INTEGER_COLUMNS = {"steps": "Int64", "iterations": "Int64"}
# On an estimated model, a 95% interval for the policy's value in the problem that was sampled.
_TRUE_VALUE_COLUMNS = ("true_low", "true_high")
# A curve that starts later than this fraction of its run has no area.
_LATEST_START = 0.01
_OTHER_COLUMNS = (
    *_TRUE_VALUE_COLUMNS,
    *("method", "seed", "error", "seeds", "failed"),
    *("regret_area", "regret_area_low", "regret_area_high", "q_error", "regret_in_limit"),
    *("optimal_seeds", "never_finishes", "indistinct_from", "regret_at_most", "regret_full_sight"),
    *(f"{a}_{b}" for a in ("value", "regret") for b in ("low", "high", "median", "worst")),
)


def result_quantities(records: RunRecords) -> dict[str, Quantity]:
    """The columns of runs and summary for the model's measures and groups."""
    return quantity_columns(records.problem.quantities, [*MISSING_METRICS, *_OTHER_COLUMNS])


def _optimum(records: RunRecords) -> OptimalValue:
    return records.problem.optimum or OptimalValue()


def runs_frame(records: RunRecords) -> pd.DataFrame:
    """A row for each method and seed."""
    import pandas as pd

    rows, quantities = [], result_quantities(records)
    for name in records.seeded:
        for seed in records.seeds:
            if (run := records.runs.get((name, seed))) is None:
                continue
            metrics, error = (run.metrics, "") if isinstance(run, Run) else ({}, run.message)
            usual = {key: metrics.get(key, missing) for key, missing in MISSING_METRICS.items()}
            more = _learning_metrics(records, run)
            more |= {column: quantity.read(metrics) for column, quantity in quantities.items()}
            more |= _optimum(records).pomdp_regrets(metrics.get("value", np.nan))
            if _optimum(records).is_estimate:
                usual["exact"] = False
                more |= {key: metrics.get(key, np.nan) for key in _TRUE_VALUE_COLUMNS}
            rows.append({"method": name, "seed": seed, **usual, "error": error, **more})
    return pd.DataFrame(rows).astype(_INTEGER_COLUMNS)


def _learning_metrics(records: RunRecords, run: Run | RunFailure) -> dict[str, float]:
    """A run's area under the regret curve, its last error against Q*, and any regret in limit."""
    metrics = {"regret_area": np.nan, "q_error": np.nan}
    if isinstance(run, Run):
        steps, _, _, regrets, q_errors = _curve(records, run).T
        metrics["q_error"] = q_errors[-1]
        if len(steps) > 1 and steps[0] <= _LATEST_START * steps[-1]:
            metrics["regret_area"] = np.trapezoid(regrets, steps) / np.ptp(steps)
    if not np.isnan(_optimum(records).limit_regret) and records.problem.horizon is None:
        stored = run.metrics if isinstance(run, Run) else {}
        metrics["regret_in_limit"] = stored.get("regret_in_limit", np.nan)
    return metrics


def _curve(records: RunRecords, run: Run) -> Array:
    """A run's rows of `curves_frame`, from the column of steps on."""
    steps, seconds, values, *q_errors = run.arrays["curve"].T
    regrets = [_optimum(records).regret(value) for value in values.tolist()]
    return np.column_stack([steps, seconds, values, regrets, *(q_errors or [steps * np.nan])])


def curves_frame(records: RunRecords) -> pd.DataFrame:
    """A row for each time that a run was scored."""
    import pandas as pd

    rows = [
        (name, seed, int(steps), *others)
        for name in records.seeded
        for seed, run in records.finished(name).items()
        for steps, *others in _curve(records, run).tolist()
    ]
    columns = ["method", "seed", "steps", "seconds", "value", "regret", "q_error"]
    return pd.DataFrame(rows, columns=columns)


def summary_frame(records: RunRecords, frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each method, over the seeds on which it did not fail. `frame` has the runs."""
    import pandas as pd

    names, intervals = list(records.seeded), SeedIntervals.of(records)
    rows = []
    for name in names:
        runs = frame[(frame["method"] == name) & (frame["error"] == "")]
        area = intervals(name, "regret_area", runs["regret_area"].tolist() or [np.nan])
        ends = ("regret_area", "regret_area_low", "regret_area_high")
        row = _summary_row(records, name, intervals) | dict(
            zip(ends, map(float, area), strict=True)
        )
        rows.append(row | {x: runs[x].mean() for x in ("q_error", "regret_in_limit") if x in runs})
    return pd.DataFrame(rows, index=names).astype(_INTEGER_COLUMNS)


def _summary_row(records: RunRecords, name: str, intervals: SeedIntervals) -> dict[str, Any]:
    runs = [run.metrics for run in records.finished(name).values()]
    columns = {
        key: np.array([run.get(key) for run in runs or [MISSING_METRICS]], float)
        for key in MISSING_METRICS
    }
    row: dict[str, Any] = {
        "method": name,
        "seeds": len(runs),
        "failed": sum((name, seed) in records.runs for seed in records.seeds) - len(runs),
    }
    for key, worst in (("value", np.min), ("regret", np.max)):
        mean, low, high = map(float, intervals(name, key, columns[key]))
        with np.errstate(invalid="ignore"):
            median = np.median(columns[key])
        row |= {key: mean, f"{key}_low": low, f"{key}_high": high, f"{key}_median": median}
        row[f"{key}_worst"] = worst(columns[key])
    others = [other for other in records.seeded if other != name]
    means = {
        column: sum(map(quantity.read, runs)) / len(runs) if runs else np.nan
        for column, quantity in result_quantities(records).items()
    }
    if _optimum(records).is_estimate:
        for key in _TRUE_VALUE_COLUMNS:
            means[key] = float(np.mean([run.get(key, np.nan) for run in runs] or np.nan))
    return row | {
        "optimal_seeds": int(columns["optimal"].sum()),
        "finish_chance": columns["finish_chance"].mean(),
        "never_finishes": sum(run["exact"] and run["finish_chance"] == 0 for run in runs),
        "episode_return": columns["episode_return"].mean(),
        "steps": np.round(columns["steps"].mean()),
        "seconds": columns["seconds"].mean(),
        "iterations": np.round(columns["iterations"].mean()),
        "exact": bool(columns["exact"].all()) and not _optimum(records).is_estimate,
        "indistinct_from": ", ".join(
            other for other in others if are_indistinguishable(records, name, other)
        ),
        **means,
        **_optimum(records).pomdp_regrets(row["value"]),
    }


def are_indistinguishable(records: RunRecords, first: str, second: str) -> bool:
    """Whether two methods show no significant difference on the seeds that both finished."""
    runs = records.finished(first), records.finished(second)
    seeds = sorted(runs[0].keys() & runs[1].keys())
    values = [[each[seed].metrics["value"] for seed in seeds] for each in runs]
    if _is_proved_better(records, first, second) or _is_proved_better(records, second, first):
        return False
    deterministic = records.is_deterministic(first) and records.is_deterministic(second)
    return bool(seeds) and not differ_significantly(
        *values, tolerance=_optimum(records).tolerance, deterministic=deterministic
    )


def _is_proved_better(records: RunRecords, name: str, other: str) -> bool:
    """Whether one exact score of `other` proves that a deterministic method is better.

    One value of -inf makes the mean -inf. And regret is never negative, so one suboptimal run puts
    the mean below an optimal method's.
    """
    own, theirs = ([run.metrics for run in records.finished(n).values()] for n in (name, other))
    if not own or not records.is_deterministic(name) or not np.isfinite(own[0]["value"]):
        return False
    return any(
        run["value"] == -np.inf or (own[0]["optimal"] and not run["optimal"])
        for run in theirs
        if run["exact"]
    )


def differ_significantly(
    first: ArrayLike, second: ArrayLike, *, tolerance: float, deterministic: bool
) -> bool:
    """A paired t test: whether the 95% interval of the difference lies beyond `tolerance`.

    Scores are paired by seed, since a seed fixes the evaluation episodes. If both methods are
    `deterministic`, one seed is enough.
    """
    with np.errstate(invalid="ignore"):
        differences = np.subtract(first, second, dtype=np.float64)
    if len(differences) < (1 if deterministic else 2):
        return False
    if deterministic or not np.isfinite(differences).all():
        return bool((differences > tolerance).all() or (differences < -tolerance).all())
    _, low, high = mean_interval(differences)
    return bool(low > tolerance or high < -tolerance)


def indistinguishable_groups(
    names: Sequence[str], indistinguishable: Callable[[str, str], bool]
) -> list[list[str]]:
    """Cliques of mutually indistinguishable methods, which together cover every such pair."""
    groups: list[set[str]] = []
    for pair in combinations(names, 2):
        if indistinguishable(*pair) and not any(group.issuperset(pair) for group in groups):
            group = set(pair)
            for name in names:
                if name not in group and all(indistinguishable(name, member) for member in group):
                    group.add(name)
            groups.append(group)
    return [[name for name in names if name in group] for group in groups]
