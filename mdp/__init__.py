"""The problem and the yardstick: models, policies, agents, and one call that scores them."""

from mdp import plot, worlds
from mdp.adapters import as_policy
from mdp.agent import Agent
from mdp.builders.gridworld import gridworld
from mdp.builders.logs import EstimatedMDP
from mdp.continuous import (
    Dynamics,
    Experience,
    LinearDynamics,
    LinearQuadratic,
    discretize,
    dynamics_of,
)
from mdp.controller import Controller
from mdp.errors import ConvergenceError, FileError, ModelError, PolicyError
from mdp.evaluation import Evaluation, evaluate
from mdp.files.loading import estimate_model, load
from mdp.files.policies import load_policy
from mdp.from_gym import from_gymnasium
from mdp.game import Game
from mdp.markov import Chain
from mdp.model import MDP
from mdp.policy import Context, Policy
from mdp.pomdp import POMDP
from mdp.simulators.build import from_simulator
from mdp.tabular import TabularPolicy
from mdp.training import (
    Callback,
    CheckpointCallback,
    EvaluationCallback,
    Schedule,
    TensorBoardCallback,
)

__all__ = [
    "MDP",
    "POMDP",
    "Agent",
    "Callback",
    "Chain",
    "CheckpointCallback",
    "Context",
    "Controller",
    "ConvergenceError",
    "Dynamics",
    "EstimatedMDP",
    "Evaluation",
    "EvaluationCallback",
    "Experience",
    "FileError",
    "Game",
    "LinearDynamics",
    "LinearQuadratic",
    "ModelError",
    "Policy",
    "PolicyError",
    "Schedule",
    "TabularPolicy",
    "TensorBoardCallback",
    "as_policy",
    "discretize",
    "dynamics_of",
    "estimate_model",
    "evaluate",
    "from_gymnasium",
    "from_simulator",
    "gridworld",
    "load",
    "load_policy",
    "plot",
    "worlds",
]
