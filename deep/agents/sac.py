"""Soft actor-critic (Haarnoja et al. 2018), with a learned temperature."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from deep.agent import DeepAgent
from deep.checks import check_cadence, check_count_or_zero, check_rate, check_schedule
from deep.parts.critics import lowest_q, q_values
from deep.parts.distributions import sample_squashed
from deep.parts.networks import Network
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.replay import Batch, Replay, updates_due
from deep.parts.state import held_by
from deep.policies import NetworkPolicy
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_flag, check_positive
from mdp.training.hyperparameters import by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class SAC(DeepAgent):
    """Maximises return plus temperature x entropy, with two critics and a squashed normal policy.

    The critics are fitted to r + discount x (min Q'(s', a') - temperature x log pi(a' | s')), so
    their values include the entropy bonus. As a policy it takes the squashed mean.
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
    update_every: int | str = setting(1, check_cadence)
    #: Updates in each round.
    updates: int = setting(1, check_count)
    #: Rewards in each target before it bootstraps.
    n_step: int = setting(1, check_count)
    #: Gradient steps between updates of the target networks.
    target_every: int = setting(1, check_count)
    #: The Polyak rate (tau) of the target networks: 1 is a hard copy.
    target_rate: float = setting(0.01, check_rate)
    #: The weight of entropy at the start.
    temperature: float = setting(0.1, check_positive)
    #: Adjust the temperature so that the entropy stays near -1 for each action dimension.
    tune_temperature: bool = setting(True, check_flag)

    action_kinds = ("bounded",)
    squashed = batches_seeds = True
    reward_unit = held_by("replay", "reward_unit")
    saved: ClassVar[tuple[str, ...]] = (*DeepAgent.saved, "reward_unit", "actor", "optimizer")
    saved += ("critics", "targets", "critic_optimizers")

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            step = self.collector.step(self._choose_actions(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            for _ in range(updates_due(self, step)):
                self._update(self._sample())

    def _choose_actions(self) -> Array:
        if self.steps < self.warmup_steps:
            return self.collector.random_actions(self.streams)
        return sample_squashed(self.actor, self.collector.rows, self.streams)

    def _sample(self) -> Batch:
        return self.replay.sample(self.batch_size, self.streams, self.n_step, self.discount)

    def _update(self, batch: Batch) -> None:
        self._report(temperature=self._temperature().squeeze(-1))
        with torch.no_grad():
            targets = self.compute_targets(batch)
        step_size = self._now(self.critic_step_size)
        for critic, optimizer in zip(self.critics, self.critic_optimizers, strict=True):
            q = critic(batch.observations, batch.actions).squeeze(-1)
            losses = self.compute_losses(batch, q, targets)
            self.diagnostics["loss"] = optimizer_step(losses, (optimizer, step_size))

        losses = self.compute_actor_losses(batch)
        optimizer_step(losses, (self.optimizer, self._now(self.step_size)))
        if self.optimizer.updates % self.target_every == 0:
            for target, critic in zip(self.targets, self.critics, strict=True):
                target.polyak_update(critic, self.target_rate)

    def compute_targets(self, batch: Batch) -> Tensor:
        """Hook: each step's target, r + discount x (min Q'(s', a') - temperature x log pi(a'))."""
        actions, log_probabilities = self._sample_actions(batch.next_observations)
        next_q = lowest_q(self.targets, batch.next_observations, actions)
        return batch.returns + batch.discounts * (next_q - self._temperature() * log_probabilities)

    def compute_losses(self, batch: Batch, q: Tensor, targets: Tensor) -> Tensor:
        """Hook: each step's loss for a critic, (Q(s, a) - target)^2."""
        return (q - targets).square()

    def compute_actor_losses(self, batch: Batch) -> Tensor:
        """Hook: each step's temperature x log pi(a) - min Q(s, a), and the temperature's loss."""
        actions, log_probabilities = self._sample_actions(batch.observations)
        q = lowest_q(self.critics, batch.observations, actions)
        losses = self._temperature() * log_probabilities - q
        if self.tune_temperature:
            excess_entropy = self.actions.size - log_probabilities.detach()
            losses = losses + self.actor.free * excess_entropy
        return losses

    def _sample_actions(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.actor(observations).chunk(2, dim=-1)
        return squashed_gaussian(mean, log_std, self.actor.normals(mean, self.streams))

    def _temperature(self) -> Tensor:
        return self.temperature * self.actor.views.free.clone().exp()

    def _build(self) -> Network:
        size, max_norm = self.actions.size, self.max_gradient_norm
        # The actor's one free parameter is the logarithm of the temperature's change.
        self.actor = self._network(2 * size, free=1, output_gain=0.1)
        self.critics = [self._network(1, actions=size) for _ in range(2)]
        self.targets = [each.clone() for each in self.critics]
        self.optimizer = Adam(self.actor, max_norm)
        self.critic_optimizers = [Adam(each, max_norm) for each in self.critics]
        self.buffer = self.replay = Replay(
            self.buffer_size, self.collector.columns(), self.actor, self.scale_rewards
        )
        self.buffer_size = self.replay.capacity
        return self.actor

    def q_values(self, observations: Any, actions: Any) -> Array:
        """Q(s, a) for a batch of observations and the environment's actions, in reward units."""
        scaled = self.actions.encode(np.asarray(actions, np.float64))
        return q_values(self.critics, observations, scaled) * (float(self.reward_unit) or 1)

    def values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations, at the actions that the policy takes."""
        return self.q_values(observations, self._policy.modes(observations, None))

    def stochastic_policy(self) -> NetworkPolicy:
        """A frozen policy that samples the learned distribution."""
        return self._frozen(stochastic=True)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(mean + std x noise), and log pi(a)."""
    log_std = log_std.clamp(-20, 2)
    raw = mean + log_std.exp() * noise
    # log(1 - tanh(u)^2) = log 4 - 2 |u| - 2 log(1 + exp(-2 |u|)), which does not overflow.
    exponent = -2 * raw.abs()
    log_jacobian = exponent - 2 * exponent.exp().log1p()
    constant = -0.5 * noise.square() - math.log(4 * math.sqrt(2 * math.pi))
    return raw.tanh(), (constant - log_std - log_jacobian).sum(dim=-1)
