"""Finding the dynamics of a problem, and refusing an env that they would not describe."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from mdp.continuous.classic import CLASSIC, ClassicDynamics
from mdp.continuous.dynamics import Dynamics
from mdp.continuous.env import DynamicsEnv
from mdp.continuous.spaces import action_space_of, draw_actions
from mdp.envs.model_env import ModelEnv, check_wrappers, time_limit
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import ModelError

_PROBES = 64


def dynamics_of(problem: ProblemLike) -> Dynamics:
    """The dynamics of a classic-control env or of one made by `as_env`; Dynamics are their own.

    The equations take the env's own parameters, and are then tried against its `step`. An env
    that they would not describe, such as a subclass or one in a reward wrapper, raises ModelError.
    """
    problem = Problem.of(problem)
    if isinstance(given := problem.given, Dynamics):
        action_space_of(given)
        return given
    simulates = hasattr(given, "step") and not isinstance(given, gym.Env | type)
    if simulates or hasattr(given, "state_of"):
        raise TypeError(f"dynamics must be an instance of a subclass of mdp.Dynamics: {given!r}")
    env = problem.for_reading()
    core = env.unwrapped
    name = env.spec.id if env.spec else type(core).__name__
    dynamics = copy.copy(core.dynamics) if type(core) is DynamicsEnv else _equations_of(core, name)
    check_wrappers(env, name)
    if isinstance(dynamics, ClassicDynamics):
        _check_agreement(dynamics, core, name)
    object.__setattr__(dynamics, "time_limit", time_limit(env))  # It may be a frozen dataclass.
    return dynamics


def has_dynamics(problem: ProblemLike) -> bool:
    """Whether `dynamics_of` accepts `problem`."""
    try:
        dynamics_of(problem)
    except ModelError:
        return False
    return True


def _equations_of(env: Any, name: str) -> ClassicDynamics:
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
    """Step a copy of `env` from states all over the default grid, and compare."""
    rng = np.random.default_rng(0)
    low, high = np.transpose(dynamics.default_grid().bounds)
    states = rng.uniform(low, high, (_PROBES, len(low)))
    actions = draw_actions(dynamics.action_space, _PROBES, rng)
    moved, rewards, terminated = dynamics.step(states, actions, rng)
    expected = np.column_stack([dynamics.observation_of(moved), rewards, terminated])
    for state, action, outcome in zip(states, actions, expected, strict=True):
        probe = copy.copy(env)
        probe.render_mode, probe.np_random, probe.state = None, rng, state.copy()
        probe.steps_beyond_terminated = None  # CartPole pays nothing once it has fallen.
        observation, reward, ended, _, _ = probe.step(action)
        if not np.allclose([*observation, reward, ended], outcome, rtol=1e-5, atol=1e-6):
            raise ModelError(
                f"{name} does not follow its built-in dynamics: action {action} in state {state} "
                f"gives {observation} and reward {reward:g}, not {outcome[:-2]} and "
                f"{outcome[-2]:g}. Write an mdp.Dynamics with its settings"
            )
