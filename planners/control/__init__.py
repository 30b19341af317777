"""Control of continuous worlds by planning trajectories in their dynamics."""

from mdp._utils.seeding import Seed
from mdp.continuous.conversion import dynamics_of
from mdp.envs.problem import ProblemLike
from planners.control.ilqr import ilqr
from planners.control.lqr import Regulator, lqr
from planners.control.mpc import mpc

__all__ = ["ilqr", "lqr", "mpc"]


def episode_lqr(problem: ProblemLike, *, seed: Seed = None, discount: float = 1.0) -> Regulator:
    """The optimal policy of a linear-quadratic world, for episodes as long as its time limit."""
    return lqr(problem, horizon=dynamics_of(problem).time_limit, discount=discount)
