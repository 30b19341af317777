"""Entropy-regularised planning: the soft Bellman equation, solved by Newton's method.

    V(s) = temperature * log sum over a of exp(Q(s, a) / temperature)

The optimal policy is the softmax of Q / temperature. It maximises the expected total of the reward
plus temperature times the policy's entropy (Ziebart, 2010), and is the logit choice rule of dynamic
discrete choice (Rust, 1987). Newton's method on this equation is soft policy iteration, so the
number of iterations hardly depends on the discount factor.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError
from mdp.linalg.staged_chain import policy_chain, total_reward
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import q_rounding_errors
from planners.exact.optimum import cancellation_errors, certified_optimum
from planners.exact.regret import Regret, regret_in
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import ErrorTarget

_MAX_ITERATIONS = 1000
# An action this many temperatures below the best has a weight far below rounding error.
_NEGLIGIBLE_GAP = 50
# On a model with this many outcomes, up to 12 steps of Newton's method are solved inexactly.
_LARGE_OUTCOMES, _INEXACT_STEPS, _INEXACT_RTOL = 100_000, 12, 1e-3
_MAX_KRYLOV_ITERATIONS = 100


class SoftBackup:
    """One soft Bellman backup T v. `reward_errors` bounds the error of each pair's reward.

    Attributes:
        q: The (S, A) Q values of v.
        values: T v, which is 0 in a terminal state.
    """

    def __init__(
        self, sparse: SparseModel, reward_errors: Array, temperature: float, next_values: Array
    ) -> None:
        self._sparse, self._reward_errors = sparse, reward_errors
        self._temperature, self._next_values = temperature, next_values
        self.q = sparse.q_values(next_values).reshape(sparse.n_states, -1)
        # Subtracting the largest Q value keeps the exponentials from overflowing.
        self._best = np.where(sparse.nonterminal, self.q.max(axis=1), 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._weights = np.exp((self.q - self._best[:, None]) / temperature)
            self._totals = np.where(sparse.nonterminal, self._weights.sum(axis=1), 1.0)
            self.values = self._best + temperature * np.log(self._totals)
        if not np.isfinite(self.values).all():
            raise ErrorTarget.overflow_error()

    @cached_property
    def policy(self) -> Array:
        """The (S, A) softmax probabilities."""
        return self._weights / self._totals[:, None]

    @cached_property
    def errors(self) -> Array:
        """For each state, a bound on the rounding error of `values`.

        T v moves by no more than the largest error in a Q value, and actions of negligible weight
        need not count. So a huge penalty on one action does not loosen the bound.
        """
        q_errors = q_rounding_errors(self._sparse, self._next_values) + self._reward_errors
        q_errors = q_errors.reshape(self.q.shape)
        matters = self.q + q_errors >= (self._best - _NEGLIGIBLE_GAP * self._temperature)[:, None]
        # The logarithm of a sum of A exponentials has an absolute error of a few A roundoffs.
        own = 4 * UNIT_ROUNDOFF * (np.abs(self.values) + self._temperature * (self.q.shape[1] + 2))
        return (q_errors * matters).max(axis=1) + own * self._sparse.nonterminal

    def gaps(self, table: Array) -> Array:
        """What the (S, A) probabilities lose in one step: temperature * KL(table || softmax)."""
        taken = table > 0
        bonuses = -self._temperature * np.log(np.where(taken, table, 1.0))
        gaps = (table * np.where(taken, self.values[:, None] - self.q - bonuses, 0.0)).sum(axis=1)
        return np.where(gaps > 2 * self.errors, gaps, 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class SoftSolution(Solution):
    """A `Solution` whose values include the entropy bonus, and whose policy is the softmax."""

    temperature: float = 1.0

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Limits on the optimal start value. On an estimated model none are known."""
        return (-math.inf, math.inf) if self.model._estimated else super().interval

    def regret(self, policy: Any) -> Regret:
        """The suboptimality gap of `policy`, its own entropy bonus included, and its causes."""
        model = self.model
        table = policy_table(as_policy(policy, model), model)
        backup = _SoftProblem(model, self.temperature).backup(self.values)
        gaps = backup.gaps(table)
        chain = replace(policy_chain(model.outcomes, table), rewards=gaps)
        totals = total_reward(chain, model.discount)
        losses, visits = totals.values(), totals.visits(model.start)
        blame = np.where(gaps > 0, visits, 0.0) * gaps
        # Each step's gap is uncertain by the Bellman residual and its rounding error.
        gap_errors = np.abs(backup.values - self.values) + 4 * backup.errors
        error = self._start_bound + expectation(model.start, totals.accumulate(gap_errors))
        regret = regret_in(model, losses, blame, error)
        return regret._without_interval() if model._estimated else regret

    def _accuracy(self) -> str:
        return f"{super()._accuracy()}; temperature {self.temperature:g}"


def solve_soft(
    model: MDP, temperature: float, target: ErrorTarget, guess: Array | None
) -> SoftSolution:
    """See `solve`."""
    problem = _SoftProblem(model, temperature)
    if guess is None or model.discount == 1:
        # The plain optimum is close at a low temperature, where Newton's method is slowest. At
        # discount 1 it also makes the first policy terminate soon, which a guess may not.
        guess = certified_optimum(model, ErrorTarget(temperature), guess=guess).values
        if not np.isfinite(guess).all():
            raise _no_finite_optimum()
    # Probabilities are as accurate as values / temperature, so by default go on to rounding error.
    threshold = target.tolerance / problem.sparse.horizon / 2 if target.required else 0.0
    values, backup, iterations = problem.iterate(guess, threshold)
    bounds = problem.error_bounds(values, backup, target)
    target.check(bounds.max())
    likeliest = problem.sparse.argmax(backup.q.ravel())
    best = SparseSolution(values, likeliest, bounds, iterations, "soft policy iteration")
    policy = TabularPolicy(backup.policy, model=model)
    return replace(SoftSolution._of(model, best, target), policy=policy, temperature=temperature)


class _SoftProblem:
    """The soft Bellman equation v = T v of a model."""

    def __init__(self, model: MDP, temperature: float) -> None:
        self._model, self._temperature = model, temperature
        self.sparse, self._reward_errors = SparseModel.staged(model), cancellation_errors(model)

    def backup(self, values: Array) -> SoftBackup:
        return SoftBackup(self.sparse, self._reward_errors, self._temperature, values)

    def iterate(self, values: Array, threshold: float) -> tuple[Array, SoftBackup, int]:
        """Values whose residual is `threshold` or rounding error, their backup, and the count.

        Newton's step solves (I - discount * P) correction = T v - v, with the softmax policy's
        transition matrix P.
        """
        discount = self.sparse.discount
        inexact = discount < 1 and self.sparse.successors.size >= _LARGE_OUTCOMES
        with Progress("solve", unit="iteration") as progress:
            for count in range(1, _MAX_ITERATIONS):
                backup = self.backup(values)
                residuals = backup.values - values
                if (np.abs(residuals) <= np.maximum(threshold, 2 * backup.errors)).all():
                    return values, backup, count
                correction = self._approximate(backup, residuals) if inexact else None
                inexact = correction is not None and count < _INEXACT_STEPS
                if correction is None:
                    correction = self._accumulate(backup, residuals)
                values = values + correction
                progress.update()
        raise _no_finite_optimum() if discount == 1 else ErrorTarget.overflow_error()

    def error_bounds(self, values: Array, backup: SoftBackup, target: ErrorTarget) -> Array:
        """Each state's bound on the distance from `values` to the optimum and to the policy's.

        T is monotone and a contraction, like the plain backup, so the proofs in `error_bounds`
        apply. If the largest residual proves too little, a margin x is solved for from each state's
        own residual, and T(v + x) <= v + x and T(v - x) >= v - x are checked directly.
        """
        sparse, slack = self.sparse, np.abs(backup.values - values) + backup.errors
        uniform = float(slack.max() * sparse.horizon)
        bounds = np.where(sparse.nonterminal, uniform, 0.0)
        if target.is_met(uniform, values, sparse):
            return bounds
        # Four times: for the residual, two rounding errors in the check, and the linear solve.
        margins = self._accumulate(backup, 4 * slack)
        upper, lower = values + margins, values - margins
        above, below = self.backup(upper), self.backup(lower)
        if ((above.values + above.errors <= upper) & (below.values - below.errors >= lower)).all():
            return np.minimum(bounds, margins + np.spacing(np.abs(values)))
        if sparse.discount == 1:
            raise _no_finite_optimum()
        return bounds

    def _approximate(self, backup: SoftBackup, amounts: Array) -> Array | None:
        """`_accumulate` to a few digits by BiCGSTAB, without forming P; None if that is too slow.

        A stochastic policy's P has the entries of all actions. The longer its rows, the more it
        costs to form and factor, and so the more iterations are worth trying.
        """
        from scipy.sparse.linalg import LinearOperator, bicgstab

        sparse, policy, n = self.sparse, backup.policy, amounts.size

        def multiply(x: Array) -> Array:
            expected = sparse.expected(x).reshape(policy.shape)
            return x - sparse.discount * np.einsum("sa,sa->s", policy, expected)

        system, scale = LinearOperator((n, n), multiply, dtype=float), np.abs(amounts).max()
        limit = min(_MAX_KRYLOV_ITERATIONS, 1 + sparse.successors.size // (2 * n))
        with np.errstate(all="ignore"):
            x, failed = bicgstab(system, amounts / scale, rtol=_INEXACT_RTOL, maxiter=limit)
        return None if failed else scale * x

    def _accumulate(self, backup: SoftBackup, amounts: Array) -> Array:
        """The expected discounted total of each state's `amounts`, under the backup's policy."""
        chain = policy_chain(self._model.outcomes, backup.policy)
        totals = total_reward(chain, self.sparse.discount)
        if totals.recurrent.any():
            raise _no_finite_optimum()
        try:
            return totals.accumulate(amounts, atol=backup.errors / 2) * self.sparse.nonterminal
        except ConvergenceError:
            if self.sparse.discount < 1:
                raise
            raise _no_finite_optimum() from None


def _no_finite_optimum() -> ConvergenceError:
    return ConvergenceError(
        "at discount 1 this temperature gives no finite optimum that can be proved: some state "
        "cannot terminate, or the entropy bonus on a cycle outweighs its costs. Use a lower "
        "temperature or discount, or a horizon, and declare absorbing states terminal"
    )
