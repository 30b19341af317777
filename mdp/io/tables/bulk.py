"""Cutting a large, regular text into columns with whole-array operations.

It gives what `csv.reader` gives, a row at a time, for the same text. A text with anything unusual
in it is left to that reader, which also words the errors.
"""

import csv
import re
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mdp._utils.arrays import Array
from mdp.io.tables.numerals import Numerals

Cells = tuple[Array, Sequence[str]]  # Each row's code, and the distinct cells as first seen.

COMMENTS = ("# ", "```")
_NEWLINE, _QUOTE, _SPACE = b'\n" '
_SAMPLE = 2**14
_MOST_BYTES = 2**29  # Splitting takes some ten times the text's own memory.
_WIDEST = 64  # Cells of up to this many bytes are compared as numbers, eight bytes at a time.
_UNUSUAL = {" ": re.compile(rb"[\n ] "), "|": re.compile(rb'\n[|" ]*[-:][-:|" ]*\n')}


def split_columns(
    body: bytes, separator: str, width: int, wanted: list[int]
) -> tuple[Array, list[Cells]] | None:
    """Each row's line in `body`, from 0, and the wanted columns; or None if it is not regular."""
    body = body.replace(b"\r\n", b"\n") if b"\r" in body else body
    has_nul, body = b"\0" in body, b"".join([b"\n", body, b"\n", bytes(_WIDEST)])
    unusual = separator in _UNUSUAL and _UNUSUAL[separator].search(body)
    if unusual or b"\r" in body or has_nul or len(body) > _MOST_BYTES:
        return None
    data = np.frombuffer(body, np.uint8)
    marks = _marks(data, ord(separator), has_quotes=b'"' in body)
    if marks is None or np.diff(marks).max() > csv.field_size_limit():
        return None
    breaks = np.flatnonzero(data[marks] == _NEWLINE)
    lines, firsts, lasts = np.arange(breaks.size - 1), breaks[:-1], breaks[1:]

    def column(position: int) -> Cells:
        stops = marks[np.minimum(firsts + position + 1, lasts)]
        starts = np.minimum(marks[np.minimum(firsts + position, lasts)] + 1, stops)
        return _cells(body, data, starts, stops)

    kept = marks[lasts] > marks[firsts] + 1
    if any(start[0].encode() in body for start in COMMENTS):
        codes, cells = column(0)
        kept &= ~np.array([cell.startswith(COMMENTS) for cell in cells])[codes]
    lines, firsts, lasts = lines[kept], firsts[kept], lasts[kept]
    beyond = np.minimum(firsts + width, lasts)
    if not lines.size or (marks[lasts] - marks[beyond] > lasts - beyond).any():
        return None  # A row has more in it than the header has names.
    return lines, [column(position) for position in wanted]


def _marks(data: Array, separator: int, has_quotes: bool) -> Array | None:
    """Where cells end. Quotation marks must enclose whole cells, each on one line."""
    marked = data == separator
    marked |= data == _NEWLINE
    if not has_quotes:
        return np.flatnonzero(marked)
    marked |= data == _QUOTE
    marks = np.flatnonzero(marked)
    found = data[marks]
    is_quote = found == _QUOTE
    quotes, quoted = marks[is_quote], np.logical_xor.accumulate(is_quote)
    before, after = quotes[::2] - 1, quotes[1::2] + 1
    before -= (data[before] == _SPACE) & (data[before - 1] == separator)
    regular = np.isin(data[np.r_[before, after]], (separator, _NEWLINE, _QUOTE)).all()
    return marks[~(quoted | is_quote)] if regular and _NEWLINE not in found[quoted] else None


def _cells(body: bytes, data: Array, starts: Array, stops: Array) -> Cells:
    """The cells that lie between these places, without leading spaces or enclosing quotes."""
    import pandas as pd

    padded = np.flatnonzero((data[starts] == _SPACE) & (starts < stops))
    while padded.size:
        starts[padded] += 1
        padded = padded[(data[starts[padded]] == _SPACE) & (starts[padded] < stops[padded])]
    quoted = (data[starts] == _QUOTE) & (starts < stops)
    starts, stops = starts + quoted, stops - quoted
    short = _short_cells(data, starts, stops - starts)
    if short is None:
        slices = map(body.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        codes, distinct = pd.factorize(np.fromiter(slices, object, starts.size))
        short = codes, b"\n".join(distinct)
    codes, text = short
    if Numerals.fit(text):
        return codes, Numerals(text)
    return codes, text.decode().replace('""', '"').split("\n")


def _short_cells(data: Array, starts: Array, lengths: Array) -> tuple[Array, bytes] | None:
    """Each cell's code, and the distinct cells as lines, if a hash can tell them apart."""
    import pandas as pd

    if (size := int(lengths.max()) // 8 * 8 + 8) > _WIDEST:
        return None
    cells = sliding_window_view(data, size)[starts]
    cells *= np.tri(size, k=-1, dtype=np.uint8).take(lengths, 0)
    words, hashes = cells.view(np.uint64), np.zeros(starts.size, np.uint64)
    for word in words.T:
        hashes += word
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    # Sorting shows that all differ, as measured numbers do, far sooner than a hash table would.
    if np.diff(np.sort(hashes[:_SAMPLE])).all() and np.diff(np.sort(hashes)).all():
        codes = np.arange(starts.size)
    else:
        codes = pd.factorize(hashes)[0]
        cells = cells.take(np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)), 0)
        if size > 8 and not np.array_equal(cells.view(np.uint64).take(codes, 0), words):
            return None
    cells[:, -1] = _NEWLINE
    return codes, cells.tobytes().translate(None, b"\0")[:-1]
