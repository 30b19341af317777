"""Every step of a run, for curves such as a bandit's share of optimal actions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mdp._utils.arrays import Array
from mdp.io.frames import Spelling, label_array
from mdp.io.results import Tabulated
from mdp.models.matching import ModelLabels

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Trail(Tabulated):
    """The steps that were recorded, in order. States and actions index the learner's table."""

    states: Array
    actions: Array
    rewards: Array
    _names: ModelLabels | None = None

    @classmethod
    def of(cls, blocks: list[Array], names: ModelLabels | None) -> Trail:
        """From rows of a state, an action and a reward."""
        states, actions, rewards = np.concatenate(blocks).T
        return cls(states.astype(int), actions.astype(int), rewards, names)

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        """A row for each step, in a model's labels."""
        import pandas as pd

        states, actions = self.states, self.actions
        if (names := self._names) is not None:
            states = label_array(names.states, spell)[states]
            actions = label_array(names.actions, spell)[actions]
        return pd.DataFrame({"state": states, "action": actions, "reward": self.rewards})

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Trail({len(self):,} steps)"
