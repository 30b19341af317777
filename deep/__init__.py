"""Agents with neural networks, on torch."""

# ruff: noqa: E402  (torch must be found before anything imports it)

from importlib.util import find_spec
from pathlib import Path

# Nothing of ours can be imported to make this check, so `planners` and `deep` each hold it.
if (_mdp := find_spec("mdp")) and not Path(_mdp.origin or "mdp").with_name("models").exists():
    raise ImportError(
        f"{_mdp.origin} hides Bellmark's own `mdp` package. Rename that file or, if it came "
        "from PyPI's MDP or mdplib, uninstall that and reinstall Bellmark"
    )

from mdp._utils.checks import require_extra

require_extra("torch", "deep")

from deep.agents.a2c import A2C
from deep.agents.async_q_learning import AsyncQLearning
from deep.agents.behavior_cloning import BehaviorCloning
from deep.agents.ddpg import DDPG
from deep.agents.dqfd import DQfD
from deep.agents.dqn import DQN
from deep.agents.ppo import PPO
from deep.agents.reinforce import REINFORCE
from deep.agents.sac import SAC
from deep.agents.self_play import SelfPlay
from deep.agents.td3 import TD3
from deep.agents.trpo import TRPO
from deep.loading import load
from deep.model_based import DeepDyna, LearnedMPC, MLPDynamics
from deep.parts.patches import PatchDictionary
from mdp.training import registry

METHODS = {name: x.load() for name, x in registry.METHODS.items() if x.family == registry.DEEP}

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "REINFORCE",
    "SAC",
    "TD3",
    "TRPO",
    "AsyncQLearning",
    "BehaviorCloning",
    "DQfD",
    "DeepDyna",
    "LearnedMPC",
    "MLPDynamics",
    "PatchDictionary",
    "SelfPlay",
    "load",
]
