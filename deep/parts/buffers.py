"""Steps as networks see them, and a buffer of the latest."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import numpy as np

from deep.parts.state import Stateful
from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import FileError

Columns = list[np.dtype[Any]]  # The type of one row of each field of `Transitions`.
_FIRST_ROWS = 1024


class Transitions(NamedTuple):
    """Steps, one to a row, in a network's terms. Masks have no columns if there are none.

    In a batch of seeds, each field has a leading axis for them.
    """

    observations: Array
    masks: Array
    actions: Array
    rewards: Array
    next_observations: Array
    next_masks: Array
    terminated: Array
    ended: Array  # Terminated or truncated.

    def masked(self, width: int) -> Transitions:
        """These steps with masks of `width` actions, which allow them all if there were none."""
        if self.masks.shape[-1] == width:
            return self
        masks, next_masks = np.ones((2, *self.masks.shape[:-1], width), bool)
        return self._replace(masks=masks, next_masks=next_masks)


class JointStep(Transitions):
    """One step of many agents. Those that go on lead the next joint step, in the same order."""


class Buffer(Stateful):
    """The latest `capacity` steps. The first `kept` are never overwritten.

    The default capacity is a million steps, or as many as fit in 1 GiB. Arrays grow as it fills.

    Attributes:
        width: The most rows in one `JointStep`, if it is to be `full` after a fixed number of them.
        strides: Once it holds a `JointStep`: how many rows on each agent's next step comes.
    """

    saved: ClassVar[tuple[str, ...]] = ("size", "cursor", "kept")
    per_seed: ClassVar[tuple[str, ...]] = ("fields",)

    def __init__(self, capacity: int | None, columns: Columns, setting: str) -> None:
        row_bytes = sum(column.itemsize for column in columns)
        capacity = capacity or max(min(1_000_000, 2**30 // row_bytes), 1)
        require_memory(capacity * row_bytes, f"A buffer of {capacity:,} steps", f"Lower {setting}.")
        rows = min(capacity, _FIRST_ROWS)
        self.fields = Transitions(*(np.zeros((rows, *c.shape), c.base) for c in columns))
        self.row_bytes = row_bytes
        self._seeds: tuple[slice, ...] = ()  # The index of every seed.
        self.capacity, self.size, self.cursor, self.kept = capacity, 0, 0, 0
        self.setting, self.width = setting, 1
        self.strides, self._joint_rows, self._joint_steps = np.ones(0, np.int32), 0, 0

    def __len__(self) -> int:
        return self.size

    @property
    def full(self) -> bool:
        return max(self.size, self._joint_steps * self.width) + self.width > self.capacity

    @property
    def length(self) -> int:
        """How many steps have been added since it was drained, counting a joint step once."""
        return self._joint_steps or self.size

    def add(self, steps: Transitions) -> None:
        """Store `steps`, in place of the oldest if there is no room."""
        if isinstance(steps, JointStep):
            self._link(steps)
        if steps.masks.shape[-1] != self.fields.masks.shape[-1]:
            steps = self._with_masks(steps)
        count, room = steps.ended.shape[-1], self.capacity - self.cursor
        if count > room:
            self.add(Transitions(*(field[*self._seeds, :room] for field in steps)))
            self.add(Transitions(*(field[*self._seeds, room:] for field in steps)))
            return
        place = slice(self.cursor, self.cursor + count)
        self._reserve(place.stop)
        index = (*self._seeds, place)
        for field, values in zip(self.fields, steps, strict=True):
            field[index] = values
        self._added(place)
        self.size = max(self.size, place.stop)
        self.cursor = place.stop if place.stop < self.capacity else self.kept

    def stored(self) -> Transitions:
        """Views of the rows in use."""
        return Transitions(*(field[*self._seeds, : self.size] for field in self.fields))

    def drain(self) -> Transitions:
        """The rows in use, which later steps will now overwrite."""
        steps, self.size, self.cursor, self._joint_steps = self.stored(), 0, 0, 0
        return steps

    def truncate(self, envs: int) -> None:
        """Mark the latest step of each of `envs` environments as the last of its episode."""
        count = min(self._joint_rows or envs, self.size - self.kept)
        self.fields.ended[..., self._ring(np.arange(-count, 0))] = True

    def keep_strides(self) -> Array:
        """`strides`, with a place for each row."""
        if not self.strides.size:
            self.strides = np.ones(self.capacity, np.int32)
        return self.strides

    def stacked(self, parts: list[Any]) -> None:
        self._seeds = (slice(None),)

    def _reserve(self, rows: int) -> None:
        """Have room for `rows`. The last growth comes early, so that copying takes little more."""
        old, axis = self.fields, len(self._seeds)
        if rows > (held := old.rewards.shape[-1]):
            rows = 2 * rows if 8 * rows < self.capacity else self.capacity
            shapes = [(*x.shape[:axis], rows, *x.shape[axis + 1 :]) for x in old]
            self.fields = Transitions(*map(np.zeros, shapes, [x.dtype for x in old]))
            for field, values in zip(self.fields, old, strict=True):
                field[*self._seeds, :held] = values

    def _link(self, steps: JointStep) -> None:
        self._joint_rows, self._joint_steps = len(steps.ended), self._joint_steps + 1
        rows, places = np.arange(self._joint_rows), np.cumsum(~steps.ended) - 1
        self.keep_strides()[self._ring(rows)] = np.maximum(self._joint_rows - rows + places, 1)

    def _ring(self, offsets: Array) -> Array:
        """The rows that lie this far from the cursor."""
        return self.kept + (self.cursor - self.kept + offsets) % (self.capacity - self.kept)

    def _with_masks(self, steps: Transitions) -> Transitions:
        """An env may show its first mask late. Steps that came without one allowed every action."""
        width = max(steps.masks.shape[-1], self.fields.masks.shape[-1])
        self.fields = self.fields.masked(width)
        return steps.masked(width)

    def _added(self, place: slice) -> None:
        """Note that the rows at `place` are new."""

    def state(self) -> dict[str, Any]:
        links = {
            "strides": self.strides[: self.size],
            "joint": [self._joint_rows, self._joint_steps],
        }
        return (
            super().state() | {"fields": list(self.stored())} | (links if self._joint_rows else {})
        )

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if not 0 <= self.kept <= self.cursor <= self.size:
            raise ValueError(f"its buffer of {self.size} steps stands at step {self.cursor}")
        if self.size > self.capacity or self.cursor == self.capacity:
            raise FileError(f"The {self.size:,} saved steps need a larger {self.setting}.")
        self._reserve(self.size)
        steps = self._with_masks(Transitions(*state["fields"]))
        for field, values in zip(self.stored(), steps, strict=True):
            field[...] = values
        if "strides" in state:
            self.keep_strides()[: self.size] = np.maximum(state["strides"], 1)
            self._joint_rows, self._joint_steps = state["joint"]
        if self.width > 1 and self.full:
            raise FileError(f"The {self.size:,} saved steps need a larger {self.setting}.")
