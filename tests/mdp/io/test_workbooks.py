"""Workbooks as programs write them."""

import datetime
import warnings
import zipfile

import openpyxl
import pytest
import xlsxwriter

from mdp import FileError, load
from mdp.io.tables.cells import parse_label
from mdp.io.workbooks import open_workbook

HEADER = ["state", "action", "next_state", "probability", "reward", "terminated"]
ROW = ["a", "go", "a", 1, 30, False]


def by_openpyxl(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


def by_xlsxwriter(path, rows):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.xlsx"


@pytest.mark.parametrize("write", [by_openpyxl, by_xlsxwriter])
@pytest.mark.parametrize(
    ("rows", "address"),
    [
        ([HEADER, [*ROW[:4], "=50-20", False]], "E2"),
        ([HEADER, [*ROW[:5], "=1=1"]], "F2"),
        ([HEADER, ['="a"', *ROW[1:]]], "A2"),
        ([HEADER, ROW, ["=A2"] * 6], "A3"),
        ([[*HEADER[:5], '="terminated"'], ROW], "F1"),
        ([["discount", "=1/2"], HEADER, ROW], "B1"),
    ],
)
def test_a_formula_that_was_never_calculated_is_refused(write, rows, address, path):
    write(path, rows)
    with pytest.raises(FileError, match=f"formula in {address}. Open the workbook"):
        load(path, discount=0.5)


def test_a_formula_is_read_if_it_has_a_value_and_passed_over_if_it_is_not_needed(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["Made on", "=TODAY()"], [*HEADER, "check"], [*ROW, "=1"]]):
            sheet.write_row(number, 0, row)
        sheet.write_formula("E3", "=50-20", value=30)
        sheet.write_rich_string("B3", "g", book.add_format({"bold": True}), "o")
    with pytest.warns(UserWarning, match="formula in G3.*left out"):
        model = load(path, discount=0.5)
    assert (model.rewards.tolist(), model.action_labels) == ([[30]], ["go"])


def test_a_date_is_not_taken_for_a_number(path):
    by_openpyxl(path, [HEADER, [*ROW[:4], datetime.date(2024, 1, 3), False]])
    with pytest.raises(FileError, match=r"2024-01-03.* is a date"):
        load(path, discount=0.5)


def test_no_warning_filter_is_touched(path, monkeypatch):
    by_xlsxwriter(path, [HEADER, ["('\\d', 1)", "(1or 2)", "a", 1, 0, True]])
    with monkeypatch.context() as patch:
        patch.setattr(warnings, "catch_warnings", None)
        model = load(path, discount=0.5)
    assert (model.state_labels[0], model.action_labels[0]) == (("\\d", 1), "(1or 2)")
    assert parse_label(r"('a\\b\n\777', 'or')") == ("a\\b\n\\777", "or")


def test_styled_cells_far_to_the_right_are_not_part_of_a_row(path):
    with xlsxwriter.Workbook(path) as book:
        sheet, bold = book.add_worksheet("s"), book.add_format({"bold": True})
        sheet.write_row(0, 0, HEADER)
        sheet.write_row(1, 0, ROW)
        for number in range(2000):
            sheet.write_blank(number, 16383, None, bold)
    with open_workbook(path) as reader:
        assert [len(cells) for _, cells in reader.rows("s")] == [6, 6]
    assert load(path, discount=0.5).rewards.tolist() == [[30]]


def test_a_cell_that_is_merged_down_a_column_counts_in_each_of_its_rows(path):
    book = openpyxl.Workbook()
    for row in [
        [*HEADER, "measure:wear"],
        ["a", "go", "b", 0.5, 30, True, 4],
        [None, None, "c", None, 10],
        [None, "stay", "a", 1, 0],
    ]:
        book.active.append(row)
    for cells in "A2:A4", "B2:B3", "D2:D3", "F2:F3", "G2:G3":
        book.active.merge_cells(cells)
    book.save(path)
    model = load(path, discount=1)
    assert model.transitions("a", "go") == [("b", 0.5, 30, True), ("c", 0.5, 10, True)]
    assert model.transitions("a", "stay") == [("a", 1, 0, False)]
    assert model.measures["wear"][0].tolist() == [4, 0]

    model.to_frame().set_index(["state", "action"]).iloc[:, :4].to_excel(path)
    assert load(path, discount=1).transitions("a", "go") == model.transitions("a", "go")


def rewrite_part(path, name, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    assert old in parts[name]
    parts[name] = parts[name].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for part, data in parts.items():
            archive.writestr(part, data)


def test_a_formula_that_a_spreadsheet_calculated_as_zero_is_zero(path):
    by_xlsxwriter(path, [HEADER, [*ROW[:4], "=5-5", False]])
    rewrite_part(path, "xl/workbook.xml", b' fullCalcOnLoad="1"', b"")  # As Excel saves it.
    assert load(path, discount=0.5).rewards.tolist() == [[0]]


def test_decorations_that_openpyxl_does_not_support_give_no_warning(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        sheet.write_row(1, 0, ROW)
        sheet.conditional_format("E2:E9", {"type": "data_bar", "data_bar_2010": True})
        sheet.add_sparkline("H2", {"range": "D2:E2"})
    assert load(path, discount=0.5).rewards.tolist() == [[30]]


def test_settings_may_have_a_sheet_of_their_own(path):
    book = openpyxl.Workbook()
    for row in [HEADER, ROW, ["b", *ROW[1:]]]:
        book.active.append(row)
    sheet = book.create_sheet("Parameters")
    for row in [["Name", "Value"], ["Discount", 0.25], ["Start state", "b"]]:
        sheet.append(row)
    book.save(path)
    model = load(path)
    assert (model.discount, model.start.tolist()) == (0.25, [0, 1])


def test_cells_are_those_that_openpyxl_reads(path):
    rows = [["a", 1, -2, 0.1, 1e300], [" b ", None, datetime.datetime(2024, 1, 3), "007"]]
    by_openpyxl(path, rows)
    rewrite_part(path, "xl/worksheets/sheet1.xml", b'<c r="B1"', b"<c")
    expected = [list(row) for row in openpyxl.load_workbook(path).active.values]
    with open_workbook(path) as reader:
        found = [[None if x == "" else x for x in cells] for _, cells in reader.rows("Sheet")]
    assert repr(found) == repr([expected[0], expected[1][:4]])
