"""`bellmark evaluate` on a whole class's files."""

import json
from pathlib import Path

import pandas as pd
import pytest
from openpyxl import load_workbook

from bellmark.cli import main
from bellmark.cli.evaluate import solve_once

TABLE = """state,action,next_state,probability,reward,cost
=A,stay,=A,1,1,2
=A,go,B,1,0,0
B,stay,B,1,3,1
"""
HANDED_IN = {
    "=1+1.csv": "state,action\n=A,stay\nB,stay\n",
    "class/ann/policy.csv": "state;action\r\nB;stay\r\n=A;go\r\n",
    "class/bob.csv": "state,action\n=A,fly\nB,stay\n",
    "class/cat.npz": "PK",
    "class/.DS_Store": "",
}
PROBLEM = "table.csv --discount 0.5"


@pytest.fixture
def evaluate(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"table.csv": TABLE, **HANDED_IN}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())

    def run(line, status):
        code = main(["evaluate", *line.split()])
        out, err = capsys.readouterr()
        assert code == status, err
        return json.loads(out) if "--json" in line else out or err

    return run


def test_each_file_is_a_row_and_the_problem_is_solved_once(evaluate):
    solve_once.cache_clear()
    found = evaluate(f"{PROBLEM} =1+1.csv class gone.csv --json", status=1)
    lazy, ann, *bad = found["policies"]
    assert found["optimum"] == pytest.approx(4.5) and solve_once.cache_info().misses == 1
    assert [lazy[key] for key in ("mean", "regret", "cost")] == pytest.approx([4, 0.5, 3])
    assert (lazy["costliest_state"], ann["regret"], ann["error"]) == ("=A", 0, "")
    for row, reason in zip(bad, ("'fly'", "damaged", "gone.csv"), strict=True):
        assert reason in row["error"] and row["mean"] is None
    lines = evaluate(f"{PROBLEM} class", status=1).splitlines()
    assert "FAILED" in lines[5] and "'fly'" in lines[5] and lines[-1] == "1 scored, 2 failed."


def test_a_spreadsheet_keeps_names_as_text_and_never_replaces_a_policy(evaluate):
    for name in ("marks.xlsx", "marks.csv"):
        evaluate(f"{PROBLEM} =1+1.csv --out {name}", status=0)
    name, mean, *rest = load_workbook("marks.xlsx").active[2]
    assert (name.value, mean.value) == ("=1+1.csv", 4)
    assert "f" not in {cell.data_type for cell in (name, *rest)}
    saved = pd.read_csv("marks.csv").iloc[0]
    assert (saved["policy"], saved["costliest_state"]) == ("'=1+1.csv'", "'=A'")
    assert "among the policies" in evaluate(f"{PROBLEM} class --out class/bob.csv", status=2)
    assert "horizon" in evaluate(f"{PROBLEM} class --horizon 0", status=2)


@pytest.mark.parametrize("problem", ["forest --episodes 5", "forest --horizon 3", "pig -p goal=4"])
def test_a_row_is_what_the_policy_gets_alone(problem, evaluate):
    alone = evaluate(f"{problem} random --json", status=0)
    _, row = evaluate(f"{problem} solve random --json", status=0)["policies"]
    keys = alone.keys() & {"mean", "regret"}
    assert keys and all(row[key] == alone[key] for key in keys)


def test_a_student_who_handed_in_nothing_has_a_row(evaluate):
    Path("class/dee").mkdir()
    Path("class/dee/.DS_Store").touch()
    for line in ("class", "class/ann class/dee"):
        ann, *_, dee = evaluate(f"{PROBLEM} {line} --json", status=1)["policies"]
        assert (ann["regret"], Path(dee["policy"]).name) == (0, "dee")
        assert "no files" in dee["error"]
