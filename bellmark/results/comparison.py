"""What `compare` and `sweep` return."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bellmark.formatting import TextTable
from bellmark.report import charts
from bellmark.report.rendering import render
from bellmark.results.frames import curves_frame, runs_frame, summary_frame
from bellmark.results.table import comparison_table, sweep_table
from bellmark.running.executors import RunFailure
from bellmark.running.experiment import RunRecords
from bellmark.running.scorer import OptimalValue
from mdp._utils.checks import check_choice
from mdp.io.frames import LabelFormatter
from mdp.io.results import Tabulated

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class _ResultTables(Tabulated):
    runs: pd.DataFrame
    summary: pd.DataFrame
    curves: pd.DataFrame
    failures: dict[Any, str]
    report: Path | None
    _table: TextTable

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        return self.runs.copy()

    def __repr__(self) -> str:
        return str(self._table)

    def _repr_html_(self) -> str:
        return render("notebook.html", table=self._table)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(_ResultTables):
    """Methods scored on one objective. It prints as a table, in Jupyter too.

    Attributes:
        runs: A row for each method and seed: `value`, `regret` (NaN on an env), `exact`,
            `optimal`, `finish_chance`, `episode_return`, `steps`, `seconds`, `iterations` and
            `error`. Then each measure's total, and `chance_NAME` and `visits_NAME` for each group.
        summary: A row for each method, with 95% intervals over seeds.
        curves: A row for each time that a run was scored as it learned.
        failures: The traceback of each run that failed, by (method, seed).
        report: The path of report.html, if there was a folder to write it to.
        objective: What `value` measures, in words.
        optimum: The optimal value from the start, within `error_bound`; NaN on an env. On an
            estimated model that holds with 95% confidence, and the tables have `true_low` and
            `true_high`, such an interval for each policy's value. On a POMDP
            it is the lower bound, and `regret` is against that. The tables then also have
            `regret_at_most`, against the upper bound, and `regret_full_sight`.
        full_sight: On a POMDP, the optimal value of the fully observable MDP; otherwise NaN.
    """

    objective: str
    optimum: float
    error_bound: float
    full_sight: float = math.nan

    def plot(self, *, against: str = "steps", ax: Axes | None = None) -> Axes:
        """Plot regret, or on an env the return, against "steps" or "seconds", with 95% bands.

        "iterations" gives a bar for each planner, of the iterations that it made.
        """
        if check_choice("against", against, ("steps", "seconds", "iterations")) == "iterations":
            return charts.plot_planner_costs(self.runs, against, ax)
        return charts.plot_learning_curves(self.curves, against, ax)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(_ResultTables):
    """A comparison for each value of one setting.

    Attributes:
        runs, summary, curves: Those of the comparisons, with a first column for the setting.
        failures: The traceback of each run that failed, by (value, method, seed).
        report: The path of report.html, if there was a folder to write it to.
        over: The name of that first column.
        comparisons: The Comparison for each value, in order.
    """

    over: str
    comparisons: tuple[Comparison, ...]

    def plot(self, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
        """Plot a column of `runs` against the setting: by default regret, or on an env value."""
        known = self.runs["regret"].notna().any()
        columns = list(self.runs)
        metrics = [
            *(x for x in charts.METRICS if x != self.over),
            *columns[columns.index("error") + 1 :],
        ]
        metric = check_choice("metric", metric or ("regret" if known else "value"), metrics)
        return charts.plot_sweep(self.runs, self.over, metric, ax)


def build_comparison(records: RunRecords, notes: Iterable[str], report: Path | None) -> Comparison:
    """The Comparison of some runs. `notes` are printed under its table."""
    summary, optimum = summary_frame(records), records.problem.optimum or OptimalValue()
    failed = {key: run for key, run in sorted(records.runs.items()) if isinstance(run, RunFailure)}
    return Comparison(
        runs_frame(records),
        summary,
        curves_frame(records),
        {key: run.trace or run.message for key, run in failed.items()},
        report,
        comparison_table(records, summary, notes),
        records.problem.objective,
        optimum.value,
        optimum.distance_to_truth,
        optimum.full_sight,
    )


def build_sweep(
    title: str,
    over: str,
    values: Mapping[str, Any],
    parts: tuple[Comparison, ...],
    report: Path | None,
) -> Sweep:
    """Combine a Comparison for each of the `values`, which are keyed by their text."""
    import pandas as pd

    # An env may have a parameter called iterations, and a sweep over it keeps that name.
    renamed = {"iterations": "planner_iterations"} if over == "iterations" else {}
    taken = {*parts[0].runs, *parts[0].summary} - renamed.keys()
    column = f"swept_{over}" if over in taken else over
    numeric = all(type(value) in (int, float) for value in values.values())
    cells = list(values.values() if numeric else values)

    def stacked(name: str) -> pd.DataFrame:
        frames = [getattr(part, name) for part in parts]
        combined = pd.concat(frames, ignore_index=True).rename(columns=renamed)
        repeated = [cell for cell, frame in zip(cells, frames, strict=True) for _ in frame.index]
        combined.insert(0, column, repeated)
        return combined

    failures = {
        (cell, *key): trace
        for cell, part in zip(cells, parts, strict=True)
        for key, trace in part.failures.items()
    }
    tables = {text: part._table for text, part in zip(values, parts, strict=True)}
    table = sweep_table(title, _subtitle(over, parts), over, tables)
    runs, summary, curves = map(stacked, ("runs", "summary", "curves"))
    return Sweep(runs, summary, curves, failures, report, table, column, parts)


def _subtitle(over: str, parts: tuple[Comparison, ...]) -> list[str]:
    objectives = list(dict.fromkeys(part.objective for part in parts))
    lines = [f"Objective{'s in turn' if objectives[1:] else ''}: {'; '.join(objectives)}."]
    if over == "discount":
        lines = [
            f"Objective: expected return at each discount, {objectives[0].partition(', ')[2]}."
        ]
    if known := [part for part in parts if not math.isnan(part.optimum)]:
        optima = [f"{part.optimum:.6g}" for part in known]
        which = f"Optimum: {optima[0]}" if len(set(optima)) == 1 else f"Optima: {', '.join(optima)}"
        bound = max(part.error_bound for part in known)
        if any("true_low" in part.runs for part in known):
            lines.append(f"{which}, estimated: to within {bound:.2g} with 95% confidence.")
        else:
            lines.append(f"{which}." if math.isnan(bound) else f"{which}, to within {bound:.1e}.")
    if seen := [f"{part.full_sight:.6g}" for part in parts if not math.isnan(part.full_sight)]:
        lines.append(f"Fully observable: {', '.join(seen if len(set(seen)) > 1 else seen[:1])}.")
    return lines
