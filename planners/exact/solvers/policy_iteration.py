"""Policy iteration, which needs few iterations however slowly a model mixes.

It is Newton's method on the Bellman equation (Puterman and Brumelle, 1979): each iteration solves
the greedy policy's linear equations for the correction that cancels the residual. An inexact
solution suffices while the policy is still changing. Policy improvement propagates a better action
by only one state per iteration, so Gauss-Seidel sweeps in between propagate it further.
"""

import math
from collections import Counter
from typing import Protocol

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.linalg.banded import BandedLU, BandOrdering, find_band_ordering, is_expander
from mdp.linalg.elimination import solve_deterministic
from mdp.linalg.equations import ONE_WAY, ChainRows
from mdp.linalg.iterative import IterativeSolver
from mdp.linalg.portfolio import ConvergenceRate, Forecasts
from planners.exact.graphs import TransitionGraph
from planners.exact.solvers.gauss_seidel import gauss_seidel_sweep, sweep_blocks
from planners.exact.solvers.state import SolverState
from planners.exact.sparse_model import SparseModel, at_policy, policy_hash, policy_values

# A band is used if factoring it costs at most this many sweeps plus this many flops.
_SWEEPS_PER_SOLVE, _SMALL_FLOPS = 8, 5e6
_REORDERING_SWEEPS = 8  # The cost of copying the model in another order.
_LONG_ROW = 32  # Longer rows carry values far in any order, and are costly to copy.
_WORK_PER_STATE = 15  # The cost of evaluating a deterministic chain.
_TYPICAL_ITERATIONS = 6
_EVALUATION_RTOL = 0.03  # An inexact evaluation may leave this fraction of the residual.
_PATIENCE = 4  # Iterations without halving the residual, before rounding error is suspected.
_FEW_SWITCHES = 0.002  # As a fraction of the states.
_MAX_SWEEP_PAIRS = 3  # Forward and backward Gauss-Seidel sweeps between iterations.

# The test for locality compares so many states with the next few. Indices this close are near.
_LOCALITY_SAMPLES, _NEXT_STATES, _NEAR = 101, 4, 64

# At discount 1 a poor policy may take 1e300 steps to terminate. So corrections are discounted to a
# finite horizon, which is kept at 30 times the number of steps that the last one spanned.
_FIRST_HORIZON, _MAX_HORIZON, _HORIZON_GROWTH = 1e3, 1e13, 30
_MAX_ROUTE_STEPS = 1e10  # A policy whose episodes are longer has traps.


class BandedPolicyIteration:
    """Policy iteration with banded elimination, for models that have a narrow band."""

    def __init__(self, shared: SolverState) -> None:
        self._state = shared

    def estimate_cost(self) -> float:
        """Search for a narrow band, and return the cost with it; inf if there is none."""
        sparse = self._state.sparse
        flops = _SWEEPS_PER_SOLVE * sparse.successors.size + _SMALL_FLOPS
        width = int((flops / sparse.n_states) ** 0.5)
        ordering = find_band_ordering(sparse.indptr[sparse.first], sparse.successors, width)
        if ordering is None:
            return math.inf
        self._evaluator = _BandedEvaluator(ordering)
        return _TYPICAL_ITERATIONS * (self._evaluator.work + sparse.work)

    def steps(self) -> Forecasts:
        """Yield a forecast after each iteration."""
        shared, horizon = self._state, _FIRST_HORIZON
        if shared.sparse.discount == 1 and not shared.attained and self._start_from_routes():
            horizon = _MAX_HORIZON
        return _iterate(shared, self._evaluator, horizon=horizon)

    def _start_from_routes(self) -> bool:
        """Start from the better of heading for the nearest termination and for the best state.

        Other starts leave traps, regions that take exponentially long to leave, and an iteration
        frees only the few states at their edge. A policy with traps of its own is not used.
        """
        shared, sparse = self._state, self._state.sparse
        graph = TransitionGraph(sparse)
        policy = graph.policy_towards(sparse.available)
        if (values := self._values_without_traps(policy)) is None:
            return False
        best_states = values == values[sparse.nonterminal].max()
        routes = graph.policy_towards(graph.nonterminating, best_states & sparse.nonterminal)
        routes = np.where(routes >= 0, routes, policy)
        if (routed := self._values_without_traps(routes)) is not None:
            policy, values = np.where(routed >= values, routes, policy), np.maximum(values, routed)
        shared.policy[:], shared.backup[:-1] = policy, values
        shared.improve(attained=True)
        return True

    def _values_without_traps(self, policy: Array) -> Array | None:
        sparse = self._state.sparse
        chain = sparse.chain_view(policy)
        self._state.work += 2 * self._evaluator.work + 4 * sparse.work
        steps = self._evaluator.solve(chain, 1 - 1 / _MAX_HORIZON, np.ones(sparse.n_states))[0]
        if steps.max() > _MAX_ROUTE_STEPS:
            return None
        return self._evaluator.solve(chain, 1.0, at_policy(sparse.rewards, policy))[0]


class InexactPolicyIteration:
    """Policy iteration with a preconditioned Krylov solver. It applies to every model."""

    def __init__(self, shared: SolverState) -> None:
        self._state, self._evaluator = shared, _IterativeEvaluator()

    def is_nearly_acyclic(self) -> bool:
        """Whether a few hubs break all the policy's cycles, so that its ILU is nearly exact."""
        shared, sparse, solver = self._state, self._state.sparse, self._evaluator.solver
        if not sparse.hubs.size:
            return False
        chain = sparse.chain_view(shared.policy)
        solver.set_chain(chain, sparse.discount)
        shared.work += solver.work
        # An order that had to be found must be found again as the policy changes, which is costly.
        return solver.equations.backflow < ONE_WAY and solver.order is None

    def steps(self) -> Forecasts:
        """Yield a forecast after each iteration."""
        return _iterate_with_locality(self._state, self._evaluator)


def deterministic_policy_iteration(shared: SolverState) -> Forecasts:
    """Policy iteration with evaluation by pointer jumping, if every pair has one outcome."""
    return _iterate_with_locality(shared, _DeterministicEvaluator())


def exact_policy_iteration(shared: SolverState) -> Forecasts:
    """Howard's policy iteration on the policy's own chain, for a model in stages."""
    sparse, seen = shared.sparse, set()
    while (digest := policy_hash(shared.policy)) not in seen:
        seen.add(digest)
        shared.backup[:-1] = policy_values(
            sparse, sparse.rewards, shared.policy, shared.threshold / 4, shared.values()
        )
        shared.improve(attained=True)
        yield 0.0
    shared.stop()
    yield 0.0


class _Evaluator(Protocol):
    """Solves a policy's linear equations, and says how to sweep the states, successors first.

    That is in `order`, or if it is None by index, and then perhaps `backwards`. The sweeps may cost
    about `sweep_share` of what a solution does.
    """

    order: Array | None
    backwards: bool
    sweep_share: float

    def solve(
        self, chain: ChainRows, discount: float, rhs: Array, rtol: float, inexact_rtol: float, /
    ) -> tuple[Array, float]:
        """The solution, to the tolerances of `IterativeSolver.solve`, and the work spent."""


def _iterate_with_locality(shared: SolverState, evaluator: _Evaluator) -> Forecasts:
    """Iterate, first reordering the states if that gives neighbours nearby indices.

    Values then propagate further in a sweep, and memory is read faster.
    """
    sparse = shared.sparse
    # In an expander graph no order has locality, and improvements spread fast without sweeps.
    expands = is_expander(sparse.indptr[sparse.first], sparse.successors)
    has_long_rows = sparse.successors.size > _LONG_ROW * sparse.rewards.size
    if expands or has_long_rows or not lacks_locality(sparse):
        yield from _iterate(shared, evaluator, propagate=not expands)
        return
    with shared.reordered(breadth_first_order(sparse)):
        shared.work += _REORDERING_SWEEPS * sparse.work
        yield from _iterate(shared, evaluator)


def _iterate(
    shared: SolverState,
    evaluator: _Evaluator,
    propagate: bool = True,
    horizon: float = _FIRST_HORIZON,
) -> Forecasts:
    sparse, work_before, rate = shared.sparse, shared.work, ConvergenceRate(shared)
    steps, first_iteration, most_switched = 0.0, shared.iterations, 0
    started_from_policy = shared.attained
    best_residual, previous, seen = math.inf, shared.residual, Counter[bytes]()
    while True:
        if shared.residual < best_residual / 2:
            best_residual, seen = shared.residual, Counter()
        # While the residual keeps halving, no policy can return, so none need be hashed.
        seen[digest := policy_hash(shared.policy) if seen else b""] += 1
        if _is_stuck(shared, seen[digest], seen.total(), steps):
            shared.stop()
            yield 0.0
        # Inexact evaluations can make policies cycle, so the tolerance tightens with each repeat.
        inexact_rtol = _EVALUATION_RTOL ** seen[digest] * 0.95 ** seen.total()
        if sparse.discount == 1:
            # A long stall suggests a plateau, on which any error decides between the actions.
            inexact_rtol *= 0.2 ** max(0, seen.total() - _PATIENCE)
        # Newton's quadratic convergence needs evaluations to match (Eisenstat and Walker, 1996).
        reduction, previous = shared.residual / previous, shared.residual
        inexact_rtol = min(inexact_rtol, reduction**2)
        # Relative to the best residual, since a few trapped states can make the last one huge, and
        # an error of that size would spoil the policy everywhere else.
        inexact_rtol = min(inexact_rtol, _EVALUATION_RTOL * best_residual / shared.residual)
        # There is no gain in solving far beyond the target, or beyond what BiCGSTAB can reach.
        rtol = max(0.3 * shared.threshold / shared.residual, 1e-10)

        values, residuals = shared.centred_residual()
        if sparse.discount == 1:
            # Rounding error would add up in a long episode, and so attract the policy into traps.
            residuals[np.abs(residuals) <= sparse.relative_error * np.abs(values)] = 0.0
        chain = sparse.chain_view(shared.policy)
        horizon = min(horizon / min(1.0, reduction), _MAX_HORIZON)
        discount = sparse.discount if sparse.discount < 1 else 1 - 1 / horizon
        correction, work = evaluator.solve(chain, discount, residuals, rtol, inexact_rtol)
        np.add(values, correction, out=shared.backup[:-1])
        steps = max(correction.max(), -correction.min()) / shared.residual
        horizon = max(horizon, steps * _HORIZON_GROWTH)

        shared.work += work
        # Sweeps add little to a start that is some policy's value, or to a few last switches.
        n_switched, is_first = shared.n_switched, shared.iterations == first_iteration
        few = seen.total() == 1 and n_switched < _FEW_SWITCHES * sparse.n_states
        if propagate and n_switched and not few and not (is_first and started_from_policy):
            # The longer the residual has stalled, the likelier that propagation is the bottleneck.
            _propagate(shared, evaluator, work * (0.5 + seen.total()) * evaluator.sweep_share)
        shared.improve(attained=True)
        most_switched = max(most_switched, shared.n_switched)
        # The residual falls only in the last iterations, so forecast at most half the work so far,
        # and much less once the number of switches has halved.
        share = 1 / 32 if 2 * shared.n_switched < most_switched else 1 / 2
        if sparse.discount == 1:
            # A goal's value may spread by only one region per iteration, which ordering avoids.
            # Once it has spread, no other method does better.
            stalled = max(0, seen.total() - _PATIENCE + 1)
            share = 1 / 32 if started_from_policy else share * 4.0 ** min(stalled, _PATIENCE)
        limit = share * (shared.work - work_before)
        yield min(rate.forecast(shared.residual, shared.threshold), limit)


def _is_stuck(shared: SolverState, repeats: int, iterations: int, steps: float) -> bool:
    """Whether rounding error explains why the residual has not halved in `iterations`."""
    # The residual is as small as a linear solve can make it, or the horizon cannot grow.
    at_the_limit = shared.residual < 64 * shared.rounding or steps * _HORIZON_GROWTH > _MAX_HORIZON
    return repeats > 2 * _PATIENCE or (at_the_limit and iterations > _PATIENCE)


def _propagate(shared: SolverState, evaluator: _Evaluator, budget: float) -> None:
    """Make Gauss-Seidel sweeps against the flow of value and then along it, as `budget` allows."""
    sparse, order = shared.sparse, evaluator.order
    work_per_round = 3 * (sparse.parallel_work(1.0) if order is None else sparse.work)
    for _ in range(min(_MAX_SWEEP_PAIRS, int(budget / work_per_round))):
        for step in -1, 1:
            hub_values = shared.backup[sparse.hubs]
            if order is None:
                sweep_blocks(sparse, shared.backup, evaluator.backwards == (step > 0))
            else:
                gauss_seidel_sweep(
                    sparse.rows, sparse.discount, shared.backup, order[::step].copy()
                )
        # The last sweep has successors first, and leaves the hubs as it found them, so that the
        # next improvement compares equally recent values.
        shared.backup[sparse.hubs] = hub_values
        shared.work += work_per_round


class _BandedEvaluator:
    """Exact evaluation by banded elimination."""

    order: Array | None
    sweep_share = 1 / 3

    def __init__(self, ordering: BandOrdering) -> None:
        self._band = BandedLU(ordering)
        # n * width**2 flops, which vectorise, plus an overhead equal to 12 more diagonals.
        self.work = ordering.position.size * (ordering.width + 12.0) ** 2 / 4
        self.order, self.backwards = None, False
        if (np.diff(ordering.position) < 0).any():
            self.order = np.argsort(ordering.position).astype(np.uint32)

    def solve(
        self, chain: ChainRows, discount: float, rhs: Array, *_: float
    ) -> tuple[Array, float]:
        self._band.factor(chain, discount)
        return self._band.solve(rhs), self.work


class _DeterministicEvaluator:
    """Evaluation of a deterministic chain, by following its paths."""

    order: Array | None = None
    backwards, sweep_share = False, 3.0

    def solve(
        self, chain: ChainRows, discount: float, rhs: Array, rtol: float, inexact_rtol: float
    ) -> tuple[Array, float]:
        return solve_deterministic(
            chain, discount, rhs, max(rtol, inexact_rtol**2)
        ), _WORK_PER_STATE * rhs.size


class _IterativeEvaluator:
    """Inexact evaluation by `IterativeSolver`."""

    def __init__(self) -> None:
        self.solver, self.backwards, self.sweep_share = IterativeSolver(), False, 1 / 3
        self.order: Array | None = None

    def solve(
        self, chain: ChainRows, discount: float, rhs: Array, rtol: float, inexact_rtol: float
    ) -> tuple[Array, float]:
        solver, work_before = self.solver, self.solver.work
        solver.set_chain(chain, discount)
        with np.errstate(over="ignore", invalid="ignore"):
            x = solver.from_order(
                solver.solve(solver.to_order(rhs), rtol, inexact_rtol=inexact_rtol)
            )
        self.order, self.backwards = solver.order, solver.equations.backwards
        # Where value flows one way, a solution is cheap and a sweep carries improvements far.
        self.sweep_share = 2 / 3 if solver.equations.backflow < ONE_WAY else 1 / 3
        return x, solver.work - work_before


def lacks_locality(sparse: SparseModel) -> bool:
    """Whether, in a sample, over 3 in 4 states lead far from where the next few states lead."""
    states = np.random.default_rng(0).choice(np.flatnonzero(sparse.nonterminal), _LOCALITY_SAMPLES)
    ends = np.minimum(states[:, None] + [0, 1, 1 + _NEXT_STATES], sparse.n_states)
    far = 0
    for low, middle, high in sparse.indptr[sparse.first[ends]].tolist():
        own = sparse.successors[low:middle][:_NEAR].astype(np.int64)
        others = sparse.successors[middle:high][: _NEXT_STATES * _NEAR]
        near = min(_NEAR, sparse.n_states / (8 * others.size + 1))  # Seldom met by accident.
        far += (np.abs(own[:, None] - others) > near).all(axis=1).mean() > 0.25
    return 4 * far > 3 * _LOCALITY_SAMPLES


def breadth_first_order(sparse: SparseModel) -> Array:
    """The states in the order of a breadth-first search along all pairs."""
    order = np.empty(sparse.n_states + 1, np.uint32)
    visited = np.arange(sparse.n_states + 1) == sparse.n_states
    _breadth_first_search(sparse.indptr[sparse.first], sparse.successors, visited, order)
    return order[:-1]


@lean_kernel
def _breadth_first_search(indptr: Array, successors: Array, visited: Array, order: Array) -> None:
    root = size = unsigned(0)
    for done in range(unsigned(order.size - 1)):
        if done == size:
            while visited[root]:
                root += unsigned(1)
            order[size], visited[root], size = root, True, size + unsigned(1)
        for k in range(indptr[order[done]], indptr[order[done] + 1]):
            order[size] = successor = successors[k]
            size, visited[successor] = size + unsigned(not visited[successor]), True
