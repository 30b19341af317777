"""Dynamics learned by networks, and the agents that plan or train in them."""

from deep.model_based.dyna import DeepDyna
from deep.model_based.learned_mpc import LearnedMPC
from deep.model_based.mlp import MLPDynamics

__all__ = ["DeepDyna", "LearnedMPC", "MLPDynamics"]
