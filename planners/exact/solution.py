"""What the optimal planners return."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from mdp.adapters import as_policy
from mdp.chains.totals import expectation
from mdp.model import MDP
from mdp.outcomes import Array, frozen
from mdp.tabular import TabularPolicy
from planners.exact.choices import Choices
from planners.exact.fast.choose import Optimum, optimise
from planners.exact.one_step import q_values, tie_width
from planners.exact.regret import Regret, unlimited_regret
from planners.exact.target import Target
from planners.exact.undiscounted.reduction import optimise_model
from planners.results import Iterate

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The optimal values and policy of `model`, with a certified error.

    Attributes:
        values: (S,). In every state, within `error_bound` of the optimum.
        policy: In every state, worth within twice `error_bound` of the optimum.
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", frozen(self.values))

    @property
    def start_value(self) -> float:
        """The expected value of the first state."""
        return expectation(self.model.start, self.values)

    @cached_property
    def q_values(self) -> Array:
        """The (S, A) Q values of `values`; -inf where an action is not available."""
        return frozen(q_values(self.values, self.model))

    @cached_property
    def optimal_actions(self) -> Array:
        """The boolean (S, A) array of the actions that `error_bound` cannot rule out."""
        doubt = 2 * (self.error_bound + tie_width(Choices.of(self.model), self.values))
        best = self.q_values.max(axis=1, keepdims=True)
        return frozen(self.model.available & (self.q_values >= best - doubt))

    def regret(self, policy: Any) -> Regret:
        """How much `policy` loses against the optimum, and in which states it does so."""
        policy = as_policy(policy, self.model)
        return unlimited_regret(policy, self.model, self._sharpest.values, self._sharpest.bound)

    def to_frame(self) -> pd.DataFrame:
        """A table of each state's action and value."""
        from mdp.files.frames import policy_frame

        return policy_frame(self.policy, values=self.values)

    def save(self, path: str | PathLike[str]) -> None:
        """Write `to_frame()` as CSV, TSV or xlsx. It reads back as a policy."""
        from mdp.files.frames import write_table

        write_table(self.to_frame(), path)

    @cached_property
    def _sharpest(self) -> Optimum:
        """The optimum to rounding, so that no part of a regret is this solution's own error."""
        return optimise_model(self.model, Target(0.0), optimise)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(start value {self.start_value:.6g}, error at most "
            f"{self.error_bound:.2g}; {self.method}, {self.iterations:,} iterations)"
        )
