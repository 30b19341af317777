"""The data structures of the search: arrays of records, which kernels fill and Python enlarges.

Records refer to each other by index. The belief graph is node -> action node -> edge -> node, and
the policy graph is alpha vector -> link -> alpha vector. A block is a set of states that contains a
belief's support (see `blocks`), and a point is a node used to interpolate the upper bound.

Evaluating a bound means scanning the block's alpha vectors or points. To keep scans short, each
block has an active list of each, ordered by the time of their last change. An item that has not
been the best, or part of the best mixture, in many scans is evicted from its list. Eviction takes
the place of dominance pruning. It frees no memory and invalidates no bound: whatever refers to the
item still can, and it is reactivated if it proves useful again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.checks import require_memory
from mdp._utils.kernels import inner_kernel, kernel_with
from mdp.models.pomdp import POMDP
from planners.pomdp.blocks import Blocks

F = TypeVar("F", bound=Callable[..., Any])

MAX_NEW_CANDIDATES, MAX_EDGE_POINTS = 16, 12
"""How many new points one interpolation tries, and how many an edge keeps for its next."""
_MAX_DEPTH = 2**16
_POOLS = ("nodes", "entries", "edges", "vectors", "values", "links")


def search_kernel(function: F) -> F:
    """A kernel that only other kernels call, and whose sums may be taken in any order.

    Numba compiles a separate copy for each literal argument, so callers pass a flag as an
    expression (`not both`) even where its value is known.
    """
    fastmath = {"contract", "reassoc"}
    return kernel_with(_nrt=False, no_cpython_wrapper=True, fastmath=fastmath)(function)


def _record(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


# The fields of an item on an active list. See `activate` and `start_scan`.
_LISTED = {"older": "i4", "newer": "i4", "stamp": "i4", "last_used": "i4"}

ENTRY = _record(probability="f8", position="i4")
"""One state of a sparse belief, identified by its position in the belief's block."""

NODE = _record(
    upper="f8",
    lower="f8",
    improvement="f8",  # How far `upper` lies below the interpolation of `corner_upper`.
    max_probability="f8",
    first="i8",  # The belief is `entries[first:stop]`.
    stop="i8",
    key="i8",  # The belief's hash.
    **_LISTED,
    block="i4",
    argmax="i4",  # The position of the most probable state.
    vector="i4",  # The best alpha vector here, among those with stamps up to `vectors_seen`.
    vectors_seen="i4",
    mark="i4",  # Equals `status.mark` if the node is a candidate in the current interpolation.
)
"""A belief and the bounds on its value. It is also a point of the upper bound."""

ACTION_NODE = _record(
    upper="f8",
    lower="f8",
    first_edge="i8",  # 0 until the action is expanded.
    visit="i8",  # `status.visit` when the bounds were last updated.
    n_edges="i8",
)
"""Bounds on Q(b, a). That of node n and action a is `action_nodes[n * n_actions + a]`."""

EDGE = _record(
    upper="f8",
    lower="f8",
    observation="i4",
    child="i4",  # The next belief's node, or 0 if it has none.
    vector="i4",  # The best alpha vector at the next belief.
    points_seen="i4",  # The newest stamps that have been scanned for this edge.
    vectors_seen="i4",
)
"""An observation o after an action node, with bounds on P(o | b, a) V(b')."""

VECTOR = _record(
    first="i8",  # Its value at position i of its block is `values[first + i]`.
    first_link="i8",
    **_LISTED,
    block="i4",
    action="i4",
    n_links="i4",  # -1 for a blind policy, which has no links.
)
"""An alpha vector: the value of taking `action`, and then following a link."""

LINK = _record(observation="i4", vector="i4")
"""The alpha vector to follow after an observation."""

BRANCH = _record(probability="f8", first="i8", stop="i8", observation="i4", block="i4")
"""An observation o of the action being expanded. `joint[first:stop]` holds P(o, s' | b, a)."""

CANDIDATE = _record(score="f8", weight="f8", node="i4")
"""A point that may take part in the current interpolation."""

BLOCK = _record(best_total="f8", fallback="i4")
"""A block's alpha vector with the largest sum, the default where no belief is given."""

ROOT = _record(weight="f8", node="i4")
"""A start belief and its probability. There is one for each first observation."""

STATUS = _record(
    threshold="f8",  # The trial stops descending at a node whose gap is below this.
    margin="f8",  # The least increase in a lower bound that justifies a backup.
    lower="f8",  # The bounds at the start, as of the last round over the roots.
    upper="f8",
    **dict.fromkeys(_POOLS, "i8"),  # How much of each pool is in use.
    work="i8",  # A deterministic measure of time. One unit is roughly a nanosecond.
    visit="i8",  # Counts visits to nodes.
    mark="i8",  # Counts interpolations.
    depth="i8",  # The trial's nodes are `path[:depth]`.
    ascending="i8",  # Whether the trial has turned back towards its root.
    root="i8",  # The root of the next trial.
    changes="i8",  # Changes to the bounds in this round.
    trials="i8",
    stalled="i8",  # Consecutive rounds with no change.
    follows_policy="i8",  # Whether this trial follows the lower bound's policy.
    policy_work="i8",  # The work of all such trials.
    randomized="i8",  # Whether this trial samples its observations in proportion to their gaps.
    rng_state="i8",
)
"""The state of the current trial, and the search's counters."""


class SearchState(NamedTuple):
    """The model, both bounds, the current trial and scratch space, as one argument for kernels.

    Attributes:
        indptr, successors, probabilities, rewards: The model's transitions in CSR form, with a row
            for each state-action pair. The successor `n_states` means termination.
        observation_indptr, observation_entries, action_stride, block_first, block_states: See
            `Blocks`.
        effective_horizon: A bound on the expected discounted number of steps.
        rounding: A bound on the relative rounding error of one backup.
        informed_q: (S, A) The fast informed bound.
        corner_upper: (S,) The upper bound at each corner, a belief that is certain of one state.
        corner_lower: The largest value of any alpha vector, aligned with `block_states`.
        blocks, nodes, entries, action_nodes, edges, vectors, links, roots: Arrays of the records
            above. Item b of `nodes` and of `vectors` is the head of block b's active list.
        edge_points: For each edge, the points of its last interpolation, as a warm start.
        values: The entries of all alpha vectors.
        node_table: A hash table from beliefs to nodes.
        path: The nodes of the current trial, from its root.
        status: Two STATUS records: the current one, and one that holds each pool's capacity.
        state_scratch, observation_slots, dense_belief: Scratch arrays by state, observation and
            position. Between uses they hold 0, -1 and 0. `touched` lists the states to reset.
        branches, joint: The output of `compute_successors`.
        tableau_rows, candidates, tableau, basis_labels: Scratch arrays for `tighten_edge`.
    """

    indptr: Array
    successors: Array
    probabilities: Array
    rewards: Array
    observation_indptr: Array
    observation_entries: Array
    action_stride: int
    block_first: Array
    block_states: Array
    discount: float
    effective_horizon: float
    rounding: float
    informed_q: Array
    corner_upper: Array
    corner_lower: Array
    blocks: Array
    nodes: Array
    entries: Array
    action_nodes: Array
    edges: Array
    edge_points: Array
    vectors: Array
    values: Array
    links: Array
    node_table: Array
    roots: Array
    path: Array
    status: Array
    state_scratch: Array
    touched: Array
    observation_slots: Array
    branches: Array
    joint: Array
    dense_belief: Array
    tableau_rows: Array
    candidates: Array
    tableau: Array
    basis_labels: Array


@inner_kernel
def activate(items: Array, block: int, index: int) -> None:
    """Move a node or vector to the front of its block's active list, with a new stamp.

    The list is circular and doubly linked, and its head is `items[block]`. Stamps decrease along
    it, so a scan can stop at the first item that it has seen before.
    """
    evict(items, index)
    head, item = items[block], items[index]
    item.older, item.newer = head.older, block
    items[head.older].newer = index
    head.older, head.stamp = index, head.stamp + 1
    item.stamp, item.last_used = head.stamp, head.last_used


@inner_kernel
def start_scan(items: Array, block: int) -> float:
    """Count a scan of an active list. Items last used before the returned count are stale.

    The head's `last_used` is the number of scans so far.
    """
    items[block].last_used += 1
    # An item is stale if unused for both the last tenth of all scans and the last 500.
    return min(0.9 * items[block].last_used, items[block].last_used - 500.0)


@inner_kernel
def evict(items: Array, index: int) -> None:
    """Remove an item from its active list. An inactive item links to itself."""
    item = items[index]
    items[item.older].newer, items[item.newer].older = item.newer, item.older
    item.older = item.newer = index


def rounding_bound(pomdp: POMDP, blocks: Blocks) -> float:
    """A bound on the relative rounding error of one backup.

    A sum of n terms has a relative error of about n unit roundoffs at most (Higham 2002, chapter
    4). Here n covers a block, a row of transitions, the observations and a mixture of points, and
    the factor 8 covers the products and quotients within each term. `row_error` is the relative
    error of the stored probabilities.
    """
    outcomes = pomdp.model.outcomes
    terms = np.diff(blocks.first).max() + np.diff(outcomes.indptr).max() + pomdp.n_observations
    return float(
        outcomes.row_error + 8 * (terms + MAX_NEW_CANDIDATES + MAX_EDGE_POINTS) * UNIT_ROUNDOFF
    )


def initial_search(
    pomdp: POMDP,
    blocks: Blocks,
    roots: Array,
    informed_q: Array,
    blind: Array,
    rounding: float,
    effective_horizon: float,
) -> SearchState:
    """A search with each blind policy's vector in each block, and a node for each root.

    `roots` holds observation entries. Those with the same observation form one start belief, whose
    weight is the sum of their probabilities.
    """
    outcomes = pomdp.model.outcomes
    n_actions = pomdp.n_actions
    largest = int(np.diff(blocks.first).max())
    values = blind[:, blocks.states]
    vectors, by_block = _blind_vectors(pomdp, blocks, values)
    starts, nodes, entries, action_nodes = _root_nodes(blocks, roots, informed_q)
    nodes["vector"] = by_block["fallback"][nodes["block"]]

    status, width = np.zeros(2, STATUS), min(largest, MAX_EDGE_POINTS)
    columns = MAX_NEW_CANDIDATES + width + 2
    search = SearchState(
        outcomes.indptr,
        outcomes.successors,
        outcomes.probabilities,
        outcomes.rewards,
        blocks.observation_indptr,
        blocks.observation_entries,
        blocks.action_stride,
        blocks.first,
        blocks.states,
        pomdp.discount,
        effective_horizon,
        rounding,
        informed_q,
        corner_upper=informed_q.max(axis=1),
        corner_lower=values.max(axis=0),
        blocks=by_block,
        nodes=nodes,
        entries=entries,
        action_nodes=action_nodes,
        edges=np.zeros(1, EDGE),
        edge_points=np.zeros((1, width), np.int32),
        vectors=vectors,
        values=values.ravel(),
        links=np.zeros(0, LINK),
        node_table=np.zeros(2**20, np.int32),
        roots=starts,
        path=np.zeros(_MAX_DEPTH, np.int32),
        status=status,
        state_scratch=np.zeros(pomdp.n_states),
        touched=np.zeros(pomdp.n_states, np.int64),
        observation_slots=np.full(pomdp.n_observations, -1),
        branches=np.zeros(pomdp.n_observations, BRANCH),
        joint=np.zeros(1 + max(matrix.nnz for matrix in pomdp._matrices), ENTRY),
        dense_belief=np.zeros(largest),
        tableau_rows=np.zeros(largest, np.int64),
        candidates=np.zeros(columns, CANDIDATE),
        tableau=np.zeros((columns, max(largest + 1, n_actions))),
        basis_labels=np.zeros(columns + largest, np.int64),
    )
    for pool in _POOLS:
        status[pool] = len(getattr(search, pool))
    status["root"], status["changes"] = len(starts), 1
    nodes["lower"][starts["node"]] = root_values(search)
    return search


def root_values(search: SearchState) -> Array:
    """The value of each root's alpha vector at that root, rounded down."""
    nodes = search.nodes[search.roots["node"]]
    entries = search.entries[: nodes["stop"][-1]]
    offsets = np.repeat(search.vectors["first"][nodes["vector"]], nodes["stop"] - nodes["first"])
    terms = entries["probability"] * search.values[offsets + entries["position"]]
    return np.add.reduceat(terms - search.rounding * np.abs(terms), nodes["first"])


def _blind_vectors(pomdp: POMDP, blocks: Blocks, values: Array) -> tuple[Array, Array]:
    """The list heads followed by each action's vector in each block; and the BLOCK records."""
    offsets, actions = blocks.first[:-1], np.arange(pomdp.n_actions)[:, None]
    vectors = np.zeros((1 + actions.size, offsets.size), VECTOR)
    indices = np.arange(vectors.size).reshape(vectors.shape)
    vectors["older"], vectors["newer"] = np.roll(indices, 1, axis=0), np.roll(indices, -1, axis=0)
    vectors["block"], vectors["n_links"], vectors["stamp"] = indices[0], -1, 1
    available = pomdp.model.available[blocks.states[offsets]].T
    vectors["action"][1:] = np.where(available, actions, available.argmax(axis=0))
    vectors["first"][1:] = actions * blocks.first[-1] + offsets
    totals, best = np.add.reduceat(values, offsets, axis=1), np.zeros(offsets.size, BLOCK)
    best["best_total"] = totals.max(axis=0)
    best["fallback"] = indices[1 + totals.argmax(axis=0), indices[0]]
    return vectors.ravel(), best


def _root_nodes(blocks: Blocks, roots: Array, informed_q: Array) -> tuple[Array, ...]:
    """The ROOT records, the nodes (list heads first), their entries and their action nodes."""
    roots = roots[np.lexsort((-roots["probability"], roots["observation"]))]
    _, offsets, counts = np.unique(roots["observation"], return_index=True, return_counts=True)
    n_heads, starts = blocks.first.size - 1, np.zeros(offsets.size, ROOT)
    starts["weight"] = np.add.reduceat(roots["probability"], offsets)
    starts["node"] = n_heads + np.arange(offsets.size)
    entries = np.zeros(roots.size, ENTRY)
    entries["position"] = roots["position"]
    entries["probability"] = roots["probability"] / np.repeat(starts["weight"], counts)
    nodes = np.zeros(n_heads + offsets.size, NODE)
    nodes["older"] = nodes["newer"] = np.arange(nodes.size)
    root_nodes = nodes[n_heads:]
    action_nodes = np.zeros((nodes.size, informed_q.shape[1]), ACTION_NODE)
    root_nodes["first"] = offsets
    root_nodes["stop"] = offsets + counts
    root_nodes["block"] = roots["block"][offsets]
    root_nodes["max_probability"] = entries["probability"][offsets]
    root_nodes["argmax"] = entries["position"][offsets]
    states = blocks.states[blocks.first[roots["block"]] + roots["position"]]
    action_nodes["upper"][n_heads:] = np.add.reduceat(
        entries["probability"][:, None] * informed_q[states], offsets
    )
    root_nodes["upper"] = action_nodes["upper"][n_heads:].max(axis=1)
    return starts, nodes, entries, action_nodes.ravel()


def grow_pools(search: SearchState) -> SearchState:
    """The search, with every pool doubled that could overflow in one more step."""
    largest_block = search.dense_belief.size
    n_observations = search.observation_slots.size
    n_actions = search.informed_q.shape[1]
    used, capacity = search.status
    for pool, needed in zip(
        _POOLS,
        (1, largest_block, n_actions * n_observations, 1, largest_block, n_observations),
        strict=True,
    ):
        if used[pool] + needed >= len(getattr(search, pool)):
            size = 1024 + 2 * int(used[pool] + needed)
            grown: dict[str, Any] = {pool: _extended(getattr(search, pool), size)}
            if pool == "nodes":
                grown["action_nodes"] = _extended(search.action_nodes, size * n_actions)
            if pool == "edges":
                grown["edge_points"] = _extended(search.edge_points, size)
            search = search._replace(**grown)
        capacity[pool] = len(getattr(search, pool)) - needed
    return search


def _extended(array: Array, length: int) -> Array:
    # Leave half of the memory for the solution and for other programs.
    try:
        require_memory(2 * length * array[:1].nbytes, "The search")
    except ValueError as error:
        raise MemoryError(str(error)) from None
    extended = np.zeros((length, *array.shape[1:]), array.dtype)
    extended[: len(array)] = array
    return extended
