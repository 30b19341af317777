"""The numbered lines of a model checker's file, compressed or not, and the numbers in them."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from mdp._utils.arrays import Array
from mdp.errors import FileError, printable, warn
from mdp.io.archive import FilePath, damaged, open_file
from mdp.io.text import MAX_TEXT_BYTES, decoded, read_text

COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
MAX_EXPANSION = 400
MAX_LINES = 100_000_000
MAX_LINE_LENGTH = 2**24

_ALWAYS_UNPACKED = 2**24
_PIECE = 2**20
_FRACTION = re.compile(r"([-+]?\d{1,4000})/0*([1-9]\d{0,4000})")
_FORMULA = re.compile(r"(?=.*[A-Za-z])[-+*/^().\w ]+")


@dataclass(frozen=True)
class Source:
    """Text whose lines end in a line feed, and the number of its first line in its file."""

    path: FilePath
    text: str
    first: int = 1

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number."""
        return enumerate(chain.from_iterable(self._pieces()), self.first)

    def words(self) -> Iterator[tuple[int, list[str]]]:
        """The words of each line that is neither empty nor a comment."""
        for number, line in self.lines():
            if (words := line.split()) and words[0][0] != "#":
                yield number, words

    def error(self, line: Any, problem: str) -> FileError:
        """The error for a fault in a line, or in the whole file if `line` is None."""
        return FileError(f"{self.path}{'' if line is None else f', line {line}'}: {problem}")

    def require(self, valid: Array, lines: Array, problem: str, shown: Array) -> None:
        """Refuse the first entry that is not valid. Its value in `shown` goes in `problem`."""
        if not valid.all():
            bad = valid.argmin()
            raise self.error(lines[bad], problem.format(shown[bad]))

    def misread(self, line: int, words: list[str], form: str, cause: object = None) -> FileError:
        """The error for a line that does not have the `form` expected."""
        if isinstance(cause, NotANumberError):
            return self.error(line, str(cause))
        return self.error(line, f"expected `{form}`, not {' '.join(words[:20])!r:.80}.")

    def _pieces(self) -> Iterator[list[str]]:
        start = 0
        while start < len(self.text):
            stop = self.text.find("\n", start + _PIECE)
            stop = len(self.text) if stop < 0 else stop
            if stop - start > _PIECE + MAX_LINE_LENGTH:
                line = self.first + self.text.count("\n", 0, stop)
                raise self.error(line, f"the limit is {MAX_LINE_LENGTH:,} characters a line.")
            yield self.text[start:stop].split("\n")
            start = stop + 1


class NotANumberError(ValueError):
    """Text stands where a number should. The message says what it is."""


def number(text: str) -> float:
    """A decimal, or a fraction such as 2/5."""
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


def plain_name(path: FilePath) -> Path:
    """`path` without the suffix of its compression."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def read_source(path: FilePath) -> Source:
    """Read a file, which may be empty."""
    with open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        if opener := COMPRESSED.get(Path(path).suffix.lower()):
            return as_source(path, decoded(_unpacked(opener(file), path, size), path))
        return as_source(path, decoded(file.read(), path) if size < _PIECE else read_text(path))


def as_source(path: FilePath, text: str) -> Source:
    """The source of a text that has been read, whatever ends its lines."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise FileError(f"{path} has over {MAX_LINES:,} lines. Keep larger models as .npz.")
    return Source(path, text)


def warn_about(path: FilePath, message: str) -> None:
    """Tell the user how a file was read."""
    warn(printable(f"{path}: {message}"))


def _unpacked(stream: Any, path: FilePath, size: int) -> bytes:
    limit = min(max(MAX_EXPANSION * size, _ALWAYS_UNPACKED), MAX_TEXT_BYTES)
    try:
        with stream:
            unpacked = 0
            while piece := stream.read(_PIECE):  # Counted first, so that a refusal costs no memory.
                if (unpacked := unpacked + len(piece)) > limit:
                    raise FileError(
                        f"{path} unpacks to over {limit:,} bytes. The limit is {MAX_EXPANSION} "
                        f"times a file's size, and {MAX_TEXT_BYTES / 2**30:g} GiB."
                    )
            stream.seek(0)
            return bytes(stream.read())
    except (OSError, EOFError, zlib.error, lzma.LZMAError, MemoryError) as error:
        raise damaged(path, f"it cannot be unpacked: {error}") from error
