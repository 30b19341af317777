"""Comparisons, commands and pictures of a POMDP."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from bellmark import compare, comparisons
from bellmark.cli import main
from mdp import FileError, plot, worlds
from mdp.plot.pomdp import bounds
from planners import solve
from planners.pomdp import solver

OPTIMUM = 19.371368


def test_regret_is_split_into_suboptimality_and_partial_observability(tmp_path, monkeypatch):
    rows = {"solve": "solve", "qmdp": "qmdp", "deaf": lambda seen: "listen"}
    result = compare("tiger", rows, seeds=1, out=tmp_path)
    assert (result.optimum, result.full_sight) == pytest.approx((OPTIMUM, 200))
    table = result.summary
    assert table["regret"].tolist()[:3] == pytest.approx([0, 0, OPTIMUM + 20], abs=1e-4)
    assert table["optimal_seeds"].tolist() == [1, 1, 0, 0] and table["exact"].all()
    assert table["regret_full_sight"]["deaf"] == pytest.approx(220)
    assert "Optimum with full observability: 200." in repr(result)
    assert "lowers the optimum by 180.6" in result.report.read_text("utf-8")
    monkeypatch.setattr(comparisons, "comparison_page", lambda *_: "")
    assert compare("tiger", rows, seeds=1, out=tmp_path).runs.equals(result.runs)
    with pytest.raises(FileError):
        compare(worlds.tiger(accuracy=0.9), rows, seeds=1, out=tmp_path)


def test_a_wide_gap_gives_two_regrets_and_calls_nothing_optimal(monkeypatch):
    monkeypatch.setattr(solver, "_DEFAULT_WORK", 10**5)
    monkeypatch.setattr(solver, "_WORK_PER_CALL", 10**5)
    result = compare(worlds.rock_sample(size=3, rocks=4), ["solve"], seeds=1)
    random = result.summary.loc["random"]
    assert random["regret_at_most"] - random["regret"] == pytest.approx(result.error_bound)
    assert result.error_bound > 0.1 and not result.runs["optimal"].any()
    assert "at most" in repr(result)


def test_without_discounting_there_are_values_and_no_regrets():
    result = compare(worlds.t_maze(length=1, discount=1), {"north": [1, 1, 0]}, seeds=1)
    assert result.summary["value"]["north"] == pytest.approx(1.95)
    assert np.isnan(result.optimum)
    for method, message in ("solve", "discount"), ("value_iteration", "see the state"):
        with pytest.raises(ValueError, match=message):
            compare(worlds.t_maze(discount=1), [method])


def test_commands_solve_save_and_score(tmp_path, monkeypatch, capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    worlds.tiger().save("doors.npz")
    assert run("solve doors.npz --out best.npz")["start_value"] == pytest.approx(OPTIMUM)
    scored = run("evaluate tiger best.npz -p accuracy=1")
    assert scored["mean"] == pytest.approx((-1.95 + 10 * 0.95**2) / (1 - 0.95**3))
    assert scored["optimum"] == pytest.approx(8.5 / (1 - 0.95**2), rel=1e-5)


def test_the_value_over_beliefs_is_drawn_by_action():
    found = solve(worlds.tiger())
    ax = plot.belief_values(found, ax=Figure().subplots())
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["listen", "open left", "open right", "upper bound"]
    assert ax.lines[-1].get_ydata()[[0, 20]] == pytest.approx([28.4028, OPTIMUM], abs=0.01)
    assert bounds(found, ax=Figure().subplots()).lines[1].get_ydata()[0] == pytest.approx(-20)
    with pytest.raises(ValueError, match="two states"):
        plot.belief_values(solve(worlds.t_maze()))
