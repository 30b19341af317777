"""Finding the table in a file of text or in a workbook."""

import warnings
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from mdp.columns import count_roles, role_of
from mdp.errors import FileError
from mdp.files.archive import FilePath, damaged, open_file
from mdp.files.text import MAX_TEXT_BYTES, read_text
from mdp.tables.rows import MAX_TITLE_LINES, NumberedRows, headed_table, text_table
from mdp.tables.table import TypedTable

MAX_SHEET_ROWS = 2**20
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pkl", ".json", ".gz", ".zip")


def is_archive(path: FilePath) -> bool:
    """Whether `path` is a saved archive: by its suffix, or as a zip that is not a workbook."""
    suffix = Path(path).suffix.lower()
    with open_file(path) as file:
        zipped = file.read(4) == b"PK\3\4"
    return suffix == ".npz" or (zipped and suffix not in _WORKBOOKS + _OTHER_FORMATS)


def table_or_text(path: FilePath, roles: Sequence[str]) -> TypedTable | str:
    """The table in a file, or its text if it has no header. `roles` pick a workbook's sheet."""
    if (suffix := Path(path).suffix.lower()) in _WORKBOOKS:
        return _workbook_table(path, roles)
    if suffix in _OTHER_FORMATS:
        raise FileError(f"{path}: {suffix} files are not read. Save the table as .csv or .xlsx.")
    text = read_text(path)
    table = text_table(text, str(path))
    if table is None and "\0" in text[:4096]:
        raise FileError(f"{path} is not text in a known encoding. Save it as UTF-8 or .xlsx.")
    return text if table is None else table


def no_header(path: FilePath, roles: Sequence[str], more: str = "") -> FileError:
    return FileError(
        f"{path} is not a table: none of its first {MAX_TITLE_LINES} lines is a header, such as "
        f"{','.join(roles)}. {more}".rstrip()
    )


def _workbook_table(path: FilePath, roles: Sequence[str]) -> TypedTable:
    """The table on the one sheet whose header has all of `roles`."""
    import openpyxl

    # openpyxl warns of styles and extensions that it drops, none of which are data.
    with open_file(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
            if unpacked > MAX_TEXT_BYTES:
                raise FileError(
                    f"{path} claims to unpack to {unpacked / 2**30:,.1f} GiB; "
                    f"the limit is {MAX_TEXT_BYTES / 2**30:g} GiB."
                )
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                sheet, titles = _choose_sheet(book.worksheets, path, roles)
                rows = islice(_sheet_rows(sheet, path), len(titles), None)
                return headed_table(rows, titles, f"{path}, sheet {sheet.title!r}", "row", "")
        except FileError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError) as error:
            raise damaged(path, f"it is not a whole xlsx workbook: {error}") from error
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise damaged(path, f"its contents are not a workbook's: {error}") from error


def _choose_sheet(
    sheets: Sequence[Any], path: FilePath, roles: Sequence[str]
) -> tuple[Any, list[tuple[int, list[Any]]]]:
    """The sheet that holds the table, and its rows above the header."""
    found = []
    for sheet in sheets:
        top = list(islice(_sheet_rows(sheet, path), MAX_TITLE_LINES))
        counts = [count_roles(set(cells)) for _, cells in top]
        if max(counts, default=0) > 1:
            header = counts.index(max(counts))
            found.append((sheet, top[:header], set(map(role_of, top[header][1]))))
    # A lone table with a column missing is kept, so that the error can name the column.
    found = [entry for entry in found if entry[2].issuperset(roles)] or found[:1]
    if not found:
        raise no_header(path, roles)
    if len(found) > 1:
        titles = " and ".join(repr(sheet.title) for sheet, _, _ in found)
        raise FileError(f"{path}: the sheets {titles} each hold a table. Keep one in the file.")
    return found[0][:2]


def _sheet_rows(sheet: Any, path: FilePath) -> NumberedRows:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    for number, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        if number > MAX_SHEET_ROWS:
            raise FileError(f"{path} claims more than the {MAX_SHEET_ROWS:,} rows of a sheet.")
        yield number, ["" if c is None else str(c) if isinstance(c, bool) else c for c in cells]
