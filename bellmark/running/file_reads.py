"""Finding which of the user's files some code reads, from Python's audit events (PEP 578)."""

import functools
import glob
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from traceback import walk_stack
from typing import Any

from bellmark.running.fingerprints import OUR_PACKAGES, fingerprint, is_users_file, is_users_module
from mdp.io.files import FilePath

# The system's files, compiled code and packages' metadata.
_NOT_DATA = re.compile(r"^/(dev|etc|proc|sys)/|\.(pyc|nbi|nbc)$|\.(dist|egg)-info\b")
# These read source code, to import it or to quote it in a warning.
_SOURCE_READERS = ("importlib", "linecache", "tokenize", "zipimport")
_ROOT = Path(__file__).parents[2]
_active: list["_Recorder"] = []


def file_digest(path: FilePath) -> str | None:
    """The SHA-256 of a regular file's contents, or None if there is none to read."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def input_digest(name: str) -> str | None:
    """The digest of a file's contents or, for a pattern such as `agents/*`, of its matches."""
    if "*" in name and not Path(name).exists():
        return fingerprint(_matches(name))
    return file_digest(name)


def _matches(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207, since it may be absolute.


@contextmanager
def recording_reads(*, enabled: bool = True) -> Iterator[dict[str, str | None]]:
    """Yield a dict of each file that the block reads or folder that it lists, with its digest.

    Modules, libraries' files and what the block itself writes are left out. Files that compiled
    code or another process opens are not seen.
    """
    if not enabled:
        yield {}
        return
    _install_hook()
    _active.append(recorder := _Recorder())
    try:
        yield recorder.digests
    finally:
        _active.remove(recorder)
        for name in list(recorder.digests):
            if os.path.realpath(name) in recorder.written:
                del recorder.digests[name]


class _Recorder:
    def __init__(self) -> None:
        self.digests: dict[str, str | None] = {}
        self.written: set[str] = set()
        self._started = time.time()

    def note(self, name: str, *, writes: bool) -> None:
        if writes:
            self.written.add(os.path.realpath(name))
        elif name not in self.digests and _is_data(Path(name).absolute()):
            self.digests[name] = None  # Set first, since the digest opens the file too.
            self.digests[name] = input_digest(name)
            if any(map(self._is_new, _matches(name) if "*" in name else [name])):
                self.written.add(os.path.realpath(name))

    def _is_new(self, name: str) -> bool:
        """Whether the block wrote a file. Compiled code, such as torch.save, raises no event."""
        is_modified = self._started < Path(name).stat().st_mtime <= time.time()
        return is_modified or os.path.realpath(name) in self.written


def _is_data(path: Path) -> bool:
    is_ours = any(path.is_relative_to(_ROOT / package) for package in OUR_PACKAGES)
    return not (is_ours or _NOT_DATA.search(path.as_posix())) and is_users_file(str(path))


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)  # It cannot be removed, so it is added once, when first needed.


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active:
        return
    match event, arguments:
        case "open", (path, _, flags) if _caller() not in _SOURCE_READERS:
            writes = bool(flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        case "os.rename", (_, path, *_):
            writes = True
        case "sqlite3.connect", (path,):
            writes = False
        # Libraries list folders for their own ends, so only the user's listings count.
        case "glob.glob", (path, _) if is_users_module(_caller()):
            writes = False
        case "pathlib.Path.glob", (folder, pattern) if is_users_module(_caller()):
            path, writes = f"{glob.escape(str(folder))}/{pattern}", False
        case "pathlib.Path.rglob", (folder, pattern) if is_users_module(_caller()):
            path, writes = f"{glob.escape(str(folder))}/**/{pattern}", False
        case "os.listdir", (folder,) if is_users_module(_caller()):
            path, writes = f"{glob.escape(str(folder or '.'))}/*", False
        case _:
            return
    for recorder in _active:
        # An error here would be raised from the user's own call. A descriptor is a TypeError.
        with suppress(OSError, TypeError, ValueError):
            recorder.note(os.fsdecode(path), writes=writes)


def _caller() -> str:
    """The package whose call raised the current event, other than pathlib and glob."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(2)))
    packages = (str(module).partition(".")[0] for module in modules)
    return next((package for package in packages if package not in ("glob", "pathlib")), "")
