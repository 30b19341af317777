"""Aggregation multigrid, for chains that mix slowly, such as queues and large grids.

The ILU smoother removes the error that differs between neighbouring states. The remaining error is
nearly constant over strongly coupled states, so it is solved for on a coarse chain in which they
are aggregated, recursively. Each level applies pairwise aggregation repeatedly (Notay, 2010).
An aggregate lies within one block of states, so that every step runs on all cores.
"""

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import lean_kernel, signed, unsigned
from mdp._utils.threads import in_blocks
from mdp.linalg.banded import BandedLU, BandOrdering
from mdp.linalg.equations import ChainEquations, ChainRows, chain_rows

_COARSEST_STATES = 100  # A chain this small is solved by elimination.
_STRONG = 0.25  # A coupling is strong if it is at least this fraction of its state's strongest.
_MAX_AGGREGATE = 3  # A state with no free partner may join a pair.
_MAX_COARSENING_RATIO = 0.7  # Recursion stops at a level that keeps more of the states than this.
_VISIT_SWEEPS = 2  # ILU steps spent on estimating the weights.
_WORK_PER_LEVEL = 30_000  # Python's overhead on each level of a cycle, in entries read.
_HASH_SIZE = 4093  # A prime, so that the strides of a lattice do not collide.

SETUP_PASSES = 20
"""The approximate cost of building the levels, in passes over the finest matrix."""


class Multigrid:
    """One multigrid cycle, used as a preconditioner.

    The finest level aggregates three times, since work on it is mostly smoothing, and the others
    twice.

    Attributes:
        fine: The equations to smooth. They may be replaced by others that differ in a few rows.
        work: The cost of a cycle, in entries read.
    """

    def __init__(self, fine: ChainEquations, aggregations: int = 3) -> None:
        self.fine, self._weights = fine, _approximate_visits(fine)
        self._groups, chain, bounds, slots = _aggregate(
            fine.chain, fine.discount, self._weights, fine.bounds, fine.slots
        )
        for _ in range(aggregations - 1):
            merged, chain, bounds, slots = _aggregate(
                chain, 1.0, np.ones(bounds[-1]), bounds, slots
            )
            in_blocks(_compose, fine.bounds, self._groups, merged)
        self._coarse_bounds = bounds
        self._coarse: Multigrid | ChainEquations | _CoarsestLevel
        if chain.rows.size <= _COARSEST_STATES:
            self._coarse, self._w_cycle = _CoarsestLevel(chain), False
        else:
            coarse = ChainEquations(chain, 1.0)
            shrinks = coarse.n < _MAX_COARSENING_RATIO * fine.n
            self._coarse = Multigrid(coarse, 2) if shrinks else coarse
            # A W-cycle visits the coarse level twice, which compensates for crude aggregation. It
            # is used if that level is much cheaper, but not dominated by Python's overhead.
            self._w_cycle = _WORK_PER_LEVEL / 4 < coarse.work < fine.work / 2
        self.work: float = fine.work + _WORK_PER_LEVEL + (1 + self._w_cycle) * self._coarse.work

    def precondition(self, rhs: Array, transposed: bool = False) -> tuple[Array, Array]:
        """A coarse-level correction followed by ILU smoothing.

        Returns the approximate solution x, and the matrix times x.
        """
        fine, coarse_rhs, guess = self.fine, np.empty(self._coarse_bounds[-1]), np.empty(rhs.size)
        # The weights go with the restriction, and so in the transpose with the prolongation.
        weights = np.ones(rhs.size) if transposed else self._weights
        arguments = (fine.bounds, self._coarse_bounds, self._groups, weights, rhs, coarse_rhs)
        in_blocks(_restrict, fine.blocks, *arguments)
        x, product = self._coarse.precondition(coarse_rhs, transposed)
        if self._w_cycle:
            x += self._coarse.precondition(np.subtract(coarse_rhs, product, product), transposed)[0]
        in_blocks(_prolong, fine.bounds, self._groups, x, guess)
        return fine.precondition(rhs, transposed, guess * self._weights if transposed else guess)


class _CoarsestLevel:
    """The coarsest chain, solved by dense elimination."""

    def __init__(self, chain: ChainRows) -> None:
        n = chain.rows.size
        self._band, self.work = BandedLU(BandOrdering(frozen(np.arange(n), np.int32), n - 1)), n * n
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
    chain: ChainRows, discount: float, weights: Array, bounds: Array, slots: Array
) -> tuple[Array, ChainRows, Array, Array]:
    """Each state's aggregate, and the chain among the aggregates with its `bounds` and `slots`.

    The differences of `slots` bound the number of entries in each block.
    """
    blocks = np.arange(bounds.size)
    groups, heads, next_member, sizes = np.empty((4, chain.rows.size), np.int32)
    members = bounds, groups, heads, next_member
    counts = np.array(in_blocks(_match_pairs, blocks, *chain, *members, sizes), np.int64)[:, 0]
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
        totals[unsigned(groups[i])] += weights[i] * amounts[i]


@lean_kernel
def _prolong(groups: Array, coarse: Array, fine: Array, begin: int, end: int) -> None:
    for i in range(unsigned(begin), unsigned(end)):
        fine[i] = coarse[unsigned(groups[i])]


@lean_kernel
def _compose(groups: Array, merged: Array, begin: int, end: int) -> None:
    for i in range(unsigned(begin), unsigned(end)):
        groups[i] = merged[unsigned(groups[i])]


@lean_kernel
def _renumber(bounds: Array, coarse_bounds: Array, groups: Array, block: int, _: int) -> None:
    shift = bounds[block] - coarse_bounds[block]
    for i in range(unsigned(bounds[block]), unsigned(bounds[block + 1])):
        groups[i] -= shift


@lean_kernel
def _match_pairs(
    rows: Array,
    indptr: Array,
    successors: Array,
    probabilities: Array,
    bounds: Array,
    groups: Array,
    heads: Array,
    next_member: Array,
    sizes: Array,
    block: int,
    _: int,
) -> tuple[int]:
    """Pair each state with its most probable unmatched successor, if that coupling is strong.

    Otherwise it joins the aggregate of its most probable successor, or stays alone. An aggregate is
    a linked list, from `heads` through `next_member`. Aggregates are numbered from the block's
    first state. Returns how many there are.
    """
    begin, end = unsigned(bounds[block]), unsigned(bounds[block + 1])
    for i in range(begin, end):
        groups[i] = next_member[i] = -1
    count = begin
    for i in range(begin, end):
        if groups[i] >= 0:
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
                coupling *= (groups[j] < 0) & (j != i)
                free = j if coupling > strongest_free else free
                strongest_free = max(strongest_free, coupling)
        if strongest_free > _STRONG * strongest:
            groups[i] = groups[free] = count
            heads[count], next_member[i], sizes[count] = i, free, 2
            count += unsigned(1)
        elif neighbour != i and sizes[unsigned(groups[neighbour])] < _MAX_AGGREGATE:
            groups[i] = group = unsigned(groups[neighbour])
            heads[group], next_member[i] = i, heads[group]
            sizes[group] += 1
        else:
            groups[i], heads[count], sizes[count] = count, i, 1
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
                    if successors[k] == n:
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
