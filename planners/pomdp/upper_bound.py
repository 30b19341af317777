"""The upper bound: the fast informed bound, tightened by interpolating between nodes.

The optimum is convex. So if a belief is sum_i w_i b_i plus a remainder that is nowhere negative,
it is worth at most sum_i w_i U(b_i), plus what each state of the remainder is worth if known.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, signed
from planners.pomdp.search import SHORTLIST, Search, part, shelve, stale_before, unshelve

# Mixing many nodes pays where beliefs have few states. Any mixture that fits gives a true bound.
_CELLS, _MOST_PIVOTS, _LEAST_PIVOT = 256, 30, 1e-9


@part
def interpolate(s: Search, index: int, number: int) -> int:
    """Tighten edge `number`, whose belief is in branch `index`, by the best mixture of nodes.

    Returns how many `candidates` have their weights in it. `tableau[0]` holds the remainder.
    """
    branch, edge, tally = s.branches[index], s.edges[number], s.tally[0]
    size, states = branch.stop - branch.first, s.block_first[branch.block]
    known, scale, n_actions = 0.0, 0.0, s.informed.shape[1]
    for row in range(size):
        entry = s.joint[branch.first + row]
        s.dense[entry.place], s.ranks[entry.place] = entry.chance, row
        corner = entry.chance * s.corners[s.block_states[states + entry.place]]
        known, scale = known + corner, scale + abs(corner)
    alone = 0.0
    count = _shortlist(s, signed(branch.block), number, min(SHORTLIST, max(1, _CELLS // size)))

    # Each candidate is a column, scaled so that it just fits. Its last entry is what it gains.
    for column in range(count):
        node, fit, gain = s.nodes[s.candidates[column].node], s.candidates[column].weight, 0.0
        for row in range(size):
            s.tableau[column, row] = 0.0
        for at in range(node.first, node.stop):
            entry = s.entries[at]
            s.tableau[column, s.ranks[entry.place]] = fit * entry.chance / s.dense[entry.place]
            gain += entry.chance * s.corners[s.block_states[states + entry.place]]
        node.gain = gain - node.upper
        s.tableau[column, size], alone = -fit * node.gain, max(alone, fit * node.gain)
    tally.work += (
        30 + size * (6 + 6 * count) + _simplex(s.tableau, s.labels, size, count, s.candidates)
    )

    # The simplex method's rounding is not trusted: the mixture is shrunk until it does fit.
    for row in range(size):
        s.tableau[0, row] = 0.0
    kept, load, gain = 0, 1.0, 0.0
    for column in range(count):
        weight, point = s.candidates[column].weight, s.candidates[column].node
        if weight > 0:
            node, place = s.nodes[point], kept
            for at in range(node.first, node.stop):
                s.tableau[0, s.ranks[s.entries[at].place]] += weight * s.entries[at].chance
            while place and s.candidates[place - 1].weight < weight:
                s.candidates[place] = s.candidates[place - 1]
                place -= 1
            s.candidates[place].weight, s.candidates[place].node = weight, point
            kept, gain, node.used = kept + 1, gain + weight * node.gain, s.nodes[branch.block].used
    for row in range(size):
        load = max(load, s.tableau[0, row] / s.joint[branch.first + row].chance)
    for row in range(size):
        s.tableau[0, row] = s.joint[branch.first + row].chance - s.tableau[0, row] / load
        s.dense[s.joint[branch.first + row].place] = 0.0
    for column in range(s.bases.shape[1]):
        s.bases[number, column] = s.candidates[column].node if column < kept else 0
    value = known - max(alone, gain / load)
    if edge.upper == np.inf:  # The fast informed bound never changes, so it is asked once.
        for action in range(n_actions):
            s.tableau[1, action] = 0.0
        for at in range(branch.first, branch.stop):
            state = s.block_states[states + s.joint[at].place]
            for action in range(n_actions):
                s.tableau[1, action] += s.joint[at].chance * s.informed[state, action]
        informed = -np.inf
        for action in range(n_actions):
            informed = max(informed, s.tableau[1, action])
        value = min(value, informed)
        tally.work += size * n_actions
    edge.upper = min(edge.upper, value + s.rounding * (4 * scale + 2 * abs(value)))
    return kept


@part
def _shortlist(s: Search, block: int, number: int, most: int) -> int:
    """List the edge's own nodes, and the `most` changed since that gain most alone (sawtooth).

    A candidate's weight is the most of it that fits in the belief in `dense`.
    """
    edge, tally, width = s.edges[number], s.tally[0], s.bases.shape[1]
    tally.mark, count = tally.mark % (2**31 - 1) + 1, 0
    for column in range(width + 1):
        point = signed(s.bases[number, column] if column < width else edge.child)
        if point and s.nodes[point].mark != tally.mark:
            s.nodes[point].mark, fit = tally.mark, _fit(s.nodes, s.entries, s.dense, point, 0.0)[0]
            s.candidates[count].node, s.candidates[count].weight = point, fit
            count += fit > 0
    own, weakest, cutoff, work = count, count, 0.0, 0
    stale, point = stale_before(s.nodes, block), signed(s.nodes[block].older)
    while point != block and s.nodes[point].stamp > edge.points_seen:
        node, older = s.nodes[point], signed(s.nodes[point].older)
        fit, read = _fit(s.nodes, s.entries, s.dense, point, cutoff)
        work += 40 + 4 * read
        if fit > 0 and node.mark != tally.mark:
            new = s.candidates[count if count < own + most else weakest]
            new.node, new.weight, new.score = point, fit, fit * node.gain
            count = min(count + 1, own + most)
            if count == own + most:
                for other in range(own, count):
                    if s.candidates[other].score < s.candidates[weakest].score:
                        weakest = other
                cutoff, work = s.candidates[weakest].score, work + 2 * most
        if node.used < stale:
            unshelve(s.nodes, point)
        point = older
    edge.points_seen = s.nodes[block].stamp
    tally.work += work
    return count


@inner_kernel
def _fit(
    nodes: Array, entries: Array, dense: Array, point: int, cutoff: float
) -> tuple[float, int]:
    """How much of a node fits in a belief, or 0 if it cannot gain `cutoff`; and entries read."""
    node = nodes[point]
    fit, at = dense[node.summit] / node.peak, node.first
    while fit * node.gain > cutoff and at < node.stop:
        if dense[entries[at].place] < fit * entries[at].chance:
            fit = dense[entries[at].place] / entries[at].chance
        at += 1
    return fit if fit * node.gain > cutoff else 0.0, at - node.first


@part
def _simplex(tableau: Array, labels: Array, rows: int, columns: int, candidates: Array) -> int:
    """Maximise the gain of a mixture of columns that sums to at most 1 in every row.

    Each candidate's weight is multiplied by its share. Returns the work done.
    """
    for row in range(rows):
        tableau[columns, row], labels[columns + row] = 1.0, -1
    tableau[columns, rows], work = 0.0, 0
    for column in range(columns):
        labels[column], candidates[column].score = column, 0.0
    for _ in range(_MOST_PIVOTS):
        entering, best = -1, 1e-14 * -tableau[columns, rows]
        for column in range(columns):
            if tableau[column, rows] < best:
                entering, best = column, tableau[column, rows]
        leaving, step = -1, np.inf
        for row in range(rows if entering >= 0 else 0):
            entry, room = tableau[entering, row], max(tableau[columns, row], 0.0) + 1e-15
            if entry > _LEAST_PIVOT and room < step * entry:
                leaving, step = row, room / entry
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


@part
def lower_to(s: Search, number: int, value: float) -> None:
    """Take `value` as a node's upper bound, if it is better."""
    node, known = s.nodes[number], 0.0
    if not value < node.upper:
        return
    node.upper, states = value, s.block_first[node.block]
    s.tally[0].changes += 1
    if node.stop - node.first == 1 and node.peak == 1:
        state = s.block_states[states + node.summit]
        s.corners[state] = min(s.corners[state], value)
        return
    for at in range(node.first, node.stop):
        known += s.entries[at].chance * s.corners[s.block_states[states + s.entries[at].place]]
    node.gain = known - value
    if node.gain > 0:
        shelve(s.nodes, signed(node.block), number)
