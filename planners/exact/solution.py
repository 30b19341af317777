"""The result of the planners that find an optimal stationary policy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import warn
from mdp.evaluation.evaluate import evaluate
from mdp.evaluation.results import describe_estimate
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from mdp.policies.conversion import for_scoring
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import q_rounding_errors, q_values, tabular_policy, term_sizes
from planners.exact.optimum import precise_optimum
from planners.exact.regret import Regret, infinite_horizon_regret, with_sampling_error
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import LOOSE, ErrorTarget
from planners.results import Iterate, PlannerResult


@dataclass(frozen=True, eq=False, repr=False)
class Solution(PlannerResult):
    """The optimal values and policy of `model`, with a proved error bound.

    Attributes:
        values: (S,). In every state, within `error_bound` of the optimal value.
        policy: In every state, its value is within twice `error_bound` of the optimal value.
        error_bound: The largest of `error_bounds`.
        iterations: The number of sweeps or policy improvements.
        method: The name of the method that finished.
        history: If the run was recorded, `history[k]` has the `.values` and `.policy` after k
            iterations.
    """

    model: MDP
    values: Array
    policy: TabularPolicy
    error_bound: float
    iterations: int
    method: str
    history: tuple[Iterate, ...] = ()
    _bounds: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", frozen(self.values))

    @classmethod
    def _of(
        cls,
        model: MDP,
        best: SparseSolution,
        target: ErrorTarget | None,
        history: tuple[Iterate, ...] = (),
    ) -> Self:
        """Attach `model` to a solution. Given a `target`, warn if the bounds are too loose."""
        bounds, policy = best.error_bounds, tabular_policy(best.policy, model)
        if target is not None and bounds.max() > target.sufficient:
            _warn_if_loose(model, best, target.sufficient)
        fields = (float(bounds.max()), best.iterations, best.method, history, frozen(bounds))
        return cls(model, best.values, policy, *fields)

    @property
    def error_bounds(self) -> Array:
        """The (S,) error bound of each state, which a huge value elsewhere does not loosen."""
        if self._bounds is None:
            return frozen(np.full(self.values.size, self.error_bound))
        return self._bounds

    @cached_property
    def q_values(self) -> Array:
        """The (S, A) Q values of `values`; -inf where an action is not available."""
        return frozen(q_values(self.values, self.model))

    @cached_property
    def optimal_actions(self) -> Array:
        """The boolean (S, A) array of the actions that the error bounds cannot rule out."""
        sparse, q = SparseModel.staged(self.model), self.q_values
        next_error = sparse.expected(self.error_bounds.clip(max=1e300))
        q_error = next_error + 2 * q_rounding_errors(sparse, self.values) + sparse.reward_error
        q_error = q_error.reshape(q.shape)
        best_lower_bound = (q - q_error).max(axis=1, keepdims=True)
        return frozen(self.model.available & (q + q_error >= best_lower_bound))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Limits on the optimal start value. On an estimated model, a 95% confidence interval."""
        if self.model._estimated:
            policy = tabular_policy(self._precise_optimum.policy, self.model)
            return evaluate(policy, self.model).interval
        return self.start_value - self._start_bound, self.start_value + self._start_bound

    def regret(self, policy: Any) -> Regret:
        """The suboptimality gap of `policy`, and the states that cause it."""
        policy, model = for_scoring(policy, self.model)
        optimum = self._precise_optimum if model is self.model else precise_optimum(model)
        regret = infinite_horizon_regret(policy, model, optimum)
        regret = with_sampling_error(regret, self, policy, None)
        if (undefined := policy.undefined_states) is not None:
            return replace(regret, per_state=frozen(np.where(undefined, np.nan, regret.per_state)))
        return regret

    @property
    def _start_bound(self) -> float:
        """The error bound of `start_value`."""
        return min(expectation(self.model.start, self.error_bounds), self.error_bound)

    @cached_property
    def _precise_optimum(self) -> SparseSolution:
        """The optimum to rounding error, so that a regret excludes this solution's own error."""
        return precise_optimum(self.model, self.values if self.model.discount < 1 else None)

    def _accuracy(self) -> str:
        if self.model._estimated:
            return describe_estimate(self.interval)
        error = f"{self.error_bound:.2g}"
        # Show both bounds if the start's is much the tighter and the other is not negligible.
        if 100 * self._start_bound < self.error_bound > 1e-6:
            error = f"{self._start_bound:.2g} there and {error} anywhere"
        return f"error at most {error}"

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(start value {self.start_value:.6g}, {self._accuracy()}; "
            f"{self.method}, {self.iterations:,} iterations)"
        )


def _warn_if_loose(model: MDP, best: SparseSolution, sufficient: float) -> None:
    if (best.error_bounds <= np.maximum(sufficient, LOOSE * np.abs(best.values))).all():
        return
    allowed = np.maximum(
        sufficient, LOOSE * term_sizes(SparseModel.staged(model), best.values, best.policy)
    )
    if (loose := best.error_bounds > allowed).any():
        state = int(np.where(loose, best.error_bounds, 0.0).argmax())
        warn(
            f"{best.method} cannot prove its answer in {loose.sum():,} of {loose.size:,} states: "
            f"state {model.state_labels[state]!r} has the value {best.values[state]:.6g}, to "
            f"within {best.error_bounds[state]:.2g}. Episodes are too long, or rewards cancel too "
            "closely, for floating point. Use a lower discount, or a horizon"
        )
