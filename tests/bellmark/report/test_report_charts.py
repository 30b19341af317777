"""Iterations in comparisons and sweeps, a sweep's axis, and tables that fit their page."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bellmark import compare, sweep
from bellmark.formatting import TextTable
from bellmark.report import charts
from bellmark.report.rendering import min_width, split_table
from mdp import worlds
from mdp.io.archive import read_archive, write_archive
from planners import policy_iteration, value_iteration


def test_a_planners_iterations_are_a_column_and_a_bar(tmp_path, no_pictures):
    forest = worlds.forest()
    methods = {"sweeps": "value_iteration", "own": lambda model, *, seed: policy_iteration(model)}
    result = compare(forest, methods, seeds=1, out=tmp_path)
    counts = [planner(forest).iterations for planner in (value_iteration, policy_iteration)]
    assert result.runs["iterations"].tolist() == [*counts, pd.NA]
    assert result.summary["iterations"].tolist() == [*counts, pd.NA]
    assert f" {counts[0]} " in str(result)
    ax = result.plot(against="iterations", ax=Figure().add_subplot())
    assert [bar.get_width() for bar in ax.patches] == counts

    for path in tmp_path.glob("runs/*.npz"):  # As they were stored before there was a count.
        run = read_archive(path)
        write_archive(
            path, "run", {k: run.header[k] for k in run.header if k != "iterations"}, run.arrays
        )
    older = compare(forest, methods, seeds=1, out=tmp_path)
    assert older.runs["iterations"].isna().all() and older.runs["value"].equals(
        result.runs["value"]
    )
    with pytest.raises(ValueError, match="No run here counted"):
        older.plot(against="iterations")


def test_a_sweep_plots_iterations():
    values = [0.9, 0.99]
    result = sweep("forest", ["value_iteration"], over="discount", values=values, seeds=1)
    [line] = result.plot(metric="iterations", ax=Figure().add_subplot()).lines
    counts = [value_iteration(worlds.forest(discount=each)).iterations for each in values]
    assert line.get_xydata().T.tolist() == [values, counts]


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([0.5, 0.9, 0.99, 0.999], "function"),
        ([0, 0.99, 0.999, 1], "function"),
        ([0.01, 0.99, 0.999], "function"),
        ([0, 0.1, 0.3], "linear"),
        ([1e-4, 1e-3, 0.1], "log"),
        ([0.999], "linear"),
    ],
)
def test_swept_values_stand_apart_with_their_own_ticks(values, scale):
    runs = pd.DataFrame(
        {"x": values, "method": "a", "value": 1.0, "interval_low": 1, "interval_high": 1}
    )
    ax = charts.plot_sweep(runs, "x", "value", Figure().add_subplot(), "x")
    assert [float(tick.get_text()) for tick in ax.get_xticklabels()] == values
    ax.get_xlim()
    across = (ax.transData + ax.transAxes.inverted()).transform(ax.lines[0].get_xydata())[:, 0]
    assert ax.get_xscale() == scale and np.diff([-1, *across]).min() > 0.2
    assert across.min() > 0 and across.max() < 1


def test_a_wide_table_is_split_into_parts_that_keep_every_cell():
    header = ["method", *(f"total measure_{n}" for n in range(30))]
    row = ["a very long name " * 9, *(f"{10**7 + n:,}" for n in range(30))]
    parts = split_table(TextTable("", [], header, [row]))
    assert len(parts) == 4 and max(map(min_width, parts)) <= 132
    assert {part.rows[0][0] for part in parts} == {row[0]}
    assert [cell for part in parts for cell in part.rows[0][1:]] == row[1:]
