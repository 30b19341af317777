"""Charts of a comparison's results. A method has the same colour in all of them."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from bellmark.formatting import format_number
from bellmark.results.frames import finished_runs
from bellmark.results.intervals import SeedIntervals
from mdp._utils.arrays import Array
from mdp.plot.style import (
    LINE_COLOURS,
    MARKERS,
    SLANTED,
    add_legend,
    axes_or_new,
    label_axes,
    plain_text,
    with_gaps,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

METRICS = {
    "regret": "regret",
    "value": "value",
    "finish_chance": "probability of termination",
    "episode_return": "undiscounted return",
    "seconds": "seconds",
    "iterations": "iterations",
}
_LABELS = METRICS | {
    "q_error": "RMS error against Q*",
    "regret_area": "area under the regret curve",
}
INTERVAL_COLUMNS = ("interval_low", "interval_high")
_LINE = {"linewidth": 2, "markersize": 4.5}
_BASELINE = {"color": "#8A8A8A", "linestyle": ":", "linewidth": 1.6, "marker": "."}
BANDS = "The pale band is the mean's 95% interval, and the darker is the interquartile range."
# Past this ratio of the largest value to a typical one, a linear axis would hide all the rest.
LOG_RATIO = 50
MOST_TICKS = 9


def plot_scores(runs: pd.DataFrame, intervals: SeedIntervals, ax: Axes) -> Axes:
    """A row for each method: a dot for each seed, and their mean with its 95% interval."""
    metric, styles = "regret" if runs["regret"].notna().any() else "value", _styles(runs)
    left, right = _scale_axis(ax, "x", runs, metric)
    for row, (name, style) in enumerate(styles.items()):
        if not (scores := finished_runs(runs, name)[metric].to_numpy()).size:
            continue
        (mean, low, high), colour = map(float, intervals(name, metric, scores)), style["color"]
        _draw_interval(ax, row, mean, low, high, colour)
        positions = row + np.linspace(-0.3, 0.3, len(scores) + 2)[1:-1]
        ax.plot(scores, positions, "o", color=colour, markersize=4.5)
        if not left <= mean <= right:
            note, side, x = ("← {}", "left", left) if mean < left else ("{} →", "right", right)
            y = row - 0.3 * bool(np.isinf(mean))
            ax.text(x, y, note.format(format_number(mean)), ha=side, va="center", color=colour)
    label = "regret (0 is optimal)" if metric == "regret" else "return"
    return _label_rows(ax, list(styles), label)


def plot_aggregate(aggregate: pd.DataFrame, ax: Axes | None) -> Axes:
    """A row for each method but the random policy: its IQM, with a 95% interval."""
    ax, styles = axes_or_new(ax), _styles(aggregate)
    shown = aggregate[aggregate["method"] != "random"]
    for row, x in enumerate(shown.itertuples()):
        _draw_interval(ax, row, x.iqm, x.iqm_low, x.iqm_high, styles[x.method]["color"])
    return _label_rows(ax, list(shown["method"]), "IQM of the normalised regret")


def _draw_interval(ax: Axes, row: int, centre: float, low: float, high: float, colour: str) -> None:
    ax.plot([low, high], [row, row], color=colour, lw=13, alpha=0.25, solid_capstyle="butt")
    ax.plot(centre, row, "|", color=colour, markersize=18, markeredgewidth=2)


def plot_profile(profile: pd.DataFrame, ax: Axes | None) -> Axes:
    """The performance profile: the fraction of runs at or below each threshold, with a 95% band."""
    ax, lines = axes_or_new(ax), {}
    for name, style in _styles(profile).items():
        x, fraction, low, high = profile[profile["method"] == name].iloc[:, 1:].to_numpy().T
        [lines[name]] = ax.plot(x, fraction, **style, markevery=(1, 5), drawstyle="steps-post")
        ax.fill_between(x, low, high, color=style["color"], step="post", alpha=0.12, linewidth=0)
    ax.set_xscale("symlog", linthresh=profile["threshold"].iloc[1], linscale=0.3)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlim=(0, profile["threshold"].max()), ylim=(-0.03, 1.03))
    _legend_above(ax, lines)
    return label_axes(ax, "normalised regret", "fraction of runs at or below it")


def _label_rows(ax: Axes, names: list[str], label: str) -> Axes:
    ax.set_yticks(range(len(names)), [plain_text(name, 28) for name in names])
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    label_axes(ax, label, "").grid(False, axis="y")
    ax.tick_params(axis="y", length=0)
    return ax


def plot_learning_curves(
    curves: pd.DataFrame, against: str, metric: str, intervals: SeedIntervals, ax: Axes | None
) -> Axes:
    """Learning curves: the mean over seeds, with a 95% band. Other methods are level lines."""
    ax, styles = axes_or_new(ax), _styles(curves)
    bottom, top = _scale_axis(ax, "y", curves, metric)
    lines = {}
    for index, (name, style) in enumerate(styles.items()):
        method_rows = curves[curves["method"] == name]
        if method_rows[metric].isna().all():
            continue
        xs, scores = (_on_shared_steps(method_rows, column) for column in (against, metric))
        x, (mean, low, high) = xs.mean(axis=0), with_gaps(intervals(name, metric, scores))
        colour, gap = style["color"], np.isnan(mean)
        if len(x) > 1:
            [lines[name]] = ax.plot(x, mean, **style, markevery=slice(None, None, -2))
            _draw_bands(ax, x, (low, high), scores.T, colour)
            ax.plot(xs[:, gap].ravel(), scores[:, gap].ravel(), ".", color=colour, alpha=0.5)
        elif bottom <= mean[0] <= top:
            # Dashes of different lengths let two planners show on one line.
            dashes = (1, 1.6) if name == "random" else (6 / (1 + index % 3), 3)
            lines[name] = ax.axhline(mean[0], color=colour, dashes=dashes, lw=1.8, zorder=1.8)
            if against == "seconds" and name != "random":
                ax.plot(x, mean, style["marker"], color=colour, markersize=8)
    ends = curves[curves["method"] != "random"].groupby("method")[against].max()
    if against == "seconds" and ends.max() > LOG_RATIO * ends.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xlim(0, 1.05 * ends.max() if ends.max() > 0 else None)  # Even if nothing is finite.
        ax.locator_params(axis="x", nbins=5)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    _legend_above(ax, lines)
    return label_axes(ax, against, "return" if metric == "value" else _LABELS[metric])


def _on_shared_steps(rows: pd.DataFrame, column: str) -> Array:
    """A column as (seeds, points). Seeds that were scored at other steps are interpolated."""
    seeds = [(each["steps"].to_numpy(), each[column]) for _, each in rows.groupby("seed")]
    steps = max((x for x, _ in seeds), key=len)
    return np.array(
        [y if np.array_equal(x, steps) else np.interp(steps, x, y, left=np.nan) for x, y in seeds]
    )


def plot_planner_costs(runs: pd.DataFrame, column: str, ax: Axes | None) -> Axes:
    """A bar for each method that reports iterations: its mean of `column` over seeds."""
    means = _runs_with_iterations(runs).groupby("method", sort=False)[column].mean()
    ax, rows = axes_or_new(ax), range(len(means))
    bars = ax.barh(rows, means, height=0.6, color=[colour_of(runs, name) for name in means.index])
    ax.bar_label(bars, [format_number(mean, 3) for mean in means], padding=4)
    ax.set_xlim(0, 1.2 * means.max() or 1)
    ax.locator_params(axis="x", nbins=5, integer=column == "iterations")
    return _label_rows(ax, list(means.index), column)


def _runs_with_iterations(runs: pd.DataFrame) -> pd.DataFrame:
    if runs["iterations"].isna().all():
        raise ValueError("No run here counted iterations, as planners like value_iteration do.")
    return runs.dropna(subset="iterations").astype({"iterations": float})


def plot_sweep(runs: pd.DataFrame, over: str, metric: str, ax: Axes | None, label: str) -> Axes:
    """Each method's mean over seeds, in the band of INTERVAL_COLUMNS, at each value of `over`."""
    styles, numeric = _styles(runs), runs[over].dtype.kind in "if"
    numeric = numeric and np.isfinite(runs[over]).all()
    runs = _runs_with_iterations(runs) if metric == "iterations" else runs
    ax = axes_or_new(ax)
    values = sorted(runs[over].unique()) if numeric else list(runs[over].unique())
    positions = np.array(values if numeric else range(len(values)), dtype=float)
    bottom, top = _scale_axis(ax, "y", runs, metric)
    lines = {}
    for name, method_rows in runs.groupby("method", sort=False):
        points = method_rows.groupby(over, sort=numeric)[[metric, *INTERVAL_COLUMNS]].mean()
        x = positions[[values.index(value) for value in points.index]]
        mean, low, high = with_gaps(points.to_numpy().T)
        if name != "random" or ((bottom <= mean) & (mean <= top)).any():
            [lines[name]] = ax.plot(x, mean, **styles[name])
            seeds = [each for _, each in method_rows.groupby(over, sort=numeric)[metric]]
            _draw_bands(ax, x, (low, high), seeds, styles[name]["color"])
    if numeric:
        _scale_sweep_axis(ax, positions)
    else:
        ax.set_xticks(positions, [plain_text(value, 16) for value in values])
    _legend_above(ax, lines)
    return label_axes(ax, label, _LABELS.get(metric, metric))


def _scale_sweep_axis(ax: Axes, values: Array) -> None:
    """Choose a linear, log or rank scale for the x axis, so that sorted values do not crowd."""
    from scipy.interpolate import make_interp_spline

    def are_apart(positions: Array) -> bool:
        return len(positions) < 3 or np.diff(positions).min() > 0.3 * np.diff(positions).mean()

    positions, texts = values, [f"{value:,.12g}" for value in values]
    if values[-1] >= LOG_RATIO * values[0] > 0 and are_apart(np.log(values)):
        positions = np.log(values)
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.10g}")
    elif not are_apart(values):
        positions = np.arange(len(values), dtype=float)
        pairs = (values, positions), (positions, values)
        ax.set_xscale("function", functions=tuple(make_interp_spline(x, y, k=1) for x, y in pairs))
    if len(values) <= MOST_TICKS or ax.get_xscale() == "function":
        every = -(-len(values) // (2 * MOST_TICKS))
        gap = every * np.diff(positions).min(initial=np.inf) / (np.ptp(positions) or 1)
        crowded = max(map(len, texts)) > 45 * gap
        ax.set_xticks(values[::every], texts[::every], **SLANTED if crowded else {})
        ax.set_xticks([], minor=True)


def plot_value_estimates(true: Array, estimated: Array, colour: str, ax: Axes) -> Axes:
    """Scatter an agent's value estimates against the true values, with the diagonal."""
    size = 34 if len(true) < 100 else 10
    ax.scatter(true, estimated, size, colour, alpha=0.75, linewidth=0, rasterized=len(true) > 2000)
    both = np.concatenate([true, estimated])
    if (finite := both[np.isfinite(both)]).size:
        ends = [finite.min(), finite.max()]
        ax.plot(ends, ends, "--", color="#666666", linewidth=1, zorder=0.9)
    ax.locator_params(nbins=5)
    return label_axes(ax, "true value", "estimated value")


def colour_of(frame: pd.DataFrame, name: str) -> str:
    """A method's colour."""
    return _styles(frame)[name]["color"]


def _styles(frame: pd.DataFrame) -> dict[str, dict[str, Any]]:
    styles = zip(cycle(LINE_COLOURS), cycle(MARKERS))
    return {
        name: _BASELINE if name == "random" else {"color": colour, "marker": marker, **_LINE}
        for name, (colour, marker) in zip(frame["method"].unique(), styles, strict=False)
    }


def _draw_bands(ax: Axes, x: Array, interval: Any, samples: Any, colour: str) -> None:
    """The interval of a few seeds is wide whatever they score, so the quartiles are drawn too."""
    with np.errstate(invalid="ignore"):
        quartiles = with_gaps([np.quantile(each, [0.25, 0.75]) for each in samples]).T
    ax.fill_between(x, *interval, color=colour, alpha=0.06, linewidth=0)
    ax.fill_between(x, *quartiles, color=colour, alpha=0.22, linewidth=0)


def _scale_axis(ax: Axes, axis: str, frame: pd.DataFrame, metric: str) -> tuple[float, float]:
    """Set an axis's scale and limits from the data, and return the limits.

    A random policy far from the rest is left out, since it would compress them.
    """
    frame = frame[np.isfinite(frame[metric])]
    is_cost = metric in ("regret", "regret_area", "q_error", "seconds", "iterations")
    all_values = np.append(frame[metric], [0.0] * (is_cost or frame.empty))
    without_random = np.append(frame.loc[frame["method"] != "random", metric], [0.0] * is_cost)
    crowded = without_random.size and 1e-6 < np.ptp(without_random) < np.ptp(all_values) / 4
    values = without_random if crowded else all_values
    low, high = values.min(), values.max()
    margin = 0.06 * ((high - low if high - low > 1e-9 * abs(high) else abs(high)) or 1)
    ends = (low - margin, high + margin)
    positive = without_random[without_random > 1e-6]
    if is_cost and positive.size and positive.max() > LOG_RATIO * np.median(positive):
        linear = 10 ** np.floor(np.log10(max(np.median(positive), high / 1e4)))
        getattr(ax, f"set_{axis}scale")("symlog", linthresh=linear, linscale=0.6)
        getattr(ax, f"{axis}axis").set_major_formatter("{x:,g}")
        ends = (1.5 * low - linear / 4, 1.6 * high)
    getattr(ax, f"set_{axis}lim")(ends)
    return ends


def _legend_above(ax: Axes, lines: dict[str, Any]) -> None:
    if lines:
        entries = [(line, name) for name, line in lines.items()]
        columns = 3 if max(map(len, lines)) < 13 else 2 if max(map(len, lines)) < 27 else 1
        add_legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderpad=0)
