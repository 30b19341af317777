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
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp.builders.rows import location
from mdp.builders.user_functions import OutcomeArrays, OutcomeReaders, check_iterable, function_name
from mdp.errors import ModelError
from mdp.models.measures import Measures
from mdp.models.model import MDP
from mdp.models.outcomes import Outcomes
from mdp.models.stages import RepeatedMatrix, StagedOutcomes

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


def check_outcomes(
    model: MDP,
    stage: int,
    states: Sequence[Any],
    outcomes: Any,
    query: Callable[[Array], OutcomeArrays],
    seconds: float,
) -> None:
    """Query the rows of one stage again, and refuse outcomes that differ from the model's.

    Each row is queried once, unless the model is tiny or large. If a random number generator
    advanced meanwhile, many more queries look for a rare outcome.

    Args:
        states: The labels of the stage's states, or post-decision states.
        query: Calls the user's function `outcomes` for these rows.
        seconds: How long the model took to build, which sets the time allowed.
    """
    stored, staged = model.outcomes.stages[stage], model.outcomes
    stored = stored.to_sparse() if isinstance(stored, RepeatedMatrix) else stored
    measures = staged.measures[stage] if isinstance(staged, StagedOutcomes) else model.measures
    ends = np.pad(model.terminal, (0, stored.n_states - model.n_states))
    pairs = np.flatnonzero(stored.indptr[1:] > stored.indptr[:-1])
    most, name = 1 + _MAX_RECHECKED * pairs.size // len(stored), function_name(stage)

    def requery(pairs: Array) -> None:
        deadline, done = time.perf_counter() + max(_MIN_SECONDS, seconds), 0
        remedy = "list every outcome with its probability, or give a simulator to from_simulator"
        while done < pairs.size and time.perf_counter() < deadline:
            batch = pairs[done : 8 * done + 3]
            try:
                differs = _differs(stored, measures, ends, batch, query(batch))
            except Exception as error:  # It succeeded before, so a failure is a difference.
                raise not_repeatable(name, "the same states", remedy) from error
            if differs.any():
                state, action = divmod(int(batch[differs.argmax()]), stored.n_actions)
                about = location(stage, states[state], model.action_labels[action])
                raise not_repeatable(name, about, remedy)
            done += batch.size

    generators = _generators_of(outcomes)
    before = _states_of(generators)
    requery(sample_of(pairs, min(most, max(pairs.size, MIN_QUERIES))))
    if _states_of(generators) != before:
        requery(sample_of(pairs, most))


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


def _differs(
    stored: Outcomes, measures: Measures, ends: Array, pairs: Array, new: OutcomeArrays
) -> Array:
    """Return which pairs have other expected amounts, or another next-state distribution.

    Distributions are compared by a checksum, the expected cosine of the next state's index.
    """
    firsts = stored.indptr[pairs].astype(np.int64)
    counts = stored.indptr[pairs + 1] - firsts
    starts = np.cumsum(counts) - counts
    positions = concatenate_ranges(firsts, counts)
    terms = stored.probabilities[positions] * np.cos(stored.successors[positions])
    checksums = np.add.reduceat(terms, starts)

    def mean(amounts: Array) -> Array:
        total = np.bincount(new.queries, new.probabilities * amounts, pairs.size)
        return total / np.bincount(new.queries, new.probabilities, pairs.size)

    terminated = new.terminated | ends[new.next_states]
    with np.errstate(all="ignore"):
        successors = np.where(terminated, stored.n_states, new.next_states)
        same = np.abs(mean(np.cos(successors)) - checksums) <= TOLERANCE
        measured = [(amounts, measures[name]) for name, amounts in new.measures.items()]
        for amounts, expected in [(new.rewards, stored.rewards), *measured]:
            gap = np.abs(mean(amounts) - expected.take(pairs))
            same &= gap <= TOLERANCE * mean(np.abs(amounts))
        return ~same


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
