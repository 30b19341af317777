"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deep.agent import DeepAgent
from deep.checks import check_cadence, check_count_or_zero, check_rate, check_schedule
from deep.parts.critics import lowest_q, q_values
from deep.parts.exploration import (
    GaussianNoise,
    OrnsteinUhlenbeckNoise,
    ParameterNoise,
    ThompsonSampling,
)
from deep.parts.networks import Network
from deep.parts.optimizers import Adam, Langevin, Optimizer, optimizer_step
from deep.parts.replay import Batch, Replay, updates_due
from deep.parts.state import held_by
from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_count
from mdp.training.hyperparameters import by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

EXPLORATIONS = ("gaussian", "ornstein_uhlenbeck", "parameter", "langevin")


@settings
class DDPG(DeepAgent):
    """Fits Q(s, a) to r + discount x Q'(s', actor'(s')), and moves the actor up Q(s, actor(s)).

    The primes mark target networks. It needs a bounded Box of actions.
    """

    step_size: ScheduleLike = Schedule.linear(2e-3, 0)
    #: The critics' step size; `step_size` is the actor's.
    critic_step_size: ScheduleLike = setting(Schedule.linear(3e-3, 0), check_schedule)
    #: Steps in each update.
    batch_size: int = setting(by_kind(128, image=32), check_count)
    #: Steps that replay holds. By default a million, or as many as fit in 1 GiB.
    buffer_size: int | None = setting(None, check_count, fixed=True)
    #: Steps of random actions before the first update.
    warmup_steps: int = setting(1000, check_count_or_zero)
    #: Steps between rounds of updates, or "episode" for a round at each episode's end.
    update_every: int | str = setting(2, check_cadence)
    #: Updates in each round.
    updates: int = setting(1, check_count)
    #: Rewards in each target before it bootstraps.
    n_step: int = setting(3, check_count)
    #: Gradient steps between updates of the target networks.
    target_every: int = setting(1, check_count)
    #: The Polyak rate (tau) of the target networks: 1 is a hard copy.
    target_rate: float = setting(0.02, check_rate)
    #: "gaussian", "ornstein_uhlenbeck", "parameter" or "langevin".
    exploration: str = setting("gaussian", partial(check_choice, choices=EXPLORATIONS), fixed=True)
    #: The size of the noise, for actions that run from -1 to 1. "langevin" does not use it.
    noise: ScheduleLike = setting(0.2, check_schedule)

    critic_count: ClassVar[int] = 1
    action_kinds = ("bounded",)
    squashed = batches_seeds = True
    reward_unit = held_by("replay", "reward_unit")
    saved: ClassVar[tuple[str, ...]] = (*DeepAgent.saved, "reward_unit", "actor", "optimizer")
    saved += ("critics", "targets", "critic_optimizers", "target_actor", "explorer")
    _plain: ClassVar[dict[str, Any]] = DeepAgent._plain | {
        "n_step": 1,
        "exploration": "ornstein_uhlenbeck",
        "update_every": 1,
    }

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            step = self.collector.step(self._choose_actions(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            for _ in range(updates_due(self, step)):
                self._update(
                    self.replay.sample(self.batch_size, self.streams, self.n_step, self.discount)
                )

    def _choose_actions(self) -> Array:
        if self.steps < (warmup := max(self.warmup_steps, 1)):
            return self.collector.random_actions(self.streams)
        starts = self.collector.starts | (self.steps == warmup)
        if starts.any():
            self.explorer.start_episodes(starts, self._stored_observations)
        return self.explorer.act(self.collector.rows, self._now(self.noise))

    def _update(self, batch: Batch) -> None:
        self._update_critics(batch)
        self._update_actor(batch)

    def _update_critics(self, batch: Batch) -> None:
        with torch.no_grad():
            targets = self.compute_targets(batch)
        step_size = self._now(self.critic_step_size)
        for critic, optimizer in zip(self.critics, self.critic_optimizers, strict=True):
            q = critic(batch.observations, batch.actions).squeeze(-1)
            losses = self.compute_losses(batch, q, targets)
            self.diagnostics["loss"] = optimizer_step(losses, (optimizer, step_size))

    def _update_actor(self, batch: Batch) -> None:
        losses = self.compute_actor_losses(batch)
        optimizer_step(losses, (self.optimizer, self._now(self.step_size)))
        if self.optimizer.updates % self.target_every == 0:
            self.target_actor.polyak_update(self.actor, self.target_rate)
            for target, critic in zip(self.targets, self.critics, strict=True):
                target.polyak_update(critic, self.target_rate)

    def compute_targets(self, batch: Batch) -> Tensor:
        """Hook: each step's target, r + discount x Q'(s', actor'(s'))."""
        actions = self.target_actor(batch.next_observations).tanh()
        next_q = lowest_q(self.targets, batch.next_observations, actions)
        return batch.returns + batch.discounts * next_q

    def compute_losses(self, batch: Batch, q: Tensor, targets: Tensor) -> Tensor:
        """Hook: each step's loss for a critic, (Q(s, a) - target)^2."""
        return (q - targets).square()

    def compute_actor_losses(self, batch: Batch) -> Tensor:
        """Hook: each step's loss for the actor, -Q(s, actor(s)) by the first critic."""
        outputs = self.actor(batch.observations)
        losses = -lowest_q(self.critics[:1], batch.observations, outputs.tanh())
        return losses if self.plain else losses + saturation_losses(outputs)

    def _stored_observations(self) -> Array:
        return self.replay.fields.observations[self.replay.draw(self.batch_size, self.streams)]

    def _build(self) -> Network:
        size, max_norm, streams = self.actions.size, self.max_gradient_norm, self.streams
        self.actor = actor = self._network(size, output_gain=0.1)
        self.critics = [self._network(1, actions=size) for _ in range(self.critic_count)]
        self.target_actor, self.targets = actor.clone(), [each.clone() for each in self.critics]
        self.optimizer = Adam(actor, max_norm)
        self.critic_optimizers: list[Optimizer] = [Adam(each, max_norm) for each in self.critics]
        self.buffer = self.replay = Replay(
            self.buffer_size, self.collector.columns(), self.actor, self.scale_rewards
        )
        self.buffer_size = self.replay.capacity
        self.explorer = GaussianNoise(actor, streams)
        if self.exploration == "ornstein_uhlenbeck":
            self.explorer = OrnsteinUhlenbeckNoise(actor, streams, self.collector.agents)
        elif self.exploration == "parameter":
            self.explorer = ParameterNoise(actor, streams)
        elif self.exploration == "langevin":
            self.explorer = ThompsonSampling(actor, streams, self.critics[0])
            self.critic_optimizers = [
                Langevin(each, max_norm, streams, self.replay) for each in self.critics
            ]
        return actor

    def _additions(self) -> list[str]:
        return ([] if self.plain else ["saturation penalty"]) + super()._additions()

    def q_values(self, observations: Any, actions: Any) -> Array:
        """Q(s, a) for a batch of observations and the environment's actions, in reward units."""
        scaled = self.actions.encode(np.asarray(actions, np.float64))
        return q_values(self.critics, observations, scaled) * (float(self.reward_unit) or 1)

    def values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations, at the actions that the policy takes."""
        return self.q_values(observations, self._policy.modes(observations, None))


def saturation_losses(outputs: Tensor) -> Tensor:
    """0.01 x the squared excess of each |output| over 3, where tanh gives 99.5% of the bound.

    Further out tanh has almost no gradient, so an actor that is wrong there could never recover.
    """
    return 0.01 * functional.softshrink(outputs, 3).square().sum(dim=-1)
