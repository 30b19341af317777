"""How moves are spelled: as arrows, compass points or the letters U, R, D, L."""

import re
import sys
from collections.abc import Sequence

Move = tuple[int, int]

EXIT = (0, 2)
"""No move is two cells long, so this stands for the action that leaves by an exit."""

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
_ALSO: dict[Move, str] = {
    (-1, 0): "north U ^ ⬆ ▲",
    (0, 1): "east R > ➡ ▶",
    (1, 0): "south D v ⬇ ▼",
    (0, -1): "west L < ⬅ ◀",
}
_SPELLINGS = {
    spelling.casefold(): move
    for move, names in MOVES.items()
    for spelling in (*names, *_ALSO.get(move, "").split())
}


def move_named(name: object) -> Move | None:
    """The move that a label spells, as "up", "N" or "move_north" do."""
    if not isinstance(name, str):
        return None
    words = [word for word in re.split(r"[-_ ]", name.casefold()) if word not in ("go", "move")]
    parts = [_SPELLINGS.get(word) for word in words]
    if len(parts) == 2 and parts[0] and parts[1]:
        both = (parts[0][0] + parts[1][0], parts[0][1] + parts[1][1])
        return both if both in MOVES and all(both) else None
    return parts[0] if len(parts) == 1 else None


def spell(moves: Sequence[Move], *, letters: bool) -> str:
    """Write tied moves as one cell: `↑→`, or `N/E` in letters."""
    if letters:
        return "/".join(MOVES[move][2] for move in moves)
    return "".join(MOVES[move][1] for move in moves)


def read_cell(cell: str, moves: Sequence[Move]) -> list[int]:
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
    """Whether arrows can be printed: redirected output on Windows has no code for them."""
    return "utf" in (getattr(sys.stdout, "encoding", None) or "utf-8").lower()
