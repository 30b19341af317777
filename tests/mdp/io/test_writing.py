"""What every writer keeps: permissions, read-only files, a workbook's sheets, a trained agent."""

import errno
import os
import stat
import tempfile
from pathlib import Path

import pytest
from openpyxl import Workbook
from openpyxl.chart import BarChart

from mdp import CheckpointCallback, EvaluationCallback, FileError, load, worlds
from mdp.io.files import atomic_write
from planners import QLearning, solve

FOREST = worlds.forest()


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes.")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replacement_is_never_more_open_than_the_old_file(tmp_path, mode):
    (path := tmp_path / "a").touch()
    path.chmod(mode)
    with atomic_write(path):
        [draft] = tmp_path.glob(".*.part")
        assert mode_of(draft) & ~mode == 0
    assert mode_of(path) == mode


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FOREST.save("~old model.csv")
    assert load("~old model.csv") == load(tmp_path / "~old model.csv") == FOREST


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    FOREST.save(tmp_path / "new.csv")
    assert mode_of(tmp_path / "new.csv") == mode_of(tmp_path / "usual")


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "a.xlsx"])
def test_a_read_only_file_is_kept(tmp_path, name):
    (path := tmp_path / name).write_bytes(b"mine")
    path.chmod(0o444)
    with pytest.raises(FileError, match="read-only"):
        FOREST.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"mine"]


def test_a_disk_without_modes_or_fsync_takes_a_file(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_bytes(b"old")
    monkeypatch.setattr(os, "chmod", failing(errno.EPERM))
    monkeypatch.setattr(os, "fsync", failing(errno.EINVAL))
    FOREST.save(path)
    assert load(path) == FOREST
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(FileError, match="space"):
        solve(FOREST).save(path)
    assert load(path) == FOREST


@pytest.mark.parametrize("other", ["notes", "chart", "encrypted"])
def test_a_workbook_with_other_sheets_is_kept(tmp_path, other):
    path, book = tmp_path / "a.xlsx", Workbook()
    FOREST.save(path)
    FOREST.save(path)
    book.active.title = "Table"
    book.create_chartsheet().add_chart(BarChart()) if other == "chart" else book.create_sheet()
    path.write_bytes(b"\xd0\xcf\x11\xe0") if other == "encrypted" else book.save(path)
    before = path.read_bytes()
    for subject in (FOREST, solve(FOREST), solve(FOREST).policy):
        with pytest.raises(FileError, match="would be lost"):
            subject.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("unusable", [0, 1, 2])
def test_an_agent_is_kept_in_the_first_folder_that_takes_it(tmp_path, monkeypatch, unusable):
    folders = [tmp_path / name for name in ("wanted", "current", "temporary")]
    for folder in folders:
        folder.mkdir()
    monkeypatch.chdir(folders[1])
    monkeypatch.setattr(tempfile, "tempdir", str(folders[2]))
    replace = os.replace

    def selective(source, target):
        fails = Path(target).name == "a.npz" or Path(target).parent in folders[:unusable]
        (failing(errno.ENOSPC) if fails else replace)(source, target)

    monkeypatch.setattr(os, "replace", selective)
    with pytest.raises(FileError, match="space") as caught:
        QLearning(FOREST, seed=0).learn(30).save(folders[0] / "a.npz")
    [kept] = tmp_path.glob("*/*")
    assert kept.parent == folders[unusable] and str(kept) in str(caught.value)
    assert QLearning.load(kept, FOREST).steps == 30


def test_a_callback_refuses_its_path_before_any_training(tmp_path):
    agent = QLearning(FOREST, seed=0)
    for callback in (
        CheckpointCallback(tmp_path, every=100),
        EvaluationCallback(every=100, save_best=tmp_path),
    ):
        with pytest.raises(FileError, match="folder"):
            agent.learn(100, callbacks=[callback])
    assert agent.steps == 0
