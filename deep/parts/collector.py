"""Stepping environments, and encoding their transitions for a network."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from deep.parts.buffers import Buffer, Columns, Transitions
from deep.parts.envs import LocalEnvs, WorkerEnvs
from deep.parts.observations import Array, Observations
from deep.parts.spaces import Actions
from deep.parts.state import Stateful
from deep.rules import greedy
from mdp._utils.seeding import env_seed
from mdp._utils.spaces import mark_categorical_images, text_parts
from mdp.envs.problem import Problem
from mdp.envs.stepper import to_env_actions, training_limit
from mdp.errors import ModelError, warn
from mdp.training.exploration import restart_length
from mdp.training.history import EpisodeLog


class Collector(Stateful):
    """Keeps `count` episodes going. `rows` and `masks` hold their current observations and masks.

    `masks` is None until an env gives one. On an MDP or a POMDP its state includes the episodes
    under way. Any other env cannot be saved, so there it restores to new ones: see `resumed`.
    """

    agents = 1  # The most rows that one env may have.

    def __init__(
        self, problem: Problem, count: int, workers: bool, rng: np.random.Generator
    ) -> None:
        self.rng, self.model, self.on_model = rng, problem.observed_model, problem.model is not None
        self._pomdp = problem.pomdp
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
        self.envs = self._open(problem, count, workers)
        self.steppers, self._no_masks = self.envs.steppers, np.ones((count, 0), bool)
        model = problem.model
        self._heeds_masks = model is None or not model.available[~model.terminal].all()
        self._everything = np.ones(self.actions.mask_width, bool)
        self.masks: Array | None = None
        # The restart horizon, or 0; and each env's episode number, staggered to mix lengths.
        self.horizon, self.episodes = 0, list(range(1, count + 1))
        self.start(rng)

    def _open(self, problem: Problem, count: int, workers: bool) -> LocalEnvs | WorkerEnvs:
        if workers and self.on_model:
            raise ValueError("A model steps faster than a message to a worker: use workers=False.")
        return (WorkerEnvs if workers else LocalEnvs)(problem, count)

    @property
    def fresh(self) -> bool:
        """Whether the first env is at the start of an episode."""
        return self.envs.steppers[0].length == 0

    @property
    def origins(self) -> Array:
        """For each row, the row of its episode in the step before, or -1 if it has just begun."""
        return np.array([row if each.length else -1 for row, each in enumerate(self.steppers)])

    def columns(self) -> Columns:
        """The type of one row of each field of the steps."""
        seen, flag = np.dtype((self.observations.dtype, self.observations.shape)), np.dtype(bool)
        mask = np.dtype((bool, (0 if self.masks is None else self.actions.size,)))
        action = np.dtype(np.int64 if self.actions.discrete else (np.float32, (self.actions.size,)))
        return [seen, mask, action, np.dtype(np.float64), seen, mask, flag, flag]

    def random_actions(self, rng: np.random.Generator) -> Array:
        """One of the available actions for each row, drawn uniformly."""
        draws = rng.uniform(-1, 1, (len(self.rows), self.actions.size))
        return greedy(draws, self.masks) if self.actions.discrete else draws

    def step(self, actions: Array, log: EpisodeLog, step: int) -> Transitions:
        """Take one of a network's `actions` in each environment, after `step` steps in all."""
        rows, masks = self.rows, self.masks
        commands = to_env_actions(self.actions.decode(actions), self.actions.space)
        _, rewards, terminated, _ = zip(*self.envs.step(commands), strict=True)
        self._look()
        next_masks = self._no_masks if self.masks is None else self.masks
        if masks is None:
            masks = next_masks if self.masks is None else np.ones_like(next_masks)
        if self.horizon:
            for each, episode in zip(self.steppers, self.episodes, strict=True):
                each.running &= each.length < restart_length(self.horizon, episode)
        ended = [not each.running for each in self.steppers]
        columns: Any = (rows, masks, actions, rewards, self.rows, next_masks, terminated, ended)
        if any(ended):
            for index, each in enumerate(self.steppers):
                if ended[index]:
                    log.add(
                        step + index + 1, each.length, each.episode_return, not terminated[index]
                    )
                    self.envs.reset(index, None)
                    self.episodes[index] += 1
            self._look()
        return Transitions(*columns)

    def pause(self) -> None:
        """Record the first env's position: it may be the user's, and other code may step it."""
        if not (self.on_model or self._pomdp):
            self.envs.steppers[0].pause()

    @contextmanager
    def in_use(self, buffer: Buffer) -> Iterator[None]:
        """Step within this block. An episode that was disturbed since the last one is abandoned."""
        if self.envs.steppers[0].resume():
            buffer.truncate(len(self.steppers))
            self._look()
        if not all(each.running for each in self.envs.steppers):  # An env raised an error.
            buffer.truncate(len(self.steppers))
            self.start(self.rng)
        try:
            yield
        finally:
            self.pause()

    def start(self, seeds: np.random.Generator) -> None:
        """Begin a new episode in every env."""
        for index in range(len(self.envs.steppers)):
            self.envs.reset(index, env_seed(seeds))
        self._look()
        self.pause()

    def _look(self) -> None:
        """Make new `rows` and `masks`, since stored steps may hold the old ones."""
        seen = [each.observation for each in self.steppers]
        try:
            self.rows = self.observations.encode_each(seen)
        except ValueError as error:
            raise _stopped(f"is not in {self.observations.space}", seen) from error
        if not self.observations.are_finite(self.rows):
            raise _stopped("is not finite in single precision", seen)
        if self._heeds_masks:
            masks = [self._everything if x.mask is None else x.mask for x in self.steppers]
            if self.masks is not None or any(x.mask is not None for x in self.steppers):
                self.masks = self.actions.allowed(np.array(masks))

    def state(self) -> dict[str, Any]:
        kept: list[Any] = self.steppers if self.on_model or self._pomdp else []
        states = [getattr(each.env, "hidden", each.env).state for each in kept]
        seen = [each.observation for each in kept] if self._pomdp else []
        return {
            "generators": [each.env.np_random for each in kept],
            "states": states,
            "episodes": list(self.episodes),
            "hidden": self._hidden(states),
            "seen": [each if type(each) is int else None for each in seen],
            "lengths": [each.length for each in self.steppers],
            "returns": [each.episode_return for each in self.steppers],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.episodes = [int(each) for each in state["episodes"]]
        self.resumed = bool(state["generators"]) and bool(self.on_model or self._pomdp)
        self.resumed &= state["hidden"] == self._hidden(state["states"])
        if not self.resumed:
            self.start(copy.deepcopy(self.rng))
            return
        saved = [state[name] for name in ("generators", "states", "lengths", "returns")]
        saved.append(state["seen"] or [None] * len(self.steppers))
        for each, generator, index, length, earned, seen in zip(self.steppers, *saved, strict=True):
            env: Any = getattr(each.env, "hidden", each.env)
            each.env.np_random, env.state, env.elapsed, env.ended = generator, index, length, False
            each.record_reset(
                env.observe() if seen is None else seen, {"action_mask": env.action_masks()}
            )
            each.length, each.episode_return = length, earned
        self._look()

    def _hidden(self, states: list[int]) -> str | None:
        """These states of a POMDP, by name: an agent may be loaded on another that looks alike."""
        if self._pomdp is None:
            return None
        labels = self._pomdp.model.state_labels
        return repr([len(labels), *(labels[x] for x in states if x < len(labels))])


def _stopped(fault: str, seen: list[Any]) -> ModelError:
    return ModelError(
        f"Training stopped because the environment gave an observation that {fault}: "
        f"{seen[0] if len(seen) == 1 else seen}."
    )
