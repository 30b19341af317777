"""Soft actor-critic (Haarnoja et al. 2018), with a learned temperature."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from deep.off_policy import ContinuousAgent
from deep.parts.buffers import Batch
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import descend
from deep.policies import NetworkPolicy, sample_continuous
from deep.rules import squashed_gaussian
from deep.settings import settings


@settings
class SAC(ContinuousAgent):
    """Maximises return plus temperature x entropy, with two critics and a squashed normal policy.

    The critics are fitted to r + discount x (min Q'(s', a') - temperature x log pi(a' | s')), so
    their values include the entropy bonus. As a policy it takes the squashed mean.
    """

    #: The weight of entropy at the start.
    temperature: float = 0.1
    #: Adjust the temperature so that the entropy stays near -1 for each action dimension.
    tune_temperature: bool = True

    critic_count = 2

    def _build(self) -> Network:
        # The actor's one free parameter is the logarithm of the temperature's change.
        self._build_networks(2 * self.actions.size, free=1)
        return self.actor

    def _train(self, steps: int) -> None:
        for batch in self._batches(steps):
            temperature = self.temperature * math.exp(self.actor.free.item())
            with torch.no_grad():
                values, _ = self._soft_values(
                    self.targets, batch, batch.next_observations, temperature
                )
            self._update_critics(batch, values)

            values, logs = self._soft_values(self.critics, batch, batch.observations, temperature)
            loss = -values.mean()
            if self.tune_temperature:
                excess_entropy = self.actions.size - logs.detach().mean()
                loss = loss + self.actor.free * excess_entropy
            descend(loss, (self.optimizer, self._now(self.step_size)))
            self._update_targets()
            self.diagnostics["temperature"] = temperature

    def _soft_values(
        self, critics: list[Network], batch: Batch, inputs: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """min Q(s, a) - temperature x log pi(a | s) for a fresh a, and that log pi."""
        actions, logs = squashed_gaussian(self.actor(inputs), self._standard_normal(batch))
        return self._lowest(critics, inputs, actions).sub(logs, alpha=temperature), logs

    def _explore(self, rows: Array, masks: Array | None) -> Array:
        if self.steps < self.warmup_steps:
            return self._random_actions()
        return sample_continuous(self.actor, rows, self.rng, squashed=True)

    def stochastic_policy(self) -> NetworkPolicy:
        """A frozen policy that samples the learned distribution."""
        return self._frozen(stochastic=True)
