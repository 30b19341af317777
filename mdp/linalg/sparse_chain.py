"""A sparse Markov chain with rewards, and its graph: recurrent classes and reachability."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.checks import require_memory
from mdp.models.outcomes import Outcomes
from mdp.models.stages import StagedOutcomes

_BYTES_PER_ENTRY = 48  # Of a product of sparse matrices, with the copies that are made of it.


@dataclass(frozen=True, eq=False)
class SparseChain:
    """A Markov chain on n states, which may terminate.

    Attributes:
        transitions: The (n, n) CSR array of transition probabilities.
        termination: Each state's probability of terminating in one step. It is stored because 1
            minus a row sum would lose a tiny probability to rounding.
        rewards: Each state's expected reward.
    """

    transitions: Any
    termination: Array
    rewards: Array

    @staticmethod
    def of_rows(rows: Any, rewards: Array) -> SparseChain:
        """From an (n, n + 1) CSR array whose last column is termination. Empty rows terminate."""
        n = rows.shape[0]
        termination = rows @ (np.arange(n + 1) == n).astype(float) + (np.diff(rows.indptr) == 0)
        return SparseChain(rows[:, :n], termination, rewards)

    @staticmethod
    def of_policy(outcomes: Outcomes, table: Array) -> SparseChain:
        """The chain of following a policy, given its (S, A) action probabilities."""
        rows, rewards = policy_rows(outcomes, table)
        if isinstance(outcomes, StagedOutcomes):
            rows = multiplied_rows(outcomes, rows)
        return SparseChain.of_rows(rows, rewards)

    def __len__(self) -> int:
        return self.termination.size

    def rows(self) -> Any:
        """The (n, n + 1) CSR array whose last column is termination."""
        return sp.hstack([self.transitions, sp.csr_array(self.termination[:, None])], format="csr")

    def restricted_to(self, kept: Array) -> SparseChain:
        """The chain on the states where `kept` is true, which terminates on leaving them."""
        if kept.all():
            return self
        rows = self.transitions[kept]
        return SparseChain(rows[:, kept], self.termination[kept] + rows @ ~kept, self.rewards[kept])

    def terminating_at(self, targets: Array) -> SparseChain:
        """The same chain, except that it terminates on entering a state where `targets` is true."""
        transitions = self.transitions.copy()
        transitions.data[targets[transitions.indices]] = 0.0
        transitions.eliminate_zeros()
        return SparseChain(transitions, self.termination + self.transitions @ targets, self.rewards)

    @cached_property
    def classes(self) -> Array:
        """Each state's recurrent class, numbered from 0, or -1 for a transient state."""
        component = component_labels(self.transitions)
        source = np.repeat(component, np.diff(self.transitions.indptr))
        closed = np.ones(component.max() + 1, dtype=bool)
        closed[source[source != component[self.transitions.indices]]] = False
        closed[component[self.termination > 0]] = False
        return np.where(closed, np.cumsum(closed) - 1, -1)[component]


def policy_rows(outcomes: Outcomes, table: Array) -> tuple[Any, Array]:
    """Each state's row of the first stage, and its expected reward, under the (S, A) `table`."""
    pairs = np.flatnonzero(table).astype(np.int32)
    indptr = np.r_[0, np.cumsum(np.count_nonzero(table, axis=1))].astype(np.int32)
    weights = sp.csr_array((table.ravel()[pairs], pairs, indptr), (outcomes.n_states, table.size))
    rewards = weights @ outcomes.rewards
    # Rewards that cancel must give exactly 0: at discount 1 an error would sum to infinity.
    rounding_error = (weights @ np.abs(outcomes.rewards)) * ((table.shape[1] + 1) * UNIT_ROUNDOFF)
    rewards[np.abs(rewards) <= rounding_error] = 0.0
    return weights @ outcomes.stages[0].matrix(), rewards


def multiplied_rows(outcomes: StagedOutcomes, rows: Any) -> Any:
    """Multiply rows of the first stage by the later stages. The result has S + 1 columns."""
    ended = rows[:, [-1]]
    for stage, layer in zip(outcomes.stages[1:], outcomes.layers[1:], strict=True):
        entering = rows[:, layer]
        size = min(int(stage.counts[entering.indices].sum()), rows.shape[0] * rows.shape[1])
        require_memory(
            _BYTES_PER_ENTRY * size, f"Multiplying out this policy's {size:,} transitions"
        )
        rows = entering @ stage.matrix()
        ended = ended + rows[:, [-1]]
    return sp.hstack([rows[:, outcomes.layers[0]], ended], format="csr")


def component_labels(graph: Any) -> Array:
    """The number of each node's strongly connected component."""
    from scipy.sparse.csgraph import connected_components

    if not graph.has_canonical_format:  # SciPy's search never returns if an edge is repeated.
        graph = graph.copy()
        graph.sum_duplicates()
    return connected_components(graph, connection="strong")[1]


def reachable_from(graph: Any, sources: Array) -> Array:
    """The nodes reachable from those where `sources` is true. Transpose to search backwards."""
    from scipy.sparse.csgraph import breadth_first_order

    if not sources.any():
        return sources.copy()
    graph, n = sp.csr_array(graph), sources.size
    # One search covers all sources: it starts at an extra node n with an edge to each.
    columns = np.r_[graph.indices, np.flatnonzero(sources)]
    with_root = (np.ones(columns.size), columns, np.r_[graph.indptr, columns.size])
    reached = np.zeros(n + 1, dtype=bool)
    reached[breadth_first_order(sp.csr_array(with_root, shape=(n + 1, n + 1)), n)[0]] = True
    return reached[:n]
