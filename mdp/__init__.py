"""Markov decision processes: models, policies, the agent interface and policy evaluation."""

from typing import TYPE_CHECKING

from mdp import plot, worlds
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.gridworld import gridworld
from mdp.continuous import (
    Discretization,
    Dynamics,
    Experience,
    LinearDynamics,
    LinearQuadratic,
    discretize,
    dynamics_of,
)
from mdp.envs.from_gymnasium import from_gymnasium
from mdp.errors import ConvergenceError, FileError, ModelError, PolicyError
from mdp.evaluation import Evaluation, evaluate
from mdp.evaluation.markov_chain import Chain
from mdp.io.loading import estimate_model, load
from mdp.io.policies import load_policy
from mdp.models.game import Game
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Context, Policy
from mdp.policies.pomdp import Controller
from mdp.policies.tabular import TabularPolicy
from mdp.simulators.build import from_simulator
from mdp.training import (
    Callback,
    CheckpointCallback,
    EvaluationCallback,
    Schedule,
    TensorBoardCallback,
)
from mdp.training.agent import Agent
from mdp.training.history import Stage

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
    "Discretization",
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
    "Stage",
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

_PLANNERS = (
    "solve value_iteration policy_iteration policy_evaluation backward_induction linear_program "
    "average_reward q_values greedy_policy bellman_backup td_evaluation monte_carlo_evaluation "
    "QLearning Sarsa ExpectedSarsa DoubleQLearning MonteCarlo DynaQ"
)
_OTHER_PACKAGES = {"planners": _PLANNERS, "deep": "DQN PPO SAC", "bellmark": "compare sweep"}

if not TYPE_CHECKING:  # A type checker would otherwise accept every name.

    def __getattr__(name):
        for package, names in _OTHER_PACKAGES.items():
            if name in names.split():
                # `from mdp import x` would replace an AttributeError's message with its own.
                raise ImportError(f"{name} is not in mdp: use `from {package} import {name}`")
        raise AttributeError(f"module 'mdp' has no attribute {name!r}")
