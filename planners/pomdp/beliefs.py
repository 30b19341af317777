"""Bayes' rule on sparse beliefs, and the nodes that hold them."""

import numpy as np

from mdp._utils.kernels import signed, unsigned
from planners.pomdp.search import Search, part

# A state this unlikely is left out: of a successor, where it is lost in the allowance for
# rounding, and of a node, which need only be near the belief that it stands for.
_NOTHING, _NEGLIGIBLE = 1e-150, 1e-12


@part
def branch_out(s: Search, number: int, action: int) -> tuple[int, float]:
    """Fill `branches` with what can be seen after `action` at a node, and `joint` with P(o, s').

    Returns how many branches there are, and the expected reward, rounded up.
    """
    node, (n_states, n_actions) = s.nodes[number], s.informed.shape
    reached, count, reward, work = 0, 0, 0.0, 0
    for entry in range(node.first, node.stop):
        chance = s.entries[entry].chance
        pair = (
            s.block_states[s.block_first[node.block] + s.entries[entry].place] * n_actions + action
        )
        reward += chance * (s.rewards[pair] + s.rounding * abs(s.rewards[pair]))
        work += 2 + signed(s.indptr[pair + 1] - s.indptr[pair])
        for outcome in range(s.indptr[pair], s.indptr[pair + 1]):
            state, moved = s.successors[outcome], chance * s.probabilities[outcome]
            if state < n_states and moved > _NOTHING:
                if s.ahead[state] == 0:
                    s.touched[reached], reached = state, reached + 1
                s.ahead[state] += moved
    for index in range(reached):
        row = action * s.stride + s.touched[index]
        for at in range(s.rows[row], s.rows[row + 1]):
            sight = s.sights[at]
            if s.slots[sight.observation] < 0:
                s.slots[sight.observation], new, count = count, s.branches[count], count + 1
                new.observation = sight.observation
                new.block = sight.block
                new.chance = 0.0
                new.stop = 0
            s.branches[s.slots[sight.observation]].stop += 1
    size = 0
    for index in range(count):
        branch = s.branches[index]
        branch.first, branch.stop, size = size, size, size + branch.stop
    for index in range(reached):
        state = s.touched[index]
        row = action * s.stride + state
        for at in range(s.rows[row], s.rows[row + 1]):
            sight = s.sights[at]
            branch, chance = s.branches[s.slots[sight.observation]], s.ahead[state] * sight.chance
            if chance > _NOTHING:
                s.joint[branch.stop].place, s.joint[branch.stop].chance = sight.place, chance
                branch.stop += 1
                branch.chance += chance
        s.ahead[state] = 0.0
    for index in range(count):
        s.slots[s.branches[index].observation] = -1
    s.tally[0].work += 50 + 2 * work + 8 * size
    return count, reward


@part
def node_for(s: Search, index: int, create: bool) -> int:
    """The node that holds a branch's belief, to 36 bits; 0 if there is none and not `create`."""
    branch, tally = s.branches[index], s.tally[0]
    key, least = unsigned(branch.block), _NEGLIGIBLE * branch.chance
    for at in range(branch.first, branch.stop):
        if s.joint[at].chance > least:
            bits = np.float64(s.joint[at].chance / branch.chance).view(np.uint64)
            bits = ((bits + unsigned(2**15)) >> unsigned(16)) * unsigned(0x9E3779B97F4A7C15)
            bits = (bits + unsigned(s.joint[at].place)) * unsigned(0xD6E8FEB86659FD93)
            key += (bits ^ (bits >> unsigned(32))) * unsigned(0xD6E8FEB86659FD93)
    tally.work += 4 * (branch.stop - branch.first)
    slot = (key ^ (key >> unsigned(32))) % unsigned(s.table.size)
    number = signed(s.table[slot])
    if number and s.nodes[number].key == signed(key) and s.nodes[number].block == branch.block:
        return number
    if not create:
        return 0
    number, s.table[slot] = tally.nodes, tally.nodes
    node, n_actions = s.nodes[number], s.informed.shape[1]
    node.key = signed(key)
    node.block = branch.block
    node.first = tally.entries
    node.stop = tally.entries
    node.older = node.newer = number
    node.vector, node.upper = s.blocks[branch.block].fallback, np.inf
    for at in range(branch.first, branch.stop):
        if s.joint[at].chance > least:
            # In a shuffled belief, a scan soon meets the state that rules it out.
            key = key * unsigned(6364136223846793005) + unsigned(1)
            other = s.entries[
                node.first + signed(key >> unsigned(33)) % (node.stop + 1 - node.first)
            ]
            s.entries[node.stop].place, s.entries[node.stop].chance = other.place, other.chance
            other.place, other.chance = s.joint[at].place, s.joint[at].chance / branch.chance
            node.stop += 1
            if other.chance > node.peak:
                node.peak, node.summit = other.chance, other.place
            state = s.block_states[s.block_first[node.block] + other.place]
            for action in range(n_actions):
                s.options[number * n_actions + action].upper += (
                    other.chance * s.informed[state, action]
                )
    tally.work += (20 + n_actions) * (branch.stop - branch.first)
    tally.nodes, tally.entries = number + 1, node.stop
    tally.changes += 1
    return number
