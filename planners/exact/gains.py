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
from mdp.linalg.average_reward import LongRun
from mdp.linalg.sparse_chain import reached_from
from planners.exact.certified import Certifier
from planners.exact.greedy import advantages, greedy_pairs, unit
from planners.exact.solvers.portfolio import optimise
from planners.exact.sparse_model import SparseModel, fingerprint, magnitude
from planners.exact.target import Target
from planners.exact.undiscounted.graphs import Graph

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


def best_gains(choices: SparseModel, cyclic: Array, groups: Array, target: Target) -> Gains:
    """The best that `cyclic` pairs can do in each group. Elsewhere it is 0, by the pair -1."""
    if cyclic.any() and np.array_equal(cyclic, choices.offered) and choices.live.all():
        return _search(choices, groups, target)
    pairs = np.flatnonzero(cyclic)
    states, owners = np.unique(choices.owners[pairs], return_inverse=True)
    (gain, bias, ceiling), policy = np.zeros((3, choices.n)), np.full(choices.n, -1, np.int32)
    if not pairs.size:
        return Gains(gain, bias, policy, ceiling, 0)
    matrix = choices.matrix[pairs][:, np.append(states, choices.n)]
    found = _search(choices.rebuilt(owners, matrix, choices.rewards[pairs]), groups[states], target)
    gain[states], bias[states], ceiling[states] = found.gain, found.bias, found.ceiling
    policy[states] = pairs[found.policy]
    return Gains(gain, bias, policy, ceiling, found.iterations)


def _search(choices: SparseModel, groups: Array, target: Target) -> Gains:
    """Policy iteration, from the optimal policies of ever higher discounts, until it is proved."""
    best = None
    for leak in (1.0, *_LEAKS) if choices.n <= _FEW_STATES else _LEAKS:
        try:
            values, policy = _discounted(choices, leak, best)
            found = _howard(choices, groups, policy)
        except ConvergenceError:
            if best is None and leak == _LEAKS[-1]:
                raise
            continue
        if best is not None:
            better = found.gain > best.gain - target.wanted(best.gain) / 1e6
            found = Gains(
                np.where(better, found.gain, best.gain),
                np.where(better, found.bias, best.bias),
                np.where(better, found.policy, best.policy),
                np.minimum(found.ceiling, best.ceiling),
                best.iterations + found.iterations,
            )
        if (found.ceiling - found.gain > target.wanted(found.gain)).any():
            found = replace(
                found, ceiling=np.fmin(found.ceiling, _ceiling(choices, groups, values))
            )
        best = found
        if (best.ceiling - best.gain <= target.wanted(best.gain)).all():
            break
    assert best is not None
    return best


def _discounted(choices: SparseModel, leak: float, known: Gains | None) -> tuple[Array, Array]:
    """The optimal values and policy at discount 1 - leak: roughly at first, and later in full."""
    if leak == 1:
        return np.zeros(choices.n), greedy_pairs(choices, np.zeros(choices.n))
    problem = replace(choices, discount=1 - leak)
    if known is None:
        usual = float(np.median(np.abs(choices.rewards[:: 1 + choices.rewards.size // 1000])))
        rough = optimise(
            problem, Target(1e-8 * (usual or magnitude(choices.rewards)) / leak), False
        )
        return rough.values, rough.policy
    rewards = np.where(choices.offered, choices.rewards - known.gain[choices.owners], 0.0)
    problem, target = replace(problem, rewards=frozen(rewards)), Target(0.0, enough=1e-6)
    sharp = Certifier(problem, optimise(problem, target, False), target)
    return sharp.values, sharp.policy


def _howard(choices: SparseModel, groups: Array, policy: Array) -> Gains:
    """Send every state to its component's best cycle, evaluate, improve, and repeat."""
    seen: set[bytes] = set()
    with Progress("average reward", unit="iteration") as progress:
        while True:
            seen.add(fingerprint(policy))
            run = LongRun(choices.chain(policy))
            gain = _greatest(np.where(run.closed, run.class_gain, -np.inf), groups)
            worse = run.closed & (run.class_gain < gain - 64 * unit(choices) * np.abs(gain))
            if worse.any():
                astray = reached_from(run.chain.moves.T, worse)
                policy = np.where(astray, Graph(choices).towards(choices.offered, ~astray), policy)
                run = LongRun(choices.chain(policy))
            try:
                bias = run.bias(gain)
            except ConvergenceError:  # The way to the best cycle is too long to count.
                unknown = np.full(choices.n, np.nan)
                return Gains(gain, unknown, policy, np.full(choices.n, np.inf), len(seen) - 1)
            improved = greedy_pairs(choices, bias, policy)
            if np.array_equal(improved, policy) or fingerprint(improved) in seen:
                return Gains(gain, bias, policy, _ceiling(choices, groups, bias), len(seen) - 1)
            policy = improved
            progress.update()


def _ceiling(choices: SparseModel, groups: Array, heights: Array) -> Array:
    gains, errors = advantages(choices, choices.rewards, heights)
    most = np.where(choices.offered, gains + errors, -np.inf)
    return _greatest(np.maximum.reduceat(most, choices.first[:-1]), groups)


def _greatest(amounts: Array, groups: Array) -> Array:
    """For each state, the greatest amount in its group."""
    greatest = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(greatest, groups, amounts)
    return greatest[groups]
