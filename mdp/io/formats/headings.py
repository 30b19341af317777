"""The headings of a matrix's rows and columns, such as "from A" and "to A", as labels."""

import difflib
import re
from collections.abc import Hashable, Sequence
from typing import Any

from mdp.io.tables.cells import parse_label, parse_number
from mdp.models.labels import Labels
from mdp.models.matching import find_labels

_CURRENT = "from|current|now|today|before"
_NEXT = "to|next|tomorrow|after"
# R puts an X before a column's name that begins with a digit.
_DIRECTION = re.compile(
    rf"^(?:(?:{_CURRENT}|{_NEXT})(?:[ _]?state)?(?:[\s_:.-]+|(?=\d))|X(?=\d))"
    rf"|[\s_]*\(?(?<![a-z])(?:{_CURRENT}|{_NEXT})\)?$",
    re.IGNORECASE,
)


def label_of(cell: Any) -> Hashable:
    """The label in a cell of text or of a workbook."""
    return cell if isinstance(cell, int | float) else parse_label(str(cell))


def match_headings(
    wanted: Sequence[Any], given: Sequence[Any], *, by_label_only: bool = False
) -> list[int] | None:
    """The position in `given` of each of `wanted`, or None if they are not the same labels.

    Unless `by_label_only`, names also match 0, 1, 2, ... by position, since pandas writes those
    numbers for an axis that has no labels.
    """
    if len(wanted) != len(given):
        return None
    if len({*given}) == len(given):
        spellings = (label_of, _normalized, lambda cell: _normalized(_without_direction(cell)))
        order = find_labels(wanted, Labels(given), spellings).tolist()
        if len({*order} - {-1}) == len(given):
            return order
    numbers = list(range(len(wanted)))
    for one, other in ((wanted, given), (given, wanted)):
        named = all(isinstance(_normalized(_without_direction(cell)), str) for cell in other)
        if not by_label_only and named and [*map(_normalized, one)] == numbers:
            return numbers
    return None


def missing_headings(
    rows: Sequence[Any], columns: Sequence[Any], corner: Any, *, has_terminal: bool
) -> tuple[list[Any], list[Any]]:
    """The states that have a row and no column, and those that have a column and no row.

    Both are empty if the headings may instead be a misspelling, another numbering, or unrelated.
    So there can be both kinds only if a terminal state is declared, or if the table has the named
    and sorted axes of a crosstab.
    """
    by_row, by_column = ({_normalized(x): x for x in cells} for cells in (rows, columns))
    no_column = [key for key in by_row if key not in by_column]
    no_row = [key for key in by_column if key not in by_row]
    texts = [key for key in no_row if isinstance(key, str)]
    is_crosstab = corner != "" and _is_sorted(rows) and _is_sorted(columns)
    is_misspelt = any(difflib.get_close_matches(str(key), texts, 1, 0.8) for key in no_column)
    is_unclear = no_column and no_row and not has_terminal and (is_misspelt or not is_crosstab)
    if len(by_row) - len(no_column) < 2 or is_unclear:
        return [], []
    return [by_row[key] for key in no_column], [by_column[key] for key in no_row]


def _is_sorted(cells: Sequence[Any]) -> bool:
    keys = [(x, "") if isinstance(x, int | float) else (0, str(x)) for x in map(label_of, cells)]
    return keys == sorted(keys)


def state_labels(row_labels: Sequence[Any] | None, header: Sequence[Any] | None) -> list[Hashable]:
    """The states, in the order of the rows, without a word such as "from" that all of them have."""
    cells = row_labels or header or []
    if row_labels and header and not match_headings(row_labels, header, by_label_only=True):
        are_numbered = [*map(_normalized, row_labels)] == list(range(len(row_labels)))
        cells = header if are_numbered else row_labels
    elif row_labels and header and {*map(_normalized, row_labels)} != {*map(_normalized, header)}:
        cells = [_without_direction(cell) for cell in row_labels]
    return [label_of(cell) for cell in cells]


def rows_are_next_states(
    row_labels: Sequence[Any], header: Sequence[Any], corner: Any
) -> bool | None:
    """Whether labels such as "to 1", or a corner "from/to", say that rows are next states."""
    if re.fullmatch(r"\W*from(\W+to)?\W*", str(corner), re.IGNORECASE):
        return False
    for cells, answer in ((row_labels, True), (header, False)):
        if cells and all(re.match(rf"(?i)(?:{_NEXT})(?![a-z])", str(cell)) for cell in cells):
            return answer
    return None


def _without_direction(cell: Any) -> Any:
    return (_DIRECTION.sub("", cell) or cell) if isinstance(cell, str) and len(cell) < 200 else cell


def _normalized(cell: Any) -> Hashable:
    """A key in which 1 equals 1.0, 16,5 equals 16.5, and case and spacing are ignored."""
    try:
        return parse_number(cell)
    except ValueError:
        return re.sub(r"[\s._]+", "", str(cell).casefold())
