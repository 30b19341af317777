"""The problem and the yardstick: models, policies, agents, and one call that scores them."""

from mdp import continuous, plot, training, worlds
from mdp.adapters import as_policy
from mdp.agent import Agent
from mdp.builders.gym import from_gymnasium
from mdp.builders.logs import EstimatedMDP, estimate_model
from mdp.continuous import *  # noqa: F403
from mdp.errors import ConvergenceError, FileError, ModelError, PolicyError
from mdp.evaluation import Evaluation, evaluate
from mdp.files.loading import load
from mdp.files.policies import load_policy
from mdp.grids import gridworld
from mdp.model import MDP
from mdp.policy import Context, Policy
from mdp.tabular import TabularPolicy
from mdp.training import *  # noqa: F403

__all__ = [
    "MDP",
    "Agent",
    "Context",
    "ConvergenceError",
    "EstimatedMDP",
    "Evaluation",
    "FileError",
    "ModelError",
    "Policy",
    "PolicyError",
    "TabularPolicy",
    "as_policy",
    "estimate_model",
    "evaluate",
    "from_gymnasium",
    "gridworld",
    "load",
    "load_policy",
    "plot",
    "worlds",
]
__all__ += continuous.__all__
__all__ += training.__all__
