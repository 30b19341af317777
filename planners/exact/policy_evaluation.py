"""Iterative policy evaluation, as the textbook has it."""

from typing import Any

import numpy as np

from mdp.adapters import as_policy
from mdp.chains.chain import Chain
from mdp.checks import check_count
from mdp.evaluation.exact import policy_table
from mdp.model import MDP
from mdp.progress import Progress
from mdp.tabular import TabularPolicy
from planners.exact.choices import Choices
from planners.exact.one_step import check_model
from planners.exact.sweeper import Sweeper
from planners.results import Estimate, Iterate, require_history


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
    chain, followed = Chain.of_policy(model.outcomes, table), TabularPolicy(table, model=model)
    with Progress("policy evaluation", total=sweeps, unit="sweep") as progress:
        zeros = np.zeros(model.n_states)
        sweeper = Sweeper.of_chain(chain, Choices.of(model), zeros, in_place, progress)
        if not record:
            sweeper.run(sweeps)
            return Estimate(sweeper.values)
        history = [Iterate(zeros, followed)]
        for _ in range(sweeps):
            sweeper.run(1)
            history.append(Iterate(sweeper.values, followed))
    return Estimate(sweeper.values, tuple(history))
