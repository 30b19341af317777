"""Policy iteration, which needs few rounds however slowly a model mixes.

It is Newton's method on the Bellman equation: each round solves the greedy policy's equations for
the correction that would cancel the residual. A rough solution will do while the policy is still
changing. Improvement carries news only one state a round, so Gauss-Seidel sweeps carry it further.
"""

import math
from collections import Counter
from typing import Protocol

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.banded import Band, Line, grows_fast, line_within
from mdp.linalg.elimination import along_paths
from mdp.linalg.equations import Moves, moves_of
from mdp.linalg.iterative import IterativeSolver
from mdp.linalg.portfolio import Forecasts, Pace
from planners.exact.solvers.gauss_seidel import gauss_seidel_sweep
from planners.exact.solvers.state import Search
from planners.exact.sparse_model import SparseModel, policy_hash

_SWEEPS_A_SOLVE, _SMALL_FLOPS = 8, 5e6
_RENUMBERING_SWEEPS, _WORK_A_PATH, _SAMPLES = 8, 30, 2000
_SHARE = 0.03  # Evaluation may leave this share of the residual.
_PATIENCE, _USUAL_ROUNDS, _MOST_TRIPS = 4, 6, 3

# At discount 1 a poor policy may take 1e300 steps to end. So corrections look only so far ahead,
# and further whenever that holds them back.
_FIRST_HORIZON, _LAST_HORIZON, _HORIZON_GROWTH = 1e3, 1e13, 30


class BandedPolicyIteration:
    """Evaluation by elimination along a band, if one is found that costs only a few sweeps."""

    def __init__(self, search: Search) -> None:
        self._search = search

    def appraise(self) -> float:
        """Look for the band."""
        sparse = self._search.sparse
        flops = _SWEEPS_A_SOLVE * sparse.successors.size + _SMALL_FLOPS
        width = int((flops / sparse.n_states) ** 0.5)
        line = line_within(sparse.indptr[sparse.first], sparse.successors, width)
        if line is None:
            return math.inf
        self._evaluator = _AlongBand(line)
        return _USUAL_ROUNDS * (self._evaluator.work + sparse.work)

    def steps(self) -> Forecasts:
        """One for each round."""
        return _rounds(self._search, self._evaluator)


class InexactPolicyIteration:
    """Evaluation by a preconditioned Krylov method. This finishes on any model."""

    def __init__(self, search: Search) -> None:
        self._search, self._evaluator = search, _ByIterating()

    def seldom_circles(self) -> bool:
        """Whether a few hubs cut all the policy's cycles, so that its equations are soon solved."""
        search, sparse, solver = self._search, self._search.sparse, self._evaluator.solver
        sample = np.random.default_rng(0).choice(sparse.successors, _SAMPLES)
        if 200 * np.unique(sample, return_counts=True)[1].max() < _SAMPLES:
            return False
        moves = moves_of(sparse.indptr, sparse.successors, sparse.probabilities, search.policy)
        solver.adopt(moves, sparse.discount)
        search.work += solver.work
        return 100 * int(solver.equations.upper[0][-1]) < sparse.n_states

    def steps(self) -> Forecasts:
        """One for each round."""
        return _in_a_good_order(self._search, self._evaluator)


def deterministic_policy_iteration(search: Search) -> Forecasts:
    """Evaluate by following each state's one path, if no pair has two outcomes."""
    return _in_a_good_order(search, _AlongPaths())


class _Evaluator(Protocol):
    """Solves a policy's equations, and knows a good `order` in which to sweep the states."""

    order: Array

    def solve(
        self, moves: Moves, discount: float, right: Array, share: float, rough: float, /
    ) -> tuple[Array, float]:
        """The solution, or one that leaves a share of the residual; and the work that it took."""


def _in_a_good_order(search: Search, evaluator: _Evaluator) -> Forecasts:
    """News travels, and memory is read, far faster where neighbours have near numbers."""
    sparse = search.sparse
    if not is_scrambled(sparse) or grows_fast(sparse.indptr[sparse.first], sparse.successors):
        yield from _rounds(search, evaluator)
        return
    with search.renumbered(breadth_first(sparse)):
        search.work += _RENUMBERING_SWEEPS * sparse.work
        yield from _rounds(search, evaluator)


def _rounds(search: Search, evaluator: _Evaluator) -> Forecasts:
    sparse, began, pace = search.sparse, search.work, Pace(search)
    horizon, steps = _FIRST_HORIZON, 0.0
    record, previous, seen = math.inf, search.spread, Counter[bytes]()
    while True:
        if search.spread < record / 2:
            record, seen = search.spread, Counter()
        seen[digest := policy_hash(search.policy)] += 1
        if _is_stuck(search, seen[digest], seen.total(), steps):
            search.settle()
            yield 0.0
        # Rough evaluations could send policies round in circles, so they sharpen until it stops.
        rough = _SHARE ** seen[digest] * 0.95 ** seen.total()
        # Near the end Newton's method converges quadratically, if the solutions keep up.
        gain, previous = search.spread / previous, search.spread
        rough = min(rough, gain**2)
        share = max(0.3 * search.enough / search.spread, 1e-10)

        values, residual = search.centred()
        moves = moves_of(sparse.indptr, sparse.successors, sparse.probabilities, search.policy)
        horizon = min(horizon / min(1.0, gain), _LAST_HORIZON)
        discount = sparse.discount if sparse.discount < 1 else 1 - 1 / horizon
        correction, work = evaluator.solve(moves, discount, residual, share, rough)
        np.add(values, correction, out=search.backup[:-1])
        steps = max(correction.max(), -correction.min()) / search.spread
        horizon = max(horizon, steps * _HORIZON_GROWTH)

        search.work += work
        if search.switched:
            # The longer the spread has stalled, the likelier it is that news is on its way.
            _spread_news(search, evaluator.order, work * (1 + seen.total()) / 3)
        search.improve(attained=True)
        # The spread says little until the last rounds, so expect at most half as much again.
        yield min(pace.forecast(search.spread, search.enough), (search.work - began) / 2)


def _is_stuck(search: Search, repeats: int, rounds: int, steps: float) -> bool:
    """Whether rounding is why the spread has not halved in `rounds`."""
    at_the_limit = search.spread < 64 * search.rounding or steps * _HORIZON_GROWTH > _LAST_HORIZON
    return repeats > 2 * _PATIENCE or (at_the_limit and rounds > _PATIENCE)


def _spread_news(search: Search, order: Array, budget: float) -> None:
    """Sweep downstream and back, as often as `budget` allows."""
    sparse = search.sparse
    each, ways = 3 * sparse.work, (order[::-1].copy(), order)
    for _ in range(min(_MOST_TRIPS, int(budget / each))):
        # Ending downstream would leave choices to be made on values of different ages.
        for way in ways:
            gauss_seidel_sweep(sparse.rows, sparse.discount, search.backup, way)
        search.work += each


class _AlongBand:
    """Exact solutions."""

    def __init__(self, line: Line) -> None:
        self._band = Band(line)
        self.work = line.position.size * (line.width + 12.0) ** 2 / 4
        self.order = np.empty(line.position.size, np.uint32)
        self.order[line.position] = np.arange(self.order.size)

    def solve(self, moves: Moves, discount: float, right: Array, *_: float) -> tuple[Array, float]:
        self._band.factor(moves, discount)
        return self._band.solve(right), self.work


class _AlongPaths:
    """Exact solutions."""

    order: Array

    def solve(self, moves: Moves, discount: float, right: Array, *_: float) -> tuple[Array, float]:
        self.order = np.arange(right.size, dtype=np.uint32)
        return along_paths(moves, discount, right), _WORK_A_PATH * right.size


class _ByIterating:
    """Solutions that leave a share of the residual."""

    def __init__(self) -> None:
        self.solver = IterativeSolver()

    def solve(
        self, moves: Moves, discount: float, right: Array, share: float, rough: float
    ) -> tuple[Array, float]:
        solver, began = self.solver, self.solver.work
        solver.adopt(moves, discount)
        order, x = solver.order, np.empty(right.size)
        with np.errstate(over="ignore", invalid="ignore"):
            x[order] = solver.solve(right[order], share, rough=rough)
        self.order = _in_runs(order)
        return x, solver.work - began


def _in_runs(order: Array) -> Array:
    """An order that reads memory in sequence, with the drift and the head, or hubs, of this one."""
    head, rest = order[: order.size // 50], np.ones(order.size, bool)
    rest[head] = False
    falling = 2 * order[: 1 + order.size // 2].mean() > order.size
    return np.r_[head, np.flatnonzero(rest).astype(np.uint32)[:: -1 if falling else 1]]


_LOCALITY_SAMPLES, _NEAR = 101, 64


def is_scrambled(sparse: SparseModel) -> bool:
    """Whether states with consecutive numbers mostly lead to unrelated places."""
    live = np.flatnonzero(sparse.nonterminal[:-1] & sparse.nonterminal[1:])
    states = live[
        np.random.default_rng(0).integers(live.size, size=_LOCALITY_SAMPLES if live.size else 0)
    ]
    starts, far = sparse.indptr[sparse.first[states[:, None] + np.arange(3)]], 0
    for low, middle, high in starts.tolist():
        size = min(middle - low, high - middle, _NEAR)
        one, other = (sparse.successors[k : k + size].astype(np.int64) for k in (low, middle))
        far += 4 * int(np.count_nonzero(np.abs(one - other) > _NEAR)) > size
    return 4 * far > 3 * _LOCALITY_SAMPLES


def breadth_first(sparse: SparseModel) -> Array:
    """The states in the order in which a search along every pair meets them."""
    order, met = (
        np.empty(sparse.n_states + 1, np.uint32),
        np.arange(sparse.n_states + 1) == sparse.n_states,
    )
    _meet(sparse.indptr[sparse.first], sparse.successors, met, order)
    return order[:-1]


@lean_kernel
def _meet(indptr: Array, successors: Array, met: Array, order: Array) -> None:
    root = size = unsigned(0)
    for done in range(unsigned(order.size - 1)):
        if done == size:
            while met[root]:
                root += unsigned(1)
            order[size], met[root], size = root, True, size + unsigned(1)
        for k in range(indptr[order[done]], indptr[order[done] + 1]):
            order[size] = ahead = successors[k]
            size, met[ahead] = size + unsigned(not met[ahead]), True
