"""Proving how far values are from the optimum.

Suppose that no action beats the values v by more than e in one step, and that a policy's actions
fall short by no more than e. Errors of e a step add up over the steps that are left, so the
optimum and the policy's value both lie within e * steps of v. With a discount, 1 / (1 - discount)
steps will do. Otherwise any w > 0 with w - P w >= 1, for the actions that matter, counts them.
"""

from dataclasses import replace

import numpy as np

from mdp.chains.totals import Totals
from mdp.errors import ConvergenceError
from mdp.outcomes import Array, frozen
from planners.exact.choices import Choices, magnitude, taken

_MOST_ROUNDS = 200


def error_bound(choices: Choices, values: Array, policy: Array, aim: float) -> float:
    """A bound on the distance from `values` to the optimum, and to the value of `policy`.

    Dearer proofs are tried only while the bound is above `aim`. At discount 1, every way of never
    ending must lose for ever.
    """
    if not np.isfinite(values).all():
        return np.inf
    advantages = choices.action_values(values) - values[choices.owners]
    residual = max(advantages.max(initial=0.0), -taken(advantages, policy).min())
    error = residual + choices.rounding(magnitude(values) + residual)
    if error == 0:
        return 0.0
    bound = error * choices.horizon
    if bound > aim and choices.successors.max() == choices.n:
        bound = min(bound, error * _steps_from_costs(choices, values))
        if bound > aim:
            bound = min(bound, error * _longest_steps(choices, advantages / error, policy))
    return bound


def _steps_from_costs(choices: Choices, values: Array) -> float:
    """If every step costs something, the values themselves count the steps that are left."""
    weights = 2 * magnitude(values) - values
    drops = weights[choices.owners] - choices.discount * (choices.matrix @ np.append(weights, 0.0))
    least = drops[choices.offered].min() - choices.rounding(weights.max())
    return weights.max() / least if least > 0 else np.inf


def _longest_steps(choices: Choices, advantages: Array, policy: Array) -> float:
    """The most steps that actions can take without falling short by more than the error gains.

    This is policy iteration on a problem that pays 1 a step, less each action's shortfall.
    """
    pay = 1 + np.clip(advantages, -1e30, 0.0) / 2
    pay[policy[policy >= 0]] = 1.0
    clock = replace(choices, rewards=frozen(pay), reward_error=0.0)
    for _ in range(_MOST_ROUNDS):
        try:
            steps = Totals(clock.chain(policy), clock.discount).values()
        except ConvergenceError:
            break
        if not np.isfinite(steps).all() or clock.rounding(steps.max()) > 1 / 8:
            break
        q = clock.action_values(steps)
        if (q - steps[clock.owners]).max() <= 1 / 8:
            return 2 * steps.max()
        policy = clock.best(q, policy, tie=1 / 16)
    return np.inf
