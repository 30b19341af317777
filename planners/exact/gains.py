"""The best gain in each end component: a set of states in which a policy can stay, and roam.

For any h, no policy gains more a step than the greatest r + P h - h in the component. A policy's
bias serves as h, unless it is so large that rounding hides a better cycle. The optimal values at a
discount near 1 serve too, and are never larger than that discount allows.
"""

from dataclasses import dataclass, replace

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError
from mdp.linalg.average_reward import AverageReward
from mdp.linalg.sparse_chain import reachable_from
from planners.exact.certification import Certifier
from planners.exact.graphs import Graph
from planners.exact.greedy import advantages, greedy_pairs, unit
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import SparseModel, max_abs, policy_hash
from planners.exact.target import ErrorTarget

_FEW_STATES = 100
_LEAKS = (1e-6, 1e-9, 1e-12)


@dataclass(frozen=True)
class Gains:
    """A policy's gain and bias, and a `ceiling` on any policy's gain. The bias may be nan."""

    gain: Array
    bias: Array
    policy: Array
    ceiling: Array
    iterations: int


def best_gains(sparse: SparseModel, cyclic: Array, groups: Array, target: ErrorTarget) -> Gains:
    """The best that `cyclic` pairs can do in each group. Elsewhere it is 0, by the pair -1."""
    if cyclic.any() and np.array_equal(cyclic, sparse.available) and sparse.nonterminal.all():
        return _search(sparse, groups, target)
    pairs = np.flatnonzero(cyclic)
    states, owners = np.unique(sparse.pair_states[pairs], return_inverse=True)
    (gain, bias, ceiling), policy = (
        np.zeros((3, sparse.n_states)),
        np.full(sparse.n_states, -1, np.int32),
    )
    if not pairs.size:
        return Gains(gain, bias, policy, ceiling, 0)
    matrix = sparse.matrix[pairs][:, np.append(states, sparse.n_states)]
    found = _search(sparse.rebuilt(owners, matrix, sparse.rewards[pairs]), groups[states], target)
    gain[states], bias[states], ceiling[states] = found.gain, found.bias, found.ceiling
    policy[states] = pairs[found.policy]
    return Gains(gain, bias, policy, ceiling, found.iterations)


def _search(sparse: SparseModel, groups: Array, target: ErrorTarget) -> Gains:
    """Policy iteration, from the optimal policies of ever higher discounts, until it is proved."""
    best = None
    for leak in (1.0, *_LEAKS) if sparse.n_states <= _FEW_STATES else _LEAKS:
        try:
            values, policy = _discounted(sparse, leak, best)
            found = _howard(sparse, groups, policy)
        except ConvergenceError:
            if best is None and leak == _LEAKS[-1]:
                raise
            continue
        if best is not None:
            better = found.gain > best.gain - target.sufficient_for(best.gain) / 1e6
            found = Gains(
                np.where(better, found.gain, best.gain),
                np.where(better, found.bias, best.bias),
                np.where(better, found.policy, best.policy),
                np.minimum(found.ceiling, best.ceiling),
                best.iterations + found.iterations,
            )
        if (found.ceiling - found.gain > target.sufficient_for(found.gain)).any():
            found = replace(found, ceiling=np.fmin(found.ceiling, _ceiling(sparse, groups, values)))
        best = found
        if (best.ceiling - best.gain <= target.sufficient_for(best.gain)).all():
            break
    assert best is not None
    return best


def _discounted(sparse: SparseModel, leak: float, known: Gains | None) -> tuple[Array, Array]:
    """The optimal values and policy at discount 1 - leak: roughly at first, and later in full."""
    if leak == 1:
        return np.zeros(sparse.n_states), greedy_pairs(sparse, np.zeros(sparse.n_states))
    problem = replace(sparse, discount=1 - leak)
    if known is None:
        usual = float(np.median(np.abs(sparse.rewards[:: 1 + sparse.rewards.size // 1000])))
        rough = run_portfolio(
            problem, ErrorTarget(1e-8 * (usual or max_abs(sparse.rewards)) / leak), False
        )
        return rough.values, rough.policy
    rewards = np.where(sparse.available, sparse.rewards - known.gain[sparse.pair_states], 0.0)
    problem, target = replace(problem, rewards=frozen(rewards)), ErrorTarget(0.0, enough=1e-6)
    sharp = Certifier(problem, run_portfolio(problem, target, False), target)
    return sharp.values, sharp.policy


def _howard(sparse: SparseModel, groups: Array, policy: Array) -> Gains:
    """Send every state to its component's best cycle, evaluate, improve, and repeat."""
    seen: set[bytes] = set()
    with Progress("average reward", unit="iteration") as progress:
        while True:
            seen.add(policy_hash(policy))
            run = AverageReward(sparse.chain(policy))
            gain = _greatest(np.where(run.recurrent, run.class_gain, -np.inf), groups)
            worse = run.recurrent & (run.class_gain < gain - 64 * unit(sparse) * np.abs(gain))
            if worse.any():
                astray = reachable_from(run.chain.transitions.T, worse)
                policy = np.where(astray, Graph(sparse).towards(sparse.available, ~astray), policy)
                run = AverageReward(sparse.chain(policy))
            try:
                bias = run.bias(gain)
            except ConvergenceError:  # The way to the best cycle is too long to count.
                unknown = np.full(sparse.n_states, np.nan)
                return Gains(gain, unknown, policy, np.full(sparse.n_states, np.inf), len(seen) - 1)
            improved = greedy_pairs(sparse, bias, policy)
            if np.array_equal(improved, policy) or policy_hash(improved) in seen:
                return Gains(gain, bias, policy, _ceiling(sparse, groups, bias), len(seen) - 1)
            policy = improved
            progress.update()


def _ceiling(sparse: SparseModel, groups: Array, heights: Array) -> Array:
    gains, errors = advantages(sparse, sparse.rewards, heights)
    most = np.where(sparse.available, gains + errors, -np.inf)
    return _greatest(np.maximum.reduceat(most, sparse.first[:-1]), groups)


def _greatest(amounts: Array, groups: Array) -> Array:
    """For each state, the greatest amount in its group."""
    greatest = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(greatest, groups, amounts)
    return greatest[groups]
