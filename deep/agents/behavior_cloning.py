"""Behaviour cloning: supervised learning of a teacher's actions."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np
from torch import Tensor

from deep.agent import DeepAgent
from deep.parts.buffers import Replay, default_capacity
from deep.parts.distributions import Categorical
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, descend
from deep.parts.teaching import IN_CHECKPOINT, ask, is_given, logged_steps, require_source
from deep.rules import squared_error
from deep.settings import by_kind, settings
from mdp.adapters import as_policy
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class BehaviorCloning(DeepAgent):
    """Fits a teacher's actions, by cross-entropy if they are discrete and least squares if not.

    Each step labels one more observation with the teacher's action. With only logged steps the
    environment is never stepped, and `steps` just sets the number of updates. Rewards are not used.
    """

    #: Any policy. It is not saved, so pass it again to `load` to go on learning from it.
    teacher: Any = None
    #: Logged steps, with the columns state and action.
    demonstrations: Any = None
    #: The chance that a random action is taken in place of the teacher's, which is still the
    #: label. The network then also sees how the teacher recovers from a mistake.
    epsilon: ScheduleLike = 0.2
    step_size: ScheduleLike = by_kind(Schedule.linear(5e-3, 0), index=Schedule.linear(1e-2, 0))
    batch_size: int = by_kind(128, image=32)
    #: Labelled observations that are kept. By default a million, or as many as fit in 1 GiB.
    buffer_size: int | None = None
    #: Steps between updates.
    update_every: int = by_kind(2, index=8)

    scale_rewards: bool = field(default=False, init=False)
    saved = (*DeepAgent.saved, "network", "optimizer", "taught")

    def _build_buffer(self, columns: list[np.dtype[Any]]) -> Replay:
        self.buffer_size = self.buffer_size or default_capacity(columns)
        self.replay = Replay(self.buffer_size, columns)
        return self.replay

    def _build(self) -> Network:
        require_source(self)
        self.taught = self.teacher is not None
        if self.taught:
            self.teacher = as_policy(self.teacher, self.problem)
        if is_given(self.demonstrations):
            steps = logged_steps(self.demonstrations, self.collector, ("state", "action"))
            if len(steps.actions) > self.replay.capacity:
                raise ValueError(
                    f"The {len(steps.actions):,} demonstrations do not fit in "
                    f"buffer_size={self.replay.capacity:,}: raise it."
                )
            self.replay.add(steps)
            self.observations.track(self.replay.stored().observations)
        self.network = self._network(self.actions.size, output_gain=0.1)
        self.optimizer = Adam(self.network, self.max_gradient_norm)
        return self.network

    def _train(self, steps: int) -> None:
        if self.teacher is None and self.taught:
            raise ValueError("A file holds no teacher: to go on learning, pass teacher= to load.")
        for _ in range(steps):
            if self.teacher is not None:
                self._watch()
            self.steps += 1
            if self.steps % self.update_every == 0:
                batch = self.replay.sample(self.batch_size, self.rng, 1, self.discount)
                loss = self._loss(batch.observations, batch.actions)
                self.diagnostics["loss"] = descend(
                    loss, (self.optimizer, self._now(self.step_size))
                )

    def _watch(self) -> None:
        label = ask(self.teacher, self.collector, self.rng)
        slip = self.rng.random() < self._now(self.epsilon)
        steps = self.collector.step(self._random_actions() if slip else label, self.log, self.steps)
        self.replay.add(steps._replace(actions=label))
        self._track_latest(self.steps + 1)

    def _loss(self, rows: Array, labels: Array) -> Tensor:
        outputs, targets = self.network(self.network.inputs(rows)), self.network.tensor(labels)
        if self.actions.discrete:
            return -Categorical(outputs, None).log_probability(targets).mean()
        return squared_error(outputs, targets)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"teacher": None, "demonstrations": IN_CHECKPOINT}
