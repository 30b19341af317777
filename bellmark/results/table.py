"""The printed table of a comparison: its columns, its notes and its legend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bellmark import formatting
from bellmark.formatting import MISSING, TextTable, format_number, join_names, pluralize
from bellmark.inputs.methods import MethodSpec, lacks_unlimited_values
from bellmark.inputs.problems import NamedProblem
from bellmark.results import frames
from bellmark.results.grid import Grid, applies_to, method_of
from bellmark.running.experiment import Experiment, RunRecords
from bellmark.running.run import Run, RunFailure
from bellmark.running.scorer import Quantity, with_truncation
from mdp._utils.spaces import text_parts
from mdp.training.registry import EXACT

if TYPE_CHECKING:
    import pandas as pd

_LAST_COLUMNS = ("iterations", "steps", "seconds", "score")
# The legend's definition of each column whose heading starts with one of these.
_MEANINGS = {
    "value": "the expected return from the start",
    "regret": "the optimum minus the value",
    "optimal": "the seeds whose policy is optimal",
    "truncated": "the episodes that reached the time limit",
    "true value": "the 95% interval for the model's sampling error, averaged over seeds",
    "at most": "the regret against the optimum's upper bound, where regret is against its lower",
    formatting.FULLY_OBSERVABLE: "the regret against the optimum of the fully observable MDP",
    "in limit": "the regret within the time limit",
    "area": "the mean regret during training",
    "terminates": "the probability that an episode terminates",
    "return": "the undiscounted return within the time limit",
    "total": "a measure's expected total, discounted as the value is",
    "reaches": "the probability of ever entering a group",
}


def objective_of(records: RunRecords) -> str:
    """The objective in words, with the step by which any sampled episodes were truncated."""
    runs = (run for run in records.runs.values() if isinstance(run, Run))
    step = max((run.metrics.get("truncated_by", 0) for run in runs), default=0)
    return with_truncation(records.problem.objective, step)


def comparison_table(records: RunRecords, summary: pd.DataFrame, notes: Iterable[str]) -> TextTable:
    """A comparison's table, with `notes` among its remarks."""
    problem = records.problem
    columns = _score_columns(records, summary) | _other_columns(records, summary)
    rows = [
        [name, *(cells if seeds else [MISSING] * len(cells))]
        for name, seeds, *cells in zip(
            summary.index, summary["seeds"], *columns.values(), strict=True
        )
    ]
    subtitle = [f"Objective: {objective_of(records)}.", *problem.optimum.describe()]
    remarks = [*_remarks(records, summary), *problem.notes, *notes, *_failure_notes(records)]
    legend = list(_legend(records, summary))
    legend += [f"{x}: {_MEANINGS[x]}." for x in _MEANINGS if any(h.startswith(x) for h in columns)]
    return TextTable(problem.name, subtitle, ["method", *columns], rows, remarks, legend)


def sweep_table(grid: Grid, subtitle: list[str], tables: Sequence[TextTable]) -> TextTable:
    """One table for a sweep, from the table for each cell of its grid."""
    header = list(dict.fromkeys(name for table in tables for name in table.header))
    header.sort(key=lambda name: _LAST_COLUMNS.index(name) if name in _LAST_COLUMNS else -1)
    rows: dict[Any, dict[Any, list[str]]] = {}
    for cell, table in zip(grid.cells, tables, strict=True):
        texts, is_grid = grid.texts(cell), len(cell) > 1
        shared = tuple(text for key, text in texts.items() if not (is_grid and method_of(key)))
        for row in table.rows:
            # On a grid, a method is not repeated for each setting of another.
            names = [MISSING if is_grid and not applies_to(x, row[0]) else texts[x] for x in texts]
            cells = dict(zip(table.header, row, strict=True))
            group = rows.setdefault((shared, row[0]), {})
            group[tuple(names)] = [*names, *(cells.get(name, MISSING) for name in header)]

    def sentences(of: Callable[[TextTable], Sequence[str]]) -> list[str]:
        """Each sentence once, with the cells that it holds for unless that is all of them.

        A column's definition needs no cells.
        """
        holds: dict[str, list[str]] = {}
        for cell, table in zip(grid.cells, tables, strict=True):
            place = f"({', '.join(cell)})" if cell[1:] else cell[0]
            for sentence in of(table):
                holds.setdefault(sentence, []).append(place)
        where = "On" if grid.only_problems else f"At {', '.join(grid.axes)}"
        return [
            sentence
            if len(cells) == len(tables) or sentence.partition(": ")[0] in _MEANINGS
            else f"{where} {join_names(cells)}: {sentence}"
            for sentence, cells in holds.items()
        ]

    remarks, legend = sentences(lambda t: t.remarks), sentences(lambda t: t.legend)
    header, count = [*grid.axes, *header], len(grid.axes) + 1
    listed = [row for group in rows.values() for row in group.values()]
    return TextTable(grid.title, subtitle, header, listed, remarks, legend, count)


def _score_columns(records: RunRecords, summary: pd.DataFrame) -> dict[str, Iterable[str]]:
    """The cells under each heading for the regret or, without an optimum, for the value."""
    optimum, percent = records.problem.optimum, formatting.format_percent

    def regret(value: float) -> str:
        is_zero = abs(value) <= optimum.tolerance
        return "0" if is_zero else format_number(value, 3 if abs(value) < 1 else 4)

    value = _score_format(summary, 6 if optimum.is_known else 4)
    key, form = ("regret", regret) if optimum.is_known else ("value", value)
    interval = partial(formatting.format_interval, form=form)
    columns: dict[str, Iterable[str]] = {
        "value": map(value, summary["value"]),
        key: map(form, summary[key]),
        "95% interval": map(interval, summary[f"{key}_low"], summary[f"{key}_high"]),
        "median": map(form, summary[f"{key}_median"]),
        "worst": map(form, summary[f"{key}_worst"]),
    }
    if not optimum.is_known:
        if (summary["finish_chance"] > 0).any():
            columns["truncated"] = map(percent, 1 - summary["finish_chance"])
        return columns
    rows = list(summary.itertuples())
    if optimum.is_estimate:
        interval = partial(formatting.format_interval, form=format_number)
        columns["true value"] = map(interval, summary["true_low"], summary["true_high"])
    elif optimum.is_pomdp and not optimum.is_tight:
        columns["at most"] = map(regret, summary["regret_at_most"])
    else:
        columns["optimal"] = [f"{x.optimal_seeds}/{x.seeds}" if x.exact else MISSING for x in rows]
    for heading, key in [
        (formatting.FULLY_OBSERVABLE, "regret_full_sight"),
        ("in limit", "regret_in_limit"),
        ("area", "regret_area"),
    ]:
        if _has(summary, key):
            columns[heading] = map(regret, summary[key])
    if _has(summary, "finish_chance"):
        columns["terminates"] = [
            "never" if x.never_finishes == x.seeds else percent(x.finish_chance) for x in rows
        ]
    if _has(summary, "episode_return"):
        columns["return"] = map(format_number, summary["episode_return"])
    return columns


def _other_columns(records: RunRecords, summary: pd.DataFrame) -> dict[str, Iterable[str]]:
    """The cells under each heading for the model's measures and groups, and for the cost."""

    def counts(key: str) -> list[str]:
        return [f"{count:,}" if count else MISSING for count in summary[key].fillna(0)]

    columns: dict[str, Iterable[str]] = {}
    for key, quantity in _printed_quantities(records)[: formatting.MAX_QUANTITY_COLUMNS]:
        form = formatting.format_percent if quantity.kind == "chances" else formatting.format_total
        columns[quantity.heading] = map(form, summary[key])
    if _has(summary, "iterations"):
        columns["iterations"] = counts("iterations")
    inexact = "estimated" if records.problem.optimum.is_estimate else "sampled"
    return columns | {
        "steps": counts("steps"),
        "seconds": [format_number(x, 3) if x >= 1 else f"{x:.3f}" for x in summary["seconds"]],
        "score": ["exact" if exact else inexact for exact in summary["exact"]],
    }


def _has(summary: pd.DataFrame, column: str) -> bool:
    return column in summary and bool(summary[column].notna().any())


def _printed_quantities(records: RunRecords) -> list[tuple[str, Quantity]]:
    """The measures' totals and the groups' probabilities, but no total that repeats the value."""
    repeated = Quantity("totals", "reward") if records.problem.reward_is_measure else None
    quantities = frames.result_quantities(records).items()
    return [(key, x) for key, x in quantities if x.kind != "visits" and x != repeated]


def _score_format(summary: pd.DataFrame, digits: int) -> Callable[[float], str]:
    """The same decimals in every row: those that give the best value this many digits."""
    best = abs(summary["value"].max())
    if not 1e-3 <= best < 1e12:
        return lambda value: format_number(value, digits)
    decimals = max(0, digits - 1 - math.floor(math.log10(best)))
    return lambda value: f"{value:z,.{decimals}f}" if abs(value) < 1e12 else f"{value:.4g}"


def _remarks(records: RunRecords, summary: pd.DataFrame) -> Iterator[str]:
    """The effect of a time limit, the methods that tie, and those that fail to terminate."""
    problem = records.problem
    if not math.isnan(regret := problem.optimum.limit_regret):
        limit = problem.time_limit
        advice = "" if problem.horizon else f" horizon={limit} makes that the objective."
        yield (
            f"The time limit changes what is best: within {limit:,} steps, the policy that is "
            f"optimal with no limit has regret {format_number(regret, 3)}.{advice}"
        )
    are_alike = partial(frames.are_indistinguishable, records)
    groups = frames.indistinguishable_groups(list(summary.index), are_alike)
    if groups and len(records.seeds) == 1 and any(records.seeded.values()):
        yield "One seed gives no confidence interval, and so no test of significance."
    else:
        yield from (f"{join_names(group)} do not differ significantly." for group in groups)
    for row in summary[summary["never_finishes"] > 0].itertuples():
        seeds = pluralize(row.seeds, "seed")
        yield f"{row.method} never terminates, on {row.never_finishes} of {seeds}."
    if looping := [name for name in summary.index if -np.inf in records.training_values(name)]:
        yield (
            f"During training, {join_names(looping)} had infinite regret at times, from a policy "
            "that may never terminate. The area counts that as the random policy's regret. The "
            "interval is for runs of finite regret, and allows for the worst seen in training."
        )


def _failure_notes(records: RunRecords) -> Iterator[str]:
    seeds: dict[tuple[str, str], list[str]] = {}
    for (name, seed), run in sorted(records.runs.items()):
        if isinstance(run, RunFailure):
            seeds.setdefault((name, run.message), []).append(str(seed))
    for (name, message), failed in seeds.items():
        yield f"{name} FAILED on seed {', '.join(failed)}, which its row leaves out. {message}"


def _legend(records: RunRecords, summary: pd.DataFrame) -> Iterator[str]:
    """What the rows' numbers are. The definitions of single columns follow these sentences."""
    problem, optimum = records.problem, records.problem.optimum
    yield (
        f"Means over {pluralize(len(records.seeds), 'seed')}. The interval, median and worst are "
        f"of the {'regret' if optimum.is_known else 'value'}, over seeds."
    )
    if any(records.seeded.values()) and records.seeds[1:]:
        yield "A learner's interval allows for a rare poor run that these seeds lack."
    if _has(summary, "steps"):
        yield "An agent's final policy is scored, without exploration."
        if problem.horizon and optimum.is_known:
            yield "The optimal policy may depend on the time step, which learners do not observe."
    if optimum.is_estimate:
        yield "Values and regrets are in a model that was estimated from samples."
    if any(isinstance(run, Run) and not run.metrics["exact"] for run in records.runs.values()):
        episodes = pluralize(problem.episodes, "episode")
        yield f"A sampled score is the mean of {episodes} a seed, the same ones for every method."
    if _printed_quantities(records)[formatting.MAX_QUANTITY_COLUMNS :]:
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
        yield f"No episode terminates, so {learners} learned with a discount factor."
    for method in experiment.methods:
        if method.family == EXACT and not experiment.scorer.optimum.is_known:
            yield f"{method.name} plans on a discretisation, so it is not a proven optimum."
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
