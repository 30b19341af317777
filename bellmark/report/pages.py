"""What the report says, section by section. The templates say how it looks."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bellmark.planning import plan_exactly
from bellmark.pomdp_bounds import is_tight
from bellmark.report import charts
from bellmark.report.scenes import costliest_scenes
from bellmark.report.templating import render
from bellmark.results.mistakes import costliest
from bellmark.results.table import Printout, counted, number
from bellmark.running.identities import facts_of
from bellmark.running.plane import Plane, plane_of
from bellmark.running.plans import Plan
from bellmark.running.run import Run
from bellmark.running.scorer import CURVE_EPISODES
from bellmark.running.store import versions
from bellmark.typed import shown
from mdp import MDP, TabularPolicy, plot
from mdp._utils.arrays import Array
from mdp.continuous.classic import ClassicDynamics
from mdp.plot.coordinates import are_numbers
from mdp.plot.pomdp import bounds
from mdp.plot.states import figure_size
from mdp.plot.style import PALETTE, literal
from mdp.training.registry import EXACT

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bellmark.results.comparison import Comparison, Sweep

CHART = (5.6, 4.0)


@dataclass(frozen=True)
class Picture:
    """An SVG image as a data address, so that the page needs no other file."""

    title: str
    source: str
    caption: str
    wide: bool


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    pictures: list[Picture]
    columns: int = 2
    tables: list[Printout] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)


def comparison_page(plan: Plan, comparison: Comparison) -> str:
    """The whole report of a comparison."""
    sections = [
        *_causes(plan),
        *_learning(plan, comparison),
        *_mistakes(plan, comparison),
        *_policy_maps(plan),
        *_iterations(comparison),
        *_hidden_state(plan),
    ]
    height = 1.0 + 0.42 * len(plan.methods)
    chart = draw(
        "Who is how far from optimal" if plan.scorer.has_optimum else "Who earns what",
        partial(charts.standings, comparison.runs),
        "A dot for each seed. The line is their mean, and the band its 95% interval.",
        (CHART[0], height),
    )
    return _page(comparison, [chart], sections, [plan])


def sweep_page(plans: list[Plan], sweep: Sweep) -> str:
    """The whole report of a sweep."""
    caption = "The mean over seeds, in its 95% band."
    pictures = [
        draw(label.capitalize(), partial(_swept, sweep, metric), caption)
        for metric, label in charts.METRICS.items()
        if metric in ("regret", "value", "seconds", "iterations")
        and sweep.runs[metric].notna().any()
    ]
    return _page(sweep, pictures, [], plans)


def _swept(sweep: Sweep, metric: str, ax: Axes) -> None:
    sweep.plot(metric=metric, ax=ax)


def _page(results: Any, top: list[Picture], sections: list[Section], plans: list[Plan]) -> str:
    facts = [(method.name, shown(facts_of(method))) for plan in plans for method in plan.methods]
    sections = [*sections, *_aids(plans)]
    seeds = ("seeds", ", ".join(map(str, plans[0].seeds)))
    settings = [*dict.fromkeys(facts), seeds, ("versions", shown(versions()))]
    return render(
        "report.html", table=results._table, top=top, sections=sections, settings=settings
    )


def draw(
    title: str, paint: Callable[[Axes], Any], caption: str = "", size: tuple[float, float] = CHART
) -> Picture:
    """A picture of what `paint` draws."""
    from bellmark.report.svg import svg_of

    source = "data:image/svg+xml;base64," + base64.b64encode(svg_of(paint, size)).decode()
    return Picture(title, source, caption, wide=size[0] > 7)


def _iterations(comparison: Comparison) -> Iterator[Section]:
    runs = comparison.runs
    if (count := runs.loc[runs["iterations"].notna(), "method"].nunique()) > 1:
        pictures = [
            draw(title, partial(charts.planning, runs, column), "", (CHART[0], 0.8 + 0.42 * count))
            for title, column in (("Iterations", "iterations"), ("Seconds", "seconds"))
        ]
        text = "One planner's iteration may be far more work than another's, as the seconds show."
        yield Section("What planning took", text, pictures)


def _causes(plan: Plan) -> Iterator[Section]:
    notes = [
        (f"{name}, seed {seed}", " ".join(run.figures["causes"]))
        for name, seed, run in _worst_runs(plan, "curve")
        if run.figures.get("causes")
    ]
    if notes:
        text = "Likely causes, from the record of each learner's worst seed."
        yield Section("What held them back", text, [], notes=notes)


def _aids(plans: list[Plan]) -> Iterator[Section]:
    notes = {
        (method.name, ", ".join(run.figures["aids"]) or "none"): None
        for plan in plans
        for method in plan.methods
        for run in plan.finished(method.name).values()
        if run.figures.get("aids") is not None
    }
    if notes:
        text = (
            "What each learner had besides its plain algorithm. Each is a setting that can be "
            "switched off; action masks come from the problem."
        )
        yield Section("Aids that were on", text, [], notes=list(notes))


def _learning(plan: Plan, comparison: Comparison) -> Iterator[Section]:
    if not comparison.curves.duplicated(["method", "seed"]).any():
        return
    if not plan.scorer.has_optimum:
        episodes = counted(min(CURVE_EPISODES, plan.scorer.episodes), "episode")
        what, text = "Return", f"Each point is scored on the first {episodes} of each seed."
    else:
        what, text = "Regret", "Each point is the regret of the policy as it stood then."
        if not np.isfinite(comparison.curves["regret"]).all():
            text += " Where some seed's loss is endless, the line breaks and dots show the others."
    text += " Bands are 95% intervals over seeds, and a level line is a method that does not learn."
    pictures = [
        draw(f"{what} against {x}", partial(charts.learning, comparison.curves, x))
        for x in ("steps", "seconds")
    ]
    yield Section("What it cost", text, pictures)


def _hidden_state(plan: Plan) -> Iterator[Section]:
    if (best := plan.scorer.bounds) is None:
        return
    most = best.full_sight - best.start_value
    least = "" if is_tight(best) else f"from {number(max(most - best.error_bound, 0))} to "
    lost = 0 if most <= plan.scorer.tolerance else most
    text = f"Not seeing the state costs even the best policy {least}{number(lost)}."
    if best.pomdp._has_1d_beliefs:
        title, paint = "The optimum at each belief", plot.belief_values
    else:
        title, paint = "The bounds as they closed", bounds
    yield Section("What cannot be known", text, [draw(title, lambda ax: paint(best, ax=ax))])


def _worst_runs(plan: Plan, needed: str) -> Iterator[tuple[str, int, Run]]:
    """For each method whose runs have the `needed` array, the seed with the lowest value."""
    for method in plan.methods:
        runs = plan.finished(method.name)
        if runs and all(needed in run.arrays for run in runs.values()):
            seed = list(runs)[np.argmin([run.figures["value"] for run in runs.values()])]
            yield method.name, seed, runs[seed]


def _mistakes(plan: Plan, comparison: Comparison) -> Iterator[Section]:
    solution, worst = plan.scorer.solution, list(_worst_runs(plan, "blame"))
    if solution is None or not worst:
        return
    model, problem = solution.model, plan.scorer.problem
    width, height = figure_size(model)
    names = [x for x in (*model.action_labels, *model.state_labels[:100]) if isinstance(x, str)]
    long = width > 7 or (model.grid is None and max(map(len, names), default=0) > 14)
    size = (width, height) if long else (4.4, min(3.6, 4.4 * height / width))
    if long and model.grid is not None:
        size = (6.6, min(5.4, 0.3 + 6.6 * height / width))

    def picture(
        title: str, plotter: Callable[..., Axes], what: Any, caption: str = "", **options: Any
    ) -> Picture:
        return draw(title, lambda ax: plotter(what, model, ax=ax, **options), caption, size)

    best = picture(
        "Optimal policy", _paint_policy, solution.policy if model.discount == 1 else solution
    )
    for name, seed, run in worst:
        table, blame = run.arrays["table"], run.arrays["blame"]
        seen = run.arrays.get("seen", np.ones(model.n_states, bool))
        policy, unseen = _Learned(table, seen, model), int(np.sum(~seen & ~model.terminal))
        caption = f"No action is drawn in the {counted(unseen, 'state')} that it never visited."
        pictures = [
            best,
            picture(f"Policy of {name}", _paint_policy, policy, caption if unseen else ""),
            picture("Blame", plot.blame, blame, policy=policy),
            *_beliefs(name, run, charts.colour_of(comparison.runs, name)),
        ]
        tables = [] if run.figures["optimal"] else [costliest(solution, table, blame)]
        title = f"Where {name} goes wrong" if tables else f"{name} is optimal"
        scenes = [
            draw(heading, partial(_paint_scene, image), caption, (3.2, 3.2))
            for heading, image, caption in costliest_scenes(problem, solution, table, blame)
        ]
        columns = 2 if long else 3 if tables else len(pictures)
        if scenes:  # Hundreds of states in a row say less than the env's own pictures.
            pictures, columns = [*scenes[:3], *(pictures[3:] or scenes[3:])], 4
        yield Section(title, _verdict(plan, name, seed, run), pictures, columns, tables)


def _paint_scene(image: Array, ax: Axes) -> None:
    ax.imshow(image, interpolation="nearest")
    ax.set_axis_off()


class _Learned(TabularPolicy):
    """A stored policy, with as much of its agent's record as the plots read."""

    def __init__(self, table: Array, seen: Array, model: MDP) -> None:
        super().__init__(table, model=model)
        self.visits, self.steps = model.available & seen[:, None], 1


def _paint_policy(policy: Any, model: MDP, *, ax: Axes) -> Axes:
    """Where actions are amounts on an axis, policies side by side need the same one."""
    plot.policy(policy, model, ax=ax)
    if ax.axison and not ax.images and are_numbers(model.action_labels):
        low, high = min(model.action_labels), max(model.action_labels)
        ax.set_ylim(low - 0.06 * (high - low or 1), high + 0.06 * (high - low or 1))
    return ax


def _verdict(plan: Plan, name: str, seed: int, run: Run) -> str:
    count = len(plan.finished(name))
    seeded = any(method.seeded for method in plan.methods if method.name == name)
    if run.figures["optimal"]:
        where = f" on any seed; this is seed {seed}" if seeded and count > 1 else ""
        return (
            f"It has no regret{where}. Where its action differs from the optimal policy's, the two "
            "tie or the state is never reached."
        )
    which = f"Seed {seed}, the worst of {count}, has" if seeded and count > 1 else "It has"
    return (
        f"{which} regret {number(run.figures['regret'])}. A state's blame is how often the policy "
        "is there, discounted, times what its action gives up. The blames sum to the regret."
    )


def _beliefs(name: str, run: Run, colour: str) -> Iterator[Picture]:
    if "believed" in run.arrays:
        true, believed = run.arrays["true"], run.arrays["believed"]
        whose = "its stochastic policy" if run.arrays["of_stochastic"] else "the policy above"
        caption = f"A dot for each state: {name}'s estimate against the exact value of {whose}."
        if endless := int(np.count_nonzero(~np.isfinite(true))):
            caption += f" Not shown: {counted(endless, 'state')} whose true value is not finite."
        paint = partial(charts.beliefs, true, believed, colour)
        yield draw("Believed and true values", paint, caption, (4.4, 3.5))


def _policy_maps(plan: Plan) -> Iterator[Section]:
    problem = plan.scorer.problem
    if (plane := plane_of(problem)) is None:
        return
    maps = {name: run.arrays["actions"] for name, _, run in _worst_runs(plan, "actions")}
    has_planner = any(method.family == EXACT for method in plan.methods)
    if isinstance(plane.dynamics, ClassicDynamics) and not has_planner:
        planned = plan_exactly("solve", problem.given)
        maps = {"the planner": plane.actions_of(planned.policy)} | maps
    pictures = [
        draw(name, partial(_paint_actions, plane, actions), "", (4.4, 3.5))
        for name, actions in maps.items()
    ]
    text = "The action in each state, for each method's worst seed. Many states are never visited."
    yield Section("What each policy does", text, pictures, 2 if len(pictures) < 3 else 3)


def _paint_actions(plane: Plane, actions: Array, ax: Axes) -> None:
    from gymnasium.spaces import Discrete
    from matplotlib.colors import ListedColormap

    space, ticks = plane.action_space, None
    colours: Any = "PuOr_r"
    if isinstance(space, Discrete):
        ticks = range(space.start, space.start + space.n)
        low, high = ticks[0] - 0.5, ticks[-1] + 0.5
        colours = ListedColormap(PALETTE[: space.n]) if space.n <= len(PALETTE) else "viridis"
    elif space.is_bounded():
        low, high = space.low.item(), space.high.item()
    else:
        low, high = -np.abs(actions).max(), np.abs(actions).max()
    where: dict[str, Any] = {"origin": "lower", "aspect": "auto", "extent": plane.bounds.ravel()}
    image = ax.imshow(actions, colours, vmin=low, vmax=high, interpolation="nearest", **where)
    ax.figure.colorbar(image, ax=ax, label="action", ticks=ticks).outline.set_visible(False)
    ax.set(xlabel=literal(plane.names[0]), ylabel=literal(plane.names[1]))
