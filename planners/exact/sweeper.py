"""Repeated Bellman backups, for the textbook's iterative methods."""

from collections.abc import Callable

import numpy as np

from mdp.outcomes import Array
from mdp.progress import Progress
from planners.exact import sweeps
from planners.exact.choices import Choices

_OUTCOMES_A_CALL = 10_000_000


class Sweeper:
    """Values under repeated backups: all at once, or `in_place` in the order of the states.

    `before_each` is given the values that each sweep starts from.

    Attributes:
        count: How many sweeps have been made.
        least, greatest: The range of the changes in the last sweep.
    """

    def __init__(
        self,
        choices: Choices,
        values: Array,
        *,
        in_place: bool = False,
        progress: Progress | None = None,
        before_each: Callable[[Array], None] | None = None,
    ) -> None:
        self._choices, self._in_place = choices, in_place
        self._progress, self._before_each = progress, before_each
        self._old = np.append(values, 0.0)
        self._new = self._old if in_place else self._old.copy()
        self.count, self.least, self.greatest = 0, -np.inf, np.inf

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
        batch = 1 + _OUTCOMES_A_CALL // (choices.successors.size + 1)
        if threaded or self._before_each:
            batch = 1
        while self.count < end:
            if self._before_each:
                self._before_each(self.values)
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
            if self._progress:
                self._progress.update(done[0], note=f"change {self.change:.1e}")
            if self.change <= until:
                return
