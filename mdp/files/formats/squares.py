"""Finding a table of numbers among rows of cells, and being sure that it is a matrix."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from mdp.columns import count_roles
from mdp.errors import FileError
from mdp.files.formats.headings import matched
from mdp.grids.legend import Legend
from mdp.outcomes import Array
from mdp.tables.cells import PADDING, parse_number
from mdp.tables.rows import MAX_TITLE_LINES, NumberedRows, is_setting

MAX_MATRIX_CELLS = 25_000_000

Row = tuple[int, list[Any]]

_NEAR = 0.05  # Sums this near to 1 show what was meant, even where they are then refused.
_TOTALS = ("sum", "total", "totals", "check", "row sum", "row total")


@dataclass(frozen=True)
class Block:
    """Rows of numbers, perhaps with labels above and at the left. `where` is "path, line"."""

    where: str
    titles: list[Row]
    rows: list[Row]
    header: list[Any] | None = None
    side: list[Any] | None = None
    corner: Any = ""

    def numbers(self, mark: str | None = ",") -> Array:
        """The cells as an array, in which an empty one is 0."""
        table = np.zeros((len(self.rows), max(len(cells) for _, cells in self.rows)))
        for row, (line, cells) in zip(table, self.rows, strict=True):
            for column, cell in enumerate(cells):
                try:
                    row[column] = _number(cell, mark)
                except ValueError as error:
                    raise FileError(f"{self.where} {line}: {str(cell)!r:.60} {error}.") from None
        return table

    def labelled(self, header: list[Any] | None, *, side: bool) -> "Block":
        """This block with a header, and with its first column as labels if `side`."""
        if not side:
            return replace(self, header=header)
        rows = [(line, cells[1:]) for line, cells in self.rows]
        block = replace(self, rows=rows, side=[cells[0] for _, cells in self.rows])
        if header is None or len(header) <= len(rows[0][1]):  # R writes no corner.
            return replace(block, header=header)
        return replace(block, header=header[1:], corner=header[0])


def text_rows(text: str) -> Iterator[NumberedRows]:
    """The rows of a text, for each separator that it may have."""
    sample = text[:100_000] + text[-100_000:]
    for separator in [mark for mark in "\t;|," if mark in sample] + [" "]:
        yield _split(text, separator)


def gather(rows: NumberedRows, where: str, *, square: bool = True) -> tuple[Block, bool] | None:
    """The rows of numbers, under any titles; and whether nothing empty was trimmed from them."""
    titles: list[Row] = []
    body: list[Row] = []
    width = seen = last = 0
    for last, given in rows:
        cells = [x.strip(PADDING) if isinstance(x, str) else x for x in given]
        if (seen := seen + len(cells)) > 2 * MAX_MATRIX_CELLS:
            return None
        if _is_comment(cells):
            if not body:  # It may be a setting, or the header as `numpy.savetxt` writes it.
                titles.append((last, cells[1:] if cells[0] == "#" else [cells[0][2:], *cells[1:]]))
        elif any(cell != "" for cell in cells):
            (body if body or _has_numbers(cells) else titles).append((last, cells))
            width = max(width, len(cells))
        if len(titles) > MAX_TITLE_LINES or (square and len(body) > width + MAX_TITLE_LINES):
            return None
    if not body:
        return None
    heads = [titles.pop()] if titles and _may_head(titles[-1][1]) else []
    while len(body) > 1 and _is_note(body[-1][1], (heads or body)[0][1]):
        titles.append(body.pop())
    left, right = _extent(body)
    whole = width == len(body) == last
    if heads and len(body) in (_extent(heads)[1] - left, _extent(heads)[1] - left - 1):
        right = max(right, _extent(heads)[1])  # Its last column may be empty.
    elif whole:
        left, right = 0, width
    padded = [(line, (cells + [""] * right)[left:right]) for line, cells in body]
    header = heads[0][1][left : _extent(heads)[1]] if heads else None
    return _labels_first(Block(where, titles + heads, padded, header)), whole


def find_matrix(rows: NumberedRows, where: str) -> Block | None:
    """The square table in these rows, unless they could be a map or are not square."""
    if (gathered := gather(rows, where)) is None:
        return None
    block, whole = gathered
    readings = [x for x in map(_without_totals, readings_of(block)) if _is_square(x)]
    for x in readings:
        if x.header and x.side and matched(x.side, x.header, sure=True):
            # A symmetric matrix's first row and column match as labels would.
            is_symmetric = _is_square(block) and (x.corner != "" or _has_gaps(x))
            if not (is_symmetric and _share_summing_to_one(readings[-1], whole) > 1 - _NEAR):
                return x
    if any("." in cells for _, cells in block.titles[-1:] + block.rows):
        return None
    shares = [_share_summing_to_one(x, whole) for x in readings]
    if max(shares, default=0) > (1 - _NEAR if _is_drawn(block) else 0.5):
        return readings[shares.index(max(shares))]
    # Nothing but numbers is no map, which needs a floor. Its sums will be refused.
    for x in readings:
        is_plain = x.side is None and x.header == block.header and not _is_drawn(block)
        if is_plain and count_roles(x.header or []) < 2 and not _has_gaps(x):
            slips = sum(not _is_number(cell) for cell in _cells(x))
            return x if slips <= (len(x.rows) > 2) else None
    return None


def readings_of(block: Block) -> list[Block]:
    """The ways to take a header and a column of labels from a block, the fullest first."""
    bare, found = replace(block, header=None), []
    heads = [(block.header, bare)] if block.header else []
    if len(block.rows) > 1:
        first = block.rows[0][1]
        first = first[:-1] if first[-1] == "" else first
        heads.append((first, replace(bare, rows=block.rows[1:])))
    for header, rest in [*heads, (None, bare)]:
        found += [rest.labelled(header, side=side) for side in (True, False)]
    return [x for x in found if _are_labels(x.header) and _are_labels(x.side) and x.rows[0][1]]


def oblong_shape(rows: NumberedRows, where: str) -> tuple[int, int] | None:
    """The shape of a labelled table of numbers that is no map, whether it is square or not."""
    block, _ = gather(islice(rows, 10_000), where, square=False) or (None, None)
    if block is None or _is_drawn(block):
        return None
    for x in readings_of(block):
        cells = list(_cells(x))
        fits = x.header and x.side and len(x.header) == len(x.rows[0][1]) and len(cells) > 3
        if fits and all(map(_is_number, cells)) and ((numbers := x.numbers()) % 1 != 0).any():
            return numbers.shape if block.header or np.abs(numbers).max() <= 1 else None
    return None


def _split(text: str, separator: str) -> NumberedRows:
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    tidy = (" ".join(line.split()) for line in lines) if separator == " " else lines
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # An enormous cell, which no matrix has.
        for cells in reader:
            if separator != "|" or "".join(cells).strip("-: "):  # Markdown rules off the header.
                yield reader.line_num, cells


def _number(cell: Any, mark: str | None) -> float:
    try:
        return float(cell) if cell != "" else 0.0
    except (TypeError, ValueError, OverflowError):
        return parse_number(cell, mark)


def _is_number(cell: Any) -> bool:
    try:
        _number(cell, ",")
    except ValueError:
        return False
    return cell != ""


def _has_numbers(cells: list[Any]) -> bool:
    """Whether most cells are numbers, leaving aside one label."""
    filled = list(islice((cell for cell in cells if cell != ""), 50))
    if is_setting(filled):
        return False
    rest = filled[:-1] if filled[2:] and _is_number(filled[0]) else filled[1:] or filled
    return 2 * sum(map(_is_number, rest)) > len(rest)


def _labels_first(block: Block) -> Block:
    """A block without its columns of remarks, and with its column of names at the left."""
    columns = list(zip(*(cells for _, cells in block.rows), strict=True))
    words = [
        at for at, cells in enumerate(columns) if any(cells) and not any(map(_is_number, cells))
    ]
    if block.header is None or words in ([], [0]) or len(words) == len(columns) or _is_drawn(block):
        return block
    kept = [at for at in words if _are_labels([*columns[at]])][:1]
    kept += [at for at in range(len(columns)) if at not in words]
    header = block.header + [""] * len(columns)
    rows = [(line, [cells[at] for at in kept]) for line, cells in block.rows]
    return replace(block, header=[header[at] for at in kept], rows=rows)


def _may_head(cells: list[Any]) -> bool:
    return sum(cell != "" for cell in cells) > 1 - (cells[0] == "") and not is_setting(cells)


def _is_comment(cells: list[Any]) -> bool:
    """Whether a row begins with a # that is no map's wall."""
    first, rest = str(cells[0]) if cells else "", cells[1:]
    return first.startswith("# ") or (first == "#" and any(rest) and not {"", ".", "#"} & {*rest})


def _is_note(cells: list[Any], header: list[Any]) -> bool:
    """Whether a last row is prose or a setting, rather than a state's with nothing in it."""
    filled = [cell for cell in cells if cell != ""]
    return is_setting(filled) or not (any(map(_is_number, filled)) or filled[0] in header)


def _extent(rows: Iterable[Row]) -> tuple[int, int]:
    spans = [[i for i, cell in enumerate(cells) if cell != ""] for _, cells in rows]
    return min(span[0] for span in spans), max(span[-1] for span in spans) + 1


def _are_labels(cells: list[Any] | None) -> bool:
    return cells is None or len({*cells} - {""}) == len(cells)


def _without_totals(block: Block) -> Block:
    if block.header and str(block.header[-1]).casefold() in _TOTALS and not _is_square(block):
        rows = [(line, cells[: len(block.header) - 1]) for line, cells in block.rows]
        block = replace(block, header=block.header[:-1], rows=rows)
    if block.side and str(block.side[-1]).casefold() in _TOTALS and not _is_square(block):
        block = replace(block, side=block.side[:-1], rows=block.rows[:-1])
    return block


def _is_square(block: Block) -> bool:
    size = len(block.rows)
    return size > 1 and size == len(block.rows[0][1]) == len(block.header or block.rows)


def _cells(block: Block) -> Iterator[Any]:
    return (cell for _, cells in block.rows for cell in cells)


def _has_gaps(block: Block) -> bool:
    return "" in _cells(block)


def _is_drawn(block: Block) -> bool:
    """Whether what is not a number is only ever one of a map's symbols, such as "." or "S"."""
    cells = {*_cells(block), *(cell for _, row in block.titles[-1:] for cell in row)}
    words = {cell for cell in cells if cell != "" and not _is_number(cell)}
    floor = {".", "F", "f", "S", "s"}
    symbols = {word for word in words if Legend().get(str(word), numbers=False)}
    return bool(words) and (words == symbols or "." in words or len(symbols & floor) > 1)


def _share_summing_to_one(block: Block, whole: bool) -> float:
    """The share of the rows, or of the columns if that is more, that are distributions."""
    try:
        numbers = block.numbers()
    except FileError:
        return 0.0
    if not ((numbers >= -_NEAR) & (numbers <= 1 + _NEAR)).all():
        return 0.0
    is_bare = block.header is None and block.side is None
    if _has_gaps(block) and not (numbers % 1).any() and not (is_bare and whole):
        return 0.0  # A few exits worth 1, on a floor of empty cells.
    return max(float((np.abs(numbers.sum(axis) - 1) < _NEAR).mean()) for axis in (1, 0))
