"""Earlier checkpoints get what was added later, and current ones are left as they are."""

from pathlib import Path

import numpy as np
import pytest

from mdp import load, worlds
from mdp.io.archive import read_archive
from mdp.io.migrations import migrate_checkpoint
from mdp.training.checkpoints import read_checkpoint, write_tree
from mdp.training.registry import METHODS
from planners import DynaQ, QLearning

STORED = Path(__file__).parents[2] / "files"


@pytest.mark.parametrize(("name", "learner"), [("q_learning", QLearning), ("dyna_q", DynaQ)])
def test_visits_are_recovered_from_what_format_1_counted(name, learner):
    folder = STORED / "format1"
    agent = learner.load(folder / f"{name}.checkpoint.npz", load(folder / "model.npz"))
    assert agent.visits.sum() == agent.steps == 30


def test_a_subclass_that_passes_its_settings_on_resumes_without_later_additions(tmp_path):
    class Subclass(QLearning):
        def __init__(self, problem, **settings):
            super().__init__(problem, **settings)

    saved = read_checkpoint(STORED / "format1" / "q_learning.checkpoint.npz")
    write_tree(tmp_path / "old.npz", "checkpoint", saved | {"agent": "Subclass"})
    agent = Subclass.load(tmp_path / "old.npz", load(STORED / "format1" / "model.npz"))
    assert agent.restarts is False


@pytest.mark.parametrize("name", ["dyna_q", "double_q_learning", "dqn"])
def test_a_current_checkpoint_is_not_changed(name, tmp_path):
    METHODS[name].load()(worlds.forest(), seed=0).learn(20).save(path := tmp_path / "agent.npz")
    saved = read_checkpoint(path)
    migrate_checkpoint(saved, options=saved["settings"])
    write_tree(tmp_path / "again.npz", "checkpoint", saved)
    before, after = read_archive(path), read_archive(tmp_path / "again.npz")
    assert before.header == after.header
    np.testing.assert_equal(before.arrays, after.arrays)
