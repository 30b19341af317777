"""Numbers, names and tables as text, shared by the terminal, notebooks and the report."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mdp import MDP
from mdp.errors import printable
from mdp.plot.layouts import dict_fields

WIDTH = 100
MISSING = "-"
FULLY_OBSERVABLE = "vs. fully observable"  # The heading of `regret_full_sight`.
# A printed table has at most this many columns for measures and groups.
MAX_QUANTITY_COLUMNS = 6


@dataclass(frozen=True)
class TextTable:
    """A table of formatted cells, with a title, subtitle lines and notes.

    Attributes:
        remarks: Notes on particular rows.
        legend: What the columns mean.
        name_columns: How many of the first columns hold names, which are aligned left.
    """

    title: str
    subtitle: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    remarks: Sequence[str] = ()
    legend: Sequence[str] = ()
    name_columns: int = 1

    def __str__(self) -> str:
        remarks = (printable(note, keep="\n") for note in self.remarks)
        notes = [textwrap.fill(note, WIDTH, subsequent_indent="  ") for note in remarks]
        parts = [
            "\n".join(map(printable, [self.title, *self.subtitle])),
            align_columns([self.header, *self.rows], left=self.name_columns) * bool(self.rows),
            "\n".join(notes),
            textwrap.fill(printable(" ".join(self.legend)), WIDTH),
        ]
        return "\n\n".join(part for part in parts if part)


def align_columns(rows: Sequence[Sequence[str]], *, left: int = 1) -> str:
    """Rows as lines of text, with the first `left` columns aligned left and the rest right."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells, pad = list(map(printable, column)), str.ljust if index < left else str.rjust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def format_number(value: float, digits: int = 4) -> str:
    """A number to `digits` significant digits. Large ones below 1e12 are written out in full."""
    if math.isnan(value):
        return MISSING
    return f"{value:z,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:z.{digits}g}"


def format_interval(low: float, high: float, form: Callable[[float], str] | None = None) -> str:
    """An interval's two ends, by default to three digits. One point is no interval."""
    ends = [form(x) if form else format_number(x, 3) for x in (low, high)]
    return " to ".join(ends) if low < high else MISSING


def format_percent(fraction: float) -> str:
    """A fraction as a percentage, which is never rounded to 0% or 100%."""
    if math.isnan(fraction):
        return MISSING
    if 0 < fraction < 0.001 or 0.999 < fraction < 1 - 1e-9:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{100 * fraction:.3g}%"


def format_total(value: float) -> str:
    """A measure's total, to six digits, since policies often differ little in it."""
    return format_number(value, 6)


def format_quantities(quantities: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Tables of what `evaluate_quantities` returned, each after an empty line."""
    lines = []
    if totals := quantities.get("totals"):
        rows = [[name, format_total(value)] for name, value in totals.items()]
        lines += ["", align_columns([["measure", "total"], *rows])]
    if probabilities := quantities.get("chances"):
        rows = [
            [name, format_percent(x), format_number(quantities["visits"][name])]
            for name, x in probabilities.items()
        ]
        lines += ["", align_columns([["group", "ever reached", "discounted visits"], *rows])]
    return lines


def join_names(names: Sequence[str]) -> str:
    """Names in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def pluralize(count: int, noun: str) -> str:
    """1 seed, or 5 seeds."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_settings(settings: Mapping[str, Any]) -> str:
    """Settings as key=value, for a message or a table."""
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def state_names(model: MDP, states: Sequence[int]) -> list[str]:
    """A dict is named by the fields that vary, and a numbered cell also by its place."""
    labels, grid = list(model.state_labels), model.grid
    if fields := dict_fields(labels):
        return [format_settings({name: x[state] for name, x in fields}) for state in states]
    return [
        str(labels[state])
        if grid is None or isinstance(labels[state], tuple)
        else f"{labels[state]} at {tuple(grid.cells[state].tolist())}"
        for state in states
    ]


def title_by_size(n_states: int, kind: str) -> str:
    """A title for an unnamed problem: "A 5-state model", or "An 11-state game"."""
    size = f"{n_states:,}"
    vowel = size.startswith("8") or size.split(",")[0] in ("11", "18")
    return f"{'An' if vowel else 'A'} {size}-state {kind}"
