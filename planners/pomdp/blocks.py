"""Blocks: sets of states, one of which holds all of any belief that can be reached.

A rover that knows where it is has one block for each place. Vectors and beliefs are kept by
block, so work and memory grow with what is hidden and not with the whole state.
"""

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, signed
from mdp.models.pomdp import POMDP

SIGHT = np.dtype(
    [("chance", "f8"), ("observation", "i4"), ("block", "i4"), ("place", "i4")], align=True
)

# Smaller blocks share less with each other, so a part is split only where that saves much.
_SPLIT_ABOVE, _SPLIT_SHARE = 256, 8
_PASSES = 200


class Blocks(NamedTuple):
    """Block b has the states `states[first[b]:first[b + 1]]`, and a state's place is its rank.

    Attributes:
        rows, sights: What can be seen in state s after action a is `sights[rows[r]:rows[r + 1]]`
            for r = `a * stride + s`. Each has the block of the belief that follows.
        starts: The same for each state that can be first, with its chance of being so.
    """

    first: Array
    states: Array
    rows: Array
    sights: Array
    stride: int
    starts: Array


def blocks_of(pomdp: POMDP, *, coarse: bool) -> Blocks:
    """The blocks of `pomdp`. If `coarse`, only their available actions keep states apart."""
    model, matrices, n = pomdp.model, pomdp._matrices, pomdp.n_states
    counts = np.concatenate([np.diff(matrix.indptr) for matrix in matrices])
    rows, stride = np.r_[0, counts.cumsum()], n * (len(matrices) > 1)
    begins = np.flatnonzero(model.start * ~model.terminal)
    shown = np.concatenate([matrix.indices for matrix in matrices]).astype(np.int64)
    firsts = pomdp._initial_observations[begins]

    # A first state counts as a copy, n + s, lest a vague start join parts that then stay apart.
    parts = np.full(2 * n, -1)
    parts[n + begins] = n + begins[np.unique(firsts, return_index=True)[1]][_ranks(firsts)]
    stored, room = model.outcomes, tuple(np.zeros((8, 2 * n + pomdp.n_observations), np.int64))
    patience = _PASSES * (len(stored) + model.n_actions * int(counts.sum()) // len(matrices))
    if coarse or not _join(
        parts, stored.indptr, stored.successors, rows, shown, stride, room, patience
    ):
        parts[:n] = np.where(model.terminal, -1, _ranks(model.available))
    lowest, highest = np.full(2 * n, 2 * n), np.full(2 * n, -1)
    np.minimum.at(lowest, parts[n + begins], parts[begins])
    np.maximum.at(highest, parts[n + begins], parts[begins])
    inside = begins[((lowest == highest) & (lowest >= 0))[parts[n + begins]]]
    parts[n + inside] = -1

    # An entry is a state with something that it shows. After it, belief is within its part.
    items = np.r_[
        np.repeat(np.arange(counts.size) % n, counts), begins + n * (parts[n + begins] >= 0)
    ]
    matrix = np.r_[
        np.repeat(np.arange(counts.size) // n, counts), np.full(begins.size, len(matrices))
    ]
    sights = np.zeros(items.size, SIGHT)
    sights["chance"] = np.concatenate([*(each.data for each in matrices), model.start[begins]])
    sights["observation"] = np.r_[shown, firsts]
    views = matrix * (pomdp.n_observations + 1) + sights["observation"]
    members = _fill(sights, items, views, parts)
    first = np.r_[0, np.cumsum([len(each) for each in members])]
    return Blocks(
        first, np.concatenate(members) % n, rows, sights[: shown.size], stride, sights[shown.size :]
    )


def _ranks(keys: Array) -> Array:
    """A number from 0 for each distinct entry, or row."""
    return np.unique(keys, axis=0 if keys.ndim > 1 else None, return_inverse=True)[1].ravel()


def _groups(numbers: Array, among: Array) -> list[Array]:
    """`among`, split by their `numbers`."""
    order = among[np.argsort(numbers[among], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if among.size else []


def _fill(sights: Array, items: Array, views: Array, parts: Array) -> list[Array]:
    """Give each sight its block and place, and return the blocks' members.

    The block is the whole part, or those of a large part's states that can show the same.
    """
    own = parts[items]
    groups = _ranks(views * (parts.size + 1) + own)
    sizes = np.bincount(parts + 1)[own + 1]
    split = (
        (own >= 0) & (sizes > _SPLIT_ABOVE) & (np.bincount(groups)[groups] * _SPLIT_SHARE <= sizes)
    )
    members = _groups(parts, np.flatnonzero(np.isin(parts, own[(own >= 0) & ~split])))
    block, place = np.full(parts.size, -1), np.zeros(parts.size, np.int64)
    for number, each in enumerate(members):
        block[each], place[each] = number, np.arange(each.size)
    sights["block"], sights["place"] = block[items], place[items]
    known: dict[bytes, int] = {}
    for entries in _groups(groups, np.flatnonzero(split)):
        number = known.setdefault(items[entries].tobytes(), len(members))
        if number == len(members):
            members.append(items[entries])
        sights["block"][entries], sights["place"][entries] = number, np.arange(entries.size)
    return members


@lean_kernel
def _join(
    parts: Array,
    indptr: Array,
    successors: Array,
    rows: Array,
    shown: Array,
    stride: int,
    room: tuple[Array, ...],
    patience: int,
) -> bool:
    """Join states that one action and observation can lead to from one part, until none is left.

    A part is named by one of its members, which form a ring. Returns False if it takes too long.
    """
    n, (ring, queue, sizes, waits, met, seen, witness, members) = parts.size // 2, room
    n_actions, head, tail, turn = (indptr.size - 1) // n, 0, 0, 0
    for item in range(2 * n):
        ring[item], sizes[item] = item, 1
    for item in range(n, 2 * n):
        part = parts[item]
        if part == item:
            queue[tail], waits[item], tail = item, 1, tail + 1
        elif part >= 0:
            ring[item], ring[part], sizes[part] = ring[part], item, sizes[part] + 1
    while head < tail and patience > 0:
        item, head = queue[head % queue.size], head + 1
        waits[item] = 0
        count = sizes[item] * (parts[item] == item)
        for member in range(count):
            members[member], item = item % n, ring[item]
        for action in range(n_actions):
            turn += 1
            met[n] = turn
            for member in range(count):
                pair = members[member] * n_actions + action
                for outcome in range(indptr[pair], indptr[pair + 1]):
                    state, patience = signed(successors[outcome]), patience - 1
                    if met[state] == turn:
                        continue
                    met[state], changed, row = turn, parts[state] < 0, action * stride + state
                    if changed:
                        parts[state] = state
                    patience -= rows[row + 1] - rows[row]
                    for sight in range(rows[row], rows[row + 1]):
                        if seen[shown[sight]] != turn:
                            seen[shown[sight]], witness[shown[sight]] = turn, state
                        large, small = parts[state], parts[witness[shown[sight]]]
                        if sizes[small] > sizes[large]:
                            large, small = small, large
                        if large != small:
                            for _ in range(sizes[small]):
                                parts[small], small = large, ring[small]
                            ring[large], ring[small] = ring[small], ring[large]
                            sizes[large], changed = sizes[large] + sizes[small], True
                    part = parts[state]
                    if changed and not waits[part]:
                        queue[tail % queue.size], waits[part], tail = part, 1, tail + 1
    return head == tail
