"""Solving and certifying when good policies take astronomically long.

On a large slippery lake, a careful policy can wander for 1e15 steps, and an advantage too small
for float64 to see adds up to a real gain. So the values are held as a sum, v + x, and x is found
from the problem whose rewards are the advantages under v. Those are computed from differences of
values, which makes their rounding proportional to the differences and not to the values. This
reads each pair's probabilities as summing to exactly 1.

Paying each pair twice its rounding more gives an x that provably lies above the optimum, and
twice less an x below the policy's value.
"""

from dataclasses import replace

import numpy as np

from mdp.chains.totals import Totals
from mdp.errors import ConvergenceError
from mdp.outcomes import ROUNDING, Array, frozen
from planners.exact.choices import Choices, magnitude, taken

_MOST_PASSES, _MOST_ROUNDS = 12, 300


def refine(
    choices: Choices, values: Array, policy: Array, aim: float
) -> tuple[Array, Array, float]:
    """Better values and pairs, and their error bound: inf if even this cannot find one."""
    best = (values, policy, np.inf)
    size = 64 * choices.rounding(magnitude(values))
    for _ in range(_MOST_PASSES):
        advantages, errors = _advantages(choices, choices.rewards, values)
        errors += choices.reward_error + 4 * choices.rounding(size)
        try:
            above, policy = _optimise(choices, advantages + 2 * errors, policy, errors / 4)
            below = _evaluate(choices, advantages - 2 * errors, policy)
        except ConvergenceError:
            break
        rise, doubt = _advantages(choices, advantages + errors, above)
        proved = (rise + doubt)[choices.offered].max() <= 0
        rise, doubt = _advantages(choices, advantages - errors, below)
        proved &= taken(rise - doubt, policy).min() >= 0
        # The policy's own value is the safest point to go on from.
        values = values + (below if proved else _evaluate(choices, advantages, policy))
        bound = (above - below).max() + 2 * ROUNDING * magnitude(values)
        if proved and bound < best[2]:
            best = (values, policy, bound)
        if best[2] <= max(aim, 1e-12 * magnitude(values)):
            break
        if not proved and (above - below).max() > 0.25 * max(magnitude(above), magnitude(below)):
            size *= 16
    return best


def _advantages(choices: Choices, rewards: Array, values: Array) -> tuple[Array, Array]:
    """Each pair's reward plus expected change in value, and a bound on its rounding."""
    own = values[choices.owners]
    pairs = np.repeat(np.arange(own.size), np.diff(choices.indptr))
    changes = choices.probabilities * (np.append(values, 0.0)[choices.successors] - own[pairs])
    change, size = (np.bincount(pairs, x, own.size) for x in (changes, np.abs(changes)))
    decay = (1 - choices.discount) * own
    sizes = np.abs(rewards) + size + np.abs(decay)
    relative = replace(choices, reward_error=0.0).rounding(1.0)
    return rewards + choices.discount * change - decay, relative * sizes


def _evaluate(choices: Choices, rewards: Array, policy: Array) -> Array:
    values = Totals(
        replace(choices, rewards=frozen(rewards)).chain(policy), choices.discount
    ).values()
    if not np.isfinite(values).all():
        raise ConvergenceError("a cycle loses less than rounding can tell")
    return values


def _optimise(choices: Choices, rewards: Array, policy: Array, ties: Array) -> tuple[Array, Array]:
    """Policy iteration that switches only for a gain above the pair's tie and its own rounding."""
    for _ in range(_MOST_ROUNDS):
        values = _evaluate(choices, rewards, policy)
        gains = _advantages(choices, rewards, values)[0] - ties
        better = choices.offered & (gains > 4 * choices.rounding(magnitude(values)))
        improved = choices.best(np.where(better, gains, -np.inf), policy)
        if np.array_equal(improved, policy):
            break
        policy = improved
    return values, policy
