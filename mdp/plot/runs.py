"""From agents and arrays to a table of scores, with a row for each run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import warn
from mdp.models.matching import is_labelled
from mdp.training.agent import Agent

_MOST_POINTS = 4_000
_BARE = 'For a list of runs that each have a score an episode, pass against="episodes"'

Run = tuple[Array, Array]


def runs_of(name: object, curve: Any, against: str) -> list[Run]:
    """The steps and scores of each run behind one curve."""
    if _has_episodes(curve):
        return [_episodes(name, curve, against)]
    parts = list(curve) if isinstance(curve, Sequence | np.ndarray) else []
    if parts and all(_has_episodes(part) or _is_run(part) for part in parts):
        runs = [run for part in parts for run in runs_of(name, part, against)]
        if all((np.diff(steps) >= 0).all() for steps, _ in runs):
            return runs
        raise ValueError(f"each run of {name!r} must be (steps, scores), with its steps in order")
    if against == "episodes" and (bare := _bare_scores(curve)):
        return [(np.arange(1.0, len(scores) + 1), scores) for scores in bare]
    if len(parts) != 2:
        raise ValueError(
            f"the curve {name!r} must be (steps, scores), an agent, or a list of either. {_BARE}"
        )
    steps, scores = parts
    if _is_nested(steps) and _is_nested(scores) and len(steps) == len(scores):
        return runs_of(name, list(zip(steps, scores, strict=True)), against)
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
        warn(f"the curve {name!r} is read as (steps, scores), but its steps go back. {_BARE}")
    return [(x[: len(row)], row) for row in rows]


def _bare_scores(curve: Any) -> list[Array]:
    """The scores of one run or of each, if that is all there is. Otherwise nothing."""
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


def _episodes(name: object, source: Any, against: str) -> Run:
    table = source.metrics if isinstance(source, Agent) else source
    if not {"step", "return"} <= set(table.columns):
        raise ValueError(f"the table for {name!r} needs the columns step and return, as in metrics")
    if table.empty:
        raise ValueError(f"{name!r} has finished no episode, so it has no curve: call learn first")
    steps = table["step"] if against == "steps" else range(1, len(table) + 1)
    return np.asarray(steps, dtype=float), table["return"].to_numpy(float)


def smoothed(scores: Array, window: int) -> Array:
    """Each score's mean with the `window - 1` before it, or as many as there are."""
    present, ones = ~np.isnan(scores), np.ones(min(window, len(scores)))
    # A running sum would carry one infinity, or one huge score's rounding, to the end.
    sums, counts = (np.convolve(x, ones)[: len(x)] for x in (np.where(present, scores, 0), present))
    return np.where(present, sums / np.maximum(counts, 1), np.nan)


def on_common_steps(runs: list[Run]) -> tuple[Array, Array, Array]:
    """Steps (n,), scores (runs, n) with NaN outside a run, and where every run has one."""
    steps = max((x for x, _ in runs), key=len)
    if all(np.array_equal(x, steps[: len(x)]) for x, _ in runs):
        rows = [np.pad(y, (0, len(steps) - len(y)), constant_values=np.nan) for _, y in runs]
        return steps, np.array(rows), np.arange(len(steps)) < min(len(x) for x, _ in runs)
    firsts, lasts = np.array([x[[0, -1]] for x, _ in runs]).T
    steps = np.unique(np.concatenate([x for x, _ in runs]))
    steps = np.union1d(steps[:: -(-len(steps) // _MOST_POINTS)], np.r_[firsts, lasts])
    rows = [np.interp(steps, *_merged(*run), left=np.nan, right=np.nan) for run in runs]
    return steps, np.array(rows), (firsts.max() <= steps) & (steps <= lasts.min())


def _merged(steps: Array, scores: Array) -> Run:
    """With several envs, episodes may end on the same step. They count as their mean."""
    distinct, which, counts = np.unique(steps, return_inverse=True, return_counts=True)
    return distinct, np.bincount(which, scores) / counts
