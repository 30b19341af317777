"""Cassandra's .mdp and .pomdp format, as pomdp-solve reads it.

A preamble declares the discount, states, actions, observations and start distribution. Entries
then fill the tables T(a, s, s'), O(a, s', o) and R(a, s, s', o), a cell, a row or a matrix at a
time. An index may be the wildcard *, and a later entry replaces an earlier one.
"""

import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp._utils.checks import did_you_mean, require_memory
from mdp.builders.assemble import assemble
from mdp.errors import FileError, MissingDiscountError, ModelError
from mdp.io.formats.source import SourceText, parse_real
from mdp.io.formats.stochastic import check_sums
from mdp.models.labels import Labels
from mdp.models.measures import objective_rewards
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP

MAX_CELLS = 10_000_000  # The limit on the nonzero cells of a table.
MAX_POMDP_ACTIONS = 10_000  # Each has a sensor matrix of its own.

ANY = -1  # The index of the wildcard *.

Statement = tuple[re.Match[str], str]  # Its head, such as "T: go : 3", and the text up to the next.

_COMMENT = re.compile("#[^\r\n]*")
_INDEX = r"\s*+:\s*+(\*|[^\s:*]++)"
_HEAD = re.compile(
    rf"(?<![^\s*])(?:([TOR]){_INDEX}(?:{_INDEX})?(?:{_INDEX})?(?:{_INDEX})?"
    r"|(?i:(?P<key>discount|values|states|actions|observations|start(?:\s++(?:in|ex)clude)?))\s*+:)"
)
_WORD = re.compile(r"(?:[-+]\s++)?\S+")  # A sign may stand apart from its number.

_FORMAT_TOLERANCE = 1.0001e-5  # The format allows a sum within 1e-5 of 1.


def is_cassandra(text: str, *, has_suffix: bool) -> bool:
    """Whether a text is in this format. Without the suffix, it must also have an entry."""
    heads = islice(_HEAD.finditer(_COMMENT.sub("", text[: 2**20])), 10)
    keys = {(head["key"] or "entry").lower() for head in heads}
    if has_suffix:
        return bool(keys & {"states", "actions"})
    return keys >= {"states", "actions", "entry"}


def load_cassandra(source: SourceText, discount: float | None) -> MDP | POMDP:
    """A POMDP if the file declares observations, and otherwise an MDP."""
    parser = CassandraParser(source)
    n_states = len(parser.states.labels)
    if parser.observations is not None and len(parser.actions.labels) > MAX_POMDP_ACTIONS:
        raise parser.error(None, f"the limit for a POMDP is {MAX_POMDP_ACTIONS:,} actions.")
    start, kind = _read_start(parser), _reward_or_cost(parser)
    tables = parser.tables(start)
    transitions = _distributions(parser, tables["T"]).tocoo()
    cells = (*np.divmod(transitions.row.astype(np.int64), n_states), transitions.col)
    sensor_rows = cells[0] * n_states + transitions.col  # Each transition's row of O.
    sensor = None
    if parser.observations is not None:
        sensor = _distributions(parser, tables["O"], sensor_rows)
    rewards = {kind: _expected_rewards(tables["R"], cells, sensor, sensor_rows)}
    model = assemble(
        cells[1],
        cells[0],
        transitions.col,
        transitions.data,
        objective_rewards(rewards),
        state_labels=parser.states.labels,
        action_labels=parser.actions.labels,
        measures=rewards if kind == "cost" else None,
        start=start,
        discount=_read_discount(parser) if discount is None else discount,
    )
    if parser.observations is None or sensor is None:
        return model
    by_action = [sensor[top : top + n_states] for top in range(0, sensor.shape[0], n_states)]
    return POMDP(model, by_action, observation_labels=parser.observations.labels)


def _check_entry_count(count: float, what: str) -> None:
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
            _check_entry_count(len(self.values) + values.size, self.name)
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
        _check_entry_count(count, self.name)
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


class _NameIndex(dict[str, int]):
    """Maps a name, a number or * to the index of a state, an action or an observation."""

    def __init__(self, kind: str, words: list[str]) -> None:
        self.kind, self["*"] = kind, ANY
        if len(words) == 1 and words[0].isdecimal():
            _check_entry_count(float(words[0]), f"its {kind}s")
            self.labels = Labels(range(int(words[0])), kind)
        else:
            self.update((word, index) for index, word in enumerate(words))
            self.labels = Labels(map(int, words) if all(map(_is_index, words)) else words, kind)

    def __missing__(self, word: str) -> int:
        # Among states that are named 1, 2 and 3, a 0 is an error and not an index.
        is_index = _is_index(word) and int(word) < len(self.labels)
        are_numbered = isinstance(self.labels[0], int)
        if not is_index or (are_numbered and self.labels[int(word)] != int(word)):
            hint = "" if word.isdecimal() else did_you_mean(word, self)
            raise LookupError(f"there is no {self.kind} {word!r:.60} among {self.labels}.{hint}")
        self[word] = int(word)
        return self[word]


class CassandraParser:
    """Parses the preamble on construction, and the entries in `tables`.

    Attributes:
        preamble: Each statement before the first entry, by its keyword.
        observations: None in an MDP.
    """

    def __init__(self, source: SourceText) -> None:
        self.text = _COMMENT.sub("", source.text)
        self.source = SourceText(source.path, self.text)
        self.preamble: dict[str, Statement] = {}
        for head, body in self._statements():
            if not head["key"]:
                break
            key = head["key"].split()[0].lower()
            if key in self.preamble:
                raise self.error(head.start(), f"{key} is given twice. Keep one of them.")
            if stray := re.search(r"(?<!\S)[^\s:]++\s*+:|:", body):
                raise self.error(head.end() + stray.start(), f"{stray[0]!r:.60} is no keyword.")
            self.preamble[key] = head, body
        self.states, self.actions = self._axis("state"), self._axis("action")
        _check_entry_count(len(self.states.labels) * len(self.actions.labels), "T")
        is_pomdp = self.words("observations") not in ([], ["0"])
        self.observations = self._axis("observation") if is_pomdp else None

    def words(self, key: str) -> list[str]:
        """What follows a keyword of the preamble."""
        return self.preamble[key][1].split() if key in self.preamble else []

    def locate(self, offset: int | None) -> str:
        """The file, and the line of a position in its text."""
        return self.source.locate(None if offset is None else self.source.line_at(offset))

    def error(self, offset: int | None, problem: str) -> FileError:
        """The error for a fault at a position in the text."""
        return FileError(f"{self.locate(offset)}: {problem}")

    def numbers(self, statement: Statement, count: int) -> Array:
        """The `count` numbers that follow a head."""
        head, body = statement
        try:
            numbers = np.array(body.split(), np.float64)
        except ValueError:
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            numbers = np.array([self._number(head, word) for word in _WORD.finditer(body)])
        if numbers.size != count:
            problem = f"{' '.join(head[0].split())!r:.80} needs {count:,} number{'s' * (count > 1)}"
            raise self.error(head.start(), f"{problem}, and has {numbers.size:,}.")
        return numbers

    def tables(self, start: Array) -> dict[str, WildcardTable]:
        """T(a, s, s'), O(a, s', o) and R(a, s, s', o). An MDP has no O, and a single o in R."""
        states, seen = self.states, self.observations or _NameIndex("observation", ["1"])
        rest = {"T": [states], "O": [seen], "R": [states, seen]}
        axes = {name: [self.actions, states, *rest[name]] for name in rest}
        tables = {name: WildcardTable(name, [len(x.labels) for x in axes[name]]) for name in axes}
        for statement in islice(self._statements(), len(self.preamble), None):
            head, body = statement
            name, offset = head[1], head.start()
            if name is None:
                raise self.error(offset, f"{head['key']} must come before the first entry.")
            if name == "O" and self.observations is None:
                raise self.error(offset, "this is an entry of O, but no observations are declared.")
            table, words = tables[name], head.groups()[1 : head.lastindex]
            # POMDPFiles.jl puts a colon before the probability too.
            if name != "R" and len(words) == 4 and not body.strip():
                statement, words = (head, words[3]), words[:3]
            if len(words) > len(table.shape):
                raise self.error(offset, f"{name} has three indices, and then one probability.")
            try:
                prefix = list(map(_NameIndex.__getitem__, axes[name], words))
            except LookupError as error:
                raise self.error(offset, str(error)) from None
            if name == "R" and len(prefix) == 3 and self.observations is None:
                prefix.append(ANY)
            if len(prefix) < len(table.shape):
                self._add_block(table, prefix, statement, start)
                continue
            try:
                value = float(statement[1])
            except ValueError:
                value = math.nan
            value = value if math.isfinite(value) else self.numbers(statement, 1)[0]
            table.add(prefix, value, offset)
        return tables

    def _add_block(
        self, table: WildcardTable, prefix: list[int], statement: Statement, start: Array
    ) -> None:
        shape, offset = table.shape[len(prefix) :], statement[0].start()
        word = statement[1].strip().lower() if table.name != "R" else ""
        if word == "uniform":
            table.add(prefix, 1 / shape[-1], offset)
        elif word == "identity" and shape == 2 * shape[:1]:
            table.add_block(prefix, 2 * [np.arange(shape[0])], np.ones(shape[0]), offset)
        elif word == "reset" and table.name == "T" and len(shape) == 1:
            table.add_block(prefix, start.nonzero(), start[start != 0], offset)
        else:
            numbers = self.numbers(statement, math.prod(shape)).reshape(shape)
            table.add_block(prefix, numbers.nonzero(), numbers[numbers != 0], offset)

    def _statements(self) -> Iterator[Statement]:
        heads = _HEAD.finditer(self.text)
        head = next(heads, None)
        if (stray := re.search(r"\S.*", self.text)) and (not head or stray.start() < head.start()):
            problem = f"expected a line such as `discount: 0.95`, not {stray[0]!r:.60}."
            raise self.error(stray.start(), problem)
        while head:
            following = next(heads, None)
            yield head, self.text[head.end() : following.start() if following else None]
            head = following

    def _axis(self, kind: str) -> _NameIndex:
        if (words := self.words(f"{kind}s")) in ([], ["0"]):
            raise self.error(None, f"it needs `{kind}s:`, with a count or names, before any entry.")
        try:
            return _NameIndex(kind, words)
        except ValueError as error:
            raise self.error(self.preamble[f"{kind}s"][0].start(), str(error)) from None

    def _number(self, head: re.Match[str], word: re.Match[str]) -> float:
        with suppress(ValueError):
            if math.isfinite(value := parse_real("".join(word[0].split()))):
                return value
        problem = f"expected a number such as 0.25, not {word[0]!r:.60}."
        raise self.error(head.end() + word.start(), problem)


def _is_index(word: str) -> bool:
    return word.isdecimal() and len(word) < 19


def _read_discount(parser: CassandraParser) -> float:
    if (statement := parser.preamble.get("discount")) is None:
        raise MissingDiscountError(
            f"{parser.locate(None)}: it has no discount. Give one: discount=0.95 or "
            "--discount 0.95."
        )
    if not 0 <= (discount := float(parser.numbers(statement, 1)[0])) <= 1:
        raise parser.error(statement[0].start(), f"a discount is from 0 to 1, not {discount:g}.")
    return discount


def _reward_or_cost(parser: CassandraParser) -> str:
    kind = " ".join(parser.words("values") or ["reward"]).lower().removesuffix("s")
    if kind not in ("reward", "cost"):
        raise parser.error(parser.preamble["values"][0].start(), "values must be reward or cost.")
    return kind


def _read_start(parser: CassandraParser) -> Array:
    n_states, words = len(parser.states.labels), parser.words("start")
    if (statement := parser.preamble.get("start")) is None or words == ["uniform"]:
        return np.full(n_states, 1 / n_states)
    offset, key = statement[0].start(), statement[0]["key"].lower()
    # A lone whole number is a state in an MDP, and the first probability in a POMDP.
    is_state = parser.observations is None and len(words) == 1 and words[0].isdecimal()
    if key == "start" and not is_state and not (words and words[0][0].isalpha()):
        if len(words) == 1 < n_states:
            raise parser.error(offset, "for a start in one state, write `start include: STATE`.")
        row = sp.csr_array(parser.numbers(statement, n_states)[None])
        if not row.nnz:
            raise parser.error(offset, "the start's probabilities are all 0.")
        row = _normalize_rows(row, lambda _: f"{parser.locate(offset)}, start")
        return np.asarray(row.toarray()[0])
    try:
        listed = [parser.states[word] for word in words]
    except LookupError as error:
        raise parser.error(offset, str(error)) from None
    chosen = (np.isin(np.arange(n_states), listed) | (ANY in listed)) != key.endswith("exclude")
    if not chosen.any():
        raise parser.error(offset, "this leaves no state to start in.")
    return np.asarray(chosen / chosen.sum())


def _distributions(
    parser: CassandraParser, table: WildcardTable, needed: Array | slice = slice(None)
) -> Any:
    """T or O as a sparse matrix with a row for each (a, s). The `needed` rows must not be 0."""
    n_actions, n_states, width = table.shape
    (actions, states, columns), probabilities = table.nonzero()
    entries = probabilities, (actions * n_states + states, columns)
    matrix = sp.csr_array(entries, shape=(n_actions * n_states, width))

    def locate_row(row: int) -> str:
        action, state = divmod(int(row), n_states)
        pair = f"{parser.actions.labels[action]} : {parser.states.labels[state]}"
        return f"{parser.locate(table.last_offset(action, state))}, `{table.name}: {pair:.200}`"

    rows = np.arange(matrix.shape[0])[needed]
    if (empty := np.diff(matrix.indptr)[rows] == 0).any():
        raise FileError(f"{locate_row(rows[empty.argmax()])}: the probabilities sum to 0, not 1.")
    return _normalize_rows(matrix, locate_row)


def _normalize_rows(matrix: Any, locate_row: Callable[[int], str]) -> Any:
    """Rescale rows to sum to 1, with a warning or an error beyond the format's tolerance."""
    counts, sums = np.diff(matrix.indptr), matrix.sum(axis=1)
    matrix.data /= np.repeat(np.where(np.abs(sums - 1) <= _FORMAT_TOLERANCE, sums, 1), counts)
    check_sums(matrix, locate_row)
    matrix.data /= np.repeat(matrix.sum(axis=1), counts)
    return matrix


def _expected_rewards(
    table: WildcardTable, cells: tuple[Array, ...], sensor: Any, sensor_rows: Array
) -> Array:
    """Each transition's reward, averaged over observations: sum_o O(a, s', o) R(a, s, s', o)."""
    if sensor is None or not table.depends_on(3):
        return table.at(*cells, 0 * sensor_rows)
    _check_entry_count(np.diff(sensor.indptr)[sensor_rows].sum(dtype=float), "R")
    emitted = sensor[sensor_rows].tocoo()
    rewards = table.at(*(x[emitted.row] for x in cells), emitted.col)
    return np.bincount(emitted.row, rewards * emitted.data, sensor_rows.size)
