"""Aggregation multigrid, for chains that mix slowly, such as queues and large grids.

The ILU smoother removes the error that differs between neighbouring states. The remaining error is
nearly constant over strongly coupled states, so it is solved for on a coarse chain in which they
are aggregated, recursively. Each level applies pairwise aggregation twice (Notay, 2010).
"""

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import lean_kernel, signed, unsigned
from mdp.linalg.banded import BandedLU, BandOrdering
from mdp.linalg.equations import ChainEquations, ChainRows, Triangle, chain_rows

_COARSEST_STATES = 100  # A chain this small is solved by elimination.
_STRONG = 0.25  # A coupling is strong if it is at least this fraction of its state's strongest.
_MAX_AGGREGATE = 3  # A state with no free partner may join a pair.
_MAX_COARSENING_RATIO = 0.7  # Recursion stops at a level that keeps more of the states than this.
_VISIT_SWEEPS = 2  # ILU steps spent on estimating the weights.
_WORK_PER_LEVEL = 15_000  # Python's overhead on each level of a cycle, in entries read.

SETUP_PASSES = 25
"""The approximate cost of building the levels, in passes over the finest matrix."""


class Multigrid:
    """One multigrid cycle, used as a preconditioner.

    Attributes:
        work: The cost of a cycle, in entries read.
    """

    def __init__(self, fine: ChainEquations) -> None:
        self._fine, self._weights = fine, _approximate_visits(fine)
        pairs, chain = _aggregate(fine, self._weights)
        halved = ChainEquations(chain, 1.0)
        quadruples, chain = _aggregate(halved, np.ones(halved.n))
        coarse = ChainEquations(chain, 1.0)
        self._groups, self._size = quadruples[pairs], coarse.n
        self._coarse: Multigrid | ChainEquations | _CoarsestLevel
        if coarse.n <= _COARSEST_STATES:
            self._coarse = _CoarsestLevel(chain)
        else:
            self._coarse = (
                Multigrid(coarse) if coarse.n < _MAX_COARSENING_RATIO * fine.n else coarse
            )
        # A W-cycle visits the coarse level twice, which compensates for crude aggregation. It is
        # used if that level is much cheaper than this one, but not dominated by Python's overhead.
        self._w_cycle = _WORK_PER_LEVEL / 2 < coarse.work < fine.work / 2.5
        self.work: int = 2 * fine.work + _WORK_PER_LEVEL + (1 + self._w_cycle) * self._coarse.work

    def precondition(self, rhs: Array, transposed: bool = False) -> tuple[Array, Array]:
        """A coarse-level correction followed by ILU smoothing, or the reverse if transposed.

        Returns the approximate solution x, and the matrix times x.
        """
        fine, groups, weights = self._fine, self._groups, self._weights
        if transposed:
            x, product = fine.precondition(rhs, True)
            x += weights * self._solve_coarse(np.bincount(groups, rhs - product), True).take(groups)
            return x, fine.multiply(x, True)
        coarse_rhs = np.zeros(self._size)
        _restrict(groups, weights, rhs, coarse_rhs)
        return fine.precondition(rhs, guess=self._solve_coarse(coarse_rhs, False).take(groups))

    def _solve_coarse(self, rhs: Array, transposed: bool) -> Array:
        x, product = self._coarse.precondition(rhs, transposed)
        if self._w_cycle:
            x += self._coarse.precondition(rhs - product, transposed)[0]
        return x


class _CoarsestLevel:
    """The coarsest chain, solved by dense elimination."""

    def __init__(self, chain: ChainRows) -> None:
        n = chain.rows.size
        self._band, self.work = BandedLU(BandOrdering(frozen(np.arange(n), np.int32), n - 1)), n * n
        self._band.factor(chain, 1.0)

    def precondition(self, rhs: Array, transposed: bool) -> tuple[Array, Array]:
        return self._band.solve(rhs, transposed=transposed), rhs


def _approximate_visits(chain: ChainEquations) -> Array:
    """Each state's approximate visit frequency, which weights it within its aggregate.

    With equal weights, an aggregate of a nearly absorbing state and its predecessor would seem easy
    to leave, and the cycle would diverge.
    """
    visits, arrivals = np.ones(chain.n), chain.row_sums.mean()
    for _ in range(_VISIT_SWEEPS):
        visits += chain.solve_ilu(arrivals - chain.multiply(visits, True), True)
    # A weight of 0 would make the coarse matrix singular.
    return np.maximum(visits, 1e-9)


def _aggregate(fine: ChainEquations, weights: Array) -> tuple[Array, ChainRows]:
    """Each state's aggregate, and the chain among the aggregates."""
    n, size = fine.n, fine.work
    groups, heads, next_member = np.full((3, n), -1, np.int64)
    count = _match_pairs(fine.lower, fine.upper, groups, heads, next_member, np.zeros(n, np.int32))
    rows = np.zeros(count + 1, np.uint32), np.empty(size, np.uint32), np.empty(size)
    members = groups, heads[:count], next_member
    _sum_rows(
        fine.lower, fine.upper, fine.row_sums, weights, *members, np.zeros(count, np.uint32), rows
    )
    return groups, chain_rows(*rows)


@lean_kernel
def _restrict(groups: Array, weights: Array, amounts: Array, totals: Array) -> None:
    for i in range(groups.size):
        totals[unsigned(groups[i])] += weights[i] * amounts[i]


@lean_kernel
def _match_pairs(
    lower: Triangle, upper: Triangle, groups: Array, heads: Array, next_member: Array, sizes: Array
) -> int:
    """Pair each state with its most probable unmatched successor, if that coupling is strong.

    Otherwise it joins the aggregate of its most probable successor, or stays alone. An aggregate is
    a linked list, from `heads` through `next_member`. Returns the number of aggregates.
    """
    count = 0
    for i in range(groups.size):
        if groups[i] >= 0:
            continue
        strongest = strongest_free = 0.0
        strongest_neighbour = free = -1
        for starts, columns, weights in (lower, upper):
            for k in range(starts[i], starts[i + 1]):
                if weights[k] > strongest:
                    strongest, strongest_neighbour = weights[k], signed(columns[k])
                if weights[k] > strongest_free and groups[columns[k]] < 0:
                    strongest_free, free = weights[k], signed(columns[k])
        if strongest_free > _STRONG * strongest:
            groups[i] = groups[free] = count
            heads[count], next_member[i], sizes[count] = i, free, 2
            count += 1
        elif strongest_neighbour >= 0 and sizes[groups[strongest_neighbour]] < _MAX_AGGREGATE:
            groups[i] = group = groups[strongest_neighbour]
            heads[group], next_member[i] = i, heads[group]
            sizes[group] += 1
        else:
            groups[i], heads[count], sizes[count] = count, i, 1
            count += 1
    return count


@lean_kernel
def _sum_rows(
    lower: Triangle,
    upper: Triangle,
    row_sums: Array,
    state_weights: Array,
    groups: Array,
    heads: Array,
    next_member: Array,
    slots: Array,
    rows: Triangle,
) -> None:
    """Write each aggregate's weighted sum of rows. The first entry of a row is termination."""
    indptr, successors, totals = rows
    size = unsigned(0)
    for group in range(heads.size):
        begin, i = size, heads[group]
        successors[size], totals[size] = heads.size, 0.0
        size += unsigned(1)
        while i >= 0:
            totals[begin] += state_weights[i] * row_sums[i]
            for starts, columns, weights in (lower, upper):
                for k in range(starts[i], starts[i + 1]):
                    target = unsigned(groups[columns[k]])
                    if slots[target] <= begin:
                        slots[target], successors[size], totals[size] = size, target, 0.0
                        size += unsigned(1)
                    totals[slots[target]] += state_weights[i] * weights[k]
            i = next_member[i]
        indptr[group + 1] = size
