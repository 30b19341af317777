"""`bellmark solve`, for MDPs, games and POMDPs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import planners
from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.cli.outputs import FIGURE_SUFFIXES, OutputFiles
from bellmark.formatting import align_columns, format_number, format_quantities, pluralize
from bellmark.inputs import methods
from bellmark.inputs.literals import parse_assignments
from bellmark.inputs.methods import GRID_OPTIONS, PLANNERS, default_settings
from bellmark.inputs.problems import GameProblem, NamedProblem
from bellmark.running.scorer import OptimalValue, evaluate_quantities
from mdp import MDP, POMDP, Game, TabularPolicy, discretize, evaluate, plot
from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_count
from mdp._utils.keywords import check_names
from mdp._utils.statistics import UNBOUNDED
from mdp.continuous.grid import coordinates_of
from mdp.errors import MissingDiscountError
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import TABLE_SUFFIXES, policy_frame, saves_as_table, write_table
from mdp.io.tables.cells import label_text
from mdp.plot.pomdp import bounds
from mdp.plot.states import values_and_policy
from mdp.plot.style import CHART_SIZE, detached_axes
from mdp.training.registry import METHODS
from planners import AverageRewardSolution

STATES_PRINTED = 50
MAX_ARROW_COLUMNS, MAX_NUMBER_COLUMNS = 60, 24


def solve(
    problem: options.Problem,
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    method: Annotated[
        str, Option(metavar="NAME", help=f"The algorithm: {', '.join(PLANNERS)}.")
    ] = "solve",
    settings: options.Settings = None,
    tolerance: Annotated[
        float | None, Option(metavar="E", help="The greatest error to allow in any value.")
    ] = None,
    seconds: Annotated[
        float | None, Option(metavar="T", help="On a POMDP, the time limit of the search.")
    ] = None,
    horizon: Annotated[
        int | None, options.count_option("Plan for a finite horizon of N steps.")
    ] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", help="Find the maximum-entropy (softmax) policy.")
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
    """Find the optimal value function and policy."""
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
        try:
            opened = options.read_problem(problem, discount, parameters)
        except MissingDiscountError:
            if method != "average_reward":
                raise
            opened = options.read_problem(problem, 1.0, parameters)
    files.check(opened)
    if methods.is_linear_quadratic(opened) and not given:
        raise ValueError(
            f"{opened.name} has no table. `bellmark evaluate {problem} lqr` scores its optimum."
        )
    check_names(given, default_settings(METHODS[method], opened), owner=method, kind="setting")
    given |= {} if horizon is None else {"horizon": check_count("--horizon", horizon)}
    if opened.pomdp is not None:
        if method != "solve":
            raise ValueError("A POMDP takes no --method.")
        output = _solve_pomdp(opened.name, opened.pomdp, given, files, out, picture)
    elif out is not None and horizon is not None:
        raise ValueError("With --horizon each step has its own policy: --json gives them all.")
    elif isinstance(opened, GameProblem) and (method != "solve" or picture):
        raise ValueError("On a game, --method and --plot need -p opponent=random.")
    else:
        output = _solve_model(opened, method, given, files, out, picture)
    output.status = files.status
    return output


def _solve_model(
    problem: NamedProblem,
    method: str,
    settings: dict[str, Any],
    files: OutputFiles,
    out: Path | None,
    picture: Path | None,
) -> Output:
    """Solve an MDP, a game, or a discretisation of an env's dynamics."""
    methods.require_plannable(problem, "solve")
    model, title = problem.model, problem.name
    if model is None:
        shape = {key: settings.pop(key) for key in GRID_OPTIONS if key in settings}
        shape.setdefault("discount", problem.discount)
        grid = discretize(problem.given, **shape)
        model = grid.model
        title += f", approximated on a {' x '.join(map(str, grid.shape))} grid"
    subject = problem.game if isinstance(problem, GameProblem) else model
    solution = METHODS[method].load()(subject, **settings)
    size = f"{pluralize(model.n_states, 'state')}, {pluralize(model.n_actions, 'action')}"
    output = Output([f"{title}: {size}, discount factor {model.discount}"])
    output.add(problem=title, discount=model.discount, states=iter(model.state_labels))
    label, values, policy = _add_solution(output, solution, subject)
    _add_states(output, model, label, values, policy)
    if out is not None and saves_as_table(out):
        frame = policy_frame(policy, label_text, {label: values}).assign(**coordinates_of(model))
        files.save(out, partial(write_table, frame))
    elif out is not None:
        files.save(out, policy.save)
    if picture is not None:
        files.save_figure(picture, values_and_policy(values, policy, model, label))
    return output


def _add_solution(output: Output, solution: Any, problem: Any) -> tuple[str, Array, TabularPolicy]:
    """Add what holds from the start. Return the name of the values, the values and the policy."""
    model = problem.model if isinstance(problem, Game) else problem
    policy, horizon, estimate = solution.policy, getattr(solution, "horizon", None), ""
    if model._estimated:
        interval = getattr(solution, "interval", UNBOUNDED)
        output.add(estimated=True, interval=interval)
        estimate = f", {describe_estimate(interval)}"
    if isinstance(solution, AverageRewardSolution):
        gain = f"Average reward per step from the start {solution.start_gain:.6g}{estimate}."
        output.add(f"{gain} The discount factor is not used.", method="average_reward")
        output.add(start_gain=solution.start_gain, gain=solution.gain)
        return "bias", solution.bias, policy
    value = f"Start value {solution.start_value:.6g}{' for player 0' * isinstance(problem, Game)}"
    output.add(start_value=solution.start_value, error_bound=solution.error_bound)
    if horizon is None:
        accuracy = estimate or f", to within {solution._start_bound:.1e}"
        how = f"{solution.method}, {pluralize(solution.iterations, 'iteration')}"
        output.add(f"{value}{accuracy} ({how}).", method=solution.method)
        output.add(iterations=solution.iterations)
        if solution.start_value == -np.inf and not isinstance(problem, Game):
            output.add(
                "Under every policy, losses may go on for ever. Use a --discount below 1, a "
                "--horizon, or --method average_reward."
            )
    else:
        output.add(f"{value} over {pluralize(horizon, 'step')}{estimate}. At the first step:")
        rules = (_action_labels(model, _likeliest(policy.at(step))) for step in range(horizon))
        output.add(method="backward_induction", horizon=horizon, policy_by_step=rules)
        if policy.table.ndim == 3:
            output.add(probabilities_by_step=policy.table)
    if model.measures or model.groups:
        quantities = evaluate_quantities(evaluate(policy, model, horizon=horizon), model)
        output.add(*format_quantities(quantities), **quantities)
    if horizon is None:
        return "value", solution.values, policy
    return "value", solution.values[0], policy.at(0)


def _add_states(
    output: Output, model: MDP, label: str, values: Array, policy: TabularPolicy
) -> None:
    """Add each state's action and value: on a small grid as two maps, and otherwise as a table."""
    grid, actions, coordinates = model.grid, _likeliest(policy), coordinates_of(model)
    output.add(values=values, policy=_action_labels(model, actions))
    if coordinates:
        output.add(coordinates=coordinates)
    if policy.table.ndim == 2:
        note = "The likeliest actions are shown. --json gives every action's probability."
        output.add(note, actions=list(model.action_labels), probabilities=policy.table)
    if grid is not None and max(grid.shape) <= MAX_ARROW_COLUMNS:
        output.add("", grid.arrows(actions[:, None] == np.arange(model.n_actions)))
        if grid.shape[1] <= MAX_NUMBER_COLUMNS:
            output.add("", grid.numbers(values))
        return
    count = min(model.n_states, STATES_PRINTED)
    # The first points of a continuous problem's grid all lie on one edge, so those are spread out.
    states = (
        np.linspace(0, (model.n_states if coordinates else count) - 1, count).round().astype(int)
    )
    rows = [
        [
            str(model.state_labels[state]),
            "-" if model.terminal[state] else str(action),
            format_number(values[state], 6),
            *(format_number(along[state]) for along in coordinates.values()),
        ]
        for state, action in zip(states, _action_labels(model, actions[states]), strict=True)
    ]
    output.add("", align_columns([["state", "action", label, *coordinates], *rows], left=2))
    if more := model.n_states - count:
        output.add("", f"... and {more:,} more. --out FILE.csv, --plot or --json gives them all.")


def _likeliest(policy: TabularPolicy) -> Array:
    """Each state's most probable action, or -1 if it has none."""
    table = policy.table
    return table if table.ndim == 1 else np.where(table.any(axis=1), table.argmax(axis=1), -1)


def _action_labels(model: MDP, actions: Array) -> Iterator[Any]:
    labels = [*model.action_labels, None]
    yield from (labels[action] for action in actions.tolist())


def _solve_pomdp(
    name: str,
    pomdp: POMDP,
    limits: dict[str, Any],
    files: OutputFiles,
    out: Path | None,
    picture: Path | None,
) -> Output:
    """Give the bounds and the controller. Ctrl-C stops the search and keeps its result."""
    solution = planners.solve(pomdp, **limits)
    if out is not None:
        files.save(out, (solution if saves_as_table(out) else solution.policy).save)
    if picture is not None:
        draw = plot.belief_values if pomdp._has_1d_beliefs else bounds
        files.save_figure(picture, draw(solution, ax=detached_axes(CHART_SIZE)[0]).figure)
    output = Output(data={"problem": name, "discount": pomdp.discount})
    title = (
        f"{name}: {pluralize(pomdp.n_states, 'hidden state')}, "
        f"{pluralize(pomdp.n_actions, 'action')}, {pluralize(pomdp.n_observations, 'observation')}"
        f", discount factor {pomdp.discount}"
    )
    if horizon := limits.get("horizon"):
        title += f", over {pluralize(horizon, 'step')}"
        output.add(horizon=horizon)
    search = (
        f"The policy's value is at least {solution.start_value:.6g}. The search made "
        f"{pluralize(solution.iterations, 'trial')}, until {solution.stopped}."
    )
    output.add(
        title, *OptimalValue.of_pomdp(solution).describe(), search, "", repr(solution.policy)
    )
    names = ("start_value", "error_bound", "full_sight", "iterations", "stopped")
    frame = solution.to_frame().astype(object)
    rows = frame.where(frame.notna(), None).to_dict("records")
    return output.add(**{key: getattr(solution, key) for key in names}, policy=rows)
