"""Splitting delimited text into cells, for tables, matrices and gridworld maps alike.

Cells are quoted as in RFC 4180, and spaces after a separator are skipped.
"""

import csv
import io
from collections.abc import Iterable, Iterator


class SplitError(ValueError):
    """A row has a stray quotation mark, or a cell longer than `csv.field_size_limit()`."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def text_lines(text: str) -> Iterator[str]:
    """Iterate over the lines of `text`, with their endings."""
    # StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")


def split_lines(
    lines: Iterable[str], separator: str, *, first_line: int = 1, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each row, with the number of the line on which the row starts.

    The rule under the header of a Markdown table is skipped.

    Args:
        strict: Raise SplitError for a stray quotation mark, which is otherwise read as text.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            if separator != "|" or "".join(cells).strip("-: "):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise SplitError(line, str(error)) from error


def split_line(line: str, separator: str) -> list[str]:
    """The cells of one line, without the white space around them."""
    try:
        _, cells = next(split_lines([line], separator), (1, []))
    except SplitError:  # A very long cell, which the caller can report with its position.
        cells = line.split(separator)
    return [cell.strip() for cell in cells]
