"""Monte Carlo scores: the mean return of sampled episodes, with a confidence interval."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp._utils.statistics import UNBOUNDED, mean_interval
from mdp.envs.model_env import Env
from mdp.envs.normalization import Statistics, fixed_statistics, has_data, observation_statistics
from mdp.envs.problem import Problem
from mdp.errors import PolicyError
from mdp.evaluation.results import Evaluation
from mdp.evaluation.return_range import ReturnRange
from mdp.evaluation.rollouts import EpisodeResults, ModelRollouts, ModelSteps, env_rollouts
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy, reachable_states
from mdp.policies.policy import Policy
from mdp.policies.query import is_table

_MAX_PARALLEL_ENVS = 25

# With no horizon, an episode is truncated once its rewards are discounted to this weight,
_NEGLIGIBLE_WEIGHT = 1e-10
# or else after this many steps, of a compiled kernel or of a Python loop.
_MAX_KERNEL_STEPS, _MAX_PYTHON_STEPS = 100_000, 10_000
# Episodes that are long, and not endless, get this many times as many.
_EXTENSION = 10


def sample_on_model(
    policy: Policy, model: MDP, horizon: int | None, episodes: int, seed: Seed
) -> Evaluation:
    """The score of a policy that takes `model`'s state indices, with its measures and groups."""

    def sample(episodes: int, max_steps: int, seed: Seed) -> Evaluation:
        rollouts = ModelRollouts(model, episodes, seed)
        measures = SampledMeasures(model, rollouts.first_states)
        taken = np.zeros(model.available.size, np.int64)

        def record(steps: ModelSteps) -> None:
            measures.add(steps)
            np.add.at(taken, steps.pairs, 1)

        needs_steps = model.measures or model.groups or not is_table(policy)
        results = rollouts.run(policy, max_steps, record if needs_steps else None)
        pairs = _possible_pairs(model, rollouts.table, taken, results.returns)
        possible = ReturnRange.of_pairs(model, pairs, model.discount, max_steps)
        # Sampling error is not all: each sum is rounded, and a truncated episode loses its tail.
        bias = 4 * UNIT_ROUNDOFF * results.lengths.max() * abs(results.returns).max()
        if horizon is None and _is_negligible(model.discount, max_steps):
            tail = model.discount**max_steps * max(map(abs, possible.changes))
            bias += 2 * results.truncated.mean() * tail / (1 - model.discount)
        known = None if _is_one_path(model, pairs) else possible
        return _summarize(results, model.discount, horizon, known, float(bias), measures)

    limit = max_episode_steps(policy, model, horizon)
    return _sample_whole_episodes(sample, episodes, limit, seed)


def _possible_pairs(model: MDP, table: Array | None, taken: Array, returns: Array) -> Array:
    """The state-action pairs that a policy can take: by its table, or else as far as was seen."""
    if table is not None:
        return np.flatnonzero((table > 0) & reachable_states(table, model)[:, None])
    if np.ptp(returns) == 0 and (taken % returns.size).any():
        # The episodes differed and their returns did not, so the rewards lie elsewhere.
        return np.flatnonzero(model.available)
    return np.flatnonzero(taken)


def _is_one_path(model: MDP, pairs: Array) -> bool:
    """Whether there is one start, one of these pairs in a state, and one outcome of a pair."""
    states, has_one_outcome = pairs // model.n_actions, (model.outcomes.counts[pairs] == 1).all()
    return bool(np.count_nonzero(model.start) == 1 and has_one_outcome and np.diff(states).all())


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
        fitted = as_policy(policy, problem)
        statistics = _statistics_for(fitted, envs[0])
        if observation_statistics(envs[0]) and not statistics:
            envs = envs[:1]  # They are gathered as the episodes run, and copies would differ.

        def sample(episodes: int, max_steps: int, seed: Seed) -> Evaluation:
            settings = episodes, discount, max_steps, seed
            results, deterministic = env_rollouts(fitted, envs, *settings)
            if _copies_repeat(results.returns, len(envs)):
                results, deterministic = env_rollouts(fitted, envs[:1], *settings)
            known = None if deterministic else ReturnRange.of_env(envs[0], discount, max_steps)
            return _summarize(results, discount, horizon, known)

        limit = _truncation_step(discount, horizon, _MAX_PYTHON_STEPS)
        with fixed_statistics(envs, statistics):
            return _sample_whole_episodes(sample, episodes, limit, seed)


def _statistics_for(policy: Policy, env: Env) -> Statistics:
    """The observation statistics to score with: those of the policy's training, or the env's."""
    own, trained = observation_statistics(env), policy._training_statistics()
    if trained and not own:
        raise PolicyError(
            f"{policy._display_name} was trained on observations that a wrapper normalised. Score "
            "it on the env with the same wrappers"
        )
    if trained or has_data(own):
        return trained or own
    if own and policy.input_space is not None:
        raise PolicyError(
            f"this env normalises observations, and neither it nor {policy._display_name} has the "
            "statistics from training. Score the agent itself, or on the env object that it "
            "learned on"
        )
    return []


def _copies_repeat(returns: Array, n_envs: int) -> bool:
    """Whether all envs gave the same varied returns, as from a generator that is out of reach."""
    of_first_env = returns[::n_envs]
    repeated = np.repeat(of_first_env, n_envs)[: returns.size]
    return n_envs > 1 and np.ptp(of_first_env) > 0 and np.array_equal(returns, repeated)


def _sample_whole_episodes(
    sample: Callable[[int, int, Seed], Evaluation], episodes: int, limit: int, seed: Seed
) -> Evaluation:
    """Call `sample(episodes, max_steps, seed)`, with a later limit if episodes need one to end.

    If some are still truncated, the score is of another objective, and its `horizon` says so.
    """

    def unfinished(score: Evaluation, limit: int) -> int:
        if score.horizon is not None or _is_negligible(score.discount, limit):
            return 0
        return int(np.count_nonzero(score.truncated & (score.lengths == limit)))

    if not isinstance(seed, int | np.integer):  # A second attempt must sample the same episodes.
        seed = env_seed(*spawn(seed, 1))
    score = sample(episodes, limit, seed)
    if count := unfinished(score, limit):
        later = _truncation_step(score.discount, None, _EXTENSION * limit)
        # A policy that never finishes would run to the later limit every time, so try one.
        if _EXTENSION * count <= episodes or not unfinished(sample(1, later, seed), later):
            score, limit = sample(episodes, later, seed), later
    return replace(score, horizon=limit) if unfinished(score, limit) else score


def _is_negligible(discount: float, step: int) -> bool:
    return discount < 1 and step >= effective_horizon(discount, _NEGLIGIBLE_WEIGHT)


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
    possible: ReturnRange | None,
    bias: float = 0.0,
    measures: "SampledMeasures | None" = None,
) -> Evaluation:
    """The mean return, with its confidence interval widened by a bound on the `bias`.

    `possible` is None if the episodes are deterministic.
    """
    mean, low, high = map(float, mean_interval(results.returns))
    if possible is not None and horizon != 0:
        low, high = possible.interval(results.returns)
    interval = UNBOUNDED if results.returns.size == 1 else (low - bias, high + bias)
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
        self._next_states = model.outcomes.unrolled.next_states() if model.groups else None

    def add(self, steps: ModelSteps) -> None:
        model, weights = self.model, self.model.discount**steps.times
        for name, totals in self.columns.items():
            amounts = model.measures.at(name, steps.pairs, steps.paths)
            np.add.at(totals, steps.episodes, weights * amounts)
        if self._next_states is not None:
            states = steps.pairs // model.n_actions
            next_states = self._next_states[steps.last_outcomes]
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
