"""What tabular and linear learners and RTDP have besides their loops: settings, and an actor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction
from mdp._utils.seeding import Seed
from mdp.envs.problem import ProblemLike
from mdp.envs.stepper import training_limit
from mdp.models.matching import ModelLabels
from mdp.policies.policy import Context
from mdp.training.agent import UNLIMITED, Agent
from mdp.training.hyperparameters import Setting, setting, settings
from mdp.training.schedules import EpisodeTotal, Schedule
from planners.tabular.parts.acting import Actor, Position
from planners.tabular.parts.envs import NumberedEnv
from planners.tabular.parts.table import AVERAGE, BY_VISITS

# Schedules are read for this many steps at a time, which hides the cost of calling a loop.
_BLOCK = 32768
_LONGEST_HORIZON = 100


@settings
class TableAgent(Agent):
    """An agent that learns a table, and answers with its `snapshot`."""

    problem: ProblemLike = setting(fixed=True, kw_only=False)
    seed: Seed = setting(None, fixed=True)
    discount: float = setting(None, check_fraction)

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        self._position = Position.between_episodes()
        self._last_episode = UNLIMITED
        self._visits: Array = np.zeros((0, 0), np.int64)
        self._trail: list[Array] = []
        self._keeps_steps = False

    def __setattr__(self, name: str, value: Any) -> None:
        before: Any = vars(self).get(name)
        super().__setattr__(name, value)
        is_setting = isinstance(getattr(type(self), name, None), Setting)
        if is_setting and "_built" in vars(self) and not np.array_equal(vars(self)[name], before):
            try:
                self._revise(name)
            except (TypeError, ValueError):
                vars(self)[name] = before
                raise

    def probabilities(self, observations: Any, context: Context) -> Array:
        return self.snapshot().probabilities(observations, context)

    @property
    def model_labels(self) -> ModelLabels | None:
        numbered = isinstance(getattr(self, "_source", None), NumberedEnv)
        model = self._resolved.model
        return super().model_labels if numbered or model is None else ModelLabels.of(model)

    def _revise(self, name: str) -> None:
        """Bring what has been learned in line with a setting that was changed."""

    def _has_schedules(self) -> bool:
        schedules = (each for each in vars(self).values() if isinstance(each, Schedule))
        return any(each != Schedule.constant(each.values[0]) for each in schedules)

    def _train_episodes(self, episodes: int, steps: int) -> None:
        self._last_episode = len(self.log) + episodes
        try:
            self._train(steps)
        finally:
            self._last_episode = UNLIMITED

    def _actors(self, source: Any, steps: int, limit: int | None = None) -> Iterator[Actor]:
        """An actor for each block of the steps. What it does is counted in `steps` and `log`."""
        end, model = self.steps + steps, self._resolved.model
        if limit is None:  # A stepper cuts its own episodes.
            limit = min(training_limit(model), UNLIMITED) if model else UNLIMITED
        if not self._visits.size:
            self._visits = np.zeros((source.n_states + 1, source.n_actions), np.int64)
        while self.steps < end and len(self.log) < self._last_episode:
            size = min(end - self.steps, _BLOCK)
            episodes = min(size, self._last_episode - len(self.log))
            trail, log = np.empty((size * self._keeps_steps, 3)), np.empty((episodes, 4))
            records = self._visits, trail, log, (tally := np.zeros(2, int))
            try:
                yield Actor(source, size, episodes, limit, *self._position, *records)
            finally:  # An env may fail part of the way through.
                taken, logged = tally.tolist()
                log[:logged, 0] += self.steps
                self.log.extend(log[:logged])
                self.steps += taken
                if self._keeps_steps:
                    self._trail.append(trail[:taken].copy())

    def _step_rule(self, name: Any, clock: Array) -> Array:
        """What stands in a kernel, at these times, for a step size that goes by a pair's count."""
        if name != "horizon":
            return np.full(len(clock), BY_VISITS if name is None else AVERAGE)
        # An update closes only 1 / horizon of a value's error, so its size must fall slowly. Near
        # the end of a run it is the noise that costs, and a plain average has the least.
        horizon = 1 / max(1 - self.discount, 1 / _LONGEST_HORIZON)
        total = int(self.total or 0)
        left = np.where(clock < total, 1 - clock / max(total, 1), 1)
        return AVERAGE - 2 * horizon * left**2

    def _scheduled(
        self,
        actor: Actor,
        step_size: Any,
        exploring: Any,
        bonus: Schedule | None = None,
        **way: Any,
    ) -> Actor:
        """`actor`, with the schedules read for its block."""
        by_episode, total = isinstance(self.total, EpisodeTotal), int(self.total or 0)
        now, ahead = (len(self.log), actor.episodes) if by_episode else (self.steps, actor.steps)
        clock = np.arange(now - 1, now + ahead, dtype=float)
        clock[0] = max(clock[0], 0)
        if isinstance(step_size, Schedule):
            sizes = step_size.at(clock, total)
        else:
            sizes = self._step_rule(step_size, clock)
        if bonus is not None and not bonus._is_zero_from(clock[0], total):
            way["bonuses"] = bonus.at(clock, total)
        explorations = exploring.at(clock, total)
        return actor._replace(
            step_sizes=sizes, explorations=explorations, by_episode=by_episode, **way
        )
