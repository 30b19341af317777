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
    with pytest.raises(FileError, match=r"holds an MDP, not a network. Open it with mdp\.load"):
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


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ppo", {"normalize": False}, "trained with normalize=True"),
        ("ppo", {"envs": 4}, "trained with envs=2"),
        ("ppo", {"rollout_steps": 10}, "need a larger rollout_steps"),
        ("dqn", {"hidden": (8,)}, r"trained with hidden=\(16,\)"),
        ("dqn", {"prioritized": True}, "trained with prioritized=False"),
        ("dqn", {"buffer_size": 10}, "need a larger buffer_size"),
    ],
)
def test_loading_changes_only_settings_that_fit_what_was_saved(name, change, message, tmp_path):
    quick(name, "CartPole-v1").learn(30).save(tmp_path / "agent")
    assert deep.load(tmp_path / "agent", "CartPole-v1", batch_size=7).batch_size == 7
    with pytest.raises(FileError, match=message):
        deep.load(tmp_path / "agent", "CartPole-v1", **change)


def test_a_save_that_dies_halfway_leaves_the_last_good_file(tmp_path, monkeypatch):
    agent, path = quick("dqn", uneven_model()).learn(30, total=60), tmp_path / "agent"
    agent.save(path)

    def die(*arguments, **options):
        # Read before any clean-up can run, as after a kill.
        raise SystemExit(deep.load(path, uneven_model()).steps)

    monkeypatch.setattr(np.lib.format, "write_array", die)
    with pytest.raises(SystemExit, match="30"):
        agent.learn(30).save(path)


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
