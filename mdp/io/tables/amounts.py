"""What a table pays and counts: the reward, measures in its other columns, and groups."""

from dataclasses import dataclass, replace

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import FileError, ModelError
from mdp.io.tables.cells import parse_flag, parse_number
from mdp.io.tables.labels import parse_label
from mdp.io.tables.table import BLANK, Column, TypedTable
from mdp.models.column_roles import GROUP, MEASURE, is_bookkeeping, name_after
from mdp.models.measures import MAX_NAMES

_CELLS_JUDGED = 200
_LEAST_COUNTER = 5  # Fewer numbers than this can rise one at a time by chance.
_DURATIONS = ("time", "steps")  # In a log these say when, and in a model how long.


@dataclass(frozen=True)
class Amounts:
    """Each row's reward and measures.

    Attributes:
        notice: Names the columns that could change the answer, and that a plan will not heed.
        columns: The columns that the measures came from.
    """

    rewards: Array
    measures: dict[str, Array]
    notice: str
    columns: list[Column]


def read_amounts(table: TypedTable, rows: Array) -> Amounts:
    """Every column of numbers or flags that has no other role is a measure."""
    role = "reward" if "reward" in table else "cost"
    paid, rewards, is_log = table.columns[role], table.rewards(rows), "probability" not in table
    declared = {name: c for c in table.others if (name := _declared(c, MEASURE))}
    _check_distinct(table, MEASURE, len(declared))
    found = {name: _numbers(table, column) for name, column in declared.items()}
    used, unheeded, unread = list(declared.values()), [], []
    if "cost" in table and "cost" not in declared and role == "reward":
        found = {"cost": table.numbers("cost")} | found
        used.append(table.columns["cost"])
        unheeded += used[-1:] * (not np.array_equal(found["cost"], -rewards))
    cut = [] if is_log else list(table.only(["truncated"]).columns.values())
    for column in [*filter(lambda column: _may_count(column, is_log), table.others), *cut]:
        if (sample := _sample(column)) is None:
            continue
        # What never changes in a log describes the run.
        matters = any(sample) and not (is_log and not np.ptp(column.codes))
        try:
            if column in cut or column.name in found or len(found) >= MAX_NAMES:
                raise ModelError(column.name)
            found[column.name] = _numbers(table, column)
            used.append(column)
            unheeded += [column] * matters
        except (FileError, ModelError):
            unread += [column] * matters
    # A reward beside declared measures may be a mixture of them, and is none unless it says so.
    alone = role == "reward" and (declared or ([*found] == ["cost"] and not unheeded))
    if _declared(paid, MEASURE) or (found and not alone):
        found = {role: table.numbers(role)} | found
    return Amounts(rewards, found, _notice(paid, unheeded, unread), used)


def read_groups(table: TypedTable, states: Array, n_states: int) -> dict[str, Array]:
    """The columns such as "group:sick", which are true on a row of each state in the group."""
    groups = {}
    for column in table.others:
        if name := _declared(column, GROUP):
            alone = replace(table, columns={"group": column})
            flags = alone.flags("group")
            alone.refuse(flags & (states < 0), "group", "is on a row that has no state")
            groups[name] = np.bincount(states[flags], minlength=n_states) > 0
            denied = column.filled & ~flags & (states >= 0) & groups[name][states]
            alone.refuse(denied, "group", "contradicts another row of the same state")
    _check_distinct(table, GROUP, len(groups))
    return groups


def _declared(column: Column, prefix: str) -> str | None:
    """The name in a heading such as "measure:qaly"."""
    text = name_after(prefix, column.name)
    return label if text and isinstance(label := parse_label(text), str) else text


def _check_distinct(table: TypedTable, prefix: str, distinct: int) -> None:
    if distinct < sum(1 for column in table.others if name_after(prefix, column.name)):
        raise table.error(f"two columns name the same {prefix}. Remove or rename one.")


def _may_count(column: Column, is_log: bool) -> bool:
    if name_after(None, column.name):
        return False
    return not is_bookkeeping(column.name) or (not is_log and column.name.lower() in _DURATIONS)


def _numbers(table: TypedTable, column: Column) -> Array:
    """A column of numbers, or of true and false, with 0 for an empty cell."""
    if not table.path:
        cells = [BLANK if isinstance(cell, str) and not cell else cell for cell in column.cells]
        column = replace(column, cells=cells)
    table = replace(table, columns={**table.columns, "measure": column})
    try:
        return table.numbers("measure")
    except (FileError, ModelError) as error:
        try:
            return table.flags("measure").astype(float)
        except (FileError, ModelError):
            raise error from None


def _sample(column: Column) -> list[float] | None:
    """Some of its amounts, if it is mostly numbers or flags, and no count of the rows."""
    codes = np.flatnonzero(np.bincount(column.codes))[:_CELLS_JUDGED]
    cells = [cell for code in codes if (cell := column.cells[code]) is not BLANK]
    amounts = [amount for amount in map(_amount, cells) if amount is not None]
    counts_rows = len(cells) >= max(min(column.codes.size, _CELLS_JUDGED), _LEAST_COUNTER)
    if counts_rows and (np.diff(amounts) == 1).all():
        return None
    return amounts if amounts and 2 * len(amounts) >= len(cells) else None


def _amount(cell: object) -> float | None:
    for parse in (parse_number, parse_flag):
        try:
            return float(parse(cell))
        except ValueError:
            pass
    return None


def _notice(paid: Column, unheeded: list[Column], unread: list[Column]) -> str:
    def listed(columns: list[Column]) -> str:
        names = ", ".join(repr(column.name) for column in columns[:20])
        return f"{names}{', ...' * (len(columns) > 20)} could change the answer, but"

    lines = []
    if unheeded:
        gaps = " An empty cell counts as 0." * any(
            (paid.filled & ~column.filled).any() for column in unheeded
        )
        lines.append(
            f"{listed(unheeded)} the table's objective is only {paid.name!r}. The others are kept "
            "as measures, and count once they are given weights, by model.replace(rewards="
            f"{{name: weight}}) or -p rewards=NAME:WEIGHT,...{gaps}"
        )
    if unread:
        lines.append(
            f"{listed(unread)} cannot be kept as a measure beside {paid.name!r}. A measure's "
            "column has a name of its own, and only numbers."
        )
    return "\n".join(lines)
