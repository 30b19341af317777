"""Finding a table's header in delimited text, and collecting the rows under it into columns.

pandas parses a large, regular file. Any other is split a row at a time, which gives the same
result and can name the line of an error.
"""

import csv
import io
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.delimited import SplitError, split_line, split_lines, text_lines
from mdp.errors import FileError
from mdp.io.files import FilePath
from mdp.io.tables.cells import PADDING, decimal_marks
from mdp.io.tables.settings import find_settings
from mdp.io.tables.table import BLANK, MAX_ROWS, Column, FloatColumn, InputTable, NumberedRows
from mdp.models.column_roles import count_roles, find_columns, other_columns, role_of

MAX_TITLE_LINES = 100

_SEPARATORS = ",;\t| "
_COMMENTS = ("# ", "```")
_MAX_HEADER_LENGTH = 10_000
_BATCH_ROWS = 2**10
_MIN_PANDAS_BYTES = 2**20  # Below this, importing pandas takes longer than it saves.
_MAX_PANDAS_BYTES = 2**29  # It takes several times the text's own memory.
_SAMPLE_ROWS = 1_000
_LABEL_ROLES = ("state", "action", "next_state")
# What the two parsers treat differently: runs of spaces, and the rule of a Markdown table.
_IRREGULAR = {" ": re.compile(rb"[\n ] "), "|": re.compile(rb'\n[|" ]*[-:][-:|" ]*\n')}


@dataclass(frozen=True)
class Header:
    """The row that names a table's columns.

    Attributes:
        separator: Empty for a sheet of a workbook.
        titles: The rows above it, which may hold settings.
    """

    line: int
    names: list[str]
    separator: str
    titles: NumberedRows

    @property
    def roles(self) -> set[str | None]:
        return {role_of(name) for name in self.names}


def find_header(text: str) -> Header | None:
    """The line near the top that names the most known columns, with any separator."""
    top = re.split(r"\r\n?|\n", text[:1_000_000], maxsplit=MAX_TITLE_LINES)[:MAX_TITLE_LINES]
    best_score, best = 1.0, None
    for number, line in enumerate(top, start=1):
        for separator in _SEPARATORS:
            names = split_line(line[:_MAX_HEADER_LENGTH], separator)
            distinct = set(names) - {"", "#"}
            if separator == " " and not all(map(role_of, distinct)):
                continue  # Split at spaces, a sentence would pass for a header.
            # A header may be a comment, as `numpy.savetxt` writes it, but a comment loses a tie.
            if (score := count_roles(distinct) - 0.5 * line.startswith("#")) > best_score:
                best_score, best = score, Header(number, names, separator, [])
    if best is None:
        return None
    titles = [line.replace('"', "").split(best.separator) for line in top[: best.line - 1]]
    return replace(best, titles=list(enumerate(titles, start=1)))


def no_header_error(path: FilePath, roles: Sequence[str], more: str = "") -> FileError:
    return FileError(
        f"{path} is not a table: none of its first {MAX_TITLE_LINES} lines is a header, such as "
        f"{','.join(roles)}. {more}".rstrip()
    )


def text_table(text: str, header: Header, path: FilePath) -> InputTable:
    """The table under a header that `find_header` found in this text."""
    if max(text.count("\n"), text.count("\r")) - header.line > MAX_ROWS:
        raise FileError(f"{path} has over {MAX_ROWS:,} rows. Keep larger models as .npz.")
    text = _without_missing_values(text, header)
    lines = islice(text_lines(text), header.line - 1, None)
    rows = split_lines(lines, header.separator, first_line=header.line, strict=True)
    try:
        # Split again, strictly: a quoted name may be unclosed, or may span lines.
        _, names = next(rows)
        if header.separator == " " and names[0] == "#":
            del names[0]
        data = (row for row in rows if row[1] and not row[1][0].startswith(_COMMENTS))
        return build_table(replace(header, names=names), data, str(path), text)
    except SplitError as error:
        raise FileError(
            f"{path}, line {error.line}: the row cannot be split into cells ({error}). "
            "A quotation mark that is not closed at the end of its cell is the usual cause."
        ) from error


def _without_missing_values(text: str, header: Header) -> str:
    """Empty each bare NA in a file that quotes its text, as R does. Elsewhere NA is a label."""
    quoted_header = header.separator.join(f'"{name}"' for name in header.names)
    if "NA" not in text or quoted_header not in text:
        return text
    inside = rf"[^{re.escape(header.separator)}\r\n]"
    return re.sub(rf'("[^"]*")|(?<!{inside})NA(?!{inside})', lambda match: match[1] or '""', text)


def build_table(header: Header, rows: NumberedRows, path: str, text: str = "") -> InputTable:
    """The table with this header and these rows. `text` is the whole file, if it is text."""
    unit = "line" if header.separator else "row"
    names = [name.strip(PADDING) for name in header.names]
    while names and not names[-1]:
        names.pop()
    try:
        positions = find_columns(names)
        if len(positions) < 2:
            raise ValueError("the header cannot be read. Check its quotation marks.")
    except ValueError as error:
        raise FileError(f"{path}, {unit} {header.line}: {error}") from None
    header = replace(header, names=names)
    wanted = [*positions.values(), *other_columns(names, positions)]
    parsed = _parse_with_pandas(text, header, wanted)
    lines, columns = parsed or _parse_by_row(iter(rows), header, wanted, path)

    # A row is empty if its columns with a role are. A controller's start has only `next_node`.
    essential = columns[: len(positions)]
    if "next_state" not in positions:
        essential += [column for column in columns if column.name.casefold() == "next_node"]
    keep = np.any([column.filled for column in essential], axis=0)
    if not keep.all():
        lines, columns = lines[keep], [replace(c, codes=c.codes[keep]) for c in columns]
    return InputTable(
        columns=dict(zip(positions, columns, strict=False)),
        row_numbers=lines,
        header=names,
        path=path,
        unit=unit,
        separator=header.separator or ",",
        settings=find_settings(header.titles, f"{path}, {unit}"),
        extra_columns=columns[len(positions) :],
    )


def _parse_by_row(
    rows: Iterator[tuple[int, list[Any]]], header: Header, wanted: list[int], path: str
) -> tuple[Array, list[Column]]:
    """Each row's line number, and the columns at the `wanted` positions."""
    width, separator, pick = len(header.names), header.separator, itemgetter(*wanted)
    encoders: list[defaultdict[Any, int]] = [defaultdict() for _ in wanted]
    for encoder in encoders:
        encoder.default_factory = encoder.__len__  # A new cell gets the next code.
    lines, codes = array("q"), [array("q") for _ in wanted]
    while True:
        batch: list[Any] = []  # The wanted cells of a batch of rows, one row after another.
        for line, cells in islice(rows, _BATCH_ROWS):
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
            break
        for i, encoder in enumerate(encoders):
            codes[i].extend(map(encoder.__getitem__, batch[i :: len(wanted)]))
    return np.asarray(lines), [
        Column(header.names[position], np.asarray(codes[i]), _stripped(list(encoders[i])))
        for i, position in enumerate(wanted)
    ]


def _stripped(cells: list[Any]) -> list[Any]:
    return [(cell.strip(PADDING) or BLANK) if isinstance(cell, str) else cell for cell in cells]


def _parse_with_pandas(
    text: str, header: Header, wanted: list[int]
) -> tuple[Array, list[Column]] | None:
    """What `_parse_by_row` returns, or None unless the text is large and regular."""
    if not _MIN_PANDAS_BYTES <= len(text) <= _MAX_PANDAS_BYTES:
        return None
    if (body := _regular_body(text, header)) is None:
        return None
    import pandas as pd

    try:
        frame, numeric, mark = _read_frame(body, header, wanted)
    except ValueError:  # Such as a row that is longer than the header.
        return None
    n_lines = body.count(b"\n") + (not body.endswith(b"\n"))
    has_multiline_cell = len(frame) != n_lines
    if has_multiline_cell or (frame.iloc[:, len(header.names) :] != "").any(axis=None):
        return None
    lines = np.arange(n_lines) + header.line + 1
    if 0 not in numeric and any(start[0].encode() in body for start in _COMMENTS):
        codes, cells = pd.factorize(frame[0])
        is_data = ~np.array([cell.startswith(_COMMENTS) for cell in cells], bool)[codes]
        frame, lines = frame[is_data], lines[is_data]

    columns: list[Column] = []
    for position in wanted:
        # Only a numeric column has NaN, which then needs a code of its own.
        column = np.asarray(frame[position])
        codes, values = pd.factorize(column, use_na_sentinel=position not in numeric)
        name, cells = header.names[position], values.tolist()
        if position in numeric:
            for code in np.flatnonzero(np.isnan(values)):
                cells[code] = BLANK
            columns.append(FloatColumn(name, codes, cells, values, f"0{mark}5"))
        elif max(map(len, cells), default=0) > csv.field_size_limit():
            return None
        else:
            columns.append(Column(name, codes, _stripped(cells)))
    return lines, columns


def _read_frame(body: bytes, header: Header, wanted: list[int]) -> tuple[Any, list[int], str]:
    """The rows as a DataFrame; which of its columns are floats, and their decimal mark."""
    # pandas takes the number of columns from the first row, so an empty one of full width leads.
    # Spreadsheets may end every row with more separators than the header has names.
    separator = header.separator
    width = max(len(header.names), len(split_line(body[: body.find(b"\n")].decode(), separator)))
    body = b"".join([separator.join(['""'] * width).encode(), b"\n", body])
    sample = _read_csv(body, separator, dtype=object, nrows=_SAMPLE_ROWS)
    numeric, mark = _numeric_columns(sample, header, wanted)
    dtypes = dict.fromkeys(range(width), "object") | dict.fromkeys(numeric, "float64")
    empty = {position: [""] for position in numeric}
    try:
        frame = _read_csv(body, separator, dtype=dtypes, na_values=empty, decimal=mark)
    except ValueError:  # A column has text, such as 1/3, beyond its sample.
        frame, numeric = _read_csv(body, separator, dtype=object), []
    return frame.iloc[1:], numeric, mark


def _read_csv(body: bytes, separator: str, **options: Any) -> Any:
    """`pandas.read_csv` with a row for every line, and with "NA" or "null" as ordinary text."""
    import pandas as pd

    # Before 3.1, the default parser of floats can be wrong in the last digit.
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
        options["float_precision"] = "round_trip"
    return pd.read_csv(
        io.BytesIO(body),
        sep=separator,
        header=None,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,  # Otherwise a long row that starts a chunk may go unnoticed.
        **options,
    )


def _numeric_columns(sample: Any, header: Header, wanted: list[int]) -> tuple[list[int], str]:
    """The columns for pandas to parse as floats, and their decimal mark.

    They are those whose sample holds many distinct numbers that all show one decimal mark. A
    column with few distinct cells is as quick to read as text.
    """
    found: dict[str, list[int]] = {".": [], ",": []}
    for position in wanted:
        name, cells = header.names[position], set(sample[position]) - {""}
        is_label = role_of(name) in _LABEL_ROLES or name.casefold().endswith("node")
        if is_label or len(cells) < _SAMPLE_ROWS // 4:
            continue
        text = " ".join(cells)
        marks = [mark for mark in decimal_marks(text) if mark != header.separator]
        if len(marks) == 1 and not text.strip(f"0123456789+-eE {marks[0]}"):
            found[marks[0]].append(position)
    mark = "," if found[","] else "."
    return found[mark], mark


def _regular_body(text: str, header: Header) -> bytes | None:
    """The lines under the header, unless they hold what pandas would read in its own way."""
    data = text.encode()
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    if b"\r" in data or b"\0" in data:
        return None
    *above, body = data.split(b"\n", header.line)
    if len(above) < header.line or above[-1].count(b'"') % 2:
        return None
    irregular = _IRREGULAR.get(header.separator)
    if irregular and irregular.search(b"\n" + body + b"\n"):
        return None
    return body if b'"' not in body or _quotes_enclose_cells(body, header.separator) else None


def _quotes_enclose_cells(body: bytes, separator: str) -> bool:
    """Whether each pair of quotation marks encloses a whole cell. pandas accepts "a"b as ab."""
    data = np.frombuffer(b"".join([b"\n", body, b"\n"]), np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    if quotes.size % 2:
        return False
    before, after = data[quotes[::2] - 1], data[1:][quotes[1::2]]
    padded = np.flatnonzero(before == ord(" "))  # One space may follow a separator.
    if separator != " " and (data[quotes[2 * padded] - 2] != ord(separator)).any():
        return False
    before[padded] = ord(separator)
    boundaries = f'{separator}\n"'.encode()
    return not (before.tobytes() + after.tobytes()).translate(None, boundaries)
