"""From a method's answer to one that keeps the promise, by the cheapest proof that will do."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import ConvergenceError
from planners.exact.error_bounds import Certificate, Enclosure
from planners.exact.graphs import made_proper
from planners.exact.greedy import advantages, decisive, unit
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import (
    SparseModel,
    SparseSolution,
    at_policy,
    max_abs,
    policy_hash,
    value_of,
)
from planners.exact.target import SHARP, ErrorTarget

_MOST_LEAPS = 20
_FEW_OUTCOMES = 50_000
_HASTE = (1e-5, 1e-7)  # Costs of a step, as shares of the bound that is wanted.
_DAWDLING = 1000  # A tied policy whose bound is this many times as wide takes too long.


class Certifier:
    """Proves the answer that a method `found`, after improving it if the proof asks for that.

    `reward_errors()` bounds the rounding in each pair's reward.
    """

    def __init__(
        self,
        sparse: SparseModel,
        found: SparseSolution,
        target: ErrorTarget,
        reward_errors: Callable[[], Array] | None = None,
    ) -> None:
        self._sparse, self._found, self._target = sparse, found, target
        self._reward_errors = reward_errors
        self.values, self.policy, bound = found.values, found.policy, found.error_bound
        if not np.isfinite(self.values).all():
            raise target.overflow_error()
        self._certificate = Certificate(sparse, self.values, target.tolerance)
        if bound > target.tolerance:
            if (proved := self._certificate.bound(self._certificate.lowest)) <= target.sufficient:
                self.policy, bound = self._certificate.lowest, proved
            else:
                bound = min(bound, self._certificate.bound(self.policy))
        if not target.is_met(bound, self.values, sparse) or self._certificate.hides_ties(bound):
            bound = self._refine(self.values, self.policy)
        self.bounds = np.where(sparse.nonterminal, bound, 0.0)
        if not target.is_met(bound, self.values, sparse):
            self._enclose()
        self._break_ties()

    def result(self) -> SparseSolution:
        """The answer as it stands."""
        found = self._found
        return SparseSolution(self.values, self.policy, self.bounds, found.iterations, found.method)

    def prefer(self, policy: Array) -> bool:
        """Switch to `policy` if it keeps the promise, and say whether it does."""
        if np.array_equal(policy, self.policy):
            return True
        wanted, live = self._target.sufficient_for(self.values), self._sparse.nonterminal
        rounding = self._sparse.rounding_error(max_abs(self.values))
        room = np.maximum(self.bounds, np.minimum(wanted, _DAWDLING * (self.bounds + rounding)))
        room = np.minimum(room, wanted.max())  # A poor ceiling is no excuse for a poor policy.
        below = np.where(live, self._certificate.bound(policy), 0.0)
        if not (below <= room).all():
            below = self._enclosure.floor(policy, plain_only=True)
        # The policy's loss is at most the two gaps together, and may be twice the bound.
        bounds = np.maximum(self.bounds, (self.bounds + below) / 2)
        if kept := bool((below <= 2 * room - np.minimum(self.bounds, room)).all()):
            self.policy, self.bounds = policy, bounds
        return kept

    @cached_property
    def _errors(self) -> Array:
        if self._reward_errors is None:
            return np.full(self._sparse.rewards.size, self._sparse.reward_error)
        return self._reward_errors()

    @property
    def _enclosure(self) -> Enclosure:
        return Enclosure(self._sparse, self._errors, self.values, self._target)

    def _refine(self, values: Array, policy: Array) -> float:
        sparse, target = self._sparse, self._target
        self.values, self.policy = refine(sparse, values, policy, target.negligible_gain(sparse))
        self._certificate = Certificate(sparse, self.values, target.tolerance)
        return self._certificate.bound(self.policy)

    def _enclose(self) -> None:
        """Bound each state. A loose ceiling may be right, and know of a better policy."""
        leaps, above = 0, self.bounds
        ceilings = self._enclosure.ceilings(self.policy)
        while not (above <= self._target.sufficient_for(self.values)).all():
            if (ceiling := next(ceilings, None)) is None:
                break
            above = np.minimum(above, ceiling[0])
            if leaps < _MOST_LEAPS and (leap := self._leap(*ceiling)):
                above = self.bounds = np.where(self._sparse.nonterminal, self._refine(*leap), 0.0)
                leaps, ceilings = leaps + 1, self._enclosure.ceilings(self.policy)
        below = self._floor()
        self.bounds = np.minimum(self.bounds, np.maximum(above, below))

    def _floor(self) -> Array:
        """How far below the values the policy may be. One that dawdles is hurried along."""
        sparse, enclosure = self._sparse, self._enclosure
        if sparse.discount == 1:
            wanted = self._target.sufficient_for(self.values)
            if ((below := enclosure.floor(self.policy, plain_only=True)) <= wanted).all():
                return below
            for share in _HASTE:
                policy = hurried(sparse, self.values, share * float(np.median(wanted)))
                if ((below := enclosure.floor(policy, plain_only=True)) <= wanted).all():
                    self.policy, self.bounds = policy, np.where(sparse.nonterminal, np.inf, 0.0)
                    return below
        return enclosure.floor(self.policy)

    def _leap(self, rise: Array, policy: Array) -> tuple[Array, Array] | None:
        """Values and a policy that gain by many steps, each of which gains less than rounding."""
        sparse, wanted = self._sparse, self._target.sufficient_for(self.values)
        if (rise <= wanted).all():
            return None
        if sparse.discount == 1:
            policy = made_proper(sparse, policy)
        try:
            values = value_of(sparse, sparse.rewards, policy, self._target.negligible_gain(sparse))
        except ConvergenceError:  # The episodes are too long to count, so go by the graph.
            values = self.values + rise
            values -= replace(self._enclosure, values=values).floor(policy)
        if not (values > self.values + wanted / 2).any():
            return None
        better = values > self.values
        return np.maximum(values, self.values), np.where(better, policy, self.policy)

    def _break_ties(self) -> None:
        """Take the lowest index among tied actions, wherever the values can tell a tie."""
        sparse = self._sparse
        small = sparse.successors.size <= _FEW_OUTCOMES
        if not small and sparse.discount < 1:
            noise = 16 * sparse.rounding_error(max_abs(self.values)) * sparse.horizon
            if self.bounds.max() > noise:
                return
        lowest = self._certificate.lowest
        if np.array_equal(lowest, self.policy):
            return
        cheap = small or self._certificate.bound(lowest) < math.inf
        if not (cheap and self.prefer(lowest)):
            # On a plateau the first tied action may never get anywhere.
            moves = np.append(decisive(sparse, self.values), False)[lowest]
            self.prefer(np.where(moves, lowest, self.policy))


_MOST_ROUNDS, _PLAIN_ROUNDS = 100, 2
_MOST_STEPS = 1e9
_SIGHT = 1 - 1e-4  # The discount of a look ahead, which need not see to the end.


def refine(sparse: SparseModel, values: Array, policy: Array, least: float) -> tuple[Array, Array]:
    """Policy iteration that switches only for a gain above both `least` and its own rounding.

    It returns the last policy that could be evaluated, and its values.
    """
    improved, seen = policy, set()
    for rounds in range(_MOST_ROUNDS):
        if sparse.discount == 1:
            improved = made_proper(sparse, improved)
        if (digest := policy_hash(improved)) in seen:
            break
        seen.add(digest)
        try:
            values, policy = value_of(sparse, sparse.rewards, improved, least, values), improved
        except ConvergenceError:
            break
        gains, errors = advantages(sparse, sparse.rewards, values)
        noise = at_policy(gains + errors, policy) + 2 * unit(sparse) * np.abs(values) + least
        gains = np.where(sparse.available, gains - errors - noise[sparse.pair_states], -np.inf)
        improved = sparse.argmax(np.where(gains > 0, gains, -np.inf), policy)
        far_off = (gains > SHARP * np.abs(values)[sparse.pair_states]).any()
        if far_off and rounds >= _PLAIN_ROUNDS and rounds % 2 == 0:
            improved = _far_sighted(sparse, gains, policy, improved)
    return values, policy


def hurried(sparse: SparseModel, values: Array, cost: float) -> Array:
    """At discount 1, the quickest policy, if a step counts as much as falling short by `cost`."""
    shortfalls = -advantages(sparse, sparse.rewards, values)[0]
    rewards = np.where(sparse.available, -1 - shortfalls.clip(0, _MOST_STEPS * cost) / cost, 0.0)
    problem = replace(sparse, rewards=frozen(rewards), reward_error=0.0)
    return run_portfolio(problem, ErrorTarget(1.0), True).policy


def _far_sighted(sparse: SparseModel, gains: Array, policy: Array, improved: Array) -> Array:
    """Solve the problem that pays each pair's gain over `policy`: it holds no huge value."""
    rewards = np.where(sparse.available, gains, 0.0)
    rewards[policy[policy >= 0]] = 0.0
    discount = min(sparse.discount, _SIGHT)
    problem = replace(sparse, rewards=frozen(rewards), reward_error=0.0, discount=discount)
    try:
        found = run_portfolio(problem, ErrorTarget(gains.max() * 1e-6), True)
    except ConvergenceError:
        return improved
    return np.where(found.values > found.error_bound, found.policy, improved)
