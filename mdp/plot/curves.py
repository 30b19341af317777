"""Learning curves, and the convergence of a planner's iterates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_count
from mdp._utils.statistics import UNBOUNDED, mean_interval
from mdp.models.matching import is_labelled
from mdp.plot.inputs import history_of
from mdp.plot.style import BESIDE, INK, LINE_COLOURS, MARKERS, add_legend, axes_or_new, label_axes
from mdp.training.agent import Agent
from mdp.training.hyperparameters import declared_settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASHES = ("-", "--", "-.", ":")

_MAX_POINTS = 4_000
_HINT = 'For a list of runs with one score for each episode, pass against="episodes"'

StepsAndScores = tuple[Array, Array]


def residuals(results: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the largest change of any value, max |V_k - V_(k-1)|, against the iteration k.

    For value iteration this is the Bellman residual. `results` is a result made with `record=True`,
    or a dict from names to such results. The scale is logarithmic, so an iteration that changes
    nothing is left out.
    """
    named = results if isinstance(results, Mapping) else {None: results}
    histories = {name: history_of(result) for name, result in named.items()}
    ax, entries = axes_or_new(ax), []
    for number, (name, history) in enumerate(histories.items()):
        changes = [_max_change(old.values, new.values) or np.nan for old, new in pairwise(history)]
        [line] = ax.plot(range(1, len(history)), changes, **_line_style(number, len(changes)))
        entries.append((line, name))
        if np.isfinite(changes).any():
            ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    if isinstance(results, Mapping):
        add_legend(ax, entries)
    return label_axes(ax, "iteration", "largest change in a value")


def _max_change(old: Array, new: Array) -> float:
    changed = old != new  # A value that stays at -inf has not changed.
    return float(np.abs(new[changed] - old[changed]).max(initial=0))


def learning_curves(
    curves: Any,
    *,
    reference: float | None = None,
    label: str = "return",
    smooth: int = 1,
    against: str = "steps",
    ax: Axes | None = None,
) -> Axes:
    """Plot each method's mean score over runs, in a band that is its 95% confidence interval.

    `curves` maps a name to `(steps, scores)`, shaped (n,) and (seeds, n); to an agent or its
    `metrics`, for the returns of its training episodes; or to a list of either. Agents alone are
    named by their class. Runs may differ in their steps and their length: where some have not
    begun or have ended, the mean of the others is drawn faintly, with no band. NaN marks a missing
    score, and where a run scores an infinity the curve has a gap.

    Args:
        reference: The optimum, drawn as a dashed line.
        label: The label of the y-axis.
        smooth: The window of a trailing moving average, applied to each run.
        against: "steps", or "episodes". With "episodes", a run may also be a list of scores.
    """
    smooth = check_count("smooth", smooth)
    check_choice("against", against, ("steps", "episodes"))
    if reference is not None and np.asarray(reference).dtype.kind not in "biuf":
        raise TypeError(f"reference must be a number, not a {type(reference).__name__}")
    tables = {}
    for name, curve in _named_curves(curves).items():
        runs = [(x, _moving_average(y, smooth)) for x, y in _read_runs(name, curve, against)]
        tables[name] = _on_common_steps(runs)
    ax, entries = axes_or_new(ax), []
    for number, (name, (steps, scores, complete)) in enumerate(tables.items()):
        # Where a score is only ever a success or a failure, runs that agree may do so by chance.
        distinct = np.unique(scores[np.isfinite(scores)])
        bounds = (distinct[0], distinct[1]) if len(distinct) == 2 else UNBOUNDED
        mean, low, high = mean_interval(scores, bounds=bounds, skip_nan=True)
        mean = np.where(np.isfinite(mean), mean, np.nan)
        style = _line_style(number, len(steps))
        if not complete.all():
            ax.plot(steps, mean, color=style["color"], linewidth=1, alpha=0.5)
            mean, low, high = np.where(complete, [mean, low, high], np.nan)
        entries.append((ax.plot(steps, mean, **style)[0], name))
        ax.fill_between(steps, low, high, color=style["color"], alpha=0.18, lw=0)
    if reference is not None and np.isfinite(reference):
        entries.append((ax.axhline(reference, color=INK, linestyle="--", linewidth=1), "optimal"))
    add_legend(ax, entries, **BESIDE if len(entries) > 4 else {})
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=6)
    label_axes(ax, against, label)
    ax.set_ylabel(ax.get_ylabel() + f", mean of the last {smooth:,}" * (smooth > 1))
    return ax


def _named_curves(curves: Any) -> Mapping[Any, Any]:
    """Return the curves as a dict. Agents are grouped by class, if their hyperparameters agree."""
    if isinstance(curves, Mapping):
        return curves
    agents = curves if isinstance(curves, list | tuple) else [curves]
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise TypeError('curves need names, as in {"q_learning": (steps, scores)}')
    named: dict[str, list[Agent]] = {}
    for agent in agents:
        named.setdefault(type(agent).__name__, []).append(agent)
    for name, group in named.items():
        options = sorted(declared_settings(type(group[0])).keys() - {"seed"})
        if len({repr([getattr(agent, option) for option in options]) for agent in group}) > 1:
            raise ValueError(f"these {name} agents differ in their settings: name them in a dict")
    return named


def _line_style(number: int, points: int) -> dict[str, Any]:
    """Return a line's style: its own colour and marker, and dashes once the colours repeat."""
    cycle, position = divmod(number, len(LINE_COLOURS))
    return {
        "color": LINE_COLOURS[position],
        "linestyle": _DASHES[cycle % len(_DASHES)],
        "linewidth": 2,
        "marker": MARKERS[position],
        "markersize": 4.5,
        "markevery": max(1, points // 12),
    }


def _read_runs(name: object, curve: Any, against: str) -> list[StepsAndScores]:
    """Return the steps and scores of each run of one curve, from any form that it may have."""
    if _has_episodes(curve):
        return [_episode_returns(name, curve, against)]
    parts = list(curve) if isinstance(curve, Sequence | np.ndarray) else []
    if parts and all(_has_episodes(part) or _is_run(part) for part in parts):
        runs = [run for part in parts for run in _read_runs(name, part, against)]
        if all((np.diff(steps) >= 0).all() for steps, _ in runs):
            return runs
        raise ValueError(f"each run of {name!r} must be (steps, scores), with its steps in order")
    if against == "episodes" and (scores_only := _scores_without_steps(curve)):
        return [(np.arange(1.0, len(scores) + 1), scores) for scores in scores_only]
    if len(parts) != 2:
        raise ValueError(
            f"the curve {name!r} must be (steps, scores), an agent, or a list of either. {_HINT}"
        )
    steps, scores = parts
    if _is_nested(steps) and _is_nested(scores) and len(steps) == len(scores):
        return _read_runs(name, list(zip(steps, scores, strict=True)), against)
    x = np.asarray(steps, dtype=float)
    rows = scores if _is_nested(scores) else np.atleast_2d(np.asarray(scores, dtype=float))
    rows = [np.asarray(row, dtype=float) for row in rows]
    longest = max((row.shape for row in rows), default=(0,))
    if x.ndim != 1 or longest != x.shape or not all(row.ndim == 1 and row.size for row in rows):
        raise ValueError(
            f"the curve {name!r} has steps of shape {x.shape} and scores of shape "
            f"{(len(rows), *longest)}. Give (n,) steps and (seeds, n) scores"
        )
    if (np.diff(x) < 0).any() and (np.diff(x) > 0).any():
        raise ValueError(
            f"the curve {name!r} is read as (steps, scores), but its steps go back. {_HINT}"
        )
    return [(x[: len(row)], row) for row in rows]


def _scores_without_steps(curve: Any) -> list[Array]:
    """Return the scores of each run if the curve has no steps, and otherwise an empty list."""
    parts = list(curve) if isinstance(curve, Sequence | np.ndarray) or is_labelled(curve) else []
    try:
        rows = [np.asarray(row, dtype=float) for row in (parts if _is_nested(parts) else [parts])]
    except (TypeError, ValueError):
        return []
    if not all(row.ndim == 1 and row.size for row in rows):
        return []
    is_pair = len(rows) == 2 and (isinstance(curve, tuple) or (np.diff(rows[0]) > 0).all())
    return [] if is_pair else rows


def _has_episodes(part: Any) -> bool:
    return isinstance(part, Agent) or (is_labelled(part) and part.ndim == 2)


def _is_run(part: Any) -> bool:
    return isinstance(part, tuple) and len(part) == 2 and _is_nested(part)


def _is_nested(part: Any) -> bool:
    return isinstance(part, Sequence) and len(part) > 0 and np.ndim(part[0]) > 0


def _episode_returns(name: object, source: Any, against: str) -> StepsAndScores:
    """Return the run in an agent's `metrics`, or in a table with the same columns."""
    table = source.metrics if isinstance(source, Agent) else source
    if not {"step", "return"} <= set(table.columns):
        raise ValueError(f"the table for {name!r} needs the columns step and return, as in metrics")
    if table.empty:
        raise ValueError(f"{name!r} has finished no episode, so it has no curve: call learn first")
    steps = table["step"] if against == "steps" else range(1, len(table) + 1)
    return np.asarray(steps, dtype=float), table["return"].to_numpy(float)


def _moving_average(scores: Array, window: int) -> Array:
    """Return the trailing moving average, over fewer scores at the start. NaN is skipped."""
    present, ones = ~np.isnan(scores), np.ones(min(window, len(scores)))
    # A cumulative sum would carry an infinity, or a huge score's rounding error, to the end.
    sums, counts = (np.convolve(x, ones)[: len(x)] for x in (np.where(present, scores, 0), present))
    return np.where(present, sums / np.maximum(counts, 1), np.nan)


def _on_common_steps(runs: list[StepsAndScores]) -> tuple[Array, Array, Array]:
    """Put all runs on the same steps, by linear interpolation if their own steps differ.

    Returns the (n,) steps, the (runs, n) scores with NaN outside a run, and the (n,) mask of the
    steps that lie within every run.
    """
    steps = max((x for x, _ in runs), key=len)
    if all(np.array_equal(x, steps[: len(x)]) for x, _ in runs):
        rows = [np.pad(y, (0, len(steps) - len(y)), constant_values=np.nan) for _, y in runs]
        return steps, np.array(rows), np.arange(len(steps)) < min(len(x) for x, _ in runs)
    firsts, lasts = np.array([x[[0, -1]] for x, _ in runs]).T
    steps = np.unique(np.concatenate([x for x, _ in runs]))
    steps = np.union1d(steps[:: -(-len(steps) // _MAX_POINTS)], np.r_[firsts, lasts])
    rows = [np.interp(steps, *_average_repeats(*run), left=np.nan, right=np.nan) for run in runs]
    return steps, np.array(rows), (firsts.max() <= steps) & (steps <= lasts.min())


def _average_repeats(steps: Array, scores: Array) -> StepsAndScores:
    """Average the scores of episodes that end on the same step, as they may with several envs."""
    distinct, which, counts = np.unique(steps, return_inverse=True, return_counts=True)
    return distinct, np.bincount(which, scores) / counts
