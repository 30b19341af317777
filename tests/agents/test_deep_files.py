"""Opening files of the wrong kind, interrupted training, and a machine without torch."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import deep
from mdp import FileError
from mdp.training.checkpoints import read_tree, write_tree
from support.tiny_problems import Scripted, clock, quick, uneven_model, weights


def test_files_of_other_kinds_are_named(tmp_path):
    model, path = uneven_model(), tmp_path / "file.npz"
    model.save(path)
    with pytest.raises(FileError, match="holds no network"):
        deep.load(path)
    quick("dqn", model).save(path)
    with pytest.raises(FileError, match="holds a DQN"):
        deep.PPO.load(path, model)
    with pytest.raises(FileError, match="was trained on"):
        deep.load(path, "CartPole-v1")


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved["network"].update(weights=np.zeros(3)),
        lambda saved: saved["architecture"].update(activation="eval"),
        lambda saved: saved["architecture"].update(hidden=(10**6, 10**6)),
        lambda saved: saved.pop("action_space"),
    ],
)
def test_a_damaged_policy_is_refused(damage, tmp_path):
    path = tmp_path / "policy.npz"
    quick("ppo", "CartPole-v1").snapshot().save(path)
    saved = read_tree(path, "network_policy")
    damage(saved)
    write_tree(path, "network_policy", saved)
    with pytest.raises(FileError, match="damaged"):
        deep.load(path)


def test_a_saved_stochastic_policy_samples_alike(tmp_path):
    policy = quick("sac", "Pendulum-v1").stochastic_policy()
    policy.save(tmp_path / "policy")
    loaded, seen = deep.load(tmp_path / "policy"), [1.0, 0, 0]
    assert loaded(seen, rng=1) == policy(seen, rng=1) != policy(seen, rng=2)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_on_an_env_a_loaded_agent_ends_the_old_episode_and_starts_anew(name, tmp_path):
    env = Scripted(spaces.Discrete(2), observe=clock)
    settings = {"envs": 1} if name == "ppo" else {}
    quick(name, env, **settings).learn(2, total=4).save(tmp_path / "agent")
    steps = deep.load(tmp_path / "agent", env).learn(2).buffer.stored()
    assert steps.observations.ravel().tolist() == [0, 1, 0, 1]
    assert steps.ended.tolist() == [False, True, False, False]


def test_ctrl_c_leaves_an_agent_that_goes_on_as_if_never_stopped():
    def interrupting(t, action):
        if len(env.taken) == 50:
            signal.raise_signal(signal.SIGINT)
        return 1.0

    env = Scripted(spaces.Discrete(2), pay=interrupting)
    agent = quick("dqn", env)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(400)
    assert 50 <= agent.steps < 400
    unbroken = quick("dqn", Scripted(spaces.Discrete(2))).learn(400)
    assert np.array_equal(weights(agent.learn(400 - agent.steps)), weights(unbroken))


def test_without_torch_the_import_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; import deep"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install" in result.stderr.splitlines()[-1]
