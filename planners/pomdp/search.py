"""What the search holds: plain arrays of records, which kernels fill and Python enlarges."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel_with

F = TypeVar("F", bound=Callable[..., Any])

SHORTLIST, REMEMBERED = 16, 12
"""How many new nodes are tried in a mixture, and how many of its own an edge keeps."""


def part(function: F) -> F:
    """A kernel that only other kernels call, whose sums may be taken in any order."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "fastmath": {"contract", "reassoc"}}
    return kernel_with(**options)(function)


def _record(reals: str, longs: str = "", wholes: str = "") -> np.dtype[Any]:
    kinds = zip((reals, longs, wholes), ("f8", "i8", "i4"), strict=True)
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


_SHELVED = "older newer stamp used"

ENTRY = _record("chance", "", "place")
"""One state of a belief."""
NODE = _record(
    "upper lower gain peak", "first stop key", f"{_SHELVED} block summit vector seen mark"
)
"""A belief: its entries, the largest of which is `peak` at place `summit`, and its bounds."""
OPTION = _record("upper lower", "edges turn n_edges")
"""An action at a node: bounds on its Q value, and its first edge, or 0 until it is looked at."""
EDGE = _record("upper lower", "", "observation child vector points_seen vectors_seen")
"""An observation after an option. Its bounds are multiplied by its chance."""
VECTOR = _record("", "first links", f"{_SHELVED} block action n_links")
"""A plan: its values in its block, its first action, and the plan that follows each observation."""
LINK = _record("", "", "observation vector")
BRANCH = _record("chance", "first stop", "observation block")
"""An observation after the action being looked at, with its entries in `joint`."""
CANDIDATE = _record("score weight", "", "node")
BLOCK = _record("best_total", "", "fallback")
"""The vector with the best total, which serves where nothing is known of the belief."""
ROOT = _record("weight", "", "node")
TALLY = _record(
    "threshold margin lower upper",
    "nodes entries edges vectors values links work turn mark depth rising root changes "
    "trials stalled following followed drawn random",
)
"""The trial under way, and how much of each pool is used. A second holds how much may be."""


class Search(NamedTuple):
    """The model, the two bounds, the trial under way, and room to work in.

    Attributes:
        rounding: A bound on the relative error of the sums in one backup.
        informed: The (S, A) fast informed bound.
        corners, floors: The upper bound of each state if it were known, and the best that a vector
            gives at each place of each block.
        bases: The nodes of each edge's latest mixture.
        table: Nodes by a hash of their beliefs.
        ahead, slots, dense: By state, observation and place; clear between uses.
    """

    indptr: Array
    successors: Array
    probabilities: Array
    rewards: Array
    rows: Array
    sights: Array
    stride: int
    block_first: Array
    block_states: Array
    discount: float
    rounding: float
    informed: Array
    corners: Array
    floors: Array
    blocks: Array
    nodes: Array
    entries: Array
    options: Array
    edges: Array
    bases: Array
    vectors: Array
    values: Array
    links: Array
    table: Array
    roots: Array
    path: Array
    tally: Array
    ahead: Array
    touched: Array
    slots: Array
    branches: Array
    joint: Array
    dense: Array
    ranks: Array
    candidates: Array
    tableau: Array
    labels: Array


@inner_kernel
def shelve(items: Array, block: int, number: int) -> None:
    """Put a node or a vector first on its block's shelf, a ring whose head is item `block`.

    Stamps fall along the shelf, so a scan can stop at what it has seen before.
    """
    unshelve(items, number)
    head, item = items[block], items[number]
    item.older, item.newer = head.older, block
    items[head.older].newer = number
    head.older, head.stamp = number, head.stamp + 1
    item.stamp, item.used = head.stamp, head.used


@inner_kernel
def stale_before(items: Array, block: int) -> float:
    """Count a scan of a shelf. Whatever was last of use before the count returned is not needed."""
    items[block].used += 1
    return min(0.9 * items[block].used, items[block].used - 500.0)


@inner_kernel
def unshelve(items: Array, number: int) -> None:
    """Leave an item out of scans. Whatever refers to it still can."""
    item = items[number]
    items[item.older].newer, items[item.newer].older = item.newer, item.older
    item.older = item.newer = number
