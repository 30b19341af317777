"""`bellmark compare` and `bellmark run`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bellmark
from bellmark.cli import options
from bellmark.cli.console import Output, say
from bellmark.experiments import read_experiment
from bellmark.results.comparison import Comparison, Sweep
from bellmark.typed import parse_assignments, parse_value, parse_values, split_assignment

Steps = Annotated[int | None, options.count_option("Each learner's budget; by default its own.")]
Seeds = Annotated[
    str | None, Option(metavar="K", help="How many seeds (5), or a list such as 10,11,12.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="A folder for the report and the runs. It resumes.")
]
Jobs = Annotated[int | None, Option(metavar="N", help="How many processes; -1 for every core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]


def compare(
    problem: options.Problem,
    methods: Annotated[
        list[str],
        Option("--methods", "-m", metavar="A,B,C", help="Names. NAME=METHOD runs one twice."),
    ],
    steps: Steps = None,
    seeds: Seeds = None,
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", "-s", metavar="METHOD.KEY=VALUE", help="A method's setting. Repeatable."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,C", help="Vary discount, steps, a parameter or METHOD.KEY."),
    ] = None,
    episodes: Annotated[int | None, options.count_option("For each sampled score (100).")] = None,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: options.AsJson = False,
) -> Output:
    """Score several methods on one objective, over seeds."""
    experiment = {
        "problem": problem,
        "methods": ",".join(methods),
        "parameters": parse_assignments(parameters or (), "--param"),
        "settings": _by_method(parse_assignments(settings or (), "--set")),
    }
    if sweep:
        if len(sweep) > 1:
            raise ValueError("A sweep varies one setting: give --sweep once.")
        over, values = split_assignment(sweep[0], "--sweep")
        experiment |= {"over": over, "values": parse_values(values)}
    more = {"discount": discount, "episodes": episodes, "out": out, "jobs": jobs}
    return _carry_out(experiment, as_json, steps=steps, seeds=seeds, scheduler=scheduler, **more)


def run(
    file: Annotated[Path, Argument(metavar="FILE", help="An experiment in TOML.")],
    steps: Steps = None,
    seeds: Seeds = None,
    discount: options.Discount = None,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: options.AsJson = False,
) -> Output:
    """Carry out the comparison or the sweep in a file. Options replace what it says."""
    experiment = read_experiment(file)
    if scheduler is not None:
        experiment.pop("jobs", None)
    more = {"discount": discount, "out": out, "jobs": jobs, "scheduler": scheduler}
    return _carry_out(experiment, as_json, steps=steps, seeds=seeds, **more)


def _by_method(assignments: dict[str, Any]) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    for name, value in assignments.items():
        method, _, key = name.rpartition(".")
        if not method:
            raise ValueError(
                f"--set needs the method's name too, as in dqn.{key}={value}. "
                "A parameter of the problem goes with --param."
            )
        settings.setdefault(method, {})[key] = value
    return settings


def _carry_out(experiment: dict[str, Any], as_json: bool, **given: Any) -> Output:
    given["seeds"] = given["seeds"] and parse_value(given["seeds"])
    experiment = experiment | {key: value for key, value in given.items() if value is not None}
    function: Any = bellmark.sweep if "over" in experiment else bellmark.compare
    try:
        results = function(**experiment)
    except KeyboardInterrupt:
        if "out" in experiment:
            say(f"Stopped. {experiment['out']} keeps the finished runs: the same command goes on.")
        raise
    text = f"{results}\n\nReport: {results.report}" if results.report else str(results)
    return Output(_data(results) if as_json else text, status=1 if results.failures else 0)


def _data(results: Comparison | Sweep) -> dict[str, Any]:
    def objective(comparison: Comparison) -> dict[str, Any]:
        keys = ["objective", "optimum", "error_bound"]
        keys += ["full_sight"] * ("regret_full_sight" in comparison.runs)
        return {key: getattr(comparison, key) for key in keys}

    if isinstance(results, Sweep):
        head = {"over": results.over, "objectives": [objective(c) for c in results.comparisons]}
    else:
        head = objective(results)
    tables = {name: getattr(results, name).to_dict("records") for name in ("summary", "runs")}
    return head | tables | {"report": results.report}
