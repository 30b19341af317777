"""Policy iteration and iterative policy evaluation (Sutton and Barto, 2018, sections 4.1-4.3)."""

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
from mdp.linalg.total_reward import TotalReward
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.convergence import ConvergenceCheck
from planners.exact.greedy import check_model, greedy_pairs, tabular_policy
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, policy_hash
from planners.exact.target import ErrorTarget
from planners.exact.value_iteration import SweepRunner
from planners.results import Estimate, Iterate, require_history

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

    chain = SparseChain.of_policy(model.outcomes, table)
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
                if count & (count - 1) == 0:
                    # At each power of 2, check that memory allows as many again.
                    require_history(count, model)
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
    chain: SparseChain, pairs: Array, convergence: ConvergenceCheck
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
        chain = sparse.chain(pairs)


def _evaluate(chain: SparseChain, discount: float, guess: Array | None) -> Array:
    try:
        values = TotalReward(chain, discount).values(guess)
    except ConvergenceError:
        if discount < 1:
            raise
        # The episodes are too long to evaluate. Discounted values still show how to improve.
        values = TotalReward(chain, _NEARLY_ONE).values()
    # A total reward with no limit is treated as the worst case.
    return np.where(np.isnan(values), -np.inf, values)


def _modified_policy_iteration(
    chain: SparseChain, pairs: Array, convergence: ConvergenceCheck, sweeps: int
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
        chain = sparse.chain(pairs)


@explains_keywords
def policy_evaluation(
    policy: Any, model: MDP, *, sweeps: int, in_place: bool = False, record: bool = False
) -> Estimate:
    """Repeat V(s) <- E[reward + discount * V(next)] under `policy`, `sweeps` times from zero.

    This shows how values propagate. `mdp.evaluate` gives their limit exactly.

    Args:
        in_place: Use each new value at once, in the order of the states.
        record: Keep each sweep's values in `history`.
    """
    sweeps = check_count("sweeps", sweeps, least=0)
    table = policy_table(as_policy(policy, check_model(model)), model)
    if record:
        require_history(sweeps, model)
    # This is value iteration on a model whose only action is to follow the policy.
    sparse = SparseModel.of(model).with_chain(SparseChain.of_policy(model.outcomes, table))
    iterates: list[Array] = []
    with Progress("policy evaluation", total=sweeps, unit="sweep") as progress:
        runner = SweepRunner(sparse, in_place, progress, iterates.append if record else None)
        values = runner(np.zeros(model.n_states), sweeps)
    if not record:
        return Estimate(values, _labels=model.state_labels)
    tabular = TabularPolicy(table, model=model)
    history = tuple(Iterate(x, tabular) for x in [*iterates, values])
    return Estimate(values, history, _labels=model.state_labels)
