"""The hidden files that a save writes before they take the real name."""

import os
import re
import secrets
import socket
import time
import zlib
from contextlib import suppress
from pathlib import Path

_DRAFT = re.compile(r"\.(?:(?P<machine>[0-9a-f]{8})-(?P<process>\d{1,9})-)?[0-9a-f]{16}\.part")
_ABANDONED_SECONDS = 3600
_next_search: dict[Path, float] = {}


def new_draft(folder: Path) -> Path:
    """A name for a draft, which says what process writes it."""
    return folder / f".{_machine()}-{os.getpid()}-{secrets.token_hex(8)}.part"


def clear_drafts(folder: Path) -> None:
    """Remove what killed writers left. One on another machine is given an hour to go on."""
    import psutil

    if time.monotonic() < _next_search.get(folder, 0):
        return
    count = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            count += 1
            if draft := _DRAFT.fullmatch(entry.name):
                with suppress(OSError):
                    if draft["machine"] == _machine():
                        abandoned = not psutil.pid_exists(int(draft["process"]))
                    else:
                        abandoned = time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS
                    if abandoned:
                        Path(entry).unlink()
    # Searching a folder of many thousand runs at each save would cost more than the saves.
    if count > 2000:
        _next_search[folder] = time.monotonic() + count / 2000


def _machine() -> str:
    """A tag for the processes that share our numbering. Containers may share a host's name."""
    numbering = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(f'{socket.gethostname()} {numbering}'.encode()):08x}"
