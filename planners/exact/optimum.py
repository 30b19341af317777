"""The certified optimum of a model, at any discount."""

from collections.abc import Callable

import numpy as np

from mdp._utils.arrays import Array
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from planners.exact.certified import Certified, Certifier
from planners.exact.solvers.acyclic import back_substitution
from planners.exact.solvers.portfolio import Optimum, optimise
from planners.exact.sparse_model import SparseModel
from planners.exact.target import SHARP, Target
from planners.exact.undiscounted.reduction import Reduction

Method = Callable[[SparseModel, Target, bool], Optimum]


def optimise_model(model: MDP, target: Target, method: Method = optimise) -> Certified:
    """Run `method` on the model if it is discounted, or else on its reduction, and certify it."""
    choices = SparseModel.of(model)
    found = back_substitution(choices) if model.discount == 1 and method is optimise else None
    if found or model.discount < 1:
        found = found or method(choices, target, model.outcomes.ended_in.size > 0)
        best = Certifier(choices, found, target, lambda: _reward_errors(model)).result()
    else:
        reduction = Reduction(model)
        choices = reduction.choices
        if choices.live.any():
            found = method(choices, target, True)
        else:
            nothing = np.full(choices.n, -1, np.int32)
            found = Optimum(np.zeros(choices.n), nothing, 0.0, 0, "graph analysis")
        errors = reduction.reward_errors
        best = reduction.lift(
            Certifier(choices, found, target, lambda: errors(_reward_errors(model)))
        )
    if target.required:
        target.check(best.bounds.max())
    return best


def sharpest(model: MDP) -> Certified:
    """The optimum to rounding, even where the start's value is tiny beside the rewards."""
    sizes = np.abs(model.outcomes.rewards)
    best = optimise_model(model, Target(0.0, enough=1e-6 * sizes.min(initial=1, where=sizes > 0)))
    start = np.where(np.isfinite(best.values), model.start, 0.0)
    doubt = expectation(start, best.bounds)
    if SHARP * expectation(start, np.abs(best.values)) < doubt < np.inf:
        closer = optimise_model(model, Target(0.0))
        return closer if expectation(start, closer.bounds) < doubt else best
    return best


def _reward_errors(model: MDP) -> Array:
    """For each pair, a bound on what cancellation among its outcomes has cost its reward."""
    outcomes = model.outcomes
    if not outcomes.reward_error:
        return np.zeros(outcomes.rewards.size)
    terms = outcomes.probabilities * outcomes.each_reward()
    wins, losses = (
        np.bincount(outcomes.pairs(), np.maximum(sign * terms, 0), outcomes.rewards.size)
        for sign in (1, -1)
    )
    fair = outcomes.rewards == 0  # A fair bet is taken to be worth exactly 0.
    return np.where(fair, 0.0, 4 * outcomes.row_error * np.minimum(wins, losses))
