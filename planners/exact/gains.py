"""The optimal gain within each end component, with an upper bound that certifies it.

An end component is a set of states, with some of their actions, that a policy can stay in forever
while moving between any two of them. The optimal gain is constant on it, and for any vector h

    optimal gain <= max over its pairs of r + P h - h        (Odoni, 1969).

A policy's bias serves as h, unless it is so large that rounding error hides a better cycle. The
optimal values at a discount near 1 also serve, and the discount limits their size.
"""

from dataclasses import dataclass, replace

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError
from mdp.linalg.average_reward import GainAndBias
from mdp.linalg.sparse_chain import reachable_from
from planners.exact.certification import Certifier
from planners.exact.graphs import TransitionGraph
from planners.exact.greedy import advantages, greedy_pairs
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import SparseModel, max_abs, policy_hash
from planners.exact.target import ErrorTarget

_SMALL_STATES = 100  # Up to this size, policy iteration first starts from the myopic policy.
_DISCOUNT_GAPS = (1e-6, 1e-9, 1e-12)  # The values of 1 - discount that give starting policies.


@dataclass(frozen=True)
class GainSolution:
    """A policy with its gain and bias, and an upper bound on the gain of any policy.

    The bias is nan if it is too large to compute.
    """

    gain: Array
    bias: Array
    policy: Array
    upper_bound: Array
    iterations: int


def optimal_gains(
    sparse: SparseModel, cyclic: Array, groups: Array, target: ErrorTarget
) -> GainSolution:
    """The optimal gain of the `cyclic` pairs within each end component, as labelled by `groups`.

    Other states get the gain 0 and the pair -1.
    """
    if cyclic.any() and np.array_equal(cyclic, sparse.available) and sparse.nonterminal.all():
        return _solve_components(sparse, groups, target)
    pairs = np.flatnonzero(cyclic)
    states, pair_states = np.unique(sparse.pair_states[pairs], return_inverse=True)
    gain, bias, upper_bound = np.zeros((3, sparse.n_states))
    policy = np.full(sparse.n_states, -1, np.int32)
    if not pairs.size:
        return GainSolution(gain, bias, policy, upper_bound, 0)
    matrix = sparse.matrix[pairs][:, np.append(states, sparse.n_states)]
    found = _solve_components(
        sparse.with_rows(pair_states, matrix, sparse.rewards[pairs]), groups[states], target
    )
    gain[states], bias[states], upper_bound[states] = found.gain, found.bias, found.upper_bound
    policy[states] = pairs[found.policy]
    return GainSolution(gain, bias, policy, upper_bound, found.iterations)


def _solve_components(sparse: SparseModel, groups: Array, target: ErrorTarget) -> GainSolution:
    """Policy iteration from the optimal policies of rising discounts, until the bounds meet."""
    best = None
    for gap in (1.0, *_DISCOUNT_GAPS) if sparse.n_states <= _SMALL_STATES else _DISCOUNT_GAPS:
        try:
            values, policy = _solve_discounted(sparse, gap, best)
            found = _policy_iteration(sparse, groups, policy)
        except ConvergenceError:
            if best is None and gap == _DISCOUNT_GAPS[-1]:
                raise
            continue
        if best is not None:
            # A later solution also wins ties, to within a millionth of the target.
            better = found.gain > best.gain - target.sufficient_for(best.gain) / 1e6
            found = GainSolution(
                np.where(better, found.gain, best.gain),
                np.where(better, found.bias, best.bias),
                np.where(better, found.policy, best.policy),
                np.minimum(found.upper_bound, best.upper_bound),
                best.iterations + found.iterations,
            )
        if (found.upper_bound - found.gain > target.sufficient_for(found.gain)).any():
            found = replace(
                found,
                upper_bound=np.fmin(found.upper_bound, _gain_upper_bound(sparse, groups, values)),
            )
        best = found
        if (best.upper_bound - best.gain <= target.sufficient_for(best.gain)).all():
            break
    assert best is not None
    return best


def _solve_discounted(
    sparse: SparseModel, gap: float, known: GainSolution | None
) -> tuple[Array, Array]:
    """The optimal values and policy at discount 1 - gap.

    The first solution is approximate. Later ones subtract the `known` gain from the rewards, which
    keeps the values small enough to solve for accurately.
    """
    if gap == 1:
        return np.zeros(sparse.n_states), greedy_pairs(sparse, np.zeros(sparse.n_states))
    problem = replace(sparse, discount=1 - gap)
    if known is None:
        # Values are about reward / gap, and 8 digits of them give a good starting policy.
        sample = sparse.rewards[:: 1 + sparse.rewards.size // 1000]
        typical_reward = float(np.median(np.abs(sample))) or max_abs(sparse.rewards)
        approximate = run_portfolio(problem, ErrorTarget(1e-8 * typical_reward / gap), False)
        return approximate.values, approximate.policy
    rewards = np.where(sparse.available, sparse.rewards - known.gain[sparse.pair_states], 0.0)
    problem, target = replace(problem, rewards=frozen(rewards)), ErrorTarget(0.0, enough=1e-6)
    certified = Certifier(problem, run_portfolio(problem, target, False), target)
    return certified.values, certified.policy


def _policy_iteration(sparse: SparseModel, groups: Array, policy: Array) -> GainSolution:
    """Howard's policy iteration, with each state first routed to its component's best class."""
    seen: set[bytes] = set()
    with Progress("average reward", unit="iteration") as progress:
        while True:
            seen.add(policy_hash(policy))
            evaluation = GainAndBias(sparse.chain(policy))
            recurrent, class_gain = evaluation.recurrent, evaluation.class_gain
            gain = _group_max(np.where(recurrent, class_gain, -np.inf), groups)
            # Gains within 64 rounding errors, the accuracy of a linear solve, count as equal.
            worse = recurrent & (class_gain < gain - 64 * sparse.relative_error * np.abs(gain))
            if worse.any():
                reaches_worse = reachable_from(evaluation.chain.transitions.T, worse)
                rerouted = TransitionGraph(sparse).policy_towards(sparse.available, ~reaches_worse)
                policy = np.where(reaches_worse, rerouted, policy)
                evaluation = GainAndBias(sparse.chain(policy))
            try:
                bias = evaluation.bias(gain)
            except ConvergenceError:
                # Reaching the best recurrent class takes too many steps to evaluate.
                unknown = np.full(sparse.n_states, np.nan)
                return GainSolution(
                    gain, unknown, policy, np.full(sparse.n_states, np.inf), len(seen) - 1
                )
            improved = greedy_pairs(sparse, bias, policy)
            if np.array_equal(improved, policy) or policy_hash(improved) in seen:
                return GainSolution(
                    gain, bias, policy, _gain_upper_bound(sparse, groups, bias), len(seen) - 1
                )
            policy = improved
            progress.update()


def _gain_upper_bound(sparse: SparseModel, groups: Array, h: Array) -> Array:
    """Odoni's bound, max(r + P h - h) over each component, with rounding error included."""
    advantage, errors = advantages(sparse, sparse.rewards, h)
    residuals = np.where(sparse.available, advantage + errors, -np.inf)
    return _group_max(np.maximum.reduceat(residuals, sparse.first[:-1]), groups)


def _group_max(amounts: Array, groups: Array) -> Array:
    """For each state, the largest amount in its group."""
    largest = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(largest, groups, amounts)
    return largest[groups]
