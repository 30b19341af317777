"""Converting a DataFrame, or an iterable of rows, to an `InputTable`."""

import dataclasses
import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from mdp.builders.amounts import NamedAmounts
from mdp.errors import ModelError
from mdp.io.tables.cells import label_text
from mdp.io.tables.table import BLANK, Column, InputTable
from mdp.models.column_roles import (
    MEASURE,
    are_in_order,
    count_roles,
    find_columns,
    other_columns,
    role_of,
)
from mdp.models.labels import to_python

# In a DataFrame with this key in its `attrs`, None is a label. In any other it is a missing value.
NONE_IS_A_LABEL = "none_is_a_label"


def as_table(data: Any, roles: tuple[str, ...]) -> InputTable:
    """Convert a DataFrame or rows. Rows with field names are read by name, others as `roles`."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _frame_table(data)
    if isinstance(data, Mapping) and count_roles(data) > 1:
        return _frame_table(_columns_frame(data))
    if isinstance(data, str | bytes | os.PathLike | Mapping) or not isinstance(data, Iterable):
        raise ModelError(
            f"expected a DataFrame, a dict of columns or rows of ({', '.join(roles[:-1])}), not "
            f"{type(data).__name__}. To read a file, use mdp.load."
        )
    rows = data.tolist() if isinstance(data, np.ndarray) else list(data)
    if any(map(is_dataclass, set(map(type, rows)))):
        rows = [_as_dict(row) if is_dataclass(row) else row for row in rows]
    records = getattr(getattr(data, "dtype", None), "names", None)
    fields = {kind: getattr(kind, "_fields", records or ()) for kind in set(map(type, rows))}
    named = {
        kind: names
        for kind, names in fields.items()
        if names and not _is_positional(names, [row for row in rows if type(row) is kind], roles)
    }
    if not named and not (rows and all(issubclass(kind, Mapping) for kind in fields)):
        return _rows_table(rows, roles)
    import pandas as pd

    if len(fields) > 1 and named:  # Each type of row may have its own name for a role.
        named = {kind: [role_of(name) or name for name in names] for kind, names in named.items()}
    for number, row in enumerate(rows if named else ()):
        if type(row) not in named:
            _check_row(number, row, roles)
        rows[number] = dict(zip(named.get(type(row), roles), row, strict=False))
    frame = pd.DataFrame(rows, dtype=object)
    frame.attrs[NONE_IS_A_LABEL] = True
    return _frame_table(frame)


def _columns_frame(columns: Mapping[Any, Any]) -> Any:
    """A dict of columns as a DataFrame. The rows of a 2-D array become tuples."""
    import pandas as pd

    def flat(column: Any) -> Any:
        if not isinstance(column, np.ndarray) or column.ndim < 2:
            return column
        rows = column.reshape(len(column), -1)
        return rows[:, 0] if rows.shape[1] == 1 else list(map(tuple, rows.tolist()))

    # A dict such as D4RL's "infos" or "metadata" is not a column.
    kept = {name: x for name, x in columns.items() if role_of(name) or not isinstance(x, Mapping)}
    try:
        return pd.DataFrame({name: flat(column) for name, column in kept.items()})
    except ValueError as error:
        raise ModelError(f"Table: each column needs one value for each row ({error}).") from None


def _as_dict(row: Any) -> dict[str, Any]:
    return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}


def _is_positional(fields: Sequence[str], rows: list[Any], roles: Sequence[str]) -> bool:
    """Whether rows with these field names can be read in the order of `roles`."""
    named = [role_of(field) for field in fields]
    if not are_in_order(named, roles):
        return False
    if not any(named) or len(named) < len(roles) or named[-1]:
        return True
    # The other fields have known names. The last is `terminated` only if its values are flags.
    last = [row[-1] for row in rows]
    if all(isinstance(cell, bool | np.bool_) for cell in last):
        return True
    if all(isinstance(cell, int | float | np.number) and cell in (0, 1) for cell in last):
        raise ModelError(
            f"the field {fields[-1]!r} holds only 0 and 1, and stands where {roles[-1]!r} does. If "
            "it ends the episode, call it that; to keep it as a measure, pass a DataFrame"
        )
    return False


def _frame_table(frame: Any) -> InputTable:
    """A DataFrame as a table. Named index levels count as columns, and empty rows are dropped."""
    attrs, frame = frame.attrs, with_index_columns(frame).dropna(how="all")
    marked = attrs.get("measures", ())  # By `to_frame`.
    columns = [(measure_heading(x) if x in marked else x, cells) for x, cells in frame.items()]
    table = _table(columns, frame.index)
    if attrs.get(NONE_IS_A_LABEL):
        return _with_none_labels(table, {role_of(name): cells for name, cells in columns})
    return table


def _rows_table(rows: list[Any], roles: Sequence[str]) -> InputTable:
    """Convert tuples in the order of `roles`, the last of which is optional."""
    for number, row in enumerate(rows):
        _check_row(number, row, roles)
    cells = ([row[at] if at < len(row) else BLANK for row in rows] for at in range(len(roles)))
    table = _table(list(zip(roles, cells, strict=True)), range(len(rows)))
    for column in table.columns.values():
        is_nan = [to_python(x == x) is not True for x in column.cells]  # Or is pandas.NA.
        table.refuse(np.take(is_nan, column.codes), column, "is neither a label nor a number")
    return table


def _table(given: list[tuple[Any, Any]], row_numbers: Any) -> InputTable:
    """The table with these named columns, each a list or a Series."""
    given = [part for name, cells in given for part in _split_amounts(name, cells)]
    names = [name for name, _ in given]
    try:
        positions = find_columns(names)
    except ValueError as error:
        raise ModelError(f"Table: {error}") from None
    others = []
    for position in other_columns(names, positions):
        with suppress(ModelError):  # Such as a column of `info` dicts.
            others.append(_encode(*given[position]))
    columns = {role: _encode(*given[position]) for role, position in positions.items()}
    return InputTable(columns, row_numbers, names, extra_columns=others)


def _encode(name: Any, cells: Any) -> Column:
    """Number a column's distinct cells. Unless they are in a list, None and NaN are empty."""
    try:
        if isinstance(cells, list):
            index = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
            codes = np.fromiter(map(index.__getitem__, cells), np.int64, len(cells))
            return Column(str(name), codes, list(index))
        codes, distinct = cells.factorize()
    except TypeError as error:
        raise ModelError(
            f"The column {name!r} holds a value that cannot be a label or a number ({error}). "
            "Turn lists and arrays into tuples."
        ) from None
    return Column(str(name), np.where(codes < 0, len(distinct), codes), [*distinct.tolist(), BLANK])


def _split_amounts(name: Any, cells: Any) -> list[tuple[Any, Any]]:
    """A column for each key of rewards that are dicts. Any other column stays as it is."""
    may_have_dicts = role_of(name) == "reward" and getattr(cells, "dtype", "O") == "O"
    if not (may_have_dicts and any(issubclass(x, Mapping) for x in set(map(type, cells)))):
        return [(name, cells)]
    import pandas as pd

    cells, collector = pd.Series(cells, dtype=object), NamedAmounts()
    try:
        unnamed = array("d", collector.take(0, cells.where(cells.notna(), 0.0).tolist()))
    except TypeError as error:
        raise ModelError(f"Table: a reward is a number, or a dict of numbers ({error}).") from None
    rewards, measures = collector.close(np.asarray(unnamed))
    amounts = {measure_heading(key): x for key, x in measures.items()} or {name: rewards}
    return [(key, pd.Series(x, cells.index).where(cells.notna())) for key, x in amounts.items()]


def measure_heading(name: str) -> str:
    """The heading that declares a column to be a measure."""
    return f"{MEASURE}:{label_text(name)}"


def _with_none_labels(table: InputTable, cells: Mapping[Any, Any]) -> InputTable:
    """Read None as a label where an outcome has it in a cell that must not be empty."""
    columns = dict(table.columns)
    outcome = table.filled("probability") | table.filled("reward") | table.filled("cost")
    nones = {
        role: outcome & np.array([cell is None for cell in cells[role]], dtype=bool)
        for role in ("state", "action", "next_state")
        if role in cells
    }
    # Unless None is a state, a next state of None marks an outcome that terminates.
    if not np.any(nones.get("state", False)):
        nones.pop("next_state", None)
    for role, is_none in nones.items():
        old = columns[role]
        codes = np.where(is_none, len(old.cells), old.codes)
        columns[role] = Column(old.name, codes, [*old.cells, None])
    return replace(table, columns=columns)


def with_index_columns(frame: Any) -> Any:
    """A DataFrame with the named levels of its index made columns."""
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _check_row(number: int, row: Any, roles: Sequence[str]) -> None:
    if not isinstance(row, (tuple, list, np.ndarray)) or not 0 <= len(roles) - len(row) <= 1:
        raise ModelError(
            f"Row {number}: expected ({', '.join(roles[:-1])}[, {roles[-1]}]), not {row!r}."
        )
