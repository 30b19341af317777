"""A Markov chain with rewards, and what its graph alone can tell."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.models.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class SparseChain:
    """A chain on n states.

    Attributes:
        moves: The (n, n) CSR array of the chances of going on to each state.
        ending: Each state's chance of ending instead. It is kept apart because one minus a row's
            sum would lose a tiny chance to rounding.
        rewards: Each state's expected reward.
    """

    transitions: Any
    termination: Array
    rewards: Array

    @staticmethod
    def of_rows(rows: Any, rewards: Array) -> SparseChain:
        """From an (n, n + 1) CSR array whose last column is the end. An empty row ends at once."""
        n = rows.shape[0]
        termination = rows @ (np.arange(n + 1) == n).astype(float) + (np.diff(rows.indptr) == 0)
        return SparseChain(rows[:, :n], termination, rewards)

    @staticmethod
    def of_policy(outcomes: Outcomes, table: Array) -> SparseChain:
        """From the (S, A) probabilities of a policy."""
        pairs = np.flatnonzero(table)
        shape = (outcomes.n_states, table.size)
        firsts = np.r_[0, np.cumsum(np.count_nonzero(table, axis=1))].astype(np.int32)
        weights = sp.csr_array((table.ravel()[pairs], pairs.astype(np.int32), firsts), shape=shape)
        rewards = weights @ outcomes.rewards
        # A fair mixture is worth 0. At discount 1, its rounding would add up for ever.
        noise = (weights @ np.abs(outcomes.rewards)) * ((table.shape[1] + 1) * UNIT_ROUNDOFF)
        rewards[np.abs(rewards) <= noise] = 0.0
        return SparseChain.of_rows(weights @ outcomes.matrix(), rewards)

    def __len__(self) -> int:
        return self.termination.size

    def rows(self) -> Any:
        """The (n, n + 1) CSR array whose last column is the end."""
        return sp.hstack([self.transitions, sp.csr_array(self.termination[:, None])], format="csr")

    def restricted_to(self, kept: Array) -> SparseChain:
        """The chain on the states where `kept` is true, which ends on leaving them."""
        if kept.all():
            return self
        rows = self.transitions[kept]
        return SparseChain(rows[:, kept], self.termination[kept] + rows @ ~kept, self.rewards[kept])

    def terminating_at(self, stops: Array) -> SparseChain:
        """The same chain, except that entering a state where `stops` is true ends it."""
        transitions = self.transitions.copy()
        transitions.data[stops[transitions.indices]] = 0.0
        transitions.eliminate_zeros()
        return SparseChain(transitions, self.termination + self.transitions @ stops, self.rewards)

    @cached_property
    def classes(self) -> Array:
        """Each state's closed class, numbered from 0, or -1 if the chain leaves it for good."""
        component = components(self.transitions)
        source = np.repeat(component, np.diff(self.transitions.indptr))
        closed = np.ones(component.max() + 1, dtype=bool)
        closed[source[source != component[self.transitions.indices]]] = False
        closed[component[self.termination > 0]] = False
        return np.where(closed, np.cumsum(closed) - 1, -1)[component]


def components(graph: Any) -> Array:
    """The number of each node's strongly connected component."""
    from scipy.sparse.csgraph import connected_components

    if not graph.has_canonical_format:  # SciPy's search never returns if an edge is repeated.
        graph = graph.copy()
        graph.sum_duplicates()
    return connected_components(graph, connection="strong")[1]


def reachable_from(graph: Any, sources: Array) -> Array:
    """Which nodes have a path from one where `sources` is true. Transpose for paths to one."""
    from scipy.sparse.csgraph import breadth_first_order

    if not sources.any():
        return sources.copy()
    graph, n = sp.csr_array(graph), sources.size
    targets = np.r_[graph.indices, np.flatnonzero(sources)]
    rooted = (np.ones(targets.size), targets, np.r_[graph.indptr, targets.size])
    reached = np.zeros(n + 1, dtype=bool)
    reached[breadth_first_order(sp.csr_array(rooted, shape=(n + 1, n + 1)), n)[0]] = True
    return reached[:n]
