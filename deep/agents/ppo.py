"""Proximal policy optimisation (Schulman et al. 2017)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from deep.additions import NO_BONUS
from deep.checks import check_schedule
from deep.families import ActorCritic
from deep.parts.critics import Rollout
from deep.parts.distributions import distribution, sample_actions
from deep.parts.optimizers import optimizer_step
from mdp._utils.checks import check_count, check_positive
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

_DECAYING_BARRIER = Schedule.piecewise({0: 0.25, 0.25: 0.14, 0.5: 0.06, 0.75: 0.015, 1: 0})


@settings
class PPO(ActorCritic):
    """Maximises mean min(r A, clip(r, 1 - clip, 1 + clip) A), for r = pi(a | s) / pi_old(a | s).

    A is the generalised advantage estimate, from a critic V(s) that is fitted to the returns.
    Actions may be discrete or continuous. As a policy it takes the most likely action.
    With `recurrent=True`, s is an LSTM's memory, and a minibatch is of whole sequences.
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

    _recurrent_defaults = ActorCritic._recurrent_defaults | {
        "epochs": 4,
        "trace_decay": 0.8,
        "step_size": Schedule.linear(1e-3, 0),  # A larger one can erase what the LSTM has learned.
        "critic_step_size": Schedule.linear(5e-3, 0),
    }

    def __post_init__(self) -> None:
        for name in ("count_bonus", "log_barrier"):  # A given entropy_bonus explores instead.
            if isinstance(vars(self)[name], ByKind) and not isinstance(self.entropy_bonus, ByKind):
                setattr(self, name, 0.0)
        super().__post_init__()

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
                # Each step's advantage, and the return that the critic is to learn.
                rollout = self._assess(taken, self.trace_decay)
                self._update(rollout)
                self.observations.track(taken.observations)  # The normaliser waits until now.

    def _update(self, rollout: Rollout) -> None:
        with torch.no_grad():
            old = distribution(self.actor, rollout.inputs, rollout.masks)
            rollout = rollout._replace(log_probabilities=old.log_probability(rollout.actions))
        for _ in range(self.epochs):
            for batch in rollout.minibatches(self.batch_size, self.rng):
                policy = distribution(self.actor, batch.inputs, batch.masks)
                ratios = (policy.log_probability(batch.actions) - batch.log_probabilities).exp()
                loss = clipped_surrogate_loss(ratios, batch.advantages, self.clip)
                if bonus := self._now(self.entropy_bonus):
                    loss = loss - bonus * policy.entropy()
                if self.actions.discrete and (weight := self._now(self.log_barrier)):
                    loss = loss - weight * policy.barrier()
                self.diagnostics["loss"] = optimizer_step(
                    loss + self.critic.loss(batch),
                    (self.optimizer, self._now(self.step_size)),
                    (self.critic.optimizer, self._now(self.critic_step_size)),
                )

    def _additions(self) -> list[str]:
        barrier: Any = self.log_barrier
        in_use = self.actions.discrete and any(barrier.values)
        return (["log_barrier"] if in_use else []) + super()._additions()


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-mean min(r A, clip(r, 1 - clip, 1 + clip) A)."""
    # That is r A up to a ceiling: (1 + clip) A if A > 0, and (1 - clip) A if A < 0.
    ceilings = advantages.add(advantages.abs(), alpha=clip)
    return -(ratios * advantages).clamp(max=ceilings).mean()
