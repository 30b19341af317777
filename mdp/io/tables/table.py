"""A table whose columns are known by role, whether it came from a file, a DataFrame or rows."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from operator import is_not
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import FileError, ModelError, warn
from mdp.io.tables.cells import decimal_marks, has_two_readings, parse_flag, parse_number
from mdp.io.tables.labels import parse_label
from mdp.io.tables.numerals import Numerals
from mdp.models.arguments import MIN_PROBABILITY

_AMOUNTS = ("probability", "reward", "cost", "count", "measure")


class _Blank:
    """An empty cell. None cannot stand for it, being a label."""

    def __float__(self) -> float:
        return 0.0


BLANK: Any = _Blank()


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds `cells[codes[i]]`, so that each distinct cell is parsed once."""

    name: str
    codes: Array
    cells: Sequence[Any]

    @cached_property
    def text(self) -> str:
        """All the cells that are text, for one search to cover."""
        if isinstance(self.cells, Numerals):
            return self.cells.text
        return " | ".join([cell for cell in self.cells if isinstance(cell, str)])

    @cached_property
    def filled(self) -> Array:
        if isinstance(self.cells, Numerals):
            return frozen(np.ones(self.codes.size, bool))
        filled = np.fromiter(map(is_not, self.cells, repeat(BLANK)), bool, len(self.cells))
        return frozen(filled[self.codes])

    def floats(self) -> Array:
        """What `float` makes of each row's cell, with a comma for a point."""
        if isinstance(cells := self.cells, Numerals):
            return cells.numbers()[self.codes]
        if "," in self.text:
            cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
        return np.fromiter(map(float, cells), float, len(cells))[self.codes]


@dataclass(frozen=True, eq=False)
class TypedTable:
    """Columns by role, with what it takes to point an error at the user's own line."""

    columns: dict[str, Column]
    places: Any  # Each row's line number, or its index in a DataFrame.
    names: Sequence[object] = ()  # The whole header, unknown columns included.
    path: str | None = None  # Only a file's cells are typed text, to be parsed into labels.
    unit: str = "row"
    separator: str = ","
    settings: dict[str, tuple[int, str]] = field(default_factory=dict)  # Lines above the header.
    others: Sequence[Column] = ()  # Columns that have no role.

    def __len__(self) -> int:
        return len(self.places)

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def only(self, roles: Sequence[str]) -> "TypedTable":
        """The table without its other columns."""
        return replace(self, columns={r: self.columns[r] for r in roles if r in self})

    def where(self, rows: Any) -> str:
        """Such as "line 4" or "lines 4, 5, 9"."""
        rows = np.atleast_1d(rows)
        listed = ", ".join(str(self.places[row]) for row in rows[:8])
        return f"{self.unit}{'s' * (len(rows) > 1)} {listed}{', ...' * (len(rows) > 8)}"

    def error(self, problem: str, rows: Any = None) -> Exception:
        """The error for a `problem` in some rows, or in the table as a whole."""
        place = [self.path, None if rows is None else self.where(rows)]
        prefix = ", ".join(filter(None, place)) or "table"
        if self.path:
            return FileError(f"{prefix}: {problem}")
        return ModelError(f"{prefix[0].upper()}{prefix[1:]}: {problem}")

    def warn(self, problem: str, rows: Any) -> None:
        warn(str(self.error(problem, rows)))

    def repeats(self, rows: Array, roles: Sequence[str]) -> Array:
        """Which of `rows` repeat an earlier one in all these columns."""
        codes = np.stack([column.codes[rows] for column in self.only(roles).columns.values()])
        order = np.lexsort(codes)
        repeats = np.zeros(rows.size, dtype=bool)
        repeats[order[1:]] = (np.diff(codes[:, order]) == 0).all(axis=0)
        return repeats

    def refuse(self, wrong: Array, role: str, problem: str) -> None:
        """Raise for the first row that is `wrong`, quoting its cell."""
        if wrong.any():
            row, column = int(wrong.argmax()), self.columns[role]
            cell = column.cells[column.codes[row]]
            shown = repr(cell) if isinstance(cell, str) else str(cell)
            subject = "the cell" if cell is BLANK else shown[:80] + "..." * (len(shown) > 80)
            raise self.error(f"{subject} in column {column.name!r} {problem}.", row)

    def require(self, *roles: str) -> None:
        """Raise unless the table has these columns, and a row."""
        for role in roles:
            if role not in self and not (role == "reward" and "cost" in self):
                found = ", ".join(repr(name) for name in self.names[:20] if name != "")
                raise self.error(
                    f"there is no {role} column among {found}. Name the columns {', '.join(roles)}."
                )
        if not len(self):
            raise self.error("there are no rows of data.")

    def filled(self, role: str) -> Array:
        """Which rows have something in this column, if there is one."""
        return self.columns[role].filled if role in self else np.zeros(len(self), dtype=bool)

    def require_filled(self, role: str, rows: Any = True) -> None:
        problem = "is empty. Fill it in, or delete the row if it holds a total, units or a note"
        self.refuse(rows & ~self.filled(role), role, problem)

    def labels(self, *roles: str) -> tuple[list[Hashable], list[Array]]:
        """The labels of some columns in first-seen order, and each row's index (-1 if empty)."""
        index: dict[Hashable, int] = {}
        parsed = {BLANK: -1}
        codes = []
        for role in roles:
            column = self.columns[role]
            found = list(map(parsed.get, column.cells))
            for code, cell in enumerate(column.cells):
                if found[code] is None:
                    label = parse_label(cell) if self.path and isinstance(cell, str) else cell
                    found[code] = parsed[cell] = index.setdefault(label, len(index))
            codes.append(np.array(found, np.int64)[column.codes])
        # First seen means reading row by row, and not one column after another.
        read = np.stack(codes, axis=1).ravel()
        first = np.full(len(index) + 1, read.size)
        np.minimum.at(first, read, np.arange(read.size))
        order = np.argsort(first[:-1], kind="stable")
        rank = np.append(np.argsort(order), -1)
        labels, seen = list(index), order[first[order] < read.size]
        return [labels[i] for i in seen.tolist()], [rank[code] for code in codes]

    def flags(self, role: str) -> Array:
        """A column of true and false. An empty cell, like a missing column, is false."""
        if role not in self:
            return np.zeros(len(self), dtype=bool)
        return self._parsed(role, parse_flag) > 0

    def numbers(self, role: str) -> Array:
        """A column of finite numbers, with 0 for an empty cell."""
        column = self.columns[role]
        typed, numbers = column.text, None
        ambiguous = ("," in typed or not self._points_are_decimal) and has_two_readings(typed)
        mark = self._decimal_mark(role) if ambiguous else "."
        # Nearly always Python can read every cell, at most with its comma made a point.
        if not ambiguous or (mark and {".": ",", ",": "."}[mark] not in typed):
            with contextlib.suppress(ValueError, TypeError, OverflowError):
                numbers = column.floats()
        if numbers is None:
            numbers = self._parsed(role, lambda cell: parse_number(cell, mark))
        self.refuse(~np.isfinite(numbers), role, "is not a finite number")
        return numbers

    def probabilities(self, role: str) -> Array:
        numbers = self.numbers(role)
        self.refuse(numbers < MIN_PROBABILITY, role, "is negative, which no probability is")
        return np.maximum(numbers, 0.0)

    def rewards(self, rows: Any = True) -> Array:
        """The reward column, or else the cost column negated. `rows` must not be empty there."""
        role = "reward" if "reward" in self else "cost"
        self.refuse(rows & ~self.filled(role), role, "is empty. Write 0 if nothing is paid")
        return 0.0 - self.numbers(role) if role == "cost" else self.numbers(role)

    def _parsed(self, role: str, parse: Callable[[Any], float]) -> Array:
        column = self.columns[role]
        values = np.zeros(len(column.cells))
        for code, cell in enumerate(column.cells):
            try:
                values[code] = 0.0 if cell is BLANK else parse(cell)
            except ValueError as error:
                self.refuse(column.codes == code, role, str(error))
        return values[column.codes]

    def _decimal_mark(self, role: str) -> str | None:
        """The mark that decides whether 1.234 is about one or about a thousand; None if unknown."""
        if role == "probability":  # Never in the thousands, so any mark in it is decimal.
            return "," if "," in self.columns[role].text else "."
        if self._points_are_decimal:
            return "."
        marks = decimal_marks(" | ".join(c.text for c in self.only(_AMOUNTS).columns.values()))
        return marks[0] if len(marks) == 1 else None

    @cached_property
    def _points_are_decimal(self) -> bool:
        amounts = self.only(_AMOUNTS).columns.values()
        return self.separator not in ";\t" and not any("," in column.text for column in amounts)
