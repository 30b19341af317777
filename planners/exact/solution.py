"""What the optimal planners return."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import warn
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import policy_of, q_rounding_errors, q_values, sizes_around
from planners.exact.optimum import precise_optimum
from planners.exact.regret import Regret, unlimited_regret
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import LOOSE, ErrorTarget
from planners.results import Iterate, PlannerResult


@dataclass(frozen=True, eq=False, repr=False)
class Solution(PlannerResult):
    """The optimal values and policy of `model`, with a certified error.

    Attributes:
        values: (S,). In every state, within `error_bound` of the optimum.
        policy: In every state, worth within twice `error_bound` of the optimum.
        error_bound: The widest of `error_bounds`.
        iterations: How many sweeps or improvements the method made.
        method: The name of the method that finished the job.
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
        """A planner's answer. If it had a `target`, a bound too poor to use is warned of."""
        bounds, policy = best.error_bounds, policy_of(best.policy, model)
        if target is not None and bounds.max() > target.sufficient:
            _warn_if_poor(model, best, target.sufficient)
        parts = (float(bounds.max()), best.iterations, best.method, history, frozen(bounds))
        return cls(model, best.values, policy, *parts)

    @property
    def error_bounds(self) -> Array:
        """The (S,) bound of each state, which a huge value elsewhere does not widen."""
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
        sparse, q = SparseModel.of(self.model), self.q_values
        ahead = sparse.matrix @ np.append(self.error_bounds.clip(max=1e300), 0.0)
        doubt = (ahead + 2 * q_rounding_errors(sparse, self.values) + sparse.reward_error).reshape(
            q.shape
        )
        return frozen(self.model.available & (q + doubt >= (q - doubt).max(axis=1, keepdims=True)))

    def regret(self, policy: Any) -> Regret:
        """How much `policy` loses against the optimum, and in which states it does so."""
        policy = as_policy(policy, self.model)
        regret = unlimited_regret(policy, self.model, self._sharpest)
        if (blind := getattr(policy, "_blind", None)) is not None:
            return replace(regret, per_state=frozen(np.where(blind, np.nan, regret.per_state)))
        return regret

    @property
    def _start_bound(self) -> float:
        """The bound on `start_value`."""
        return min(expectation(self.model.start, self.error_bounds), self.error_bound)

    @cached_property
    def _sharpest(self) -> SparseSolution:
        """The optimum to rounding, so that no part of a regret is this solution's own error."""
        return precise_optimum(self.model)

    def __repr__(self) -> str:
        error = f"{self.error_bound:.2g}"
        if 100 * self._start_bound < self.error_bound > 1e-6:
            error = f"{self._start_bound:.2g} there and {error} anywhere"
        return (
            f"{type(self).__name__}(start value {self.start_value:.6g}, error at most {error}; "
            f"{self.method}, {self.iterations:,} iterations)"
        )


def _warn_if_poor(model: MDP, best: SparseSolution, aim: float) -> None:
    if (best.error_bounds <= np.maximum(aim, LOOSE * np.abs(best.values))).all():
        return
    allowed = np.maximum(aim, LOOSE * sizes_around(SparseModel.of(model), best.values, best.policy))
    if (poor := best.error_bounds > allowed).any():
        state = int(np.where(poor, best.error_bounds, 0.0).argmax())
        warn(
            f"{best.method} cannot prove its answer in {poor.sum():,} of {poor.size:,} states: "
            f"state {model.state_labels[state]!r} is worth {best.values[state]:.6g}, but only to "
            f"within {best.error_bounds[state]:.2g}. Episodes are too long, or rewards cancel too "
            "closely, for floating point. Use a lower discount, or a horizon"
        )
