"""What policy-gradient agents have in common: an actor, a critic, and rollouts with advantages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from deep.agent import DeepAgent
from deep.parts.buffers import Buffer, Steps
from deep.parts.critic import Critic
from deep.parts.distributions import Categorical, Gaussian
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, descend
from deep.policies import NetworkPolicy, sample_continuous
from deep.rules import generalized_advantages, greedy
from deep.settings import by_kind, settings
from mdp.training.schedules import Schedule, ScheduleLike

Distribution = Any  # Categorical or Gaussian, each of which is compared only with its own kind.


class Rollout(NamedTuple):
    """The steps since the last update, as tensors. The last three are (n, 1) columns."""

    inputs: Tensor
    masks: Tensor | None
    actions: Tensor
    advantages: Tensor
    returns: Tensor  # In the critic's units.
    log_probabilities: Any = None

    def minibatches(self, size: int | None, rng: np.random.Generator) -> Iterator[Rollout]:
        """The steps in a random order, `size` at a time."""
        count = len(self.inputs)
        if size is None or size >= count:
            yield self
            return
        order = self.actions.new_tensor(rng.permutation(count)).long()
        starts = range(0, count, size)
        parts = [[None] * len(starts) if x is None else x[order].split(size) for x in self]
        yield from map(Rollout._make, zip(*parts, strict=True))


@settings
class OnPolicyAgent(DeepAgent):
    """An agent that learns from fresh rollouts of a softmax or normal policy."""

    activation: str = by_kind("tanh", image="relu")
    step_size: ScheduleLike = by_kind(Schedule.linear(1e-3, 0), index=Schedule.linear(2e-2, 0))
    max_gradient_norm: float | None = 0.5
    #: The critic's step size; `step_size` is the actor's.
    critic_step_size: ScheduleLike = by_kind(
        Schedule.linear(2e-3, 0), index=Schedule.linear(2e-2, 0)
    )
    #: Copies of the environment that are stepped together.
    envs: int = 8
    #: Run each copy in a process of its own, which pays only if a step is slow.
    workers: bool = False
    #: Steps between updates, over all the copies.
    rollout_steps: int = 1000
    #: The lambda of generalised advantage estimation.
    trace_decay: float = by_kind(0.95, index=0.5)
    #: The weight of the policy's entropy in the objective.
    entropy_bonus: ScheduleLike = by_kind(0.0, index=Schedule.linear(0.15, 0))
    #: Give each rollout's advantages mean 0 and deviation 1. Otherwise, with `scale_rewards`,
    #: they are divided by the largest reward seen.
    standardize_advantages: bool = by_kind(True, index=False)

    whole_episodes: ClassVar[bool] = False
    saved = (*DeepAgent.saved, "actor", "optimizer", "critic", "largest_reward")

    def _env_copies(self) -> tuple[int, bool]:
        return self.envs, self.workers

    def _build_buffer(self, columns: list[np.dtype[Any]]) -> Buffer:
        capacity = -(-self.rollout_steps // self.envs) * self.envs
        if self.whole_episodes:
            capacity += self.collector.time_limit
        return Buffer(capacity, columns, "rollout_steps")

    def _build(self) -> Network:
        free = 0 if self.actions.discrete else self.actions.size
        self.actor = self._network(self.actions.size, free=free, output_gain=0.01)
        self.optimizer = Adam(self.actor, self.max_gradient_norm)
        self.critic = Critic(self._network(1, output_gain=0.0), self.max_gradient_norm)
        self.largest_reward = 0.0
        return self.actor

    def _explore(self, rows: Array, masks: Array | None) -> Array:
        if not self.actions.discrete:
            return sample_continuous(self.actor, rows, self.rng, squashed=False)
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        return greedy(
            self.actor.predict(rows) + self.rng.gumbel(size=(len(rows), self.actions.size)), masks
        )

    def _rollouts(self, steps: int) -> Iterator[Rollout]:
        """Take `steps` steps, and yield each rollout as it is completed."""
        for _ in range(steps):
            # All the copies move at once; their steps are then counted one at a time.
            if self.steps % self.envs == 0:
                self._step()
            self.steps += 1
            if self.steps % self.envs == 0 and self._rollout_is_complete():
                collected = self.buffer.drain()
                yield self._rollout(collected)
                # Statistics change only between rollouts, so that each comes from a single policy.
                self.observations.track(collected.observations)

    def _rollout_is_complete(self) -> bool:
        size = self.buffer.size
        at_an_end = size >= self.rollout_steps and self.collector.lengths[0] == 0
        return size == self.buffer.capacity or at_an_end

    def _rollout(self, steps: Steps) -> Rollout:
        values = self.critic.values(steps.observations)
        advantages = generalized_advantages(
            steps.rewards,
            values,
            self.critic.values(steps.next_observations),
            steps.terminated,
            steps.ended,
            discount=self.discount,
            trace_decay=self.trace_decay,
            envs=self.envs,
        )
        returns = advantages + values
        if self.scale_rewards:
            self.critic.rescale(returns)
            self.largest_reward = max(self.largest_reward, float(np.abs(steps.rewards).max()))
        if self.standardize_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std() or 1)
        else:
            advantages = advantages / (self.largest_reward or 1)
        tensor = self.actor.tensor
        return Rollout(
            self.actor.inputs(steps.observations),
            tensor(steps.masks) if steps.masks.size else None,
            tensor(steps.actions),
            tensor(advantages[:, None]),
            tensor(returns[:, None] / self.critic.unit),
        )

    def _distribution(self, rollout: Rollout) -> Distribution:
        outputs = self.actor(rollout.inputs)
        if self.actions.discrete:
            return Categorical(outputs, rollout.masks)
        return Gaussian(outputs, self.actor.free)

    def _descend(self, loss: Tensor, policy: Distribution, rollout: Rollout | None) -> None:
        """Step the actor down `loss` less the entropy bonus, and fit the critic to `rollout`."""
        if bonus := self._now(self.entropy_bonus):
            loss = loss.sub(policy.entropy(), alpha=bonus)
        steps = [(self.optimizer, self._now(self.step_size))]
        if rollout is not None:
            loss = loss + self.critic.loss(rollout.inputs, rollout.returns)
            steps.append((self.critic.optimizer, self._now(self.critic_step_size)))
        self.diagnostics["loss"] = descend(loss, *steps)

    def values(self, observations: Any) -> Array:
        """The critic's value of a batch of observations, for the stochastic policy."""
        values = self.critic.values(self.observations.encode(observations))
        if self.model is None:
            return values
        return np.where(self.model.terminal[np.asarray(observations)], 0.0, values)

    def stochastic_policy(self) -> NetworkPolicy:
        """A frozen policy that samples the learned distribution."""
        return self._frozen(stochastic=True)
