"""The deep methods by name, and opening a saved agent or policy whatever its kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from deep import model_based
from deep.agents.a2c import A2C
from deep.agents.behavior_cloning import BehaviorCloning
from deep.agents.ddpg import DDPG
from deep.agents.dqfd import DQfD
from deep.agents.dqn import DQN
from deep.agents.ppo import PPO
from deep.agents.reinforce import REINFORCE
from deep.agents.sac import SAC
from deep.agents.td3 import TD3
from deep.agents.trpo import TRPO
from deep.model_based.learned_mpc import ModelPlanner
from deep.policies import rebuild
from mdp.errors import FileError
from mdp.files.archive import FilePath
from mdp.policy import Policy
from mdp.problems import ProblemLike
from mdp.training.checkpoints import read_tree, reading

METHODS: dict[str, Callable[..., Policy]] = {
    "dqn": DQN,
    "ppo": PPO,
    "ddpg": DDPG,
    "reinforce": REINFORCE,
    "a2c": A2C,
    "trpo": TRPO,
    "td3": TD3,
    "sac": SAC,
    "dqfd": DQfD,
    "behavior_cloning": BehaviorCloning,
    **model_based.METHODS,
}


def load(path: FilePath, problem: ProblemLike | None = None, **overrides: Any) -> Any:
    """Open a saved deep agent, network policy or learned model.

    With `problem`, a checkpoint gives the agent, ready to go on learning, and `overrides` replace
    its settings, as in `device="cuda"`. Without one it gives the agent's frozen policy. A network
    with a custom encoder needs `encoder=` again, since a file holds no code.
    """
    saved = read_tree(path, None)
    with reading(path):
        if "frame" in saved:
            return model_based.MLPDynamics.load(path, **overrides)
        if "agent" not in saved:
            return _policy(saved, path, overrides)
        agents: dict[str, Any] = {method.__name__: method for method in METHODS.values()}
        if (name := saved["agent"]) not in agents:
            raise FileError(f"{path} holds a {name}, which is not a deep agent. Use {name}.load.")
        if problem is None:
            return _policy(saved["state"]["policy"], path, overrides)
    del saved  # It may hold a large buffer, which the agent is about to read again.
    return agents[name].load(path, problem, **overrides)


def _policy(saved: dict[str, Any], path: FilePath, overrides: dict[str, Any]) -> Policy:
    if "search" in saved:
        return ModelPlanner.rebuild(saved, **overrides)
    if "architecture" not in saved:
        raise FileError(f"{path} holds no network. Open a model or a table with mdp.load.")
    if unknown := overrides.keys() - {"encoder"}:
        raise FileError(
            f"{path} opens as a frozen policy, which takes no {', '.join(unknown)}. "
            "To change an agent's settings, pass a checkpoint and its problem."
        )
    return rebuild(saved, **overrides)
