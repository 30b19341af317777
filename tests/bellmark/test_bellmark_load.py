"""`bellmark.load` opens every stored fixture, and results folders without their problem."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bellmark
from bellmark import Comparison, Sweep, compare, sweep
from mdp import MDP, POMDP, Agent, Dynamics, FileError, Game, Policy, evaluate, worlds
from planners import QLearning, solve

pytestmark = pytest.mark.usefixtures("no_pictures")

STORED = Path(__file__).parents[1] / "files"
MODELS = ("model", "measured", "pictures", "explored", "aliased", "estimated", "stages")
TYPES = dict.fromkeys(MODELS, MDP)
TYPES |= {"pomdp": POMDP, "pictures_pomdp": POMDP, "game": Game}
PROBLEMS = {"self_play": "game", "recurrent": "pomdp", "patches": "pictures"}
CONTINUOUS = ("ddpg", "td3", "sac", "learned_mpc", "deep_dyna")


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("format*/*.npz")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_stored_file_opens(path):
    name, _, kind = path.stem.partition(".")
    if kind == "checkpoint" or name in ("episodes", "second_run"):
        file = path.with_name(f"{PROBLEMS.get(name, 'model')}.npz")
        agent = bellmark.load(path, "linear_quadratic" if name in CONTINUOUS else file)
        assert isinstance(agent, Agent) and agent.steps > 0
    else:
        expected = Dynamics if kind == "dynamics" else TYPES.get(path.stem, Policy)
        assert isinstance(bellmark.load(path), expected)


def test_a_checkpoint_without_its_problem():
    assert not isinstance(bellmark.load(STORED / "format2/dqn.checkpoint.npz"), Agent)
    with pytest.raises(FileError, match="needs the problem"):
        bellmark.load(STORED / "format2/sarsa.checkpoint.npz")
    with pytest.raises(FileError, match="takes no problem"):
        bellmark.load(STORED / "format2/model.npz", "forest")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".npz"])
@pytest.mark.parametrize("problem", [worlds.gridworld_4x3(), worlds.tiger()], ids=["MDP", "POMDP"])
def test_a_saved_policy_keeps_its_value(problem, suffix, tmp_path):
    solution = solve(problem, tolerance=1e-3)
    solution.policy.save(path := tmp_path / f"policy{suffix}")
    value = evaluate(bellmark.load(path, problem), problem).mean
    assert value == pytest.approx(solution.start_value, abs=2e-3)


def test_torch_is_imported_only_for_a_network():
    code = f"""
import sys, bellmark
for name in "model.npz", "controller.npz", "linear.dynamics.npz", "comparison":
    bellmark.load({str(STORED / "format2")!r} + "/" + name)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("version", ["format1", "format2"])
def test_a_released_folder_opens_without_its_problem(version):
    folder, model = STORED / version / "comparison", bellmark.load(STORED / version / "model.npz")
    runs = json.loads((STORED / version / "expected.json").read_bytes())["runs"]
    result = bellmark.load(folder)
    assert result.runs[["value", "seconds"]].to_numpy().tolist() == runs
    assert result.optimum == pytest.approx(solve(model).start_value)
    assert "sarsa" in repr(result)


def assert_same(loaded, original):
    for name in ("runs", "summary", "curves"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(original, name))
    assert (repr(loaded), loaded.report) == (repr(original), original.report)


@pytest.mark.parametrize(
    ("problem", "methods", "episodes"),
    [("FrozenLake-v1", "solve,sarsa", None), ("tiger", "qmdp", None), ("CartPole-v1", "random", 3)],
)
def test_a_folder_gives_back_its_comparison(problem, methods, episodes, tmp_path):
    original = compare(problem, methods, steps=60, seeds=2, episodes=episodes, out=tmp_path)
    loaded = bellmark.load(tmp_path)
    assert isinstance(loaded, Comparison)
    assert_same(loaded, original)
    assert_same(bellmark.load(tmp_path, problem), original)
    with pytest.raises(FileError, match="holds results for"):
        bellmark.load(tmp_path, "forest")


def test_a_folder_gives_back_its_sweep(tmp_path):
    options = {"parameters": {"ages": 4}, "seeds": 1, "out": tmp_path}
    original = sweep("forest", ["solve"], over="fire", values=[0.3, 0.1], **options)
    loaded = bellmark.load(tmp_path)
    assert isinstance(loaded, Sweep)
    assert_same(loaded, original)


def test_an_unfinished_folder_gives_the_runs_that_it_has(tmp_path):
    with pytest.raises(FileError, match=r"no settings\.json"):
        bellmark.load(tmp_path)
    compare("forest", {"q": QLearning}, steps=60, seeds=3, out=tmp_path)
    (tmp_path / "runs/q.seed1.npz").unlink()
    summary = bellmark.load(tmp_path).summary
    assert summary[["seeds", "failed"]].to_numpy().tolist() == [[2, 0], [3, 0]]
    shutil.rmtree(tmp_path / "runs")
    with pytest.raises(FileError, match="no finished runs"):
        bellmark.load(tmp_path)
