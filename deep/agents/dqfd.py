"""Deep Q-learning from demonstrations (Hester et al. 2018)."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np
from torch import Tensor

from deep.agents.dqn import DQN
from deep.parts.buffers import Batch, Steps
from deep.parts.networks import Network
from deep.parts.teaching import (
    IN_CHECKPOINT,
    STEP_COLUMNS,
    ask,
    is_given,
    logged_steps,
    require_source,
)
from deep.rules import margin_losses, pick, squared_error
from deep.settings import by_kind, settings
from mdp.adapters import as_policy
from mdp.training.episodes import EpisodeLog
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class DQfD(DQN):
    """DQN that first trains on demonstrations, which then stay in its prioritised replay.

    Its loss adds the one-step and n-step TD errors, a margin loss that keeps a demonstrated action
    ahead of the others, and L2. The demonstrations do not count towards `steps`.
    """

    #: Any policy, to be watched for `demonstration_episodes` episodes.
    teacher: Any = None
    #: Logged steps, with the columns state, action, reward, next_state and terminated.
    demonstrations: Any = None
    demonstration_episodes: int = 50
    #: Updates on the demonstrations alone, before the first step.
    pretraining_updates: int = 500
    #: How far a demonstrated action must lead, in units of a typical reward.
    margin: float = 0.8
    margin_weight: float = 1.0
    #: The weight of the sum of squared weights.
    weight_decay: float = 1e-5
    n_step: int = by_kind(10, index=3)
    warmup_steps: int = 0
    epsilon: ScheduleLike = Schedule.linear(0.2, 0.05, over=0.5)
    update_every: int | str = 4

    prioritized: bool = field(default=True, init=False)

    def _build(self) -> Network:
        require_source(self)
        network = super()._build()
        if is_given(self.demonstrations):
            self._keep(logged_steps(self.demonstrations, self.collector, STEP_COLUMNS))
        if self.teacher is not None:
            teacher, episodes = as_policy(self.teacher, self.problem), EpisodeLog()
            while len(episodes) < self.demonstration_episodes:
                self._keep(self.collector.step(ask(teacher, self.collector, self.rng), episodes, 0))
        return network

    def _keep(self, steps: Steps) -> None:
        if self.replay.size + len(steps.rewards) >= self.replay.capacity:
            raise ValueError(
                f"The demonstrations fill all of buffer_size={self.replay.capacity:,}: raise it."
            )
        self.replay.add(steps)
        self.replay.kept = self.replay.size

    def _train(self, steps: int) -> None:
        if self.steps == 0:
            self.observations.track(self.replay.stored().observations)
            for _ in range(self.pretraining_updates):
                self._update(self._tensors(self._sample()))
        super()._train(steps)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        q = self._q(self.network, batch.observations)
        values = pick(q, batch.actions)
        one_step = self._targets(self._tensors(self.replay.batch(batch.indices, 1, self.discount)))
        loss = squared_error(values, one_step, batch.weights)
        loss = loss + squared_error(values, self._targets(batch), batch.weights)

        tensor, masks = self.network.tensor, self.replay.fields.masks[batch.indices]
        shown = tensor((batch.indices < self.replay.kept)[:, None].astype(np.float32))
        margins = margin_losses(
            q, batch.actions, tensor(masks) if masks.size else None, self.margin
        )
        loss = loss + self.margin_weight * (batch.weights * shown * margins).mean()

        size = sum(parameter.square().sum() for parameter in self.network.parameters)
        return loss + self.weight_decay * size, one_step - values.detach()

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"teacher": None, "demonstrations": IN_CHECKPOINT}
