"""Repeated Bellman backups, for the textbook's iterative methods."""

import numpy as np
import scipy.sparse as sp

from mdp.chains.chain import Chain
from mdp.outcomes import Array
from mdp.progress import Progress
from planners.exact import sweeps
from planners.exact.choices import Choices

_OUTCOMES_A_CALL = 10_000_000


class Sweeper:
    """Values under repeated backups: all at once, or `in_place` in the order of the states.

    Attributes:
        count: How many sweeps have been made.
        least, greatest: The range of the changes in the last sweep.
    """

    def __init__(self, choices: Choices, values: Array, in_place: bool, progress: Progress) -> None:
        self._choices, self._in_place, self._progress = choices, in_place, progress
        self._old = np.append(values, 0.0)
        self._new = self._old if in_place else self._old.copy()
        self.count, self.least, self.greatest = 0, -np.inf, np.inf

    @staticmethod
    def of_chain(
        chain: Chain, choices: Choices, values: Array, in_place: bool, progress: Progress
    ) -> "Sweeper":
        """The backups of a policy, which is a problem with one choice in each state."""
        rows = sp.hstack([chain.moves, sp.csr_array(chain.ending[:, None])], format="csr")
        fixed = choices.rebuilt(np.arange(len(chain)), rows, chain.rewards)
        return Sweeper(fixed, values, in_place, progress)

    @property
    def values(self) -> Array:
        """A copy of the current values."""
        return self._old[:-1].copy()

    @property
    def change(self) -> float:
        """The largest change in the last sweep."""
        return max(self.greatest, -self.least)

    def run(self, most: int, *, until: float = -1.0) -> None:
        """Sweep `most` times, or stop sooner once a sweep changes no value by more than `until`."""
        choices, end = self._choices, self.count + most
        threaded = len(choices.parts) > 1 and not self._in_place
        batch = 1 if threaded else 1 + _OUTCOMES_A_CALL // (choices.successors.size + 1)
        while self.count < end:
            state = (self._old, self._new, min(batch, end - self.count), until)
            if threaded:
                parts = choices.sweep(sweeps.value_sweeps, choices.rows, choices.discount, *state)
            else:
                parts = [sweeps.value_sweeps(choices.rows, choices.discount, *state, 0, choices.n)]
            done, least, greatest = zip(*parts, strict=True)
            self.least, self.greatest = min(least), max(greatest)
            self.count += done[0]
            if done[0] % 2:
                self._old, self._new = self._new, self._old
            self._progress.update(done[0], note=f"change {self.change:.1e}")
            if self.change <= until:
                return
