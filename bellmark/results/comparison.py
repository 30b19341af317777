"""What `compare` and `sweep` return."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bellmark.formatting import TextTable, format_settings
from bellmark.report import charts
from bellmark.report.rendering import render
from bellmark.results.aggregates import summarize_problems
from bellmark.results.frames import curves_frame, runs_frame, summary_frame
from bellmark.results.grid import Grid, applies_to
from bellmark.results.intervals import SeedIntervals
from bellmark.results.table import comparison_table, objective_of, sweep_table
from bellmark.results.tuning import best_settings
from bellmark.running.experiment import RunRecords
from bellmark.running.run import RunFailure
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
    _tables: list[TextTable]  # The main one, and then any summaries of it.

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        return self.runs.copy()

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._tables))

    def _repr_html_(self) -> str:
        return render("notebook.html", tables=self._tables)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(_ResultTables):
    """Methods scored on one objective. It prints as a table, in Jupyter too.

    Attributes:
        runs: A row for each method and seed: `value`, `regret` (NaN on an env), `exact`,
            `optimal`, `finish_chance`, `episode_return`, `steps`, `seconds`, `iterations`,
            `error`, `regret_area` and `q_error`; `regret_in_limit` if a time limit changes what is
            best. Then each measure's total, and `chance_NAME` and `visits_NAME` for each group.
        summary: A row for each method, with 95% intervals over seeds.
        curves: A row for each time that a run was scored as it learned, from step 0.
        failures: The traceback of each run that failed, by (method, seed).
        report: The path of report.html, if there was a folder to write it to.
        objective: What `value` measures, in words.
        optimum: The optimal value from the start, within `error_bound`; NaN on an env. On an
            estimated model that holds with 95% confidence, and the tables have `true_low` and
            `true_high`, such an interval for each policy's value. On a POMDP it is the lower bound,
            and `regret` is against that. The tables then also have `regret_at_most`, against the
            upper bound, and `regret_full_sight`, against the fully observable MDP's optimum.
        full_sight: On a POMDP, the optimal value of the fully observable MDP; otherwise NaN.
    """

    objective: str
    optimum: float
    error_bound: float
    full_sight: float
    _intervals: SeedIntervals

    def plot(
        self, *, against: str = "steps", metric: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot regret, or on an env the return, against "steps" or "seconds", as a mean over seeds.

        Its 95% interval is a pale band, and a darker one holds the middle half of the seeds.
        "iterations" gives a bar for each planner, of the iterations that it made.

        Args:
            metric: Another column of `curves`: "value", or "q_error" for the error against Q*.
        """
        if check_choice("against", against, ("steps", "seconds", "iterations")) == "iterations":
            return charts.plot_planner_costs(self.runs, against, ax)
        known = [x for x in ("regret", "value", "q_error") if self.curves[x].notna().any()]
        metric = check_choice("metric", metric or [*known, "value"][0], known or ["value"])
        return charts.plot_learning_curves(self.curves, against, metric, self._intervals, ax)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(_ResultTables):
    """A comparison for each combination of some settings, or on each of several problems.

    Attributes:
        runs, summary, curves: Those of the comparisons, with a first column for each setting.
        failures: The traceback of each run that failed, by (each setting's value, method, seed).
        report: The path of report.html, if there was a folder to write it to.
        over: The name of that first column, such as "problem"; on a grid, a tuple of their names.
        comparisons: The Comparison for each combination, in order. The last setting varies fastest.
        best: For each method whose settings were swept, those that did best on the lower half of
            the seeds, with the `value` and `regret` of the other half. Otherwise None, as it is
            with one seed.
        aggregate: For `compare` on several problems, each method's regret as a fraction of the
            random policy's: its interquartile mean `iqm`, `iqm_low`, `iqm_high`, and its `mean`.
        improvement: Likewise, the `probability` that a run of `method` beats one of `over`, with
            `low` and `high`.
        profile: Likewise, the `fraction` of a method's runs whose normalised regret is at most
            `threshold`, with `low` and `high`.
    """

    over: str | tuple[str, ...]
    comparisons: tuple[Comparison, ...]
    _grid: Grid
    best: pd.DataFrame | None = None
    aggregate: pd.DataFrame | None = None
    improvement: pd.DataFrame | None = None
    profile: pd.DataFrame | None = None

    def plot(
        self, *, metric: str | None = None, against: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot a column of `runs` against a setting: by default regret, or on an env value.

        Several problems also have the metrics "iqm", which is their default, and "profile".

        Args:
            against: On a grid, the setting for the x axis. The others get a line for each value.
        """
        columns, keys = list(self.runs), list(self._grid.axes)
        metrics = [
            *(("iqm", "profile") if self.aggregate is not None and len(self.aggregate) else ()),
            *(x for x in charts.METRICS if x not in keys),
            *columns[columns.index("error") + 1 :],
        ]
        default = metrics[0] if self.runs["regret"].notna().any() else "value"
        metric = check_choice("metric", metric or default, metrics)
        if metric == "iqm":
            return charts.plot_aggregate(self.aggregate, ax)
        if metric == "profile":
            return charts.plot_profile(self.profile, ax)
        against = check_choice("against", against or keys[0], keys)
        return charts.plot_sweep(self._lines(metric, against), "swept_value", metric, ax, against)

    def _lines(self, metric: str, against: str) -> pd.DataFrame:
        """The finished runs, with their line as `method`, and their point's place and interval."""
        import pandas as pd

        points = {}
        for cell, part in zip(self._grid.cells, self.comparisons, strict=True):
            texts = self._grid.texts(cell)
            x = self._grid.entry(against, texts.pop(against))
            for method, runs in part.runs[part.runs["error"] == ""].groupby("method", sort=False):
                own = {k.rpartition(".")[2]: v for k, v in texts.items() if applies_to(k, method)}
                if own and method == "random":
                    continue
                line = f"{method}: {format_settings(own)}" if own else method
                scores = runs.reindex(columns=[metric])[metric].astype(float).to_numpy()
                _, low, high = map(float, part._intervals(method, metric, scores))
                points[line, x] = [(line, x, score, low, high) for score in scores]
        columns = ["method", "swept_value", metric, *charts.INTERVAL_COLUMNS]
        rows = [row for point in points.values() for row in point]
        return pd.DataFrame(rows, columns=columns, dtype=None if rows else float)


def build_comparison(records: RunRecords, notes: Iterable[str], report: Path | None) -> Comparison:
    """The Comparison of some runs. `notes` are printed under its table."""
    intervals, optimum = SeedIntervals.of(records), records.problem.optimum
    runs = runs_frame(records, intervals)
    summary = summary_frame(records, runs, intervals)
    failed = {key: run for key, run in sorted(records.runs.items()) if isinstance(run, RunFailure)}
    return Comparison(
        runs,
        summary,
        curves_frame(records),
        {key: run.trace or run.message for key, run in failed.items()},
        report,
        [comparison_table(records, summary, notes)],
        objective_of(records),
        optimum.value,
        optimum.distance_to_truth,
        optimum.full_sight,
        intervals,
    )


def build_sweep(grid: Grid, parts: tuple[Comparison, ...], report: Path | None) -> Sweep:
    """Combine the Comparison for each cell of a grid."""
    import pandas as pd

    # An env may have a parameter called iterations, and a sweep over it keeps that name.
    renamed = {"iterations": "planner_iterations"} if "iterations" in grid.axes else {}
    taken = {name for part in parts for name in (*part.runs, *part.summary)} - renamed.keys()
    columns = tuple(f"swept_{key}" if key in taken else key for key in grid.axes)
    entries = [tuple(grid.entry(*each) for each in grid.texts(cell).items()) for cell in grid.cells]

    def stacked(name: str) -> pd.DataFrame:
        frames = [getattr(part, name) for part in parts]
        combined = pd.concat(frames, ignore_index=True).rename(columns=renamed)
        repeated = [row for row, frame in zip(entries, frames, strict=True) for _ in frame.index]
        return pd.concat([pd.DataFrame(repeated, columns=columns), combined], axis=1)

    failures = {
        (*row, *key): trace
        for row, part in zip(entries, parts, strict=True)
        for key, trace in part.failures.items()
    }
    best, tables = best_settings(grid, parts)
    across_problems: tuple[pd.DataFrame, ...] = ()
    if grid.only_problems:
        by_name = {name: part for (name,), part in zip(grid.cells, parts, strict=True)}
        across_problems, tables = summarize_problems(by_name)
    tables.insert(0, sweep_table(grid, _subtitle(grid, parts), [x._tables[0] for x in parts]))
    runs, summary, curves = map(stacked, ("runs", "summary", "curves"))
    over = columns if columns[1:] else columns[0]
    return Sweep(
        runs, summary, curves, failures, report, tables, over, parts, grid, best, *across_problems
    )


def _subtitle(grid: Grid, parts: tuple[Comparison, ...]) -> list[str]:
    if grid.has_problems:
        lines = [
            f"{cell[0]}: {' '.join(part._tables[0].subtitle).removeprefix('Objective: ')}"
            for cell, part in zip(grid.cells, parts, strict=True)
        ]
        return list(dict.fromkeys(lines))
    objectives = list(dict.fromkeys(part.objective for part in parts))
    lines = [f"Objective{'s in turn' if objectives[1:] else ''}: {'; '.join(objectives)}."]
    if "discount" in grid.axes:
        limit = objectives[0].partition(", ")[2]
        lines = [f"Objective: expected return at each discount factor, {limit}."]
    if known := [part for part in parts if not math.isnan(part.optimum)]:
        optima = [f"{part.optimum:.6g}" for part in known]
        optima = optima if len(grid.axes) == 1 else list(dict.fromkeys(optima))
        which = f"Optimum: {optima[0]}" if len(set(optima)) == 1 else f"Optima: {', '.join(optima)}"
        bound = max(part.error_bound for part in known)
        if any("true_low" in part.runs for part in known):
            lines.append(f"{which}, estimated: to within {bound:.2g} with 95% confidence.")
        else:
            lines.append(f"{which}." if math.isnan(bound) else f"{which}, to within {bound:.1e}.")
    if optima := [f"{part.full_sight:.6g}" for part in parts if not math.isnan(part.full_sight)]:
        listed = ", ".join(optima if len(set(optima)) > 1 else optima[:1])
        lines.append(f"With full observability: {listed}.")
    return lines
