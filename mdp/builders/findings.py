"""Where a batched search keeps the outcomes that it has found."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.builders.amounts import NamedAmounts
from mdp.builders.assemble import check_size
from mdp.builders.coordinates import Coordinates
from mdp.models.arguments import MIN_PROBABILITY

BATCH = 2**13
"""States in one call: enough to hide Python's cost, and few enough to stay in the cache."""

_TYPES = (np.uint32, np.uint32, np.float64, np.float64, np.bool_)
_LARGEST_BLOCK = 2**23
_BYTES_AN_OUTCOME, _MORE_TO_FINISH, _BYTES_A_PAIR = 25, 10, 64


class Findings:
    """Each outcome's pair, next state, probability, reward and ending, in blocks of five arrays.

    Outcomes wait with their next states' coordinates until `settle` numbers them all at once, so
    a narrow search pays for a kernel's call once a level, and not once an outcome.
    """

    def __init__(self, starts: Array, n_actions: int) -> None:
        self.states, self.n_actions = Coordinates(starts.shape[1]), n_actions
        self.states.number(starts, np.zeros(len(starts), bool), np.empty(len(starts), np.uint32))
        self.size, self.ledger = 0, NamedAmounts()
        self._full: list[list[Array]] = []
        self._block = [np.empty(0, kind) for kind in _TYPES]
        self._settled = self._filled = 0
        self._waiting = np.empty((2 * BATCH, starts.shape[1]), np.int64)

    def add(self, pairs: Array, next_states: Array, chances: Any, rewards: Any, ends: Any) -> None:
        """Copy in an outcome for each of at most `BATCH` pairs."""
        if type(rewards) is dict:
            self._add_named(rewards, np.broadcast_to(chances, pairs.shape).astype(float))
            rewards = 0.0
        if self._filled - self._settled > BATCH:
            self.settle()
        if self._filled + pairs.size > self._block[0].size:
            self._next_block()
        first, stop, block = self._filled, self._filled + pairs.size, self._block
        self._waiting[first - self._settled : stop - self._settled] = next_states
        block[0][first:stop], block[2][first:stop] = pairs, chances
        block[3][first:stop], block[4][first:stop] = rewards, ends
        self._filled = stop

    def settle(self) -> None:
        """Drop the waiting outcomes that cannot happen, and number the others' next states."""
        first, (pairs, targets, chances, rewards, ends) = self._settled, self._block
        stop = _keep_possible(self._waiting, pairs, chances, rewards, ends, first, self._filled)
        self.states.number(self._waiting[: stop - first], ends[first:stop], targets[first:stop])
        self.size += stop - first
        self._filled = self._settled = stop

    def hand_over(self) -> list[list[Array]]:
        """The blocks of each of the five columns, which are then no longer kept here."""
        self._close_block()
        blocks, self._full, self.size = self._full, [], 0
        return [list(column) for column in zip(*blocks, strict=True)]

    def grouped(self, rank: Array) -> list[Any]:
        """Hand over `indptr`, the other columns and the measures, by pair, renumbered by `rank`."""
        size, (places, *columns) = self.size, self.hand_over()
        measures: dict[str, Array] = {}
        if self.ledger:
            rewards, measures = self.ledger.close(np.concatenate(columns[2]))
            columns[2] = np.split(rewards, np.cumsum([block.size for block in places[:-1]]))
        # A counting sort, in which each outcome's pair is overwritten with its place in the model.
        indptr = np.zeros(rank.size * self.n_actions + 2, np.uint32)
        for pairs, targets in zip(places, columns[0], strict=True):
            _renumber_and_count(pairs, targets, rank, self.n_actions, indptr[2:])
        np.cumsum(indptr, out=indptr)
        for pairs in places:
            _take_places(pairs, indptr[1:])
        grouped = [indptr[:-1]]
        for blocks, kind in zip(columns, _TYPES[1:], strict=True):
            grouped.append(np.zeros(size, kind))
            for where in places:  # Each block is let go, so that at most one column is held twice.
                if (block := blocks.pop(0)).any():
                    _scatter(block, where, grouped[-1])
        for name, amounts in measures.items():
            measures[name] = np.empty(size)
            _scatter(amounts, np.concatenate(places), measures[name])
        return [*grouped, measures]

    def _add_named(self, amounts: dict[str, Any], chances: Array) -> None:
        """Keep the amounts of the outcomes that are about to be added, and that can happen."""
        kept = ~((chances >= MIN_PROBABILITY) & (chances <= 0))
        waiting = self._block[2][self._settled : self._filled]
        if waiting.size > BATCH // 8 or not waiting.min(initial=1.0) > 0:
            self.settle()  # Which makes it known how many come before.
        runs = {k: np.broadcast_to(x, kept.shape)[kept].astype(float) for k, x in amounts.items()}
        self.ledger.add(self.size + self._filled - self._settled, runs)

    def _close_block(self) -> None:
        self.settle()
        self._full.append([column[: self._filled] for column in self._block])
        self._block = [np.empty(0, kind) for kind in _TYPES]
        self._filled = self._settled = 0

    def _next_block(self) -> None:
        """Make room, unless what has been found is already too much to make a model of."""
        self._close_block()
        n_states, room = self.states.size, min(2 * BATCH + self.size, _LARGEST_BLOCK)
        require_memory(
            _BYTES_AN_OUTCOME * room
            + _MORE_TO_FINISH * self.size
            + _BYTES_A_PAIR * n_states * self.n_actions,
            f"Going on from {n_states:,} states and {self.size:,} outcomes",
            "Put a tighter bound on the state, or leave out the least likely outcomes.",
        )
        check_size(n_states, self.n_actions, self.size, held=True)
        self._block = [np.empty(room, kind) for kind in _TYPES]


@lean_kernel
def _keep_possible(
    waiting: Array, pairs: Array, chances: Array, rewards: Array, ends: Array, first: int, stop: int
) -> int:
    kept = offset = unsigned(first)
    for i in range(offset, unsigned(stop)):
        if MIN_PROBABILITY <= chances[i] <= 0:
            continue
        if kept < i:
            pairs[kept], chances[kept] = pairs[i], chances[i]
            rewards[kept], ends[kept] = rewards[i], ends[i]
            for j in range(unsigned(waiting.shape[1])):
                waiting[kept - offset, j] = waiting[i - offset, j]
        kept += unsigned(1)
    return kept


@lean_kernel
def _renumber_and_count(
    pairs: Array, targets: Array, rank: Array, n_actions: int, counts: Array
) -> None:
    for i in range(pairs.size):
        state = np.uint32(pairs[i] // np.uint32(n_actions))
        pairs[i] = rank[state] * n_actions + (pairs[i] - state * n_actions)
        targets[i] = rank[targets[i]]
        counts[pairs[i]] += 1


@lean_kernel
def _take_places(pairs: Array, next_free: Array) -> None:
    for i in range(pairs.size):
        pair = pairs[i]
        pairs[i] = next_free[pair]
        next_free[pair] += 1


@lean_kernel
def _scatter(block: Array, places: Array, column: Array) -> None:
    for i in range(block.size):
        column[places[i]] = block[i]
