"""Proximal policy optimisation (Schulman et al. 2017)."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor

from deep.additions import NO_BONUS
from deep.checks import check_schedule
from deep.on_policy import OnPolicyAgent
from deep.parts.critics import Rollout
from deep.parts.distributions import Categorical, Distribution, distribution
from mdp._utils.checks import check_count, check_positive
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

_DECAYING_BARRIER = Schedule.piecewise({0: 0.25, 0.25: 0.14, 0.5: 0.06, 0.75: 0.015, 1: 0})


@settings
class PPO(OnPolicyAgent):
    """Maximises mean min(r A, clip(r, 1 - clip, 1 + clip) A), for r = pi(a | s) / pi_old(a | s).

    A is the generalised advantage estimate, from a critic V(s) that is fitted to the returns.
    Actions may be discrete or continuous. As a policy it takes the most likely action.
    With `recurrent=True`, s is an LSTM's memory, and a minibatch is of whole sequences.

    `diagnostics` has the `loss` and, for the latest rollout, the `entropy` of the policy that
    collected it, the `approx_kl` and `clip_fraction` of its last epoch, and the critic's
    `explained_variance`.
    """

    #: Passes over each rollout.
    epochs: int = setting(by_kind(10, index=4), check_count)
    #: Steps in each update, or None for the whole rollout.
    batch_size: int | None = setting(250, check_count)
    #: How far the ratio r can move from 1 before its gradient is clipped to 0.
    clip: float = setting(0.2, check_positive)
    step_size: ScheduleLike = by_kind(Schedule.linear(1e-3, 0), index=Schedule.linear(3e-2, 0))
    critic_step_size: ScheduleLike = by_kind(
        Schedule.linear(2e-3, 0), index=Schedule.linear(3e-2, 0)
    )
    dense_share: float = by_kind(1.0, index=1 / 30)
    standardize_advantages: bool = True
    entropy_bonus: ScheduleLike = by_kind(0.0)
    #: The weight of the mean of log pi over discrete actions. The entropy's gradient vanishes for
    #: an unlikely action and this term's does not, so a policy that converged early can recover.
    log_barrier: ScheduleLike = setting(by_kind(0.0, index=_DECAYING_BARRIER), check_schedule)
    count_bonus: ScheduleLike = by_kind(NO_BONUS, index=Schedule.linear(1, 0, over=0.4))
    restarts: bool = by_kind(False, index=True)

    batches_seeds = True
    _plain: ClassVar[dict[str, Any]] = OnPolicyAgent._plain | {
        "step_size": 3e-4,
        "critic_step_size": 3e-4,
        "trace_decay": 0.95,
        "epochs": 10,
        "log_barrier": 0,
    }
    _recurrent_defaults = OnPolicyAgent._recurrent_defaults | {
        "epochs": 4,
        "trace_decay": 0.8,
        "step_size": Schedule.linear(1e-3, 0),  # A larger one can erase what the LSTM has learned.
        "critic_step_size": Schedule.linear(5e-3, 0),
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
        with torch.no_grad():
            old = distribution(self.actor, rollout.inputs, rollout.masks)
            rollout = rollout._replace(log_probabilities=old.log_probability(rollout.actions))
        seen = []
        for epoch in range(1, self.epochs + 1):
            for batch in rollout.minibatches(self.batch_size, self.streams):
                policy = distribution(self.actor, batch.inputs, batch.masks)
                self._step_actor_and_critic(self.compute_losses(batch, policy), batch)
                if epoch == self.epochs:  # Detached, since a graph holds on to much memory.
                    seen.append((batch, policy.detached()))
        self._record_diagnostics(old, seen)

    def compute_losses(self, batch: Rollout, policy: Distribution) -> Tensor:
        """Hook: each step's loss for the actor, from the current `policy` in the step's state."""
        ratios = (policy.log_probability(batch.actions) - batch.log_probabilities).exp()
        losses = -clipped_surrogate(ratios, batch.advantages, self.clip)
        if bonus := self._now(self.entropy_bonus):
            losses = losses - bonus * policy.entropy()
        if isinstance(policy, Categorical) and (weight := self._now(self.log_barrier)):
            losses = losses - weight * policy.barrier()
        return losses

    @torch.no_grad()
    def _record_diagnostics(self, old: Distribution, seen: list[tuple[Rollout, Any]]) -> None:
        each = [policy.log_probability(x.actions) - x.log_probabilities for x, policy in seen]
        log_ratios = torch.cat(each, dim=-1)
        changes = log_ratios.expm1()
        self._report(
            entropy=old.entropy().mean(dim=-1),
            # r - 1 - log r estimates KL(old || new) without bias, and is never negative.
            approx_kl=(changes - log_ratios).mean(dim=-1),
            clip_fraction=(changes.abs() > self.clip).float().mean(dim=-1),
            explained_variance=self.critic.explained_variance,
        )

    def _default(self, name: str, by_kind: ByKind) -> Any:
        if name in ("count_bonus", "log_barrier") and self._changed("entropy_bonus"):
            return 0.0  # The user's entropy bonus explores in their place.
        return super()._default(name, by_kind)

    def _additions(self) -> list[str]:
        barrier: Any = self.log_barrier
        in_use = self.actions.discrete and any(barrier.values)
        return (["log_barrier"] if in_use else []) + super()._additions()


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """min(r A, clip(r, 1 - clip, 1 + clip) A)."""
    # That is r A up to a ceiling: (1 + clip) A if A > 0, and (1 - clip) A if A < 0.
    return (ratios * advantages).clamp(max=advantages + clip * advantages.abs())
