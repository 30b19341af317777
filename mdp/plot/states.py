"""Plots of a value, a loss or an action for each state. The model determines their form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_number
from mdp.models.grid_layout import MOVES, GridLayout
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.plot import charts, grids, style
from mdp.plot.inputs import action_weights, model_to_plot, most_probable_path, numbers_of
from mdp.plot.layouts import Plane, are_numbers, grid_of, plane_of, state_names
from mdp.plot.style import Limits
from mdp.policies.policy import Policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

# A loss below twice the planners' default tolerance may be only their error, so it is drawn as 0.
_NEGLIGIBLE_LOSS = 2e-6
_MIN_QUANTITIES = 13  # This many numeric actions are too many to tell apart by colour.
_MIN_MIXED_WEIGHT = 0.05  # A second action with more weight than this marks a state as stochastic.


def values(
    values: Any,
    model: MDP | POMDP,
    *,
    policy: Any = None,
    label: str = "value",
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one number for each state: an (S,) array, a result's `.values`, or an agent's.

    A grid is drawn as a heatmap with the arrows of `policy`, by default the result's own. States
    that are tuples, or have two features, are drawn as a heatmap, on which a given `policy` is
    outlined, or as curves if they pair a fine grid of real numbers with a few levels. Numbered
    states are drawn as a curve, and named ones as bars. `limits` fixes the ends of the scale.
    """
    model = model_to_plot(values, model)
    numbers = numbers_of(values, "values", model)
    if policy is None and isinstance(getattr(values, "policy", values), Policy):
        policy = values if grid_of(model) is not None or plane_of(model) is None else None
    return _plot_numbers(ax, model, numbers, policy, style.VALUE_COLOURS, limits, label)


def regret(
    regret: Any,
    model: MDP,
    *,
    policy: Any = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the regret from each state: a Regret's `.per_state`, or an (S,) array. See `values`."""
    numbers = numbers_of(regret, "per_state", model)
    return _plot_numbers(ax, model, numbers, policy, style.LOSS_COLOURS, limits, "regret")


def blame(
    regret: Any,
    model: MDP,
    *,
    policy: Any = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each state's share of the regret: a Regret's `.blame`, or an array. See `values`."""
    numbers = numbers_of(regret, "blame", model)
    return _plot_numbers(ax, model, numbers, policy, style.LOSS_COLOURS, limits, "blame")


def _plot_numbers(
    ax: Axes | None,
    model: MDP,
    numbers: Array,
    policy: Any,
    colours: Sequence[str],
    limits: Limits | None,
    label: str,
) -> Axes:
    weights = None if policy is None else action_weights(policy, model)
    shown = numbers[shown_states(model)]
    if colours is style.LOSS_COLOURS:
        if np.abs(shown).max() < _NEGLIGIBLE_LOSS:
            numbers = shown = np.zeros_like(numbers)
        shown = np.append(shown, 0)  # The scale always includes 0, which is white.
    scale = style.colour_scale(colours, _scale_limits(limits, shown))
    ax = style.axes_or_new(ax, figure_size(model))
    if draw_numbers(ax, model, numbers, weights, scale, label):
        style.add_colour_bar(ax, scale, label)
    elif limits is not None:
        (ax.set_xlim if ax.containers else ax.set_ylim)(*limits)
    return ax


def _scale_limits(limits: Limits | None, shown: Array) -> Limits:
    if limits is None:
        return style.finite_range(shown)
    low, high = (check_number("limits", end) for end in limits)
    if low > high:
        raise ValueError(f"limits must be (low, high), not {limits!r}")
    return style.finite_range([low, high])


def shown_states(model: MDP) -> Array:
    """Return the (S,) mask of the states whose numbers are drawn."""
    return ~model.terminal if (grid := grid_of(model)) is None else grid.has_moves


def figure_size(model: MDP) -> tuple[float, float]:
    """Return a figure size in inches for one plot of this model's states."""
    if (grid := grid_of(model)) is not None:
        return grids.figure_size(grid)
    plane = plane_of(model)
    return style.CHART_SIZE if plane is None or _has_few_curves(plane) else charts.plane_size(plane)


def _has_few_curves(plane: Plane) -> bool:
    """Whether the plane is a fine grid of real numbers by a few levels, which curves show best."""
    if plane.curve_axes is None:
        return False
    along, across = plane.curve_axes
    return len(across.levels) <= len(style.LINE_COLOURS) and any(x % 1 for x in along.levels)


def draw_numbers(
    ax: Axes, model: MDP, numbers: Array, weights: Array | None, scale: ScalarMappable, label: str
) -> bool:
    """Draw a number for each state, in the model's layout. Return whether it uses `scale`."""
    if (grid := grid_of(model)) is not None:
        background = grids.draw_cells(ax, grid, style.to_rgb(scale, numbers))
        text_fits = max(grid.shape) <= grids.MAX_SIDE_FOR_NUMBERS
        if text_fits:
            grids.draw_numbers(ax, grid, numbers, background, low=weights is not None)
        if weights is not None and max(grid.shape) <= grids.MAX_SIDE_FOR_ARROWS:
            grids.draw_arrows(ax, grid, weights, background, high=text_fits)
        elif weights is not None:
            grids.draw_flow(ax, grid, weights)
            grids.draw_path(ax, grid, most_probable_path(weights, model), style.PALETTE[1])
    elif (plane := plane_of(model)) is not None:
        if weights is None and _has_few_curves(plane):
            charts.draw_curves(ax, plane, numbers, label)
            return False
        actions = None if weights is None else weights.argmax(axis=1) - ~weights.any(axis=1)
        charts.draw_plane(ax, model, plane, numbers, scale, actions=actions)
    else:
        charts.draw_line(ax, model, numbers, weights, label, scale.get_cmap()(0.8))
        return False
    return True


def policy(policy: Any, model: MDP | POMDP, *, step: int = 0, ax: Axes | None = None) -> Axes:
    """Plot a policy's actions in each state. For a solution, all optimal actions are drawn.

    A grid has arrows whose lengths show the probabilities, or beyond 45 cells a side a colour for
    each move. States with two coordinates have the colour of their most probable action, and a dot
    if they also take others. If the actions are many numbers, such as amounts to save, they are
    curves along the finer numeric coordinate instead. Other models have a dot for each action
    taken. `step` is for a policy that depends on the step. Nothing is drawn in a state that an
    agent never visited.
    """
    model = model_to_plot(policy, model)
    weights = action_weights(policy, model, check_count("step", step, least=0))
    plane = plane_of(model) if (grid := grid_of(model)) is None else None
    is_quantity = model.n_actions >= _MIN_QUANTITIES and are_numbers(model.action_labels)
    if plane is not None and plane.curve_axes and is_quantity:
        return _policy_as_curves(style.axes_or_new(ax, style.CHART_SIZE), model, plane, weights)
    ax = style.axes_or_new(ax, figure_size(model))
    if grid is not None:
        _policy_on_grid(ax, grid, weights)
    elif plane is not None:
        _policy_on_plane(ax, model, plane, weights)
    else:
        charts.draw_action_dots(ax, model, weights)
    return ax


def values_and_policy(numbers: Any, actions: Any, model: MDP, label: str = "value") -> Any:
    """Return a detached figure: arrows over the values on a grid, and otherwise two plots."""
    (width, height), on_grid = figure_size(model), grid_of(model) is not None
    rows, columns = (1, 1) if on_grid else (2, 1) if width > 7 else (1, 2)
    shrink = 1 if on_grid else 0.8
    axes = style.detached_axes((width * columns * shrink, height * rows * shrink), rows, columns)
    outlined = None if not on_grid and plane_of(model) else actions
    values(numbers, model, policy=outlined, label=label, ax=axes[0])
    if not on_grid:
        policy(actions, model, ax=axes[1])
    return axes[0].figure


def _policy_as_curves(ax: Axes, model: MDP, plane: Plane, weights: Array) -> Axes:
    with np.errstate(invalid="ignore"):  # A state without actions leaves a gap.
        means = weights @ np.array(list(model.action_labels), float) / weights.sum(axis=1)
    is_mixed = (np.count_nonzero(weights, axis=1) > 1).any()
    charts.draw_curves(ax, plane, means, "mean action" if is_mixed else "action")
    return ax


def _policy_on_grid(ax: Axes, grid: GridLayout, weights: Array) -> None:
    if max(grid.shape) <= grids.MAX_SIDE_FOR_ARROWS:
        grids.draw_arrows(ax, grid, weights, grids.draw_cells(ax, grid), high=False)
    else:
        names = [MOVES[down, right][0] for down, right in grid.moves.tolist()]
        scale = action_scale(names)
        colours = style.to_rgb(scale, weights.argmax(axis=1))
        grids.draw_cells(ax, grid, np.where(weights.any(axis=1, keepdims=True), colours, 1.0))
        style.label_ticks(style.add_colour_bar(ax, scale, "action").yaxis, names)


def _policy_on_plane(ax: Axes, model: MDP, plane: Plane, weights: Array) -> None:
    labels, actions = model.action_labels, weights.argmax(axis=1)
    scale = action_scale(labels)
    # Short names go in the cells, so that no reader has to match shades.
    short = all(len(str(label)) <= 3 for label in labels)
    names = [style.plain_text(label) if short else "" for label in labels]
    is_mixed = (weights > _MIN_MIXED_WEIGHT).sum(axis=1) > 1
    unvisited = ~weights.any(axis=1) & ~model.terminal
    texts = np.char.add(np.take(names, actions), np.where(is_mixed, "•", ""))
    texts[unvisited] = "?"
    scale.set_cmap(scale.get_cmap().with_extremes(bad="0.93"))
    charts.draw_plane(ax, model, plane, np.where(unvisited, np.nan, actions), scale, list(texts))
    style.label_ticks(style.add_colour_bar(ax, scale, "action").yaxis, labels)


def action_scale(labels: Sequence[Any]) -> ScalarMappable:
    """Return a colour for each action: a sequential scale if the labels are numbers."""
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize, to_rgba_array

    count = len(labels)
    if count > len(style.PALETTE) or (count > 2 and are_numbers(labels)):
        signed = are_numbers(labels) and min(labels) == -max(labels)
        colours = colormaps["PuOr_r" if signed else "viridis"](np.linspace(0.08, 0.92, count))
    else:
        # Neighbouring actions differ in lightness as well as in hue.
        colours = to_rgba_array([style.PALETTE[n] for n in (0, 1, 5, 6, 2, 3, 4, 7)[:count]])
    return ScalarMappable(Normalize(-0.5, count - 0.5), ListedColormap(colours))


def q_values(
    q_values: Any, model: MDP | POMDP, *, limits: Limits | None = None, ax: Axes | None = None
) -> Axes:
    """Plot an (S, A) table, a result's `.q_values`, or an agent's.

    A grid's cells are split into a triangle for each move, with the largest Q values in bold. Any
    other model is drawn as a heatmap of its states against their available actions.
    """
    model = model_to_plot(q_values, model)
    numbers = numbers_of(q_values, "q_values", model)
    grid, drawn = grid_of(model), shown_states(model)
    if grid is not model.grid and grid is not None:
        numbers = np.where(model.available, numbers, -np.inf)
        grid = grid if max(grid.shape) <= grids.MAX_SIDE_FOR_ARROWS else None
    shown = numbers[model.available & drawn[:, None]]
    scale = style.colour_scale(style.VALUE_COLOURS, _scale_limits(limits, shown))
    if grid is not None and max(grid.shape) > grids.MAX_SIDE_FOR_ARROWS:
        raise ValueError(
            f"triangles cannot be read past {grids.MAX_SIDE_FOR_ARROWS} cells a side. Plot one "
            "action at a time, with plot.values(q_values[:, action], model)"
        )
    ax = style.axes_or_new(ax, style.CHART_SIZE if grid is None else grids.figure_size(grid, 12))
    if grid is not None:
        colours = style.to_rgb(scale, numbers)
        grids.draw_cells(ax, grid, colours[:, 0])
        grids.draw_triangles(ax, grid, numbers, colours)
    else:
        table = np.ma.masked_array(numbers, ~model.available)[drawn].T
        states, texts = state_names(model, np.flatnonzero(drawn)), None
        if table.size <= charts.MAX_CELLS_WITH_TEXT:
            texts = np.reshape(style.format_numbers(table.filled(np.nan)), table.shape)
        charts.draw_heatmap(ax, table, states, model.action_labels, scale, texts)
        ax.set(xlabel=model.state_labels.kind, ylabel="action")
    style.add_colour_bar(ax, scale, "Q value")
    return ax
