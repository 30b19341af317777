"""The tree of one move's random draws, and the path through it that one run takes.

The tree has a branch for each value of each draw. The move is run once for each leaf, depth first.
A `DrawScript` says which branches to take, and multiplies their probabilities.
"""

import math
import random
from collections.abc import Sequence

# The most leaves of one move's tree.
MAX_BRANCHES = 200_000
TOO_MANY_BRANCHES = f"has more than {MAX_BRANCHES:,} combinations of random draws"
# A run may be in a loop if it has more draws than the first of these, or if the product of its
# draws' widths is far more than the leaves allowed.
_MAX_DRAWS, _MAX_DRAWS_WITH_LOOPS = 200, 100_000
# An unbounded draw is cut where its tail has this probability, or for a run that is itself
# unlikely, where that times the run's probability does.
NEGLIGIBLE, _LARGEST_TAIL = 1e-12, 1e-3


class NotEnumerable(BaseException):
    """A draw has too many outcomes. It is no Exception, so an env's `except` cannot swallow it."""


class TooManyDraws(NotEnumerable):
    """A move draws again and again, perhaps until it gets a value that it accepts."""


class DrawScript:
    """The branches that one run takes. After the given ones, it takes the first of each draw.

    Attributes:
        taken: The branch taken at each draw so far.
        widths, reached: The number of branches at each draw, and the probability of coming to it.
        probability: The product of the branches' probabilities.
        cut: The total probability of the tails that this run's draws left out.
        random_branches: If set, it picks the branches after the given ones at random.
        has_loops: Whether the move may draw until it succeeds, which `loops` then enumerates.
        fixed: The values of the continuous draws that the env converted to floats.
        probes: Where in its range to fix each such draw, by its number, in place of at its mean.
    """

    def __init__(self) -> None:
        self.random_branches: random.Random | None = None
        self.has_loops = False
        self.probes: dict[int, float] = {}
        self.start(())

    def start(self, given: Sequence[int]) -> None:
        """Begin a run that takes the `given` branches first."""
        self._given = given
        self.taken: list[int] = []
        self.widths: list[int] = []
        self.reached: list[float] = []
        self.fixed: list[float] = []
        self.probability, self.cut, self._n_draws = 1.0, 0.0, 0

    def count_draw(self) -> None:
        self._n_draws += 1
        if self._n_draws > (limit := _MAX_DRAWS_WITH_LOOPS if self.has_loops else _MAX_DRAWS):
            raise TooManyDraws(f"draws over {limit:,} numbers")

    def cut_tails(self) -> float:
        """The probability that the next draw may leave out of its tails. It is a power of 10."""
        # In a loop, a draw must have the same branches at every pass.
        allowed = NEGLIGIBLE / (1.0 if self.has_loops else max(self.probability, NEGLIGIBLE))
        tails = min(10.0 ** math.floor(math.log10(allowed)), _LARGEST_TAIL)
        self.cut += tails
        return tails

    def choose_uniform(self, width: int) -> int:
        """One of `width` equally likely branches."""
        branch = self._next_branch(width)
        self.probability /= width
        return branch

    def choose_weighted(self, weights: Sequence[float]) -> int:
        """A branch whose probability is proportional to its weight."""
        possible: Sequence[int] = range(len(weights))
        if min(weights) <= 0:
            possible = [branch for branch in possible if weights[branch] > 0]
        branch = possible[self._next_branch(len(possible))]
        self.probability *= weights[branch] / math.fsum(weights)
        return branch

    def next_run(self) -> list[int] | None:
        """The branches to give the next run in depth-first order, or None after the last."""
        for depth in reversed(range(len(self.taken))):
            if self.taken[depth] + 1 < self.widths[depth]:
                return [*self.taken[:depth], self.taken[depth] + 1]
        return None

    def leaf_estimate(self) -> int:
        """With `random_branches`, an unbiased estimate of the number of leaves (Knuth, 1975)."""
        return math.prod(self.widths)

    def _next_branch(self, width: int) -> int:
        if width == 1:
            return 0
        if width > MAX_BRANCHES:
            raise NotEnumerable(f"draws one of {width:,} values")
        depth = len(self.taken)
        if depth < len(self._given):
            # Only an env that is not repeatable overruns. Its probabilities then fail to sum to 1.
            branch = min(self._given[depth], width - 1)
        else:
            branch = self.random_branches.randrange(width) if self.random_branches else 0
        self.taken.append(branch)
        self.reached.append(self.probability)
        self.widths.append(width)
        # One draw that is compared with many thresholds in turn is no loop.
        if (
            not self.has_loops
            and 2 * self._n_draws > depth
            and self.leaf_estimate() > 10 * MAX_BRANCHES
        ):
            raise TooManyDraws(TOO_MANY_BRANCHES)
        return branch
