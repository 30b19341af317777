"""Reading a gridworld's map: the legend of its symbols, and the grid of its cells."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError
from mdp.models.grid_layout import CellKind
from mdp.models.grid_text import (
    TextRow,
    describe_cell,
    numbered_lines,
    split_rows,
    without_margins,
    without_title,
)

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class CellType:
    """What a symbol means. `to` is where entering leads: a (row, column), or a symbol."""

    symbol: str
    reward: float = 0.0
    terminal: bool = False
    wall: bool = False
    start: bool = False
    to: tuple[int, int] | str | None = None

    @property
    def kind(self) -> CellKind:
        if self.wall:
            return CellKind.WALL
        if self.to is not None:
            return CellKind.CLIFF if self.to == "S" and self.reward < 0 else CellKind.TELEPORT
        if self.terminal:
            if self.reward:
                return CellKind.GOAL if self.reward > 0 else CellKind.HOLE
            return {"G": CellKind.GOAL, "H": CellKind.HOLE}.get(self.symbol, CellKind.EXIT)
        if self.start:
            return CellKind.START
        return CellKind.MARKED if self.reward else CellKind.FLOOR


_FLOORS = {symbol: CellType(symbol) for symbol in ".F"}
_BUILT_IN = (
    *_FLOORS.values(),
    CellType("#", wall=True),
    CellType("S", start=True),
    CellType("G", reward=1.0, terminal=True),
    CellType("H", terminal=True),
    CellType("T", terminal=True),
    CellType("C", reward=-100.0, to="S"),
)
_FIELDS = ("reward", "terminal", "wall", "start", "to")


class Legend:
    """The built-in symbols, amended by the user's."""

    def __init__(self, entries: Mapping[str, Any] | None = None) -> None:
        self.cells = {cell.symbol: cell for cell in _BUILT_IN}
        if entries is not None and not isinstance(entries, Mapping):
            raise TypeError("legend must be a dict from a symbol to a reward or to a dict")
        for symbol, entry in (entries or {}).items():
            if not isinstance(symbol, str) or (len(symbol) != 1 and symbol.split() != [symbol]):
                raise ModelError(f"a legend's keys are the map's symbols, as text, not {symbol!r}")
            cell = self.get(symbol, numbers=False) or CellType(symbol)
            self.cells[symbol] = _amended(cell, symbol, entry)

    def get(self, symbol: str, *, numbers: bool = True) -> CellType | None:
        """Return what a symbol means, or None. Built-in letters may be in either case."""
        if symbol in self.cells:
            return self.cells[symbol]
        if any(symbol.upper() == cell.symbol for cell in _BUILT_IN):
            return self.cells[symbol.upper()]
        typed = symbol.replace("\N{MINUS SIGN}", "-")
        if numbers and _NUMBER.fullmatch(typed) and not _THOUSANDS.fullmatch(typed):
            reward = float(typed.replace(",", "."))
            if math.isfinite(reward):
                return CellType(f"{reward:+.10g}" if reward else "0", reward, terminal=True)
        return None


def _amended(cell: CellType, symbol: str, entry: Any) -> CellType:
    where = f"in the legend for {symbol!r}"
    changes = dict(entry) if isinstance(entry, Mapping) else {"reward": entry}
    for field, value in changes.items():
        if field not in _FIELDS:
            raise ModelError(f"{where}, {field!r} is not one of {', '.join(_FIELDS)}")
        if field == "reward":
            if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
                raise ModelError(
                    f"{where}, {value!r} is not a reward. Give a finite number, or a dict such as "
                    "{'reward': 5, 'terminal': True}"
                )
        elif field == "to":
            changes[field] = _destination(value, where)
        elif value not in (True, False):
            raise ModelError(f"{where}, {field} must be True or False, not {value!r}")
    cell = replace(cell, symbol=symbol, **changes)
    roles = [name for name in ("terminal", "wall", "start", "to") if getattr(cell, name)]
    if len(roles) > 1:
        raise ModelError(
            f"{where}, a cell cannot have both {roles[0]!r} and {roles[1]!r}. Switch one off, "
            "with False (or None for 'to')"
        )
    if cell.wall and cell.reward:
        raise ModelError(f"{where}, a wall is never entered, so its reward would never be given")
    return cell


def _destination(value: Any, where: str) -> tuple[int, int] | str | None:
    match value:
        case None | str():
            return value
        case [Integral() as row, Integral() as column]:
            return int(row), int(column)
    raise ModelError(f"{where}, 'to' must be a symbol or a (row, column), not {value!r}")


MAX_CELLS = 25_000_000
MAX_SYMBOL_LENGTH = 20


@dataclass(frozen=True)
class GridMap:
    """A parsed map: `cell_types[codes[row, column]]` is the cell there."""

    codes: Array
    cell_types: list[CellType]

    def table(self, field: str) -> Array:
        """Return one attribute of every cell, as a (rows, columns) array."""
        return np.array([getattr(cell, field) for cell in self.cell_types])[self.codes]


def check_cells(cells: int) -> None:
    """Refuse a grid above the stated limit."""
    if cells > MAX_CELLS:
        raise ModelError(f"the grid has {cells:,} cells; the limit is {MAX_CELLS:,}")


def read_map(text: str | Iterable[Any], legend: Legend) -> GridMap:
    """Read a map of one character a cell, or of cells with separators between them."""
    if isinstance(text, str):
        rows, packed = _typed_rows(text, legend)
    else:
        rows, packed = _listed_rows(list(map(_cells, text)), legend)
        check_cells(sum(len(row.cells) for row in rows))
    if not rows:
        raise ModelError("the map is empty. Draw it with one character a cell, such as 'S..G'")
    symbols = list(dict.fromkeys(chain.from_iterable(row.cells for row in rows)))
    # A blank is floor in a map that draws floor in no other way; otherwise it is a typo.
    blank = legend.get(" ") or (None if _draws_floor(rows) else legend.get("."))
    cell_types = []
    for symbol in symbols:
        cell = legend.get(symbol, numbers=not packed) if symbol.strip() else blank
        if cell is None or len(cell.symbol) > MAX_SYMBOL_LENGTH:
            raise _unknown_symbol_error(symbol, rows, legend, packed)
        cell_types.append(cell)
    _check_rectangular(rows)
    code = {symbol: number for number, symbol in enumerate(symbols)}
    codes = np.fromiter((code[symbol] for row in rows for symbol in row.cells), dtype=np.intp)
    grid_map = GridMap(codes.reshape(len(rows), -1), cell_types)
    _check_finish(grid_map, legend)
    return _with_numbered_floor(grid_map, symbols, legend)


def _check_finish(grid_map: GridMap, legend: Legend) -> None:
    """Refuse a map with no goal whose F, unlike its other floor, may mark a racetrack's finish."""
    types = grid_map.cell_types
    has_both = all(legend.cells[x] is _FLOORS[x] and _FLOORS[x] in types for x in _FLOORS)
    if has_both and not any(cell.kind == CellKind.GOAL for cell in types):
        raise ModelError(
            "the map has both '.' and 'F', and no goal. F is floor, as in FrozenLake: write G for "
            "a finish, or say what F means, as in legend={'F': {'terminal': True}}"
        )


def _with_numbered_floor(grid_map: GridMap, symbols: list[str], legend: Legend) -> GridMap:
    """Read 0 as floor in a map that has no other, and whose exits could not all be reached.

    Other numbers that seem to be floor or walls are refused.
    """
    types = grid_map.cell_types
    numbers = {
        code: symbol
        for code, symbol in enumerate(symbols)
        if types[code].terminal and legend.get(symbol, numbers=False) is None
    }
    if not numbers or any(cell.kind in (CellKind.FLOOR, CellKind.MARKED) for cell in types):
        return grid_map
    starts = np.pad(grid_map.table("start"), 1)
    beside_start = starts[:-2, 1:-1] | starts[2:, 1:-1] | starts[1:-1, :-2] | starts[1:-1, 2:]
    unreachable = grid_map.codes[grid_map.table("terminal") & ~beside_start]
    if not unreachable.size:
        return grid_map
    counts = np.bincount(grid_map.codes.ravel())
    zeros = [code for code in numbers if not types[code].reward]
    if starts.any() and not np.isin(grid_map.codes[beside_start], zeros).any():
        zeros = []  # As floor they could not be reached either.
    commonest = max(numbers, key=lambda code: counts[code])
    is_most = 2 * counts[commonest] >= max(4, np.count_nonzero(~grid_map.table("wall")))
    seems_floor = not zeros and is_most and commonest in unreachable
    # A table of nothing but numbers is not taken for a map, since it may be any kind of data.
    if len(numbers) == len(types) or seems_floor:
        entry = {numbers[commonest]: types[commonest].reward}
        raise ModelError(
            "the map has no floor to stand on, since a number is an exit. Write '.' for floor, or "
            f"make a number floor with legend={entry}"
        )
    others = [code for code in numbers if code not in zeros]
    if zeros and len(others) == 1 and types[others[0]].reward == 1 and counts[others[0]] > 1:
        raise ModelError(
            "in a map of 0s and 1s, a 1 could be a wall or an exit. Write '#' for a wall or G for "
            f"an exit, or pass legend={{{numbers[others[0]]!r}: {{'wall': True}}}}"
        )
    types = [_FLOORS["."] if code in zeros else cell for code, cell in enumerate(types)]
    return GridMap(grid_map.codes, types)


def _check_length(characters: int) -> None:
    if characters > 4 * MAX_CELLS:
        raise ModelError(f"the map has {characters:,} characters; the limit is {4 * MAX_CELLS:,}")


def _typed_rows(text: str, legend: Legend) -> tuple[list[TextRow], bool]:
    """Split a text into rows. Also return whether it is packed: one character for each cell."""
    _check_length(len(text))
    lines, separator = numbered_lines(text, "".join(s for s in "\t;," if s not in legend.cells))
    packed = not separator and (" " in legend.cells or _is_packed([x for _, x in lines], legend))
    check_cells(sum(len(line if packed else line.split(separator or None)) for _, line in lines))
    rows = split_rows(lines, separator, packed=packed)
    return _without_padding(rows, legend, packed), packed


def _cells(row: Any) -> str | list[str]:
    """Normalise a row given as text, or as a sequence of cells such as FrozenLake's `desc`."""
    return row if isinstance(row, str) else np.asarray(row).astype(str).tolist()


def _listed_rows(listed: list[str | list[str]], legend: Legend) -> tuple[list[TextRow], bool]:
    """Read a list of rows as lines of text, unless that would lose blank cells."""
    lines = [row if isinstance(row, str) else " ".join(row) for row in listed]
    _check_length(sum(map(len, lines)))
    rows = [TextRow(line, [cell.strip() for cell in row]) for line, row in enumerate(listed, 1)]
    if all(isinstance(row, str) for row in listed):
        # Strings of one length, of which only some end in spaces, have spaces for floor.
        uneven = len(set(map(len, lines))) == 1 < len({len(line.rstrip()) for line in lines})
        known = all(map(legend.get, {*"".join(lines)} - {" "}))
        if uneven and known and not _draws_floor(rows):
            return rows, True
    elif any(" " in row or "" in row for row in listed if not isinstance(row, str)):
        is_floor = " " in legend.cells or not _draws_floor(rows)
        # Empty cells that only end every row are a spreadsheet's margin.
        if is_floor and not all(row[-1:] == [""] for row in listed):
            return rows, False
        return _without_padding(rows, legend, packed=False), False
    elif " " in legend.cells:
        return rows, False
    return _typed_rows("\n".join(lines), legend)


def _is_packed(lines: list[str], legend: Legend) -> bool:
    """Whether rows are packed, as `S..#` is. Only the last lines count, to skip any title."""
    last = [line[:1000].split() for line in lines[-25:]]
    if all(len(words) == 1 for words in last):
        # One column is the exception: there `+1` is a single cell.
        return not any(len(word) == 1 for [word] in last) or not all(legend.get(w) for [w] in last)

    def looks_packed(words: list[str]) -> bool:
        return 2 * sum(len(word) > 1 and not legend.get(word) for word in words) >= len(words)

    return looks_packed(last[-1]) or 2 * sum(map(looks_packed, last)) > len(last)


def _without_padding(rows: list[TextRow], legend: Legend, packed: bool) -> list[TextRow]:
    """Trim a title and empty margins, unless blanks are floor and so could be part of the map."""
    body = without_title(rows, lambda symbol: legend.get(symbol, numbers=not packed) is not None)
    if packed:
        trimmed = [TextRow(row.line, list("".join(row.cells).lstrip())) for row in body]
    else:
        trimmed = without_margins(body)
    has_blanks = any(not {"", " "}.isdisjoint(row.cells) for row in (body if packed else trimmed))
    if " " in legend.cells or (has_blanks and not _draws_floor(trimmed)):
        return rows
    return trimmed


def _draws_floor(rows: list[TextRow]) -> bool:
    return any({".", "F", "f"}.intersection(row.cells) for row in rows)


def _unknown_symbol_error(
    symbol: str, rows: list[TextRow], legend: Legend, packed: bool
) -> ModelError:
    number = next(number for number, row in enumerate(rows) if symbol in row.cells)
    where = describe_cell(rows, number, rows[number].cells.index(symbol))
    if not symbol.strip():
        return ModelError(f"the map has a blank cell at {where}. Write '.' for floor")
    if packed and (symbol.isdigit() or symbol in "+-"):
        advice = "For numbered exits, put spaces between the cells; or add it to the legend"
    elif symbol[-1].isdigit():
        advice = "Write a number as 1000 or -0.5, without a thousands separator"
    else:
        advice = f"The symbols are {' '.join(legend.cells)}; a legend can add others"
    if len(rows) == 1 and re.search(r"\w\.[a-z]{3,4}$", "".join(rows[0].cells)):
        advice = "For a map in a file, use mdp.load"
    elif number == 0 and rows[1:] and (symbol[2:] or len(rows[0].cells) != len(rows[1].cells)):
        advice += ". If that line is a title, remove it"
    shown = symbol[:MAX_SYMBOL_LENGTH]
    return ModelError(f"the map has an unknown symbol {shown!r} at {where}. {advice}")


def _check_rectangular(rows: list[TextRow]) -> None:
    [(width, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    for number, row in enumerate(rows):
        if len(row.cells) != width:
            where = describe_cell(rows, number, min(width, len(row.cells)))
            raise ModelError(
                f"the map is ragged at {where}: that row has {len(row.cells)} cells, and others "
                f"have {width}"
            )
