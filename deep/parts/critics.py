"""Critics: V(s), which turns steps into advantages, and Q(s, a) for continuous actions."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from deep.parts.buffers import Transitions
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, Optimizer, optimizer_step
from deep.parts.recurrent import Sequences
from deep.parts.replay import Batch
from deep.parts.state import Stateful
from deep.rules import generalized_advantages, squared_error


class Rollout(NamedTuple):
    """The steps since the last update, as tensors. The last three are (n, 1) columns."""

    inputs: Any  # `Sequences`, for a recurrent network.
    critic_inputs: Any  # None if they are the same.
    masks: Tensor | None
    actions: Tensor
    advantages: Tensor
    returns: Tensor  # In the critic's units.
    log_probabilities: Any = None  # Of the actions, under the policy that took them.

    def minibatches(self, size: int | None, rng: np.random.Generator) -> list[Rollout]:
        """The steps in a random order, `size` at a time."""
        count = len(self.inputs)
        if size is None or size >= count:
            return [self]
        if isinstance(self.inputs, Sequences):
            batches = self.inputs.batches(size, rng)
            return [Rollout._make(None if x is None else x[rows] for x in self) for rows in batches]
        order = self.actions.new_tensor(rng.permutation(count)).long()
        starts = range(0, count, size)
        parts = [[None] * len(starts) if x is None else x[order].split(size) for x in self]
        return list(map(Rollout._make, zip(*parts, strict=True)))


class Critic(Stateful):
    """V(s) = unit x network(s). With `unit` near the size of the returns, the network works with
    numbers near 1, whatever the scale of the rewards.
    """

    saved = ("network", "optimizer", "unit", "rescalings")

    def __init__(
        self,
        network: Network,
        max_norm: float | None,
        envs: int | Array,
        scaled: bool,
        dense_share: float = 1.0,
    ) -> None:
        self.network, self.optimizer = network, Adam(network, max_norm, dense_share)
        self.envs, self.scaled = envs, scaled
        self.unit, self.rescalings, self.largest_reward = 1.0, 0, 0.0
        self.average: GainEstimate | None = None

    def values(self, rows: Array) -> Array:
        """The values of stored rows, in the units of the rewards."""
        return self.unit * self.network.predict(rows)[:, 0].astype(np.float64)

    def assess(
        self, steps: Transitions, discount: float, trace_decay: float, standardize: bool
    ) -> Rollout:
        """`steps` with their generalised advantages A, and their returns, A + V(s)."""
        values, next_values = map(self.values, self._value_inputs(steps))
        gain = self.average.update(steps, next_values - values) if self.average else 0.0
        advantages = generalized_advantages(
            steps.rewards - gain,
            values,
            next_values,
            steps.terminated,
            steps.ended,
            discount=discount,
            trace_decay=trace_decay,
            envs=self.envs,
        )
        returns = advantages + values
        if self.scaled:
            self.rescale(returns)
            self.largest_reward = max(self.largest_reward, float(np.abs(steps.rewards).max()))
        if standardize:
            # Steps with one available action have no gradient, and would shrink the variance.
            chosen = advantages[steps.masks.sum(axis=1) != 1]
            chosen = chosen if len(chosen) > 1 else advantages
            advantages = (advantages - chosen.mean()) / (chosen.std() or 1)
        else:
            advantages = advantages / (self.largest_reward or 1)
        tensor = self.network.tensor
        return Rollout(
            *self._inputs(steps),
            tensor(steps.masks) if steps.masks.size else None,
            tensor(steps.actions),
            tensor(advantages[:, None]),
            tensor(returns[:, None] / self.unit),
        )

    def loss(self, rollout: Rollout) -> Tensor:
        """The mean of (V(s) - return)^2."""
        inputs = rollout.inputs if rollout.critic_inputs is None else rollout.critic_inputs
        return squared_error(self.network(inputs), rollout.returns)

    def rescale(self, returns: Array) -> None:
        """Move `unit` towards the root mean square of `returns`, leaving every value as it is."""
        size = math.sqrt(np.mean(np.square(returns)))
        if size == 0:
            return
        self.rescalings += 1
        share = max(1 / self.rescalings, 0.1)
        unit = (1 - share) * self.unit + share * size
        with torch.no_grad():
            for part in self.network.layers[-1]:
                part *= self.unit / unit
        self.unit = unit

    def _value_inputs(self, steps: Transitions) -> tuple[Array, Array]:
        """What `values` reads, before and after each step."""
        return steps.observations, steps.next_observations

    def _inputs(self, steps: Transitions) -> tuple[Any, Any]:
        return self.network.inputs(steps.observations), None

    def state(self) -> dict[str, Any]:
        return super().state() | ({"average": self.average.state()} if self.average else {})

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.average:
            self.average.restore(state["average"])


class GainEstimate(Stateful):
    """The gain: a running mean of r + V(s') - V(s), which is subtracted from every reward.

    Along one trajectory the values telescope, and this is the mean reward. Where a time limit
    restarts it, they remove the transient effect of the start (Wan, Naik and Sutton 2021).
    """

    saved = ("gain", "updates")

    def __init__(self) -> None:
        self.gain, self.updates = 0.0, 0

    def update(self, steps: Transitions, value_changes: Array) -> float:
        """Update the gain from `steps` and their V(s') - V(s), and return it."""
        if steps.terminated.any():
            raise ValueError(
                "average_reward is for a task that never ends, and an episode of this one has "
                "terminated. Leave average_reward off."
            )
        self.updates += 1
        self.gain += max(1 / self.updates, 0.3) * (
            float(np.mean(steps.rewards + value_changes)) - self.gain
        )
        return self.gain


class ActionCritics:
    """One or more networks Q(s, a), each with an optimiser and a target network Q'."""

    def __init__(self, networks: list[Network], max_norm: float | None) -> None:
        self.networks, self.targets = networks, [network.clone() for network in networks]
        self.optimizers: list[Optimizer] = [Adam(network, max_norm) for network in networks]

    def lowest(self, inputs: Tensor, actions: Tensor, *, target: bool = False) -> Tensor:
        """min Q(s, a) over the networks, or over their `target` networks."""
        networks = self.targets if target else self.networks
        return reduce(torch.minimum, [network(inputs, actions) for network in networks])

    def fit(self, batch: Batch, targets: Tensor, step_size: float) -> float:
        """Take a gradient step on the mean of (Q(s, a) - target)^2, and return the last loss."""
        for optimizer in self.optimizers:
            values = optimizer.network(batch.observations, batch.actions)
            loss = optimizer_step(squared_error(values, targets), (optimizer, step_size))
        return loss

    def polyak_update(self, rate: float) -> None:
        """Move each target network the fraction `rate` of the way to its network."""
        for target, network in zip(self.targets, self.networks, strict=True):
            target.polyak_update(network, rate)
