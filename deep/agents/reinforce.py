"""REINFORCE (Williams 1992): the policy gradient from whole episodes."""

from __future__ import annotations

from dataclasses import field

from deep.on_policy import OnPolicyAgent
from deep.rules import policy_gradient_loss
from deep.settings import by_kind, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class REINFORCE(OnPolicyAgent):
    """Steps up mean (G - V(s)) log pi(a | s), where G is the return from s to the episode's end.

    An update waits for the first episode to end after `rollout_steps` steps. Where a time limit
    cuts an episode, the baseline values the rest; without a baseline the rest counts as 0.
    """

    #: Subtract a learned V(s), which lowers the variance and adds no bias.
    baseline: bool = True
    rollout_steps: int = 250
    step_size: ScheduleLike = by_kind(Schedule.linear(2e-3, 0), index=Schedule.linear(1e-2, 0))
    critic_step_size: ScheduleLike = by_kind(
        Schedule.linear(5e-3, 0), index=Schedule.linear(3e-2, 0)
    )

    envs: int = field(default=1, init=False)
    workers: bool = field(default=False, init=False)
    trace_decay: float = field(default=1.0, init=False)
    whole_episodes = True

    def _train(self, steps: int) -> None:
        for rollout in self._rollouts(steps):
            policy = self._distribution(rollout)
            loss = policy_gradient_loss(policy.log_probability(rollout.actions), rollout.advantages)
            # A critic starts at 0 everywhere, so one that is never fitted is no baseline at all.
            self._descend(loss, policy, rollout if self.baseline else None)
