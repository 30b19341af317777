"""The pipeline behind `solve`: reduce, solve, certify and lift. See the overview in `solve`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mdp._utils.arrays import Array
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from mdp.models.stages import StagedOutcomes
from planners.exact.certification import Certifier
from planners.exact.solvers.components import back_substitution
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.solvers.small import solve_small
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import TIGHT, ErrorTarget
from planners.exact.undiscounted import ShortestPathReduction

Solver = Callable[[SparseModel, ErrorTarget, bool], SparseSolution]
"""Solves a model approximately. The flag says whether any outcome terminates the episode."""


def certified_optimum(
    model: MDP, target: ErrorTarget, solver: Solver = run_portfolio, guess: Array | None = None
) -> SparseSolution:
    """The optimal values and policy as `solver` finds them, with proved error bounds.

    A `guess` at the values is passed on to the solver, which must then take that keyword.
    """
    is_portfolio = solver is run_portfolio
    if guess is not None:
        if model.discount == 1:
            guess = SparseModel.staged(model).pull_back(np.append(guess, 0.0))[:-1]
        solver = partial(_solve_from, guess, solver)
    sparse = SparseModel.staged(model) if model.discount < 1 else SparseModel.unrolled(model)
    candidate, terminates = None, model.outcomes.terminates
    if is_portfolio and (optimum := solve_small(sparse, target, terminates, guess)):
        return optimum
    if model.discount < 1:
        candidate = solver(sparse, target, terminates)
    elif is_portfolio:
        # An acyclic model needs no reduction, since every policy terminates.
        candidate = back_substitution(sparse)

    if candidate is None:
        optimum = _solve_by_reduction(model, sparse, target, solver)
    else:
        optimum = Certifier(
            sparse, candidate, target, lambda: _reward_errors(model, sparse)
        ).result()
    if sparse.n_states > (n := model.n_states):
        arrays = optimum.values[:n], optimum.policy[:n], optimum.error_bounds[:n]
        optimum = SparseSolution(*arrays, optimum.iterations, optimum.method)
    if target.required:
        target.check(optimum.error_bound)
    return optimum


def precise_optimum(model: MDP, guess: Array | None = None) -> SparseSolution:
    """The optimum to within rounding error, even if the start value is tiny beside the rewards.

    The first attempt accepts an error of a millionth of the smallest nonzero reward, or of 1 if
    that is less. If that is not tight relative to the start value, a second attempt accepts no
    absolute error.
    """
    sizes = np.abs(model.outcomes.rewards)
    best = certified_optimum(
        model, ErrorTarget(0.0, enough=1e-6 * sizes.min(initial=1, where=sizes > 0)), guess=guess
    )
    start = np.where(np.isfinite(best.values), model.start, 0.0)
    start_error = expectation(start, best.error_bounds)
    if TIGHT * expectation(start, np.abs(best.values)) < start_error < np.inf:
        tighter = certified_optimum(model, ErrorTarget(0.0))
        return tighter if expectation(start, tighter.error_bounds) < start_error else best
    return best


def _solve_from(
    guess: Array,
    solver: Callable[..., SparseSolution],
    sparse: SparseModel,
    target: ErrorTarget,
    terminates: bool,
) -> SparseSolution:
    # The reduction at discount 1 leaves some states without actions, and their values must be 0.
    return solver(sparse, target, terminates, guess=np.where(sparse.nonterminal, guess, 0.0))


def _solve_by_reduction(
    model: MDP, original: SparseModel, target: ErrorTarget, solver: Solver
) -> SparseSolution:
    """Solve and certify the shortest-path problem of a model at discount 1, and lift the result."""
    reduction = ShortestPathReduction(model, original)
    sparse = reduction.sparse
    if sparse.nonterminal.any():
        candidate = solver(sparse, target, True)
    else:
        values, bounds = np.zeros((2, sparse.n_states))
        no_actions = np.full(sparse.n_states, -1, np.int32)
        candidate = SparseSolution(values, no_actions, bounds, 0, "graph analysis")

    def reward_errors() -> Array:
        return reduction.reward_errors(_reward_errors(model, original))

    return reduction.lift(Certifier(sparse, candidate, target, reward_errors))


def _reward_errors(model: MDP, sparse: SparseModel) -> Array:
    """`cancellation_errors` for the pairs of `sparse`. Post-decision states have no rewards."""
    errors = cancellation_errors(model)
    return np.pad(errors, (0, sparse.rewards.size - errors.size))


def cancellation_errors(model: MDP) -> Array:
    """For each state-action pair, a bound on the cancellation error in its expected reward."""
    outcomes = model.outcomes
    if not outcomes.reward_error:
        return np.zeros(outcomes.rewards.size)
    if isinstance(outcomes, StagedOutcomes):
        return outcomes.cancellation_errors()
    terms = outcomes.probabilities * outcomes.each_reward()
    positive, negative = (
        np.bincount(outcomes.pairs(), np.maximum(sign * terms, 0), outcomes.rewards.size)
        for sign in (1, -1)
    )
    # An expected reward that was stored as 0 is taken to be exactly 0.
    is_zero = outcomes.rewards == 0
    return np.where(is_zero, 0.0, 4 * outcomes.row_error * np.minimum(positive, negative))
