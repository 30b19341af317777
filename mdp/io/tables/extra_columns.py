"""A table's columns beyond the standard ones: measures, groups, and the fields of states.

A column of numbers or flags becomes a measure, unless it only numbers the rows or repeats a field
of the states. A heading such as "measure:qaly", "group:sick" or "state:age" says which it is.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import FileError, ModelError
from mdp.io.tables.cells import parse_flag, parse_label, parse_number
from mdp.io.tables.table import BLANK, Column, InputTable
from mdp.models.column_roles import (
    DURATIONS,
    FIELD,
    GROUP,
    MEASURE,
    is_bookkeeping,
    name_after,
    position_role,
)
from mdp.models.labels import Labels, fields_of, record_type
from mdp.models.measures import MAX_NAMES

_SAMPLE_SIZE = 200
_MIN_COUNTER_ROWS = 5  # Fewer rows could hold consecutive numbers by coincidence.

_STATES_CHECKED = 300
_PRINTED_FIELD = re.compile(r"(?:^\w+\(|, )(\w+)=")  # As in Shelf(fresh=1, old=0).


@dataclass(frozen=True)
class TableRewards:
    """Each row's reward, in `values`, and its measures.

    Attributes:
        notice: A warning about the columns that could change the answer but are not optimised.
        columns: The columns that the measures came from.
    """

    values: Array
    measures: dict[str, Array]
    notice: str
    columns: list[Column]


def read_rewards(table: InputTable, rows: Array) -> TableRewards:
    """Read the reward or cost, which the mask `rows` must have, and the measures beside it."""
    role = "reward" if "reward" in table else "cost"
    objective, rewards = table.columns[role], table.rewards(rows)
    is_log = "probability" not in table
    declared = {name: c for c in table.extra_columns if (name := _declared_name(c, MEASURE))}
    _check_distinct(table, MEASURE, len(declared))
    measures = {name: _measure_values(table, column) for name, column in declared.items()}
    used = list(declared.values())
    not_optimised: list[Column] = []
    dropped: list[Column] = []
    if "cost" in table and "cost" not in declared and role == "reward":
        measures = {"cost": table.numbers("cost")} | measures
        used.append(table.columns["cost"])
        if not np.array_equal(measures["cost"], -rewards):
            not_optimised.append(table.columns["cost"])

    # A model has no use for a `truncated` column, so that is reported as dropped.
    truncated = [] if is_log else list(table.select(["truncated"]).columns.values())
    candidates = [column for column in table.extra_columns if _may_be_measure(column, is_log)]
    for column in candidates + truncated:
        if (sample := _numeric_sample(column)) is None:
            continue
        is_kept = False
        if column not in truncated and column.name not in measures and len(measures) < MAX_NAMES:
            with suppress(FileError, ModelError):
                measures[column.name] = _measure_values(table, column)
                used.append(column)
                is_kept = True
        # A constant column in a log describes the run, and cannot change a decision.
        if any(sample) and not (is_log and not np.ptp(column.codes)):
            (not_optimised if is_kept else dropped).append(column)

    # A reward beside declared measures may be their weighted sum, so it is not itself a measure
    # unless it is declared as one.
    is_derived = role == "reward" and (declared or ([*measures] == ["cost"] and not not_optimised))
    if _declared_name(objective, MEASURE) or (measures and not is_derived):
        measures = {role: table.numbers(role)} | measures
    return TableRewards(rewards, measures, _notice(objective, not_optimised, dropped), used)


def read_groups(table: InputTable, states: Array, n_states: int) -> dict[str, Array]:
    """The columns such as "group:sick", which are true on a row of each state in the group."""
    groups = {}
    for column in table.extra_columns:
        if name := _declared_name(column, GROUP):
            flags = table.flags(column)
            table.refuse(flags & (states < 0), column, "is on a row that has no state")
            groups[name] = np.bincount(states[flags], minlength=n_states) > 0
            contradicts = column.filled & ~flags & (states >= 0) & groups[name][states]
            table.refuse(contradicts, column, "contradicts another row of the same state")
    _check_distinct(table, GROUP, len(groups))
    return groups


def _declared_name(column: Column, prefix: str) -> str | None:
    """The name in a heading such as "measure:qaly"."""
    text = name_after(prefix, column.name)
    return label if text and isinstance(label := parse_label(text), str) else text


def _check_distinct(table: InputTable, prefix: str, distinct: int) -> None:
    if distinct < sum(1 for column in table.extra_columns if name_after(prefix, column.name)):
        raise table.error(f"two columns name the same {prefix}. Remove or rename one.")


def _may_be_measure(column: Column, is_log: bool) -> bool:
    if name_after(None, column.name) or (is_log and position_role(column.name)):
        return False
    return not is_bookkeeping(column.name) or (not is_log and column.name.lower() in DURATIONS)


def _measure_values(table: InputTable, column: Column) -> Array:
    """A column of numbers, or of true and false, with 0 for an empty cell."""
    if not table.path:
        cells = [BLANK if isinstance(cell, str) and not cell else cell for cell in column.cells]
        column = replace(column, cells=cells)
    try:
        return table.numbers(column)
    except (FileError, ModelError) as error:
        try:
            return table.flags(column).astype(float)
        except (FileError, ModelError):
            raise error from None


def _numeric_sample(column: Column) -> list[float] | None:
    """Some values of a column that is mostly numbers or flags; None for text or a row counter."""
    codes = np.flatnonzero(np.bincount(column.codes))[:_SAMPLE_SIZE]
    cells = [cell for code in codes if (cell := column.cells[code]) is not BLANK]
    numbers = [number for number in map(_number_or_flag, cells) if number is not None]
    counts_rows = len(cells) >= max(min(column.codes.size, _SAMPLE_SIZE), _MIN_COUNTER_ROWS)
    if counts_rows and (np.diff(numbers) == 1).all():
        return None
    return numbers if numbers and 2 * len(numbers) >= len(cells) else None


def _number_or_flag(cell: object) -> float | None:
    for parse in (parse_number, parse_flag):
        try:
            return float(parse(cell))
        except ValueError:
            pass
    return None


def _notice(objective: Column, not_optimised: list[Column], dropped: list[Column]) -> str:
    def listed(columns: list[Column]) -> str:
        names = ", ".join(repr(column.name) for column in columns[:20])
        return f"{names}{', ...' * (len(columns) > 20)} could change the answer, but"

    lines = []
    if not_optimised:
        gaps = " An empty cell counts as 0." * any(
            (objective.filled & ~column.filled).any() for column in not_optimised
        )
        lines.append(
            f"{listed(not_optimised)} the table's objective is only {objective.name!r}. "
            "The others are kept as measures, and count once they are given weights, by "
            f"model.replace(rewards={{name: weight}}) or -p rewards=NAME:WEIGHT,...{gaps}"
        )
    if dropped:
        lines.append(
            f"{listed(dropped)} cannot be kept as a measure beside {objective.name!r}. A measure's "
            "column has a name of its own, and only numbers."
        )
    return "\n".join(lines)


def drop_field_columns(
    table: InputTable, labels: Labels, states: Array
) -> tuple[InputTable, Labels]:
    """Remove the columns that repeat the states' fields, and name the fields after them."""
    if not table.extra_columns:
        return table, labels
    known = {name for kind in labels.types for name in fields_of(kind)}
    if str in labels.types:
        texts = [label for label in labels[:_STATES_CHECKED] if isinstance(label, str)]
        known.update(*map(_PRINTED_FIELD.findall, texts))
    found = [column for column in table.extra_columns if column.name in known]
    is_unnamed = tuple in labels.types and not found
    if is_unnamed and (found := _find_field_columns(table, labels, states)):
        names = tuple(name_after(FIELD, column.name) or column.name for column in found)
        record, size = record_type("State", names), len(found)
        labels = Labels(record(*x) if type(x) is tuple and len(x) == size else x for x in labels)
    others, fields = [c for c in table.extra_columns if c not in found], {c.name for c in found}
    header = [name for name in table.header if name not in fields]
    return replace(table, extra_columns=others, header=header), labels


def _find_field_columns(table: InputTable, labels: Labels, states: Array) -> list[Column]:
    """The adjacent columns that hold the items of tuple states, going by a sample of states."""
    present, rows = np.unique(states, return_index=True)
    examples = [(labels[s], row) for s, row in zip(present.tolist(), rows, strict=True) if s >= 0]
    examples = [(label, row) for label, row in examples if type(label) is tuple]
    examples = examples[:: 1 + len(examples) // _STATES_CHECKED]
    for first, column in enumerate(table.extra_columns):
        given = [(x, row) for x, row in examples if column.filled[row] or x[:1] == (None,)]
        size = len(given[0][0]) if given else 0
        columns = table.extra_columns[first : first + size]
        named = all(c.name.isidentifier() or name_after(FIELD, c.name) for c in columns)
        whole = size and len(given) == sum(len(x) == size for x, _ in examples)
        if whole and named and all(_row_matches(x, columns, row) for x, row in given):
            return list(columns)
    return []


def _row_matches(label: tuple[Any, ...], columns: Any, row: int) -> bool:
    """Whether these columns hold the items of `label` in this row."""
    if len(label) != len(columns):
        return False
    for part, column in zip(label, columns, strict=True):
        cell = column.cells[column.codes[row]]
        cell = None if cell is BLANK else cell
        printed = str(cell).casefold() == str(part).casefold()
        if not (printed or (parse_label(cell) if isinstance(cell, str) else cell) == part):
            return False
    return True
