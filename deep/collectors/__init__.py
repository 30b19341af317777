"""Collectors, which step a problem and give its transitions in a network's terms."""

import numpy as np

from deep.collectors.base import Collector
from deep.collectors.compiled import EquationCollector, ModelCollector
from deep.collectors.envs import EnvCollector
from deep.collectors.teams import TeamCollector
from deep.parts.streams import Streams
from mdp.continuous.conversion import compilable_dynamics
from mdp.envs.problem import Problem


def open_collector(
    problem: Problem, count: int, workers: int, rng: np.random.Generator, streams: Streams | None
) -> Collector:
    """A collector of `count` copies of any problem. With `streams`, kernels step it if they can."""
    if problem.is_team:
        return TeamCollector(problem, count, workers, rng)
    if streams is not None and workers == 1:
        if problem.model is not None and problem.model.observations is None:
            return ModelCollector(problem, count, streams)
        dynamics = compilable_dynamics(problem) if problem.model is None else None
        # The user may read or change an env that they hold, so that one is stepped itself.
        if dynamics is not None and problem.factory() is problem.given:
            return EquationCollector(problem, dynamics, count, streams)
    return EnvCollector(problem, count, workers, rng)
