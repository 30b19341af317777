"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

from torch import Tensor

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
from mdp._utils.checks import check_choice
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import ScheduleLike

EXPLORATIONS = ("gaussian", "ornstein_uhlenbeck", "parameter", "langevin")


@settings
class DDPG(ContinuousAgent):
    """Fits Q(s, a) to r + discount x Q'(s', actor'(s')), and moves the actor up Q(s, actor(s)).

    The primes mark target networks. It needs a bounded Box of actions.
    """

    #: "gaussian", "ornstein_uhlenbeck", "parameter" or "langevin".
    exploration: str = setting("gaussian", partial(check_choice, choices=EXPLORATIONS), fixed=True)
    #: The size of the noise, for actions that run from -1 to 1. "langevin" does not use it.
    noise: ScheduleLike = setting(0.2, check_schedule)
    update_every: int | str = 2
    n_step: int = 3
    target_rate: float = 0.02

    saved = (*ContinuousAgent.saved, "target_actor", "explorer")
    _plain: ClassVar[dict[str, Any]] = ContinuousAgent._plain | {
        "exploration": "ornstein_uhlenbeck",
        "update_every": 1,
    }

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            step = self.collector.step(self._choose_actions(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            for _ in range(self._updates_due(step)):
                self._update(self._sample())

    def _choose_actions(self) -> Array:
        if self.steps < (warmup := max(self.warmup_steps, 1)):
            return self.collector.random_actions(self.streams)
        starts = self.collector.starts | (self.steps == warmup)
        if starts.any():
            self.explorer.start_episodes(starts, self._stored_observations)
        return self.explorer.act(self.collector.rows, self._now(self.noise))

    def _update(self, batch: Batch) -> None:
        self._update_critics(batch)
        self._update_actor(batch)

    def compute_targets(self, batch: Batch) -> Tensor:
        """Hook: each step's target, r + discount x Q'(s', actor'(s'))."""
        actions = self.target_actor(batch.next_observations).tanh()
        next_q = self.critic.lowest(batch.next_observations, actions, target=True)
        return batch.returns + batch.discounts * next_q

    def compute_actor_losses(self, batch: Batch) -> Tensor:
        """Hook: each step's loss for the actor, -Q(s, actor(s)) by the first critic."""
        actions = self.actor(batch.observations).tanh()
        return -self.critics[0](batch.observations, actions, constant=True).squeeze(-1)

    def _update_actor(self, batch: Batch) -> None:
        loss = self.compute_actor_losses(batch).mean(dim=-1)
        optimizer_step(loss, (self.optimizer, self._now(self.step_size)))
        if self.optimizer.updates % self.target_every == 0:
            self.critic.polyak_update(self.target_rate)
            self.target_actor.polyak_update(self.actor, self.target_rate)

    def _stored_observations(self) -> Array:
        return self.replay.fields.observations[self.replay.draw(self.batch_size, self.streams)]

    def _build(self) -> Network:
        self._build_actor_and_critics(self.actions.size)
        actor, streams, self.target_actor = self.actor, self.streams, self.actor.clone()
        self.explorer = GaussianNoise(actor, streams)
        if self.exploration == "ornstein_uhlenbeck":
            self.explorer = OrnsteinUhlenbeckNoise(actor, streams, self.collector.agents)
        elif self.exploration == "parameter":
            self.explorer = ParameterNoise(actor, streams)
        elif self.exploration == "langevin":
            self.explorer = ThompsonSampling(actor, streams, self.critics[0])
            self.critic.optimizers = [
                Langevin(each, self.max_gradient_norm, streams, self.replay)
                for each in self.critics
            ]
        return actor

    def _can_batch(self) -> bool:
        # The other two do a lot of work when an episode starts, which differs between seeds.
        return super()._can_batch() and self.exploration in ("gaussian", "ornstein_uhlenbeck")
