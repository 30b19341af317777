"""`bellmark solve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from bellmark import planning
from bellmark.accounts import figures_of
from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.cli.pomdp import solve_pomdp
from bellmark.games.problem import GameProblem
from bellmark.planning import PLANNERS
from bellmark.results.table import account_lines, aligned, counted, number
from bellmark.rows import settings_of
from bellmark.typed import parse_assignments
from mdp import MDP, FileError, Game, TabularPolicy, discretize, evaluate, plot
from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.keywords import check_names
from mdp.continuous.grid import coordinates_of
from mdp.io.archive import atomic_write
from mdp.io.frames import policy_frame, saves_as_table, write_table
from mdp.io.tables.labels import label_text
from mdp.plot.states import figure_size
from mdp.training.registry import METHODS
from planners import AverageRewardSolution, backward_induction

STATES_PRINTED = 50
WIDEST_ARROWS, WIDEST_NUMBERS = 60, 24
PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@dataclass(frozen=True)
class Answer:
    """What any planner found, in one form: a number and an action for each state."""

    headline: str
    label: str
    values: Array
    policy: TabularPolicy
    data: dict[str, Any]


def solve(
    problem: options.Problem,
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    method: Annotated[str, Option(metavar="NAME", help=f"{', '.join(PLANNERS)}.")] = "solve",
    settings: options.Settings = None,
    tolerance: Annotated[
        float | None, Option(metavar="E", help="The greatest error to allow in any value.")
    ] = None,
    seconds: Annotated[
        float | None, Option(metavar="T", help="On a POMDP, how long to search for.")
    ] = None,
    horizon: Annotated[int | None, options.count_option("Plan for only this many steps.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the policy: .csv, .tsv, .xlsx or .npz.")
    ] = None,
    picture: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Save a picture: .png, .svg or .pdf.")
    ] = None,
    as_json: options.AsJson = False,
) -> Output:
    """Find the optimal values and policy, with a bound on their error."""
    check_choice("--method", method, PLANNERS)
    given = parse_assignments(settings or (), "--set")
    given |= {} if tolerance is None else {"tolerance": tolerance}
    given |= {} if seconds is None else {"seconds": seconds}
    _check_files(problem, out, picture, horizon)
    opened = options.opened(problem, discount, parameters)
    if planning.is_linear_quadratic(opened) and not given:
        raise ValueError(
            f"{opened.name} has no table. `bellmark evaluate {problem} lqr` scores its optimum."
        )
    if opened.pomdp is not None:
        if method != "solve" or horizon is not None:
            raise ValueError("A POMDP is solved by one method, with no --horizon.")
        return solve_pomdp(opened, given, out, picture, as_json)
    game = opened.game if isinstance(opened, GameProblem) else None
    if game and (method != "solve" or horizon is not None or picture):
        raise ValueError("On a game, --method, --horizon and --plot need -p opponent=random.")
    planning.require_plannable(opened, "solve")
    check_names(given, settings_of(METHODS[method], opened), owner=method, kind="setting")
    model, title = opened.model, opened.name
    if model is None:
        shape = {key: given.pop(key) for key in planning.GRID_OPTIONS if key in given}
        shape.setdefault("discount", opened.discount)
        grid = discretize(opened.given, **shape)
        model, title = (
            grid.model,
            f"{title}, approximated on a {' x '.join(map(str, grid.shape))} grid",
        )
    if horizon is not None and (given or method != "solve"):
        raise ValueError(
            "--horizon plans by backward induction, which takes no method or settings."
        )
    answer = _plan(game or model, method, given) if horizon is None else _plan_for(model, horizon)
    if out is not None:
        _save(model, answer, out)
    if picture is not None:
        _draw(model, answer, picture)
    if not as_json:
        return Output(_text(title, model, answer))
    lists: dict[str, Any] = {
        "states": list(model.state_labels),
        "values": answer.values,
        "policy": _action_labels(model, answer.policy.actions),
    }
    if coordinates := coordinates_of(model):
        lists["coordinates"] = coordinates
    return Output({"problem": title, "discount": model.discount} | lists | answer.data)


def _check_files(problem: str, out: Path | None, picture: Path | None, horizon: int | None) -> None:
    for path in filter(None, (out, picture)):
        options.check_output(path, problem)
    if out is not None:
        saves_as_table(out)
        if horizon is not None:
            raise ValueError("With --horizon each step has its own policy: --json gives them all.")
    if picture is not None and picture.suffix.lower() not in PICTURES:
        raise FileError(f"Cannot draw {picture}: end its name in {', '.join(PICTURES)}.")


def _plan(model: MDP | Game, method: str, settings: dict[str, Any]) -> Answer:
    found = METHODS[method].load()(model, **settings)
    if isinstance(found, AverageRewardSolution):
        headline = f"Gain {found.start_gain:.6g} a step from the start. The discount is not used."
        data = {"method": method, "start_gain": found.start_gain, "gain": found.gain}
        return Answer(headline, "bias", found.bias, found.policy, data)
    how = f"{found.method}, {counted(found.iterations, 'iteration')}"
    value = f"{found.start_value:.6g}{' for player 0' * isinstance(model, Game)}"
    headline = f"Start value {value}, to within {found._start_bound:.1e} ({how})."
    names = ("start_value", "error_bound", "method", "iterations")
    rules = model.model if isinstance(model, Game) else model
    data = {name: getattr(found, name) for name in names} | _figures(found.policy, rules, None)
    return Answer(headline, "value", found.values, found.policy, data)


def _figures(policy: Any, model: MDP, horizon: int | None) -> dict[str, Any]:
    if not (model.measures or model.groups):
        return {}
    return figures_of(evaluate(policy, model, horizon=horizon), model)


def _plan_for(model: MDP, horizon: int) -> Answer:
    if horizon < 1:
        raise ValueError("--horizon must be at least 1.")
    found = backward_induction(model, horizon)
    headline = f"Start value {found.start_value:.6g} over {counted(horizon, 'step')}. At the first:"
    data = {
        "start_value": found.start_value,
        "error_bound": found.error_bound,
        "method": "backward_induction",
        "horizon": horizon,
        "policy_by_step": (_action_labels(model, actions) for actions in found.policy.actions),
        **_figures(found.policy, model, horizon),
    }
    return Answer(headline, "value", found.values[0], found.policy.at(0), data)


def _action_labels(model: MDP, actions: Array) -> list[Any]:
    labels = [*model.action_labels, None]
    return [labels[action] for action in actions.tolist()]


def _text(title: str, model: MDP, answer: Answer) -> str:
    size = f"{counted(model.n_states, 'state')}, {counted(model.n_actions, 'action')}"
    parts = [f"{title}: {size}, discount {model.discount}\n{answer.headline}"]
    parts[0] = "\n".join([parts[0], *account_lines(answer.data)])
    grid = model.grid
    if grid is not None and max(grid.shape) <= WIDEST_ARROWS:
        parts.append(grid.arrows(answer.policy.actions[:, None] == np.arange(model.n_actions)))
        if grid.shape[1] <= WIDEST_NUMBERS:
            parts.append(grid.numbers(answer.values))
        return "\n\n".join(parts)
    coordinates, count = coordinates_of(model), min(model.n_states, STATES_PRINTED)
    # The first points of a continuous problem's grid all lie on one edge, so those are spread out.
    last = model.n_states - 1 if coordinates else count - 1
    states = np.linspace(0, last, count).round().astype(int)
    rows = [
        [
            str(model.state_labels[state]),
            "-" if model.terminal[state] else str(action),
            number(answer.values[state], 6),
            *(number(along[state]) for along in coordinates.values()),
        ]
        for state, action in zip(
            states, _action_labels(model, answer.policy.actions[states]), strict=True
        )
    ]
    parts.append(aligned([["state", "action", answer.label, *coordinates], *rows], left=2))
    if (more := model.n_states - len(rows)) > 0:
        parts.append(
            f"... and {more:,} more. --out FILE.csv, --plot FILE or --json gives them all."
        )
    return "\n\n".join(parts)


def _save(model: MDP, answer: Answer, path: Path) -> None:
    if saves_as_table(path):
        frame = policy_frame(answer.policy, label_text, {answer.label: answer.values})
        write_table(frame.assign(**coordinates_of(model)), path)
    else:
        answer.policy.save(path)


def _draw(model: MDP, answer: Answer, path: Path) -> None:
    """Values with the policy's arrows on a grid, and otherwise values above the policy."""
    from matplotlib.figure import Figure

    rows, (width, height) = 1 if model.grid else 2, figure_size(model)
    figure = Figure((width, rows * height), layout="constrained")
    axes = figure.subplots(rows, squeeze=False)[:, 0]
    plot.values(answer.values, model, policy=answer.policy, label=answer.label, ax=axes[0])
    if model.grid is None:
        plot.policy(answer.policy, model, ax=axes[1])
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=200, bbox_inches="tight")
