"""Turns a solver's approximate solution into one with proved error bounds.

`Certifier` tries the proofs of `error_bounds` from the cheapest on, and improves the solution by
policy iteration where a proof shows that it can be improved.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import ConvergenceError
from planners.exact.error_bounds import PerStateCertificate, UniformCertificate
from planners.exact.graphs import TransitionGraph, make_proper
from planners.exact.greedy import advantages, changes_value
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import (
    SparseModel,
    SparseSolution,
    at_policy,
    max_abs,
    policy_hash,
    policy_values,
)
from planners.exact.target import TIGHT, ErrorTarget

_MAX_RESTARTS = 20  # How often an upper bound's policy may replace the solution.
_SMALL_OUTCOMES = 50_000  # Up to this size, ties are always broken by index, whatever the cost.
_STEP_PENALTIES = (1e-5, 1e-7)  # Per step, as fractions of the bound that is aimed for.
_MAX_PENALTY_STEPS = 1e9  # A pair's disadvantage counts as at most this many extra steps.
# A tied policy is rejected if it loosens the bound by this factor, as it takes too many steps.
_MAX_BOUND_GROWTH = 1000

# Refinement makes at most 100 iterations. After the first 2, every other one looks ahead.
_MAX_ITERATIONS, _ONE_STEP_ITERATIONS = 100, 2
_LOOKAHEAD_DISCOUNT = 1 - 1e-4  # That lookahead spans about 10,000 steps.


class Certifier:
    """Proves error bounds for a `candidate` solution, improving it where that is necessary.

    The constructor does the work. `reward_errors()` bounds the rounding error of each pair's
    reward, and is called only if the per-state proof is needed.

    Attributes:
        values: Within `bounds` of the optimal values, in each state.
        policy: Its values are within twice `bounds` of the optimal values.
    """

    def __init__(
        self,
        sparse: SparseModel,
        candidate: SparseSolution,
        target: ErrorTarget,
        reward_errors: Callable[[], Array] | None = None,
    ) -> None:
        self._sparse, self._candidate, self._target = sparse, candidate, target
        self._reward_errors = reward_errors
        self.values, self.policy, bound = candidate.values, candidate.policy, candidate.error_bound
        if not np.isfinite(self.values).all():
            raise target.overflow_error()
        # 1. Keep the solver's own bound if it meets the tolerance, or else try the uniform bound.
        self._uniform = UniformCertificate(sparse, self.values, target.tolerance)
        if bound > target.tolerance:
            if (proved := self._uniform.bound(self._uniform.greedy_policy)) <= target.sufficient:
                self.policy, bound = self._uniform.greedy_policy, proved
            else:
                bound = min(bound, self._uniform.bound(self.policy))
        # 2. If that is not enough, refine the values to rounding error and try it again.
        if not target.is_met(bound, self.values, sparse) or self._uniform.may_hide_ties(bound):
            bound = self._refine(self.values, self.policy)
        self.bounds = np.where(sparse.nonterminal, bound, 0.0)
        # 3. If that is not enough either, bound each state separately.
        if not target.is_met(bound, self.values, sparse):
            self._bound_each_state()
        self._break_ties()

    def result(self) -> SparseSolution:
        """The current values, policy and bounds."""
        candidate = self._candidate
        return SparseSolution(
            self.values, self.policy, self.bounds, candidate.iterations, candidate.method
        )

    def try_policy(self, policy: Array) -> bool:
        """Switch to `policy` if it can be certified about as tightly. Returns whether it was."""
        if np.array_equal(policy, self.policy):
            return True
        sufficient, nonterminal = self._target.sufficient_for(self.values), self._sparse.nonterminal
        rounding = self._sparse.rounding_error(max_abs(self.values))
        allowed = np.maximum(
            self.bounds, np.minimum(sufficient, _MAX_BOUND_GROWTH * (self.bounds + rounding))
        )
        # A loose bound on the optimum must not admit a policy that misses the target.
        allowed = np.minimum(allowed, sufficient.max())
        policy_gap = np.where(nonterminal, self._uniform.bound(policy), 0.0)
        if not (policy_gap <= allowed).all():
            policy_gap = self._per_state.policy_gap(policy, unmerged_only=True)
        # v* - v_pi <= (v* - v) + (v - v_pi), which must be at most twice the bound.
        bounds = np.maximum(self.bounds, (self.bounds + policy_gap) / 2)
        if kept := bool((policy_gap <= 2 * allowed - np.minimum(self.bounds, allowed)).all()):
            self.policy, self.bounds = policy, bounds
        return kept

    @cached_property
    def _errors(self) -> Array:
        if self._reward_errors is None:
            return np.full(self._sparse.rewards.size, self._sparse.reward_error)
        return self._reward_errors()

    @property
    def _per_state(self) -> PerStateCertificate:
        return PerStateCertificate(self._sparse, self._errors, self.values, self._target)

    def _refine(self, values: Array, policy: Array) -> float:
        """Refine from these values and this policy, and return the new uniform bound."""
        sparse, target = self._sparse, self._target
        self.values, self.policy = refine(sparse, values, policy, target.negligible_gain(sparse))
        self._uniform = UniformCertificate(sparse, self.values, target.tolerance)
        return self._uniform.bound(self.policy)

    def _bound_each_state(self) -> None:
        """Bound v* - v and v - v_pi in each state.

        An upper bound may be large because v really is too low. The policy that comes with it is
        then better than the current one, so the proof restarts from that policy.
        """
        restarts, optimum_gap = 0, self.bounds
        upper_bounds = self._per_state.upper_bounds(self.policy)
        while not (optimum_gap <= self._target.sufficient_for(self.values)).all():
            if (upper_bound := next(upper_bounds, None)) is None:
                break
            optimum_gap = np.minimum(optimum_gap, upper_bound[0])
            if restarts < _MAX_RESTARTS and (improved := self._improve_by_bound(*upper_bound)):
                optimum_gap = self.bounds = np.where(
                    self._sparse.nonterminal, self._refine(*improved), 0.0
                )
                restarts, upper_bounds = restarts + 1, self._per_state.upper_bounds(self.policy)
        policy_gap = self._bound_policy()
        self.bounds = np.minimum(self.bounds, np.maximum(optimum_gap, policy_gap))

    def _bound_policy(self) -> Array:
        """A bound on v - v_pi. A policy too slow to certify is replaced by a faster tied one."""
        sparse, per_state = self._sparse, self._per_state
        if sparse.discount == 1:
            sufficient = self._target.sufficient_for(self.values)
            policy_gap = per_state.policy_gap(self.policy, unmerged_only=True)
            if (policy_gap <= sufficient).all():
                return policy_gap
            scale = float(np.median(sufficient))
            for policy in _faster_policies(sparse, self.values, self.policy, scale):
                policy_gap = per_state.policy_gap(policy, unmerged_only=True)
                if (policy_gap <= sufficient).all():
                    # The uniform bound was proved for the previous policy, so it is discarded.
                    self.policy, self.bounds = policy, np.where(sparse.nonterminal, np.inf, 0.0)
                    return policy_gap
        return per_state.policy_gap(self.policy)

    def _improve_by_bound(self, optimum_gap: Array, policy: Array) -> tuple[Array, Array] | None:
        """Better values and a policy, from an upper bound's `policy`; None if it is no better.

        This finds improvements that are below rounding error at each step, but add up over many.
        """
        sparse, sufficient = self._sparse, self._target.sufficient_for(self.values)
        if (optimum_gap <= sufficient).all():
            return None
        if sparse.discount == 1:
            policy = make_proper(sparse, policy)
        try:
            values = policy_values(
                sparse, sparse.rewards, policy, self._target.negligible_gain(sparse)
            )
        except ConvergenceError:
            # The episodes are too long to evaluate, so use a proved lower bound on the values.
            values = self.values + optimum_gap
            values -= replace(self._per_state, values=values).policy_gap(policy)
        if not (values > self.values + sufficient / 2).any():
            return None
        better = values > self.values
        return np.maximum(values, self.values), np.where(better, policy, self.policy)

    def _break_ties(self) -> None:
        """Take the lowest index among tied actions, if the values are accurate enough to tell."""
        sparse = self._sparse
        small = sparse.successors.size <= _SMALL_OUTCOMES
        if not small and sparse.discount < 1:
            # Values within 16 rounding errors per step are accurate enough.
            noise = 16 * sparse.rounding_error(max_abs(self.values)) * sparse.horizon
            if self.bounds.max() > noise:
                return
        first_ties = self._uniform.greedy_policy
        if np.array_equal(first_ties, self.policy):
            return
        cheap = small or self._uniform.bound(first_ties) < math.inf
        if not (cheap and self.try_policy(first_ties)):
            # On a plateau the first tied action may never terminate, so take it only where it
            # changes the value.
            makes_progress = np.append(changes_value(sparse, self.values), False)[first_ties]
            self.try_policy(np.where(makes_progress, first_ties, self.policy))


def refine(
    sparse: SparseModel, values: Array, policy: Array, negligible: float
) -> tuple[Array, Array]:
    """Policy iteration that switches only for an advantage above rounding error plus `negligible`.

    Returns the values and the policy of the last iteration that could be evaluated.
    """
    improved, seen = policy, set()
    for iteration in range(_MAX_ITERATIONS):
        if sparse.discount == 1:
            improved = make_proper(sparse, improved)
        if (digest := policy_hash(improved)) in seen:
            break
        seen.add(digest)
        try:
            values = policy_values(sparse, sparse.rewards, improved, negligible, values)
            policy = improved
        except ConvergenceError:
            break
        advantage, errors = advantages(sparse, sparse.rewards, values)
        # The current pair's advantage is 0 in exact arithmetic, so its size measures the noise.
        noise = at_policy(advantage + errors, policy) + 2 * sparse.relative_error * np.abs(values)
        noise += negligible
        advantage = np.where(
            sparse.available, advantage - errors - noise[sparse.pair_states], -np.inf
        )
        improved = sparse.argmax(np.where(advantage > 0, advantage, -np.inf), policy)
        significant = (advantage > TIGHT * np.abs(values)[sparse.pair_states]).any()
        if significant and iteration >= _ONE_STEP_ITERATIONS and iteration % 2 == 0:
            improved = _lookahead_policy(sparse, advantage, policy, improved)
    return values, policy


def _faster_policies(
    sparse: SparseModel, values: Array, policy: Array, scale: float
) -> Iterator[Array]:
    """At discount 1, yield policies that terminate sooner, for a loss that is small beside `scale`.

    The first takes the shortest route across each plateau of equal values. The others minimise
    steps + total disadvantage / penalty, which takes a solve.
    """
    advantage, errors = advantages(sparse, sparse.rewards, values)
    flat = sparse.available & (errors <= sparse.relative_error * _STEP_PENALTIES[0] * scale)
    routes = TransitionGraph(sparse).policy_towards(flat)
    yield np.where(routes >= 0, routes, policy)
    for penalty in scale * np.array(_STEP_PENALTIES):
        extra_steps = (-advantage).clip(0, _MAX_PENALTY_STEPS * penalty) / penalty
        rewards = np.where(sparse.available, -1 - extra_steps, 0.0)
        problem = replace(sparse, rewards=frozen(rewards), reward_error=0.0)
        yield run_portfolio(problem, ErrorTarget(1.0), True).policy


def _lookahead_policy(
    sparse: SparseModel, advantage: Array, policy: Array, improved: Array
) -> Array:
    """Improve `policy` over many steps, by solving the MDP whose rewards are its advantages.

    That MDP has no huge values, so the fast solvers are accurate on it. Where it shows no
    improvement, the one-step policy `improved` is kept.
    """
    rewards = np.where(sparse.available, advantage, 0.0)
    rewards[policy[policy >= 0]] = 0.0
    discount = min(sparse.discount, _LOOKAHEAD_DISCOUNT)
    problem = replace(sparse, rewards=frozen(rewards), reward_error=0.0, discount=discount)
    try:
        # Six digits are enough to tell which states can be improved.
        candidate = run_portfolio(problem, ErrorTarget(advantage.max() * 1e-6), True)
    except ConvergenceError:
        return improved
    return np.where(candidate.values > candidate.error_bound, candidate.policy, improved)
