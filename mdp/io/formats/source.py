"""The text of a line-based model file, which may be compressed, with errors that name a line."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mdp._utils.arrays import Array
from mdp._utils.delimited import text_lines
from mdp.errors import FileError
from mdp.io.files import MAX_TEXT_BYTES, FilePath, damaged, decode, open_file, read_text

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
MAX_COMPRESSION_RATIO = 400
MAX_LINES = 100_000_000

_ALWAYS_ALLOWED_BYTES = 2**24
_CHUNK = 2**20
_FRACTION = re.compile(r"([-+]?\d{1,4000})/0*([1-9]\d{0,4000})")
_FORMULA = re.compile(r"(?=.*[A-Za-z])[-+*/^().\w ]+")


@dataclass(frozen=True)
class SourceText:
    """A file, or a section of one that starts at `first_line`. Lines end in a line feed."""

    path: FilePath
    text: str
    first_line: int = 1

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(text_lines(self.text), self.first_line)

    def words(self) -> Iterator[tuple[int, list[str]]]:
        """The words of each line that is neither empty nor a comment."""
        for number, line in self.lines():
            if (words := line.split()) and words[0][0] != "#":
                yield number, words

    def line_at(self, offset: int) -> int:
        """The number of the line that holds a position in the text."""
        return self.first_line + self.text.count("\n", 0, offset)

    def locate(self, line: Any) -> str:
        """How a message names a line, or the whole file if `line` is None."""
        return f"{self.path}{'' if line is None else f', line {line}'}"

    def error(self, line: Any, problem: str) -> FileError:
        return FileError(f"{self.locate(line)}: {problem}")

    def require(self, valid: Array, lines: Array, problem: str, shown: Array) -> None:
        """Refuse the first entry that is not valid. Its value in `shown` goes in `problem`."""
        if not valid.all():
            bad = valid.argmin()
            raise self.error(lines[bad], problem.format(shown[bad]))

    def syntax_error(
        self, line: int, words: list[str], expected: str, cause: object = None
    ) -> FileError:
        """The error for a line that does not have the `expected` form."""
        if isinstance(cause, NotANumberError):
            return self.error(line, str(cause))
        return self.error(line, f"expected `{expected}`, not {' '.join(words[:20])!r:.80}.")


class NotANumberError(ValueError):
    """A word is not a number. The message says what it appears to be."""


def parse_real(text: str) -> float:
    """Parse a decimal, or a fraction such as 2/5."""
    try:
        return float(text)
    except ValueError:
        text = text.strip()
    if fraction := _FRACTION.fullmatch(text):
        with suppress(OverflowError):
            return int(fraction[1]) / int(fraction[2])
    if text.startswith("["):
        raise NotANumberError("it gives an interval, and Bellmark reads only single numbers.")
    if _FORMULA.fullmatch(text[:200]):
        raise NotANumberError(
            f"{text!r:.80} is not a number. If it has parameters, set them and export again."
        )
    raise NotANumberError(f"{text!r:.80} is not a number such as 0.25 or 1/4.")


def uncompressed_name(path: FilePath) -> Path:
    """`path` without the suffix of its compression."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path


def read_source(path: FilePath) -> SourceText:
    """Read a file, decompressing it if its suffix says so. It may be empty."""
    with open_file(path) as file:
        if opener := _DECOMPRESSORS.get(Path(path).suffix.lower()):
            data = _decompress(opener(file), path, os.fstat(file.fileno()).st_size)
            return as_source(path, decode(data, path))
    return as_source(path, read_text(path, allow_empty=True))


def as_source(path: FilePath, text: str) -> SourceText:
    """Wrap text that has already been read, converting its line endings."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise FileError(f"{path} has over {MAX_LINES:,} lines. Keep larger models as .npz.")
    return SourceText(path, text)


def _decompress(stream: Any, path: FilePath, size: int) -> bytes:
    limit = min(max(MAX_COMPRESSION_RATIO * size, _ALWAYS_ALLOWED_BYTES), MAX_TEXT_BYTES)
    try:
        with stream:
            unpacked = 0
            while chunk := stream.read(_CHUNK):  # Counted first, so a refusal needs no memory.
                if (unpacked := unpacked + len(chunk)) > limit:
                    raise FileError(
                        f"{path} unpacks to over {limit:,} bytes. The limit is "
                        f"{MAX_COMPRESSION_RATIO} times a file's size, and "
                        f"{MAX_TEXT_BYTES / 2**30:g} GiB."
                    )
            stream.seek(0)
            return _untar(stream.read(), path)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, MemoryError) as error:
        raise damaged(path, f"it cannot be unpacked: {error}") from error


def _untar(data: bytes, path: FilePath) -> bytes:
    """The one file in a tar archive, which is what Storm compresses. Other data is unchanged."""
    if not data.startswith((b"ustar\0", b"ustar  \0"), 257):
        return data
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        files = [member for member in archive if member.isfile()]
    if len(files) != 1:
        raise FileError(f"{path} is a tar archive of {len(files):,} files. Unpack it first.")
    return data[files[0].offset_data : files[0].offset_data + files[0].size]
