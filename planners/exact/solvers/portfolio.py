"""The five methods of `solve` and their estimated costs. `mdp.linalg.portfolio` schedules them.

Costs are in outcomes read: so many sweeps, plus so much for each state, plus a fixed setup. The
factors are typical of the models that each method suits. They decide only which method is tried
first, so a wrong estimate costs time but not accuracy.
"""

from functools import partial

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.progress import Progress
from mdp.linalg.portfolio import PortfolioMethod, take_turns
from planners.exact.solvers.components import ComponentsInOrder
from planners.exact.solvers.gauss_seidel import estimate_gauss_seidel_cost, ordered_gauss_seidel
from planners.exact.solvers.modified_policy_iteration import modified_policy_iteration
from planners.exact.solvers.policy_iteration import (
    BandedPolicyIteration,
    InexactPolicyIteration,
    deterministic_policy_iteration,
    exact_policy_iteration,
)
from planners.exact.solvers.state import SolverState
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import ErrorTarget

_TYPICAL_ITERATIONS = 8  # Of policy iteration.
# How often policy iteration reads a policy's chain in all: if it is nearly acyclic, and otherwise.
_EVALUATION_PASSES = (60, 170)
_MIN_JUMPING_WORK = 1e6  # With less work in a sweep, plain sweeps are tried before pointer jumping.
_COMPILE_COST = 1e7  # Added to methods with many kernels, so small models need not compile them.


def run_portfolio(
    sparse: SparseModel, target: ErrorTarget, terminates: bool, guess: Array | None = None
) -> SparseSolution:
    """Run the methods in turns until the target is met, starting from `guess` or from 0.

    `terminates` says whether any outcome terminates the episode.
    """
    with Progress("solve", unit="iteration") as progress:
        shared = SolverState(sparse, target, terminates, progress)
        if guess is not None and not shared.done:
            shared.backup[:-1] = guess
            shared.improve()
        winner = None if shared.done else take_turns(shared, _methods_for(shared, decompose=True))
    method = winner.name if winner else "modified policy iteration"
    return SparseSolution(
        shared.values(),
        shared.policy,
        np.full(sparse.n_states, shared.bound),
        shared.iterations,
        method,
    )


class _SubmodelSolver:
    """Solves a sequence of submodels. The last winner goes first on a submodel of similar size."""

    def __init__(self) -> None:
        self._winner: PortfolioMethod | None = None
        self._size = 0.0

    def finish(self, shared: SolverState) -> None:
        methods, size = _methods_for(shared, decompose=False), shared.sparse.work
        if (last := self._winner) and size / 2 < self._size < 2 * size:
            for method in methods:
                method.cost = 0 if method.name == last.name else max(method.cost, 2 * last.cost)
        if not shared.done:
            self._winner, self._size = take_turns(shared, methods), size


def _methods_for(shared: SolverState, decompose: bool) -> list[PortfolioMethod]:
    """The methods with their estimated costs. `decompose` adds the one that solves components."""
    sweep, n = shared.sparse.work, shared.sparse.n_states
    if (stages := shared.sparse.stages) is not None:
        # The other methods update values in place, which a pull-back through stages rules out.
        chain_pass = stages.n_stored - shared.sparse.successors.size + 8 * stages.n_nodes
        cost = _TYPICAL_ITERATIONS * (sweep + _EVALUATION_PASSES[1] * chain_pass) + _COMPILE_COST
        return [
            PortfolioMethod(
                "modified policy iteration", 0, partial(modified_policy_iteration, shared)
            ),
            PortfolioMethod("policy iteration", cost, partial(exact_policy_iteration, shared)),
        ]
    compile_cost = _COMPILE_COST if decompose else _COMPILE_COST / 10
    banded = BandedPolicyIteration(shared)
    policy_iteration = _policy_iteration(shared, compile_cost)
    # Pointer jumping does the work of any number of sweeps under a deterministic policy.
    jumps = sweep > _MIN_JUMPING_WORK and shared.sparse.longest_row == 1
    methods = [
        PortfolioMethod(
            "modified policy iteration",
            2 * policy_iteration.cost if jumps else 3 * sweep,
            partial(modified_policy_iteration, shared),
        ),
        PortfolioMethod(
            "banded policy iteration", 25 * sweep + 5e5, banded.steps, banded.estimate_cost
        ),
        PortfolioMethod(
            "ordered Gauss-Seidel",
            10 * sweep + 100 * n + compile_cost,
            partial(ordered_gauss_seidel, shared),
            lambda: estimate_gauss_seidel_cost(shared) + compile_cost,
        ),
        policy_iteration,
    ]
    if decompose:
        components = ComponentsInOrder(shared, _SubmodelSolver().finish)
        # Large undiscounted models are often nearly acyclic, so look for components first.
        look_first = shared.sparse.discount == 1 and sweep > 1e5
        cost = sweep if look_first else 25 * sweep + compile_cost / 2
        methods.append(
            PortfolioMethod("components in order", cost, components.steps, components.estimate_cost)
        )
    return methods


def _policy_iteration(shared: SolverState, compile_cost: float) -> PortfolioMethod:
    sparse, name = shared.sparse, "policy iteration"
    improvement_cost = _TYPICAL_ITERATIONS * sparse.parallel_work(1.0) + compile_cost
    n = sparse.n_states
    if sparse.longest_row == 1:
        return PortfolioMethod(
            name, improvement_cost + 400 * n, partial(deterministic_policy_iteration, shared)
        )
    chain_pass = sparse.successors.size * n / max(1, sparse.rewards.size) + 8 * n
    low, high = (improvement_cost + passes * chain_pass for passes in _EVALUATION_PASSES)
    inexact = InexactPolicyIteration(shared)
    # Acyclic policies are then common, and the time goes into propagating the goal's value.
    if shared.terminates:
        return PortfolioMethod(name, high, inexact.steps)
    return PortfolioMethod(
        name, low, inexact.steps, lambda: low if inexact.is_nearly_acyclic() else high
    )
