"""The upper bound: the fast informed bound, tightened by interpolation between belief points.

The search starts from Q values that are upper bounds because they give the agent more information:
first those of the fully observable MDP, and then the fast informed bound (Hauskrecht 2000). The
maximum over actions is the bound c(s) at each corner, the belief that is certain of state s.

Backups then give smaller bounds U(b_i) at the nodes' beliefs, the points. Each lies below the
corners' interpolation by its improvement d_i = c . b_i - U(b_i). V* is convex, so for any weights
w_i >= 0 with sum_i w_i b_i(s) <= b(s) in every state,

    V*(b) <= c . b - sum_i w_i d_i.

The sawtooth bound uses the best single point, with weight min_s b(s) / b_i(s). The best weights for
all points solve a large linear program. We do something in between: rank the points by their
sawtooth bounds, and solve the linear program over the best few.
"""

from collections.abc import Iterator

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, lean_kernel, signed
from mdp.models.pomdp import POMDP
from planners.exact.solution import Solution
from planners.pomdp.blocks import Blocks
from planners.pomdp.search_state import (
    MAX_NEW_CANDIDATES,
    SearchState,
    activate,
    evict,
    search_kernel,
    start_scan,
)

_WORK_PER_CALL = 2e7  # Python checks the time and Ctrl-C between calls.
_SWEEP_TOLERANCE = 1e-8  # Sweeps stop once no Q value falls by this fraction of a typical value.
# Limits on the linear program, which need not be optimal: any feasible mixture gives a valid bound.
# It takes fewer new points as beliefs get larger, so that they add about this many tableau cells.
_TABLEAU_CELLS = 256
_MAX_PIVOTS, _MIN_PIVOT = 30, 1e-9


def fully_observable_bound(solution: Solution, rounding: float) -> Array:
    """(S, A) upper bounds on the fully observable MDP's Q values; -inf if unavailable."""
    model, values = solution.model, np.append(solution.values + solution.error_bounds, 0.0)
    rewards, transitions = model.outcomes.rewards, model.discount * model.outcomes.matrix()
    bound = (
        rewards + transitions @ values + 3 * rounding * (abs(rewards) + transitions @ abs(values))
    )
    bound = np.where(model.available, bound.reshape(model.available.shape), -np.inf)
    return np.where(model.terminal[:, None], 0.0, bound)


def fast_informed_sweeps(
    pomdp: POMDP, blocks: Blocks, informed_q: Array, rounding: float
) -> Iterator[int]:
    """Lower `informed_q` in place to the fast informed bound, and yield the work of each call.

    It is an upper bound after every call, so the caller may stop at any time.
    """
    outcomes, n, states = pomdp.model.outcomes, pomdp.n_observations, np.unique(blocks.states)
    transitions = outcomes.indptr, outcomes.successors, outcomes.probabilities, outcomes.rewards
    scratch = np.zeros((n, pomdp.n_actions)), np.full(n, -1), np.zeros(n, np.int64)
    entries_per_row = blocks.observation_entries.size / (blocks.observation_indptr.size - 1)
    work_per_state = 20 + len(outcomes) / pomdp.n_states * entries_per_row * (8 + pomdp.n_actions)
    sweeps = np.tile(states, int(np.clip(_WORK_PER_CALL / work_per_state / states.size, 1, 10)))
    pieces = np.array_split(
        sweeps, min(sweeps.size, int(1 + sweeps.size * work_per_state / _WORK_PER_CALL))
    )
    tables = (*transitions, blocks.observation_indptr, blocks.observation_entries)
    problem = tables, blocks.action_stride, pomdp.discount, rounding
    while True:
        decrease = 0.0
        for piece in pieces:
            decrease = max(decrease, _fast_informed_sweep(informed_q, *problem, piece, scratch))
            yield int(1e4 + piece.size * work_per_state)
        if decrease <= _SWEEP_TOLERANCE * np.median(np.abs(informed_q[states].max(axis=1))):
            return


@lean_kernel
def _fast_informed_sweep(
    informed_q: Array,
    tables: tuple[Array, ...],
    action_stride: int,
    discount: float,
    rounding: float,
    states: Array,
    scratch: tuple[Array, Array, Array],
) -> float:
    """Back up the Q values of `states`, and return the largest decrease.

        Q(s, a) = r(s, a) + discount sum_o max_a' sum_s' P(s', o | s, a) Q(s', a')

    This is the value to an agent that learns each state one step late. Each result is rounded up
    enough to cover the sums in which it is used. A probability is at least 1e-300, since 0 times
    the -inf of an unavailable action is NaN.
    """
    indptr, successors, probabilities, rewards, observation_indptr, observation_entries = tables
    (n_states, n_actions), decrease = informed_q.shape, 0.0
    sums, observation_slots, observed = scratch
    for state in states:
        for action in range(n_actions):
            pair, count = state * n_actions + action, 0
            for outcome in range(indptr[pair], indptr[pair + 1]):
                next_state = signed(successors[outcome])
                if next_state == n_states:
                    continue
                row = action * action_stride + next_state
                for entry_index in range(observation_indptr[row], observation_indptr[row + 1]):
                    emission = observation_entries[entry_index]
                    if observation_slots[emission.observation] < 0:
                        observation_slots[emission.observation] = count
                        observed[count] = emission.observation
                        count += 1
                    slot = observation_slots[emission.observation]
                    probability = max(probabilities[outcome] * emission.probability, 1e-300)
                    for next_action in range(n_actions):
                        sums[slot, next_action] += probability * informed_q[next_state, next_action]
            value = rewards[pair] + rounding * abs(rewards[pair])
            for slot in range(count):
                best, observation_slots[observed[slot]] = -np.inf, -1
                for next_action in range(n_actions):
                    best = max(best, sums[slot, next_action])
                    sums[slot, next_action] = 0.0
                value += discount * best
            value += 2 * rounding * abs(value)
            if value < informed_q[state, action]:
                decrease = max(decrease, informed_q[state, action] - value)
                informed_q[state, action] = value
    return decrease


@search_kernel
def tighten_edge(search: SearchState, index: int, edge_index: int) -> int:
    """Lower an edge's upper bound by interpolating at the belief of branch `index`.

    The belief is unnormalised, so the result is P(o | b, a) U(b'). Returns the number of points in
    the mixture, which are left at the front of `candidates` with their weights. `tableau[0]` is
    left with the remainder of the belief, which the corners cover.
    """
    branch, edge, status = search.branches[index], search.edges[edge_index], search.status[0]
    size, block_offset = branch.stop - branch.first, search.block_first[branch.block]
    corner_value, scale, n_actions = 0.0, 0.0, search.informed_q.shape[1]
    for row in range(size):
        entry = search.joint[branch.first + row]
        search.dense_belief[entry.position] = entry.probability
        search.tableau_rows[entry.position] = row
        state = search.block_states[block_offset + entry.position]
        corner = entry.probability * search.corner_upper[state]
        corner_value, scale = corner_value + corner, scale + abs(corner)
    sawtooth = 0.0
    max_new = min(MAX_NEW_CANDIDATES, max(1, _TABLEAU_CELLS // size))
    count = _select_candidates(search, signed(branch.block), edge_index, max_new)

    # Build the linear program. Each candidate is a column, scaled by its maximum weight and divided
    # by the belief, so that every constraint is "at most 1". Its last entry is its objective.
    for column in range(count):
        node = search.nodes[search.candidates[column].node]
        max_weight = search.candidates[column].weight
        improvement = 0.0
        for row in range(size):
            search.tableau[column, row] = 0.0
        for entry_index in range(node.first, node.stop):
            entry = search.entries[entry_index]
            search.tableau[column, search.tableau_rows[entry.position]] = (
                max_weight * entry.probability / search.dense_belief[entry.position]
            )
            state = search.block_states[block_offset + entry.position]
            improvement += entry.probability * search.corner_upper[state]
        # Corners may have decreased since this point was last used.
        node.improvement = improvement - node.upper
        search.tableau[column, size] = -max_weight * node.improvement
        sawtooth = max(sawtooth, max_weight * node.improvement)
    status.work += _simplex(search.tableau, search.basis_labels, size, count, search.candidates)
    status.work += 30 + size * (6 + 6 * count)

    # Do not trust the simplex method's arithmetic: recompute the mixture, and scale it down until
    # it is feasible. The points that take part move to the front, by decreasing weight.
    for row in range(size):
        search.tableau[0, row] = 0.0
    kept, overshoot, improvement = 0, 1.0, 0.0
    for column in range(count):
        weight, point = search.candidates[column].weight, search.candidates[column].node
        if weight > 0:
            node, rank = search.nodes[point], kept
            for entry_index in range(node.first, node.stop):
                entry = search.entries[entry_index]
                search.tableau[0, search.tableau_rows[entry.position]] += weight * entry.probability
            while rank and search.candidates[rank - 1].weight < weight:
                search.candidates[rank] = search.candidates[rank - 1]
                rank -= 1
            search.candidates[rank].weight = weight
            search.candidates[rank].node = point
            kept += 1
            improvement += weight * node.improvement
            node.last_used = search.nodes[branch.block].last_used
    for row in range(size):
        overshoot = max(
            overshoot, search.tableau[0, row] / search.joint[branch.first + row].probability
        )
    for row in range(size):
        search.tableau[0, row] = (
            search.joint[branch.first + row].probability - search.tableau[0, row] / overshoot
        )
        search.dense_belief[search.joint[branch.first + row].position] = 0.0
    for column in range(search.edge_points.shape[1]):
        search.edge_points[edge_index, column] = (
            search.candidates[column].node if column < kept else 0
        )
    value = corner_value - max(sawtooth, improvement / overshoot)
    # The fast informed bound never changes, so each edge computes it only once.
    if edge.upper == np.inf:
        for action in range(n_actions):
            search.tableau[1, action] = 0.0
        for entry_index in range(branch.first, branch.stop):
            state = search.block_states[block_offset + search.joint[entry_index].position]
            for action in range(n_actions):
                search.tableau[1, action] += (
                    search.joint[entry_index].probability * search.informed_q[state, action]
                )
        informed_value = -np.inf
        for action in range(n_actions):
            informed_value = max(informed_value, search.tableau[1, action])
        value = min(value, informed_value)
        status.work += size * n_actions
    # Round up. The error is relative to the terms, whose size is `scale`, and not to their sum.
    edge.upper = min(edge.upper, value + search.rounding * (4 * scale + 2 * abs(value)))
    return kept


@search_kernel
def _select_candidates(search: SearchState, block: int, edge_index: int, max_new: int) -> int:
    """Fill `candidates` with points for the belief in `dense_belief`, and return their number.

    They are the edge's previous points, its child, and the `max_new` points with the best sawtooth
    bounds among those changed since its last scan. The scan evicts the stale points that it passes.
    """
    edge, status, width = search.edges[edge_index], search.status[0], search.edge_points.shape[1]
    status.mark = status.mark % (2**31 - 1) + 1
    count = 0
    for column in range(width + 1):
        point = signed(search.edge_points[edge_index, column] if column < width else edge.child)
        if point and search.nodes[point].mark != status.mark:
            search.nodes[point].mark = status.mark
            max_weight = _sawtooth_weight(
                search.nodes, search.entries, search.dense_belief, point, 0.0
            )[0]
            search.candidates[count].node = point
            search.candidates[count].weight = max_weight
            count += max_weight > 0
    n_previous, weakest, cutoff, work = count, count, 0.0, 0
    stale, point = start_scan(search.nodes, block), signed(search.nodes[block].older)
    while point != block and search.nodes[point].stamp > edge.points_seen:
        node, older = search.nodes[point], signed(search.nodes[point].older)
        max_weight, n_read = _sawtooth_weight(
            search.nodes, search.entries, search.dense_belief, point, cutoff
        )
        work += 40 + 4 * n_read
        if max_weight > 0 and node.mark != status.mark:
            new = search.candidates[count if count < n_previous + max_new else weakest]
            new.node = point
            new.weight = max_weight
            new.score = max_weight * node.improvement
            count = min(count + 1, n_previous + max_new)
            if count == n_previous + max_new:
                for other in range(n_previous, count):
                    if search.candidates[other].score < search.candidates[weakest].score:
                        weakest = other
                cutoff, work = search.candidates[weakest].score, work + 2 * max_new
        if node.last_used < stale:
            evict(search.nodes, point)
        point = older
    edge.points_seen = search.nodes[block].stamp
    status.work += work
    return count


@inner_kernel
def _sawtooth_weight(
    nodes: Array, entries: Array, dense_belief: Array, point: int, cutoff: float
) -> tuple[float, int]:
    """A point's maximum weight min_s b(s) / b_i(s), and the number of entries read.

    The weight is 0 as soon as it is clear that weight * improvement cannot exceed `cutoff`.
    """
    node = nodes[point]
    # The most probable state usually gives a small ratio, so try it first.
    max_weight, entry_index = dense_belief[node.argmax] / node.max_probability, node.first
    while max_weight * node.improvement > cutoff and entry_index < node.stop:
        entry = entries[entry_index]
        if dense_belief[entry.position] < max_weight * entry.probability:
            max_weight = dense_belief[entry.position] / entry.probability
        entry_index += 1
    return max_weight if max_weight * node.improvement > cutoff else 0.0, entry_index - node.first


@search_kernel
def _simplex(tableau: Array, labels: Array, rows: int, columns: int, candidates: Array) -> int:
    """Maximise the mixture's improvement, subject to x >= 0 and a sum of at most 1 in each row.

    This is the primal simplex method with Dantzig's rule, on a condensed tableau stored by column.
    Column `columns` is the right-hand side, and row `rows` is the negated objective. `labels` holds
    the candidate of each nonbasic column and then of each basic row, with -1 for a slack variable.
    Each candidate's weight is multiplied by its x. Returns the work done.
    """
    for row in range(rows):
        tableau[columns, row], labels[columns + row] = 1.0, -1
    tableau[columns, rows], work = 0.0, 0
    for column in range(columns):
        labels[column] = column
        candidates[column].score = 0.0
    for _ in range(_MAX_PIVOTS):
        # Ignore a reduced cost that is within rounding error of the objective.
        entering, best = -1, 1e-14 * -tableau[columns, rows]
        for column in range(columns):
            if tableau[column, rows] < best:
                entering, best = column, tableau[column, rows]
        leaving, step = -1, np.inf
        # The ratio test. 1e-15 breaks ties between degenerate rows in favour of a large pivot.
        for row in range(rows if entering >= 0 else 0):
            entry, slack = tableau[entering, row], max(tableau[columns, row], 0.0) + 1e-15
            if entry > _MIN_PIVOT and slack < step * entry:
                leaving, step = row, slack / entry
        if leaving < 0:
            break
        pivot = 1 / tableau[entering, leaving]
        for column in range(columns + 1):
            factor = tableau[column, leaving] * pivot
            if column != entering and factor != 0:
                for row in range(rows + 1):
                    tableau[column, row] -= factor * tableau[entering, row]
                tableau[column, leaving] = factor
        for row in range(rows + 1):
            tableau[entering, row] *= -pivot
        tableau[entering, leaving] = pivot
        labels[entering], labels[columns + leaving] = labels[columns + leaving], labels[entering]
        work += (columns + 6) * (10 + rows // 2)
    for row in range(rows):
        if labels[columns + row] >= 0:
            candidates[labels[columns + row]].score = tableau[columns, row]
    for column in range(columns):
        candidates[column].weight *= candidates[column].score
    return work


@search_kernel
def tighten_node(search: SearchState, node_index: int, value: float) -> None:
    """Set a node's upper bound to `value` if that is lower, and update its corner or point."""
    node, corner_value = search.nodes[node_index], 0.0
    if not value < node.upper:
        return
    node.upper = value
    block_offset = search.block_first[node.block]
    search.status[0].changes += 1
    if node.stop - node.first == 1 and node.max_probability == 1:
        state = search.block_states[block_offset + node.argmax]
        search.corner_upper[state] = min(search.corner_upper[state], value)
        return
    for entry_index in range(node.first, node.stop):
        entry = search.entries[entry_index]
        state = search.block_states[block_offset + entry.position]
        corner_value += entry.probability * search.corner_upper[state]
    node.improvement = corner_value - value
    if node.improvement > 0:
        activate(search.nodes, signed(node.block), node_index)
