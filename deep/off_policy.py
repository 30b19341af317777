"""What agents that learn from replayed steps have in common: their settings and their buffer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from deep.agent import DeepAgent
from deep.parts.buffers import Batch, Replay, default_capacity
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, Langevin, Optimizer, descend
from deep.rules import squared_error, td_targets
from deep.settings import by_kind, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class OffPolicyAgent(DeepAgent):
    """An agent that acts in one environment and learns from a replay buffer."""

    #: Steps in each update.
    batch_size: int = by_kind(128, image=32)
    #: Steps that replay holds. By default a million, or as many as fit in 1 GiB.
    buffer_size: int | None = None
    #: Steps of random actions before the first update.
    warmup_steps: int = 1000
    #: Steps between rounds of updates, or "episode" for a round at each episode's end.
    update_every: int | str = 1
    #: Updates in each round.
    updates: int = 1
    #: Rewards in each target before it bootstraps.
    n_step: int = 1
    #: Updates between moves of the target networks.
    target_every: int = 1
    #: How far the target networks move: 1 is a hard copy.
    target_rate: float = 0.01

    saved: ClassVar[tuple[str, ...]] = (*DeepAgent.saved, "reward_unit")

    def _build_buffer(self, columns: list[np.dtype[Any]]) -> Replay:
        self.buffer_size = self.buffer_size or default_capacity(columns)
        self.replay = self._replay_type()(self.buffer_size, columns)
        self.reward_unit = 0.0 if self.scale_rewards else 1.0
        return self.replay

    def _replay_type(self) -> type[Replay]:
        return Replay

    def _batches(self, steps: int) -> Iterator[Batch]:
        """Take `steps` steps, and yield a batch whenever an update is due."""
        for _ in range(steps):
            latest = self._step()
            self.steps += 1
            self._track_latest(self.steps)
            every = self.update_every
            due = latest.ended[0] if isinstance(every, str) else self.steps % every == 0
            if due and self.steps >= self.warmup_steps:
                for _ in range(self.updates):
                    yield self._tensors(self._sample())

    def _sample(self) -> Batch:
        """The steps of one update."""
        return self.replay.sample(self.batch_size, self.rng, self.n_step, self.discount)

    def _tensors(self, batch: Batch) -> Batch:
        """`batch` as the networks take it, with returns in units of a typical reward."""
        if not self.reward_unit and batch.returns.any():
            # The unit is fixed before anything is learned from a reward, so no value ever shifts.
            rewards = self.replay.stored().rewards
            rewards = rewards if rewards.any() else batch.returns
            self.reward_unit = float(np.abs(rewards).sum() / np.count_nonzero(rewards))
        inputs, tensor = self._policy.network.inputs, self._policy.network.tensor
        return Batch(
            batch.indices,
            inputs(batch.observations),
            tensor(batch.actions),
            tensor(batch.returns / (self.reward_unit or 1)),
            tensor(batch.discounts),
            inputs(batch.next_observations),
            tensor(batch.next_masks) if batch.next_masks.size else None,
            None if batch.weights is None else tensor(batch.weights),
        )

    def _in_reward_units(self, values: Tensor) -> Array:
        return values.cpu().numpy().astype(np.float64) * (self.reward_unit or 1)


@settings
class ContinuousAgent(OffPolicyAgent):
    """An actor whose outputs are squashed by tanh, and critics Q(s, a) with slow copies."""

    step_size: ScheduleLike = Schedule.linear(2e-3, 0)
    #: The critics' step size; `step_size` is the actor's.
    critic_step_size: ScheduleLike = Schedule.linear(3e-3, 0)

    action_kinds = ("bounded",)
    squashed = True
    critic_count: ClassVar[int] = 1
    saved = (*OffPolicyAgent.saved, "actor", "optimizer", "critics", "targets", "critic_optimizers")

    def _build_networks(self, outputs: int, *, free: int = 0) -> None:
        self.actor = self._network(outputs, free=free, output_gain=0.1)
        self.optimizer = Adam(self.actor, self.max_gradient_norm)
        self.critics = [
            self._network(1, actions=self.actions.size) for _ in range(self.critic_count)
        ]
        self.targets = [critic.clone() for critic in self.critics]
        self.critic_optimizers: list[Optimizer] = [
            Adam(critic, self.max_gradient_norm) for critic in self.critics
        ]

    def _update_critics(self, batch: Batch, following: Tensor) -> None:
        """One step for each critic towards return + discount x `following`."""
        targets = td_targets(batch.returns, batch.discounts, following)
        step_size = self._now(self.critic_step_size)
        for optimizer in self.critic_optimizers:
            if isinstance(optimizer, Langevin):
                optimizer.samples = self.replay.size
            loss = squared_error(optimizer.network(batch.observations, batch.actions), targets)
            self.diagnostics["loss"] = descend(loss, (optimizer, step_size))

    def _update_targets(self, *others: tuple[Network, Network]) -> None:
        if self.optimizer.updates % self.target_every == 0:
            for target, source in (*zip(self.targets, self.critics, strict=True), *others):
                target.follow(source, self.target_rate)

    def _standard_normal(self, batch: Batch) -> Tensor:
        return self.actor.tensor(self.rng.standard_normal(batch.actions.shape, dtype=np.float32))

    @staticmethod
    def _lowest(critics: list[Network], inputs: Tensor, actions: Tensor) -> Tensor:
        return reduce(torch.minimum, [critic(inputs, actions) for critic in critics])

    def q_values(self, observations: Any, actions: Any) -> Array:
        """Q(s, a) for a batch of observations and the environment's actions, in reward units."""
        inputs = self.actor.inputs(self.observations.encode(observations))
        scaled = self.actor.tensor(self.actions.encode(np.asarray(actions, np.float64)))
        with torch.no_grad():
            return self._in_reward_units(self._lowest(self.critics, inputs, scaled))[:, 0]

    def values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations, at the actions that the policy takes."""
        return self.q_values(observations, self._policy.modes(observations, None))
