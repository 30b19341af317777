"""Reading and writing xlsx workbooks with openpyxl, which is imported with this module.

`load_workbook` is not used. It gives a formula or its cached value but not both, so it cannot
tell an uncalculated formula from an empty cell; its streaming mode ignores merged cells; and it
warns of every decoration that it would drop on saving. So openpyxl reads the sheets' names, the
shared strings and the styles, and the cells are taken from each sheet's XML (ECMA-376, 18.3.1.4).
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, takewhile
from typing import Any, BinaryIO

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.stylesheet import Stylesheet
from openpyxl.utils.cell import column_index_from_string, get_column_letter
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import ARC_STYLE, MAX_ROW, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring, iterparse

from mdp.errors import FileError, ModelError, printable, warn
from mdp.io.files import (
    MAX_TEXT_BYTES,
    FilePath,
    WriteError,
    atomic_write,
    damaged,
    first_bytes,
    open_file,
    real_path,
)
from mdp.io.tables.cells import label_text
from mdp.io.tables.settings import is_setting
from mdp.io.tables.table import InputTable, NumberedRow, NumberedRows
from mdp.io.tables.text import MAX_TITLE_LINES, Header, build_table
from mdp.models.column_roles import count_roles

_WRITTEN_TITLE = "Table"
# A zip file, and the container of an encrypted workbook.
_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_MAX_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767
_VERTICAL_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):\1(\d{1,7})["']""")
_CHUNK_BYTES, _OVERLAP_BYTES = 2**22, 256
_ROW, _FORMULA, _VALUE, _INLINE, _RUN, _TEXT = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "f", "v", "is", "r", "t")
)
_SETTINGS_TITLE = re.compile(r"settings?|param(eter)?s?|config(uration)?", re.IGNORECASE)

_column_number = cache(column_index_from_string)


@dataclass(frozen=True)
class UncalculatedFormula:
    """A cell with a formula and no cached value, as programs other than spreadsheets write it."""

    row: int
    address: str

    def __str__(self) -> str:
        return f"<the formula in {self.address}>"

    def problem(self, location: object) -> str:
        return (
            f"{location}, row {self.row}: no spreadsheet has calculated the formula in "
            f"{self.address}. Open the workbook, recalculate and save it"
        )


class WorkbookReader:
    """An open workbook, whose rows are parsed as they are asked for.

    Attributes:
        sheets: The name in the zip file of each worksheet, by its title.
    """

    def __init__(self, file: BinaryIO, path: FilePath) -> None:
        self.path, self._reader = path, ExcelReader(file, read_only=True, keep_links=False)
        reader, archive = self._reader, self._reader.archive
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_TEXT_BYTES:
            raise FileError(
                f"{path} claims to unpack to {size / 2**30:,.1f} GiB; "
                f"the limit is {MAX_TEXT_BYTES / 2**30:g} GiB."
            )
        if b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
            raise FileError(f"{path} is in Strict Open XML. Save it as an ordinary Excel workbook.")
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        self.sheets: dict[str, str] = {
            sheet.name: link.target
            for sheet, link in reader.parser.find_sheets()
            if link.Type.endswith("/worksheet") and link.target in reader.valid_files
        }
        styles = Stylesheet()
        if ARC_STYLE in reader.valid_files:
            styles = Stylesheet.from_tree(fromstring(archive.read(ARC_STYLE)))
        self._date_styles, self._duration_styles = styles.date_formats, styles.timedelta_formats
        # XlsxWriter caches 0 for every formula, and sets this flag so that a spreadsheet corrects
        # it. openpyxl's own attribute cannot be used: it is also true if the flag is absent.
        options = fromstring(archive.read(reader.parser.workbook_part_name)).findall("{*}calcPr")
        self._zero_is_placeholder = any(x.get("fullCalcOnLoad") in ("1", "true") for x in options)

    def rows(self, title: str) -> Iterator[NumberedRow]:
        """The number and cells of each row that is not empty, up to its last value."""
        with self._reader.archive.open(self.sheets[title]) as file:
            number = 0
            for _, element in iterparse(file):
                if element.tag != _ROW:
                    continue
                # A row or a cell that has no address follows the one before it.
                number, column = int(float(element.get("r", number + 1))), 0
                if number > MAX_ROW:
                    raise ValueError(f"it claims more than the {MAX_ROW:,} rows of a sheet")
                cells: list[Any] = []
                for cell in element:
                    letters = cell.get("r", "").rstrip("0123456789")
                    column = _column_number(letters) if letters else column + 1
                    if (value := self._value(cell, number, column)) != "":
                        _set_cell(cells, column, value)
                element.clear()
                if cells:
                    yield number, cells

    def find_header(self, roles: Sequence[str]) -> tuple[str, Header] | None:
        """The title and header of the sheet that has these columns.

        Failing that, it is the first sheet with any header, so that an error can name the column
        that is missing.
        """
        headers = {}
        for title in self.sheets:
            top = list(takewhile(lambda row: row[0] <= MAX_TITLE_LINES, self.rows(title)))
            counts = [count_roles(set(cells)) for _, cells in top]
            if max(counts, default=0) > 1:
                best = counts.index(max(counts))
                headers[title] = Header(top[best][0], list(map(str, top[best][1])), "", top[:best])
        complete = [title for title, header in headers.items() if header.roles.issuperset(roles)]
        if len(complete) > 1:
            titles = " and ".join(map(repr, complete))
            raise FileError(
                f"{self.path}: the sheets {titles} each hold a table. Keep one in the file."
            )
        return next(((title, headers[title]) for title in complete or headers), None)

    def table(self, title: str, header: Header) -> InputTable:
        """The table under a header. A formula with no value is refused where it is needed."""
        rows = self.rows(title)
        *_, (_, names) = islice(rows, len(list(header.titles)) + 1)
        header = replace(header, titles=[*header.titles, *self.settings_rows(title)])
        location = f"{self.path}, sheet {title!r}"
        refuse_uncalculated(names, location)
        for _, cells in header.titles:
            if is_setting(cells):
                refuse_uncalculated(cells, location)
        table = build_table(header, self._fill_merged(title, rows), location)
        for column in table.columns.values():
            refuse_uncalculated(column.cells, location)
        for column in table.extra_columns:
            if formula := _first_uncalculated(column.cells):
                warn(printable(f"{formula.problem(location)}: its column is left out."))
        return table

    def settings_rows(self, table_title: str = "") -> list[NumberedRow]:
        """The rows of the sheets with a title such as "Settings", other than the table's own."""
        titles = [x for x in self.sheets if is_settings_sheet(x) and x != table_title]
        return [row for title in titles for row in islice(self.rows(title), MAX_TITLE_LINES)]

    def _value(self, cell: Any, row: int, column: int) -> Any:
        """The value in a cell's XML element, or "" if it has none."""
        kind, text = cell.get("t", "n"), cell.findtext(_VALUE)
        if cell.find(_FORMULA) is not None:
            is_missing = text is None or (not text and kind != "str")
            if is_missing or (self._zero_is_placeholder and text == "0" and kind == "n"):
                return UncalculatedFormula(row, f"{get_column_letter(column)}{row}")
        if kind == "inlineStr" and (inline := cell.find(_INLINE)) is not None:
            parts = (inline, *inline.findall(_RUN))
            return "".join([part.findtext(_TEXT, "") for part in parts])
        if not text:
            return ""
        if kind == "n":
            number = int(text) if text.lstrip("-").isdecimal() else float(text)
            if (style := int(cell.get("s") or 0)) not in self._date_styles:
                return number
            with suppress(OverflowError, ValueError):  # It may be beyond the range of dates.
                return from_excel(number, self._reader.wb.epoch, style in self._duration_styles)
            return "#VALUE!"
        if kind == "s":
            return self._reader.shared_strings[int(text)]
        if kind == "b":  # As a key of a dict, True would be the same cell as 1.
            return str(bool(int(text)))
        return from_ISO8601(text) if kind == "d" else text

    def _fill_merged(self, title: str, rows: NumberedRows) -> Iterator[NumberedRow]:
        """Repeat a cell that is merged down a column in each row that it spans."""
        merges = self._vertical_merges(title)
        spans: dict[int, tuple[int, Any]] = {}  # By column: the last row, and the value.
        for number, cells in rows:
            if spans:
                spans = {column: span for column, span in spans.items() if span[0] >= number}
                for column, (_, value) in spans.items():
                    _set_cell(cells, column, value)
            for column, last in merges.get(number, ()):
                if column <= len(cells):
                    spans[column] = last, cells[column - 1]
            yield number, cells

    def _vertical_merges(self, title: str) -> dict[int, set[tuple[int, int]]]:
        """The column and last row of each merged range, by its first row.

        The XML lists them after all the rows, and searching its bytes saves parsing it twice.
        """
        merges, text = defaultdict(set), b""
        with self._reader.archive.open(self.sheets[title]) as file:
            while chunk := file.read(_CHUNK_BYTES):
                text = text[-_OVERLAP_BYTES:] + chunk
                for letters, first, last in _VERTICAL_MERGE.findall(text):
                    merges[int(first)].add((column_index_from_string(letters.decode()), int(last)))
        return merges


@contextmanager
def open_workbook(path: FilePath) -> Iterator[WorkbookReader]:
    """Open a workbook for reading. Damage, whenever it is found, raises FileError."""
    with open_file(path) as file:
        try:
            yield WorkbookReader(file, path)
        except (FileError, ModelError, MemoryError, Warning):
            raise
        except Exception as error:  # zipfile, the XML parser and openpyxl raise many types.
            raise damaged(path, f"it is not a whole xlsx workbook: {error}") from error


def is_settings_sheet(title: str) -> bool:
    """Whether a sheet is for settings, such as the discount."""
    return bool(_SETTINGS_TITLE.fullmatch(title.strip()))


def refuse_uncalculated(cells: Sequence[Any], location: str) -> None:
    """Raise FileError if one of these cells is a formula with no value."""
    if formula := _first_uncalculated(cells):
        raise FileError(f"{formula.problem(location)}.")


def _first_uncalculated(cells: Sequence[Any]) -> UncalculatedFormula | None:
    return next((cell for cell in cells if isinstance(cell, UncalculatedFormula)), None)


def _set_cell(cells: list[Any], column: int, value: Any) -> None:
    """Set a cell of a row, which is extended as needed. Columns count from 1."""
    cells += [""] * (column - len(cells))
    cells[column - 1] = value


def write_workbook(frame: Any, path: FilePath) -> None:
    """Write a DataFrame as one sheet, with every digit of each number and no formulas."""
    if len(frame) >= MAX_ROW or frame.shape[1] > _MAX_COLUMNS:
        raise FileError(f"Cannot write {path}: no sheet holds {frame.shape} cells. Use .csv.")
    rows = [list(frame.columns), *frame.astype(object).where(frame.notna(), None).to_numpy()]
    if any(len(str(value)) > _MAX_CELL_LENGTH for row in rows for value in row):
        raise FileError(f"An xlsx cell holds {_MAX_CELL_LENGTH:,} characters at most. Use .csv.")
    with atomic_write(path) as file:
        check_no_other_sheets(path)
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet(_WRITTEN_TITLE)
        for row in rows:
            sheet.append([_written_cell(sheet, value) for value in row])
        book.save(file)


def check_no_other_sheets(path: FilePath) -> None:
    """Refuse to replace a workbook that has any sheet but the one that `write_workbook` writes.

    Adding a sheet is no safer: openpyxl drops shapes and the values of formulas when it saves.
    """
    if not real_path(path).is_file() or first_bytes(path, 4) not in _SIGNATURES:
        return
    try:
        with open_workbook(path) as book:
            titles = [sheet.name for sheet in book._reader.parser.sheets]
        lost = ", ".join(repr(title) for title in titles if title != _WRITTEN_TITLE)
    except FileError:
        lost = "which cannot be read"
    if lost:
        raise WriteError(
            printable(f"Cannot write {path}: its sheets ({lost}) would be lost. Give another name.")
        )


def _written_cell(sheet: Any, value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    cell = WriteOnlyCell(sheet, label_text(text) if ILLEGAL_CHARACTERS_RE.search(text) else text)
    # Left to infer the type, openpyxl makes "=..." a formula and rounds numbers to 16 digits.
    cell.data_type = "n" if isinstance(value, int | float) and math.isfinite(value) else "s"
    return cell
