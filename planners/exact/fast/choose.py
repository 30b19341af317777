"""Choosing among the methods, by the model's structure and by how the run is going."""

from dataclasses import dataclass

from mdp.outcomes import Array
from mdp.progress import Progress
from planners.exact.certificate import error_bound
from planners.exact.choices import Choices
from planners.exact.fast.howard import banded_policy_iteration, cheap_band, sparse_policy_iteration
from planners.exact.fast.modified import modified_policy_iteration
from planners.exact.fast.ordered import ordered_gauss_seidel
from planners.exact.fast.search import Search
from planners.exact.target import Target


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
        method = "modified policy iteration"
        if choices.discount < 1:
            modified_policy_iteration(search)
        if not search.done and (numbering := cheap_band(choices)):
            method = "banded policy iteration"
            banded_policy_iteration(search, numbering)
        if not search.done:
            method = "ordered Gauss-Seidel"
            ordered_gauss_seidel(search)
        if not search.done:
            method = "policy iteration"
            sparse_policy_iteration(search)
    values, bound = search.values(), search.bound
    if bound > target.aim and ends:
        bound = min(bound, error_bound(choices, values, search.policy, target.aim))
    return Optimum(values, search.policy, bound, search.iterations, method)
