"""Finding which of the user's files some code reads, from Python's audit events (PEP 578)."""

import functools
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bellmark.running.fingerprints import OUR_PACKAGES, is_users_file
from mdp.io.files import FilePath

# The system's files, compiled code and packages' metadata.
_NOT_DATA = re.compile(r"^/(dev|etc|proc|sys)/|\.(pyc|nbi|nbc)$|\.(dist|egg)-info\b")
_ROOT = Path(__file__).parents[2]
_active: list["_Recorder"] = []


def file_digest(path: FilePath) -> str | None:
    """The SHA-256 of a regular file's contents, or None if there is none to read."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@contextmanager
def recording_reads(*, enabled: bool = True) -> Iterator[dict[str, str | None]]:
    """Yield a dict of each path that the block opens for reading, and its `file_digest` then.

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
        # A warning or a traceback reads source files, only to quote them.
        modules = [vars(x) for x in list(sys.modules.values()) if isinstance(x, type(sys))]
        sources = {module.get("__file__") for module in modules}
        for name in list(recorder.digests):
            if name in sources or os.path.realpath(name) in recorder.written:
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
            self.digests[name] = file_digest(name)
            # Compiled code, such as torch.save, writes without an event.
            if self._started < Path(name).stat().st_mtime <= time.time():
                self.written.add(os.path.realpath(name))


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
        case "open", (path, _, flags):
            writes = bool(flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        case "os.rename", (_, path, *_):
            writes = True
        case "sqlite3.connect", (path,):
            writes = False
        case _:
            return
    for recorder in _active:
        # An error here would be raised from the user's own call. A descriptor is a TypeError.
        with suppress(OSError, TypeError, ValueError):
            recorder.note(os.fsdecode(path), writes=writes)
