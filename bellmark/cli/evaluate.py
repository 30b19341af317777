"""`bellmark evaluate`: a policy's value, its regret, and the states that cause it."""

import functools
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mdp
from bellmark.cli import options
from bellmark.cli.console import Output, notify
from bellmark.cli.grading import grade_policies
from bellmark.cli.outputs import OutputFiles
from bellmark.formatting import format_percent, format_quantities, pluralize
from bellmark.games.tournaments import open_entrant
from bellmark.inputs.methods import prepare_method, solve_or_interrupt
from bellmark.inputs.problems import GameProblem, NamedProblem
from bellmark.inputs.saved_policies import open_policy
from bellmark.results.mistakes import costliest_states
from bellmark.running.scorer import (
    OptimalValue,
    describe_objective,
    evaluate_quantities,
    truncation_step,
    with_truncation,
)
from mdp import MDP, POMDP, Agent, ConvergenceError, Evaluation, Game, ModelError, Policy, as_policy
from mdp._utils.checks import check_count
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import TABLE_SUFFIXES
from mdp.policies.conversion import for_scoring
from mdp.policies.games import move_probabilities
from mdp.policies.query import policy_table
from mdp.training.registry import METHODS
from planners import Solution, backward_induction, solve


def evaluate(
    problem: options.Problem,
    policy: Annotated[
        list[str],
        Argument(
            metavar="POLICY...",
            help="Saved policies or agents, tables, grids of arrows, folders or planners' names.",
        ),
    ],
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    horizon: Annotated[int | None, options.count_option("Count only this many steps.")] = None,
    episodes: Annotated[int | None, options.count_option("Sample this many episodes.")] = None,
    seed: Annotated[int, options.count_option("The seed of those episodes; 0 by default.")] = 0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save a row for each: .csv, .tsv or .xlsx.")
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> Output:
    """Score a policy and list the states that cause its regret, or score many in one table."""
    files = OutputFiles("evaluate", problem, policy, force=force)
    files.add(out, TABLE_SUFFIXES)
    with files.reading():
        opened = options.read_problem(problem, discount, parameters)
    if isinstance(opened, GameProblem) and (horizon is not None or episodes is not None):
        raise ValueError("A game takes no --horizon or --episodes without -p opponent=random.")

    def score(name: str, as_json: bool) -> Output:
        if isinstance(opened, GameProblem):
            return _score_against_best_response(name, opened, as_json)
        chosen = as_policy(_open_policy_or_planner(name, opened, seed), opened.given)
        return score_policy(chosen, opened, as_json, horizon=horizon, episodes=episodes, seed=seed)

    [first, *others] = policy
    if not others and out is None and not (Path(first).is_dir() and first not in METHODS):
        return score(first, as_json)
    for name, count in (("horizon", horizon), ("episodes", episodes)):
        check_count(name, 1 if count is None else count)  # Else it fails once for each policy.
    return grade_policies(
        policy, lambda name: score(name, True).content, opened, files, out, as_json
    )


def _open_policy_or_planner(policy: str, problem: NamedProblem, seed: int) -> Policy:
    if Path(policy).suffix or Path(policy).is_file():
        return open_policy(policy, problem)
    built = prepare_method(policy, policy, problem, {}, None).build(problem, seed)
    if isinstance(built, Agent):
        raise ValueError(f"{policy} must learn first: `bellmark train` writes a file to evaluate.")
    return built


def score_policy(policy: Policy, problem: NamedProblem, as_json: bool, **sampling: Any) -> Output:
    """A policy's score, with its regret if that can be known exactly."""
    if isinstance(problem, GameProblem):
        return _score_against_best_response(policy, problem, as_json)
    score = mdp.evaluate(policy, problem.given, discount=problem.discount, **sampling)
    data: dict[str, Any] = {"problem": problem.name}
    data |= {
        key: getattr(score, key) for key in ("mean", "interval", "exact", "discount", "horizon")
    }
    objective = describe_objective(score.discount, score.horizon)
    lines = [
        f"{problem.name}: {with_truncation(objective, truncation_step(score))}",
        _describe_value(score),
    ]
    model, quantities = (
        problem.underlying_model,
        evaluate_quantities(score, problem.underlying_model),
    )
    if not score._computed:
        data |= {"episodes": score.returns.size, "truncated": score.truncated.mean()}
    elif model is not None:
        if model.outcomes.terminates:
            data["finish_chance"] = score.finish_chance
            lines.append(f"Probability of termination {format_percent(score.finish_chance)}")
        if problem.pomdp is None:
            _add_regret(policy, model, score.horizon, data, lines)
    if problem.pomdp is not None and score.horizon is None:
        _add_pomdp_regret(problem.pomdp, score, data, lines)
    return Output(
        data | quantities if as_json else "\n".join([*lines, *format_quantities(quantities)])
    )


def _describe_value(score: Evaluation) -> str:
    if score.exact:
        return f"Value {score.mean:.6g}, exact"
    if score._computed:
        return f"Value {score.mean:.6g}, {describe_estimate(score.interval)}"
    low, high = score.interval
    return (
        f"Value {score.mean:.6g}, sampled: 95% interval {low:.6g} to {high:.6g} from "
        f"{pluralize(score.returns.size, 'episode')}, "
        f"{format_percent(score.truncated.mean())} truncated"
    ) + ", in an estimated model" * score._estimated


def _add_regret(
    policy: Policy, model: MDP, horizon: int | None, data: dict[str, Any], lines: list[str]
) -> None:
    policy, model = for_scoring(policy, model)
    if (solution := solve_once(model, horizon)) is None:
        return
    regret = solution.regret(policy)
    data |= {"optimum": solution.start_value, "regret": regret.total}
    data |= {"states": list(model.state_labels), "blame": regret.blame}
    lines.append(f"Regret {regret.total:.6g}, against an optimum of {solution.start_value:.6g}")
    if model._estimated:
        data["regret_interval"] = regret.interval
        lines[-1] += f". The regret is {describe_estimate(regret.interval)}"
    elif not regret._proved:
        data["error_bound"] = regret.error_bound
        lines[-1] += f". Both are proved only to within {regret.error_bound:.2g}"
    if regret.total > 0 and isinstance(solution, Solution):
        lines += ["", str(costliest_states(solution, policy_table(policy, model), regret.blame))]


def _score_against_best_response(policy: Any, problem: GameProblem, as_json: bool) -> Output:
    """A game policy's regret against its best response, and the states that cause it."""
    game, solution = problem.game, solve_once(problem.game, None)
    table = move_probabilities(open_entrant(policy, game, lambda: solution), game)
    regret = solution.regret(table)
    if as_json:
        quantities = {
            "regret": regret.total,
            "by_seat": regret.by_seat,
            "optimum": solution.start_value,
        }
        states = {"states": list(game.state_labels), "blame": regret.blame}
        return Output({"problem": problem.name} | quantities | states)
    first, second = regret.by_seat
    lines = [
        f"{problem.name}: worth {solution.start_value:.6g} to player 0, with best play by both",
        f"Regret {regret.total:.6g} against its best response: {first:.6g} as player 0, "
        f"and {second:.6g} as player 1",
    ]
    if regret.total > 0:
        lines += ["", str(costliest_states(solution, table, regret.blame))]
    return Output("\n".join(lines))


def _add_pomdp_regret(
    pomdp: POMDP, score: Evaluation, data: dict[str, Any], lines: list[str]
) -> None:
    """Add the regrets of a score with no horizon to its JSON `data` and its `lines` of text."""
    if (solution := solve_once(pomdp, None)) is None:
        return
    optimum = OptimalValue.of_pomdp(solution)
    regret, others = optimum.value - score.mean, optimum.pomdp_regrets(score.mean)
    regret = max(regret, 0.0) if score._computed else regret
    data |= {"optimum": optimum.value, "error_bound": optimum.error_bound, "regret": regret}
    data |= {"full_sight": optimum.full_sight, **others}
    upper = "" if optimum.is_tight else f" to {others['regret_at_most']:.6g}"
    lines += optimum.describe()
    lines.append(
        f"Regret {regret:.6g}{upper}, and {others['regret_full_sight']:.6g} against full "
        "observability"
    )


@functools.lru_cache(maxsize=1)
def solve_once(subject: MDP | POMDP | Game, horizon: int | None) -> Any:
    """The solution, cached across policies; or None, after printing why there is none."""
    if isinstance(subject, Game):
        return solve(subject)
    if isinstance(subject, POMDP):
        try:
            return solve_or_interrupt(subject)
        except ModelError as error:
            return notify(f"There is no regret, since {error}.")
    try:
        return solve(subject) if horizon is None else backward_induction(subject, horizon)
    except ConvergenceError as error:
        return notify(f"There is no regret, since there is no optimum: {error}")
