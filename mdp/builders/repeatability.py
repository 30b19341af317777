"""Checks that a user's functions depend only on the state and action that they are given.

A builder calls each function once for each state. The model would be another problem than the
user's if a function drew at random, changed a state in place, or told equal states apart.
"""

import enum
import gc
import numbers
import pickle
import random
import time
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.rows import Rows
from mdp.builders.user_functions import OutcomeReaders, check_iterable, function_name
from mdp.errors import ModelError

MIN_QUERIES = 64
"""The fewest repeated calls of a function. A fair coin passes with probability 2^-64."""

TOLERANCE = 1e-6
"""Sums of float32, or sums made in threads, differ by less than this from one call to the next."""

CHANGED_IN_PLACE = (
    "outcomes() changed a state in place. Give a new object for each next state, such as a "
    "copy.deepcopy of the state, or use tuples"
)

_MAX_RECHECKED = 10_000  # The number of outcomes to query again, at most.
_MIN_SECONDS = 0.2  # Repeated calls may take this long, or as long as the build did.
_MAX_WATCHED = 20_000  # The number of next states whose attributes are read, at most.
_MAX_DEPTH = 4  # How far attributes are followed, since a state may refer to its predecessor.
_MAX_REFERENTS = 3_000  # The number of objects searched for random number generators, at most.
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_ATOMS = str, int, float, type(None), bytes, enum.Enum, numbers.Number, np.generic


def not_repeatable(function: str, about: str, remedy: str) -> ModelError:
    """Return the error for a function that gave two results for the same arguments."""
    return ModelError(
        f"asked again about {about}, {function}() answered differently, so it draws at random or "
        f"depends on earlier calls. A model of one answer would not be your problem: {remedy}"
    )


def sample_of(items: Array, most: int = MIN_QUERIES) -> Array:
    """Return `most` of `items` in a fixed random order, with repeats only if there are fewer."""
    chosen = np.random.default_rng(0).choice(items, min(most, items.size), replace=False)
    return np.resize(chosen, most)


class OutcomeSample:
    """What a function first answered for some rows, to compare with its later answers."""

    def __init__(self, rows: Rows) -> None:
        pairs, n_outcomes = np.flatnonzero(rows.has_outcomes), rows.probabilities.size
        self._most = 1 + _MAX_RECHECKED * pairs.size // n_outcomes
        self._pairs = sample_of(pairs, min(self._most, pairs.size))
        self._means, _ = summarize(rows.of_pairs(self._pairs))
        self._names = rows.take(np.arange(0), np.arange(1))  # The labels, without the outcomes.

    def check(self, function: Any, query: Callable[[Array], Rows], seconds: float) -> None:
        """Query the rows again, and refuse outcomes that differ.

        Each row is queried once, unless the model is tiny or large. If a random number generator
        advanced meanwhile, many more queries look for a rare outcome.

        Args:
            query: Calls the user's `function` for some state-action pairs.
            seconds: How long the model took to build, which sets the time allowed.
        """
        generators = _generators_of(function)
        before = _states_of(generators)
        self._compare(query, min(self._most, max(self._pairs.size, MIN_QUERIES)), seconds)
        if _states_of(generators) != before:
            self._compare(query, self._most, seconds)

    def _compare(self, query: Callable[[Array], Rows], count: int, seconds: float) -> None:
        deadline, done = time.perf_counter() + max(_MIN_SECONDS, seconds), 0
        name = function_name(self._names.stage)
        remedy = "list every outcome with its probability, or give a simulator to from_simulator"
        while done < count and time.perf_counter() < deadline:
            batch = np.arange(done, min(8 * done + 3, count)) % self._pairs.size
            try:
                means, sizes = summarize(query(self._pairs[batch]))
                same = (np.abs(means - self._means[batch]) <= TOLERANCE * sizes).all(axis=1)
            except Exception as error:  # It succeeded before, so a failure is a difference.
                raise not_repeatable(name, "the same states", remedy) from error
            if not same.all():
                about = self._names.name(self._pairs[batch[same.argmin()]])
                raise not_repeatable(name, about, remedy)
            done += batch.size


def summarize(rows: Rows) -> tuple[Array, Array]:
    """Return for each row the means of a checksum, the reward and each measure; and of their sizes.

    The checksum, 2 plus the cosine of the next state's index, stands for its distribution.
    """
    n_rows = rows.indptr.size - 1
    pairs = rows.each(np.arange(n_rows)[:, None])
    ends = False if rows.terminated is None else rows.terminated
    checksums = 2 + np.cos(np.where(ends, -0.5, rows.next_states))
    amounts = checksums, rows.rewards, *rows.measures.values()

    def means(columns: Iterable[Array]) -> Array:
        totals = [np.bincount(pairs, rows.probabilities * x, n_rows) for x in columns]
        return np.transpose(totals / np.bincount(pairs, rows.probabilities, n_rows))

    with np.errstate(all="ignore"):  # The numbers have not been validated.
        return means(amounts), means(map(np.abs, amounts))


def _generators_of(function: Any) -> list[Any]:
    """Return the random number generators among the objects that `function` refers to."""
    reached, seen = [function], {id(function)}
    for item in reached:  # Breadth first, so that the function's own variables come early.
        if len(reached) > _MAX_REFERENTS:
            break
        new = {id(x): x for x in _referents(item) if id(x) not in seen}
        seen.update(new)
        reached.extend(new.values())
    return [item for item in reached if type(item) in _GENERATORS]


def _referents(item: Any) -> list[Any]:
    """Return the objects that `item` holds, unless it is a module, a class or a large container."""
    if type(item) is FunctionType:
        used_globals = map(item.__globals__.get, item.__code__.co_names)
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, *used_globals]
    is_large = type(item) in (dict, list, tuple, set) and len(item) > _MAX_REFERENTS
    return [] if is_large or issubclass(type(item), type | ModuleType) else gc.get_referents(item)


def _states_of(generators: list[Any]) -> bytes:
    """Return the states of these generators, and of Python's and NumPy's global ones."""
    return pickle.dumps([generators, random.getstate(), np.random.get_state()])  # noqa: NPY002


def is_plain(state: Any) -> bool:
    """Whether a state is made of numbers and text alone: immutable, and compared by value."""
    if isinstance(state, tuple | frozenset):
        return type(state).__eq__ in (tuple.__eq__, frozenset.__eq__) and all(map(is_plain, state))
    return isinstance(state, _ATOMS)


class StateWatcher:
    """Wraps `outcomes` to watch states of the user's own classes, which `==` may not describe.

    Attributes:
        twins: Maps a state to an equal one whose attributes differ.
    """

    def __init__(self, outcomes: Callable[[Any, Any], Any], readers: OutcomeReaders) -> None:
        self.twins: dict[Any, Any] = {}
        self._outcomes, self._readers = outcomes, readers
        self._first_seen: dict[Any, dict[Any, Any]] = {}
        self._hashes: list[tuple[Any, int]] = []

    def __call__(self, state: Any, action: Any) -> Any:
        if len(self._hashes) > _MAX_WATCHED:
            return self._outcomes(state, action)
        return self._watch(state, action)

    def check_unchanged(self, since: int = 0) -> None:
        """Refuse if any of the states seen, from position `since` on, has changed its hash."""
        if any(hash(state) != before for state, before in self._hashes[since:]):
            raise ModelError(CHANGED_IN_PLACE)

    def _watch(self, state: Any, action: Any) -> Iterator[Any]:
        since, before = len(self._hashes), dict(_attributes(state))
        self._record(state, before)
        given = self._outcomes(state, action)
        check_iterable(given, "outcomes()")
        for outcome in given:
            for next_state in self._readers[type(outcome)](outcome)[:1]:
                after = dict(_attributes(next_state))
                # No hash shows a change to an object that is compared by identity. An attribute
                # that was absent or None may be a cache.
                if next_state is state and any(
                    x is not None and after.get(path) != x for path, x in before.items()
                ):
                    raise ModelError(CHANGED_IN_PLACE)
                self._record(next_state, after)
            yield outcome
        self.check_unchanged(since)

    def _record(self, state: Any, attributes: dict[Any, Any]) -> None:
        try:
            self._hashes.append((state, hash(state)))
        except TypeError:  # The search reports this, unless the outcome is impossible.
            return
        if self._first_seen.setdefault(state, attributes) != attributes:
            self.twins.setdefault(state, state)


def _attributes(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """Yield the path to each number or text inside `value`, with that number or text."""
    if isinstance(value, _ATOMS):
        yield path, value
    elif isinstance(value, np.ndarray):
        yield path, value.tobytes()
    elif isinstance(value, set | frozenset):
        yield path, frozenset(value)
    elif len(path) < _MAX_DEPTH:
        if isinstance(value, dict):
            parts: Any = value.items()
        elif isinstance(value, tuple | list):
            parts = enumerate(value)
        else:
            slots = (x for kind in type(value).__mro__ for x in vars(kind).get("__slots__", ()))
            parts = [(name, getattr(value, name, None)) for name in slots]
            parts += getattr(value, "__dict__", {}).items()
        for key, part in parts:
            yield from _attributes(part, (*path, key))
