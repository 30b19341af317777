"""Stepping any environment in Python."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from deep.collectors.base import Collector, log_episodes
from deep.collectors.env_copies import LocalEnvs, WorkerEnvs
from deep.parts.buffers import Buffer, Transitions
from mdp._utils.arrays import Array
from mdp._utils.seeding import env_seed
from mdp.envs.problem import Problem
from mdp.envs.stepper import to_env_actions
from mdp.errors import ModelError
from mdp.training.exploration import restart_length


class EnvCollector(Collector):
    """Has a `Stepper` for each env, and in a batch of seeds those of every seed in turn.

    On an MDP or a POMDP its state includes the episodes under way. Any other env cannot be saved,
    so there it restores to new ones.
    """

    def __init__(
        self, problem: Problem, count: int, workers: int, rng: np.random.Generator
    ) -> None:
        super().__init__(problem, count)
        self.rng, self.on_model, self._pomdp = rng, problem.model is not None, problem.pomdp
        self.envs = self._open(problem, count, workers)
        self.steppers = self.envs.steppers
        model = problem.model
        self._heeds_masks = model is None or not model.available[~model.terminal].all()
        self._everything = np.ones(self.actions.mask_width, bool)
        self.start(rng)

    def _open(self, problem: Problem, count: int, workers: int) -> LocalEnvs | WorkerEnvs:
        if workers == 1:
            return LocalEnvs(problem, count)
        if self.on_model:
            raise ValueError("A model steps faster than a message to a worker: use workers=1.")
        return WorkerEnvs(problem, count, workers)

    def stacked(self, parts: list[Any]) -> None:
        self.envs = copy.copy(self.envs)
        self.envs.steppers = self.steppers = [each for part in parts for each in part.steppers]
        if len({id(each.env.unwrapped) for each in self.steppers}) < len(self.steppers):
            raise ValueError("Seeds that train together need envs of their own.")

    @property
    def starts(self) -> Array:
        return self._by_seed(np.array([each.length == 0 for each in self.steppers]))

    def step(self, actions: Array, log: Any, step: int) -> Transitions:
        rows, masks, episodes = self.rows, self.masks, self.episodes.ravel()
        flat = actions.reshape(len(episodes), *actions.shape[self.episodes.ndim :])
        commands = to_env_actions(self.actions.decode(flat), self.actions.space)
        _, earned, terminated, _ = zip(*self.envs.step(commands), strict=True)
        self._look()
        next_rows, next_masks = self.rows, self.masks
        if next_masks is None:
            next_masks = np.empty((*self.episodes.shape, 0), bool)
        if masks is None:
            masks = np.ones_like(next_masks) if next_masks.size else next_masks
        if self.horizon:
            for each, episode in zip(self.steppers, episodes.tolist(), strict=True):
                each.running &= each.length < restart_length(self.horizon, episode)
        ended = [not each.running for each in self.steppers]
        if any(ended):
            for index in np.flatnonzero(ended).tolist():
                each = self.steppers[index]
                finished = index, each.length, each.episode_return, not terminated[index]
                log_episodes([finished], log, step, self.episodes.shape[-1])
                self.envs.reset(index, None)
                episodes[index] += 1
            self._look()
        rewards, *flags = (self._by_seed(np.array(each)) for each in (earned, terminated, ended))
        return Transitions(rows, masks, actions, rewards, next_rows, next_masks, *flags)

    def _by_seed(self, array: Array) -> Array:
        """An array with a row for each stepper, split by seed if there are several."""
        shape = self.episodes.shape
        return array if len(shape) == 1 else array.reshape(*shape, *array.shape[1:])

    def pause(self) -> None:
        """Record the first env's position: it may be the user's, and other code may step it."""
        if not (self.on_model or self._pomdp or self.episodes.ndim > 1):
            self.envs.steppers[0].pause()

    def close(self) -> None:
        for each in self.envs.steppers:
            each.env.close()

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
            rows = self.observations.encode_each(seen)
        except ValueError as error:
            raise _stopped(f"is not in {self.observations.space}", seen) from error
        if not self.observations.are_finite(rows):
            raise _stopped("is not finite in single precision", seen)
        self.rows = self._by_seed(rows)
        if self._heeds_masks:
            masks = [self._everything if x.mask is None else x.mask for x in self.steppers]
            if self.masks is not None or any(x.mask is not None for x in self.steppers):
                self.masks = self._by_seed(self.actions.allowed(np.array(masks)))

    def state(self) -> dict[str, Any]:
        kept: list[Any] = self.steppers if self.on_model or self._pomdp else []
        states = [getattr(each.env, "hidden", each.env).state for each in kept]
        seen = [each.observation for each in kept] if self._pomdp else []
        return {
            "generators": [each.env.np_random for each in kept],
            "states": states,
            "episodes": self.episodes.tolist(),
            "hidden": self._hidden(states),
            "seen": [each if type(each) is int else None for each in seen],
            "lengths": [each.length for each in self.steppers],
            "returns": [each.episode_return for each in self.steppers],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.episodes[:] = state["episodes"]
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
