"""The contents of the report, section by section. The templates set its appearance."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete

from bellmark.formatting import TextTable, format_number, format_settings, pluralize
from bellmark.inputs.methods import plan_exactly
from bellmark.report import charts
from bellmark.report.rendering import render, render_svg
from bellmark.results.grid import PROBLEM
from bellmark.results.mistakes import costliest_scenes, costliest_states
from bellmark.running.experiment import Experiment
from bellmark.running.fingerprints import describe_method
from bellmark.running.run import Run, StatePlane, state_plane
from bellmark.running.scorer import CURVE_EPISODES
from mdp import MDP, TabularPolicy, plot
from mdp._utils.arrays import Array
from mdp.continuous.classic import ClassicDynamics
from mdp.plot.layouts import are_numbers, grid_of, plane_of
from mdp.plot.pomdp import bounds
from mdp.plot.states import action_scale, figure_size
from mdp.plot.style import plain_text
from mdp.training.registry import EXACT

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bellmark.results.comparison import Comparison, Sweep

_CHART_SIZE, _SMALL_SIZE = (5.6, 4.0), (4.4, 3.5)


@dataclass(frozen=True)
class ReportFigure:
    """An SVG image as a data URL, so that the page needs no other file."""

    title: str
    source: str
    caption: str
    wide: bool


@dataclass(frozen=True)
class ReportSection:
    """A heading and a paragraph, with pictures in `columns` columns, tables, notes and links."""

    title: str
    text: str
    pictures: list[ReportFigure]
    columns: int = 2
    tables: list[TextTable] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)
    links: list[tuple[str, str]] = field(default_factory=list)
    scenes: list[ReportFigure] = field(default_factory=list)  # A row above the other pictures.


def comparison_page(experiment: Experiment, comparison: Comparison) -> str:
    """The whole report of a comparison."""
    sections = [
        *_causes_section(experiment),
        *_learning_section(experiment, comparison),
        *_regret_sections(experiment, comparison),
        *_action_map_section(experiment),
        *_planner_cost_section(comparison),
        *_observability_section(experiment),
    ]
    title = "Regret by method" if experiment.scorer.optimum.is_known else "Return by method"
    paint = partial(charts.plot_scores, comparison.runs, comparison._intervals)
    caption = "A dot for each seed. The line is their mean, and the band its 95% interval."
    chart = _figure(title, paint, caption, _size_for_rows(len(experiment.methods)))
    return _page(comparison, [chart], sections, [experiment])


def sweep_page(experiments: list[Experiment], sweep: Sweep) -> str:
    """The whole report of a sweep. On a grid, only the first metric is drawn."""
    if sweep._grid.only_problems:
        return _problems_page(experiments, sweep)
    keys, candidates = list(sweep._grid.axes), ("regret", "value", "seconds", "iterations")
    metrics = [x for x in candidates if x not in keys and sweep.runs[x].notna().any()]
    pictures = []
    for metric, key in product(metrics[:1] if keys[1:] else metrics, keys):
        title = metric.capitalize() + f" against {key}" * (len(keys) > 1)
        paint = partial(sweep.plot, metric=metric, against=key)
        pictures.append(_figure(title, paint, charts.BANDS))
    return _page(sweep, pictures, [], experiments)


def _problems_page(experiments: list[Experiment], sweep: Sweep) -> str:
    top = []
    if sweep.aggregate is not None and len(sweep.aggregate):
        caption = "The bands are 95% intervals, from a bootstrap of each problem's seeds."
        titles = {"iqm": "Interquartile mean", "profile": "Performance profile"}
        top = [_figure(x, partial(sweep.plot, metric=key), caption) for key, x in titles.items()]
    parts = list(zip(sweep._grid.axes[PROBLEM], sweep.comparisons, strict=True))
    curves = [_figure(name, x.plot) for name, x in parts if _has_curves(x)]
    links = [(name, f"{x.report.parent.name}/{x.report.name}") for name, x in parts if x.report]
    text = f"{charts.BANDS} Each problem has a report of its own, with the costliest states."
    section = ReportSection("The problems", text, curves, links=links)
    return _page(sweep, top, [section], experiments)


def _size_for_rows(count: int) -> tuple[float, float]:
    return _CHART_SIZE[0], 1.0 + 0.42 * count


def _has_curves(comparison: Comparison) -> bool:
    return bool(comparison.curves.duplicated(["method", "seed"]).any())


def _page(
    results: Any,
    top: list[ReportFigure],
    sections: list[ReportSection],
    experiments: list[Experiment],
) -> str:
    methods = [method for experiment in experiments for method in experiment.methods]
    facts = [(method.name, format_settings(describe_method(method))) for method in methods]
    sections = [*sections, *_additions_section(experiments)]
    seeds = ("seeds", ", ".join(map(str, experiments[0].seeds)))
    # The versions that made the runs, which need not be those that write this page.
    folders = [experiment.folder for experiment in experiments if experiment.folder]
    recorded = [each for folder in folders for each in folder.settings.get("versions", ())]
    versions = [("versions", format_settings(each)) for each in recorded]
    settings = list(dict.fromkeys([*facts, seeds, *versions]))
    table, *summaries = results._tables
    contents = {"top": top, "sections": sections, "settings": settings}
    return render("report.html", table=table, summaries=summaries, **contents)


def _figure(
    title: str, paint: Callable[..., Any], caption: str = "", size: Any = _CHART_SIZE
) -> ReportFigure:
    """A picture, of this size in inches, of what `paint(ax=...)` draws."""
    source = "data:image/svg+xml;base64," + base64.b64encode(render_svg(paint, size)).decode()
    return ReportFigure(title, source, caption, wide=size[0] > 7)


def _planner_cost_section(comparison: Comparison) -> Iterator[ReportSection]:
    runs = comparison.runs
    if (count := runs.loc[runs["iterations"].notna(), "method"].nunique()) > 1:
        paint, size = partial(charts.plot_planner_costs, runs), _size_for_rows(count)
        columns = "iterations", "seconds"
        pictures = [_figure(x.capitalize(), partial(paint, x), size=size) for x in columns]
        text = "One planner's iteration may be far more work than another's, as the seconds show."
        yield ReportSection("Planning cost", text, pictures)


def _causes_section(experiment: Experiment) -> Iterator[ReportSection]:
    notes = [
        (f"{name}, seed {seed}", " ".join(run.metrics["causes"]))
        for name, seed, run in _worst_runs(experiment, "curve")
        if run.metrics.get("causes")
    ]
    if notes:
        text = "From the training log of each learner's worst seed."
        yield ReportSection("Likely causes of regret", text, [], notes=notes)


def _additions_section(experiments: list[Experiment]) -> Iterator[ReportSection]:
    notes: dict[tuple[str, str], None] = {}
    are_several = len({each.scorer.problem.title for each in experiments}) > 1
    for experiment in experiments:
        place = f" on {experiment.scorer.problem.title}" * are_several
        for name in experiment.records.seeded:
            for run in experiment.records.finished(name).values():
                if (additions := run.metrics.get("aids")) is not None:
                    notes[name + place, ", ".join(additions) or "none"] = None
    if notes:
        text = (
            "What each learner used besides its published algorithm. The setting plain=True "
            "switches these off, except action masks, which come from the problem."
        )
        yield ReportSection("Additions to the algorithms", text, [], notes=list(notes))


def _learning_section(experiment: Experiment, comparison: Comparison) -> Iterator[ReportSection]:
    if not _has_curves(comparison):
        return
    if not experiment.scorer.optimum.is_known:
        episodes = pluralize(min(CURVE_EPISODES, experiment.scorer.episodes), "episode")
        what, text = "Return", f"Each point is scored on the first {episodes} of each seed."
    else:
        what, text = "Regret", "Each point is the regret of the policy then, without exploration."
        if not np.isfinite(comparison.curves["regret"]).all():
            text += " Where a seed's regret is infinite, the line breaks and dots show the others."
    text += f" {charts.BANDS} A horizontal line is a method that does not learn."
    axes = "steps", "seconds"
    pictures = [_figure(f"{what} against {x}", partial(comparison.plot, against=x)) for x in axes]
    if comparison.curves["q_error"].notna().any():
        caption = "Over all reachable state-action pairs, with the agent's own discount factor."
        paint = partial(comparison.plot, metric="q_error")
        pictures.append(_figure("Error against Q*", paint, caption))
    yield ReportSection("Learning curves", text, pictures)


def _observability_section(experiment: Experiment) -> Iterator[ReportSection]:
    optimum, solution = experiment.scorer.optimum, experiment.scorer.pomdp_solution
    if solution is None:
        return
    most = optimum.full_sight - optimum.value
    loss = format_number(0 if most <= optimum.tolerance else most)
    if not optimum.is_tight:
        loss = f"between {format_number(max(most - optimum.error_bound, 0))} and {loss}"
    if solution.pomdp._has_1d_beliefs:
        picture = _figure("The optimal value of each belief", partial(plot.belief_values, solution))
    else:
        picture = _figure("Convergence of the bounds", partial(bounds, solution))
    text = f"Partial observability lowers the optimum by {loss}."
    yield ReportSection("Partial observability", text, [picture])


def _worst_runs(experiment: Experiment, needed: str) -> Iterator[tuple[str, int, Run]]:
    """For each method whose runs have the `needed` array, the seed with the lowest value."""
    for method in experiment.methods:
        runs = experiment.records.finished(method.name)
        if runs and all(needed in run.arrays for run in runs.values()):
            seed = list(runs)[np.argmin([run.metrics["value"] for run in runs.values()])]
            yield method.name, seed, runs[seed]


def _regret_sections(experiment: Experiment, comparison: Comparison) -> Iterator[ReportSection]:
    solution, worst = experiment.scorer.best, list(_worst_runs(experiment, "blame"))
    if solution is None or not worst:
        return
    model, episodic = solution.model, experiment.scorer.problem.horizon is not None
    width, height = figure_size(model)
    names = [x for x in (*model.action_labels, *model.state_labels[:100]) if isinstance(x, str)]
    long = width > 7 or (model.grid is None and max(map(len, names), default=0) > 14)
    size = (width, height) if long else (4.4, min(3.6, 4.4 * height / width))
    if long and model.grid is not None:
        size = (6.6, min(5.4, 0.3 + 6.6 * height / width))

    optimal = solution.policy if model.discount == 1 or episodic else solution
    title = "Optimal policy" + " at step 0" * episodic
    best = _figure(title, partial(_paint_policy, optimal, model), size=size)
    for name, seed, run in worst:
        table, blame = run.arrays["table"], run.arrays["blame"]
        seen = run.arrays.get("seen", np.ones(model.n_states, bool))
        policy, caption = _StoredPolicy(table, seen, model), ""
        if unvisited := int(np.sum(~seen & ~model.terminal)):
            caption = f"No action is drawn in the {pluralize(unvisited, 'state')} it never visited."
        pictures = [
            best,
            _figure(f"Policy of {name}", partial(_paint_policy, policy, model), caption, size),
            _figure("Blame", partial(plot.blame, blame, model, policy=policy), size=size),
            *_value_estimate_figure(name, run, charts.colour_of(comparison.runs, name)),
        ]
        tables = [] if run.metrics["optimal"] else [costliest_states(solution, table, blame)]
        title = f"Where {name} goes wrong" if tables else f"{name} is optimal"
        title += " in the estimated model" * model._estimated
        scenes = [
            _figure(heading, partial(_paint_scene, image), caption, (3.2, 3.2))
            for heading, image, caption in costliest_scenes(solution, table, blame)
        ]
        columns = 2 if long else 3 if tables else len(pictures)
        if scenes and grid_of(model) is None and plane_of(model) is None:
            # Hundreds of states in a row say less than the env's own pictures.
            pictures, columns = pictures[3:], 3
        text = _regret_summary(experiment, name, seed, run)
        yield ReportSection(title, text, pictures, columns, tables, scenes=scenes)


def _paint_scene(image: Array | str, ax: Axes) -> None:
    if isinstance(image, str):
        lines = image.splitlines() or [""]
        size = min(18, 320 / max(*map(len, lines), 1), 170 / len(lines))
        ax.text(0, 1, image, family="monospace", size=size, va="top", parse_math=False)
    else:
        ax.imshow(image, interpolation="nearest")
    ax.set_axis_off()


class _StoredPolicy(TabularPolicy):
    """A stored policy, with as much of its agent's record as the plots read."""

    def __init__(self, table: Array, seen: Array, model: MDP) -> None:
        super().__init__(table, model=model)
        self.visits, self.steps = model.available & seen[:, None], 1


def _paint_policy(policy: Any, model: MDP, *, ax: Axes) -> Axes:
    """Plot a policy. Numeric actions get a fixed axis, so that policies can be compared."""
    plot.policy(policy, model, ax=ax)
    if ax.axison and not ax.images and are_numbers(model.action_labels):
        low, high = min(model.action_labels), max(model.action_labels)
        ax.set_ylim(low - 0.06 * (high - low or 1), high + 0.06 * (high - low or 1))
    return ax


def _regret_summary(experiment: Experiment, name: str, seed: int, run: Run) -> str:
    count = len(experiment.records.finished(name))
    varies = experiment.records.seeded[name] and count > 1
    if run.metrics["optimal"]:
        where = f" on any seed; this is seed {seed}" if varies else ""
        return (
            f"It has no regret{where}. Where its action differs from the optimal policy's, the two "
            "tie or the state is never reached."
        )
    which = f"Seed {seed}, the worst of {count}, has" if varies else "It has"
    return (
        f"{which} regret {format_number(run.metrics['regret'])}. A state's blame is its part of "
        "that: its expected discounted visits, times V*(s) - Q*(s, a) for the action taken."
    )


def _value_estimate_figure(name: str, run: Run, colour: str) -> Iterator[ReportFigure]:
    if "believed" in run.arrays:
        true, estimated = run.arrays["true"], run.arrays["believed"]
        whose = "its stochastic policy" if run.arrays["of_stochastic"] else "the policy above"
        caption = f"A dot for each state: {name}'s estimate against the true value of {whose}."
        if infinite := int(np.count_nonzero(~np.isfinite(true))):
            caption += f" Not shown: {pluralize(infinite, 'state')} whose true value is not finite."
        paint = partial(charts.plot_value_estimates, true, estimated, colour)
        yield _figure("Estimated and true values", paint, caption, _SMALL_SIZE)


def _action_map_section(experiment: Experiment) -> Iterator[ReportSection]:
    problem = experiment.scorer.problem
    if (plane := state_plane(problem)) is None:
        return
    maps = {name: run.arrays["actions"] for name, _, run in _worst_runs(experiment, "actions")}
    has_planner = any(method.family == EXACT for method in experiment.methods)
    if isinstance(plane.dynamics, ClassicDynamics) and not has_planner:
        planned = plan_exactly("solve", problem.given)
        maps = {"the planner": plane.action_map(planned.policy)} | maps
    paint = partial(_paint_actions, plane)
    pictures = [_figure(name, partial(paint, x), size=_SMALL_SIZE) for name, x in maps.items()]
    text = "The action in each state, for each method's worst seed. Many states are never visited."
    yield ReportSection("What each policy does", text, pictures, 2 if len(pictures) < 3 else 3)


def _paint_actions(plane: StatePlane, actions: Array, ax: Axes) -> None:
    space, ticks = plane.action_space, None
    if isinstance(space, Discrete):
        ticks = range(space.start, space.start + space.n)
        colours: Any = action_scale(list(map(str, ticks))).get_cmap()
        low, high = ticks[0] - 0.5, ticks[-1] + 0.5
    elif space.is_bounded():
        colours, low, high = "PuOr_r", space.low.item(), space.high.item()
    else:
        colours, low, high = "PuOr_r", -np.abs(actions).max(), np.abs(actions).max()
    where: dict[str, Any] = {"origin": "lower", "aspect": "auto", "extent": plane.bounds.ravel()}
    image = ax.imshow(actions, colours, vmin=low, vmax=high, interpolation="nearest", **where)
    ax.figure.colorbar(image, ax=ax, label="action", ticks=ticks).outline.set_visible(False)
    ax.set(xlabel=plain_text(plane.names[0]), ylabel=plain_text(plane.names[1]))
