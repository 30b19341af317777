"""`evaluate`, which fixes the objective and chooses between an exact and a Monte Carlo score."""

from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, frozen
from mdp._utils.checks import check_count, check_fraction, require_memory
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed, spawn
from mdp._utils.statistics import UNBOUNDED
from mdp.builders.estimated import EstimatedMDP
from mdp.envs.problem import Problem, ProblemLike
from mdp.evaluation.exact import ExactMeasures, exact_score
from mdp.evaluation.monte_carlo import effective_horizon, sample_on_env, sample_on_model
from mdp.evaluation.pomdp import adapt_to_hidden_states, product_chain
from mdp.evaluation.results import Evaluation
from mdp.evaluation.sampling_error import true_value_interval
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.conversion import adapt_to_states, as_policy, for_scoring
from mdp.policies.policy import Policy
from mdp.policies.query import is_table
from mdp.policies.tabular import TabularPolicy

_DEFAULT_EPISODES = 100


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

    On an MDP the objective is the return at the model's discount factor, with no time limit. A
    policy with probabilities and no memory is scored exactly unless `episodes` is given. At
    discount 1, a return that diverges is -inf or +inf, and one that oscillates is nan. On an
    `EstimatedMDP` the score is not exact, and its interval is for the sampling error of the model.

    On a POMDP the objective is the same. The score is also exact if the policy's memory is one of
    finitely many integers, as a `Controller`'s is, unless its Markov chain is too large to solve.

    On an env the objective is the undiscounted return up to the env's time limit, sampled over 100
    episodes by default. For one `seed`, episode i gets the same env seed whatever the policy. An
    id or a factory runs several episodes at a time, and an env object one after another. On a
    PettingZoo parallel env all the agents follow `policy`, and the return is the sum of theirs.

    Args:
        discount: Replaces the objective's discount factor.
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
        return _on_model(*for_scoring(policy, model), horizon, episodes, seed)
    if (pomdp := problem.pomdp) is not None:
        policy = as_policy(policy, problem)
        pomdp = pomdp if discount in (None, pomdp.discount) else pomdp.replace(discount=discount)
        return _on_pomdp(policy, pomdp, horizon, episodes, seed)
    discount = 1.0 if discount is None else discount
    return sample_on_env(policy, problem, discount, horizon, episodes or _DEFAULT_EPISODES, seed)


def _on_model(
    policy: Policy, model: MDP, horizon: int | None, episodes: int | None, seed: Seed
) -> Evaluation:
    if episodes is None and policy.has_probabilities and not policy.has_memory:
        return _exact_on_model(policy, model, horizon)
    score = sample_on_model(policy, model, horizon, episodes or _DEFAULT_EPISODES, seed)
    return replace(score, _estimated=model._estimated)


def _exact_on_model(policy: Policy, model: MDP, horizon: int | None) -> Evaluation:
    steps = horizon
    if policy.uses_step and horizon is None:
        if model.discount == 1:
            raise ValueError(
                "this policy depends on the step, so at discount 1 it needs horizon= for an "
                "exact score, or episodes= for a sampled one"
            )
        steps = effective_horizon(model.discount, UNIT_ROUNDOFF)
    score, undefined = exact_score(policy, model, steps), policy.undefined_states
    if undefined is not None:
        score.values = frozen(np.where(undefined, np.nan, score.values))
    interval, measures = (score.mean, score.mean), ExactMeasures(score, model, undefined)
    if isinstance(model, EstimatedMDP):
        interval = true_value_interval(score, model)
    details = score, measures, model._estimated
    return Evaluation(score.mean, interval, True, model.discount, horizon, *details)


def _on_pomdp(
    policy: Policy, pomdp: POMDP, horizon: int | None, episodes: int | None, seed: Seed
) -> Evaluation:
    if episodes is None and (score := exact_on_pomdp(policy, pomdp, horizon)):
        return score
    model = pomdp.model
    on_states: Policy
    if model.observations is not None:
        on_states = adapt_to_states(policy, model, model.observations)
    else:  # The rollouts use the first two streams of this seed.
        on_states = adapt_to_hidden_states(policy, pomdp, spawn(seed, 3)[2])
    return _on_model(on_states, model, horizon, episodes, seed)


def exact_on_pomdp(policy: Policy, pomdp: POMDP, horizon: int | None) -> Evaluation | None:
    """The exact score of a policy that `as_policy` has fitted to `pomdp`, if there is one."""
    model = pomdp.model
    if model.observations is not None:
        on_states = adapt_to_states(policy, model, model.observations)
        if is_table(on_states):
            return _on_model(on_states, model, horizon, None, None)
    if (chain := product_chain(policy, pomdp, horizon)) is None:
        return None
    only_policy = TabularPolicy.uniform(chain.model)
    score = chain.marginalize(_exact_on_model(only_policy, chain.model, horizon))
    return replace(score, interval=UNBOUNDED, _estimated=True) if model._estimated else score
