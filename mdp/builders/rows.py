"""Outcomes on their way into a model, and the one order in which every model keeps them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.labels import Labels

_PIECE = 2**16  # Work on this many outcomes stays in the cache, and needs little more memory.


@dataclass(frozen=True)
class Rows:
    """Unchecked outcomes, grouped by pair `s * A + a`. `assemble_rows` takes over the arrays.

    Attributes:
        indptr: The outcomes of a pair lie at `indptr[pair]:indptr[pair + 1]`.
        available: Boolean (S, A). The outcomes of other pairs are dropped unread.
        rewards: One for each pair, or for each outcome if `per_outcome`.
        terminated: One flag for each outcome, or None.
        measures: For each name, an amount for each outcome, or an (S, A) array.
    """

    state_labels: Labels
    action_labels: Labels
    available: Array
    indptr: Array
    next_states: Array
    probabilities: Array
    rewards: Array
    per_outcome: bool
    terminated: Array | None = None
    measures: dict[str, Array] = field(default_factory=dict)

    def name(self, pair: Any) -> str:
        """A pair as messages name it."""
        state, action = divmod(int(pair), len(self.action_labels))
        return f"state {self.state_labels[state]!r}, action {self.action_labels[action]!r}"

    def pair_of(self, outcome: Any) -> int:
        """The pair that an outcome belongs to."""
        return int(np.searchsorted(self.indptr, outcome, side="right")) - 1

    def take(self, chosen: Array | slice, indptr: Array) -> Rows:
        """The chosen outcomes, in the groups that `indptr` gives."""
        return self.with_columns(indptr, {key: x[chosen] for key, x in self.columns().items()})

    def keep(self, kept: Array) -> Rows:
        """The outcomes where the boolean `kept` is true."""
        return self.take(kept, self.indptr - np.searchsorted(np.flatnonzero(~kept), self.indptr))

    def pieces(self) -> Iterator[tuple[slice, Rows]]:
        """Runs of whole pairs: which pairs, and their outcomes, which share this memory."""
        marks = np.arange(_PIECE, int(self.indptr[-1]), _PIECE, dtype=self.indptr.dtype)
        cuts = np.searchsorted(self.indptr, marks)
        for first, stop in pairwise(np.unique(np.r_[0, cuts, self.indptr.size - 1]).tolist()):
            indptr = self.indptr[first : stop + 1]
            yield slice(first, stop), self.take(slice(indptr[0], indptr[-1]), indptr - indptr[0])

    def columns(self) -> dict[str, Array]:
        """The arrays that have an entry for each outcome. A measure's key is its name after "/"."""
        names = ["next_states", "probabilities"]
        names += ["rewards"] * self.per_outcome + ["terminated"] * (self.terminated is not None)
        measures = {f"/{name}": x for name, x in self.measures.items() if x.ndim == 1}
        return {name: getattr(self, name) for name in names} | measures

    def with_columns(self, indptr: Array, columns: dict[str, Any]) -> Rows:
        """These rows with other `columns`."""
        measures = {name: columns.get(f"/{name}", x) for name, x in self.measures.items()}
        others = {key: column for key, column in columns.items() if key[0] != "/"}
        return replace(self, indptr=indptr, measures=measures, **others)


def stable_order(keys: Array) -> Array:
    """The stable argsort of keys from 0 up. Sorting each with its position attached is quicker."""
    bits = keys.size.bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    tagged = keys.astype(np.int64, copy=False) << bits
    tagged |= np.arange(keys.size)
    tagged.sort()
    tagged &= (1 << bits) - 1
    return tagged


def in_canonical_order(rows: Rows) -> Rows:
    """Sort each pair's outcomes by next state, endings last, and merge identical ones."""
    columns: dict[str, Any] = {
        name: np.require(column, requirements="W") for name, column in rows.columns().items()
    }
    indptr, filled = rows.indptr.copy(), 0
    for pairs, piece in rows.pieces():
        ordered = _ordered(piece)
        stop = filled + int(ordered.indptr[-1])
        if ordered is not piece or filled < rows.indptr[pairs.start]:
            for name, column in ordered.columns().items():
                columns[name][filled:stop] = column
            indptr[1:][pairs] = filled + ordered.indptr[1:]
        filled = stop
    for name, column in columns.items():
        columns[name] = column[:filled].copy() if filled < 0.9 * column.size else column[:filled]
    return rows.with_columns(indptr, columns)


def _ordered(rows: Rows) -> Rows:
    n_states = len(rows.state_labels)
    rank: Array = rows.next_states.astype(np.uint32, copy=False)
    if rows.terminated is not None:
        rank = rank + rows.terminated * np.uint32(n_states)
    rising = np.ones(rank.size + 1, dtype=bool)
    np.greater(rank[1:], rank[:-1], out=rising[1:-1])
    rising[rows.indptr] = True
    if rising.all():
        return rows
    key = np.repeat(np.arange(rows.indptr.size - 1) * (2 * n_states), np.diff(rows.indptr)) + rank
    order = np.argsort(key, kind="stable")  # Merging runs suits keys that are nearly in order.
    rows, key = rows.take(order, rows.indptr), key[order]
    new = np.r_[True, key[1:] != key[:-1]]
    if rows.per_outcome:
        new[1:] |= rows.rewards[1:] != rows.rewards[:-1]
    if new.all():
        return rows
    firsts, kept = np.flatnonzero(new), rows.keep(new)
    merged = np.add.reduceat(rows.probabilities, firsts)
    for name, amounts in rows.measures.items():
        if amounts.ndim == 1:  # Averaging differences from the first keeps a constant exact.
            spread = rows.probabilities * (amounts - kept.measures[name][np.cumsum(new) - 1])
            kept.measures[name] += np.add.reduceat(spread, firsts) / merged
    return replace(kept, probabilities=merged)
