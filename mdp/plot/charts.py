"""Drawing states that are not on a grid: as a heatmap in a plane, or along one axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import nlargest
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.model import MDP
from mdp.plot import style
from mdp.plot.layouts import Plane, are_numbers, line_name, line_of, state_names
from mdp.plot.style import GREY, INK, PALETTE, format_numbers, label_axes, label_ticks, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

MAX_CELLS_WITH_TEXT = 500
_MAX_SIDE_WITH_LINES = 30
_PANELS_PER_ROW = 4
_MAX_REGION_LABELS = 60
_MAX_BARS = 30
_MAX_MARKERS = 60
_MAX_VARIATION = 20  # The total variation of a legible line, as a multiple of its range.


def plane_size(plane: Plane) -> tuple[float, float]:
    """Return a figure size in inches for the plane's panels."""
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
    """Draw a heatmap of `numbers`, with each state's text (by default its number) if that fits.

    If `actions` is given, the regions with the same action are outlined and labelled. The action -1
    means none.
    """
    tables, state_tables = plane.spread(numbers), plane.spread(np.arange(model.n_states))
    names = [*map(_action_text, model.action_labels), "?"]
    if tables.size > MAX_CELLS_WITH_TEXT / (2 if texts is None else 1):
        texts = None
    elif texts is None:
        texts = format_numbers(numbers)
        if actions is not None:
            texts = [f"{text}\n{names[a]}" for text, a in zip(texts, actions, strict=True)]
    panels = _panels(ax, plane)
    for panel, table, states in zip(panels, tables, state_tables, strict=True):
        indices = states.filled(0).astype(int)
        cells = None if texts is None else np.array(texts)[indices]
        draw_heatmap(panel, table, plane.x.levels, plane.y.levels, scale, cells, actions is None)
        if actions is not None:
            taken = np.where(np.ma.getmaskarray(states), -1, actions[indices])
            _draw_regions(panel, taken, names if texts is None else None)
    rows, columns = _panel_grid(len(panels))
    for number, panel in enumerate(panels):
        left, bottom = number % columns == 0, number + columns >= len(panels)
        panel.set(xlabel=plain_text(plane.x.name) * bottom, ylabel=plain_text(plane.y.name) * left)
        panel.tick_params(labelleft=left, labelbottom=bottom)
    _list_omitted_states(panels[(rows - 1) * columns], model, plane)


def _action_text(label: Any) -> str:
    """Return the short text of an action label."""
    if not are_numbers([label]):
        return plain_text(label, 14)
    return format(label, ".4g" if isinstance(label, float) else "").replace("-", "\N{MINUS SIGN}")


def _list_omitted_states(ax: Axes, model: MDP, plane: Plane) -> None:
    """List below the axes any non-terminal states that have no place in the plane."""
    missing = np.setdiff1d(np.flatnonzero(~model.terminal), plane.states)
    if missing.size:
        names = ", ".join(str(model.state_labels[state]) for state in missing[:20])
        location: dict[str, Any] = {"xycoords": ("axes fraction", ax.xaxis.label), "va": "top"}
        text = plain_text(f"not shown: {names}", 60)
        ax.annotate(text, (0, 0), size="small", color="grey", **location)


def _panel_grid(count: int) -> tuple[int, int]:
    """Return the number of rows and of columns for `count` panels."""
    return -(-count // _PANELS_PER_ROW), min(count, _PANELS_PER_ROW)


def _panels(ax: Axes, plane: Plane) -> list[Axes]:
    """Return `ax` itself, or a titled inset for each panel if there are several."""
    if len(plane.panel.levels) == 1:
        return [ax]
    rows, columns = _panel_grid(len(plane.panel.levels))
    ax.set_axis_off()
    gap, headroom = 0.02, 0.07 if rows == 1 else 0.16 / rows
    width, height, panels = (1 + gap) / columns, 1 / rows, []
    levels = style.distinct_texts([", ".join(map(str, level)) for level in plane.panel.levels], 20)
    for number, level in enumerate(levels):
        row, column = divmod(number, columns)
        box = (column * width, (rows - 1 - row) * height, width - gap, height - headroom)
        panels.append(ax.inset_axes(box))
        title = f"{plain_text(plane.panel.name, 24)} = {level}"
        panels[-1].set_title(title, fontsize="medium", pad=3)
    return panels


def draw_heatmap(
    ax: Axes,
    table: Array,
    x_levels: Sequence[Any],
    y_levels: Sequence[Any],
    scale: ScalarMappable,
    texts: Array | None,
    grid_lines: bool = True,
) -> None:
    """Draw a masked (y, x) table as a heatmap, with row 0 at the bottom. Masked cells are white."""
    blank = np.ma.getmaskarray(table)
    colours = np.where(blank[..., None], 1.0, style.to_rgb(scale, np.ma.filled(table, np.nan)))
    xs, ys = _level_axis(ax.xaxis, x_levels), _level_axis(ax.yaxis, y_levels)
    x_step, y_step = (at[1] - at[0] if len(at) > 1 else 1 for at in (xs, ys))
    extent = (xs[0] - x_step / 2, xs[-1] + x_step / 2, ys[0] - y_step / 2, ys[-1] + y_step / 2)
    # Smoothing would blend neighbouring states, and give two actions the colour of a third.
    ax.imshow(colours, origin="lower", aspect="auto", extent=extent, interpolation="nearest")
    ax.grid(False)
    if grid_lines and max(table.shape) <= _MAX_SIDE_WITH_LINES:
        ax.vlines(xs[1:] - x_step / 2, *extent[2:], color="white", linewidth=0.5)
        ax.hlines(ys[1:] - y_step / 2, *extent[:2], color="white", linewidth=0.5)
    if texts is not None:
        lines = [text.split("\n") for text in texts[~blank]]
        longest = max([1, *(len(line) for each in lines for line in each)])
        height = 0.55 if max(map(len, lines), default=1) == 1 else 0.36
        size = (min(0.7, 1.25 / longest) * x_step, height * y_step)
        for y, x in np.argwhere(~blank & (texts != "")):
            colour = style.text_colour_on(colours[y, x])
            style.add_fitted_text(ax, xs[x], ys[y], texts[y, x], size, max_points=11, color=colour)


def _level_axis(axis: Any, levels: Sequence[Any]) -> Array:
    """Set up an axis for `levels`, and return their coordinates.

    Evenly spaced numbers keep their own values, so that users can plot over the heatmap.
    """
    from matplotlib.ticker import MaxNLocator

    if len(levels) > 1 and are_numbers(levels):
        numbers = np.array(levels, dtype=float)
        gaps = np.diff(numbers)
        if gaps[0] > 0 and np.allclose(gaps, gaps[0], rtol=1e-3, atol=0):
            are_integers = bool((numbers == numbers.round()).all())
            axis.set_major_locator(MaxNLocator("auto", integer=are_integers, steps=[1, 2, 5, 10]))
            return numbers
    label_ticks(axis, levels)
    return np.arange(len(levels), dtype=float)


def _draw_regions(ax: Axes, actions: Array, names: Sequence[str] | None) -> None:
    """Outline the regions of a (y, x) table of actions over a heatmap. -1 marks no state."""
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
    font = {"color": INK, "path_effects": [withStroke(linewidth=2.5, foreground="white")]}
    for distance, row, column in nlargest(_MAX_REGION_LABELS, _region_centres(actions)):
        name = names[actions[row, column]]
        size = cell * distance * (min(1.3, 2.6 / max(len(name), 1)), 1.3)
        x, y = origin + cell * (column + 0.5, row + 0.5)
        style.add_fitted_text(ax, x, y, name, tuple(size), max_points=12, **font)


def _region_centres(actions: Array) -> Iterator[tuple[float, int, int]]:
    """Yield (distance from the border, y, x) for the most central cell of each connected region."""
    from scipy import ndimage

    for action in np.unique(actions[actions >= 0]):
        taken = actions == action
        regions, _ = ndimage.label(taken, np.ones((3, 3)))
        distances = ndimage.distance_transform_edt(np.pad(taken, 1))[1:-1, 1:-1]
        for number, box in enumerate(ndimage.find_objects(regions), 1):
            within = np.where(regions[box] == number, distances[box], 0)
            central = np.argwhere(within == within.max())
            y, x = central[len(central) // 2]
            yield within.max(), y + box[0].start, x + box[1].start


def draw_line(
    ax: Axes, model: MDP, numbers: Array, weights: Array | None, label: str, colour: Any
) -> None:
    """Draw a bar for each of a few named states, with its action, or else a curve over states."""
    states, positions = line_of(model)
    shown = style.with_gaps(numbers[states])
    if positions is None and len(states) <= _MAX_BARS:
        lengths = np.nan_to_num(shown)
        ax.barh(range(len(states)), lengths, height=0.6, color=colour)
        for row, text in enumerate(format_numbers(numbers[states], digits=4)):
            text += "" if weights is None else _action_annotation(weights[states[row]], model)
            # To the left of a negative bar, the annotation would overlap the state labels.
            end = max(lengths[row], 0), row
            ax.annotate(text, end, (4, 0), textcoords="offset points", va="center")
        label_ticks(ax.yaxis, state_names(model, states))
        ax.set(xlim=bar_limits(lengths.min(), lengths.max()), ylim=(len(states) - 0.4, -0.6))
        label_axes(ax, label, model.state_labels.kind).yaxis.grid(False)
        return
    xs, are_few = _state_axis(ax, model, states, positions), len(states) <= _MAX_MARKERS
    if _is_spiky(shown):
        ax.vlines(xs[shown != 0], 0, shown[shown != 0], color=colour, linewidth=2)
        ax.plot(xs, shown, "o", color=colour, markersize=5 if are_few else 2)
    elif not are_few and _is_rough(shown):
        ax.plot(xs, shown, ".", color=colour, markersize=5, rasterized=len(states) > 5_000)
    else:
        ax.plot(xs, shown, "o-" if are_few else "-", color=colour, linewidth=2, markersize=5)
    for infinity, edge, marker in ((-np.inf, 0, "v"), (np.inf, 1, "^")):
        if (infinite := xs[numbers[states] == infinity]).size:
            where: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(infinite, np.full(infinite.size, edge), marker, color=PALETTE[3], **where)
    label_axes(ax, line_name(model), label)


def draw_curves(ax: Axes, plane: Plane, numbers: Array, label: str) -> None:
    """Draw an (S,) array along the first of `plane.curve_axes`, for each level of the second."""
    assert plane.curve_axes is not None
    along, across = plane.curve_axes
    table = np.full((len(across.levels), len(along.levels)), np.nan)
    table[across.indices, along.indices] = numbers[plane.states]
    label_axes(ax, along.name, label)
    if len(table) <= len(style.LINE_COLOURS):
        ax.set_prop_cycle(color=style.LINE_COLOURS)
        levels = [f"{x:.4g}" if isinstance(x, float) else x for x in across.levels]
        names = [f"{across.name} = {level}" for level in levels]
        lines = ax.plot(along.levels, table.T, linewidth=2)
        style.add_legend(ax, list(zip(lines, names, strict=True)))
    else:  # The palest colours of the scale are too light for a line.
        scale = style.colour_scale((*style.VALUE_COLOURS[2:], INK), (0, len(table) - 1))
        ax.set_prop_cycle(color=style.to_rgb(scale, range(len(table))))
        ax.plot(along.levels, table.T, linewidth=1)
        label_ticks(style.add_colour_bar(ax, scale, across.name).yaxis, across.levels)


def bar_limits(low: float, high: float) -> tuple[float, float]:
    """Return axis limits for bars that start at 0, with space for their annotations."""
    low, high = min(low, 0), max(high, 0)
    return 1.05 * low, high + 0.45 * (high - low or 1)


def _action_annotation(weights: Array, model: MDP) -> str:
    """Return a state's most probable action, or those that tie, as the end of an annotation."""
    tied = np.flatnonzero((weights > 0) & (weights > weights.max() - 1e-5)).tolist()
    names = [plain_text(model.action_labels[action], 20) for action in tied[:2]]
    return f"  ({', '.join(names + ['…'] * (len(tied) > 2))})" if tied else ""


def _is_spiky(numbers: Array) -> bool:
    """Whether most numbers are 0 and the others are mostly isolated, as is common for blame."""
    nonzero = numbers != 0
    adjacent = np.sum(nonzero[1:] & nonzero[:-1])
    return bool(2 * adjacent < nonzero.sum() < min(len(numbers) / 2, 1000))


def _is_rough(numbers: Array) -> bool:
    """Whether the total variation is so large that a line through the numbers is illegible."""
    defined = numbers[~np.isnan(numbers)]
    variation = np.abs(np.diff(defined)).sum()
    return bool(defined.size and variation > _MAX_VARIATION * np.ptp(defined))


def draw_action_dots(ax: Axes, model: MDP, weights: Array) -> None:
    """Draw a dot for each action of each state, with an area proportional to its weight."""
    states, positions = line_of(model)
    xs, weights = _state_axis(ax, model, states, positions), weights[states]
    if are_numbers(model.action_labels):
        ys = np.array(list(model.action_labels), dtype=float)
        ax.locator_params(axis="y", integer=bool((ys == ys.round()).all()), min_n_ticks=1)
        taken = ys[weights.argmax(axis=1)]
        if (np.count_nonzero(weights, axis=1) == 1).all() and not _is_rough(taken):
            ax.step(xs, taken, where="mid", color=GREY, linewidth=1)
    else:
        listed = weights.any(axis=0) | (model.n_actions <= 12)  # Of many, only the used ones.
        ys = listed.cumsum() - 1.0
        label_ticks(ax.yaxis, [model.action_labels[action] for action in np.flatnonzero(listed)])
        ax.set_ylim(-0.6, listed.sum() - 0.4)
    rows, actions = np.nonzero(weights > 0.005)
    area = np.clip(2000 / len(states), 4, 120) * weights[rows, actions]
    ax.scatter(xs[rows], ys[actions], area, color=PALETTE[0], linewidth=0, zorder=3)
    label_axes(ax, line_name(model), "action")


def _state_axis(ax: Axes, model: MDP, states: Array, positions: Array | None) -> Array:
    """Set up the x-axis for `states`, and return their x coordinates."""
    if positions is None:
        label_ticks(ax.xaxis, state_names(model, states))
        ax.set_xlim(-0.6, len(states) - 0.4)
        return np.arange(len(states))
    ax.locator_params(axis="x", integer=bool((positions == positions.round()).all()))
    return positions
