"""Opening a policy from whichever kind of file holds it."""

import importlib
from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium.spaces import flatdim

from bellmark.problems import OpenProblem
from mdp import FileError, Policy, load_policy
from mdp.continuous.known import has_dynamics
from mdp.files.archive import FilePath, read_archive
from mdp.files.policies import POLICY
from mdp.files.sheets import is_archive
from mdp.problems import make_env
from mdp.training.checkpoints import CHECKPOINT, read_checkpoint
from planners import td


def open_policy(path: FilePath, problem: OpenProblem) -> Policy:
    """A typed table or arrows, a saved policy, or the policy of an agent's checkpoint."""
    if Path(path).suffix.lower() == ".zip":
        raise FileError(
            f"{path} is not opened, since Stable-Baselines3's files hold code. Load it in Python, "
            "and pass the model to mdp.evaluate."
        )
    kind = read_archive(path).kind if is_archive(path) else POLICY
    if kind == POLICY:
        if problem.model is None and has_dynamics(problem.reusable):
            raise FileError(
                f"{path} is a table, and {problem.title} has continuous states. To score the "
                "planner there, give `solve` as the policy."
            )
        return load_policy(path, problem.model)
    if kind == CHECKPOINT:
        learners = {learner.__name__: learner for learner in td.METHODS.values()}
        if learner := learners.get(read_checkpoint(path)["agent"]):
            return learner.load(path, problem.reusable).snapshot()
    elif not kind.endswith(("policy", "planner")):
        raise FileError(f"{path} holds a saved {kind}, not a policy.")
    policy = importlib.import_module("deep").load(path)
    if hasattr(policy, "network"):
        _check_spaces(path, (policy.network.observations.space, policy.actions.space), problem)
    return policy


def _check_spaces(path: FilePath, trained: tuple[Any, Any], problem: OpenProblem) -> None:
    """A network would answer for a smaller model than its own, and mean nothing by it."""
    with closing(make_env(problem.reusable)) as env:
        wanted = env.observation_space, env.action_space
    for own, other in zip(trained, wanted, strict=True):
        if (type(own), flatdim(own)) != (type(other), flatdim(other)):
            raise FileError(
                f"{path} was trained on observations {trained[0]} and actions {trained[1]}, and "
                f"{problem.name} has {wanted[0]} and {wanted[1]}."
            )
