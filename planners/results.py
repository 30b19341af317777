"""The results that several kinds of planner share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp.checks import require_memory
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.tabular import TabularPolicy


@dataclass(frozen=True, eq=False)
class Iterate:
    """One entry of a recorded history: the values and the policy after some iterations."""

    values: Array
    policy: TabularPolicy


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A policy's values as an iterative method left them, with no bound on their error.

    Attributes:
        values: One for each state.
        history: If the run was recorded, its iterates; `history[0]` is the start.
    """

    values: Array
    history: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        return f"Estimate(values={np.array2string(self.values, precision=4, threshold=30)})"


def require_history(iterations: float, model: MDP) -> None:
    """Refuse to record more iterations than fit in memory."""
    require_memory(
        (iterations + 1) * (16 * model.n_states + 1000),
        f"Recording {iterations:,.0f} iterations of {model.n_states:,} states",
        "Ask for fewer sweeps, or pass record=False.",
    )
