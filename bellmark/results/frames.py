"""A comparison's runs as DataFrames, and statistics over seeds.

A seed is one observation, however many episodes were used to score it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bellmark.results.intervals import SeedIntervals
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


def runs_frame(records: RunRecords, intervals: SeedIntervals) -> pd.DataFrame:
    """A row for each method and seed."""
    import pandas as pd

    optimum, quantities = records.problem.optimum, result_quantities(records)
    optional = list(_TRUE_VALUE_COLUMNS) if optimum.is_estimate else []
    if not np.isnan(optimum.limit_regret) and records.problem.horizon is None:
        optional.append("regret_in_limit")
    rows = []
    for name, seed in product(records.seeded, records.seeds):
        if (run := records.runs.get((name, seed))) is None:
            continue
        row: dict[str, Any] = {"method": name, "seed": seed}
        metrics = run.metrics if isinstance(run, Run) else {}
        row |= {key: metrics.get(key, missing) for key, missing in MISSING_METRICS.items()}
        row["exact"] &= not optimum.is_estimate
        if isinstance(run, Run):
            steps, _, _, regrets, q_errors = _curve(run, optimum).T
            area = _regret_area(steps, regrets, optimum.regret(intervals.random))
            row |= {"error": "", "regret_area": area, "q_error": q_errors[-1]}
        else:
            row |= {"error": run.message, "regret_area": np.nan, "q_error": np.nan}
        row |= {key: metrics.get(key, np.nan) for key in optional}
        row |= {column: quantity.read(metrics) for column, quantity in quantities.items()}
        rows.append(row | optimum.pomdp_regrets(row["value"]))
    return pd.DataFrame(rows).astype(_INTEGER_COLUMNS)


def _regret_area(steps: Array, regrets: Array, random: float) -> float:
    """The mean regret during training, by the trapezoidal rule.

    Without discounting, an untrained greedy policy often loops for ever. Its infinite regret would
    make every area infinite, so it counts as the `random` policy's regret.
    """
    if len(steps) < 2 or steps[0] > _LATEST_START * steps[-1]:
        return np.nan
    counted = np.where((regrets == np.inf) & (random > 0), random, regrets)
    return float(np.trapezoid(counted, steps) / np.ptp(steps))


def _curve(run: Run, optimum: OptimalValue) -> Array:
    """A run's rows of `curves_frame`, from the column of steps on."""
    steps, seconds, values, *q_errors = run.arrays["curve"].T
    regrets = [optimum.regret(value) for value in values.tolist()]
    return np.column_stack([steps, seconds, values, regrets, *(q_errors or [steps * np.nan])])


def curves_frame(records: RunRecords) -> pd.DataFrame:
    """A row for each time that a run was scored."""
    import pandas as pd

    rows = [
        (name, seed, int(steps), *others)
        for name in records.seeded
        for seed, run in records.finished(name).items()
        for steps, *others in _curve(run, records.problem.optimum).tolist()
    ]
    columns = ["method", "seed", "steps", "seconds", "value", "regret", "q_error"]
    return pd.DataFrame(rows, columns=columns)


def finished_runs(runs: pd.DataFrame, method: str) -> pd.DataFrame:
    """The rows of a method's runs that did not fail."""
    return runs[(runs["method"] == method) & (runs["error"] == "")]


def summary_frame(
    records: RunRecords, frame: pd.DataFrame, intervals: SeedIntervals
) -> pd.DataFrame:
    """A row for each method, over the seeds on which it did not fail. `frame` has the runs."""
    import pandas as pd

    names, rows = list(records.seeded), []
    for name in names:
        runs = finished_runs(frame, name)
        row = {
            "method": name,
            "seeds": len(runs),
            "failed": sum(frame["method"] == name) - len(runs),
        }
        for key, worst in (("value", runs["value"].min), ("regret", runs["regret"].max)):
            row |= intervals.columns(name, key, runs[key])
            with np.errstate(invalid="ignore"):
                row[f"{key}_median"] = runs[key].median(skipna=False)
            row[f"{key}_worst"] = worst(skipna=False)
        row |= intervals.columns(name, "regret_area", runs["regret_area"])
        metrics = [run.metrics for run in records.finished(name).values()]
        similar = (x for x in names if x != name and are_indistinguishable(records, name, x))
        row |= {
            "optimal_seeds": int(runs["optimal"].sum()),
            "never_finishes": sum(each["exact"] and each["finish_chance"] == 0 for each in metrics),
            "exact": bool(metrics and runs["exact"].all()),
            "indistinct_from": ", ".join(similar),
        }
        averaged = runs.columns.difference([*row, "seed", "optimal", "error"], sort=False)
        rows.append(row | dict(runs[averaged].astype(float).mean(skipna=False)))
    summary = pd.DataFrame(rows, index=names)
    return summary.round(dict.fromkeys(_INTEGER_COLUMNS, 0)).astype(_INTEGER_COLUMNS)


def are_indistinguishable(records: RunRecords, first: str, second: str) -> bool:
    """Whether two methods show no significant difference on the seeds that both finished."""
    runs = records.finished(first), records.finished(second)
    seeds = sorted(runs[0].keys() & runs[1].keys())
    values = [[each[seed].metrics["value"] for seed in seeds] for each in runs]
    if _is_proved_better(records, first, second) or _is_proved_better(records, second, first):
        return False
    deterministic = records.is_deterministic(first) and records.is_deterministic(second)
    return bool(seeds) and not differ_significantly(
        *values, tolerance=records.problem.optimum.tolerance, deterministic=deterministic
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
