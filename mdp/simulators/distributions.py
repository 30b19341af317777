"""The distribution of an action's outcomes, and tests of whether two distributions agree."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TypeAlias

from mdp.simulators.errors import short_repr

CONTINUES, TERMINATED, TRUNCATED = range(3)

MoveOutcome: TypeAlias = tuple[Hashable, float, int]
"""The next state's label, the reward, and the episode's status: one of the three above."""

Distribution: TypeAlias = dict[MoveOutcome, float]
"""The probability, or the sampled frequency, of each outcome."""

# The statistical tests reject a true model with probability about exp(-threshold).
_REJECTION_THRESHOLD = 30.0
_RELATIVE_TOLERANCE = 1e-9


def are_equal(first: Distribution, second: Distribution) -> bool:
    """Whether two distributions differ only by rounding."""
    if first.keys() != second.keys():
        first, second = _round_rewards(first), _round_rewards(second)
    return first.keys() == second.keys() and all(
        math.isclose(probability, second[outcome], rel_tol=_RELATIVE_TOLERANCE)
        for outcome, probability in first.items()
    )


def sample_fits(distribution: Distribution, sample: Distribution, n: int) -> bool:
    """Whether `n` draws from `distribution` could plausibly have the frequencies in `sample`.

    By Chernoff's bound, an outcome of probability p has a frequency as far from p as q with
    probability at most exp(-n KL(q, p)), on each side.
    """
    distribution = _round_rewards(distribution)
    for outcome, frequency in _round_rewards(sample).items():
        if not (probability := distribution.get(outcome)):
            return False
        if n * _bernoulli_kl(min(frequency, 1.0), probability) > _REJECTION_THRESHOLD:
            return False
    return True


def samples_agree(
    first: Distribution,
    n: int,
    second: Distribution,
    m: int,
    threshold: float = _REJECTION_THRESHOLD,
) -> bool:
    """Whether samples of sizes `n` and `m` could plausibly come from one distribution.

    Each next state's frequencies are compared by a likelihood-ratio test. Rewards may be
    continuous, so only their means are compared, by the Hoeffding-Serfling bound for dividing the
    pooled rewards into two samples: range * sqrt(threshold / 2 * (1 / n + 1 / m)).
    """
    transitions = without_rewards(first), without_rewards(second)
    for outcome in transitions[0].keys() | transitions[1].keys():
        p, q = (min(each.get(outcome, 0.0), 1.0) for each in transitions)
        pooled = (n * p + m * q) / (n + m)
        if n * _bernoulli_kl(p, pooled) + m * _bernoulli_kl(q, pooled) > threshold:
            return False
    rewards = [reward for _, reward, _ in (*first, *second)]
    means = [sum(p * reward for (_, reward, _), p in each.items()) for each in (first, second)]
    margin = (max(rewards) - min(rewards)) * math.sqrt(threshold / 2 * (1 / n + 1 / m))
    return abs(means[0] - means[1]) <= margin + _RELATIVE_TOLERANCE * max(map(abs, rewards))


def without_truncation(distribution: Distribution) -> Distribution:
    """`distribution`, with the episode continuing wherever it was truncated."""

    def continued(label: Hashable, reward: float, status: int) -> MoveOutcome:
        return label, reward, CONTINUES if status == TRUNCATED else status

    return _map_outcomes(distribution, continued)


def without_endings(distribution: Distribution) -> Distribution:
    """`distribution`, with the episode always continuing."""
    return _map_outcomes(distribution, lambda label, reward, _: (label, reward, CONTINUES))


def without_rewards(distribution: Distribution) -> Distribution:
    return _map_outcomes(distribution, lambda label, _, status: (label, 0.0, status))


def describe_excess(distribution: Distribution, other: Distribution) -> str:
    """For a message, the outcome whose probability most exceeds its probability in `other`."""
    outcome = max(distribution, key=lambda each: distribution[each] - other.get(each, 0.0))
    (label, reward, status), probability = outcome, distribution[outcome]
    ending = ("", ", terminated", ", truncated")[status]
    certain = probability > 1 - _RELATIVE_TOLERANCE
    likelihood = "" if certain else f" with probability {probability:.4g}"
    return f"state {short_repr(label)} (reward {reward:.6g}{ending}){likelihood}"


def _round_rewards(distribution: Distribution) -> Distribution:
    """A reward that is a difference of running totals varies in its last digits."""
    return _map_outcomes(
        distribution, lambda label, reward, status: (label, float(f"{reward:.10g}"), status)
    )


def _map_outcomes(distribution: Distribution, function: Callable[..., MoveOutcome]) -> Distribution:
    mapped: Distribution = defaultdict(float)
    for outcome, probability in distribution.items():
        mapped[function(*outcome)] += probability
    return dict(mapped)


def _bernoulli_kl(q: float, p: float) -> float:
    """The Kullback-Leibler divergence KL(q, p) of two coins. It is large but finite at p = 0."""
    sides = (q, p), (1 - q, 1 - p)
    return sum(a * math.log(a / max(b, 1e-300)) for a, b in sides if a > 1e-12)
