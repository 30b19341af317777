"""What is kept of a search: its policy as a controller, and its bounds at any belief."""

from dataclasses import dataclass

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp.linalg.sparse_chain import reachable_from
from mdp.models.labels import Labels
from mdp.models.pomdp import POMDP
from mdp.models.sensors import Sparse
from mdp.policies.controller import Controller
from planners.pomdp.search import Search

_MOST_COMPARISONS, _MOST_POINTS = 10**7, 200


def plans_in_use(search: Search) -> Array:
    """The vectors, other than blind plans', that can follow the roots' own."""
    vectors = search.vectors[: search.tally["vectors"][0]]
    kept = _reached(len(vectors), _moves(search), search.nodes["vector"][search.roots["node"]])
    return kept[vectors["n_links"][kept] >= 0]


def controller_of(pomdp: POMDP, search: Search, firsts: Array) -> Controller:
    """The plans that can follow the roots' own, when episodes begin with observations `firsts`."""
    vectors, n_blocks = search.vectors[: search.tally["vectors"][0]], len(search.blocks)
    n, heirs, moves = len(vectors), _heirs(search, vectors), _moves(search)
    # Blind plans for one action are the same plan in every block: it never leaves its node.
    blind = vectors["n_links"][heirs] < 0
    heirs[blind] -= heirs[blind] % n_blocks
    actions = np.where(vectors["n_links"] < 0, np.arange(n) // n_blocks - 1, vectors["action"])
    moves[:, 2] = heirs[moves[:, 2]]
    roots = heirs[search.nodes["vector"][search.roots["node"][: firsts.size]]]
    kept = _reached(n, moves, roots)[::-1]
    kept = kept[np.argsort(~np.isin(kept, roots), kind="stable")]
    numbers, starts = np.full(n, -1), np.full(pomdp.n_observations + 1, -1)
    numbers[kept] = np.arange(kept.size)
    starts[firsts], moves = numbers[roots], moves[numbers[moves[:, 0]] >= 0]
    moves[:, ::2], names = numbers[moves[:, ::2]], Labels(range(kept.size), "node")
    return Controller._of(pomdp, names, actions[kept], moves, starts, falls_back=True)


def _moves(search: Search) -> Array:
    """A row for each link: its vector, its observation, and the vector that follows."""
    vectors = search.vectors[: search.tally["vectors"][0]]
    counts = vectors["n_links"].clip(min=0)
    links = search.links[concatenate_ranges(vectors["links"], counts)]
    return np.c_[np.repeat(np.arange(counts.size), counts), links["observation"], links["vector"]]


def _reached(n: int, moves: Array, roots: Array) -> Array:
    import scipy.sparse as sp

    firsts = moves[:, 0].searchsorted(np.arange(n + 1))
    graph = sp.csr_array((np.ones(len(moves)), moves[:, 2], firsts), shape=(n, n))
    return np.flatnonzero(reachable_from(graph, np.isin(np.arange(n), roots)))


def _heirs(search: Search, vectors: Array) -> Array:
    """For each vector, the best of those that are nowhere worse, if there are few to compare."""
    heirs, sizes = np.arange(len(vectors)), np.diff(search.block_first)
    blocks = vectors["block"][sizes.size :]
    if (np.bincount(blocks) ** 2.0 * sizes + 1e4).sum() > _MOST_COMPARISONS:
        return heirs
    for block, size in enumerate(sizes):
        own = sizes.size + np.flatnonzero(blocks == block)
        values = search.values[vectors["first"][own, None] + np.arange(size)]
        beaten_by = (values[:, None] <= values).all(axis=2)
        heirs[own] = own[np.where(beaten_by, values.sum(axis=1), -np.inf).argmax(axis=1)]
    return heirs


@dataclass(frozen=True, eq=False)
class Envelope:
    """The two bounds as functions of the belief.

    Attributes:
        vectors, covers, actions: Each plan's values by state, a 1 where it has one, and its action.
        points, uppers: Beliefs by state, and their upper bounds.
    """

    vectors: Sparse
    covers: Sparse
    actions: Array
    points: Sparse
    uppers: Array
    informed: Array
    corners: Array
    rounding: float

    def lower(self, belief: Array) -> tuple[float, int]:
        """The value of the best plan, and its action."""
        fits = self.covers @ (belief > 0) == np.count_nonzero(belief)
        values = self.vectors @ belief - self.rounding * (abs(self.vectors) @ belief)
        best = np.where(fits, values, -np.inf).argmax()
        return float(values[best]), int(self.actions[best])

    def upper(self, belief: Array) -> float:
        """The best of the fast informed bound and of a mixture of points, as in `upper.py`."""
        from scipy.optimize import linprog

        held, saved = np.flatnonzero(belief), 0.0
        gains = self.points @ self.corners - self.uppers
        useful = np.flatnonzero((self.points @ (belief == 0) == 0) & (gains > 0))
        if useful.size:
            loads = self.points[useful][:, held].toarray() / belief[held]
            gains = gains[useful] / loads.max(axis=1)
            loads = loads / loads.max(axis=1, keepdims=True)
            best = np.argsort(-gains)[:_MOST_POINTS]
            shares = linprog(-gains[best] / gains.max(), loads[best].T, np.ones(held.size)).x
            if shares is not None:
                shares = shares.clip(min=0)
                saved = shares @ gains[best] / max(1.0, (shares @ loads[best]).max())
        value = min(belief @ self.corners - saved, (belief[held] @ self.informed[held]).max())
        return float(value + self.rounding * (4 * belief @ abs(self.corners) + 2 * abs(value)))


def envelope_of(search: Search, blind: Array) -> Envelope:
    """From the vectors and nodes that are still of use, and the (A, S) values of blind plans."""
    import scipy.sparse as sp

    def in_use(items: Array, also: Array) -> Array:
        numbers = np.arange(len(items))
        chosen = (items["older"] != numbers) | np.isin(numbers, also)
        return items[chosen & (numbers >= len(search.blocks))]

    def by_state(numbers: Array, blocks: Array, places: Array, counts: Array) -> Sparse:
        states = search.block_states[np.repeat(search.block_first[blocks], counts) + places]
        return sp.csr_array(
            (numbers, states, np.r_[0, counts.cumsum()]), (counts.size, blind.shape[1])
        )

    used, roots = search.tally[0], search.roots["node"]
    vectors = in_use(search.vectors[: used["vectors"]], search.nodes["vector"][roots])
    sizes = np.diff(search.block_first)[vectors["block"]]
    values, places = (
        search.values[concatenate_ranges(vectors["first"], sizes)],
        concatenate_ranges(0 * sizes, sizes),
    )
    everywhere = sp.csr_array(np.ones(blind.shape))
    covers = sp.vstack(
        [by_state(np.ones(values.size), vectors["block"], places, sizes), everywhere], "csr"
    )
    planned = covers.copy()
    planned.data = np.r_[values, blind.ravel()]
    nodes = in_use(search.nodes[: used["nodes"]], roots)
    counts = nodes["stop"] - nodes["first"]
    entries = search.entries[concatenate_ranges(nodes["first"], counts)]
    points = by_state(entries["chance"].copy(), nodes["block"], entries["place"], counts)
    actions = np.r_[vectors["action"], np.arange(len(blind))]
    bounds = nodes["upper"].copy(), search.informed, search.corners, search.rounding
    return Envelope(planned, covers, actions, points, *bounds)
