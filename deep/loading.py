"""Opening a saved agent or policy whatever its kind."""

from __future__ import annotations

from typing import Any

from deep.model_based import MLPDynamics
from deep.model_based.learned_mpc import ModelPlanner
from deep.policies import rebuild
from mdp.envs.problem import ProblemLike
from mdp.errors import FileError
from mdp.io import kinds
from mdp.io.archive import require_kind
from mdp.io.files import FilePath
from mdp.policies.policy import Policy
from mdp.training.checkpoints import read_tree, reading
from mdp.training.registry import DEEP, method_of_agent

_KINDS = (kinds.CHECKPOINT, kinds.NETWORK_POLICY, kinds.MODEL_PLANNER, kinds.MLP_DYNAMICS)


def load(path: FilePath, problem: ProblemLike | None = None, **overrides: Any) -> Any:
    """Open a saved deep agent, network policy or learned model.

    With `problem`, a checkpoint gives the agent, ready to go on learning, and `overrides` replace
    its settings, as in `device="cuda"`. Without one it gives the agent's frozen policy. A network
    with your own encoder needs `encoder=` again, since a file holds no code.
    """
    kind = require_kind(path, _KINDS, "a network")
    if kind == kinds.MLP_DYNAMICS:
        return MLPDynamics.load(path, **overrides)
    saved = read_tree(path, kind)
    with reading(path):
        if kind != kinds.CHECKPOINT:
            return _policy(saved, path, overrides)
        method = method_of_agent(name := saved["agent"])
        if method is None or method.family != DEEP:
            raise kinds.wrong_kind(path, kind, "a deep agent", name)
        if problem is None:
            return _policy(saved["state"]["policy"], path, overrides)
    del saved  # It may hold a large buffer, which the agent is about to read again.
    return method.load().load(path, problem, **overrides)


def _policy(saved: dict[str, Any], path: FilePath, overrides: dict[str, Any]) -> Policy:
    if "search" in saved:
        return ModelPlanner.rebuild(saved, **overrides)
    if unknown := overrides.keys() - {"encoder"}:
        raise FileError(
            f"{path} opens as a frozen policy, which takes no {', '.join(unknown)}. "
            "To change an agent's settings, pass a checkpoint and its problem."
        )
    return rebuild(saved, **overrides)
