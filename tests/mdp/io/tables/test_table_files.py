"""Transition tables as people type and save them."""

import datetime
import random
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from mdp.builders.gridworld import gridworld
from mdp.errors import FileError
from mdp.io import files, workbooks
from mdp.io.loading import load
from mdp.io.tables.cells import decimal_marks, parse_number
from mdp.models.model import MDP

HEADER = "state,action,next_state,probability,reward\n"
CLEAN = HEADER + "früh,go,früh,0.75,1500.5\nfrüh,go,NA,0.25,4\nNA,None,früh,1,-1.5\n"
EXPECTED = MDP.from_arrays(
    [[[0, 1], [0, 0]], [[0, 0], [0.25, 0.75]]],
    [[[0, -1.5], [0, 0]], [[0, 0], [4, 1500.5]]],
    layout="state_first",
    discount=0.9,
    available=[[True, False], [False, True]],
    state_labels=["NA", "früh"],
    action_labels=["None", "go"],
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(contents, *, encoding="utf-8", name="t.csv", discount=0.9):
        (tmp_path / name).write_bytes(contents.encode(encoding))
        return load(tmp_path / name, discount=discount)

    return read


def workbook(path, **pages):
    book = openpyxl.Workbook()
    for title, rows in pages.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1500", "1.500"),
    "thousands spaces": GERMAN.replace("1500", "1\xa0500"),
    "thousands commas": CLEAN.replace("1500.5", '"$1,500.50"'),
    "fractions and percent": CLEAN.replace("0.75", "3/4").replace("0.25", "25 %"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "accounting": CLEAN.replace("-1.5", "(1.5)"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": 'sep=;\n"A robot: each state, action and reward\n\n' + GERMAN,
    "empty rows": CLEAN.replace("\n", ",\n\n,,,,\n  \n"),
    "comments": "# state, action, to, p, r\n" + CLEAN + "# the end\n",
    "markdown": CLEAN.replace(",", " | ").replace("\n", "\n---|:--|---|---|--:\n", 1),
    "fenced": f"```csv\n{CLEAN}```\n",
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "reversed": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "words": CLEAN.replace(HEADER, "From,ACTION,Next State,Prob.,Reward (€)\n"),
    "ids": CLEAN.replace(HEADER, "idstatefrom,idaction,idstateto,probability,reward\n"),
    "textbook": CLEAN.replace(HEADER, "s,a,s',\"p(s'|s,a)\",r\n"),
    "costs": "s,a,to,p,cost\nfrüh,go,früh,.75,-1500.5\nfrüh,go,NA,.25,-4\nNA,None,früh,1,1.5",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_way_of_typing_gives_the_clean_result(read, variant):
    assert read(VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_excels_encodings(read, encoding):
    assert read(GERMAN, encoding=encoding, name="T.TXT") == EXPECTED


@pytest.mark.parametrize(
    "label", ["\u03b1", "→", "€5", "s₁", "Daë Dânâ", "高", "007", "1.10", "nan"]
)
def test_labels_stay_as_typed(read, label):
    assert read(f"{HEADER}{label},go,{label},1,0").state_labels == [label]


def test_numbers_and_tuples_are_labels_of_their_own_type(read):
    model = read(HEADER + '10,"(0,1)",9,1,0\n9,"(0, 1)",10.0,1,0')
    assert repr((model.state_labels, model.action_labels)) == "([9, 10], [(0, 1)])"


def test_a_state_number_is_only_a_label(read):
    assert read(f"{HEADER}0,0,{10**15},1,0\n{10**15},0,0,1,0").state_labels == [0, 10**15]


REFUSED = [
    ("a,go,a,1,x", "line 2: 'x' in column 'reward' is not a number"),
    ("a,go,a,1,inf", "line 2: 'inf' .* not a finite number"),
    ("a,go,a,1/0,1", "line 2: '1/0' .* not a number"),
    ("a,go,a,1,", "line 2: .* 'reward' is empty"),
    ("a,go,a,1,1\na,st", "line 3: .* is empty"),
    ("a,go,a,1,1\n,stay,a,1,1", "line 3: .* 'state' is empty"),
    ("a,go,a,1.5,1\na,go,a,-0.5,2", "line 3: '-0.5' .* negative"),
    ("a,go,a,1,2,5", "line 2: the row has 6 cells and the header 5"),
    ('a,go,a,1,"1,234"', "line 2: '1,234' .* could be 1.234 or 1234"),
    ('a,go,a,1,1\na,"stay,a,1,1\na,b,a,1,1', "line 3: .* quotation mark"),
    ('\n"x\ny",go,"x\ny",1,1\n\nb,go,b,1,?', "line 7: '\\?'"),
    ("high,go,hihg,1,1", "line 2: the next state 'hihg' has no rows.* Did you mean 'high'"),
    (f"0,go,{10**18},1,1", f"line 2: the next state {10**18} has no rows"),
    ("a,go,a,0.3,1\na,go,a,0.3,2\na,go,a,0.3,3", "lines 2, 3, 4: .*'a', action 'go' sum to 0.9,"),
    ("a,go,a,0.6,1\na,go,a,0.6,2", "sum to 1.2,"),
    ("a,go,a,0.99,1", "sum to 0.99,"),
    ("a,go,a,0.333,1\na,go,a,0.66,2", "sum to 0.993,"),
    ("a,go,a,1,1\nb,go,a,1,1\na,go,a,1,1", "duplicate: line 4 repeats"),
    ("a,go,a,0.99,1\na,go,a,0.01,2\na,go,a,0.01,2", "duplicate: line 4 repeats"),
    ("a,go,a,75,1\na,go,a,25,2", "percentages"),
    ("a,go,a,1,1\nSource: a book", "line 3: 'Source: a book' .* alone on its row"),
    ("a,go,a,1,1\na", "line 3: .* 'action' is empty"),
    ("", "no rows of data"),
]


@pytest.mark.parametrize(("rows", "cause"), REFUSED)
def test_a_bad_row_is_refused_with_its_line(read, rows, cause):
    with pytest.raises(FileError, match=f"t.csv.*{cause}"):
        read(HEADER + rows)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("s,a,to,p,prob,r\na,go,a,1,1,1", "'p' and 'prob' could both be"),
        ("s,a,to,probabilty,r\na,go,a,1,1", "Did you mean 'probability'"),
        ("s,a,to,p,r,terminted\na,go,a,1,1,1", "Did you mean 'terminated'"),
        ("s,a,to,p,r,done\na,go,a,1,1,maybe", "line 2: 'maybe' .* neither true nor false"),
        ("from,to,p,rewrad\na,a,1,1", "no reward column among .*'rewrad'"),
        ("s,acton,to,p,r\na,go,a,1,1", "no action column among .*'acton'"),
        ("s,a,to,p,rewrad\na,go,a,1,1", "no reward column among .*'rewrad'"),
        ("s;a;to;p;r\na;go;a;1;1.234", "could be 1.234 or 1234"),
        ("s;a;to;p;r\na;x;a;1,0;1.234\na;y;a;1.0;2", "could be 1.234 or 1234"),
        ("0,0,1,1,5\n1,0,0,1,2", "none of its first 100 lines is a header"),
        ("S..\n.?G", "Nor is it a map: .*row 1, column 1"),
        ("start: c\n" + HEADER + "a,go,a,1,1", "line 1: there is no state 'c'"),
        ("start: a\nstart: a\n" + HEADER, "line 2: start is given twice"),
        ("s,a,to,p,r,start\na,x,a,1,1,1\na,y,a,1,1,0", "line 3: '0' .* contradicts line 2"),
        (" \n", "is empty"),
        ("\0\1\2", "not text"),
    ],
)
def test_an_ambiguous_or_foreign_file_is_refused_by_cause(read, contents, cause):
    with pytest.raises(FileError, match=cause):
        read(contents)


@pytest.mark.parametrize(
    ("row", "reward"),
    [
        ("a,go,a,1,1.234", 1.234),
        ("a;go;a;1,0;1.234", 1234),
        ("a;go;a;1,0;1,234", 1.234),
        ("a;go;a;1.0;1,234", 1234),
        ("a;go;a;1.0;1.234", 1.234),
        ("a;go;a;1,000;0,234", 0.234),
        ("a;go;a;1;1,234E+03", 1234),
        ("a;go;a;1;1.234.567", 1234567),
    ],
)
def test_the_tables_other_numbers_decide_between_decimals_and_thousands(read, row, reward):
    header = HEADER.replace(",", row[1])
    assert read(header + row).rewards[0, 0] == reward


def test_formatted_numbers_read_back_and_never_suggest_the_other_mark():
    rng = random.Random(0)
    for _ in range(2000):
        digits = rng.randrange(6)
        number = round(rng.uniform(-1, 1) * 10 ** rng.randrange(8), digits)
        english = format(number, rng.choice([f",.{digits}f", f".{digits}f", ".13e"]))
        for mark, typed in ((".", english), (",", english.translate({44: 46, 46: 44}))):
            assert parse_number(typed, mark) == number
            assert decimal_marks(typed) in ([], [mark])


@pytest.mark.parametrize("third", ["0.33", ".3333", "33%"])
def test_typed_rounding_is_rescaled_with_one_warning(read, third):
    rows = "".join(f"{s},go,{t},{third},1\n" for s in range(3) for t in range(3))
    with pytest.warns(UserWarning, match="lines 2, 3, 4: .* rescaled, as were 2 more") as caught:
        model = read(HEADER + rows, discount=0.999)
    assert len(caught) == 1
    chain = model.to_frame()["probability"].to_numpy().reshape(3, 3)
    assert np.linalg.solve(np.eye(3) - 0.999 * chain, np.ones(3)) == pytest.approx(1000)


def test_what_may_be_a_typo_is_read_as_typed_with_a_warning(read):
    with pytest.warns(UserWarning, match="line 3: 'High' and 'high' are read as different states"):
        assert read(HEADER + "high,go,high,1,0\nHigh,stay,high,1,0").n_states == 2
    with pytest.warns(UserWarning, match="line 3: this repeats an earlier row"):
        assert read(HEADER + "a,go,a,0.5,2\na,go,a,0.5,2").rewards[0, 0] == 2


@pytest.mark.parametrize(
    "contents",
    [
        "Terminal states: end\n" + HEADER + "a,go,end,1,2",
        "terminal,end\n" + HEADER + "a,go,end,1,2\nend,go,end,0.5,7",
        HEADER + "a,go,end,1,2\nend",
        "s,a,to,p,r,done\na,go,end,1,2,TRUE",
    ],
)
def test_the_ways_to_declare_a_terminal_state(read, contents):
    model = read(contents)
    assert (model.terminal.tolist(), model.rewards.tolist()) == ([False, True], [[2], [0]])


def test_settings_above_the_header(read):
    contents = "# Discount factor = 0,5\nStart;NA;früh\ntime limit: 20\n" + GERMAN
    model = read(contents, discount=None)
    assert (model.discount, model.start.tolist(), model.time_limit) == (0.5, [0.5, 0.5], 20)
    assert read(contents, discount=0).discount == 0
    for lacking in (CLEAN, "S.G"):
        with pytest.raises(FileError, match=r"--discount 0\.95"):
            read(lacking, discount=None)
    with pytest.raises(FileError, match="line 1: discount must be a number from 0 to 1"):
        read("discount: 90\n" + CLEAN, discount=None)


def test_the_example_table():
    robot = load(Path(__file__).parents[4] / "examples" / "robot.csv")
    assert (robot.discount, robot.start.tolist()) == (0.9, [1, 0])
    assert robot.rewards == pytest.approx(np.array([[0, 3, 1], [0, 0.6, 1]]))


@pytest.mark.parametrize("drawn", ["S.G\n.#H", "S,.,1\n.,#,-1"])
def test_a_map_is_a_gridworld_whatever_its_suffix(read, drawn):
    assert read(drawn) == read(drawn, name="map.txt") == gridworld(drawn, discount=0.9)


def test_workbooks(tmp_path):
    header = [None, *HEADER.strip().split(",")]
    rows = [
        [None, "früh", "go", "früh", 0.75, 1500.5, "a note beside the table"],
        [],
        [None, "früh", "go", "NA", "1/4", 4],
        [None, "NA", "None", "früh", 1, "-1,5"],
    ]
    table, path = [["Robot"], ["discount", 0.9], header, *rows], tmp_path / "t.xlsx"
    assert load(workbook(path, Policy=[["state", "action"]], Model=table)) == EXPECTED
    with pytest.raises(FileError, match="sheets 'Old' and 'New' each hold a table"):
        load(workbook(path, Old=table, New=table))
    rows[2][4] = datetime.date(2025, 1, 4)
    with pytest.raises(FileError, match=r"sheet 'Model', row 6: .* is a date"):
        load(workbook(path, Model=table))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(FileError, match="damaged or truncated"):
        load(path)


def test_size_limits(read, tmp_path, monkeypatch):
    with pytest.raises(FileError, match=r"50,000 states, 50,000 actions .* too large"):
        read(HEADER + "".join(f"{i},{i},0,1,0\n" for i in range(50_000)))
    monkeypatch.setattr("mdp.io.tables.text.MAX_ROWS", 2)
    with pytest.raises(FileError, match="over 2 rows"):
        read(CLEAN)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 10)
    with pytest.raises(FileError, match="the limit for text"):
        read(CLEAN)
    monkeypatch.setattr(workbooks, "MAX_TEXT_BYTES", 10)
    with pytest.raises(FileError, match="claims to unpack"):
        load(workbook(tmp_path / "t.xlsx"))


def test_line_numbers_hold_across_batches(read):
    rows = [f"{i},go,{(i + 1) % 3000},1,0\n" for i in range(3000)]
    assert read(HEADER + "".join(rows)).outcomes.successors.tolist() == [*range(1, 3000), 0]
    with pytest.raises(FileError, match="line 3003: 'x'"):
        read(HEADER + "".join(rows) + "\n0,stay,0,1,x")


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("strat: NA", "start"),
        ("strat,NA", "start"),
        ("start NA", "start"),
        ("begin -> NA, früh", "start"),
        ("goal: NA", "terminal"),
        ("Termnal: NA", "terminal"),
        ("Absorbing states = NA", "terminal"),
        ("discount rate: 3%", "discount"),
        ("horizon: 10", "time limit"),
    ],
)
def test_a_misspelt_setting_is_refused(read, line, meant):
    with pytest.raises(FileError, match=f"line 1: .* Did you mean '{meant}'"):
        read(f"{line}\n{CLEAN}")


def test_a_title_is_not_a_misspelt_setting(read):
    titles = "State: Ohio\nChart: 3\nStart\nStart date: 2024\nStatus: draft\nTerminal care model\n"
    assert read(f"{titles}Goal: more profit\nStuart: notes\n{CLEAN}") == EXPECTED


@pytest.mark.parametrize("name", ["start distribution", "Starting state", "initial_state"])
def test_other_names_for_the_start(read, name):
    assert read(f"{name}: NA\n{CLEAN}").start.tolist() == [1, 0]


@pytest.mark.parametrize("typed", ["0.90 0.09", "0.5 0.4 0.09", "0.9 0.05 0.049", "0.9 0.0999"])
def test_a_missing_row_is_not_rounding(read, typed):
    rows = "".join(f"a,go,a,{p},{reward}\n" for reward, p in enumerate(typed.split()))
    with pytest.raises(FileError, match="add the row that is missing"):
        read(HEADER + rows)


def test_a_sum_above_one_shows_that_a_table_is_rounded(read):
    typed = {"x": (0.52, 0.38, 0.09), "y": (0.52, 0.38, 0.11)}
    rows = "".join(f"a,{a},a,{p},{r}\n" for a in typed for r, p in enumerate(typed[a]))
    with pytest.warns(UserWarning, match="rescaled"):
        assert read(HEADER + rows).rewards[0] == pytest.approx([0.56 / 0.99, 0.6 / 1.01])


def test_a_comment_does_not_choose_the_encoding(read):
    assert read(f"# coding: cp1252\n{CLEAN}") == EXPECTED


def test_a_chain_needs_no_action_and_may_have_rewards(read):
    model = read("from,to,prob,cost\na,a,0.5,2\na,end,0.5,4\nend")
    assert (model.rewards.tolist(), model.terminal.tolist()) == ([[-3], [0]], [False, True])
