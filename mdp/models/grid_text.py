"""Splitting a grid typed as text, a map or a policy of arrows, into rows of cells."""

import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mdp._utils.delimited import split_line


@dataclass(frozen=True)
class TextRow:
    """The cells of one line. `line` counts from 1, as editors do."""

    line: int
    cells: list[str]


def numbered_lines(text: str, separators: str = "\t;,") -> tuple[list[tuple[int, str]], str]:
    """Return the numbered lines that are not empty, dedented, and the separator that they use.

    The separator is the first of `separators` that most lines have, or "" if there is none.
    """
    lines = textwrap.dedent("\n".join(text.lstrip("\ufeff").splitlines())).split("\n")
    lines = ["" if line.lstrip().startswith("```") else line for line in lines]  # From Markdown.
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    for separator in separators:
        # A tab at the end of a line is invisible, so it is no evidence.
        if 2 * sum(separator in line.rstrip() for _, line in filled) > len(filled):
            return [(number, line) for number, line in enumerate(lines, 1) if line], separator
    return [(number, line.rstrip()) for number, line in filled], ""


def split_rows(lines: Iterable[tuple[int, str]], separator: str, *, packed: bool) -> list[TextRow]:
    """Split each line at `separator` or else at spaces or, if `packed`, at every character."""
    if separator:
        return [TextRow(number, split_line(line, separator)) for number, line in lines]
    return [TextRow(number, list(line) if packed else line.split()) for number, line in lines]


def without_margins(rows: list[TextRow]) -> list[TextRow]:
    """Drop the empty rows, and the empty columns at either side, that spreadsheets leave."""
    rows = [row for row in rows if any(row.cells)]
    left = min((_leading_blanks(row.cells) for row in rows), default=0)
    right = max((len(row.cells) - _leading_blanks(reversed(row.cells)) for row in rows), default=0)
    return [TextRow(row.line, row.cells[left:right]) for row in rows]


def _leading_blanks(cells: Iterable[str]) -> int:
    return next(position for position, cell in enumerate(cells) if cell)


def without_title(rows: list[TextRow], is_cell: Callable[[str], bool]) -> list[TextRow]:
    """Drop leading lines of prose, which have another width and mostly hold no valid cells.

    A first row with a typo meets neither test, so it is kept and the typo is reported.
    """
    width = sum(map(bool, rows[-1].cells)) if rows else 0
    for position, row in enumerate(rows[:-1]):
        cells = [cell for cell in row.cells if cell.strip()]
        prose = "".join(cell for cell in cells if not is_cell(cell))
        is_title = len(prose) > 2 and 2 * len(prose) > len("".join(cells)) and len(cells) != width
        if not is_title and (cells or position == 0):
            return rows[position:]
    return rows[-1:]


def describe_cell(rows: list[TextRow], row: int, column: int | None = None) -> str:
    """Describe a row or cell for an error message, by its label and by its line of the text."""
    cell = f"row {row}" if column is None else f"row {row}, column {column}"
    return f"{cell} (counting from 0; line {rows[row].line} of the text)"
