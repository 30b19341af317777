"""Draws models whose states are numbers or names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp.model import MDP
from mdp.outcomes import Array
from mdp.plot.coordinates import are_numbers, line_of
from mdp.plot.style import GREY, PALETTE, literal, name_ticks, number_texts, tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BARS = 30
_MAX_MARKERS = 60


def draw_line(
    ax: Axes, model: MDP, numbers: Array, weights: Array | None, label: str, colour: Any
) -> None:
    """A bar for each of a few named states, with its action; otherwise a curve over the states."""
    states, positions = line_of(model)
    shown = np.where(np.isfinite(numbers[states]), numbers[states], np.nan)
    if positions is None and len(states) <= _MAX_BARS:
        notes = number_texts(numbers[states])
        if weights is not None:
            actions = (model.action_labels[action] for action in weights[states].argmax(axis=1))
            notes = [f"{note}  ({literal(a, 20)})" for note, a in zip(notes, actions, strict=True)]
        bars = ax.barh(range(len(states)), np.nan_to_num(shown), height=0.6, color=colour)
        ax.bar_label(bars, notes, padding=4)
        name_ticks(ax.yaxis, [model.state_labels[state] for state in states])
        ax.set_ylim(len(states) - 0.4, -0.6)
        ax.margins(x=0.3)
        tidy(ax, label, "state").yaxis.grid(False)
        return
    xs = _along_x(ax, model, states, positions)
    few = len(states) <= _MAX_MARKERS
    width = 2 if len(states) <= 200 else 0.8
    ax.plot(xs, shown, color=colour, linewidth=width, marker="o" if few else "", markersize=5)
    for infinity, edge, marker in ((-np.inf, 0, "v"), (np.inf, 1, "^")):
        if (off := xs[numbers[states] == infinity]).size:
            where = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(off, np.full(off.size, edge), marker, color=PALETTE[3], **where)
    tidy(ax, "state", label)


def draw_choices(ax: Axes, model: MDP, weights: Array) -> None:
    """A dot for each action that each state takes, as large as it is likely."""
    states, positions = line_of(model)
    xs, weights = _along_x(ax, model, states, positions), weights[states]
    if are_numbers(model.action_labels):
        ys = np.array(list(model.action_labels), dtype=float)
        ax.locator_params(axis="y", integer=bool((ys == ys.round()).all()))
        ax.step(xs, ys[weights.argmax(axis=1)], where="mid", color=GREY, linewidth=1)
    else:
        ys = np.arange(model.n_actions, dtype=float)
        name_ticks(ax.yaxis, model.action_labels)
        ax.set_ylim(-0.6, model.n_actions - 0.4)
    rows, actions = np.nonzero(weights > 0.005)
    area = np.clip(2000 / len(states), 4, 120) * weights[rows, actions]
    ax.scatter(xs[rows], ys[actions], area, color=PALETTE[0], linewidth=0, zorder=3)
    tidy(ax, "state", "action")


def _along_x(ax: Axes, model: MDP, states: Array, positions: Array | None) -> Array:
    if positions is None:
        name_ticks(ax.xaxis, [model.state_labels[state] for state in states.tolist()])
        ax.set_xlim(-0.6, len(states) - 0.4)
        return np.arange(len(states))
    ax.locator_params(axis="x", integer=bool((positions == positions.round()).all()))
    return positions
