"""Bayes' rule on the search's sparse beliefs, and the hash table of belief nodes.

This expands all of an action's observations at once, inside a kernel. The update for one given
observation, which users and policies call, is `mdp.models.pomdp.BayesFilter`.
"""

import numpy as np

from mdp._utils.kernels import signed, unsigned
from planners.pomdp.search_state import SearchState, search_kernel

# Probabilities below this are dropped from a successor. The allowance for rounding covers them.
_UNDERFLOW = 1e-150
# A node omits states below this probability. Its bounds are those of the belief that it stores, and
# edges use them only through interpolation, so it need only be close to the true successor.
_NEGLIGIBLE = 1e-12


@search_kernel
def compute_successors(search: SearchState, node_index: int, action: int) -> tuple[int, float]:
    """Fill `branches` and `joint` with the successors of a node's belief b under action a.

        P(o, s' | b, a) = O(o | a, s') sum_s b(s) P(s' | s, a)

    Dividing a branch's entries by its probability P(o | b, a) gives the next belief. Returns the
    number of branches, and the expected reward, rounded up.
    """
    node, (n_states, n_actions) = search.nodes[node_index], search.informed_q.shape
    n_reached, count, reward, work = 0, 0, 0.0, 0
    # Predict: P(s' | b, a), in `state_scratch`.
    for entry in range(node.first, node.stop):
        probability = search.entries[entry].probability
        slot = search.block_first[node.block] + search.entries[entry].position
        pair = search.block_states[slot] * n_actions + action
        reward += probability * (search.rewards[pair] + search.rounding * abs(search.rewards[pair]))
        work += 2 + signed(search.indptr[pair + 1] - search.indptr[pair])
        for outcome in range(search.indptr[pair], search.indptr[pair + 1]):
            state, mass = search.successors[outcome], probability * search.probabilities[outcome]
            if state < n_states and mass > _UNDERFLOW:
                if search.state_scratch[state] == 0:
                    search.touched[n_reached] = state
                    n_reached += 1
                search.state_scratch[state] += mass
    # Make a branch for each possible observation, and count its entries.
    for index in range(n_reached):
        row = action * search.action_stride + search.touched[index]
        for k in range(search.observation_indptr[row], search.observation_indptr[row + 1]):
            emission = search.observation_entries[k]
            if search.observation_slots[emission.observation] < 0:
                search.observation_slots[emission.observation] = count
                new = search.branches[count]
                count += 1
                new.observation = emission.observation
                new.block = emission.block
                new.probability = 0.0
                new.stop = 0
            search.branches[search.observation_slots[emission.observation]].stop += 1
    size = 0
    for index in range(count):
        branch = search.branches[index]
        branch.first, branch.stop, size = size, size, size + branch.stop
    # Correct: multiply by O(o | a, s'). The result is left unnormalised.
    for index in range(n_reached):
        state = search.touched[index]
        row = action * search.action_stride + state
        for k in range(search.observation_indptr[row], search.observation_indptr[row + 1]):
            emission = search.observation_entries[k]
            branch = search.branches[search.observation_slots[emission.observation]]
            probability = search.state_scratch[state] * emission.probability
            if probability > _UNDERFLOW:
                search.joint[branch.stop].position = emission.position
                search.joint[branch.stop].probability = probability
                branch.stop += 1
                branch.probability += probability
        search.state_scratch[state] = 0.0
    for index in range(count):
        search.observation_slots[search.branches[index].observation] = -1
    search.status[0].work += 50 + 2 * work + 8 * size
    return count, reward


@search_kernel
def find_node(search: SearchState, index: int, create: bool) -> int:
    """The node for the belief of branch `index`. If there is none, create it or return 0.

    A new node's action nodes start from the fast informed bound.
    """
    branch, status = search.branches[index], search.status[0]
    # The key is a sum of hashes, so it does not depend on the order of the entries. Each
    # probability is first rounded to 36 bits. The multipliers are standard 64-bit mixing constants.
    key, cutoff = unsigned(branch.block), _NEGLIGIBLE * branch.probability
    for k in range(branch.first, branch.stop):
        if search.joint[k].probability > cutoff:
            bits = np.float64(search.joint[k].probability / branch.probability).view(np.uint64)
            bits = ((bits + unsigned(2**15)) >> unsigned(16)) * unsigned(0x9E3779B97F4A7C15)
            bits = (bits + unsigned(search.joint[k].position)) * unsigned(0xD6E8FEB86659FD93)
            key += (bits ^ (bits >> unsigned(32))) * unsigned(0xD6E8FEB86659FD93)
    status.work += 4 * (branch.stop - branch.first)
    slot = (key ^ (key >> unsigned(32))) % unsigned(search.node_table.size)
    node_index = signed(search.node_table[slot])
    if (
        node_index
        and search.nodes[node_index].key == signed(key)
        and search.nodes[node_index].block == branch.block
    ):
        return node_index
    if not create:
        return 0
    node_index = status.nodes
    search.node_table[slot] = status.nodes
    node, n_actions = search.nodes[node_index], search.informed_q.shape[1]
    node.key = signed(key)
    node.block = branch.block
    node.first = status.entries
    node.stop = status.entries
    node.older = node.newer = node_index
    node.vector = search.blocks[branch.block].fallback
    node.upper = np.inf
    for k in range(branch.first, branch.stop):
        if search.joint[k].probability > cutoff:
            # Insert at a pseudo-random index (Fisher-Yates). In a shuffled belief,
            # `_sawtooth_weight` soon reaches an entry that lets it stop.
            key = key * unsigned(6364136223846793005) + unsigned(1)
            other = search.entries[
                node.first + signed(key >> unsigned(33)) % (node.stop + 1 - node.first)
            ]
            search.entries[node.stop].position = other.position
            search.entries[node.stop].probability = other.probability
            other.position = search.joint[k].position
            other.probability = search.joint[k].probability / branch.probability
            node.stop += 1
            if other.probability > node.max_probability:
                node.max_probability = other.probability
                node.argmax = other.position
            state = search.block_states[search.block_first[node.block] + other.position]
            for action in range(n_actions):
                search.action_nodes[node_index * n_actions + action].upper += (
                    other.probability * search.informed_q[state, action]
                )
    status.work += (20 + n_actions) * (branch.stop - branch.first)
    status.nodes = node_index + 1
    status.entries = node.stop
    status.changes += 1
    return node_index
