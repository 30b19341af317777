"""The variables in a .mat, read by SciPy once their size is known to be within the limit."""

import math
import os
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

from mdp.errors import FileError
from mdp.io.archive import FilePath, damaged, open_file

MAX_MAT_BYTES = 2**31
MAX_STRUCT_DEPTH = 8

_HEADER = 128
_ARRAY, _COMPRESSED = 14, 15
_PLAIN = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}  # The types of numbers and of text.
_MAX_NESTING = 100
_PIECE = 2**14


def is_mat(path: FilePath) -> bool:
    """Whether a file says that it is MATLAB's or, having the suffix, is not text."""
    with open_file(path) as file:
        head = file.read(_HEADER)
    if re.match(rb"MATLAB \d\.\d MAT-file", head):
        return True
    is_binary = b"\0" in head and not head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return is_binary and Path(path).suffix.lower() == ".mat"


def read_variables(path: FilePath) -> dict[str, Any]:
    """Arrays by name, such as "model.P" in a struct. A cell array of matrices is a list."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    with open_file(path) as file:
        head = file.read(_HEADER)
        if head.startswith((b"MATLAB 7.3", b"\x89HDF")):
            raise FileError(
                f"{path} is a MATLAB v7.3 file (HDF5), which is not read. Save it again with "
                "save(name, '-v7')."
            )
        try:
            size = _unpacked_size(file, head, path)
            if order := {b"IM": "<", b"MI": ">"}.get(head[_HEADER - 2 :]):
                file.seek(_HEADER)
                _check_elements(memoryview(file.read()), order, 0)
            file.seek(0)
            for name, shape, kind in whosmat(file):
                if kind not in ("sparse", "logical") and math.prod(shape) > size:
                    raise ValueError(f"{name} claims the shape {shape}")
            file.seek(0)
            loaded = loadmat(file)
            named = {key: x for key, x in loaded.items() if not key.startswith("__")}
            return dict(pair for key, x in named.items() for pair in _flattened(key, x, 0))
        except FileError:
            raise
        except (MatReadError, OSError, EOFError, zlib.error, struct.error, MemoryError) as error:
            raise damaged(path, f"it is not a whole MATLAB file: {error}") from error
        except (
            ArithmeticError,
            LookupError,
            NameError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise damaged(path, f"its contents are not a MATLAB file's: {error}") from error


def is_numeric(value: Any) -> bool:
    """Whether `value` is a dense or sparse array of real numbers, and not empty."""
    is_array = isinstance(value, np.ndarray) or sp.issparse(value)
    return is_array and value.dtype.kind in "biuf" and 0 not in value.shape


def _unpacked_size(file: BinaryIO, head: bytes, path: FilePath) -> int:
    """Count what the compressed variables unpack to, without keeping it."""
    size = os.fstat(file.fileno()).st_size
    tag = struct.Struct("<II" if head.endswith(b"IM") else ">II")
    while head.endswith((b"IM", b"MI")) and size <= MAX_MAT_BYTES and (top := file.read(tag.size)):
        kind, length = tag.unpack(top)
        end, stream = file.tell() + length, zlib.decompressobj()
        while kind == _COMPRESSED and size <= MAX_MAT_BYTES and not stream.eof:
            if not (piece := file.read(min(_PIECE, end - file.tell()))):
                break
            size += len(stream.decompress(piece))
        file.seek(end)
    if size > MAX_MAT_BYTES:
        raise FileError(
            f"{path} unpacks to over {MAX_MAT_BYTES / 2**30:g} GiB, which is the limit. Save "
            "the transitions as a cell array of sparse matrices."
        )
    return size


def _check_elements(data: memoryview, order: str, depth: int) -> list[int]:
    """The type of each element. SciPy trusts these, and a wrong one crashes Python."""
    if depth > _MAX_NESTING:
        raise ValueError("its cells or structs nest too deeply")
    kinds, at = [], 0
    while at + 8 <= len(data):
        kind, length = struct.unpack_from(f"{order}II", data, at)
        if kind >> 16:  # A small element shares these 8 bytes with its length.
            kind, length = kind & 0xFFFF, 0
        body, at = data[at + 8 : at + 8 + length], at + 8 + length + (-length % 8) * (depth > 0)
        if kind == _COMPRESSED and not depth:
            _check_elements(memoryview(zlib.decompressobj().decompress(body)), order, 1)
        elif kind == _ARRAY and length:
            parts = _check_elements(body, order, depth + 1)
            [flags] = struct.unpack_from(f"{order}I", body, 8)
            # Flags, shape and name; a sparse array's indices; real and any imaginary numbers.
            needed = 3 + 2 * (flags & 0xFF == 5) + 1 + bool(flags & 0x800)
            if 4 <= flags & 0xFF <= 15 and sum(x in _PLAIN for x in parts[:needed]) < needed:
                raise ValueError("an array's numbers are missing, or of no known type")
        kinds.append(kind)
    return kinds


def _flattened(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if sp.issparse(value):
        yield name, _checked(value)
    elif type(value) is not np.ndarray or depth > MAX_STRUCT_DEPTH:
        yield name, None  # An object of one of MATLAB's classes.
    elif value.dtype.names:
        for number, record in enumerate(value.ravel("F"), 1):
            owner = name if value.size == 1 else f"{name}({number})"
            for field in value.dtype.names:
                yield from _flattened(f"{owner}.{field}", record[field], depth + 1)
    elif value.dtype == object and value.size:
        cells = [_checked(cell) for cell in value.ravel("F")]
        is_list = value.size == max(value.shape) and all(is_numeric(x) for x in cells)
        yield name, cells if is_list else None
    else:
        yield name, value


def _checked(value: Any) -> Any:
    """SciPy trusts a sparse matrix's indices, and crashes on wrong ones."""
    if sp.issparse(value) and value.format == "csc":
        value.check_format()
    return value
