"""Plots of sequences, as panels, paths or animations: a planner's iterates, and episodes."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_positive, require_memory
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed, spawn
from mdp.envs.model_env import Env
from mdp.envs.problem import Problem, ProblemLike
from mdp.evaluation.rollouts import step_through_episode
from mdp.io.files import atomic_write
from mdp.linalg.bellman import q_table
from mdp.models.grid_layout import layout_of_env
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.plot import charts, grids, states, style
from mdp.plot.inputs import action_weights, check_model, history_of, model_to_plot, numbers_of
from mdp.plot.layouts import are_numbers, grid_of, state_names
from mdp.policies.conversion import as_policy
from mdp.training.history import Stage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable


def iterations(
    result: Any,
    model: MDP | POMDP,
    *,
    at: Sequence[int] | None = None,
    greedy: bool = False,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Plot iterates side by side on one scale, from a result or an agent with `record=True`.

    `at` chooses the iterations, and -1 is the last. By default there are at most six, closer
    together at the start. `greedy` draws every action that is greedy for an iterate's values, in
    place of the iterate's own policy, which is outlined on a heatmap. `axes` has one for each plot.
    """
    model = model_to_plot(result, model)
    given = None if axes is None else list(np.ravel(np.array(axes, dtype=object)))
    chosen, draw = _iterate_drawer(result, model, at, greedy, limit=len(given) if given else 6)
    panels = given or _new_panels(model, len(chosen))
    if len(panels) < len(chosen):
        raise ValueError(f"there are {len(chosen)} iterations to plot, but {len(panels)} axes")
    for ax, iteration in zip(panels, chosen, strict=False):
        scale = draw(ax, iteration)
    if scale is not None:
        style.add_colour_bar(panels, scale, "value")
    for unused in panels[len(chosen) :]:
        unused.set_axis_off()
    return panels[: len(chosen)]


def _new_panels(model: MDP, count: int) -> list[Axes]:
    from matplotlib import pyplot

    width, height = states.figure_size(model)
    width -= 0.9 * (grid_of(model) is not None)  # The panels share one colour bar.
    columns = min(count, 2 if width > 1.6 * height or count == 4 else 3)
    rows, shrink = -(-count // columns), min(0.8, 11 / (columns * width))
    size = (columns * width * shrink + 1, rows * (height * shrink + 0.25))
    _, axes = pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    return list(axes.ravel())


def _iterate_drawer(
    result: Any, model: MDP, at: Sequence[int] | None, greedy: bool, limit: int
) -> tuple[list[int], Callable[[Axes, int], ScalarMappable | None]]:
    """Return the iterations to show, and a function that draws one and returns any colour scale."""
    history = history_of(result)
    chosen = _spaced_iterations(len(history), limit) if at is None else _checked(at, history)
    if history[0].values is None:  # An agent that has only a policy.
        return chosen, partial(_draw_policy, history, model)
    tables = {k: numbers_of(history[k], "values", model) for k in chosen}
    shown = states.shown_states(model)
    low, high = style.finite_range([table[shown] for table in tables.values()])
    scale = style.colour_scale(style.VALUE_COLOURS, (low, high))

    def draw(ax: Axes, k: int) -> ScalarMappable | None:
        weights = _iterate_weights(history[k], tables[k], model, greedy)
        coloured = states.draw_numbers(ax, model, tables[k], weights, scale, "value")
        ax.set_title(str(history[k]) if isinstance(history[k], Stage) else f"k = {k:,}")
        if ax.containers:
            ax.set_xlim(charts.bar_limits(low, high))
        elif not coloured:
            ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
        return scale if coloured else None

    return chosen, draw


def _iterate_weights(iterate: Any, values: Array, model: MDP, greedy: bool) -> Array | None:
    """Return the (S, A) weight of each action. Ties all get 1, or one would look preferred."""
    if greedy:  # At discount 0 the values do not count, even infinite ones.
        q_values = q_table(model.outcomes, model.discount, np.where(model.discount, values, 0))
    elif isinstance(iterate, Stage) and iterate.q_values is not None:
        q_values = np.where(model.available, numbers_of(iterate, "q_values", model), -np.inf)
    else:
        policy = getattr(iterate, "policy", None)
        return None if policy is None else action_weights(policy, model)
    ties = np.isclose(q_values, q_values.max(axis=1, keepdims=True), rtol=1e-9, atol=1e-12)
    return (ties & model.available).astype(float)


def _draw_policy(history: Sequence[Stage], model: MDP, ax: Axes, k: int) -> None:
    states.policy(history[k].policy, model, ax=ax).set_title(str(history[k]))


def _spaced_iterations(count: int, limit: int) -> list[int]:
    """Choose at most `limit` of 0 to `count - 1`, spaced geometrically from first to last."""
    if count <= limit or limit < 3:
        return list(range(count)) if count <= limit else [0, count - 1][-limit:]
    spread = np.geomspace(1, count - 1, limit - 1).round()
    return [0, *np.maximum(spread, np.arange(1, limit)).astype(int).tolist()]


def _checked(at: Sequence[int], history: Sequence[Any]) -> list[int]:
    count = len(history)
    chosen = [check_count("an iteration in at", k, least=-count) for k in at]
    if not chosen or max(chosen) >= count:
        last = f", of which the last is {history[-1]}" if isinstance(history[-1], Stage) else ""
        raise ValueError(f"at must choose among the recorded iterations, 0 to {count - 1}{last}")
    return [k % count for k in chosen]


class Animation:
    """A sequence of images. It plays in a notebook, and `save` writes it as a GIF.

    Attributes:
        frames: The (height, width, 3) RGB images.
        fps: The number of frames per second.
    """

    def __init__(self, frames: list[Array], fps: float, description: str) -> None:
        self.frames, self.fps, self._description = frames, fps, description

    def save(self, path: str | PathLike[str]) -> None:
        """Write a GIF that loops, with a pause at its end."""
        if Path(path).suffix.lower() != ".gif":
            raise ValueError(f"an animation saves as a GIF: end the name {str(path)!r} in .gif")
        with atomic_write(path) as file:
            file.write(self._gif())

    def _gif(self) -> bytes:
        from PIL import Image

        first, *rest = map(Image.fromarray, self.frames)
        # Browsers slow down any frame that is shorter than 20 ms.
        delay = max(1000 / self.fps, 20)
        durations = [delay] * len(rest) + [delay + 1500]
        buffer = io.BytesIO()
        first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
        return buffer.getvalue()

    def _repr_html_(self) -> str:
        data = base64.b64encode(self._gif()).decode("ascii")
        return f'<img src="data:image/gif;base64,{data}" alt="{html.escape(self._description)}">'

    def __repr__(self) -> str:
        return f"Animation({self._description}, {len(self.frames)} frames)"


def animate(
    result: Any,
    model: MDP | POMDP,
    *,
    at: Sequence[int] | None = None,
    greedy: bool = False,
    fps: float = 2.0,
) -> Animation:
    """Animate a result's or an agent's history, as `iterations` draws it; by default 25 frames."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    model, fps = model_to_plot(result, model), check_positive("fps", fps)
    chosen, draw = _iterate_drawer(result, model, at, greedy, limit=25)
    width, height = states.figure_size(model)
    figure = Figure((width, height + 0.3), dpi=80, layout="constrained")
    canvas, ax, frames = FigureCanvasAgg(figure), figure.add_subplot(), list[Array]()
    # The last frame is drawn first. It fixes the layout, so that the axes do not move.
    for k in reversed(chosen):
        ax.clear()
        if (scale := draw(ax, k)) is not None and not frames:
            style.add_colour_bar(ax, scale, "value")
        canvas.draw()
        frames.append(np.array(canvas.buffer_rgba())[..., :3])
        if scale is None and len(figure.axes) > 1:  # A policy plot adds a colour bar each time.
            figure.clear()
            ax = figure.add_subplot()
        else:
            figure.set_layout_engine("none")
    return Animation(frames[::-1], fps, "values, iteration by iteration")


@explains_keywords
def replay(
    policy: Any,
    problem: ProblemLike,
    *,
    steps: int = 500,
    seed: Seed = None,
    fps: float | None = None,
) -> Animation:
    """Record one episode, of at most `steps` steps, on a grid or on an env that can render.

    FrozenLake and CliffWalking are grids. Any other env must have `render_mode="rgb_array"`, which
    is set for you if you pass an id. `fps` is by default the env's.
    """
    steps = check_count("steps", steps)
    env = _rendering_env(problem)
    fps = check_positive("fps", env.metadata.get("render_fps", 30) if fps is None else fps)
    converted = as_policy(policy, problem if isinstance(problem, MDP) else env)
    grid = None if env.render_mode == "rgb_array" else layout_of_env(env)
    frames: list[Array] = []
    try:
        for _ in step_through_episode(converted, env, steps, *spawn(seed, 1)):
            image = env.render() if grid is None else grid.image(env.get_wrapper_attr("s"))
            frames.append(np.array(image, dtype=np.uint8))
            if len(frames) % 256 == 0:
                require_memory(1024 * frames[0].nbytes, "Recording on", "Ask for fewer steps.")
    except gymnasium.error.DependencyNotInstalled as error:
        raise ImportError(f"this env cannot render: {error}") from None
    finally:
        if getattr(env, "parallel", env) is not problem:
            env.close()
    return Animation(frames, fps, "one episode")


def _rendering_env(problem: ProblemLike) -> Env:
    """Return an env for `problem` that is a grid or renders RGB arrays."""
    if isinstance(problem, MDP):
        if problem.grid is None:
            raise ValueError("only a model on a grid can be replayed: for this one, plot.rollouts")
        return problem.replace(observations=None).as_env(render_mode="rgb_array")
    env = Problem.of(problem).env()
    if layout_of_env(env) is not None:
        return env
    if "rgb_array" not in (env.render_mode, *env.metadata.get("render_modes", ())):
        raise ValueError("this problem cannot render, so it cannot be replayed")
    if isinstance(problem, str | EnvSpec):
        env.close()
        return gymnasium.make(problem, render_mode="rgb_array")
    if env.render_mode != "rgb_array":
        raise ValueError('this env does not render images: make it with render_mode="rgb_array"')
    return env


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
    return _draw_paths(ax, model, [path])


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
    """Sample episodes of at most `steps` steps, and plot each as `trajectory` does."""
    check_model(model)
    episodes, steps = check_count("episodes", episodes), check_count("steps", steps)
    converted, env = as_policy(policy, model), model.replace(observations=None).as_env()
    sampled = (step_through_episode(converted, env, steps, rng) for rng in spawn(seed, episodes))
    paths = [np.array([state for state, _ in episode]) for episode in sampled]
    return _draw_paths(ax, model, paths)


def _draw_paths(ax: Axes | None, model: MDP, paths: list[Array]) -> Axes:
    """Draw sequences of state indices, on a grid or else against the step."""
    if (grid := grid_of(model)) is not None:
        ax = style.axes_or_new(ax, grids.figure_size(grid))
        grids.draw_cells(ax, grid)
        for number, path in enumerate(paths):
            grids.draw_path(ax, grid, path, style.line_colour(number), number)
        return ax
    ax = style.axes_or_new(ax)
    visited = np.unique(np.concatenate(paths))
    labels = state_names(model, visited)
    heights = np.array(labels if are_numbers(labels) else range(len(labels)), dtype=float)
    for number, path in enumerate(paths):
        colour = style.line_colour(number)
        marker = "o" if len(path) <= 60 else ""
        ax.plot(heights[visited.searchsorted(path)], color=colour, marker=marker, markersize=4)
    ax.locator_params(axis="both" if (heights == heights.round()).all() else "x", integer=True)
    if not are_numbers(labels):
        style.label_ticks(ax.yaxis, labels)
    return style.label_axes(ax, "step", "state")
