"""The cells of an xlsx workbook, read from its XML.

openpyxl gives either a formula or its value, never both, fills in every column up to a row's last
styled cell, and warns of decoration that it drops. It is used here only for dates and addresses.
"""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, fromstring, iterparse

from openpyxl.styles.numbers import builtin_format_code, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string, get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601
from openpyxl.xml.constants import MAX_ROW

_YES = ("1", "true")
_MERGED_DOWN = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):\1(\d{1,7})["']""")
_CHUNK, _OVERLAP = 2**22, 256


@dataclass(frozen=True)
class Uncalculated:
    """A cell whose formula no spreadsheet has worked out."""

    row: int
    address: str

    def __str__(self) -> str:
        return f"<the formula in {self.address}>"

    def problem(self, place: object) -> str:
        return (
            f"{place}, row {self.row}: no spreadsheet has calculated the formula in "
            f"{self.address}. Open the workbook, recalculate and save it"
        )


class Workbook:
    """An open workbook. `sheets` gives the name of each worksheet's part, by its title."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        main = dict(self._links("").values())["officeDocument"]
        book, links = fromstring(archive.read(main)), self._links(main)
        self._space = book.tag.removesuffix("workbook")
        self.sheets: dict[str, str] = {}
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
            if link in links and links[link][0] == "worksheet":
                self.sheets[sheet.attrib["name"]] = links[link][1]
        parts = dict(links.values())
        self._texts = [*map(self._text, self._elements(parts.get("sharedStrings"), "si"))]
        self._dates = self._date_styles(parts.get("styles"))
        options = {k: v for each in book if each.tag.endswith("Pr") for k, v in each.items()}
        self._epoch = MAC_EPOCH if options.get("date1904") in _YES else WINDOWS_EPOCH
        # XlsxWriter gives each formula the value 0, and asks the spreadsheet to put that right.
        self._zeros_stand_in = options.get("fullCalcOnLoad") in _YES

    def rows(self, title: str) -> Iterator[tuple[int, list[Any]]]:
        """The number and the cells of each row that holds something, up to the last that does."""
        number = 0
        for row in self._elements(self.sheets[title], "row"):
            number, column = int(float(row.get("r", number + 1))), 0
            if number > MAX_ROW:
                raise ValueError(f"it claims more than the {MAX_ROW:,} rows of a sheet")
            cells: list[Any] = []
            for cell in row.findall(f"{self._space}c"):
                letters = cell.get("r", "").rstrip("0123456789")
                column = column_index_from_string(letters) if letters else column + 1
                if (value := self._value(cell, number, column)) != "":
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = value
            if cells:
                yield number, cells

    def unmerged(
        self, title: str, rows: Iterable[tuple[int, list[Any]]]
    ) -> Iterator[tuple[int, list[Any]]]:
        """These rows, with a cell that is merged down a column repeated in each that it spans."""
        merges = self._merges(title)
        spanning: dict[int, tuple[int, Any]] = {}
        for number, cells in rows:
            if spanning:
                spanning = {at: span for at, span in spanning.items() if span[0] >= number}
                for column, (_, value) in spanning.items():
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = value
            for column, last in merges.get(number, ()):
                if column <= len(cells):
                    spanning[column] = last, cells[column - 1]
            yield number, cells

    def _merges(self, title: str) -> dict[int, set[tuple[int, int]]]:
        """Each one's column and last row, by its first. The XML lists them after all the rows."""
        merges, text = defaultdict(set), b""
        with self._archive.open(self.sheets[title]) as file:
            while chunk := file.read(_CHUNK):
                text = text[-_OVERLAP:] + chunk
                for letters, first, last in _MERGED_DOWN.findall(text):
                    merges[int(first)].add((column_index_from_string(letters.decode()), int(last)))
        return merges

    def _value(self, cell: Element, row: int, column: int) -> Any:
        kind, text = cell.get("t", "n"), cell.findtext(f"{self._space}v")
        if cell.find(f"{self._space}f") is not None:
            missing = text is None or (not text and kind != "str")
            if missing or (self._zeros_stand_in and text == "0" and kind == "n"):
                return Uncalculated(row, f"{get_column_letter(column)}{row}")
        if kind == "inlineStr":
            return "".join(map(self._text, cell.findall(f"{self._space}is")))
        if not text:
            return ""
        match kind:
            case "n":
                return self._number(text, cell.get("s", "0"))
            case "s":
                return self._texts[int(text)]
            case "b":
                return str(text in _YES)
            case "d":
                return from_ISO8601(text)
        return text

    def _number(self, text: str, style: str) -> Any:
        number = int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
        if style not in self._dates:
            return number
        try:
            return from_excel(number, self._epoch, timedelta=self._dates[style])
        except (OverflowError, ValueError):
            return "#VALUE!"

    def _text(self, item: Element) -> str:
        """Plain or formatted text, without any phonetic guide."""
        runs = [item, *item.findall(f"{self._space}r")]
        return "".join(run.findtext(f"{self._space}t", "") for run in runs).replace("x005F_", "")

    def _date_styles(self, part: str | None) -> dict[str, bool]:
        """The styles that show a number as a time, and for each whether it is a duration."""
        if part is None:
            return {}
        styles = fromstring(self._archive.read(part))
        own = {x.get("numFmtId"): x.get("formatCode") for x in styles.iterfind("{*}numFmts/*")}
        keys = [style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf")]
        codes = enumerate(own.get(key) or builtin_format_code(int(key)) for key in keys)
        return {str(n): is_timedelta_format(code) for n, code in codes if is_date_format(code)}

    def _elements(self, part: str | None, name: str) -> Iterator[Element]:
        if part is None:
            return
        with self._archive.open(part) as file:
            for _, element in iterparse(file):
                if element.tag == self._space + name:
                    yield element
                    element.clear()

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the name of each part that `part` links to and that exists, by its id."""
        folder, name = posixpath.split(part)
        links, present = {}, set(self._archive.namelist())
        for link in fromstring(self._archive.read(posixpath.join(folder, "_rels", f"{name}.rels"))):
            target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
            if target in present:
                links[link.attrib["Id"]] = posixpath.basename(link.attrib["Type"]), target
        return links
