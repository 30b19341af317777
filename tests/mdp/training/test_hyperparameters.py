"""The one settings mechanism, and the hooks that a user's own agent writes."""

import numpy as np
import pytest

from mdp import Agent, FileError, worlds
from mdp._utils.checks import check_count
from mdp._utils.keywords import options_of
from mdp.training.hyperparameters import setting, settings, stored_settings


@settings
class Base:
    width: int = setting(2, check_count, fixed=True)
    batch_size: int | None = setting(8, check_count)
    step_size: float = setting(0.1, stored=False)


@settings
class Derived(Base):
    batch_size: int = 4


def test_a_setting_gives_the_keyword_its_default_and_its_check():
    assert options_of(Derived) == {"width": 2, "batch_size": 4, "step_size": 0.1}
    assert stored_settings(Derived(batch_size=1e3)) == {"width": 2, "batch_size": 1000}
    assert Base(batch_size=None).batch_size is None
    with pytest.raises(ValueError, match="batch_size must be a whole number"):
        Derived(batch_size=None)


def test_an_assignment_is_checked_or_refused():
    made = Derived()
    made.batch_size, made.width = 16.0, 2
    assert repr(made.batch_size) == "16"
    with pytest.raises(ValueError, match="batch_size"):
        made.batch_size = 0
    with pytest.raises(AttributeError, match="width=2"):
        made.width = 3


def test_another_librarys_keyword_is_translated():
    with pytest.raises(TypeError, match=r"Derived has no keyword 'lr'.* calls it 'step_size'"):
        Derived(lr=1)


class Counter(Agent):
    """Uses only what the manual promises: `_train`, `_state` and `_restore`."""

    def __init__(self, model, *, seed=None, discount=None, stride=1):
        super().__init__(model, seed=seed, discount=discount)
        self.stride, self.draws, self.slices = stride, np.zeros(0), []

    def _train(self, steps):
        self.slices.append(steps)
        self.draws = np.append(self.draws, self.stride * self.rng.random(steps))

    def _state(self):
        return {"inner": {"draws": self.draws, "note": (1, "a")}}

    def _restore(self, state):
        assert state["inner"]["note"] == (1, "a")
        self.draws = state["inner"]["draws"]


def test_the_documented_hooks_train_save_and_restore(tmp_path):
    forest = worlds.forest()
    first = Counter(forest, seed=0, discount=0.5, stride=3).learn(40, total=100)
    assert sum(first.slices) == first.steps == 40
    first.save(tmp_path / "agent.npz")
    resumed = Counter.load(tmp_path / "agent.npz", forest).learn(60)
    assert (resumed.stride, resumed.discount, resumed.steps) == (3, 0.5, 100)
    assert np.array_equal(resumed.draws, Counter(forest, seed=0, stride=3).learn(100).draws)


def test_an_option_that_was_not_kept_must_be_given_to_load(tmp_path):
    class Renaming(Agent):
        def __init__(self, problem, *, rate=0.1, discount=None):
            super().__init__(problem, discount=discount)
            self.learning_rate = rate

        def _state(self):
            return {}

        def _restore(self, state):
            pass

    path, world = tmp_path / "agent.npz", worlds.forest()
    Renaming(world, rate=0.5).save(path)
    with pytest.raises(FileError, match=r"load\(path, problem, rate="):
        Renaming.load(path, world)
    assert Renaming.load(path, world, rate=0.5).learning_rate == 0.5
