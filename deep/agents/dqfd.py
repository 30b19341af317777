"""Deep Q-learning from demonstrations (Hester et al. 2018)."""

from __future__ import annotations

from dataclasses import field
from typing import Any, ClassVar

import torch
from torch import Tensor

from deep.agent import DeepAgent
from deep.agents.dqn import DQN
from deep.checks import check_count_or_zero, check_weight
from deep.parts.buffers import Transitions
from deep.parts.networks import Network
from deep.parts.replay import Batch
from deep.rules import masked, pick
from deep.teaching import (
    IN_CHECKPOINT,
    STEP_COLUMNS,
    ask,
    has_log,
    logged_steps,
    warn_of_unused_log,
)
from mdp._utils.checks import check_count
from mdp.policies.conversion import as_policy
from mdp.training.history import EpisodeLog
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class DQfD(DQN):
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

    batches_seeds, steps_in_python = False, True
    # The paper's own network is double and dueling, with n-step returns.
    _plain: ClassVar[dict[str, Any]] = DeepAgent._plain | {
        "count_bonus": 0,
        "least_tried": False,
        "max_repeat": 1,
    }

    def _default(self, name: str, by_kind: ByKind) -> Any:
        if name == "n_step":  # Its returns are never cut, and still sum several rewards.
            return getattr(by_kind, self.observations.kind)
        return super()._default(name, by_kind)

    def _build(self) -> Network:
        network = super()._build()
        if has_log(self):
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
                self._update(self._sample())
        super()._train(steps)

    def _sample(self) -> Batch:
        """Steps with one-step returns, whose TD errors set the priorities."""
        return self.replay.sample(self.batch_size, self.streams, 1, self.discount)

    def compute_losses(self, batch: Batch, q: Tensor, targets: Tensor) -> Tensor:
        """Hook: each step's one-step and n-step TD losses, and a demonstration's margin loss."""
        replay, tensor = self.replay, self.network.tensor
        with torch.no_grad():
            longer = replay.tensors(replay.batch(batch.indices, self.n_step, self.discount))
            n_step_targets = self.compute_targets(longer)
        losses = super().compute_losses(batch, q, targets)
        losses = losses + super().compute_losses(batch, q, n_step_targets)

        masks = tensor(replay.fields.masks[batch.indices])
        margins = margin_losses(q, batch.actions, masks if masks.numel() else None, self.margin)
        return losses + self.margin_weight * tensor(batch.indices < replay.kept) * margins

    def _weighted(self, batch: Batch, losses: Tensor) -> Tensor:
        size = sum(parameter.square().sum() for parameter in self.network.parameters)
        return super()._weighted(batch, losses) + self.weight_decay * size

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"demonstrations": IN_CHECKPOINT}

    def _restore(self, state: dict[str, Any]) -> None:
        warn_of_unused_log(self)
        super()._restore(state)


def margin_losses(q: Tensor, actions: Tensor, masks: Tensor | None, margin: float) -> Tensor:
    """max over a of [Q(a) + margin if a is not the teacher's] - Q(teacher's)."""
    penalties = torch.full_like(q, margin).scatter_(-1, actions[..., None], 0.0)
    return masked(q + penalties, masks).amax(dim=-1) - pick(q, actions)
