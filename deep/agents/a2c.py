"""Advantage actor-critic (Mnih et al. 2016), with synchronous environments."""

from __future__ import annotations

from deep.families import ActorCritic
from deep.parts.critics import Rollout
from deep.parts.distributions import distribution, sample_actions
from deep.parts.optimizers import optimizer_step
from mdp.training.hyperparameters import by_kind, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class A2C(ActorCritic):
    """Takes one gradient ascent step on mean A log pi(a | s) for each short rollout.

    With `trace_decay=1`, A is the n-step return less V(s), for n up to `rollout_steps / envs`.
    """

    rollout_steps: int = 160
    trace_decay: float = by_kind(1.0, index=0.5)
    step_size: ScheduleLike = by_kind(Schedule.linear(2e-3, 0), index=Schedule.linear(1e-2, 0))
    critic_step_size: ScheduleLike = by_kind(
        Schedule.linear(3e-3, 0), index=Schedule.linear(3e-2, 0)
    )

    def _train(self, steps: int) -> None:
        collector, buffer = self.collector, self.buffer
        for _ in range(steps):
            if self.steps % self.envs == 0:  # All the envs move at once, and count one by one.
                actions = sample_actions(
                    self.actor, self._actor_inputs(), collector.masks, self.rng
                )
                buffer.add(self._take(actions))
            self.steps += 1
            if self.steps % self.envs == 0 and buffer.full:
                taken = buffer.drain()
                rollout = self._assess(taken, self.trace_decay)
                self._update(rollout)
                self.observations.track(taken.observations)  # The normaliser waits until now.

    def _update(self, rollout: Rollout) -> None:
        policy = distribution(self.actor, rollout.inputs, rollout.masks)
        loss = -(rollout.advantages * policy.log_probability(rollout.actions)).mean()
        if bonus := self._now(self.entropy_bonus):
            loss = loss - bonus * policy.entropy()
        self.diagnostics["loss"] = optimizer_step(
            loss + self.critic.loss(rollout),
            (self.optimizer, self._now(self.step_size)),
            (self.critic.optimizer, self._now(self.critic_step_size)),
        )
