"""The layout of a gridworld: its cells and moves, and printing values and policies on it."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mdp.errors import ModelError, PolicyError, printable
from mdp.models.grid_text import (
    TextRow,
    describe_cell,
    numbered_lines,
    split_rows,
    without_margins,
    without_title,
)

Move = tuple[int, int]

EXIT = (0, 2)
"""No move is two cells long, so this stands for the action `exit`."""

# Each move is (rows down, columns right), with its name, arrow and compass point.
MOVES: dict[Move, tuple[str, str, str]] = {
    (-1, 0): ("up", "↑", "N"),
    (0, 1): ("right", "→", "E"),
    (1, 0): ("down", "↓", "S"),
    (0, -1): ("left", "←", "W"),
    (-1, 1): ("up-right", "↗", "NE"),
    (1, 1): ("down-right", "↘", "SE"),
    (1, -1): ("down-left", "↙", "SW"),
    (-1, -1): ("up-left", "↖", "NW"),
    (0, 0): ("stay", "o", "o"),
    EXIT: ("exit", "x", "x"),
}
_OTHER_SPELLINGS: dict[Move, str] = {
    (-1, 0): "north U ^ ⬆ ▲",
    (0, 1): "east R > ➡ ▶",
    (1, 0): "south D v ⬇ ▼",
    (0, -1): "west L < ⬅ ◀",
}
_SPELLINGS = {
    spelling.casefold(): move
    for move, names in MOVES.items()
    for spelling in (*names, *_OTHER_SPELLINGS.get(move, "").split())
}


def parse_move(name: object) -> Move | None:
    """Return the move that an action label such as "up", "N" or "move_north" names, if any."""
    if not isinstance(name, str):
        return None
    words = [word for word in re.split(r"[-_ ]", name.casefold()) if word not in ("go", "move")]
    parts = [_SPELLINGS.get(word) for word in words]
    if len(parts) == 2 and parts[0] and parts[1]:
        diagonal = (parts[0][0] + parts[1][0], parts[0][1] + parts[1][1])
        return diagonal if diagonal in MOVES and all(diagonal) else None
    return parts[0] if len(parts) == 1 else None


def _format_moves(moves: Sequence[Move], *, letters: bool) -> str:
    """Write tied moves as one cell: `↑→`, or `N/E` in letters."""
    if letters:
        return "/".join(MOVES[move][2] for move in moves)
    return "".join(MOVES[move][1] for move in moves)


def _parse_cell(cell: str, moves: Sequence[Move]) -> list[int]:
    """Return the positions in `moves` of the moves that a cell names; none if it is unreadable.

    `NE` is the diagonal where there is one, and otherwise a tie between N and E.
    """
    known = {name: moves.index(move) for name, move in _SPELLINGS.items() if move in moves}
    names = [
        name
        for part in re.split(r"[/|+ ]", cell.casefold())
        for name in ([part] if part in known else part)
    ]
    return sorted({known[name] for name in names}) if set(names) <= known.keys() else []


def console_has_arrows() -> bool:
    """Whether stdout can encode arrows, which redirected output on Windows cannot."""
    return "utf" in (getattr(sys.stdout, "encoding", None) or "utf-8").lower()


class CellKind(IntEnum):
    """The kind of a cell, which sets its colour.

    Files store these numbers, so new kinds go at the end.
    """

    FLOOR = 0
    START = 1
    MARKED = 2  # floor with a reward of its own
    WALL = 3
    GOAL = 4  # an exit with a positive reward
    HOLE = 5  # an exit with a negative reward
    EXIT = 6  # an exit with no reward
    CLIFF = 7
    TELEPORT = 8


# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    CellKind.FLOOR: (247, 247, 247),
    CellKind.START: (208, 232, 247),
    CellKind.MARKED: (250, 242, 180),
    CellKind.WALL: (64, 64, 64),
    CellKind.GOAL: (0, 158, 115),
    CellKind.HOLE: (213, 94, 0),
    CellKind.EXIT: (170, 170, 170),
    CellKind.CLIFF: (213, 94, 0),
    CellKind.TELEPORT: (204, 121, 167),
}
_AGENT_COLOUR = (0, 90, 160)
_LINE_COLOUR = (200, 200, 200)


@dataclass(frozen=True, eq=False, repr=False)
class GridLayout:
    """A grid of cells, with each state's cell and each action's move.

    Attributes:
        symbols: (rows, columns) strings, each cell as a map shows it.
        kinds: (rows, columns) values of `CellKind`.
        cells: (S, 2), each state's row and column.
        moves: (A, 2), the rows down and columns right by which each action moves; or `EXIT`.
        wind: (columns,), how many rows upward each column pushes.
    """

    symbols: NDArray[np.str_]
    kinds: NDArray[np.int64]
    cells: NDArray[np.int64]
    moves: NDArray[np.int64]
    wind: NDArray[np.int64]

    def __post_init__(self) -> None:
        for name, given in self.to_arrays().items():
            array = np.array(given, dtype=str if name == "symbols" else np.int64)
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        if not (
            self.kinds.ndim == 2
            and self.symbols.shape == self.kinds.shape
            and self.wind.shape == self.kinds.shape[1:]
            and self.cells.shape[1:] == self.moves.shape[1:] == (2,)
            and ((self.kinds >= 0) & (self.kinds < len(CellKind))).all()
            and ((self.cells >= 0) & (self.cells < self.shape)).all()
            and set(self._moves) <= MOVES.keys()
        ):
            raise ModelError("the grid's symbols, kinds, cells, moves and wind do not agree")

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the layout as plain arrays; `GridLayout(**arrays)` rebuilds it."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return self.kinds.shape[0], self.kinds.shape[1]

    @cached_property
    def has_moves(self) -> NDArray[np.bool_]:
        """(S,), whether the agent can stand in each state's cell and choose a move."""
        return self.kinds[tuple(self.cells.T)] < CellKind.WALL

    @cached_property
    def _moves(self) -> list[Move]:
        return [(down, right) for down, right in self.moves.tolist()]

    def spread(self, values: ArrayLike) -> NDArray[np.float64]:
        """Arrange one number per state as (rows, columns), with NaN where there is no state."""
        table = np.full(self.shape, np.nan)
        table[tuple(self.cells.T)] = values
        return table

    def numbers(self, values: ArrayLike, *, digits: int = 3) -> str:
        """Format one number per state in its cell. Walls, exits and cliffs keep their symbols."""
        if np.shape(values) != self.has_moves.shape:
            raise ValueError(
                f"values must have one number for each of the {len(self.cells):,} states, as a "
                "result's .values or a tabular agent's .values() does"
            )
        shown = np.asarray(values, dtype=float)[self.has_moves].tolist()
        return self._format_cells([f"{value:z.{digits}f}" for value in shown])

    def arrows(self, probabilities: ArrayLike, *, letters: bool | None = None) -> str:
        """Format the most probable moves in each cell, given (S, A) probabilities or a mask.

        `letters` writes N, E, S, W instead, by default only where arrows cannot be printed.
        """
        letters = not console_has_arrows() if letters is None else letters
        table = np.asarray(probabilities, dtype=float)[self.has_moves]
        best = (table > 0) & (table >= table.max(axis=1, keepdims=True) - 1e-9)
        # Each set of tied moves becomes a bit mask, so that it is formatted only once.
        codes = best @ (1 << np.arange(len(self.moves)))
        codes, which = np.unique(codes, return_inverse=True)
        cells = [
            _format_moves(
                [move for a, move in enumerate(self._moves) if code >> a & 1], letters=letters
            )
            for code in codes
        ]
        return self._format_cells(np.array([cell or "." for cell in cells])[which].tolist())

    def read_arrows(self, text: str) -> NDArray[np.float64]:
        """Read (S, A) probabilities from arrows or letters. Tied moves are equally probable.

        What is written on walls, exits and cliffs is ignored; states there get the first action,
        or the action `exit` if there is one.
        """
        rows, moves = self._policy_rows(text), [move for move in self._moves if move != EXIT]
        read = cache(lambda cell: _parse_cell(cell, moves))
        table = np.zeros((len(self.cells), len(self.moves)))
        table[~self.has_moves, self._moves.index(EXIT) if EXIT in self._moves else 0] = 1.0
        for state, (row, column) in zip(
            np.flatnonzero(self.has_moves).tolist(),
            self.cells[self.has_moves].tolist(),
            strict=True,
        ):
            cell = rows[row].cells[column]
            if not (actions := read(cell)):
                raise PolicyError(
                    f"{cell[:20]!r} at {describe_cell(rows, row, column)} is not a move on this "
                    f"grid. Write an arrow or one of {_format_moves(moves, letters=True)}"
                )
            for action in actions:
                table[state, action] = 1 / len(actions)
        return table

    def _policy_rows(self, text: str) -> list[TextRow]:
        height, width = self.shape
        # Emoji arrows carry a variation selector, which is not a cell.
        lines, separator = numbered_lines(text.replace("\ufe0f", ""))
        packed = width > 1 and 2 * sum(len(line.split()) == 1 for _, line in lines) > len(lines)
        rows = split_rows(lines, separator, packed=packed)
        if len(rows) != height or any(len(row.cells) != width for row in rows):
            rows = without_margins(rows)
        if len(rows) > height:
            symbols = set(self.symbols.ravel().tolist())
            rows = without_title(rows, lambda c: c in symbols or bool(_parse_cell(c, self._moves)))
        if len(rows) != height:
            raise PolicyError(f"the policy has {len(rows)} rows, but the grid has {height}")
        for number, row in enumerate(rows):
            if len(row.cells) != width:
                raise PolicyError(
                    f"the policy has {len(row.cells)} cells in {describe_cell(rows, number)}, but "
                    f"the grid has {width} columns. Write one for each wall and exit too"
                )
        return rows

    def text(self, state: int | None = None) -> str:
        """Format the map, with `@` where the agent is."""
        table = self.symbols.tolist()
        if state is not None:
            row, column = self.cells[state]
            table[row][column] = "@"
        return _align_columns(table)

    def image(self, state: int | None = None) -> NDArray[np.uint8]:
        """Draw the map as RGB, (height, width, 3), with a disc where the agent is."""
        size = int(np.clip(640 // max(self.shape), 1, 48))
        picture = self.colours().repeat(size, axis=0).repeat(size, axis=1)
        if size >= 8:
            picture[::size] = picture[:, ::size] = picture[-1] = picture[:, -1] = _LINE_COLOUR
        if state is not None:
            centre = (self.cells[state] + 0.5) * size - 0.5
            down, right = np.ogrid[: picture.shape[0], : picture.shape[1]]
            radius = max(0.33 * size, 3)
            picture[(down - centre[0]) ** 2 + (right - centre[1]) ** 2 <= radius**2] = _AGENT_COLOUR
        return picture

    def colours(self) -> NDArray[np.uint8]:
        """Return the (rows, columns, 3) RGB colour of each cell's kind."""
        return np.array([COLOURS[kind] for kind in CellKind], dtype=np.uint8)[self.kinds]

    def _format_cells(self, entries: Sequence[str]) -> str:
        table = self.symbols.astype(object)
        table[tuple(self.cells[self.has_moves].T)] = entries
        return _align_columns(table.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GridLayout) and all(
            np.array_equal(array, getattr(other, name)) for name, array in self.to_arrays().items()
        )

    def __hash__(self) -> int:
        return hash((self.shape, len(self.cells)))

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"GridLayout({rows} x {columns}, {len(self.cells)} states, {len(self.moves)} moves)"

    def __str__(self) -> str:
        return self.text()


def _align_columns(table: list[list[str]]) -> str:
    table = [[cell if cell.isprintable() else printable(cell) for cell in row] for row in table]
    width = max(max(map(len, row)) for row in table)
    return "\n".join(" ".join(cell.rjust(width) for cell in row) for row in table)


def layout_of_env(env: Any) -> GridLayout | None:
    """Return the layout of Gymnasium's FrozenLake or CliffWalking, and None for any other env."""
    from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv

    base = env.unwrapped
    if isinstance(base, FrozenLakeEnv):
        symbols = np.asarray(base.desc).astype(str)
        moves = [(0, -1), (1, 0), (0, 1), (-1, 0)]
    elif isinstance(base, CliffWalkingEnv):
        symbols = np.array([[*"." * 12]] * 3 + [[*"SCCCCCCCCCCG"]])
        moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    else:
        return None
    if (base.observation_space.n, base.action_space.n) != (symbols.size, 4):
        return None  # A subclass with another grid.
    kinds = {"S": CellKind.START, "G": CellKind.GOAL, "H": CellKind.HOLE, "C": CellKind.CLIFF}
    return GridLayout(
        symbols=symbols,
        kinds=np.select(
            [symbols == symbol for symbol in kinds], list(kinds.values()), CellKind.FLOOR
        ),
        cells=np.argwhere(np.ones(symbols.shape)),
        moves=np.array(moves),
        wind=np.zeros(symbols.shape[1], dtype=np.int64),
    )
