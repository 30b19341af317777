"""`bellmark solve`, for MDPs, games and POMDPs."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import planners
from bellmark.cli import options
from bellmark.cli.console import FIGURE_SUFFIXES, Output, save_figure
from bellmark.cli.outputs import OutputFiles
from bellmark.formatting import align_columns, format_number, format_quantities, pluralize
from bellmark.inputs.literals import parse_assignments
from bellmark.inputs.methods import (
    GRID_OPTIONS,
    PLANNERS,
    default_settings,
    is_linear_quadratic,
    require_plannable,
)
from bellmark.inputs.problems import GameProblem, NamedProblem
from bellmark.running.scorer import OptimalValue, evaluate_quantities
from mdp import MDP, Game, TabularPolicy, discretize, evaluate, plot
from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.keywords import check_names
from mdp.continuous.grid import coordinates_of
from mdp.evaluation.results import describe_estimate
from mdp.io.files import FilePath
from mdp.io.frames import TABLE_SUFFIXES, policy_frame, saves_as_table, write_table
from mdp.io.tables.cells import label_text
from mdp.plot.pomdp import bounds
from mdp.plot.states import figure_size
from mdp.plot.style import CHART_SIZE
from mdp.training.registry import METHODS
from planners import AverageRewardSolution

STATES_PRINTED = 50
MAX_ARROW_COLUMNS, MAX_NUMBER_COLUMNS = 60, 24


@dataclass(frozen=True)
class _PlannerOutput:
    """Any planner's result in one form: a value and an action for each state."""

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
    temperature: Annotated[
        float | None, Option(metavar="T", help="Choose by softmax, with an entropy bonus.")
    ] = None,
    device: Annotated[
        str | None, Option(metavar="NAME", help="cpu, or cuda to run the sweeps on a GPU.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the policy: .csv, .tsv, .xlsx or .npz.")
    ] = None,
    picture: options.PlotFile = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> Output:
    """Find the optimal values and policy, with a bound on their error."""
    check_choice("--method", method, PLANNERS)
    given = parse_assignments(settings or (), "--set")
    flags = {"tolerance": tolerance, "seconds": seconds, "temperature": temperature}
    given |= {name: x for name, x in (flags | {"device": device}).items() if x is not None}
    if horizon is not None and method != "solve":
        raise ValueError("--horizon plans by backward induction, which takes no --method.")
    planner = method if horizon is None else "backward_induction"
    files = OutputFiles("solve", problem, [planner], force=force)
    files.add(out, (".npz", *TABLE_SUFFIXES))
    files.add(picture, FIGURE_SUFFIXES)
    with files.reading():
        opened = options.read_problem(problem, discount, parameters)
    files.check(opened)
    if is_linear_quadratic(opened) and not given:
        raise ValueError(
            f"{opened.name} has no table. `bellmark evaluate {problem} lqr` scores its optimum."
        )
    if opened.pomdp is not None:
        if method != "solve":
            raise ValueError("A POMDP is solved by one method.")
        return _solve_pomdp(opened, horizon, given, files, out, picture, as_json)
    if out is not None and horizon is not None:
        raise ValueError("With --horizon each step has its own policy: --json gives them all.")
    game = opened.game if isinstance(opened, GameProblem) else None
    if game and (method != "solve" or picture):
        raise ValueError("On a game, --method and --plot need -p opponent=random.")
    require_plannable(opened, "solve")
    check_names(given, default_settings(METHODS[method], opened), owner=method, kind="setting")
    model, title = opened.model, opened.name
    if model is None:
        shape = {key: given.pop(key) for key in GRID_OPTIONS if key in given}
        shape.setdefault("discount", opened.discount)
        grid = discretize(opened.given, **shape)
        model, title = (
            grid.model,
            f"{title}, approximated on a {' x '.join(map(str, grid.shape))} grid",
        )
    output = (
        _plan(game or model, method, given)
        if horizon is None
        else _plan_finite_horizon(game or model, horizon, given)
    )
    if model._estimated:
        output.data["estimated"] = True
    if out is not None:
        files.save(out, partial(_save, model, output))
    if picture is not None:
        files.save(picture, partial(_draw, model, output))
    if not as_json:
        return Output(_format_solution(title, model, output), files.status)
    lists: dict[str, Any] = {
        "states": list(model.state_labels),
        "values": output.values,
        "policy": _action_labels(model, _likeliest(output.policy)),
    }
    if output.policy.table.ndim == 2:
        lists |= {"actions": list(model.action_labels), "probabilities": output.policy.table}
    if coordinates := coordinates_of(model):
        lists["coordinates"] = coordinates
    return Output(
        {"problem": title, "discount": model.discount} | lists | output.data, files.status
    )


def _plan(model: MDP | Game, method: str, settings: dict[str, Any]) -> _PlannerOutput:
    solution = METHODS[method].load()(model, **settings)
    if isinstance(solution, AverageRewardSolution):
        headline = (
            f"Gain {solution.start_gain:.6g} a step from the start. The discount is not used."
        )
        headline += f" It is {describe_estimate()}." * solution.model._estimated
        data = {"method": method, "start_gain": solution.start_gain, "gain": solution.gain}
        return _PlannerOutput(headline, "bias", solution.bias, solution.policy, data)
    how = f"{solution.method}, {pluralize(solution.iterations, 'iteration')}"
    value = f"{solution.start_value:.6g}{' for player 0' * isinstance(model, Game)}"
    accuracy, sampling = _accuracy(solution, f", to within {solution._start_bound:.1e}")
    headline = f"Start value {value}{accuracy} ({how})."
    names = ("start_value", "error_bound", "method", "iterations")
    mdp_model = model.model if isinstance(model, Game) else model
    data = {name: getattr(solution, name) for name in names} | _quantities(
        solution.policy, mdp_model, None
    )
    return _PlannerOutput(headline, "value", solution.values, solution.policy, data | sampling)


def _accuracy(solution: Any, if_exact: str) -> tuple[str, dict[str, Any]]:
    """What to print after the start value, and on an estimated model its interval for the JSON."""
    if not solution.model._estimated:
        return if_exact, {}
    interval = getattr(solution, "interval", (-np.inf, np.inf))
    return f", {describe_estimate(interval)}", {"interval": interval}


def _quantities(policy: Any, model: MDP, horizon: int | None) -> dict[str, Any]:
    if not (model.measures or model.groups):
        return {}
    return evaluate_quantities(evaluate(policy, model, horizon=horizon), model)


def _plan_finite_horizon(
    problem: MDP | Game, horizon: int, settings: dict[str, Any]
) -> _PlannerOutput:
    if horizon < 1:
        raise ValueError("--horizon must be at least 1.")
    solution = planners.solve(problem, horizon=horizon, **settings)
    model, rules = solution.model, map(solution.policy.at, range(horizon))
    accuracy, sampling = _accuracy(solution, "")
    steps = pluralize(horizon, "step")
    value = f"{solution.start_value:.6g}{' for player 0' * isinstance(problem, Game)}"
    headline = f"Start value {value} over {steps}{accuracy}. At the first:"
    data = {
        "start_value": solution.start_value,
        "error_bound": solution.error_bound,
        "method": "backward_induction",
        "horizon": horizon,
        **sampling,
        "policy_by_step": (_action_labels(model, _likeliest(rule)) for rule in rules),
        **_quantities(solution.policy, model, horizon),
    }
    if solution.policy.table.ndim == 3:
        data["probabilities_by_step"] = solution.policy.table
    return _PlannerOutput(headline, "value", solution.values[0], solution.policy.at(0), data)


def _likeliest(policy: TabularPolicy) -> Array:
    """Each state's most probable action, or -1 if it has none."""
    table = policy.table
    return table if table.ndim == 1 else np.where(table.any(axis=1), table.argmax(axis=1), -1)


def _action_labels(model: MDP, actions: Array) -> list[Any]:
    labels = [*model.action_labels, None]
    return [labels[action] for action in actions.tolist()]


def _format_solution(title: str, model: MDP, output: _PlannerOutput) -> str:
    size = f"{pluralize(model.n_states, 'state')}, {pluralize(model.n_actions, 'action')}"
    parts = [f"{title}: {size}, discount {model.discount}\n{output.headline}"]
    parts[0] = "\n".join([parts[0], *format_quantities(output.data)])
    grid, actions = model.grid, _likeliest(output.policy)
    if output.policy.table.ndim == 2:
        parts[0] += "\nThe likeliest actions are shown. --json gives every action's probability."
    if grid is not None and max(grid.shape) <= MAX_ARROW_COLUMNS:
        parts.append(grid.arrows(actions[:, None] == np.arange(model.n_actions)))
        if grid.shape[1] <= MAX_NUMBER_COLUMNS:
            parts.append(grid.numbers(output.values))
        return "\n\n".join(parts)
    coordinates, count = coordinates_of(model), min(model.n_states, STATES_PRINTED)
    # The first points of a continuous problem's grid all lie on one edge, so those are spread out.
    last = model.n_states - 1 if coordinates else count - 1
    states = np.linspace(0, last, count).round().astype(int)
    rows = [
        [
            str(model.state_labels[state]),
            "-" if model.terminal[state] else str(action),
            format_number(output.values[state], 6),
            *(format_number(along[state]) for along in coordinates.values()),
        ]
        for state, action in zip(states, _action_labels(model, actions[states]), strict=True)
    ]
    parts.append(align_columns([["state", "action", output.label, *coordinates], *rows], left=2))
    if (more := model.n_states - len(rows)) > 0:
        parts.append(
            f"... and {more:,} more. --out FILE.csv, --plot FILE or --json gives them all."
        )
    return "\n\n".join(parts)


def _save(model: MDP, output: _PlannerOutput, path: FilePath) -> None:
    if saves_as_table(path):
        frame = policy_frame(output.policy, label_text, {output.label: output.values})
        write_table(frame.assign(**coordinates_of(model)), path)
    else:
        output.policy.save(path)


def _draw(model: MDP, output: _PlannerOutput, path: FilePath) -> None:
    """Values with the policy's arrows on a grid, and otherwise values above the policy."""
    from matplotlib.figure import Figure

    rows, (width, height) = 1 if model.grid else 2, figure_size(model)
    figure = Figure((width, rows * height), layout="constrained")
    axes = figure.subplots(rows, squeeze=False)[:, 0]
    plot.values(output.values, model, policy=output.policy, label=output.label, ax=axes[0])
    if model.grid is None:
        plot.policy(output.policy, model, ax=axes[1])
    save_figure(figure, path)


def _solve_pomdp(
    problem: NamedProblem,
    horizon: int | None,
    limits: dict[str, Any],
    files: OutputFiles,
    out: Path | None,
    picture: Path | None,
    as_json: bool,
) -> Output:
    """Print the bounds and the controller. Ctrl-C stops the search and keeps its result."""
    pomdp = problem.pomdp
    assert pomdp is not None
    check_names(limits, default_settings(METHODS["solve"]), owner="solve", kind="setting")
    solution = planners.solve(pomdp, horizon=horizon, **limits)
    if out is not None:
        files.save(out, (solution if saves_as_table(out) else solution.policy).save)
    if picture is not None:
        from matplotlib.figure import Figure

        figure = Figure(CHART_SIZE, layout="constrained")
        (plot.belief_values if pomdp._has_1d_beliefs else bounds)(solution, ax=figure.subplots())
        files.save(picture, partial(save_figure, figure))
    if as_json:
        names = ("start_value", "error_bound", "full_sight", "iterations", "stopped")
        frame = solution.to_frame().astype(object)
        data = {name: getattr(solution, name) for name in names}
        data |= {} if horizon is None else {"horizon": horizon}
        data["policy"] = frame.where(frame.notna(), None).to_dict("records")
        return Output({"problem": problem.name, "discount": pomdp.discount} | data, files.status)
    sizes = zip(
        (pomdp.n_states, pomdp.n_actions, pomdp.n_observations),
        ("hidden state", "action", "observation"),
        strict=True,
    )
    size = ", ".join(pluralize(*each) for each in sizes)
    lines = [
        f"{problem.name}: {size}, discount {pomdp.discount}"
        + ("" if horizon is None else f", over {pluralize(horizon, 'step')}"),
        *OptimalValue.of_pomdp(solution).describe(),
        f"The policy's value is at least {solution.start_value:.6g}. The search made "
        f"{pluralize(solution.iterations, 'trial')}, until {solution.stopped}.",
    ]
    return Output("\n".join([*lines, "", repr(solution.policy)]), files.status)
