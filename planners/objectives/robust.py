"""Robust MDPs (Iyengar 2005; Nilim and El Ghaoui 2005): the best worst-case expected return."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError
from mdp.linalg.total_reward import TotalReward
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import check_model
from planners.exact.solve import solve
from planners.exact.sparse_model import SparseModel, max_abs
from planners.objectives.uncertainty_sets import UncertaintySet, confidence_set, l1_ball
from planners.results import PlannerResult

_MAX_ITERATIONS = 1_000
_MARGIN = 1e-9  # A fraction of the largest reward.


@dataclass(frozen=True, eq=False, repr=False)
class RobustSolution(PlannerResult):
    """A policy, and its guaranteed value in every model of the uncertainty set.

    Attributes:
        values: (S,) The policy's value is at least this in every model of the set.
        assumptions: What the guarantee depends on, in words.
        error_bound: No policy's guarantee exceeds `values` by more. At discount 1 it may be inf.
    """

    model: MDP
    values: Array
    policy: TabularPolicy
    assumptions: str
    error_bound: float

    _attribute_hints: ClassVar = {
        "regret": "the true model is unknown. For regret in one model, use solve(model).regret"
    }

    def __repr__(self) -> str:
        return f"RobustSolution(guaranteed start value {self.start_value:.6g})\n{self.assumptions}"


def robust(
    model: MDP,
    *,
    radius: Any = None,
    confidence: float | None = None,
    reward_range: tuple[float, float] | None = None,
) -> RobustSolution:
    """Solve V(s) = max over a of min over p of E_p[reward + discount * V(next)].

    Each state-action pair's p lies within an L1 distance of the model's probabilities. The worst
    case moves a probability of half that distance from the best outcomes to the worst state, even
    one that the pair was never seen to reach. Give one of `radius` and `confidence`.

    Args:
        radius: The L1 distance, from 0 to 2: one number, or one for each state and action.
        confidence: For a model from `estimate_model`, the probability with which the guarantee
            holds in the environment that generated the log. Each pair's radius, and a lower bound
            on its reward, then follow from its count.
        reward_range: With `confidence`, the smallest and largest possible reward. By default, those
            in the log.
    """
    check_model(model)
    if (radius is None) == (confidence is None):
        raise ValueError("give one of radius, such as 0.1, and confidence, such as 0.95")
    if confidence is not None:
        uncertainty = confidence_set(model, confidence, reward_range)
    elif reward_range is not None:
        raise ValueError("reward_range goes with confidence: a radius leaves the rewards alone")
    else:
        uncertainty = l1_ball(model, radius)
    if not uncertainty.budgets.any():
        best = solve(model)
        error_bound = 3 * best.error_bound
        values = frozen(best.values - 2 * best.error_bounds)
        return RobustSolution(model, values, best.policy, uncertainty.assumptions, error_bound)

    # Without a contraction, solve for slightly smaller rewards. If the true backup then increases
    # every value, the values are a guarantee however long an episode lasts.
    margin = 0.0 if uncertainty.contraction < 1 else _MARGIN * uncertainty.largest_reward
    sparse = SparseModel.of(model)
    values, policy = _robust_policy_iteration(uncertainty, sparse, margin)
    q = uncertainty.worst_case(values).q
    backed_up = np.where(policy >= 0, q[policy], 0.0)
    rounding = 4 * sparse.rounding_error(max_abs(values) + uncertainty.largest_reward)
    shortfall = float((values - backed_up)[policy >= 0].max()) + rounding
    residual = max(float((q - values[sparse.pair_states]).max()), 0.0) + rounding
    error_bound = residual / (1 - model.discount) if model.discount < 1 else np.inf
    if uncertainty.contraction < 1:
        # Lower the values until the policy's backup cannot decrease them, so they are a guarantee.
        shift = max(shortfall, 0.0) / (1 - uncertainty.contraction)
        values, error_bound = values - (policy >= 0) * shift, error_bound + shift
    elif shortfall >= 0:
        raise _nontermination_error()
    actions = np.where(policy >= 0, policy % model.n_actions, -1)
    return RobustSolution(
        model,
        frozen(values),
        TabularPolicy(actions, model=model),
        uncertainty.assumptions,
        error_bound,
    )


def _robust_policy_iteration(
    uncertainty: UncertaintySet, sparse: SparseModel, margin: float
) -> tuple[Array, Array]:
    """Strategy iteration (Hoffman and Karp 1966), from a few sweeps of value iteration.

    The policy is improved only once the worst case against it has converged.
    """
    values = np.zeros(sparse.n_states)
    for _ in range(5 if uncertainty.contraction < 1 else min(10 * sparse.n_states, 1_000)):
        policy = sparse.argmax(q := uncertainty.worst_case(values).q)
        values = np.where(policy >= 0, q[policy] - margin, 0.0)
    nonterminal, worst_case = policy >= 0, uncertainty.worst_case(values)
    with Progress("robust", unit="round") as progress:
        for _ in range(_MAX_ITERATIONS):
            values = TotalReward(worst_case.chain(policy, margin), sparse.discount).values(values)
            if not np.isfinite(values).all():
                raise _nontermination_error()
            worst_case = uncertainty.worst_case(values)
            tie = 16 * sparse.rounding_error(max_abs(values) + uncertainty.largest_reward)
            if (values - worst_case.q[policy] + margin)[nonterminal].max() <= tie:
                policy, previous = sparse.argmax(worst_case.q, policy, tie), policy
                if np.array_equal(policy, previous):
                    break
            progress.update()
    return values, policy


def _nontermination_error() -> ConvergenceError:
    return ConvergenceError(
        "nothing can be guaranteed at discount 1, since the worst case can prolong an episode for "
        "ever: use a discount below 1, a smaller radius or more data"
    )
