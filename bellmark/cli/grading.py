"""Grading many policies in one table. One that cannot be scored gets a row with the reason."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bellmark.cli.console import Output
from bellmark.cli.outputs import OutputFiles, is_same_file
from bellmark.formatting import (
    MAX_QUANTITY_COLUMNS,
    MISSING,
    align_columns,
    format_percent,
    format_total,
    pluralize,
)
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
    "regret_full_sight": "to full sight",
    "error_bound": "error bound",
    "regret_as_0": "as player 0",
    "regret_as_1": "as player 1",
    "finish_chance": "finishes",
    "truncated": "truncated",
}
_SHARED = ("discount", "horizon", "optimum", "full_sight", "episodes")
_OTHERS = ("policy", "exact", "costliest_state", "warnings", "error")
_MAX_NOTE_LENGTH = 2_000


def grade_policies(
    given: Sequence[str],
    score: Callable[[str], Any],
    problem: NamedProblem,
    files: OutputFiles,
    out: Path | None,
    as_json: bool,
) -> Output:
    """A row for each policy and each file in a folder. `score` gives the JSON for one of them."""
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
    content = (
        shared | {"policies": grades} if as_json else _format_grades(shared, grades, quantities)
    )
    return Output(content, status)


def _expand_folder(name: str) -> list[str]:
    """The files under a folder, except hidden and temporary ones; or just the name itself.

    Broken links and empty folders count, since each may be a submission that needs a row.
    """
    if not _is_folder(name):
        return [name]
    shown = [
        path
        for path in sorted(Path(name).rglob("*"))
        if (path.is_file() or path.is_dir() or not path.exists())
        and not any(x.startswith((".", "~$", "__MACOSX")) for x in path.relative_to(name).parts)
    ]
    filled = {path.parent for path in shown}
    return [str(path) for path in shown if path not in filled] or [name]


def _is_folder(name: str) -> bool:
    return name not in METHODS and Path(name).is_dir()


def _try_scoring(score: Callable[[str], Any], name: str) -> tuple[Grade, Grade]:
    """The score's JSON, and any warnings and error as one line each."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            if _is_folder(name):
                raise FileError(f"{name} is a folder with no files to evaluate.")
            data, error = score(name), ""
        except Exception as failure:  # One bad file must not stop the others.
            is_ours = isinstance(failure, ValueError | OSError | ImportError) and str(failure)
            data, error = {}, str(failure) if is_ours else f"{type(failure).__name__}: {failure}"
    notes = {"warnings": " ".join(dict.fromkeys(str(w.message) for w in caught)), "error": error}
    return data, {
        key: printable(" ".join(x.split()))[:_MAX_NOTE_LENGTH] for key, x in notes.items()
    }


def _metrics(data: Grade, quantities: dict[str, Quantity]) -> Grade:
    grade = {key: float(data[key]) for key in METRICS if key in data}
    if data.get("exact") is False:
        grade["low"], grade["high"] = map(float, data["interval"])
    if "by_seat" in data:
        grade["regret_as_0"], grade["regret_as_1"] = map(float, data["by_seat"])
    more: Grade = {"exact": bool(data.get("exact", True))} if data else {}
    if "blame" in data and data["regret"] > 0:
        more["costliest_state"] = str(data["states"][data["blame"].argmax()])
    return grade | more | {key: each.read(data) for key, each in quantities.items() if data}


def _format_grades(shared: Grade, grades: list[Grade], quantities: dict[str, Quantity]) -> str:
    shown = [key for key, each in quantities.items() if each.kind != "visits"][
        :MAX_QUANTITY_COLUMNS
    ]
    headings = METRICS | {key: key for key in shown} | {"costliest_state": "costliest state"}
    keys = [key for key in headings if key in grades[0]]
    rows = [[grade["policy"], *(_cell(key, grade[key]) for key in keys)] for grade in grades]
    header, *lines = align_columns([["policy", *(headings[key] for key in keys)], *rows]).split(
        "\n"
    )
    width = max(len(row[0]) for row in [["policy"], *rows])
    for index, grade in enumerate(grades):
        if grade["error"]:
            lines[index] = f"{grade['policy']:<{width}}  FAILED: {grade['error']}"
    notes = [f"Warning for {m['policy']}: {m['warnings']}" for m in grades if m["warnings"]]
    failed = sum(bool(grade["error"]) for grade in grades)
    count = f"{len(grades) - failed:,} scored, {failed:,} failed."
    return "\n".join([*_title(shared), "", header, *lines, "", *notes, count])


def _cell(key: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return MISSING if value is None else value
    return format_percent(value) if key in ("finish_chance", "truncated") else format_total(value)


def _title(shared: Grade) -> Iterator[str]:
    objective = "discount" in shared and describe_objective(shared["discount"], shared["horizon"])
    yield f"{shared['problem']}: {objective}" if objective else shared["problem"]
    if not math.isnan(shared.get("optimum", math.nan)):
        yield f"Optimum {shared['optimum']:.6g}"
    if "episodes" in shared:
        yield f"A value with an interval is a mean of {pluralize(shared['episodes'], 'episode')}."
