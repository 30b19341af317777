"""Worlds with continuous states: their dynamics, and grids that turn them into MDPs."""

from mdp.continuous.discretization import discretize
from mdp.continuous.dynamics import Dynamics
from mdp.continuous.experience import Experience
from mdp.continuous.known import dynamics_of
from mdp.continuous.linear import LinearDynamics
from mdp.continuous.linear_quadratic import LinearQuadratic

__all__ = [
    "Dynamics",
    "Experience",
    "LinearDynamics",
    "LinearQuadratic",
    "discretize",
    "dynamics_of",
]
