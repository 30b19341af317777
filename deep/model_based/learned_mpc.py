"""Model predictive control in a learned model (Nagabandi et al. 2018; Chua et al. 2018)."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar

import numpy as np

from deep.checks import check_count_or_zero
from deep.collectors import open_collector
from deep.model_based.fitting import Fitter, ModelSettings
from deep.model_based.mlp import MLPDynamics
from deep.parts.buffers import Buffer
from deep.parts.spaces import Actions
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_flag, check_fraction
from mdp._utils.seeding import Seed
from mdp._utils.spaces import batch_size, build_space, describe_space
from mdp.continuous.dynamics import check_action_space, check_searchable, draw_actions
from mdp.continuous.learned import RewardFunction, TerminationFunction
from mdp.continuous.shooting import MIN_SAMPLES, Shooting
from mdp.envs.problem import ProblemLike
from mdp.io.files import FilePath
from mdp.io.kinds import MODEL_PLANNER
from mdp.policies.policy import Context, Policy
from mdp.training.agent import Agent
from mdp.training.checkpoints import write_tree
from mdp.training.hyperparameters import setting, settings

_SEARCH = ("horizon", "samples", "iterations", "hold", "discount")


@settings
class LearnedMPC(ModelSettings, Agent):
    """Collect steps, fit a model to them, act by planning in that model, and repeat.

    It plans as `planners.mpc` does, with the cross-entropy method. Only real steps are counted.
    Until the first fit, its policy repeats one action.
    """

    problem: ProblemLike = setting(kw_only=False, fixed=True)
    seed: Seed = setting(None, fixed=True)
    discount: float = setting(None, check_fraction)  # None: the problem's own.
    #: It has no additions to switch off, so this changes nothing.
    plain: bool = setting(False, check_flag, fixed=True)
    #: Steps of random actions before the first fit.
    warmup_steps: int = setting(200, check_count_or_zero)
    #: Steps in a plan, beyond which no reward is seen. By default 20, or 30 for discrete actions.
    horizon: int | None = setting(None, check_count)
    #: Plans tried in each round of the search. By default 64, or 192 for discrete actions.
    samples: int | None = setting(None, partial(check_count, least=MIN_SAMPLES))
    #: Rounds of the search; 1 is random shooting.
    iterations: int = setting(3, check_count)
    #: Steps for which a plan keeps each action. By default 4, or 1 for discrete actions.
    hold: int | None = setting(None, check_count)

    _plain: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        self.collector = open_collector(self._resolved, 1, 1, self.rng, None)
        self.fitter = Fitter(self.collector, type(self).__name__)
        self.space = check_searchable(check_action_space(self.fitter.actions.space, "this env"))
        self.buffer = Buffer(None, self.collector.columns(), "the size of an observation")

    def _train(self, steps: int) -> None:
        collector = self.collector
        for _ in range(steps):
            if self.dynamics is None:
                actions = draw_actions(self.space, len(collector.rows), self.rng)
            else:
                # New random plans at every step vary the actions enough to learn what they do.
                planner = Shooting(self.dynamics, seed=self.rng, **self._search())
                actions = planner.search(collector.rows.astype(np.float64), self.rng)[:, 0]
            step = collector.step(self.fitter.actions.encode(actions), self.log, self.steps)
            self.buffer.add(step)
            self.steps += 1
            since = self.steps - max(self.warmup_steps, 1)
            if since >= 0 and since % self.fit_every == 0:
                error = self.fitter.refit(self.buffer.stored(), self, self.rng)
                self.diagnostics["model_error"] = error

    def _training_context(self) -> AbstractContextManager[None]:
        return self.collector.in_use(self.buffer)

    def act(self, observations: Any, context: Context) -> Array:
        return self.snapshot().act(observations, context)

    def snapshot(self) -> ModelPlanner:
        """The planner in the latest model, which later fits leave as it is."""
        return ModelPlanner(self.dynamics, self.collector.actions.space, self._search())

    def _search(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SEARCH}

    def _state(self) -> dict[str, Any]:
        return {"policy": self.snapshot().description(), "buffer": self.buffer.state()}

    def _restore(self, state: dict[str, Any]) -> None:
        self.buffer.restore(state["buffer"])
        self.fitter.restore(state["policy"]["dynamics"], self)


class ModelPlanner(Policy):
    """What `LearnedMPC.snapshot` gives: a frozen model and the settings of its search."""

    def __init__(self, dynamics: MLPDynamics | None, space: Any, search: dict[str, Any]) -> None:
        self.dynamics, self.space, self.search = dynamics, space, search
        self._actions = Actions(space)
        self._planner = None if dynamics is None else Shooting(dynamics, seed=0, **search)

    def act(self, observations: Any, context: Context) -> Array:
        if self._planner is None:
            space: Any = self._actions.numbered().space
            actions = draw_actions(space, 1, np.random.default_rng(0))
            actions = actions.repeat(batch_size(observations), axis=0)
        else:
            actions = self._planner.act(observations, context)
        return self._actions.decode(actions) if self._actions.numbering else actions

    def save(self, path: FilePath) -> None:
        """Write the policy to `path`, from which `deep.load` reads it."""
        write_tree(path, MODEL_PLANNER, self.description())

    def description(self) -> dict[str, Any]:
        """The policy as plain data."""
        tree = self.dynamics and self.dynamics._to_tree()
        return {"dynamics": tree, "space": describe_space(self.space), "search": self.search}

    @classmethod
    def rebuild(
        cls,
        saved: dict[str, Any],
        *,
        reward: RewardFunction | None = None,
        terminated: TerminationFunction | None = None,
    ) -> ModelPlanner:
        """The policy that `description` described."""
        tree = saved["dynamics"]
        dynamics = tree and MLPDynamics._from_tree(tree, reward, terminated)
        return cls(dynamics, build_space(saved["space"]), saved["search"])

    def __repr__(self) -> str:
        return "MPC(no model yet)" if self._planner is None else repr(self._planner)
