"""The columns that only repeat the named fields of a table's states."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.io.tables.labels import parse_label
from mdp.io.tables.table import BLANK, Column, TypedTable
from mdp.models.column_roles import FIELD, name_after
from mdp.models.labels import Labels, fields_of, record_type

_STATES_CHECKED = 300
_PRINTED = re.compile(r"(?:^\w+\(|, )(\w+)=")  # As pandas writes a record: Shelf(fresh=1, old=0).


def without_fields(table: TypedTable, labels: Labels, states: Array) -> tuple[TypedTable, Labels]:
    """The table without such columns, and its labels with the names that those give them."""
    if not table.others:
        return table, labels
    known = {name for kind in labels.types for name in fields_of(kind)}
    if str in labels.types:
        known.update(*(_PRINTED.findall(x) for x in labels[:_STATES_CHECKED] if isinstance(x, str)))
    found = [column for column in table.others if column.name in known]
    if tuple in labels.types and not found and (found := _echoes(table, labels, states)):
        names = tuple(name_after(FIELD, column.name) or column.name for column in found)
        record, size = record_type("State", names), len(found)
        labels = Labels(record(*x) if type(x) is tuple and len(x) == size else x for x in labels)
    others, fields = [c for c in table.others if c not in found], {c.name for c in found}
    header = [name for name in table.names if name not in fields]
    return replace(table, others=others, names=header), labels


def _echoes(table: TypedTable, labels: Labels, states: Array) -> list[Column]:
    """The columns, side by side, that hold each part of the states that are tuples."""
    present, rows = np.unique(states, return_index=True)
    pairs = [(labels[s], row) for s, row in zip(present.tolist(), rows, strict=True) if s >= 0]
    pairs = [(label, row) for label, row in pairs if type(label) is tuple]
    pairs = pairs[:: 1 + len(pairs) // _STATES_CHECKED]
    for first, column in enumerate(table.others):
        given = [(x, row) for x, row in pairs if column.filled[row] or x[:1] == (None,)]
        size = len(given[0][0]) if given else 0
        columns = table.others[first : first + size]
        named = all(c.name.isidentifier() or name_after(FIELD, c.name) for c in columns)
        whole = size and len(given) == sum(len(x) == size for x, _ in pairs)
        if whole and named and all(_repeats(x, columns, row) for x, row in given):
            return list(columns)
    return []


def _repeats(label: tuple[Any, ...], columns: Any, row: int) -> bool:
    if len(label) != len(columns):
        return False
    for part, column in zip(label, columns, strict=True):
        cell = column.cells[column.codes[row]]
        cell = None if cell is BLANK else cell
        printed = str(cell).casefold() == str(part).casefold()
        if not (printed or (parse_label(cell) if isinstance(cell, str) else cell) == part):
            return False
    return True
