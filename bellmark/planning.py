"""Exact planners on any problem that has a model, or dynamics to lay a grid over."""

from typing import Any, NamedTuple

from gymnasium import spaces

from bellmark.problems import NamedProblem
from mdp import MDP, LinearQuadratic, ModelError, Policy, discretize, from_gymnasium
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.training.registry import EXACT, METHODS

PLANNERS = [name for name, method in METHODS.items() if method.family == EXACT]
GRID_OPTIONS = ("bounds", "bins", "actions", "samples", "discount")


class Planned(NamedTuple):
    """A planner's policy, and how many iterations it made."""

    policy: Policy
    iterations: int


def plan_exactly(name: str, problem: Any, *, seed: int | None = None, **settings: Any) -> Planned:
    """An exact planner's policy: on a model, or on an env through the grid of its dynamics."""
    planner = METHODS[name].load()
    if isinstance(problem, MDP):
        best = planner(problem, **settings)
        return Planned(best.policy, best.iterations)
    shape = {key: settings.pop(key) for key in GRID_OPTIONS if key in settings}
    grid = discretize(problem, **shape)
    best = planner(grid.model, **settings)
    return Planned(grid.policy(best), best.iterations)


def require_plannable(problem: NamedProblem, who: str) -> None:
    """Refuse a problem that has neither a model nor dynamics, with the reason."""
    if problem.model is not None or has_dynamics(problem):
        return
    if problem.pomdp is not None:
        raise ValueError(
            f"{who} needs to see the state. On a POMDP the planners are solve and qmdp."
        )
    try:
        if isinstance(problem.observation_space, spaces.Box):
            dynamics_of(problem)
        from_gymnasium(problem, discount=1)
    except ModelError as error:
        raise ValueError(f"{who} needs a model of the problem, but {error}.") from None
    raise ValueError(
        f"{who} needs a model: pass the env's id, or from_gymnasium(env, discount=...)."
    )


def is_linear_quadratic(problem: NamedProblem) -> bool:
    """Whether LQR is the problem's known optimum."""
    if problem.model is not None or not has_dynamics(problem):
        return False
    return isinstance(dynamics_of(problem), LinearQuadratic)
