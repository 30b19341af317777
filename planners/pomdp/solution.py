"""What `solve` returns for a POMDP."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError
from mdp.io.controllers import controller_frame
from mdp.io.frames import Spelling
from mdp.io.results import Tabulated
from mdp.models.pomdp import POMDP
from mdp.policies.controller import Controller
from planners.pomdp.policy_extraction import Envelope

if TYPE_CHECKING:
    import pandas as pd

CLOSED, INTERRUPTED = "the gap closed", "it was interrupted"


class Bracket(NamedTuple):
    """The bounds on the optimum from the start, after some seconds of search."""

    seconds: float
    lower: float
    upper: float


@dataclass(frozen=True, eq=False, repr=False)
class POMDPSolution(Tabulated):
    """A policy for `pomdp`, with proved bounds on the best that any policy can earn.

    Attributes:
        policy: A finite controller, which earns at least `start_value`. The table is of its nodes.
        error_bound: No policy earns more than `start_value + error_bound`.
        full_sight: The optimum of an agent that could see the state.
        iterations: How many trials the search made.
        stopped: Why it stopped, in words.
        history: The `.seconds`, `.lower` and `.upper` as the gap closed.
    """

    pomdp: POMDP
    policy: Controller
    start_value: float
    error_bound: float
    full_sight: float
    iterations: int
    stopped: str
    history: tuple[Bracket, ...]
    _envelope: Envelope

    _attribute_hints: ClassVar = {
        "regret": "it is start_value - evaluate(policy, pomdp).mean, or up to error_bound more",
        "values": "they go by belief, so use bounds(belief)",
    }

    def bounds(self, belief: Any) -> tuple[float, float]:
        """Bounds on the optimum from any belief. They are close where the search spent its time."""
        chances = self._read(belief)
        if not chances.any():
            return 0.0, 0.0
        model = self.pomdp.model
        doubt = model.outcomes.reward_error / (1 - model.discount)
        return self._envelope.lower(chances)[0] - doubt, self._envelope.upper(chances) + doubt

    def action(self, belief: Any) -> Any:
        """The first action of the plan that earns a belief's lower bound; None at an ending."""
        if not (chances := self._read(belief)).any():
            return None
        action = self._envelope.lower(chances)[1]
        offered = self.pomdp.model.available[chances.argmax()]
        return self.pomdp.model.action_labels[action if offered[action] else offered.argmax()]

    def _read(self, belief: Any) -> Array:
        chances = self.pomdp._read_belief(belief)
        if len(np.unique(self.pomdp.model.available[chances > 0], axis=0)) > 1:
            raise ModelError(
                "no agent can hold this belief, since its states offer different actions"
            )
        return chances

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        return controller_frame(self.policy, spell)

    def __repr__(self) -> str:
        return (
            f"POMDPSolution(start value {self.start_value:.6g}, at most {self.error_bound:.2g} "
            f"below the optimum; {self.full_sight:.6g} with full sight; {self.iterations:,} "
            f"trials, until {self.stopped})"
        )
