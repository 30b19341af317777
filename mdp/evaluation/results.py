"""What `evaluate` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.evaluation.exact import InfiniteHorizonScore
from mdp.evaluation.lookup import PolicyValuesByLabel
from mdp.io.frames import LabelFormatter
from mdp.io.results import Tabulated, state_frame
from mdp.models.column_roles import MEASURE

if TYPE_CHECKING:
    import pandas as pd


def describe_estimate(interval: tuple[float, float] = (-np.inf, np.inf)) -> str:
    """What is printed after a number from an estimated model, in place of an error bound."""
    low, high = interval
    if not np.isfinite(high - low):
        return "estimated, with unknown sampling error"
    return f"estimated: 95% interval {low:.6g} to {high:.6g}"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Tabulated, PolicyValuesByLabel):
    """A policy's expected return from the start, and the objective under which it was measured.

    Attributes:
        mean: The expected return, or the mean of the sampled ones.
        interval: A 95% confidence interval for the expected return; a single point if it is exact.
        discount: The objective's discount factor.
        horizon: The objective's limit on steps, or None.

    A score that is computed from a model also has `values`, `occupancy` and `finish_chance`, and a
    sampled one `returns`, `lengths` and `truncated`. Its table has those for each state or for each
    episode, and a column for each of the model's measures.
    """

    mean: float
    interval: tuple[float, float]
    _computed: bool  # From the model's equations, and not from episodes.
    discount: float
    horizon: int | None
    _details: Any
    _measures: Any = None
    _estimated: bool = False  # On an estimated model.

    @property
    def exact(self) -> bool:
        """Whether the score was computed, not sampled, and from a model that is no estimate."""
        return self._computed and not self._estimated

    @property
    def totals(self) -> dict[str, float]:
        """Each measure's expected total, with the objective's discount and horizon."""
        return dict(self._measures.totals) if self._measures else {}

    @property
    def chances(self) -> dict[str, float]:
        """For each group, the probability that an episode ever reaches it, within any horizon."""
        return dict(self._measures.chances) if self._measures else {}

    @property
    def visits(self) -> dict[str, float]:
        """For each group, the expected discounted number of steps taken in it."""
        return dict(self._measures.visits) if self._measures else {}

    @property
    def values(self) -> Array:
        """The value function: the (S,) expected return from each state."""
        return self._detail("values", computed=True)

    @property
    def occupancy(self) -> Array:
        """The (S,) expected discounted number of steps taken in each state, from the start."""
        return self._detail("occupancy", computed=True)

    @property
    def finish_chance(self) -> float:
        """The probability that an episode terminates, within the horizon if there is one."""
        return self._detail("finish_chance", computed=True)

    @property
    def returns(self) -> Array:
        """Each episode's discounted return."""
        return self._detail("returns", computed=False)

    @property
    def lengths(self) -> Array:
        """Each episode's number of steps."""
        return self._detail("lengths", computed=False)

    @property
    def truncated(self) -> Array:
        """Whether each episode was truncated before it terminated."""
        return self._detail("truncated", computed=False)

    @property
    def _lookup_model(self) -> Any:
        self._detail("values", computed=True)
        return self._measures.model

    def _q_values_at(self, state: int) -> Array:
        if not isinstance(self._details, InfiniteHorizonScore):
            raise ValueError(
                "this score has no Q values: they need a policy of the state alone, and no horizon"
            )
        return super()._q_values_at(state)

    def _detail(self, name: str, *, computed: bool) -> Any:
        if computed != self._computed:
            needs = (
                "an MDP, a policy with probabilities and no episodes=" if computed else "episodes="
            )
            kind = "sampled" if computed else "exact" if self.exact else "computed"
            raise AttributeError(f"this score is {kind}, so it has no {name}: that needs {needs}")
        return getattr(self._details, name)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        import pandas as pd

        if self._computed:
            columns = {"value": self.values, "occupancy": self.occupancy}
        else:
            columns = {"episode": np.arange(self.returns.size), "return": self.returns}
            columns |= {"length": self.lengths, "truncated": self.truncated}
        for name, totals in self._measures.columns.items() if self._measures else ():
            columns[f"{MEASURE}:{name}" if name in ("state", *columns) else name] = totals
        if self._computed:
            return state_frame(self._measures.model.state_labels, columns, formatter)
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        limit = "no time limit" if self.horizon is None else f"at most {self.horizon:,} steps"
        objective = f"discount {self.discount}, {limit}"
        if self.exact:
            return f"Evaluation({self.mean:.6g}, exact; {objective})"
        if self._computed:
            return f"Evaluation({self.mean:.6g}, {describe_estimate(self.interval)}; {objective})"
        objective += ", in an estimated model" * self._estimated
        low, high = self.interval
        truncation = ""
        if self.truncated.any():
            longest = self.lengths[self.truncated].max()
            truncation = f"; {self.truncated.mean():.0%} truncated, by step {longest:,}"
        return (
            f"Evaluation({self.mean:.6g}, 95% interval {low:.6g} to {high:.6g} from "
            f"{self.returns.size:,} episodes; {objective}{truncation})"
        )
