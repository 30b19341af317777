"""What a planner needs of a world that has no table."""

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


class Dynamics(ABC):
    """A batched simulator: known equations, or a model learned from data.

    Set `action_space` and write `step`. The rest is optional:

        class Slider(Dynamics):
            action_space = Box(-1, 1, (1,))

            def step(self, states, actions, rng):
                moved = states + 0.1 * actions
                return moved, -moved[:, 0] ** 2, np.zeros(len(states), bool)

    Attributes:
        action_space: A `Discrete` or a `Box`.
        observation_space: A `Box`, or None for an unbounded one.
        angles: The state coordinates that are angles in radians, and so wrap around.
        state_names: What each state coordinate is called in plots and tables.
        time_limit: The step at which `as_env()` cuts an episode, or None.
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
        """The step that trajectory planners plan with. Override it to leave out the noise."""
        return self.step(states, actions, rng)

    def state_of(self, observations: NDArray[Any]) -> Floats:
        """The (n, d) states behind n observations; by default the observations themselves."""
        return np.asarray(observations, dtype=np.float64).reshape(len(observations), -1)

    def observation_of(self, states: Floats) -> NDArray[Any]:
        """What an agent sees of n states: the inverse of `state_of`."""
        space = self.observation_space
        return states if space is None else states.reshape(len(states), *space.shape)

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw `count` states in which an episode begins."""
        raise ModelError(
            f"{type(self).__name__} does not say where episodes begin: give it a "
            "start(count, rng) method that returns a (count, d) array"
        )

    def as_env(self, *, time_limit: int | None = None) -> gym.Env[Any, Any]:
        """A Gymnasium env that runs these dynamics, cut at `time_limit` or else at their own."""
        from mdp.continuous.env import DynamicsEnv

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
    """`dynamics.step`, refusing an answer of the wrong shape or one that is not finite."""
    moved, rewards, terminated = shaped_step(dynamics.step, states, actions, rng)
    if not (finite := np.isfinite(moved).all(axis=1) & np.isfinite(rewards)).all():
        row = finite.argmin()
        raise ModelError(
            f"{type(dynamics).__name__} diverged: action {actions[row]} in state {states[row]} "
            f"gives state {moved[row]} and reward {rewards[row]}"
        )
    return moved, rewards, terminated


def shaped_step(
    step: StepFunction, states: Floats, actions: NDArray[Any], rng: np.random.Generator
) -> Step:
    """Call `step` on copies, and check the shapes. Overflow is left for the caller to judge."""
    with np.errstate(over="ignore", invalid="ignore"):
        answer = step(states.copy(), actions.copy(), rng)
    wanted = [states.shape, states.shape[:1], states.shape[:1]]
    shapes = [np.shape(part) for part in answer] if isinstance(answer, tuple | list) else None
    if shapes != wanted:
        raise ModelError(
            f"given states of shape {states.shape}, step must return (next_states, rewards, "
            f"terminated) with shapes {wanted}, not {shapes or type(answer).__name__}"
        )
    moved, rewards, terminated = answer
    return np.asarray(moved, float), np.asarray(rewards, float), np.asarray(terminated, bool)


def checked_states(dynamics: Dynamics, observations: Any) -> Floats:
    """`dynamics.state_of`, refusing observations that these dynamics cannot have produced."""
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
    """`dynamics.start`, refusing anything but `count` rows of finite numbers."""
    states = np.asarray(dynamics.start(count, rng), dtype=np.float64)
    if states.ndim != 2 or len(states) != count or not np.isfinite(states).all():
        raise ModelError(
            f"start({count}, rng) must return finite states of shape ({count}, d); "
            f"it returned shape {states.shape}"
        )
    return states


def is_random(step: StepFunction, states: Floats, actions: NDArray[Any]) -> bool:
    """Whether `step` gives these states and actions another answer when it is asked again."""
    rng = np.random.default_rng(0)
    before = rng.bit_generator.state
    first, second = (shaped_step(step, states, actions, rng) for _ in range(2))
    same = all(np.array_equal(*pair, equal_nan=True) for pair in zip(first, second, strict=True))
    return not same or rng.bit_generator.state != before


def wrap(angles: Floats) -> Floats:
    """The same angles, from -pi to pi."""
    return angles - 2 * np.pi * np.rint(angles / (2 * np.pi))
