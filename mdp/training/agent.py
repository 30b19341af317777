"""`Agent`, the base class of every learner, and the training loop of `learn`."""

from __future__ import annotations

import copy
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
from gymnasium import Space

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_flag, check_fraction
from mdp._utils.keywords import explains_keywords, options_of, takes_any_option
from mdp._utils.progress import Progress
from mdp._utils.seeding import Seed, spawn
from mdp.envs.normalization import Statistics, has_data, restore_statistics
from mdp.envs.problem import Problem, ProblemLike
from mdp.envs.stepper import training_limit
from mdp.errors import FileError
from mdp.evaluation.lookup import ValuesByLabel
from mdp.io.files import FilePath, write_or_keep
from mdp.io.kinds import CHECKPOINT
from mdp.io.migrations import migrate_checkpoint
from mdp.models.matching import ModelLabels
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Policy
from mdp.training import checkpoints
from mdp.training.callbacks import Callback, check_callbacks
from mdp.training.estimates import q_values_by_state, values_by_state
from mdp.training.history import STAGES, EpisodeLog, Stage, add_stage
from mdp.training.hyperparameters import (
    refuse_misnamed_settings,
    stored_names,
    stored_settings,
)
from mdp.training.schedules import EpisodeTotal, Total

if TYPE_CHECKING:
    import pandas as pd

UNLIMITED = 2**62
# `learn` calls `_train` in slices of about this long, between which it can report and be stopped.
_SLICE_SECONDS = 0.1

PolicyType = TypeVar("PolicyType", bound=Policy)


class Agent(Policy, ValuesByLabel):
    """A policy that learns from a problem. When it is used as a Policy, it does not explore.

    A subclass writes `probabilities` or `act`, and `_train` (or a `learn` of its own). To be saved,
    it also writes `_state` and `_restore`, and keeps each keyword-only option of its constructor
    in an attribute of the same name.

    Attributes:
        problem: What it was given: an MDP, an env, an env id or a function that makes an env.
        discount: The discount factor: the model's, or 0.99 on an env, unless one is given.
        steps: How many steps it has taken.
        total: The count of steps, or episodes, at which its current run and its schedules end;
            None until it first learns.
        rng: Its own generator. `rng.spawn(n)` gives separate streams.
        log: Where `_train` records each episode, for `metrics`.
        diagnostics: The latest values of other training statistics, such as a loss.
        history: What `learn(record=True)` kept: stages with `policy`, `values`, `steps` and
            `episodes`, which `plot.animate` plays. A checkpoint does not hold it.
    """

    history: tuple[Stage, ...] = ()

    def __init__(
        self, problem: ProblemLike, *, seed: Seed = None, discount: float | None = None
    ) -> None:
        self._resolved = Problem.of(problem)
        self._resolved.prepare_copies()
        if discount is None:
            known = self._resolved.model or self._resolved.pomdp
            discount = known.discount if known else 0.99
        self.problem = self._resolved.given
        self.discount = check_fraction("discount", discount)
        self.steps = 0
        self.total: int | None = None
        (self.rng,) = spawn(seed, 1)
        self.log = EpisodeLog()
        self.diagnostics: dict[str, float] = {}

    @explains_keywords
    def learn(
        self,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        total: int | None = None,
        record: bool | Literal["steps"] = False,
        callbacks: Iterable[Callback] = (),
        progress: bool | None = None,
    ) -> Self:
        """Take `steps` more steps, or finish `episodes` more episodes, and return the agent.

        Schedules span a run, whose length is `total`, in the same unit and by default the budget.
        So `learn(a, total=a + b).learn(b)` equals `learn(a + b)`. Once a run is over, the next call
        starts another, with all that was learned, and the schedules start again. A callback may
        stop it early. Ctrl-C waits for the end of a step, and leaves an agent that can act, save
        and go on learning.

        Args:
            record: True adds to `history` at the start and after each step or episode, or each
                hundredth of a longer budget. "steps" adds each step to a tabular learner's `trail`.
        """
        refuse_misnamed_settings(self)
        budget = Budget(self, steps, episodes)
        recording = record != "steps" and check_flag('record, unless it is "steps",', record)
        callbacks = check_callbacks(callbacks, self)
        self._record_steps(record == "steps")
        budget.set_total(total)
        size, stop = 1, False
        bar = Progress(type(self).__name__, total=budget.size, unit=budget.unit, show=progress)
        with (
            deferred_interrupt() as interrupted,
            bar,
            self._resolved.in_training(),
            self._training_context(),
        ):
            if recording:
                add_stage(self, budget.unit)
            while budget.spent < budget.size and not stop and not interrupted.is_set():
                before, spent, started = self.steps, budget.spent, time.monotonic()
                due = budget.next_pause(recording)
                limit = min([size, *(each.next_due(before) - before for each in callbacks)])
                budget.train(due - spent, limit)
                # Slices grow until this loop's own overhead is negligible.
                was_fast = time.monotonic() - started < _SLICE_SECONDS
                size = max(size, 4 * (self.steps - before)) if was_fast else size // 2 + 1
                bar.update(budget.spent - spent, self.log.summary())
                if recording and budget.spent >= due:
                    add_stage(self, budget.unit)
                for callback in callbacks:
                    if self.steps >= callback.next_due(before):
                        stop |= bool(callback(self))
            if recording:
                add_stage(self, budget.unit)
            for callback in callbacks:
                callback.finish(self)
            if stop or interrupted.is_set() or _left_in_run(self) <= 0:
                self._end_run()
        return self

    def snapshot(self) -> Policy:
        """The policy as it is scored now, which further learning does not change."""
        shared = {id(part): part for part in (self.problem, getattr(self, "_resolved", None))}
        return self._with_env_statistics(copy.deepcopy(self, shared | {id(self.log): EpisodeLog()}))

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each training episode: its last `step`, `length`, `return` and `truncated`."""
        return self.log.to_frame()

    def save(self, path: FilePath) -> None:
        """Write a checkpoint from which learning can go on. The write is atomic.

        If `path` cannot be written, the checkpoint goes to another file, which the error names.
        """
        checkpoint = {
            "agent": type(self).__name__,
            "spaces": checkpoints.describe_spaces(self._resolved),
            "names": self.model_labels,
            "settings": self._settings() | {"discount": self.discount},
            "steps": self.steps,
            "total": self.total and int(self.total),
            "total_in_episodes": isinstance(self.total, EpisodeTotal),
            "run_start": getattr(self.total, "start", 0),
            "rng": self.rng,
            "episodes": self.log.rows(),
            "state": self._state(),
        }
        if unsaved := [x for x in stored_names(self) if x not in self._settings()]:
            checkpoint["unsaved_options"] = " ".join(unsaved)
        if statistics := self._training_statistics():
            checkpoint["env_statistics"] = {str(i): each for i, each in enumerate(statistics)}
        write_or_keep(path, lambda target: checkpoints.write_tree(target, CHECKPOINT, checkpoint))

    @classmethod
    def load(cls, path: FilePath, problem: ProblemLike, **overrides: Any) -> Self:
        """Read what `save` wrote. `overrides` replace saved options, such as `device`.

        On an MDP, learning goes on exactly where it stopped. On an env it starts a new episode.
        """
        saved = checkpoints.read_checkpoint(path)
        resolved = Problem.of(problem)
        checkpoints.check_fits(path, saved, cls.__name__, resolved)
        declaring = next(base for base in cls.__mro__ if not takes_any_option(base))
        with checkpoints.reading(path):
            migrate_checkpoint(saved, options_of(declaring))
            lost = [x for x in saved.get("unsaved_options", "").split() if x not in overrides]
        if lost:
            raise FileError(
                f"{cls.__name__} keeps no attribute {lost[0]!r}, so {path} does not hold that "
                f"option. Pass it again: load(path, problem, {lost[0]}=...)."
            )
        places = checkpoints.renumbering(path, saved["names"], resolved)
        agent = cls(resolved.given, **(saved["settings"] | overrides))
        with checkpoints.reading(path):
            agent.steps = check_count("steps", saved["steps"], least=0)
            if saved["total"]:
                start = check_count("run_start", saved["run_start"], least=0)
                end = check_count("total", saved["total"], least=start + 1)
                _set_run(agent, start, end, in_episodes=saved["total_in_episodes"])
            agent.rng = saved["rng"]
            agent.log.extend(saved["episodes"])
            if statistics := list(saved.get("env_statistics", {}).values()):
                restore_statistics(agent._resolved.reference_env(), statistics)
            agent._restore(
                agent._reindex_state(saved["state"], *places) if places else saved["state"]
            )
        return agent

    def __getitem__(self, state: Any) -> Any:
        """A state's action by label: a dict of probabilities if stochastic, None if terminal."""
        model = self._resolved.model if hasattr(self, "_resolved") else None
        # An agent that takes a model's observations must be given the state's observation.
        return Policy.__getitem__(self if model is None else as_policy(self, model), state)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.steps:,} steps, discount {self.discount})"

    def _train(self, steps: int) -> None:
        """Take `steps` steps and learn from them. The result must not depend on the slicing.

        Count them in `self.steps` as you go if your schedules or `self.log` need the step.
        """
        raise NotImplementedError(f"{type(self).__name__} must define _train(steps) or learn")

    def _state(self) -> dict[str, Any]:
        """All that learning changes: a nested dict of arrays, plain values and generators."""
        raise NotImplementedError(f"to be saved, {type(self).__name__} needs _state and _restore")

    def _restore(self, state: dict[str, Any]) -> None:
        """Restore what `_state` returned."""
        raise NotImplementedError(f"to be loaded, {type(self).__name__} needs _restore")

    def _reindex_state(
        self, state: dict[str, Any], states: Array, actions: Array
    ) -> dict[str, Any]:
        """`state` for a model whose state s was number `states[s]`, and likewise its actions."""
        raise FileError(
            f"This {type(self).__name__} learned on a model that numbers the same states and "
            "actions differently. Load it on that model; it can then be scored on either."
        )

    def _settings(self) -> dict[str, Any]:
        """The options with which `load` calls the constructor."""
        return stored_settings(self)

    def _additions(self) -> list[str]:
        """The names of the additions in use that the published algorithm does not have."""
        return []

    def _training_context(self) -> AbstractContextManager[Any]:
        """A context manager that is active for the whole of each call to `learn`."""
        return nullcontext()

    def _end_run(self) -> None:
        """Release what is kept between calls of `learn`, once the run stops or reaches `total`."""

    @property
    def model_labels(self) -> ModelLabels | None:
        try:
            return self._resolved.observed_labels
        except (AttributeError, TypeError):  # A user's subclass may not call our constructor.
            return None

    @property
    def input_space(self) -> Space[Any] | None:
        try:
            return self._resolved.observation_space
        except (AttributeError, TypeError):
            return None

    def _training_statistics(self) -> Statistics | None:
        if self._env_statistics or not hasattr(self, "_resolved"):
            return self._env_statistics
        statistics = self._resolved.observation_statistics()
        # If it learned in other processes, the statistics are theirs.
        return statistics if has_data(statistics) or self.steps == 0 else None

    def _with_env_statistics(self, snapshot: PolicyType) -> PolicyType:
        """`snapshot`, with the statistics by which the env normalises observations, if it does."""
        if statistics := self._training_statistics():
            snapshot._env_statistics = statistics
        return snapshot

    def _train_steps(self, steps: int) -> None:
        until = self.steps + steps
        self._train(steps)
        self.steps = max(self.steps, until)

    def _train_episodes(self, episodes: int, steps: int) -> None:
        """Take at most `steps` steps, and none once `episodes` more episodes have ended."""
        self._train_steps(min(episodes, steps))  # An episode has at least one step.
        require_episodes(self)

    def _record_steps(self, wanted: bool) -> None:
        if wanted:
            raise ValueError(
                f'record="steps" is for tabular learners. {type(self).__name__} takes record=True'
            )

    @property
    def _lookup_model(self) -> Any:
        if (model := self._resolved.model) is None:
            raise ValueError(
                "this agent's problem is not an MDP, so its states have no labels: pass a batch of "
                "observations to values() or q_values()"
            )
        return model

    def _value_at(self, state: int) -> Any:
        return values_by_state(self, self._lookup_model, np.array([state]))[0]

    def _q_values_at(self, state: int) -> Any:
        return q_values_by_state(self, self._lookup_model, np.array([state]))[0]

    def _q_table(self) -> Array | None:
        """Its Q values, if it has a table of them. `values()` then gives the best of each row."""
        return None


class Budget:
    """A number of steps, or of episodes, counted from the agent's current count."""

    def __init__(self, agent: Agent, steps: int | None, episodes: int | None) -> None:
        if (steps is None) == (episodes is None):
            raise ValueError("give one budget: steps, or episodes=")
        self._agent, self.in_episodes = agent, steps is None
        self.unit = "episode" if self.in_episodes else "step"
        self.size = check_count(f"{self.unit}s", episodes if steps is None else steps, least=0)
        self.start = self._clock()

    def _clock(self) -> int:
        return len(self._agent.log) if self.in_episodes else self._agent.steps

    @property
    def spent(self) -> int:
        """How much of it has been used."""
        return self._clock() - self.start

    def next_pause(self, recording: bool) -> int:
        """What will have been spent at the next stage of a record, or else at the end."""
        stride = -(-self.size // STAGES) if recording else self.size
        return min((self.spent // stride + 1) * stride, self.size)

    def set_total(self, total: int | None) -> None:
        """Set the run that the schedules span: the current one if it is unfinished, else a new one.

        Schedules that stayed at their last values would stop the learning, since many end at 0.
        """
        agent = self._agent
        same_unit = isinstance(agent.total, EpisodeTotal) == self.in_episodes
        start = getattr(agent.total, "start", 0) if same_unit else 0
        if total is not None:
            length = check_count("total", total)
            start = start if start + length > self.start else self.start
            _set_run(agent, start, start + length, in_episodes=self.in_episodes)
        elif self.size and same_unit and 0 < _left_in_run(agent) < self.size:
            _set_run(agent, start, self.start + self.size, in_episodes=self.in_episodes)
        elif self.size and _left_in_run(agent) <= 0:
            self._start_run()

    def train(self, amount: int, max_steps: int) -> None:
        """Spend at most `amount` of the budget, in at most `max_steps` steps."""
        agent = self._agent
        if isinstance(agent.total, EpisodeTotal) != self.in_episodes and _left_in_run(agent) <= 0:
            self._start_run()  # When a run in the other unit would end could not be known before.
        run_in_episodes = isinstance(agent.total, EpisodeTotal)
        if self.in_episodes and run_in_episodes:
            agent._train_episodes(amount, max_steps)
        elif self.in_episodes:
            agent._train_episodes(amount, min(max_steps, _left_in_run(agent)))
        elif run_in_episodes:
            agent._train_episodes(_left_in_run(agent), min(max_steps, amount))
        else:
            agent._train_steps(min(max_steps, amount))

    def _start_run(self) -> None:
        _set_run(self._agent, self._clock(), self.start + self.size, in_episodes=self.in_episodes)


def _set_run(agent: Agent, start: int, end: int, *, in_episodes: bool) -> None:
    agent.total = EpisodeTotal.of(end, agent.log, start) if in_episodes else Total(end, start)


def _left_in_run(agent: Agent) -> int:
    """The steps, or episodes, until the agent's current run ends."""
    count = len(agent.log) if isinstance(agent.total, EpisodeTotal) else agent.steps
    return (agent.total or 0) - count


def require_episodes(agent: Agent) -> None:
    """Raise an error if an agent logs no episodes, since a budget of them would never be spent."""
    if agent.log or agent.steps <= 1000:
        return
    problem, envs = agent._resolved, getattr(agent, "envs", 1)
    longest = problem.time_limit or training_limit(problem.observed_model)
    if agent.steps > 2 * longest * (envs if isinstance(envs, int) else 1):
        raise ValueError(
            f"{type(agent).__name__} has logged no episode in {agent.steps:,} steps. Give its "
            "budget in steps, or call self.log.add at the end of each episode"
        )


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Defer a first Ctrl-C until the block ends, and set the yielded event to signal it.

    A second Ctrl-C is delivered at once, so a stuck environment can still be stopped.
    """
    interrupted = threading.Event()
    previous = signal.getsignal(signal.SIGINT)
    # Only the main thread gets signals, and one that is ignored or left to the system stays so.
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield interrupted
        return

    def defer(number: int, frame: FrameType | None) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted.is_set():
        previous(signal.SIGINT, None)
