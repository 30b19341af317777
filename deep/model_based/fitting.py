"""What both model-based agents hold: a model that is refitted to their real steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from deep.checks import check_function, check_sizes
from deep.collectors.base import Collector
from deep.model_based.mlp import MLPDynamics
from deep.parts.buffers import Transitions
from deep.parts.state import held_by
from mdp._utils.checks import check_count
from mdp.continuous.experience import Experience
from mdp.continuous.learned import RewardFunction, TerminationFunction
from mdp.training.hyperparameters import setting, settings


@settings
class ModelSettings:
    """The settings of an agent's model. `dynamics` is the latest fit, and None before the first."""

    #: Networks in the model's ensemble.
    members: int = setting(1, check_count, fixed=True)
    #: The sizes of their hidden layers.
    model_hidden: tuple[int, ...] = setting((64, 64), check_sizes, fixed=True)
    #: Real steps between fits.
    fit_every: int = setting(200, check_count)
    #: Updates of each network in a fit, which starts from the weights of the last.
    model_updates: int = setting(1000, check_count)
    #: `reward(states, actions, next_states)`, batched, in place of the learned reward.
    reward: RewardFunction | None = setting(None, check_function, stored=False)
    #: `terminated(next_states)`, batched, in place of the learned end of an episode.
    terminated: TerminationFunction | None = setting(None, check_function, stored=False)

    dynamics = held_by("fitter", "dynamics")


class Fitter:
    """Fits a model to the steps of a collector, each time from the weights of the last fit."""

    def __init__(self, collector: Collector, agent: str) -> None:
        self.collector, self.agent, space = collector, agent, collector.observations.space
        if not isinstance(space, spaces.Box) or collector.observations.kind != "vector":
            raise ValueError(
                f"{agent} needs a Box of numbers as its observation, not {space}. "
                "For a table, use dyna_q."
            )
        self.space, self.actions = space, collector.actions.numbered()
        self.dynamics: MLPDynamics | None = None
        self._refuse_masks()

    def refit(self, steps: Transitions, given: ModelSettings, rng: np.random.Generator) -> float:
        """Fit the model to `steps`, and return its held-out error over one step."""
        self._refuse_masks()
        experience = Experience(
            steps.observations,
            self.actions.decode(steps.actions),
            steps.rewards,
            steps.next_observations,
            steps.terminated,
            action_space=self.actions.space,  # type: ignore[arg-type]
            observation_space=self.space,
            time_limit=self.collector.time_limit,
        )
        self.dynamics = MLPDynamics.fit(
            experience,
            members=given.members,
            hidden=given.model_hidden,
            updates=given.model_updates,
            reward=given.reward,
            terminated=given.terminated,
            initial=self.dynamics,
            seed=rng,
        )
        return float(self.dynamics.held_out_errors[0])

    def restore(self, tree: dict[str, Any] | None, given: ModelSettings) -> None:
        """Restore a saved model, if there is one."""
        if tree is not None:
            self.dynamics = MLPDynamics._from_tree(tree, given.reward, given.terminated)

    def _refuse_masks(self) -> None:
        if self.collector.masks is not None:
            raise ValueError(f"{self.agent} cannot predict an env's action_mask.")
