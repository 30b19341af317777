"""What a table says beside its transitions: discount, start, terminal states, order, features.

Each can be a column, filled in on any of the rows it concerns. Those that people type can also
be a line above the header, such as "discount: 0.9".
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.io.tables.cells import parse_number
from mdp.io.tables.labels import parse_label
from mdp.io.tables.sums import summing_to_one
from mdp.io.tables.table import TypedTable
from mdp.models import arguments
from mdp.models.labels import Labels

_LISTED_LABEL = re.compile(r"(?:\([^()]*\)|[^,;])+")


def read_discount(table: TypedTable, given: float | None) -> float:
    """The discount that was passed, or else the table's own."""
    discount = _number(table, "discount", arguments.read_discount) if given is None else given
    if discount is None:
        raise table.error(
            "no discount is given. Pass one, as in discount=0.95 or --discount 0.95, or put "
            "the line 'discount: 0.95' above the header."
        )
    return discount


def read_time_limit(table: TypedTable) -> Any:
    return _number(table, "time_limit", arguments.read_time_limit)


def read_terminal(table: TypedTable, labels: Labels, given: Any) -> Array:
    """The states that are passed as terminal, or listed so above the header."""
    terminal = arguments.read_terminal(given, labels)
    if "terminal" in table.settings:
        terminal[_setting(table, "terminal", lambda text: _states(text, labels))] = True
    return terminal


def read_start(table: TypedTable, labels: Labels, states: Array) -> Array | None:
    """The start distribution. Several states listed above the header are equally likely."""
    if "start" in table.settings:
        listed = _setting(table, "start", lambda text: _states(text, labels))
        return np.bincount(listed, minlength=len(labels)) / len(listed)
    if not table.filled("start").any():
        return None
    chances = table.probabilities("start")
    rows = row_of_each(table, "start", states, len(labels))
    groups = np.full(len(table), -1)
    groups[rows[rows >= 0]] = 0
    chances = summing_to_one(table, chances, groups, lambda _: "the start column", ("state",))
    return np.where(rows >= 0, chances[rows], 0.0)


def read_features(table: TypedTable, states: Array, n_states: int) -> Array | None:
    """The columns feature_0, feature_1 and so on of a table that `save` wrote."""
    columns: list[Array] = []
    while "state_index" in table and (role := f"feature_{len(columns)}") in table:
        rows = row_of_each(table, role, states, n_states)
        table.require_filled(role, (states >= 0) & (rows[states] < 0))
        columns.append(table.numbers(role)[rows])
    return np.stack(columns, axis=1) if columns else None


def row_of_each(table: TypedTable, role: str, groups: Array, n_groups: int) -> Array:
    """For each group of rows, one that fills this column, or -1. A group's rows must agree."""
    numbers, filled = table.numbers(role), table.filled(role) & (groups >= 0)
    found, first = np.unique(groups[filled], return_index=True)
    rows = np.full(n_groups, -1)
    rows[found] = np.flatnonzero(filled)[first]
    if (differs := filled & (numbers != numbers[rows[groups]])).any():
        table.refuse(differs, role, f"contradicts {table.where(rows[groups[differs.argmax()]])}")
    return rows


def _number(table: TypedTable, role: str, check: Callable[[float], Any]) -> Any:
    if role in table.settings:
        return _setting(table, role, lambda text: check(_typed_number(text, role)))
    if not table.filled(role).any():
        return None
    row = row_of_each(table, role, np.zeros(len(table), dtype=np.int64), 1)[0]
    try:
        return check(float(table.numbers(role)[row]))
    except ValueError as error:
        raise table.error(f"{error}.", row) from None


def _typed_number(text: str, role: str) -> float:
    try:
        return parse_number(text, "." if role == "discount" else None)
    except ValueError as error:
        raise ValueError(f"the {role} {text!r} {error}.") from None


def _states(text: str, labels: Labels) -> list[int]:
    if (whole := labels.find(parse_label(text))) is not None:
        return [whole]
    return [labels.index(parse_label(part.strip())) for part in _LISTED_LABEL.findall(text)]


def _setting(table: TypedTable, name: str, read: Callable[[str], Any]) -> Any:
    line, text = table.settings[name]
    try:
        if name != "terminal" and table.filled(name).any():
            raise ValueError(f"{name} is given both here and as a column. Keep one of them.")
        return read(text)
    except ValueError as error:
        raise table.error(f"{table.unit} {line}: {error}") from None
