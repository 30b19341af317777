"""Matching the labels of a matrix's rows with those of its columns, however each is spelled."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from mdp.io.tables.cells import parse_number
from mdp.io.tables.labels import parse_label

_LEFT = "from|current|now|today|before"
_ENTERED = "to|next|tomorrow|after"
# R puts an X before a column's name that begins with a digit.
_ROLE = re.compile(
    rf"^(?:(?:{_LEFT}|{_ENTERED})(?:[ _]?state)?(?:[\s_:.-]+|(?=\d))|X(?=\d))"
    rf"|[\s_]*\(?(?<![a-z])(?:{_LEFT}|{_ENTERED})\)?$",
    re.IGNORECASE,
)


def label_of(cell: Any) -> Hashable:
    """The label in a cell of text or of a workbook."""
    return cell if isinstance(cell, int | float) else parse_label(str(cell))


def matched(wanted: Sequence[Any], given: Sequence[Any], *, sure: bool = False) -> list[int] | None:
    """For each of `wanted`, its position among `given`; or None if they are not the same labels.

    Unless one must be `sure`, names are also matched by position with 0, 1, 2 and so on, which
    pandas writes for an axis that has no names.
    """
    for key in (label_of, _loosely, lambda cell: _loosely(_without_role(cell))):
        places = {key(cell): place for place, cell in enumerate(given)}
        order = [places.get(key(cell), -1) for cell in wanted]
        if len(wanted) == len(given) == len({*order} - {-1}):
            return order
    numbers = list(range(len(wanted)))
    for one, other in ((wanted, given), (given, wanted)):
        named = all(isinstance(_loosely(_without_role(cell)), str) for cell in other)
        if not sure and named and len(other) == len(one) and [*map(_loosely, one)] == numbers:
            return numbers
    return None


def state_labels(side: Sequence[Any] | None, header: Sequence[Any] | None) -> list[Hashable]:
    """The states, in the order of the rows, without a word such as "from" that all of them have."""
    cells = side or header or []
    if side and header and not matched(side, header, sure=True):
        cells = header if [*map(_loosely, side)] == list(range(len(side))) else side
    elif side and header and {*map(_loosely, side)} != {*map(_loosely, header)}:
        cells = [_without_role(cell) for cell in side]
    return [label_of(cell) for cell in cells]


def rows_are_entered(side: Sequence[Any], header: Sequence[Any], corner: Any) -> bool | None:
    """Whether labels such as "to 1", or a corner "from/to", say that rows are next states."""
    if re.fullmatch(r"\W*from(\W+to)?\W*", str(corner), re.IGNORECASE):
        return False
    for cells, answer in ((side, True), (header, False)):
        if cells and all(re.match(rf"(?i)(?:{_ENTERED})(?![a-z])", str(cell)) for cell in cells):
            return answer
    return None


def _without_role(cell: Any) -> Any:
    return (_ROLE.sub("", cell) or cell) if isinstance(cell, str) and len(cell) < 200 else cell


def _loosely(cell: Any) -> Hashable:
    """1 is 1.0, 16,5 is 16.5, and case, spaces and punctuation mean nothing."""
    try:
        return parse_number(cell)
    except ValueError:
        return re.sub(r"[\s._]+", "", str(cell).casefold())
