"""`bellmark compare`, and `bellmark run` with its experiment files in TOML."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bellmark
from bellmark.cli import options
from bellmark.cli.console import Output, notify
from bellmark.inputs.literals import parse_assignments, parse_value, parse_values
from bellmark.inputs.problems import WORLDS, names_a_file
from bellmark.results.comparison import Comparison, Sweep
from mdp import FileError
from mdp._utils.keywords import check_names
from mdp.io.files import expand_home, read_text

MAX_CHARACTERS = 2**20
# Python's parser needs memory that grows as the square of this.
MAX_KEY_PARTS = 16
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}|"(?:\\.|[^"\\\n])*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]++){{{MAX_KEY_PARTS}}}")
FILE_SETTINGS = ("teacher", "demonstrations")
# Each key's types, and an example of it.
KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "problem": ((str, list, dict), '"FrozenLake-v1"'),
    "methods": ((list, str), '["solve", "dqn"]'),
    "steps": ((int, float, dict), "50_000"),
    "seeds": ((int, float, list), "5"),
    "discount": ((int, float, dict), "0.99"),
    "horizon": ((int, float, dict), "100"),
    "points": ((int,), "21"),
    "episodes": ((int, float), "100"),
    "out": ((str,), '"results"'),
    "jobs": ((int,), "2"),
    "parameters": ((dict,), "{ slip = 0.1 }"),
    "settings": ((dict,), "{ dqn = { step_size = 1e-3 } }"),
    "sweep": ((dict,), "{ slip = [0, 0.1, 0.2] }"),
}


Steps = Annotated[int | None, options.count_option("Training steps; by default each method's own.")]
Seeds = Annotated[
    str | None, Option(metavar="K", help="How many seeds (default 5), or a list such as 10,11,12.")
]
Horizon = Annotated[
    float | None, Option(metavar="N", help="Count only this many steps; inf for no limit.")
]
Points = Annotated[int | None, options.count_option("How many points a learning curve has.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder for the report. Its finished runs are reused."),
]
Jobs = Annotated[int | None, Option(metavar="N", help="How many processes; -1 for every core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]


def compare(
    problem: Annotated[
        list[str], Argument(metavar="PROBLEM", help="Built-in worlds, Gymnasium ids or files.")
    ],
    methods: Annotated[
        list[str],
        Option(
            "--methods",
            "-m",
            metavar="A,B,C",
            help="Methods from `bellmark list`. NAME=METHOD renames a row.",
        ),
    ],
    steps: Steps = None,
    seeds: Seeds = None,
    discount: options.Discount = None,
    horizon: Horizon = None,
    parameters: options.Parameters = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", "-s", metavar="METHOD.KEY=VALUE", help="A hyperparameter. Repeatable."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,C", help="Vary discount, steps, a parameter or METHOD.KEY. Repeatable."
        ),
    ] = None,
    episodes: Annotated[
        int | None, options.count_option("Episodes in a sampled score (default 100).")
    ] = None,
    points: Points = None,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: options.AsJson = False,
) -> Output:
    """Compare methods over several seeds, with confidence intervals."""
    given = parse_assignments(parameters or (), "--param")
    experiment: dict[str, Any] = {"problem": problem[0], "parameters": given}
    if problem[1:]:
        by_problem = _group_by_owner(given, "--param", "problem", problem[0])
        experiment = {"problem": _by_name(problem), "parameters": by_problem}
    given = parse_assignments(settings or (), "--set")
    experiment["settings"] = _group_by_owner(given, "--set", "method", "dqn")
    if sweep:
        experiment["over"] = parse_assignments(sweep, "--sweep", parse_values)
    experiment |= {"methods": ",".join(methods), "episodes": episodes, "points": points}
    experiment |= {"steps": steps, "seeds": seeds and parse_value(seeds), "discount": discount}
    experiment |= {"horizon": horizon, "out": out, "jobs": jobs, "scheduler": scheduler}
    return _run_experiment(_without_none(experiment))


def run(
    file: Annotated[Path, Argument(metavar="FILE", help="An experiment in TOML.")],
    steps: Steps = None,
    seeds: Seeds = None,
    discount: options.Discount = None,
    horizon: Horizon = None,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: options.AsJson = False,
) -> Output:
    """Run an experiment from a TOML file. Options override its values."""
    experiment = read_experiment(file)
    if scheduler is not None:
        experiment.pop("jobs", None)
    overrides: dict[str, Any] = {
        "steps": steps,
        "seeds": seeds and parse_value(seeds),
        "discount": discount,
    }
    overrides |= {"horizon": horizon, "out": out, "jobs": jobs, "scheduler": scheduler}
    return _run_experiment(experiment | _without_none(overrides))


def _without_none(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value is not None}


def _by_name(problems: list[Any]) -> dict[str, Any]:
    """Several problems, each named as it was typed."""
    named = {str(each): each for each in problems}
    if len(named) < len(problems):
        raise ValueError("A problem is listed twice. To vary one of its parameters, use a sweep.")
    return named


def _group_by_owner(
    assignments: dict[str, Any], option: str, kind: str, example: str
) -> dict[str, dict[str, Any]]:
    """Assignments such as dqn.step_size=0.1, by the name of their method or problem."""
    grouped: dict[str, dict[str, Any]] = {}
    for name, value in assignments.items():
        owner, _, key = name.rpartition(".")
        if not owner:
            hint = " A parameter of the problem goes with --param." * (kind == "method")
            raise ValueError(
                f"{option} needs the {kind}'s name too, as in {example}.{key}={value}.{hint}"
            )
        grouped.setdefault(owner, {})[key] = value
    return grouped


def _run_experiment(experiment: dict[str, Any]) -> Output:
    function: Any = bellmark.sweep if "over" in experiment else bellmark.compare
    try:
        results = function(**experiment)
    except KeyboardInterrupt:
        if out := experiment.get("out"):
            notify(f"Stopped. {out} keeps the finished runs: repeat the command to resume.")
        raise
    lines = [str(results), "", f"Report: {results.report}"] if results.report else [str(results)]
    return Output(lines, _to_json(results), status=1 if results.failures else 0)


def _to_json(results: Comparison | Sweep) -> dict[str, Any]:
    def objective(comparison: Comparison) -> dict[str, Any]:
        keys = ["objective", "optimum", "error_bound"]
        keys += ["full_sight"] * ("regret_full_sight" in comparison.runs)
        return {key: getattr(comparison, key) for key in keys}

    if isinstance(results, Sweep):
        head = {"over": results.over, "objectives": [objective(c) for c in results.comparisons]}
    else:
        head = objective(results)
    names = ("summary", "runs", "best", "aggregate", "improvement", "profile")
    frames = {name: getattr(results, name, None) for name in names}
    tables = {name: x.to_dict("records") for name, x in frames.items() if x is not None}
    return head | tables | {"report": results.report}


def read_experiment(path: Path) -> dict[str, Any]:
    """The arguments of `compare` that a file gives, with `over` for a sweep.

    Paths are relative to the file's folder. By default, results go beside the file.
    """
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise FileError(f"{path} is over an experiment's limit of {MAX_CHARACTERS:,} characters.")
    if _LONG_KEY.search(_TEXT_OR_COMMENT.sub("x", text)):
        raise FileError(f"{path} has a key of over {MAX_KEY_PARTS} parts, joined by dots.")
    try:
        experiment = tomllib.loads(text)
    except ValueError as error:
        raise FileError(f"{path} is not valid TOML: {error}. {_toml_advice(error, text)}") from None
    except RecursionError:
        raise FileError(f"{path} nests its tables or lists too deeply.") from None
    _check_keys(experiment, path)
    parameters = [experiment.get("parameters")]
    if isinstance(problem := experiment["problem"], str):
        experiment["problem"] = _resolve_problem(problem, path)
    else:
        named = problem if isinstance(problem, dict) else _by_name(problem)
        experiment["problem"] = {name: _resolve_problem(x, path) for name, x in named.items()}
        parameters = list(experiment.get("parameters", {}).values())
    experiment["out"] = path.parent / expand_home(experiment.get("out", f"{path.stem}-results"))
    for table in (*parameters, *experiment.get("settings", {}).values()):
        if isinstance(table, dict):
            table.update({key: _resolve_path(key, value, path) for key, value in table.items()})
    if "sweep" in experiment:
        experiment["over"] = _read_sweep(experiment.pop("sweep"), path)
    return experiment


def _toml_advice(error: Exception, text: str) -> str:
    if "\N{NO-BREAK SPACE}" in text:
        return "It holds no-break spaces, as text pasted from a web page may: retype them."
    if "Unescaped" in str(error) or "hex value" in str(error):
        return "Write a path with / or in single quotes."
    return 'A line is key = value, with text in "straight quotes" and numbers like 0.5 or 50_000.'


def _check_keys(experiment: dict[str, Any], path: Path) -> None:
    check_names(experiment, KEYS, owner=f"{path}: an experiment", kind="key")
    for key, (types, example) in KEYS.items():
        if (value := experiment.get(key)) is not None and type(value) not in types:
            raise FileError(f"{path}: {key} cannot be {value!r}. Write {key} = {example}.")
        if value is None and key in ("problem", "methods"):
            raise FileError(f"{path} needs a line such as {key} = {example}, above any [table].")


def _resolve_problem(problem: Any, path: Path) -> str | Path:
    if not isinstance(problem, str):
        raise FileError(f'{path}: a problem is a name such as "FrozenLake-v1", not {problem!r}.')
    problem = problem.strip()
    beside = path.parent / expand_home(problem)
    if problem not in WORLDS and names_a_file(str(beside)):
        return beside
    if ":" in problem:
        raise FileError(
            f"{path}: {problem!r} names a module to import, which a file may not do. Register the "
            "env in a script that calls compare, or give the id on the command line."
        )
    return problem


def _resolve_path(key: str, value: Any, path: Path) -> Any:
    """A setting or a parameter, made relative to the experiment's folder if it is a path.

    An env does not say which of its keywords are paths, so those are recognised by their text.
    """
    if not isinstance(value, str):
        return value
    with suppress(OSError):  # Text such as a map may be no valid path.
        beside = path.parent / expand_home(value)
        if key in FILE_SETTINGS or (re.search(r"\w\.[A-Za-z]|\w/", value) and beside.exists()):
            return str(beside)
    return value


def _read_sweep(table: dict[str, Any], path: Path) -> dict[str, list[Any]]:
    """Each swept setting's values. TOML reads the key dqn.step_size as a table within a table."""
    axes: dict[str, Any] = {}
    for name, entry in table.items():
        inner = entry.items() if isinstance(entry, dict) else [("", entry)]
        axes |= {f"{name}.{key}" if key else name: values for key, values in inner}
    if not axes or not all(isinstance(values, list) for values in axes.values()):
        raise FileError(
            f"{path}: [sweep] takes each setting with a list of its values, as in slip = [0, 0.1] "
            "or dqn.step_size = [1e-3, 1e-2]."
        )
    return {
        key: [_resolve_path(key.rpartition(".")[2], value, path) for value in values]
        for key, values in axes.items()
    }
