"""A table whose columns are known by role, whether it came from a file, a DataFrame or rows."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from operator import is_not
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import FileError, ModelError, warn
from mdp.io.tables.cells import (
    decimal_marks,
    has_ambiguous_number,
    parse_flag,
    parse_label,
    parse_number,
)
from mdp.models.arguments import MIN_PROBABILITY
from mdp.models.labels import Labels
from mdp.models.matching import find_labels

MAX_ROWS = 10_000_000

NumberedRow = tuple[int, list[Any]]  # A row's line number in its file, and its cells.
NumberedRows = Iterable[NumberedRow]

_NUMERIC_ROLES = ("probability", "reward", "cost", "count")


class _Blank:
    """An empty cell. None cannot represent one, because None is a valid label."""

    def __float__(self) -> float:
        return 0.0


BLANK: Any = _Blank()


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded column: row i holds `cells[codes[i]]`.

    Each distinct cell is therefore parsed once, however many rows hold it.
    """

    name: str
    codes: Array
    cells: Sequence[Any]

    @cached_property
    def text(self) -> str:
        """The text cells joined together, so that one regular expression can search them all."""
        return " | ".join([cell for cell in self.cells if isinstance(cell, str)])

    @cached_property
    def filled(self) -> Array:
        """Whether each row's cell is not empty."""
        filled = np.fromiter(map(is_not, self.cells, repeat(BLANK)), bool, len(self.cells))
        return frozen(filled[self.codes])

    def floats(self) -> Array:
        """Each row's cell as `float` converts it, with a comma read as a decimal point."""
        cells = self.cells
        if "," in self.text:
            cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
        return np.fromiter(map(float, cells), float, len(cells))[self.codes]


@dataclass(frozen=True, eq=False)
class FloatColumn(Column):
    """A long column that pandas has already parsed as numbers.

    Attributes:
        values: `cells` as an array, with NaN for an empty cell.
        example: A number with the column's decimal mark, as evidence for the other columns.
    """

    values: Array
    example: str

    @cached_property
    def text(self) -> str:
        return self.example

    @cached_property
    def filled(self) -> Array:
        return frozen(~np.isnan(self.values)[self.codes])

    def floats(self) -> Array:
        return np.where(np.isnan(self.values), 0.0, self.values)[self.codes]


@dataclass(frozen=True, eq=False)
class InputTable:
    """A user's table, with its columns identified by role and errors that name the row.

    Attributes:
        columns: By role, such as "state" or "probability"; see `mdp.models.column_roles`.
        row_numbers: Each row's line or row in its file, or its index in a DataFrame.
        header: The name of every column, with or without a role.
        path: The file, if there is one. Only a file's text is parsed into labels.
        unit: What a message calls a row: "line" or "row".
        settings: The line number and value of each line above the header, as in "discount: 0.9".
        extra_columns: The columns that have no role.
    """

    columns: dict[str, Column]
    row_numbers: Any
    header: Sequence[object] = ()
    path: str | None = None
    unit: str = "row"
    separator: str = ","
    settings: dict[str, tuple[int, str]] = field(default_factory=dict)
    extra_columns: Sequence[Column] = ()

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __contains__(self, key: str | Column) -> bool:
        return isinstance(key, Column) or key in self.columns

    def column(self, key: str | Column) -> Column:
        """The column with a role. Methods that call this also take one of `extra_columns`."""
        return self.columns[key] if isinstance(key, str) else key

    def select(self, roles: Sequence[str]) -> "InputTable":
        """The table with only the columns that have these roles."""
        return replace(self, columns={r: self.columns[r] for r in roles if r in self})

    def locate(self, rows: Any) -> str:
        """The rows as a message names them, such as "line 4" or "lines 4, 5, 9"."""
        rows = np.atleast_1d(rows)
        listed = ", ".join(str(self.row_numbers[row]) for row in rows[:8])
        return f"{self.unit}{'s' * (len(rows) > 1)} {listed}{', ...' * (len(rows) > 8)}"

    def error(self, problem: str, rows: Any = None) -> Exception:
        location = [self.path, None if rows is None else self.locate(rows)]
        prefix = ", ".join(filter(None, location)) or "table"
        if self.path:
            return FileError(f"{prefix}: {problem}")
        return ModelError(f"{prefix[0].upper()}{prefix[1:]}: {problem}")

    def warn(self, problem: str, rows: Any) -> None:
        warn(str(self.error(problem, rows)))

    def duplicates(self, rows: Array, keys: Iterable[str | Column]) -> Array:
        """Whether each of `rows` equals an earlier one of them in all these columns."""
        codes = np.stack([self.column(key).codes[rows] for key in keys if key in self])
        order = np.lexsort(codes)
        duplicates = np.zeros(rows.size, dtype=bool)
        duplicates[order[1:]] = (np.diff(codes[:, order]) == 0).all(axis=0)
        return duplicates

    def refuse(self, invalid: Array, key: str | Column, problem: str) -> None:
        """Raise an error that quotes the cell of the first `invalid` row, if there is one."""
        if invalid.any():
            row, column = int(invalid.argmax()), self.column(key)
            cell = column.cells[column.codes[row]]
            shown = repr(cell) if isinstance(cell, str) else str(cell)
            subject = "the cell" if cell is BLANK else shown[:80] + "..." * (len(shown) > 80)
            raise self.error(f"{subject} in column {column.name!r} {problem}.", row)

    def require(self, *roles: str, advice: str = "") -> None:
        """Raise unless the table has these columns and at least one row."""
        for role in roles:
            if role not in self and not (role == "reward" and "cost" in self):
                found = ", ".join(repr(name) for name in self.header[:20] if name != "")
                remedy = f"Name the columns {', '.join(roles)}. {advice}".rstrip()
                raise self.error(f"there is no {role} column among {found}. {remedy}")
        if not len(self):
            raise self.error("there are no rows of data.")

    def filled(self, role: str) -> Array:
        """Whether each row has a value in this column. All false if there is no such column."""
        return self.columns[role].filled if role in self else np.zeros(len(self), dtype=bool)

    def require_filled(self, role: str, rows: Any = True) -> None:
        """Raise if this column is empty in any of the rows that the mask `rows` selects."""
        problem = "is empty or missing. Fill it in, or delete a row of totals, units or notes"
        self.refuse(rows & ~self.filled(role), role, problem)

    def labels(self, *roles: str) -> tuple[list[Hashable], list[Array]]:
        """The labels in these columns by first appearance, and each row's index (-1 if empty)."""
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
        # The order of first appearance is row by row, not column by column.
        by_row = np.stack(codes, axis=1).ravel()
        first = np.full(len(index) + 1, by_row.size)
        np.minimum.at(first, by_row, np.arange(by_row.size))
        order = np.argsort(first[:-1], kind="stable")
        rank = np.append(np.argsort(order), -1)
        labels, seen = list(index), order[first[order] < by_row.size]
        return [labels[i] for i in seen.tolist()], [rank[code] for code in codes]

    def indices(self, role: str, labels: Labels | None, used: Array) -> Array:
        """Each row's index in `labels`, or -1 where the row is not `used`.

        Without `labels`, the cells are themselves indices.
        """
        given, (codes,) = self.labels(role)
        if labels is None:
            found = find_labels(given, Labels(range(MAX_ROWS), role), spellings=())
        else:
            found = find_labels(given, labels, spellings=[lambda label: str(label).casefold()])
        indices = np.append(found, -1)[codes]
        unknown = used & (indices < 0)
        if labels is None:
            problem = f"is not an index below {MAX_ROWS:,}. For labels, give the model, or use .npz"
            self.refuse(unknown, role, problem)
        elif unknown.any():
            row = unknown.argmax()
            raise self.error(labels.unknown_message(given[codes[row]]), row)
        return np.where(used, indices, -1)

    def flags(self, key: str | Column) -> Array:
        """A column of true and false. An empty cell, like a missing column, is false."""
        if key not in self:
            return np.zeros(len(self), dtype=bool)
        return self._parse_cells(self.column(key), parse_flag) > 0

    def numbers(self, key: str | Column) -> Array:
        """A column of finite numbers, with 0 for an empty cell."""
        column, numbers = self.column(key), None
        text, texts = column.text, [x.text for x in self.select(_NUMERIC_ROLES).columns.values()]
        # A semicolon or a tab, like a comma in a number, suggests a locale with decimal commas.
        may_have_commas = self.separator in ";\t" or any("," in x for x in (text, *texts))
        ambiguous = may_have_commas and has_ambiguous_number(text)
        mark: str | None = "."
        if ambiguous and key == "probability":  # Never in the thousands, so any mark is decimal.
            mark = "," if "," in text else "."
        elif ambiguous:
            marks = decimal_marks(" | ".join({text, *texts}))
            mark = marks[0] if len(marks) == 1 else None
        # The fast path: `float` can nearly always parse every cell.
        if not ambiguous or (mark and {".": ",", ",": "."}[mark] not in text):
            with contextlib.suppress(ValueError, TypeError, OverflowError):
                numbers = column.floats()
        if numbers is None:
            numbers = self._parse_cells(column, lambda cell: parse_number(cell, mark))
        self.refuse(~np.isfinite(numbers), column, "is not a finite number")
        return numbers

    def probabilities(self, role: str) -> Array:
        numbers = self.numbers(role)
        self.refuse(numbers < MIN_PROBABILITY, role, "is negative, and so is not a probability")
        return np.maximum(numbers, 0.0)

    def rewards(self, rows: Array) -> Array:
        """The reward column, or else the cost column negated. `rows` must not be empty there."""
        role = "reward" if "reward" in self else "cost"
        self.refuse(rows & ~self.filled(role), role, "is empty. Write 0 if there is no reward")
        return 0.0 - self.numbers(role) if role == "cost" else self.numbers(role)

    def _parse_cells(self, column: Column, parse: Callable[[Any], float]) -> Array:
        values = np.zeros(len(column.cells))
        for code, cell in enumerate(column.cells):
            try:
                values[code] = 0.0 if cell is BLANK else parse(cell)
            except ValueError as error:
                self.refuse(column.codes == code, column, str(error))
        return values[column.codes]
