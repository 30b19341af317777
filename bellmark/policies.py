"""Opening a policy from whichever kind of file holds it."""

import importlib

from bellmark.problems import OpenProblem
from mdp import Policy, load_policy
from mdp.files.archive import FilePath, read_archive
from mdp.files.policies import POLICY
from mdp.files.sheets import is_archive
from mdp.training.checkpoints import CHECKPOINT, read_checkpoint
from planners import td


def open_policy(path: FilePath, problem: OpenProblem) -> Policy:
    """A typed table or arrows, a saved policy, or the policy of an agent's checkpoint."""
    kind = read_archive(path).kind if is_archive(path) else POLICY
    if kind == POLICY:
        return load_policy(path, problem.model)
    if kind == CHECKPOINT:
        learners = {learner.__name__: learner for learner in td.METHODS.values()}
        if learner := learners.get(read_checkpoint(path)["agent"]):
            return learner.load(path, problem.reusable).snapshot()
    elif kind in ("model", "run"):
        raise ValueError(f"{path} holds a {kind}, not a policy.")
    return importlib.import_module("deep").load(path)
