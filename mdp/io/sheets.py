"""Finding the table in a file of text or in a workbook."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdp.errors import FileError, printable, warn
from mdp.io.archive import FilePath, damaged, open_file
from mdp.io.tables.rows import MAX_TITLE_LINES, headed_table, text_table
from mdp.io.tables.table import TypedTable
from mdp.io.text import MAX_TEXT_BYTES, read_text
from mdp.models.column_roles import count_roles, role_of

if TYPE_CHECKING:
    from mdp.io.workbooks import Workbook

MAX_SHEET_ROWS = 2**20
_WORKBOOKS = (".xlsx", ".xlsm")
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pkl", ".json", ".gz", ".zip")


def is_archive(path: FilePath) -> bool:
    """Whether `path` is a saved archive: by its suffix, or as a zip that is not a workbook."""
    suffix = Path(path).suffix.lower()
    with open_file(path) as file:
        zipped = file.read(4) == b"PK\3\4"
    return suffix == ".npz" or (zipped and suffix not in _WORKBOOKS + OTHER_FORMATS)


def table_or_text(path: FilePath, roles: Sequence[str]) -> TypedTable | str:
    """The table in a file, or its text if it has no header. `roles` pick a workbook's sheet."""
    if is_workbook(path):
        return _workbook_table(path, roles)
    if (suffix := Path(path).suffix.lower()) in OTHER_FORMATS:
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


def is_workbook(path: FilePath) -> bool:
    """Whether `path` has a workbook's suffix."""
    return Path(path).suffix.lower() in _WORKBOOKS


@contextmanager
def open_workbook(path: FilePath) -> Iterator["Workbook"]:
    """The workbook, whose sheets are read as they are asked for. Damage raises FileError."""
    from mdp.io.workbooks import Workbook

    with open_file(path) as file:
        try:
            archive = zipfile.ZipFile(file)
            unpacked = sum(entry.file_size for entry in archive.infolist())
            if unpacked > MAX_TEXT_BYTES:
                raise FileError(
                    f"{path} claims to unpack to {unpacked / 2**30:,.1f} GiB; "
                    f"the limit is {MAX_TEXT_BYTES / 2**30:g} GiB."
                )
            yield Workbook(archive)
        except FileError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError) as error:
            raise damaged(path, f"it is not a whole xlsx workbook: {error}") from error
        except (LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
            raise damaged(path, f"its contents are not a workbook's: {error}") from error


def _workbook_table(path: FilePath, roles: Sequence[str]) -> TypedTable:
    """The table on the one sheet whose header has all of `roles`."""
    with open_workbook(path) as book:
        title, top = _choose_sheet(book, path, roles)
        rows = chain(top[-1:], book.unmerged(title, islice(book.rows(title), len(top), None)))
        table = headed_table(rows, top[:-1], f"{path}, sheet {title!r}", "row", "")
    _check_formulas(table, top)
    return table


def _choose_sheet(
    book: "Workbook", path: FilePath, roles: Sequence[str]
) -> tuple[str, list[tuple[int, list[Any]]]]:
    """The sheet that holds the table, and its rows down to the header."""
    found = []
    for title in book.sheets:
        top = list(takewhile(lambda row: row[0] <= MAX_TITLE_LINES, book.rows(title)))
        counts = [count_roles(set(cells)) for _, cells in top]
        if max(counts, default=0) > 1:
            header = counts.index(max(counts))
            found.append((title, top[: header + 1], set(map(role_of, top[header][1]))))
    # A lone table with a column missing is kept, so that the error can name the column.
    found = [entry for entry in found if entry[2].issuperset(roles)] or found[:1]
    if not found:
        raise no_header(path, roles)
    if len(found) > 1:
        titles = " and ".join(repr(title) for title, _, _ in found)
        raise FileError(f"{path}: the sheets {titles} each hold a table. Keep one in the file.")
    return found[0][:2]


def _check_formulas(table: TypedTable, top: list[tuple[int, list[Any]]]) -> None:
    """Refuse a formula with no value where it is needed, and warn of one in another column."""
    from mdp.io.workbooks import Uncalculated

    lines = {top[-1][0], *(line for line, _ in table.settings.values())}
    needed: list[Sequence[Any]] = [cells for line, cells in top if line in lines]
    needed += [column.cells for column in table.columns.values()]
    for cells in (*needed, *(column.cells for column in table.others)):
        if formula := next((cell for cell in cells if isinstance(cell, Uncalculated)), None):
            problem = formula.problem(table.path)
            if any(cells is each for each in needed):
                raise FileError(f"{problem}.")
            warn(printable(f"{problem}: its column is left out."))
