"""The notebooks and scripts run as a reader would run them."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"

# A cell tagged `parameters` holds a lesson's budgets, which are cut to these.
SMALL = "STEPS = DDPG_STEPS = PPO_STEPS = 1_500; SEEDS = EPISODES = 2"

PRINTS = {
    "gridworld_policy_iteration": "0.786 0.854 0.915",
    "own_agent": "actor-critic: 0.705",
    "perishable_inventory": "10,000 states",
    "pixels": "regret from the start: 0.000000",
    "three_envs": "Probability of improvement",
}
ARGUMENTS = {"three_envs": ["--steps", "300", "--seeds", "2", "--jobs", "1"]}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source = SMALL
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not any("Warning" in output.get("text", "") for output in outputs)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_a_script_runs(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name, *ARGUMENTS.get(path.stem, ())])
    plt.switch_backend("agg")
    runpy.run_path(str(path), run_name="__main__")
    plt.close("all")
    if path.stem == "draw_gridworld":
        assert (tmp_path / "gridworld.png").stat().st_size > 10_000
    else:
        assert PRINTS[path.stem] in capsys.readouterr().out
