"""A builder's outcomes before validation, and the canonical order in which models store them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp.models.labels import Labels
from mdp.models.measures import Measures
from mdp.models.outcomes import Outcomes

NO_CHOICE = Labels([None], "action")
"""The actions of a post-decision state."""

_CHUNK_SIZE = 2**16  # This many outcomes fit in the CPU cache, and need only small temporaries.


@dataclass(frozen=True)
class Rows:
    """Outcomes that are not yet validated, in one row for each state-action pair `s * A + a`.

    `assemble_rows` takes ownership of the arrays, and may change them in place.

    Attributes:
        indptr: The outcomes of a pair lie at `indptr[pair]:indptr[pair + 1]`.
        next_states: In a model in stages, these are nodes; see `mdp.models.stages`.
        rewards: One for each outcome, or an (S, A) array. So is each of the `measures`.
        terminated: One flag for each outcome, or None.
        state_labels: None numbers the states.
        stage: 0, or the number of the later stage whose post-decision states the rows belong to.
    """

    indptr: Array
    next_states: Array
    probabilities: Array
    rewards: Array
    terminated: Array | None = None
    measures: dict[str, Array] = field(default_factory=dict)
    state_labels: Labels | None = None
    action_labels: Labels = NO_CHOICE
    stage: int = 0

    @staticmethod
    def of(outcomes: Outcomes, measures: Measures) -> Rows:
        """Return the outcomes that a model stores. The rows share their read-only arrays."""
        stored = outcomes.explicit
        by_pair = stored.rewards.reshape(-1, stored.n_actions)
        return Rows(
            stored.indptr,
            stored.next_states(),
            stored.probabilities,
            by_pair if stored.outcome_rewards is None else stored.outcome_rewards,
            stored.terminated(),
            measures.stored(),
            action_labels=Labels(range(stored.n_actions), "action"),
        )

    @property
    def has_outcomes(self) -> Array:
        """The boolean (S, A) array of the rows that are not empty."""
        return np.reshape(self.indptr[1:] > self.indptr[:-1], (-1, len(self.action_labels)))

    def name(self, pair: Any) -> str:
        """Describe a state-action pair for an error message."""
        state, action = divmod(int(pair), len(self.action_labels))
        label = self.state_labels[state] if self.state_labels else state
        return location(self.stage, label, self.action_labels[action])

    def each(self, amounts: Array) -> Array:
        """Return amounts that may be (S, A) as one for each outcome."""
        return amounts if amounts.ndim == 1 else amounts.repeat(np.diff(self.indptr))

    def columns(self) -> list[Array]:
        """Return the arrays that have an entry for each outcome."""
        arrays = self.next_states, self.probabilities, self.rewards, self.terminated
        return [x for x in (*arrays, *self.measures.values()) if x is not None and x.ndim == 1]

    def map(self, change: Callable[[Array], Array], indptr: Array) -> Rows:
        """Apply `change` to each of the `columns`, and group the results into rows by `indptr`."""
        return replace(
            self.map_amounts(lambda amounts: change(amounts) if amounts.ndim == 1 else amounts),
            indptr=indptr,
            next_states=change(self.next_states),
            probabilities=change(self.probabilities),
            terminated=None if self.terminated is None else change(self.terminated),
        )

    def map_amounts(self, change: Callable[[Array], Array]) -> Rows:
        """Apply `change` to the rewards and to each measure."""
        measures = {name: change(amounts) for name, amounts in self.measures.items()}
        return replace(self, rewards=change(self.rewards), measures=measures)

    def take(self, chosen: Array | slice, indptr: Array) -> Rows:
        """Return the chosen outcomes, grouped into rows by `indptr`."""
        return self.map(lambda column: column[chosen], indptr)

    def keep(self, kept: Array) -> Rows:
        """Return the outcomes where the boolean `kept` is true."""
        return self.take(kept, self.indptr - np.searchsorted(np.flatnonzero(~kept), self.indptr))

    def of_pairs(self, pairs: Array) -> Rows:
        """Return a copy of these rows, without labels, and with every amount given by outcome."""
        firsts = self.indptr[pairs].astype(np.int64)
        counts = self.indptr[pairs + 1] - firsts
        rows = self.take(concatenate_ranges(firsts, counts), np.r_[0, counts.cumsum()])
        rows = rows.map_amounts(lambda x: x if x.ndim == 1 else x.take(pairs).repeat(counts))
        return replace(rows, state_labels=None, action_labels=NO_CHOICE)

    def regrouped(self, pairs: Array, states: Labels, actions: Labels = NO_CHOICE) -> Rows:
        """Return a copy in which outcome i belongs to `pairs[i]`, a pair of these labels."""
        indptr = np.r_[0, np.bincount(pairs, minlength=len(states) * len(actions)).cumsum()]
        in_order = (pairs[1:] >= pairs[:-1]).all()
        rows = self.map(np.copy, indptr) if in_order else self.take(stable_order(pairs), indptr)
        return replace(rows, state_labels=states, action_labels=actions)

    def chunks(self) -> Iterator[tuple[slice, Rows]]:
        """Yield slices of state-action pairs, each with a view of its outcomes."""
        marks = np.arange(_CHUNK_SIZE, int(self.indptr[-1]), _CHUNK_SIZE, dtype=self.indptr.dtype)
        bounds = np.searchsorted(self.indptr, marks)
        for first, stop in pairwise(np.unique(np.r_[0, bounds, self.indptr.size - 1]).tolist()):
            indptr = self.indptr[first : stop + 1]
            yield slice(first, stop), self.take(slice(indptr[0], indptr[-1]), indptr - indptr[0])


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
    rows = rows.map(lambda column: np.require(column, requirements="W"), rows.indptr)
    indptr, filled = rows.indptr, 0
    for pairs, chunk in rows.chunks():
        ordered = _sort_and_merge(chunk)
        stop = filled + int(ordered.indptr[-1])
        if ordered is not chunk or filled < rows.indptr[pairs.start]:
            for column, part in zip(rows.columns(), ordered.columns(), strict=True):
                column[filled:stop] = part
            indptr = indptr.copy() if indptr is rows.indptr else indptr
            indptr[1:][pairs] = filled + ordered.indptr[1:]
        filled = stop
    rows, frees_memory = rows.take(slice(filled), indptr), filled < 0.9 * rows.next_states.size
    return rows.map(np.copy, indptr) if frees_memory else rows


def _sort_and_merge(rows: Rows) -> Rows:
    """Put one chunk in canonical order. Return `rows` itself if it already is."""
    rank: Array = rows.next_states.astype(np.uint32, copy=False)
    if rows.terminated is not None:
        rank = rank + rows.terminated * np.uint32(2**31)
    rising = np.ones(rank.size + 1, dtype=bool)
    np.greater(rank[1:], rank[:-1], out=rising[1:-1])
    rising[rows.indptr] = True
    if rising.all():
        return rows
    key = np.repeat(np.arange(rows.indptr.size - 1) << 32, np.diff(rows.indptr)) + rank
    order = np.argsort(key, kind="stable")  # Timsort is fast on keys that are nearly sorted.
    rows, key = rows.take(order, rows.indptr), key[order]
    new = np.r_[True, key[1:] != key[:-1]]
    if rows.rewards.ndim == 1:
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
