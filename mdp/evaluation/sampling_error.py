"""A 95% confidence interval for a policy's true value, given its score on an estimated model.

To first order, the score's error is the sum over state-action pairs of the policy's discounted
visits times the error in that pair's mean of r + discount * V(s') (Mannor et al., 2007). Pairs are
sampled independently, so their variances add.

A policy that was planned on the same samples also selects the actions whose errors are positive.
Among k close actions with standard error e, that bias is at most e * sqrt(2 ln k) a visit.
"""

from collections.abc import Iterator

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.statistics import UNBOUNDED
from mdp.builders.estimated import EstimatedMDP
from mdp.evaluation.exact import FiniteHorizonScore, InfiniteHorizonScore

_NORMAL_QUANTILE = 1.96


def true_value_interval(
    score: InfiniteHorizonScore | FiniteHorizonScore, model: EstimatedMDP
) -> tuple[float, float]:
    """The interval, which is unbounded if the score is not finite."""
    if not np.isfinite(score.mean):
        return UNBOUNDED
    pair_errors, bias = np.zeros(model.available.shape), 0.0
    for table, visits, next_values in _decisions(score, model):
        q, errors = _q_values_and_errors(model, next_values)
        # At discount 1 a state may be visited for ever, with no reward and so no error.
        visits = np.where(np.isfinite(visits), visits, 0.0)
        pair_errors += visits[:, None] * table * errors
        bias += visits @ _selection_bias(table, q, errors)
    variance = np.square(pair_errors).sum()
    if model._start_samples:
        starts = model.start > 0
        deviations = score.values[starts] - score.mean
        variance += model.start[starts] @ deviations**2 / max(model._start_samples - 1, 1)
    margin = _NORMAL_QUANTILE * np.sqrt(variance)
    if not np.isfinite(margin + bias):
        return UNBOUNDED
    return float(score.mean - margin - bias), float(score.mean + margin)


def _decisions(
    score: InfiniteHorizonScore | FiniteHorizonScore, model: EstimatedMDP
) -> Iterator[tuple[Array, Array, Array]]:
    """The policy's table, the discounted visits and the next step's values: once, or each step."""
    if isinstance(score, InfiniteHorizonScore):
        yield score.table, score.occupancy, score.values
        return
    steps, values = list(score.steps()), np.zeros(model.n_states)
    for step, (table, chain, distribution) in reversed(list(enumerate(steps))):
        yield table, model.discount**step * distribution, values
        values = chain.rewards + model.discount * (chain.transitions @ values)


def _q_values_and_errors(model: EstimatedMDP, next_values: Array) -> tuple[Array, Array]:
    """The (S, A) means of r + discount * V(s'), and their standard errors."""
    outcomes, counts = model.outcomes, np.maximum(model.counts, 1)

    # The policy reaches no state whose value is not finite, or its score would not be.
    next_values = np.append(np.where(np.isfinite(next_values), next_values, 0.0), 0.0)
    targets = outcomes.each_reward() + model.discount * next_values[outcomes.successors]
    q = outcomes.expectation(targets)
    variances = outcomes.expectation((targets - q.ravel()[outcomes.pairs()]) ** 2)
    if model._reward_noise is not None:
        variances += model._reward_noise**2
    # A few samples may all agree by chance. So each pair gets one more, as far from its mean as
    # the targets of the whole model are from theirs.
    squared_deviations = counts * variances + np.var(targets)
    return np.where(model.available, q, -np.inf), np.sqrt(squared_deviations) / counts


def _selection_bias(table: Array, q: Array, errors: Array) -> Array:
    """For each state, a bound on the bias of a visit, if the policy is greedy there."""
    states, chosen = np.arange(len(q)), table.argmax(axis=1)
    error = errors[states, chosen]
    with np.errstate(invalid="ignore", divide="ignore"):
        gaps = q[states, chosen][:, None] - q
        closeness = np.exp(-(gaps**2) / (2 * (errors**2 + error[:, None] ** 2)))
    n_close = np.nansum(closeness, axis=1).clip(min=1)
    is_greedy = (gaps >= -error[:, None]).all(axis=1)
    bias: Array = is_greedy * table[states, chosen] * error * np.sqrt(2 * np.log(n_close))
    return bias
