"""Monte Carlo scores: the mean return of sampled episodes, with a confidence interval."""

import math

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.seeding import Seed
from mdp._utils.statistics import mean_interval
from mdp.envs.problem import Problem
from mdp.evaluation.results import Evaluation
from mdp.evaluation.rollouts import EpisodeResults, ModelRollouts, ModelSteps, env_rollouts
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Policy
from mdp.policies.query import is_table

_MAX_PARALLEL_ENVS = 25

# With no horizon, an episode is truncated once its rewards are discounted to this weight,
_NEGLIGIBLE_WEIGHT = 1e-10
# or else after this many steps, of a compiled kernel or of a Python loop.
_MAX_KERNEL_STEPS, _MAX_PYTHON_STEPS = 100_000, 10_000


def sample_on_model(
    policy: Policy, model: MDP, horizon: int | None, episodes: int, seed: Seed
) -> Evaluation:
    """The score of a policy that takes `model`'s state indices, with its measures and groups."""
    max_steps = max_episode_steps(policy, model, horizon)
    rollouts = ModelRollouts(model, episodes, seed)
    measures = SampledMeasures(model, rollouts.first_states)
    record = measures.add if model.measures or model.groups else None
    results = rollouts.run(policy, max_steps, record)
    # Sampling error is not all: each sum is rounded, and a truncated episode loses its tail.
    bias = 4 * UNIT_ROUNDOFF * results.lengths.max() * abs(results.returns).max()
    if horizon is None and model.discount < 1:
        tail = model.discount**max_steps * abs(model.rewards).max() / (1 - model.discount)
        bias += 2 * results.truncated.mean() * tail
    return _summarize(results, model.discount, horizon, float(bias), measures)


def sample_on_env(
    policy: object,
    problem: Problem,
    discount: float,
    horizon: int | None,
    episodes: int,
    seed: Seed,
) -> Evaluation:
    """The score of anything that `as_policy` takes, up to `horizon` or the env's time limit."""
    with problem.open_envs(min(episodes, _MAX_PARALLEL_ENVS)) as envs:
        limits = [limit for limit in (horizon, problem.time_limit) if limit is not None]
        horizon = min(limits, default=None)
        max_steps = _truncation_step(discount, horizon, _MAX_PYTHON_STEPS)
        policy = as_policy(policy, problem)
        results = env_rollouts(policy, envs, episodes, discount, max_steps, seed)
    return _summarize(results, discount, horizon)


def max_episode_steps(policy: Policy, model: MDP, horizon: int | None) -> int:
    """The step at which a sampled episode of a model is truncated."""
    cap = max(_MAX_KERNEL_STEPS if is_table(policy) else _MAX_PYTHON_STEPS, 2 * model.n_states)
    return _truncation_step(model.discount, horizon, cap)


def effective_horizon(discount: float, weight: float) -> int:
    """The first step t at which discount ** t is at most `weight`, for a discount below 1."""
    return 1 if discount == 0 else math.ceil(math.log(weight) / math.log(discount))


def _truncation_step(discount: float, horizon: int | None, cap: int) -> int:
    if horizon is not None:
        return horizon
    return cap if discount == 1 else min(cap, effective_horizon(discount, _NEGLIGIBLE_WEIGHT))


def _summarize(
    results: EpisodeResults,
    discount: float,
    horizon: int | None,
    bias: float = 0.0,
    measures: "SampledMeasures | None" = None,
) -> Evaluation:
    """The mean return, with Student's t interval widened by a bound on the `bias`."""
    mean, low, high = map(float, mean_interval(results.returns))
    interval = (-np.inf, np.inf) if results.returns.size == 1 else (low - bias, high + bias)
    return Evaluation(mean, interval, False, discount, horizon, results, measures)


class SampledMeasures:
    """The figures of `ExactMeasures` as means over episodes, accumulated as steps are sampled.

    Attributes:
        columns: Each measure's discounted total in each episode.
    """

    def __init__(self, model: MDP, first_states: Array) -> None:
        self.model = model
        self.columns = {name: np.zeros(first_states.size) for name in model.measures}
        self.visits = dict.fromkeys(model.groups, 0.0)
        self._reached = {name: members[first_states] for name, members in model.groups.items()}
        self._next_states = model.outcomes.next_states() if model.groups else None

    def add(self, steps: ModelSteps) -> None:
        model, weights = self.model, self.model.discount**steps.times
        for name, totals in self.columns.items():
            amounts = model.measures.at(name, steps.pairs, steps.outcomes)
            np.add.at(totals, steps.episodes, weights * amounts)
        if self._next_states is not None:
            states, next_states = steps.pairs // model.n_actions, self._next_states[steps.outcomes]
            for name, members in model.groups.items():
                reached = self._reached[name]
                reached[steps.episodes[members[next_states]]] = True
                self.visits[name] += float(weights[members[states]].sum()) / reached.size

    @property
    def totals(self) -> dict[str, float]:
        return {name: float(totals.mean()) for name, totals in self.columns.items()}

    @property
    def chances(self) -> dict[str, float]:
        return {name: float(reached.mean()) for name, reached in self._reached.items()}
