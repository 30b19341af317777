"""Grading many policies in one table. One that cannot be scored gets a row with the reason."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bellmark import formatting
from bellmark.cli.console import Output
from bellmark.cli.outputs import OutputFiles, is_same_file
from bellmark.formatting import MISSING, align_columns, format_percent, format_total, pluralize
from bellmark.inputs.problems import NamedProblem
from bellmark.running.scorer import Quantity, describe_objective, quantity_columns, quantity_names
from mdp import FileError
from mdp._utils.progress import Progress
from mdp.errors import printable
from mdp.io.frames import write_table
from mdp.training.registry import METHODS

Grade = dict[str, Any]

# The metrics that a row may have, in order, with their headings in print.
METRICS = {
    "mean": "value",
    "low": "95% from",
    "high": "to",
    "regret": "regret",
    "regret_at_most": "at most",
    "regret_full_sight": formatting.FULLY_OBSERVABLE,
    "error_bound": "error bound",
    "regret_as_0": "as player 0",
    "regret_as_1": "as player 1",
    "finish_chance": "terminates",
    "truncated": "truncated",
}
_SHARED = ("discount", "horizon", "optimum", "full_sight", "episodes")
_OTHERS = ("policy", "exact", "costliest_state", "warnings", "error")
_MAX_NOTE_LENGTH = 2_000


def grade_policies(
    given: Sequence[str],
    score: Callable[[str], Output],
    problem: NamedProblem,
    files: OutputFiles,
    out: Path | None,
) -> Output:
    """A row for each policy and each file in a folder. `score` evaluates one of them."""
    names = list(dict.fromkeys(name for each in given for name in _expand_folder(each)))
    if out is not None and files.is_from_this_command(out):
        # The table may lie in the folder that it grades.
        names = [name for name in names if not is_same_file(name, out)] or names
    files.check(problem, names)
    quantities = quantity_columns(quantity_names(problem.underlying_model), [*METRICS, *_OTHERS])
    grades, shared = [], {"problem": problem.name}
    with Progress("evaluate", total=len(names), unit="policy") as bar:
        for name in names:
            data, notes = _try_scoring(score, name)
            grades.append({"policy": printable(name), **_metrics(data, quantities), **notes})
            shared |= {key: data[key] for key in _SHARED if key in data}
            bar.update()
    order = ["policy", *METRICS, "exact", "costliest_state", *quantities, "warnings", "error"]
    columns = [key for key in order if any(key in grade for grade in grades)]
    grades = [{key: grade.get(key) for key in columns} for grade in grades]
    if out is not None:
        import pandas as pd

        files.save(out, partial(write_table, pd.DataFrame(grades, dtype=object)))
    status = files.status or int(any(grade["error"] for grade in grades))
    lines = [*_title(shared), "", *_format_grades(grades, quantities)]
    return Output(lines, shared | {"policies": grades}, status)


def _expand_folder(name: str) -> list[str]:
    """The files under a folder, except hidden and temporary ones; or just the name itself.

    Broken links and empty folders count, since each may be a submission that needs a row.
    """
    if not is_folder(name):
        return [name]
    shown = [
        path
        for path in sorted(Path(name).rglob("*"))
        if (path.is_file() or path.is_dir() or not path.exists())
        and not any(x.startswith((".", "~$", "__MACOSX")) for x in path.relative_to(name).parts)
    ]
    filled = {path.parent for path in shown}
    return [str(path) for path in shown if path not in filled] or [name]


def is_folder(name: str) -> bool:
    """Whether a policy's name is a folder's. A method's name takes precedence."""
    return name not in METHODS and Path(name).is_dir()


def _try_scoring(score: Callable[[str], Output], name: str) -> tuple[Grade, Grade]:
    """The score's JSON, and any warnings and error as one line each."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            if is_folder(name):
                raise FileError(f"{name} is a folder with no files to evaluate.")
            data, error = score(name).data, ""
        except Exception as failure:  # One bad file must not stop the others.
            is_ours = isinstance(failure, ValueError | OSError | ImportError) and str(failure)
            data, error = {}, str(failure) if is_ours else f"{type(failure).__name__}: {failure}"
    notes = {"warnings": " ".join(dict.fromkeys(str(w.message) for w in caught)), "error": error}
    return data, {k: printable(" ".join(x.split()))[:_MAX_NOTE_LENGTH] for k, x in notes.items()}


def _metrics(data: Grade, quantities: dict[str, Quantity]) -> Grade:
    if not data:
        return {}
    grade: Grade = {key: float(data[key]) for key in METRICS if key in data}
    grade["exact"] = bool(data.get("exact", True))
    if not grade["exact"]:
        grade["low"], grade["high"] = map(float, data["interval"])
    if "by_seat" in data:
        grade["regret_as_0"], grade["regret_as_1"] = map(float, data["by_seat"])
    if "blame" in data and data["regret"] > 0:
        grade["costliest_state"] = str(data["states"][data["blame"].argmax()])
    return grade | {key: each.read(data) for key, each in quantities.items()}


def _format_grades(grades: list[Grade], quantities: dict[str, Quantity]) -> list[str]:
    shown = [(key, x.heading) for key, x in quantities.items() if x.kind != "visits"]
    headings = {"policy": "policy"} | METRICS | dict(shown[: formatting.MAX_QUANTITY_COLUMNS])
    headings["costliest_state"] = "costliest state"
    headings = {key: heading for key, heading in headings.items() if key in grades[0]}
    rows = [[_cell(heading, grade[key]) for key, heading in headings.items()] for grade in grades]
    header, *lines = align_columns([list(headings.values()), *rows]).split("\n")
    width = max(len(row[0]) for row in [["policy"], *rows])
    for index, grade in enumerate(grades):
        if grade["error"]:
            lines[index] = f"{grade['policy']:<{width}}  FAILED: {grade['error']}"
    notes = [f"Warning for {x['policy']}: {x['warnings']}" for x in grades if x["warnings"]]
    failed = sum(bool(grade["error"]) for grade in grades)
    return [header, *lines, "", *notes, f"{len(grades) - failed:,} scored, {failed:,} failed."]


def _cell(heading: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return MISSING if value is None else value
    is_probability = heading.startswith(("terminates", "truncated", "reaches"))
    return format_percent(value) if is_probability else format_total(value)


def _title(shared: Grade) -> Iterator[str]:
    objective = "discount" in shared and describe_objective(shared["discount"], shared["horizon"])
    yield f"{shared['problem']}: {objective}" if objective else shared["problem"]
    if not math.isnan(shared.get("optimum", math.nan)):
        yield f"Optimum {shared['optimum']:.6g}"
    if "episodes" in shared:
        yield f"A value with an interval is a mean of {pluralize(shared['episodes'], 'episode')}."
