"""Stopping rules and error bounds for the textbook versions of value and policy iteration."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ConvergenceError
from mdp.models.model import MDP
from planners.exact.error_bounds import PerStateCertificate, UniformCertificate
from planners.exact.greedy import greedy_pairs, greedy_policy, q_rounding_errors
from planners.exact.optimum import certified_optimum
from planners.exact.sparse_model import SparseModel, SparseSolution, at_policy, max_abs
from planners.exact.target import ErrorTarget

MAX_SWEEPS = 1e9  # An iteration that would need more sweeps than this is stopped.
_LOG_REDUCTION = 20  # Convergence is taken to mean that the error falls by a factor of e**20.
_EFFECTIVELY_INFINITE = 1e12  # A loss this many times the optimal value hides every reward.


class ConvergenceCheck:
    """Decides when an iteration has met its target, and when it never will.

    Below discount 1, the change made by one backup bounds the error. At discount 1 it does not, and
    beside one huge value it says little about the others. In those cases the iterates are compared
    with the certified optimum, `reference`.
    """

    def __init__(self, model: MDP, target: ErrorTarget, method: str) -> None:
        self._model, self.target, self._method = model, target, method
        # An iteration converges for the rewards as stored, so their error counts only in its bound.
        self.sparse = replace(SparseModel.staged(model), reward_error=0.0)
        self._undiscounted = model.discount == 1
        self._infinite_loss = self.reference.values == -np.inf if self._undiscounted else False
        self._checkpoint = (0, math.inf)

    @cached_property
    def reference(self) -> SparseSolution:
        """The certified optimum."""
        return certified_optimum(self._model, self.target)

    def with_infinite_losses(self, values: Array) -> Array:
        """`values` with -inf where the optimum is -inf, which no number of sweeps would reach."""
        return np.where(self._infinite_loss, -np.inf, values)

    def resolve_stalls(self, improved: Array, pairs: Array, values: Array) -> Array:
        """At discount 1, take the optimal action where policy improvement cannot choose one.

        That happens where all Q values are effectively -inf, and where the policy is stable but
        suboptimal because each one-step improvement is below rounding error.
        """
        if not self._undiscounted:
            return improved
        sparse, optimum = self.sparse, self.reference
        q = sparse.q_values(values)
        scale = np.abs(optimum.values) + np.abs(at_policy(sparse.rewards, optimum.policy))
        stalled = at_policy(q, improved) < -_EFFECTIVELY_INFINITE * np.where(scale > 0, scale, 1.0)
        if np.array_equal(improved, pairs) and self._excess(values).max() > 0:
            # The values come from a linear solve, which may leave 64 rounding errors.
            tied = at_policy(q + 64 * q_rounding_errors(sparse, values), optimum.policy) >= values
            stalled |= tied & (sparse.staged_chain(optimum.policy).classes < 0)
        return np.where(stalled & ~self._infinite_loss, optimum.policy, improved)

    def stopping_threshold(self, values: Array, change: float) -> float:
        """The stopping rule: a sweep that changes no value by more than this is the last.

        After a sweep, |v - v*| <= (discount * change + rounding error) / (1 - discount)
        (Puterman, 1994, theorem 6.3.1). The threshold is the change that makes this the tolerance.
        """
        sparse = self.sparse
        if self._undiscounted:
            return self._undiscounted_threshold(values, change)
        allowed = self.target.tolerance / sparse.horizon
        if (remaining := allowed - sparse.rounding_error(max_abs(values))) > 0:
            return remaining / max(sparse.discount, 1e-16)
        # Huge values stop changing at their own rounding error, while small ones can still improve.
        return max(allowed / 2, sparse.rounding_error(np.abs(values[sparse.nonterminal]).min()))

    def _undiscounted_threshold(self, values: Array, change: float) -> float:
        """The change at which to compare with the optimum again; inf if `values` are accurate."""
        errors, allowed = self._errors(values), self.target.tolerance - self.reference.error_bounds
        allowed = np.where(allowed > 0, allowed, self.reference.error_bounds)
        if not (over := errors > allowed).any():
            return math.inf
        rounding = self.sparse.rounding_error(np.abs(values[over]).min())
        return max(rounding, change * min(0.5, (allowed[over] / errors[over]).min()))

    def check_attainable(self, values: Array, min_change: float, max_change: float) -> None:
        """Raise if MacQueen's bounds show values so large that rounding exceeds the tolerance."""
        sparse = self.sparse
        if sparse.horizon < math.inf:
            if self._model.outcomes.terminates:
                min_change, max_change = min(min_change, 0.0), max(max_change, 0.0)
            future_weight = sparse.discount / (1 - sparse.discount)
            size = max(
                values.max() + min_change * future_weight,
                -(values.min() + max_change * future_weight),
                0.0,
            )
            self.target.check(sparse.rounding_error(size) * sparse.horizon)

    def is_stuck(self, values: Array, change: float, sweeps: int) -> bool:
        """Whether, at the rate since the last check, convergence would take over `MAX_SWEEPS`."""
        earlier_sweeps, earlier_distance = self._checkpoint
        # Values may need a sweep per state to propagate, so no rate is measured before that.
        if sweeps < 2 * earlier_sweeps + 2 * self.sparse.n_states + 1000:
            return False
        distance = np.maximum(self._excess(values), 0).mean() if self._undiscounted else change
        self._checkpoint = (sweeps, distance)
        needed = math.exp(-_LOG_REDUCTION * (sweeps - earlier_sweeps) / MAX_SWEEPS)
        return not distance < earlier_distance * needed

    def certify(self, values: Array, count: int, kept: Array | None = None) -> SparseSolution:
        """The values at which an iteration stopped, with a policy and error bounds.

        The policy is `kept`, if these are its values. Otherwise it takes the first of tied actions.
        """
        if self._undiscounted:
            self._check_against_optimum(values)
        elif solution := self._certify_by_residual(values, count, kept):
            return solution
        bounds = self._errors(values) + self.reference.error_bounds
        if self.target.required:
            self.target.check(bounds.max())
        policy = self.reference.policy if kept is None else kept
        return SparseSolution(values, policy, bounds, count, self._method)

    def bound_unconverged(self, values: Array, count: int) -> SparseSolution:
        """Any values with their greedy policy, and bounds that need not meet the target."""
        result = unconverged_solution(values, count, self._model)
        if not self._undiscounted:
            return result
        bounds = self._errors(values) + self.reference.error_bounds
        if not np.array_equal(result.policy, self.reference.policy):
            if not np.isfinite(values).all():
                return result
            sparse = SparseModel.staged(self._model)
            errors = np.full(sparse.rewards.size, sparse.reward_error)
            certificate = PerStateCertificate(sparse, errors, values, self.target)
            bounds = np.maximum(bounds, certificate.policy_gap(result.policy, unmerged_only=True))
        return replace(result, error_bounds=bounds)

    def _certify_by_residual(
        self, values: Array, count: int, kept: Array | None
    ) -> SparseSolution | None:
        """The solution with its uniform bound, or None if that does not meet the target."""
        sparse, target = SparseModel.staged(self._model), self.target
        certificate = UniformCertificate(sparse, values, target.tolerance)
        policy = certificate.greedy_policy if kept is None else kept
        bound = certificate.bound(policy)

        # Rounding error can hold the residual at up to `horizon` times its size in one backup; the
        # factor is taken as 16 to 1e6. A larger bound means that the iteration was cut short.
        rounding_bound = sparse.rounding_error(max_abs(values)) * sparse.horizon
        if bound > max(target.tolerance, rounding_bound * max(min(sparse.horizon, 1e6), 16)):
            raise ConvergenceError(
                f"{self._method} would need over {MAX_SWEEPS:.0e} sweeps at discount "
                f"{sparse.discount}: use solve"
            )
        if not target.is_met(bound, values, sparse):
            return None
        bounds = np.where(sparse.nonterminal, target.check(bound), 0.0)
        if kept is None and certificate.may_hide_ties(bound):
            policy, bounds = self.reference.policy, bounds.clip(self.reference.error_bounds)
        return SparseSolution(values, policy, bounds, count, self._method)

    def _check_against_optimum(self, values: Array) -> None:
        if (excess := self._excess(values)).max() > 0:
            state = int(excess.argmax())
            raise ConvergenceError(
                f"at discount 1, {self._method} converges to wrong values on this model, or "
                f"too slowly: it gives state {self._model.state_labels[state]!r} the value "
                f"{values[state]:.9g}, and the optimum is {self.reference.values[state]:.9g}. "
                "Use solve"
            )

    def _excess(self, values: Array) -> Array:
        """How much each value's error exceeds that of a converged iteration."""
        optimum = self.reference
        sufficient = self.target.sufficient_for(np.where(self._infinite_loss, 0.0, optimum.values))
        # An iteration is allowed 16 times the error of the reference. The clip avoids inf - inf.
        allowed = np.maximum(sufficient, 16 * optimum.error_bounds.clip(max=1e300))
        return self._errors(values) - allowed

    def _errors(self, values: Array) -> Array:
        optimum = self.reference.values
        with np.errstate(invalid="ignore"):
            return np.where(
                values == optimum, 0.0, np.nan_to_num(np.abs(values - optimum), nan=np.inf)
            )


def unconverged_solution(values: Array, count: int, model: MDP) -> SparseSolution:
    """Value iteration's result after `count` sweeps, with the bound that its residual proves."""
    sparse = SparseModel.staged(model)
    if model.discount == 1:
        actions, bound = greedy_policy(values, model).actions, math.inf
        pairs = np.where(actions >= 0, sparse.first[:-1] + actions, -1)
    else:
        pairs = greedy_pairs(sparse, values)
        bound = UniformCertificate(sparse, values, math.inf).bound(pairs)
    return SparseSolution(values, pairs, np.full(sparse.n_states, bound), count, "value iteration")
