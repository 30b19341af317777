"""The base class of planners' results, and the results that several planners share."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.evaluation.lookup import PolicyValuesByLabel, ValuesByLabel
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import LabelFormatter, policy_frame
from mdp.io.results import Tabulated, state_frame
from mdp.linalg.total_reward import expectation
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy

if TYPE_CHECKING:
    import pandas as pd


class _Result(Tabulated, ValuesByLabel):
    """Explains the names and the tuples that textbook code returns."""

    _attribute_hints: ClassVar = {
        "V": "use values, or value(state)",
        "Q": "use q_value(state, action)",
        "pi": "use policy",
    }

    if not TYPE_CHECKING:
        # Unpacking calls this. Defining __iter__ would make other code take a result for a list.
        def __getitem__(self, key):
            parts = ".values and .policy" if hasattr(self, "policy") else ".values"
            raise TypeError(
                f"a {type(self).__name__} is one object, not a tuple or a table: read its {parts}, "
                "or one state's .value(state)"
            )


class PlannerResult(_Result):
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
class Estimate(_Result, PolicyValuesByLabel):
    """A policy's values as estimated by an iterative method, with no error bound.

    Attributes:
        values: The estimated value of each state.
        history: If the run was recorded, its iterates; `history[0]` is the initial one.
        iterations: The number of sweeps, with the one that met `theta`; None if it was sampled.
    """

    values: Array
    history: tuple[Any, ...] = ()
    iterations: int | None = field(default=None, kw_only=True)
    _labels: Labels | None = field(default=None, kw_only=True)
    _model: MDP | None = field(default=None, kw_only=True)

    _attribute_hints: ClassVar = {
        "error_bound": "compare its values with those of evaluate(policy, model), which are exact",
        "policy": "for the greedy one, use greedy_policy(estimate.values, model)",
    }

    @property
    def _lookup_model(self) -> MDP:
        if self._model is None:
            raise ValueError("Q values need a model, and these values were estimated without one")
        return self._model

    @cached_property
    def _states(self) -> Labels:
        """For an env a state is its observation, which may be a tuple."""
        shape = self.values.shape
        return self._labels or Labels(range(shape[0]) if len(shape) == 1 else np.ndindex(shape))

    def _state_index(self, state: Hashable) -> Any:
        return np.unravel_index(self._states.index(state), self.values.shape)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        columns = {name: x.ravel() for name, x in self._columns().items()}
        return state_frame(self._states, columns, formatter)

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


def require_growing_history(count: int, model: MDP) -> None:
    """Whenever a history's length is a power of 2, check that memory allows as many again."""
    if count & (count - 1) == 0:
        require_history(count, model)
