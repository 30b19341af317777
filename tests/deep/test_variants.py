"""The papers' plain algorithms, the hooks for a variant, diagnostics, and networks as modules."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces

import deep
from mdp import PolicyError, worlds
from mdp.training.checkpoints import read_checkpoint, write_tree
from mdp.training.hyperparameters import setting, settings
from support.tiny_problems import (
    CONTINUOUS,
    EVERY,
    Scripted,
    clock,
    quick,
    target_practice,
    uneven_model,
    weights,
)

# These are in the method's own paper.
PUBLISHED = {"dqfd": {"double", "dueling", "prioritized", "n_step"}}


def problem_for(name):
    return target_practice if name in CONTINUOUS else worlds.forest().replace(time_limit=9)


@pytest.mark.parametrize("name", EVERY)
def test_plain_switches_every_addition_off(name, tmp_path):
    agent = quick(name, problem_for(name), plain=True).learn(60)
    assert set(agent._additions()) == PUBLISHED.get(name, set())
    assert set(quick(name, problem_for(name))._additions()) > set(agent._additions())
    agent.save(tmp_path / "agent.npz")
    assert deep.load(tmp_path / "agent.npz", problem_for(name)).plain


@pytest.mark.parametrize("name", ["self_play", "deep_dyna", "learned_mpc"])
def test_the_other_learners_have_a_plain_form_too(name):
    problem = worlds.pig(goal=4) if name == "self_play" else target_practice
    sizes = {"hidden": (4,)} if name == "self_play" else {"model_updates": 1, "members": 1}
    agent = deep.METHODS[name](problem, plain=True, warmup_steps=64, seed=0, **sizes).learn(65)
    assert agent._additions() == [] and agent.diagnostics


def test_a_setting_given_beside_plain_holds():
    agent = deep.DQN(worlds.forest(), plain=True, double=True, huber=False)
    assert agent._additions() == ["double"] and not agent.huber


@pytest.mark.parametrize("problem", [worlds.forest(), "CartPole-v1"])
@pytest.mark.parametrize(
    ("method", "base"),
    [(deep.DQN, {}), (deep.PPO, {}), (deep.PPO, {"recurrent": True}), (deep.A2C, {})],
)
def test_passing_a_defaults_own_value_changes_nothing(method, base, problem):
    usual = method(problem, **base)
    for field in dataclasses.fields(usual):
        if field.name != "problem":
            same = method(problem, **base | {field.name: getattr(usual, field.name)})
            assert same._settings() == usual._settings(), field.name


@pytest.mark.parametrize(
    ("name", "hook"),
    [
        *((name, "compute_losses") for name in ("dqn", "ppo", "a2c", *CONTINUOUS)),
        *((name, "compute_targets") for name in ("dqn", *CONTINUOUS)),
        *((name, "compute_actor_losses") for name in CONTINUOUS),
    ],
)
def test_a_hook_and_a_new_setting_change_what_is_learned(name, hook, monkeypatch, tmp_path):
    base = deep.METHODS[name]

    @settings
    class Variant(base):
        factor: float = setting(1.0)

    setattr(Variant, hook, lambda self, *given: self.factor * getattr(base, hook)(self, *given))
    usual = weights(quick(name, problem_for(name)).learn(80))
    monkeypatch.setitem(deep.METHODS, name, Variant)
    assert np.array_equal(weights(quick(name, problem_for(name)).learn(80)), usual)
    agent = quick(name, problem_for(name), factor=-1.0).learn(80)
    assert not np.array_equal(weights(agent), usual)
    agent.save(tmp_path / "agent.npz")
    assert Variant.load(tmp_path / "agent.npz", problem_for(name)).factor == -1


@pytest.mark.parametrize(
    ("problem", "seen", "options"),
    [
        (uneven_model(), np.arange(4), {}),
        (uneven_model(), np.arange(4), {"hidden": (), "dueling": False}),
        (uneven_model().replace(features=np.arange(8.0).reshape(4, 2)), np.arange(4), {}),
        ("CartPole-v1", np.float32([[0.1, 0, 0, 1], [900, 1, 0, 0]]), {"activation": "tanh"}),
        ("CartPole-v1", np.float32([[0.1, 0, 0, 1]]), {"encoder": torch.nn.Linear(4, 3)}),
    ],
)
def test_a_q_networks_module_gives_its_q_values(problem, seen, options):
    agent = quick("dqn", problem, **options).learn(220)
    module, before = agent.to_module(), agent.q_values(seen)
    assert all(type(layer).__module__.startswith("torch.nn") for layer in module)
    outputs = module(torch.from_numpy(seen))
    assert outputs.detach().numpy() == pytest.approx(before, rel=1e-4, abs=1e-4)
    outputs.sum().backward()
    torch.optim.SGD(module.parameters(), 1.0).step()
    assert np.array_equal(agent.q_values(seen), before)


@pytest.mark.parametrize("name", ["ppo", "ddpg", "sac"])
def test_an_actors_module_gives_its_actions(name):
    agent = quick(name, Scripted(spaces.Box(-1, 1, (2,)), observe=clock)).learn(120)
    actions = agent.to_module()(torch.tensor([[2.0]])).detach().numpy()
    assert actions[0] == pytest.approx(agent([2.0]), abs=1e-5)


def test_a_recurrent_network_is_refused_as_a_module():
    with pytest.raises(PolicyError, match="recurrent"):
        quick("ppo", worlds.tiger(), recurrent=True).to_module()


@pytest.mark.parametrize("switch", [False, True])
def test_a_checkpoint_in_which_workers_was_a_switch_gets_a_count(switch, tmp_path, monkeypatch):
    quick("ppo", "CartPole-v1").save(path := tmp_path / "agent.npz")
    saved = read_checkpoint(path)
    saved["settings"]["workers"] = switch
    write_tree(path, "checkpoint", saved)
    monkeypatch.setattr(deep.PPO, "_env_copies", lambda agent: (agent.envs, 1))
    assert deep.load(path, "CartPole-v1").workers == (2 if switch else 1)


@pytest.mark.parametrize(
    ("problem", "wrong"),
    [(worlds.forest(), torch.tensor([0, 3])), ("CartPole-v1", torch.zeros(2, 5))],
)
def test_a_hook_that_passes_other_observations_is_refused(problem, wrong):
    with pytest.raises(ValueError, match="its own observations"):
        deep.DQN(problem).online_q(wrong)
