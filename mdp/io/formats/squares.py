"""Being sure that a block of numbers is a matrix, and which of its cells are labels."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import FileError
from mdp.io.formats.blocks import (
    Block,
    are_labels,
    as_number,
    cells_of,
    gather,
    is_drawn,
    is_number,
)
from mdp.io.formats.headings import matched
from mdp.io.tables.rows import NumberedRows
from mdp.models.column_roles import count_roles

_NEAR = 0.05  # Sums this near to 1 show what was meant, even where they are then refused.
_TOTALS = ("sum", "total", "totals", "check", "row sum", "row total")


def find_matrix(rows: NumberedRows, where: str) -> Block | None:
    """The square table in these rows, unless they could be a map or are not square."""
    if (gathered := gather(rows, where)) is None:
        return None
    block, whole = gathered
    if any("." in cells for _, cells in block.titles[-1:] + block.rows):
        return None
    readings = [x for x in map(_without_totals, readings_of(block)) if _is_square(x)]
    for x in readings:
        if x.header and x.side and matched(x.side, x.header, sure=True) and not _has_symbols(x):
            # A symmetric matrix's first row and column match as labels would.
            is_symmetric = _is_square(block) and (x.corner != "" or _has_gaps(x))
            if not (is_symmetric and _share_summing_to_one(readings[-1], whole) > 1 - _NEAR):
                return x
    readings = [x for x in readings if not any(map(_is_chance, (x.header or []) + (x.side or [])))]
    shares = [_share_summing_to_one(x, whole) for x in readings]
    if max(shares, default=0) > (1 - _NEAR if is_drawn(block) else 0.5):
        return readings[shares.index(max(shares))]
    # Nothing but numbers is no map, which needs a floor. Its sums will be refused.
    for x in readings:
        is_plain = x.side is None and x.header == block.header and not is_drawn(block)
        if is_plain and count_roles(x.header or []) < 2 and not _has_gaps(x):
            slips = sum(not is_number(cell) for cell in cells_of(x))
            return x if slips <= (len(x.rows) > 2) else None
    return None


def outweighs_a_map(block: Block, *, closed_up: bool) -> bool:
    """Whether a square is surely a matrix, though its text's empty cells could be a map's floor.

    Args:
        closed_up: It was split at white space, and so has lost those cells.
    """
    labels = [*(block.header or []), *(block.side or [])]
    if any(str(cell).startswith("+") for cell in (*labels, *cells_of(block))):
        return False
    if closed_up:
        return not _has_gaps(block) and _share_of_distributions(_chances(block)) == 1
    has_losses = any(is_number(label) and as_number(label, ",") < 0 for label in labels)
    if block.header and block.side and block.corner == "" and not has_losses:
        return any(cells_of(block))
    share = _share_of_distributions(numbers := _chances(block))
    return share == 1 or (share > 0.5 and bool((numbers % 1).any()))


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
    return [x for x in found if are_labels(x.header) and are_labels(x.side) and x.rows[0][1]]


def is_oblong(rows: NumberedRows, where: str) -> bool:
    """Whether rows are a labelled table of numbers and no map, be it square or not."""
    block, _ = gather(islice(rows, 10_000), where, square=False) or (None, None)
    if block is None or is_drawn(block) or _has_symbols(block):
        return False
    for x in readings_of(block):
        cells = list(cells_of(x))
        fits = x.header and x.side and len(x.header) == len(x.rows[0][1]) and len(cells) > 3
        if fits and all(map(is_number, cells)):
            return bool(block.header or x.corner == "")
    return False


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


def _is_chance(cell: Any) -> bool:
    return is_number(cell) and 0 < as_number(cell, ",") < 1


def _has_symbols(block: Block) -> bool:
    """Whether a map's symbols stand among the numbers, whatever stands above them."""
    return is_drawn(replace(block, titles=[]))


def _has_gaps(block: Block) -> bool:
    return "" in cells_of(block)


def _share_summing_to_one(block: Block, whole: bool) -> float:
    share = _share_of_distributions(numbers := _chances(block))
    if _has_gaps(block) and not (numbers % 1).any():  # Exits worth 1, on a floor of empty cells?
        return float(share == 1 and whole and block.header is None and block.side is None)
    return share


def _chances(block: Block) -> Array:
    """The block's numbers, or one 0 if they cannot all be probabilities."""
    with suppress(FileError):
        numbers = block.numbers()
        if ((numbers >= -_NEAR) & (numbers <= 1 + _NEAR)).all():
            return numbers
    return np.zeros((1, 1))


def _share_of_distributions(numbers: Array) -> float:
    """The share of the rows, or of the columns if that is more, that sum to 1."""
    return max(float((np.abs(numbers.sum(axis) - 1) < _NEAR).mean()) for axis in (1, 0))
