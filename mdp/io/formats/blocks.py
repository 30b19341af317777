"""Finding a block of numbers among rows of cells, with its titles, header and notes."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.grid_maps import Legend
from mdp.errors import FileError
from mdp.io.tables.cells import PADDING, parse_number
from mdp.io.tables.rows import MAX_TITLE_LINES, NumberedRows, is_setting

MAX_MATRIX_STATES = 7_000

Row = tuple[int, list[Any]]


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
                    row[column] = as_number(cell, mark)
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


def text_rows(text: str) -> Iterator[tuple[str, NumberedRows]]:
    """Each separator that a text may have, with the rows that it gives."""
    sample = text[:100_000] + text[-100_000:]
    for separator in [mark for mark in "\t;|," if mark in sample] + [" "]:
        yield separator, _split(text, separator)


def gather(rows: NumberedRows, where: str, *, square: bool = True) -> tuple[Block, bool] | None:
    """The rows of numbers, under any titles; and whether nothing empty was trimmed from them."""
    titles: list[Row] = []
    body: list[Row] = []
    width = seen = last = 0
    for last, given in rows:
        cells = [x.strip(PADDING) if isinstance(x, str) else x for x in given]
        if (seen := seen + len(cells)) > (MAX_MATRIX_STATES + MAX_TITLE_LINES) ** 2:
            return None
        if len(cells) > MAX_MATRIX_STATES + 1 and cells[-1] != "" and _has_numbers(cells):
            raise FileError(
                f"{where} {last}: a row has {len(cells):,} cells. The limit for a matrix is "
                f"{MAX_MATRIX_STATES:,} states: write a larger one as a transition table."
            )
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


def is_number(cell: Any) -> bool:
    try:
        as_number(cell, ",")
    except ValueError:
        return False
    return cell != ""


def are_labels(cells: list[Any] | None) -> bool:
    return cells is None or len({*cells} - {""}) == len(cells)


def cells_of(block: Block) -> Iterator[Any]:
    return (cell for _, cells in block.rows for cell in cells)


def is_drawn(block: Block) -> bool:
    """Whether what is not a number is only ever one of a map's symbols, such as "." or "S"."""
    cells = {*cells_of(block), *(cell for _, row in block.titles[-1:] for cell in row)}
    words = {cell for cell in cells if cell != "" and not is_number(cell)}
    floor = {".", "F", "f", "S", "s"}
    symbols = {word for word in words if Legend().get(str(word), numbers=False)}
    return bool(words) and (words == symbols or "." in words or len(symbols & floor) > 1)


def _split(text: str, separator: str) -> NumberedRows:
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    tidy = (" ".join(line.split()) for line in lines) if separator == " " else lines
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # An enormous cell, which no matrix has.
        for cells in reader:
            if separator != "|" or "".join(cells).strip("-: "):  # Markdown rules off the header.
                yield reader.line_num, cells


def as_number(cell: Any, mark: str | None) -> float:
    try:
        return float(cell) if cell != "" else 0.0
    except (TypeError, ValueError, OverflowError):
        return parse_number(cell, mark)


def _has_numbers(cells: list[Any]) -> bool:
    """Whether most cells are numbers, leaving aside one label."""
    filled = list(islice((cell for cell in cells if cell != ""), 50))
    if is_setting(filled):
        return False
    rest = filled[:-1] if filled[2:] and is_number(filled[0]) else filled[1:] or filled
    return 2 * sum(map(is_number, rest)) > len(rest)


def _labels_first(block: Block) -> Block:
    """A block without its columns of remarks, and with its column of names at the left."""
    columns = list(zip(*(cells for _, cells in block.rows), strict=True))
    words = [
        at for at, cells in enumerate(columns) if any(cells) and not any(map(is_number, cells))
    ]
    if block.header is None or words in ([], [0]) or len(words) == len(columns) or is_drawn(block):
        return block
    kept = [at for at in words if are_labels([*columns[at]])][:1]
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
    is_row = filled[0] in header or "." in filled or any(map(is_number, filled))
    return is_setting(filled) or not is_row


def _extent(rows: Iterable[Row]) -> tuple[int, int]:
    spans = [[i for i, cell in enumerate(cells) if cell != ""] for _, cells in rows]
    return min(span[0] for span in spans), max(span[-1] for span in spans) + 1
