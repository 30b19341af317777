"""`evaluate`: the problem fixes the objective, and `episodes` only how it is measured."""

from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, frozen
from mdp._utils.checks import check_count, check_fraction, require_memory
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed, spawn
from mdp.envs.problem import Problem, ProblemLike
from mdp.evaluation.exact import exact_score
from mdp.evaluation.measure_totals import ExactMeasures
from mdp.evaluation.monte_carlo import (
    DEFAULT_EPISODES,
    effective_horizon,
    sample_on_env,
    sample_on_model,
)
from mdp.evaluation.pomdp import as_chain
from mdp.evaluation.results import Evaluation
from mdp.evaluation.sensing import adapt_to_hidden_states
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.conversion import adapt_to_states, as_policy
from mdp.policies.policy import Policy
from mdp.policies.query import is_table
from mdp.policies.tabular import TabularPolicy


@explains_keywords
def evaluate(
    policy: Any,
    problem: ProblemLike,
    *,
    discount: float | None = None,
    horizon: int | None = None,
    episodes: int | None = None,
    seed: Seed = None,
) -> Evaluation:
    """Score `policy`, which is anything that `as_policy` takes, by its expected return.

    On an MDP the objective is the model's discount with no time limit, and a policy with
    probabilities and no memory is scored exactly unless `episodes` is given. At discount 1,
    endless loss is -inf, endless gain +inf, and a total that never settles nan.

    On a POMDP the objective is the same. The score is also exact if the policy's memory is one of
    finitely many whole numbers, as a `Controller`'s is, unless its chain is too large to solve.

    On an env the objective is the undiscounted return up to the env's time limit, sampled over 100
    episodes by default. For one `seed`, episode i gets the same env seed whatever the policy. An
    id or a factory is played several episodes at a time; an env object, one after another. On a
    PettingZoo parallel env all the agents follow `policy`, and the return is the sum of theirs.

    Args:
        discount: Replaces the objective's discount.
        horizon: Counts only this many steps.
        episodes: Samples this many episodes.
    """
    if discount is not None:
        discount = check_fraction("discount", discount)
    if horizon is not None:
        horizon = check_count("horizon", horizon, least=0)
    if episodes is not None:
        episodes = check_count("episodes", episodes)
        require_memory(64 * episodes, f"Scoring {episodes:,} episodes")
    problem = Problem.of(problem)
    if (model := problem.model) is not None:
        model = model if discount is None else model.replace(discount=discount)
        return _on_model(as_policy(policy, model), model, horizon, episodes, seed)
    if (pomdp := problem.pomdp) is not None:
        policy = as_policy(policy, problem)
        pomdp = pomdp if discount in (None, pomdp.discount) else pomdp.replace(discount=discount)
        return _on_pomdp(policy, pomdp, horizon, episodes, seed)

    discount = 1.0 if discount is None else discount
    return sample_on_env(policy, problem, discount, horizon, episodes or DEFAULT_EPISODES, seed)


def _on_model(
    policy: Policy, model: MDP, horizon: int | None, episodes: int | None, seed: Seed
) -> Evaluation:
    if episodes is None and policy.has_probabilities and not policy.has_memory:
        steps = horizon
        if policy.uses_step and horizon is None:
            if model.discount == 1:
                raise ValueError(
                    "this policy depends on the step, so at discount 1 it needs horizon= for an "
                    "exact score, or episodes= for a sampled one"
                )
            steps = effective_horizon(model.discount, UNIT_ROUNDOFF)
        score = exact_score(policy, model, steps)
        blind = policy.undefined_states
        if blind is not None:
            score.values = frozen(np.where(blind, np.nan, score.values))
        point, accounts = (score.mean, score.mean), ExactMeasures(score, model, blind)
        return Evaluation(score.mean, point, True, model.discount, horizon, score, accounts)
    return sample_on_model(policy, model, horizon, episodes or DEFAULT_EPISODES, seed)


def _on_pomdp(
    policy: Policy, pomdp: POMDP, horizon: int | None, episodes: int | None, seed: Seed
) -> Evaluation:
    model, table = pomdp.model, pomdp.model.observations
    if episodes is None and (score := exact_on_pomdp(policy, pomdp, horizon)):
        return score
    if table is not None:
        return _on_model(adapt_to_states(policy, model, table), model, horizon, episodes, seed)
    sensing = adapt_to_hidden_states(policy, pomdp, spawn(seed, 3)[2])
    return _on_model(sensing, model, horizon, episodes, seed)


def exact_on_pomdp(policy: Policy, pomdp: POMDP, horizon: int | None) -> Evaluation | None:
    """The exact score of a policy that `as_policy` has fitted to `pomdp`, if there is one."""
    model = pomdp.model
    if model.observations is not None and is_table(
        on_model := adapt_to_states(policy, model, model.observations)
    ):
        return _on_model(on_model, model, horizon, None, None)
    if (chain := as_chain(policy, pomdp, horizon)) is None:
        return None
    follow = TabularPolicy.uniform(chain.model)
    return chain.seen_by_state(_on_model(follow, chain.model, horizon, None, None))
