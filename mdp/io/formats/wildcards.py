"""A sparse table defined by a list of rules with wildcards, as in Cassandra's format."""

import math
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import ModelError

ANY = -1
MAX_CELLS = 10_000_000
"""The limit on the nonzero cells of a table."""


def check_entry_count(count: float, what: str) -> None:
    """Refuse more cells than the limit, or than memory holds."""
    if count > MAX_CELLS:
        raise ModelError(f"{what} would take {count:,.0f} entries. The limit is {MAX_CELLS:,}.")
    require_memory(160 * count, f"Reading {what}")


class WildcardTable:
    """A table whose cell has the value of the last rule that matches it, or else 0.

    A rule has an index or `ANY` for each axis. The table is never expanded in full. Rules are
    grouped by the axes that they specify, and a cell is looked up in each group by binary search.

    Attributes:
        offsets: Where each rule is in the text of its file.
    """

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        if math.prod(shape) >= 2**63:
            raise ModelError(f"{name} has the shape {tuple(shape)}, which is too large to index.")
        self.name, self.shape = name, tuple(shape)
        self.indices, self.values, self.offsets = array("q"), array("d"), array("q")

    def add(self, prefix: Sequence[int], value: float, offset: int) -> None:
        """Give `value` to every cell whose indices begin with `prefix`."""
        self.indices.extend(prefix)
        if missing := len(self.shape) - len(prefix):
            self.indices.extend([ANY] * missing)
        self.values.append(value)
        self.offsets.append(offset)

    def add_block(
        self, prefix: Sequence[int], rest: Sequence[Array], values: Array, offset: int
    ) -> None:
        """Replace the row or matrix at `prefix` by one that has `values` at `rest`, and else 0."""
        if len(self.values) + values.size > MAX_CELLS:
            check_entry_count(len(self.values) + values.size, self.name)
        self.add(prefix, 0.0, offset)
        indices = np.empty((values.size, len(self.shape)), np.int64)
        indices[:, : len(prefix)], indices[:, len(prefix) :] = prefix, np.transpose(rest)
        self.indices.frombytes(indices.tobytes())
        self.values.frombytes(values.tobytes())
        self.offsets.extend(array("q", [offset]) * values.size)

    def depends_on(self, axis: int) -> bool:
        """Whether any rule specifies an index on this axis."""
        return bool((self._index_rows()[:, axis] != ANY).any())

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
        expansions, count = [], 0
        for named, keys, rules in self._by_pattern():
            if (keys := keys[np.asarray(self.values)[rules] != 0]).size:
                expansions.append((keys, free := np.where(named, 1, self.shape).tolist()))
                count += keys.size * math.prod(free)
        check_entry_count(count, self.name)
        parts = [
            (x[:, None] + self._keys(np.indices(free)).ravel()).ravel() for x, free in expansions
        ]
        keys = np.sort(np.concatenate([np.empty(0, np.int64), *parts]))
        cells = np.unravel_index(keys[np.diff(keys, prepend=-1) > 0], self.shape)
        values = self.at(*cells)
        return tuple(x[values != 0] for x in cells), values[values != 0]

    def last_offset(self, *prefix: int) -> int | None:
        """The offset of the last rule that matches a cell whose indices begin with `prefix`."""
        named = self._index_rows()[:, : len(prefix)]
        matching = np.flatnonzero(((named == prefix) | (named == ANY)).all(axis=1))
        return self.offsets[matching[-1]] if matching.size else None

    def _index_rows(self) -> Array:
        return np.asarray(self.indices).reshape(-1, len(self.shape))

    def _keys(self, cells: Sequence[Array] | Array) -> Array:
        return np.asarray(np.ravel_multi_index(tuple(cells), self.shape))

    def _by_pattern(self) -> Iterator[tuple[Array, Array, Array]]:
        """For each set of specified axes: its mask, sorted flat indices, and their last rules."""
        table = self._index_rows()
        patterns = (table != ANY) @ 2 ** np.arange(len(self.shape))
        for pattern in np.flatnonzero(np.bincount(patterns)):
            rules = np.flatnonzero(patterns == pattern)[::-1]
            keys, last = np.unique(self._keys(np.maximum(table[rules], 0).T), return_index=True)
            yield table[rules[0]] != ANY, keys, rules[last]
