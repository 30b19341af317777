"""The optimum that a policy is held against, found once however many policies there are."""

import functools
from typing import Any

from bellmark import pomdp_bounds
from bellmark.cli.console import say
from mdp import MDP, POMDP, ConvergenceError, Game, ModelError
from planners import backward_induction, solve


@functools.lru_cache(maxsize=1)
def optimum_of(subject: MDP | POMDP | Game, horizon: int | None) -> Any:
    """The solution; or None, after saying why there is none."""
    if isinstance(subject, Game):
        return solve(subject)
    if isinstance(subject, POMDP):
        try:
            return pomdp_bounds.solved(subject)
        except ModelError as error:
            return say(f"There is no regret, since {error}.")
    try:
        return solve(subject) if horizon is None else backward_induction(subject, horizon)
    except ConvergenceError as error:
        return say(f"There is no regret, since there is no optimum: {error}")
