"""The files that a command writes, and the rule for what they may replace.

A CSV file has no place to say what made it. So each folder has a hidden record, with a line for
each output: the digest of its contents, and its command, problem and methods. A file is known by
its contents, whatever its path, and one that was edited is no longer known.
"""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bellmark.cli.console import notify
from bellmark.formatting import format_settings
from bellmark.inputs.problems import NamedProblem, names_a_file
from bellmark.running.file_reads import file_digest, recording_reads
from mdp import FileError
from mdp.io.files import (
    FilePath,
    WriteError,
    atomic_write,
    check_writable,
    real_path,
    suffix_of,
    write_or_keep,
)

RECORD = ".bellmark-outputs"
FIGURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class OutputFiles:
    """One command's outputs: `add` each, open the inputs within `reading`, `check`, then `save`.

    Attributes:
        status: The command's exit status, which is 1 if an output had to be saved elsewhere.
    """

    def __init__(self, command: str, problem: str, methods: Iterable[str], *, force: bool) -> None:
        self.status = 0
        self._command, self._problem, self._methods = command, problem, list(methods)
        self._force, self._variant = force, ""
        self._paths: list[Path] = []
        self._inputs: list[str] = []
        self._resumed: str | None = None

    def add(self, path: Path | None, suffixes: Collection[str] = ()) -> None:
        """Declare an output, if its option was given. It must be writable, with such a suffix."""
        if path is None:
            return
        check_writable(path)
        if suffixes and suffix_of(path) not in suffixes:
            raise FileError(f"Cannot write {path}: end its name in {', '.join(suffixes)}.")
        self._paths.append(path)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Count each file that the block reads as an input, such as a problem's companion files."""
        at_risk = any(real_path(path).exists() for path in self._paths)
        with recording_reads(enabled=at_risk) as read:
            yield
        self._inputs += read

    def resume_from(self, path: Path) -> None:
        """Allow replacing this checkpoint, unless it is recorded as another problem's."""
        self._resumed = file_digest(real_path(path))

    def check(self, problem: NamedProblem, policies: Iterable[str] = ()) -> None:
        """Refuse an output that is an input or, without --force, is not this command's own."""
        parameters = dict(sorted((problem.parameters | {"discount": problem.discount}).items()))
        self._variant = format_settings({k: v for k, v in parameters.items() if v is not None})
        inputs = [
            ("holds the problem itself", [self._problem] if names_a_file(self._problem) else []),
            ("is among the policies", list(policies)),
            ("is read by this command", self._inputs),
        ]
        for path in self._paths:
            for reason, files in inputs:
                if any(is_same_file(path, file) for file in files):
                    raise FileError(f"{path} {reason}. Give another name for the result.")
            if suffix_of(path) == ".xlsx":
                from mdp.io.workbooks import check_no_other_sheets  # openpyxl is slow to import.

                check_no_other_sheets(path)
            self._check_replaceable(path)

    def is_from_this_command(self, path: Path) -> bool:
        """Whether a file is an output of this command, for any problem."""
        digest = file_digest(real_path(path))
        return any(origin["command"] == self._command for origin in _origins(path, digest))

    def save(self, path: Path, write: Callable[[FilePath], object]) -> Path:
        """Write and record an output. Return its path, which is another if this one failed."""

        def guarded(target: FilePath) -> None:
            if target is path:  # Someone may have written it since the check.
                self._check_replaceable(path)
            write(target)

        try:
            write_or_keep(path, guarded)
        except WriteError as error:
            if error.kept is None:
                raise
            notify(f"Error: {error}")
            path, self.status = error.kept, 1
        target = real_path(path)
        line = json.dumps({"sha256": file_digest(target), **self._origin(target.parent)})
        # Appending needs no lock. If a line is lost, the file only needs --force.
        with suppress(OSError), (target.parent / RECORD).open("a", encoding="ascii") as record:
            record.write(f"{line}\n")
        return path

    def save_figure(self, path: Path, figure: Any) -> None:
        """Save a Matplotlib figure, in the format that the suffix names."""

        def write(target: FilePath) -> None:
            with atomic_write(target) as file:
                figure.savefig(file, format=suffix_of(path)[1:], dpi=200, bbox_inches="tight")

        self.save(path, write)

    def _origin(self, folder: Path) -> dict[str, Any]:
        def portable(name: str, is_file: bool) -> str:
            with suppress(ValueError):  # On Windows, it may be on another drive.
                return os.path.relpath(real_path(name), folder) if is_file else name
            return str(real_path(name))

        problem = portable(self._problem, names_a_file(self._problem))
        takes_files = self._command in ("evaluate", "tournament")
        return {
            "command": self._command,
            "problem": f"{problem} ({self._variant})" if self._variant else problem,
            "methods": [portable(x, takes_files and real_path(x).exists()) for x in self._methods],
        }

    def _check_replaceable(self, path: Path) -> None:
        target = real_path(path)
        if self._force or not target.is_file() or not target.stat().st_size:
            return
        digest = file_digest(target)
        ours, origins = self._origin(target.parent), _origins(path, digest)
        if not origins and digest is not None and digest == self._resumed:
            return
        for origin in origins:
            # A table of policies may be replaced by one that has those and more.
            is_covered = all(method in ours["methods"] for method in origin["methods"])
            if is_covered and all(origin[key] == ours[key] for key in ("command", "problem")):
                return
        held = "exists, and is not an unchanged output of this command"
        if origins:
            last = origins[-1]
            methods = ", ".join(map(str, last["methods"]))
            held = f"holds the output of `{last['command']}` on {last['problem']} for {methods}"
        raise WriteError(f"{path} {held}. Give another name, or add --force to replace it.")


def is_same_file(first: FilePath, second: FilePath) -> bool:
    """Whether two paths lead to one existing file, through any link or letter case."""
    with suppress(OSError, RuntimeError, ValueError):
        return real_path(first).samefile(real_path(second))
    return False


def _origins(path: Path, digest: str | None) -> list[Mapping[str, Any]]:
    """The lines about a file with these contents, in the record of its folder."""
    record = real_path(path).parent / RECORD
    found: list[Mapping[str, Any]] = []
    if digest is not None and record.is_file():
        for line in record.read_bytes().splitlines():
            with suppress(ValueError):  # A killed process may have left part of a line.
                match json.loads(line if digest.encode() in line else "{}"):
                    case {"command": str(), "problem": str(), "methods": list()} as origin:
                        found.append(origin)
    return found
