"""Heuristic search over beliefs (HSVI; Smith and Simmons, 2004).

A trial descends by the action with the best upper bound and the observation with the widest
weighted gap, until the gap is too small to matter at the start. It backs up on the way home.
Some trials follow the policy instead, and only raise the lower bound, which costs far less.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, lean_kernel, signed
from planners.pomdp.beliefs import branch_out, node_for
from planners.pomdp.lower_bound import back_up, best_vector, recall
from planners.pomdp.search import Search, part
from planners.pomdp.upper_bound import interpolate, lower_to

STALLED = 200
"""After this many rounds of trials that change nothing, only rounding is left."""

# The shares of the gap that trials aim for: shallow ones suit the upper bound, deep ones the lower.
_SHALLOW, _DEEP, _DEEP_TRIALS = 0.9, 0.1, 0.2
_FOLLOWING_WORK = 0.2
# Always taking the widest gap can return for ever to one that is all rounding.
_DRAWN_TRIALS = 0.25
_THOROUGH_BACKUPS = 0.3
# As shares of what one step may add to the gap: a gain worth a vector, and a loss worth a node.
_MARGIN, _LOSS = 0.003, 0.5


@lean_kernel
def advance(s: Search, target: float, until: int) -> None:
    """Go on with the trials until the gap is `target`, the work is `until`, or a pool is full."""
    tally, n_actions = s.tally[0], s.informed.shape[1]
    while tally.work < until and _has_room(s.tally) and (tally.depth or _begin(s, target)):
        number, before = signed(s.path[tally.depth - 1]), tally.work
        node, options, both = s.nodes[number], number * n_actions, tally.following == 0
        tally.turn += 1
        recall(s, number)

        # Bounds only fall, so once the best action's is up to date the others' need not be.
        best, looked = signed(s.vectors[node.vector].action), -1
        while True:
            for action in range(n_actions * both):
                if s.options[options + action].upper > s.options[options + best].upper:
                    best = action
            if s.options[options + best].turn == tally.turn:
                break
            _look(s, number, best, both)
            looked = best
        option, child = s.options[options + best], -1
        if both:
            lower_to(s, number, option.upper)

        gap = node.upper - node.lower if both else tally.upper - tally.lower
        if not tally.rising and gap > tally.threshold and tally.depth < len(s.path):
            if looked != best:
                branch_out(s, number, best)
            index = _choose(s, option.edges, option.n_edges)
            if index >= 0:
                edge, create = s.edges[option.edges + index], index >= 0
                if both and not edge.child:
                    edge.points_seen = 0
                    count = interpolate(s, index, option.edges + index)
                    child = _heir(s, index, option.edges + index, count)
                if child < 0:
                    edge.child = edge.child or node_for(s, index, create)
                    child = edge.child
        if child >= 0:
            s.path[tally.depth], tally.depth = child, tally.depth + 1
        else:
            thorough, value = _uniform(s.tally) < _THOROUGH_BACKUPS, node.lower + tally.margin
            best = -1
            for action in range(n_actions):
                option = s.options[options + action]
                if thorough and option.turn != tally.turn and option.upper > value:
                    _look(s, number, action, not thorough)
                if option.turn == tally.turn and option.lower > value:
                    best, value = action, option.lower
            if best >= 0:
                back_up(s, number, best)
                recall(s, number)
            tally.depth, tally.rising = tally.depth - 1, True
        tally.followed += tally.following * (tally.work - before)


@part
def _begin(s: Search, target: float) -> bool:
    """Start a trial at the next root whose gap is wide, unless the search is over."""
    tally = s.tally[0]
    while True:
        if tally.root == len(s.roots):
            tally.lower, tally.upper = 0.0, 0.0
            for index in range(len(s.roots)):
                root = s.roots[index]
                tally.lower += root.weight * s.nodes[root.node].lower
                tally.upper += root.weight * s.nodes[root.node].upper
            tally.stalled = 0 if tally.changes else tally.stalled + 1
            tally.changes, tally.root, tally.work = 0, 0, tally.work + 10 * len(s.roots)
        gap = tally.upper - tally.lower
        if gap <= target or tally.stalled > STALLED:
            return False
        root, tally.root = s.roots[tally.root], tally.root + 1
        tally.following = tally.followed < _FOLLOWING_WORK * tally.work and not tally.stalled
        tally.drawn = _uniform(s.tally) < _DRAWN_TRIALS or tally.stalled > 0
        deep = tally.following or _uniform(s.tally) < _DEEP_TRIALS
        tally.threshold = max(0.9 * target, (_DEEP if deep else _SHALLOW) * gap)
        tally.margin = _MARGIN * (1 - s.discount) * gap
        if root.weight and s.nodes[root.node].upper - s.nodes[root.node].lower > tally.threshold:
            s.path[0], tally.depth, tally.rising = root.node, 1, False
            tally.trials += 1
            return True


@part
def _look(s: Search, number: int, action: int, both: bool) -> None:
    """Update the lower bound on an action's Q value at a node, or `both` bounds."""
    tally, option = s.tally[0], s.options[number * s.informed.shape[1] + action]
    count, reward = branch_out(s, number, action)
    if not option.edges:
        option.edges, option.n_edges, tally.edges = tally.edges, count, tally.edges + count
        for index in range(count):
            edge, branch = s.edges[option.edges + index], s.branches[index]
            edge.observation, edge.upper = branch.observation, np.inf
            edge.vector = s.blocks[branch.block].fallback
    option.lower, option.turn, upper = reward, tally.turn, reward
    for index in range(count):
        edge, branch = s.edges[option.edges + index], s.branches[index]
        if edge.child and s.nodes[edge.child].lower * branch.chance > edge.lower:
            edge.vector = s.nodes[edge.child].vector
        edge.vector, edge.lower = best_vector(
            s, s.joint, branch.first, branch.stop, signed(edge.vector), signed(edge.vectors_seen)
        )
        edge.vectors_seen = s.vectors[branch.block].stamp
        option.lower += s.discount * edge.lower
        if both:
            edge.child = edge.child or node_for(s, index, not both)
            interpolate(s, index, option.edges + index)
            upper += s.discount * edge.upper
    if both and upper < option.upper:
        option.upper, tally.changes = upper, tally.changes + 1


@part
def _choose(s: Search, edges: int, count: int) -> int:
    """The branch to descend by, or -1 if none is worth it."""
    tally, chosen, widest = s.tally[0], -1, 0.0
    tally.threshold /= s.discount
    left = _uniform(s.tally)
    for index in range(count):
        edge, chance = s.edges[edges + index], s.branches[index].chance
        left -= chance
        if tally.following and left < 0:
            return index
        excess = _weighed(s.tally, edge.upper - edge.lower - chance * tally.threshold)
        if not tally.following and excess > widest:
            chosen, widest = index, excess
    return chosen


@part
def _heir(s: Search, index: int, number: int, count: int) -> int:
    """If a branch's gap comes from the `count` nodes of its mixture, one of those; or else -1.

    Such a belief needs no node of its own. The mixture's remainder counts as certain beliefs.
    """
    tally, edge, branch = s.tally[0], s.edges[number], s.branches[index]
    share, mixed, heir, corner, widest = _LOSS * (1 - s.discount), 0.0, -1, -1, 0.0
    threshold = tally.threshold * (1 - share)
    for column in range(count):
        point, weight = signed(s.candidates[column].node), s.candidates[column].weight
        recall(s, point)
        node = s.nodes[point]
        mixed += weight * node.lower
        excess = _weighed(s.tally, weight * (node.upper - node.lower - threshold))
        if excess > widest:
            heir, widest = point, excess
    for row in range(branch.stop - branch.first):
        place, weight = s.joint[branch.first + row].place, s.tableau[0, row]
        slot = s.block_first[branch.block] + place
        mixed += weight * s.floors[slot]
        gap = s.corners[s.block_states[slot]] - s.floors[slot]
        excess = _weighed(s.tally, weight * (gap - threshold))
        if excess > widest:
            corner, widest = place, excess
    if widest == 0 or mixed - edge.lower >= share * (edge.upper - edge.lower):
        return -1
    tally.threshold = threshold
    if corner < 0:
        return heir
    s.joint[branch.first].place, s.joint[branch.first].chance = corner, 1.0
    branch.stop, branch.chance = branch.first + 1, 1.0
    return node_for(s, index, corner >= 0)


@inner_kernel
def _has_room(tallies: Array) -> bool:
    used, most = tallies[0], tallies[1]
    return bool(
        (used.nodes < most.nodes)
        & (used.entries < most.entries)
        & (used.edges < most.edges)
        & (used.vectors < most.vectors)
        & (used.values < most.values)
        & (used.links < most.links)
    )


@inner_kernel
def _uniform(tallies: Array) -> float:
    """A linear congruential draw, so that equal work gives equal results."""
    tallies[0].random = tallies[0].random * 6364136223846793005 + 1442695040888963407
    return (tallies[0].random >> 11) * 2.0**-53 + 0.5


@inner_kernel
def _weighed(tallies: Array, excess: float) -> float:
    """In a drawn trial, the greatest of these falls on each with a chance in proportion to it."""
    return excess / (1e-9 - np.log(_uniform(tallies))) if tallies[0].drawn else excess
