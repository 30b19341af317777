"""Robust MDPs (Iyengar 2005; Nilim and El Ghaoui 2005): the best worst-case expected return."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError
from mdp.linalg.total_reward import TotalReward
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.graphs import TransitionGraph
from planners.exact.greedy import check_model, tabular_policy
from planners.exact.solve import solve
from planners.exact.sparse_model import SparseModel, at_policy, policy_hash
from planners.objectives.uncertainty_sets import UncertaintySet, WorstCase, confidence_set, l1_ball
from planners.results import PlannerResult

_MAX_ITERATIONS = 1_000
_FIRST_SWEEPS = 5
_TIE_ROUNDINGS = 16  # Q values tie within this many of their own rounding errors.
_NEARLY_ONE = 1 - 1e-12  # Replaces discount 1 while a policy's total reward is infinite.


@dataclass(frozen=True, eq=False, repr=False)
class RobustSolution(PlannerResult):
    """A policy, and its guaranteed value in every model of the uncertainty set.

    Attributes:
        values: (S,) The policy's value is at least this in every model of the set.
        start_value: The guarantee from the start. With `confidence`, it allows for the error of a
            start distribution that was estimated from the log.
        assumptions: What the guarantee depends on, in words.
        error_bound: No policy's guarantee exceeds `values` by more. At discount 1 it may be inf.
    """

    model: MDP
    values: Array
    policy: TabularPolicy
    assumptions: str
    error_bound: float
    start_value: float = field()

    _attribute_hints: ClassVar = {
        "regret": "the true model is unknown. For regret in one model, use solve(model).regret",
        "q_values": "only the policy's own actions have a guarantee, which is in values",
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
        reward_range: The smallest and largest reward that one step can give. `confidence` needs it,
            since a log may lack a rare, large loss.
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
    if uncertainty.budgets.any():
        computed, pairs = _robust_policy_iteration(uncertainty)
        values = _guaranteed_values(uncertainty, computed, pairs)
        policy = tabular_policy(pairs, model)
        bound = _optimum_gap(uncertainty, computed) + float((computed - values).max())
    else:
        best = solve(model)
        values = best.values - 2 * best.error_bounds
        policy, bound = best.policy, 3 * best.error_bound
    start = uncertainty.worst_start_value(values)
    return RobustSolution(model, frozen(values), policy, uncertainty.assumptions, bound, start)


def _optimum_gap(uncertainty: UncertaintySet, values: Array) -> float:
    """A bound on how far any policy's guarantee exceeds `values`, from the Bellman residual."""
    if uncertainty.contraction == 1:
        return np.inf
    worst_case = uncertainty.worst_case(values)
    residuals = worst_case.q + worst_case.errors - values[uncertainty.sparse.pair_states]
    return float(residuals.max(initial=0.0) / (1 - uncertainty.contraction))


def _robust_policy_iteration(uncertainty: UncertaintySet) -> tuple[Array, Array]:
    """Strategy iteration (Hoffman and Karp 1966), from a few sweeps of value iteration."""
    sparse, seen = uncertainty.sparse, set()
    values = np.zeros(sparse.n_states)
    for _ in range(_FIRST_SWEEPS):
        policy = sparse.argmax(q := uncertainty.worst_case(values).q)
        values = at_policy(q, policy)
    worst_case, is_finite = uncertainty.worst_case(values), True
    with Progress("robust", unit="round") as progress:
        while (digest := policy_hash(policy)) not in seen:
            seen.add(digest)
            values, worst_case, is_finite = _evaluate(sparse, policy, worst_case, values)
            evaluated, policy = policy, _improve(sparse, policy, worst_case, values)
            progress.update()
    if not is_finite:
        raise ConvergenceError(
            "nothing can be guaranteed at discount 1, since the worst case can prolong an episode "
            "for ever, with an infinite total reward: use a discount below 1, or a smaller radius"
        )
    return values, evaluated


def _evaluate(
    sparse: SparseModel, policy: Array, worst_case: WorstCase, values: Array
) -> tuple[Array, WorstCase, bool]:
    """A policy's worst-case values, by nature's policy iteration, and whether they are finite.

    Infinite values are replaced by discounted ones, which still show how to improve.
    """
    for iteration in range(_MAX_ITERATIONS):
        chain, previous = worst_case.chain(policy), values
        values = TotalReward(chain, sparse.discount).values(previous)
        if not (is_finite := bool(np.isfinite(values).all())):
            values = TotalReward(chain, _NEARLY_ONE).values()
        worst_case = worst_case.uncertainty.worst_case(values)
        ties = _TIE_ROUNDINGS * at_policy(worst_case.errors, policy)
        if (values - at_policy(worst_case.q, policy) <= ties).all():
            return values, worst_case, is_finite
        if iteration and (values >= previous - ties).all():
            return values, worst_case, is_finite
    raise ConvergenceError("the worst case did not converge: use a lower discount")


def _improve(sparse: SparseModel, policy: Array, worst_case: WorstCase, values: Array) -> Array:
    """The greedy policy. A state keeps its action unless another is better beyond rounding."""
    ties = _TIE_ROUNDINGS * worst_case.errors
    lower, upper = worst_case.q - ties, worst_case.q + ties
    greedy = sparse.argmax(lower)
    improved = np.where(at_policy(lower, greedy) > at_policy(upper, policy), greedy, policy)
    if sparse.discount < 1 or not np.array_equal(improved, policy):
        return improved
    # At discount 1, a cycle without rewards ties with a loss, although it avoids the loss.
    state_values, graph = values[sparse.pair_states], TransitionGraph(sparse)
    is_free = (sparse.rewards == 0) & (worst_case.uncertainty.min_rewards == 0)
    tied = is_free & (state_values < 0) & (upper >= state_values)
    waiting = graph.first_in(graph.maximal_end_components(tied)[0])
    return np.where(waiting >= 0, waiting, policy)


def _guaranteed_values(uncertainty: UncertaintySet, values: Array, policy: Array) -> Array:
    """Lower a policy's computed values by their error, so that they are a guarantee.

    Each state is lowered by the errors that accumulate from it in the worst case, so a huge value
    costs other states no accuracy. With a contraction the result is then proved: values that the
    policy's robust backup cannot decrease are at most its true ones.
    """

    def shortfalls(values: Array, worst_case: WorstCase) -> Array:
        lower = worst_case.q - worst_case.errors
        return np.maximum(values - at_policy(lower, policy), 0.0)

    worst_case = uncertainty.worst_case(values)
    errors = shortfalls(values, worst_case)
    chain = TotalReward(worst_case.chain(policy), uncertainty.model.discount)
    lowered = values - 4 * chain.accumulate(errors).clip(min=0)
    if uncertainty.contraction == 1:
        return lowered
    remaining = shortfalls(lowered, uncertainty.worst_case(lowered))
    steps = (policy >= 0) / (1 - uncertainty.contraction)
    return np.maximum(values - steps * errors.max(), lowered - steps * remaining.max())
