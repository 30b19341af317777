"""Copies of an environment, stepped together here or each in a process of its own."""

from __future__ import annotations

import os
import signal
import weakref
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.vector.utils import iterate

from deep.parts.observations import Array
from mdp.problems import Env, ProblemLike, training_env

Info = dict[str, Any]
Outcome = tuple[Any, Any, bool, bool, Info]


class LocalEnvs:
    """Environments in this process. None restarts by itself, so no step is ever made up."""

    def __init__(self, envs: list[Env]) -> None:
        self.envs = envs

    def step(self, actions: Array) -> list[Outcome]:
        """One step of each environment."""
        # Some environments use a discrete action as a dict key, or require a Python int.
        commands = actions.tolist() if actions.dtype.kind == "i" else actions
        return [env.step(command) for env, command in zip(self.envs, commands, strict=True)]

    def reset(self, index: int, seed: int | None) -> tuple[Any, Info]:
        """Start a new episode in one environment."""
        return self.envs[index].reset(seed=seed)


class WorkerEnvs:
    """Environments in worker processes, which end when this object does."""

    def __init__(self, problem: ProblemLike, count: int) -> None:
        # A forked child can inherit a lock that one of torch's threads holds.
        self.vector = AsyncVectorEnv(
            [partial(_worker_env, problem, os.getpid())] * count,
            shared_memory=False,
            context="spawn",
            autoreset_mode=AutoresetMode.DISABLED,
        )
        weakref.finalize(self, self.vector.close, terminate=True)
        self.vector.reset()

    def step(self, actions: Array) -> list[Outcome]:
        """One step of each environment, all at the same time."""
        observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        each = iterate(self.vector.observation_space, observations)
        details = [_info(infos, index) for index in range(len(actions))]
        return list(zip(each, rewards, terminated, truncated, details, strict=True))

    def reset(self, index: int, seed: int | None) -> tuple[Any, Info]:
        """Start a new episode in one environment."""
        chosen = np.arange(self.vector.num_envs) == index
        seeds = [seed] * len(chosen)
        observations, infos = self.vector.reset(seed=seeds, options={"reset_mask": chosen})
        each = list(iterate(self.vector.observation_space, observations))
        return each[index], _info(infos, index)


def _worker_env(problem: ProblemLike, parent: int) -> Env:
    # A terminal sends Ctrl-C to the workers too, and the agent needs them to finish its step.
    if os.getpid() != parent:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return training_env(problem)


def _info(infos: Info, index: int) -> Info:
    return {"action_mask": infos["action_mask"][index]} if "action_mask" in infos else {}
