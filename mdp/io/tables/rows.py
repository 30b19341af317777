"""Reading a table from rows of cells, wherever its header is and whatever separates them."""

import csv
import difflib
import io
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from mdp.errors import FileError, warn
from mdp.io.tables.bulk import COMMENTS, split_columns
from mdp.io.tables.cells import PADDING
from mdp.io.tables.numerals import Numerals
from mdp.io.tables.table import BLANK, Column, TypedTable
from mdp.models.column_roles import count_roles, find_columns, other_columns, role_of

MAX_ROWS = 10_000_000
MAX_TITLE_LINES = 100

NumberedRows = Iterable[tuple[int, list[Any]]]  # Each row's line number and its cells.

_SEPARATORS = ",;\t| "
_MAX_HEADER_LENGTH = 10_000
_BATCH = 2**10
_LEAST_BULK = 2**20
_SETTING = re.compile(
    r"[#\s,]*(?:(?P<discount>discount|gamma)|(?P<start>start|initial)|(?P<terminal>terminals?)"
    r"|(?P<time_limit>time[ _]limit))(?:[ _](?:factor|states?))?\s*[:=,][\s,:=]*",
    flags=re.IGNORECASE,
)
_SETTING_NAMES = ("discount", "start", "start state", "terminal", "terminal states", "time limit")


def text_table(text: str, path: str) -> TypedTable | None:
    """The table in a file's text, or None if no line near the top names columns."""
    top = re.split(r"\r\n?|\n", text[:1_000_000], maxsplit=MAX_TITLE_LINES)[:MAX_TITLE_LINES]
    best, header_line, separator = 1.0, 0, ""
    for number, line in enumerate(top, start=1):
        for candidate in _SEPARATORS:
            if (score := _header_score(line[:_MAX_HEADER_LENGTH], candidate)) > best:
                best, header_line, separator = score, number, candidate
    if not header_line:
        return None
    titles = [
        (number, line.replace('"', "").split(separator))
        for number, line in enumerate(top[: header_line - 1], start=1)
    ]
    data = text.encode()
    rows = _text_rows(data, path, separator, header_line)
    return headed_table(rows, titles, path, "line", separator, _body(data, header_line))


def _body(data: bytes, header_line: int) -> bytes | None:
    """What follows the header, if it is large enough to be worth splitting in bulk."""
    if len(data) < _LEAST_BULK or data.count(b"\n") > MAX_ROWS:
        return None
    ends = [0, *(end.end() for end in islice(re.finditer(rb"\r\n?|\n|$", data), header_line))]
    return None if data.count(b'"', ends[-2], ends[-1]) % 2 else data[ends[-1] :]


def _header_score(line: str, separator: str) -> float:
    """How many columns a line names. A comment, as in `numpy.savetxt`'s header, loses a tie."""
    cells = set(next(csv.reader([line], delimiter=separator), [])) - {"", "#"}
    if separator == " " and not all(map(role_of, cells)):
        return 0  # Split at spaces, a sentence would pass for a header.
    return count_roles(cells) - 0.5 * line.startswith("#")


def _text_rows(data: bytes, path: str, separator: str, first: int) -> NumberedRows:
    # Not StringIO, which takes four bytes a character.
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    reader = csv.reader(
        islice(lines, first - 1, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = first
    try:
        for cells in reader:
            if line == first and separator == " " and cells[0] == "#":
                del cells[0]
            is_rule = separator == "|" and not "".join(cells).strip("-: ")  # As in Markdown.
            if line == first or (cells and not is_rule and not cells[0].startswith(COMMENTS)):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise FileError(
            f"{path}, line {line}: the row cannot be split into cells ({error}). "
            "A quotation mark that is not closed at the end of its cell is the usual cause."
        ) from error


def headed_table(
    rows: NumberedRows,
    titles: NumberedRows,
    path: str,
    unit: str,
    separator: str,
    body: bytes | None = None,
) -> TypedTable:
    """The table whose header is the first of `rows`. `body` is the text of the others."""
    rows = iter(rows)
    line, header = next(rows, (1, []))
    names = [str(name).strip(PADDING) for name in header]
    while names and not names[-1]:
        names.pop()
    try:
        positions = find_columns(names)
        if len(positions) < 2:
            raise ValueError("the header cannot be read. Check its quotation marks.")
    except ValueError as error:
        raise FileError(f"{path}, {unit} {line}: {error}") from None
    wanted = [*positions.values(), *other_columns(names, positions)]
    if body and (split := split_columns(body, separator, len(names), wanted)):
        lines, found = split[0] + line + 1, split[1]
    else:
        lines, found = _collect(rows, wanted, len(names), path, separator)
    columns = [
        Column(names[position], codes, _cleaned(cells))
        for position, (codes, cells) in zip(wanted, found, strict=True)
    ]
    telling = columns[: len(positions)]
    if "next_state" not in positions:  # The row of a controller's start may have nothing else.
        telling += [column for column in columns if column.name.casefold() == "next_node"]
    if not (keep := np.any([column.filled for column in telling], axis=0)).all():
        lines, columns = lines[keep], [Column(c.name, c.codes[keep], c.cells) for c in columns]
    by_role, others = dict(zip(positions, columns, strict=False)), columns[len(positions) :]
    settings = find_settings(titles, f"{path}, {unit}")
    return TypedTable(by_role, lines, names, path, unit, separator or ",", settings, others)


def _collect(
    rows: Iterator[tuple[int, list[Any]]], wanted: list[int], width: int, path: str, separator: str
) -> tuple[Any, list[Any]]:
    """Line numbers, and each wanted column's codes and distinct cells, a batch at a time."""
    indexes: list[defaultdict[Any, int]] = [defaultdict() for _ in wanted]
    for index in indexes:
        index.default_factory = index.__len__  # A new cell gets the next code.
    lines, codes, pick = array("q"), [array("q") for _ in wanted], itemgetter(*wanted)
    while True:
        batch: list[Any] = []
        for line, cells in islice(rows, _BATCH):
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif len(cells) > width and separator and "".join(cells[width:]).strip(PADDING):
                raise FileError(
                    f"{path}, line {line}: the row has {len(cells)} cells and the header "
                    f'{width}. Put a cell that holds {separator!r} in quotes, as in "0,5".'
                )
            lines.append(line)
            batch += pick(cells)
        if not batch:
            columns = zip(map(np.asarray, codes), map(list, indexes), strict=True)
            return np.asarray(lines), list(columns)
        if len(lines) > MAX_ROWS:
            raise FileError(f"{path} has over {MAX_ROWS:,} rows. Keep larger models as .npz.")
        for i, index in enumerate(indexes):
            codes[i].extend(map(index.__getitem__, batch[i :: len(wanted)]))


def _cleaned(cells: Sequence[Any]) -> Sequence[Any]:
    if isinstance(cells, Numerals):
        return cells
    return [(cell.strip(PADDING) or BLANK) if isinstance(cell, str) else cell for cell in cells]


def is_setting(cells: Sequence[Any]) -> bool:
    """Whether a short row of cells begins as "discount: 0.9" does."""
    filled = [str(cell) for cell in cells[:50] if cell != ""]
    match = _SETTING.match(",".join(filled))
    return bool(match and (len(filled) < 3 or {":", "="} & {*match[0]}))


def find_settings(titles: NumberedRows, place: str) -> dict[str, tuple[int, str]]:
    """Lines above the header such as "discount: 0.9", with their line numbers."""
    settings: dict[str, tuple[int, str]] = {}
    for line, cells in titles:
        text = ",".join(str(cell) for cell in cells if str(cell).strip(PADDING))
        if (match := _SETTING.match(text)) and (value := text[match.end() :].strip(PADDING)):
            name = str(match.lastgroup)
            if name in settings:
                raise FileError(f"{place} {line}: {name} is given twice. Keep one of them.")
            settings[name] = line, value
        elif not match and (near := _near_setting(text)):
            warn(
                f"{place} {line}: {text!r} is read as a title, and ignored. Did you mean {near!r}?"
            )
    return settings


def _near_setting(title: str) -> str | None:
    """The setting that a line such as "strat: good" nearly names."""
    key, *value = re.split("[:=]", title.lstrip("# ").casefold(), maxsplit=1)
    near = difflib.get_close_matches(key.strip(), _SETTING_NAMES, 1, 0.75)
    return near[0] if near and value and role_of(key) != "state" else None
