"""The record of an agent's training episodes."""

from __future__ import annotations

from array import array
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mdp.io.frames import Spelling
from mdp.io.results import Tabulated

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = {"step": np.int64, "length": np.int64, "return": np.float64, "truncated": np.bool_}


class EpisodeLog(Tabulated):
    """One row for each finished episode, in the order of `COLUMNS`.

    `step` is the agent's step count when the episode ended, `return` the undiscounted sum of its
    rewards, exploration included, and `truncated` whether a time limit cut it before it ended.
    """

    def __init__(self) -> None:
        self._numbers = array("d")

    def __len__(self) -> int:
        return len(self._numbers) // len(COLUMNS)

    def add(self, step: int, length: int, total_reward: float, truncated: bool) -> None:
        """Record one episode."""
        self._numbers.extend((step, length, float(total_reward), bool(truncated)))

    def extend(self, rows: ArrayLike) -> None:
        """Record an (n, 4) table of episodes."""
        self._numbers.frombytes(np.asarray(rows, np.float64).reshape(-1, len(COLUMNS)).tobytes())

    def rows(self, first: int = 0) -> NDArray[np.float64]:
        """A copy of the episodes from number `first` on, as an (n, 4) table."""
        return np.frombuffer(self._numbers[first * len(COLUMNS) :]).reshape(-1, len(COLUMNS))

    def summary(self) -> str | None:
        """The mean return of the last 100 episodes, as a progress bar shows it."""
        recent = self._numbers[-100 * len(COLUMNS) :][2 :: len(COLUMNS)]
        return f"return {sum(recent) / len(recent):.4g}" if recent else None

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        """The episodes as a DataFrame, indexed by their number."""
        import pandas as pd

        frame = pd.DataFrame(self.rows(), columns=list(COLUMNS))
        return frame.astype(COLUMNS).rename_axis("episode")
