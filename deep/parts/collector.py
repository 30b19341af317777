"""Stepping environments, and turning what happens into `Steps`."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from deep.parts.buffers import Steps
from deep.parts.envs import Info, LocalEnvs, WorkerEnvs
from deep.parts.observations import Array, Observations
from deep.parts.spaces import Actions
from deep.parts.state import Stateful
from mdp.env import ModelEnv
from mdp.errors import ModelError
from mdp.model import MDP
from mdp.problems import ProblemLike, layers, model_of, time_limit, training_env
from mdp.seeding import env_seed
from mdp.training.episodes import EpisodeLog


class Collector(Stateful):
    """Keeps `count` episodes going. `rows` and `masks` describe where each of them stands.

    On a model its state includes the episodes under way. Any other environment cannot be saved,
    so there a restored collector starts new episodes, and `resumed` is False.
    """

    def __init__(
        self, problem: ProblemLike, count: int, workers: bool, rng: np.random.Generator
    ) -> None:
        self.rng, first = rng, training_env(problem)
        unwrapped = first.observation_space is first.unwrapped.observation_space
        self.model = model_of(first) if unwrapped else None
        features = None if self.model is None else self.model.features
        self.observations = Observations(first.observation_space, features)
        self.actions, self.time_limit = Actions(first.action_space), time_limit(first) or 0
        self.on_model, self.resumed = isinstance(problem, MDP), False
        if workers and self.on_model:
            raise ValueError("A model steps faster than a message to a worker: use workers=False.")
        self.envs: LocalEnvs | WorkerEnvs = (
            WorkerEnvs(problem, count)
            if workers
            else LocalEnvs([first, *(training_env(problem) for _ in range(count - 1))])
        )
        starts = [self.envs.reset(index, env_seed(rng)) for index in range(count)]
        self.masked = self.actions.discrete and "action_mask" in starts[0][1]
        if self.on_model and self.model is not None:
            self.masked = not self.model.available[~self.model.terminal].all()
        self.seen = [observation for observation, _ in starts]
        self._unmasked = np.ones((count, 0), bool)
        self.rows, self.masks = self._read(self.seen, [info for _, info in starts], [False] * count)
        self.lengths, self.returns = [0] * count, [0.0] * count

    def step(self, actions: Array, log: EpisodeLog, step: int) -> Steps:
        """Take one of a network's `actions` in each environment, after `step` steps in all."""
        outcomes = self.envs.step(self.actions.decode(actions))
        seen, paid, terminated, truncated, infos = zip(*outcomes, strict=True)
        rows, masks = self._read(seen, infos, terminated)
        ended = [bool(over or cut) for over, cut in zip(terminated, truncated, strict=True)]
        rewards = [_finite(reward, step) for reward in paid]
        columns: Any = (self.rows, self.masks, actions, rewards, rows, masks, terminated, ended)
        self.seen, self.rows, self.masks = list(seen), rows, masks
        for index, reward in enumerate(rewards):
            self.lengths[index] += 1
            self.returns[index] += reward
            if ended[index]:
                log.add(
                    step + index + 1,
                    self.lengths[index],
                    self.returns[index],
                    not terminated[index],
                )
                self.restart(index)
        return Steps(*columns)

    def restart(self, index: int, seed: int | None = None) -> None:
        """Start a new episode in one environment."""
        self.seen[index], info = self.envs.reset(index, seed)
        # The old arrays still hold the last observation of the episode that ended.
        self.rows, self.masks = self.rows.copy(), self.masks.copy()
        place = slice(index, index + 1)
        self.rows[place], masks = self._read(self.seen[place], [info], [False])
        self.masks[place] = masks[:1]
        self.lengths[index], self.returns[index] = 0, 0.0

    def _read(
        self, seen: Sequence[Any], infos: Sequence[Info], terminated: Sequence[bool]
    ) -> tuple[Array, Array]:
        try:
            rows = self.observations.encode_each(seen)
        except ValueError as error:
            raise ModelError(
                "Training stopped because the environment gave an observation that is not in "
                f"{self.observations.space}: {seen[0] if len(seen) == 1 else seen}."
            ) from error
        if not self.observations.are_finite(rows):
            raise ModelError(
                f"Training stopped because the environment gave an observation that is not finite "
                f"in single precision: {seen[0] if len(seen) == 1 else seen}."
            )
        if not self.masked:
            return rows, self._unmasked
        masks = np.ones((len(seen), self.actions.size), bool)
        for index, info in enumerate(infos):
            if not terminated[index]:
                masks[index] = info.get("action_mask", False)
                if not np.count_nonzero(masks[index]):
                    raise ModelError(
                        f'At observation {seen[index]}, info["action_mask"] is missing or allows '
                        "no action, yet the episode has not terminated."
                    )
        return rows, masks

    def _model_envs(self) -> list[list[Any]]:
        """Each copy of a model, with its wrappers: only a time limit, if the model has none."""
        local = self.envs.envs if self.on_model and isinstance(self.envs, LocalEnvs) else []
        return [layers(env) for env in local]

    def state(self) -> dict[str, Any]:
        generators = [layer[-1].np_random for layer in self._model_envs()]
        states = self.seen if generators else []
        return {
            "generators": generators,
            "states": states,
            "lengths": self.lengths,
            "returns": self.returns,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.resumed = bool(state["generators"]) and self.on_model
        if not self.resumed or self.model is None:
            seeds = copy.deepcopy(self.rng)
            for index in range(len(self.rows)):
                self.restart(index, env_seed(seeds))
            return
        self.seen, self.lengths, self.returns = state["states"], state["lengths"], state["returns"]
        episodes = zip(
            self._model_envs(), state["generators"], self.seen, self.lengths, strict=True
        )
        for (*wrappers, env), generator, index, length in episodes:
            assert isinstance(env, ModelEnv)
            env.np_random, env.state, env.elapsed, env.ended = generator, index, length, False
            for wrapper in wrappers:
                wrapper._elapsed_steps = length
        infos = [{"action_mask": self.model.available[index]} for index in self.seen]
        self.rows, self.masks = self._read(self.seen, infos, [False] * len(infos))


def _finite(reward: Any, step: int) -> float:
    number = reward.item() if isinstance(reward, np.ndarray) else float(reward)
    if not math.isfinite(number):
        raise ModelError(
            f"Training stopped after {step:,} steps because the environment gave a reward of "
            f"{number}. Rewards must be finite."
        )
    return number
