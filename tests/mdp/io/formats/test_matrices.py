"""Square tables of probabilities, in text and in workbooks, and how they are told from maps."""

import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mdp import FileError, gridworld, load
from planners import solve

CHAIN = [[0.7, 0.3, 0], [0, 0.6, 0.4], [0, 0, 1]]
RUN = [["", "new", "old"], ["new", 0.5, 0.5], ["old", 0, 1]]
FIX = [["Fixing"], [], ["fix", "old", "new"], ["old", None, 1], ["new", 0, "100%"]]
PAY = [["state", "fix", "run"], ["old", -1, 0], ["new", -1, 4]]


def dense(model):
    stored = model.outcomes
    table = np.zeros((model.n_states * model.n_actions, model.n_states))
    table[stored.pairs(), stored.next_states()] = stored.probabilities
    return table


@pytest.fixture
def typed(tmp_path):
    def write_and_load(text, name="m.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return load(tmp_path / name, **options)

    return write_and_load


@pytest.fixture
def book(tmp_path):
    def write_and_load(sheets, discount=0.5):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "m.xlsx")
        return load(tmp_path / "m.xlsx", discount=discount)

    return write_and_load


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("from,to,prob\n0,0,.7\n0,1,.3\n1,1,.6\n1,2,.4\n2,2,1", [0, 1, 2]),
        (",1,2,3\n1,0.7,0.3,0\n2,0,0.6,0.4\n3,0,0,1\n", [1, 2, 3]),
        (",3.0,1.0,2.0\n1,0,0.7,0.3\n2,0.4,0,0.6\n3,1,0,0\n", [1, 2, 3]),
        ("0.7,0.3,0\n0,0.6,0.4\n0,0,1", [0, 1, 2]),
        ("0.7,0.3,\n,0.6,0.4\n,,1\n", [0, 1, 2]),
        ("# By year\n 7e-1  3e-1 0\n 0  3/5 2/5\n 0 0 1\n", [0, 1, 2]),
        ("0,1,2\n0.7,0.3,0\n0,0.6,0.4\n0,0,1", [0, 1, 2]),
        ("a,b,c\n0.7,0.3,0\n0,0.6,0.4\n0,0,1", ["a", "b", "c"]),
        ("a,0.7,0.3,0\nb,0,0.6,0.4\nc,0,0,1", ["a", "b", "c"]),
        (",0,1,2\na,0.7,0.3,0\nb,0,0.6,0.4\nc,0,0,1", ["a", "b", "c"]),
        ('"X1" "X2" "X3"\n"1" 0.7 0.3 0\n"2" 0 0.6 0.4\n"3" 0 0 1\n', [1, 2, 3]),
        ("state,S,I,R\nS,70%,30%,\nI,,60%,40%\nR,,,100%\n", ["S", "I", "R"]),
        ("c,b,a,\n0,0.3,0.7,a\n0.4,0.6,0,b\n1,0,0,c", ["a", "b", "c"]),
        (',a,b,c,Remarks\na,0.7,0.3,0,"two\nlines"\nb,0,0.6,0.4,\nc,0,0,1,sure', ["a", "b", "c"]),
        ("S,F,G\n0.7,0.3,0\n0,0.6,0.4\n0,0,1", ["S", "F", "G"]),
        ("# a b c\n0.7 0.3 0\n# Mostly b\n0 0.6 0.4\n0 0 1", ["a", "b", "c"]),
        (
            ",start,mid,terminal\nstart,.7,.3,0\nmid,0,.6,.4\nterminal,0,0,1",
            ["start", "mid", "terminal"],
        ),
        (
            "Title;;;;\n;;;;\n;;a;b;c\n;a;0,7;0,3;0\n\n;b;0;0,6;0,4\n;c;0;0;1\nA note",
            ["a", "b", "c"],
        ),
        (",a,b,c\na,0.7,0.3,0\nb,0,0.6,0.4\nc,0,0,1\nAll,0.2,0.3,0.5", ["a", "b", "c"]),
        (",a,b,c,Sum\na,0.7,0.3,0,1\nb,0,0.6,0.4,1\nc,0,0,1,1", ["a", "b", "c"]),
        ("|  | a | b | c |\n|--|--|--|--|\n|a|.7|.3|0|\n|b|0|.6|.4|\n|c|0|0|1|", ["a", "b", "c"]),
        (",Next 0,Next 1,Next 2\nCurrent 0,.7,.3,0\nCurrent 1,0,.6,.4\nCurrent 2,0,0,1", [0, 1, 2]),
        (",from a,from b,from c\nto a,.7,0,0\nto b,.3,.6,0\nto c,0,.4,1", ["a", "b", "c"]),
        (',"1,5",2,3\n1.5,0.7,0.3,0\n2,0,0.6,0.4\n3,0,0,1\n', [1.5, 2, 3]),
    ],
)
def test_a_square_table_is_a_model_with_one_action(typed, text, labels):
    model = typed(text)
    assert model.grid is None and model.state_labels == labels and model.discount == 1
    assert dense(model) == pytest.approx(np.array(CHAIN))


@pytest.mark.parametrize(
    ("text", "message", "first_row"),
    [
        (",1,2\n1,0.7,0\n2,0.3,1", "columns sum to 1 and the rows do not", [0.7, 0.3]),
        (",1,\n,,1\n1,,", "both rows and columns", [0, 1, 0]),
        (",1,2,3\n1,0.33,0.33,0.33\n2,0,1,0\n3,0,0,1", "line 2: .*rounding", [1 / 3] * 3),
        (",a,b\na,0.5,0.5\nb,,", "line 3: .*all 0", [0.5, 0.5]),
    ],
)
def test_an_interpretation_that_could_surprise_gives_a_warning(typed, text, message, first_row):
    with pytest.warns(UserWarning, match=message):
        assert dense(typed(text))[0] == pytest.approx(first_row)


@pytest.mark.parametrize("text", ["0,1,0\n1,0,0\n0,0,1", ".5,.5,0\n.5,.25,.25\n0,.25,.75"])
def test_a_symmetric_matrix_keeps_its_first_row_and_column(typed, text):
    assert dense(typed(text)).tolist() == [[*map(float, x.split(","))] for x in text.split()]


@pytest.mark.parametrize(
    "text",
    [
        "0.7,0.3,\n,0.6,0.4\n,,1",
        ",,,\n,0.7,0.3,\n,,0.6,0.4\n,,,1",
        "0.7\t\t0.3\t0\n0\t0.6\t\t0.4\n0\t\t0\t1",
        "0,1,2,3\n1,0.7,0.3,\n2,,0.6,0.4\n3,,,1",
    ],
)
def test_a_matrix_with_empty_cells_is_not_a_map_though_it_has_a_discount(typed, text):
    assert gridworld(text, discount=0.9).grid is not None
    assert dense(typed(text, discount=0.9)) == pytest.approx(np.array(CHAIN))


def test_what_could_as_well_be_a_map_says_how_to_write_one(typed):
    with pytest.warns(UserWarning, match=r"read as a transition matrix.*write \. for its floor"):
        assert typed("1,\n,1", discount=0.9).grid is None
    with pytest.raises(FileError, match=r"sum to 0\.9.*write \. for its floor"):
        typed("0.7,0.2,\n,0.6,0.4\n,,1", discount=0.9)


def test_settings_stand_above_a_matrix(typed):
    model = typed("discount: 0.9\nstart: a\nterminal: b\n,a,b\na,0.5,0.5\nb,0,1")
    assert (model.discount, [*model.start], [*model.terminal]) == (0.9, [1, 0], [False, True])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",1,2\n1,0.7,0.2\n2,0,1", "line 2: the probabilities sum to 0.9"),
        ("n/a,0.5,0.5\n0,1,0\n0,0.2,0.8", "line 1: 'n/a' is not a number"),
        pytest.param("0," * 8000 + "1", "limit for a matrix", id="wide"),
        (",dry,wet\ndry,#DIV/0!,0.2\nwet,0.4,0.6", "line 2: '#DIV/0!' is not a number"),
        ("7,3\n1,4", "line 1: .*counts"),
        (",1,2\n1,70,30\n2,0,100", "percentages"),
        (",1,2\n1,7,3\n2,1,4", "counts"),
        (",1,2\n1,-3,3\n2,1,-1", "continuous time"),
        (",0,1\n1,0.7,0.3\n2,0,1", "matched by label"),
        (",a,b\na,0.7,0.3\nc,0,1", "matched by label"),
        (",a,b,c\na,1,0,0\nb,0.5,O.5,0\nc,0,0,1", "line 3: 'O.5' is not a number"),
        (",1,2\n40,0.01,0.02\n50,0.03,0.04\n60,0.1,0.2", "not a transition matrix"),
        (",dry,wet,hot\ndry,1,0,0\nwet,0,1,0\nhott,0,0,1", "matched by label"),
        (",dry,wet,hot\narid,1,0,0\nwet,0,1,0\nhot,0,0,1", "matched by label"),
        (",a,b\na,.5,.5\nb,0,1\ninitial,1,0", "not a transition matrix"),
        (",1,2,3\n0,1,0,0\n1,0,1,0\n2,0,0,1", "matched by label"),
        (",a,b\na,0.90,0.09\nb,0,1", "sum to 0.99, not 1. .*more digits"),
        pytest.param(("0," * 7000 + "1\n") * 2, "line 2: .*limit for a matrix", id="one too wide"),
        ("1 1 0.5\n1 2 0.5\n2 2 1\n3 1 1\n", "list of transitions with no header"),
        ("type octile\nheight 2\nwidth 4\nmap\n..T.\n....\n", "MovingAI"),
        ("mdp\n\nmodule m\n  s : [0..1];\n  [] s=0 -> (s'=1);\nendmodule\n", "PRISM program"),
        ('{"states": [1, 2]}', "JSON"),
        ("@type: MDP\n@model\n", "suffix .drn"),
        (pickle.dumps({"a": 1}), "pickle"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "an image"),
        (b"\x93NUMPY\1\0", "NumPy array"),
    ],
)
def test_a_table_that_is_not_a_matrix_is_refused_and_not_read_as_a_map(typed, text, message):
    with pytest.raises(FileError, match=message):
        typed(text, "m.txt", discount=0.9)


@pytest.mark.parametrize(
    "text",
    [
        "1,,,\n,,,-1\n,,,",
        "# # #\n# S 1\n# 1 0",
        "1,\n,\n,1",
        ",,1\n,#,-1\nS,,",
        "S,.,.\n1,0,0\n0,1,0\n0,0,1",
        ". 1 0\n. 0 1",
        "S . 0.5\n. . 0.5\n. . 1",
        "S..G",
        "0.5,1,0.5\nS,0,0.5",
        "My maze\n0.5 0.5 0.5\n1 0.5 0.5\nS . .",
        "F;1;F\n1;1;1\nF;S;F",
        "1 1 .\n1 . 1\n. 1 1",
        ",,1\n1,,1\n,1,",
        "My maze\n1\t0.5\t0\nS\t0.5\t0",
        ",+1\n+1,",
        "1\t\t\t0\n\t\t\t1",
        "\t1\t1\n-1\t\t-1\n\t\t",
        "10\t5\t\n\t-100\t-10",
        "1\t\t3\n1\t2\t3\n3\t3\t3",
        "-1,1,-1\n-1,,-1\n1,1,",
        ",1,-1\n1,,5\n-1,,",
        "1,1,,1\n1,1,,1\n1,1,,1\n1,,1,1\n",
    ],
)
def test_a_map_is_still_a_map(typed, text):
    assert typed(text, "m.mdp", discount=0.9) == gridworld(text, discount=0.9)


@pytest.mark.parametrize(
    "amounts",
    [
        {"Rewards": PAY},
        {"rewards": list(zip(*PAY, strict=True))},
        {"rewards": [[4, -1], [0, -1]]},
        {"costs": [["", "run", "fix"], ["new", -4, 1], ["old", 0, 1]]},
        {"reward run": [RUN[0], ["new", 6, 2], ["old", 0, 0]], "Reward (fix)": [[-1, 0], [-1, 0]]},
    ],
)
def test_a_workbook_has_a_sheet_for_each_action(book, amounts):
    model = book({"run": RUN, "fix": FIX, "Empty": []} | amounts)
    assert (model.state_labels, model.action_labels) == (["new", "old"], ["run", "fix"])
    # new = 4 + (new + old) / 4, and old = -1 + new / 2.
    assert solve(model).values == pytest.approx([6, 2])


def test_one_column_of_rewards_applies_to_every_action(book):
    model = book({"run": RUN, "fix": FIX, "rewards": [["state", "reward"], ["old", 1], ["new", 2]]})
    assert model.rewards.tolist() == [[2, 2], [1, 1]]


@pytest.mark.parametrize("title", ["R", "low cost"])
def test_an_action_may_have_a_name_like_a_rewards(book, title):
    with pytest.warns(UserWarning, match="so it is an action's"):
        model = book({"L": RUN, title: FIX})
    assert model.action_labels == ["L", title] and not model.rewards.any()


def test_a_sheet_that_is_not_read_is_named(book):
    with pytest.warns(UserWarning, match="not read: .'Notes'"):
        assert book({"Notes": [["From the 2019 survey"]], "run": RUN}).n_actions == 1


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"fix": RUN[:2]}, "'fix' looks like an action's"),
        ({"fix": [["", "a", "b"], ["a", 1, 0], ["b", 1, 0]]}, "sheet 'fix'.*matched by label"),
        ({"fix": [RUN[0], RUN[1], ["old", 0.5, 0.4]]}, "sheet 'fix', row 3: .*sum to 0.9"),
        ({"fix": [RUN[0], RUN[1], ["old", 0.5, "=1-B3"]]}, "formula"),
        ({"fix": FIX, "rewards": [["", "run", "fox"], *PAY[1:]]}, "sheet 'rewards'.*expected"),
        ({"fix": FIX, "reward run": RUN}, "no sheet has the rewards of 'fix'"),
    ],
)
def test_a_faulty_workbook_is_refused(book, sheets, message):
    with pytest.raises(FileError, match=message):
        book({"run": RUN} | sheets)


def test_rewards_need_a_discount(book):
    with pytest.raises(FileError, match="no discount"):
        book({"run": RUN, "fix": FIX, "rewards": PAY}, discount=None)


def test_a_state_that_nothing_enters_needs_no_column(typed):
    model = typed("at,b,c\na,0.5,0.5\nb,0.9,0.1\nc,0.4,0.6")
    assert model.state_labels == ["a", "b", "c"]
    assert dense(model).tolist() == [[0, 0.5, 0.5], [0, 0.9, 0.1], [0, 0.4, 0.6]]


@pytest.mark.parametrize("first", ["", "new,1,0,0\n"])
def test_a_state_that_nothing_leaves_needs_no_row(typed, first):
    model = typed(f"terminal: dead\n,well,ill,dead\n{first}well,.7,.3,0\nill,0,.6,.4")
    assert model.state_labels[-1] == "dead" and model.terminal.tolist()[-2:] == [False, True]
    assert [x[:2] for x in model.transitions("ill", 0)] == [("ill", 0.6), ("dead", 0.4)]


@pytest.mark.parametrize(
    "text",
    [
        ",start,mid,end\nstart,.7,.3,0\nmid,0,.6,.4\nend,0,0,1",
        ",start,end\nstart,.5,.5\nend,0,1",
    ],
)
def test_a_header_that_begins_with_start_is_not_a_setting(typed, text):
    assert np.ptp(typed(text).start) == 0


@pytest.mark.parametrize("states", [[0, 1, 2, 3], ["x", "a", "b", "z"]])
def test_a_crosstab_is_read_by_label(typed, states):
    path = np.array(states)[[0, 1, 1, 2, 2, 2, 1, 2, 3]]
    with pytest.warns(UserWarning, match=f"state {states[3]!r}, which has no row"):
        model = typed(pd.crosstab(path[:-1], path[1:], normalize="index").to_csv())
    found = {x.next_state: x.probability for x in model.transitions(states[2], 0)}
    assert found == {states[1]: 0.25, states[2]: 0.5, states[3]: 0.25}


def test_costs_beside_rewards_are_kept_and_named(book):
    with pytest.warns(UserWarning, match="costs could change the answer"):
        model = book({"run": RUN, "fix": FIX, "rewards": PAY, "costs": [[1, 2], [3, 4]]})
    assert model.measures["cost"].tolist() == [[1, 2], [3, 4]]


def test_a_workbook_of_matrices_may_have_a_sheet_of_settings(book):
    sheets = {"run": RUN, "fix": FIX, "rewards": PAY, "Settings": [["discount", 0.25]]}
    assert book(sheets, discount=None).discount == 0.25
