"""Where a policy can stay for ever, and from where it can be sure to end.

A set of pairs is a boolean array with one entry for each pair.
"""

from functools import cached_property
from typing import Any

import numpy as np

from mdp.chains.chain import components, reached_from
from mdp.kernels import kernel
from mdp.outcomes import Array, sparse_rows
from planners.exact.choices import Choices


class Graph:
    """What is possible in `choices`, whatever its probability."""

    def __init__(self, choices: Choices) -> None:
        self.choices = choices

    def entering(self, nodes: Array) -> Array:
        """The pairs that may lead to one of these n + 1 nodes, of which the last is the end."""
        return self.choices.matrix @ nodes > 0

    @cached_property
    def staying(self) -> Array:
        """The pairs that cannot end the episode."""
        n = self.choices.n
        return self.choices.offered & ~self.entering(np.arange(n + 1) == n)

    def components(self, pairs: Array) -> Array:
        """Each state's strongly connected component, in the graph of these staying pairs."""
        part = self.choices.only(pairs)
        moves = sparse_rows(part.indptr[part.first], part.successors, part.probabilities, part.n)
        return components(moves)

    def end_components(self, pairs: Array) -> Array:
        """Those of `pairs` that a policy can take again and again, for ever, taking no others."""
        pairs = pairs & self.staying
        while pairs.any():
            pairs = self._pruned(pairs)
            leaving = pairs & self._crossing(np.append(self.components(pairs), -1))
            if not leaving.any():
                break
            pairs &= ~leaving
        return pairs

    def sure_to_end(self, pairs: Array) -> Array:
        """Those of `pairs` after which a policy that takes only such pairs can be sure to end."""
        while True:
            stranded = self.depths(pairs, np.zeros(self.choices.n, bool)) == np.inf
            risky = pairs & self.entering(stranded)
            if not risky.any():
                return pairs
            pairs = self._pruned(pairs & ~risky)

    def towards(self, pairs: Array, goals: Array | None = None) -> Array:
        """A policy of `pairs` that heads for the end or for `goals`; -1 there, or with no path.

        Every step has a chance of coming nearer. Of such steps it takes the one that comes nearest
        on average, since one that mostly drifts away would take exponentially long.
        """
        choices = self.choices
        depths = self.depths(pairs, np.zeros(choices.n, bool) if goals is None else goals)
        nearest = self._reduce(np.minimum, depths[choices.successors], np.inf)
        mean = choices.matrix @ np.minimum(depths, choices.n + 1)
        return choices.best(np.where(pairs & (nearest < depths[choices.owners]), -mean, -np.inf))

    @cached_property
    def _incoming(self) -> tuple[Array, Array]:
        """For each node, the pairs that may lead to it."""
        columns = self.choices.matrix.tocsc()
        return columns.indptr, columns.indices

    @cached_property
    def _moving(self) -> Array:
        """The pairs that do not just stay put."""
        return self._crossing(np.arange(self.choices.n + 1))

    def _crossing(self, groups: Array) -> Array:
        """The pairs that may lead out of their state's group."""
        choices = self.choices
        own = np.repeat(groups[:-1], np.diff(choices.indptr[choices.first]))
        return self._reduce(np.logical_or, groups[choices.successors] != own, False)

    def _reduce(self, operation: np.ufunc, per_outcome: Array, empty: Any) -> Array:
        offered = self.choices.offered
        result = np.full(offered.size, empty)
        result[offered] = operation.reduceat(per_outcome, self.choices.indptr[:-1][offered])
        return result

    def _pruned(self, pairs: Array) -> Array:
        """`pairs` without those that may lead to a state with no way on, and so on backwards."""
        owners, pairs = self.choices.owners, pairs.copy()
        ways_on = np.bincount(owners[pairs & self._moving], minlength=self.choices.n)
        _prune(*self._incoming, owners, self._moving, ways_on, pairs)
        return pairs

    def depths(self, pairs: Array, goals: Array) -> Array:
        """The fewest steps from each node to the end or a goal."""
        return _search_backwards(
            *self._incoming, self.choices.owners, pairs, np.append(goals, True)
        )


def made_proper(choices: Choices, policy: Array) -> Array:
    """`policy`, changed where it could never end. Every state must have a sure way to."""
    chain = choices.chain(policy)
    can_end = reached_from(chain.moves.T, chain.ending > 0)
    if can_end.all():
        return policy
    return np.where(can_end, policy, Graph(choices).towards(choices.offered, can_end))


@kernel
def _prune(
    indptr: Array, incoming: Array, owners: Array, moving: Array, ways_on: Array, pairs: Array
) -> None:
    stuck = [state for state in range(ways_on.size) if ways_on[state] == 0]
    while stuck:
        state = stuck.pop()
        for pair in incoming[indptr[state] : indptr[state + 1]]:
            if pairs[pair] and moving[pair]:
                pairs[pair] = False
                ways_on[owners[pair]] -= 1
                if ways_on[owners[pair]] == 0:
                    stuck.append(owners[pair])


@kernel
def _search_backwards(
    indptr: Array, incoming: Array, owners: Array, pairs: Array, goals: Array
) -> Array:
    depths, queue, size = np.empty(goals.size), np.empty(goals.size, np.int64), 0
    for node in range(goals.size):
        depths[node] = 0.0 if goals[node] else np.inf
        queue[size] = node
        size += goals[node]
    head = 0
    while head < size:
        node, head = queue[head], head + 1
        for pair in incoming[indptr[node] : indptr[node + 1]]:
            if pairs[pair] and depths[owners[pair]] == np.inf:
                depths[owners[pair]], queue[size] = depths[node] + 1, owners[pair]
                size += 1
    return depths
