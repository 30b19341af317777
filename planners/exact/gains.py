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
# The values of 1 - discount that give starting policies, in turn.
_LOCAL_GAP, TINY_GAP = 1e-3, 1e-9
_GAPS = 1.0, _LOCAL_GAP, TINY_GAP, 1e-12
_NEAR_STEPS = 400  # A state leads to the best cycles if it loses at most this many steps' rewards.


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
    """Policy iteration from ever costlier starting policies, until the bounds meet."""
    best = None
    for gap in _GAPS if sparse.n_states <= _SMALL_STATES else _GAPS[1:]:
        try:
            values, policy = _starting_policy(sparse, groups, gap, best)
            found = _policy_iteration(sparse, groups, policy)
        except ConvergenceError as error:
            failure = error
            continue
        best = found if best is None else _combined(best, found, target)
        sufficient = target.sufficient_for(best.gain)
        if (best.upper_bound - best.gain > sufficient).any():
            upper_bound = np.fmin(best.upper_bound, _gain_upper_bound(sparse, groups, values))
            best = replace(best, upper_bound=upper_bound)
        if (best.upper_bound - best.gain <= sufficient).all():
            break
    if best is None:
        raise failure
    return best


def _combined(earlier: GainSolution, later: GainSolution, target: ErrorTarget) -> GainSolution:
    """Each component's better policy. The later wins ties, to within a millionth of the target."""
    better = later.gain > earlier.gain - target.sufficient_for(earlier.gain) / 1e6
    return GainSolution(
        np.where(better, later.gain, earlier.gain),
        np.where(better, later.bias, earlier.bias),
        np.where(better, later.policy, earlier.policy),
        np.minimum(later.upper_bound, earlier.upper_bound),
        earlier.iterations + later.iterations,
    )


def _starting_policy(
    sparse: SparseModel, groups: Array, gap: float, known: GainSolution | None
) -> tuple[Array, Array]:
    """Values and a policy: myopic, or routed to the best cycles, or certified at 1 - `gap`."""
    zeros = np.zeros(sparse.n_states)
    if gap == 1:
        return zeros, greedy_pairs(sparse, zeros)
    if gap == _LOCAL_GAP:
        return _routed_start(sparse, groups)
    problem = centred(sparse, gap, zeros if known is None else known.gain)
    target = ErrorTarget(0.0, enough=1e-6)
    certified = Certifier(problem, run_portfolio(problem, target, False), target)
    return certified.values, certified.policy


def _routed_start(sparse: SparseModel, groups: Array) -> tuple[Array, Array]:
    """Approximate optimal values and a policy, at a discount near 1.

    From a cold start, each iteration would extend the region that leads to the best cycles by only
    a few states, since a neighbouring cycle is left with an exponentially small probability. So
    those cycles are first found with a short horizon, and every other state is routed to them.
    """
    spread = reward_spread(sparse)
    short_horizon = replace(sparse, discount=1 - _LOCAL_GAP)
    local = run_portfolio(short_horizon, ErrorTarget(spread / 1e3), False)
    problem = centred(sparse, TINY_GAP, _LOCAL_GAP * _group_max(local.values, groups))
    graph = TransitionGraph(sparse)

    def values_of(policy: Array) -> Array:
        chain = problem.restricted_to(graph.pairs_of(policy))
        return run_portfolio(chain, ErrorTarget(spread), False).values

    values = values_of(local.policy)
    if not (near := values >= _group_max(values, groups) - _NEAR_STEPS * spread).all():
        routed = np.where(near, local.policy, graph.policy_towards(sparse.available, near))
        values = np.maximum(values, values_of(routed))
    # An error of 10 rewards in the values is one of 1e-8 rewards in the gain.
    approximate = run_portfolio(problem, ErrorTarget(10 * spread), False, values)
    return approximate.values, approximate.policy


def centred(sparse: SparseModel, gap: float, gain: Array) -> SparseModel:
    """The model at discount 1 - gap. Subtracting about the `gain` keeps its values small."""
    rewards = np.where(sparse.available, sparse.rewards - gain[sparse.pair_states], 0.0)
    return replace(sparse, rewards=frozen(rewards), discount=1 - gap)


def reward_spread(sparse: SparseModel) -> float:
    """A typical difference between rewards: the median absolute deviation of a sample."""
    sample = sparse.rewards[sparse.available][:: 1 + sparse.rewards.size // 1000]
    return float(np.median(np.abs(sample - np.median(sample)))) or max_abs(sparse.rewards)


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
                bias, upper_bound = np.full((2, sparse.n_states), [[np.nan], [np.inf]])
                return GainSolution(gain, bias, policy, upper_bound, len(seen) - 1)
            improved = greedy_pairs(sparse, bias, policy)
            if np.array_equal(improved, policy) or policy_hash(improved) in seen:
                upper_bound = _gain_upper_bound(sparse, groups, bias)
                return GainSolution(gain, bias, policy, upper_bound, len(seen) - 1)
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
