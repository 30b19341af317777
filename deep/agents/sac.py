"""Soft actor-critic (Haarnoja et al. 2018), with a learned temperature."""

from __future__ import annotations

import math

from torch import Tensor

from deep.families import ContinuousAgent
from deep.parts.distributions import sample_squashed
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import optimizer_step
from deep.parts.replay import Batch
from deep.policies import NetworkPolicy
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
            step = self.collector.step(self._choose_actions(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            for _ in range(self._updates_due(step)):
                self._update(self._sample())

    def _choose_actions(self) -> Array:
        if self.steps < self.warmup_steps:
            return self.collector.random_actions(self.streams)
        return sample_squashed(self.actor, self.collector.rows, self.streams)

    def _update(self, batch: Batch) -> None:
        self._report(temperature=self._temperature().squeeze(-1))
        self._update_critics(batch)
        loss = self.compute_actor_losses(batch).mean(dim=-1)
        optimizer_step(loss, (self.optimizer, self._now(self.step_size)))
        if self.optimizer.updates % self.target_every == 0:
            self.critic.polyak_update(self.target_rate)

    def compute_targets(self, batch: Batch) -> Tensor:
        """Hook: each step's target, r + discount x (min Q'(s', a') - temperature x log pi(a'))."""
        actions, log_probabilities = self._sample_actions(batch.next_observations)
        next_q = self.critic.lowest(batch.next_observations, actions, target=True)
        return batch.returns + batch.discounts * (next_q - self._temperature() * log_probabilities)

    def compute_actor_losses(self, batch: Batch) -> Tensor:
        """Hook: each step's temperature x log pi(a) - min Q(s, a), and the temperature's loss."""
        actions, log_probabilities = self._sample_actions(batch.observations)
        q = self.critic.lowest(batch.observations, actions)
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
