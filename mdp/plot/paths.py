"""Plots of the states that episodes pass through."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed, spawn
from mdp.evaluation.rollouts import step_through_episode
from mdp.models.model import MDP
from mdp.plot import cells, style
from mdp.plot.coordinates import are_numbers
from mdp.plot.inputs import check_model
from mdp.plot.sketches import grid_of
from mdp.policies.conversion import as_policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def trajectory(states: ArrayLike, model: MDP, *, ax: Axes | None = None) -> Axes:
    """Plot a recorded sequence of state indices: as a path on a grid, or else against time."""
    check_model(model)
    path = np.asarray(states)
    is_indices = path.ndim == 1 and path.dtype.kind in "iu" and path.size
    if not is_indices or path.min() < 0 or path.max() >= model.n_states:
        raise ValueError(
            f"states must be a sequence of indices from 0 to {model.n_states - 1}: for labels, "
            "use model.index"
        )
    return _draw(ax, model, [path])


@explains_keywords
def rollouts(
    policy: object,
    model: MDP,
    *,
    episodes: int = 1,
    steps: int = 1_000,
    seed: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Play some episodes, of at most `steps` steps, and plot each as `trajectory` does."""
    check_model(model)
    episodes, steps = check_count("episodes", episodes), check_count("steps", steps)
    player, env = as_policy(policy, model), model.replace(observations=None).as_env()
    played = (step_through_episode(player, env, steps, rng) for rng in spawn(seed, episodes))
    return _draw(ax, model, [np.array([state for state, _ in episode]) for episode in played])


def _draw(ax: Axes | None, model: MDP, paths: list[Array]) -> Axes:
    if (grid := grid_of(model)) is not None:
        ax = style.axes_or_new(ax, cells.figure_size(grid))
        cells.draw_cells(ax, grid)
        for number, path in enumerate(paths):
            cells.draw_path(ax, grid, path, style.line_colour(number), number)
        return ax
    ax = style.axes_or_new(ax)
    visited = np.unique(np.concatenate(paths))
    labels = [model.state_labels[state] for state in visited.tolist()]
    heights = np.array(labels if are_numbers(labels) else range(len(labels)), dtype=float)
    for number, path in enumerate(paths):
        colour = style.line_colour(number)
        marker = "o" if len(path) <= 60 else ""
        ax.plot(heights[visited.searchsorted(path)], color=colour, marker=marker, markersize=4)
    ax.locator_params(axis="both" if (heights == heights.round()).all() else "x", integer=True)
    if not are_numbers(labels):
        style.name_ticks(ax.yaxis, labels)
    return style.tidy(ax, "step", "state")
