"""The printed table of a comparison: its columns, its notes and its legend."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from bellmark.formatting import (
    MAX_QUANTITY_COLUMNS,
    MISSING,
    TextTable,
    format_interval,
    format_number,
    format_percent,
    format_total,
    join_names,
    pluralize,
)
from bellmark.inputs.methods import MethodSpec, lacks_unlimited_values
from bellmark.inputs.problems import NamedProblem
from bellmark.results.frames import (
    are_indistinguishable,
    indistinguishable_groups,
    result_quantities,
)
from bellmark.results.grid import Grid, applies_to, method_of
from bellmark.running.executors import RunFailure
from bellmark.running.experiment import Experiment, RunRecords
from bellmark.running.scorer import Quantity, with_truncation
from mdp._utils.spaces import text_parts
from mdp.training.registry import EXACT

if TYPE_CHECKING:
    import pandas as pd


_LAST_COLUMNS = ("iterations", "steps", "seconds", "score")


def objective_of(records: RunRecords) -> str:
    """The objective in words, with the step by which any sampled episodes were truncated."""
    runs = (run for name in records.seeded for run in records.finished(name).values())
    step = max((run.metrics.get("truncated_by", 0) for run in runs), default=0)
    return with_truncation(records.problem.objective, step or None)


def comparison_table(records: RunRecords, summary: pd.DataFrame, notes: Iterable[str]) -> TextTable:
    """A comparison's table, with `notes` among its remarks."""
    problem, columns = records.problem, _columns(records, summary)
    subtitle = [f"Objective: {objective_of(records)}."]
    subtitle += problem.optimum.describe() if problem.optimum else []
    rows = [
        [row.method, *(cell(row) if row.seeds else MISSING for cell in columns.values())]
        for row in summary.itertuples()
    ]
    remarks = [*_limit_notes(records), *_statistical_notes(records, summary), *problem.notes]
    remarks += [*notes, *_failure_notes(records)]
    legend = list(_legend(records, summary))
    return TextTable(problem.name, subtitle, ["method", *columns], rows, remarks, legend)


def sweep_table(grid: Grid, subtitle: list[str], tables: Sequence[TextTable]) -> TextTable:
    """One table for a sweep, from the table for each cell of its grid."""
    header = list(dict.fromkeys(name for table in tables for name in table.header))
    header.sort(key=lambda name: _LAST_COLUMNS.index(name) if name in _LAST_COLUMNS else -1)
    rows: dict[Any, dict[Any, list[str]]] = {}
    for cell, table in zip(grid.cells, tables, strict=True):
        for row in table.rows:
            # On a grid, a method is not repeated for each setting of another.
            names = tuple(
                text if len(cell) == 1 or applies_to(key, row[0]) else MISSING
                for key, text in grid.texts(cell).items()
            )
            by_heading = dict(zip(table.header, row, strict=True))
            shared = tuple(text for key, text in grid.texts(cell).items() if not method_of(key))
            group = rows.setdefault((cell if len(cell) == 1 else shared, row[0]), {})
            group[names] = [*names, *(by_heading.get(name, MISSING) for name in header)]

    def sentences(of: Callable[[TextTable], Sequence[str]], in_legend: bool = False) -> list[str]:
        """Each sentence once, with the cells that it holds for unless that is all of them.

        A column's definition needs no cells, unless it differs between them.
        """
        holds: dict[str, list[str]] = {}
        for cell, table in zip(grid.cells, tables, strict=True):
            for sentence in of(table):
                holds.setdefault(sentence, []).append(
                    f"({', '.join(cell)})" if cell[1:] else cell[0]
                )
        where = "On" if grid.only_problems else f"At {', '.join(grid.axes)}"
        terms = Counter(sentence.partition(": ")[0] for sentence in holds)
        general = {x for x in holds if in_legend and ": " in x and terms[x.partition(": ")[0]] == 1}
        return [
            sentence
            if len(cells) == len(tables) or sentence in general
            else f"{where} {join_names(cells)}: {sentence}"
            for sentence, cells in holds.items()
        ]

    remarks, legend = sentences(lambda t: t.remarks), sentences(lambda t: t.legend, True)
    header, count = [*grid.axes, *header], len(grid.axes) + 1
    listed = [row for group in rows.values() for row in group.values()]
    return TextTable(grid.title, subtitle, header, listed, remarks, legend, count)


def _columns(records: RunRecords, summary: pd.DataFrame) -> dict[str, Callable[[Any], str]]:
    optimum = records.problem.optimum
    tolerance = optimum.tolerance if optimum else 0.0

    def regret(value: float) -> str:
        return "0" if abs(value) <= tolerance else format_number(value, 3 if abs(value) < 1 else 4)

    score = _score_format(summary, 6 if optimum else 4)
    columns: dict[str, Callable[[Any], str]]
    if optimum is None:
        columns = {
            "value": lambda row: score(row.value),
            "95% interval": lambda row: format_interval(row.value_low, row.value_high, score),
            "median": lambda row: score(row.value_median),
            "worst": lambda row: score(row.value_worst),
        }
        if (summary["finish_chance"] > 0).any():
            columns["truncated"] = lambda row: format_percent(1 - row.finish_chance)
    else:
        columns = {
            "value": lambda row: "nan" if math.isnan(row.value) else score(row.value),
            "regret": lambda row: regret(row.regret),
            "95% interval": lambda row: format_interval(row.regret_low, row.regret_high, regret),
            "median": lambda row: regret(row.regret_median),
            "worst": lambda row: regret(row.regret_worst),
            "optimal": lambda row: f"{row.optimal_seeds}/{row.seeds}" if row.exact else MISSING,
        }
        if optimum.is_estimate:
            del columns["optimal"]
            columns["true value"] = lambda row: (
                f"{format_number(row.true_low)} to {format_number(row.true_high)}"
                if math.isfinite(row.true_high - row.true_low)
                else MISSING
            )
        if optimum.is_pomdp:
            if not optimum.is_tight:
                columns["optimal"] = lambda row: regret(row.regret_at_most)
                columns = {name.replace("optimal", "at most"): x for name, x in columns.items()}
            columns["to full sight"] = lambda row: regret(row.regret_full_sight)
        if _has(summary, "regret_in_limit"):
            columns["in limit"] = lambda row: regret(row.regret_in_limit)
        if _has(summary, "regret_area"):
            columns["area"] = lambda row: regret(row.regret_area)
        if _has(summary, "finish_chance"):
            columns["finishes"] = lambda row: (
                "never" if row.never_finishes == row.seeds else format_percent(row.finish_chance)
            )
        if _has(summary, "episode_return"):
            columns["return"] = lambda row: format_number(row.episode_return)
    for column, (kind, name) in list(_printed_quantities(records).items())[:MAX_QUANTITY_COLUMNS]:
        heading = f"reaches {name}" if kind == "chances" else f"total {name}"
        columns[heading] = partial(
            _cell, summary[column], format_percent if kind == "chances" else format_total
        )
    steps, iterations = summary["steps"].fillna(0), summary["iterations"].dropna()
    if iterations.size:
        columns["iterations"] = lambda row: (
            f"{iterations[row.method]:,}" if row.method in iterations else MISSING
        )
    inexact = "estimated" if optimum and optimum.is_estimate else "sampled"
    return columns | {
        "steps": lambda row: f"{steps[row.method]:,}" if steps[row.method] else MISSING,
        "seconds": lambda row: (
            format_number(row.seconds, 3) if row.seconds >= 1 else f"{row.seconds:.3f}"
        ),
        "score": lambda row: "exact" if row.exact else inexact,
    }


def _has(summary: pd.DataFrame, column: str) -> bool:
    return column in summary and bool(summary[column].notna().any())


def _printed_quantities(records: RunRecords) -> dict[str, Quantity]:
    """The measures' totals and the groups' probabilities, but no total that repeats the value."""
    repeated = Quantity("totals", "reward") if records.problem.reward_is_measure else None
    return {
        column: quantity
        for column, quantity in result_quantities(records).items()
        if quantity.kind != "visits" and quantity != repeated
    }


def _cell(column: pd.Series, form: Callable[[float], str], row: Any) -> str:
    return form(column[row.method])


def _score_format(summary: pd.DataFrame, digits: int) -> Callable[[float], str]:
    """The same decimals in every row: those that give the best value this many digits."""
    best = abs(summary["value"].max())
    if not 1e-3 <= best < 1e12:
        return lambda value: format_number(value, digits)
    decimals = max(0, digits - 1 - math.floor(math.log10(best)))
    return lambda value: f"{value:z,.{decimals}f}" if abs(value) < 1e12 else format_number(value)


def _limit_notes(records: RunRecords) -> Iterator[str]:
    """Whether the horizon or the time limit changes which policy is best."""
    problem = records.problem
    if problem.optimum is None or math.isnan(problem.optimum.limit_regret):
        return
    advice = "" if problem.horizon else f" horizon={problem.time_limit} makes that the objective."
    yield (
        f"The time limit changes what is best: within {problem.time_limit:,} steps, the policy "
        "that is optimal with no limit has regret "
        f"{format_number(problem.optimum.limit_regret, 3)}.{advice}"
    )


def _statistical_notes(records: RunRecords, summary: pd.DataFrame) -> Iterator[str]:
    """Which methods are indistinguishable, and which never terminate an episode."""
    groups = indistinguishable_groups(
        list(summary.index), lambda a, b: are_indistinguishable(records, a, b)
    )
    if groups and len(records.seeds) == 1 and any(records.seeded.values()):
        yield "One seed gives no interval, so stochastic methods cannot be told apart."
    else:
        yield from (f"{join_names(group)} cannot be told apart." for group in groups)
    for row in summary.itertuples():
        if row.never_finishes:
            yield (
                f"{row.method} never finishes an episode, on {row.never_finishes} of "
                f"{pluralize(row.seeds, 'seed')}."
            )


def _failure_notes(records: RunRecords) -> Iterator[str]:
    seeds: dict[tuple[str, str], list[str]] = {}
    for (name, seed), run in sorted(records.runs.items()):
        if isinstance(run, RunFailure):
            seeds.setdefault((name, run.message), []).append(str(seed))
    for (name, message), failed in seeds.items():
        yield f"{name} FAILED on seed {', '.join(failed)}, which its row leaves out. {message}"


def _legend(records: RunRecords, summary: pd.DataFrame) -> Iterator[str]:
    problem, optimum = records.problem, records.problem.optimum
    yield (
        f"Means over {pluralize(len(records.seeds), 'seed')}. The interval, median and worst are "
        f"of the {'regret' if optimum else 'value'}, over seeds."
    )
    if any(records.seeded.values()) and records.seeds[1:]:
        yield "A learner's interval allows for a rare run that is no better than random play."
    if problem.horizon and optimum and _has(summary, "steps"):
        yield "The optimal policy may depend on the step, which a learner does not see."
    if _has(summary, "regret_in_limit"):
        yield "in limit: the regret within the time limit."
    if _has(summary, "regret_area"):
        yield "area: under the regret curve, divided by the steps."
    if optimum and optimum.is_pomdp:
        yield "regret: what a method failed to learn, against the optimum of the POMDP."
        if not optimum.is_tight:
            yield "It is against the lower bound, and at most is against the upper."
        yield "to full sight: the regret against the fully observable optimum."
    if _has(summary, "steps"):
        yield "An agent's final policy is scored, without exploration: greedy, or the mode."
    if optimum and optimum.is_estimate:
        yield "Values and regrets are in a model that was estimated from samples."
        yield "true value: the 95% interval for that model's sampling error, averaged over seeds."
    if any(
        not run.metrics["exact"] for x in records.seeded for run in records.finished(x).values()
    ):
        episodes = pluralize(problem.episodes, "episode")
        yield f"A sampled score is of {episodes} a seed, the same ones for every method."
    if problem.has_model and _has(summary, "finish_chance"):
        yield "finishes: the probability that an episode terminates."
    if problem.time_limit is not None:
        yield f"return: undiscounted, within {problem.time_limit:,} steps."
    kinds = [quantity.kind for quantity in _printed_quantities(records).values()]
    if "totals" in kinds:
        yield "total: a measure's expected total, discounted as the value is."
    if "chances" in kinds[:MAX_QUANTITY_COLUMNS]:
        yield "reaches: the probability of ever entering a group."
    if kinds[MAX_QUANTITY_COLUMNS:]:
        yield "The summary has further measures or groups."


def experiment_notes(experiment: Experiment) -> Iterator[str]:
    """What a reader must know of how each method was run."""
    model = experiment.scorer.problem.model
    table = None if model is None else model.observations
    if table is not None and (parts := text_parts(table.space)):
        yield f"Networks leave out the text of the observation's {', '.join(parts)}."
    discounted = [x.name for x in experiment.methods if x.settings.get("discount", 1) != 1]
    if discounted and lacks_unlimited_values(experiment.scorer.problem):
        learners = join_names(discounted)
        yield f"Only the time limit ends episodes, so {learners} learned with a discount."
    for method in experiment.methods:
        if method.family == EXACT and not experiment.scorer.has_optimum:
            yield (
                f"{method.name} plans on a grid, with the true dynamics: a strong reference, not a "
                "proven optimum."
            )
        elif method.plans_online:
            yield f"{method.name} searches the true problem as it acts: its seconds include that."
        elif method.kind == "lqr":
            yield _lqr_note(method, experiment.scorer.problem)
        if method.teacher is not None:
            yield f"{method.name} had the planner as its teacher."
        elif {"teacher", "demonstrations"} & method.settings.keys():
            yield f"{method.name} had a teacher."


def _lqr_note(method: MethodSpec, problem: NamedProblem) -> str:
    regulator = method.build(problem, 0)
    if regulator.discount != (1 if problem.discount is None else problem.discount):
        return f"{method.name} is optimal at discount {regulator.discount}, not for this objective."
    best = f"no policy's expected return is above {regulator.expected_return:.6g}"
    if regulator.saturates:
        return f"{method.name} may fall short of the optimum, as its actions are clipped; {best}."
    return f"{method.name} is the optimum: {best}, and its own is exactly that."
