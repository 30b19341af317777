"""Making values and a policy as good as rounding allows, in each state at its own scale."""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import ConvergenceError
from mdp.linalg.total_reward import Totals
from planners.exact.greedy import advantages, unit
from planners.exact.solvers.portfolio import optimise
from planners.exact.sparse_model import SparseModel, fingerprint, taken
from planners.exact.target import SHARP, Target
from planners.exact.undiscounted.graphs import made_proper

_MOST_ROUNDS, _PLAIN_ROUNDS = 100, 2
_MOST_STEPS = 1e9
_SIGHT = 1 - 1e-4  # The discount of a look ahead, which need not see to the end.


def refine(choices: SparseModel, values: Array, policy: Array, least: float) -> tuple[Array, Array]:
    """Policy iteration that switches only for a gain above both `least` and its own rounding.

    It returns the last policy that could be evaluated, and its values.
    """
    improved, seen = policy, set()
    for rounds in range(_MOST_ROUNDS):
        if choices.discount == 1:
            improved = made_proper(choices, improved)
        if (digest := fingerprint(improved)) in seen:
            break
        seen.add(digest)
        try:
            values, policy = value_of(choices, choices.rewards, improved, least, values), improved
        except ConvergenceError:
            break
        gains, errors = advantages(choices, choices.rewards, values)
        noise = taken(gains + errors, policy) + 2 * unit(choices) * np.abs(values) + least
        gains = np.where(choices.offered, gains - errors - noise[choices.owners], -np.inf)
        improved = choices.best(np.where(gains > 0, gains, -np.inf), policy)
        far_off = (gains > SHARP * np.abs(values)[choices.owners]).any()
        if far_off and rounds >= _PLAIN_ROUNDS and rounds % 2 == 0:
            improved = _far_sighted(choices, gains, policy, improved)
    return values, policy


def value_of(
    choices: SparseModel, rewards: Array, policy: Array, least: float, guess: Array | None = None
) -> Array:
    """The total of `rewards` under `policy`, with no step out by more than rounding or `least`."""
    chain = replace(choices.chain(policy), rewards=taken(rewards, policy))
    totals = Totals(chain, choices.discount)
    if totals.endless.any():
        raise ConvergenceError("a cycle loses less than rounding can tell")
    return totals.values(guess, least=least)


def hurried(choices: SparseModel, values: Array, cost: float) -> Array:
    """At discount 1, the quickest policy, if a step counts as much as falling short by `cost`."""
    shortfalls = -advantages(choices, choices.rewards, values)[0]
    rewards = np.where(choices.offered, -1 - shortfalls.clip(0, _MOST_STEPS * cost) / cost, 0.0)
    problem = replace(choices, rewards=frozen(rewards), reward_error=0.0)
    return optimise(problem, Target(1.0), True).policy


def _far_sighted(choices: SparseModel, gains: Array, policy: Array, improved: Array) -> Array:
    """Solve the problem that pays each pair's gain over `policy`: it holds no huge value."""
    rewards = np.where(choices.offered, gains, 0.0)
    rewards[policy[policy >= 0]] = 0.0
    discount = min(choices.discount, _SIGHT)
    problem = replace(choices, rewards=frozen(rewards), reward_error=0.0, discount=discount)
    try:
        found = optimise(problem, Target(gains.max() * 1e-6), True)
    except ConvergenceError:
        return improved
    return np.where(found.values > found.bound, found.policy, improved)
