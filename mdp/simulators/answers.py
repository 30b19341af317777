"""What an action does, and whether two accounts of that agree."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, TypeAlias

from mdp.simulators.refusals import short
from mdp.simulators.simulator import CUT, GOES_ON

Outcome: TypeAlias = tuple[Hashable, float, int]
"""The next state, the reward, and whether the episode goes on, terminates or is cut."""

Answer: TypeAlias = dict[Outcome, float]
"""The chance of each outcome."""

# A true model fails one of the tests below about once in e^30 times.
_SURPRISE = 30.0


def same(first: Answer, second: Answer) -> bool:
    """Whether two answers differ only by rounding."""
    if first.keys() != second.keys():
        first, second = _rounded(first), _rounded(second)
    return first.keys() == second.keys() and all(
        math.isclose(chance, second[outcome], rel_tol=1e-9) for outcome, chance in first.items()
    )


def uncut(answer: Answer) -> Answer:
    """`answer`, had the episode not been truncated."""
    return _merged(answer, lambda label, reward, end: (label, reward, _uncut(end)))


def unpaid(answer: Answer) -> Answer:
    """`answer` without its rewards."""
    return _merged(answer, lambda label, _, end: (label, 0.0, end))


def could_give(answer: Answer, seen: Answer, trials: int) -> bool:
    """Whether `trials` draws from `answer` could well come out as `seen` (Chernoff's bound)."""
    answer = _rounded(answer)
    for outcome, share in _rounded(seen).items():
        if not (chance := answer.get(outcome)):
            return False
        if trials * _divergence(min(share, 1.0), chance) > _SURPRISE:
            return False
    return True


def could_match(first: Answer, n: int, second: Answer, m: int, surprise: float = _SURPRISE) -> bool:
    """Whether samples of sizes `n` and `m` could well be of the same outcomes and mean reward."""
    moves = unpaid(first), unpaid(second)
    for outcome in moves[0].keys() | moves[1].keys():
        p, q = (min(each.get(outcome, 0.0), 1.0) for each in moves)
        pooled = (n * p + m * q) / (n + m)
        if n * _divergence(p, pooled) + m * _divergence(q, pooled) > surprise:
            return False
    # Serfling's bound, for dealing all of the rewards into two samples.
    rewards = [reward for _, reward, _ in (*first, *second)]
    means = [sum(chance * each[1] for each, chance in x.items()) for x in (first, second)]
    spread = (max(rewards) - min(rewards)) * math.sqrt(surprise / 2 * (1 / n + 1 / m))
    return abs(means[0] - means[1]) <= spread + 1e-9 * max(map(abs, rewards))


def describe(answer: Answer, other: Answer) -> str:
    """What `answer` does that differs most from `other`."""
    outcome = max(answer, key=lambda each: answer[each] - other.get(each, 0.0))
    (label, reward, end), chance = outcome, answer[outcome]
    ending = ("", ", terminated", ", truncated")[end]
    likelihood = "" if chance > 1 - 1e-9 else f" with chance {chance:.4g}"
    return f"state {short(label)} (reward {reward:.6g}{ending}){likelihood}"


def _uncut(end: int) -> int:
    return GOES_ON if end == CUT else end


def _rounded(answer: Answer) -> Answer:
    """A reward that is a difference of running totals varies in its last digits."""
    return _merged(answer, lambda label, reward, end: (label, float(f"{reward:.10g}"), end))


def _merged(answer: Answer, change: Any) -> Answer:
    merged: Answer = defaultdict(float)
    for outcome, chance in answer.items():
        merged[change(*outcome)] += chance
    return dict(merged)


def _divergence(share: float, chance: float) -> float:
    pairs = (share, chance), (1 - share, 1 - chance)
    return sum(p * math.log(p / max(q, 1e-300)) for p, q in pairs if p > 1e-12)
