"""Critics: V(s), which turns steps into advantages, and Q(s, a) for continuous actions."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deep.parts.buffers import Transitions
from deep.parts.networks import Network
from deep.parts.optimizers import Adam
from deep.parts.recurrent import Sequences
from deep.parts.state import Stateful
from deep.parts.streams import Streams
from deep.rules import generalized_advantages
from mdp._utils.arrays import Array


class Rollout(NamedTuple):
    """The steps since the last update, as tensors."""

    inputs: Any  # `Sequences`, for a recurrent network.
    critic_inputs: Any  # None if they are the same.
    masks: Tensor | None
    actions: Tensor
    advantages: Tensor
    returns: Tensor  # In the critic's units.
    log_probabilities: Any = None  # Of the actions, under the policy that took them.

    def minibatches(self, size: int | None, streams: Streams) -> list[Rollout]:
        """The steps in a random order, `size` at a time. Each seed has its own order."""
        *seeds, count = self.returns.shape
        if size is None or size >= count:
            return [self]
        if isinstance(self.inputs, Sequences):
            batches = self.inputs.batches(size, streams)
            return [Rollout._make(None if x is None else x[rows] for x in self) for rows in batches]
        order = streams.permutation(count)
        order += np.arange(0, order.size, count).reshape(*seeds, 1)
        fields = [None if x is None else x.flatten(0, len(seeds)) for x in self]
        batches = [order[..., start : start + size] for start in range(0, count, size)]
        return [Rollout._make(None if x is None else _take(x, i) for x in fields) for i in batches]


def _take(rows: Tensor, indices: Array) -> Tensor:
    """`rows[indices]`, which on the CPU NumPy finds several times as fast."""
    if rows.is_cpu:
        return torch.from_numpy(rows.numpy().take(indices, axis=0))
    return rows[torch.from_numpy(indices)]


class Critic(Stateful):
    """V(s) = unit x network(s). With `unit` near the size of the returns, the network works with
    numbers near 1, whatever the scale of the rewards.

    Attributes:
        explained_variance: 1 - Var(return - V) / Var(return), on the latest rollout.
    """

    saved = ("network", "optimizer", "unit", "rescalings")
    per_seed = ("unit", "rescalings", "largest_reward", "explained_variance")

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
        self.unit, self.rescalings, self.largest_reward = map(np.array, (1.0, 0, 0.0))
        self.explained_variance = np.array(0.0)
        self.average: GainEstimate | None = None

    def values(self, rows: Array) -> Array:
        """The values of stored rows, in the units of the rewards."""
        return self.unit[..., None] * self.network.predict(rows)[..., 0]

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
        spread = _or_one(returns.var(axis=-1))
        self.explained_variance[...] = 1 - advantages.var(axis=-1) / spread
        if self.scaled:
            self.rescale(returns)
            largest = np.abs(steps.rewards).max(axis=-1)
            np.maximum(self.largest_reward, largest, out=self.largest_reward)
        if standardize:
            # Steps with one available action have no gradient, and would shrink the variance.
            advantages = _standardized(advantages, steps.masks.sum(axis=-1) != 1)
        else:
            advantages = advantages / _or_one(self.largest_reward)[..., None]
        tensor = self.network.tensor
        return Rollout(
            *self._inputs(steps),
            tensor(steps.masks) if steps.masks.size else None,
            tensor(steps.actions),
            tensor(advantages),
            tensor(returns / self.unit[..., None]),
        )

    def loss(self, rollout: Rollout) -> Tensor:
        """Each step's (V(s) - return)^2."""
        inputs = rollout.inputs if rollout.critic_inputs is None else rollout.critic_inputs
        return functional.mse_loss(
            self.network(inputs).squeeze(-1), rollout.returns, reduction="none"
        )

    def rescale(self, returns: Array) -> None:
        """Move `unit` towards the root mean square of `returns`, leaving every value as it is."""
        size = np.sqrt(np.square(returns).mean(axis=-1))
        self.rescalings += size > 0
        share = np.maximum(1 / _or_one(self.rescalings), 0.1) * (size > 0)
        unit = (1 - share) * self.unit + share * size
        ratio = self.network.tensor(np.array(self.unit / unit))
        matrix, bias = self.network.views.layers[-1]
        matrix *= ratio[..., None, None]
        bias *= ratio[..., None]
        self.unit[...] = unit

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


def _standardized(values: Array, counted: Array) -> Array:
    """`values` less their mean, over their standard deviation: of those `counted`, if several."""
    counted = counted | (counted.sum(axis=-1, keepdims=True) < 2)
    shares = counted / counted.sum(axis=-1, keepdims=True)
    centred = values - (shares * values).sum(axis=-1, keepdims=True)
    deviation = np.sqrt((shares * centred**2).sum(axis=-1, keepdims=True))
    # Equal values differ from their mean by rounding error, which must not be magnified.
    varies = deviation > 1e-12 * np.abs(values).max(axis=-1, keepdims=True)
    return centred / np.where(varies, deviation, np.inf)


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1)


class GainEstimate(Stateful):
    """The gain: a running mean of r + V(s') - V(s), which is subtracted from every reward.

    Along one trajectory the values telescope, and this is the mean reward. Where a time limit
    restarts it, they remove the transient effect of the start (Wan, Naik and Sutton 2021).
    """

    saved, per_seed = ("gain", "updates"), ("gain",)

    def __init__(self) -> None:
        self.gain, self.updates = np.array(0.0), 0

    def update(self, steps: Transitions, value_changes: Array) -> Array:
        """Update the gain from `steps` and their V(s') - V(s), and return it."""
        if steps.terminated.any():
            raise ValueError(
                "average_reward is for a task that never ends, and an episode of this one has "
                "terminated. Leave average_reward off."
            )
        self.updates += 1
        latest = np.mean(steps.rewards + value_changes, axis=-1)
        self.gain += max(1 / self.updates, 0.3) * (latest - self.gain)
        return self.gain[..., None]


def lowest_q(critics: list[Network], inputs: Tensor, actions: Tensor) -> Tensor:
    """min Q(s, a) over the critics. It has a gradient for the actions, but not for the weights."""
    values = [critic(inputs, actions, constant=True) for critic in critics]
    return reduce(torch.minimum, values).squeeze(-1)


def q_values(critics: list[Network], observations: Any, actions: Array) -> Array:
    """`lowest_q` for a batch of the environment's observations and the network's actions."""
    first = critics[0]
    inputs = first.inputs(first.observations.encode(observations))
    if len(actions) != len(inputs):
        raise ValueError(f"{len(inputs)} observations need as many actions, not {len(actions)}.")
    with torch.no_grad():
        return lowest_q(critics, inputs, first.tensor(actions)).cpu().numpy().astype(np.float64)
