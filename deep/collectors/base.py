"""What every collector has."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np

from deep.parts.buffers import Buffer, Columns, Transitions
from deep.parts.observations import Observations
from deep.parts.spaces import Actions
from deep.parts.state import Stateful
from deep.parts.streams import Random
from deep.rules import greedy
from mdp._utils.arrays import Array
from mdp._utils.spaces import mark_categorical_images, text_parts
from mdp.envs.problem import Problem
from mdp.envs.stepper import training_limit
from mdp.errors import warn


class Collector(Stateful):
    """Keeps `count` episodes going.

    Attributes:
        rows: Each episode's current observation.
        masks: Its available actions, or None until the problem gives a mask.
        horizon: The length of the shortest episodes under restarts, or 0 for no restarts.
        episodes: The number of each env's episode, staggered so that restarts mix lengths.
        resumed: Whether `restore` brought back the episodes under way, or else began new ones.
    """

    rows: Array
    masks: Array | None = None
    agents = 1  # The most rows that one env may have.
    per_seed: ClassVar[tuple[str, ...]] = ("rows", "masks", "episodes")

    def __init__(self, problem: Problem, count: int) -> None:
        self.model = problem.observed_model
        features = None if self.model is None else self.model.features
        table = problem.model.observations if problem.model else None
        space = mark_categorical_images(
            problem.observation_space, table.distinct if table else None
        )
        self.observations = Observations(space, features)
        if text := text_parts(problem.observation_space):
            warn(f"a network reads no text, so it leaves out the observation's {', '.join(text)}")
        if problem.model and self.model is None and problem.model.features is not None:
            raise ValueError(
                "This model has observations and features, and a network reads one or the other. "
                "Drop one, with model.replace(observations=None) or model.replace(features=None)."
            )
        self.actions, self.resumed = Actions(problem.action_space), False
        self.time_limit = problem.time_limit or training_limit(problem.model or self.model)
        self.horizon, self.episodes = 0, np.arange(1, count + 1)

    def step(self, actions: Array, log: Any, step: int) -> Transitions:
        """Take one of a network's `actions` in each episode, after `step` steps in all.

        An episode that ends goes in `log`, which in a batch of seeds is a list of their logs, and
        another begins.
        """
        raise NotImplementedError

    @property
    def starts(self) -> Array:
        """Whether each episode has yet to take its first step."""
        raise NotImplementedError

    @property
    def origins(self) -> Array:
        """For each row, the row of its episode in the step before, or -1 if it has just begun."""
        return np.where(self.starts, -1, np.arange(len(self.rows)))

    def columns(self) -> Columns:
        """The type of one row of each field of the steps."""
        seen, flag = np.dtype((self.observations.dtype, self.observations.shape)), np.dtype(bool)
        mask = np.dtype((bool, (0 if self.masks is None else self.actions.size,)))
        action = np.dtype(np.int64 if self.actions.discrete else (np.float32, (self.actions.size,)))
        return [seen, mask, action, np.dtype(np.float64), seen, mask, flag, flag]

    def random_actions(self, rng: Random) -> Array:
        """One of the available actions for each row, drawn uniformly."""
        draws = 2 * rng.random((*self.starts.shape, self.actions.size)) - 1
        return greedy(draws, self.masks) if self.actions.discrete else draws

    def in_use(self, buffer: Buffer) -> AbstractContextManager[None]:
        """Step within this block, and store the steps in `buffer`."""
        return nullcontext()

    def pause(self) -> None:
        """Note where the episodes stand, before other code may use the problem."""

    def close(self) -> None:
        """Close any envs."""


def log_episodes(finished: list[Any], log: Any, step: int, count: int) -> None:
    """Log each (place, length, return, truncated), among `count` steps of each seed in turn."""
    logs = log if isinstance(log, list) else [log]
    for place, length, earned, truncated in finished:
        seed, offset = divmod(int(place), count)
        logs[seed].add(step + offset + 1, length, earned, truncated)
