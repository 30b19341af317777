"""Dynamics learned by networks, and the agents that plan or train in them."""

from collections.abc import Callable

from deep.model_based.dyna import DeepDyna
from deep.model_based.learned_mpc import LearnedMPC
from deep.model_based.mlp import MLPDynamics
from mdp.policy import Policy

__all__ = ["DeepDyna", "LearnedMPC", "MLPDynamics"]

METHODS: dict[str, Callable[..., Policy]] = {"learned_mpc": LearnedMPC, "deep_dyna": DeepDyna}
