"""Finding a square matrix among rows of cells, with its row and column labels.

`find_block` separates the rows of numbers from titles, comments and notes. The block's first row
and first column may be labels or data, so `interpretations` lists each possibility, and
`find_matrix` chooses one by matching labels and by sums. A gridworld map with rewards is also a
block of numbers, and must not be taken for a matrix.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.delimited import SplitError, split_lines, text_lines
from mdp.builders.grid_maps import Legend
from mdp.errors import FileError
from mdp.io.formats.headings import match_headings, missing_headings
from mdp.io.tables.cells import PADDING, parse_number
from mdp.io.tables.settings import is_setting
from mdp.io.tables.table import NumberedRow, NumberedRows
from mdp.io.tables.text import MAX_TITLE_LINES
from mdp.models.column_roles import count_roles

MAX_MATRIX_STATES = 7_000

_SUM_TOLERANCE = 0.05  # Sums this close to 1 identify a matrix, even if it is then refused.
_TOTALS = ("sum", "total", "totals", "all", "check", "row sum", "row total")
# Headings of a further row or column, which must not be taken for a state that lacks the other.
_NOT_A_STATE = re.compile(
    r"(?i)(?<![a-z])(sum|total|all|mean|average|reward|cost|value|initial|distribution|stationary)"
    r"s?(?![a-z])"
)


@dataclass(frozen=True)
class CellBlock:
    """Rows of numbers, with the labels of their columns and rows if they have any.

    Attributes:
        location: What precedes a row's number in a message, such as "model.csv, line".
        titles: The rows around the block, which may hold settings.
        corner: The cell above the row labels.
        fills_text: The cells form a square, with nothing around it and no empty line.
    """

    location: str
    titles: list[NumberedRow]
    rows: list[NumberedRow]
    header: list[Any] | None = None
    row_labels: list[Any] | None = None
    corner: Any = ""
    fills_text: bool = False

    @property
    def labels(self) -> list[Any]:
        """The labels of the columns, and then those of the rows."""
        return [*(self.header or []), *(self.row_labels or [])]

    @property
    def cells(self) -> Iterator[Any]:
        return chain.from_iterable(cells for _, cells in self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0][1])

    @property
    def is_square(self) -> bool:
        return 1 < len(self.rows) == self.shape[1] == len(self.header or self.rows)

    @cached_property
    def probabilities(self) -> Array:
        """The block's numbers, or a single 0 if they cannot all be probabilities."""
        with suppress(FileError):
            numbers = self.numbers()
            if ((numbers >= -_SUM_TOLERANCE) & (numbers <= 1 + _SUM_TOLERANCE)).all():
                return numbers
        return np.zeros((1, 1))

    @property
    def share(self) -> float:
        """The share of the rows, or of the columns if that is more, that sum to 1."""
        errors = (np.abs(self.probabilities.sum(axis) - 1) for axis in (1, 0))
        return max(float((error < _SUM_TOLERANCE).mean()) for error in errors)

    def numbers(self, mark: str | None = ",") -> Array:
        """The cells as an array, in which an empty one is 0."""
        table = np.zeros((len(self.rows), max(len(cells) for _, cells in self.rows)))
        for row, (line, cells) in zip(table, self.rows, strict=True):
            values = dict.fromkeys(cells, 0.0)  # Most rows repeat a few cells, above all 0.
            for cell in values:
                try:
                    values[cell] = _as_number(cell, mark)
                except ValueError as error:
                    raise FileError(f"{self.location} {line}: {str(cell)!r:.60} {error}.") from None
            row[: len(cells)] = np.fromiter(map(values.__getitem__, cells), float, len(cells))
        return table

    def labelled(self, header: list[Any] | None, *, row_labels: bool) -> "CellBlock":
        """This block with a header and, if `row_labels`, its first column taken as labels."""
        if not row_labels:
            return replace(self, header=header)
        rows = [(line, cells[1:]) for line, cells in self.rows]
        block = replace(self, rows=rows, row_labels=[cells[0] for _, cells in self.rows])
        if header is None or len(header) <= len(rows[0][1]):  # R writes no corner cell.
            return replace(block, header=header)
        return replace(block, header=header[1:], corner=header[0])


def candidate_splits(text: str) -> Iterator[tuple[str, NumberedRows]]:
    """Each separator that a text may have, with the rows that it gives."""
    sample = text[:100_000] + text[-100_000:]
    for separator in [mark for mark in "\t;|," if mark in sample] + [" "]:
        yield separator, _split(text, separator)


def find_block(rows: NumberedRows, location: str, *, square: bool = True) -> CellBlock | None:
    """The block of numbers in these rows.

    If a `square` is expected, the search stops once there are too many rows for one.
    """
    titles: list[NumberedRow] = []
    body: list[NumberedRow] = []
    width = n_cells = last_line = 0
    for last_line, given in rows:
        # Equal cells share one object, which saves most of the memory of a large matrix.
        stripped = {x: x.strip(PADDING) if isinstance(x, str) else x for x in set(given)}
        cells = list(map(stripped.__getitem__, given))
        if (n_cells := n_cells + len(cells)) > (MAX_MATRIX_STATES + MAX_TITLE_LINES) ** 2:
            return None
        has_label = not (body and cells and cells[0] == body[-1][1][0])
        if len(cells) - has_label > MAX_MATRIX_STATES and cells[-1] != "" and _has_numbers(cells):
            raise FileError(
                f"{location} {last_line}: a row has {len(cells):,} cells. The limit for a matrix "
                f"is {MAX_MATRIX_STATES:,} states: write a larger one as a transition table."
            )
        if _is_comment(cells):
            if not body:  # It may be a setting, or the header as `numpy.savetxt` writes it.
                uncommented = cells[1:] if cells[0] == "#" else [cells[0][2:], *cells[1:]]
                titles.append((last_line, uncommented))
        elif any(cell != "" for cell in cells):
            is_row = body or _has_numbers(cells) or (titles and _is_row_of(cells, titles[-1][1]))
            (body if is_row else titles).append((last_line, cells))
            width = max(width, len(cells))
        if len(titles) > MAX_TITLE_LINES or (square and len(body) > width + MAX_TITLE_LINES):
            return None
    if not body:
        return None
    # A header such as "start,end" also has the form of a setting.
    names_rows = bool(titles) and {*titles[-1][1]} - {""} == {cells[0] for _, cells in body}
    headers = [titles.pop()] if titles and (names_rows or _may_be_header(titles[-1][1])) else []
    while len(body) > 1 and _is_note(body[-1][1], (headers or body)[0][1]):
        titles.append(body.pop())
    left, right = _extent(body)
    fills_text = width == len(body) == last_line
    if headers and len(body) in (_extent(headers)[1] - left, _extent(headers)[1] - left - 1):
        right = max(right, _extent(headers)[1])  # Its last column may be empty.
    elif fills_text:
        left, right = 0, width
    for _, cells in body:
        cells += [""] * (right - len(cells))
        del cells[right:], cells[:left]
    header = headers[0][1][left : _extent(headers)[1]] if headers else None
    return _labels_first(CellBlock(location, titles + headers, body, header, fills_text=fills_text))


def find_matrix(rows: NumberedRows, location: str) -> CellBlock | None:
    """The square table in these rows, unless they could be a map or are not square."""
    block = find_block(rows, location)
    if block is None or any("." in cells for _, cells in block.titles[-1:] + block.rows):
        return None
    candidates = [_completed(_without_totals(x)) for x in interpretations(block)]
    squares, nearly_all = [x for x in candidates if x.is_square], 1 - _SUM_TOLERANCE

    # The best evidence is that the rows and the columns have the same labels.
    for square in filter(_has_matching_labels, squares):
        # The first row and column of a symmetric matrix match too, though they are data.
        may_be_data = block.is_square and (square.corner != "" or "" in square.cells)
        if not (may_be_data and _matrix_score(squares[-1]) > nearly_all):
            return square

    # The next best is that the rows or the columns sum to 1. A probability is not a label.
    squares = [x for x in squares if not any(map(_is_fraction, x.labels))]
    best, is_map = max(squares, key=_matrix_score, default=None), _looks_like_map(block)
    if best and _matrix_score(best) > (nearly_all if is_map else 0.5):
        return best

    # A map needs floor cells, so a block of only numbers is a matrix, whose sums will be refused.
    for square in squares:
        is_plain = square.row_labels is None and square.header == block.header and not is_map
        if is_plain and count_roles(square.header or []) < 2 and "" not in square.cells:
            typos = sum(not _is_number(cell) for cell in square.cells)
            return square if typos <= (1 if len(square.rows) > 2 else 0) else None
    return None


def _matrix_score(block: CellBlock) -> float:
    """The block's `share`; but 0 or 1 for whole numbers among empty cells, as a map may have."""
    if "" in block.cells and not (block.probabilities % 1).any():
        return float(block.share == 1 and block.fills_text and not block.labels)
    return block.share


def is_surely_matrix(block: CellBlock, *, split_at_spaces: bool) -> bool:
    """Whether a square block is a matrix, although its empty cells could be floor of a map.

    Args:
        split_at_spaces: The block was split at white space, and so has lost those cells.
    """
    labels = block.labels
    if any(str(cell).startswith("+") for cell in (*labels, *block.cells)):
        return False
    if split_at_spaces:
        return "" not in block.cells and block.share == 1
    has_negative_labels = any(_is_number(label) and _as_number(label, ",") < 0 for label in labels)
    if block.header and block.row_labels and block.corner == "" and not has_negative_labels:
        return any(block.cells)
    return block.share == 1 or (block.share > 0.5 and bool((block.probabilities % 1).any()))


def interpretations(block: CellBlock) -> list[CellBlock]:
    """Each way to take a header and row labels from a block, those with the most labels first."""
    headless, found = replace(block, header=None), []
    headers = [(block.header, headless)] if block.header else []
    if len(block.rows) > 1:
        first = block.rows[0][1]
        first = first[:-1] if first[-1] == "" else first
        if _are_labels(first[1:]):
            headers.append((first, replace(headless, rows=block.rows[1:])))
    for header, rest in [*headers, (None, headless)]:
        if _are_labels([cells[0] for _, cells in rest.rows]):
            found.append(rest.labelled(header, row_labels=True))
        found.append(rest.labelled(header, row_labels=False))
    return [x for x in found if _are_labels(x.header) and x.rows[0][1]]


def is_labelled_table(rows: NumberedRows, location: str) -> bool:
    """Whether rows are a table of numbers with labels on both sides, square or not."""
    block = find_block(islice(rows, 10_000), location, square=False)
    if block is None or _looks_like_map(block) or _has_map_symbols(block):
        return False
    for candidate in interpretations(block):
        cells, header = list(candidate.cells), candidate.header or []
        is_labelled = candidate.row_labels and len(header) == candidate.shape[1]
        if is_labelled and len(cells) > 3 and all(map(_is_number, cells)):
            return bool(block.header or candidate.corner == "")
    return False


def _is_number(cell: Any) -> bool:
    try:
        _as_number(cell, ",")
    except ValueError:
        return False
    return cell != ""


def _are_labels(cells: list[Any] | None) -> bool:
    return cells is None or len({*cells} - {""}) == len(cells)


def _looks_like_map(block: CellBlock) -> bool:
    """Whether the cells that are not numbers are symbols of a map, such as "." or "S"."""
    cells = {*block.cells, *(cell for _, row in block.titles[-1:] for cell in row)}
    words = {cell for cell in cells if cell != "" and not _is_number(cell)}
    floor = {".", "F", "f", "S", "s"}
    symbols = {word for word in words if Legend().get(str(word), numbers=False)}
    return bool(words) and (words == symbols or "." in words or len(symbols & floor) > 1)


def _split(text: str, separator: str) -> NumberedRows:
    lines = text_lines(text)
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    with suppress(SplitError):  # A very long cell, which no matrix has.
        yield from split_lines(lines, separator)


def _as_number(cell: Any, mark: str | None) -> float:
    try:
        return float(cell) if cell != "" else 0.0
    except (TypeError, ValueError, OverflowError):
        return parse_number(cell, mark)


def _has_numbers(cells: list[Any]) -> bool:
    """Whether most cells are numbers, leaving aside one label."""
    filled = list(islice((cell for cell in cells if cell != ""), 50))
    if is_setting(filled):
        return False
    rest = filled[:-1] if filled[2:] and _is_number(filled[0]) else filled[1:] or filled
    return 2 * sum(map(_is_number, rest)) > len(rest)


def _is_row_of(cells: list[Any], header: list[Any]) -> bool:
    """Whether a row is a state's by its label, though cells such as #DIV/0! are not numbers."""
    is_labelled = cells[0] != "" and cells[0] in header[1:] and len(cells) == len(header)
    return is_labelled and any(map(_is_number, cells[1:])) and not is_setting(cells)


def _labels_first(block: CellBlock) -> CellBlock:
    """The block without columns of remarks, and with its column of labels moved to the left."""
    if block.header is None:
        return block
    width = block.shape[1]

    def column(position: int) -> Iterator[Any]:
        return (cells[position] for _, cells in block.rows)

    text = [i for i in range(width) if any(column(i)) and not any(map(_is_number, column(i)))]
    if text in ([], [0]) or len(text) == width or _looks_like_map(block):
        return block
    kept = [i for i in text if _are_labels([*column(i)])][:1]
    kept += [i for i in range(width) if i not in text]
    header = block.header + [""] * width
    rows = [(line, [cells[position] for position in kept]) for line, cells in block.rows]
    return replace(block, header=[header[position] for position in kept], rows=rows)


def _may_be_header(cells: list[Any]) -> bool:
    return sum(cell != "" for cell in cells) > 1 - (cells[0] == "") and not is_setting(cells)


def _is_comment(cells: list[Any]) -> bool:
    """Whether a row begins with a # that is not a wall of a map."""
    first, rest = str(cells[0]) if cells else "", cells[1:]
    return first.startswith("# ") or (first == "#" and any(rest) and not {"", ".", "#"} & {*rest})


def _is_note(cells: list[Any], header: list[Any]) -> bool:
    """Whether a last row is a note or a setting, rather than a state's empty row."""
    filled = [cell for cell in cells if cell != ""]
    is_row = filled[0] in header or "." in filled or any(map(_is_number, filled))
    return is_setting(filled) or not is_row


def _extent(rows: Iterable[NumberedRow]) -> tuple[int, int]:
    """The first column that has a value in any of these rows, and the one after the last."""
    left, right = [], []
    for _, cells in rows:
        left.append(next(i for i, cell in enumerate(cells) if cell != ""))
        right.append(next(i for i in range(len(cells), 0, -1) if cells[i - 1] != ""))
    return min(left), max(right)


def _has_matching_labels(block: CellBlock) -> bool:
    if not (block.header and block.row_labels) or _has_map_symbols(block):
        return False
    return match_headings(block.row_labels, block.header, by_label_only=True) is not None


def _completed(block: CellBlock) -> CellBlock:
    """A labelled block with zeros for the rows and columns that it lacks, as a crosstab may.

    A state that nothing enters has no column there, and one that nothing leaves has no row. An
    added row has the line number 0.
    """
    header, labels = block.header, block.row_labels
    if not (header and labels and len(labels) > 1 and len(header) == block.shape[1]):
        return block
    has_terminal = any(is_setting(x) and "terminal" in str(x).casefold() for _, x in block.titles)
    no_column, no_row = missing_headings(labels, header, block.corner, has_terminal=has_terminal)
    if not (no_column or no_row) or block.share <= 0.5:
        return block
    if any(_NOT_A_STATE.search(str(label)) for label in (*no_column, *no_row)):
        return block
    rows = [(line, cells + [0] * len(no_column)) for line, cells in block.rows]
    rows += [(0, [0] * len(rows[0][1])) for _ in no_row]
    return replace(block, rows=rows, header=header + no_column, row_labels=labels + no_row)


def _without_totals(block: CellBlock) -> CellBlock:
    if block.header and str(block.header[-1]).casefold() in _TOTALS and not block.is_square:
        rows = [(line, cells[: len(block.header) - 1]) for line, cells in block.rows]
        block = replace(block, header=block.header[:-1], rows=rows)
    labels = block.row_labels
    if labels and str(labels[-1]).casefold() in _TOTALS and not block.is_square:
        block = replace(block, row_labels=labels[:-1], rows=block.rows[:-1])
    return block


def _is_fraction(cell: Any) -> bool:
    return _is_number(cell) and 0 < _as_number(cell, ",") < 1


def _has_map_symbols(block: CellBlock) -> bool:
    """Whether a map's symbols stand among the numbers, whatever stands above them."""
    return _looks_like_map(replace(block, titles=[]))
