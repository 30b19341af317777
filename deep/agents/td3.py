"""Twin delayed DDPG (Fujimoto et al. 2018)."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from deep.agents.ddpg import DDPG
from deep.checks import check_weight
from deep.parts.critics import lowest_q
from deep.parts.replay import Batch
from mdp._utils.checks import check_count
from mdp.training.hyperparameters import setting, settings


@settings
class TD3(DDPG):
    """DDPG with three guards against overestimation.

    A target takes the lower of two critics, at a slightly noisy action, and the actor and the
    target networks are updated less often than the critics.
    """

    #: Updates of the critics for each update of the actor.
    actor_every: int = setting(2, check_count)
    #: The standard deviation of the noise on a target's action, which is clipped at 2.5 times that.
    target_noise: float = setting(0.2, check_weight)
    target_rate: float = 0.04

    critic_count = 2
    _plain: ClassVar[dict[str, Any]] = DDPG._plain | {"exploration": "gaussian"}

    def _update(self, batch: Batch) -> None:
        self._update_critics(batch)
        if self.critic_optimizers[0].updates % self.actor_every == 0:
            self._update_actor(batch)

    def compute_targets(self, batch: Batch) -> Tensor:
        """Hook: each step's target, r + discount x min Q'(s', actor'(s') + noise)."""
        actions = self.target_actor(batch.next_observations).tanh()
        actions += self.target_noise * self.actor.normals(actions, self.streams).clamp(-2.5, 2.5)
        next_q = lowest_q(self.targets, batch.next_observations, actions.clamp(-1, 1))
        return batch.returns + batch.discounts * next_q
