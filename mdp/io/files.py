"""Opening files: atomic writes, checked reads, and text."""

import os
import re
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mdp.errors import FileError, printable, warn

MAX_TEXT_BYTES = 2**30

FilePath = str | os.PathLike[str]

_TEMPORARY_NAME = re.compile(
    r"\.(?:(?P<machine>[0-9a-f]{8})-(?P<process>\d{1,9})-)?[0-9a-f]{16}\.part"
)
_ABANDONED_SECONDS = 3600
# Scanning a folder of many thousand runs at each save would cost more than the saves, so a large
# folder is scanned at this average rate.
_ENTRIES_PER_SECOND = 2000
_next_scan: dict[Path, float] = {}


def open_file(path: FilePath) -> BinaryIO:
    """Open a regular file for reading, or raise a FileError that says why it cannot be."""
    source = Path(path).expanduser()
    try:
        if source.exists() and not source.is_file():
            raise FileError(f"Cannot read {path}: it is a folder or a device, not a file.")
        return source.open("rb")
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error


def first_bytes(path: FilePath, count: int) -> bytes:
    """The start of a file, where most formats have a signature."""
    with open_file(path) as file:
        return file.read(count)


def suffix_of(path: FilePath) -> str:
    """The suffix of `path` in lower case, such as ".csv"."""
    return Path(path).suffix.lower()


def read_text(path: FilePath, *, allow_empty: bool = False) -> str:
    """Read a file in UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte order mark."""
    with open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_TEXT_BYTES:
            raise FileError(
                f"{path} takes {size / 2**30:,.1f} GiB; the limit for text is "
                f"{MAX_TEXT_BYTES / 2**30:g} GiB. Keep larger models as .npz."
            )
        text = decode(file.read(), path)
    if not allow_empty and (not text or text.isspace()):
        raise FileError(f"{path} is empty.")
    return text


def decode(data: bytes, path: FilePath) -> str:
    """The text in a file's bytes."""
    from charset_normalizer import from_bytes

    # Tables and maps are not prose. Scored as prose, UTF-8 arrows and Greek letters lose to other
    # code pages, so the sample is minimal and only whether the whole file decodes counts.
    encodings = ["utf_8", "utf_16", "utf_32", "cp1252"]
    match = from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=1, preemptive_behaviour=False
    ).best()
    if match is None:
        raise FileError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(match)


def damaged(path: FilePath, cause: str) -> FileError:
    """The error for a file whose contents are not what was written."""
    return FileError(f"{path} is damaged or truncated ({cause}). Copy or save it again.")


def warn_about(location: FilePath, message: str) -> None:
    """Warn of how a file, or a line or sheet of one, was read."""
    warn(printable(f"{location}: {message}"))


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it is complete. Folders are created."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    temporary = target.parent / f".{_machine_tag()}-{os.getpid()}-{secrets.token_hex(8)}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_files(target.parent)
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _remove_abandoned_files(folder: Path) -> None:
    """Remove the temporary files of killed writers. One on another machine is given an hour."""
    import psutil

    if time.monotonic() < _next_scan.get(folder, 0):
        return
    count = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            count += 1
            if name := _TEMPORARY_NAME.fullmatch(entry.name):
                with suppress(OSError):
                    if name["machine"] == _machine_tag():
                        abandoned = not psutil.pid_exists(int(name["process"]))
                    else:
                        abandoned = time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS
                    if abandoned:
                        Path(entry).unlink()
    if count > _ENTRIES_PER_SECOND:
        _next_scan[folder] = time.monotonic() + count / _ENTRIES_PER_SECOND


def _machine_tag() -> str:
    """Identifies our host and PID namespace. Containers may share a host's name."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(f'{socket.gethostname()} {namespace}'.encode()):08x}"
