"""Curves over iterations and over training steps."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mdp._utils.checks import check_choice, check_count
from mdp._utils.statistics import mean_interval
from mdp.plot.inputs import history_of
from mdp.plot.runs import on_common_steps, runs_of, smoothed
from mdp.plot.style import INK, LINE_COLOURS, add_legend, axes_or_new, tidy
from mdp.training.agent import Agent
from mdp.training.hyperparameters import declared_settings

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv<>"


def residuals(results: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the largest change of any value, max |V_k - V_(k-1)|, against the iteration k.

    `results` is a result made with `record=True`, or a dict from names to such results.
    The scale is logarithmic, so an iteration that changes nothing is left out.
    """
    from matplotlib.ticker import MaxNLocator

    named = results if isinstance(results, Mapping) else {None: results}
    histories = {name: history_of(result) for name, result in named.items()}
    ax = axes_or_new(ax)
    entries: list[tuple[Artist, object]] = []
    for number, (name, history) in enumerate(histories.items()):
        changes = np.array([_change(old.values, new.values) for old, new in pairwise(history)])
        steps = np.arange(1, len(history))
        [line] = ax.plot(steps, np.where(changes > 0, changes, np.nan), **_line(number, len(steps)))
        entries.append((line, name))
    if any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if isinstance(results, Mapping):
        add_legend(ax, entries)
    return tidy(ax, "iteration", "largest change in a value")


def _change(old: NDArray[np.float64], new: NDArray[np.float64]) -> float:
    moved = old != new  # A value that stays at -inf has not changed.
    return float(np.abs(new[moved] - old[moved]).max(initial=0))


def learning_curves(
    curves: Any,
    *,
    reference: float | None = None,
    label: str = "return",
    smooth: int = 1,
    against: str = "steps",
    ax: Axes | None = None,
) -> Axes:
    """Plot each method's mean score over runs, in a band that is the mean's 95% t-interval.

    `curves` maps a name to `(steps, scores)`, shaped (n,) and (seeds, n); to an agent or its
    `metrics`, for the returns of its training episodes; or to a list of either. Agents alone are
    named by their class. Runs may differ in their steps and their length: where some have not
    begun or have ended, the mean of the others is drawn faintly, with no band. NaN marks a missing
    score, and where a run scores an infinity the curve has a gap.

    Args:
        reference: The optimum, drawn as a dashed line.
        label: What the scores are called on the axis.
        smooth: Each score becomes the mean of its run's last so many.
        against: "steps", or "episodes". Then a run may also be a list with a score an episode.
    """
    smooth = check_count("smooth", smooth)
    check_choice("against", against, ("steps", "episodes"))
    if reference is not None and np.asarray(reference).dtype.kind not in "biuf":
        raise TypeError(f"reference must be a number, not a {type(reference).__name__}")
    tables = {
        name: on_common_steps([(x, smoothed(y, smooth)) for x, y in runs_of(name, curve, against)])
        for name, curve in _by_name(curves).items()
    }
    ax = axes_or_new(ax)
    entries: list[tuple[Artist, object]] = []
    for number, (name, (steps, scores, whole)) in enumerate(tables.items()):
        mean, low, high = mean_interval(scores, skip_nan=True)
        mean = np.where(np.isfinite(mean), mean, np.nan)
        style = _line(number, len(steps))
        if not whole.all():
            ax.plot(steps, mean, color=style["color"], linewidth=1, alpha=0.5)
            mean, low, high = np.where(whole, [mean, low, high], np.nan)
        entries.append((ax.plot(steps, mean, **style)[0], name))
        ax.fill_between(steps, low, high, color=style["color"], alpha=0.18, lw=0)
    if reference is not None and np.isfinite(reference):
        entries.append((ax.axhline(reference, color=INK, linestyle="--", linewidth=1), "optimal"))
    add_legend(ax, entries, beside=len(entries) > 4)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=6)
    tidy(ax, against, label)
    ax.set_ylabel(ax.get_ylabel() + f", mean of the last {smooth:,}" * (smooth > 1))
    return ax


def _by_name(curves: Any) -> Mapping[Any, Any]:
    if isinstance(curves, Mapping):
        return curves
    agents = curves if isinstance(curves, list | tuple) else [curves]
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise TypeError('curves go by name, as in {"q_learning": (steps, scores)}')
    named: dict[str, list[Agent]] = {}
    for agent in agents:
        named.setdefault(type(agent).__name__, []).append(agent)
    for name, alike in named.items():
        options = sorted(declared_settings(type(alike[0])).keys() - {"seed"})
        if len({repr([getattr(agent, option) for option in options]) for agent in alike}) > 1:
            raise ValueError(f"these {name} agents differ in their settings: name them in a dict")
    return named


def _line(number: int, points: int) -> dict[str, Any]:
    """Lines differ in marker as well as colour, and in dashes once the colours run out."""
    round_, position = divmod(number, len(LINE_COLOURS))
    return {
        "color": LINE_COLOURS[position],
        "linestyle": _DASHES[round_ % len(_DASHES)],
        "linewidth": 2,
        "marker": _MARKERS[position],
        "markersize": 4.5,
        "markevery": max(1, points // 12),
    }
