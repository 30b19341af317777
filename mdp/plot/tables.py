"""Draws tables of colour: models with two coordinates, and Q values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.model import MDP
from mdp.plot.cells import write
from mdp.plot.coordinates import Plane, are_numbers
from mdp.plot.regions import draw_regions
from mdp.plot.style import ink_on, literal, name_ticks, number_texts, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

MAX_CELLS_WITH_TEXT = 500
_MAX_SIDE_WITH_LINES = 30
_PANELS_A_ROW = 4


def plane_size(plane: Plane) -> tuple[float, float]:
    """Inches that suit the plane's panels."""
    rows, columns = _panel_grid(len(plane.panel.levels))
    return {1: (6.4, 5.2), 2: (10, 3.9)}.get(rows * columns, (10, 2.3 * rows + 1))


def draw_plane(
    ax: Axes,
    model: MDP,
    plane: Plane,
    numbers: Array,
    scale: ScalarMappable,
    texts: Sequence[str] | None = None,
    actions: Array | None = None,
) -> None:
    """Colour each state by its number, and write its text, by default that number, if it fits.

    The regions of each state's `actions` are outlined and named; -1 is no action.
    """
    tables, which = plane.spread(numbers), plane.spread(np.arange(model.n_states))
    roomy = tables.size <= MAX_CELLS_WITH_TEXT / (2 if texts is None else 1)
    words = np.array(number_texts(numbers) if texts is None else texts) if roomy else None
    names = [*map(_short, model.action_labels), "?"]
    if words is not None and actions is not None:
        words = np.array([f"{word}\n{names[a]}" for word, a in zip(words, actions, strict=True)])
    panels = _panels(ax, plane)
    for panel, table, states in zip(panels, tables, which, strict=True):
        places = states.filled(0).astype(int)
        cells = None if words is None else words[places]
        draw_table(
            panel, table, plane.x.levels, plane.y.levels, scale, cells, ruled=actions is None
        )
        if actions is not None:
            taken = np.where(np.ma.getmaskarray(states), -1, actions[places])
            draw_regions(panel, taken, names if words is None else None)
    rows, columns = _panel_grid(len(panels))
    for number, panel in enumerate(panels):
        left, bottom = number % columns == 0, number + columns >= len(panels)
        panel.set(xlabel=literal(plane.x.name) * bottom, ylabel=literal(plane.y.name) * left)
        panel.tick_params(labelleft=left, labelbottom=bottom)
    _note_what_is_missing(panels[(rows - 1) * columns], model, plane)


def _short(label: Any) -> str:
    if not are_numbers([label]):
        return literal(label, 14)
    return format(label, ".4g" if isinstance(label, float) else "").replace("-", "\N{MINUS SIGN}")


def _note_what_is_missing(ax: Axes, model: MDP, plane: Plane) -> None:
    missing = np.setdiff1d(np.flatnonzero(~model.terminal), plane.states)
    if missing.size:
        names = ", ".join(str(model.state_labels[state]) for state in missing[:20])
        place: dict[str, Any] = {"xycoords": ("axes fraction", ax.xaxis.label), "va": "top"}
        ax.annotate(literal(f"not shown: {names}", 60), (0, 0), size="small", color="grey", **place)


def _panel_grid(count: int) -> tuple[int, int]:
    return -(-count // _PANELS_A_ROW), min(count, _PANELS_A_ROW)


def _panels(ax: Axes, plane: Plane) -> list[Axes]:
    """`ax` itself, or as many titled axes inside it as the plane has panels."""
    if len(plane.panel.levels) == 1:
        return [ax]
    rows, columns = _panel_grid(len(plane.panel.levels))
    ax.set_axis_off()
    gap, headroom = 0.02, 0.07 if rows == 1 else 0.16 / rows
    width, height, panels = (1 + gap) / columns, 1 / rows, []
    for number, level in enumerate(plane.panel.levels):
        row, column = divmod(number, columns)
        box = (column * width, (rows - 1 - row) * height, width - gap, height - headroom)
        panels.append(ax.inset_axes(box))
        title = f"{plane.panel.name} = {', '.join(map(str, level))}"
        panels[-1].set_title(literal(title), fontsize="medium", pad=3)
    return panels


def draw_table(
    ax: Axes,
    table: Array,
    x_levels: Sequence[Any],
    y_levels: Sequence[Any],
    scale: ScalarMappable,
    texts: Array | None,
    ruled: bool = True,
) -> None:
    """Colour a masked (y, x) table from the bottom up. Masked cells stay blank."""
    blank = np.ma.getmaskarray(table)
    colours = np.where(blank[..., None], 1.0, shade(scale, np.ma.filled(table, np.nan)))
    xs, ys = _positions(ax.xaxis, x_levels), _positions(ax.yaxis, y_levels)
    x_step, y_step = (at[1] - at[0] if len(at) > 1 else 1 for at in (xs, ys))
    extent = (xs[0] - x_step / 2, xs[-1] + x_step / 2, ys[0] - y_step / 2, ys[-1] + y_step / 2)
    ax.imshow(colours, origin="lower", aspect="auto", extent=extent)
    ax.grid(False)
    if ruled and max(table.shape) <= _MAX_SIDE_WITH_LINES:
        ax.vlines(xs[1:] - x_step / 2, *extent[2:], color="white", linewidth=0.5)
        ax.hlines(ys[1:] - y_step / 2, *extent[:2], color="white", linewidth=0.5)
    if texts is not None:
        lines = [text.split("\n") for text in texts[~blank]]
        longest = max([1, *(len(line) for each in lines for line in each)])
        height = 0.55 if max(map(len, lines), default=1) == 1 else 0.36
        room = (min(0.7, 1.25 / longest) * x_step, height * y_step)
        for y, x in np.argwhere(~blank & (texts != "")):
            ink = ink_on(colours[y, x])
            write(ax, xs[x], ys[y], texts[y, x], room, largest=11, color=ink)


def _positions(axis: Any, levels: Sequence[Any]) -> Array:
    """Evenly spaced numbers stand where they are, so that users can draw over them."""
    from matplotlib.ticker import MaxNLocator

    if len(levels) > 1 and are_numbers(levels):
        numbers = np.array(levels, dtype=float)
        gaps = np.diff(numbers)
        if gaps[0] > 0 and np.allclose(gaps, gaps[0], rtol=1e-3, atol=0):
            whole = bool((numbers == numbers.round()).all())
            axis.set_major_locator(MaxNLocator("auto", integer=whole, steps=[1, 2, 5, 10]))
            return numbers
    name_ticks(axis, levels)
    return np.arange(len(levels), dtype=float)
