"""The methods, and their prices. `mdp.chains.turns` has the rule by which they share the work."""

from dataclasses import dataclass
from functools import partial

from mdp.chains.turns import Method, take_turns
from mdp.outcomes import Array
from mdp.progress import Progress
from planners.exact.choices import Choices
from planners.exact.fast.components import ComponentsInOrder
from planners.exact.fast.howard import (
    BandedPolicyIteration,
    deterministic_policy_iteration,
    inexact_policy_iteration,
)
from planners.exact.fast.modified import modified_policy_iteration
from planners.exact.fast.ordered import ordered_gauss_seidel, price_of_ordering
from planners.exact.fast.search import Search
from planners.exact.target import Target

_USUAL_ROUNDS = 8
_HEAVY = 1e7  # Added to a method with many kernels, so that small models need not compile them.


@dataclass(frozen=True)
class Optimum:
    """Values within `bound` of the optimum, and the pairs of a policy within twice that."""

    values: Array
    policy: Array
    bound: float
    iterations: int
    method: str


def optimise(choices: Choices, target: Target, ends: bool, guess: Array | None = None) -> Optimum:
    """Search until the target is met. `ends` says whether any outcome ends the episode."""
    with Progress("solve", unit="iteration") as progress:
        search = Search(choices, target, ends, progress)
        if guess is not None and not search.done:
            search.backup[:-1] = guess
            search.improve()
        method = finish(search)
    return Optimum(search.values(), search.policy, search.bound, search.iterations, method)


def finish(search: Search, *, whole: bool = True) -> str:
    """Finish the search, and name the method that did. A part is not split any further."""
    winner = None if search.done else take_turns(search, methods_for(search, whole))
    return winner.name if winner else "modified policy iteration"


def methods_for(search: Search, whole: bool) -> list[Method]:
    """The methods, at prices that are typical of the models that they suit."""
    choices = search.choices
    sweep, n = choices.work, choices.n
    chain = choices.successors.size * n / max(1, choices.rewards.size) + 8 * n
    heavy = _HEAVY if whole else _HEAVY / 10
    sure = choices.longest_row == 1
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
        Method(
            "policy iteration",
            _USUAL_ROUNDS * choices.shared_work(1.0) + (500 * n if sure else 350 * chain) + heavy,
            partial(deterministic_policy_iteration if sure else inexact_policy_iteration, search),
        ),
    ]
    if whole:
        parts = ComponentsInOrder(search, partial(finish, whole=False))
        price = sweep if choices.discount == 1 and sweep > 1e5 else 25 * sweep + heavy / 2
        methods.append(Method("components in order", price, parts.steps, parts.appraise))
    return methods
