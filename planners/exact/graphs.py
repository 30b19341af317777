"""Graph algorithms on an MDP: end components, almost-sure termination and quotients.

They depend only on which transitions are possible (Baier and Katoen, 2008, section 10.6). A set of
state-action pairs is a boolean array with one entry for each pair. Searches go forwards where they
can, because transposing the graph costs as much as ten sweeps.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import kernel, signed, tiered_kernel, unsigned
from mdp.linalg.bellman import Rows
from planners.exact.sparse_model import SparseModel


class TransitionGraph:
    """The graph of the transitions of `sparse` that have positive probability."""

    def __init__(self, sparse: SparseModel) -> None:
        self.sparse = sparse

    def entering(self, nodes: Array) -> Array:
        """The pairs that may lead to one of these n + 1 nodes, the last of which is termination."""
        return self.sparse.matrix @ nodes > 0

    def inside(self, pairs: Array, groups: Array) -> Array:
        """Those of `pairs` that neither terminate nor leave their state's group."""
        return _within_groups(self.sparse, pairs, groups)

    @cached_property
    def nonterminating(self) -> Array:
        """The pairs that cannot terminate the episode."""
        return self.inside(self.sparse.available, np.zeros(self.sparse.n_states, np.int32))

    def components(self, pairs: Array) -> Array:
        """Each state's strongly connected component, in the graph of these pairs."""
        return strong_components(self.sparse, pairs)[0]

    def can_terminate(self, pairs: Array) -> Array:
        """The states from which these pairs have a path to termination."""
        return strong_components(self.sparse, pairs, to_termination=True)[0] == 0

    def end_components(self, pairs: Array) -> Array:
        """Those of `pairs` that a policy restricted to `pairs` can take infinitely often."""
        return self.maximal_end_components(pairs)[0]

    def maximal_end_components(self, pairs: Array) -> tuple[Array, Array]:
        """The pairs of `end_components`, and the label of each state's maximal end component.

        It repeatedly removes the pairs that leave their strongly connected component.
        """
        pairs, rounds = pairs & self.sparse.available, 0
        while pairs.any():
            kept = self.inside(pairs, groups := self.components(pairs))
            if np.array_equal(kept, pairs):
                return pairs, groups
            pairs, rounds = self._pruned(kept) if rounds > 1 else kept, rounds + 1
        return pairs, np.arange(self.sparse.n_states)

    def almost_surely_terminating(self, pairs: Array) -> Array:
        """Those of `pairs` after which a policy of such pairs can terminate with probability 1."""
        while (stranded := ~self.can_terminate(pairs) & self.sparse.nonterminal).any():
            risky = pairs & self.entering(np.append(stranded, False))
            if not risky.any():
                break
            pairs = self._pruned(pairs & ~risky)
        return pairs

    def policy_towards(self, pairs: Array, goals: Array | None = None) -> Array:
        """A policy of `pairs` that leads to termination or `goals`; -1 at a goal or with no path.

        Each of its actions reduces the distance with positive probability. Among those it takes the
        least expected distance, since an action that usually moves away would take exponential
        time.
        """
        sparse = self.sparse
        distances = self.distances(
            pairs, np.zeros(sparse.n_states, bool) if goals is None else goals
        )
        mean = sparse.matrix @ np.minimum(distances, sparse.n_states + 1)
        closer = pairs & (self.nearest(distances) < distances[sparse.pair_states])
        return sparse.argmax(np.where(closer, -mean, -np.inf))

    def distances(self, pairs: Array, goals: Array, needed: Array | int = 1) -> Array:
        """The fewest steps from each node to termination or a goal, with positive probability.

        A state needs `needed` of its `pairs` to lead there: all of them, if an opponent chooses.
        """
        counts = np.append(np.where(goals, 0, needed), 0)
        return _search_backwards(*self._incoming, self.sparse.pair_states, pairs.copy(), counts)

    def nearest(self, distances: Array) -> Array:
        """The smallest of the nodes' `distances` among each pair's successors."""
        sparse, nearest = self.sparse, np.full(self.sparse.rewards.size, np.inf)
        starts = sparse.indptr[:-1][sparse.available]
        nearest[sparse.available] = np.minimum.reduceat(distances[sparse.successors], starts)
        return nearest

    def first_in(self, pairs: Array) -> Array:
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
    def _leaving(self) -> Array:
        """The pairs that may leave their state."""
        available = self.sparse.available
        return available & ~self.inside(available, np.arange(self.sparse.n_states))

    def _pruned(self, pairs: Array) -> Array:
        """`pairs`, after repeatedly removing those that may lead to a state that cannot be left."""
        pair_states, pairs = self.sparse.pair_states, pairs.copy()
        n_exits = np.bincount(pair_states[pairs & self._leaving], minlength=self.sparse.n_states)
        _prune(*self._incoming, pair_states, self._leaving, n_exits, pairs)
        return pairs


def make_proper(sparse: SparseModel, policy: Array) -> Array:
    """`policy`, changed in the states from which it never terminates.

    The model must have a proper policy: one that terminates with probability 1 from every state.
    """
    graph = TransitionGraph(sparse)
    can_terminate = graph.can_terminate(graph.pairs_of(policy))
    if (can_terminate == sparse.nonterminal).all():
        return policy
    return np.where(can_terminate, policy, graph.policy_towards(sparse.available, can_terminate))


@kernel
def _prune(
    indptr: Array, incoming: Array, pair_states: Array, leaving: Array, n_exits: Array, pairs: Array
) -> None:
    stuck = [state for state in range(n_exits.size) if n_exits[state] == 0]
    while stuck:
        state = stuck.pop()
        for pair in incoming[indptr[state] : indptr[state + 1]]:
            if pairs[pair] and leaving[pair]:
                pairs[pair] = False
                n_exits[pair_states[pair]] -= 1
                if n_exits[pair_states[pair]] == 0:
                    stuck.append(pair_states[pair])


@kernel
def _search_backwards(
    indptr: Array, incoming: Array, pair_states: Array, pairs: Array, needed: Array
) -> Array:
    """Breadth-first search along reversed edges, from the nodes that need no pair."""
    distances, queue, size = np.empty(needed.size), np.empty(needed.size, np.int64), 0
    for node in range(needed.size):
        distances[node] = np.inf if needed[node] > 0 else 0.0
        queue[size] = node
        size += needed[node] == 0
    head = 0
    while head < size:
        node, head = queue[head], head + 1
        for pair in incoming[indptr[node] : indptr[node + 1]]:
            state = pair_states[pair]
            if pairs[pair] and needed[state] > 0:
                pairs[pair] = False
                needed[state] -= 1
                if needed[state] == 0:
                    distances[state], queue[size] = distances[node] + 1, state
                    size += 1
    return distances


def strong_components(
    sparse: SparseModel, pairs: Array, to_termination: bool = False
) -> tuple[Array, Array]:
    """Each state's strongly connected component, from 1, and the states with successors first.

    With `to_termination`, label 0 is for all states that have a path to termination. One path is
    enough, so most outcomes are then never read.
    """
    labels = np.full(sparse.n_states + 1, -1, np.int32)
    low = np.zeros(sparse.n_states + 1, np.int32)
    labels[-1] = 0
    order, stack = np.empty((2, sparse.n_states), np.uint32)
    path = np.empty((sparse.n_states, 4), np.uint32)
    if to_termination:
        _propagate_termination(sparse.rows, frozen(pairs), labels)
    if not to_termination or (labels[:-1][sparse.nonterminal] < 0).any():
        _tarjan(sparse.rows, frozen(pairs), to_termination, labels, low, order, stack, path)
    return labels[:-1], order


def _within_groups(sparse: SparseModel, pairs: Array, groups: Array) -> Array:
    """Those of `pairs` whose outcomes are all in their state's group."""
    kept, nodes = pairs.copy(), np.append(groups, -1).astype(np.int32)
    sparse.sweep(_keep_within, sparse.rows, nodes, kept)
    return kept


@tiered_kernel
def _keep_within(rows: Rows, groups: Array, pairs: Array, begin: int, end: int) -> None:
    first, indptr, successors = rows[0], rows[1], rows[2]
    for state in range(unsigned(begin), unsigned(end)):
        for pair in range(first[state], first[state + 1]):
            if pairs[pair]:
                for k in range(indptr[pair], indptr[pair + 1]):
                    if groups[successors[k]] != groups[state]:
                        pairs[pair] = False
                        break


@tiered_kernel
def _propagate_termination(rows: Rows, pairs: Array, labels: Array) -> None:
    """Label states that can terminate by one sweep each way, which often leaves none to search."""
    first, indptr, successors, n = rows[0], rows[1], rows[2], labels.size - 1
    for step in range(2 * n):
        state = unsigned(n - 1 - step if step < n else step - n)
        if labels[state] < 0:
            for pair in range(first[state], first[state + 1]):
                if pairs[pair] and labels[state] < 0:
                    for k in range(indptr[pair], indptr[pair + 1]):
                        labels[state] = max(labels[state], labels[successors[k]])


@tiered_kernel
def _tarjan(
    rows: Rows,
    pairs: Array,
    to_termination: bool,
    labels: Array,
    low: Array,
    order: Array,
    stack: Array,
    path: Array,
) -> None:
    """Tarjan's algorithm (1972), without recursion, on the graph of `pairs`.

    A row of `path` holds a state, its next pair, its next outcome and its visit number.
    """
    first, indptr, successors = rows[0], rows[1], rows[2]
    n_visited = count = finished = 0
    for root in range(order.size):
        depth = height = 0
        new = root if labels[root] < 0 else -1
        while new >= 0 or depth > 0:
            if new >= 0:
                n_visited += 1
                low[new] = n_visited
                stack[height] = new
                path[depth, 0] = new
                path[depth, 3] = n_visited
                path[depth, 1], path[depth, 2] = first[new], indptr[first[new]]
                depth, height, new = depth + 1, height + 1, -1
            state, terminates = path[depth - 1, 0], False
            pair, k = signed(path[depth - 1, 1]), signed(path[depth - 1, 2])
            while pair < first[state + 1] and new < 0 and not terminates:
                if k == indptr[pair + 1] or not pairs[pair]:
                    pair += 1
                    k = signed(indptr[pair])
                elif labels[successors[k]] >= 0:
                    terminates, k = to_termination and labels[successors[k]] == 0, k + 1
                elif low[successors[k]] == 0:
                    new = signed(successors[k])  # This outcome is read again on the way back.
                else:
                    low[state], k = min(low[state], low[successors[k]]), k + 1
            if new >= 0:
                path[depth - 1, 1], path[depth - 1, 2] = pair, k
            elif terminates:  # Every state on the stack has a path to this one.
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


class QuotientModel:
    """A model in which each group of states is merged into one representative state.

    `sparse` keeps the numbering of the states. A representative has all the pairs that leave its
    group, and the other members have none.

    Args:
        inside: The pairs that move within a group. They are removed.
        rewards: The new reward of each original pair.
        stays: Pairs of `inside` that stand for staying in the group forever. They are kept, and
            terminate at once.

    Attributes:
        representative: For each state, the representative of its group.
        origins: For each pair, the original pair that it came from.
    """

    def __init__(
        self,
        graph: TransitionGraph,
        groups: Array,
        inside: Array,
        rewards: Array,
        stays: Array | None = None,
    ) -> None:
        self._graph, self._inside, original = graph, inside, graph.sparse
        _, representatives, ranks = np.unique(groups, return_index=True, return_inverse=True)
        self.representative, n = representatives[ranks], original.n_states
        kept = np.flatnonzero(original.available & ~inside)
        stays = kept[:0] if stays is None else stays

        rows = original.matrix[kept]
        rows.indices = np.append(self.representative, n).astype(rows.indices.dtype)[rows.indices]
        terminating_rows = (np.ones(stays.size), np.full(stays.size, n), np.arange(stays.size + 1))
        rows = sp.vstack(
            [rows, sp.csr_array(terminating_rows, shape=(stays.size, n + 1))], format="csr"
        )
        origins = np.r_[kept, stays]
        pair_states = self.representative[original.pair_states[origins]]
        order = np.argsort(pair_states, kind="stable")
        self.origins = origins[order]
        self.sparse = original.with_rows(pair_states[order], rows[order], rewards[self.origins])

    def lift_policy(self, chosen: Array) -> Array:
        """The policy that takes the `chosen` original pairs, and elsewhere moves to them."""
        policy = np.full(self.sparse.n_states, -1, np.int32)
        policy[self._graph.sparse.pair_states[chosen]] = chosen
        return np.where(policy >= 0, policy, self._graph.policy_towards(self._inside, policy >= 0))
