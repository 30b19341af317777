"""What --out and --plot may replace, and what becomes of a result that cannot be saved."""

import os
import re
from pathlib import Path

import pytest
from openpyxl import Workbook

from bellmark import comparisons
from bellmark.cli import main
from bellmark.cli.compare import read_experiment
from mdp import worlds
from planners import QLearning

TABLE = "state,action,next_state,probability,reward\nA,stay,A,1,1\nA,go,B,1,0\nB,stay,B,1,3\n"
TRAIN = "train forest q_learning --steps 50"
# Each command, and one that differs from it in the problem or the method.
COMMANDS = [
    ("solve forest --out x.csv", "solve forest -p fire=0.5 --out x.csv"),
    ("solve forest --out x.npz", "solve forest --method policy_iteration --out x.npz"),
    ("solve forest --out x.xlsx", "evaluate forest random --out x.xlsx"),
    ("solve forest --plot x.svg", "solve forest --discount 0.5 --plot x.svg"),
    ("evaluate forest random solve --out x.csv", "evaluate forest random --out x.csv"),
    (f"{TRAIN} --out x.npz", "train forest sarsa --steps 50 --out x.npz"),
    (f"{TRAIN} --out x.npz", f"{TRAIN} -p fire=0.5 --resume --steps 60 --out x.npz"),
    (f"{TRAIN} --out x{{steps}}.npz", "train forest sarsa --steps 50 --out x{steps}.npz"),
    (
        "tournament pig random solve -p goal=2 --out x.csv",
        "tournament pig random solve -p goal=3 --out x.csv",
    ),
]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, which is also the home folder, and gives its stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BELLMARK_TRACEBACK", raising=False)
    monkeypatch.setattr(comparisons, "comparison_page", lambda *_: "")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))

    def run(line, status=0):
        code, printed = main(line.split()), capsys.readouterr()
        assert code == status, printed.err
        return printed.err

    return run


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(run, line):
    before = contents()
    message = run(line, status=2)
    assert contents() == before
    return message


@pytest.mark.parametrize(("line", "other"), COMMANDS)
def test_a_command_replaces_only_its_own_unchanged_output(run, line, other):
    run(line)
    run(line)
    assert f"`{line.split()[0]}`" in refused(run, other)
    run(f"{other} --force")
    [path] = Path().glob("x*")
    path.write_bytes(b"mine")
    assert "--force" in refused(run, line)
    run(f"{line} --force")
    assert path.read_bytes() != b"mine"


def test_the_refusal_comes_before_any_training(run, monkeypatch):
    QLearning(worlds.forest()).save("x.npz")
    monkeypatch.setattr(QLearning, "_train", lambda *_: pytest.fail("It trained."))
    assert "--force" in refused(run, f"{TRAIN} --out x.npz")
    Path("x.npz").chmod(0o444)
    assert "read-only" in refused(run, f"{TRAIN} --out x.npz --force")


def test_a_checkpoint_from_python_resumes_and_so_does_a_numbered_one(run):
    QLearning(worlds.forest()).learn(20).save("x.npz")
    run(f"{TRAIN} --out x.npz --resume --discount 0.5")
    assert QLearning.load("x.npz", worlds.forest()).discount == 0.5
    run(f"{TRAIN} --out {{steps}}/x.npz --save-every 25")
    run(f"{TRAIN} --out {{steps}}/x.npz --steps 70 --resume")
    steps = [QLearning.load(x, worlds.forest()).steps for x in sorted(Path().rglob("x.npz"))]
    assert steps == [25, 50, 70, 50]


def test_an_edited_problem_and_another_spelling_of_it_are_the_same_problem(run):
    Path("m.csv").write_text(TABLE, "utf-8")
    run("solve m.csv --discount 0.5 --out best.csv")
    Path("m.csv").write_text(TABLE.replace("A,1,1", "A,1,9"), "utf-8")
    run("solve ~/m.csv --discount 0.5 --out=~/best.csv")
    assert "A,stay" in Path("best.csv").read_text("utf-8")


@pytest.mark.parametrize("out", ["~/m.csv", "new/../m.csv", "soft.csv", "hard.csv"])
def test_no_spelling_of_an_input_is_replaced_even_by_force(run, out):
    Path("m.csv").write_text(TABLE, "utf-8")
    Path("soft.csv").symlink_to("m.csv")
    os.link("m.csv", "hard.csv")
    for line, reason in [
        ("solve ~/m.csv --discount 0.5", "problem itself"),
        ("train m.csv sarsa --discount 0.5", "problem itself"),
        ("evaluate forest m.csv", "among the policies"),
        ("tournament pig a=m.csv random -p goal=2", "among the policies"),
    ]:
        assert reason in refused(run, f"{line} --out={out} --force")


def test_a_companion_file_is_an_input(run):
    Path("m.tra").write_text("2 2 2\n0 0 1 1\n1 0 1 1\n", "utf-8")
    Path("m.srew").write_text("2 1\n0 5\n", "utf-8")
    assert "is read by" in refused(run, "train m.tra sarsa --discount 0.5 --out m.srew --force")


def test_a_workbook_keeps_its_other_sheets_even_under_force(run):
    book = Workbook()
    book.active.title = "Table"
    book.create_sheet("Notes")
    book.save("x.xlsx")
    assert "'Notes'" in refused(run, "solve forest --out x.xlsx --force")


def test_a_table_of_grades_may_grow_and_may_lie_among_the_submissions(run):
    run("solve forest --out class/ann.csv")
    run("evaluate forest class --out class/grades.csv")
    run("evaluate forest class random --out class/grades.csv")
    assert len(Path("class/grades.csv").read_text("utf-8").splitlines()) == 1 + 2


@pytest.mark.parametrize("obstacle", ["held open", "written by another"])
def test_an_agent_that_cannot_be_saved_goes_on_training_into_one_other_file(
    run, monkeypatch, obstacle
):
    replace, train = os.replace, QLearning._train

    def held_open(source, target):
        if Path(target).name == "x.npz":
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    def intruding(self, steps):
        Path("x.npz").write_bytes(b"mine")
        train(self, steps)

    if obstacle == "held open":
        monkeypatch.setattr(os, "replace", held_open)
    else:
        monkeypatch.setattr(QLearning, "_train", intruding)
    message = run(f"{TRAIN} --out x.npz --save-every 20", status=1)
    [kept] = re.findall(r"Saved as (.*) instead", message)
    assert QLearning.load(kept, worlds.forest()).steps == 50
    assert [path.read_bytes() for path in Path().glob("x.npz")] in ([], [b"mine"])


def test_every_path_in_an_experiment_is_relative_to_its_file(run):
    Path("lab").mkdir()
    Path("lab/prices.csv").touch()
    Path("lab/8x8").touch()
    Path("lab/e.toml").write_text(
        'problem = "forest"\nmethods = ["dqfd"]\n'
        'parameters = { data = "prices.csv", map_name = "8x8" }\n'
        'settings.dqfd = { demonstrations = "log.csv", device = "cpu" }\n'
        'sweep.dqfd.teacher = ["a.npz", "~/b.npz"]\n',
        "utf-8",
    )
    found = read_experiment(Path("lab/e.toml"))
    assert found["parameters"] == {"data": str(Path("lab/prices.csv")), "map_name": "8x8"}
    assert found["settings"]["dqfd"] == {
        "demonstrations": str(Path("lab/log.csv")),
        "device": "cpu",
    }
    assert found["over"]["dqfd.teacher"] == [str(Path("lab/a.npz")), str(Path.cwd() / "b.npz")]
