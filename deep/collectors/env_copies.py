"""Copies of an environment, stepped together here or in worker processes."""

from __future__ import annotations

import dataclasses
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from mdp._utils.processes import WorkerProcess, stop_workers
from mdp.envs.generators import mix_into_global_generators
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
    """Environments dealt out in turn to worker processes, which end when this object does."""

    def __init__(self, problem: Problem, count: int, workers: int) -> None:
        if workers > count:
            raise ValueError(f"{workers} workers need at least as many envs, not envs={count}.")
        factory = portable(problem.factory())
        shares = [len(range(worker, count, workers)) for worker in range(workers)]
        setups = [cloudpickle.dumps(partial(_serve_envs, factory, share)) for share in shares]
        self.workers: list[WorkerProcess] = []
        weakref.finalize(self, stop_workers, self.workers)
        self.workers.extend(WorkerProcess() for _ in range(workers))
        _receive_all(self.workers)
        for worker, setup in zip(self.workers, setups, strict=True):
            worker.send(setup)
        _receive_all(self.workers)
        absent: gym.Env[Any, Any] = gym.Env()
        absent.action_space = problem.action_space
        self.steppers = [Stepper(absent) for _ in range(count)]

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        """One step of each environment, with all the workers at the same time."""
        count = len(self.workers)
        for number, worker in enumerate(self.workers):
            worker.send(pickle.dumps(("step", dict(enumerate(actions[number::count])))))
        replies = _receive_all(self.workers)
        return [
            stepper.record_step(*replies[index % count][index // count])
            for index, stepper in enumerate(self.steppers)
        ]

    def reset(self, index: int, seed: int | None) -> None:
        """Start a new episode in one environment."""
        place, number = divmod(index, len(self.workers))
        self.workers[number].send(pickle.dumps(("reset", {place: seed})))
        [[(observation, info)]] = _receive_all([self.workers[number]])
        self.steppers[index].record_reset(observation, info)


def portable(problem: Any) -> Any:
    """Replace an id by its spec, since a worker has not run the user's `gym.register`."""
    spec = gym.registry.get(problem) if isinstance(problem, str) else None
    if spec is not None and isinstance(spec.entry_point, str):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec or problem


def _receive_all(workers: Sequence[WorkerProcess]) -> list[Any]:
    """Each worker's reply. All are read before an error is raised, so that none is left stale."""
    replies, errors = [], list[Exception]()
    for worker in workers:
        try:
            replies.append(worker.receive())
        except EOFError:
            errors.append(RuntimeError("An env's process died: it crashed, or ran out of memory."))
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return replies


@contextmanager
def _serve_envs(problem: ProblemLike, count: int) -> Iterator[Callable[[str, Any], Any]]:
    """In a worker: `reset` or `step` some envs, and send back the action mask as the only info."""
    steppers = LocalEnvs(Problem(problem), count).steppers

    def call(method: str, arguments: dict[int, Any]) -> list[tuple[Any, ...]]:
        replies = []
        for place, argument in arguments.items():
            if method == "reset" and argument is not None:
                mix_into_global_generators(argument)
            result = getattr(stepper := steppers[place], method)(argument)
            info = {} if stepper.mask is None else {"action_mask": stepper.mask}
            replies.append((*result, info) if method == "step" else (result, info))
        return replies

    try:
        yield call
    finally:
        for stepper in steppers:
            stepper.env.close()
