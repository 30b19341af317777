"""Measures and groups on the command line and in comparisons."""

import json
import math

import pytest

import bellmark
from bellmark.cli import main
from mdp import load

TABLE = """discount: 0.5
start: ok
state,action,next_state,probability,cost,measure:qaly,measure:steps,group:ill
ok,wait,sick,1,0,1,1,
ok,treat,ok,1,10,1,1,
sick,wait,sick,1,2,0,1,yes
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "clinic.csv").write_text(TABLE)
    return tmp_path / "clinic.csv"


@pytest.mark.parametrize(
    ("options", "cost", "qaly", "chance"),
    [
        ("", 2, 1, 1),
        ("-p rewards=qaly", 20, 2, 0),
        ("-p rewards=qaly:1,cost:-1e-3", 20, 2, 0),
        ("-p rewards={'qaly':1,'cost':-1}", 2, 1, 1),
        ("-p rewards=-cost -p terminal=ill", 0, 1, 1),
        ("-p rewards=qaly:1,cost:-1e-3 --horizon 2", 10, 1.5, 1),
    ],
)
def test_solve_gives_the_policys_measures(options, cost, qaly, chance, path, capsys):
    assert main(["solve", str(path), "--json", *options.split()]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["totals"]["cost"], found["totals"]["qaly"]) == pytest.approx((cost, qaly))
    assert found["chances"] == {"ill": chance}


def test_evaluate_prints_measures(path, capsys):
    assert main(["evaluate", str(path), "solve"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["qaly", "1"] in lines and ["ill", "100%", "1"] in lines


def test_a_comparison_reports_and_stores_measures(path, tmp_path, monkeypatch):
    monkeypatch.setattr(bellmark.comparisons, "comparison_page", lambda *_: "")
    model = load(path).replace(groups={"never": []})
    methods = {"solve": "solve", "keen": lambda model, seed: {"ok": "treat", "sick": "wait"}}
    for _ in range(2):
        found = bellmark.compare(model, methods, seeds=2, out=tmp_path / "out")
        assert found.runs["cost"].tolist() == pytest.approx([2, 2, 20, 20, 8, 8])  # Random last.
        keen = found.summary.loc["keen"]
        assert (keen["total_steps"], keen["chance_ill"]) == pytest.approx((2, 0))
        assert math.isclose(found.summary["visits_ill"]["solve"], 1)
        assert "total qaly" in str(found) and "reaches ill" in str(found)
