"""Whatever changes, a folder never gives back the results of something else."""

import dataclasses
import datetime
import functools
import logging
import random
import re
import subprocess
import sys
import threading
from collections import defaultdict, deque
from decimal import Decimal
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from bellmark import compare, sweep
from bellmark.running.fingerprints import fingerprint
from mdp import MDP, FileError, worlds

pytestmark = pytest.mark.usefixtures("no_pictures")

WORLD = worlds.gridworld_4x3(discount=0.9)
TWO_ARMS = MDP.from_transitions([(0, 0, 0, 1, 0), (0, 1, 0, 1, 1)], discount=0.5)


@dataclasses.dataclass(slots=True)
class Slotted:
    amount: int


def chain(last):
    return functools.reduce(lambda inner, _: {"next": inner}, range(3000), last)


def tagged(amount):
    def function():
        return function.amount

    function.amount = amount
    return function


HOLDERS = {
    "DataFrame": lambda x: pd.DataFrame({"a": [0.5, x], "b": ["p", "q"]}),
    "a Series' index": lambda x: pd.Series([1.0, 2.0], index=["a", f"b{x}"]),
    "deque": lambda x: deque([1, x]),
    "Fraction": lambda x: Fraction(x, 7),
    "Decimal": lambda x: Decimal(x),
    "date": lambda x: datetime.date(2020, 1, x),
    "slots": Slotted,
    "mask": lambda x: np.ma.array([1, 2], mask=[x == 1, False]),
    "sparse": lambda x: sp.csr_array([[0, x]]),
    "ufunc": lambda x: [np.sin, np.cos][x - 1],
    "bound builtin": lambda x: {"a": x}.get,
    "generator's seed": np.random.default_rng,
    "pattern": lambda x: re.compile("a" * x),
    "default": lambda x: defaultdict(lambda: x),
    "cache": lambda x: functools.cache(lambda: x),
    "function's attribute": tagged,
    "deep": chain,
    "repeat": lambda x: (lambda a, b: [a, b, [a, b][x - 1]])([0, []], [1, []]),
    "set of objects": lambda x: {Fraction(1, 3), Fraction(x, 5)},
    "large space": lambda x: gym.spaces.Box(0, np.r_[np.ones(900), x, np.ones(900)], dtype=float),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_fingerprint_follows_the_contents_of_anything(holder):
    assert fingerprint(holder(1)) == fingerprint(holder(1)) != fingerprint(holder(2))


@pytest.mark.parametrize("kind", ["DataFrame", "deque", "Fraction"])
def test_a_factory_whose_data_changed_is_refused(kind, tmp_path):
    def row(data):
        return {"a": lambda problem, *, seed: [len(str(data)) % 2]}

    compare(TWO_ARMS, row(HOLDERS[kind](1)), seeds=1, out=tmp_path)
    compare(TWO_ARMS, row(HOLDERS[kind](1)), seeds=2, out=tmp_path)
    with pytest.raises(FileError, match="different code or data"):
        compare(TWO_ARMS, row(HOLDERS[kind](2)), seeds=2, out=tmp_path)


def test_what_cannot_be_read_counts_as_changed(tmp_path):
    actions = (1 for _ in range(9))
    methods = {"a": lambda problem, *, seed: [next(actions)]}
    assert compare(TWO_ARMS, methods, seeds=1, out=tmp_path).runs["value"][0] == pytest.approx(2)
    with pytest.raises(FileError, match="a generator that cannot be checked"):
        compare(TWO_ARMS, methods, seeds=1, out=tmp_path)


def test_locks_logs_and_the_global_generators_do_not_stop_a_resume():
    def tools():
        return [threading.Lock(), logging.getLogger("a"), sys.stderr, random.choice, np.random.rand]

    before = fingerprint(tools())
    random.random()
    assert fingerprint(tools()) == before


class Market(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, prices):
        self.prices = prices

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return 0, {}

    def step(self, action):
        self.day += 1
        return 0, self.prices.iat[self.day, 0], self.day == 150, False, {}


def test_an_envs_data_counts_beyond_the_trial_steps(tmp_path):
    prices = pd.DataFrame({"close": np.ones(200)})
    for _ in range(2):
        compare(Market(prices), ["random"], seeds=1, episodes=1, out=tmp_path)
    prices.iat[140, 0] = 9
    with pytest.raises(FileError, match="a different problem"):
        compare(Market(prices), ["random"], seeds=1, episodes=1, out=tmp_path)


class Amount:
    def __init__(self, amount):
        self.amount = amount

    def __float__(self):
        return float(self.amount)


@pytest.mark.parametrize("kind", [Fraction, Decimal, Amount])
def test_a_sweep_runs_each_value_even_if_they_print_alike(kind, tmp_path):
    def mixture(problem, *, seed, chance):
        return np.array([[1 - float(chance), float(chance)]])

    for _ in range(2):
        values = [kind("0.25"), kind("0.5")]
        found = sweep(TWO_ARMS, {"a": mixture}, over="a.chance", values=values, out=tmp_path)
        assert list(found.summary.query("method == 'a'")["value"]) == pytest.approx([0.5, 1])
    assert len(list(tmp_path.glob("*/settings.json"))) == 2


def test_a_sweep_shows_its_parameters_and_refuses_others(tmp_path):
    def swept(reward, slip):
        given = {"parameters": {"step_reward": reward}, "seeds": 1, "out": tmp_path}
        return sweep("gridworld_4x3", ["solve"], over="slip", values=[slip], **given)

    assert str(swept(-0.5, 0.1)).startswith("gridworld_4x3 (step_reward=-0.5), by slip")
    with pytest.raises(FileError, match=r"another sweep.*step_reward=-0\.5"):
        swept(-1, 0.2)


def test_a_model_keeps_its_digest_while_a_new_field_is_unused():
    fields = [("notes", object, dataclasses.field(default_factory=dict))]
    later = dataclasses.make_dataclass("MDP", fields, bases=(MDP,), frozen=True, eq=False)
    later.__module__ = MDP.__module__
    assert fingerprint(later(**WORLD._fields())) == fingerprint(WORLD)
    others = [
        later(**WORLD._fields(), notes={"a": 1}),
        WORLD.replace(groups={"a": [(0, 0)]}),
        WORLD.replace(groups={"a": [(0, 1)]}),
    ]
    assert len(set(map(fingerprint, [WORLD, *others]))) == 4


def test_a_folder_in_use_is_refused(tmp_path):
    def meddler(problem, *, seed):
        with pytest.raises(FileError, match="in use"):
            compare(WORLD, ["solve"], out=tmp_path / "one")
        return [1]

    def sweeper(problem, *, seed):
        with pytest.raises(FileError, match="in use"):
            sweep(WORLD, ["solve"], over="discount", values=[0.1], out=tmp_path / "two")
        return [1]

    assert not compare(TWO_ARMS, {"a": meddler}, seeds=1, out=tmp_path / "one").failures
    over = {"over": "discount", "values": [0.5], "seeds": 1}
    assert not sweep(TWO_ARMS, {"a": sweeper}, **over, out=tmp_path / "two").failures


def test_a_killed_process_leaves_no_lock(tmp_path):
    code = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); input('!')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / ".lock"], **pipes) as other:
        other.stdout.read(1)
        with pytest.raises(FileError, match="in use"):
            compare(TWO_ARMS, ["solve"], out=tmp_path)
        other.kill()
    assert not compare(TWO_ARMS, ["solve"], out=tmp_path).failures
