"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from __future__ import annotations

from functools import partial

import torch

from deep.checks import check_schedule
from deep.families import ContinuousAgent
from deep.parts.exploration import (
    GaussianNoise,
    OrnsteinUhlenbeckNoise,
    ParameterNoise,
    ThompsonSampling,
)
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Langevin, optimizer_step
from deep.parts.replay import Batch
from deep.rules import td_targets
from mdp._utils.checks import check_choice
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import ScheduleLike

NOISES = {
    "gaussian": GaussianNoise,
    "ornstein_uhlenbeck": OrnsteinUhlenbeckNoise,
    "parameter": ParameterNoise,
}


@settings
class DDPG(ContinuousAgent):
    """Fits Q(s, a) to r + discount x Q'(s', actor'(s')), and moves the actor up Q(s, actor(s)).

    The primes mark target networks. It needs a bounded Box of actions.
    """

    #: "gaussian", "ornstein_uhlenbeck", "parameter" or "langevin".
    exploration: str = setting(
        "gaussian", partial(check_choice, choices=[*NOISES, "langevin"]), fixed=True
    )
    #: The size of the noise, for actions that run from -1 to 1. "langevin" does not use it.
    noise: ScheduleLike = setting(0.2, check_schedule)
    update_every: int | str = 2
    n_step: int = 3
    target_rate: float = 0.02

    saved = (*ContinuousAgent.saved, "target_actor", "explorer")

    def _build(self) -> Network:
        self._build_actor_and_critics(self.actions.size)
        self.target_actor = self.actor.clone()
        self.explorer: GaussianNoise
        if self.exploration == "langevin":
            self.explorer = ThompsonSampling(self.actor, self.rng, self.critics[0])
            self.critic.optimizers = [
                Langevin(each, self.max_gradient_norm, self.rng, self.replay)
                for each in self.critics
            ]
        else:
            self.explorer = NOISES[self.exploration](self.actor, self.rng)
        return self.actor

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            step = self.collector.step(self._explore(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            for _ in range(self._updates_due(step)):
                batch = self.replay.sample(self.batch_size, self.rng, self.n_step, self.discount)
                self._update_critics(batch)
                self._update_actor(batch)

    def _explore(self) -> Array:
        if self.steps < max(self.warmup_steps, 1):
            return self.collector.random_actions(self.rng)
        if self.collector.fresh or self.steps == self.warmup_steps:
            self.explorer.start_episode(
                lambda: self.replay.draw(self.batch_size, self.rng, 1, self.discount).observations
            )
        return self.explorer.act(self.collector.rows, self._now(self.noise))

    def _update_critics(self, batch: Batch) -> None:
        with torch.no_grad():
            actions = self.target_actor(batch.next_observations).tanh()
            next_q = self.critic.lowest(batch.next_observations, actions, target=True)
        targets = td_targets(batch.returns, batch.discounts, next_q)
        self.diagnostics["loss"] = self.critic.fit(batch, targets, self._now(self.critic_step_size))

    def _update_actor(self, batch: Batch) -> None:
        """Take a gradient ascent step on the first critic's Q, and update the target networks."""
        actions = self.actor(batch.observations).tanh()
        loss = -self.critics[0](batch.observations, actions).mean()
        optimizer_step(loss, (self.optimizer, self._now(self.step_size)))
        if self.optimizer.updates % self.target_every == 0:
            self.critic.polyak_update(self.target_rate)
            self.target_actor.polyak_update(self.actor, self.target_rate)
