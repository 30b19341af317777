"""The methods and their estimated costs. `mdp.linalg.portfolio` shares the work among them."""

from functools import partial

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.progress import Progress
from mdp.linalg.portfolio import Method, take_turns
from planners.exact.solvers.components import ComponentsInOrder
from planners.exact.solvers.gauss_seidel import ordered_gauss_seidel, price_of_ordering
from planners.exact.solvers.modified_policy_iteration import modified_policy_iteration
from planners.exact.solvers.policy_iteration import (
    BandedPolicyIteration,
    InexactPolicyIteration,
    deterministic_policy_iteration,
)
from planners.exact.solvers.state import Search
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import ErrorTarget

_USUAL_ROUNDS, _EVALUATING_PASSES = 8, (120, 350)
_HEAVY = 1e7  # Added to a method with many kernels, so that small models need not compile them.


def run_portfolio(
    sparse: SparseModel, target: ErrorTarget, ends: bool, guess: Array | None = None
) -> SparseSolution:
    """Search until the target is met. `ends` says whether any outcome ends the episode."""
    with Progress("solve", unit="iteration") as progress:
        search = Search(sparse, target, ends, progress)
        if guess is not None and not search.done:
            search.backup[:-1] = guess
            search.improve()
        method = finish(search)
    return SparseSolution(
        search.values(),
        search.policy,
        np.full(sparse.n_states, search.bound),
        search.iterations,
        method,
    )


def finish(search: Search) -> str:
    """Finish the search, and name the method that did."""
    winner = None if search.done else take_turns(search, methods_for(search, whole=True))
    return winner.name if winner else "modified policy iteration"


class _Parts:
    """Finishes one part after another. What won the last goes first, if the next is like it."""

    def __init__(self) -> None:
        self._winner: Method | None = None
        self._size = 0.0

    def finish(self, search: Search) -> None:
        methods, size = methods_for(search, whole=False), search.sparse.work
        if (last := self._winner) and size / 2 < self._size < 2 * size:
            for method in methods:
                method.price = 0 if method.name == last.name else max(method.price, 2 * last.price)
        if not search.done:
            self._winner, self._size = take_turns(search, methods), size


def methods_for(search: Search, whole: bool) -> list[Method]:
    """The methods, at prices that are typical of the models that they suit."""
    sweep, n = search.sparse.work, search.sparse.n_states
    heavy = _HEAVY if whole else _HEAVY / 10
    banded = BandedPolicyIteration(search)
    methods = [
        Method("modified policy iteration", 3 * sweep, partial(modified_policy_iteration, search)),
        Method("banded policy iteration", 25 * sweep + 5e5, banded.steps, banded.appraise),
        Method(
            "ordered Gauss-Seidel",
            10 * sweep + 100 * n + heavy,
            partial(ordered_gauss_seidel, search),
            lambda: price_of_ordering(search) + heavy,
        ),
        _policy_iteration(search, heavy),
    ]
    if whole:
        parts = ComponentsInOrder(search, _Parts().finish)
        price = sweep if search.sparse.discount == 1 and sweep > 1e5 else 25 * sweep + heavy / 2
        methods.append(Method("components in order", price, parts.steps, parts.appraise))
    return methods


def _policy_iteration(search: Search, heavy: float) -> Method:
    sparse, name = search.sparse, "policy iteration"
    improving, n = _USUAL_ROUNDS * sparse.shared_work(1.0) + heavy, sparse.n_states
    if sparse.longest_row == 1:
        return Method(name, improving + 500 * n, partial(deterministic_policy_iteration, search))
    chain = sparse.successors.size * n / max(1, sparse.rewards.size) + 8 * n
    low, high = (improving + passes * chain for passes in _EVALUATING_PASSES)
    inexact = InexactPolicyIteration(search)
    if search.ends:  # No cycle is then usual, and news from the goal is what takes the time.
        return Method(name, high, inexact.steps)
    return Method(name, low, inexact.steps, lambda: low if inexact.seldom_circles() else high)
