"""Draws models whose states are numbers or names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.model import MDP
from mdp.plot.coordinates import are_numbers, line_name, line_of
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
        notes = number_texts(numbers[states], digits=4)
        if weights is not None:
            notes = [x + _likeliest(weights[s], model) for x, s in zip(notes, states, strict=True)]
        lengths = np.nan_to_num(shown)
        ax.barh(range(len(states)), lengths, height=0.6, color=colour)
        for row, (note, length) in enumerate(zip(notes, lengths, strict=True)):
            # On the left, a note would run into the states' names.
            ax.annotate(
                note, (max(length, 0), row), (4, 0), textcoords="offset points", va="center"
            )
        name_ticks(ax.yaxis, [model.state_labels[state] for state in states])
        ax.set_ylim(len(states) - 0.4, -0.6)
        ax.set_xlim(bar_limits(lengths.min(), lengths.max()))
        tidy(ax, label, "state").yaxis.grid(False)
        return
    xs = _along_x(ax, model, states, positions)
    if _is_spiky(shown):
        ax.vlines(xs[shown != 0], 0, shown[shown != 0], color=colour, linewidth=2)
        ax.plot(xs, shown, "o", color=colour, markersize=5 if len(xs) <= _MAX_MARKERS else 2)
    elif len(states) <= _MAX_MARKERS:
        ax.plot(xs, shown, "o-", color=colour, linewidth=2, markersize=5)
    elif _is_rough(shown):
        ax.plot(xs, shown, ".", color=colour, markersize=5, rasterized=len(states) > 5_000)
    else:
        ax.plot(xs, shown, color=colour, linewidth=2)
    for infinity, edge, marker in ((-np.inf, 0, "v"), (np.inf, 1, "^")):
        if (off := xs[numbers[states] == infinity]).size:
            where: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(off, np.full(off.size, edge), marker, color=PALETTE[3], **where)
    tidy(ax, line_name(model), label)


def bar_limits(low: float, high: float) -> tuple[float, float]:
    """An axis for bars that start at 0, with room for their notes on the right."""
    low, high = min(low, 0), max(high, 0)
    return 1.05 * low, high + 0.45 * (high - low or 1)


def _likeliest(weights: Array, model: MDP) -> str:
    """A state's likeliest action, or those that tie, as the end of a note."""
    tied = np.flatnonzero((weights > 0) & (weights > weights.max() - 1e-5)).tolist()
    names = [literal(model.action_labels[action], 20) for action in tied[:2]]
    return f"  ({', '.join(names + ['…'] * (len(tied) > 2))})" if tied else ""


def _is_spiky(numbers: Array) -> bool:
    """Whether most numbers are 0 and the rest mostly stand alone, as blame often does."""
    raised = numbers != 0
    return bool(2 * (raised[1:] & raised[:-1]).sum() < raised.sum() < min(len(numbers) / 2, 1000))


def _is_rough(numbers: Array) -> bool:
    """Whether neighbours have little in common, so that a line through them would be a scribble."""
    known = numbers[~np.isnan(numbers)]
    return len(known) > 1 and bool(np.abs(np.diff(known)).sum() > 20 * np.ptp(known))


def draw_choices(ax: Axes, model: MDP, weights: Array) -> None:
    """A dot for each action that each state takes, as large as it is likely."""
    states, positions = line_of(model)
    xs, weights = _along_x(ax, model, states, positions), weights[states]
    if are_numbers(model.action_labels):
        ys = np.array(list(model.action_labels), dtype=float)
        ax.locator_params(axis="y", integer=bool((ys == ys.round()).all()))
        taken = ys[weights.argmax(axis=1)]
        if (np.count_nonzero(weights, axis=1) == 1).all() and not _is_rough(taken):
            ax.step(xs, taken, where="mid", color=GREY, linewidth=1)
    else:
        listed = weights.any(axis=0) | (model.n_actions <= 12)  # Of many, only those in use.
        ys = listed.cumsum() - 1.0
        name_ticks(ax.yaxis, [model.action_labels[action] for action in np.flatnonzero(listed)])
        ax.set_ylim(-0.6, listed.sum() - 0.4)
    rows, actions = np.nonzero(weights > 0.005)
    area = np.clip(2000 / len(states), 4, 120) * weights[rows, actions]
    ax.scatter(xs[rows], ys[actions], area, color=PALETTE[0], linewidth=0, zorder=3)
    tidy(ax, line_name(model), "action")


def _along_x(ax: Axes, model: MDP, states: Array, positions: Array | None) -> Array:
    if positions is None:
        name_ticks(ax.xaxis, [model.state_labels[state] for state in states.tolist()])
        ax.set_xlim(-0.6, len(states) - 0.4)
        return np.arange(len(states))
    ax.locator_params(axis="x", integer=bool((positions == positions.round()).all()))
    return positions
