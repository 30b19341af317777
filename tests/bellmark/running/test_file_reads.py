"""A results folder notices a change in a file that a run read, and no other."""

import glob
import json
import linecache
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bellmark import compare, load, sweep
from bellmark.running import folder
from mdp import FileError, TabularPolicy, evaluate, load_policy, worlds
from planners import QLearning, solve

FOREST = worlds.forest()

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def query(statement):
    with closing(sqlite3.connect("data.db")) as database, database:
        return database.execute(statement).fetchone()


def add_file(number):
    Path(f"data.{number}").touch()


def optional():
    try:
        return int(Path("data.txt").read_text("utf-8"))
    except FileNotFoundError:
        return 0


# How an action is written to a file, and read back.
FORMATS = {
    "numpy": (lambda x: np.save("data.npy", x), lambda: np.load("data.npy")),
    "pandas": (
        lambda x: pd.Series([x]).to_csv("data.csv"),
        lambda: pd.read_csv("data.csv").iloc[0, 1],
    ),
    "json": (
        lambda x: Path("data.json").write_text(f"[{x}]", "utf-8"),
        lambda: json.loads(Path("data.json").read_bytes())[0],
    ),
    "sqlite": (
        lambda x: query(f"pragma user_version={x}"),
        lambda: query("pragma user_version")[0],
    ),
    "glob": (add_file, lambda: len(glob.glob("data.*")) - 1),  # noqa: PTH207
    "Path.glob": (add_file, lambda: len(list(Path().glob("data.*"))) - 1),
    "Path.rglob": (add_file, lambda: len(list(Path().rglob("data.*"))) - 1),
    "listdir": (
        lambda x: Path(f"data.d/{x}").mkdir(parents=True),
        lambda: len(os.listdir("data.d")) - 1,  # noqa: PTH208
    ),
    "missing at first": (lambda x: x and Path("data.txt").write_text("1", "utf-8"), optional),
}


@pytest.mark.parametrize(("write", "read"), FORMATS.values(), ids=FORMATS)
def test_a_changed_file_is_named(write, read):
    def factory(problem, *, seed):
        return TabularPolicy(np.full(problem.n_states, int(read())), model=problem)

    write(0)
    first = compare(FOREST, {"mine": factory}, seeds=1, out="out")
    pd.testing.assert_frame_equal(
        compare(FOREST, {"mine": factory}, seeds=1, out="out").runs, first.runs
    )
    write(1)
    with pytest.raises(FileError, match=r"mine for other contents of .*data\."):
        compare(FOREST, {"mine": factory}, seeds=1, out="out")
    compare(FOREST, {"renamed": factory}, seeds=1, out="out")


def test_an_environment_variable_counts_if_the_factory_names_it(monkeypatch):
    def factory(problem, *, seed):
        return TabularPolicy([int(os.getenv("MY_ACTION", "0"))] * problem.n_states, model=problem)

    for unrelated in "01":
        monkeypatch.setenv("UNRELATED", unrelated)
        compare(FOREST, {"mine": factory}, seeds=1, out="out")
    monkeypatch.setenv("MY_ACTION", "1")
    with pytest.raises(FileError, match="different code or data"):
        compare(FOREST, {"mine": factory}, seeds=1, out="out")


def test_a_later_sweep_does_not_hide_the_earlier_values():
    for value in (0.5, 0.9):
        sweep(FOREST, ["solve"], over="discount", values=[value], seeds=1, out="out")
    assert set(load("out").runs["discount"]) == {0.5, 0.9}


def test_a_file_that_a_worker_read_counts_too():
    methods = {"mine": lambda problem, *, seed: load_policy("p.csv", problem)}
    solve(FOREST).policy.save("p.csv")
    compare(FOREST, methods, seeds=2, out="out", jobs=2)
    TabularPolicy.uniform(FOREST).save("p.csv")
    with pytest.raises(FileError, match=r"p\.csv"):
        compare(FOREST, methods, seeds=2, out="out")


def test_files_that_a_run_writes_and_those_of_libraries_do_not_count():
    def factory(problem, *, seed):
        QLearning(problem, seed=seed).learn(20).save("scratch.npz")
        linecache.updatecache(__file__)  # As a warning does.
        with Path("log.txt").open("a+", encoding="utf-8") as log:
            log.write("done\n")
        return QLearning.load("scratch.npz", problem)

    for seeds in (2, 3):
        compare(FOREST, {"mine": factory, "sarsa": "sarsa"}, seeds=seeds, steps=50, out="out")
    stored = folder.ResultsFolder(Path("out"))
    assert [stored.read_run(name, 0).files_read for name in ("mine", "sarsa")] == [{}, {}]


def test_no_file_has_a_devices_name_but_those_that_a_folder_already_has(monkeypatch):
    def run(out):
        rows = {"con": "solve", "nul.x": "solve", "com1": "solve", "aux": "sarsa"}
        sweep(FOREST, rows, over="aux.epsilon", values=[0.1], steps=20, seeds=1, out=out)
        return {x.name.partition(".")[0] for x in Path(out).rglob("*")}

    devices = {"con", "nul", "com1", "aux"}
    assert not run("new") & devices
    with monkeypatch.context() as patch:
        patch.setattr(folder, "_DEVICE_NAME", folder.re.compile(""))
        old = run("old")
    assert old > devices and run("old") == old
    assert len(load("old").runs) == len(load("new").runs) == 5


def test_reused_workers_follow_the_current_folder_and_environment(tmp_path, monkeypatch):
    def mine(problem, *, seed):
        return load_policy(os.environ["POLICY_FILE"], problem)

    best, uniform = solve(FOREST).policy, TabularPolicy.uniform(FOREST)
    for name, policy in ("best", best), ("uniform", uniform):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("POLICY_FILE", f"{name}.csv")
        policy.save(f"{name}.csv")
        runs = compare(FOREST, {"mine": mine}, seeds=2, jobs=2).runs.set_index("method")
        assert list(runs["value"]["mine"]) == pytest.approx([evaluate(policy, FOREST).mean] * 2)
