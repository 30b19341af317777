"""Checking the answers of the textbook's iterations, and telling when they will never get one."""

import math
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ConvergenceError
from mdp.models.model import MDP
from planners.exact.error_bounds import Certificate
from planners.exact.greedy import greedy_pairs, greedy_policy, q_rounding_errors
from planners.exact.optimum import certified_optimum
from planners.exact.sparse_model import SparseModel, SparseSolution, at_policy, max_abs
from planners.exact.target import ErrorTarget

_MOST_SWEEPS = 1e9
_HOPELESS = 1e12  # A value this many times worse than the optimum drowns every reward.


class ConvergenceCheck:
    """Judges iterates against a target.

    With a discount, the change that one backup makes bounds the error. At discount 1 it does not,
    and beside one huge value it says little of the others. Iterates are then measured against the
    certified optimum, `reference`.
    """

    def __init__(self, model: MDP, target: ErrorTarget, method: str) -> None:
        self._model, self.target, self._method = model, target, method
        self.sparse, self._undiscounted = SparseModel.of(model), model.discount == 1
        self._doomed = self.reference.values == -np.inf if self._undiscounted else False
        self._pace = (0, math.inf)

    @cached_property
    def reference(self) -> SparseSolution:
        """The certified optimum."""
        return certified_optimum(self._model, self.target)

    def without_doomed(self, values: Array) -> Array:
        """`values` with -inf where loss is endless, which no number of sweeps would reach."""
        return np.where(self._doomed, -np.inf, values)

    def with_ways_out(self, improved: Array, pairs: Array, values: Array) -> Array:
        """At discount 1, take the optimal action where the textbook's step has no advice.

        Every action may be worth -inf, or as good as that. Or the policy stands still short of the
        optimum, because what each step would gain is less than rounding.
        """
        if not self._undiscounted:
            return improved
        sparse, best = self.sparse, self.reference
        q = sparse.q_values(values)
        hopeless = -_HOPELESS * (
            np.abs(best.values) + np.abs(at_policy(sparse.rewards, best.policy))
        )
        lost = at_policy(q, improved) < np.where(hopeless < 0, hopeless, -_HOPELESS)
        if np.array_equal(improved, pairs) and self._excess(values).max() > 0:
            tied = at_policy(q + 64 * q_rounding_errors(sparse, values), best.policy) >= values
            lost |= tied & (sparse.chain(best.policy).classes < 0)
        return np.where(lost & ~self._doomed, best.policy, improved)

    def change_to_stop_at(self, values: Array, change: float) -> float:
        """At discount 1, the change at which to look again at `values`; inf if they will do."""
        errors, room = self._errors(values), self.target.tolerance - self.reference.error_bounds
        room = np.where(room > 0, room, self.reference.error_bounds)
        if not (over := errors > room).any():
            return math.inf
        rounding = self.sparse.rounding_error(np.abs(values[over]).min())
        return max(rounding, change * min(0.5, (room[over] / errors[over]).min()))

    def check_reach(self, values: Array, least: float, greatest: float) -> None:
        """Raise if the optimum is sure to be so large that rounding exceeds the tolerance."""
        sparse = self.sparse
        if sparse.horizon < math.inf:
            if self._model.outcomes.ended_in.size:
                least, greatest = min(least, 0.0), max(greatest, 0.0)
            ahead = sparse.discount / (1 - sparse.discount)
            size = max(values.max() + least * ahead, -(values.min() + greatest * ahead), 0.0)
            self.target.check(sparse.rounding_error(size) * sparse.horizon)

    def is_stuck(self, values: Array, change: float, sweeps: int) -> bool:
        """Whether the pace since the last check would take a billion sweeps."""
        then, before = self._pace
        if sweeps < 2 * then + 2 * self.sparse.n_states + 1000:
            return False
        distance = np.maximum(self._excess(values), 0).mean() if self._undiscounted else change
        self._pace = (sweeps, distance)
        return not distance < before * math.exp(-20 * (sweeps - then) / _MOST_SWEEPS)

    def verdict(self, values: Array, count: int, kept: Array | None = None) -> SparseSolution:
        """The values at which an iteration stopped, with a policy and the bounds of both.

        The policy is `kept`, whose own values they are, or else takes the first of tied actions.
        """
        sparse, target = self.sparse, self.target
        if not self._undiscounted:
            certificate = Certificate(sparse, values, target.tolerance)
            policy = certificate.lowest if kept is None else kept
            bound = certificate.bound(policy)
            floor = sparse.rounding_error(max_abs(values)) * sparse.horizon
            if bound > max(target.tolerance, min(floor * sparse.horizon, 1e6 * floor), 16 * floor):
                raise ConvergenceError(
                    f"{self._method} would need over {_MOST_SWEEPS:.0e} sweeps at discount "
                    f"{sparse.discount}: use solve"
                )
            if target.is_met(bound, values, sparse):
                bounds = np.where(sparse.nonterminal, target.check(bound), 0.0)
                if kept is None and certificate.hides_ties(bound):
                    policy, bounds = self.reference.policy, bounds.clip(self.reference.error_bounds)
                return SparseSolution(values, policy, bounds, count, self._method)
        elif (excess := self._excess(values)).max() > 0:
            state = int(excess.argmax())
            raise ConvergenceError(
                f"at discount 1, {self._method} settles on a wrong answer here, or as good as "
                f"never settles: it gives state {self._model.state_labels[state]!r} the value "
                f"{values[state]:.9g}, and the optimum is {self.reference.values[state]:.9g}. "
                "Use solve"
            )
        bounds = self._errors(values) + self.reference.error_bounds
        if target.required:
            target.check(bounds.max())
        policy = self.reference.policy if kept is None else kept
        return SparseSolution(values, policy, bounds, count, self._method)

    def _excess(self, values: Array) -> Array:
        """How much further each value is from the optimum than a right answer could be."""
        best = self.reference
        sharp = self.target.sufficient_for(np.where(self._doomed, 0.0, best.values))
        return self._errors(values) - np.maximum(sharp, 16 * best.error_bounds.clip(max=1e300))

    def _errors(self, values: Array) -> Array:
        best = self.reference.values
        with np.errstate(invalid="ignore"):
            return np.where(values == best, 0.0, np.nan_to_num(np.abs(values - best), nan=np.inf))


def unconverged(values: Array, count: int, model: MDP) -> SparseSolution:
    """Value iteration's greedy policy after `count` sweeps, and whatever one backup can prove."""
    sparse = SparseModel.of(model)
    if model.discount == 1:
        actions, bound = greedy_policy(values, model).actions, math.inf
        pairs = np.where(actions >= 0, sparse.first[:-1] + actions, -1)
    else:
        pairs = greedy_pairs(sparse, values)
        bound = Certificate(sparse, values, math.inf).bound(pairs)
    return SparseSolution(values, pairs, np.full(sparse.n_states, bound), count, "value iteration")
