"""Enumerating a move that draws until it gets a value that it accepts, as rejection sampling does.

Its tree of draws is infinite. But after a rejected value the move is back at an earlier draw, and
has the same future as it had there. If that happens with probability q, the geometric series gives
every other branch of the earlier draw 1 / (1 - q) times its probability.

The env's code is not inspected. A sequence of draws counts as rejected if inserting it, once or
many times, changes neither the result nor the draws that follow. A loop that fails this test, such
as one that counts its tries, is followed until its probability is negligible.
"""

import math
import random
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

from mdp.simulators.script import (
    MAX_BRANCHES,
    NEGLIGIBLE,
    TOO_MANY_BRANCHES,
    DrawScript,
    NotEnumerable,
)

DrawPath: TypeAlias = tuple[int, ...]
"""The branch taken at each of a move's first draws."""

_MAX_DEPTH = 400
_MAX_DRAWS_PER_TRY = 16
# A draw is compared with an earlier one on this many random continuations.
_CONTINUATIONS = 12
# The longest run of rejections that can matter is tested before this many of a draw's leaves.
_LONG_TESTS = 5


class Leaf(NamedTuple):
    """A complete run, with its result. Without one, the path was rejected or is negligible.

    Attributes:
        returns_to: For a rejected path, the depth of the draw that is then repeated.
    """

    probability: float
    path: DrawPath
    result: Hashable = None
    returns_to: int | None = None


class _Draw(NamedTuple):
    depth: int
    width: int


class LoopEnumerator:
    """Finds the leaves of one move.

    Args:
        run: Makes the move under `script`, on the given path and then on random branches.
    """

    def __init__(self, run: Callable[[DrawPath], Hashable], script: DrawScript) -> None:
        self._run, self._script = run, script
        self._rng, self._n_nodes = random.Random(0), 0

    def leaves(self, path: DrawPath = (), earlier: tuple[_Draw, ...] = ()) -> list[Leaf]:
        """The leaves below `path`. The move may return to any of the `earlier` draws."""
        script, depth = self._script, len(path)
        self._n_nodes += 1
        if self._n_nodes > MAX_BRANCHES or depth > _MAX_DEPTH:
            raise NotEnumerable(TOO_MANY_BRANCHES)
        result = self._run(path)
        if len(script.taken) <= depth:
            return [Leaf(script.probability, path, result)]
        probability = script.reached[depth]
        draw = _Draw(depth, script.widths[depth])
        for first in reversed(earlier[-_MAX_DRAWS_PER_TRY:]):
            if first.width == draw.width and self._repeats(path, first.depth):
                return [Leaf(probability, path, returns_to=first.depth)]
        if probability < NEGLIGIBLE / 100:
            return [Leaf(probability, path)]

        children = [(*path, branch) for branch in range(draw.width)]
        leaves = [leaf for child in children for leaf in self.leaves(child, (*earlier, draw))]
        rejected = [leaf for leaf in leaves if leaf.returns_to == depth]
        if not rejected:
            return leaves
        kept = [leaf for leaf in leaves if leaf.returns_to != depth]
        accepted = math.fsum(leaf.probability for leaf in kept) / probability
        if not self._rejections_have_no_effect(path, rejected, kept, accepted):
            return [leaf for child in children for leaf in self.leaves(child, earlier)]
        return [leaf._replace(probability=leaf.probability / accepted) for leaf in kept]

    def _repeats(self, path: DrawPath, depth: int) -> bool:
        """Whether the move seems to have the same future after `path` as it had at `depth`."""
        before, cycle = path[:depth], path[depth:]
        for test in range(_CONTINUATIONS):
            result = self._run(before)
            continuation = tuple(self._script.taken[depth:])
            if not self._gives(before + cycle * (1 + test % 3) + continuation, result):
                return False
        return True

    def _rejections_have_no_effect(
        self, path: DrawPath, rejected: list[Leaf], kept: list[Leaf], accepted: float
    ) -> bool:
        """Whether each leaf has the same result after a random sequence of rejected tries."""
        longest = math.ceil(math.log(NEGLIGIBLE) / math.log1p(-min(accepted, 1 - NEGLIGIBLE)))
        complete = [leaf for leaf in kept if leaf.result is not None]
        for number, leaf in enumerate(self._rng.sample(complete, len(complete))):
            counts = [round(longest ** self._rng.random()), *[longest] * (number < _LONG_TESTS)]
            for count in counts:
                tries = (each.path[len(path) :] for each in self._rng.choices(rejected, k=count))
                inserted = tuple(branch for each in tries for branch in each)
                if not self._gives(path + inserted + leaf.path[len(path) :], leaf.result):
                    return False
        return True

    def _gives(self, path: DrawPath, result: Hashable) -> bool:
        """Whether the move makes exactly these draws, and has this result."""
        return self._run(path) == result and tuple(self._script.taken) == path
