"""Finds the grid of a world that was built by hand, with pairs of whole numbers as its states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.grid_layout import EXIT, MOVES, CellKind, GridLayout, parse_move
from mdp.models.model import MDP

_MOST_CELLS_A_STATE = 20
_LONGEST_STEP = 3  # A longer one is a fall or a teleport, which says nothing of the action's aim.
_LEAST_COSINE = 0.5  # Of the angle between a move and where its action really leads.
# Each takes a label's two numbers to (rows down, columns right).
_ROW_COLUMN, _X_Y = np.array([[1, 0], [0, 1]]), np.array([[0, -1], [1, 0]])
_TURNS = [
    turn * [[down], [right]]
    for turn in (_ROW_COLUMN, _X_Y)
    for right in (1, -1)
    for down in (1, -1)
]


@dataclass(frozen=True, eq=False, repr=False)
class Sketch(GridLayout):
    """A grid that is only for drawing, on which a final state such as "done" has no cell.

    Attributes:
        sides: For the rows and then the columns: their name, the number of the first, and the step.
    """

    placed: Array
    sides: tuple[tuple[str, int, int], ...]

    def __post_init__(self) -> None:
        pass

    @cached_property
    def acts(self) -> Array:
        return self.placed & (self.kinds[tuple(self.cells.T)] < CellKind.WALL)


_FOUND: WeakKeyDictionary[MDP, Sketch | None] = WeakKeyDictionary()


def grid_of(model: MDP) -> GridLayout | None:
    """The model's own grid, or else the one that its labels and transitions make plain."""
    if model.grid is not None:
        return model.grid
    if model not in _FOUND:
        _FOUND[model] = _sketch(model)
    return _FOUND[model]


def _sketch(model: MDP) -> Sketch | None:
    if not 2 <= model.n_actions < len(MOVES):
        return None
    labels = list(model.state_labels)
    placed = np.array([_is_pair(label) for label in labels])
    if not (placed | model.terminal).all() or model.terminal.all():
        return None
    points = np.zeros((len(labels), 2), np.int64)
    points[placed] = [label for label in labels if _is_pair(label)]
    points[~placed] = points[placed][0]
    if np.prod(np.ptp(points, axis=0) + 1.0) > _MOST_CELLS_A_STATE * placed.sum():
        return None
    fields = getattr(labels[placed.argmax()], "_fields", ("", ""))
    usual = _X_Y if fields[0] in ("x", "col", "column") else _ROW_COLUMN
    drifts = _drifts(model, points, placed)
    found = _moves(list(model.action_labels), drifts, usual, np.ptp(points, axis=0) > 0)
    if found is None:
        return None
    turn, moves = found
    cells = points @ turn.T
    corner, signs = cells.min(axis=0), turn.sum(axis=1).tolist()
    names = fields if any(fields) else ("row", "column") if turn[0, 0] else ("x", "y")
    sides = tuple(
        (names[np.abs(row).argmax()].replace("_", " "), int(first) * sign, sign)
        for row, first, sign in zip(turn, corner, signs, strict=True)
    )
    symbols, kinds = _map(model, cells - corner, placed)
    wind = np.zeros(kinds.shape[1], np.int64)
    return Sketch(symbols, kinds, cells - corner, moves, wind, placed, sides)


def _is_pair(label: Any) -> bool:
    is_two = isinstance(label, tuple) and len(label) == 2
    return is_two and all(isinstance(x, int | np.integer) and abs(int(x)) < 2**31 for x in label)


def _drifts(model: MDP, points: Array, placed: Array) -> Array:
    """(A, 2), each action's mean change in a label's numbers, where it changes them by little."""
    outcomes = model.outcomes
    states, actions = np.divmod(outcomes.pairs(), model.n_actions)
    following = outcomes.next_states()
    steps = points[following] - points[states]
    weights = outcomes.probabilities * placed[following]
    longest = np.clip(np.ptp(points, axis=0) - 1, 1, _LONGEST_STEP)  # Edge to edge is a wrap.
    weights *= (np.abs(steps) <= longest).all(axis=1)
    total, *sums = (np.bincount(actions, weights * x, model.n_actions) for x in (1, *steps.T))
    return np.column_stack(sums) / np.maximum(total, 1e-300)[:, None]


def _moves(
    actions: list[Any], drifts: Array, usual: Array, varies: Array
) -> tuple[Array, Array] | None:
    """How labels turn into cells, and each action's move; None unless the drifts bear that out.

    Only moves along a number that `varies` can show a drift: in a corridor, the others hit a wall.
    """
    named = [parse_move(getattr(action, "name", action)) for action in actions]
    if any(move not in (None, (0, 0), EXIT) for move in named):
        moves = np.array([(0, 0) if move in (None, EXIT) else move for move in named])
        turn = max([usual, *_TURNS], key=lambda turn: np.sum(moves * (drifts @ turn.T)).round(9))
        moves = _completed(moves, drifts @ turn.T)
        if _borne_out(turn, moves, drifts, varies):
            return turn, moves
        if None not in named:  # Otherwise some may spell a move by chance, as the keys WASD do.
            return None
    elif all(_is_pair(action) and action in MOVES and action != EXIT for action in actions):
        moves = np.array(actions) @ usual.T
        return (usual, moves) if _borne_out(usual, moves, drifts, varies) else None
    moves = _nearest_moves(drifts @ usual.T)
    if not {(-1, 0), (0, 1), (1, 0), (0, -1)} <= set(map(tuple, moves.tolist())):
        return None  # Two queues also change by one at a time, and are no map.
    return (usual, moves) if _borne_out(usual, moves, drifts, varies) else None


def _completed(moves: Array, drifts: Array) -> Array:
    """An action whose name spells no move gets the one that it makes, unless another has that."""
    moves, made = moves.copy(), _nearest_moves(drifts)
    for action in np.flatnonzero(~moves.any(axis=1) & _agree(made, drifts)):
        if made[action].tolist() not in moves.tolist():
            moves[action] = made[action]
    return moves


def _borne_out(turn: Array, moves: Array, drifts: Array, varies: Array) -> bool:
    if not (going := (moves @ turn * varies).any(axis=1)).any():
        return False
    aims = (drifts - drifts[going].mean(axis=0)) @ turn.T  # Less what they share, such as wind.
    distinct = len(np.unique(moves, axis=0)) == len(moves)
    return bool(_agree(moves, aims)[going].all() and distinct and moves.any(axis=0).all())


def _agree(moves: Array, aims: Array) -> Array:
    lengths = np.linalg.norm(moves, axis=1) * np.linalg.norm(aims, axis=1)
    agree: Array = (moves * aims).sum(axis=1) > _LEAST_COSINE * lengths + 1e-9
    return agree


def _nearest_moves(drifts: Array) -> Array:
    """Along each axis -1, 0 or 1: whether an action goes clearly further than the average one."""
    aims = drifts - drifts.mean(axis=0)
    return np.where(np.abs(aims) > np.abs(aims).max(axis=0) / 2 + 1e-9, np.sign(aims), 0).astype(
        int
    )


def _map(model: MDP, cells: Array, placed: Array) -> tuple[Array, Array]:
    """A cell that is no state is a wall, and a terminal one shows what it pays on arrival."""
    kinds = np.full(cells.max(axis=0) + 1, int(CellKind.WALL))
    symbols = np.full(kinds.shape, "", "U12")
    kinds[tuple(cells[placed].T)] = CellKind.FLOOR
    if (model.start[placed] == 1).any():
        start = tuple(cells[model.start.argmax()])
        kinds[start], symbols[start] = CellKind.START, "S"
    outcomes, n = model.outcomes, model.n_states
    rewards, following = outcomes.each_reward(), outcomes.next_states()
    least, most = np.full(n, np.inf), np.full(n, -np.inf)
    np.minimum.at(least, following, rewards)
    np.maximum.at(most, following, rewards)
    usual = np.median(rewards)
    for state in np.flatnonzero(placed & model.terminal):
        cell, paid = tuple(cells[state]), most[state]
        if paid == least[state] and paid != usual:
            kinds[cell], symbols[cell] = (
                CellKind.GOAL if paid > usual else CellKind.HOLE,
                f"{paid:+.3g}",
            )
        else:
            kinds[cell], symbols[cell] = CellKind.EXIT, "end"
    return symbols, kinds
