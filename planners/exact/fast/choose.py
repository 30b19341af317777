"""Choosing among the methods, by the model's structure and by how the run is going."""

from dataclasses import dataclass

from mdp.outcomes import Array
from mdp.progress import Progress
from planners.exact.choices import Choices
from planners.exact.fast.howard import PolicyIteration, cheap_band
from planners.exact.fast.modified import modified_policy_iteration
from planners.exact.fast.ordered import OrderedSweeps
from planners.exact.fast.search import Search
from planners.exact.target import Target

_BANDED_ROUNDS, _ROUNDS = 50, 8


@dataclass(frozen=True)
class Optimum:
    """Values within `bound` of the optimum, and the pairs of a policy within twice that."""

    values: Array
    policy: Array
    bound: float
    iterations: int
    method: str


def optimise(choices: Choices, target: Target, ends: bool) -> Optimum:
    """Try the methods from the cheapest to start to the surest to finish.

    `ends` says whether any outcome ends the episode.
    """
    with Progress("solve", unit="iteration") as progress:
        search = Search(choices, target, ends, progress)
        method = _run(search)
    return Optimum(search.values(), search.policy, search.bound, search.iterations, method)


def _run(search: Search) -> str:
    """Finish the search, and name the method that did."""
    modified_policy_iteration(search)
    if search.done:
        return "modified policy iteration"
    numbering = cheap_band(search.choices)
    howard = PolicyIteration(search, numbering)
    if numbering is not None:
        howard.run(_BANDED_ROUNDS)
        if search.done:
            return howard.name
    ordered = OrderedSweeps(search)
    ordered.from_the_floor()
    if search.done:
        return "ordered Gauss-Seidel"
    # The last resort always finishes, since every policy improves on all before it. Along a
    # corridor its news travels one state a round, so sweeps now and then carry it further.
    while not search.done:
        howard.run(_ROUNDS)
        if not search.done:
            ordered.spread_news()
    return howard.name
