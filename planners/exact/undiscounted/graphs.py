"""Where a policy can stay for ever, and from where it can be sure to end.

A set of pairs is a boolean array with one entry for each pair. Searches go forwards where they
can, since turning the graph round costs as much as ten sweeps.
"""

from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel
from planners.exact.sparse_model import SparseModel
from planners.exact.undiscounted.searches import strong_components, within


class Graph:
    """What is possible in `choices`, whatever its probability."""

    def __init__(self, choices: SparseModel) -> None:
        self.choices = choices

    def entering(self, nodes: Array) -> Array:
        """The pairs that may lead to one of these n + 1 nodes, of which the last is the end."""
        return self.choices.matrix @ nodes > 0

    def inside(self, pairs: Array, groups: Array) -> Array:
        """Those of `pairs` that neither end nor leave their state's group."""
        return within(self.choices, pairs, groups)

    @cached_property
    def staying(self) -> Array:
        """The pairs that cannot end the episode."""
        return self.inside(self.choices.offered, np.zeros(self.choices.n, np.int32))

    def components(self, pairs: Array) -> Array:
        """Each state's strongly connected component, in the graph of these pairs."""
        return strong_components(self.choices, pairs)[0]

    def can_end(self, pairs: Array) -> Array:
        """The states from which these pairs have a path to the end."""
        return strong_components(self.choices, pairs, to_end=True)[0] == 0

    def end_components(self, pairs: Array) -> Array:
        """Those of `pairs` that a policy can take again and again, for ever, taking no others."""
        return self.end_groups(pairs)[0]

    def end_groups(self, pairs: Array) -> tuple[Array, Array]:
        """Those pairs, and each state's component in their graph."""
        pairs, rounds = pairs & self.choices.offered, 0
        while pairs.any():
            kept = self.inside(pairs, groups := self.components(pairs))
            if np.array_equal(kept, pairs):
                return pairs, groups
            pairs, rounds = self._pruned(kept) if rounds > 1 else kept, rounds + 1
        return pairs, np.arange(self.choices.n)

    def sure_to_end(self, pairs: Array) -> Array:
        """Those of `pairs` after which a policy that takes only such pairs can be sure to end."""
        while (stranded := ~self.can_end(pairs) & self.choices.live).any():
            risky = pairs & self.entering(np.append(stranded, False))
            if not risky.any():
                break
            pairs = self._pruned(pairs & ~risky)
        return pairs

    def towards(self, pairs: Array, goals: Array | None = None) -> Array:
        """A policy of `pairs` that heads for the end or for `goals`; -1 there, or with no path.

        Every step has a chance of coming nearer. Of such steps it takes the one that comes nearest
        on average, since one that mostly drifts away would take exponentially long.
        """
        choices = self.choices
        depths = self.depths(pairs, np.zeros(choices.n, bool) if goals is None else goals)
        nearest = np.full(pairs.size, np.inf)
        starts = choices.indptr[:-1][choices.offered]
        nearest[choices.offered] = np.minimum.reduceat(depths[choices.successors], starts)
        mean = choices.matrix @ np.minimum(depths, choices.n + 1)
        return choices.best(np.where(pairs & (nearest < depths[choices.owners]), -mean, -np.inf))

    def depths(self, pairs: Array, goals: Array) -> Array:
        """The fewest steps from each node to the end or a goal."""
        return _search_backwards(
            *self._incoming, self.choices.owners, pairs, np.append(goals, True)
        )

    def first_of(self, pairs: Array) -> Array:
        """The policy of each state's first pair in the set."""
        return self.choices.best(np.where(pairs, 0.0, -np.inf))

    def pairs_of(self, policy: Array) -> Array:
        """The set of the pairs that `policy` takes."""
        pairs = np.zeros(self.choices.rewards.size, bool)
        pairs[policy[policy >= 0]] = True
        return pairs

    @cached_property
    def _incoming(self) -> tuple[Array, Array]:
        """For each node, the pairs that may lead to it."""
        columns = self.choices.matrix.tocsc()
        return columns.indptr, columns.indices

    @cached_property
    def _moving(self) -> Array:
        """The pairs that do not just stay put."""
        offered = self.choices.offered
        return offered & ~self.inside(offered, np.arange(self.choices.n))

    def _pruned(self, pairs: Array) -> Array:
        """`pairs` without those that may lead to a state with no way on, and so on backwards."""
        owners, pairs = self.choices.owners, pairs.copy()
        ways_on = np.bincount(owners[pairs & self._moving], minlength=self.choices.n)
        _prune(*self._incoming, owners, self._moving, ways_on, pairs)
        return pairs


def made_proper(choices: SparseModel, policy: Array) -> Array:
    """`policy`, changed where it could never end. Every state must have a sure way to."""
    graph = Graph(choices)
    can_end = graph.can_end(graph.pairs_of(policy))
    if (can_end == choices.live).all():
        return policy
    return np.where(can_end, policy, graph.towards(choices.offered, can_end))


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
