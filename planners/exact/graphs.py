"""Where a policy can stay for ever, and from where it can be sure to end.

A set of pairs is a boolean array with one entry for each pair. Searches go forwards where they
can, since turning the graph round costs as much as ten sweeps.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import kernel, lean_kernel, signed, unsigned
from mdp.linalg.bellman import Rows
from planners.exact.sparse_model import SparseModel


class Graph:
    """What is possible in `choices`, whatever its probability."""

    def __init__(self, sparse: SparseModel) -> None:
        self.sparse = sparse

    def entering(self, nodes: Array) -> Array:
        """The pairs that may lead to one of these n + 1 nodes, of which the last is the end."""
        return self.sparse.matrix @ nodes > 0

    def inside(self, pairs: Array, groups: Array) -> Array:
        """Those of `pairs` that neither end nor leave their state's group."""
        return within(self.sparse, pairs, groups)

    @cached_property
    def staying(self) -> Array:
        """The pairs that cannot end the episode."""
        return self.inside(self.sparse.available, np.zeros(self.sparse.n_states, np.int32))

    def components(self, pairs: Array) -> Array:
        """Each state's strongly connected component, in the graph of these pairs."""
        return strong_components(self.sparse, pairs)[0]

    def can_end(self, pairs: Array) -> Array:
        """The states from which these pairs have a path to the end."""
        return strong_components(self.sparse, pairs, to_end=True)[0] == 0

    def end_components(self, pairs: Array) -> Array:
        """Those of `pairs` that a policy can take again and again, for ever, taking no others."""
        return self.end_groups(pairs)[0]

    def end_groups(self, pairs: Array) -> tuple[Array, Array]:
        """Those pairs, and each state's component in their graph."""
        pairs, rounds = pairs & self.sparse.available, 0
        while pairs.any():
            kept = self.inside(pairs, groups := self.components(pairs))
            if np.array_equal(kept, pairs):
                return pairs, groups
            pairs, rounds = self._pruned(kept) if rounds > 1 else kept, rounds + 1
        return pairs, np.arange(self.sparse.n_states)

    def sure_to_end(self, pairs: Array) -> Array:
        """Those of `pairs` after which a policy that takes only such pairs can be sure to end."""
        while (stranded := ~self.can_end(pairs) & self.sparse.nonterminal).any():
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
        sparse = self.sparse
        depths = self.depths(pairs, np.zeros(sparse.n_states, bool) if goals is None else goals)
        nearest = np.full(pairs.size, np.inf)
        starts = sparse.indptr[:-1][sparse.available]
        nearest[sparse.available] = np.minimum.reduceat(depths[sparse.successors], starts)
        mean = sparse.matrix @ np.minimum(depths, sparse.n_states + 1)
        return sparse.argmax(
            np.where(pairs & (nearest < depths[sparse.pair_states]), -mean, -np.inf)
        )

    def depths(self, pairs: Array, goals: Array) -> Array:
        """The fewest steps from each node to the end or a goal."""
        return _search_backwards(
            *self._incoming, self.sparse.pair_states, pairs, np.append(goals, True)
        )

    def first_of(self, pairs: Array) -> Array:
        """The policy of each state's first pair in the set."""
        return self.sparse.argmax(np.where(pairs, 0.0, -np.inf))

    def pairs_of(self, policy: Array) -> Array:
        """The set of the pairs that `policy` takes."""
        pairs = np.zeros(self.sparse.rewards.size, bool)
        pairs[policy[policy >= 0]] = True
        return pairs

    @cached_property
    def _incoming(self) -> tuple[Array, Array]:
        """For each node, the pairs that may lead to it."""
        columns = self.sparse.matrix.tocsc()
        return columns.indptr, columns.indices

    @cached_property
    def _moving(self) -> Array:
        """The pairs that do not just stay put."""
        offered = self.sparse.available
        return offered & ~self.inside(offered, np.arange(self.sparse.n_states))

    def _pruned(self, pairs: Array) -> Array:
        """`pairs` without those that may lead to a state with no way on, and so on backwards."""
        owners, pairs = self.sparse.pair_states, pairs.copy()
        ways_on = np.bincount(owners[pairs & self._moving], minlength=self.sparse.n_states)
        _prune(*self._incoming, owners, self._moving, ways_on, pairs)
        return pairs


def made_proper(sparse: SparseModel, policy: Array) -> Array:
    """`policy`, changed where it could never end. Every state must have a sure way to."""
    graph = Graph(sparse)
    can_end = graph.can_end(graph.pairs_of(policy))
    if (can_end == sparse.nonterminal).all():
        return policy
    return np.where(can_end, policy, graph.towards(sparse.available, can_end))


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


def strong_components(
    sparse: SparseModel, pairs: Array, to_end: bool = False
) -> tuple[Array, Array]:
    """Each state's component, numbered from 1, and the states with successors first.

    With `to_end`, component 0 holds all that have a path to the end. One way there is enough, so
    most outcomes are then never read.
    """
    labels, low = (
        np.full(sparse.n_states + 1, -1, np.int32),
        np.zeros(sparse.n_states + 1, np.int32),
    )
    labels[-1] = 0
    order, stack = np.empty((2, sparse.n_states), np.uint32)
    path = np.empty((sparse.n_states, 4), np.uint32)
    if to_end:
        _spread_the_end(sparse.rows, frozen(pairs), labels)
    if not to_end or (labels[:-1][sparse.nonterminal] < 0).any():
        _tarjan(sparse.rows, frozen(pairs), to_end, labels, low, order, stack, path)
    return labels[:-1], order


def within(sparse: SparseModel, pairs: Array, groups: Array) -> Array:
    """Those of `pairs` whose outcomes are all in their state's group."""
    kept, nodes = pairs.copy(), np.append(groups, -1).astype(np.int32)
    sparse.sweep(_keep_within, sparse.rows, nodes, kept)
    return kept


@lean_kernel
def _keep_within(rows: Rows, groups: Array, pairs: Array, begin: int, end: int) -> None:
    first, indptr, successors = rows[0], rows[1], rows[2]
    for state in range(unsigned(begin), unsigned(end)):
        for pair in range(first[state], first[state + 1]):
            if pairs[pair]:
                for k in range(indptr[pair], indptr[pair + 1]):
                    if groups[successors[k]] != groups[state]:
                        pairs[pair] = False
                        break


@lean_kernel
def _spread_the_end(rows: Rows, pairs: Array, labels: Array) -> None:
    """Sweep down the states and back up, which is quick and often leaves little to search."""
    first, indptr, successors, n = rows[0], rows[1], rows[2], labels.size - 1
    for step in range(2 * n):
        state = unsigned(n - 1 - step if step < n else step - n)
        if labels[state] < 0:
            for pair in range(first[state], first[state + 1]):
                if pairs[pair] and labels[state] < 0:
                    for k in range(indptr[pair], indptr[pair + 1]):
                        labels[state] = max(labels[state], labels[successors[k]])


@lean_kernel
def _tarjan(
    rows: Rows,
    pairs: Array,
    to_end: bool,
    labels: Array,
    low: Array,
    order: Array,
    stack: Array,
    path: Array,
) -> None:
    """Tarjan's search. A row of `path` is a state, its next pair and outcome, and its number."""
    first, indptr, successors = rows[0], rows[1], rows[2]
    met = count = finished = 0
    for root in range(order.size):
        depth = height = 0
        new = root if labels[root] < 0 else -1
        while new >= 0 or depth > 0:
            if new >= 0:
                met += 1
                low[new], stack[height], path[depth, 0], path[depth, 3] = met, new, new, met
                path[depth, 1], path[depth, 2] = first[new], indptr[first[new]]
                depth, height, new = depth + 1, height + 1, -1
            state, ended = path[depth - 1, 0], False
            pair, k = signed(path[depth - 1, 1]), signed(path[depth - 1, 2])
            while pair < first[state + 1] and new < 0 and not ended:
                if k == indptr[pair + 1] or not pairs[pair]:
                    pair += 1
                    k = signed(indptr[pair])
                elif labels[successors[k]] >= 0:
                    ended, k = to_end and labels[successors[k]] == 0, k + 1
                elif low[successors[k]] == 0:
                    new = signed(successors[k])  # This outcome is read again on the way back.
                else:
                    low[state], k = min(low[state], low[successors[k]]), k + 1
            if new >= 0:
                path[depth - 1, 1], path[depth - 1, 2] = pair, k
            elif ended:  # Every state on the stack has a path to this one.
                for place in range(height):
                    labels[stack[place]] = 0
                depth = 0
            else:
                order[finished], finished, depth = state, finished + 1, depth - 1
                if low[state] == path[depth, 3]:
                    count += 1
                    while labels[state] < 0:
                        height -= 1
                        labels[stack[height]] = count


class Quotient:
    """`choices` on the same states, in which each group's leader has all the ways out of it.

    Args:
        inside: The pairs that move within a group, and are dropped.
        rewards: What each pair is to pay.
        stays: Pairs of `inside`, each of which stands for staying for ever. It ends at once.

    Attributes:
        leader: For each state, the one that stands for its group. The others have no pairs.
        origins: For each pair, the one that it came from.
    """

    def __init__(
        self, graph: Graph, groups: Array, inside: Array, rewards: Array, stays: Array | None = None
    ) -> None:
        self._graph, self._inside, whole = graph, inside, graph.sparse
        _, leaders, ranks = np.unique(groups, return_index=True, return_inverse=True)
        self.leader, n = leaders[ranks], whole.n_states
        real = np.flatnonzero(whole.available & ~inside)
        stays = real[:0] if stays is None else stays

        rows = whole.matrix[real]
        rows.indices = np.append(self.leader, n).astype(rows.indices.dtype)[rows.indices]
        ends = (np.ones(stays.size), np.full(stays.size, n), np.arange(stays.size + 1))
        rows = sp.vstack([rows, sp.csr_array(ends, shape=(stays.size, n + 1))], format="csr")
        origins = np.r_[real, stays]
        owners = self.leader[whole.pair_states[origins]]
        order = np.argsort(owners, kind="stable")
        self.origins = origins[order]
        self.sparse = whole.rebuilt(owners[order], rows[order], rewards[self.origins])

    def walked(self, chosen: Array) -> Array:
        """The policy of these original pairs, with the other states walking to one that acts."""
        policy = np.full(self.sparse.n_states, -1, np.int32)
        policy[self._graph.sparse.pair_states[chosen]] = chosen
        return np.where(policy >= 0, policy, self._graph.towards(self._inside, policy >= 0))
