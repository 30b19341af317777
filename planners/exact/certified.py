"""From a method's answer to one that keeps the promise, by the cheapest proof that will do."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ConvergenceError
from planners.exact.certificate import Certificate
from planners.exact.enclosure import Enclosure
from planners.exact.greedy import decisive
from planners.exact.refinement import hurried, refine, value_of
from planners.exact.solvers.portfolio import Optimum
from planners.exact.sparse_model import SparseModel, magnitude
from planners.exact.target import Target
from planners.exact.undiscounted.graphs import made_proper

_MOST_LEAPS = 20
_FEW_OUTCOMES = 50_000
_HASTE = (1e-5, 1e-7)  # Costs of a step, as shares of the bound that is wanted.
_DAWDLING = 1000  # A tied policy whose bound is this many times as wide takes too long.


@dataclass(frozen=True)
class Certified:
    """Values within each state's `bounds` of the optimum, and a policy within twice that."""

    values: Array
    policy: Array
    bounds: Array
    iterations: int
    method: str


class Certifier:
    """Proves the answer that a method `found`, after improving it if the proof asks for that.

    `reward_errors()` bounds the rounding in each pair's reward.
    """

    def __init__(
        self,
        choices: SparseModel,
        found: Optimum,
        target: Target,
        reward_errors: Callable[[], Array] | None = None,
    ) -> None:
        self._choices, self._found, self._target = choices, found, target
        self._reward_errors = reward_errors
        self.values, self.policy, bound = found.values, found.policy, found.bound
        if not np.isfinite(self.values).all():
            raise target.overflow()
        self._certificate = Certificate(choices, self.values, target.aim)
        if bound > target.aim:
            if (proved := self._certificate.bound(self._certificate.lowest)) <= target.floor:
                self.policy, bound = self._certificate.lowest, proved
            else:
                bound = min(bound, self._certificate.bound(self.policy))
        if not target.is_met(bound, self.values, choices) or self._certificate.hides_ties(bound):
            bound = self._refine(self.values, self.policy)
        self.bounds = np.where(choices.live, bound, 0.0)
        if not target.is_met(bound, self.values, choices):
            self._enclose()
        self._break_ties()

    def result(self) -> Certified:
        """The answer as it stands."""
        found = self._found
        return Certified(self.values, self.policy, self.bounds, found.iterations, found.method)

    def prefer(self, policy: Array) -> bool:
        """Switch to `policy` if it keeps the promise, and say whether it does."""
        if np.array_equal(policy, self.policy):
            return True
        wanted, live = self._target.wanted(self.values), self._choices.live
        rounding = self._choices.rounding(magnitude(self.values))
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
            return np.full(self._choices.rewards.size, self._choices.reward_error)
        return self._reward_errors()

    @property
    def _enclosure(self) -> Enclosure:
        return Enclosure(self._choices, self._errors, self.values, self._target)

    def _refine(self, values: Array, policy: Array) -> float:
        choices, target = self._choices, self._target
        self.values, self.policy = refine(choices, values, policy, target.least_gain(choices))
        self._certificate = Certificate(choices, self.values, target.aim)
        return self._certificate.bound(self.policy)

    def _enclose(self) -> None:
        """Bound each state. A loose ceiling may be right, and know of a better policy."""
        leaps, above = 0, self.bounds
        ceilings = self._enclosure.ceilings(self.policy)
        while not (above <= self._target.wanted(self.values)).all():
            if (ceiling := next(ceilings, None)) is None:
                break
            above = np.minimum(above, ceiling[0])
            if leaps < _MOST_LEAPS and (leap := self._leap(*ceiling)):
                above = self.bounds = np.where(self._choices.live, self._refine(*leap), 0.0)
                leaps, ceilings = leaps + 1, self._enclosure.ceilings(self.policy)
        below = self._floor()
        self.bounds = np.minimum(self.bounds, np.maximum(above, below))

    def _floor(self) -> Array:
        """How far below the values the policy may be. One that dawdles is hurried along."""
        choices, enclosure = self._choices, self._enclosure
        if choices.discount == 1:
            wanted = self._target.wanted(self.values)
            if ((below := enclosure.floor(self.policy, plain_only=True)) <= wanted).all():
                return below
            for share in _HASTE:
                policy = hurried(choices, self.values, share * float(np.median(wanted)))
                if ((below := enclosure.floor(policy, plain_only=True)) <= wanted).all():
                    self.policy, self.bounds = policy, np.where(choices.live, np.inf, 0.0)
                    return below
        return enclosure.floor(self.policy)

    def _leap(self, rise: Array, policy: Array) -> tuple[Array, Array] | None:
        """Values and a policy that gain by many steps, each of which gains less than rounding."""
        choices, wanted = self._choices, self._target.wanted(self.values)
        if (rise <= wanted).all():
            return None
        if choices.discount == 1:
            policy = made_proper(choices, policy)
        try:
            values = value_of(choices, choices.rewards, policy, self._target.least_gain(choices))
        except ConvergenceError:  # The episodes are too long to count, so go by the graph.
            values = self.values + rise
            values -= replace(self._enclosure, values=values).floor(policy)
        if not (values > self.values + wanted / 2).any():
            return None
        better = values > self.values
        return np.maximum(values, self.values), np.where(better, policy, self.policy)

    def _break_ties(self) -> None:
        """Take the lowest index among tied actions, wherever the values can tell a tie."""
        choices = self._choices
        small = choices.successors.size <= _FEW_OUTCOMES
        if not small and choices.discount < 1:
            noise = 16 * choices.rounding(magnitude(self.values)) * choices.horizon
            if self.bounds.max() > noise:
                return
        lowest = self._certificate.lowest
        if np.array_equal(lowest, self.policy):
            return
        cheap = small or self._certificate.bound(lowest) < math.inf
        if not (cheap and self.prefer(lowest)):
            # On a plateau the first tied action may never get anywhere.
            moves = np.append(decisive(choices, self.values), False)[lowest]
            self.prefer(np.where(moves, lowest, self.policy))
