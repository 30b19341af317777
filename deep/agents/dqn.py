"""Deep Q-networks (Mnih et al. 2015), with the usual refinements as options."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from deep.off_policy import OffPolicyAgent
from deep.parts.buffers import Batch, PrioritizedReplay, Replay
from deep.parts.exploration import EpsilonGreedy
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, descend
from deep.rules import dueling_q, greedy, next_values, pick, squared_error, td_targets
from deep.settings import by_kind, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class DQN(OffPolicyAgent):
    """Fits Q(s, a) to r + discount x Q'(s', argmax Q(s', .)), where Q' is a slow copy of Q.

    It needs discrete actions, and as a policy it is greedy.
    """

    hidden: tuple[int, ...] = by_kind((128, 128), index=(64,), image=(64,))
    step_size: ScheduleLike = by_kind(Schedule.linear(1e-3, 0), index=Schedule.linear(3e-3, 0))
    batch_size: int = by_kind(64, index=128, image=32)
    update_every: int | str = by_kind(4, index=8)
    n_step: int = by_kind(3, index=1)
    target_every: int = by_kind(64, index=8)
    target_rate: float = 1.0
    #: The chance of exploring. In a state given by its index, that takes the least tried action.
    epsilon: ScheduleLike = by_kind(
        Schedule.linear(1, 0.02, over=0.2), index=Schedule.linear(1, 0.1, over=0.5)
    )
    #: The most steps for which an exploring action is held.
    max_repeat: int = by_kind(30, index=1)
    #: Choose the next action by Q, not by Q'.
    double: bool = True
    #: Learn Q as a state's value plus each action's advantage.
    dueling: bool = True
    #: Replay steps with large errors more often.
    prioritized: bool = False
    #: Add learned noise to the weights. To explore by that alone, also pass `epsilon=0`.
    noisy: bool = False

    action_kinds = ("discrete",)
    saved = (*OffPolicyAgent.saved, "network", "target", "optimizer", "explorer")

    def _build(self) -> Network:
        if self.noisy and not self.hidden:
            raise ValueError("Noisy layers follow a hidden layer: give hidden at least one size.")
        # A dueling network's extra output, the state's value, never affects a choice of action.
        self.network = self._network(self.actions.size + self.dueling, noisy=self.noisy)
        self.target = self.network.clone()
        self.optimizer = Adam(self.network, self.max_gradient_norm)
        states = self.observations.width if self.observations.kind == "index" else 0
        self.explorer = EpsilonGreedy(states, self.actions.size, self.max_repeat, self.rng)
        return self.network

    def _replay_type(self) -> type[Replay]:
        return PrioritizedReplay if self.prioritized else Replay

    def _train(self, steps: int) -> None:
        for batch in self._batches(steps):
            self._update(batch)

    def _update(self, batch: Batch) -> None:
        loss, errors = self._loss(batch)
        self.diagnostics["loss"] = descend(loss, (self.optimizer, self._now(self.step_size)))
        if isinstance(self.replay, PrioritizedReplay):
            self.replay.prioritize(batch.indices, errors.cpu().numpy()[:, 0])
            self.replay.correction = self._now(Schedule.linear(0.4, 1))
        if self.optimizer.updates % self.target_every == 0:
            self.target.follow(self.network, self.target_rate)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and each step's TD error."""
        values = pick(self._q(self.network, batch.observations), batch.actions)
        targets = self._targets(batch)
        return squared_error(values, targets, batch.weights), targets - values.detach()

    def _targets(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            target_q = self._q(self.target, batch.next_observations)
            choosing_q = target_q
            if self.double:
                outputs = self.network(batch.next_observations, noise=self.rng)
                choosing_q = outputs[:, : self.actions.size]
            following = next_values(target_q, choosing_q, batch.next_masks)
            return td_targets(batch.returns, batch.discounts, following)

    def _q(self, network: Network, inputs: Tensor) -> Tensor:
        outputs = network(inputs, noise=self.rng)
        return dueling_q(outputs) if self.dueling else outputs

    def _explore(self, rows: Array, masks: Array | None) -> Array:
        epsilon = 1.0 if self.steps < self.warmup_steps else self._now(self.epsilon)
        action = self.explorer.choose(rows[0], masks, epsilon, self.collector.lengths[0] == 0)
        if action is None:
            outputs = self.network.predict(rows, noise=self.rng if self.noisy else None)
            action = greedy(outputs[:, : self.actions.size], masks)[0]
        self.explorer.record(rows[0], action)
        return np.array([action])

    def q_values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations. Those of unavailable actions mean nothing."""
        outputs = torch.from_numpy(self.network.predict(self.observations.encode(observations)))
        return self._in_reward_units(dueling_q(outputs) if self.dueling else outputs)

    def values(self, observations: Any) -> Array:
        """The highest Q(s, a) for a batch of observations: on a model, among available actions."""
        q = self.q_values(observations)
        if self.model is None:
            return q.max(axis=1)
        states = np.asarray(observations)
        best = np.where(self.model.available[states], q, -np.inf).max(axis=1)
        return np.where(self.model.terminal[states], 0.0, best)
