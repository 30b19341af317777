"""Twin delayed DDPG (Fujimoto et al. 2018)."""

from __future__ import annotations

import torch
from torch import Tensor

from deep.agents.ddpg import DDPG
from deep.parts.buffers import Batch
from deep.settings import settings


@settings
class TD3(DDPG):
    """DDPG with three guards against overestimation.

    A target takes the lower of two critics, at a slightly noisy action, and the actor and the slow
    copies move less often than the critics.
    """

    #: Updates of the critics for each update of the actor.
    actor_every: int = 2
    #: The deviation of the noise on a target's action, which is cut at 2.5 deviations.
    target_noise: float = 0.2
    target_rate: float = 0.04

    critic_count = 2

    def _train(self, steps: int) -> None:
        for batch in self._batches(steps):
            self._update_critics(batch, self._next_values(batch))
            if self.critic_optimizers[0].updates % self.actor_every == 0:
                self._update_actor(batch)

    def _next_values(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            actions = self.target_actor(batch.next_observations).tanh()
            actions += self.target_noise * self._standard_normal(batch).clamp(-2.5, 2.5)
            return self._lowest(self.targets, batch.next_observations, actions.clamp(-1, 1))
