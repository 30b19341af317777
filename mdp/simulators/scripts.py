"""Every way that a random step can go: follow a script of choices, then move on to the next."""

import math
import random
from collections.abc import Sequence

MAX_BRANCHES = 200_000
MAX_DRAWS = 200


class Unlisted(BaseException):
    """A draw whose outcomes cannot be listed. No `except Exception` in an env may swallow it."""


class Script:
    """The choices of one run, and its chance. Past the given choices it takes the first branch.

    Attributes:
        guess: If set, it takes random branches there instead.
    """

    def __init__(self) -> None:
        self.guess: random.Random | None = None
        self.start(())

    def start(self, given: Sequence[int]) -> None:
        self._given = given
        self.taken: list[int] = []
        self._widths: list[int] = []
        self.chance, self._draws = 1.0, 0

    def count_draw(self) -> None:
        self._draws += 1
        if self._draws > MAX_DRAWS:
            raise Unlisted(f"draws over {MAX_DRAWS} numbers, as a loop that tries again can")

    def pick(self, width: int) -> int:
        """One of `width` branches that are equally likely."""
        branch = self._branch(width)
        self.chance /= width
        return branch

    def weighted(self, weights: Sequence[float]) -> int:
        """A branch, in proportion to its weight."""
        possible = [branch for branch, weight in enumerate(weights) if weight > 0]
        branch = possible[self._branch(len(possible))]
        self.chance *= weights[branch] / math.fsum(weights)
        return branch

    def following(self) -> list[int] | None:
        """The script of the next run, or None if this was the last."""
        for place in reversed(range(len(self.taken))):
            if self.taken[place] + 1 < self._widths[place]:
                return [*self.taken[:place], self.taken[place] + 1]
        return None

    def breadth(self) -> int:
        """Over random runs, the mean of this is the number of runs (Knuth's estimate)."""
        return math.prod(self._widths)

    def _branch(self, width: int) -> int:
        if width == 1:
            return 0
        if width > MAX_BRANCHES:
            raise Unlisted(f"draws one of {width:,} values")
        place = len(self.taken)
        if place < len(self._given):
            # Only an env that answers one script in two ways overruns, and its chances show it.
            branch = min(self._given[place], width - 1)
        else:
            branch = self.guess.randrange(width) if self.guess else 0
        self.taken.append(branch)
        self._widths.append(width)
        return branch
