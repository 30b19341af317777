"""Planning for the long-run average reward (Puterman, 1994, chapters 8 and 9)."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, warn
from mdp.linalg.average_reward import GainAndBias
from mdp.linalg.staged_chain import StagedChain, policy_chain
from mdp.linalg.total_reward import ZERO_GAIN_RTOL, TotalReward, expectation
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.certification import Certifier
from planners.exact.gains import TINY_GAP, GainSolution, centred, optimal_gains, reward_spread
from planners.exact.graphs import QuotientModel, TransitionGraph
from planners.exact.greedy import (
    advantages,
    check_model,
    greedy_pairs,
    q_rounding_errors,
    tabular_policy,
)
from planners.exact.regret import Regret, regret_in
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import SparseModel, at_policy, policy_hash
from planners.exact.target import LOOSE, ErrorTarget
from planners.results import PlannerResult

# One-step improvement moves the border between two routes by only a few states. So if this many
# iterations have not finished, the next looks ahead.
_ONE_STEP_ITERATIONS = 3


@dataclass(frozen=True, eq=False, repr=False)
class AverageRewardSolution(PlannerResult):
    """A policy with the optimal gain in every state.

    Attributes:
        gain: (S,) The long-run average reward per step. It differs between states only if some
            cannot reach others. After termination the gain is 0.
        bias: (S,) The policy's total reward in excess of its gain, with a long-run mean of 0. It is
            nan if attaining the gain takes too many steps for floating point.
        iterations: The number of policy improvements.
        error_bound: In every state, the optimal gain exceeds `gain` by at most this.
    """

    model: MDP
    gain: Array
    bias: Array
    policy: TabularPolicy
    iterations: int
    error_bound: float = 0.0

    _attribute_hints: ClassVar = dict.fromkeys(
        ("values", "q_values", "V"), "the total reward has no limit, so use gain and bias"
    )

    @property
    def start_gain(self) -> float:
        """The expected gain under the start distribution."""
        return expectation(self.model.start, self.gain)

    @cached_property
    def start_value(self) -> float:
        """The objective from the start distribution, which here is `start_gain`."""
        return self.start_gain

    def regret(self, policy: Any) -> Regret:
        """The optimal gain minus that of `policy`, and the states that cause the difference."""
        model = self.model
        table = policy_table(as_policy(policy, model), model)
        chain, start, stride = policy_chain(model.outcomes, table), model.start, 1
        gain, bias = self.gain, np.nan_to_num(self.bias)
        if isinstance(chain, StagedChain):
            # Each stage is a step of the unrolled chain, with its share of the gain.
            pull_back, stride = SparseModel.staged(model).pull_back, len(chain.layers)
            gain, bias = (pull_back(x)[:-1] for x in (gain / stride, bias))
            for k, layer in enumerate(chain.layers[1:], 1):
                bias[layer] -= (stride - k) * gain[layer]
            start, chain = chain.padded(start), chain.unrolled
        evaluation, totals = GainAndBias(chain), TotalReward(chain, 1.0)
        recurrent, classes = evaluation.recurrent, chain.classes[evaluation.recurrent]
        losses = stride * np.maximum(gain - evaluation.gain, 0.0)

        # A transient state loses g - P g at each visit, by giving up the way to a higher gain.
        visits = totals.accumulate(start, transposed=True).clip(min=0)
        blame = visits * (gain - chain.transitions @ gain)
        if recurrent.any():
            # A recurrent state loses g + h - r - P h, at its long-run frequency.
            entries = (start + visits @ chain.transitions)[recurrent]
            absorption = np.bincount(classes, entries)[classes]
            gaps = gain + bias - chain.rewards - chain.transitions @ bias
            blame[recurrent] = absorption * evaluation.stationary_distribution() * gaps[recurrent]

        # Differences within the rounding error of their terms are ties.
        losses, blame = losses[: model.n_states], stride * blame[: model.n_states]
        sizes = np.abs(self.gain) + stride * np.abs(evaluation.gain[: model.n_states])
        losses[losses <= ZERO_GAIN_RTOL * sizes] = 0.0
        total = expectation(model.start, losses)
        blame[(losses == 0) | (np.abs(blame) <= ZERO_GAIN_RTOL * total)] = 0.0
        regret = regret_in(model, losses, blame, self.error_bound)
        return regret._without_interval() if model._estimated else regret

    def _columns(self) -> dict[str, Array]:
        return {"gain": self.gain, "bias": self.bias}

    def __repr__(self) -> str:
        mark = f", {self._accuracy()}" if self.model._estimated else ""
        return f"AverageRewardSolution(gain {self.start_gain:.6g} a step from the start{mark})"


def average_reward(model: MDP) -> AverageRewardSolution:
    """Maximise the long-run average reward per step, ignoring the model's discount.

    It solves g = max P g and g + h = max (r + P h), where the second maximum is over the actions
    that attain the first. Howard's policy iteration finds the optimal gain within each end
    component, a set of states that a policy can stay in. Choosing which component to go to is then
    a shortest-path problem. Both steps are certified, and are correct for periodic and multichain
    models.
    """
    sparse = SparseModel.unrolled(check_model(model))
    graph, target = TransitionGraph(sparse), ErrorTarget.of(model, None)
    cyclic, groups = graph.maximal_end_components(sparse.available)
    best = optimal_gains(sparse, cyclic, groups, target)
    if not np.array_equal(cyclic, sparse.available):
        best = _choose_components(graph, cyclic, groups, best, target)
        best = _improve_bias(sparse, best, target)
    best = _break_ties(sparse, best, target)

    # Each stage counted as a step. The bias averaged 0 over all stages, not over the states.
    n, stages = model.n_states, len(model.outcomes.stages)
    gain, pairs = stages * best.gain[:n], best.policy[:n]
    bias = best.bias[:n] - best.gain[:n] * (stages - 1) / 2
    errors = np.maximum(stages * best.upper_bound[:n] - gain, 0.0)
    typical_reward = np.median(np.abs(at_policy(sparse.rewards, pairs)))
    if (errors > np.maximum(target.sufficient, LOOSE * (np.abs(gain) + typical_reward))).any():
        warn(
            f"average_reward cannot rule out a gain up to {errors.max():.2g} higher: some states "
            "are reached too rarely for floating point"
        )
    parts = frozen(gain), frozen(bias), tabular_policy(pairs, model)
    return AverageRewardSolution(model, *parts, best.iterations, float(errors.max()))


def _choose_components(
    graph: TransitionGraph,
    cyclic: Array,
    groups: Array,
    staying: GainSolution,
    target: ErrorTarget,
) -> GainSolution:
    """Choose which end component to stay in, as if staying terminated with its gain as reward."""
    sparse = graph.sparse
    members = np.flatnonzero(staying.policy >= 0)
    stays = staying.policy[members[np.unique(groups[members], return_index=True)[1]]]
    # With one end component and no termination, every state has that component's gain.
    if stays.size == 1 and not _terminates(sparse) and sparse.nonterminal.all():
        routes = graph.policy_towards(sparse.available, inside := staying.policy >= 0)
        return replace(
            staying,
            gain=np.full(sparse.n_states, staying.gain[members[0]]),
            upper_bound=np.full(sparse.n_states, staying.upper_bound[members[0]]),
            policy=np.where(inside, staying.policy, routes),
        )
    enough = target.sufficient / 100

    def solve_with_gains(gains: Array) -> tuple[QuotientModel, Certifier]:
        rewards = np.where(cyclic, gains[sparse.pair_states], 0.0)
        quotient = QuotientModel(graph, groups, cyclic, rewards, stays)
        problem = replace(quotient.sparse, reward_error=0.0)
        precise = ErrorTarget(0.0, enough=enough)
        return quotient, Certifier(problem, run_portfolio(problem, precise, True), precise)

    quotient, best = solve_with_gains(staying.gain)
    chosen = quotient.origins[best.policy[best.policy >= 0]]
    stays_here = np.isin(groups, groups[sparse.pair_states[chosen[cyclic[chosen]]]])
    policy = quotient.lift_policy(np.r_[chosen[~cyclic[chosen]], staying.policy[stays_here]])
    gain = np.where(stays_here, staying.gain, best.values[quotient.representative])
    error = max((staying.upper_bound - staying.gain).max(), 0.0)
    # The error may belong to a huge gain that most states cannot reach, so propagate it.
    if enough < error < np.inf:
        best, error = solve_with_gains(staying.upper_bound)[1], 0.0
    upper_bound = (best.values + best.bounds)[quotient.representative] + error
    return replace(staying, gain=gain, upper_bound=upper_bound, policy=policy)


def _improve_bias(sparse: SparseModel, best: GainSolution, target: ErrorTarget) -> GainSolution:
    """Howard's policy improvement on the bias, among the actions that preserve the gain."""
    try:
        best = replace(best, bias=GainAndBias(sparse.chain(best.policy)).bias(best.gain))
    except ConvergenceError:
        return replace(best, bias=np.full(sparse.n_states, np.nan))
    seen = set()
    with Progress("average reward", unit="iteration") as progress:
        for count in itertools.count(1):
            seen.add(policy_hash(best.policy))
            if policy_hash(policy := _greedy(sparse, best, best.policy)) in seen:
                break
            if count == _ONE_STEP_ITERATIONS and (ahead := _look_ahead(sparse, best, target)):
                best, seen = ahead, set()
            elif improved := _switched(sparse, best, policy, target):
                best = improved
            else:
                break
            best = replace(best, iterations=best.iterations + 1)
            progress.update()
    return best


def _look_ahead(
    sparse: SparseModel, best: GainSolution, target: ErrorTarget
) -> GainSolution | None:
    """Switch to the best policy at a discount near 1, among the actions that preserve the gain."""
    pairs = _preserves_gain(sparse, best)
    problem = centred(sparse, TINY_GAP, best.gain).restricted_to(pairs)
    rough = ErrorTarget(10 * reward_spread(sparse))
    try:
        policy = run_portfolio(problem, rough, _terminates(sparse), best.bias).policy
    except ConvergenceError:
        return None
    return _switched(sparse, best, np.append(np.flatnonzero(pairs), -1)[policy], target)


def _break_ties(sparse: SparseModel, best: GainSolution, target: ErrorTarget) -> GainSolution:
    """Take the lowest index among tied actions, if that changes neither gain nor bias."""
    if np.isnan(best.bias).any() or np.array_equal(first := _greedy(sparse, best), best.policy):
        return best
    tied = _switched(sparse, best, first, target)
    if tied is None or (np.abs(tied.bias - best.bias) > target.sufficient_for(best.bias)).any():
        return best
    return tied


def _greedy(sparse: SparseModel, best: GainSolution, current: Array | None = None) -> Array:
    """The greedy policy for the bias, among the actions that preserve the gain."""
    q = np.where(_preserves_gain(sparse, best), sparse.q_values(best.bias), -np.inf)
    return greedy_pairs(sparse, best.bias, current, q)


def _preserves_gain(sparse: SparseModel, best: GainSolution) -> Array:
    """The pairs with P g = g."""
    if np.ptp(best.gain) == 0 and not _terminates(sparse):
        return sparse.available
    without_rewards = replace(sparse, rewards=frozen(np.zeros(sparse.rewards.size)))
    losses = -advantages(without_rewards, without_rewards.rewards, best.gain)[0]
    # The gains come from a linear solve, so allow them several rounding errors.
    tied = sparse.available & (losses <= 16 * q_rounding_errors(without_rewards, best.gain))
    return tied | TransitionGraph(sparse).pairs_of(best.policy)


def _terminates(sparse: SparseModel) -> bool:
    return bool(sparse.successors.max() == sparse.n_states)


def _switched(
    sparse: SparseModel, best: GainSolution, policy: Array, target: ErrorTarget
) -> GainSolution | None:
    """`best` with `policy` and its bias; None if that loses gain, or cannot be evaluated."""
    evaluation = GainAndBias(sparse.chain(policy))
    with suppress(ConvergenceError):
        # The gain must match to well within the target, since this only breaks ties.
        if (evaluation.gain >= best.gain - 1e-4 * target.sufficient_for(best.gain)).all():
            return replace(best, policy=policy, bias=evaluation.bias(best.gain))
    return None
