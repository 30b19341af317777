"""Posterior sampling, or PSRL (Strens, 2000; Osband, Russo and Van Roy, 2013)."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel
from mdp.training.hyperparameters import settings
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, max_q
from planners.tabular.certainty_equivalence import CertaintyEquivalentLearner
from planners.tabular.empirical_model import (
    COUNT,
    NEXT_OF_PAIR,
    NEXT_STATE,
    TransitionCounts,
    add_step,
)

# A sampled model may have a cycle of positive rewards, so it is solved at this discount at most.
_MAX_DISCOUNT = 0.99
# A sampled model only guides exploration, so value iteration on it may be rough. The tolerance is
# relative to the largest absolute reward seen.
_MAX_SWEEPS, _RELATIVE_TOLERANCE = 200, 1e-3

REWARD_SUM, REWARD_MAX, STEPS, TERMINATIONS, PLAN_AGE, PLAN_DUE = range(6)


class PosteriorStatistics(NamedTuple):
    """What the posterior needs besides the transition counts.

    Attributes:
        squares: Each state-action pair's sum of squared rewards.
        summary: The REWARD_SUM and REWARD_MAX of the absolute rewards; the STEPS and TERMINATIONS
            so far; the PLAN_AGE in steps; and PLAN_DUE, which is 1 if a new plan is wanted.
    """

    squares: Array
    summary: Array


class SampledModel(NamedTuple):
    """A model in compressed sparse rows: the outcomes of `pair` begin at `first[pair]`."""

    first: Array
    next_states: Array
    probabilities: Array
    rewards: Array
    tolerance: float


@settings
class PosteriorSampling(CertaintyEquivalentLearner):
    """Sample a model from the posterior, solve it, and follow its optimal policy for a while.

    A new model is sampled when an episode ends or the count of a state-action pair doubles, but no
    sooner than S * A / 20 steps after the last, or 1 / 2,000 of the steps so far. The prior counts
    as one try of each pair, with a uniformly random next state and an optimistic reward: the mean
    absolute reward seen, times the effective horizon. The policy that is scored is optimal for the
    empirical model of all the steps seen. With `plain`, there are no restarts, and no least time
    between models.
    """

    _stored = ("counts", "evidence")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._evidence = PosteriorStatistics(np.zeros(self._table.q.shape), np.zeros(6))

    def _train(self, steps: int) -> None:
        discount = min(self.discount, _MAX_DISCOUNT)
        for actor in self._actors(steps):
            run(actor, self._table, self._counts, self._evidence, discount, self.plain, self.rng)

    def _default_restarts(self) -> bool:
        return not self.plain


@loop
def run(
    actor: Actor,
    table: QTable,
    counts: TransitionCounts,
    evidence: PosteriorStatistics,
    discount: float,
    plain: bool,
    rng: Generator,
) -> None:
    """Act greedily on the sampled model's Q values, update the posterior, and resample when due."""
    summary = evidence.summary
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, done = take(actor, action, rng)
        update_posterior(table, counts, evidence, (state, action, reward, next_state), done)
        # The minimum age keeps the time spent on planning in proportion to the steps taken.
        min_age = 0 if plain else max(table.q.size // 20, summary[STEPS] // 2000)
        if summary[PLAN_DUE] and summary[PLAN_AGE] >= min_age:
            solve(sample_model(table, counts, evidence, discount, rng), table, discount)
            summary[PLAN_DUE] = summary[PLAN_AGE] = 0


@inner_kernel
def update_posterior(
    table: QTable, counts: TransitionCounts, evidence: PosteriorStatistics, step: Step, done: bool
) -> None:
    """Add a step to the statistics. A plan is due if it ends an episode, or doubles a count."""
    state, action, reward, next_state = step
    tries, summary = counts.tries[add_step(counts, table, step)], evidence.summary
    evidence.squares[state, action] += reward**2
    summary[REWARD_SUM] += abs(reward)
    summary[REWARD_MAX] = max(summary[REWARD_MAX], abs(reward))
    summary[STEPS] += 1
    summary[TERMINATIONS] += next_state == len(table.q) - 1
    summary[PLAN_AGE] += 1
    if done or tries & (tries - 1) == 0:
        summary[PLAN_DUE] = 1


@kernel
def sample_model(
    table: QTable,
    counts: TransitionCounts,
    evidence: PosteriorStatistics,
    discount: float,
    rng: Generator,
) -> SampledModel:
    """Sample transition probabilities (Dirichlet) and mean rewards (normal-gamma) for each pair."""
    n_states, n_actions = len(table.q) - 1, table.q.shape[1]
    summary = evidence.summary
    largest = summary[REWARD_MAX] if summary[REWARD_MAX] > 0 else 1.0
    # An unknown reward matters only if it could outweigh a whole horizon of the known ones.
    horizon = 1 / (1 - discount * (1 - summary[TERMINATIONS] / summary[STEPS]))
    prior_reward = max(largest, horizon * summary[REWARD_SUM] / summary[STEPS])
    rewards, first = np.empty(table.q.size), np.zeros(table.q.size + 1, np.int64)
    capacity = counts.size[0] + table.q.size
    next_states, probabilities, size = np.empty(capacity, np.int64), np.empty(capacity), 0
    for pair in range(n_states * n_actions):
        # Normalised gamma samples are a Dirichlet sample. The prior's one count goes to a single
        # random state, which keeps the model sparse.
        next_states[size] = int(rng.random() * (n_states + 1))
        probabilities[size] = _gamma(1.0, rng)
        row, reward_sum, weight = counts.first_of_pair[pair], 0.0, probabilities[size]
        size += 1
        while row >= 0:
            count = float(counts.outcomes[row, COUNT])
            next_states[size] = counts.outcomes[row, NEXT_STATE]
            probabilities[size] = _gamma(count, rng)
            reward_sum += count * counts.rewards[row]
            weight += probabilities[size]
            row, size = counts.outcomes[row, NEXT_OF_PAIR], size + 1
        for outcome in range(first[pair], size):
            probabilities[outcome] /= weight
        first[pair + 1] = size
        # The normal-gamma posterior: sample a variance, and then a mean.
        n, squares = counts.tries[pair] + 1, evidence.squares[pair // n_actions, pair % n_actions]
        mean = (reward_sum + prior_reward) / n
        squared_deviations = max(squares + prior_reward**2 - n * mean**2, 0.0)
        variance = (prior_reward**2 + squared_deviations / 2) / _gamma((n + 1) / 2, rng)
        rewards[pair] = mean + np.sqrt(variance / n) * rng.standard_normal()
    return SampledModel(first, next_states, probabilities, rewards, _RELATIVE_TOLERANCE * largest)


@kernel
def solve(model: SampledModel, table: QTable, discount: float) -> None:
    """Write the model's Q values into `table`, by Gauss-Seidel value iteration."""
    first, next_states, probabilities, rewards, tolerance = model
    n_states, n_actions = len(table.q) - 1, table.q.shape[1]
    values = np.zeros(n_states + 1)
    for _ in range(_MAX_SWEEPS):
        change = 0.0
        for state in range(n_states - 1, -1, -1):  # Next states tend to have higher indices.
            for action in range(n_actions):
                pair, next_value = state * n_actions + action, 0.0
                for outcome in range(first[pair], first[pair + 1]):
                    next_value += probabilities[outcome] * values[next_states[outcome]]
                table.q[state, action] = rewards[pair] + discount * next_value
            value = max_q(table, state)
            if value > -np.inf:  # A terminal state has no action, and stays at 0.
                change = max(change, abs(value - values[state]))
                values[state] = value
        if change < tolerance:
            return


@kernel
def _gamma(shape: float, rng: Generator) -> float:
    """A gamma sample that is safe to divide by."""
    return max(rng.standard_gamma(shape), 1e-300)
