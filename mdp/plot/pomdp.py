"""Plots of a POMDP's solution: its value function over beliefs, and its bounds over time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp.plot import style
from mdp.plot.style import GREY, INK, PALETTE, add_legend, axes_or_new, label_axes, line_colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS, _UPPER_POINTS, _MAX_ALPHA_VECTORS = 1001, 41, 30


def belief_values(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a two-state POMDP's optimal value against the belief, coloured by best action.

    Each thin line is an alpha vector, and their maximum at each belief is the lower bound. The
    upper bound is dashed.
    """
    if not hasattr(solution, "full_sight"):
        raise TypeError(f"this draws what solve(pomdp) returns, not {type(solution).__name__}")
    model, actions = solution.pomdp.model, solution._belief_bounds.actions
    if (states := np.flatnonzero(~model.terminal)).size != 2:
        raise ValueError(
            f"a belief is one number only with two states that are not terminal, and this POMDP "
            f"has {states.size:,}. solution.bounds(belief) gives the value of any belief"
        )
    x, coarse = np.linspace(0, 1, _POINTS), np.linspace(0, 1, _UPPER_POINTS)
    beliefs = np.zeros((coarse.size, model.n_states))
    beliefs[:, states] = np.c_[1 - coarse, coarse]
    upper = [solution.bounds(belief)[1] for belief in beliefs]
    lines = solution._belief_bounds.vectors[:, states].toarray() @ [1 - x, x]
    best, lower = lines.argmax(axis=0), lines.max(axis=0)
    ax, entries, used = axes_or_new(ax), [], np.unique(best)
    for vector in used[:: -(-used.size // _MAX_ALPHA_VECTORS)]:
        ax.plot(x, lines[vector], color=line_colour(actions[vector]), lw=0.7, alpha=0.5)
    for action in np.unique(actions[used]):
        is_best = actions[best] == action
        shown = np.where(is_best | np.r_[False, is_best[:-1]], lower, np.nan)
        [line] = ax.plot(x, shown, color=line_colour(action), lw=4, solid_capstyle="butt")
        entries.append((line, model.action_labels[action]))
    entries.append((ax.plot(coarse, upper, color=INK, lw=1, dashes=(4, 3))[0], "upper bound"))
    span = max(upper) - lower.min()
    span = span if span > 1e-3 * abs(max(upper)) else abs(max(upper)) or 1.0
    ax.set(xlim=(0, 1), ylim=(lower.min() - 0.3 * span, max(upper) + 0.1 * span))
    add_legend(ax, entries, **style.BESIDE)
    return label_axes(ax, f"probability of state {model.state_labels[states[1]]!r}", "value")


def bounds(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the bounds on a POMDP's optimal value against the seconds that `solve` had run."""
    ax, (seconds, lower, upper) = axes_or_new(ax), np.array(solution.history).T
    ax.fill_between(seconds, lower, upper, step="post", color=GREY, alpha=0.3, linewidth=0)
    [above] = ax.step(seconds, upper, where="post", color=PALETTE[3], lw=2)
    [below] = ax.step(seconds, lower, where="post", color=PALETTE[0], lw=2)
    add_legend(ax, [(above, "upper bound"), (below, "lower bound")])
    return label_axes(ax, "seconds", "value from the start")
