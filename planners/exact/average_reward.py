"""The best reward for each step, in the long run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, warn
from mdp.linalg.average_reward import AverageReward
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.certification import Certifier
from planners.exact.gains import Gains, best_gains
from planners.exact.graphs import Graph, Quotient
from planners.exact.greedy import (
    advantages,
    check_model,
    greedy_pairs,
    policy_of,
    q_rounding_errors,
)
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import SparseModel, at_policy, policy_hash
from planners.exact.target import LOOSE, ErrorTarget
from planners.results import PlannerResult


@dataclass(frozen=True, eq=False, repr=False)
class AverageRewardSolution(PlannerResult):
    """A policy with the highest gain in every state.

    Attributes:
        gain: (S,) The long-run reward a step. It differs between states only if some cannot
            reach others, and an episode that has ended gains 0.
        bias: (S,) The policy's total reward in excess of its gain. Its long-run mean is 0. It is
            nan if reaching that gain takes more steps than floating point can count.
        iterations: How many times the policy was improved.
        error_bound: No policy gains more than this above `gain`, in any state.
    """

    model: MDP
    gain: Array
    bias: Array
    policy: TabularPolicy
    iterations: int
    error_bound: float = 0.0

    @property
    def start_gain(self) -> float:
        """The expected gain from the first state."""
        return expectation(self.model.start, self.gain)

    @cached_property
    def start_value(self) -> float:
        """The objective from the start distribution, which here is `start_gain`."""
        return self.start_gain

    def _columns(self) -> dict[str, Array]:
        return {"gain": self.gain, "bias": self.bias}

    def __repr__(self) -> str:
        return f"AverageRewardSolution(gain {self.start_gain:.6g} a step from the start)"


def average_reward(model: MDP) -> AverageRewardSolution:
    """Maximise the long-run reward a step, ignoring the model's discount.

    It solves g = max P g and g + h = max (r + P h), where the second maximum is over the actions
    that attain the first. Howard's policy iteration finds the best gain within each set of states
    in which a policy can stay. Which of those to make for is then a shortest-path problem, however
    long the way. Both steps are right on periodic and multichain models, and both are certified.
    """
    sparse = SparseModel.of(check_model(model).replace(discount=1.0))
    graph, target = Graph(sparse), ErrorTarget.of(model, None)
    cyclic, groups = graph.end_groups(sparse.available)
    best = best_gains(sparse, cyclic, groups, target)
    if not np.array_equal(cyclic, sparse.available):
        best = _with_the_best_bias(
            sparse, _destinations(graph, cyclic, groups, best, target), target
        )
    best = _with_first_ties(sparse, best, target)

    doubts = np.maximum(best.ceiling - best.gain, 0.0)
    usual = np.median(np.abs(at_policy(sparse.rewards, best.policy)))
    if (doubts > np.maximum(target.sufficient, LOOSE * (np.abs(best.gain) + usual))).any():
        warn(
            f"average_reward cannot rule out a gain up to {doubts.max():.2g} higher: some states "
            "are too seldom reached for floating point"
        )
    parts = (frozen(best.gain), frozen(best.bias), policy_of(best.policy, model), best.iterations)
    return AverageRewardSolution(model, *parts, float(doubts.max()))


def _destinations(
    graph: Graph, cyclic: Array, groups: Array, inner: Gains, target: ErrorTarget
) -> Gains:
    """Choose where to settle, as if settling ended the episode and paid the gain there."""
    sparse = graph.sparse
    members = np.flatnonzero(inner.policy >= 0)
    stays = inner.policy[members[np.unique(groups[members], return_index=True)[1]]]
    if (
        stays.size == 1
        and np.array_equal(graph.staying, sparse.available)
        and sparse.nonterminal.all()
    ):
        policy = np.where(
            inner.policy >= 0, inner.policy, graph.towards(sparse.available, inner.policy >= 0)
        )
        gain, ceiling = (
            np.full(sparse.n_states, x[members[0]]) for x in (inner.gain, inner.ceiling)
        )
        return replace(inner, gain=gain, ceiling=ceiling, policy=policy)
    enough = target.sufficient / 100

    def paying(gains: Array) -> tuple[Quotient, Certifier]:
        prizes = np.where(cyclic, gains[sparse.pair_states], 0.0)
        quotient = Quotient(graph, groups, cyclic, prizes, stays)
        problem, sharp = (
            replace(quotient.sparse, reward_error=0.0),
            ErrorTarget(0.0, enough=enough),
        )
        return quotient, Certifier(problem, run_portfolio(problem, sharp, True), sharp)

    quotient, best = paying(inner.gain)
    chosen = quotient.origins[best.policy[best.policy >= 0]]
    settled = np.isin(groups, groups[sparse.pair_states[chosen[cyclic[chosen]]]])
    policy = quotient.walked(np.r_[chosen[~cyclic[chosen]], inner.policy[settled]])
    gain = np.where(settled, inner.gain, best.values[quotient.leader])
    doubt = max((inner.ceiling - inner.gain).max(), 0.0)
    if enough < doubt < np.inf:  # It may be that of a huge gain, which most states avoid.
        best, doubt = paying(inner.ceiling)[1], 0.0
    ceiling = (best.values + best.bounds)[quotient.leader] + doubt
    return replace(inner, gain=gain, ceiling=ceiling, policy=policy)


def _with_the_best_bias(sparse: SparseModel, best: Gains, target: ErrorTarget) -> Gains:
    """Howard's improvement, among the actions that keep the gain."""
    policy, seen = best.policy, set[bytes]()
    best = replace(best, bias=np.full(sparse.n_states, np.nan))
    with Progress("average reward", unit="iteration") as progress:
        while (digest := policy_hash(policy)) not in seen:
            if (bias := _bias(sparse, policy, best.gain, target, trusted=not seen)) is None:
                break
            best = replace(best, bias=bias, policy=policy, iterations=best.iterations + bool(seen))
            seen.add(digest)
            policy = _greedy(sparse, best, policy)
            progress.update()
    return best


def _with_first_ties(sparse: SparseModel, best: Gains, target: ErrorTarget) -> Gains:
    """Take the lowest index among tied actions, if that changes neither gain nor bias."""
    if np.isnan(best.bias).any() or np.array_equal(first := _greedy(sparse, best), best.policy):
        return best
    bias = _bias(sparse, first, best.gain, target)
    if bias is None or (np.abs(bias - best.bias) > target.sufficient_for(best.bias)).any():
        return best
    return replace(best, bias=bias, policy=first)


def _greedy(sparse: SparseModel, best: Gains, current: Array | None = None) -> Array:
    q = sparse.q_values(best.bias)
    if np.ptp(best.gain) > 0 or sparse.successors.max() == sparse.n_states:
        free = replace(sparse, rewards=frozen(np.zeros(q.size)))
        drops = -advantages(free, free.rewards, best.gain)[0]
        keeping = drops <= 16 * q_rounding_errors(free, best.gain)
        q = np.where(keeping | Graph(sparse).pairs_of(best.policy), q, -np.inf)
    return greedy_pairs(sparse, best.bias, current, q)


def _bias(
    sparse: SparseModel, policy: Array, gain: Array, target: ErrorTarget, *, trusted: bool = False
) -> Array | None:
    """The policy's bias; None if its ties add up to a loss of gain, or take too long to tell."""
    run = AverageReward(sparse.chain(policy))
    try:
        if trusted or (run.gain >= gain - 1e-4 * target.sufficient_for(gain)).all():
            return run.bias(gain)
    except ConvergenceError:
        pass
    return None
