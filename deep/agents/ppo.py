"""Proximal policy optimisation (Schulman et al. 2017)."""

from __future__ import annotations

import torch

from deep.on_policy import OnPolicyAgent
from deep.rules import clipped_surrogate_loss
from deep.settings import by_kind, settings


@settings
class PPO(OnPolicyAgent):
    """Raises mean min(r A, clip(r, 1 - clip, 1 + clip) A), for r = pi(a | s) / pi_old(a | s).

    Actions may be discrete or continuous. As a policy it takes the most likely action.
    """

    #: Passes over each rollout.
    epochs: int = by_kind(10, index=4)
    #: Steps in each update, or None for the whole rollout.
    batch_size: int | None = 250
    #: How far the ratio r can move from 1 before a step stops pushing it.
    clip: float = 0.2

    def _train(self, steps: int) -> None:
        for rollout in self._rollouts(steps):
            with torch.no_grad():
                old = self._distribution(rollout).log_probability(rollout.actions)
            rollout = rollout._replace(log_probabilities=old)
            for _ in range(self.epochs):
                for batch in rollout.minibatches(self.batch_size, self.rng):
                    policy = self._distribution(batch)
                    ratios = (policy.log_probability(batch.actions) - batch.log_probabilities).exp()
                    loss = clipped_surrogate_loss(ratios, batch.advantages, self.clip)
                    self._descend(loss, policy, batch)
