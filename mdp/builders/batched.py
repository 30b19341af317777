"""Building a model from vectorised functions: `MDP.from_function` with `batched=True`."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.progress import Progress
from mdp.builders import user_functions
from mdp.builders.assemble import check_size
from mdp.builders.batch_storage import BATCH_SIZE, OutcomeBuffer, StateTable
from mdp.builders.rows import Rows, location
from mdp.builders.search import Numbering, build_model
from mdp.errors import ModelError
from mdp.models.arguments import MIN_PROBABILITY, read_discount
from mdp.models.labels import Labels, fields_of, record_type, sorted_labels
from mdp.models.model import MDP
from mdp.models.outcomes import MAX_ENTRIES

_SCALARS = (float, int, bool, np.float64)


def from_batches(
    start: Any,
    actions: Callable[[Array], Any] | Iterable[Hashable],
    outcomes: Callable[[Array, Any], Iterable[Any]],
    *,
    discount: float,
    then: Sequence[Callable[[Array, Any], Iterable[Any]]] = (),
    max_states: int,
    action_labels: Iterable[Hashable] | None,
) -> MDP:
    """Search breadth first from `start`, many states at a time; see `MDP.from_function`."""
    discount, began = read_discount(discount), time.perf_counter()
    given = list(start) if isinstance(start, Mapping) else [start]
    starts = _read_starts(given)
    labels, available = _read_actions(actions, action_labels)
    tables = [StateTable(starts.shape[1]), *(StateTable(0) for _ in then)]
    real = starts.dtype.kind == "f"
    keys = _to_keys(starts, 1.0) if real else starts
    tables[0].number(keys, np.zeros(len(starts), bool), np.empty(len(starts), np.uint32))
    searches = [BatchSearch(tables, 0, real, outcomes, available, len(labels), actions, given)]
    searches += [BatchSearch(tables, k, real, stage, {0: None}) for k, stage in enumerate(then, 1)]
    _explore(searches, check_count("max_states", max_states))
    return build_model(searches, labels, start, discount, began)


def _explore(searches: list["BatchSearch"], max_states: int) -> None:
    """Expand every reachable state, a batch of each stage in turn."""
    first = searches[0]
    with Progress("Building", unit=" outcomes") as progress:
        while any(search.done < search.states.queued for search in searches):
            for search, following in zip(searches, [*searches[1:], first], strict=True):
                before = search.buffer.size
                search.expand_batch()
                note = f"{first.done:,} of {first.states.queued:,} states"
                progress.update(search.buffer.size - before, note)
                if max(following.states.size, first.states.size) > max_states:
                    full = following if following.states.size > max_states else first
                    raise search.too_many_states(max_states, full)
                if first.states.size * first.n_actions > MAX_ENTRIES:
                    check_size(first.states.size, first.n_actions, first.buffer.size)


def _labels(states: Array, starts: Sequence[Any]) -> Labels:
    """Label these states as `starts` are: with their fields, and as integers where they are."""
    fields = fields_of(type(starts[0])) if starts else ()
    if states.dtype.kind == "i":
        return Labels(states, fields=fields)
    columns = list(states.T)
    for j, given in enumerate(zip(*starts, strict=True)):
        is_whole = (columns[j] % 1 == 0).all() and np.abs(columns[j]).max() < 2**53
        if is_whole and all(isinstance(x, int | np.integer) for x in given):
            columns[j] = columns[j].astype(np.int64)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return Labels(map(record_type("State", fields)._make, rows) if fields else rows)


def _read_actions(actions: Any, given: Iterable[Hashable] | None) -> tuple[Labels, dict[int, Any]]:
    """Return the action labels, and a dict from index to each action that may be available."""
    if callable(actions) and given is None:
        raise ModelError(
            "with batched=True, actions() gives a mask: pass action_labels to name its columns"
        )
    labels = None if given is None else Labels(given, "action")
    listed = user_functions.distinct_actions(labels if callable(actions) else actions)
    if not listed:
        raise ModelError(user_functions.NO_ACTION)
    labels = labels or sorted_labels(listed, "action")[0]
    return labels, {labels.index(action): action for action in listed}


class BatchSearch:
    """A `Search` that calls the user's functions on batches of states.

    Args:
        tables: Each stage's table of states.
        real: Whether states hold real numbers, which the tables store as `_to_keys` gives them.
        actions: From column to action.
        available: The user's `actions` argument, which may be a function that gives a mask.
        starts: The start states, whose fields and types the labels take.

    Attributes:
        done: The number of queued states that have been expanded.
    """

    def __init__(
        self,
        tables: list[StateTable],
        stage: int,
        real: bool,
        outcomes: Any,
        actions: dict[int, Any],
        n_actions: int = 1,
        available: Any = None,
        starts: Sequence[Any] = (),
    ) -> None:
        self.states, self.n_actions, self.done = tables[stage], n_actions, 0
        self._entered, self._ended = tables[(stage + 1) % len(tables)], tables[0]
        self.buffer = OutcomeBuffer(self.states, self._entered, self._ended, n_actions)
        self._stage, self._name, self._real = stage, user_functions.function_name(stage), real
        self._actions, self.function, self._available = actions, outcomes, available
        self.named_amounts, self._starts = self.buffer.named_amounts, starts
        self._readers, self._masks = user_functions.OutcomeReaders(), bytearray()

    def expand_batch(self) -> None:
        """Record the outcomes of the next queued states, if there are any."""
        numbers = self.states.queue[self.done : min(self.done + BATCH_SIZE, self.states.queued)]
        if not numbers.size:
            return
        if callable(self._available):
            mask = self.mask(numbers)
            self._masks += mask.tobytes()
            for column, offered in enumerate(np.ascontiguousarray(mask.T)):
                if (some := numbers[offered]).size:
                    self._expand(some, column, some * self.n_actions + column)
        else:
            for column in self._actions:
                self._expand(numbers, column, numbers * self.n_actions + column)
        self.buffer.flush()
        self.done += numbers.size

    def visited(self) -> Array:
        return self.states.queue[: self.done]

    def sorted_states(self) -> tuple[Labels, Array]:
        order = self.states.order()
        return _labels(self.batch(order), self._starts), np.argsort(order).astype(np.uint32)

    def rows(self, numbering: Numbering) -> Rows:
        check_size(self.states.size, self.n_actions, self.buffer.size, held=True)
        expanded = np.zeros((self.states.size, self.n_actions), bool)
        visited = numbering.rank[self.visited()]
        if callable(self._available):
            expanded[visited] = np.frombuffer(self._masks, bool).reshape(self.done, -1)
            self._masks = bytearray()
        else:
            expanded[visited] = np.isin(range(self.n_actions), list(self._actions))
        if not expanded.any():
            raise ModelError(user_functions.NO_ACTION)
        rows = replace(self.buffer.drain_by_pair(numbering), stage=self._stage)
        if (empty := expanded & ~rows.has_outcomes).any():
            raise ModelError(f"{rows.name(empty.argmax())}: {user_functions.NO_OUTCOME}")
        return rows

    def query(self, numbers: Array, columns: Array, actions: Labels) -> Rows:
        for column in np.unique(columns).tolist():
            queries = np.flatnonzero(columns == column)
            for part in np.array_split(queries, 1 + queries.size // BATCH_SIZE):
                self._expand(numbers[part], column, part)
        queries, entered, probabilities, unnamed, ends = map(np.concatenate, self.buffer.drain())
        rewards, measures = self.named_amounts.close(unnamed)
        rows = Rows(np.array([0, queries.size]), entered, probabilities, rewards, ends, measures)
        return rows.regrouped(queries, Labels(range(numbers.size)))

    def offered(self, numbers: Array, actions: Labels) -> list[set[int | None]]:
        masks = self.mask(numbers) if callable(self._available) else ()
        return [set(np.flatnonzero(mask).tolist()) for mask in masks]

    def batch(self, numbers: Array) -> Array:
        """Return these states as a new (n, d) array, which the user may change."""
        rows = self.states.rows.take(numbers, 0)
        return _flip_negatives(rows).view(np.float64) if self._real else rows

    def mask(self, numbers: Array) -> Array:
        """Return the boolean (n, A) mask of the actions available in these states."""

        def query(numbers: Array) -> Array:
            mask = _read_array(self._available(self.batch(numbers)), "the mask from actions()")
            if mask.shape != (shape := (numbers.size, self.n_actions)):
                raise ModelError(
                    "actions() must give a mask with a row for each state and a column for each of "
                    f"action_labels, {shape}, not {mask.shape}"
                )
            return _read_flags(mask, "the mask from actions()")

        try:
            return query(numbers)
        except Exception as error:
            failure, batch, state = self._bisect_error(error, query, numbers)
        raise user_functions.add_location(failure, "actions", f"{batch}state {state}")

    def _expand(self, numbers: Array, column: int, pairs: Array) -> None:
        """Record the outcomes of one action in a batch of states, under these pair indices."""
        action = self._actions[column]
        outcomes = self._call_outcomes(numbers, action)
        while True:
            try:
                outcome = next(outcomes, None)
            except Exception as error:
                failure, batch, state = self._bisect_error(
                    error, lambda some: sum(1 for _ in self._call_outcomes(some, action)), numbers
                )
                break
            if outcome is None:
                return
            self.buffer.add(pairs, *outcome)  # At once, since the user may reuse its arrays.
        where = batch + location(self._stage, state, action)
        raise user_functions.add_location(failure, self._name, where)

    def _call_outcomes(self, numbers: Array, action: Any) -> Iterator[tuple[Any, ...]]:
        given, n = self.function(self.batch(numbers), action), numbers.size
        user_functions.check_iterable(given, f"{self._name}()")
        for count, outcome in enumerate(given):
            if count == user_functions.MAX_BRANCHES:
                raise user_functions.too_many_items(f"{self._name}()")
            parts = outcome if type(outcome) is tuple else self._readers[type(outcome)](outcome)
            states, probabilities, rewards, terminated = _read_outcome(parts, n, self._name)
            d = self._width(states, n, terminated)
            is_ready = type(states) is np.ndarray and states.shape == (n, d)
            if self._real or not (is_ready and states.dtype.kind == "i"):
                convert = _to_keys if self._real else _to_integers
                states = _read_next_states(states, n, d, convert, probabilities)
            yield states, probabilities, rewards, terminated

    def _width(self, given: Any, n: int, terminated: Any) -> int:
        """The length of these next states. A stage's first outcome sets that of all its others."""
        entered, width = self._entered, self._ended.rows.shape[1]
        if entered is self._ended:
            return width
        if terminated is not False and np.any(terminated):
            if _width_of(given, n) != width:
                raise ModelError(
                    "an outcome that terminates skips the later stages, so its next state must be "
                    f"a state, of {width} numbers. Yield it apart from those that continue"
                )
            if np.all(terminated):
                return width
        if not entered.rows.shape[1]:
            entered.rows = np.empty((0, _width_of(given, n)), np.int64)
        return entered.rows.shape[1]

    def _bisect_error(
        self, error: Exception, query: Callable[[Array], object], numbers: Array
    ) -> tuple[Exception, str, Any]:
        """Bisect a batch that failed. Returns the error, any words on the batch, and a state."""
        while numbers.size > 1:
            for half in np.array_split(numbers, 2):
                try:
                    query(half)
                except Exception as again:
                    error, numbers = again, half
                    break
            else:
                return error, f"a batch of {numbers.size} states such as ", self._label(numbers[0])
        return error, "", self._label(numbers[0])

    def too_many_states(self, limit: int, full: "BatchSearch") -> Exception:
        """The error for an outcome of this stage that took the states of `full` past the limit."""
        error = user_functions.too_many_states(limit, full._label(limit), full._stage)
        pairs, next_states = map(np.concatenate, self.buffer.drain()[:2])
        if not (entering := pairs[next_states == limit]).size:
            return error
        state, column = divmod(int(entering[0]), self.n_actions)
        where = location(self._stage, self._label(state), self._actions[column])
        return user_functions.add_location(error, self._name, where)

    def _label(self, number: int) -> tuple[Any, ...]:
        return tuple(self.batch(np.array([number]))[0].tolist())


def _read_starts(states: list[Any]) -> Array:
    """Return the start states as an (n, d) array, of floats if any of their numbers is one."""
    if (array := _as_states(states)) is not None:
        return array
    bad: Any = next((x for x in states if _as_states([states[0], x]) is None), {})
    raise ModelError(
        "with batched=True, states are tuples of 64-bit integers or floats, and of one length, "
        f"such as (0,) or (3, 0.5). The start {bad!r} is not"
    )


def _as_states(states: list[Any]) -> Array | None:
    """Return these states as an array, or None if it would not hold them exactly."""
    if not all(isinstance(x, tuple) and x for x in states) or len(set(map(len, states))) != 1:
        return None
    numbers = list(chain.from_iterable(states))
    kinds = set(map(type, numbers))
    if not all(issubclass(kind, int | float | np.integer | np.floating) for kind in kinds):
        return None
    real = any(issubclass(kind, float | np.floating) for kind in kinds)
    try:
        array = np.array(numbers, float) if real else np.array([*map(int, numbers)], np.int64)
    except OverflowError:
        return None
    is_exact = np.isfinite(array).all() and array.tolist() == numbers
    return array.reshape(len(states), -1) if is_exact else None


def _width_of(given: Any, n: int) -> int:
    """The number of coordinates in the next states of n outcomes."""
    if isinstance(given, tuple):
        return len(given)
    shape = _read_array(given, "next_states").shape
    return 1 if shape in ((), (n,)) else shape[-1]


def _read_outcome(parts: tuple[Any, ...], n: int, function: str) -> tuple[Any, ...]:
    """Return the next states unread, and probabilities, rewards and terminations for n rows."""
    if len(parts) not in (3, 4):
        raise ModelError(
            f"{function}() must yield, or give a list of, "
            "(next_states, probabilities, rewards[, terminated])"
        )
    probabilities, rewards = _read_column(parts[1], n, "probabilities"), parts[2]
    if type(rewards) is not np.ndarray and isinstance(rewards, Mapping):
        rewards = {name: _read_column(amounts, n, repr(name)) for name, amounts in rewards.items()}
    else:
        rewards = _read_column(rewards, n, "rewards")
    terminated = _read_column(parts[3], n, "terminated") if len(parts) == 4 else False
    if type(terminated) is not bool:
        terminated = _read_flags(np.asarray(terminated), "terminated")
    return parts[0], probabilities, rewards, terminated


def _read_next_states(given: Any, n: int, d: int, convert: Any, probabilities: Any) -> Array:
    if isinstance(given, tuple) and len(given) == d:  # One entry for each coordinate.
        joined = np.empty((n, d), np.int64)
        for j, part in enumerate(given):
            joined[:, j] = convert(np.asarray(_read_column(part, n, "next_states")), probabilities)
        return joined
    states: Any = _read_array(given, "next_states")
    if states.shape == (n,) and d == 1:
        states = states[:, None]
    if states.shape not in ((n, d), (1, d), (d,), ()):
        hint = ". For one entry a coordinate, give a tuple" * (states.shape == (d, n))
        raise ModelError(f"next_states must have shape {(n, d)}, not {states.shape}{hint}")
    return convert(np.broadcast_to(states, (n, d)).T, probabilities).T


def _to_integers(coordinates: Array, probabilities: Any) -> Array:
    """Convert coordinates to integers exactly, or refuse. The last axis runs over the batch."""
    if np.can_cast(coordinates.dtype, np.int64):
        return coordinates
    with np.errstate(invalid="ignore"):
        whole = coordinates.astype(np.int64)
    wrong = whole != coordinates
    if coordinates.dtype.kind == "f":  # Past this, floats skip whole numbers.
        wrong |= np.abs(coordinates) > 2.0 ** (np.finfo(coordinates.dtype).nmant + 1)
    why = (
        "is not a whole number or is too large for its type. States are 64-bit integers, unless "
        "start holds a float"
    )
    _refuse_coordinates(wrong, coordinates, probabilities, why)
    return whole


def _to_keys(coordinates: Array, probabilities: Any) -> Array:
    """Convert real coordinates to integers that are equal, and ordered, exactly as they are."""
    reals = np.asarray(np.add(coordinates, 0.0, dtype=np.float64))  # This turns -0.0 into 0.0.
    if not (finite := np.isfinite(reals)).all():
        _refuse_coordinates(~finite, reals, probabilities, "is not finite")
    return _flip_negatives(reals.view(np.int64))


def _flip_negatives(bits: Array) -> Array:
    """Reverse the order of the negative floats with these bits. It is its own inverse."""
    return bits if bits.min() >= 0 else bits ^ ((bits >> 63) & (2**63 - 1))


def _refuse_coordinates(wrong: Array, coordinates: Array, probabilities: Any, why: str) -> None:
    """Raise if a coordinate is `wrong`. The next state of an impossible outcome may be anything."""
    wrong = wrong & np.logical_not((probabilities <= 0) & (probabilities >= MIN_PROBABILITY))
    if wrong.any():
        bad = np.broadcast_to(coordinates, wrong.shape)[wrong][0]
        raise ModelError(f"a next state has the coordinate {bad}, which {why}")


def _read_column(given: Any, n: int, name: str) -> Any:
    """Validate a scalar, or an array with one number for each of n states."""
    if type(given) in _SCALARS:
        return given
    column = _read_array(given, name)
    if column.shape in ((n,), (), (1,)):
        return column
    if column.shape != (n, 1):
        raise ModelError(f"{name} must be one number or have shape ({n},), not {column.shape}")
    return column[:, 0]


def _read_array(given: Any, name: str) -> Array:
    try:
        array = np.asarray(given)
        if array.dtype.kind == "O":  # Such as a Fraction. Adding refuses text and None.
            array = np.asarray(array + 0.0, np.float64)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError):
        pass
    raise ModelError(f"{name} must be an array of numbers, not {given!r:.80}")


def _read_flags(numbers: Array, name: str) -> Array:
    if numbers.dtype.kind == "b":
        return numbers
    if (wrong := (numbers != 0) & (numbers != 1)).any():
        raise ModelError(f"in {name}, {numbers[wrong][0]} is neither true nor false")
    return numbers != 0
