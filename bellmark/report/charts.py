"""Charts of a comparison's figures. A method has the same colour in all of them."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from bellmark.results.statistics import mean_interval
from mdp.plot.style import PALETTE, axes_or_new, literal, tidy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

METRICS = {
    "regret": "regret",
    "value": "value",
    "finish_chance": "chance of finishing",
    "episode_return": "undiscounted return",
    "seconds": "seconds",
}
LINE = {"linewidth": 2, "markersize": 4.5}
BASELINE = {"color": "#8A8A8A", "linestyle": ":", "linewidth": 1.6, "marker": "."}
COLOURS = (*PALETTE[:6], PALETTE[7])  # The yellow is too pale for a line.
MARKERS = "os^Dv<"
# Past this ratio of the largest figure to a typical one, a linear axis would hide all the rest.
LOG_RATIO = 50


def standings(runs: pd.DataFrame, ax: Axes) -> Axes:
    """A row for each method: a dot for each seed, and their mean with its 95% interval."""
    metric, styles = _metric(runs), _styles(runs)
    for row, (name, style) in enumerate(styles.items()):
        scores = runs.loc[(runs["method"] == name) & (runs["error"] == ""), metric].to_numpy()
        if not scores.size:
            continue
        mean, low, high = mean_interval(scores)
        colour, places = style["color"], row + np.linspace(-0.24, 0.24, len(scores) + 2)[1:-1]
        ax.plot(
            [low, high], [row, row], color=colour, linewidth=12, alpha=0.25, solid_capstyle="butt"
        )
        ax.plot(scores, places, "o", color=colour, markersize=4.5, clip_on=False)
        ax.plot(mean, row, "|", color=colour, markersize=17, markeredgewidth=2, clip_on=False)
        if endless := np.count_nonzero(~np.isfinite(scores)):
            note = f"not finite on {endless} of {len(scores)} seeds"
            ax.text(
                1, row - 0.3, note, ha="right", size="small", transform=ax.get_yaxis_transform()
            )
    ax.set_yticks(range(len(styles)), [literal(name, 28) for name in styles])
    ax.set_ylim(len(styles) - 0.5, -0.5)
    tidy(ax, "regret (0 is optimal)" if metric == "regret" else "return", "")
    ax.grid(False, axis="y")
    ax.tick_params(axis="y", length=0)
    if metric == "regret":
        _scale_losses(ax, "x", runs[metric].to_numpy())
    return ax


def learning(curves: pd.DataFrame, against: str, ax: Axes | None) -> Axes:
    """Each learner's mean over seeds in its 95% band. What does not learn is a level line."""
    ax, metric = axes_or_new(ax), _metric(curves)
    entries = []
    for name, style in _styles(curves).items():
        own = curves[curves["method"] == name]
        points = own.groupby(own.groupby("seed").cumcount())
        x = points[against].mean().to_numpy()
        mean, low, high = _bands(points[metric])
        if len(x) > 1:
            entries.append((ax.plot(x, mean, **style, markevery=2)[0], name))
            ax.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)
        elif np.isfinite(mean[0]):
            level = {"linestyle": ":" if name == "random" else "--", "linewidth": 1.6}
            entries.append((ax.axhline(mean[0], color=style["color"], zorder=1.8, **level), name))
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=5)
    if metric == "regret":
        _scale_losses(ax, "y", curves[metric].to_numpy())
    _legend_above(ax, entries)
    return tidy(ax, against, "regret" if metric == "regret" else "return")


def against_setting(runs: pd.DataFrame, over: str, metric: str, ax: Axes | None) -> Axes:
    """Each method's mean over seeds, in its 95% band, at each value of a swept setting."""
    ax, runs = axes_or_new(ax), runs[runs["error"] == ""]
    numeric = runs[over].dtype.kind in "if"
    values = sorted(runs[over].unique()) if numeric else list(runs[over].unique())
    places = np.array(values if numeric else range(len(values)))
    entries = []
    for name, style in _styles(runs).items():
        points = runs[runs["method"] == name].groupby(over, sort=numeric)[metric]
        x = places[[values.index(value) for value, _ in points]]
        mean, low, high = _bands(points)
        entries.append((ax.plot(x, mean, **style)[0], name))
        ax.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)
    if numeric and places.size and places.max() >= LOG_RATIO * places.min() > 0:
        ax.set_xscale("log")
        ax.minorticks_off()
    if len(values) <= 8 or not numeric:
        texts = [f"{value:,.6g}" if numeric else literal(value, 16) for value in values]
        if not numeric or ax.get_xscale() == "log" or _evenly_enough(places):
            ax.set_xticks(places, texts)
    if metric in ("regret", "seconds"):
        _scale_losses(ax, "y", runs[metric].to_numpy())
    _legend_above(ax, entries)
    return tidy(ax, over.removeprefix("swept_"), METRICS[metric])


def beliefs(true: Any, believed: Any, colour: str, ax: Axes) -> Axes:
    """A dot for each state. An agent that knew its values would put them on the diagonal."""
    size = 28 if len(true) < 100 else 9
    ax.scatter(true, believed, size, colour, alpha=0.7, linewidth=0, rasterized=len(true) > 2000)
    both = np.concatenate([true, believed])
    if (finite := both[np.isfinite(both)]).size:
        ends = [finite.min(), finite.max()]
        ax.plot(ends, ends, "--", color="#666666", linewidth=1, zorder=0.9)
    return tidy(ax, "true value", "believed value")


def colour_of(frame: pd.DataFrame, name: str) -> str:
    """A method's colour."""
    return _styles(frame)[name]["color"]


def _metric(frame: pd.DataFrame) -> str:
    return "regret" if frame["regret"].notna().any() else "value"


def _styles(frame: pd.DataFrame) -> dict[str, dict[str, Any]]:
    looks = zip(cycle(COLOURS), cycle(MARKERS))
    return {
        name: BASELINE if name == "random" else {"color": colour, "marker": marker, **LINE}
        for name, (colour, marker) in zip(frame["method"].unique(), looks, strict=False)
    }


def _bands(groups: Any) -> Any:
    """The means and the ends of their intervals, with a gap where one is not finite."""
    table = np.array([mean_interval(scores) for _, scores in groups]).T
    return np.where(np.isfinite(table), table, np.nan)


def _evenly_enough(places: Any) -> bool:
    return len(places) < 2 or np.diff(places).min() > np.ptp(places) / 12


def _scale_losses(ax: Axes, axis: str, losses: Any) -> None:
    """An axis that starts at 0, and turns logarithmic if a few large figures would fill it."""
    positive = losses[np.isfinite(losses) & (losses > 1e-6)]
    largest = positive.max(initial=0) or 1.0
    lowest = min(0.0, losses[np.isfinite(losses)].min(initial=0))
    set_scale, set_limits = getattr(ax, f"set_{axis}scale"), getattr(ax, f"set_{axis}lim")
    if positive.size and largest > LOG_RATIO * (small := np.quantile(positive, 0.1)):
        linear = 10 ** np.floor(np.log10(max(small, largest / 1e4)))
        set_scale("symlog", linthresh=linear, linscale=0.6)
        getattr(ax, f"{axis}axis").set_major_formatter("{x:,g}")
        set_limits(1.5 * lowest - linear / 4, 1.6 * largest)
    else:
        set_limits(lowest - 0.03 * largest, 1.06 * largest)


def _legend_above(ax: Axes, entries: list[Any]) -> None:
    """The names are set afterwards, since Matplotlib hides one that starts with an underscore."""
    if not entries:
        return
    lines, names = zip(*entries, strict=True)
    legend = ax.legend(
        lines,
        ["."] * len(lines),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3 if max(map(len, names)) < 13 else 2,
        frameon=False,
        borderpad=0,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(literal(name, 24))
