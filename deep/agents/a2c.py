"""Advantage actor-critic (Mnih et al. 2016), with all environments in step."""

from __future__ import annotations

from deep.on_policy import OnPolicyAgent
from deep.rules import policy_gradient_loss
from deep.settings import by_kind, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class A2C(OnPolicyAgent):
    """Takes one step up mean A log pi(a | s) for each short rollout.

    With `trace_decay=1`, A is the n-step return less V(s), for n up to `rollout_steps / envs`.
    """

    rollout_steps: int = 160
    trace_decay: float = by_kind(1.0, index=0.5)
    step_size: ScheduleLike = by_kind(Schedule.linear(2e-3, 0), index=Schedule.linear(1e-2, 0))
    critic_step_size: ScheduleLike = by_kind(
        Schedule.linear(3e-3, 0), index=Schedule.linear(3e-2, 0)
    )

    def _train(self, steps: int) -> None:
        for rollout in self._rollouts(steps):
            policy = self._distribution(rollout)
            loss = policy_gradient_loss(policy.log_probability(rollout.actions), rollout.advantages)
            self._descend(loss, policy, rollout)
