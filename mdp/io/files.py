"""Opening files: atomic writes, checked reads, and text."""

import errno
import os
import re
import secrets
import socket
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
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


def expand_home(path: FilePath) -> Path:
    """`path` with a leading `~` expanded. As in a shell, a name such as `~old.csv` is kept."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, since Path.expanduser raises on those.


def open_file(path: FilePath) -> BinaryIO:
    """Open a regular file for reading, or raise a FileError that says why it cannot be."""
    source = expand_home(path)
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


class WriteError(FileError):
    """A file was not written, for a reason that lies in its place and not in its contents.

    Attributes:
        kept: The file that `write_or_keep` wrote in its stead, if any.
    """

    kept: Path | None = None


def real_path(path: FilePath) -> Path:
    """The absolute path that a write goes to, with `~` expanded and symbolic links followed."""
    return Path(os.path.realpath(expand_home(path)))


def check_writable(path: FilePath) -> None:
    """Raise WriteError if it can be told, without changing anything, that a write would fail."""
    target = real_path(path)
    with _reporting_write_errors(path):
        folder = next((parent for parent in target.parents if parent.exists()), target)
        if target.exists():
            if not target.is_file():
                raise WriteError(
                    f"Cannot write {path}: it is a folder or a device. Give a file name."
                )
            # Renaming over a file needs only the folder's permission, so test the file's own.
            if not target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
                raise WriteError(f"Cannot write {path}: it is read-only. Give another name.")
            os.close(os.open(target, os.O_WRONLY))
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise WriteError(
                f"Cannot write {path}: {folder} is not a folder that can be written to."
            )


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it is complete. Folders are created."""
    check_writable(path)
    target = real_path(path)
    temporary = target.parent / f".{_machine_tag()}-{os.getpid()}-{secrets.token_hex(8)}.part"
    try:
        with _reporting_write_errors(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned_files(target.parent)
            old = target.stat() if target.exists() else None
            # A replacement stays private until it has the permissions of the old file.
            temporary.touch(0o600 if old else 0o666, exist_ok=False)
            with temporary.open("wb") as file:
                yield file
                _flush_to_disk(file)
            if old:
                _copy_permissions(old, temporary)
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_or_keep(path: FilePath, write: Callable[[FilePath], object]) -> None:
    """Call `write(path)`. If that place fails, write another file, and name it in the error."""
    try:
        write(path)
    except WriteError as error:
        kept = error.kept or _write_elsewhere(expand_home(path), write)
        if error.kept or kept is None:
            raise
        failure = WriteError(f"{error} Saved as {kept} instead.")
        failure.kept = kept
        raise failure from error


def _write_elsewhere(path: Path, write: Callable[[FilePath], object]) -> Path | None:
    """Write a new private file beside `path`, or else in the current or the temporary folder."""
    for folder in (path.parent, Path(), None):
        try:
            handle, name = tempfile.mkstemp(path.suffix, f"{path.stem[:40]}-", folder)
        except OSError:
            continue
        os.close(handle)
        try:
            write(name)
            return Path(name)
        except FileError:
            Path(name).unlink()
    return None


@contextmanager
def _reporting_write_errors(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


def _flush_to_disk(file: BinaryIO) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # Not every disk has it.
            raise


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """Copy the group, the owner and the mode, as far as the disk and our rights allow."""
    if hasattr(os, "chown"):
        for owner in (-1, old.st_uid):  # Only root may change the owner.
            with suppress(OSError):
                os.chown(path, owner, old.st_gid)
    with suppress(OSError):  # FAT and some network disks have no modes.
        path.chmod(stat.S_IMODE(old.st_mode))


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
