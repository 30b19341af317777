"""Stored steps: a rollout for on-policy agents, and replay for the others."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from deep.parts.observations import Array, Observations
from deep.parts.spaces import Actions
from deep.parts.state import Stateful
from deep.rules import n_step_returns
from mdp.checks import require_memory
from mdp.errors import FileError
from mdp.kernels import kernel


class Steps(NamedTuple):
    """Steps, one to a row, in a network's terms. Masks have no columns if there are none."""

    observations: Array
    masks: Array
    actions: Array
    rewards: Array
    next_observations: Array
    next_masks: Array
    terminated: Array
    ended: Array  # Terminated, or cut short.


class Batch(NamedTuple):
    """Sampled steps: arrays as they leave a buffer, and tensors as they reach an update.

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


def columns(observations: Observations, actions: Actions, masked: bool) -> list[np.dtype[Any]]:
    """The type of one row of each field of `Steps`."""
    seen = np.dtype((observations.dtype, observations.shape))
    mask = np.dtype((np.bool_, (actions.size * masked,)))
    action = np.dtype(np.int64) if actions.discrete else np.dtype((np.float32, (actions.size,)))
    return [seen, mask, action, np.dtype(np.float64), seen, mask, np.dtype(bool), np.dtype(bool)]


def default_capacity(columns: list[np.dtype[Any]]) -> int:
    """A million steps, or as many as fit in 1 GiB."""
    return max(min(1_000_000, 2**30 // sum(column.itemsize for column in columns)), 1)


class Buffer(Stateful):
    """The latest `capacity` steps. The first `kept` are never overwritten."""

    saved: ClassVar[tuple[str, ...]] = ("size", "cursor", "kept")

    def __init__(self, capacity: int, columns: list[np.dtype[Any]], setting: str) -> None:
        row_bytes = sum(column.itemsize for column in columns)
        require_memory(capacity * row_bytes, f"A buffer of {capacity:,} steps", f"Lower {setting}.")
        self.fields = Steps(*(np.zeros((capacity, *c.shape), c.base) for c in columns))
        self.capacity, self.size, self.cursor, self.kept = capacity, 0, 0, 0
        self.setting = setting

    def add(self, steps: Steps) -> None:
        """Store `steps`, in place of the oldest if there is no room."""
        count = min(len(steps.rewards), self.capacity - self.cursor)
        if count < len(steps.rewards):
            self.add(Steps(*(field[:count] for field in steps)))
            self.add(Steps(*(field[count:] for field in steps)))
            return
        place = slice(self.cursor, self.cursor + count)
        for field, values in zip(self.fields, steps, strict=True):
            field[place] = values
        self._added(place)
        self.size = max(self.size, place.stop)
        self.cursor = place.stop if place.stop < self.capacity else self.kept

    def stored(self) -> Steps:
        """Views of the rows in use."""
        return Steps(*(field[: self.size] for field in self.fields))

    def drain(self) -> Steps:
        """The rows in use, which later steps will now overwrite."""
        steps, self.size, self.cursor = self.stored(), 0, 0
        return steps

    def cut(self, envs: int) -> None:
        """Mark the latest step of each of `envs` environments as the last of its episode."""
        stop = self.cursor if self.cursor > self.kept else self.size
        self.fields.ended[max(stop - envs, 0) : stop] = True

    def _added(self, place: slice) -> None:
        """Note that the rows at `place` are new."""

    def state(self) -> dict[str, Any]:
        return super().state() | {"fields": list(self.stored())}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if not 0 <= self.kept <= self.cursor <= self.size:
            raise ValueError(f"its buffer of {self.size} steps stands at step {self.cursor}")
        if self.size > self.capacity or self.cursor == self.capacity:
            raise FileError(f"The {self.size:,} saved steps need a larger {self.setting}.")
        for field, values in zip(self.stored(), state["fields"], strict=True):
            field[...] = values


class Replay(Buffer):
    """Steps of one environment, sampled uniformly, with returns over `n_step` steps."""

    def __init__(self, capacity: int, columns: list[np.dtype[Any]]) -> None:
        super().__init__(capacity, columns, "buffer_size")

    def sample(self, count: int, rng: np.random.Generator, n_step: int, discount: float) -> Batch:
        """`count` steps, drawn with replacement."""
        return self.batch((rng.random(count) * self.size).astype(np.int64), n_step, discount)

    def batch(self, indices: Array, n_step: int, discount: float) -> Batch:
        """The steps at `indices`."""
        steps = self.fields
        returns, discounts, lasts = n_step_returns(
            indices,
            steps.rewards,
            steps.terminated,
            steps.ended,
            self.cursor,
            self.kept,
            n_step,
            discount,
        )
        return Batch(
            indices,
            steps.observations.take(indices, axis=0),
            steps.actions.take(indices, axis=0),
            returns,
            discounts,
            steps.next_observations.take(lasts, axis=0),
            steps.next_masks.take(lasts, axis=0),
        )


class PrioritizedReplay(Replay):
    """Draws a step with probability proportional to (|error| + floor)^0.6 (Schaul et al. 2016).

    A new step gets the highest priority seen, and a kept step has a higher floor. A batch's
    weights, (1 / probability)^correction scaled to at most 1, undo the bias when correction is 1.
    """

    saved = (*Buffer.saved, "highest", "correction")
    EXPONENT, FLOOR, KEPT_FLOOR = 0.6, 1e-3, 1.0

    def __init__(self, capacity: int, columns: list[np.dtype[Any]]) -> None:
        super().__init__(capacity, columns)
        # A binary tree in which node k is the sum of nodes 2k and 2k + 1.
        self.leaves = 2 ** math.ceil(math.log2(capacity))
        self.tree, self.highest, self.correction = np.zeros(2 * self.leaves), 1.0, 1.0

    def sample(self, count: int, rng: np.random.Generator, n_step: int, discount: float) -> Batch:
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
