"""The certified optimum of a model, at any discount."""

from collections.abc import Callable

import numpy as np

from mdp._utils.arrays import Array
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from planners.exact.certification import Certifier
from planners.exact.solvers.components import back_substitution
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import SHARP, ErrorTarget
from planners.exact.undiscounted import Reduction

Method = Callable[[SparseModel, ErrorTarget, bool], SparseSolution]


def certified_optimum(
    model: MDP, target: ErrorTarget, method: Method = run_portfolio
) -> SparseSolution:
    """Run `method` on the model if it is discounted, or else on its reduction, and certify it."""
    sparse = SparseModel.of(model)
    found = back_substitution(sparse) if model.discount == 1 and method is run_portfolio else None
    if found or model.discount < 1:
        found = found or method(sparse, target, model.outcomes.ended_in.size > 0)
        best = Certifier(sparse, found, target, lambda: _reward_errors(model)).result()
    else:
        reduction = Reduction(model)
        sparse = reduction.sparse
        if sparse.nonterminal.any():
            found = method(sparse, target, True)
        else:
            nothing = np.full(sparse.n_states, -1, np.int32)
            found = SparseSolution(
                np.zeros(sparse.n_states), nothing, np.zeros(sparse.n_states), 0, "graph analysis"
            )
        errors = reduction.reward_errors
        best = reduction.lift(
            Certifier(sparse, found, target, lambda: errors(_reward_errors(model)))
        )
    if target.required:
        target.check(best.error_bounds.max())
    return best


def precise_optimum(model: MDP) -> SparseSolution:
    """The optimum to rounding, even where the start's value is tiny beside the rewards."""
    sizes = np.abs(model.outcomes.rewards)
    best = certified_optimum(
        model, ErrorTarget(0.0, enough=1e-6 * sizes.min(initial=1, where=sizes > 0))
    )
    start = np.where(np.isfinite(best.values), model.start, 0.0)
    doubt = expectation(start, best.error_bounds)
    if SHARP * expectation(start, np.abs(best.values)) < doubt < np.inf:
        closer = certified_optimum(model, ErrorTarget(0.0))
        return closer if expectation(start, closer.error_bounds) < doubt else best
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
