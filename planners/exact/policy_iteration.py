"""Policy iteration, as the textbook has it."""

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
from planners.exact.greedy import check_model, greedy_pairs, policy_of
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, policy_hash
from planners.exact.target import ErrorTarget
from planners.exact.value_iteration import Sweeper, small_change
from planners.results import Estimate, Iterate, require_history

_USUAL_ITERATIONS = 20
_NEARLY_ONE = 1 - 1e-14

# Each iteration's values, and their policy as pairs: s * A + a for each state, or -1 if undecided.
Iterations = Iterator[tuple[Array, Array]]


@explains_keywords
def policy_iteration(
    model: MDP,
    *,
    tolerance: float | None = None,
    initial: Any = None,
    evaluation_sweeps: int | None = None,
    record: bool = False,
) -> Solution:
    """Evaluate the policy, make it greedy for its own values, and repeat until it stands still.

        V = E[reward + discount * V(next)] under the policy
        policy(s) <- argmax over a of E[reward + discount * V(next)]

    Ties keep the current action, then take the lowest index. Each policy is at least as good as
    the last in every state, so one that stands still is optimal: the answer keeps the promise of
    `solve`. At discount 1 the method can settle on a wrong answer, so it is checked against the
    optimum, and raises ConvergenceError if it does.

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
    first = TabularPolicy.uniform(model) if initial is None else as_policy(initial, model)
    table = policy_table(first, model)
    if record:
        require_history(_USUAL_ITERATIONS, model)
    convergence = ConvergenceCheck(model, target, "policy iteration")

    chain = SparseChain.of_policy(model.outcomes, table)
    decided = table.max(axis=1) == 1
    pairs = np.where(decided, convergence.sparse.first[:-1] + table.argmax(axis=1), -1)
    if evaluation_sweeps is None:
        iterations = _evaluate_and_improve(chain, pairs, convergence)
    else:
        iterations = _modified(chain, pairs, convergence, evaluation_sweeps)
    history = []
    with Progress("policy iteration", unit="iteration") as progress:
        for count, (values, pairs) in enumerate(iterations):
            if record:
                if count & (count - 1) == 0:
                    require_history(count, model)  # Room to double.
                policy = policy_of(pairs, model) if count else TabularPolicy(table, model=model)
                history.append(Iterate(values, policy))
            progress.update()

    # A policy that was given keeps its ties. Otherwise the answer takes the first of each.
    keeps = initial is not None and evaluation_sweeps is None
    answer = convergence.verdict(values, count, pairs if keeps else None)
    return Solution._of(model, answer, target, tuple(history))


def _evaluate_and_improve(
    chain: SparseChain, pairs: Array, convergence: ConvergenceCheck
) -> Iterations:
    """Howard's method: solve the policy's linear equations, then improve it."""
    sparse, values, seen = convergence.sparse, None, {policy_hash(pairs)}
    while True:
        values = _evaluate(chain, sparse.discount, values)
        yield values, pairs
        improved = greedy_pairs(sparse, values, pairs)
        pairs = convergence.with_ways_out(improved, pairs, values)  # The same, below discount 1.
        # A policy comes round again when it stands still, or when only rounding makes it change.
        if (digest := policy_hash(pairs)) in seen:
            return
        seen.add(digest)
        chain = sparse.chain(pairs)


def _evaluate(chain: SparseChain, discount: float, guess: Array | None) -> Array:
    try:
        values = TotalReward(chain, discount).values(guess)
    except ConvergenceError:
        if discount < 1:
            raise
        # A poor policy's episodes are too long to count. Their first part shows how to improve it.
        values = TotalReward(chain, _NEARLY_ONE).values()
    return np.where(np.isnan(values), -np.inf, values)  # A total that never settles is no gain.


def _modified(
    chain: SparseChain, pairs: Array, convergence: ConvergenceCheck, sweeps: int
) -> Iterations:
    """Evaluate by a few sweeps, and stop when the improvement changes the values little."""
    sparse, estimate = convergence.sparse, np.zeros(len(chain))
    for count in itertools.count(sweeps, sweeps):
        estimate = Sweeper(sparse.fixed_to(chain))(estimate, sweeps)
        values = convergence.without_doomed(estimate)
        yield values, pairs
        backup = Sweeper(sparse)
        convergence.check_reach(backup(values, 1), backup.least, backup.greatest)
        enough = small_change(convergence, values, backup.change) * (sparse.discount or 1e-16)
        if backup.change <= enough or convergence.is_stuck(values, backup.change, count):
            return
        pairs = greedy_pairs(sparse, values, pairs)
        chain = sparse.chain(pairs)


@explains_keywords
def policy_evaluation(
    policy: Any, model: MDP, *, sweeps: int, in_place: bool = False, record: bool = False
) -> Estimate:
    """Repeat V(s) <- E[reward + discount * V(next)] under `policy`, `sweeps` times from zero.

    This is for watching values spread. `mdp.evaluate` gives their limit exactly.

    Args:
        in_place: Use each new value at once, in the order of the states.
        record: Keep each sweep's values in `history`.
    """
    sweeps = check_count("sweeps", sweeps, least=0)
    table = policy_table(as_policy(policy, check_model(model)), model)
    if record:
        require_history(sweeps, model)
    # This is value iteration on a model whose only action is to follow the policy.
    sparse = SparseModel.of(model).fixed_to(SparseChain.of_policy(model.outcomes, table))
    seen: list[Array] = []
    with Progress("policy evaluation", total=sweeps, unit="sweep") as progress:
        run = Sweeper(sparse, in_place, progress, seen.append if record else None)
        values = run(np.zeros(model.n_states), sweeps)
    if not record:
        return Estimate(values, _labels=model.state_labels)
    followed = TabularPolicy(table, model=model)
    history = tuple(Iterate(x, followed) for x in [*seen, values])
    return Estimate(values, history, _labels=model.state_labels)
