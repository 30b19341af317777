"""Problems with continuous states: their dynamics, known or learned, and discretisation."""

from mdp.continuous.conversion import dynamics_of
from mdp.continuous.discretization import discretize
from mdp.continuous.dynamics import Dynamics
from mdp.continuous.experience import Experience
from mdp.continuous.grid import Discretization
from mdp.continuous.learned import LinearDynamics
from mdp.continuous.linear_quadratic import LinearQuadratic

__all__ = [
    "Discretization",
    "Dynamics",
    "Experience",
    "LinearDynamics",
    "LinearQuadratic",
    "discretize",
    "dynamics_of",
]
