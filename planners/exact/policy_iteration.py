"""Policy iteration, as the textbook has it."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mdp.adapters import as_policy
from mdp.chains.chain import Chain
from mdp.chains.totals import Totals
from mdp.checks import check_count
from mdp.evaluation.exact import policy_table
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.progress import Progress
from mdp.tabular import TabularPolicy
from planners.exact.choices import taken
from planners.exact.fast.howard import fingerprint
from planners.exact.one_step import check_model, greedy_pairs, policy_of
from planners.exact.referee import Referee
from planners.exact.solution import Solution
from planners.exact.sweeper import Sweeper
from planners.exact.target import Target
from planners.results import Iterate, require_history

_USUAL_ITERATIONS = 20

# Each iteration's values, and the pairs of the policy that they are for.
Iterations = Iterator[tuple[Array, Array]]


def policy_iteration(
    model: MDP,
    *,
    tolerance: float | None = None,
    initial: Any = None,
    evaluation_sweeps: int | None = None,
    record: bool = False,
) -> Solution:
    """Evaluate the policy, make it greedy for its own values, and repeat until it stands still.

    Ties keep the current action, then take the lowest index. The answer keeps the promise of
    `solve`. At discount 1 the method can settle on a wrong answer, so it is checked against the
    optimum, and raises ConvergenceError if it does.

    Args:
        tolerance: The error bound to meet, as for `solve`.
        initial: The policy to start from; uniform by default.
        evaluation_sweeps: Evaluate by this many sweeps from the previous values, not exactly
            (modified policy iteration). It then stops as value iteration does.
        record: Keep each policy and its values in `history`.
    """
    target = Target.of(check_model(model), tolerance)
    if evaluation_sweeps is not None:
        evaluation_sweeps = check_count("evaluation_sweeps", evaluation_sweeps)
    first = TabularPolicy.uniform(model) if initial is None else as_policy(initial, model)
    table = policy_table(first, model)
    if record:
        require_history(_USUAL_ITERATIONS, model)
    referee = Referee(model, target, "policy iteration")

    chain = Chain.of_policy(model.outcomes, table)
    decided = table.max(axis=1) == 1
    pairs = np.where(decided, referee.choices.first[:-1] + table.argmax(axis=1), -1).astype(
        np.int32
    )
    if evaluation_sweeps is None:
        iterations = _exact(chain, pairs, referee)
    else:
        iterations = _modified(chain, pairs, referee, evaluation_sweeps)
    history = []
    with Progress("policy iteration", unit="iteration") as progress:
        for count, (values, pairs) in enumerate(iterations):
            if record:
                if count & (count - 1) == 0:
                    require_history(count, model)  # Room to double.
                policy = policy_of(pairs, model) if count else TabularPolicy(table, model=model)
                history.append(Iterate(values, policy))
            progress.update()

    # Exact values are the last policy's own, so it stands. Otherwise the referee picks one.
    greedy, bound = referee.verdict(values, pairs)
    policy = policy_of(pairs if evaluation_sweeps is None else greedy, model)
    return Solution(model, values, policy, bound, count, "policy iteration", tuple(history))


def _exact(chain: Chain, pairs: Array, referee: Referee) -> Iterations:
    choices, reference = referee.choices, referee.reference
    values, seen = None, set()
    # A policy comes round again when it stands still, or when only rounding makes it change.
    while (digest := fingerprint(pairs)) not in seen:
        seen.add(digest)
        values = Totals(chain, choices.discount).values(guess=values)
        if reference is not None:
            values = np.nan_to_num(values, nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        yield values, pairs
        improved = greedy_pairs(choices, values, pairs)
        if reference is not None:
            # Where every action is worth -inf the textbook has no advice, so take a way out.
            lost = taken(choices.action_values(values), improved) == -np.inf
            improved = np.where(lost & np.isfinite(reference.values), reference.policy, improved)
        if fingerprint(improved) in seen:
            return
        pairs, chain = improved, choices.chain(improved)


def _modified(chain: Chain, pairs: Array, referee: Referee, sweeps: int) -> Iterations:
    choices, estimate = referee.choices, np.zeros(len(chain))
    for count in itertools.count(sweeps, sweeps):
        evaluation = Sweeper(choices.fixed_to(chain), estimate)
        evaluation.run(sweeps)
        estimate = evaluation.values
        values = referee.without_doomed(estimate)
        yield values, pairs
        backup = Sweeper(choices, values)
        backup.run(1)
        referee.check_reach(backup.values, backup.least, backup.greatest)
        enough = referee.change_to_stop_at(values, backup.change) * (choices.discount or 1e-16)
        if backup.change <= enough or referee.is_stuck(values, backup.change, count):
            return
        pairs = greedy_pairs(choices, values, pairs)
        chain = choices.chain(pairs)
