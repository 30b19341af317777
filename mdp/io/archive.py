"""The file format of everything that is saved: an `.npz` of plain arrays with a JSON header.

Nothing in it is pickled, so opening a file runs no code from it.
"""

import json
import math
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mdp._utils.arrays import Array
from mdp._utils.memory import free_memory
from mdp.errors import FileError
from mdp.io.files import FilePath, atomic_write, damaged, first_bytes, open_file, suffix_of
from mdp.io.kinds import wrong_kind
from mdp.io.migrations import migrate_kind

# Each version adds parts that an earlier reader would silently drop: 2 added measures and groups,
# and 3 the counts of an estimated model, aliases of labels, and more of an agent's state.
FORMAT_VERSION = 3
MAX_ARCHIVE_BYTES = 64 * 2**30
MAX_HEADER_BYTES = 64 * 2**20
MAX_ARRAYS = 100_000

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Formats of tables that are not read. Several of them are zip files, as an archive is.
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pkl", ".json", ".gz", ".zip")

_HEADER = "header.json"


@dataclass(frozen=True, eq=False)
class Archive:
    """What a file holds: its kind, its JSON values and its arrays."""

    kind: str
    header: dict[str, Any]
    arrays: dict[str, Array]

    def array(self, name: str, dtype: Any, *shapes: tuple[int, ...]) -> Array:
        """An array that converts safely to `dtype`, and has one of `shapes` if any are given."""
        if shapes and self.arrays[name].shape not in shapes:
            raise ValueError(f"{name} has shape {self.arrays[name].shape}, not {shapes[0]}")
        return self.arrays[name].astype(dtype, casting="safe", copy=False)


def is_archive(path: FilePath) -> bool:
    """Whether `path` is an archive: by its suffix, or as a zip file of no other known format."""
    is_zip, suffix = first_bytes(path, 4) == b"PK\3\4", suffix_of(path)
    return suffix == ".npz" or (is_zip and suffix not in WORKBOOK_SUFFIXES + UNREAD_SUFFIXES)


def write_archive(
    path: FilePath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write `header` (JSON values; tuples come back as lists) and `arrays` to exactly `path`."""
    envelope = {"format": "bellmark", "version": FORMAT_VERSION, "kind": kind, "header": header}
    text = json.dumps(envelope, default=_json_value)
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
    with _open_archive(path) as (archive, found, header):
        if kind is not None and found != kind:
            raise wrong_kind(path, found, kind, header.get("agent"))
        arrays = {
            entry.filename.removesuffix(".npy"): _read_array(archive, entry, path)
            for entry in archive.infolist()
            if entry.filename != _HEADER
        }
    return Archive(found, header, arrays)


def read_header(path: FilePath) -> tuple[str, dict[str, Any]]:
    """An archive's kind and header, without reading its arrays."""
    with _open_archive(path) as (_, kind, header):
        return kind, header


def require_kind(path: FilePath, accepted: Collection[str], wanted: str) -> str:
    """The kind of an archive. If it is not accepted, the error names the call that opens it.

    Args:
        wanted: Describes the accepted kinds, as in "a policy".
    """
    kind, header = read_header(path)
    if kind not in accepted:
        raise wrong_kind(path, kind, wanted, header.get("agent"))
    return kind


def load_archive(
    path: FilePath, unpackers: Mapping[str, Callable[[Archive], Any]], wanted: str
) -> Any:
    """Unpack an archive by its kind. Missing or inconsistent contents are reported as damage."""
    unpack, archive = unpackers[require_kind(path, unpackers, wanted)], read_archive(path)
    try:
        return unpack(archive)
    except KeyError as error:
        raise damaged(path, f"it has no {error}") from error
    except (IndexError, RecursionError, TypeError, ValueError) as error:
        raise damaged(path, str(error)) from error


@contextmanager
def _open_archive(path: FilePath) -> Iterator[tuple[zipfile.ZipFile, str, dict[str, Any]]]:
    """Yield the open zip file, its kind and its header."""
    with open_file(path) as file:
        if file.read(2) != b"PK":
            cause = "is not an .npz archive" if file.tell() else "is empty"
            raise FileError(f"{path} {cause}. Give a file that `save` wrote.")
        try:
            with zipfile.ZipFile(file) as archive:
                _check_directory(archive, path)
                yield archive, *_parse_header(archive, path)
        except (FileError, MemoryError):
            raise
        except Exception as error:  # zipfile, zlib, json and NumPy raise many types on bad bytes.
            raise damaged(path, str(error)) from error


def _json_value(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise FileError(f"Cannot save {value!r}: only numbers, text, lists and dicts can be stored.")


def _check_directory(archive: zipfile.ZipFile, path: FilePath) -> None:
    entries = archive.infolist()
    # No checksum covers a zip's directory, where a changed length makes later entries a comment.
    if any(entry.comment for entry in entries):
        raise damaged(path, "its list of arrays is corrupt")
    if len(entries) > MAX_ARRAYS + 1:
        raise FileError(f"{path} holds {len(entries):,} arrays; the limit is {MAX_ARRAYS:,}.")
    claimed = sum(entry.file_size for entry in entries)
    limit = min(MAX_ARCHIVE_BYTES, free_memory())
    if claimed > limit:
        raise FileError(
            f"{path} claims to unpack to {claimed / 2**30:,.1f} GiB; "
            f"the limit on this machine is {limit / 2**30:,.1f} GiB."
        )


def _parse_header(archive: zipfile.ZipFile, path: FilePath) -> tuple[str, dict[str, Any]]:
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
        case {"format": "bellmark", "version": int(), "kind": str(kind), "header": dict(header)}:
            return migrate_kind(kind), header
    raise damaged(path, "its header gives no kind and version")


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: FilePath) -> Array:
    with archive.open(entry) as member:
        # NumPy allocates what the array's own header claims before it reads any data.
        is_first_version = npy.read_magic(member) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read(member)
        if dtype.hasobject:
            raise FileError(f"{path} holds pickled objects, which are never opened.")
        claimed, held = math.prod(shape) * dtype.itemsize, entry.file_size - member.tell()
        if claimed != held or not dtype.itemsize:
            raise damaged(path, f"{entry.filename} claims {claimed:,} bytes and holds {held:,}")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
