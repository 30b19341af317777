"""The storage of a batched search: a buffer of outcomes, and a hash table of states."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.builders.amounts import NamedAmounts
from mdp.builders.assemble import check_size
from mdp.builders.rows import Rows
from mdp.builders.search import Numbering
from mdp.models.arguments import MIN_PROBABILITY

BATCH_SIZE = 2**13
"""States in one call: enough to amortise Python's overhead, and few enough to fit in the cache."""

# The columns: state-action pair, next state, probability, reward and terminated.
_TYPES = (np.uint32, np.uint32, np.float64, np.float64, np.bool_)
# Blocks grow fast to this many outcomes, since the allocator keeps the memory of smaller ones.
_LARGEST_BLOCK = 2**23
# Memory estimates: the five columns, the temporaries of sorting them, and the (S, A) arrays.
_BYTES_PER_OUTCOME, _SORT_BYTES_PER_OUTCOME, _BYTES_PER_PAIR = 25, 10, 64


class OutcomeBuffer:
    """The outcomes found so far, in blocks of five parallel arrays.

    New outcomes are pending, with their next states as coordinates, until `flush` numbers them all
    at once. A search with few states in each level thus calls the kernels once for each level, and
    not once for each outcome.

    Args:
        states: The table of the states whose outcomes these are.
        entered, ended: The tables that number the next states of outcomes that continue, and of
            those that terminate. All three are one, except in a model in stages.
    """

    def __init__(
        self, states: "StateTable", entered: "StateTable", ended: "StateTable", n_actions: int
    ) -> None:
        self._states, self._entered, self._ended, self.n_actions = states, entered, ended, n_actions
        self.size, self.named_amounts = 0, NamedAmounts()
        self._full: list[list[Array]] = []
        self._block: list[Array] = [np.empty(0, kind) for kind in _TYPES]
        self._flushed = self._filled = 0
        self._pending = np.empty((2 * BATCH_SIZE, 0), np.int64)

    def add(
        self, pairs: Array, next_states: Array, probabilities: Any, rewards: Any, terminated: Any
    ) -> None:
        """Copy in an outcome for each of at most `BATCH_SIZE` pairs."""
        if type(rewards) is dict:
            self._add_named(rewards, np.broadcast_to(probabilities, pairs.shape).astype(float))
            rewards = 0.0
        if self._filled - self._flushed > BATCH_SIZE:
            self.flush()
        if self._filled + pairs.size > self._block[0].size:
            self._next_block()
        first, stop, block = self._filled, self._filled + pairs.size, self._block
        if (width := next_states.shape[1]) > self._pending.shape[1]:
            self._pending = np.pad(self._pending, ((0, 0), (0, width - self._pending.shape[1])))
        self._pending[first - self._flushed : stop - self._flushed, :width] = next_states
        block[0][first:stop], block[2][first:stop] = pairs, probabilities
        block[3][first:stop], block[4][first:stop] = rewards, terminated
        self._filled = stop

    def flush(self) -> None:
        """Drop the pending outcomes of probability 0, and number the next states of the rest."""
        first, (pairs, next_states, probabilities, rewards, terminated) = self._flushed, self._block
        stop = _keep_possible(
            self._pending, pairs, probabilities, rewards, terminated, first, self._filled
        )
        rows, ends = self._pending[: stop - first], terminated[first:stop]
        numbers = next_states[first:stop]
        if self._entered is self._ended or not ends.any():
            self._entered.number(rows, ends, numbers)
        else:
            for table, chosen in (self._entered, ~ends), (self._ended, ends):
                table.number(rows[chosen], ends[chosen], found := numbers[chosen])
                numbers[chosen] = found
        self.size += stop - first
        self._filled = self._flushed = stop

    def drain(self) -> list[list[Array]]:
        """Return the blocks of each of the five columns, and empty the buffer."""
        self._close_block()
        blocks, self._full, self.size = self._full, [], 0
        return [list(column) for column in zip(*blocks, strict=True)]

    def drain_by_pair(self, numbering: Numbering) -> Rows:
        """Empty the buffer into rows in the model's numbering."""
        rank, nodes = numbering.rank, (numbering.entered, numbering.ended)
        size, (positions, *columns) = self.size, self.drain()
        measures: dict[str, Array] = {}
        if self.named_amounts:
            rewards, measures = self.named_amounts.close(np.concatenate(columns[2]))
            columns[2] = np.split(rewards, np.cumsum([block.size for block in positions[:-1]]))
        # A counting sort, in which each outcome's pair is overwritten with its sorted position.
        indptr = np.zeros(rank.size * self.n_actions + 2, np.uint32)
        for block in zip(positions, columns[0], columns[3], strict=True):
            _renumber_and_count(*block, rank, *nodes, self.n_actions, indptr[2:])
        del block
        np.cumsum(indptr, out=indptr)
        for pairs in positions:
            _assign_positions(pairs, indptr[1:])
        grouped: list[Array] = []
        for blocks, kind in zip(columns, _TYPES[1:], strict=True):
            grouped.append(np.zeros(size, kind))
            for where in positions:  # Free each block, so that at most one column is stored twice.
                if (column := blocks.pop(0)).any():
                    _scatter(column, where, grouped[-1])
        for name, amounts in measures.items():
            measures[name] = np.empty(size)
            _scatter(amounts, np.concatenate(positions), measures[name])
        next_states, probabilities, rewards, terminated = grouped
        ends = terminated if terminated.any() else None
        labels = numbering.states, numbering.actions
        return Rows(indptr[:-1], next_states, probabilities, rewards, ends, measures, *labels)

    def _add_named(self, amounts: dict[str, Any], probabilities: Array) -> None:
        """Record the named amounts of the possible outcomes among those about to be added."""
        kept = ~((probabilities >= MIN_PROBABILITY) & (probabilities <= 0))
        pending = self._block[2][self._flushed : self._filled]
        if pending.size > BATCH_SIZE // 8 or not pending.min(initial=1.0) > 0:
            self.flush()  # The index of these outcomes depends on how many pending ones are kept.
        chunks = {k: np.broadcast_to(x, kept.shape)[kept].astype(float) for k, x in amounts.items()}
        self.named_amounts.add(self.size + self._filled - self._flushed, chunks)

    def _close_block(self) -> None:
        self.flush()
        self._full.append([column[: self._filled] for column in self._block])
        self._block = [np.empty(0, kind) for kind in _TYPES]
        self._filled = self._flushed = 0

    def _next_block(self) -> None:
        """Allocate a new block, unless the model would already be too large."""
        self._close_block()
        n_states, room = self._states.size, min(2 * BATCH_SIZE + 8 * self.size, _LARGEST_BLOCK)
        require_memory(
            _BYTES_PER_OUTCOME * room
            + _SORT_BYTES_PER_OUTCOME * self.size
            + _BYTES_PER_PAIR * n_states * self.n_actions,
            f"Continuing from {n_states:,} states and {self.size:,} outcomes",
            "Put a tighter bound on the state, or leave out the least likely outcomes.",
        )
        check_size(n_states, self.n_actions, self.size, held=True)
        self._block = [np.empty(room, kind) for kind in _TYPES]


@lean_kernel
def _keep_possible(
    pending: Array,
    pairs: Array,
    probabilities: Array,
    rewards: Array,
    terminated: Array,
    first: int,
    stop: int,
) -> int:
    """Drop the impossible outcomes from `first` to `stop`, in place. Return the new stop."""
    kept = offset = unsigned(first)
    for i in range(offset, unsigned(stop)):
        if MIN_PROBABILITY <= probabilities[i] <= 0:
            continue
        if kept < i:
            pairs[kept], probabilities[kept] = pairs[i], probabilities[i]
            rewards[kept], terminated[kept] = rewards[i], terminated[i]
            for j in range(unsigned(pending.shape[1])):
                pending[kept - offset, j] = pending[i - offset, j]
        kept += unsigned(1)
    return kept


@lean_kernel
def _renumber_and_count(
    pairs: Array,
    next_states: Array,
    terminated: Array,
    rank: Array,
    entered: Array,
    ended: Array,
    n_actions: int,
    counts: Array,
) -> None:
    for i in range(pairs.size):
        state = np.uint32(pairs[i] // np.uint32(n_actions))
        pairs[i] = rank[state] * n_actions + (pairs[i] - state * n_actions)
        next_states[i] = ended[next_states[i]] if terminated[i] else entered[next_states[i]]
        counts[pairs[i]] += 1


@lean_kernel
def _assign_positions(pairs: Array, next_free: Array) -> None:
    for i in range(pairs.size):
        pair = pairs[i]
        pairs[i] = next_free[pair]
        next_free[pair] += 1


@lean_kernel
def _scatter(block: Array, positions: Array, column: Array) -> None:
    for i in range(block.size):
        column[positions[i]] = block[i]


_PREFETCH = 64  # The number of rows whose hash slots are prefetched together.


class StateTable:
    """A hash table that numbers states, which are rows of integers, and the queue of the search.

    It uses open addressing with linear probing, and is at most a quarter full.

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
        self._hashes = np.empty(_PREFETCH + 1, np.uint64)

    def number(self, rows: Array, terminated: Array, numbers: Array) -> None:
        """Write each row's number, and queue each state when first reached without terminating."""
        if not len(rows):
            return
        rows = np.ascontiguousarray(rows[:, : self.rows.shape[1]])
        if self.size + len(rows) > len(self.rows):
            self._grow(self.size + len(rows))
        table = self._slots, self.rows, self._in_queue, self.queue, self._hashes
        self.size, self.queued = _number_states(
            rows, terminated, numbers, *table, self.size, self.queued
        )

    def order(self) -> Array:
        """Return the states' numbers in the lexicographic order of their rows."""
        rows, room = self.rows[: self.size], 0
        keys: list[Array] = []
        for column in rows.T:  # Pack as many columns as fit into one key, which sorts faster.
            lowest = int(column.min())
            span = int(column.max()) - lowest + 1
            if span <= room:
                keys[-1] = keys[-1] * span + (column - lowest)
            else:
                keys.append(column - lowest if span < 2**62 else column)
                room = 2**62
            room //= span
        return np.argsort(keys[0]) if len(keys) == 1 else np.lexsort(keys[::-1])

    def _grow(self, needed: int) -> None:
        room, existing = 1 << needed.bit_length(), self.rows[: self.size]
        in_queue, queue = self._in_queue[: self.size], self.queue[: self.queued]
        self.rows = np.empty((room, existing.shape[1]), np.int64)
        self.queue, self._in_queue = np.empty(room, np.int64), np.empty(room, np.bool_)
        self._slots, self.size = np.full(4 * room, -1, np.int32), 0
        self.number(existing, np.ones(len(existing), np.bool_), np.empty(len(existing), np.uint32))
        self._in_queue[: in_queue.size], self.queue[: queue.size] = in_queue, queue


@lean_kernel
def _number_states(
    rows: Array,
    terminated: Array,
    numbers: Array,
    slots: Array,
    known: Array,
    in_queue: Array,
    queue: Array,
    hashes: Array,
    size: int,
    queued: int,
) -> tuple[int, int]:
    """Look up or insert each row. Return the new `size` and `queued`; see `StateTable.number`."""
    n, d, last = unsigned(rows.shape[0]), unsigned(rows.shape[1]), unsigned(slots.size - 1)
    one, chunk = unsigned(1), unsigned(_PREFETCH)
    for first in range(unsigned(0), n, chunk):
        count = min(chunk, n - first)
        # A multiply-xorshift hash. The multipliers are odd with well-mixed bits; the first is
        # 2^64 divided by the golden ratio (Knuth's multiplicative hashing).
        for i in range(count):
            mixed = unsigned(0)
            for j in range(d):
                mixed = (mixed + unsigned(rows[first + i, j])) * unsigned(0x9E3779B97F4A7C15)
                mixed ^= mixed >> unsigned(32)
            hashes[i] = (mixed * unsigned(0xD6E8FEB86659FD93) >> unsigned(32)) & last
        # Prefetch: the CPU overlaps these independent reads, so the probing below hits the cache.
        # Their sum is stored only to keep the compiler from removing them.
        touched = 0
        for i in range(count):
            guess = unsigned(max(slots[hashes[i]], 0))
            touched += known[guess, 0] + known[guess, d - one] + in_queue[guess]
        hashes[_PREFETCH] = touched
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
            if not (in_queue[number] or terminated[row]):
                in_queue[number], queue[queued] = True, number
                queued += 1
    return size, queued
