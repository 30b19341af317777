"""The lower bound: alpha vectors, each the value of a plan in every state of its block.

A vector is never above its action's reward plus the discounted vectors that it links to, and a
vector only ever rises. So following the links, as a finite controller, earns at least the vector.
"""

import numpy as np

from mdp.kernels import inner_kernel, signed, unsigned
from mdp.outcomes import Array
from planners.hidden.search import Search, part, shelve, stale_before, unshelve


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
    """Give a node the plan that takes `action`, and then follows the best vector of each edge.

    alpha(s) = r(s, a) + discount sum_s' P(s' | s, a) sum_o O(o | a, s') alpha_o(s'), rounded down.
    """
    node, tally, (n_states, n_actions) = s.nodes[number], s.tally[0], s.informed.shape
    states, size = (
        s.block_first[node.block],
        s.block_first[node.block + 1] - s.block_first[node.block],
    )
    links, reached, work, old = tally.links, 0, 0, s.vectors[node.vector]
    option = s.options[number * n_actions + action]
    for edge in range(option.edges, option.edges + option.n_edges):
        s.slots[s.edges[edge].observation] = s.edges[edge].vector
        s.links[links].observation, s.links[links].vector = (
            s.edges[edge].observation,
            s.edges[edge].vector,
        )
        links += 1
    beats_old, total = old.n_links >= 0, 0.0
    for place in range(size):
        pair = s.block_states[states + place] * n_actions + action
        value = s.rewards[pair] - s.rounding * abs(s.rewards[pair])
        for outcome in range(s.indptr[pair], s.indptr[pair + 1]):
            state = signed(s.successors[outcome])
            if state == n_states:
                continue
            if s.ahead[state] == 0:
                later, row = -1e-300, action * s.stride + state
                for at in range(s.rows[row], s.rows[row + 1]):
                    sight = s.sights[at]
                    if s.slots[sight.observation] < 0:  # The node's own belief rules it out.
                        s.slots[sight.observation] = s.blocks[sight.block].fallback
                        s.links[links].vector = s.blocks[sight.block].fallback
                        s.links[links].observation, links = sight.observation, links + 1
                    term = s.values[s.vectors[s.slots[sight.observation]].first + sight.place]
                    later += sight.chance * (term - s.rounding * abs(term))
                s.ahead[state], s.touched[reached], reached = later or -1e-300, state, reached + 1
                work += s.rows[row + 1] - s.rows[row]
            value += s.discount * s.probabilities[outcome] * s.ahead[state]
        work += 2 + signed(s.indptr[pair + 1] - s.indptr[pair])
        s.values[tally.values + place], total = value, total + value
        s.floors[states + place] = max(s.floors[states + place], value)
        beats_old &= value >= s.values[old.first + place]
    for index in range(reached):
        s.ahead[s.touched[index]] = 0.0
    for link in range(tally.links, links):
        s.slots[s.links[link].observation] = -1

    # A plan that is better everywhere takes the old one's place, in all that link to it too.
    if beats_old:
        for place in range(size):
            s.values[old.first + place] = s.values[tally.values + place]
    else:
        node.vector, old = tally.vectors, s.vectors[tally.vectors]
        old.older = old.newer = node.vector
        old.first, old.block = tally.values, node.block
        tally.vectors, tally.values = tally.vectors + 1, tally.values + size
    if links - tally.links == old.n_links:
        for link in range(old.n_links):
            s.links[old.links + link] = s.links[tally.links + link]
    else:
        old.links, old.n_links, tally.links = tally.links, links - tally.links, links
    old.action = action
    shelve(s.vectors, signed(node.block), signed(node.vector))
    if total > s.blocks[node.block].best_total:
        s.blocks[node.block].best_total, s.blocks[node.block].fallback = total, node.vector
    tally.work += 50 + 4 * work
    tally.changes += 1
