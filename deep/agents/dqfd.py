"""Deep Q-learning from demonstrations (Hester et al. 2018)."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deep.agents.dqn import DQN
from deep.checks import check_count_or_zero, check_weight
from deep.parts.buffers import Transitions
from deep.parts.networks import Network
from deep.parts.replay import Batch
from deep.rules import masked, pick, squared_error
from deep.teaching import STEP_COLUMNS, Imitator, ask, logged_steps
from mdp._utils.checks import check_count
from mdp.policies.conversion import as_policy
from mdp.training.history import EpisodeLog
from mdp.training.hyperparameters import by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class DQfD(DQN, Imitator):
    """DQN that first trains on demonstrations, which then stay in its prioritised replay.

    Its loss adds the one-step and n-step TD errors, a margin loss that keeps a demonstrated action
    ahead of the others, and L2. The demonstrations do not count towards `steps`.
    """

    #: Any policy, to be watched for `demonstration_episodes` episodes.
    teacher: Any = setting(None, fixed=True, stored=False)
    #: Logged steps, with the columns state, action, reward, next_state and terminated.
    demonstrations: Any = setting(None, fixed=True, stored=False)
    demonstration_episodes: int = setting(50, check_count, fixed=True)
    #: Updates on the demonstrations alone, before the first step.
    pretraining_updates: int = setting(500, check_count_or_zero)
    #: How far a demonstrated action must lead, in units of a typical reward.
    margin: float = setting(0.8, check_weight)
    margin_weight: float = setting(1.0, check_weight)
    #: The weight of the sum of squared weights.
    weight_decay: float = setting(1e-5, check_weight)
    n_step: int = by_kind(10, index=3)
    warmup_steps: int = 0
    epsilon: ScheduleLike = Schedule.linear(0.2, 0.05, over=0.5)
    update_every: int | str = 4
    restarts: bool = False

    prioritized: bool = field(default=True, init=False)
    cut_returns: bool = field(default=False, init=False)

    def _build(self) -> Network:
        network = super()._build()
        if self._has_log():
            self._keep(logged_steps(self.demonstrations, self.collector, STEP_COLUMNS))
        if self.teacher is not None:
            teacher, episodes = as_policy(self.teacher, self._resolved), EpisodeLog()
            while len(episodes) < self.demonstration_episodes:
                self._keep(self.collector.step(ask(teacher, self.collector, self.rng), episodes, 0))
        return network

    def _keep(self, steps: Transitions) -> None:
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
                batch = self.replay.sample(self.batch_size, self.rng, self.n_step, self.discount)
                self._update(batch)
        for _ in range(steps):
            step = self.collector.step(self._explore(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            self.novelty.learn(step, self._bonus() > 0)
            for _ in range(self._updates_due(step)):
                batch = self.replay.sample(self.batch_size, self.rng, self.n_step, self.discount)
                self._update(batch)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        q = self._q(self.network, batch.observations)
        values = pick(q, batch.actions)
        single = self.replay.batch(batch.indices, 1, self.discount)
        one_step = self._targets(self.replay.tensors(single))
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


def margin_losses(q: Tensor, actions: Tensor, masks: Tensor | None, margin: float) -> Tensor:
    """max over a of [Q(a) + margin if a is not the teacher's] - Q(teacher's), as a column."""
    penalties = torch.full_like(q, margin).scatter_(1, actions[:, None], 0.0)
    return masked(q + penalties, masks).amax(dim=1, keepdim=True) - pick(q, actions)
