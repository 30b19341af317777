"""Finds where to draw the states of a model that is not a grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.continuous.grid import coordinates_of
from mdp.models.labels import sorted_labels
from mdp.models.model import MDP

MAX_PANELS = 12
_MOST_CELLS_A_STATE = 20


@dataclass(frozen=True)
class Coordinate:
    """One way in which things differ: its distinct `levels`, and each thing's place among them."""

    name: str
    levels: Sequence[Any]
    places: Array

    @classmethod
    def of(cls, name: str, items: Sequence[Any]) -> "Coordinate":
        levels = list(sorted_labels(list(dict.fromkeys(items)), "state")[0])
        place = {level: position for position, level in enumerate(levels)}
        return cls(name, levels, np.array([place[item] for item in items]))

    @property
    def numeric(self) -> bool:
        return are_numbers(self.levels)


@dataclass(frozen=True)
class Plane:
    """`states` laid out by two coordinates, in one panel for each combination of any others."""

    states: Array
    x: Coordinate
    y: Coordinate
    panel: Coordinate

    def spread(self, numbers: Array) -> Array:
        """One number for each of the model's states as (panels, y, x), masked where none lies."""
        table = np.ma.masked_all([len(c.levels) for c in (self.panel, self.y, self.x)])
        table[self.panel.places, self.y.places, self.x.places] = numbers[self.states]
        return table


def are_numbers(labels: Sequence[Any]) -> bool:
    return all(isinstance(x, int | float | Real) and not isinstance(x, bool) for x in labels)


def plane_of(model: MDP) -> Plane | None:
    """Lay the states out by their tuple labels, or else by their features, if that is readable."""
    labels = list(model.state_labels)
    live = np.flatnonzero(~model.terminal).tolist()
    states = [state for state in live if isinstance(labels[state], tuple)]
    if 2 * len(states) > len(live):
        points, stem = [labels[state] for state in states], "state"
        fields = getattr(points[0], "_fields", ())
    elif model.features is not None and model.features.shape[1] <= 3:
        states, points, stem = live, list(map(tuple, model.features[live].tolist())), "feature"
        fields = tuple(coordinates_of(model))
    else:
        return None
    width = len(points[0])
    if width < 2 or any(len(point) != width for point in points) or len(set(points)) < len(points):
        return None
    names = [field.replace("_", " ") for field in fields] or [f"{stem}[{n}]" for n in range(width)]
    x, y = (Coordinate.of(names[axis], [point[axis] for point in points]) for axis in (0, 1))
    panel = Coordinate.of(", ".join(names[2:]), [point[2:] for point in points])
    cells = len(x.levels) * len(y.levels) * len(panel.levels)
    if len(panel.levels) > MAX_PANELS or cells > _MOST_CELLS_A_STATE * len(states):
        return None
    return Plane(np.array(states), x, y, panel)


def line_name(model: MDP) -> str:
    """What to call the axis along which `line_of` lays the states."""
    names = list(coordinates_of(model))
    return names[0].replace("_", " ") if len(names) == 1 else "state"


def line_of(model: MDP) -> tuple[Array, Array | None]:
    """The states that are not terminal, in order, and the number that each stands for, if any."""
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
