"""Policy iteration and iterative policy evaluation (Sutton and Barto, 2018, sections 4.1-4.3).

These are the textbook's forms. The faster variants that `solve` runs are in `solvers`.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.staged_chain import StagedChain, policy_chain, total_reward
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.convergence import ConvergenceCheck
from planners.exact.greedy import check_model, greedy_pairs, tabular_policy
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, policy_hash
from planners.exact.target import ErrorTarget
from planners.exact.value_iteration import SweepRunner, check_one_stopping_rule
from planners.results import Estimate, Iterate, require_growing_history, require_history

_TYPICAL_ITERATIONS = 20  # For the first check that the history fits in memory.
_NEARLY_ONE = 1 - 1e-14  # Replaces discount 1 for a policy whose episodes are too long to evaluate.

Iterations = Iterator[tuple[Array, Array]]
"""Each iteration's values and policy. The policy is s * A + a for each state, or -1 if random."""


@explains_keywords
def policy_iteration(
    model: MDP,
    *,
    tolerance: float | None = None,
    initial: Any = None,
    evaluation_sweeps: int | None = None,
    record: bool = False,
) -> Solution:
    """Evaluate the policy, make it greedy for its values, and repeat until it is stable.

        V = E[reward + discount * V(next)] under the policy
        policy(s) <- argmax over a of E[reward + discount * V(next)]

    Ties keep the current action, or else take the lowest index. By the policy improvement theorem,
    a stable policy is optimal, so the result has the same guarantee as that of `solve`. At discount
    1 a stable policy can be suboptimal, so it is compared with the optimum, and ConvergenceError is
    raised if it is.

    Args:
        tolerance: The error bound to meet, as for `solve`.
        initial: The policy to start from; uniform by default.
        evaluation_sweeps: Evaluate by this many sweeps from the previous values, not exactly
            (modified policy iteration). It then stops as value iteration does.
        record: Keep each policy and its values in `history`.
    """
    target = ErrorTarget.of(check_model(model), tolerance)
    if evaluation_sweeps is not None:
        evaluation_sweeps = check_count("evaluation_sweeps", evaluation_sweeps)
    initial_policy = TabularPolicy.uniform(model) if initial is None else as_policy(initial, model)
    table = policy_table(initial_policy, model)
    if record:
        require_history(_TYPICAL_ITERATIONS, model)
    convergence = ConvergenceCheck(model, target, "policy iteration")

    chain = policy_chain(model.outcomes, table)
    deterministic = table.max(axis=1) == 1
    pairs = np.where(deterministic, convergence.sparse.first[:-1] + table.argmax(axis=1), -1)
    if evaluation_sweeps is None:
        iterations = _evaluate_and_improve(chain, pairs, convergence)
    else:
        iterations = _modified_policy_iteration(chain, pairs, convergence, evaluation_sweeps)
    history = []
    with Progress("policy iteration", unit="iteration") as progress:
        for count, (values, pairs) in enumerate(iterations):
            if record:
                require_growing_history(count, model)
                policy = (
                    tabular_policy(pairs, model) if count else TabularPolicy(table, model=model)
                )
                history.append(Iterate(values, policy))
            progress.update()

    # Ties keep the actions of an initial policy, and otherwise take the lowest index.
    keep_ties = initial is not None and evaluation_sweeps is None
    result = convergence.certify(values, count, pairs if keep_ties else None)
    return Solution._of(model, result, target, tuple(history))


def _evaluate_and_improve(
    chain: SparseChain | StagedChain, pairs: Array, convergence: ConvergenceCheck
) -> Iterations:
    """Howard's policy iteration: solve the policy's linear equations, then improve it."""
    sparse, values, visited = convergence.sparse, None, {policy_hash(pairs)}
    while True:
        values = _evaluate(chain, sparse.discount, values)
        yield values, pairs
        improved = greedy_pairs(sparse, values, pairs)
        # This changes the improved policy only at discount 1.
        pairs = convergence.resolve_stalls(improved, pairs, values)
        # A policy recurs when it is stable, or when only rounding error changes it.
        if (digest := policy_hash(pairs)) in visited:
            return
        visited.add(digest)
        chain = sparse.staged_chain(pairs)


def _evaluate(chain: SparseChain | StagedChain, discount: float, guess: Array | None) -> Array:
    try:
        values = total_reward(chain, discount).values(guess)
    except ConvergenceError:
        if discount < 1:
            raise
        # The episodes are too long to evaluate. Discounted values still show how to improve.
        values = total_reward(chain, _NEARLY_ONE).values()
    # A total reward with no limit is treated as the worst case.
    return np.where(np.isnan(values), -np.inf, values)


def _modified_policy_iteration(
    chain: SparseChain | StagedChain, pairs: Array, convergence: ConvergenceCheck, sweeps: int
) -> Iterations:
    """Evaluate by a few sweeps, and stop when a greedy backup changes the values little."""
    sparse, estimate = convergence.sparse, np.zeros(len(chain))
    for count in itertools.count(sweeps, sweeps):
        estimate = SweepRunner(sparse.with_chain(chain))(estimate, sweeps)
        values = convergence.with_infinite_losses(estimate)
        yield values, pairs
        backup = SweepRunner(sparse)
        convergence.check_attainable(backup(values, 1), backup.min_change, backup.max_change)
        threshold = convergence.stopping_threshold(values, backup.change) * (
            sparse.discount or 1e-16
        )
        if backup.change <= threshold or convergence.is_stuck(values, backup.change, count):
            return
        pairs = greedy_pairs(sparse, values, pairs)
        chain = sparse.staged_chain(pairs)


@explains_keywords
def policy_evaluation(
    policy: Any,
    model: MDP,
    *,
    sweeps: int | None = None,
    theta: float | None = None,
    in_place: bool = False,
    record: bool = False,
) -> Estimate:
    """Repeat V(s) <- E[reward + discount * V(next)] under `policy`, from zero.

    This shows how values propagate. `mdp.evaluate` gives their limit exactly. The result has
    `values`, and the number of sweeps as `iterations`.

    Args:
        sweeps: Make exactly this many sweeps.
        theta: Instead, stop after the first sweep in which every value changes by less than this.
        in_place: Use each new value at once, in the order of the states.
        record: Keep each sweep's values in `history`.
    """
    check_one_stopping_rule({"sweeps": sweeps, "theta": theta})
    if sweeps is None and theta is None:
        raise TypeError("pass sweeps or theta. For the exact values, use mdp.evaluate")
    sweeps = None if sweeps is None else check_count("sweeps", sweeps, least=0)
    table = policy_table(as_policy(policy, check_model(model)), model)
    chain = (SparseChain.of_policy if in_place else policy_chain)(model.outcomes, table)
    if record:
        require_history(sweeps or 0, model)
    # This is value iteration on a model whose only action is to follow the policy.
    sparse = SparseModel.staged(model).with_chain(chain)
    iterates: list[Array] = []

    def keep(values: Array) -> None:
        require_growing_history(len(iterates), model)
        iterates.append(values)

    with Progress("policy evaluation", total=sweeps, unit="sweep") as progress:
        runner = SweepRunner(sparse, in_place, progress, keep if record else None)
        if theta is None:
            values = runner(np.zeros(model.n_states), sweeps or 0)
        else:
            _require_convergence(chain, model)
            values = runner.until_below(theta, np.zeros(model.n_states))
    tabular = TabularPolicy(table, model=model)
    history = tuple(Iterate(x, tabular) for x in [*iterates, values]) if record else ()
    return Estimate(
        values, history, iterations=runner.count, _labels=model.state_labels, _model=model
    )


def _require_convergence(chain: SparseChain | StagedChain, model: MDP) -> None:
    """Raise if the policy's total reward has no finite limit, so that sweeps would never settle."""
    if model.discount == 1 and (endless := (chain.classes >= 0) & (chain.rewards != 0)).any():
        raise ConvergenceError(
            f"from state {model.state_labels[endless.argmax()]!r} this policy never terminates and "
            "keeps receiving rewards, so at discount 1 its values do not converge. Use a lower "
            "discount, or sweeps"
        )
