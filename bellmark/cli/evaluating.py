"""`bellmark evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mdp
from bellmark.accounts import figures_of
from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.cli.games import exploited
from bellmark.cli.marking import marked
from bellmark.cli.optima import optimum_of
from bellmark.cli.pomdp import add_regret
from bellmark.games.problem import GameProblem
from bellmark.policies import open_policy
from bellmark.problems import NamedProblem
from bellmark.results.mistakes import costliest
from bellmark.results.table import account_lines, counted, percent
from bellmark.rows import prepare
from bellmark.running.scorer import objective_of
from mdp import MDP, Agent, Evaluation, Policy, as_policy
from mdp._utils.checks import check_count
from mdp.policies.query import policy_table
from mdp.training.registry import METHODS
from planners import Solution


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
    as_json: options.AsJson = False,
) -> Output:
    """Score a policy, and say which states cost it its return; or score many, in one table."""
    opened = options.opened(problem, discount, parameters)
    if isinstance(opened, GameProblem) and (horizon is not None or episodes is not None):
        raise ValueError("A game takes no --horizon or --episodes without -p opponent=random.")

    def score(name: str, as_json: bool) -> Output:
        if isinstance(opened, GameProblem):
            return exploited(name, opened, as_json)
        chosen = as_policy(_open(name, opened, seed), opened.given)
        return scored(chosen, opened, as_json, horizon=horizon, episodes=episodes, seed=seed)

    [first, *others] = policy
    if not others and out is None and not (Path(first).is_dir() and first not in METHODS):
        return score(first, as_json)
    for name, count in (("horizon", horizon), ("episodes", episodes)):
        check_count(name, 1 if count is None else count)  # Or every policy would take the blame.
    if out is not None:
        options.check_output(out, problem)
    return marked(policy, lambda name: score(name, True).content, opened, out, as_json)


def _open(policy: str, problem: NamedProblem, seed: int) -> Policy:
    if Path(policy).suffix or Path(policy).is_file():
        return open_policy(policy, problem)
    made = prepare(policy, policy, problem, {}, None).build(problem, seed)
    if isinstance(made, Agent):
        raise ValueError(f"{policy} must learn first: `bellmark train` writes a file to evaluate.")
    return made


def scored(policy: Policy, problem: NamedProblem, as_json: bool, **how: Any) -> Output:
    """A policy's score, with its regret if that can be known exactly."""
    if isinstance(problem, GameProblem):
        return exploited(policy, problem, as_json)
    score = mdp.evaluate(policy, problem.given, discount=problem.discount, **how)
    data: dict[str, Any] = {"problem": problem.name}
    data |= {
        key: getattr(score, key) for key in ("mean", "interval", "exact", "discount", "horizon")
    }
    lines = [f"{problem.name}: {objective_of(score.discount, score.horizon)}", _value(score)]
    model, figures = problem.rules, figures_of(score, problem.rules)
    if not score.exact:
        data |= {"episodes": score.returns.size, "truncated": score.truncated.mean()}
    elif model is not None:
        if model.outcomes.terminated().any():
            data["finish_chance"] = score.finish_chance
            lines.append(f"Chance of finishing {percent(score.finish_chance)}")
        if problem.pomdp is None:
            _add_regret(policy, model, score.horizon, data, lines)
    if problem.pomdp is not None and score.horizon is None:
        add_regret(problem.pomdp, score, data, lines)
    return Output(data | figures if as_json else "\n".join([*lines, *account_lines(figures)]))


def _value(score: Evaluation) -> str:
    if score.exact:
        return f"Value {score.mean:.6g}, exact"
    low, high = score.interval
    return (
        f"Value {score.mean:.6g}, sampled: 95% interval {low:.6g} to {high:.6g} from "
        f"{counted(score.returns.size, 'episode')}, {percent(score.truncated.mean())} cut short"
    )


def _add_regret(
    policy: Policy, model: MDP, horizon: int | None, data: dict[str, Any], lines: list[str]
) -> None:
    if (best := optimum_of(model, horizon)) is None:
        return
    regret = best.regret(policy)
    data |= {"optimum": best.start_value, "regret": regret.total}
    data |= {"states": list(model.state_labels), "blame": regret.blame}
    lines.append(f"Regret {regret.total:.6g}, against an optimum of {best.start_value:.6g}")
    if not regret._proved:
        data["error_bound"] = regret.error_bound
        lines[-1] += f". Both are proved only to within {regret.error_bound:.2g}"
    if regret.total > 0 and isinstance(best, Solution):
        lines += ["", str(costliest(best, policy_table(policy, model), regret.blame))]
