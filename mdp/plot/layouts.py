"""Where to draw the states of a model: on a grid, in a plane, or along a line.

The plots try these in that order, with `grid_of`, `plane_of` and `line_of`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mdp._utils.arrays import Array
from mdp.continuous.grid import coordinates_of
from mdp.models.grid_layout import EXIT, MOVES, CellKind, GridLayout, parse_move
from mdp.models.labels import sorted_labels
from mdp.models.model import MDP

# A longer step is a fall or a teleport, which says nothing about the action's direction.
_MAX_STEP = 3
# An action's mean displacement must be within 60 degrees of its move.
_MIN_COSINE = 0.5
# An orientation is a matrix that maps a label's two integers to (rows down, columns right).
_ROW_COLUMN, _X_Y = np.array([[1, 0], [0, 1]]), np.array([[0, -1], [1, 0]])
_ORIENTATIONS = [
    orientation * [[down], [right]]
    for orientation in (_ROW_COLUMN, _X_Y)
    for right in (1, -1)
    for down in (1, -1)
]

_MAX_LABEL_LENGTH = 120
_MAX_PANELS = 12
_MAX_STAGED_OUTCOMES = 1_000_000  # Stages are multiplied out to infer a grid only up to this.
_MIN_CURVE_POINTS = 25
_MAX_COMPONENTS = 24
_MAX_CELLS_PER_STATE = 20  # A sparser picture would be almost empty.

_Component = tuple[str, Sequence[Any]]  # The name of a part of a label, and its value in each.


@dataclass(frozen=True, eq=False, repr=False)
class InferredGrid(GridLayout):
    """A grid that was inferred from labels and transitions, and is used only for drawing.

    Attributes:
        has_cell: (S,) Whether each state has a cell. A terminal state such as "done" has none.
        sides: For the rows and then the columns: their name, the first tick value, and the step.
    """

    has_cell: Array
    sides: tuple[tuple[str, int, int], ...]

    def __post_init__(self) -> None:
        """Skip the validation of a real grid, in which every state has a cell of its own."""

    @cached_property
    def has_moves(self) -> Array:
        return self.has_cell & (self.kinds[tuple(self.cells.T)] < CellKind.WALL)


_INFERRED: WeakKeyDictionary[MDP, InferredGrid | None] = WeakKeyDictionary()


def grid_of(model: MDP) -> GridLayout | None:
    """Return the model's own grid, or else one that its labels and transitions clearly imply."""
    if model.grid is not None:
        return model.grid
    if model not in _INFERRED:
        _INFERRED[model] = _infer_grid(model)
    return _INFERRED[model]


def _infer_grid(model: MDP) -> InferredGrid | None:
    """Infer a grid for a model whose state labels are pairs of integers, or return None."""
    if not 2 <= model.n_actions < len(MOVES):
        return None
    if len(model.outcomes.stages) > 1 and model.outcomes.counts.sum() > _MAX_STAGED_OUTCOMES:
        return None
    labels = list(model.state_labels)
    has_cell = np.array([_is_integer_pair(label) for label in labels])
    if not (has_cell | model.terminal).all() or model.terminal.all():
        return None
    points = np.zeros((len(labels), 2), np.int64)
    points[has_cell] = [label for label in labels if _is_integer_pair(label)]
    points[~has_cell] = points[has_cell][0]
    if np.prod(np.ptp(points, axis=0) + 1.0) > _MAX_CELLS_PER_STATE * has_cell.sum():
        return None
    fields = getattr(labels[has_cell.argmax()], "_fields", ("", ""))
    default = _X_Y if fields[0] in ("x", "col", "column") else _ROW_COLUMN
    displacements = _mean_displacements(model, points, has_cell)
    varies = np.ptp(points, axis=0) > 0
    inferred = _infer_moves(list(model.action_labels), displacements, default, varies)
    if inferred is None:
        return None
    orientation, moves = inferred
    cells = points @ orientation.T
    corner, signs = cells.min(axis=0), orientation.sum(axis=1).tolist()
    names = fields if any(fields) else ("row", "column") if orientation[0, 0] else ("x", "y")
    sides = tuple(
        (names[np.abs(row).argmax()].replace("_", " "), int(first) * sign, sign)
        for row, first, sign in zip(orientation, corner, signs, strict=True)
    )
    symbols, kinds = _infer_cells(model, cells - corner, has_cell)
    wind = np.zeros(kinds.shape[1], np.int64)
    return InferredGrid(symbols, kinds, cells - corner, moves, wind, has_cell, sides)


def _is_integer_pair(label: Any) -> bool:
    is_two = isinstance(label, tuple) and len(label) == 2
    return is_two and all(isinstance(x, int | np.integer) and abs(int(x)) < 2**31 for x in label)


def _mean_displacements(model: MDP, points: Array, has_cell: Array) -> Array:
    """Return each action's mean change in the label, shape (A, 2), ignoring long jumps."""
    outcomes = model.outcomes
    states, actions = np.divmod(outcomes.pairs(), model.n_actions)
    next_states = outcomes.next_states()
    steps = points[next_states] - points[states]
    weights = outcomes.probabilities * has_cell[next_states]
    longest = np.clip(np.ptp(points, axis=0) - 1, 1, _MAX_STEP)  # Edge to edge is a wrap-around.
    weights *= (np.abs(steps) <= longest).all(axis=1)
    total, *sums = (np.bincount(actions, weights * x, model.n_actions) for x in (1, *steps.T))
    return np.column_stack(sums) / np.maximum(total, 1e-300)[:, None]


def _infer_moves(
    actions: list[Any], displacements: Array, default: Array, varies: Array
) -> tuple[Array, Array] | None:
    """Return the orientation and each action's move, or None unless the displacements confirm them.

    Moves are read from the actions' names ("up"), or else from their labels ((0, 1)), or else from
    the displacements alone. `varies` says which components of the label take several values: in a
    corridor, moves along the other one hit a wall and show no displacement.
    """
    named = [parse_move(getattr(action, "name", action)) for action in actions]
    if any(move not in (None, (0, 0), EXIT) for move in named):
        moves = np.array([(0, 0) if move in (None, EXIT) else move for move in named])
        orientation = max(
            [default, *_ORIENTATIONS],
            key=lambda orientation: np.sum(moves * (displacements @ orientation.T)).round(9),
        )
        moves = _fill_in_moves(moves, displacements @ orientation.T)
        if _moves_are_confirmed(orientation, moves, displacements, varies):
            return orientation, moves
        if None not in named:  # Otherwise a name may match by coincidence, as in WASD.
            return None
    elif all(_is_integer_pair(action) and action in MOVES and action != EXIT for action in actions):
        moves = np.array(actions) @ default.T
        confirmed = _moves_are_confirmed(default, moves, displacements, varies)
        return (default, moves) if confirmed else None
    moves = _nearest_moves(displacements @ default.T)
    if not {(-1, 0), (0, 1), (1, 0), (0, -1)} <= set(map(tuple, moves.tolist())):
        return None  # Two queue lengths also change by one at a time, but are not a grid.
    return (default, moves) if _moves_are_confirmed(default, moves, displacements, varies) else None


def _fill_in_moves(moves: Array, displacements: Array) -> Array:
    """Give each action whose name is not a move the move that it makes, unless that is taken."""
    moves, observed = moves.copy(), _nearest_moves(displacements)
    for action in np.flatnonzero(~moves.any(axis=1) & _directions_agree(observed, displacements)):
        if observed[action].tolist() not in moves.tolist():
            moves[action] = observed[action]
    return moves


def _moves_are_confirmed(
    orientation: Array, moves: Array, displacements: Array, varies: Array
) -> bool:
    """Whether the moves are distinct, cover both axes, and agree with the displacements."""
    if not (moving := (moves @ orientation * varies).any(axis=1)).any():
        return False
    # Subtract the displacement that all actions share, such as wind.
    directions = (displacements - displacements[moving].mean(axis=0)) @ orientation.T
    distinct = len(np.unique(moves, axis=0)) == len(moves)
    agree = _directions_agree(moves, directions)[moving].all()
    return bool(agree and distinct and moves.any(axis=0).all())


def _directions_agree(moves: Array, directions: Array) -> Array:
    """Whether each move points in nearly the same direction as its displacement."""
    lengths = np.linalg.norm(moves, axis=1) * np.linalg.norm(directions, axis=1)
    agree: Array = (moves * directions).sum(axis=1) > _MIN_COSINE * lengths + 1e-9
    return agree


def _nearest_moves(displacements: Array) -> Array:
    """Return -1, 0 or 1 along each axis: where an action clearly departs from the average."""
    directions = displacements - displacements.mean(axis=0)
    is_clear = np.abs(directions) > np.abs(directions).max(axis=0) / 2 + 1e-9
    return np.where(is_clear, np.sign(directions), 0).astype(int)


def _infer_cells(model: MDP, cells: Array, has_cell: Array) -> tuple[Array, Array]:
    """Return the symbol and the kind of each cell.

    A cell without a state is a wall. A terminal state shows its reward on arrival, if that is
    constant and differs from the median reward.
    """
    kinds = np.full(cells.max(axis=0) + 1, int(CellKind.WALL))
    symbols = np.full(kinds.shape, "", "U12")
    kinds[tuple(cells[has_cell].T)] = CellKind.FLOOR
    if (model.start[has_cell] == 1).any():
        start = tuple(cells[model.start.argmax()])
        kinds[start], symbols[start] = CellKind.START, "S"
    outcomes, n = model.outcomes, model.n_states
    rewards, next_states = outcomes.each_reward(), outcomes.next_states()
    lowest, highest = np.full(n, np.inf), np.full(n, -np.inf)
    np.minimum.at(lowest, next_states, rewards)
    np.maximum.at(highest, next_states, rewards)
    median = np.median(rewards)
    for state in np.flatnonzero(has_cell & model.terminal):
        cell, reward = tuple(cells[state]), highest[state]
        if reward == lowest[state] and reward != median:
            kinds[cell] = CellKind.GOAL if reward > median else CellKind.HOLE
            symbols[cell] = f"{reward:+.3g}"
        else:
            kinds[cell], symbols[cell] = CellKind.EXIT, "end"
    return symbols, kinds


@dataclass(frozen=True)
class Coordinate:
    """One component of the state: its distinct `levels`, and the level index of each state."""

    name: str
    levels: Sequence[Any]
    indices: Array

    @classmethod
    def of(cls, name: str, items: Sequence[Any]) -> Coordinate:
        levels = list(sorted_labels(list(dict.fromkeys(items)), "state")[0])
        index_of = {level: position for position, level in enumerate(levels)}
        return cls(name, levels, np.array([index_of[item] for item in items]))


@dataclass(frozen=True)
class Plane:
    """`states` laid out by two coordinates, with a panel for each combination of any others."""

    states: Array
    x: Coordinate
    y: Coordinate
    panel: Coordinate

    def spread(self, numbers: Array) -> Array:
        """Arrange an (S,) array as (panels, y, x), masked where there is no state."""
        table = np.ma.masked_all([len(c.levels) for c in (self.panel, self.y, self.x)])
        table[self.panel.indices, self.y.indices, self.x.indices] = numbers[self.states]
        return table

    @cached_property
    def curve_axes(self) -> tuple[Coordinate, Coordinate] | None:
        """A numeric coordinate with enough levels to draw curves along, and then the other one."""
        along, across = sorted((self.x, self.y), key=lambda coordinate: -len(coordinate.levels))
        fits = len(along.levels) >= _MIN_CURVE_POINTS and are_numbers(along.levels)
        return (along, across) if fits and len(self.panel.levels) == 1 else None


def are_numbers(labels: Sequence[Any]) -> bool:
    """Whether every label is a real number other than a bool."""
    return all(isinstance(x, int | float | Real) and not isinstance(x, bool) for x in labels)


def plane_of(model: MDP) -> Plane | None:
    """Lay the states out by their tuple labels or else their features, if the result is legible."""
    labels = list(model.state_labels)
    nonterminal = np.flatnonzero(~model.terminal).tolist()
    states = [state for state in nonterminal if isinstance(labels[state], tuple)]
    if 2 * len(states) > len(nonterminal):
        points = [labels[state] for state in states]
        if len(parts := _flatten("state", points)) > _MAX_COMPONENTS:  # Such as an image.
            return None
        outer = _split("state", points)
        if parts == outer and not _are_dicts(points):
            return _plane(states, outer)
        # Two positions may be too many components, and still fit with an axis for each position.
        return _plane(states, _by_variety(parts)) or _plane(states, _by_variety(outer))
    if model.features is not None and model.features.shape[1] <= 3:
        features = model.features[nonterminal].T.tolist()
        names = list(coordinates_of(model)) or [f"feature[{n}]" for n in range(len(features))]
        return _plane(nonterminal, list(zip(names, features, strict=True)))
    return None


def _plane(states: list[int], columns: list[_Component]) -> Plane | None:
    """Return the plane with the first two columns as its axes, or None if it is not legible."""
    points = list(zip(*(items for _, items in columns), strict=True))
    if len(columns) < 2 or len(set(points)) < len(points):
        return None
    names = [name.replace("_", " ") for name, _ in columns]
    x, y = (Coordinate.of(names[axis], columns[axis][1]) for axis in (0, 1))
    panel = Coordinate.of(", ".join(names[2:]), [point[2:] for point in points])
    cells = len(x.levels) * len(y.levels) * len(panel.levels)
    if len(panel.levels) > _MAX_PANELS or cells > _MAX_CELLS_PER_STATE * len(states):
        return None
    return Plane(np.array(states), x, y, panel)


def dict_fields(labels: Sequence[Any]) -> list[_Component]:
    """Return the fields that vary among the labels of dicts, and nothing for other labels."""
    if not all(isinstance(label, tuple) and label for label in labels) or not _are_dicts(labels):
        return []
    return [part for part in _split("state", labels) if len(set(part[1])) > 1]


def _by_variety(parts: list[_Component]) -> list[_Component]:
    """Drop the constant components, and put the two with the most values first, in their order."""
    varying = [part for part in parts if len(set(part[1])) > 1]
    by_levels = sorted(varying, key=lambda part: -len(set(part[1])))
    return [part for part in varying if part in by_levels[:2]] + by_levels[2:]


def _flatten(name: str, items: Sequence[Any]) -> list[_Component]:
    """Return the innermost components of nested tuples and dicts."""
    parts = _split(name, items)
    if len(parts) == 1 and not _are_dicts(items):  # An array of one number needs no subscript.
        return _flatten(name, parts[0][1])
    return [leaf for part in parts for leaf in _flatten(*part)] or [(name, items)]


def _split(name: str, items: Sequence[Any]) -> list[_Component]:
    """Return the named columns of tuples of one length, and no columns for any other items."""
    if not all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        return []
    columns = list(zip(*items, strict=True))
    if _are_dicts(items):
        return [(pairs[0][0], [value for _, value in pairs]) for pairs in columns]
    names = getattr(items[0], "_fields", [f"{name}[{n}]" for n in range(len(columns))])
    return list(zip(names, columns, strict=True))


def _are_dicts(items: Sequence[Any]) -> bool:
    """Whether all items are (key, value) pairs with the same keys, as the labels of dicts are."""

    def keys(item: tuple[Any, ...]) -> list[Any]:
        return [x[0] if isinstance(x, tuple) and len(x) == 2 else None for x in item]

    first = keys(items[0])
    return all(isinstance(key, str) for key in first) and all(keys(x) == first for x in items)


def state_names(model: MDP, states: Array) -> list[Any]:
    """Return the states' labels for an axis, or "#" and their indices if they are whole images."""
    labels = [model.state_labels[state] for state in states.tolist()]
    if isinstance(labels[0], tuple) and len(str(labels[0])) > _MAX_LABEL_LENGTH:
        return [f"#{state}" for state in states.tolist()]
    return labels


def line_name(model: MDP) -> str:
    """Return the label of the axis along which `line_of` lays out the states."""
    names = list(coordinates_of(model))
    return names[0].replace("_", " ") if len(names) == 1 else model.state_labels.kind


def line_of(model: MDP) -> tuple[Array, Array | None]:
    """Return the non-terminal states in order, and their numeric positions if they have any."""
    states = np.flatnonzero(~model.terminal)
    labels = [model.state_labels[state] for state in states.tolist()]
    if model.features is not None and model.features.shape[1] == 1:
        positions = model.features[states, 0]
    elif are_numbers(labels):
        positions = np.array(labels, dtype=float)
    else:
        return states, None
    order = positions.argsort(kind="stable")
    return states[order], positions[order]
