"""What each symbol of a map means."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from mdp.errors import ModelError
from mdp.models.grid_layout import Kind

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Cell:
    """One meaning. `to` is where entering leads: a (row, column), or any cell with a symbol."""

    symbol: str
    reward: float = 0.0
    terminal: bool = False
    wall: bool = False
    start: bool = False
    to: tuple[int, int] | str | None = None

    @property
    def kind(self) -> Kind:
        if self.wall:
            return Kind.WALL
        if self.to is not None:
            return Kind.CLIFF if self.to == "S" and self.reward < 0 else Kind.TELEPORT
        if self.terminal:
            if self.reward:
                return Kind.GOAL if self.reward > 0 else Kind.HOLE
            return {"G": Kind.GOAL, "H": Kind.HOLE}.get(self.symbol, Kind.EXIT)
        if self.start:
            return Kind.START
        return Kind.MARKED if self.reward else Kind.FLOOR


_BUILT_IN = (
    Cell("."),
    Cell("F"),
    Cell("#", wall=True),
    Cell("S", start=True),
    Cell("G", reward=1.0, terminal=True),
    Cell("H", terminal=True),
    Cell("T", terminal=True),
    Cell("C", reward=-100.0, to="S"),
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
            self.cells[symbol] = _amended(
                self.get(symbol, numbers=False) or Cell(symbol), symbol, entry
            )

    def get(self, symbol: str, *, numbers: bool = True) -> Cell | None:
        """Return what a symbol means, or None. Built-in letters may be in either case."""
        if symbol in self.cells:
            return self.cells[symbol]
        if any(symbol.upper() == cell.symbol for cell in _BUILT_IN):
            return self.cells[symbol.upper()]
        typed = symbol.replace("\N{MINUS SIGN}", "-")
        if numbers and _NUMBER.fullmatch(typed) and not _THOUSANDS.fullmatch(typed):
            reward = float(typed.replace(",", "."))
            if math.isfinite(reward):
                return Cell(f"{reward:+.10g}" if reward else "0", reward, terminal=True)
        return None


def _amended(cell: Cell, symbol: str, entry: Any) -> Cell:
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
        raise ModelError(f"{where}, a wall is never entered, so its reward would never be paid")
    return cell


def _destination(value: Any, where: str) -> tuple[int, int] | str | None:
    match value:
        case None | str():
            return value
        case [Integral() as row, Integral() as column]:
            return int(row), int(column)
    raise ModelError(f"{where}, 'to' must be a symbol or a (row, column), not {value!r}")
