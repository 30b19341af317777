"""The lower bound L(b) = max over alpha vectors of sum_s b(s) alpha(s).

An alpha vector belongs to a conditional plan: an action a, and a link to a vector alpha_o for each
observation o. For every state s in its block it satisfies

    alpha(s) <= r(s, a) + discount sum_s' P(s' | s, a) sum_o O(o | a, s') alpha_o(s').

Vectors only ever increase, so this stays true. Following the links, as a finite-state controller,
therefore has an expected return of at least alpha(s), which makes L a lower bound.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, lean_kernel, signed, unsigned
from mdp.evaluation.exact import InfiniteHorizonScore
from mdp.models.model import MDP
from mdp.policies.policy import one_hot
from planners.pomdp.search_state import SearchState, activate, evict, search_kernel, start_scan


def blind_values(model: MDP, rounding: float, steps: Array) -> Array:
    """(A, S) lower bounds on the values of the blind policies (Hauskrecht 2000).

    A blind policy always takes one action or, where that is unavailable, the first available one.
    `steps` bounds the expected discounted number of steps from each state.
    """
    all_values, matrix = np.zeros((model.n_actions, model.n_states + 1)), model.outcomes.matrix()
    for action, values in enumerate(all_values):
        actions = np.where(model.available[:, action], action, model.available.argmax(axis=1))
        table = one_hot(np.where(model.terminal, -1, actions), model.n_actions)
        values[:-1] = InfiniteHorizonScore(table, model).values
        pairs = np.arange(model.n_states) * model.n_actions + actions
        transitions, rewards = model.discount * matrix[pairs], model.outcomes.rewards[pairs]
        backed_up = (
            rewards + transitions @ values - rounding * (abs(rewards) + transitions @ abs(values))
        )
        # The linear solve is inexact. Lower the values until a backup cannot decrease them.
        values[:-1] -= 2 * (values[:-1] - backed_up).max(initial=0.0) * steps
    return all_values[:, :-1]


@search_kernel
def best_vector(
    search: SearchState, entries: Array, first: int, stop: int, vector: int, last_stamp: int
) -> tuple[int, float]:
    """The best alpha vector at the belief `entries[first:stop]`, and its value there.

    `vector` was the best at stamp `last_stamp`, so only it and newer active vectors are compared.
    The scan evicts the stale vectors that it passes, and reactivates the winner.
    """
    block = signed(search.vectors[vector].block)
    head, size = search.vectors[block], search.block_first[block + 1] - search.block_first[block]
    # If the belief covers over a quarter of the block, a dense dot product is faster.
    use_dense = 4 * (stop - first) > size
    for k in range(first, stop if use_dense else first):
        search.dense_belief[entries[k].position] = entries[k].probability
    stale_before = start_scan(search.vectors, block)
    current, older, best, work = vector, signed(head.older), -np.inf, 0
    while True:
        values, value = unsigned(search.vectors[current].first), 0.0
        if use_dense:
            for position in range(size):
                value += (
                    search.dense_belief[unsigned(position)]
                    * search.values[values + unsigned(position)]
                )
        else:
            for k in range(first, stop):
                entry = entries[unsigned(k)]
                value += entry.probability * search.values[values + unsigned(entry.position)]
        work += 12 + (size // 2 if use_dense else 2 * (stop - first))
        if value > best:
            vector, best = current, value
        if search.vectors[current].last_used < stale_before and current != vector:
            evict(search.vectors, current)
        if older == block or search.vectors[older].stamp <= last_stamp:
            break
        current, older = older, signed(search.vectors[older].older)
    for k in range(first, stop if use_dense else first):
        search.dense_belief[entries[k].position] = 0.0
    search.vectors[vector].last_used = head.last_used
    if search.vectors[vector].older == vector:
        activate(search.vectors, block, vector)
    search.status[0].work += work + 2 * (stop - first)
    return vector, best


@inner_kernel
def refresh_lower_bound(search: SearchState, node_index: int) -> None:
    """Update a node's lower bound with the vectors that have changed since its last scan."""
    node = search.nodes[node_index]
    node.vector, node.lower = best_vector(
        search,
        search.entries,
        node.first,
        node.stop,
        signed(node.vector),
        signed(node.vectors_seen),
    )
    node.vectors_seen = search.vectors[node.block].stamp


@search_kernel
def back_up_vector(search: SearchState, node_index: int, action: int) -> None:
    """The point-based backup: the plan that takes `action`, then each edge's best vector."""
    node, status = search.nodes[node_index], search.status[0]
    action_node = search.action_nodes[node_index * search.informed_q.shape[1] + action]
    block = signed(node.block)
    for index in range(action_node.n_edges):
        edge = search.edges[action_node.first_edge + index]
        link = search.links[status.links + index]
        link.observation = edge.observation
        link.vector = edge.vector
    n_links = _evaluate_plan(search, block, action, status.links, action_node.n_edges)
    alpha = search.vectors[node.vector]
    size = search.block_first[block + 1] - search.block_first[block]
    dominates, total = alpha.n_links >= 0, 0.0
    for position in range(size):
        total += search.values[status.values + position]
        dominates &= (
            search.values[status.values + position] >= search.values[alpha.first + position]
        )

    # A vector that dominates the node's old one overwrites it, which also improves every plan that
    # links to the old one.
    if dominates:
        for position in range(size):
            search.values[alpha.first + position] = search.values[status.values + position]
    else:
        node.vector = status.vectors
        alpha = search.vectors[status.vectors]
        alpha.older = node.vector
        alpha.newer = node.vector
        alpha.first = status.values
        alpha.block = block
        status.vectors += 1
        status.values += size
    if n_links == alpha.n_links:
        for index in range(n_links):
            search.links[alpha.first_link + index] = search.links[status.links + index]
    else:
        alpha.first_link = status.links
        alpha.n_links = n_links
        status.links += n_links
    alpha.action = action
    status.changes += 1
    activate(search.vectors, block, signed(node.vector))
    if total > search.blocks[block].best_total:
        search.blocks[block].best_total = total
        search.blocks[block].fallback = node.vector


@lean_kernel
def reevaluate_vectors(search: SearchState, indices: Array, work_limit: int) -> bool:
    """One sweep of policy evaluation: raise these vectors to match the vectors they link to.

    Returns whether any value increased by more than `status.margin`.
    """
    status, improved = search.status[0], False
    for vector in indices:
        alpha = search.vectors[vector]
        block = signed(alpha.block)
        _evaluate_plan(search, block, signed(alpha.action), alpha.first_link, signed(alpha.n_links))
        for position in range(search.block_first[block + 1] - search.block_first[block]):
            old = search.values[alpha.first + position]
            new = search.values[status.values + position]
            search.values[alpha.first + position] = max(old, new)
            improved = improved or new > old + status.margin
        if alpha.older != vector:
            activate(search.vectors, block, vector)
        if status.work >= work_limit:
            break
    return improved


@search_kernel
def _evaluate_plan(search: SearchState, block: int, action: int, first: int, n_links: int) -> int:
    """Compute a plan's alpha vector, rounded down, in the free space at the end of `values`.

    The plan is `action` with `n_links` links from `links[first]`. A missing link is appended, to
    the block's fallback vector. Returns the new number of links.
    """
    status = search.status[0]
    n_states, n_actions = search.informed_q.shape
    n_reached = 0
    work = n_links
    for index in range(first, first + n_links):
        search.observation_slots[search.links[index].observation] = search.links[index].vector
    for slot in range(search.block_first[block], search.block_first[block + 1]):
        pair = search.block_states[slot] * n_actions + action
        value = search.rewards[pair] - search.rounding * abs(search.rewards[pair])
        for outcome in range(search.indptr[pair], search.indptr[pair + 1]):
            state = signed(search.successors[outcome])
            if state == n_states:
                continue
            if search.state_scratch[state] == 0:
                next_value, row = 0.0, action * search.action_stride + state
                for k in range(search.observation_indptr[row], search.observation_indptr[row + 1]):
                    emission = search.observation_entries[k]
                    # This observation is impossible from the belief that was backed up, but not
                    # from every state in the block, so it needs a link too.
                    if search.observation_slots[emission.observation] < 0:
                        link, n_links = search.links[first + n_links], n_links + 1
                        link.observation = emission.observation
                        link.vector = search.blocks[emission.block].fallback
                        search.observation_slots[emission.observation] = link.vector
                    linked = search.vectors[search.observation_slots[emission.observation]]
                    term = search.values[linked.first + emission.position]
                    next_value += emission.probability * (term - search.rounding * abs(term))
                # 0 marks a state that is not computed yet, so a value of 0 is stored as -1e-300.
                search.state_scratch[state] = next_value or -1e-300
                search.touched[n_reached] = state
                n_reached += 1
                work = work + search.observation_indptr[row + 1] - search.observation_indptr[row]
            value += search.discount * search.probabilities[outcome] * search.state_scratch[state]
        work += 2 + signed(search.indptr[pair + 1] - search.indptr[pair])
        search.values[status.values + slot - search.block_first[block]] = value
        search.corner_lower[slot] = max(search.corner_lower[slot], value)
    for index in range(n_reached):
        search.state_scratch[search.touched[index]] = 0.0
    for index in range(first, first + n_links):
        search.observation_slots[search.links[index].observation] = -1
    status.work += 50 + 4 * work
    return n_links
