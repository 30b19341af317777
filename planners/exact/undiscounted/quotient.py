"""Merging groups of states in which moving about is free."""

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from planners.exact.undiscounted.graphs import Graph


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
        self._graph, self._inside, whole = graph, inside, graph.choices
        _, leaders, ranks = np.unique(groups, return_index=True, return_inverse=True)
        self.leader, n = leaders[ranks], whole.n
        real = np.flatnonzero(whole.offered & ~inside)
        stays = real[:0] if stays is None else stays

        rows = whole.matrix[real]
        rows.indices = np.append(self.leader, n).astype(rows.indices.dtype)[rows.indices]
        ends = (np.ones(stays.size), np.full(stays.size, n), np.arange(stays.size + 1))
        rows = sp.vstack([rows, sp.csr_array(ends, shape=(stays.size, n + 1))], format="csr")
        origins = np.r_[real, stays]
        owners = self.leader[whole.owners[origins]]
        order = np.argsort(owners, kind="stable")
        self.origins = origins[order]
        self.choices = whole.rebuilt(owners[order], rows[order], rewards[self.origins])

    def walked(self, chosen: Array) -> Array:
        """The policy of these original pairs, with the other states walking to one that acts."""
        policy = np.full(self.choices.n, -1, np.int32)
        policy[self._graph.choices.owners[chosen]] = chosen
        return np.where(policy >= 0, policy, self._graph.towards(self._inside, policy >= 0))
