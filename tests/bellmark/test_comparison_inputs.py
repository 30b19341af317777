"""A change to an env and a model's normaliser reach every run, and names stay text."""

import base64
import re
from xml.etree.ElementTree import fromstring

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from bellmark import compare, sweep
from mdp import MDP, FileError, evaluate, gridworld, load
from planners import value_iteration


class ConstantReward(gym.Env, gym.utils.EzPickle):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        self.pay = 1.0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.pay, True, False, {}


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_env_that_rebuilds_itself_keeps_its_change(jobs, tmp_path, no_pictures):
    env = gym.wrappers.TimeLimit(ConstantReward(), 5)
    env.unwrapped.pay = -3.0
    methods = {"own": lambda problem, *, seed: lambda _: int(problem.unwrapped.pay < 0)}
    options = {"seeds": 1, "episodes": 2, "jobs": jobs, "out": tmp_path}
    assert list(compare(env, methods, **options).runs["value"]) == [-3, -3]
    env.unwrapped.pay = 4.0
    with pytest.raises(FileError, match="a different problem"):
        compare(env, methods, **options)


class AboveOrBelow(gym.Env):
    """A reward of 1 for saying on which side of 100 a number lies."""

    observation_space = gym.spaces.Box(99, 101, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([99 + 2 * self.side]), {}

    def step(self, action):
        return np.float32([100]), float(action == self.side), True, False, {}


def normalised(problem, *, seed):
    """A model that answers by the sign of what it is shown."""
    venv = VecNormalize(DummyVecEnv([AboveOrBelow]), training=False)
    venv.obs_rms.mean[:] = 100
    model = A2C("MlpPolicy", venv, seed=seed, learning_rate=0, policy_kwargs={"net_arch": []})
    with torch.no_grad():
        model.policy.action_net.weight[:] = torch.tensor([[-1.0], [1.0]])
    return model


def test_a_model_keeps_its_normaliser(tmp_path, no_pictures):
    finished = normalised(None, seed=0)
    methods = {"made": normalised, "finished": finished}
    options = {"steps": 5, "seeds": 1, "episodes": 20, "out": tmp_path}
    made, kept, chance = compare(AboveOrBelow, methods, jobs=2, **options).runs["value"]
    assert made == kept == 1 > chance
    saved = tmp_path / "policies/made.seed0"
    venv = VecNormalize.load(f"{saved}.vecnormalize.pkl", DummyVecEnv([AboveOrBelow]))
    assert evaluate(A2C.load(f"{saved}.zip", env=venv), AboveOrBelow, episodes=20).mean == 1
    compare(AboveOrBelow, methods, **options)
    finished.env.obs_rms.mean[:] = 0
    with pytest.raises(FileError, match="finished for different code or data"):
        compare(AboveOrBelow, methods, **options)


def test_control_characters_are_shown_escaped(tmp_path):
    state, action = "a\x1b[2J状態", "go\x07"
    model = MDP.from_transitions(
        [(state, action, state, 1, 0), (state, "b\x9b", state, 1, 1)], discount=0.5
    )
    result = compare(model, {"row\x1b": {state: action}}, seeds=1, out=tmp_path)
    page = result.report.read_text("utf-8")
    pictures = [base64.b64decode(data) for data in re.findall(r'base64,([^"]+)', page)]
    drawn = "".join(text for picture in pictures for text in fromstring(picture).itertext())
    for text in (str(result), result._repr_html_(), page, drawn):
        assert r"row\x1b" in text
        assert not re.search("[\x07\x1b\x9b]", text)
    assert r"a\x1b[2J状態" in page
    assert r"a\x1b[2J状態" in drawn


def test_messages_and_maps_are_escaped_too(tmp_path):
    with pytest.raises(FileError, match=r"no\\x1b\.csv"):
        load(tmp_path / "no\x1b.csv")
    with pytest.raises(ValueError, match=r"a\\x1b has no"):
        sweep("forest", {"a\x1b": "solve"}, over="a\x1b.colour", values=[1])
    world = gridworld("S\x1bG", discount=0.9, legend={"\x1b": {"wall": True}})
    assert world.grid.text().split() == ["S", r"\x1b", "G"]


@pytest.mark.parametrize("methods", [[value_iteration], {"value_iteration": value_iteration}])
def test_an_exact_planner_may_be_given_as_its_function(methods):
    corridor = gridworld(["S.G"], discount=0.5)
    rows = compare(corridor, methods, seeds=1).summary.reset_index().set_index("method")
    assert rows.loc["value_iteration", "value"] == pytest.approx(0.5)
