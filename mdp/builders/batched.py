"""Building a model from vectorised functions: `MDP.from_function` with `batched=True`."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.progress import Progress
from mdp.builders import user_functions
from mdp.builders.assemble import assemble_rows, check_size
from mdp.builders.batch_storage import BATCH_SIZE, OutcomeBuffer
from mdp.builders.repeatability import check_outcomes, not_repeatable, sample_of
from mdp.builders.rows import Rows
from mdp.builders.user_functions import OutcomeArrays
from mdp.errors import ModelError
from mdp.models.arguments import MIN_PROBABILITY, read_discount, read_numbers
from mdp.models.labels import Labels, fields_of, sorted_labels
from mdp.models.model import MDP
from mdp.models.outcomes import MAX_ENTRIES

_SCALARS = (float, int, bool, np.float64)


def from_batches(
    start: Any,
    actions: Callable[[Array], Any] | Iterable[Hashable],
    outcomes: Callable[[Array, Any], Iterable[Any]],
    *,
    discount: float,
    max_states: int,
    action_labels: Iterable[Hashable] | None,
) -> MDP:
    """Search breadth first from `start`, many states at a time; see `MDP.from_function`."""
    discount, starts, began = read_discount(discount), _read_starts(start), time.perf_counter()
    distribution = start if isinstance(start, Mapping) else {start: 1.0}
    start_probabilities = read_numbers("start", list(distribution.values()))
    labels, available = _read_actions(actions, action_labels)
    search = BatchSearch(starts, available, outcomes, len(labels))
    expanded = search.explore(actions, check_count("max_states", max_states))

    states = search.buffer.states
    order = states.order()
    rank = np.empty(order.size, np.uint32)
    rank[order] = np.arange(order.size)
    columns = search.buffer.drain_by_pair(rank)
    indptr, next_states, probabilities, rewards, terminated, measures = columns
    first = next(iter(distribution))
    rows = Rows(
        Labels(states.rows.take(order, 0), fields=fields_of(type(first))),
        labels,
        expanded.take(order, 0),
        indptr,
        next_states,
        probabilities,
        rewards,
        per_outcome=True,
        terminated=terminated if terminated.any() else None,
        measures=measures,
    )
    if (empty := rows.available.ravel() & (indptr[1:] == indptr[:-1])).any():
        raise ModelError(f"{rows.name(empty.argmax())}: {user_functions.NO_OUTCOME}")
    model = assemble_rows(
        rows,
        discount=discount,
        start=np.bincount(rank[: len(starts)], start_probabilities, order.size),
        terminal=~rows.available.any(axis=1),
    )
    check_outcomes(model, outcomes, partial(search.query, order, rank), time.perf_counter() - began)
    if callable(actions):
        chosen = sample_of(np.flatnonzero(~model.terminal))
        if (differs := search.mask(actions, order[chosen]) != model.available[chosen]).any():
            about = f"state {model.state_labels[chosen[differs.any(axis=1).argmax()]]!r}"
            raise not_repeatable("actions", about, user_functions.RANDOM_ACTIONS)
    return model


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
    """A breadth-first search that calls the user's functions on batches of states.

    States are numbered in the order in which they are found.
    """

    def __init__(self, starts: Array, actions: dict[int, Any], outcomes: Any, width: int) -> None:
        self.buffer = OutcomeBuffer(starts, width)
        self._actions, self._outcomes, self._n_actions = actions, outcomes, width
        self._readers = user_functions.OutcomeReaders()

    def explore(self, available: Any, max_states: int) -> Array:
        """Expand every reachable state, and return the boolean (S, A) mask of expanded pairs."""
        buffer, states, done, masks = self.buffer, self.buffer.states, 0, bytearray()
        limit = min(max_states, MAX_ENTRIES // self._n_actions)
        with Progress("Building", unit=" outcomes") as progress:
            while done < states.queued and states.size <= limit:
                numbers = states.queue[done : min(done + BATCH_SIZE, states.queued)]
                pairs, before = numbers * self._n_actions, buffer.size
                if callable(available):
                    mask = self.mask(available, numbers)
                    masks += mask.tobytes()
                    for column in np.flatnonzero(mask.any(axis=0)).tolist():
                        rows = mask[:, column].nonzero()[0]
                        self._expand(numbers[rows], column, pairs[rows] + column)
                else:
                    for column in self._actions:
                        self._expand(numbers, column, pairs + column)
                buffer.flush()
                done += numbers.size
                progress.update(buffer.size - before, f"{done:,} of {states.queued:,} states")
        if states.size > max_states:
            raise self._too_many_states(max_states)
        check_size(states.size, self._n_actions, buffer.size, held=True)
        if callable(available) and not any(masks):
            raise ModelError(user_functions.NO_ACTION)
        expanded = np.zeros((states.size, self._n_actions), bool)
        if callable(available):
            expanded[states.queue[:done]] = np.frombuffer(masks, bool).reshape(done, -1)
        else:
            expanded[states.queue[:done]] = np.isin(range(self._n_actions), list(self._actions))
        return expanded

    def query(self, order: Array, rank: Array, pairs: Array) -> OutcomeArrays:
        """Query pairs of the finished model again. `order` maps its states to their numbers."""
        states, columns = np.divmod(pairs, self._n_actions)
        for column in np.unique(columns).tolist():
            queries = np.flatnonzero(columns == column)
            for part in np.array_split(queries, 1 + queries.size // BATCH_SIZE):
                self._expand(order[states[part]], column, part)
        drained = map(np.concatenate, self.buffer.drain())
        queries, next_states, probabilities, unnamed, terminated = drained
        rewards, measures = self.buffer.named_amounts.close(unnamed)
        return OutcomeArrays(
            queries, rank[next_states], probabilities, rewards, terminated, measures
        )

    def mask(self, available: Callable[[Array], Any], numbers: Array) -> Array:
        """Return the boolean (n, A) mask of the actions available in these states."""

        def query(numbers: Array) -> Array:
            given = available(self.buffer.states.rows.take(numbers, 0))
            return _read_mask(given, (numbers.size, self._n_actions))

        try:
            return query(numbers)
        except Exception as error:
            failure, where = self._bisect_error(error, query, numbers)
        raise user_functions.add_location(failure, "actions", where)

    def _expand(self, numbers: Array, column: int, pairs: Array) -> None:
        """Record the outcomes of one action in a batch of states, under these pair indices."""
        action = self._actions[column]
        outcomes = self._call_outcomes(numbers, action)
        while True:
            try:
                outcome = next(outcomes, None)
            except Exception as error:
                failure, where = self._bisect_error(
                    error, lambda some: sum(1 for _ in self._call_outcomes(some, action)), numbers
                )
                break
            if outcome is None:
                return
            self.buffer.add(pairs, *outcome)  # At once, since the user may reuse its arrays.
        raise user_functions.add_location(failure, "outcomes", f"{where}, action {action!r}")

    def _call_outcomes(self, numbers: Array, action: Any) -> Iterator[tuple[Any, ...]]:
        batch = self.buffer.states.rows.take(numbers, 0)  # A copy, which the user may change.
        n, d = batch.shape
        given = self._outcomes(batch, action)
        user_functions.check_iterable(given, "outcomes()")
        for count, outcome in enumerate(given):
            if count == user_functions.MAX_BRANCHES:
                raise user_functions.too_many_items("outcomes()")
            parts = outcome if type(outcome) is tuple else self._readers[type(outcome)](outcome)
            yield _read_outcome(parts, n, d)

    def _bisect_error(
        self, error: Exception, query: Callable[[Array], object], numbers: Array
    ) -> tuple[Exception, str]:
        """Bisect a batch that failed, to find the state that causes the error."""
        while numbers.size > 1:
            for half in np.array_split(numbers, 2):
                try:
                    query(half)
                except Exception as again:
                    error, numbers = again, half
                    break
            else:
                return error, f"a batch of {numbers.size} states such as {self._label(numbers[0])}"
        return error, f"state {self._label(numbers[0])}"

    def _too_many_states(self, limit: int) -> Exception:
        error = user_functions.too_many_states(limit, self._label(limit))
        pairs, next_states = map(np.concatenate, self.buffer.drain()[:2])
        if not (entering := pairs[next_states == limit]).size:
            return error
        state, column = divmod(int(entering[0]), self._n_actions)
        where = f"state {self._label(state)}, action {self._actions[column]!r}"
        return user_functions.add_location(error, "outcomes", where)

    def _label(self, number: int) -> tuple[int, ...]:
        return tuple(self.buffer.states.rows[number].tolist())


def _read_starts(start: Any) -> Array:
    """Return the states in `start` as an (n, d) array."""
    states = list(start) if isinstance(start, Mapping) else [start]
    for state in states or [start]:
        if not (
            isinstance(state, tuple)
            and len(state) == len(states[0]) > 0
            and all(isinstance(x, int | np.integer) and -(2**63) <= x < 2**63 for x in state)
        ):
            raise ModelError(
                "with batched=True, states are tuples of 64-bit integers and of one length, such "
                f"as (0,) or (3, 0). The start {state!r} is not"
            )
    return np.array(states, np.int64)


def _read_mask(given: Any, shape: tuple[int, int]) -> Array:
    """Validate the (n, A) mask of the actions available in a batch of states."""
    mask = _read_array(given, "the mask from actions()")
    if mask.shape != shape:
        raise ModelError(
            f"actions() must give a mask with a row for each state and a column for each of "
            f"action_labels, {shape}, not {mask.shape}"
        )
    return mask if mask.dtype.kind == "b" else _read_flags(mask, "the mask from actions()")


def _read_outcome(parts: tuple[Any, ...], n: int, d: int) -> tuple[Any, ...]:
    """Return next states, probabilities, rewards and terminations, each broadcastable to n rows."""
    if len(parts) not in (3, 4):
        raise ModelError(
            "outcomes() must yield, or give a list of, "
            "(next_states, probabilities, rewards[, terminated])"
        )
    probabilities, rewards = _read_column(parts[1], n, "probabilities"), parts[2]
    if type(rewards) is not np.ndarray and isinstance(rewards, Mapping):
        rewards = {name: _read_column(amounts, n, repr(name)) for name, amounts in rewards.items()}
    else:
        rewards = _read_column(rewards, n, "rewards")
    terminated = _read_column(parts[3], n, "terminated") if len(parts) == 4 else False
    if type(terminated) is not bool and np.result_type(terminated).kind != "b":
        terminated = _read_flags(np.asarray(terminated), "terminated")
    states = parts[0]
    if type(states) is not np.ndarray or states.shape != (n, d) or states.dtype.kind != "i":
        states = _read_next_states(states, n, d, probabilities)
    return states, probabilities, rewards, terminated


def _read_next_states(given: Any, n: int, d: int, probabilities: Any) -> Array:
    if isinstance(given, tuple) and len(given) == d:  # One entry for each coordinate.
        joined = np.empty((n, d), np.int64)
        for j, part in enumerate(given):
            if not (type(part) is np.ndarray and part.shape == (n,) and part.dtype.kind == "i"):
                part = _to_integers(np.asarray(_read_column(part, n, "next_states")), probabilities)
            joined[:, j] = part
        return joined
    states: Any = _read_array(given, "next_states")
    if states.shape == (n,) and d == 1:
        states = states[:, None]
    if states.shape not in ((n, d), (1, d), (d,), ()):
        hint = ". For one entry a coordinate, give a tuple" * (states.shape == (d, n))
        raise ModelError(f"next_states must have shape {(n, d)}, not {states.shape}{hint}")
    return _to_integers(np.broadcast_to(states, (n, d)).T, probabilities).T


def _to_integers(coordinates: Array, probabilities: Any) -> Array:
    """Convert coordinates to integers exactly, or refuse. The last axis runs over the batch."""
    if np.can_cast(coordinates.dtype, np.int64):
        return coordinates
    with np.errstate(invalid="ignore"):
        whole = coordinates.astype(np.int64)
    wrong = whole != coordinates
    if coordinates.dtype.kind == "f":  # Past this, floats skip whole numbers.
        wrong |= np.abs(coordinates) > 2.0 ** (np.finfo(coordinates.dtype).nmant + 1)
    # The next state of an impossible outcome may hold anything.
    wrong = wrong & np.logical_not((probabilities <= 0) & (probabilities >= MIN_PROBABILITY))
    if wrong.any():
        bad = np.broadcast_to(coordinates, wrong.shape)[wrong][0]
        raise ModelError(
            f"a next state has the coordinate {bad}, which is not a whole number "
            "or is too large for its type. States are 64-bit integers"
        )
    return whole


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
    if (wrong := (numbers != 0) & (numbers != 1)).any():
        raise ModelError(f"in {name}, {numbers[wrong][0]} is neither true nor false")
    return numbers != 0
