"""One run of a prediction method: its budget, its default step sizes, and its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count, check_fraction, check_number, require_memory
from mdp._utils.progress import Progress
from mdp._utils.seeding import Seed
from mdp.envs.problem import Problem, ProblemLike
from mdp.evaluation import evaluate
from mdp.evaluation.rollouts import BLOCK_STEPS, StepBlock, block_kernel, step_source
from mdp.policies.conversion import as_policy
from planners.learning.count_functions import FunctionTable, is_function
from planners.prediction.given_episodes import GivenEpisodes, are_given
from planners.results import Estimate

_MAX_BLOCK_STEPS = 2**20  # A longer episode is split, and bootstraps there.
_MAX_RECORDS = 1000
_UNLIMITED = 2**62


@dataclass(frozen=True, eq=False)
class EstimateRecord:
    """An estimate part of the way through a run.

    Attributes:
        error: The root mean square error against the exact values, over the non-terminal states
            that the policy can reach. It is NaN where there are no exact values, as on an env.
        weights: Linear TD's, or None.
    """

    values: Array
    steps: int
    episodes: int
    error: float
    weights: Array | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampledEstimate(Estimate):
    """Values learned from samples. A table keeps its initial value where `visits` is 0.

    Attributes:
        visits: How many steps were taken from each state.
        weights: A linear method's weights, so that `values` is `features @ weights`; or None.
    """

    visits: Array
    steps: int
    episodes: int
    weights: Array | None = None

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values, "visits": self.visits}

    def __repr__(self) -> str:
        values = np.array2string(self.values, precision=4, threshold=20)
        return (
            f"Estimate(values={values}, from {self.steps:,} steps and {self.episodes:,} episodes "
            f"in {np.count_nonzero(self.visits):,} states)"
        )


class PredictionRun:
    """Samples a policy's steps for an update rule until a budget is spent, or replays given ones.

    Values have one more entry than there are states. It is the absorbing state that follows
    termination, and stays 0. A truncated episode bootstraps from the state that it reached.

    Attributes:
        steps: How many steps came before the block being learned from.
        given: The user's episodes, or None if steps are sampled.
    """

    def __init__(
        self,
        policy: Any,
        problem: ProblemLike | None,
        steps: int | None,
        episodes: int | Iterable[Any] | None,
        seed: Seed,
        record: bool,
        step_size: Any = None,
        discount: float | None = None,
        behavior: Any = None,
    ) -> None:
        if (steps is None) == (episodes is None):
            raise ValueError(
                "give one budget: steps= or episodes=. Your own episodes go in episodes="
            )
        self._in_steps = steps is not None
        self._unit = "step" if self._in_steps else "episode"
        resolved = None if problem is None else Problem.of(problem)
        self.model = resolved.model if resolved else None
        self._labels = self.model.state_labels if self.model else None
        self._policy = policy
        if resolved and self.model and policy is not None:
            self._policy = as_policy(policy, resolved)
        self.given: GivenEpisodes | None = None
        self._source: Any
        if isinstance(episodes, Iterable) and are_given(episodes):
            if behavior is not None or (self.model is None and not (problem is policy is None)):
                raise ValueError(
                    "given episodes take no behavior and no env, and a policy only with an MDP"
                )
            self._source = self.given = GivenEpisodes(episodes, self.model)
            self._budget, self._labels = self.given.count, self.given.labels
        elif resolved is None:
            raise ValueError("give a policy and a problem to sample from, or a list as episodes=")
        else:
            self._budget = check_count(f"{self._unit}s", episodes if steps is None else steps)
            self._source = step_source(self._policy, resolved, behavior, seed)
        if discount is None:
            discount = self.model.discount if self.model else 1.0 if self.given else 0.99
        self.discount = check_fraction("discount", discount)
        self.n_states = int(np.prod(self._source.shape, dtype=object))
        require_memory(64 * self.n_states, f"A table of {self.n_states:,} states")
        self.steps = self._episodes = 0
        self._record, self._schedule = record, step_size
        self._function_table = FunctionTable("step_size", step_size, high=1)
        self._visits, self._horizon_totals = np.zeros(self.n_states, np.int64), np.zeros(2)
        self._history: list[EstimateRecord] = []

    def initial_values(self, initial: float) -> Array:
        """`initial` in each state, but 0 in terminal states and the absorbing one."""
        values = np.append(np.full(self.n_states, check_number("initial", initial)), 0.0)
        if self.model is not None:
            values[:-1][self.model.terminal] = 0
        return values

    def blocks(
        self,
        read: Callable[[], Array],
        *,
        whole_episodes: bool = False,
        weights: Array | None = None,
    ) -> Iterator[StepBlock]:
        """Yield blocks of steps until the budget is spent. `read` gives the values to record.

        A record is made at the start and after each episode, or each thousandth of the budget if
        that is more. A rule that needs `whole_episodes` is recorded only between them.
        """
        stride = -(-self._budget // _MAX_RECORDS) if self._record else self._budget
        make_record = self._recorder(read, weights) if self._record else None
        self._history = [make_record()] if make_record else []
        buffer = StepBlock.empty(_MAX_BLOCK_STEPS)
        with Progress("predict", total=self._budget, unit=self._unit) as bar:
            while (before := self._spent()) < self._budget:
                due = min(before - before % stride + stride, self._budget)
                block = self._sample_block(buffer, due - before, whole_episodes)
                self._visit_numbers = _count_visits(self._visits, block.states)
                yield block
                self.steps += len(block.last)
                self._episodes += int(np.count_nonzero(block.last))
                bar.update(self._spent() - before)
                if make_record and self._spent() >= due:
                    self._history.append(make_record())

    def step_sizes(self, block: StepBlock) -> Array:
        """The step size at each step. A schedule's clock is the budget's: steps, or episodes."""
        if self._schedule is None:
            terminated = block.successors == self.n_states
            return _default_step_sizes(
                self._visit_numbers, terminated, self._horizon_totals, self.discount
            )
        if is_function(self._schedule):
            return self.step_sizes_by_count()[self._visit_numbers.astype(int) - 1]
        if self._in_steps:
            return self._schedule.at(self.steps + np.arange(len(block.last)), self._budget)
        return self._schedule.at(self._episodes + block.last.cumsum() - block.last, self._budget)

    def step_sizes_by_count(self) -> Array:
        """The values of a `step_size` that is a function, up to the most visits in this block."""
        return self._function_table.up_to(int(self._visit_numbers.max()))

    def estimate(self, values: Array, weights: Array | None = None) -> SampledEstimate:
        """The result, once the budget is spent."""
        return SampledEstimate(
            values=self._reshaped(values),
            history=tuple(self._history),
            visits=frozen(self._visits.reshape(self._source.shape)),
            steps=self.steps,
            episodes=self._episodes,
            weights=None if weights is None else frozen(weights),
            _model=self.model and self.model.replace(discount=self.discount),
            _labels=self._labels,
        )

    def _spent(self) -> int:
        return self.steps if self._in_steps else self._episodes

    def _sample_block(self, buffer: StepBlock, until_due: int, whole_episodes: bool) -> StepBlock:
        most = _MAX_BLOCK_STEPS if whole_episodes else BLOCK_STEPS
        episodes, enough = until_due, BLOCK_STEPS
        if self._in_steps:
            most = min(most, self._budget - self.steps if whole_episodes else until_due)
            episodes, enough = _UNLIMITED, min(until_due, BLOCK_STEPS)
        count = self._source.fill(StepBlock(*(array[:most] for array in buffer)), episodes, enough)
        return StepBlock(*(array[:count] for array in buffer))

    def _reshaped(self, values: Array) -> Array:
        return frozen(values[: self.n_states].reshape(self._source.shape).copy())

    def _recorder(
        self, read: Callable[[], Array], weights: Array | None
    ) -> Callable[[], EstimateRecord]:
        n_records = min(self._budget, _MAX_RECORDS) + 1
        require_memory(8 * n_records * self.n_states, "The record", "Leave record=False.")
        exact, reached = np.full(1, np.nan), np.zeros(1, np.int64)
        if self.model is not None and self._policy is not None and self._policy.has_probabilities:
            score = evaluate(self._policy, self.model, discount=self.discount)
            # A distant state's discounted occupancy underflows to 0, so use discount 1 here.
            reached = np.flatnonzero(evaluate(self._policy, self.model, discount=1).occupancy)
            exact = score.values[reached]

        def make_record() -> EstimateRecord:
            values = self._reshaped(read())
            error = np.sqrt(np.mean((values.ravel()[reached] - exact) ** 2))
            now = None if weights is None else frozen(weights.copy())
            return EstimateRecord(values, self.steps, self._episodes, float(error), now)

        return make_record


@block_kernel
def _count_visits(visits: Array, states: Array) -> Array:
    """Add `states` to `visits`, and return for each step the n of its state's n-th visit."""
    visit_numbers = np.empty(len(states))
    for step, state in enumerate(states):
        visits[state] += 1
        visit_numbers[step] = visits[state]
    return visit_numbers


@block_kernel
def _default_step_sizes(
    visit_numbers: Array, terminated: Array, totals: Array, discount: float
) -> Array:
    """At a state's n-th visit, the larger of n^-0.75 and H / (H + n - 1).

    H is the effective horizon so far: the steps taken, over one plus the weight lost to discounting
    and termination. `totals` carries both sums. The second term removes the bias of the initial
    values in time, however long the horizon is.
    """
    sizes, losses, lost = np.empty(len(visit_numbers)), np.empty(len(visit_numbers)), totals[1]
    for step in range(len(visit_numbers)):
        losses[step] = lost = lost + (1.0 if terminated[step] else 1 - discount)
    before, totals[0], totals[1] = totals[0], totals[0] + len(visit_numbers), lost
    for step in range(len(visit_numbers)):  # A separate loop, so that it is vectorised.
        n, root, taken = visit_numbers[step], np.sqrt(visit_numbers[step]), before + step + 1
        forgetting = taken / (taken + (n - 1) * (losses[step] + 1))
        sizes[step] = max(1 / (root * np.sqrt(root)), forgetting)
    return sizes
