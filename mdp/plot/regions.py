"""Outlines a policy over a table of values: a border where the action changes, and its name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.plot.cells import write
from mdp.plot.style import INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 60


def draw_regions(ax: Axes, actions: Array, names: Sequence[str] | None) -> None:
    """Draw over the image of `ax`. `actions` is a (y, x) table, with -1 where there is no state."""
    from matplotlib.collections import LineCollection
    from matplotlib.patheffects import withStroke

    left, right, bottom, top = ax.images[-1].get_extent()
    origin, cell = np.array([left, bottom]), np.array([right - left, top - bottom])
    cell /= actions.shape[::-1]
    borders = []
    for table, order in ((actions, 1), (actions.T, -1)):
        y, x = np.nonzero((np.diff(table) != 0) & (np.minimum(table[:, 1:], table[:, :-1]) >= 0))
        borders.append(np.stack([np.c_[x + 1, y], np.c_[x + 1, y + 1]], axis=1)[..., ::order])
    width = np.clip(20 / max(actions.shape), 0.4, 1.6)
    lines: Any = origin + cell * np.concatenate(borders)
    ax.add_collection(LineCollection(lines, color=INK, linewidth=width, capstyle="round"))
    if names is None:
        return
    style = {"color": INK, "path_effects": [withStroke(linewidth=2.5, foreground="white")]}
    for depth, row, column in sorted(_middles(actions), reverse=True)[:_MOST_NAMES]:
        name = names[actions[row, column]]
        room = cell * depth * (min(1.3, 2.6 / max(len(name), 1)), 1.3)
        x, y = origin + cell * (column + 0.5, row + 0.5)
        write(ax, x, y, name, tuple(room), largest=12, **style)


def _middles(actions: Array) -> Iterator[tuple[float, int, int]]:
    """For each region with one action: how deep its deepest cell lies, and that cell."""
    from scipy import ndimage

    for action in np.unique(actions[actions >= 0]):
        taken = actions == action
        regions, _ = ndimage.label(taken, np.ones((3, 3)))
        depths = ndimage.distance_transform_edt(np.pad(taken, 1))[1:-1, 1:-1]
        for number, box in enumerate(ndimage.find_objects(regions), 1):
            own = np.where(regions[box] == number, depths[box], 0)
            deepest = np.argwhere(own == own.max())
            y, x = deepest[len(deepest) // 2]
            yield own.max(), y + box[0].start, x + box[1].start
