"""A builder's outcomes before validation, and the canonical order in which models store them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.labels import Labels

_CHUNK_SIZE = 2**16  # This many outcomes fit in the CPU cache, and need only small temporaries.


@dataclass(frozen=True)
class Rows:
    """Outcomes that are not yet validated, in one row for each state-action pair `s * A + a`.

    `assemble_rows` takes ownership of the arrays, and may change them in place.

    Attributes:
        indptr: The outcomes of a pair lie at `indptr[pair]:indptr[pair + 1]`.
        available: Boolean (S, A). The outcomes of other pairs are dropped unread.
        rewards: One for each pair, or for each outcome if `per_outcome`.
        terminated: One flag for each outcome, or None.
        measures: For each name, an amount for each outcome, or an (S, A) array.
        stage: 0, or the number of the later stage whose post-decision states the rows belong to.
        n_nodes: In a model in stages, the number of nodes, which the next states are.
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
    stage: int = 0
    n_nodes: int | None = None

    @property
    def n_successors(self) -> int:
        """The number of possible next states."""
        return self.n_nodes or len(self.state_labels)

    def name(self, pair: Any) -> str:
        """Describe a state-action pair for an error message."""
        state, action = divmod(int(pair), len(self.action_labels))
        return location(self.stage, self.state_labels[state], self.action_labels[action])

    def pair_of(self, outcome: Any) -> int:
        """Return the state-action pair that an outcome belongs to."""
        return int(np.searchsorted(self.indptr, outcome, side="right")) - 1

    def take(self, chosen: Array | slice, indptr: Array) -> Rows:
        """Return the chosen outcomes, grouped into rows by `indptr`."""
        return self.with_columns(indptr, {key: x[chosen] for key, x in self.columns().items()})

    def keep(self, kept: Array) -> Rows:
        """Return the outcomes where the boolean `kept` is true."""
        return self.take(kept, self.indptr - np.searchsorted(np.flatnonzero(~kept), self.indptr))

    def chunks(self) -> Iterator[tuple[slice, Rows]]:
        """Yield slices of state-action pairs, each with a view of its outcomes."""
        marks = np.arange(_CHUNK_SIZE, int(self.indptr[-1]), _CHUNK_SIZE, dtype=self.indptr.dtype)
        bounds = np.searchsorted(self.indptr, marks)
        for first, stop in pairwise(np.unique(np.r_[0, bounds, self.indptr.size - 1]).tolist()):
            indptr = self.indptr[first : stop + 1]
            yield slice(first, stop), self.take(slice(indptr[0], indptr[-1]), indptr - indptr[0])

    def columns(self) -> dict[str, Array]:
        """Return the arrays with an entry for each outcome. A measure's key is "/" + its name."""
        names = ["next_states", "probabilities"]
        names += ["rewards"] * self.per_outcome + ["terminated"] * (self.terminated is not None)
        measures = {f"/{name}": x for name, x in self.measures.items() if x.ndim == 1}
        return {name: getattr(self, name) for name in names} | measures

    def with_columns(self, indptr: Array, columns: dict[str, Any]) -> Rows:
        """Return these rows with `indptr` and the arrays of `columns()` replaced."""
        measures = {name: columns.get(f"/{name}", x) for name, x in self.measures.items()}
        others = {key: column for key, column in columns.items() if key[0] != "/"}
        return replace(self, indptr=indptr, measures=measures, **others)


def location(stage: int, state: Any, action: Any) -> str:
    """Describe, for an error message, the row of a state and action or of a post-decision state."""
    if stage:
        return f"stage then[{stage - 1}], post-decision state {state!r}"
    return f"state {state!r}, action {action!r}"


def stable_order(keys: Array) -> Array:
    """Return the stable argsort of non-negative integer keys.

    Where it fits, each key's position is packed into its low bits, because a plain sort of those
    integers is faster than `argsort`.
    """
    bits = keys.size.bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    tagged = keys.astype(np.int64, copy=False) << bits
    tagged |= np.arange(keys.size)
    tagged.sort()
    tagged &= (1 << bits) - 1
    return tagged


def in_canonical_order(rows: Rows) -> Rows:
    """Sort each row by next state, with terminating outcomes last, and merge duplicates."""
    columns: dict[str, Any] = {
        name: np.require(column, requirements="W") for name, column in rows.columns().items()
    }
    indptr, filled = rows.indptr, 0
    for pairs, chunk in rows.chunks():
        ordered = _sort_and_merge(chunk)
        stop = filled + int(ordered.indptr[-1])
        if ordered is not chunk or filled < rows.indptr[pairs.start]:
            for name, column in ordered.columns().items():
                columns[name][filled:stop] = column
            indptr = indptr.copy() if indptr is rows.indptr else indptr
            indptr[1:][pairs] = filled + ordered.indptr[1:]
        filled = stop
    for name, column in columns.items():  # Copy only if that frees a tenth of the memory.
        columns[name] = column[:filled].copy() if filled < 0.9 * column.size else column[:filled]
    return rows.with_columns(indptr, columns)


def _sort_and_merge(rows: Rows) -> Rows:
    """Put one chunk in canonical order. Return `rows` itself if it already is."""
    n_states = rows.n_successors
    rank: Array = rows.next_states.astype(np.uint32, copy=False)
    if rows.terminated is not None:
        rank = rank + rows.terminated * np.uint32(n_states)
    rising = np.ones(rank.size + 1, dtype=bool)
    np.greater(rank[1:], rank[:-1], out=rising[1:-1])
    rising[rows.indptr] = True
    if rising.all():
        return rows
    key = np.repeat(np.arange(rows.indptr.size - 1) * (2 * n_states), np.diff(rows.indptr)) + rank
    order = np.argsort(key, kind="stable")  # Timsort is fast on keys that are nearly sorted.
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
            offsets = rows.probabilities * (amounts - kept.measures[name][np.cumsum(new) - 1])
            kept.measures[name] += np.add.reduceat(offsets, firsts) / merged
    return replace(kept, probabilities=merged)
