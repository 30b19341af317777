"""Hogwild workers (Niu et al. 2011): an agent, and its copies in other processes, share weights.

Nothing is locked, not even the counters, so a worker that dies blocks no other.
"""

from __future__ import annotations

import pickle
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch

from deep.collectors.env_copies import portable
from deep.parts.state import Stateful
from mdp._utils.arrays import Array
from mdp._utils.processes import WorkerProcess, stop_workers
from mdp._utils.seeding import env_seed
from mdp.envs.generators import mix_into_global_generators
from mdp.errors import warn
from mdp.training.history import EpisodeLog
from mdp.training.hyperparameters import declared_settings
from mdp.training.schedules import EpisodeTotal, Total

Share = Callable[[Array], Array]


def sharing(folder: str) -> Share:
    """A function that moves an array into shared memory, or finds it there.

    Processes that pass the same arrays in the same order get the same memory, which starts with
    the first one's values. It outlives the files in `folder`.
    """
    paths = (Path(folder, f"{number}.npy") for number in count())

    def share(array: Array) -> Array:
        if not (path := next(paths)).exists():
            np.save(path, array)
        return np.asarray(np.load(path, mmap_mode="r+"))

    return share


class Counter(Stateful):
    """A sum in which each worker writes only its own term, so that no addition is lost."""

    def __init__(self, workers: int) -> None:
        self.terms, self.own = np.zeros(workers), 0

    @property
    def value(self) -> float:
        return sum(self.terms.tolist())

    def add(self, amount: float) -> float:
        """Add `amount`, and return the new value."""
        self.terms[self.own] += amount
        return self.value

    def set(self, value: float) -> None:
        """Start again from `value`. No other worker may be adding."""
        self.terms[:] = 0
        self.terms[0] = value

    def share(self, share: Share, worker: int) -> None:
        """Become this worker's view of a counter in shared memory."""
        self.terms, self.own = share(self.terms), worker

    def state(self) -> dict[str, Any]:
        return {"value": self.value}

    def restore(self, state: dict[str, Any]) -> None:
        self.set(state["value"])


class HogwildWorkers:
    """Runs an agent's `_work(log)` in `size` workers, on the arrays that its `_share` shares.

    Attributes:
        number: Which worker this is. The agent that the user holds is number 0.
        steps, episodes: What all the workers have done.
        total: What the schedules run over, and `clock` the counter that they read.
    """

    def __init__(self, size: int) -> None:
        self.size, self.number = size, 0
        self.steps, self.episodes = Counter(size), Counter(size)
        self.clock, self.total = self.steps, 0
        self._last_step = self._last_episode = self._turn = 0
        self._clear_processes()

    def _clear_processes(self) -> None:
        self._others: list[WorkerProcess] = []
        self._started = False
        weakref.finalize(self, stop_workers, self._others)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_others": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._clear_processes()

    def may_step(self) -> bool:
        """Whether the budget allows one more step of every running worker."""
        return self.steps.value <= self._last_step and self.episodes.value <= self._last_episode

    def run(self, agent: Any, steps: int, episodes: int) -> None:
        """Take exactly `steps` steps between them, unless `episodes` episodes end first."""
        if self.size > 1 and not self._started:
            self._start(agent)
        steps, episodes = agent.steps + steps, len(agent.log) + episodes
        while (remaining := min(steps - agent.steps, episodes - len(agent.log))) > 0:
            workers = [None, *self._others]
            if remaining < len(workers):  # Too few steps are left for all, so they take turns.
                self._turn += 1
                workers = [workers[self._turn % len(workers)]]
            self._round(agent, workers, steps - len(workers), episodes - len(workers))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Run within this block. It begins with every worker, and an error ends the processes."""
        if sum(each.alive for each in self._others) < self.size - 1:
            self.stop()
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End the other processes. The next run starts new ones."""
        self._started = False
        stop_workers(self._others)

    def _round(
        self, agent: Any, workers: list[WorkerProcess | None], step: int, episode: int
    ) -> None:
        """Run `workers` until a count is passed. None stands for this process."""
        self.steps.set(agent.steps)
        self.episodes.set(len(agent.log))
        total = Total(agent.total or 0, getattr(agent.total, "start", 0))  # Without its log.
        order = step, episode, total, isinstance(agent.total, EpisodeTotal)
        others = [each for each in workers if each is not None]
        if others:  # A callback may have changed a setting.
            free = [name for name, rule in declared_settings(type(agent)).items() if not rule.fixed]
            message = cloudpickle.dumps(({name: getattr(agent, name) for name in free}, *order))
            for each in others:
                each.send(message)
        log = EpisodeLog()
        try:
            if None in workers:
                self._run_worker(agent, log, *order)
            for rows, diagnostics in self._replies(others):
                log.extend(rows)
                agent.diagnostics |= diagnostics
        except BaseException:
            self.episodes.add(np.inf)  # Which tells the others to stop.
            self.stop()
            raise
        finally:
            agent.steps, rows = int(self.steps.value), log.rows()
            agent.log.extend(rows[rows[:, 0].argsort(kind="stable")])

    def _run_worker(
        self, agent: Any, log: EpisodeLog, step: int, episode: int, total: int, by_episode: bool
    ) -> None:
        self._last_step, self._last_episode = step, episode
        self.clock, self.total = self.episodes if by_episode else self.steps, total
        agent._work(log)

    def _replies(self, others: list[WorkerProcess]) -> Iterator[Any]:
        for each in list(others):
            try:
                yield each.receive()
            except EOFError:
                self._others.remove(each)
                stop_workers([each])
                warn(
                    f"a worker's process died, with exit code {each.child.returncode}. Learning "
                    f"goes on with {len(self._others) + 1} of {self.size} workers"
                )

    def _start(self, agent: Any) -> None:
        problem = portable(agent._resolved.factory())
        kind: Callable[..., Any] = type(agent)
        settings = agent._settings() | {"encoder": agent.encoder}
        try:
            recipe = cloudpickle.dumps(partial(kind, problem, **settings))
        except Exception as error:
            raise ValueError(
                f"This problem cannot be sent to a worker's process ({error}). Pass a function "
                "that makes the env and all that it holds, or use workers=1."
            ) from error
        self._others.extend(WorkerProcess() for _ in range(self.size - 1))
        # The files are made only once all are ready, so that a killed run leaves none behind.
        list(self._replies(self._others))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self._share(agent, folder, 0)
            for number, each in enumerate(self._others, 1):
                each.send(
                    pickle.dumps(
                        partial(_worker_agent, recipe, env_seed(agent.rng), folder, number)
                    )
                )
            list(self._replies(self._others))
        self._started = True

    def _share(self, agent: Any, folder: str, number: int) -> None:
        self.number, share = number, sharing(folder)
        self.steps.share(share, number)
        self.episodes.share(share, number)
        agent._share(share)


@contextmanager
def _worker_agent(
    recipe: bytes, seed: int, folder: str, number: int
) -> Iterator[Callable[..., Any]]:
    """In another process: a copy of the agent with its own env, which runs on request."""
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):  # The user has seen them once.
        agent = pickle.loads(recipe)(seed=seed)
    mix_into_global_generators(seed)
    agent.hogwild._share(agent, folder, number)

    def work(settings: dict[str, Any], *order: Any) -> tuple[Array, dict[str, float]]:
        vars(agent).update(settings, diagnostics={})
        agent.hogwild._run_worker(agent, log := EpisodeLog(), *order)
        return log.rows(), agent.diagnostics

    try:
        yield work
    finally:
        agent.collector.close()
