"""Replay: stored steps, drawn at random in batches."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from deep.parts.buffers import Buffer, Columns, Transitions
from deep.parts.networks import Network
from deep.parts.state import by_seed
from deep.parts.streams import Streams
from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel

TRACK_EVERY = 100


class Batch(NamedTuple):
    """Sampled steps: arrays as they are drawn, and tensors as they reach an update.

    The target of each is its return, plus its discount times the value of what comes next. The
    return sums up to n rewards, and the discount is then discount^n, or 0 after a termination.
    """

    indices: Array
    observations: Any
    actions: Any
    returns: Any
    discounts: Any
    next_observations: Any
    next_masks: Any
    weights: Any = None  # Importance weights, under prioritised replay.


class Ring(NamedTuple):
    """Where a buffer's steps lie. It wraps to `kept`, and the newest is just before `cursor`.

    A step's successor is the next row or, if there are `strides`, that many rows on.
    """

    strides: Array
    cursor: int
    kept: int
    capacity: int


def updates_due(agent: Any, latest: Transitions) -> int:
    """How many updates follow the `latest` step of an agent that learns from replay."""
    every = agent.update_every
    due = all(latest.ended) if every == "episode" else agent.steps % every == 0
    return agent.updates if due and agent.steps >= agent.warmup_steps else 0


class Replay(Buffer):
    """Steps of one environment, sampled uniformly for `network`, with returns over n steps.

    Attributes:
        reward_unit: The unit in which the network learns values, or 0 until a reward sets it.
    """

    per_seed = (*Buffer.per_seed, "reward_unit")

    def __init__(
        self, capacity: int | None, columns: Columns, network: Network, scale_rewards: bool = False
    ) -> None:
        super().__init__(capacity, columns, "buffer_size")
        self.network, self.reward_unit = network, np.array(0.0 if scale_rewards else 1.0)

    def store(self, step: Transitions, count: int) -> None:
        """Add the agent's step number `count`."""
        self.add(step)
        self.track(count)

    def track(self, count: int) -> None:
        """Keep the network's normaliser up with the steps, a block at a time."""
        if count % TRACK_EVERY == 0 and (normalizer := self.network.observations.normalizer):
            latest = np.arange(self.cursor - TRACK_EVERY, self.cursor)
            normalizer.update(self.fields.observations.take(latest % self.size, axis=-2))

    def until_tracking(self, count: int) -> int:
        """How many steps after number `count` the normaliser next changes."""
        return (
            TRACK_EVERY - count % TRACK_EVERY
            if self.network.observations.normalizer
            else sys.maxsize
        )

    def sample(self, count: int, streams: Streams, n_step: int, discount: float) -> Batch:
        """`count` steps, ready for an update."""
        return self.tensors(self.batch(self.draw(count, streams), n_step, discount))

    def draw(self, count: int, streams: Streams) -> Array:
        """The indices of `count` steps, drawn with replacement."""
        return (streams.random((*self.reward_unit.shape, count)) * self.size).astype(np.int64)

    def batch(self, indices: Array, n_step: int | Array, discount: float) -> Batch:
        """The steps at `indices`, with returns over one `n_step`, or over one for each."""
        steps, lengths = self.fields, np.full(indices.shape, n_step)
        outcomes = by_seed(steps.rewards), by_seed(steps.terminated), by_seed(steps.ended)
        found = n_step_returns(by_seed(indices), by_seed(lengths), *outcomes, self.ring, discount)
        returns, discounts, lasts = (each.reshape(indices.shape) for each in found)
        seen, actions = self.rows(indices, steps.observations, steps.actions)
        following, masks = self.rows(lasts, steps.next_observations, steps.next_masks)
        return Batch(indices, seen, actions, returns, discounts, following, masks)

    def rows(self, indices: Array, *fields: Array) -> list[Array]:
        """The rows of these fields at `indices`, where a seed's indices are into its own steps."""
        if self._seeds:
            seeds, held = self.fields.rewards.shape
            indices = indices + np.arange(0, seeds * held, held)[:, None]
            fields = tuple(field.reshape(seeds * held, *field.shape[2:]) for field in fields)
        return [field.take(indices, axis=0) for field in fields]

    def later(self, indices: Array, count: int) -> Array:
        """The `count` steps that follow each of `indices`, in turn. An episode's last repeats."""
        found = _later_steps(by_seed(indices), by_seed(self.fields.ended), self.ring, count)
        return found.reshape(*indices.shape[:-1], -1)

    @property
    def ring(self) -> Ring:
        return Ring(self.strides, self.cursor, self.kept, self.capacity)

    def tensors(self, batch: Batch) -> Batch:
        """`batch` as the networks take it, with returns in units of a typical reward."""
        units = self.reward_unit[..., None]
        if np.count_nonzero(units) < units.size:
            self._set_reward_units(batch.returns)
            units = units + (units == 0)
        inputs, tensor = self.network.inputs, self.network.tensor
        return Batch(
            batch.indices,
            inputs(batch.observations),
            tensor(batch.actions),
            tensor(batch.returns / units),
            tensor(batch.discounts),
            inputs(batch.next_observations),
            tensor(batch.next_masks) if batch.next_masks.size else None,
            None if batch.weights is None else tensor(batch.weights),
        )

    def _set_reward_units(self, returns: Array) -> None:
        """Fix a seed's unit before it learns from its first reward, so that no value shifts."""
        units, returns = self.reward_unit.reshape(-1), by_seed(returns)
        for seed in np.flatnonzero((units == 0) & returns.any(axis=1)):
            rewards = by_seed(self.fields.rewards)[seed, : self.size]
            rewards = rewards if rewards.any() else returns[seed]
            units[seed] = np.abs(rewards).sum() / np.count_nonzero(rewards)


@inner_kernel
def _successor(step: int, ring: Ring) -> int:
    """The row of the next step, or `step` if that is not stored yet."""
    stride, length = ring.strides[step] if len(ring.strides) else 1, ring.capacity - ring.kept
    if stride >= ring.cursor - step + (length if step >= ring.cursor else 0):
        return step
    return step + stride - (length if step + stride >= ring.capacity else 0)


@kernel
def n_step_returns(
    starts: Array,
    lengths: Array,
    rewards: Array,
    terminated: Array,
    ended: Array,
    ring: Ring,
    discount: float,
) -> tuple[Array, Array, Array]:
    """From each start: r + discount r' + ... over its length, or to the end of the episode.

    Returns the sums, the discounts on what follows them, and each sum's last step.
    """
    returns, discounts = np.empty(starts.shape), np.empty(starts.shape, np.float32)
    lasts = np.empty(starts.shape, np.int64)
    for seed in range(len(starts)):
        for row in range(starts.shape[1]):  # Without branches, the reads from memory overlap.
            returns[seed, row] = rewards[seed, starts[seed, row]]
            discounts[seed, row] = terminated[seed, starts[seed, row]]
        for row in range(starts.shape[1]):
            step, weight = starts[seed, row], discount
            for _ in range(lengths[seed, row] - 1):
                following = _successor(step, ring)
                if ended[seed, step] or following == step:
                    break
                step = following
                returns[seed, row] += weight * rewards[seed, step]
                weight *= discount
            discounts[seed, row] = 0.0 if terminated[seed, step] else weight
            lasts[seed, row] = step
    return returns, discounts, lasts


@kernel
def _later_steps(starts: Array, ended: Array, ring: Ring, count: int) -> Array:
    later = np.empty((*starts.shape, count), np.int64)
    for seed in range(len(starts)):
        for column in range(count):
            for row in range(starts.shape[1]):
                step = later[seed, row, column - 1] if column else starts[seed, row]
                following = _successor(step, ring)
                later[seed, row, column] = step if ended[seed, step] else following
    return later


class PrioritizedReplay(Replay):
    """Draws a step with probability proportional to (|error| + floor)^0.6 (Schaul et al. 2016).

    A new step gets the highest priority seen, and a kept step has a higher floor. A batch's
    weights, (1 / probability)^correction scaled to at most 1, undo the bias when correction is 1.
    """

    saved = (*Buffer.saved, "highest", "correction")
    per_seed = (*Replay.per_seed, "tree", "highest")
    EXPONENT, FLOOR, KEPT_FLOOR = 0.6, 1e-3, 1.0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A binary tree in which node k is the sum of nodes 2k and 2k + 1.
        self.leaves = 2 ** math.ceil(math.log2(self.capacity))
        self.tree, self.highest, self.correction = np.zeros(2 * self.leaves), np.array(1.0), 1.0

    def draw(self, count: int, streams: Streams) -> Array:
        quantiles = (np.arange(count) + streams.random((*self.highest.shape, count))) / count
        return _descend(by_seed(self.tree), by_seed(quantiles)).reshape(quantiles.shape)

    def batch(self, indices: Array, n_step: int | Array, discount: float) -> Batch:
        priorities = np.take_along_axis(self.tree, self.leaves + indices, axis=-1)
        weights = (priorities.min(axis=-1, keepdims=True) / priorities) ** self.correction
        return super().batch(indices, n_step, discount)._replace(weights=weights)

    def prioritize(self, indices: Array, errors: Array) -> None:
        """Set the priorities of the steps at `indices` from their latest errors."""
        floors = np.where(indices < self.kept, self.KEPT_FLOOR, self.FLOOR)
        priorities = (np.abs(errors) + floors) ** self.EXPONENT
        np.maximum(self.highest, priorities.max(axis=-1), out=self.highest)
        self._set_priorities(indices, priorities)

    def _added(self, place: slice) -> None:
        indices = np.zeros((*self.highest.shape, 1), np.int64) + np.arange(place.start, place.stop)
        self._set_priorities(indices, np.zeros(indices.shape) + self.highest[..., None])

    def _set_priorities(self, indices: Array, priorities: Array) -> None:
        _assign(by_seed(self.tree), by_seed(indices), by_seed(priorities))

    def state(self) -> dict[str, Any]:
        return super().state() | {"priorities": self.tree[self.leaves :][: self.size]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.tree[:] = 0
        self._set_priorities(np.arange(self.size), state["priorities"].reshape(self.size))


@kernel
def _assign(trees: Array, indices: Array, priorities: Array) -> None:
    for seed, tree in enumerate(trees):
        for row, index in enumerate(indices[seed]):
            node = len(tree) // 2 + index
            tree[node] = priorities[seed, row]
            while node > 1:
                node //= 2
                tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def _descend(trees: Array, quantiles: Array) -> Array:
    indices = np.empty(quantiles.shape, np.int64)
    for seed, tree in enumerate(trees):
        for row, quantile in enumerate(quantiles[seed]):
            node, mass = 1, quantile * tree[1]
            while node < len(tree) // 2:
                node *= 2
                # The second test keeps rounding from leading to a leaf that holds no step.
                if mass >= tree[node] and tree[node + 1] > 0:
                    node, mass = node + 1, mass - tree[node]
            indices[seed, row] = node - len(tree) // 2
    return indices
