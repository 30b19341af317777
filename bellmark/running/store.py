"""A comparison's folder. Each finished run is one atomic write, and nothing is ever mixed."""

import hashlib
import json
import logging
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from bellmark.running.first_digests import are_first
from bellmark.running.identities import Identity
from bellmark.running.run import Run
from mdp import FileError
from mdp.io.archive import atomic_write, damaged, read_archive, write_archive

FORMAT = 1
SETTINGS = "settings.json"
LOCK = ".lock"
OUR_NAMES = ("report.html", "runs.csv", "summary.csv", "curves.csv", "runs", "policies")
LIBRARIES = ("bellmark", "numpy", "scipy", "numba", "gymnasium", "torch")
ELSEWHERE = "Give another folder, or delete that one to start again."

log = logging.getLogger("bellmark")


class Store:
    """The results in one folder.

    It is checked when it is opened, and changed only by `describe` and `save`.
    `confirms(name, seed, run)` may vouch for a run whose digest, from Bellmark 0.1, cannot.
    """

    def __init__(
        self,
        folder: Path,
        problem: Identity,
        methods: Mapping[str, Identity],
        confirms: Callable[[str, int, Run], bool],
    ) -> None:
        self.folder = folder
        self._settings = read_settings(folder, "comparison")
        if not any(folder.glob("runs/*.npz")):
            self._settings = {}
        elif change := self._change(self._settings.get("problem"), problem, "a different problem"):
            raise FileError(f"{folder} holds results for {change}. {ELSEWHERE}")
        for name, method in methods.items():
            saved = self._settings.setdefault("methods", {})
            if not any(folder.glob(f"runs/{file_name(name)}.seed*.npz")):
                saved.pop(name, None)
            elif change := self._change(saved.get(name), method, "different code or data"):
                if self._is_confirmed(name, saved.get(name), method, confirms):
                    continue
                raise FileError(
                    f"{folder} holds results of {name} for {change}. Give this version another "
                    "name to run it beside them, or use another folder."
                )

    def check_can_grow(self) -> None:
        """Another version's results open, but its defaults and random streams may not be ours."""
        made_by, ours = self._settings.get("bellmark"), version("bellmark")
        if made_by not in (None, ours):
            raise FileError(
                f"{self.folder} holds results of Bellmark {made_by}, to which {ours} cannot add "
                "runs. Ask only for those that it holds, or give another folder."
            )

    def describe(self, name: str, problem: Identity, methods: Mapping[str, Identity]) -> None:
        """Record the settings and versions.

        Call it again after the runs. Code that keeps notes as it runs, say in a list, has another
        digest by then, and either is the same experiment.
        """
        settings = self._settings
        if settings.setdefault("bellmark", version("bellmark")) != version("bellmark"):
            return
        settings["problem"] = {"name": name} | _entry(settings.get("problem"), problem)
        for row, method in methods.items():
            settings["methods"][row] = _entry(settings["methods"].get(row), method)
        if versions() not in settings.setdefault("versions", []):
            settings["versions"].append(versions())
        write_settings(self.folder, "comparison", settings)

    def load(self, name: str, seed: int) -> Run | None:
        """The finished run, if there is one."""
        path = self._path("runs", name, seed, ".npz")
        if not path.exists():
            return None
        try:
            archive = read_archive(path, kind="run")
        except FileError as error:
            log.warning("%s That run is being done again.", error)
            return None
        return Run(archive.header, archive.arrays)

    def save(self, name: str, seed: int, run: Run) -> None:
        """Keep a run. Its own file comes last, since that marks it as finished."""
        for suffix, data in run.policy_files.items():
            with atomic_write(self._path("policies", name, seed, suffix)) as file:
                file.write(data)
        write_archive(self._path("runs", name, seed, ".npz"), "run", run.figures, run.arrays)

    def _path(self, part: str, name: str, seed: int, suffix: str) -> Path:
        return self.folder / part / f"{file_name(name)}.seed{seed}{suffix}"

    def _is_confirmed(
        self, name: str, saved: Any, wanted: Identity, confirms: Callable[[str, int, Run], bool]
    ) -> bool:
        match saved:
            case {"facts": wanted.facts, "digests": list(digests)} if are_first(digests):
                paths = self.folder.glob(f"runs/{file_name(name)}.seed*.npz")
                seeds = [int(path.stem.rpartition(".seed")[2]) for path in paths]
                return all((run := self.load(name, s)) and confirms(name, s, run) for s in seeds)
        return False

    def _change(self, saved: Any, wanted: Identity, otherwise: str) -> str:
        """How the saved results differ from those that are wanted, or "" if they do not."""
        match saved:
            case {"facts": dict(facts), "digests": list(digests)}:
                changes = [
                    f"{key}: {facts.get(key, 'default')} (now {wanted.facts.get(key, 'default')})"
                    for key in facts | wanted.facts
                    if facts.get(key) != wanted.facts.get(key)
                ]
                return "; ".join(changes) or wanted.difference(digests, otherwise)
        return f"settings that its {SETTINGS} does not record"


def _entry(saved: dict[str, Any] | None, identity: Identity) -> dict[str, Any]:
    digests = {identity.digest, *(saved["digests"] if saved else ())}
    return {"facts": identity.facts, "digests": sorted(digests)}


@contextmanager
def locked(folder: Path, kind: str) -> Iterator[None]:
    """Keep other calls out of a folder. The system frees the lock if this process is killed."""
    from filelock import FileLock, Timeout

    read_settings(folder, kind)  # Somebody else's folder is not even given a lock.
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


def read_settings(folder: Path, kind: str) -> dict[str, Any]:
    """What a folder of results says of itself. One that holds something else is refused."""
    path = folder / SETTINGS
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is a file. Results need a folder.")
    if not path.exists():
        if taken := [name for name in OUR_NAMES if (folder / name).exists()]:
            raise FileError(f"{folder} already holds {taken[0]}, and no {SETTINGS}. {ELSEWHERE}")
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, str(error)) from None
    match settings:
        case {"kind": str(), "format": int(number)} if number > FORMAT:
            raise FileError(f"{folder} was written by a newer version of Bellmark. Upgrade.")
        case {"kind": str(found), "format": int()}:
            if found != kind:
                raise FileError(f"{folder} holds a {found}, and this is a {kind}. {ELSEWHERE}")
            return dict(settings)
    raise FileError(f"{path} was not written by Bellmark. Give another folder.")


def write_settings(folder: Path, kind: str, settings: Mapping[str, Any]) -> None:
    """Mark a folder as ours."""
    with atomic_write(folder / SETTINGS) as file:
        file.write(json.dumps({"kind": kind, "format": FORMAT, **settings}, indent=2).encode())


def file_name(name: str) -> str:
    """A name that is safe on every system, and distinct even where letter case is ignored."""
    if re.fullmatch(r"[a-z0-9_]([a-z0-9_=.+-]{0,60}[a-z0-9_])?", name) and ".seed" not in name:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_=]+', '_', name)[:40]}-{digest}"


def versions() -> dict[str, str]:
    """The versions of what the numbers depend on."""
    found = {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    for library in LIBRARIES:
        try:
            found[library] = version(library)
        except PackageNotFoundError:
            continue
    return found
