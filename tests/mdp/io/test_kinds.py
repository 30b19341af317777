"""Every loader names the call that opens a file of another kind."""

import re
from pathlib import Path

import pytest

import deep
from mdp import FileError, LinearDynamics, load, load_policy, worlds
from mdp.io import kinds
from mdp.io.loading import file_kind
from planners import QLearning, solve

STORED = Path(__file__).parents[2] / "files" / "format2"
# For a stored file of each kind: the kind, and the call that an error must name.
FILES = {
    "model.npz": (kinds.MODEL, "mdp.load(path)"),
    "pictures.npz": (kinds.MODEL, "mdp.load(path)"),
    "../format3/stages.npz": (kinds.MODEL, "mdp.load(path)"),
    "pomdp.npz": (kinds.POMDP_MODEL, "mdp.load(path)"),
    "game.npz": (kinds.GAME, "mdp.load(path)"),
    "policy.npz": (kinds.POLICY, "mdp.load_policy(path, model)"),
    "controller.npz": (kinds.CONTROLLER, "mdp.load_policy(path, pomdp)"),
    "dqn.checkpoint.npz": (kinds.CHECKPOINT, "DQN.load(path, problem)"),
    "dqn.policy.npz": (kinds.NETWORK_POLICY, "deep.load(path)"),
    "learned_mpc.policy.npz": (kinds.MODEL_PLANNER, "deep.load(path)"),
    "linear.dynamics.npz": (kinds.LINEAR_DYNAMICS, "mdp.LinearDynamics.load(path)"),
    "mlp.dynamics.npz": (kinds.MLP_DYNAMICS, "deep.MLPDynamics.load(path)"),
}
NETWORKS = {kinds.CHECKPOINT, kinds.NETWORK_POLICY, kinds.MODEL_PLANNER, kinds.MLP_DYNAMICS}
LOADERS = {
    "load": (load, {kinds.MODEL, kinds.POMDP_MODEL, kinds.GAME, kinds.POLICY, kinds.CONTROLLER}),
    "load_policy": (load_policy, {kinds.POLICY, kinds.CONTROLLER}),
    "agent": (lambda path: QLearning.load(path, worlds.dyna_maze()), {kinds.CHECKPOINT}),
    "dynamics": (LinearDynamics.load, {kinds.LINEAR_DYNAMICS}),
    "deep": (deep.load, NETWORKS),
}


@pytest.mark.parametrize("name", LOADERS)
def test_a_loader_names_the_call_for_every_other_kind(name):
    loader, accepted = LOADERS[name]
    for file, (kind, call) in FILES.items():
        if kind not in accepted:
            with pytest.raises(FileError, match=re.escape(f"Open it with {call}.")):
                loader(STORED / file)


def test_the_kind_of_an_archive():
    found = {file: file_kind(STORED / file) for file in FILES}
    assert found == {file: kind for file, (kind, _) in FILES.items()}
    assert {*found.values(), kinds.RUN} == kinds.KINDS.keys()


def test_deep_load_names_the_class_of_a_tabular_checkpoint():
    with pytest.raises(FileError, match=r"Open it with QLearning\.load\(path, problem\)"):
        deep.load(STORED / "q_learning.checkpoint.npz")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_tables_have_kinds_too(tmp_path, suffix):
    model, policy, controller = (tmp_path / f"{name}{suffix}" for name in "abc")
    load(STORED / "model.npz").save(model)
    solve(load(model)).save(policy)
    load(STORED / "controller.npz").save(controller)
    assert file_kind(model) == kinds.MODEL
    assert (file_kind(policy), file_kind(controller)) == (kinds.POLICY, kinds.CONTROLLER)
    for loader, path, call in [
        (load_policy, model, "mdp.load(path)"),
        (load, policy, "mdp.load_policy(path, model)"),
        (load, controller, "mdp.load_policy(path, pomdp)"),
        (load_policy, controller, "mdp.load_policy(path, pomdp)"),
    ]:
        with pytest.raises(FileError, match=re.escape(call)):
            loader(path)


def test_a_map_has_no_kind(tmp_path):
    (tmp_path / "map.txt").write_text("S . G")
    assert file_kind(tmp_path / "map.txt") is None
