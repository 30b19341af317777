"""The trials of heuristic search value iteration (HSVI; Smith and Simmons 2004, 2005).

A trial descends from a start belief. At a belief b of depth t it takes the action with the largest
upper bound on Q(b, a), and then the observation with the largest weighted excess gap,

    P(o | b, a) (U(b') - L(b') - threshold / discount^(t + 1)).

It turns back where the gap U - L is below threshold / discount^t, since so small a gap adds less
than the threshold at the start. On the way back it backs up both bounds at each belief.

There are two additions. Some trials follow the lower bound's policy, sample their observations and
update only that bound, which costs far less. And a belief that the upper bound already interpolates
well gets no node: the trial continues at one of the interpolation's points.

Flags are passed as expressions such as `not both` even where their value is known. A literal would
make Numba compile another copy of the callee; see `search_kernel`.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, lean_kernel, signed
from planners.pomdp.beliefs import compute_successors, find_node
from planners.pomdp.lower_bound import back_up_vector, best_vector, refresh_lower_bound
from planners.pomdp.search_state import SearchState, search_kernel
from planners.pomdp.upper_bound import tighten_edge, tighten_node

MAX_STALLED_ROUNDS = 200
"""After this many rounds of trials with no change, the remaining gap is rounding error."""

# The constants below affect speed only. The bounds hold for any values.
# A trial's threshold starts at a fraction of the gap at the start. Shallow trials improve the upper
# bound fastest, and deep ones the lower bound.
_SHALLOW_THRESHOLD, _DEEP_THRESHOLD = 0.9, 0.1
_DEEP_TRIAL_PROBABILITY = 0.2
# The fraction of all work that goes to trials that follow the policy.
_POLICY_WORK_FRACTION = 0.2
# Some trials sample their observations, since always taking the largest gap can return for ever to
# one that is only rounding error.
_RANDOMIZED_TRIAL_PROBABILITY = 0.25
# How often a backup updates every action that could be best, not just those it has visited.
_FULL_BACKUP_PROBABILITY = 0.3
# Fractions of gap / effective horizon, the error that one step may contribute: the least gain that
# justifies an alpha vector, and the largest interpolation loss that does not justify a node.
_VECTOR_MARGIN, _INTERPOLATION_LOSS = 0.003, 0.5


@lean_kernel
def run_trials(search: SearchState, target: float, work_limit: int) -> None:
    """Run trials until the gap is `target`, the work reaches `work_limit`, or a pool is full.

    Each pass of the loop visits one node, on the way down or up. The trial's state is kept in
    `status` and `path`, so that the next call resumes it. `both` says whether this trial updates
    both bounds, or only the lower.
    """
    status, n_actions = search.status[0], search.informed_q.shape[1]
    while (
        status.work < work_limit
        and _has_room(search.status)
        and (status.depth or _start_trial(search, target))
    ):
        node_index, work_before = signed(search.path[status.depth - 1]), status.work
        node = search.nodes[node_index]
        first_action = node_index * n_actions
        both = status.follows_policy == 0
        status.visit += 1
        refresh_lower_bound(search, node_index)

        # 1. Choose the action with the largest upper bound, or the policy's action. Upper bounds
        # only decrease, so once the largest is up to date the others need not be.
        best, expanded = signed(search.vectors[node.vector].action), -1
        while True:
            for action in range(n_actions if both else 0):
                upper = search.action_nodes[first_action + action].upper
                if upper > search.action_nodes[first_action + best].upper:
                    best = action
            if search.action_nodes[first_action + best].visit == status.visit:
                break
            _update_action_bounds(search, node_index, best, both)
            expanded = best
        action_node, child = search.action_nodes[first_action + best], -1
        # Back up the upper bound: U(b) = max over a of the upper bound on Q(b, a).
        if both:
            tighten_node(search, node_index, action_node.upper)

        # 2. While the gap is above the threshold, choose an observation and descend.
        gap = node.upper - node.lower if both else status.upper - status.lower
        if not status.ascending and gap > status.threshold and status.depth < len(search.path):
            if expanded != best:
                compute_successors(search, node_index, best)
            index = _select_observation(search, action_node.first_edge, action_node.n_edges)
            if index >= 0:
                edge_index, create = action_node.first_edge + index, index >= 0
                edge = search.edges[edge_index]
                if both and not edge.child:
                    edge.points_seen = 0  # Consider every point before adding a node.
                    count = tighten_edge(search, index, edge_index)
                    child = _redirect_to_mixture(search, index, edge_index, count)
                if child < 0:
                    edge.child = edge.child or find_node(search, index, create)
                    child = edge.child
        if child >= 0:
            search.path[status.depth] = child
            status.depth += 1
        else:
            # 3. Otherwise back up the lower bound here, and return to the parent.
            full_backup = _uniform(search.status) < _FULL_BACKUP_PROBABILITY
            value = node.lower + status.margin
            best = -1
            for action in range(n_actions):
                action_node = search.action_nodes[first_action + action]
                if full_backup and action_node.visit != status.visit and action_node.upper > value:
                    _update_action_bounds(search, node_index, action, not full_backup)
                if action_node.visit == status.visit and action_node.lower > value:
                    best, value = action, action_node.lower
            if best >= 0:
                back_up_vector(search, node_index, best)
                refresh_lower_bound(search, node_index)
            status.depth -= 1
            status.ascending = True
        status.policy_work += status.follows_policy * (status.work - work_before)


@search_kernel
def _start_trial(search: SearchState, target: float) -> bool:
    """Start a trial at the next root whose gap is above the threshold. False if none is needed."""
    status = search.status[0]
    while True:
        # After each round over the roots, recompute the bounds at the start.
        if status.root == len(search.roots):
            status.lower, status.upper = 0.0, 0.0
            for index in range(len(search.roots)):
                root = search.roots[index]
                status.lower += root.weight * search.nodes[root.node].lower
                status.upper += root.weight * search.nodes[root.node].upper
            status.stalled = 0 if status.changes else status.stalled + 1
            status.changes = 0
            status.root = 0
            status.work += 10 * len(search.roots)
        gap = status.upper - status.lower
        if gap <= target or status.stalled > MAX_STALLED_ROUNDS:
            return False
        root = search.roots[status.root]
        status.root += 1
        status.follows_policy = (
            status.policy_work < _POLICY_WORK_FRACTION * status.work and not status.stalled
        )
        status.randomized = (
            _uniform(search.status) < _RANDOMIZED_TRIAL_PROBABILITY or status.stalled > 0
        )
        deep = status.follows_policy or _uniform(search.status) < _DEEP_TRIAL_PROBABILITY
        fraction = _DEEP_THRESHOLD if deep else _SHALLOW_THRESHOLD
        # Aiming a little below the target makes sure that the gap passes it.
        status.threshold = max(0.9 * target, fraction * gap)
        status.margin = _VECTOR_MARGIN * gap / search.effective_horizon
        node = search.nodes[root.node]
        if root.weight and node.upper - node.lower > status.threshold:
            search.path[0] = root.node
            status.depth = 1
            status.ascending = False
            status.trials += 1
            return True


@search_kernel
def _update_action_bounds(search: SearchState, node_index: int, action: int, both: bool) -> None:
    """Update the lower bound on Q(b, a) at a node, or `both` bounds.

    Q(b, a) = r(b, a) + discount sum_o P(o | b, a) V(b'), and each edge bounds one term of the sum.
    """
    status = search.status[0]
    action_node = search.action_nodes[node_index * search.informed_q.shape[1] + action]
    count, reward = compute_successors(search, node_index, action)
    # The first expansion of an action creates its edges.
    if not action_node.first_edge:
        action_node.first_edge = status.edges
        action_node.n_edges = count
        status.edges += count
        for index in range(count):
            edge, branch = search.edges[action_node.first_edge + index], search.branches[index]
            edge.observation = branch.observation
            edge.upper = np.inf
            edge.vector = search.blocks[branch.block].fallback
    action_node.lower = reward
    action_node.visit = status.visit
    upper = reward
    for index in range(count):
        edge, branch = search.edges[action_node.first_edge + index], search.branches[index]
        if edge.child and search.nodes[edge.child].lower * branch.probability > edge.lower:
            edge.vector = search.nodes[edge.child].vector
        edge.vector, edge.lower = best_vector(
            search,
            search.joint,
            branch.first,
            branch.stop,
            signed(edge.vector),
            signed(edge.vectors_seen),
        )
        edge.vectors_seen = search.vectors[branch.block].stamp
        action_node.lower += search.discount * edge.lower
        if both:
            edge.child = edge.child or find_node(search, index, not both)
            tighten_edge(search, index, action_node.first_edge + index)
            upper += search.discount * edge.upper
    if both and upper < action_node.upper:
        action_node.upper = upper
        status.changes += 1


@search_kernel
def _select_observation(search: SearchState, first_edge: int, count: int) -> int:
    """The branch with the largest weighted excess gap, or -1 if none has a positive one.

    A trial that follows the policy samples the branch instead, and gets -1 on termination.
    """
    status, chosen, largest_excess = search.status[0], -1, 0.0
    status.threshold /= search.discount
    remaining = _uniform(search.status)
    for index in range(count):
        edge, probability = search.edges[first_edge + index], search.branches[index].probability
        remaining -= probability
        if status.follows_policy and remaining < 0:
            return index
        excess = _perturbed(search.status, edge.upper - edge.lower - probability * status.threshold)
        if not status.follows_policy and excess > largest_excess:
            chosen, largest_excess = index, excess
    return chosen


@search_kernel
def _redirect_to_mixture(search: SearchState, index: int, edge_index: int, count: int) -> int:
    """The node at which to continue in place of a branch's belief, or -1 to give it its own.

    `tighten_edge` has just written the belief as a mixture of `count` points and some corners. If
    the same mixture of their lower bounds is close to the edge's lower bound, the edge's gap is
    mostly their gaps. It is then better to tighten one of them, which other beliefs share, than to
    add a node. The one returned has the largest weighted excess gap.
    """
    status, edge, branch = search.status[0], search.edges[edge_index], search.branches[index]
    allowed_loss = _INTERPOLATION_LOSS / search.effective_horizon
    mixture_lower = 0.0
    best_point = -1
    corner = -1
    largest_excess = 0.0
    threshold = status.threshold * (1 - allowed_loss)
    for column in range(count):
        point, weight = signed(search.candidates[column].node), search.candidates[column].weight
        refresh_lower_bound(search, point)
        node = search.nodes[point]
        mixture_lower += weight * node.lower
        excess = _perturbed(search.status, weight * (node.upper - node.lower - threshold))
        if excess > largest_excess:
            best_point, largest_excess = point, excess
    for row in range(branch.stop - branch.first):
        position, weight = search.joint[branch.first + row].position, search.tableau[0, row]
        slot = search.block_first[branch.block] + position
        mixture_lower += weight * search.corner_lower[slot]
        gap = search.corner_upper[search.block_states[slot]] - search.corner_lower[slot]
        excess = _perturbed(search.status, weight * (gap - threshold))
        if excess > largest_excess:
            corner, largest_excess = position, excess
    loss = mixture_lower - edge.lower
    if largest_excess == 0 or loss >= allowed_loss * (edge.upper - edge.lower):
        return -1
    status.threshold = threshold
    if corner < 0:
        return best_point
    # Replace the branch by the corner belief, to find or create its node.
    search.joint[branch.first].position = corner
    search.joint[branch.first].probability = 1.0
    branch.stop = branch.first + 1
    branch.probability = 1.0
    return find_node(search, index, corner >= 0)


@inner_kernel
def _has_room(statuses: Array) -> bool:
    """Whether every pool has space for one more step."""
    used, capacity = statuses[0], statuses[1]
    return bool(
        (used.nodes < capacity.nodes)
        & (used.entries < capacity.entries)
        & (used.edges < capacity.edges)
        & (used.vectors < capacity.vectors)
        & (used.values < capacity.values)
        & (used.links < capacity.links)
    )


@inner_kernel
def _uniform(statuses: Array) -> float:
    """A uniform number in [0, 1), from a linear congruential generator with Knuth's constants."""
    statuses[0].rng_state = statuses[0].rng_state * 6364136223846793005 + 1442695040888963407
    # The state is signed, so its top 53 bits give a number in [-0.5, 0.5).
    return (statuses[0].rng_state >> 11) * 2.0**-53 + 0.5


@inner_kernel
def _perturbed(statuses: Array, excess: float) -> float:
    """`excess`, divided by an exponential random number if the trial is randomised.

    The largest of these quotients falls on each item with a probability proportional to its excess.
    """
    return excess / (1e-9 - np.log(_uniform(statuses))) if statuses[0].randomized else excess
