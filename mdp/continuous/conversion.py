"""Converts a problem to its `Dynamics`, and refuses an env that they would not describe."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from mdp.continuous.classic import CLASSIC, ClassicDynamics
from mdp.continuous.dynamics import Dynamics, DynamicsEnv, action_space_of, draw_actions
from mdp.envs.model_env import ModelEnv, check_wrappers, layers, time_limit
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import ModelError

_TEST_STEPS = 64  # How many steps of the equations are compared with the env's.
# Any other wrapper must see the episodes, even if it only records them.
_SKIPPABLE_WRAPPERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)


def dynamics_of(problem: ProblemLike) -> Dynamics:
    """The dynamics of a classic-control env, or of one made by `as_env`.

    A `Dynamics` is returned unchanged. The equations take the env's own parameters, and are checked
    against its `step`. An env that they do not describe, such as a subclass or one in a reward
    wrapper, raises ModelError.
    """
    problem = Problem.of(problem)
    if isinstance(given := problem.given, Dynamics):
        action_space_of(given)
        return given
    has_step = hasattr(given, "step") and not isinstance(given, gym.Env | type)
    if has_step or hasattr(given, "state_of"):
        raise TypeError(f"dynamics must be an instance of a subclass of mdp.Dynamics: {given!r}")
    env = problem.reference_env()
    unwrapped = env.unwrapped
    name = env.spec.id if env.spec else type(unwrapped).__name__
    dynamics = (
        copy.copy(unwrapped.dynamics)
        if type(unwrapped) is DynamicsEnv
        else _classic_dynamics(unwrapped, name)
    )
    check_wrappers(env, name)
    if isinstance(dynamics, ClassicDynamics):
        _check_agreement(dynamics, unwrapped, name)
    object.__setattr__(dynamics, "time_limit", time_limit(env))  # It may be a frozen dataclass.
    return dynamics


def has_dynamics(problem: ProblemLike) -> bool:
    try:
        dynamics_of(problem)
    except ModelError:
        return False
    return True


def _classic_dynamics(env: Any, name: str) -> ClassicDynamics:
    by_class = {kind.env_class: kind for kind in CLASSIC}
    kind = by_class.get(f"{type(env).__module__}.{type(env).__qualname__}")
    if isinstance(env, ModelEnv):
        raise ModelError("a finite model has no continuous dynamics: plan on it with solve or UCT")
    if kind is None and hasattr(env, "P"):
        raise ModelError(
            f"{name} has no built-in dynamics, but a table: give from_gymnasium(env, discount=...) "
            "to solve or UCT"
        )
    if kind is None:
        raise ModelError(
            f"{name} has no built-in dynamics: those are for Gymnasium's own CartPole, "
            "MountainCar, MountainCarContinuous, Pendulum and Acrobot. Write an mdp.Dynamics for "
            "it, or learn one"
        )
    if patched := [method for method in vars(env) if callable(getattr(type(env), method, None))]:
        raise ModelError(f"{name} has had its {patched[0]} replaced: write an mdp.Dynamics for it")
    dynamics = kind.parameters_of(env)
    dynamics.action_space, dynamics.observation_space = env.action_space, env.observation_space
    return dynamics


def _check_agreement(dynamics: ClassicDynamics, env: Any, name: str) -> None:
    """Compare `dynamics` with a copy of `env`, at random states in the default grid."""
    rng = np.random.default_rng(0)
    low, high = np.transpose(dynamics.default_grid().bounds)
    states = rng.uniform(low, high, (_TEST_STEPS, len(low)))
    actions = draw_actions(dynamics.action_space, _TEST_STEPS, rng)
    next_states, rewards, terminated = dynamics.step(states, actions, rng)
    expected = np.column_stack([dynamics.observation_of(next_states), rewards, terminated])
    for state, action, outcome in zip(states, actions, expected, strict=True):
        clone = copy.copy(env)
        clone.render_mode, clone.np_random, clone.state = None, rng, state.copy()
        # After a termination, CartPole gives a reward of 0 until this is reset.
        clone.steps_beyond_terminated = None
        observation, reward, env_terminated, _, _ = clone.step(action)
        if not np.allclose([*observation, reward, env_terminated], outcome, rtol=1e-5, atol=1e-6):
            raise ModelError(
                f"{name} does not follow its built-in dynamics: action {action} in state {state} "
                f"gives {observation} and reward {reward:g}, not {outcome[:-2]} and "
                f"{outcome[-2]:g}. Write an mdp.Dynamics with its settings"
            )


def compilable_dynamics(problem: Problem) -> ClassicDynamics | None:
    """The problem's dynamics if a kernel may step them in place of its env, or else None."""
    try:
        dynamics = dynamics_of(problem)
    except (ModelError, TypeError):
        return None
    env = problem.reference_env()
    wrappers = layers(env)[:-1]
    if env.render_mode is not None or any(type(x) not in _SKIPPABLE_WRAPPERS for x in wrappers):
        return None
    is_compiled = isinstance(dynamics, ClassicDynamics) and type(dynamics) in CLASSIC
    return dynamics if is_compiled else None  # type: ignore[return-value]
