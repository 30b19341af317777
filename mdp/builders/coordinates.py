"""Numbering states that are rows of integers, of any size and sign, in a hash table."""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, unsigned

_AT_ONCE = 64  # Rows whose places in memory are fetched together.


class Coordinates:
    """The states met so far, and the queue of those from which an episode goes on.

    Attributes:
        rows: State number n is `rows[n]`. Only the first `size` rows are in use.
        queue: State numbers, of which the first `queued` are in use.
    """

    def __init__(self, d: int) -> None:
        self.rows = np.empty((0, d), np.int64)
        self.queue = np.empty(0, np.int64)
        self.size = self.queued = 0
        self._in_queue = np.empty(0, np.bool_)
        self._slots = np.empty(0, np.int32)
        self._hashes = np.empty(_AT_ONCE + 1, np.uint64)

    def number(self, rows: Array, ends: Array, numbers: Array) -> None:
        """Write each row's number, and queue a state the first time it is met without `ends`."""
        if self.size + len(rows) > len(self.rows):
            self._grow(self.size + len(rows))
        table = self._slots, self.rows, self._in_queue, self.queue, self._hashes
        self.size, self.queued = _number(rows, ends, numbers, *table, self.size, self.queued)

    def order(self) -> Array:
        """The states' numbers, in the order in which their tuples sort."""
        rows, room = self.rows[: self.size], 0
        keys: list[Array] = []
        for column in rows.T:  # Sorting is quickest with as many columns as fit in one key.
            least = int(column.min())
            span = int(column.max()) - least + 1
            if span <= room:
                keys[-1] = keys[-1] * span + (column - least)
            else:
                keys.append(column - least if span < 2**62 else column)
                room = 2**62
            room //= span
        return np.argsort(keys[0]) if len(keys) == 1 else np.lexsort(keys[::-1])

    def _grow(self, needed: int) -> None:
        room, met = 1 << needed.bit_length(), self.rows[: self.size]
        in_queue, queue = self._in_queue[: self.size], self.queue[: self.queued]
        self.rows = np.empty((room, met.shape[1]), np.int64)
        self.queue, self._in_queue = np.empty(room, np.int64), np.empty(room, np.bool_)
        self._slots, self.size = np.full(4 * room, -1, np.int32), 0
        self.number(met, np.ones(len(met), np.bool_), np.empty(len(met), np.uint32))
        self._in_queue[: in_queue.size], self.queue[: queue.size] = in_queue, queue


@lean_kernel
def _number(
    rows: Array,
    ends: Array,
    numbers: Array,
    slots: Array,
    known: Array,
    in_queue: Array,
    queue: Array,
    hashes: Array,
    size: int,
    queued: int,
) -> tuple[int, int]:
    n, d, last = unsigned(rows.shape[0]), unsigned(rows.shape[1]), unsigned(slots.size - 1)
    one, at_once = unsigned(1), unsigned(_AT_ONCE)
    for first in range(unsigned(0), n, at_once):
        count = min(at_once, n - first)
        for i in range(count):
            mixed = unsigned(0)
            for j in range(d):
                mixed = (mixed + unsigned(rows[first + i, j])) * unsigned(0x9E3779B97F4A7C15)
                mixed ^= mixed >> unsigned(32)
            hashes[i] = (mixed * unsigned(0xD6E8FEB86659FD93) >> unsigned(32)) & last
        # Reads that wait for no branch overlap, so the search below finds them in the cache.
        touched = 0
        for i in range(count):
            guess = unsigned(max(slots[hashes[i]], 0))
            touched += known[guess, 0] + known[guess, d - one] + in_queue[guess]
        hashes[_AT_ONCE] = touched
        for i in range(count):
            row, slot = first + i, hashes[i]
            while True:
                if slots[slot] < 0:
                    slots[slot], in_queue[size] = size, False
                    for j in range(d):
                        known[size, j] = rows[row, j]
                    size += 1
                number, j = unsigned(slots[slot]), unsigned(0)
                while j < d and known[number, j] == rows[row, j]:
                    j += one
                if j == d:
                    break
                slot = (slot + one) & last
            numbers[row] = number
            if not (in_queue[number] or ends[row]):
                in_queue[number], queue[queued] = True, number
                queued += 1
    return size, queued
