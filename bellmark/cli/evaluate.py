"""`bellmark evaluate`: a policy's value, its regret, and the states that cause it."""

import functools
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mdp
from bellmark.cli import options
from bellmark.cli.console import Output, notify
from bellmark.cli.grading import grade_policies, is_folder
from bellmark.cli.outputs import OutputFiles
from bellmark.formatting import format_percent, format_quantities, pluralize
from bellmark.games.tournaments import open_entrant
from bellmark.inputs.methods import prepare_method, solve_or_interrupt
from bellmark.inputs.problems import GameProblem, NamedProblem
from bellmark.inputs.saved_policies import open_policy
from bellmark.results.mistakes import costliest_states
from bellmark.running import scorer
from mdp import MDP, POMDP, Agent, ConvergenceError, Evaluation, Game, ModelError, Policy, as_policy
from mdp._utils.checks import check_count
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import TABLE_SUFFIXES
from mdp.policies.conversion import for_scoring
from mdp.policies.games import move_probabilities
from mdp.policies.query import policy_table
from planners import Solution, backward_induction, solve


def evaluate(
    problem: options.Problem,
    policy: Annotated[
        list[str],
        Argument(
            metavar="POLICY",
            help="A saved policy or agent, a table, a grid of arrows, a folder, random or solve.",
        ),
    ],
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    horizon: Annotated[int | None, options.count_option("Count only this many steps.")] = None,
    episodes: Annotated[
        int | None, options.count_option("Estimate by Monte Carlo, from N episodes.")
    ] = None,
    seed: Annotated[int, options.count_option("The seed of those episodes; 0 by default.")] = 0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the scores: .csv, .tsv or .xlsx.")
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> Output:
    """Find a policy's value and regret.

    The regret is the optimal value minus the policy's. Several policies give one table.
    """
    files = OutputFiles("evaluate", problem, policy, force=force)
    files.add(out, TABLE_SUFFIXES)
    with files.reading():
        opened = options.read_problem(problem, discount, parameters)
    if isinstance(opened, GameProblem) and (horizon is not None or episodes is not None):
        raise ValueError("A game takes no --horizon or --episodes without -p opponent=random.")

    for name, count in (("horizon", horizon), ("episodes", episodes)):
        check_count(name, 1 if count is None else count)  # Else it fails once for each policy.

    def score(name: str) -> Output:
        if isinstance(opened, GameProblem):
            return score_policy(name, opened)
        chosen = as_policy(_open_policy_or_planner(name, opened, seed), opened.given)
        return score_policy(chosen, opened, horizon=horizon, episodes=episodes, seed=seed)

    if len(policy) == 1 and out is None and not is_folder(policy[0]):
        return score(policy[0])
    return grade_policies(policy, score, opened, files, out)


def _open_policy_or_planner(policy: str, problem: NamedProblem, seed: int) -> Policy:
    if Path(policy).suffix or Path(policy).is_file():
        return open_policy(policy, problem)
    built = prepare_method(policy, policy, problem, {}, None).build(problem, seed)
    if isinstance(built, Agent):
        raise ValueError(f"{policy} must learn first: `bellmark train` writes a file to evaluate.")
    return built


def score_policy(policy: Any, problem: NamedProblem, **sampling: Any) -> Output:
    """A policy's score, with its regret if that can be known exactly."""
    if isinstance(problem, GameProblem):
        return _score_against_best_response(policy, problem)
    score = mdp.evaluate(policy, problem.given, discount=problem.discount, **sampling)
    objective = scorer.describe_objective(score.discount, score.horizon)
    objective = scorer.with_truncation(objective, scorer.truncation_step(score))
    output = Output([f"{problem.name}: {objective}"], {"problem": problem.name})
    names = ("mean", "interval", "exact", "discount", "horizon")
    output.add(_describe_value(score), **{key: getattr(score, key) for key in names})
    model = problem.underlying_model
    if not score._computed:
        output.add(episodes=score.returns.size, truncated=score.truncated.mean())
    elif model is not None and model.outcomes.terminates:
        line = f"Probability of termination {format_percent(score.finish_chance)}"
        output.add(line, finish_chance=score.finish_chance)
    if problem.model is not None and score._computed:
        _add_regret(output, *for_scoring(policy, problem.model), score.horizon)
    elif problem.pomdp is not None and score.horizon is None:
        _add_pomdp_regret(output, problem.pomdp, score)
    quantities = scorer.evaluate_quantities(score, model)
    return output.add(*format_quantities(quantities), **quantities)


def _describe_value(score: Evaluation) -> str:
    if score._computed:
        how = "exact" if score.exact else describe_estimate(score.interval)
        return f"Value {score.mean:.6g}, {how}"
    low, high = score.interval
    return (
        f"Value {score.mean:.6g}, sampled: 95% interval {low:.6g} to {high:.6g} from "
        f"{pluralize(score.returns.size, 'episode')}, "
        f"{format_percent(score.truncated.mean())} truncated"
    ) + ", in an estimated model" * score._estimated


def _add_regret(output: Output, policy: Policy, model: MDP, horizon: int | None) -> None:
    if (solution := solve_once(model, horizon)) is None:
        return
    regret = solution.regret(policy)
    line = f"Regret {regret.total:.6g}, against an optimum of {solution.start_value:.6g}"
    if model._estimated:
        output.add(regret_interval=regret.interval)
        line += f". The regret is {describe_estimate(regret.interval)}"
    elif not regret._proved:
        output.add(error_bound=regret.error_bound)
        line += f". Both are proved only to within {regret.error_bound:.2g}"
    output.add(line, optimum=solution.start_value, regret=regret.total)
    output.add(states=list(model.state_labels), blame=regret.blame)
    if regret.total > 0 and isinstance(solution, Solution):
        output.add("", str(costliest_states(solution, policy_table(policy, model), regret.blame)))


def _score_against_best_response(policy: Any, problem: GameProblem) -> Output:
    """A game policy's regret against its best response, and the states that cause it."""
    game, solution = problem.game, solve_once(problem.game, None)
    table = move_probabilities(open_entrant(policy, game, lambda: solution), game)
    regret = solution.regret(table)
    first, second = regret.by_seat
    lines = [
        f"{problem.name}: minimax value {solution.start_value:.6g} for player 0",
        f"Regret {regret.total:.6g} against its best response: {first:.6g} as player 0, "
        f"and {second:.6g} as player 1",
    ]
    if regret.total > 0:
        lines += ["", str(costliest_states(solution, table, regret.blame))]
    output = Output(lines, {"problem": problem.name, "optimum": solution.start_value})
    output.add(regret=regret.total, by_seat=regret.by_seat)
    return output.add(states=list(game.state_labels), blame=regret.blame)


def _add_pomdp_regret(output: Output, pomdp: POMDP, score: Evaluation) -> None:
    if (solution := solve_once(pomdp, None)) is None:
        return
    optimum = scorer.OptimalValue.of_pomdp(solution)
    regret, others = optimum.value - score.mean, optimum.pomdp_regrets(score.mean)
    regret = max(regret, 0.0) if score._computed else regret
    upper = "" if optimum.is_tight else f" to {others['regret_at_most']:.6g}"
    observable = f"{others['regret_full_sight']:.6g} against full observability"
    output.add(*optimum.describe(), f"Regret {regret:.6g}{upper}, and {observable}")
    output.add(optimum=optimum.value, error_bound=optimum.error_bound, regret=regret)
    output.add(full_sight=optimum.full_sight, **others)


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
