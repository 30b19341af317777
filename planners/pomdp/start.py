"""The search as it begins, and more room for it as it grows."""

from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.checks import require_memory
from mdp.models.pomdp import POMDP
from planners.pomdp import search as records
from planners.pomdp.blocks import Blocks
from planners.pomdp.search import REMEMBERED, SHORTLIST, Search

_DEEPEST = 2**16
_POOLS = ("nodes", "entries", "edges", "vectors", "values", "links")


def rounding_of(pomdp: POMDP, blocks: Blocks) -> float:
    """A bound on the relative error of the longest chain of sums in a backup."""
    stored = pomdp.model.outcomes
    terms = np.diff(blocks.first).max() + np.diff(stored.indptr).max() + pomdp.n_observations
    return float(stored.row_error + 8 * (terms + SHORTLIST + REMEMBERED) * UNIT_ROUNDOFF)


def new_search(
    pomdp: POMDP, blocks: Blocks, roots: Array, informed: Array, blind: Array, rounding: float
) -> Search:
    """A search with a vector for each block and blind plan, and a node for each root.

    `roots` holds the sights of some beliefs, which are told apart by their observations. A root's
    weight is the sum of its chances.
    """
    stored = pomdp.model.outcomes
    n_actions = pomdp.n_actions
    largest = int(np.diff(blocks.first).max())
    values = blind[:, blocks.states]
    vectors, by_block = _blind_vectors(pomdp, blocks, values)
    starts, nodes, entries, options = _root_nodes(blocks, roots, informed)
    nodes["vector"] = by_block["fallback"][nodes["block"]]

    tally, width = np.zeros(2, records.TALLY), min(largest, REMEMBERED)
    columns = SHORTLIST + width + 2
    search = Search(
        stored.indptr,
        stored.successors,
        stored.probabilities,
        stored.rewards,
        blocks.rows,
        blocks.sights,
        blocks.stride,
        blocks.first,
        blocks.states,
        pomdp.discount,
        rounding,
        informed,
        corners=informed.max(axis=1),
        floors=values.max(axis=0),
        blocks=by_block,
        nodes=nodes,
        entries=entries,
        options=options,
        edges=np.zeros(1, records.EDGE),
        bases=np.zeros((1, width), np.int32),
        vectors=vectors,
        values=values.ravel(),
        links=np.zeros(0, records.LINK),
        table=np.zeros(2**20, np.int32),
        roots=starts,
        path=np.zeros(_DEEPEST, np.int32),
        tally=tally,
        ahead=np.zeros(pomdp.n_states),
        touched=np.zeros(pomdp.n_states, np.int64),
        slots=np.full(pomdp.n_observations, -1),
        branches=np.zeros(pomdp.n_observations, records.BRANCH),
        joint=np.zeros(1 + max(matrix.nnz for matrix in pomdp._matrices), records.ENTRY),
        dense=np.zeros(largest),
        ranks=np.zeros(largest, np.int64),
        candidates=np.zeros(columns, records.CANDIDATE),
        tableau=np.zeros((columns, max(largest + 1, n_actions))),
        labels=np.zeros(columns + largest, np.int64),
    )
    for pool in _POOLS:
        tally[pool] = len(getattr(search, pool))
    tally["root"], tally["changes"] = len(starts), 1
    nodes["lower"][starts["node"]] = root_values(search)
    return search


def root_values(search: Search) -> Array:
    """What each root's vector is worth there, rounded down."""
    nodes = search.nodes[search.roots["node"]]
    entries = search.entries[: nodes["stop"][-1]]
    firsts = np.repeat(search.vectors["first"][nodes["vector"]], nodes["stop"] - nodes["first"])
    terms = entries["chance"] * search.values[firsts + entries["place"]]
    return np.add.reduceat(terms - search.rounding * np.abs(terms), nodes["first"])


def _blind_vectors(pomdp: POMDP, blocks: Blocks, values: Array) -> tuple[Array, Array]:
    """The shelves' heads, then each action's vector for each block; and each block's best."""
    firsts, actions = blocks.first[:-1], np.arange(pomdp.n_actions)[:, None]
    vectors = np.zeros((1 + actions.size, firsts.size), records.VECTOR)
    numbers = np.arange(vectors.size).reshape(vectors.shape)
    vectors["older"], vectors["newer"] = np.roll(numbers, 1, axis=0), np.roll(numbers, -1, axis=0)
    vectors["block"], vectors["n_links"], vectors["stamp"] = numbers[0], -1, 1
    offered = pomdp.model.available[blocks.states[firsts]].T
    vectors["action"][1:] = np.where(offered, actions, offered.argmax(axis=0))
    vectors["first"][1:] = actions * blocks.first[-1] + firsts
    totals, best = np.add.reduceat(values, firsts, axis=1), np.zeros(firsts.size, records.BLOCK)
    best["best_total"] = totals.max(axis=0)
    best["fallback"] = numbers[1 + totals.argmax(axis=0), numbers[0]]
    return vectors.ravel(), best


def _root_nodes(blocks: Blocks, roots: Array, informed: Array) -> tuple[Array, ...]:
    """The roots; their nodes, after the shelves' heads; and those nodes' entries and options."""
    roots = roots[np.lexsort((-roots["chance"], roots["observation"]))]
    _, firsts, counts = np.unique(roots["observation"], return_index=True, return_counts=True)
    heads, starts = blocks.first.size - 1, np.zeros(firsts.size, records.ROOT)
    starts["weight"] = np.add.reduceat(roots["chance"], firsts)
    starts["node"] = heads + np.arange(firsts.size)
    entries = np.zeros(roots.size, records.ENTRY)
    entries["place"] = roots["place"]
    entries["chance"] = roots["chance"] / np.repeat(starts["weight"], counts)
    nodes = np.zeros(heads + firsts.size, records.NODE)
    nodes["older"] = nodes["newer"] = np.arange(nodes.size)
    own, options = nodes[heads:], np.zeros((nodes.size, informed.shape[1]), records.OPTION)
    own["first"], own["stop"], own["block"] = firsts, firsts + counts, roots["block"][firsts]
    own["peak"], own["summit"] = entries["chance"][firsts], entries["place"][firsts]
    states = blocks.states[blocks.first[roots["block"]] + roots["place"]]
    options["upper"][heads:] = np.add.reduceat(
        entries["chance"][:, None] * informed[states], firsts
    )
    own["upper"] = options["upper"][heads:].max(axis=1)
    return starts, nodes, entries, options.ravel()


def with_room(search: Search) -> Search:
    """The search, with any pool that has no room for one more step doubled."""
    largest, seen, n_actions = search.dense.size, search.slots.size, search.informed.shape[1]
    used, most = search.tally
    for pool, need in zip(_POOLS, (1, largest, n_actions * seen, 1, largest, seen), strict=True):
        if used[pool] + need >= len(getattr(search, pool)):
            size = 1024 + 2 * int(used[pool] + need)
            grown: dict[str, Any] = {pool: _longer(getattr(search, pool), size)}
            if pool == "nodes":
                grown["options"] = _longer(search.options, size * n_actions)
            if pool == "edges":
                grown["bases"] = _longer(search.bases, size)
            search = search._replace(**grown)
        most[pool] = len(getattr(search, pool)) - need
    return search


def _longer(array: Array, length: int) -> Array:
    try:  # Half is left for the solution, and for everyone else.
        require_memory(2 * length * array[:1].nbytes, "The search")
    except ValueError as error:
        raise MemoryError(str(error)) from None
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
