"""What the tabular learners and RTDP have besides their loops: settings, and an actor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mdp.agent import Agent
from mdp.checks import check_fraction
from mdp.naming import Names
from mdp.outcomes import Array
from mdp.policy import Context
from mdp.problems import ProblemLike
from mdp.sampling import Sampler
from mdp.seeding import Seed
from mdp.settings import Setting, setting, settings
from mdp.stepper import training_limit
from planners.td.parts.acting import Actor, Position
from planners.td.parts.envs import NumberedEnv

# Schedules are read for this many steps at a time, which hides the cost of calling a loop.
_BLOCK = 32768
_NEVER = 2**62


@settings
class TableAgent(Agent):
    """An agent that learns a table, and answers with its `snapshot`."""

    problem: ProblemLike = setting(fixed=True, kw_only=False)
    seed: Seed = setting(None, fixed=True)
    discount: float = setting(None, check_fraction)

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        self._position = Position.between_episodes()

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
    def _learned_on(self) -> Names | None:
        numbered = isinstance(getattr(self, "_source", None), NumberedEnv)
        model = self._resolved.model
        return super()._learned_on if numbered or model is None else Names.of(model)

    def _revise(self, name: str) -> None:
        """Bring what has been learned in line with a setting that was changed."""

    def _actors(self, source: Sampler | NumberedEnv, steps: int) -> Iterator[Actor]:
        """An actor for each block of the steps. What it does is counted in `steps` and `log`."""
        end, model = self.steps + steps, self._resolved.model
        limit = min(training_limit(model), _NEVER) if model else _NEVER  # A stepper cuts its own.
        while (size := min(end - self.steps, _BLOCK)) > 0:
            log, tally = np.empty((size, 4)), np.zeros(2, int)
            try:
                yield Actor(source, size, limit, *self._position, log, tally)
            finally:  # An env may fail part of the way through.
                taken, logged = tally.tolist()
                log[:logged, 0] += self.steps
                self.log.extend(log[:logged])
                self.steps += taken
