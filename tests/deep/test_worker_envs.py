"""Envs in worker processes: no main guard, ids that the user registered, errors and crashes."""

import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from deep import PPO
from deep.collectors.env_copies import WorkerEnvs
from mdp.envs.problem import Problem

SCRIPT = """
import gymnasium as gym
from deep.collectors.env_copies import WorkerEnvs
from mdp.envs.problem import Problem

class Echo(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return action, 1.0, False, False, {}

gym.register("Echo-v0", "__main__:Echo", disable_env_checker=True)
envs = WorkerEnvs(Problem("Echo-v0"), 2, workers=2)
for index in range(2):
    envs.reset(index, 0)
print([outcome[0] for outcome in envs.step([2, 1])])
"""


def test_a_script_with_no_main_guard_can_use_an_id_that_it_registered(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=variables)
    assert done.stdout.strip() == "[2, 1]", done.stderr


def test_an_error_leaves_no_stale_reply_and_a_crash_is_named():
    class Fragile(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(4)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return os._exit(1) if action == 3 else (action, 1 / action, False, False, {})

    envs = WorkerEnvs(Problem(Fragile), 2, workers=2)
    for index in range(2):
        envs.reset(index, 0)
    with pytest.raises(ZeroDivisionError):
        envs.step([0, 1])
    assert [outcome[0] for outcome in envs.step([1, 2])] == [1, 2]
    with pytest.raises(RuntimeError, match="process died"):
        envs.step([3, 1])


def test_workers_differ_though_their_env_seeds_the_global_generator():
    def make():
        np.random.seed(0)  # noqa: NPY002
        env = gym.make("CartPole-v1", max_episode_steps=1)
        return gym.wrappers.TransformReward(env, lambda _: np.random.random())  # noqa: NPY002

    returns = PPO(make, seed=0, envs=2, workers=2).learn(10).metrics["return"]
    assert returns.is_unique and len(returns) >= 10
