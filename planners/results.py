"""The base class of planners' results, and the results that several planners share."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import LabelFormatter, policy_frame
from mdp.io.results import Tabulated, state_frame
from mdp.linalg.total_reward import expectation
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy

if TYPE_CHECKING:
    import pandas as pd


class PlannerResult(Tabulated):
    """What every planner returns: `policy`, `start_value`, `error_bound` and `to_frame()`.

    A subclass is a frozen dataclass that declares the attributes below as fields or properties.
    If it knows the optimum against which other policies are measured, it defines `regret(policy)`.

    Attributes:
        model: The problem that was solved.
        values: The value of each state under the planner's objective.
        policy: A policy that attains those values.
        error_bound: A proved bound on the error of the values, in `model`. If that is an estimate,
            the bound leaves out its sampling error.
    """

    if TYPE_CHECKING:

        @property
        def model(self) -> Any: ...
        @property
        def values(self) -> Array: ...
        @property
        def policy(self) -> Any: ...
        @property
        def error_bound(self) -> float: ...

    @cached_property
    def start_value(self) -> float:
        """The expected value under the start distribution."""
        return expectation(self.model.start, self.values)

    def _accuracy(self) -> str:
        """How far to trust the start value, for the repr."""
        if self.model._estimated:
            return describe_estimate()
        return f"error at most {self.error_bound:.2g}"

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """Each state's action and `_columns()`. The table can be read back as a policy."""
        return policy_frame(self.policy, formatter, self._columns())

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values}


@dataclass(frozen=True, eq=False)
class Iterate:
    """One entry of a recorded history: the values and the policy after some iterations."""

    values: Array
    policy: TabularPolicy


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Tabulated):
    """A policy's values as estimated by an iterative method, with no error bound.

    Attributes:
        values: The estimated value of each state.
        history: If the run was recorded, its iterates; `history[0]` is the initial one.
    """

    values: Array
    history: tuple[Any, ...] = ()
    _labels: Labels | None = field(default=None, kw_only=True)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """Each state's value. For an env the state is its observation, which may be a tuple."""
        shape = self.values.shape
        labels = self._labels or (range(shape[0]) if len(shape) == 1 else list(np.ndindex(shape)))
        return state_frame(
            labels, {name: x.ravel() for name, x in self._columns().items()}, formatter
        )

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values}

    def __repr__(self) -> str:
        return f"Estimate(values={np.array2string(self.values, precision=4, threshold=30)})"


def require_history(iterations: float, model: MDP) -> None:
    """Raise if a history of this many iterations would not fit in memory."""
    require_memory(
        (iterations + 1) * (16 * model.n_states + 1000),
        f"Recording {iterations:,.0f} iterations of {model.n_states:,} states",
        "Ask for fewer sweeps, or pass record=False.",
    )
