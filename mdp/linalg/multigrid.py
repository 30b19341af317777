"""Aggregation multigrid, for chains that mix slowly, such as queues and large grids.

The ILU smoother removes the error that differs between neighbouring states. The remaining error is
nearly constant over strongly coupled states, so it is solved for on a coarse chain in which they
are aggregated, recursively. Each level applies pairwise aggregation repeatedly (Notay, 2010).
An aggregate lies within one block of states, so that every step runs on all cores.

PyAMG is not used: on these equations its AIR solver is slower, and Ruge-Stuben often diverges.
"""

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import lean_kernel, signed, unsigned
from mdp._utils.threads import in_blocks
from mdp.linalg.banded import BandedLU, BandOrdering
from mdp.linalg.equations import ChainEquations, ChainRows, chain_rows

_COARSEST_STATES = 100  # A chain this small is solved by elimination.
_STRONG = 0.25  # A coupling is strong if it is at least this fraction of its state's strongest.
# A state is left to the smoother if moving is at most this fraction as probable as terminating.
_DOMINANT = 0.25
_MAX_COARSENING_RATIO = 0.7  # Recursion stops at a level that keeps more of the states than this.
_VISIT_SWEEPS = 3  # ILU steps spent on estimating the weights.
_WORK_PER_LEVEL = 30_000  # Python's overhead on each level of a cycle, in entries read.
_FREE, _DROPPED = -1, -2  # The groups of states that are not yet aggregated, and will not be.
_HASH_SIZE = 4093  # A prime, so that the strides of a lattice do not collide.

SETUP_PASSES = 20
"""The approximate cost of building the levels, in passes over the finest matrix."""


class Multigrid:
    """One multigrid cycle, used as a preconditioner.

    Work on the finest level is the most costly, so it aggregates three times, and smooths only
    after the coarse correction. The others aggregate twice, and also smooth before it, unless they
    are so small that Python's overhead would dominate.

    Attributes:
        fine: The equations to smooth. They may be replaced by others that differ in a few rows.
        work: The cost of a cycle, in entries read.
    """

    def __init__(self, fine: ChainEquations, is_finest: bool = True) -> None:
        self.fine, self._weights = fine, _approximate_visits(fine)
        self._presmooths = not is_finest and fine.work > 4 * _WORK_PER_LEVEL
        self._groups, chain, bounds, slots = _aggregate(
            fine.chain, fine.discount, self._weights, fine.bounds, fine.slots, _DOMINANT
        )
        for _ in range(2 if is_finest else 1):
            merged, chain, bounds, slots = _aggregate(
                chain, 1.0, np.ones(bounds[-1]), bounds, slots, 0.0
            )
            in_blocks(_compose, fine.bounds, self._groups, merged)
        self._coarse_bounds = bounds
        self._coarse: Multigrid | ChainEquations | _CoarsestLevel
        if chain.rows.size <= _COARSEST_STATES:
            self._coarse, self._w_cycle = _CoarsestLevel(chain), False
        else:
            coarse = ChainEquations(chain, 1.0)
            shrinks = coarse.n < _MAX_COARSENING_RATIO * fine.n
            self._coarse = Multigrid(coarse, is_finest=False) if shrinks else coarse
            # A W-cycle visits the coarse level twice, which compensates for crude aggregation. It
            # is used if that level is much cheaper, but not dominated by Python's overhead.
            self._w_cycle = _WORK_PER_LEVEL / 4 < coarse.work < fine.work / 2
        smoothing = (1 + self._presmooths) * fine.work
        self.work: float = smoothing + _WORK_PER_LEVEL + (1 + self._w_cycle) * self._coarse.work

    def precondition(self, rhs: Array, transposed: bool = False) -> tuple[Array, Array]:
        """A coarse-level correction, with ILU smoothing.

        Returns the approximate solution x, and the matrix times x.
        """
        fine, coarse_rhs, guess = self.fine, np.empty(self._coarse_bounds[-1]), np.empty(rhs.size)
        # The weights go with the restriction, and so in the transpose with the prolongation.
        weights = np.ones(rhs.size) if transposed else self._weights
        residual = rhs
        if self._presmooths:
            smoothed, product = fine.precondition(rhs, transposed)
            residual = rhs - product
        arguments = (fine.bounds, self._coarse_bounds, self._groups, weights, residual, coarse_rhs)
        in_blocks(_restrict, fine.blocks, *arguments)
        x, product = self._coarse.precondition(coarse_rhs, transposed)
        if self._w_cycle:
            x += self._coarse.precondition(np.subtract(coarse_rhs, product, product), transposed)[0]
        in_blocks(_prolong, fine.bounds, self._groups, x, guess)
        if transposed:
            guess *= self._weights
        if self._presmooths:
            guess += smoothed
        return fine.precondition(rhs, transposed, guess)


class _CoarsestLevel:
    """The coarsest chain, solved by dense elimination."""

    def __init__(self, chain: ChainRows) -> None:
        n = chain.rows.size
        self._band = BandedLU(BandOrdering(frozen(np.arange(n), np.int32), max(0, n - 1)))
        self.work = n * n
        self._band.factor(chain, 1.0)

    def precondition(self, rhs: Array, transposed: bool) -> tuple[Array, Array]:
        return self._band.solve(rhs, transposed=transposed), rhs


def _approximate_visits(equations: ChainEquations) -> Array:
    """Each state's approximate visit frequency, which weights it within its aggregate.

    With equal weights, an aggregate of a nearly absorbing state and its predecessor would seem easy
    to leave, and the cycle would diverge.
    """
    visits = np.ones(equations.n)
    arrivals = np.full(equations.n, equations.multiply(visits).mean())
    for _ in range(_VISIT_SWEEPS):
        visits = equations.precondition(arrivals, True, visits)[0]
    # A weight of 0 would make the coarse matrix singular.
    return np.maximum(visits, 1e-9)


def _aggregate(
    chain: ChainRows, discount: float, weights: Array, bounds: Array, slots: Array, dominant: float
) -> tuple[Array, ChainRows, Array, Array]:
    """Each state's aggregate, and the chain among the aggregates with its `bounds` and `slots`.

    The differences of `slots` bound the number of entries in each block.
    """
    blocks = np.arange(bounds.size)
    groups, heads, next_member, joined = np.empty((4, chain.rows.size), np.int32)
    members = bounds, groups, heads, next_member
    counts = np.array(
        in_blocks(_match_pairs, blocks, *chain, discount, dominant, *members, joined), np.int64
    )[:, 0]
    coarse_bounds = np.append(0, np.cumsum(counts))
    in_blocks(_renumber, blocks, bounds, coarse_bounds, groups)
    # Each aggregate may need one more entry, for termination, and each block one for scratch.
    slots, n = slots + coarse_bounds + blocks, coarse_bounds[-1]
    coarse = (
        np.empty(n + blocks.size, np.uint32),
        np.empty(slots[-1], np.uint32),
        np.empty(slots[-1]),
    )
    rows, places = np.empty(n, np.int32), np.zeros((counts.size, _HASH_SIZE), np.uint32)
    arguments = (weights, *members, coarse_bounds, slots, places, rows, *coarse)
    used = np.array(in_blocks(_sum_rows, blocks, *chain, discount, *arguments), np.int64)[:, 0]
    return groups, chain_rows(*coarse, rows), coarse_bounds, np.append(0, np.cumsum(used))


@lean_kernel
def _restrict(
    bounds: Array,
    coarse_bounds: Array,
    groups: Array,
    weights: Array,
    amounts: Array,
    totals: Array,
    block: int,
    _: int,
) -> None:
    for group in range(unsigned(coarse_bounds[block]), unsigned(coarse_bounds[block + 1])):
        totals[group] = 0.0
    for i in range(unsigned(bounds[block]), unsigned(bounds[block + 1])):
        if groups[i] >= 0:
            totals[unsigned(groups[i])] += weights[i] * amounts[i]


@lean_kernel
def _prolong(groups: Array, coarse: Array, fine: Array, begin: int, end: int) -> None:
    for i in range(unsigned(begin), unsigned(end)):
        fine[i] = coarse[unsigned(groups[i])] if groups[i] >= 0 else 0.0


@lean_kernel
def _compose(groups: Array, merged: Array, begin: int, end: int) -> None:
    for i in range(unsigned(begin), unsigned(end)):
        groups[i] = merged[unsigned(groups[i])] if groups[i] >= 0 else _DROPPED


@lean_kernel
def _renumber(bounds: Array, coarse_bounds: Array, groups: Array, block: int, _: int) -> None:
    shift = bounds[block] - coarse_bounds[block]
    for i in range(unsigned(bounds[block]), unsigned(bounds[block + 1])):
        groups[i] -= shift * (groups[i] >= 0)


@lean_kernel
def _match_pairs(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    dominant: float,
    bounds: Array,
    groups: Array,
    heads: Array,
    next_member: Array,
    joined: Array,
    block: int,
    _: int,
) -> tuple[int]:
    """Pair each state with its most probable unmatched successor, if that coupling is strong.

    Otherwise it joins the aggregate of its most probable successor, unless that state has itself
    `joined` one. So a tree's many leaves are aggregated, but no long path is. States that mostly
    terminate are dropped, since they would stay alone on every level.

    An aggregate is a linked list, from `heads` through `next_member`. Aggregates are numbered from
    the block's first state. Returns how many there are.
    """
    begin, end = unsigned(bounds[block]), unsigned(bounds[block + 1])
    for i in range(begin, end):
        groups[i], next_member[i], joined[i] = _FREE, -1, False
        if dominant:
            moving, termination = 0.0, 1.0 - discount
            if rows[i] >= 0:
                for k in range(indptr[unsigned(rows[i])], indptr[unsigned(rows[i] + 1)]):
                    termination += probabilities[k] * (successors[k] == rows.size)
                    moving += probabilities[k] * (
                        (successors[k] != i) & (successors[k] < rows.size)
                    )
            if moving <= dominant * termination:
                groups[i] = _DROPPED
    count = begin
    for i in range(begin, end):
        if groups[i] != _FREE:
            continue
        strongest = strongest_free = 0.0
        neighbour = free = i
        if rows[i] >= 0:
            for k in range(indptr[unsigned(rows[i])], indptr[unsigned(rows[i] + 1)]):
                j = unsigned(successors[k])
                coupling = probabilities[k] * ((j != i) & (j < rows.size))
                j = j if (begin <= j) & (j < end) else i
                neighbour = j if coupling > strongest else neighbour
                strongest = max(strongest, coupling)
                coupling *= (groups[j] == _FREE) & (j != i)
                free = j if coupling > strongest_free else free
                strongest_free = max(strongest_free, coupling)
        if strongest_free > _STRONG * strongest:
            groups[i] = groups[free] = count
            heads[count], next_member[i] = i, free
            count += unsigned(1)
        elif groups[neighbour] >= 0 and not joined[neighbour]:
            groups[i] = group = unsigned(groups[neighbour])
            heads[group], next_member[i], joined[i] = i, heads[group], True
        else:
            groups[i], heads[count] = count, i
            count += unsigned(1)
    return (signed(count - begin),)


@lean_kernel
def _sum_rows(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    weights: Array,
    bounds: Array,
    groups: Array,
    heads: Array,
    next_member: Array,
    coarse_bounds: Array,
    slots: Array,
    places: Array,
    to_rows: Array,
    to_indptr: Array,
    to_successors: Array,
    totals: Array,
    block: int,
    _: int,
) -> tuple[int]:
    """Write each aggregate's weighted sum of rows. The first entry of a row is termination.

    `places` is a hash table of where each successor is in the row. A collision only repeats one.
    Returns the number of entries.
    """
    size, n, n_groups = unsigned(slots[block]), unsigned(rows.size), unsigned(to_rows.size)
    places, shift = places[block], bounds[block] - coarse_bounds[block]
    for group in range(coarse_bounds[block], coarse_bounds[block + 1]):
        begin, i = size, heads[group + shift]
        to_rows[group], to_indptr[group + block] = group + block, begin
        to_successors[begin], termination, size = n_groups, 0.0, size + unsigned(1)
        while i >= 0:
            row, weight = rows[unsigned(i)], weights[unsigned(i)]
            termination += weight * (1.0 - discount if row >= 0 else 1.0)
            if row >= 0:
                for k in range(indptr[unsigned(row)], indptr[unsigned(row + 1)]):
                    amount = weight * discount * probabilities[k]
                    if successors[k] == n or groups[successors[k]] < 0:
                        termination += amount
                        continue
                    target = np.uint32(groups[successors[k]])
                    key = target % np.uint32(_HASH_SIZE)
                    place = max(unsigned(places[key]), begin)
                    is_new = to_successors[place] != target
                    totals[size], place = 0.0, size if is_new else place
                    places[key], to_successors[place] = place, target
                    totals[place] += amount
                    size += unsigned(is_new)
            i = next_member[unsigned(i)]
        totals[begin] = termination
    to_indptr[coarse_bounds[block + 1] + block] = size
    return (signed(size) - slots[block],)
