"""Opening the policy in a file, for a given problem."""

import importlib
from pathlib import Path
from typing import Any

from gymnasium.spaces import flatdim

from bellmark.inputs.problems import NamedProblem
from mdp import FileError, Policy, load_policy
from mdp.continuous.conversion import has_dynamics
from mdp.io import kinds
from mdp.io.archive import is_archive, read_header
from mdp.io.files import FilePath
from mdp.training.registry import DEEP, Method, method_of_agent

POLICY_KINDS = (
    kinds.POLICY,
    kinds.CONTROLLER,
    kinds.CHECKPOINT,
    kinds.NETWORK_POLICY,
    kinds.MODEL_PLANNER,
)


def open_policy(path: FilePath, problem: NamedProblem) -> Policy:
    """The policy in a table, a grid of arrows, a saved policy or an agent's checkpoint."""
    if Path(path).suffix.lower() == ".zip":
        raise FileError(
            f"{path} is not opened, since Stable-Baselines3's files hold code. Load it in Python, "
            "and pass the model to mdp.evaluate."
        )
    if not is_archive(path):
        return load_policy(path, problem.pomdp) if problem.pomdp else _open_table(path, problem)
    kind, _ = read_header(path)
    if kind not in POLICY_KINDS:
        raise kinds.wrong_kind(path, kind, "a policy")
    if kind == kinds.POLICY:
        return _open_table(path, problem)
    if kind == kinds.CONTROLLER:
        return load_policy(path)
    if kind == kinds.CHECKPOINT and (method := saved_agent_method(path)).family != DEEP:
        return method.load().load(path, problem.given).snapshot()
    policy = importlib.import_module("deep").load(path)
    if hasattr(policy, "network"):
        _check_spaces(path, (policy.network.observations.space, policy.actions.space), problem)
    return policy


def saved_agent_method(path: FilePath) -> Method:
    """The built-in method whose checkpoint this is. A file never names code to import."""
    agent = read_header(path)[1].get("agent")
    if (method := method_of_agent(str(agent))) is None:
        raise kinds.wrong_kind(path, kinds.CHECKPOINT, "a built-in agent", agent)
    return method


def _open_table(path: FilePath, problem: NamedProblem) -> Policy:
    if problem.model is None and has_dynamics(problem.given):
        raise FileError(
            f"{path} is a table, and {problem.title} has continuous states. To score the "
            "planner there, give `solve` as the policy."
        )
    return load_policy(path, problem.model)


def _check_spaces(path: FilePath, trained: tuple[Any, Any], problem: NamedProblem) -> None:
    """Refuse other spaces, since a network would silently act on a smaller model than its own."""
    wanted = problem.observation_space, problem.action_space
    for saved, needed in zip(trained, wanted, strict=True):
        if (type(saved), flatdim(saved)) != (type(needed), flatdim(needed)):
            raise FileError(
                f"{path} was trained on observations {trained[0]} and actions {trained[1]}, and "
                f"{problem.name} has {wanted[0]} and {wanted[1]}."
            )
