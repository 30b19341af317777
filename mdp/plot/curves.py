"""Curves over iterations and over training steps."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mdp.plot.inputs import history_of
from mdp.plot.style import INK, LINE_COLOURS, add_legend, axes_or_new, tidy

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
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    reference: float | None = None,
    label: str = "return",
    ax: Axes | None = None,
) -> Axes:
    """Plot each method's mean score over seeds, in a band that is the mean's 95% t-interval.

    `curves` maps a name to `(steps, scores)`, shaped (n,) and (seeds, n). NaN marks a score
    that is missing, and the mean is then over the other seeds. Where a seed scores an infinity
    the curve has a gap. `reference` is the optimum, drawn as a dashed line.
    """
    if not isinstance(curves, Mapping):
        raise TypeError('curves go by name, as in {"q_learning": (steps, scores)}')
    tables = {name: _checked_curve(name, *curve) for name, curve in curves.items()}
    ax = axes_or_new(ax)
    entries: list[tuple[Artist, object]] = []
    for number, (name, (steps, scores)) in enumerate(tables.items()):
        mean, margin = _mean_and_margin(scores)
        style = _line(number, len(steps))
        entries.append((ax.plot(steps, mean, **style)[0], name))
        ax.fill_between(steps, mean - margin, mean + margin, color=style["color"], alpha=0.18, lw=0)
    if reference is not None and np.isfinite(reference):
        entries.append((ax.axhline(reference, color=INK, linestyle="--", linewidth=1), "optimal"))
    add_legend(ax, entries, beside=len(entries) > 4)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=6)
    return tidy(ax, "steps", label)


def _checked_curve(
    name: str, steps: ArrayLike, scores: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    x, y = np.asarray(steps, dtype=float), np.atleast_2d(np.asarray(scores, dtype=float))
    if x.ndim != 1 or y.shape[1:] != x.shape:
        raise ValueError(
            f"the curve {name!r} has steps of shape {x.shape} and scores of shape {y.shape}. "
            "Give (n,) steps and (seeds, n) scores"
        )
    return x, y


def _mean_and_margin(scores: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
    from scipy.special import stdtrit

    present = ~np.isnan(scores)
    count = present.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = scores.sum(axis=0, where=present) / count
        variance = ((scores - mean) ** 2).sum(axis=0, where=present) / (count - 1)
        margin = stdtrit(count - 1, 0.975) * np.sqrt(variance / count)
    return np.where(np.isfinite(mean), mean, np.nan), margin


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
