"""The container for every stored thing: an `.npz` of plain arrays with a JSON header.

Nothing in it is pickled, so opening a stranger's file runs none of their code.
"""

import json
import math
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mdp.errors import FileError
from mdp.io.drafts import clear_drafts, new_draft

# Version 2 only adds parts, such as measures, which a reader of version 1 would drop in silence.
FORMAT_VERSION = 2
MAX_ARCHIVE_BYTES = 64 * 2**30
MAX_HEADER_BYTES = 64 * 2**20
MAX_ARRAYS = 100_000

FilePath = str | os.PathLike[str]

_HEADER = "header.json"
# What zipfile, zlib, json and NumPy raise between them on bytes that have been cut or changed.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    ValueError,
)


@dataclass(frozen=True, eq=False)
class Archive:
    """What a file holds: its kind, its JSON values and its arrays."""

    kind: str
    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Give a binary file that replaces `path` only once it is complete. Folders are created."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    draft = new_draft(target.parent)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_drafts(target.parent)
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def open_file(path: FilePath) -> BinaryIO:
    """Open a regular file for reading, or say why it cannot be."""
    source = Path(path).expanduser()
    try:
        if source.exists() and not source.is_file():
            raise FileError(f"Cannot read {path}: it is a folder or a device, not a file.")
        return source.open("rb")
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error


def write_archive(
    path: FilePath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> None:
    """Write `header` (JSON values; tuples come back as lists) and `arrays` to exactly `path`."""
    envelope = {"format": "bellmark", "version": FORMAT_VERSION, "kind": kind, "header": header}
    text = json.dumps(envelope, default=_plain)
    if len(text) > MAX_HEADER_BYTES or len(arrays) > MAX_ARRAYS:
        raise FileError(f"Cannot save {path}: its header or its number of arrays is too large.")
    for name, array in arrays.items():
        if np.asarray(array).dtype.hasobject:
            raise FileError(f"Cannot save {path}: {name!r} holds Python objects, not numbers.")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal contents give equal bytes.
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: FilePath, *, kind: str | None = None) -> Archive:
    """Read an archive, refusing one that is damaged, too new, too large or not of `kind`."""
    with open_file(path) as file:
        if file.read(2) != b"PK":
            cause = "is not an .npz archive" if file.tell() else "is empty"
            raise FileError(f"{path} {cause}. Give a file that `save` wrote.")
        try:
            with zipfile.ZipFile(file) as archive:
                _check_directory(archive, path)
                found, header = _read_header(archive, path)
                if kind not in (None, found):
                    raise FileError(f"{path} holds a saved {found!r}, where a {kind!r} is needed.")
                members = [entry for entry in archive.infolist() if entry.filename != _HEADER]
                arrays = {
                    entry.filename.removesuffix(".npy"): _read_array(archive, entry, path)
                    for entry in members
                }
        except FileError:
            raise
        except _DAMAGE as error:
            raise damaged(path, str(error)) from error
    return Archive(found, header, arrays)


def damaged(path: FilePath, cause: str) -> FileError:
    """The error for a file whose contents are not what was written."""
    return FileError(f"{path} is damaged or truncated ({cause}). Copy or save it again.")


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise FileError(f"Cannot save {value!r}: only numbers, text, lists and dicts can be stored.")


def _check_directory(archive: zipfile.ZipFile, path: FilePath) -> None:
    import psutil

    entries = archive.infolist()
    # No checksum covers a zip's directory, where a changed length makes later entries a comment.
    if any(entry.comment for entry in entries):
        raise damaged(path, "its list of arrays is corrupt")
    if len(entries) > MAX_ARRAYS + 1:
        raise FileError(f"{path} holds {len(entries):,} arrays; the limit is {MAX_ARRAYS:,}.")
    claimed = sum(entry.file_size for entry in entries)
    limit = min(MAX_ARCHIVE_BYTES, psutil.virtual_memory().total)
    if claimed > limit:
        raise FileError(
            f"{path} claims to unpack to {claimed / 2**30:,.1f} GiB; "
            f"the limit on this machine is {limit / 2**30:,.1f} GiB."
        )


def _read_header(archive: zipfile.ZipFile, path: FilePath) -> tuple[str, dict[str, Any]]:
    if _HEADER not in archive.namelist():
        raise FileError(
            f"{path} was not saved by Bellmark: it has no header. "
            "Open plain arrays with numpy.load and pass them to MDP.from_arrays."
        )
    if archive.getinfo(_HEADER).file_size > MAX_HEADER_BYTES:
        raise FileError(f"{path} has a header over the limit of {MAX_HEADER_BYTES // 2**20} MiB.")
    match json.loads(archive.read(_HEADER)):
        case {"format": "bellmark", "version": int(version)} if version > FORMAT_VERSION:
            raise FileError(
                f"{path} has format version {version}, and this Bellmark reads up to "
                f"{FORMAT_VERSION}. Upgrade Bellmark to open it."
            )
        case {"format": "bellmark", "version": 1 | 2, "kind": str(kind), "header": dict(header)}:
            return kind, header
    raise damaged(path, "its header gives no kind and version")


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: FilePath) -> NDArray[Any]:
    with archive.open(entry) as member:
        # NumPy allocates what the array's own header claims before it reads any data.
        shape, dtype = _claim(member)
        if dtype.hasobject:
            raise FileError(f"{path} holds pickled objects, which are never opened.")
        claimed, held = math.prod(shape) * dtype.itemsize, entry.file_size - member.tell()
        if claimed != held or not dtype.itemsize:
            raise damaged(path, f"{entry.filename} claims {claimed:,} bytes and holds {held:,}")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _claim(member: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    first_version = npy.read_magic(member) == (1, 0)
    read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read(member)
    return shape, dtype
