"""Blocks: sets of states such that every reachable belief has its support within one.

This finds mixed observability (Ong, Png, Hsu and Lee 2010) in a flat model. A rover that always
knows its location has one block for each location. Beliefs and alpha vectors are stored on one
block, so time and memory grow with the hidden part of the state, not with the whole of it.

States belong to one component if the same action and observation can lead to both of them from a
single component. Usually a block is a component. A large one is split into the sets of states that
can emit each observation, and those blocks may overlap.
"""

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, signed
from mdp.models.pomdp import POMDP

OBSERVATION_ENTRY = np.dtype(
    [("probability", "f8"), ("observation", "i4"), ("block", "i4"), ("position", "i4")], align=True
)

# Alpha vectors and points are shared only within a block. So a component is split by observation
# only if it has more than 256 states, and the piece is at most an eighth of it.
_SPLIT_ABOVE, _SPLIT_RATIO = 256, 8
# After work equal to this many passes over the model, fall back to coarse blocks.
_MAX_PASSES = 200


class Blocks(NamedTuple):
    """Block b has the states `states[first[b]:first[b + 1]]`, in order of their positions.

    Attributes:
        observation_entries: The nonzero O(o | a, s'), each with the block of the belief that
            follows o, and the position of s' in that block.
        observation_indptr: CSR offsets into those, with row `a * action_stride + s'`.
        action_stride: The number of states, or 0 if observations do not depend on the action.
        starts: An entry for each start state, with its probability and first observation.
    """

    first: Array
    states: Array
    observation_indptr: Array
    observation_entries: Array
    action_stride: int
    starts: Array


def find_blocks(pomdp: POMDP, *, coarse: bool) -> Blocks:
    """The blocks of `pomdp`. If `coarse`, states with the same available actions share one."""
    model, matrices, n = pomdp.model, pomdp._matrices, pomdp.n_states
    counts = np.concatenate([np.diff(matrix.indptr) for matrix in matrices])
    observation_indptr, action_stride = np.r_[0, counts.cumsum()], n * (len(matrices) > 1)
    start_states = np.flatnonzero(model.start * ~model.terminal)
    observations = np.concatenate([matrix.indices for matrix in matrices]).astype(np.int64)
    first_observations = pomdp._initial_observations[start_states]

    # Start state s is represented by a copy, item n + s. Otherwise a diffuse start belief would
    # merge components that no later belief mixes.
    components = np.full(2 * n, -1)
    representatives = start_states[np.unique(first_observations, return_index=True)[1]]
    components[n + start_states] = n + representatives[_ranks(first_observations)]
    outcomes, scratch = model.outcomes, tuple(np.zeros((8, 2 * n + pomdp.n_observations), np.int64))
    budget = _MAX_PASSES * (len(outcomes) + model.n_actions * int(counts.sum()) // len(matrices))
    if coarse or not _merge_components(
        components,
        outcomes.indptr,
        outcomes.successors,
        observation_indptr,
        observations,
        action_stride,
        scratch,
        budget,
    ):
        components[:n] = np.where(model.terminal, -1, _ranks(model.available))
    # A start belief that lies within one component needs no copies.
    lowest, highest = np.full(2 * n, 2 * n), np.full(2 * n, -1)
    np.minimum.at(lowest, components[n + start_states], components[start_states])
    np.maximum.at(highest, components[n + start_states], components[start_states])
    contained = start_states[((lowest == highest) & (lowest >= 0))[components[n + start_states]]]
    components[n + contained] = -1

    # The state, or start copy, of each observation entry. The belief that follows the observation
    # lies within that item's component.
    items = np.r_[
        np.repeat(np.arange(counts.size) % n, counts),
        start_states + n * (components[n + start_states] >= 0),
    ]
    matrix = np.r_[
        np.repeat(np.arange(counts.size) // n, counts), np.full(start_states.size, len(matrices))
    ]
    observation_entries = np.zeros(items.size, OBSERVATION_ENTRY)
    observation_entries["probability"] = np.concatenate(
        [*(each.data for each in matrices), model.start[start_states]]
    )
    observation_entries["observation"] = np.r_[observations, first_observations]
    action_observations = matrix * (pomdp.n_observations + 1) + observation_entries["observation"]
    members = _assign_blocks(observation_entries, items, action_observations, components)
    first = np.r_[0, np.cumsum([len(each) for each in members])]
    return Blocks(
        first,
        np.concatenate(members) % n,
        observation_indptr,
        observation_entries[: observations.size],
        action_stride,
        observation_entries[observations.size :],
    )


def _ranks(keys: Array) -> Array:
    """The index of each element, or row, among the sorted distinct ones."""
    return np.unique(keys, axis=0 if keys.ndim > 1 else None, return_inverse=True)[1].ravel()


def _split_by(keys: Array, indices: Array) -> list[Array]:
    """`indices`, split into groups with equal `keys`."""
    order = indices[np.argsort(keys[indices], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if indices.size else []


def _assign_blocks(
    observation_entries: Array, items: Array, action_observations: Array, components: Array
) -> list[Array]:
    """Set each observation entry's block and position, and return each block's members."""
    item_components = components[items]
    groups = _ranks(action_observations * (components.size + 1) + item_components)
    sizes = np.bincount(components + 1)[item_components + 1]
    split = (
        (item_components >= 0)
        & (sizes > _SPLIT_ABOVE)
        & (np.bincount(groups)[groups] * _SPLIT_RATIO <= sizes)
    )
    members = _split_by(
        components,
        np.flatnonzero(np.isin(components, item_components[(item_components >= 0) & ~split])),
    )
    block, position = np.full(components.size, -1), np.zeros(components.size, np.int64)
    for number, each in enumerate(members):
        block[each] = number
        position[each] = np.arange(each.size)
    observation_entries["block"] = block[items]
    observation_entries["position"] = position[items]
    known: dict[bytes, int] = {}
    for entries in _split_by(groups, np.flatnonzero(split)):
        number = known.setdefault(items[entries].tobytes(), len(members))
        if number == len(members):
            members.append(items[entries])
        observation_entries["block"][entries] = number
        observation_entries["position"][entries] = np.arange(entries.size)
    return members


@lean_kernel
def _merge_components(
    components: Array,
    indptr: Array,
    successors: Array,
    observation_indptr: Array,
    observations: Array,
    action_stride: int,
    scratch: tuple[Array, ...],
    budget: int,
) -> bool:
    """Repeatedly merge states that one action and observation can reach from one component.

    This is union-find with union by size, and a worklist of the components that have changed. A
    component is named by one member, and `ring` links its members in a cycle. `witness[o]` is the
    first state found to emit o for the current component and action. Returns False if the budget of
    work runs out.
    """
    n = components.size // 2
    ring, queue, sizes, queued, state_visit, observation_visit, witness, members = scratch
    n_actions, head, tail, visit = (indptr.size - 1) // n, 0, 0, 0
    for item in range(2 * n):
        ring[item] = item
        sizes[item] = 1
    for item in range(n, 2 * n):
        component = components[item]
        if component == item:
            queue[tail] = item
            queued[item] = 1
            tail += 1
        elif component >= 0:
            ring[item] = ring[component]
            ring[component] = item
            sizes[component] = sizes[component] + 1
    while head < tail and budget > 0:
        item, head = queue[head % queue.size], head + 1
        queued[item] = 0
        count = sizes[item] * (components[item] == item)
        for member in range(count):
            members[member] = item % n
            item = ring[item]
        for action in range(n_actions):
            visit += 1
            state_visit[n] = visit
            for member in range(count):
                pair = members[member] * n_actions + action
                for outcome in range(indptr[pair], indptr[pair + 1]):
                    state, budget = signed(successors[outcome]), budget - 1
                    if state_visit[state] == visit:
                        continue
                    state_visit[state] = visit
                    changed = components[state] < 0
                    row = action * action_stride + state
                    if changed:
                        components[state] = state
                    budget -= observation_indptr[row + 1] - observation_indptr[row]
                    for k in range(observation_indptr[row], observation_indptr[row + 1]):
                        observation = observations[k]
                        if observation_visit[observation] != visit:
                            observation_visit[observation] = visit
                            witness[observation] = state
                        large = components[state]
                        small = components[witness[observation]]
                        if sizes[small] > sizes[large]:
                            large, small = small, large
                        if large != small:
                            for _ in range(sizes[small]):
                                components[small] = large
                                small = ring[small]
                            ring[large], ring[small] = ring[small], ring[large]
                            sizes[large] = sizes[large] + sizes[small]
                            changed = True
                    component = components[state]
                    if changed and not queued[component]:
                        queue[tail % queue.size] = component
                        queued[component] = 1
                        tail += 1
    return head == tail
