"""Plots of what is known about each state. The model decides what form they take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_number
from mdp.models.grid_layout import MOVES, GridLayout
from mdp.models.model import MDP
from mdp.plot import cells, lines, style, tables
from mdp.plot.coordinates import Plane, are_numbers, plane_of
from mdp.plot.inputs import likeliest_route, numbers_of, weights_of
from mdp.plot.sketches import grid_of
from mdp.plot.style import Limits
from mdp.policies.policy import Policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable


def values(
    values: Any,
    model: MDP,
    *,
    policy: Any = None,
    label: str = "value",
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one number for each state: an (S,) array, a result's `.values`, or an agent's.

    A grid becomes a heatmap with the arrows of `policy`, by default the result's own. States that
    are tuples, or have two features, become a heatmap, on which a given `policy` is outlined;
    numbers, a curve; and names, bars. `limits` fixes the ends of the scale.
    """
    numbers = numbers_of(values, "values", model)
    if policy is None and isinstance(getattr(values, "policy", values), Policy):
        policy = values if grid_of(model) is not None or plane_of(model) is None else None
    return _plot(ax, model, numbers, policy, style.VALUE_COLOURS, limits, label)


def regret(
    regret: Any,
    model: MDP,
    *,
    policy: Any = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot where a loss is felt: a Regret's `.per_state`, or an (S,) array. See `values`."""
    numbers = numbers_of(regret, "per_state", model)
    return _plot(ax, model, numbers, policy, style.LOSS_COLOURS, limits, "regret")


def blame(
    regret: Any,
    model: MDP,
    *,
    policy: Any = None,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot where a loss is caused: a Regret's `.blame`, or an (S,) array. See `values`."""
    numbers = numbers_of(regret, "blame", model)
    return _plot(ax, model, numbers, policy, style.LOSS_COLOURS, limits, "blame")


def _plot(
    ax: Axes | None,
    model: MDP,
    numbers: Array,
    policy: Any,
    colours: Sequence[str],
    limits: Limits | None,
    label: str,
) -> Axes:
    weights = None if policy is None else weights_of(policy, model)
    shown = numbers[shown_states(model)]
    if colours is style.LOSS_COLOURS:
        # No loss is white, and a loss that is only a planner's tolerance is no loss.
        numbers = np.zeros_like(numbers) if np.abs(shown).max() < 2e-6 else numbers
        shown = np.append(numbers[shown_states(model)], 0)
    scale = style.colour_scale(colours, _checked(limits) or style.finite_range(shown))
    ax = style.axes_or_new(ax, figure_size(model))
    if draw_numbers(ax, model, numbers, weights, scale, label):
        style.add_colour_bar(ax, scale, label)
    elif limits is not None:
        (ax.set_xlim if ax.containers else ax.set_ylim)(*limits)
    return ax


def _checked(limits: Limits | None) -> Limits | None:
    if limits is None:
        return None
    low, high = (check_number("limits", end) for end in limits)
    if low > high:
        raise ValueError(f"limits must be (low, high), not {limits!r}")
    return style.finite_range([low, high])


def shown_states(model: MDP) -> Array:
    """Whether each state's number is drawn."""
    return ~model.terminal if (grid := grid_of(model)) is None else grid.has_moves


def figure_size(model: MDP) -> tuple[float, float]:
    """Inches that suit one plot of this model's states."""
    if (grid := grid_of(model)) is not None:
        return cells.figure_size(grid)
    plane = plane_of(model)
    return style.CHART_SIZE if plane is None else tables.plane_size(plane)


def draw_numbers(
    ax: Axes, model: MDP, numbers: Array, weights: Array | None, scale: ScalarMappable, label: str
) -> bool:
    """Draw a number for each state in the model's own form. Return whether colour shows it."""
    if (grid := grid_of(model)) is not None:
        under = cells.draw_cells(ax, grid, style.shade(scale, numbers))
        roomy = max(grid.shape) <= cells.MAX_SIDE_FOR_NUMBERS
        if roomy:
            cells.draw_numbers(ax, grid, numbers, under, low=weights is not None)
        if weights is not None and max(grid.shape) <= cells.MAX_SIDE_FOR_ARROWS:
            cells.draw_arrows(ax, grid, weights, under, high=roomy)
        elif weights is not None:
            cells.draw_flow(ax, grid, weights)
            cells.draw_path(ax, grid, likeliest_route(weights, model), style.PALETTE[1])
    elif (plane := plane_of(model)) is not None:
        actions = None if weights is None else weights.argmax(axis=1) - ~weights.any(axis=1)
        tables.draw_plane(ax, model, plane, numbers, scale, actions=actions)
    else:
        lines.draw_line(ax, model, numbers, weights, label, scale.get_cmap()(0.8))
        return False
    return True


def policy(policy: Any, model: MDP, *, step: int = 0, ax: Axes | None = None) -> Axes:
    """Plot what a policy does in each state. For a solution, that is every optimal action.

    A grid gets arrows, each as long as it is likely, or past 45 cells a side a colour for each
    move. States with two coordinates get the colour of their likeliest action, and a dot if they
    take others too. Other models get a dot for each choice. `step` is for a policy that uses it.
    Nothing is drawn in a state that an agent never visited.
    """
    weights = weights_of(policy, model, check_count("step", step, least=0))
    ax = style.axes_or_new(ax, figure_size(model))
    if (grid := grid_of(model)) is not None:
        _policy_on_grid(ax, grid, weights)
    elif (plane := plane_of(model)) is not None:
        _policy_on_plane(ax, model, plane, weights)
    else:
        lines.draw_choices(ax, model, weights)
    return ax


def _policy_on_grid(ax: Axes, grid: GridLayout, weights: Array) -> None:
    if max(grid.shape) <= cells.MAX_SIDE_FOR_ARROWS:
        cells.draw_arrows(ax, grid, weights, cells.draw_cells(ax, grid), high=False)
    else:
        names = [MOVES[down, right][0] for down, right in grid.moves.tolist()]
        scale = _action_scale(names)
        colours = style.shade(scale, weights.argmax(axis=1))
        cells.draw_cells(ax, grid, np.where(weights.any(axis=1, keepdims=True), colours, 1.0))
        style.name_ticks(style.add_colour_bar(ax, scale, "action").yaxis, names)


def _policy_on_plane(ax: Axes, model: MDP, plane: Plane, weights: Array) -> None:
    labels, actions = model.action_labels, weights.argmax(axis=1)
    scale = _action_scale(labels)
    # Short names go in the cells, so that no reader has to match shades.
    short = all(len(str(label)) <= 3 for label in labels)
    names = [style.literal(label) if short else "" for label in labels]
    mixed = (weights > 0.05).sum(axis=1) > 1
    texts = [
        names[action] + "•" * more for action, more in zip(actions, mixed.tolist(), strict=True)
    ]
    blank = ~weights.any(axis=1) & ~model.terminal
    scale.set_cmap(scale.get_cmap().with_extremes(bad="0.93"))
    texts = ["?" if unseen else text for text, unseen in zip(texts, blank.tolist(), strict=True)]
    tables.draw_plane(ax, model, plane, np.where(blank, np.nan, actions), scale, texts)
    style.name_ticks(style.add_colour_bar(ax, scale, "action").yaxis, labels)


def _action_scale(labels: Sequence[Any]) -> ScalarMappable:
    """Give each action a colour, in order if they are amounts."""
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
    q_values: Any, model: MDP, *, limits: Limits | None = None, ax: Axes | None = None
) -> Axes:
    """Plot an (S, A) table, a result's `.q_values`, or an agent's.

    A grid's cells are split into one triangle for each move, with the best numbers in bold.
    Another model becomes a table of its states against their available actions.
    """
    numbers, grid, live = (
        numbers_of(q_values, "q_values", model),
        grid_of(model),
        shown_states(model),
    )
    if grid is not model.grid and grid is not None:
        numbers = np.where(model.available, numbers, -np.inf)
        grid = grid if max(grid.shape) <= cells.MAX_SIDE_FOR_ARROWS else None
    shown = numbers[model.available & live[:, None]]
    scale = style.colour_scale(style.VALUE_COLOURS, _checked(limits) or style.finite_range(shown))
    if grid is not None and max(grid.shape) > cells.MAX_SIDE_FOR_ARROWS:
        raise ValueError(
            f"triangles cannot be read past {cells.MAX_SIDE_FOR_ARROWS} cells a side. Plot one "
            "action at a time, with plot.values(q_values[:, action], model)"
        )
    ax = style.axes_or_new(ax, style.CHART_SIZE if grid is None else cells.figure_size(grid, 12))
    if grid is not None:
        cells.draw_cells(ax, grid, style.shade(scale, numbers[:, 0]))
        cells.draw_triangles(ax, grid, numbers, scale)
    else:
        table = np.ma.masked_array(numbers, ~model.available)[live].T
        states = [model.state_labels[state] for state in np.flatnonzero(live).tolist()]
        roomy = table.size <= tables.MAX_CELLS_WITH_TEXT
        texts = np.reshape(style.number_texts(table.filled(np.nan)), table.shape) if roomy else None
        tables.draw_table(ax, table, states, model.action_labels, scale, texts)
        ax.set(xlabel="state", ylabel="action")
    style.add_colour_bar(ax, scale, "Q value")
    return ax
