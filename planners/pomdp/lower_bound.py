"""The lower bound: alpha vectors, each the value of a plan in every state of its block.

A vector is never above its action's reward plus the discounted vectors that it links to, and a
vector only ever rises. So following the links, as a finite controller, earns at least the vector.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, lean_kernel, signed, unsigned
from planners.pomdp.search import Search, part, shelve, stale_before, unshelve


@part
def best_vector(
    s: Search, entries: Array, first: int, stop: int, vector: int, seen: int
) -> tuple[int, float]:
    """The best at a belief, of `vector` and those shelved since stamp `seen`; and its value."""
    block = signed(s.vectors[vector].block)
    head, size = s.vectors[block], s.block_first[block + 1] - s.block_first[block]
    crowded = 4 * (stop - first) > size
    for at in range(first, stop if crowded else first):
        s.dense[entries[at].place] = entries[at].chance
    stale = stale_before(s.vectors, block)
    number, older, best, work = vector, signed(head.older), -np.inf, 0
    while True:
        values, value = unsigned(s.vectors[number].first), 0.0
        if crowded:
            for place in range(size):
                value += s.dense[unsigned(place)] * s.values[values + unsigned(place)]
        else:
            for at in range(first, stop):
                entry = entries[unsigned(at)]
                value += entry.chance * s.values[values + unsigned(entry.place)]
        work += 12 + (size // 2 if crowded else 2 * (stop - first))
        if value > best:
            vector, best = number, value
        if s.vectors[number].used < stale and number != vector:
            unshelve(s.vectors, number)
        if older == block or s.vectors[older].stamp <= seen:
            break
        number, older = older, signed(s.vectors[older].older)
    for at in range(first, stop if crowded else first):
        s.dense[entries[at].place] = 0.0
    s.vectors[vector].used = head.used
    if s.vectors[vector].older == vector:
        shelve(s.vectors, block, vector)
    s.tally[0].work += work + 2 * (stop - first)
    return vector, best


@inner_kernel
def recall(s: Search, number: int) -> None:
    """Bring a node's lower bound up to date."""
    node = s.nodes[number]
    node.vector, node.lower = best_vector(
        s, s.entries, node.first, node.stop, signed(node.vector), signed(node.seen)
    )
    node.seen = s.vectors[node.block].stamp


@part
def back_up(s: Search, number: int, action: int) -> None:
    """Give a node the plan that takes `action`, and then follows the best vector of each edge."""
    node, tally = s.nodes[number], s.tally[0]
    option, block = s.options[number * s.informed.shape[1] + action], signed(node.block)
    for index in range(option.n_edges):
        edge, link = s.edges[option.edges + index], s.links[tally.links + index]
        link.observation, link.vector = edge.observation, edge.vector
    n_links = _value_plan(s, block, action, tally.links, option.n_edges)
    plan, size = s.vectors[node.vector], s.block_first[block + 1] - s.block_first[block]
    beats_old, total = plan.n_links >= 0, 0.0
    for place in range(size):
        total += s.values[tally.values + place]
        beats_old &= s.values[tally.values + place] >= s.values[plan.first + place]

    # A plan that is better everywhere takes the old one's place, in all that link to it too.
    if beats_old:
        for place in range(size):
            s.values[plan.first + place] = s.values[tally.values + place]
    else:
        node.vector, plan = tally.vectors, s.vectors[tally.vectors]
        plan.older = node.vector
        plan.newer = node.vector
        plan.first = tally.values
        plan.block = block
        tally.vectors, tally.values = tally.vectors + 1, tally.values + size
    if n_links == plan.n_links:
        for index in range(n_links):
            s.links[plan.links + index] = s.links[tally.links + index]
    else:
        plan.links, plan.n_links, tally.links = tally.links, n_links, tally.links + n_links
    plan.action, tally.changes = action, tally.changes + 1
    shelve(s.vectors, block, signed(node.vector))
    if total > s.blocks[block].best_total:
        s.blocks[block].best_total, s.blocks[block].fallback = total, node.vector


@lean_kernel
def revalue(s: Search, numbers: Array, until: int) -> bool:
    """Raise these vectors to what their links are worth by now, as policy evaluation does.

    Returns whether any rose by enough to matter.
    """
    tally, rose = s.tally[0], False
    for number in numbers:
        plan = s.vectors[number]
        block = signed(plan.block)
        _value_plan(s, block, signed(plan.action), plan.links, signed(plan.n_links))
        for place in range(s.block_first[block + 1] - s.block_first[block]):
            old, new = s.values[plan.first + place], s.values[tally.values + place]
            s.values[plan.first + place], rose = max(old, new), rose or new > old + tally.margin
        if plan.older != number:
            shelve(s.vectors, block, number)
        if tally.work >= until:
            break
    return rose


@part
def _value_plan(s: Search, block: int, action: int, first: int, n_links: int) -> int:
    """Put a plan's values after the last in `values`. Returns how many links it turned out to need.

    alpha(s) = r(s, a) + discount sum_s' P(s' | s, a) sum_o O(o | a, s') alpha_o(s'), rounded down.
    """
    tally, (n_states, n_actions), reached, work = s.tally[0], s.informed.shape, 0, n_links
    for index in range(first, first + n_links):
        s.slots[s.links[index].observation] = s.links[index].vector
    for slot in range(s.block_first[block], s.block_first[block + 1]):
        pair = s.block_states[slot] * n_actions + action
        value = s.rewards[pair] - s.rounding * abs(s.rewards[pair])
        for outcome in range(s.indptr[pair], s.indptr[pair + 1]):
            state = signed(s.successors[outcome])
            if state == n_states:
                continue
            if s.ahead[state] == 0:
                later, row = 0.0, action * s.stride + state
                for at in range(s.rows[row], s.rows[row + 1]):
                    sight = s.sights[at]
                    if s.slots[sight.observation] < 0:  # Its node's own belief rules this out.
                        link, n_links = s.links[first + n_links], n_links + 1
                        link.observation = sight.observation
                        link.vector = s.blocks[sight.block].fallback
                        s.slots[sight.observation] = link.vector
                    term = s.values[s.vectors[s.slots[sight.observation]].first + sight.place]
                    later += sight.chance * (term - s.rounding * abs(term))
                s.ahead[state], s.touched[reached] = later or -1e-300, state  # 0 means not met.
                reached, work = reached + 1, work + s.rows[row + 1] - s.rows[row]
            value += s.discount * s.probabilities[outcome] * s.ahead[state]
        work += 2 + signed(s.indptr[pair + 1] - s.indptr[pair])
        s.values[tally.values + slot - s.block_first[block]] = value
        s.floors[slot] = max(s.floors[slot], value)
    for index in range(reached):
        s.ahead[s.touched[index]] = 0.0
    for index in range(first, first + n_links):
        s.slots[s.links[index].observation] = -1
    tally.work += 50 + 4 * work
    return n_links
