"""The columns that have no role: which could change the answer, and which tell models apart."""

from collections.abc import Iterable

import numpy as np

from mdp.columns import is_bookkeeping
from mdp.outcomes import Array
from mdp.tables.cells import parse_flag, parse_number
from mdp.tables.table import BLANK, Column, TypedTable

_CELLS_JUDGED = 200
_LEAST_COUNTER = 5  # Fewer numbers than this can rise one at a time by chance.


def amounts_left_out(table: TypedTable, unread: Iterable[str] = ()) -> str:
    """A notice of any columns of numbers or flags that have no role, or one that is `unread`."""
    columns = [column for column in table.others if not is_bookkeeping(column.name)]
    columns += table.only(list(unread)).columns.values()
    if "probability" not in table:  # What never changes in a log describes the run.
        columns = [column for column in columns if np.ptp(column.codes)]
    if not (names := [repr(column.name) for column in columns if _holds_amounts(column)]):
        return ""
    paid = table.columns["cost" if "cost" in table else "reward"].name
    listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    return (
        f"{listed} could change the answer, but {'are' if names[1:] else 'is'} not used. "
        f"Put into the column {paid!r} whatever should count, and remove the rest."
    )


def telling_apart(table: TypedTable, chances: Array, groups: Array, slack: float) -> str | None:
    """The column, if any, for each of whose values every group's probabilities sum to 1."""
    used = groups >= 0
    for column in table.others:
        codes = column.codes[used]
        if column.filled[used].all() and np.unique(codes).size < codes.size:
            _, parts = np.unique(groups[used] * len(column.cells) + codes, return_inverse=True)
            if np.abs(np.bincount(parts, chances[used]) - 1).max() <= slack:
                return column.name
    return None


def _holds_amounts(column: Column) -> bool:
    """Whether it is mostly numbers or flags, and neither all 0 nor a count of the rows."""
    codes = np.flatnonzero(np.bincount(column.codes))[:_CELLS_JUDGED]
    cells = [cell for code in codes if (cell := column.cells[code]) is not BLANK]
    amounts = [amount for amount in map(_amount, cells) if amount is not None]
    counts_rows = len(cells) >= max(min(column.codes.size, _CELLS_JUDGED), _LEAST_COUNTER)
    if counts_rows and (np.diff(amounts) == 1).all():
        return False
    return 2 * len(amounts) >= len(cells) and any(amounts)


def _amount(cell: object) -> float | None:
    for parse in (parse_number, parse_flag):
        try:
            return float(parse(cell))
        except ValueError:
            pass
    return None
