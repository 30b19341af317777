"""What both model-based agents have: a model that is refitted to their real steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from deep.model_based.mlp import MLPDynamics
from deep.parts.buffers import Buffer
from deep.parts.collector import Collector
from deep.settings import settings
from mdp.continuous.experience import Experience
from mdp.continuous.learned import EndFunction, RewardFunction

FUNCTIONS = ("reward", "terminated")


@settings
class ModelLearner:
    """The settings of an agent's model. `dynamics` is the latest fit, and None before the first."""

    #: Networks in the model's ensemble.
    members: int = 1
    #: The sizes of their hidden layers.
    model_hidden: tuple[int, ...] = (64, 64)
    #: Real steps between fits.
    fit_every: int = 200
    #: Updates of each network in a fit, which starts from the weights of the last.
    model_updates: int = 1000
    #: `reward(states, actions, next_states)`, batched, in place of the learned reward.
    reward: RewardFunction | None = None
    #: `terminated(next_states)`, batched, in place of the learned end of an episode.
    terminated: EndFunction | None = None

    def _start_model(self, collector: Collector) -> None:
        space = collector.observations.space
        if not isinstance(space, spaces.Box) or collector.observations.kind != "vector":
            raise ValueError(
                f"{type(self).__name__} needs a Box of numbers as its observation, not {space}. "
                "For a table, use dyna_q."
            )
        if collector.masked:
            raise ValueError(f"{type(self).__name__} cannot predict an env's action_mask.")
        for name in FUNCTIONS:
            if (function := getattr(self, name)) is not None and not callable(function):
                raise ValueError(f"{name} must be a function or None, not {function!r}")
        self.dynamics: MLPDynamics | None = None

    def _refit(self, buffer: Buffer, collector: Collector, rng: np.random.Generator) -> float:
        """Fit the model to the steps in `buffer`, and return its held-out error over one step."""
        steps, space = buffer.stored(), collector.observations.space
        assert isinstance(space, spaces.Box)
        experience = Experience(
            steps.observations,
            collector.actions.decode(steps.actions),
            steps.rewards,
            steps.next_observations,
            steps.terminated,
            action_space=collector.actions.space,  # type: ignore[arg-type]
            observation_space=space,
            time_limit=collector.time_limit,
        )
        self.dynamics = MLPDynamics.fit(
            experience,
            members=self.members,
            hidden=self.model_hidden,
            updates=self.model_updates,
            reward=self.reward,
            terminated=self.terminated,
            initial=self.dynamics,
            seed=rng,
        )
        return float(self.dynamics.held_out_errors[0])

    def _restore_model(self, state: dict[str, Any]) -> None:
        tree = state["dynamics"]
        self.dynamics = tree and MLPDynamics._from_tree(tree, self.reward, self.terminated)
