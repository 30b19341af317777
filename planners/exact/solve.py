"""One call that solves any model."""

from mdp.model import MDP
from planners.exact.fast.choose import optimise
from planners.exact.one_step import check_model, policy_of
from planners.exact.solution import Solution
from planners.exact.target import Target
from planners.exact.undiscounted.reduction import optimise_model


def solve(model: MDP, *, tolerance: float | None = None) -> Solution:
    """Find the optimal values and policy, by the fastest sound method for this model.

    In every state the values are within `error_bound` of the optimum, rounding included, and the
    policy is worth within twice that. At discount 1, states that cannot avoid endless loss are
    worth -inf, and the policy makes progress where standing still ties.

    Args:
        tolerance: The error bound to meet. By default it is 1e-6, or as close as rounding can be
            certified.

    Raises:
        ConvergenceError: `tolerance` is out of reach, or the optimum is +inf or undefined.
    """
    best = optimise_model(model, Target.of(check_model(model), tolerance), optimise)
    policy = policy_of(best.policy, model)
    return Solution(model, best.values, policy, best.bound, best.iterations, best.method)
