"""An experiment in a TOML file. Its keys are the arguments of `compare` and `sweep`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from bellmark.problems import WORLDS, names_a_file
from mdp import FileError
from mdp._utils.keywords import check_names
from mdp.io.text import read_text

MAX_CHARACTERS = 2**20
# Python's parser needs memory that grows as the square of this.
MAX_KEY_PARTS = 16
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}|"(?:\\.|[^"\\\n])*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]++){{{MAX_KEY_PARTS}}}")

# Each key's types, and an example of it.
KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "problem": ((str,), '"FrozenLake-v1"'),
    "methods": ((list, str), '["solve", "dqn"]'),
    "steps": ((int, float), "50_000"),
    "seeds": ((int, float, list), "5"),
    "discount": ((int, float), "0.99"),
    "episodes": ((int, float), "100"),
    "out": ((str,), '"results"'),
    "jobs": ((int,), "2"),
    "parameters": ((dict,), "{ slip = 0.1 }"),
    "settings": ((dict,), "{ dqn = { step_size = 1e-3 } }"),
    "sweep": ((dict,), "{ slip = [0, 0.1, 0.2] }"),
}


def read_experiment(path: Path) -> dict[str, Any]:
    """The arguments that a file gives, with `over` and `values` if it is a sweep.

    Its paths are relative to its own folder. Results go beside it unless it says where.
    """
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise FileError(
            f"{path} is over the limit of {MAX_CHARACTERS:,} characters for an experiment."
        )
    if _LONG_KEY.search(_TEXT_OR_COMMENT.sub("x", text)):
        raise FileError(f"{path} has a key of over {MAX_KEY_PARTS} parts, joined by dots.")
    try:
        experiment = tomllib.loads(text)
    except ValueError as error:
        raise FileError(f"{path} is not valid TOML: {error}. {_advice(error, text)}") from None
    except RecursionError:
        raise FileError(f"{path} nests its tables or lists too deeply.") from None
    _check_keys(experiment, path)
    experiment["problem"] = _locate(experiment["problem"].strip(), path)
    experiment["out"] = (
        path.parent / Path(experiment.get("out", f"{path.stem}-results")).expanduser()
    )
    if "sweep" in experiment:
        experiment["over"], experiment["values"] = _read_sweep(experiment.pop("sweep"), path)
    return experiment


def _advice(error: Exception, text: str) -> str:
    if "\N{NO-BREAK SPACE}" in text:
        return "It holds no-break spaces, as text pasted from a web page may: retype them."
    if "Unescaped" in str(error) or "hex value" in str(error):
        return "Write a path with / or in single quotes."
    return 'A line is key = value, with text in "straight quotes" and numbers like 0.5 or 50_000.'


def _check_keys(experiment: dict[str, Any], path: Path) -> None:
    check_names(experiment, KEYS, owner=f"{path}: an experiment", kind="key")
    for key, (types, example) in KEYS.items():
        if key in experiment and type(experiment[key]) not in types:
            raise FileError(
                f"{path}: {key} cannot be {experiment[key]!r}. Write {key} = {example}."
            )
        if key in ("problem", "methods") and key not in experiment:
            raise FileError(f"{path} needs a line such as {key} = {example}, above any [table].")


def _locate(problem: str, path: Path) -> str | Path:
    beside = path.parent / Path(problem).expanduser()
    if problem not in WORLDS and names_a_file(str(beside)):
        return beside
    if ":" in problem:
        raise FileError(
            f"{path}: {problem!r} names a module to import, which a file may not do. Register the "
            "env in a script that calls compare, or give the id on the command line."
        )
    return problem


def _read_sweep(table: dict[str, Any], path: Path) -> tuple[str, list[Any]]:
    match list(table.items()):
        case [(key, list(values))]:
            return key, values
        case [(method, dict(inner))] if not any(isinstance(each, dict) for each in inner.values()):
            key, values = _read_sweep(inner, path)
            return f"{method}.{key}", values
    raise FileError(
        f"{path}: [sweep] takes one setting and a list of its values, as in slip = [0, 0.1] or "
        "dqn.step_size = [1e-3, 1e-2]."
    )
