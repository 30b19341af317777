"""Soft actor-critic (Haarnoja et al. 2018), with a learned temperature."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from deep.families import ContinuousAgent
from deep.parts.distributions import sample_squashed
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import optimizer_step
from deep.parts.replay import Batch
from deep.policies import NetworkPolicy
from deep.rules import td_targets
from mdp._utils.checks import check_flag, check_positive
from mdp.training.hyperparameters import setting, settings


@settings
class SAC(ContinuousAgent):
    """Maximises return plus temperature x entropy, with two critics and a squashed normal policy.

    The critics are fitted to r + discount x (min Q'(s', a') - temperature x log pi(a' | s')), so
    their values include the entropy bonus. As a policy it takes the squashed mean.
    """

    #: The weight of entropy at the start.
    temperature: float = setting(0.1, check_positive)
    #: Adjust the temperature so that the entropy stays near -1 for each action dimension.
    tune_temperature: bool = setting(True, check_flag)

    critic_count = 2

    def _build(self) -> Network:
        # The actor's one free parameter is the logarithm of the temperature's change.
        self._build_actor_and_critics(2 * self.actions.size, free=1)
        return self.actor

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            step = self.collector.step(self._explore(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            for _ in range(self._updates_due(step)):
                batch = self.replay.sample(self.batch_size, self.rng, self.n_step, self.discount)
                self._update(batch)

    def _explore(self) -> Array:
        if self.steps < self.warmup_steps:
            return self.collector.random_actions(self.rng)
        return sample_squashed(self.actor, self.collector.rows, self.rng)

    def _update(self, batch: Batch) -> None:
        temperature = self.temperature * math.exp(self.actor.free.item())
        self.diagnostics["temperature"] = temperature

        with torch.no_grad():
            noise = self.actor.normals(batch.actions, self.rng)
            actions, log_probs = squashed_gaussian(self.actor(batch.next_observations), noise)
            next_q = self.critic.lowest(batch.next_observations, actions, target=True)
        targets = td_targets(
            batch.returns, batch.discounts, next_q.sub(log_probs, alpha=temperature)
        )
        self.diagnostics["loss"] = self.critic.fit(batch, targets, self._now(self.critic_step_size))

        noise = self.actor.normals(batch.actions, self.rng)
        actions, log_probs = squashed_gaussian(self.actor(batch.observations), noise)
        loss = (
            -self.critic.lowest(batch.observations, actions)
            .sub(log_probs, alpha=temperature)
            .mean()
        )
        if self.tune_temperature:
            excess_entropy = self.actions.size - log_probs.detach().mean()
            loss = loss + self.actor.free * excess_entropy
        optimizer_step(loss, (self.optimizer, self._now(self.step_size)))

        if self.optimizer.updates % self.target_every == 0:
            self.critic.polyak_update(self.target_rate)

    def stochastic_policy(self) -> NetworkPolicy:
        """A frozen policy that samples the learned distribution."""
        return self._frozen(stochastic=True)


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(mean + std x noise) and the column log pi(a), from (mean, log std)."""
    mean, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(-20, 2)
    raw = mean.addcmul(log_std.exp(), noise)
    # log(1 - tanh(u)^2) = 2 (log 2 + u - softplus(2 u)), which does not overflow.
    log_jacobian = 2 * (raw - functional.softplus(2 * raw))
    constant = -0.5 * noise.square() - math.log(4 * math.sqrt(2 * math.pi))
    return raw.tanh(), (constant - log_std - log_jacobian).sum(dim=1, keepdim=True)
