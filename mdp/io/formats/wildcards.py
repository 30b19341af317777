"""A table given as rules: an index may be a wildcard, and a later rule replaces an earlier one."""

import math
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import ModelError

ANY = -1
MAX_CELLS = 10_000_000
"""The most cells that a table's rules may give a number other than 0."""


def check_cells(count: float, what: str) -> None:
    """Refuse more cells than the limit, or than memory holds."""
    if count > MAX_CELLS:
        raise ModelError(f"{what} would take {count:,.0f} entries. The limit is {MAX_CELLS:,}.")
    require_memory(160 * count, f"Reading {what}")


class Rules:
    """The rules of one table, in order. It is never held whole, since most of it is 0.

    Attributes:
        places: For each rule, where its file has it.
    """

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        if math.prod(shape) >= 2**63:
            raise ModelError(f"{name} has the shape {tuple(shape)}, which is too large to index.")
        self.name, self.shape = name, tuple(shape)
        self.indices, self.values, self.places = array("q"), array("d"), array("q")

    def add(self, first: Sequence[int], value: float, place: int) -> None:
        """Give `value` to every cell whose indices begin with `first`."""
        self.indices.extend(first)
        if missing := len(self.shape) - len(first):
            self.indices.extend([ANY] * missing)
        self.values.append(value)
        self.places.append(place)

    def add_block(
        self, first: Sequence[int], rest: Sequence[Array], values: Array, place: int
    ) -> None:
        """Replace the row or matrix at `first` by one that has `values` at `rest`, and else 0."""
        if len(self.values) + values.size > MAX_CELLS:
            check_cells(len(self.values) + values.size, self.name)
        self.add(first, 0.0, place)
        indices = np.empty((values.size, len(self.shape)), np.int64)
        indices[:, : len(first)], indices[:, len(first) :] = first, np.transpose(rest)
        self.indices.frombytes(indices.tobytes())
        self.values.frombytes(values.tobytes())
        self.places.extend(array("q", [place]) * values.size)

    def depends_on(self, axis: int) -> bool:
        """Whether any rule names an index on this axis."""
        return bool((self._table()[:, axis] != ANY).any())

    def at(self, *cells: Array) -> Array:
        """The values of some cells, which are given as an array of indices for each axis."""
        latest = np.full(cells[0].size, -1)
        for named, keys, rules in self._by_pattern():
            wanted = self._keys([x * is_named for x, is_named in zip(cells, named, strict=True)])
            found = np.minimum(np.searchsorted(keys, wanted), keys.size - 1)
            latest = np.maximum(latest, np.where(keys[found] == wanted, rules[found], -1))
        return np.asarray(np.append(self.values, 0.0)[latest])

    def nonzero(self) -> tuple[tuple[Array, ...], Array]:
        """The cells that are not 0, in order, and their values."""
        spreads, count = [], 0
        for named, keys, rules in self._by_pattern():
            if (keys := keys[np.asarray(self.values)[rules] != 0]).size:
                spreads.append((keys, free := np.where(named, 1, self.shape).tolist()))
                count += keys.size * math.prod(free)
        check_cells(count, self.name)
        parts = [(x[:, None] + self._keys(np.indices(free)).ravel()).ravel() for x, free in spreads]
        keys = np.sort(np.concatenate([np.empty(0, np.int64), *parts]))
        cells = np.unravel_index(keys[np.diff(keys, prepend=-1) > 0], self.shape)
        values = self.at(*cells)
        return tuple(x[values != 0] for x in cells), values[values != 0]

    def last_place(self, *first: int) -> int | None:
        """Where the last rule is that touches a cell whose indices begin with `first`."""
        named = self._table()[:, : len(first)]
        touching = np.flatnonzero(((named == first) | (named == ANY)).all(axis=1))
        return self.places[touching[-1]] if touching.size else None

    def _table(self) -> Array:
        return np.asarray(self.indices).reshape(-1, len(self.shape))

    def _keys(self, cells: Sequence[Array] | Array) -> Array:
        return np.asarray(np.ravel_multi_index(tuple(cells), self.shape))

    def _by_pattern(self) -> Iterator[tuple[Array, Array, Array]]:
        """For each set of axes that rules name: their keys, rising, and the last rule of each."""
        table = self._table()
        patterns = (table != ANY) @ 2 ** np.arange(len(self.shape))
        for pattern in np.flatnonzero(np.bincount(patterns)):
            rules = np.flatnonzero(patterns == pattern)[::-1]
            keys, last = np.unique(self._keys(np.maximum(table[rules], 0).T), return_index=True)
            yield table[rules[0]] != ANY, keys, rules[last]
