"""The `Dynamics` interface for continuous states, its checked calls, and its Gymnasium env."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from mdp._utils.checks import check_count
from mdp.errors import ModelError, PolicyError

Floats = NDArray[np.float64]
Step = tuple[Floats, Floats, NDArray[np.bool_]]
StepFunction = Callable[[Floats, NDArray[Any], np.random.Generator], Step]
ActionSpace = spaces.Discrete | spaces.Box

# Some envs use the largest float to mean "unbounded".
_NO_BOUND = 1e30


class Dynamics(ABC):
    """A batched simulator: known equations, or a model learned from data.

    Set `action_space` and write `step`. The rest is optional:

        class Slider(Dynamics):
            action_space = Box(-1, 1, (1,))

            def step(self, states, actions, rng):
                next_states = states + 0.1 * actions
                return next_states, -next_states[:, 0] ** 2, np.zeros(len(states), bool)

    Attributes:
        action_space: A `Discrete` or a `Box`.
        observation_space: A `Box`, or None for an unbounded one.
        angles: The state coordinates that are angles in radians, and so wrap around.
        state_names: What each state coordinate is called in plots and tables.
        time_limit: The step at which `as_env()` truncates an episode, or None.
    """

    action_space: spaces.Discrete | spaces.Box
    observation_space: spaces.Box | None = None
    angles: tuple[int, ...] = ()
    state_names: tuple[str, ...] = ()
    time_limit: int | None = None

    @abstractmethod
    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        """Advance n independent states by one step each, leaving the arguments unchanged.

        `states` is (n, d). `actions` is (n,) for a Discrete space and (n, m) for a Box. All
        randomness comes from `rng`. Returns next states (n, d), rewards (n,) and terminated (n,).
        """

    def mean_step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        """The step that trajectory optimisers use. Override it to leave out the noise."""
        return self.step(states, actions, rng)

    def state_of(self, observations: NDArray[Any]) -> Floats:
        """The (n, d) states for n observations; by default the observations themselves."""
        return np.asarray(observations, dtype=np.float64).reshape(len(observations), -1)

    def observation_of(self, states: Floats) -> NDArray[Any]:
        """The observations of n states: the inverse of `state_of`."""
        space = self.observation_space
        return states if space is None else states.reshape(len(states), *space.shape)

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        """Sample `count` states from the start distribution."""
        raise ModelError(
            f"{type(self).__name__} does not say where episodes begin: give it a "
            "start(count, rng) method that returns a (count, d) array"
        )

    def as_env(self, *, time_limit: int | None = None) -> gym.Env[Any, Any]:
        """A Gymnasium env for these dynamics, truncated at `time_limit` (by default their own)."""
        env, limit = DynamicsEnv(self), self.time_limit if time_limit is None else time_limit
        if limit is None:
            return env
        return gym.wrappers.TimeLimit(env, check_count("time_limit", limit))


def coordinate_names(dynamics: Dynamics, count: int) -> tuple[str, ...]:
    """The `state_names` of dynamics with `count` coordinates, or else numbered ones."""
    names = tuple(dynamics.state_names) or tuple(f"coordinate {axis}" for axis in range(count))
    if not len(set(names)) == len(names) == count:
        raise ModelError(
            f"state_names must be a tuple with a different name for each of the {count} state "
            f"coordinates, not {dynamics.state_names!r}"
        )
    return names


def checked_step(
    dynamics: Dynamics, states: Floats, actions: NDArray[Any], rng: np.random.Generator
) -> Step:
    """Call `dynamics.step`, and raise ModelError if the result is misshapen or not finite."""
    next_states, rewards, terminated = shaped_step(dynamics.step, states, actions, rng)
    if not (finite := np.isfinite(next_states).all(axis=1) & np.isfinite(rewards)).all():
        row = finite.argmin()
        raise ModelError(
            f"{type(dynamics).__name__} diverged: action {actions[row]} in state {states[row]} "
            f"gives state {next_states[row]} and reward {rewards[row]}"
        )
    return next_states, rewards, terminated


def shaped_step(
    step: StepFunction, states: Floats, actions: NDArray[Any], rng: np.random.Generator
) -> Step:
    """Call `step` on copies, and check the result's shapes. The caller handles overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = step(states.copy(), actions.copy(), rng)
    expected = [states.shape, states.shape[:1], states.shape[:1]]
    shapes = [np.shape(part) for part in result] if isinstance(result, tuple | list) else None
    if shapes != expected:
        raise ModelError(
            f"given states of shape {states.shape}, step must return (next_states, rewards, "
            f"terminated) with shapes {expected}, not {shapes or type(result).__name__}"
        )
    next_states, rewards, terminated = result
    return np.asarray(next_states, float), np.asarray(rewards, float), np.asarray(terminated, bool)


def checked_states(dynamics: Dynamics, observations: Any) -> Floats:
    """Call `dynamics.state_of`, and refuse observations that are misshapen or not finite."""
    observations, space = np.asarray(observations), dynamics.observation_space
    if space is not None and observations.shape[1:] != space.shape:
        raise PolicyError(
            f"an observation of {type(dynamics).__name__} has shape {space.shape}, "
            f"not {observations.shape[1:]}"
        )
    states = np.asarray(dynamics.state_of(observations), dtype=np.float64)
    if states.ndim != 2 or len(states) != len(observations):
        raise ModelError(
            f"state_of must return a row for each observation, shape ({len(observations)}, d), "
            f"not {states.shape}"
        )
    if not (finite := np.isfinite(states).all(axis=1)).all():
        raise PolicyError(f"the observation {observations[finite.argmin()]} is not finite")
    return states


def checked_start(dynamics: Dynamics, count: int, rng: np.random.Generator) -> Floats:
    """Call `dynamics.start`, and check that it returns `count` rows of finite numbers."""
    states = np.asarray(dynamics.start(count, rng), dtype=np.float64)
    if states.ndim != 2 or len(states) != count or not np.isfinite(states).all():
        raise ModelError(
            f"start({count}, rng) must return finite states of shape ({count}, d); "
            f"it returned shape {states.shape}"
        )
    return states


def is_random(step: StepFunction, states: Floats, actions: NDArray[Any]) -> bool:
    """Whether `step` uses its generator, or gives different results for the same input."""
    rng = np.random.default_rng(0)
    before = rng.bit_generator.state
    first, second = (shaped_step(step, states, actions, rng) for _ in range(2))
    same = all(np.array_equal(*pair, equal_nan=True) for pair in zip(first, second, strict=True))
    return not same or rng.bit_generator.state != before


def wrap(angles: Any) -> Any:
    """The equivalent angles in [-pi, pi]."""
    return angles - 2 * np.pi * np.rint(angles / (2 * np.pi))


def action_space_of(dynamics: Dynamics) -> ActionSpace:
    """`dynamics.action_space`, checked to be a Discrete or a floating-point Box."""
    return check_action_space(getattr(dynamics, "action_space", None), type(dynamics).__name__)


def check_action_space(space: Any, owner: str) -> ActionSpace:
    real = isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
    if not (real or isinstance(space, spaces.Discrete)):
        raise ModelError(
            f"the action_space of {owner} must be a Discrete or a floating-point Box, not {space}"
        )
    return space


def is_bounded(space: ActionSpace) -> bool:
    """Whether the space is Discrete, or a Box with finite bounds."""
    if isinstance(space, spaces.Discrete):
        return True
    return bool((space.low > -_NO_BOUND).all() and (space.high < _NO_BOUND).all())


def check_searchable(space: ActionSpace) -> ActionSpace:
    if not is_bounded(space):
        raise ModelError(
            f"sampling action sequences needs bounded actions, not {space}: give the Box bounds"
        )
    return space


def draw_actions(space: ActionSpace, count: int, rng: np.random.Generator) -> NDArray[Any]:
    """`count` actions: uniform over a bounded space, and standard normal in an unbounded one."""
    if isinstance(space, spaces.Discrete):
        return space.start + rng.integers(space.n, size=count)
    shape = (count, *space.shape)
    if is_bounded(space):
        return rng.uniform(space.low, space.high, shape).astype(space.dtype)
    return rng.standard_normal(shape).clip(space.low, space.high).astype(space.dtype)


class DynamicsEnv(gym.Env[NDArray[Any], Any]):
    """A Gymnasium env that steps `dynamics`, one state at a time."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.action_space = action_space_of(dynamics)
        example = dynamics.observation_of(checked_start(dynamics, 1, np.random.default_rng(0)))[0]
        unbounded = gym.spaces.Box(-np.inf, np.inf, np.shape(example), np.float64)
        self.observation_space = dynamics.observation_space or unbounded
        self._states: Floats | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        super().reset(seed=None if seed is None else int(seed))
        self._states = checked_start(self.dynamics, 1, self.np_random)
        return self._observe(self._states), {}

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        if self._states is None:
            raise gym.error.ResetNeeded("no episode is running: call reset() first")
        space = self.action_space
        discrete = isinstance(space, gym.spaces.Discrete)
        if np.shape(action) != space.shape or (discrete and action not in space):
            raise ValueError(f"{action!r} is not an action of {space}")
        actions = np.asarray(action)[None]
        next_states, rewards, terminated = checked_step(
            self.dynamics, self._states, actions, self.np_random
        )
        self._states = None if terminated[0] else next_states
        return self._observe(next_states), float(rewards[0]), bool(terminated[0]), False, {}

    def _observe(self, states: Floats) -> NDArray[Any]:
        return np.array(self.dynamics.observation_of(states)[0], self.observation_space.dtype)
