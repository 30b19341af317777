"""An env with discrete observations, seen as numbered states and actions."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp.errors import ModelError, PolicyError
from mdp.outcomes import Array
from mdp.problems import ProblemLike, training_env
from mdp.seeding import env_seed

_ADVICE = "Use a deep agent, or make a table of the problem with discretize"


class Numbering:
    """Numbers the observations of a discrete space in row-major order, from 0."""

    def __init__(self, space: Space[Any]) -> None:
        self._space = space
        self._starts, self.shape = zip(*_ranges(space), strict=True)
        self.size = math.prod(self.shape)

    def __call__(self, observations: Any) -> Any:
        """The number of one observation, or of each in a batch."""
        try:
            parts = zip(_coordinates(self._space, observations), self._starts, strict=True)
            return np.ravel_multi_index([part - start for part, start in parts], self.shape)
        except (TypeError, ValueError, LookupError):
            raise PolicyError(f"{observations!r} is not in the space {self._space}") from None


def _ranges(space: Space[Any]) -> Iterator[tuple[int, int]]:
    """The first value of each coordinate, and how many values it takes."""
    match space:
        case spaces.Discrete():
            yield int(space.start), int(space.n)
        case spaces.MultiDiscrete() if len(space.shape) == 1:
            yield from zip(space.start.tolist(), space.nvec.tolist(), strict=True)
        case spaces.MultiBinary() if len(space.shape) == 1:
            yield from [(0, 2)] * space.shape[0]
        case spaces.Tuple() | spaces.Dict():
            for part in space.values() if isinstance(space, spaces.Dict) else space:
                yield from _ranges(part)
        case _:
            kind = type(space).__name__
            raise ValueError(f"a table needs discrete observations, not a {kind}. {_ADVICE}")


def _coordinates(space: Space[Any], observations: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Discrete):
        yield np.asarray(observations)
    elif isinstance(space, spaces.Tuple):
        for part, observed in zip(space, observations, strict=True):
            yield from _coordinates(part, observed)
    elif isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _coordinates(part, observations[key])
    else:
        yield from np.asarray(observations).T


class NumberedEnv:
    """Steps an env by numbers. A step that terminates leads to the extra state `n_states`.

    Attributes:
        observation: The env's own latest observation.
        mask: The actions that it allows now, or None if it does not say.
    """

    def __init__(self, problem: ProblemLike) -> None:
        self.env = training_env(problem)
        actions = self.env.action_space
        if not isinstance(actions, spaces.Discrete):
            raise ValueError(f"a table needs Discrete actions, not {actions}. {_ADVICE}")
        self.numbering = Numbering(self.env.observation_space)
        self.n_states, self.n_actions = self.numbering.size, int(actions.n)
        self.action_start = int(actions.start)
        self.observation: Any = None
        self.mask: Array | None = None
        self._seeded = False

    def reset(self, rng: np.random.Generator) -> int:
        """Start an episode and return its state. The first one seeds the env from `rng`."""
        seed = None if self._seeded else env_seed(rng)
        self._seeded = True
        return self._arrive(*self.env.reset(seed=seed))

    def column(self, action: Any) -> int:
        """The number of a policy's action, which must be available now."""
        if action not in self.env.action_space or not (
            self.mask is None or self.mask[action - self.action_start]
        ):
            raise PolicyError(f"in state {self.observation!r}, action {action!r} is not available")
        return int(action) - self.action_start

    def step(self, action: int) -> tuple[int, float, bool]:
        """Return the successor, the reward, and whether the episode ended or was cut."""
        observation, paid, terminated, truncated, info = self.env.step(action + self.action_start)
        if not math.isfinite(reward := float(paid)):
            raise ModelError(f"the env paid a reward of {reward} in state {self.observation!r}")
        if terminated:
            return self.n_states, reward, True
        return self._arrive(observation, info), reward, bool(truncated)

    def _arrive(self, observation: Any, info: dict[str, Any]) -> int:
        self.observation, mask = observation, info.get("action_mask")
        self.mask = None if mask is None else np.asarray(mask, dtype=bool)
        if self.mask is not None and (self.mask.shape != (self.n_actions,) or not self.mask.any()):
            raise ModelError(
                f"in state {observation!r} the env's action_mask is {mask}: it needs an entry for "
                f"each of {self.n_actions} actions, and must allow one until the episode terminates"
            )
        return int(self.numbering(observation))
