"""Optimal control of continuous dynamics: LQR, iLQR and model predictive control."""

from mdp._utils.seeding import Seed
from mdp.continuous.conversion import dynamics_of
from mdp.envs.problem import ProblemLike
from planners.control.ilqr import Trajectory, ilqr
from planners.control.lqr import Regulator, lqr
from planners.control.mpc import mpc

__all__ = ["Trajectory", "ilqr", "lqr", "mpc"]


def episode_lqr(problem: ProblemLike, *, seed: Seed = None, discount: float = 1.0) -> Regulator:
    """The finite-horizon LQR policy whose horizon is the problem's time limit."""
    return lqr(problem, horizon=dynamics_of(problem).time_limit, discount=discount)
