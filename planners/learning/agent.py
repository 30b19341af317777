"""The base class of the agents that run an `interaction` loop, and act greedily on Q values."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.policies.policy import Context
from mdp.training.agent import UNLIMITED, Agent
from planners.learning.runner import Runner


class GreedyAgent(Agent):
    """A subclass sets `_runner` and `_model`, and defines `q_values` and a cached `snapshot`."""

    _runner: Runner
    _model: MDP | None  # None unless the agent's observations are the states of a model.

    def q_values(self, observations: Any = None) -> Array:
        raise NotImplementedError

    def values(self, observations: Any = None) -> Array:
        """The best Q value of each observation, or of every state; 0 where there is no action."""
        best = self.q_values(observations).max(axis=-1)
        return np.where(best == -np.inf, 0.0, best)

    def probabilities(self, observations: Any, context: Context) -> Array:
        return self.snapshot().probabilities(observations, context)

    def act(self, observations: Any, context: Context) -> Array:
        return self.snapshot().act(observations, context)

    @property
    def model_labels(self) -> ModelLabels | None:
        return super().model_labels if self._model is None else ModelLabels.of(self._model)

    def _train_episodes(self, episodes: int, steps: int) -> None:
        self._runner.last_episode = len(self.log) + episodes
        try:
            self._train(steps)
        finally:
            self._runner.last_episode = UNLIMITED
