"""Advantage actor-critic (Mnih et al. 2016), with synchronous environments."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from deep.on_policy import OnPolicyAgent
from deep.parts.critics import Rollout
from deep.parts.distributions import Distribution, distribution
from mdp.training.hyperparameters import by_kind, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class A2C(OnPolicyAgent):
    """Takes one gradient ascent step on mean A log pi(a | s) for each short rollout.

    With `trace_decay=1`, A is the n-step return less V(s), for n up to `rollout_steps / envs`.
    """

    rollout_steps: int = 160
    trace_decay: float = by_kind(1.0, index=0.5)
    step_size: ScheduleLike = by_kind(Schedule.linear(2e-3, 0), index=Schedule.linear(1e-2, 0))
    critic_step_size: ScheduleLike = by_kind(
        Schedule.linear(3e-3, 0), index=Schedule.linear(3e-2, 0)
    )

    batches_seeds = True
    _plain: ClassVar[dict[str, Any]] = OnPolicyAgent._plain | {
        "trace_decay": 1.0,
        "standardize_advantages": False,
    }

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            if self.steps % self.envs == 0:  # All the envs move at once, and count one by one.
                self.buffer.add(self._act())
            self.steps += 1
            if self.steps % self.envs == 0 and self.buffer.full:
                taken = self.buffer.drain()
                # Each step's advantage, and the return that the critic is to learn.
                self._update(self._assess(taken))
                self.observations.track(taken.observations)  # The normaliser waits until now.

    def _update(self, rollout: Rollout) -> None:
        policy = distribution(self.actor, rollout.inputs, rollout.masks)
        self._step_actor_and_critic(self.compute_losses(rollout, policy), rollout)

    def compute_losses(self, batch: Rollout, policy: Distribution) -> Tensor:
        """Hook: each step's loss for the actor, from the current `policy` in the step's state."""
        losses = -batch.advantages * policy.log_probability(batch.actions)
        if bonus := self._now(self.entropy_bonus):
            losses = losses - bonus * policy.entropy()
        return losses
