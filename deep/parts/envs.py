"""Copies of an environment, stepped together here or each in a process of its own."""

from __future__ import annotations

import multiprocessing
import os
import signal
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.vector.utils import iterate

from mdp.envs.problem import Problem, ProblemLike
from mdp.envs.stepper import Stepper

Outcome = tuple[Any, float, bool, bool]


class LocalEnvs:
    """Environments in this process. None restarts by itself, so no step is ever made up."""

    def __init__(self, problem: Problem, count: int, kind: type[Stepper] = Stepper) -> None:
        envs = [problem.env(), *(problem.another_env() for _ in range(count - 1))]
        self.steppers = [kind.for_training(env) for env in envs]

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        """One step of each environment."""
        return [each.step(action) for each, action in zip(self.steppers, actions, strict=True)]

    def reset(self, index: int, seed: int | None) -> None:
        """Start a new episode in one environment."""
        self.steppers[index].reset(seed)


class WorkerEnvs:
    """Environments in worker processes, which end when this object does."""

    def __init__(self, problem: Problem, count: int) -> None:
        # A forked child can inherit a lock that one of torch's threads holds.
        self.vector = AsyncVectorEnv(
            [partial(_Worker, problem.factory(), os.getpid())] * count,
            shared_memory=False,
            context="spawn",
            autoreset_mode=AutoresetMode.DISABLED,
        )
        weakref.finalize(self, self.vector.close, terminate=True)
        self.vector.reset()
        absent: gym.Env[Any, Any] = gym.Env()
        absent.action_space = problem.action_space
        self.steppers = [Stepper(absent) for _ in range(count)]

    @staticmethod
    def can_start() -> bool:
        """Whether this process may spawn others. Dask's workers and joblib's may not."""
        known = (None, *multiprocessing.get_all_start_methods())
        method = multiprocessing.get_start_method(allow_none=True)
        return method in known and not multiprocessing.current_process().daemon

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        """One step of each environment, all at the same time."""
        seen, paid, over, cut, infos = self.vector.step(np.array(actions))
        outcomes = zip(iterate(self.vector.observation_space, seen), paid, over, cut, strict=True)
        return [self.steppers[i].took(*each, _info(infos, i)) for i, each in enumerate(outcomes)]

    def reset(self, index: int, seed: int | None) -> None:
        """Start a new episode in one environment."""
        chosen = np.arange(self.vector.num_envs) == index
        seen, infos = self.vector.reset(seed=[seed] * len(chosen), options={"reset_mask": chosen})
        each = list(iterate(self.vector.observation_space, seen))
        self.steppers[index].began(each[index], _info(infos, index))


class _Worker(gym.Wrapper[Any, Any, Any, Any]):
    """What a worker runs: a stepper, whose mask is all of the info that it sends back."""

    def __init__(self, problem: ProblemLike, parent: int) -> None:
        # A terminal sends Ctrl-C to the workers too, and the agent needs them to finish its step.
        if os.getpid() != parent:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        super().__init__(Problem(problem).env())
        self.stepper = Stepper.for_training(self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.stepper.reset(seed), self._info()

    def step(self, action: Any) -> Any:
        command = action.item() if isinstance(action, np.integer) else action
        return *self.stepper.step(command), self._info()

    def _info(self) -> dict[str, Any]:
        return {} if self.stepper.mask is None else {"action_mask": self.stepper.mask}


def _info(infos: dict[str, Any], index: int) -> dict[str, Any]:
    given = "action_mask" in infos and infos["_action_mask"][index]
    return {"action_mask": infos["action_mask"][index]} if given else {}
