"""A results folder: its settings, its lock, and one atomically written file for each run."""

import hashlib
import json
import logging
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from bellmark.running.file_reads import input_digest
from bellmark.running.fingerprints import Identity
from bellmark.running.run import Run
from mdp import FileError
from mdp.io.archive import read_archive, read_header, write_archive
from mdp.io.files import FilePath, atomic_write, check_writable, damaged, write_or_keep
from mdp.io.kinds import RUN

FORMAT = 2
SETTINGS = "settings.json"
REPORT = "report.html"
LOCK = ".lock"
_REWRITTEN = (REPORT, "runs.csv", "summary.csv", "curves.csv")
_RESERVED_NAMES = (*_REWRITTEN, "runs", "policies")
# On Windows these name devices, with any suffix.
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_FILES_READ = "files_read"
LIBRARIES = ("bellmark", "numpy", "scipy", "numba", "gymnasium", "torch")
USE_ANOTHER_FOLDER = "Give another folder, or delete that one to start again."

log = logging.getLogger("bellmark")


class ResultsFolder:
    """The stored runs of one comparison. Only `write_settings` and `save_run` change the folder.

    Attributes:
        settings: The contents of settings.json, less the entries for which no run is stored.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        settings = read_settings(path, "comparison")
        self.settings = settings if any(path.glob("runs/*.npz")) else {}
        methods = self.settings.get("methods", {})
        self.settings["methods"] = {name: methods[name] for name in methods if self.seeds(name)}

    @property
    def other_version(self) -> str | None:
        """The version of Bellmark that made the runs, if it is not this one."""
        made_by = self.settings.get("bellmark")
        return None if made_by == version("bellmark") else made_by

    def seeds(self, name: str) -> list[int]:
        """The seeds on which a method has finished."""
        paths = self.path.glob(f"runs/{self._stem(name)}.seed*.npz")
        numbers = (path.stem.rpartition(".seed")[2] for path in paths)
        return sorted(int(number) for number in numbers if number.isdecimal())

    def check_problem(self, problem: Identity, verify: Callable[[], bool]) -> None:
        """Refuse a problem other than that of the stored runs. `verify` is as in `_mismatch`."""
        if any(self.path.glob("runs/*.npz")):
            entry = self.settings.get("problem")
            if mismatch := self._mismatch(entry, problem, verify, "a different problem"):
                raise FileError(f"{self.path} holds results for {mismatch}. {USE_ANOTHER_FOLDER}")

    def check_method(self, name: str, method: Identity, verify: Callable[[], bool]) -> None:
        """Refuse a method other than that of the runs stored under its name."""
        if self.seeds(name):
            entry = self.settings["methods"].get(name)
            mismatch = self._mismatch(entry, method, verify, "different code or data")
            if mismatch := mismatch or self._changed_file(name):
                raise FileError(
                    f"{self.path} holds results of {name} for {mismatch}. Give this version "
                    "another name to run it beside them, or use another folder."
                )

    def check_version(self) -> None:
        """Refuse to add to another version's runs, whose defaults and random streams may differ."""
        if self.other_version:
            raise FileError(
                f"{self.path} holds results of Bellmark {self.other_version}, to which "
                f"{version('bellmark')} cannot add runs. Ask only for those that it holds, or give "
                "another folder."
            )

    def write_settings(
        self, problem: Identity, methods: Mapping[str, Identity], description: dict[str, Any]
    ) -> None:
        """Record the experiment and the versions, unless another version made the folder.

        Call it again after the runs. Code with side effects, such as appending to a list, has
        another digest by then, and both digests stand for the same experiment.
        """
        if self.other_version:
            return
        settings = self.settings
        settings["bellmark"] = version("bellmark")
        settings["problem"] = description | _entry(settings.get("problem"), problem)
        for name, method in methods.items():
            settings["methods"][name] = _entry(settings["methods"].get(name), method)
        if versions() not in settings.setdefault("versions", []):
            settings["versions"].append(versions())
        write_settings(self.path, "comparison", settings)

    def read_run(self, name: str, seed: int) -> Run:
        """A stored run. Raises FileError if it is missing or damaged."""
        archive = read_archive(self._file("runs", name, seed, ".npz"), kind=RUN)
        files_read = archive.header.pop(_FILES_READ, {})
        return Run(archive.header, archive.arrays, files_read=files_read)

    def find_run(self, name: str, seed: int) -> Run | None:
        """A stored run, or None if it has to be done."""
        if not self._file("runs", name, seed, ".npz").exists():
            return None
        try:
            return self.read_run(name, seed)
        except FileError as error:
            log.warning("%s That run is being done again.", error)
            return None

    def save_run(self, name: str, seed: int, run: Run) -> None:
        """Store a run. Its file in runs/ is written last, since that marks it as finished."""
        for suffix, data in run.policy_files.items():
            write_or_keep(self._file("policies", name, seed, suffix), partial(_write_bytes, data))
        header = run.metrics | ({_FILES_READ: run.files_read} if run.files_read else {})
        write_archive(self._file("runs", name, seed, ".npz"), RUN, header, run.arrays)

    def _file(self, subfolder: str, name: str, seed: int, suffix: str) -> Path:
        return self.path / subfolder / f"{self._stem(name)}.seed{seed}{suffix}"

    def _stem(self, name: str) -> str:
        return file_name(name, self.path / "runs")

    def _changed_file(self, name: str) -> str:
        """Describe a file that a method's stored runs read and that has changed, or give ""."""
        read: set[tuple[str, str | None]] = set()
        for seed in self.seeds(name):
            with suppress(FileError):  # A damaged run is done again.
                _, header = read_header(self._file("runs", name, seed, ".npz"))
                read.update(header.get(_FILES_READ, {}).items())
        changed = sorted(path for path, digest in read if input_digest(path) != digest)
        return f"other contents of {changed[0]}" if changed else ""

    def _mismatch(
        self, entry: Any, wanted: Identity, verify: Callable[[], bool], otherwise: str
    ) -> str:
        """How a stored entry differs from `wanted`, or "" if it does not.

        A digest covers the private attributes of our own objects, which change between versions.
        So in another version's folder a different digest proves nothing, and `verify` decides.
        """
        match entry:
            case {"facts": dict(facts), "digests": list(digests)}:
                changes = [
                    f"{key}: {facts.get(key, 'default')} (now {wanted.facts.get(key, 'default')})"
                    for key in facts | wanted.facts
                    if facts.get(key) != wanted.facts.get(key)
                ]
            case _:
                return f"settings that its {SETTINGS} does not record"
        if changes or wanted.digest in digests:
            return "; ".join(changes)
        if self.other_version:
            if verify():
                return ""
            return (
                f"{otherwise}, or else this version cannot reproduce those of Bellmark "
                f"{self.other_version} (bellmark.load opens them as they are)"
            )
        if wanted.unreadable:
            return f"a {wanted.unreadable} that cannot be checked, and so counts as changed"
        return otherwise


def _write_bytes(data: bytes, path: FilePath) -> None:
    with atomic_write(path) as file:
        file.write(data)


def _entry(saved: dict[str, Any] | None, identity: Identity) -> dict[str, Any]:
    digests = {identity.digest, *(saved["digests"] if saved else ())}
    return {"facts": identity.facts, "digests": sorted(digests)}


@contextmanager
def lock_folder(folder: Path, kind: str) -> Iterator[None]:
    """Keep other calls out of a folder. The system releases the lock if this process is killed."""
    from filelock import FileLock, Timeout

    read_settings(folder, kind)  # Refuse a foreign folder before putting a lock file in it.
    for name in _REWRITTEN:
        check_writable(folder / name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise FileError(
            f"{folder} is in use by another {kind}. Wait for it to end, or give another folder."
        ) from None
    except OSError as error:
        raise FileError(f"Cannot write {folder}: {error.strerror or error}.") from error
    with lock:
        yield


def read_settings(folder: Path, kind: str | None) -> dict[str, Any]:
    """A folder's settings.json, or {} if it is new. A folder of another `kind` is refused."""
    path = folder / SETTINGS
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is a file. Results need a folder.")
    if not path.exists():
        if taken := [name for name in _RESERVED_NAMES if (folder / name).exists()]:
            raise FileError(
                f"{folder} already holds {taken[0]}, and no {SETTINGS}. {USE_ANOTHER_FOLDER}"
            )
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, str(error)) from None
    match settings:
        case {"kind": str(), "format": int(number)} if number > FORMAT:
            raise FileError(f"{folder} was written by a newer version of Bellmark. Upgrade.")
        case {"kind": str(found), "format": int()}:
            if kind not in (None, found):
                raise FileError(
                    f"{folder} holds a {found}, and this is a {kind}. {USE_ANOTHER_FOLDER}"
                )
            return dict(settings)
    raise FileError(f"{path} was not written by Bellmark. Give another folder.")


def ignores_time_limits(folder: Path) -> bool:
    """Whether a folder holds runs in format 1, whose objective on a model never had a horizon."""
    return read_settings(folder, None).get("format") == 1 and any(folder.glob("**/runs/*.npz"))


def write_settings(folder: Path, kind: str, settings: Mapping[str, Any]) -> None:
    """Write settings.json, which marks the folder as a results folder."""
    write_text(
        folder / SETTINGS, json.dumps({"kind": kind, "format": FORMAT, **settings}, indent=2)
    )


def write_text(path: Path, text: str) -> None:
    _write_bytes(text.encode(errors="backslashreplace"), path)


def file_name(name: str, folder: Path | None = None) -> str:
    """A name that is safe on every system, and distinct even where letter case is ignored.

    A device's name is kept only if `folder` already has files under it, from an earlier version.
    """
    if re.fullmatch(r"[a-z0-9_]([a-z0-9_=.+-]{0,60}[a-z0-9_])?", name) and ".seed" not in name:
        if not _DEVICE_NAME.fullmatch(name):
            return name
        if folder and any(x.name.partition(".seed")[0] == name for x in folder.glob(f"{name}*")):
            return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_=]+', '_', name)[:40]}-{digest}"


def versions() -> dict[str, str]:
    """The versions of the system and the libraries on which results depend."""
    found = {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found
