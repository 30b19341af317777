"""The best reward for each step, in the long run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, warn
from mdp.io.frames import Spelling, policy_frame
from mdp.io.results import Tabulated
from mdp.linalg.average_reward import LongRun
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.certified import Certifier
from planners.exact.gains import Gains, best_gains
from planners.exact.greedy import advantages, greedy_pairs, roundings
from planners.exact.one_step import check_model, policy_of
from planners.exact.solvers.portfolio import optimise
from planners.exact.sparse_model import SparseModel, fingerprint, taken
from planners.exact.target import POOR, Target
from planners.exact.undiscounted.graphs import Graph
from planners.exact.undiscounted.quotient import Quotient

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class AverageRewardSolution(Tabulated):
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

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        return policy_frame(self.policy, spell, {"gain": self.gain, "bias": self.bias})

    def __repr__(self) -> str:
        return f"AverageRewardSolution(gain {self.start_gain:.6g} a step from the start)"


def average_reward(model: MDP) -> AverageRewardSolution:
    """Maximise the long-run reward a step, ignoring the model's discount.

    It solves g = max P g and g + h = max (r + P h), where the second maximum is over the actions
    that attain the first. Howard's policy iteration finds the best gain within each set of states
    in which a policy can stay. Which of those to make for is then a shortest-path problem, however
    long the way. Both steps are right on periodic and multichain models, and both are certified.
    """
    choices = SparseModel.of(check_model(model).replace(discount=1.0))
    graph, target = Graph(choices), Target.of(model, None)
    cyclic, groups = graph.end_groups(choices.offered)
    best = best_gains(choices, cyclic, groups, target)
    if not np.array_equal(cyclic, choices.offered):
        best = _with_the_best_bias(
            choices, _destinations(graph, cyclic, groups, best, target), target
        )
    best = _with_first_ties(choices, best, target)

    doubts = np.maximum(best.ceiling - best.gain, 0.0)
    usual = np.median(np.abs(taken(choices.rewards, best.policy)))
    if (doubts > np.maximum(target.floor, POOR * (np.abs(best.gain) + usual))).any():
        warn(
            f"average_reward cannot rule out a gain up to {doubts.max():.2g} higher: some states "
            "are too seldom reached for floating point"
        )
    parts = (frozen(best.gain), frozen(best.bias), policy_of(best.policy, model), best.iterations)
    return AverageRewardSolution(model, *parts, float(doubts.max()))


def _destinations(
    graph: Graph, cyclic: Array, groups: Array, inner: Gains, target: Target
) -> Gains:
    """Choose where to settle, as if settling ended the episode and paid the gain there."""
    choices = graph.choices
    members = np.flatnonzero(inner.policy >= 0)
    stays = inner.policy[members[np.unique(groups[members], return_index=True)[1]]]
    if stays.size == 1 and np.array_equal(graph.staying, choices.offered) and choices.live.all():
        policy = np.where(
            inner.policy >= 0, inner.policy, graph.towards(choices.offered, inner.policy >= 0)
        )
        gain, ceiling = (np.full(choices.n, x[members[0]]) for x in (inner.gain, inner.ceiling))
        return replace(inner, gain=gain, ceiling=ceiling, policy=policy)
    enough = target.floor / 100

    def paying(gains: Array) -> tuple[Quotient, Certifier]:
        prizes = np.where(cyclic, gains[choices.owners], 0.0)
        quotient = Quotient(graph, groups, cyclic, prizes, stays)
        problem, sharp = (
            replace(quotient.choices, reward_error=0.0),
            Target(0.0, enough=enough),
        )
        return quotient, Certifier(problem, optimise(problem, sharp, True), sharp)

    quotient, best = paying(inner.gain)
    chosen = quotient.origins[best.policy[best.policy >= 0]]
    settled = np.isin(groups, groups[choices.owners[chosen[cyclic[chosen]]]])
    policy = quotient.walked(np.r_[chosen[~cyclic[chosen]], inner.policy[settled]])
    gain = np.where(settled, inner.gain, best.values[quotient.leader])
    doubt = max((inner.ceiling - inner.gain).max(), 0.0)
    if enough < doubt < np.inf:  # It may be that of a huge gain, which most states avoid.
        best, doubt = paying(inner.ceiling)[1], 0.0
    ceiling = (best.values + best.bounds)[quotient.leader] + doubt
    return replace(inner, gain=gain, ceiling=ceiling, policy=policy)


def _with_the_best_bias(choices: SparseModel, best: Gains, target: Target) -> Gains:
    """Howard's improvement, among the actions that keep the gain."""
    policy, seen = best.policy, set[bytes]()
    best = replace(best, bias=np.full(choices.n, np.nan))
    with Progress("average reward", unit="iteration") as progress:
        while (digest := fingerprint(policy)) not in seen:
            if (bias := _bias(choices, policy, best.gain, target, trusted=not seen)) is None:
                break
            best = replace(best, bias=bias, policy=policy, iterations=best.iterations + bool(seen))
            seen.add(digest)
            policy = _greedy(choices, best, policy)
            progress.update()
    return best


def _with_first_ties(choices: SparseModel, best: Gains, target: Target) -> Gains:
    """Take the lowest index among tied actions, if that changes neither gain nor bias."""
    if np.isnan(best.bias).any() or np.array_equal(first := _greedy(choices, best), best.policy):
        return best
    bias = _bias(choices, first, best.gain, target)
    if bias is None or (np.abs(bias - best.bias) > target.wanted(best.bias)).any():
        return best
    return replace(best, bias=bias, policy=first)


def _greedy(choices: SparseModel, best: Gains, current: Array | None = None) -> Array:
    q = choices.action_values(best.bias)
    if np.ptp(best.gain) > 0 or choices.successors.max() == choices.n:
        free = replace(choices, rewards=frozen(np.zeros(q.size)))
        drops = -advantages(free, free.rewards, best.gain)[0]
        keeping = drops <= 16 * roundings(free, best.gain)
        q = np.where(keeping | Graph(choices).pairs_of(best.policy), q, -np.inf)
    return greedy_pairs(choices, best.bias, current, q)


def _bias(
    choices: SparseModel, policy: Array, gain: Array, target: Target, *, trusted: bool = False
) -> Array | None:
    """The policy's bias; None if its ties add up to a loss of gain, or take too long to tell."""
    run = LongRun(choices.chain(policy))
    try:
        if trusted or (run.gain >= gain - 1e-4 * target.wanted(gain)).all():
            return run.bias(gain)
    except ConvergenceError:
        pass
    return None
