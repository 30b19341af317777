"""Steps as networks see them, and a buffer of the latest."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import numpy as np

from deep.parts.observations import Array
from deep.parts.state import Stateful
from mdp.checks import require_memory
from mdp.errors import FileError

Columns = list[np.dtype[Any]]  # The type of one row of each field of `Transitions`.


class Transitions(NamedTuple):
    """Steps, one to a row, in a network's terms. Masks have no columns if there are none."""

    observations: Array
    masks: Array
    actions: Array
    rewards: Array
    next_observations: Array
    next_masks: Array
    terminated: Array
    ended: Array  # Terminated, or cut short.

    def masked(self, width: int) -> Transitions:
        """These steps with masks of `width` actions, which allow them all if there were none."""
        if self.masks.shape[1] == width:
            return self
        masks, next_masks = np.ones((2, len(self.masks), width), bool)
        return self._replace(masks=masks, next_masks=next_masks)


class Buffer(Stateful):
    """The latest `capacity` steps. The first `kept` are never overwritten.

    The default capacity is a million steps, or as many as fit in 1 GiB.
    """

    saved: ClassVar[tuple[str, ...]] = ("size", "cursor", "kept")

    def __init__(self, capacity: int | None, columns: Columns, setting: str) -> None:
        row_bytes = sum(column.itemsize for column in columns)
        capacity = capacity or max(min(1_000_000, 2**30 // row_bytes), 1)
        require_memory(capacity * row_bytes, f"A buffer of {capacity:,} steps", f"Lower {setting}.")
        self.fields = Transitions(*(np.zeros((capacity, *c.shape), c.base) for c in columns))
        self.capacity, self.size, self.cursor, self.kept = capacity, 0, 0, 0
        self.setting = setting

    def __len__(self) -> int:
        return self.size

    @property
    def full(self) -> bool:
        return self.size == self.capacity

    def add(self, steps: Transitions) -> None:
        """Store `steps`, in place of the oldest if there is no room."""
        if steps.masks.shape[1] != self.fields.masks.shape[1]:
            steps = self._with_masks(steps)
        count = min(len(steps.rewards), self.capacity - self.cursor)
        if count < len(steps.rewards):
            self.add(Transitions(*(field[:count] for field in steps)))
            self.add(Transitions(*(field[count:] for field in steps)))
            return
        place = slice(self.cursor, self.cursor + count)
        for field, values in zip(self.fields, steps, strict=True):
            field[place] = values
        self._added(place)
        self.size = max(self.size, place.stop)
        self.cursor = place.stop if place.stop < self.capacity else self.kept

    def stored(self) -> Transitions:
        """Views of the rows in use."""
        return Transitions(*(field[: self.size] for field in self.fields))

    def drain(self) -> Transitions:
        """The rows in use, which later steps will now overwrite."""
        steps, self.size, self.cursor = self.stored(), 0, 0
        return steps

    def cut(self, envs: int) -> None:
        """Mark the latest step of each of `envs` environments as the last of its episode."""
        stop = self.cursor if self.cursor > self.kept else self.size
        self.fields.ended[max(stop - envs, 0) : stop] = True

    def _with_masks(self, steps: Transitions) -> Transitions:
        """An env may show its first mask late. Steps that came without one allowed every action."""
        width = max(steps.masks.shape[1], self.fields.masks.shape[1])
        self.fields = self.fields.masked(width)
        return steps.masked(width)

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
        steps = self._with_masks(Transitions(*state["fields"]))
        for field, values in zip(self.stored(), steps, strict=True):
            field[...] = values
