"""Running a prediction method for a budget of steps or episodes, and what comes of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp.adapters import as_policy
from mdp.checks import check_count, check_fraction, require_memory
from mdp.evaluation import evaluate
from mdp.model import MDP
from mdp.outcomes import Array, frozen
from mdp.problems import ProblemLike
from mdp.progress import Progress
from mdp.seeding import Seed
from mdp.training.schedules import Schedule
from planners.results import Estimate
from planners.sampling import Steps
from planners.td.experience import experience
from planners.td.targets import count_visits

_BLOCK = 16384
_LONGEST_BLOCK = 2**20
_RECORDS = 1000
_UNLIMITED = 2**62


@dataclass(frozen=True, eq=False)
class Reading:
    """An estimate part of the way through a run.

    Attributes:
        error: The root mean square gap from the exact values, over the non-terminal states that the
            policy can reach. It is NaN where there are no exact values, as on an env.
    """

    values: Array
    steps: int
    episodes: int
    error: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampledEstimate(Estimate):
    """Values learned from samples. A table's value is still the first guess where `visits` is 0.

    Attributes:
        visits: How many steps were taken from each state.
        weights: A linear method's weights, so that `values` is `features @ weights`; or None.
    """

    visits: Array
    steps: int
    episodes: int
    weights: Array | None = None

    def __repr__(self) -> str:
        values = np.array2string(self.values, precision=4, threshold=20)
        return (
            f"Estimate(values={values}, from {self.steps:,} steps and {self.episodes:,} episodes "
            f"in {np.count_nonzero(self.visits):,} states)"
        )


class Run:
    """One budget of a policy's steps, to be fed to an update rule.

    Attributes:
        steps: How many steps came before the block being learned from.
    """

    def __init__(
        self,
        policy: Any,
        problem: ProblemLike,
        steps: int | None,
        episodes: int | None,
        discount: float | None,
        seed: Seed,
        behavior: Any = None,
    ) -> None:
        if (steps is None) == (episodes is None):
            raise ValueError("give one budget: steps= or episodes=")
        self._in_steps = steps is not None
        self._unit = "step" if self._in_steps else "episode"
        self._budget = check_count(f"{self._unit}s", episodes if steps is None else steps)
        if discount is None:
            discount = problem.discount if isinstance(problem, MDP) else 0.99
        self.discount = check_fraction("discount", discount)
        self.model = problem if isinstance(problem, MDP) else None
        self._policy = policy if self.model is None else as_policy(policy, self.model)
        self._source = experience(self._policy, problem, behavior, seed)
        self.n_states = int(np.prod(self._source.shape, dtype=object))
        require_memory(64 * self.n_states, f"A table of {self.n_states:,} states")
        self.steps = self._episodes = 0

    def table(self, initial: float) -> Array:
        """A first guess: `initial` in each state, but 0 in terminal ones and for "ended"."""
        values = np.append(np.full(self.n_states, initial), 0.0)
        if self.model is not None:
            values[:-1][self.model.terminal] = 0
        return values

    def scheduled(self, schedule: Schedule, block: Steps) -> Array:
        """`schedule` at each step of `block`. Its clock is the budget's: steps, or episodes."""
        if self._in_steps:
            return schedule.at(self.steps + np.arange(len(block.last)), self._budget)
        return schedule.at(self._episodes + block.last.cumsum() - block.last, self._budget)

    def learn(
        self,
        update: Callable[[Steps], None],
        read: Callable[[], Array],
        *,
        record: bool,
        whole_episodes: bool = False,
        weights: Callable[[], Array] | None = None,
    ) -> SampledEstimate:
        """Pass the budget's steps to `update`; `read` gives the values so far.

        A record is made at the start and after each episode, or each thousandth of the budget if
        that is more. A rule that needs `whole_episodes` is recorded only between them.
        """
        stride = -(-self._budget // _RECORDS) if record else self._budget
        reading = self._reader(read) if record else None
        history = [reading()] if reading else []
        room, visits = Steps.empty(_LONGEST_BLOCK), np.zeros(self.n_states, np.int64)
        with Progress("predict", total=self._budget, unit=self._unit) as bar:
            while (before := self._spent()) < self._budget:
                due = min(before - before % stride + stride, self._budget)
                block = self._draw(room, due - before, whole_episodes)
                update(block)
                count_visits(visits, block.states)
                self.steps += len(block.last)
                self._episodes += int(np.count_nonzero(block.last))
                bar.update(self._spent() - before)
                if reading and self._spent() >= due:
                    history.append(reading())
        return SampledEstimate(
            values=self._laid_out(read()),
            history=tuple(history),
            visits=frozen(visits.reshape(self._source.shape)),
            steps=self.steps,
            episodes=self._episodes,
            weights=None if weights is None else frozen(weights()),
        )

    def _spent(self) -> int:
        return self.steps if self._in_steps else self._episodes

    def _draw(self, room: Steps, until_due: int, whole_episodes: bool) -> Steps:
        most = _LONGEST_BLOCK if whole_episodes else _BLOCK
        episodes, enough = until_due, _BLOCK
        if self._in_steps:
            most = min(most, self._budget - self.steps if whole_episodes else until_due)
            episodes, enough = _UNLIMITED, min(until_due, _BLOCK)
        count = self._source.fill(Steps(*(array[:most] for array in room)), episodes, enough)
        return Steps(*(array[:count] for array in room))

    def _laid_out(self, values: Array) -> Array:
        return frozen(values[: self.n_states].reshape(self._source.shape).copy())

    def _reader(self, read: Callable[[], Array]) -> Callable[[], Reading]:
        n_records = min(self._budget, _RECORDS) + 1
        require_memory(8 * n_records * self.n_states, "The record", "Leave record=False.")
        exact, reached = np.full(1, np.nan), np.zeros(1, np.int64)
        if self.model is not None and self._policy.has_probabilities:
            score = evaluate(self._policy, self.model, discount=self.discount)
            # Far states have a discounted occupancy of 0, so reach is judged at discount 1.
            reached = np.flatnonzero(evaluate(self._policy, self.model, discount=1).occupancy)
            exact = score.values[reached]

        def reading() -> Reading:
            values = self._laid_out(read())
            error = np.sqrt(np.mean((values.ravel()[reached] - exact) ** 2))
            return Reading(values, self.steps, self._episodes, float(error))

        return reading
