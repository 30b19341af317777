"""The table that people read: the same cells and notes as text, in a notebook and in the report."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from bellmark import pomdp_bounds
from bellmark.accounts import Account
from bellmark.problems import NamedProblem
from bellmark.results.frames import accounts_of, are_alike
from bellmark.results.statistics import alike_groups
from bellmark.rows import Row
from bellmark.running.executors import Failure
from bellmark.running.plans import Plan
from mdp._utils.spaces import text_parts
from mdp.errors import printable
from mdp.training.registry import EXACT

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 100
NOTHING = "-"
MOST_ACCOUNTS = 6


@dataclass(frozen=True)
class Printout:
    """Cells that are ready to print, under a title and lines that state the objective.

    Attributes:
        remarks: What a reader must know of these rows.
        legend: What the columns mean.
        names: How many of the first columns hold names, not figures.
    """

    title: str
    subtitle: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    remarks: Sequence[str] = ()
    legend: Sequence[str] = ()
    names: int = 1

    def __str__(self) -> str:
        remarks = (printable(note, keep="\n") for note in self.remarks)
        notes = [textwrap.fill(note, WIDTH, subsequent_indent="  ") for note in remarks]
        parts = [
            "\n".join(map(printable, [self.title, *self.subtitle])),
            aligned([self.header, *self.rows], left=self.names),
            "\n".join(notes),
            textwrap.fill(printable(" ".join(self.legend)), WIDTH),
        ]
        return "\n\n".join(part for part in parts if part)


def aligned(rows: Sequence[Sequence[str]], *, left: int = 1) -> str:
    """Rows as lines of text: the first `left` columns flush left, and the rest flush right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * left + ">" * len(widths)
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=False)
        ).rstrip()
        for row in rows
    )


def number(value: float, digits: int = 4) -> str:
    """A number to this many significant digits, though never in powers of ten if it is large."""
    if math.isnan(value):
        return NOTHING
    return f"{value:z,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:z.{digits}g}"


def percent(share: float) -> str:
    """A share that reads 0% or 100% only if it is that."""
    if math.isnan(share):
        return NOTHING
    if 0 < share < 0.001 or 0.999 < share < 1 - 1e-9:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:.3g}%"


def total(value: float) -> str:
    """A measure's total, to more digits than other figures, since plans often differ little."""
    return number(value, 6)


def account_lines(figures: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Small tables of what `figures_of` gave, each after an empty line."""
    lines = []
    if totals := figures.get("totals"):
        rows = [[name, total(value)] for name, value in totals.items()]
        lines += ["", aligned([["measure", "total"], *rows])]
    if chances := figures.get("chances"):
        rows = [[name, percent(x), number(figures["visits"][name])] for name, x in chances.items()]
        lines += ["", aligned([["group", "ever reached", "discounted steps in it"], *rows])]
    return lines


def table_of(plan: Plan, summary: pd.DataFrame) -> Printout:
    """A comparison's table."""
    scorer = plan.scorer
    subtitle = [f"Objective: {scorer.objective}."]
    if scorer.solution is not None:
        bound = scorer.error_bound
        subtitle.append(f"Optimum: {scorer.optimum:.6g}, to within {bound:.1e}.")
    subtitle += pomdp_bounds.optima(scorer.bounds) if scorer.bounds else []
    columns = _columns(plan, summary)
    rows = [
        [row.method, *(cell(row) if row.seeds else NOTHING for cell in columns.values())]
        for row in summary.itertuples()
    ]
    remarks = [*_doubts(plan, summary), *_caveats(plan), *_failures(plan)]
    legend = list(_legend(plan, summary))
    return Printout(scorer.problem.name, subtitle, ["method", *columns], rows, remarks, legend)


def merged(title: str, subtitle: list[str], over: str, tables: Mapping[str, Printout]) -> Printout:
    """One table for a sweep, from the table for each value of the setting."""
    header = list(dict.fromkeys(name for table in tables.values() for name in table.header))
    rows = [
        [value, *(dict(zip(table.header, row, strict=True)).get(name, NOTHING) for name in header)]
        for value, table in tables.items()
        for row in table.rows
    ]

    def sentences(of: Callable[[Printout], Sequence[str]]) -> list[str]:
        """Each sentence once, with the values that it holds for unless that is all of them."""
        holds: dict[str, list[str]] = {}
        for value, table in tables.items():
            for sentence in of(table):
                holds.setdefault(sentence, []).append(value)
        return [
            sentence if len(values) == len(tables) else f"At {over} {listed(values)}: {sentence}"
            for sentence, values in holds.items()
        ]

    remarks, legend = sentences(lambda t: t.remarks), sentences(lambda t: t.legend)
    return Printout(title, subtitle, [over, *header], rows, remarks, legend, names=2)


def _columns(plan: Plan, summary: pd.DataFrame) -> dict[str, Callable[[Any], str]]:
    tolerance = plan.scorer.tolerance

    def loss(value: float) -> str:
        return "0" if abs(value) <= tolerance else number(value, 3 if abs(value) < 1 else 4)

    score = _score_format(summary, 6 if plan.scorer.has_optimum else 4)
    columns: dict[str, Callable[[Any], str]]
    if not plan.scorer.has_optimum:
        columns = {
            "value": lambda row: score(row.value),
            "+/-": lambda row: score(row.value_high - row.value),
            "median": lambda row: score(row.value_median),
            "worst": lambda row: score(row.value_worst),
        }
        if (summary["finish_chance"] > 0).any():
            columns["cut short"] = lambda row: percent(1 - row.finish_chance)
    else:
        columns = {
            "value": lambda row: "nan" if math.isnan(row.value) else score(row.value),
            "regret": lambda row: loss(row.regret),
            "+/-": lambda row: loss(row.value_high - row.value),
            "median": lambda row: loss(row.regret_median),
            "worst": lambda row: loss(row.regret_worst),
            "optimal": lambda row: f"{row.optimal_seeds}/{row.seeds}" if row.exact else NOTHING,
        }
        if (bounds := plan.scorer.bounds) is not None:
            if not pomdp_bounds.is_tight(bounds):
                columns["optimal"] = lambda row: loss(row.regret_at_most)
                columns = {name.replace("optimal", "at most"): x for name, x in columns.items()}
            columns["to full sight"] = lambda row: loss(row.regret_full_sight)
        if summary["finish_chance"].notna().any():
            columns["finishes"] = lambda row: (
                "never" if row.never_finishes == row.seeds else percent(row.finish_chance)
            )
        if summary["episode_return"].notna().any():
            columns["return"] = lambda row: number(row.episode_return)
    for column, (kind, name) in list(_accounts_shown(plan).items())[:MOST_ACCOUNTS]:
        heading = f"reaches {name}" if kind == "chances" else f"total {name}"
        columns[heading] = partial(_cell, summary[column], percent if kind == "chances" else total)
    steps, iterations = summary["steps"].fillna(0), summary["iterations"].dropna()
    if iterations.size:
        columns["iterations"] = lambda row: (
            f"{iterations[row.method]:,}" if row.method in iterations else NOTHING
        )
    return columns | {
        "steps": lambda row: f"{steps[row.method]:,}" if steps[row.method] else NOTHING,
        "seconds": lambda row: number(row.seconds, 3) if row.seconds >= 1 else f"{row.seconds:.3f}",
        "score": lambda row: "exact" if row.exact else "sampled",
    }


def _accounts_shown(plan: Plan) -> dict[str, Account]:
    """The totals and chances, but for a total that only repeats the value."""
    model, repeated = plan.scorer.problem.rules, None
    if model and "reward" in model.measures and (model.measures["reward"] == model.rewards).all():
        repeated = Account("totals", "reward")
    return {c: a for c, a in accounts_of(plan).items() if a.kind != "visits" and a != repeated}


def _cell(column: pd.Series, form: Callable[[float], str], row: Any) -> str:
    return form(column[row.method])


def _score_format(summary: pd.DataFrame, digits: int) -> Callable[[float], str]:
    """The same decimals in every row: those that give the best value this many digits."""
    best = abs(summary["value"].max())
    if not 1e-3 <= best < 1e12:
        return lambda value: number(value, digits)
    decimals = max(0, digits - 1 - math.floor(math.log10(best)))
    return lambda value: f"{value:z,.{decimals}f}" if abs(value) < 1e12 else number(value)


def _doubts(plan: Plan, summary: pd.DataFrame) -> Iterator[str]:
    """Where the figures say less, or something worse, than they seem to."""
    groups = alike_groups(list(summary.index), lambda a, b: are_alike(plan, a, b))
    if groups and len(plan.seeds) == 1 and any(method.seeded for method in plan.methods):
        yield "One seed gives no interval, so methods that involve chance cannot be told apart."
    else:
        yield from (f"{listed(group)} cannot be told apart." for group in groups)
    for row in summary.itertuples():
        if row.never_finishes:
            yield (
                f"{row.method} never finishes an episode, on {row.never_finishes} of "
                f"{counted(row.seeds, 'seed')}."
            )


def _caveats(plan: Plan) -> Iterator[str]:
    if (model := plan.scorer.problem.model) is not None and model.observations is not None:
        yield from model._notes
        if parts := text_parts(model.observations.space):
            yield f"Networks leave out the text of the observation's {', '.join(parts)}."
    for method in plan.methods:
        if method.family == EXACT and not plan.scorer.has_optimum:
            yield (
                f"{method.name} plans on a grid, with the true dynamics: a strong reference, not a "
                "proven optimum."
            )
        elif method.plans_online:
            yield f"{method.name} searches the true problem as it acts: its seconds include that."
        elif method.kind == "lqr":
            yield _lqr_standing(method, plan.scorer.problem)
        if method.teacher is not None:
            yield f"{method.name} had the planner as its teacher."
        elif {"teacher", "demonstrations"} & method.settings.keys():
            yield f"{method.name} had a teacher."


def _lqr_standing(method: Row, problem: NamedProblem) -> str:
    regulator = method.build(problem, 0)
    if regulator.discount != (1 if problem.discount is None else problem.discount):
        return f"{method.name} is optimal at discount {regulator.discount}, not for this objective."
    best = f"no policy's expected return is above {regulator.expected_return:.6g}"
    if regulator.saturates:
        return f"{method.name} may fall short of the optimum, as its actions are clipped; {best}."
    return f"{method.name} is the optimum: {best}, and its own is exactly that."


def _failures(plan: Plan) -> Iterator[str]:
    seeds: dict[tuple[str, str], list[str]] = {}
    for (name, seed), run in sorted(plan.runs.items()):
        if isinstance(run, Failure):
            seeds.setdefault((name, run.message), []).append(str(seed))
    for (name, message), failed in seeds.items():
        yield f"{name} FAILED on seed {', '.join(failed)}, which its row leaves out. {message}"


def _legend(plan: Plan, summary: pd.DataFrame) -> Iterator[str]:
    model, bounds = plan.scorer.problem.rules, plan.scorer.bounds
    yield (
        f"Means over {counted(len(plan.seeds), 'seed')}; +/- is the 95% interval over seeds, and "
        f"median and worst are of the {'regret' if plan.scorer.has_optimum else 'value'}."
    )
    if bounds is not None:
        yield "regret: what a method failed to learn, against the optimum without full sight."
        if not pomdp_bounds.is_tight(bounds):
            yield "It is against the lower bound, and at most is against the upper."
        yield "to full sight: that, plus what no agent could know."
    if any(method.steps for method in plan.methods):
        yield "An agent's final policy is scored, without exploration: greedy, or the mode."
    if not summary["exact"][summary["seeds"] > 0].all():
        episodes = counted(plan.scorer.episodes, "episode")
        yield f"A sampled score is of {episodes} a seed, the same ones for every method."
    if model is not None and summary["finish_chance"].notna().any():
        yield "finishes: the chance that an episode ever ends."
    if model is not None and model.time_limit is not None:
        yield f"return: undiscounted, within {model.time_limit:,} steps."
    kinds = [account.kind for account in _accounts_shown(plan).values()]
    if "totals" in kinds:
        yield "total: a measure's expected total, discounted as the value is."
    if "chances" in kinds[:MOST_ACCOUNTS]:
        yield "reaches: the chance of ever entering a group."
    if kinds[MOST_ACCOUNTS:]:
        yield "The summary has further measures or groups."


def listed(names: Sequence[str]) -> str:
    """Names in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def counted(count: int, noun: str) -> str:
    """1 seed, or 5 seeds."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
