"""Deterministic observations: the env's observation in each state of its model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array, frozen
from mdp._utils.spaces import (
    batch_row,
    batch_size,
    batched,
    build_space,
    describe_space,
    map_parts,
    parts_of,
    same_structure,
)
from mdp.errors import ModelError


class EnvSource(NamedTuple):
    """The arguments from which `from_simulator` built a model, with which to draw its states."""

    env: Any
    state: Callable[[Any], Any] | None
    seeds: Sequence[int] | None


@dataclass(frozen=True, eq=False, repr=False)
class ObservationTable:
    """`table[s]` is the observation in the state with index s, as the env gives it.

    An array of indices gives a batch. For Dict observations, `table["image"]` gives that part of
    every state's.

    Attributes:
        space, action_space: The env's spaces.
        distinct: A batch that holds each distinct observation once.
        numbers: (S,) Each state's row in `distinct`.
        notes: Sentences that say how the model was built from the env.
        source: That env, in the process that built the model. It is neither saved nor pickled.
    """

    space: Space[Any]
    action_space: Space[Any]
    distinct: Any
    numbers: Array
    notes: tuple[str, ...] = ()
    source: EnvSource | None = None

    @staticmethod
    def of(
        space: Space[Any],
        action_space: Space[Any],
        observations: Sequence[Any],
        notes: Sequence[str] = (),
    ) -> ObservationTable:
        """Build the table from a sequence with one observation for each state."""
        # Aliased states often share one observation object, which need not be stacked twice.
        objects = {id(each): each for each in observations}
        try:
            batch = batched(space, list(objects.values()))
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError(
                f"the observations do not fit the observation_space {space}: {error}"
            ) from None
        found: dict[Hashable, int] = {}
        rows = np.array([found.setdefault(key, len(found)) for key in _keys(batch)])
        firsts = np.unique(rows, return_index=True)[1]
        row_of = dict(zip(objects, rows, strict=True))
        numbers = frozen([row_of[id(each)] for each in observations], np.int64)
        distinct = map_parts(lambda part: frozen(part[firsts]), batch)
        return ObservationTable(space, action_space, distinct, numbers, tuple(notes))

    @staticmethod
    def of_rows(rows: Array, action_space: Space[Any]) -> ObservationTable:
        """Build the table from an array with a row, or an integer, for each state."""
        space: Space[Any]
        if rows.ndim == 1 and rows.dtype.kind in "iu":
            space = spaces.Discrete(int(np.ptp(rows)) + 1, start=int(rows.min()))
        elif rows.dtype == np.uint8:
            space = spaces.Box(0, 255, rows.shape[1:], np.uint8)
        else:
            rows = rows.reshape(len(rows), *(rows.shape[1:] or (1,)))
            space = spaces.Box(-np.inf, np.inf, rows.shape[1:], _float_type(rows))
        return ObservationTable.of(space, action_space, list(rows))

    @property
    def n_distinct(self) -> int:
        return batch_size(self.distinct)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *(self.space.shape or ()))

    def find(self, observations: Any) -> Array:
        """Return the row in `distinct` of each observation of a batch, or -1 if no state has it."""
        batch = map_parts(lambda own, x: np.asarray(x, own.dtype), self.distinct, observations)
        keys = _keys(batch)
        return np.array([self._rows.get(key, -1) for key in keys], np.int64)

    def aliased(self, among: Array) -> Array:
        """Return which states in the boolean mask `among` share an observation with another."""
        counts = np.bincount(self.numbers[among], minlength=self.n_distinct)
        return among & (counts[self.numbers] > 1)

    def aliasing_note(self, terminal: Array) -> str:
        """Return a note on non-terminal states that share an observation, or "" if none do."""
        if not (count := np.count_nonzero(self.aliased(~terminal))):
            return ""
        return (
            f"{count:,} of the {np.count_nonzero(~terminal):,} states with actions look like "
            "another state. The optimum assumes that the state is fully observable, so a policy "
            "that sees only the observations may be unable to reach it."
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, states: Any) -> Any:
        if isinstance(states, str):
            return map_parts(lambda part: part[self.numbers], self.distinct[states])
        rows = self.numbers[states]
        batch = map_parts(lambda part: part[np.atleast_1d(rows)], self.distinct)
        return batch if rows.ndim else batch_row(batch, 0)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if isinstance(self.distinct, dict):
            raise TypeError(f"these observations have parts: choose among {list(self.distinct)}")
        whole = self[:]
        return np.asarray(np.stack(whole, axis=1) if isinstance(whole, tuple) else whole, dtype)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ObservationTable):
            return NotImplemented
        return (
            same_structure(self.space, other.space)
            and self.action_space == other.action_space
            and np.array_equal(self.numbers, other.numbers)
            and self._rows == other._rows
        )

    def __deepcopy__(self, memo: Any) -> ObservationTable:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's own space, such as MiniGrid's for missions, may not pickle.
        described = describe_space(self.space), self.action_space
        return _unpickle_table, (*described, self.distinct, self.numbers, self.notes)

    def __repr__(self) -> str:
        return f"ObservationTable({len(self):,} states, {self.n_distinct:,} different)"

    @cached_property
    def _rows(self) -> dict[Hashable, int]:
        return {key: row for row, key in enumerate(_keys(self.distinct))}


def read_observations(given: Any, n_states: int, action_space: Space[Any]) -> Any:
    """Convert the `observations` argument of `MDP.replace` to an `ObservationTable`, or None."""
    if given is None:
        return None
    if not isinstance(given, ObservationTable):
        rows = np.asarray(given)
        if rows.dtype.kind not in "biuf" or not rows.ndim or not np.isfinite(rows).all():
            raise ModelError("observations must be finite numbers, with a row for each state")
        given = ObservationTable.of_rows(rows, action_space)
    if len(given) != n_states:
        raise ModelError(f"there are {n_states:,} states, and {len(given):,} observations")
    return given


def _float_type(rows: Array) -> Any:
    """Return float32, which networks read, or float64 if that would overflow or merge rows."""
    for dtype in np.float32, np.float64:
        with np.errstate(over="ignore"):
            rounded = rows.astype(dtype)
        if rows.dtype == dtype or (
            np.isfinite(rounded).all() and _n_distinct(rounded) == _n_distinct(rows)
        ):
            return dtype
    raise ModelError("some observations differ by less than float64 can hold: subtract an offset")


def _n_distinct(rows: Array) -> int:
    """Count the distinct rows."""
    return len(set(map(_bytes, rows)))


def _unpickle_table(space: list[Any], *others: Any) -> ObservationTable:
    return ObservationTable(build_space(space), *others)


def _keys(batch: Any) -> Iterator[Hashable]:
    """Yield a hashable key for each observation of a batch."""
    columns = (
        map(str, part) if part.dtype.hasobject else map(_bytes, part) for part in parts_of(batch)
    )
    return zip(*columns, strict=True)


def _bytes(row: Any) -> bytes:
    return (row + 0.0 if row.dtype.kind == "f" else row).tobytes()  # Adding 0 turns -0 into 0.
