"""From whatever a user calls a problem to Gymnasium envs."""

import copy
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from mdp.env import ModelEnv
from mdp.errors import ModelError
from mdp.model import MDP

Env: TypeAlias = gym.Env[Any, Any]


@runtime_checkable
class World(Protocol):
    """What can be sampled as an env: an MDP or a Dynamics."""

    def as_env(self) -> Env: ...


ProblemLike: TypeAlias = World | Env | EnvSpec | str | Callable[[], Env]

_HARMLESS_WRAPPERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}

# Envs in the middle of an agent's episode. Anyone else who is given one steps a copy.
_in_training: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()


def make_env(problem: ProblemLike) -> Env:
    """An env for a model, an id, a spec or a factory. An env is itself, unless an agent has it."""
    if isinstance(problem, World):
        return problem.as_env()
    if isinstance(problem, str | EnvSpec):
        try:
            return gym.make(problem)
        except gym.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {problem!r}: {error}") from None
    env = problem() if callable(problem) and not isinstance(problem, gym.Env) else problem
    if not isinstance(env, gym.Env):
        raise TypeError(
            "a problem is an MDP, a Gymnasium env, an env id or a function that returns an env, "
            f"not {type(env).__name__}"
        )
    return _copy(env) if id(env.unwrapped) in _in_training else env


def training_env(problem: ProblemLike) -> Env:
    """An env for one agent alone to step, whose episodes are sure to be cut at some point."""
    env = make_env(problem)
    _in_training[id(env.unwrapped)] = env.unwrapped
    if time_limit(env) is None:
        return gym.wrappers.TimeLimit(env, training_limit(model_of(env)))
    return env


def training_limit(model: MDP | None) -> int:
    """The step at which a training episode restarts: long, if the problem sets no limit."""
    if model is None:
        return 10_000
    return model.time_limit or max(1_000, 100 * model.n_states)


def time_limit(env: Env) -> int | None:
    """The step at which `env` truncates its episodes, if it declares one."""
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, gym.wrappers.TimeLimit)]
    if (model := model_of(env)) is not None and model.time_limit is not None:
        limits.append(model.time_limit)
    return min(limits, default=None)


def model_of(env: Env) -> MDP | None:
    """The model that `env` samples, if it came from `MDP.as_env`."""
    return env.unwrapped.model if isinstance(env.unwrapped, ModelEnv) else None


def layers(env: Env) -> list[Env]:
    """`env` and everything that it wraps, outermost first."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def check_wrappers(env: Env, name: str) -> None:
    """Raise ModelError if a wrapper may change what `env` does, other than when it is cut."""
    for kind in map(type, layers(env)[:-1]):
        harmless = kind.__module__.startswith("gymnasium.") and kind.__name__ in _HARMLESS_WRAPPERS
        if not harmless and any(
            getattr(kind, x) != getattr(gym.Wrapper, x) for x in ("step", "reset")
        ):
            raise ModelError(
                f"{name} is wrapped in {kind.__name__}, which its model knows nothing of. Pass "
                "the env without that wrapper"
            )


def _copy(env: Env) -> Env:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise ValueError(
            f"an agent is training on this env, and it cannot be copied ({error}). Pass an env "
            "id, or a function that makes a new env"
        ) from error
