"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from __future__ import annotations

import torch
from torch import Tensor

from deep.off_policy import ContinuousAgent
from deep.parts.buffers import Batch
from deep.parts.exploration import (
    GaussianNoise,
    OrnsteinUhlenbeckNoise,
    ParameterNoise,
    ThompsonSampling,
    actor_loss,
)
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Langevin, descend
from deep.settings import settings
from mdp.training.schedules import ScheduleLike

NOISES = {
    "gaussian": GaussianNoise,
    "ornstein_uhlenbeck": OrnsteinUhlenbeckNoise,
    "parameter": ParameterNoise,
}


@settings
class DDPG(ContinuousAgent):
    """Fits Q(s, a) to r + discount x Q'(s', actor'(s')), and moves the actor up Q(s, actor(s)).

    The primes mark slow copies. It needs a bounded Box of actions.
    """

    #: "gaussian", "ornstein_uhlenbeck", "parameter" or "langevin".
    exploration: str = "gaussian"
    #: The size of the noise, for actions that run from -1 to 1. "langevin" does not use it.
    noise: ScheduleLike = 0.2
    update_every: int | str = 2
    n_step: int = 3
    target_rate: float = 0.02

    saved = (*ContinuousAgent.saved, "target_actor", "explorer")

    def _build(self) -> Network:
        self._build_networks(self.actions.size)
        self.target_actor = self.actor.clone()
        self.explorer: GaussianNoise
        if self.exploration == "langevin":
            self.explorer = ThompsonSampling(self.actor, self.rng, self.critics[0])
            self.critic_optimizers = [
                Langevin(critic, self.max_gradient_norm, self.rng) for critic in self.critics
            ]
        else:
            self.explorer = NOISES[self.exploration](self.actor, self.rng)
        return self.actor

    def _train(self, steps: int) -> None:
        for batch in self._batches(steps):
            self._update_critics(batch, self._next_values(batch))
            self._update_actor(batch)

    def _next_values(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            actions = self.target_actor(batch.next_observations).tanh()
            return self._lowest(self.targets, batch.next_observations, actions)

    def _update_actor(self, batch: Batch) -> None:
        loss = actor_loss(self.actor, self.critics[0], batch.observations)
        descend(loss, (self.optimizer, self._now(self.step_size)))
        self._update_targets((self.target_actor, self.actor))

    def _explore(self, rows: Array, masks: Array | None) -> Array:
        if self.steps < max(self.warmup_steps, 1):
            return self._random_actions()
        scale = self._now(self.noise)
        if self.collector.lengths[0] == 0 or self.steps == self.warmup_steps:
            self.explorer.start_episode(lambda: self._sample().observations, scale)
        return self.explorer.act(rows, scale)
