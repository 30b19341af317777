"""Replay: stored steps, drawn at random in batches."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from deep.parts.buffers import Buffer, Columns, Transitions
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.rules import n_step_returns
from mdp._utils.kernels import kernel

TRACK_EVERY = 100


class Batch(NamedTuple):
    """Sampled steps: arrays as they are drawn, and tensors as they reach an update.

    The target of each is its return, plus its discount times the value of what comes next.
    Returns, discounts and weights are (n, 1) columns.
    """

    indices: Array
    observations: Any
    actions: Any
    returns: Any
    discounts: Any
    next_observations: Any
    next_masks: Any
    weights: Any = None


class Replay(Buffer):
    """Steps of one environment, sampled uniformly for `network`, with returns over n steps."""

    def __init__(
        self, capacity: int | None, columns: Columns, network: Network, scale_rewards: bool = False
    ) -> None:
        super().__init__(capacity, columns, "buffer_size")
        self.network, self.reward_unit = network, 0.0 if scale_rewards else 1.0

    def store(self, step: Transitions, count: int) -> None:
        """Add the agent's step number `count`."""
        self.add(step)
        self.track(count)

    def track(self, count: int) -> None:
        """Keep the network's normaliser up with the steps, a block at a time."""
        if count % TRACK_EVERY == 0 and (normalizer := self.network.observations.normalizer):
            latest = np.arange(self.cursor - TRACK_EVERY, self.cursor)
            normalizer.update(self.fields.observations[latest % self.size])

    def sample(self, count: int, rng: np.random.Generator, n_step: int, discount: float) -> Batch:
        """`count` steps, ready for an update."""
        return self.tensors(self.draw(count, rng, n_step, discount))

    def draw(self, count: int, rng: np.random.Generator, n_step: int, discount: float) -> Batch:
        """`count` steps, drawn with replacement."""
        return self.batch((rng.random(count) * self.size).astype(np.int64), n_step, discount)

    def batch(self, indices: Array, n_step: int | Array, discount: float) -> Batch:
        """The steps at `indices`, with returns over one `n_step`, or over one for each."""
        steps = self.fields
        returns, discounts, lasts = self._returns(indices, n_step, discount)
        return Batch(
            indices,
            steps.observations.take(indices, axis=0),
            steps.actions.take(indices, axis=0),
            returns,
            discounts,
            steps.next_observations.take(lasts, axis=0),
            steps.next_masks.take(lasts, axis=0),
        )

    def later(self, indices: Array, count: int) -> Array:
        """A row of the `count` steps that follow each of `indices`. An episode's last repeats."""
        columns = [indices]
        for _ in range(count):
            columns.append(self._returns(columns[-1], 2, 0.0)[2])
        return np.stack(columns[1:], axis=1)

    def _returns(
        self, indices: Array, n_step: int | Array, discount: float
    ) -> tuple[Array, Array, Array]:
        steps, lengths = self.fields, np.full(len(indices), n_step)
        ring = self.strides, self.cursor, self.kept
        return n_step_returns(
            indices, steps.rewards, steps.terminated, steps.ended, *ring, lengths, discount
        )

    def tensors(self, batch: Batch) -> Batch:
        """`batch` as the networks take it, with returns in units of a typical reward."""
        if not self.reward_unit and batch.returns.any():
            # The unit is fixed before anything is learned from a reward, so no value ever shifts.
            rewards = self.stored().rewards
            rewards = rewards if rewards.any() else batch.returns
            self.reward_unit = float(np.abs(rewards).sum() / np.count_nonzero(rewards))
        inputs, tensor = self.network.inputs, self.network.tensor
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

    def in_reward_units(self, values: Tensor) -> Array:
        """A network's values in the units of the env's rewards."""
        return values.cpu().numpy().astype(np.float64) * (self.reward_unit or 1)


class PrioritizedReplay(Replay):
    """Draws a step with probability proportional to (|error| + floor)^0.6 (Schaul et al. 2016).

    A new step gets the highest priority seen, and a kept step has a higher floor. A batch's
    weights, (1 / probability)^correction scaled to at most 1, undo the bias when correction is 1.
    """

    saved = (*Buffer.saved, "highest", "correction")
    EXPONENT, FLOOR, KEPT_FLOOR = 0.6, 1e-3, 1.0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A binary tree in which node k is the sum of nodes 2k and 2k + 1.
        self.leaves = 2 ** math.ceil(math.log2(self.capacity))
        self.tree, self.highest, self.correction = np.zeros(2 * self.leaves), 1.0, 1.0

    def draw(self, count: int, rng: np.random.Generator, n_step: int, discount: float) -> Batch:
        indices = _descend(self.tree, (np.arange(count) + rng.random(count)) / count)
        priorities = self.tree[self.leaves + indices, None]
        weights = (priorities.min() / priorities) ** self.correction
        return self.batch(indices, n_step, discount)._replace(weights=weights)

    def prioritize(self, indices: Array, errors: Array) -> None:
        """Set the priorities of the steps at `indices` from their latest errors."""
        floors = np.where(indices < self.kept, self.KEPT_FLOOR, self.FLOOR)
        priorities = (np.abs(errors) + floors) ** self.EXPONENT
        self.highest = max(self.highest, float(priorities.max()))
        _assign(self.tree, indices, priorities)

    def _added(self, place: slice) -> None:
        indices = np.arange(place.start, place.stop)
        _assign(self.tree, indices, np.full(len(indices), self.highest))

    def state(self) -> dict[str, Any]:
        return super().state() | {"priorities": self.tree[self.leaves :][: self.size]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.tree[:] = 0
        _assign(self.tree, np.arange(self.size), state["priorities"].reshape(self.size))


@kernel
def _assign(tree: Array, indices: Array, priorities: Array) -> None:
    for row, index in enumerate(indices):
        node = len(tree) // 2 + index
        tree[node] = priorities[row]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def _descend(tree: Array, quantiles: Array) -> Array:
    indices = np.empty(len(quantiles), np.int64)
    for row, quantile in enumerate(quantiles):
        node, mass = 1, quantile * tree[1]
        while node < len(tree) // 2:
            node *= 2
            # The second test keeps rounding from leading to a leaf that holds no step.
            if mass >= tree[node] and tree[node + 1] > 0:
                node, mass = node + 1, mass - tree[node]
        indices[row] = node - len(tree) // 2
    return indices
