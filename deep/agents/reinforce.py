"""REINFORCE (Williams 1992): the policy gradient from whole episodes."""

from __future__ import annotations

from dataclasses import field
from typing import Any, ClassVar

from deep.on_policy import MEMORY_SIZE, OnPolicyAgent
from deep.parts.critics import Rollout
from deep.parts.distributions import distribution
from deep.parts.optimizers import optimizer_step
from mdp._utils.checks import check_flag
from mdp.training.hyperparameters import by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class REINFORCE(OnPolicyAgent):
    """Maximises mean (G - V(s)) log pi(a | s), where G is the return from s to the episode's end.

    An update waits for the first episode to end after `rollout_steps` steps. Where a time limit
    truncates an episode, the return bootstraps from the baseline, or from 0 without one.
    """

    #: Subtract a learned V(s), which lowers the variance and adds no bias.
    baseline: bool = setting(True, check_flag)
    rollout_steps: int = 250
    step_size: ScheduleLike = by_kind(Schedule.linear(2e-3, 0), index=Schedule.linear(1e-2, 0))
    critic_step_size: ScheduleLike = by_kind(
        Schedule.linear(5e-3, 0), index=Schedule.linear(3e-2, 0)
    )

    envs: int = field(default=1, init=False)
    workers: int = field(default=1, init=False)
    trace_decay: float = field(default=1.0, init=False)  # So an advantage is G - V(s).
    recurrent: bool = field(default=False, init=False)
    memory_size: int = field(default=MEMORY_SIZE, init=False)
    average_reward: bool = field(default=False, init=False)

    _plain: ClassVar[dict[str, Any]] = OnPolicyAgent._plain | {
        "entropy_bonus": 0,
        "standardize_advantages": False,
    }
    whole_episodes = True

    def _train(self, steps: int) -> None:
        buffer = self.buffer
        for _ in range(steps):
            buffer.add(step := self._act())
            self.steps += 1
            if (all(step.ended) and buffer.length >= self.rollout_steps) or buffer.full:
                taken = buffer.drain()
                self._update(self._assess(taken))
                self.observations.track(taken.observations)  # The normaliser waits until now.

    def _update(self, rollout: Rollout) -> None:
        policy = distribution(self.actor, rollout.inputs, rollout.masks)
        losses = -rollout.advantages * policy.log_probability(rollout.actions)
        if bonus := self._now(self.entropy_bonus):
            losses = losses - bonus * policy.entropy()
        if self.baseline:
            self._step_actor_and_critic(losses, rollout)
        else:  # A critic that is never fitted stays at 0 everywhere.
            step_size = self._now(self.step_size)
            self.diagnostics["loss"] = optimizer_step(losses, (self.optimizer, step_size))
