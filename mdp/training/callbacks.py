"""Callbacks that `Agent.learn` calls at intervals: evaluation, checkpoints and TensorBoard."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from mdp._utils.checks import check_count, check_number
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp.envs.problem import ProblemLike
from mdp.io.files import FilePath, check_writable
from mdp.policies.policy import Policy

if TYPE_CHECKING:
    import pandas as pd

    from mdp.training.agent import Agent


class Callback:
    """Calls `function(agent)` at each multiple of `every` steps. A true result stops learning."""

    def __init__(self, function: Callable[[Agent], object], *, every: int) -> None:
        if not callable(function):
            raise TypeError(f"a Callback takes a function of the agent, not {function!r}")
        self.every = check_count("every", every)
        self._function = function

    def __call__(self, agent: Agent) -> object:
        return self._function(agent)

    def next_due(self, steps: int) -> int:
        """The first step after `steps` at which to be called."""
        return (steps // self.every + 1) * self.every

    def start(self, agent: Agent) -> None:
        """Called before `learn` takes a step."""

    def finish(self, agent: Agent) -> None:
        """Called when `learn` ends, also after a stop or a Ctrl-C."""


def check_callbacks(callbacks: Iterable[Callback], agent: Agent) -> list[Callback]:
    """Validate `callbacks`, call `start` on each, and return them as a list."""
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in listed:
        if not isinstance(callback, Callback):
            raise TypeError(
                f"{callback!r} is not a callback: wrap a function as Callback(function, every=1000)"
            )
        callback.start(agent)
    return listed


class EvaluationCallback(Callback):
    """Scores the agent with `evaluate`, keeps its best policy, and can stop at a good enough one.

    The agent does not explore while it is scored, and its training is not changed. A sampled score
    uses the same seeds every time.

    Args:
        problem: What to score on; by default, the agent's problem.
        episodes: As for `evaluate`; by default exact on an MDP, and 100 on an env.
        stop_at: Stop learning once the score is at least this.
        save_best: Save the agent to this file whenever its score is the best so far.

    Attributes:
        best: A snapshot of the best policy so far, or None.
        best_score: Its score. A maximum of sampled scores is biased upwards: evaluate `best` again.
    """

    def __init__(
        self,
        *,
        every: int,
        problem: ProblemLike | None = None,
        episodes: int | None = None,
        seed: Seed = 0,
        stop_at: float | None = None,
        save_best: FilePath | None = None,
    ) -> None:
        super().__init__(self._score, every=every)
        self.best: Policy | None = None
        self.best_score = math.nan
        self._problem = problem
        self._episodes = None if episodes is None else check_count("episodes", episodes)
        self._seed = env_seed(*spawn(seed, 1))
        self._stop_at = None if stop_at is None else check_number("stop_at", stop_at)
        self._save_best = save_best
        self.rows: list[tuple[int, float, float, float]] = []

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each evaluation: the `step`, the `mean`, and its 95% `low` and `high`."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=["step", "mean", "low", "high"])

    def start(self, agent: Agent) -> None:
        if self._save_best is not None:
            check_writable(self._save_best)

    def _score(self, agent: Agent) -> bool:
        from mdp.evaluation import evaluate

        policy = agent.snapshot()
        problem = agent.problem if self._problem is None else self._problem
        score = evaluate(policy, problem, episodes=self._episodes, seed=self._seed)
        self.rows.append((agent.steps, score.mean, *score.interval))
        # An undefined score is NaN, which any other score replaces.
        if score.mean > self.best_score or math.isnan(self.best_score):
            self.best, self.best_score = policy, score.mean
            if self._save_best is not None:
                agent.save(self._save_best)
        return self._stop_at is not None and score.mean >= self._stop_at


class CheckpointCallback(Callback):
    """Saves the agent at intervals, and when learning ends or is interrupted.

    Each save replaces the last, unless `path` holds "{steps}", which stands for the step count.
    """

    def __init__(self, path: FilePath, *, every: int) -> None:
        super().__init__(self._save, every=every)
        self._path = str(path)
        self._saved_at: int | None = None

    def start(self, agent: Agent) -> None:
        check_writable(self._path)
        self._saved_at = None

    def finish(self, agent: Agent) -> None:
        if self._saved_at != agent.steps:
            self._save(agent)

    def _save(self, agent: Agent) -> None:
        agent.save(self._path.replace("{steps}", str(agent.steps)))
        self._saved_at = agent.steps


class TensorBoardCallback(Callback):
    """Writes the mean return and length of recent episodes, and the agent's `diagnostics`.

    Args:
        writer: Anything with `add_scalar(tag, value, step)` and `flush()`, such as
            `torch.utils.tensorboard.SummaryWriter("runs/first")`.
        evaluation: An EvaluationCallback whose scores to write as well.
    """

    def __init__(
        self, writer: Any, *, every: int = 1000, evaluation: EvaluationCallback | None = None
    ) -> None:
        if not hasattr(writer, "add_scalar"):
            raise TypeError(
                f"pass a writer, such as torch.utils.tensorboard.SummaryWriter, not {writer!r}"
            )
        super().__init__(self._write, every=every)
        self._writer = writer
        self._scores = [] if evaluation is None else evaluation.rows
        self._episodes_written = self._scores_written = 0

    def start(self, agent: Agent) -> None:
        self._episodes_written = len(agent.log)

    def finish(self, agent: Agent) -> None:
        self._write_new_records(agent)
        self._writer.flush()

    def _write(self, agent: Agent) -> None:
        self._write_new_records(agent)
        for name, value in agent.diagnostics.items():
            self._writer.add_scalar(f"train/{name}", value, agent.steps)

    def _write_new_records(self, agent: Agent) -> None:
        episodes = agent.log.rows(self._episodes_written)
        if len(episodes):
            _, length, total_reward, _ = episodes.mean(axis=0).tolist()
            self._writer.add_scalar("train/return", total_reward, agent.steps)
            self._writer.add_scalar("train/length", length, agent.steps)
        for step, mean, _, _ in self._scores[self._scores_written :]:
            self._writer.add_scalar("evaluation/mean", mean, step)
        self._episodes_written, self._scores_written = len(agent.log), len(self._scores)
