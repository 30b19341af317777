"""Aggregation multigrid, for chains that mix slowly: queues, maps, widely different time scales.

Incomplete factors remove the error that differs between neighbours. What is left is nearly equal
among states that are strongly linked, so it is solved for on a smaller chain in which they are
merged, and so on down. The pairing follows Notay's.
"""

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import lean_kernel, signed, unsigned
from mdp.linalg.banded import Band, Line
from mdp.linalg.equations import Equations, Moves, Triangle, moves_of

_FEW_STATES = 100
_STRONG = 0.25  # A link is strong if it has this share of the weight of its state's strongest.
_MOST_MEMBERS = 3
_VISIT_SWEEPS = 2
_WORK_A_LEVEL = 15_000  # What Python adds to a cycle.

SETUP_PASSES = 25
"""About how many passes over the chain it takes to prepare a cycle."""


class Multigrid:
    """One cycle over ever smaller chains, as a preconditioner.

    Attributes:
        work: The cost of a cycle, counted in moves.
    """

    def __init__(self, fine: Equations) -> None:
        self._fine, self._shares = fine, _rough_visits(fine)
        pairs, moves = _merged(fine, self._shares)
        halved = Equations(moves, 1.0)
        fours, moves = _merged(halved, np.ones(halved.n))
        coarse = Equations(moves, 1.0)
        self._groups, self._size = fours[pairs], coarse.n
        self._below: Multigrid | Equations | _Exact
        if coarse.n <= _FEW_STATES:
            self._below = _Exact(moves)
        else:
            self._below = Multigrid(coarse) if coarse.n < 0.7 * fine.n else coarse
        # Going down twice makes up for the crude merging, but only a much smaller chain affords it.
        # On a tiny one, Python would take longer than the arithmetic.
        self._twice = _WORK_A_LEVEL / 2 < coarse.work < fine.work / 2.5
        self.work: int = 2 * fine.work + _WORK_A_LEVEL + (1 + self._twice) * self._below.work

    def step(self, right: Array, transposed: bool = False) -> tuple[Array, Array]:
        """Solve on the merged chain and then with the incomplete factors; or back, if transposed.

        Returns the rough solution, and the matrix times it.
        """
        fine, groups, shares = self._fine, self._groups, self._shares
        if transposed:
            x, image = fine.step(right, True)
            x += shares * self._solve_merged(np.bincount(groups, right - image), True).take(groups)
            return x, fine.times(x, True)
        merged = np.zeros(self._size)
        _add_up(groups, shares, right, merged)
        return fine.step(right, guess=self._solve_merged(merged, False).take(groups))

    def _solve_merged(self, right: Array, transposed: bool) -> Array:
        x, image = self._below.step(right, transposed)
        if self._twice:
            x += self._below.step(right - image, transposed)[0]
        return x


class _Exact:
    """The smallest chain, solved by elimination."""

    def __init__(self, moves: Moves) -> None:
        n = moves.rows.size
        self._band, self.work = Band(Line(frozen(np.arange(n), np.int32), n - 1)), n * n
        self._band.factor(moves, 1.0)

    def step(self, right: Array, transposed: bool) -> tuple[Array, Array]:
        return self._band.solve(right, transposed=transposed), right


def _rough_visits(chain: Equations) -> Array:
    """How often each state is visited, compared with its neighbours.

    A group must move as its members do in these shares. With equal shares, a group that holds a
    trap and the way into it would seem easy to leave, and the cycle would diverge.
    """
    visits, arrivals = np.ones(chain.n), chain.leaks.mean()
    for _ in range(_VISIT_SWEEPS):
        visits += chain.roughly_solve(arrivals - chain.times(visits, True), True)
    return np.maximum(visits, 1e-9)


def _merged(fine: Equations, weights: Array) -> tuple[Array, Moves]:
    """Each state's group, and the chain among the groups."""
    n, size = fine.n, fine.work
    groups, heads, following = np.full((3, n), -1, np.int64)
    count = _pair(fine.lower, fine.upper, groups, heads, following, np.zeros(n, np.int32))
    rows = np.zeros(count + 1, np.uint32), np.empty(size, np.uint32), np.empty(size)
    members = groups, heads[:count], following
    _merge(fine.lower, fine.upper, fine.leaks, weights, *members, np.zeros(count, np.uint32), rows)
    return groups, moves_of(*rows)


@lean_kernel
def _add_up(groups: Array, shares: Array, amounts: Array, totals: Array) -> None:
    for i in range(groups.size):
        totals[unsigned(groups[i])] += shares[i] * amounts[i]


@lean_kernel
def _pair(
    lower: Triangle, upper: Triangle, groups: Array, heads: Array, following: Array, sizes: Array
) -> int:
    """Pair each state with its likeliest free successor, or else add it to its likeliest's pair.

    A group's members are linked from its head by `following`. Returns the number of groups.
    """
    count = 0
    for i in range(groups.size):
        if groups[i] >= 0:
            continue
        strongest = strongest_free = 0.0
        likeliest = free = -1
        for starts, columns, weights in (lower, upper):
            for k in range(starts[i], starts[i + 1]):
                if weights[k] > strongest:
                    strongest, likeliest = weights[k], signed(columns[k])
                if weights[k] > strongest_free and groups[columns[k]] < 0:
                    strongest_free, free = weights[k], signed(columns[k])
        if strongest_free > _STRONG * strongest:
            groups[i] = groups[free] = count
            heads[count], following[i], sizes[count] = i, free, 2
            count += 1
        elif likeliest >= 0 and sizes[groups[likeliest]] < _MOST_MEMBERS:
            groups[i] = group = groups[likeliest]
            heads[group], following[i] = i, heads[group]
            sizes[group] += 1
        else:
            groups[i], heads[count], sizes[count] = count, i, 1
            count += 1
    return count


@lean_kernel
def _merge(
    lower: Triangle,
    upper: Triangle,
    leaks: Array,
    shares: Array,
    groups: Array,
    heads: Array,
    following: Array,
    places: Array,
    rows: Triangle,
) -> None:
    """Add up each group's rows, in their `shares`. A row's first entry is for the end."""
    indptr, successors, totals = rows
    size = unsigned(0)
    for group in range(heads.size):
        begin, i = size, heads[group]
        successors[size], totals[size] = heads.size, 0.0
        size += unsigned(1)
        while i >= 0:
            totals[begin] += shares[i] * leaks[i]
            for starts, columns, weights in (lower, upper):
                for k in range(starts[i], starts[i + 1]):
                    to = unsigned(groups[columns[k]])
                    if places[to] <= begin:
                        places[to], successors[size], totals[size] = size, to, 0.0
                        size += unsigned(1)
                    totals[places[to]] += shares[i] * weights[k]
            i = following[i]
        indptr[group + 1] = size
