"""The built-in methods by name. Naming a deep one is the only thing that loads torch."""

import importlib
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

import planners
from bellmark.problems import OpenProblem
from bellmark.settings import options_of
from mdp import (
    MDP,
    Context,
    LinearQuadratic,
    ModelError,
    Policy,
    TabularPolicy,
    discretize,
    from_gymnasium,
)
from mdp.checks import did_you_mean
from mdp.continuous.known import dynamics_of, has_dynamics
from mdp.outcomes import Array
from mdp.policy import sample
from mdp.problems import make_env
from mdp.spaces import batch_size
from planners import control, search, td

EXACT = ("solve", "value_iteration", "policy_iteration", "linear_program", "average_reward")
ONLINE = (*search.METHODS, *(name for name in control.METHODS if name != "lqr"))
GRID_OPTIONS = ("bounds", "bins", "actions", "samples", "discount")

# What each deep method is, and the steps that it gets if none are given.
DEEP = {
    "dqn": ("Deep Q-network; discrete actions.", 100_000),
    "ppo": ("Proximal policy optimisation.", 200_000),
    "ddpg": ("Deep deterministic policy gradient; continuous actions.", 20_000),
    "td3": ("Twin delayed DDPG; continuous actions.", 20_000),
    "sac": ("Soft actor-critic; continuous actions.", 20_000),
    "reinforce": ("Monte Carlo policy gradient.", 300_000),
    "a2c": ("n-step advantage actor-critic.", 300_000),
    "trpo": ("Trust region policy optimisation.", 100_000),
    "dqfd": ("DQN from a teacher's demonstrations.", 30_000),
    "behavior_cloning": ("A network fitted to a teacher's actions.", 20_000),
    "learned_mpc": ("MPC in a learned model.", 3_000),
    "deep_dyna": ("An agent trained on real and imagined steps.", 5_000),
}
DEFAULT_STEPS, TABULAR_STEPS_ON_A_MODEL = 100_000, 1_000_000


def families() -> dict[str, list[str]]:
    """The names of the methods, by kind."""
    return {
        "exact planners": list(EXACT),
        "tabular learners": list(td.METHODS),
        "online search": list(search.METHODS),
        "continuous control": list(control.METHODS),
        "deep agents": list(DEEP),
        "baseline": ["random"],
    }


def find(name: str) -> Callable[..., Any]:
    """The function or class behind a method's name."""
    if name in EXACT:
        return getattr(planners, name)
    if name in DEEP:
        return importlib.import_module("deep").METHODS[name]
    others: dict[str, Any] = {
        "random": uniform_random,
        **td.METHODS,
        **search.METHODS,
        **control.METHODS,
    }
    if name in others:
        return others[name]
    if name == "backward_induction":
        raise ValueError(
            "backward_induction plans for a horizon, which is another objective than the one that "
            "is scored here. Use `bellmark solve PROBLEM --horizon H`."
        )
    known = [each for names in families().values() for each in names]
    raise ValueError(
        f"There is no method {name!r}.{did_you_mean(name, known)} `bellmark list` shows them all."
    )


def settings_of(name: str, problem: OpenProblem | None = None) -> dict[str, Any]:
    """A method's settings and their defaults. An exact planner on an env also has its grid's."""
    options = options_of(find(name))
    taken = (next(iter(options)), "seed", "record")
    grid = GRID_OPTIONS if name in EXACT and problem and problem.model is None else ()
    return {key: value for key, value in options.items() if key not in taken} | dict.fromkeys(grid)


def default_steps(name: str, problem: OpenProblem) -> int:
    """A budget in which the method's defaults learn the classic problems."""
    if name in DEEP:
        return DEEP[name][1]
    return TABULAR_STEPS_ON_A_MODEL if name in td.METHODS and problem.model else DEFAULT_STEPS


def plan_exactly(name: str, problem: Any, *, seed: int | None = None, **settings: Any) -> Policy:
    """An exact planner's policy: on a model, or on an env through the grid of its dynamics."""
    if isinstance(problem, MDP):
        return find(name)(problem, **settings).policy
    grid = discretize(
        problem, **{key: settings.pop(key) for key in GRID_OPTIONS if key in settings}
    )
    return grid.policy(find(name)(grid.model, **settings))


def require_plannable(problem: OpenProblem, who: str) -> None:
    """Refuse a problem that has neither a model nor dynamics, with the reason."""
    if problem.model is not None or has_dynamics(problem.reusable):
        return
    try:
        with closing(make_env(problem.reusable)) as env:
            if isinstance(env.observation_space, spaces.Box):
                dynamics_of(env)
            from_gymnasium(env, discount=1)
    except ModelError as error:
        raise ValueError(f"{who} needs a model of the problem, but {error}.") from None
    raise ValueError(
        f"{who} needs a model: pass the env's id, or from_gymnasium(env, discount=...)."
    )


def is_linear_quadratic(problem: OpenProblem) -> bool:
    """Whether LQR is the problem's known optimum."""
    source = problem.reusable
    if problem.model is not None or not has_dynamics(source):
        return False
    return isinstance(dynamics_of(source), LinearQuadratic)


def uniform_random(problem: Any, *, seed: int | None = None) -> Policy:
    """Each available action with the same chance."""
    if isinstance(problem, MDP):
        return TabularPolicy.uniform(problem)
    with closing(make_env(problem)) as env:
        return _Uniform(env.action_space)


class _Uniform(Policy):
    def __init__(self, space: spaces.Space[Any]) -> None:
        self._space = space

    def act(self, observations: Any, context: Context) -> Array:
        space, count = self._space, batch_size(observations)
        if isinstance(space, spaces.Discrete):
            weights = np.ones((count, space.n)) if context.mask is None else context.mask
            return sample(weights, context.rng) + space.start
        space.seed(int(context.rng.integers(2**63)))
        return np.array([space.sample() for _ in range(count)])
