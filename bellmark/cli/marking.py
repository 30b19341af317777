"""Many policies in one table, in which one that cannot be scored is a row with the reason."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bellmark.accounts import Account, columns_of
from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.problems import NamedProblem
from bellmark.results.table import MOST_ACCOUNTS, NOTHING, aligned, counted, percent, total
from bellmark.running.scorer import objective_of
from mdp import FileError
from mdp._utils.progress import Progress
from mdp.errors import printable
from mdp.io.frames import write_table
from mdp.training.registry import METHODS

Mark = dict[str, Any]

# The figures that a row may have, in order, with their headings in print.
FIGURES = {
    "mean": "value",
    "low": "95% from",
    "high": "to",
    "regret": "regret",
    "regret_at_most": "at most",
    "regret_full_sight": "to full sight",
    "error_bound": "give or take",
    "regret_as_0": "as player 0",
    "regret_as_1": "as player 1",
    "finish_chance": "finishes",
    "truncated": "cut short",
}
_SHARED = ("discount", "horizon", "optimum", "full_sight", "episodes")
_OTHERS = ("policy", "exact", "costliest_state", "warnings", "error")
_LONGEST_NOTE = 2_000


def marked(
    given: Sequence[str],
    score: Callable[[str], Any],
    problem: NamedProblem,
    out: Path | None,
    as_json: bool,
) -> Output:
    """A row for each policy and each file in a folder. `score` gives the JSON for one of them."""
    names = list(dict.fromkeys(name for each in given for name in _files(each)))
    if out is not None:
        options.check_table(out, names)
    accounts = columns_of(problem.rules, [*FIGURES, *_OTHERS])
    marks, shared = [], {"problem": problem.name}
    with Progress("evaluate", total=len(names), unit="policy") as bar:
        for name in names:
            data, notes = _attempt(score, name)
            marks.append({"policy": printable(name), **_figures(data, accounts), **notes})
            shared |= {key: data[key] for key in _SHARED if key in data}
            bar.update()
    order = ["policy", *FIGURES, "exact", "costliest_state", *accounts, "warnings", "error"]
    columns = [key for key in order if any(key in mark for mark in marks)]
    marks = [{key: mark.get(key) for key in columns} for mark in marks]
    if out is not None:
        import pandas as pd

        write_table(pd.DataFrame(marks, dtype=object), out)
    status = int(any(mark["error"] for mark in marks))
    content = shared | {"policies": marks} if as_json else _text(shared, marks, accounts)
    return Output(content, status)


def _files(name: str) -> list[str]:
    """A folder stands for the files under it, but for those that a system or an editor hides.

    A broken link counts, and so does an empty folder, since someone is owed a mark for it.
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


def _attempt(score: Callable[[str], Any], name: str) -> tuple[Mark, Mark]:
    """What scoring gave, and what it warned of or why it failed."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            if _is_folder(name):
                raise FileError(f"{name} is a folder with no files to evaluate.")
            data, error = score(name), ""
        except Exception as failure:  # Whatever one file does, the others are still owed a mark.
            is_ours = isinstance(failure, ValueError | OSError | ImportError) and str(failure)
            data, error = {}, str(failure) if is_ours else f"{type(failure).__name__}: {failure}"
    notes = {"warnings": " ".join(dict.fromkeys(str(w.message) for w in caught)), "error": error}
    return data, {key: printable(" ".join(x.split()))[:_LONGEST_NOTE] for key, x in notes.items()}


def _figures(data: Mark, accounts: dict[str, Account]) -> Mark:
    mark = {key: float(data[key]) for key in FIGURES if key in data}
    if data.get("exact") is False:
        mark["low"], mark["high"] = map(float, data["interval"])
    if "by_seat" in data:
        mark["regret_as_0"], mark["regret_as_1"] = map(float, data["by_seat"])
    more: Mark = {"exact": bool(data.get("exact", True))} if data else {}
    if "blame" in data and data["regret"] > 0:
        more["costliest_state"] = str(data["states"][data["blame"].argmax()])
    return mark | more | {key: each.among(data) for key, each in accounts.items() if data}


def _text(shared: Mark, marks: list[Mark], accounts: dict[str, Account]) -> str:
    shown = [key for key, each in accounts.items() if each.kind != "visits"][:MOST_ACCOUNTS]
    headings = FIGURES | {key: key for key in shown} | {"costliest_state": "costliest state"}
    keys = [key for key in headings if key in marks[0]]
    rows = [[mark["policy"], *(_cell(key, mark[key]) for key in keys)] for mark in marks]
    header, *lines = aligned([["policy", *(headings[key] for key in keys)], *rows]).split("\n")
    width = max(len(row[0]) for row in [["policy"], *rows])
    for number, mark in enumerate(marks):
        if mark["error"]:
            lines[number] = f"{mark['policy']:<{width}}  FAILED: {mark['error']}"
    notes = [f"Warning for {m['policy']}: {m['warnings']}" for m in marks if m["warnings"]]
    failed = sum(bool(mark["error"]) for mark in marks)
    count = f"{len(marks) - failed:,} scored, {failed:,} failed."
    return "\n".join([*_title(shared), "", header, *lines, "", *notes, count])


def _cell(key: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return NOTHING if value is None else value
    return percent(value) if key in ("finish_chance", "truncated") else total(value)


def _title(shared: Mark) -> Iterator[str]:
    objective = "discount" in shared and objective_of(shared["discount"], shared["horizon"])
    yield f"{shared['problem']}: {objective}" if objective else shared["problem"]
    if not math.isnan(shared.get("optimum", math.nan)):
        yield f"Optimum {shared['optimum']:.6g}"
    if "episodes" in shared:
        yield f"A value with an interval is sampled, from {counted(shared['episodes'], 'episode')}."
