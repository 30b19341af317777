"""Opening a policy from whichever kind of file holds it."""

import importlib
from pathlib import Path
from typing import Any

from gymnasium.spaces import flatdim

from bellmark.problems import NamedProblem
from mdp import FileError, Policy, load_policy
from mdp.continuous.conversion import has_dynamics
from mdp.io.archive import FilePath, read_archive
from mdp.io.controllers import CONTROLLER
from mdp.io.policies import POLICY
from mdp.io.sheets import is_archive
from mdp.training.checkpoints import CHECKPOINT, read_checkpoint
from mdp.training.registry import DEEP, method_of_agent


def open_policy(path: FilePath, problem: NamedProblem) -> Policy:
    """A typed table or arrows, a saved policy, or the policy of an agent's checkpoint."""
    if Path(path).suffix.lower() == ".zip":
        raise FileError(
            f"{path} is not opened, since Stable-Baselines3's files hold code. Load it in Python, "
            "and pass the model to mdp.evaluate."
        )
    kind = read_archive(path).kind if is_archive(path) else POLICY
    if kind == CONTROLLER:
        return load_policy(path)
    if kind == POLICY:
        if problem.pomdp is not None and not is_archive(path):
            return load_policy(path, problem.pomdp)
        if problem.model is None and has_dynamics(problem.given):
            raise FileError(
                f"{path} is a table, and {problem.title} has continuous states. To score the "
                "planner there, give `solve` as the policy."
            )
        return load_policy(path, problem.model)
    if kind == CHECKPOINT:
        learner = method_of_agent(read_checkpoint(path)["agent"])
        if learner is not None and learner.family != DEEP:
            return learner.load().load(path, problem.given).snapshot()
    elif not kind.endswith(("policy", "planner")):
        raise FileError(f"{path} holds a saved {kind}, not a policy.")
    policy = importlib.import_module("deep").load(path)
    if hasattr(policy, "network"):
        _check_spaces(path, (policy.network.observations.space, policy.actions.space), problem)
    return policy


def _check_spaces(path: FilePath, trained: tuple[Any, Any], problem: NamedProblem) -> None:
    """A network would answer for a smaller model than its own, and mean nothing by it."""
    wanted = problem.observation_space, problem.action_space
    for own, other in zip(trained, wanted, strict=True):
        if (type(own), flatdim(own)) != (type(other), flatdim(other)):
            raise FileError(
                f"{path} was trained on observations {trained[0]} and actions {trained[1]}, and "
                f"{problem.name} has {wanted[0]} and {wanted[1]}."
            )
