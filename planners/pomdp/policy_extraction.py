"""Policy extraction: the alpha vectors and their links, as a finite-state controller.

Each vector that is reachable from a root's best vector becomes a controller node, with the vector's
action, and its links become the node's transitions. The controller needs no belief at run time, and
its expected return is at least the lower bound (see `lower_bound`).
"""

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp.linalg.sparse_chain import reachable_from
from mdp.models.labels import Labels
from mdp.models.pomdp import POMDP
from mdp.policies.pomdp import Controller
from planners.pomdp.search_state import SearchState

_MAX_COMPARISONS = 10**7  # Dominance pruning is quadratic, so it is skipped above this cost.


def reachable_vectors(search: SearchState) -> Array:
    """The vectors that links can reach from the roots' best vectors, except blind policies."""
    vectors = search.vectors[: search.status["vectors"][0]]
    roots = search.nodes["vector"][search.roots["node"]]
    kept = _reachable(len(vectors), _link_table(search), roots)
    return kept[vectors["n_links"][kept] >= 0]


def extract_controller(pomdp: POMDP, search: SearchState, first_observations: Array) -> Controller:
    """The controller whose start node for each first observation is that root's best vector.

    Links to a dominated vector are first redirected to the one that dominates it, which makes the
    controller smaller and cannot lower its bound.
    """
    vectors, n_blocks = search.vectors[: search.status["vectors"][0]], len(search.blocks)
    n, replacements, links = len(vectors), _dominating_vectors(search, vectors), _link_table(search)
    # A blind policy is the same controller node in every block, so use its first block's vector.
    blind = vectors["n_links"][replacements] < 0
    replacements[blind] -= replacements[blind] % n_blocks
    # After the list heads, the blind vectors are stored action by action.
    actions = np.where(vectors["n_links"] < 0, np.arange(n) // n_blocks - 1, vectors["action"])
    links[:, 2] = replacements[links[:, 2]]
    roots = replacements[search.nodes["vector"][search.roots["node"][: first_observations.size]]]
    # Number the reachable vectors: the start nodes first, and then the newest.
    kept = _reachable(n, links, roots)[::-1]
    kept = kept[np.argsort(~np.isin(kept, roots), kind="stable")]
    node_of, starts = np.full(n, -1), np.full(pomdp.n_observations + 1, -1)
    node_of[kept] = np.arange(kept.size)
    starts[first_observations] = node_of[roots]
    links = links[node_of[links[:, 0]] >= 0]
    links[:, ::2] = node_of[links[:, ::2]]
    names = Labels(range(kept.size), "node")
    return Controller._of(pomdp, names, actions[kept], links, starts, falls_back=True)


def _link_table(search: SearchState) -> Array:
    """A row (vector, observation, next vector) for each link."""
    vectors = search.vectors[: search.status["vectors"][0]]
    counts = vectors["n_links"].clip(min=0)
    links = search.links[concatenate_ranges(vectors["first_link"], counts)]
    return np.c_[np.repeat(np.arange(counts.size), counts), links["observation"], links["vector"]]


def _reachable(n: int, links: Array, roots: Array) -> Array:
    import scipy.sparse as sp

    offsets = links[:, 0].searchsorted(np.arange(n + 1))
    graph = sp.csr_array((np.ones(len(links)), links[:, 2], offsets), shape=(n, n))
    return np.flatnonzero(reachable_from(graph, np.isin(np.arange(n), roots)))


def _dominating_vectors(search: SearchState, vectors: Array) -> Array:
    """For each vector, the one with the largest sum among those at least as large everywhere."""
    replacements, sizes = np.arange(len(vectors)), np.diff(search.block_first)
    blocks = vectors["block"][sizes.size :]
    if (np.bincount(blocks) ** 2.0 * sizes + 1e4).sum() > _MAX_COMPARISONS:
        return replacements
    for block, size in enumerate(sizes):
        in_block = sizes.size + np.flatnonzero(blocks == block)
        values = search.values[vectors["first"][in_block, None] + np.arange(size)]
        dominated_by = (values[:, None] <= values).all(axis=2)
        best = np.where(dominated_by, values.sum(axis=1), -np.inf).argmax(axis=1)
        replacements[in_block] = in_block[best]
    return replacements
