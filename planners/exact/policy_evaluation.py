"""Iterative policy evaluation, as the textbook has it."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp._utils.progress import Progress
from mdp.linalg.sparse_chain import SparseChain
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy
from planners.exact.one_step import check_model
from planners.exact.sparse_model import SparseModel
from planners.exact.value_iteration import Sweeper
from planners.results import Estimate, Iterate, require_history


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
    choices = SparseModel.of(model).fixed_to(SparseChain.of_policy(model.outcomes, table))
    seen: list[Array] = []
    with Progress("policy evaluation", total=sweeps, unit="sweep") as progress:
        run = Sweeper(choices, in_place, progress, seen.append if record else None)
        values = run(np.zeros(model.n_states), sweeps)
    if not record:
        return Estimate(values, _labels=model.state_labels)
    followed = TabularPolicy(table, model=model)
    history = tuple(Iterate(x, followed) for x in [*seen, values])
    return Estimate(values, history, _labels=model.state_labels)
