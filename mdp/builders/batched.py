"""A model from rules that are written for arrays, by exploring many states at a time."""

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
from mdp.builders.batches import read_mask, read_outcome, read_starts
from mdp.builders.findings import BATCH, Findings
from mdp.builders.rows import Rows
from mdp.builders.user_functions import Answers, warn_if_random
from mdp.errors import ModelError
from mdp.models.arguments import read_discount, read_numbers
from mdp.models.labels import Labels, fields_of, sorted_labels
from mdp.models.model import MDP
from mdp.models.outcomes import MAX_ENTRIES


def from_batches(
    start: Any,
    actions: Callable[[Array], Any] | Iterable[Hashable],
    outcomes: Callable[[Array, Any], Iterable[Any]],
    *,
    discount: float,
    max_states: int,
    action_labels: Iterable[Hashable] | None,
) -> MDP:
    """Explore breadth first from `start`; see `MDP.from_function`."""
    discount, starts, began = read_discount(discount), read_starts(start), time.perf_counter()
    chances = read_numbers("start", list(start.values()) if isinstance(start, Mapping) else [1])
    labels, offered = _read_actions(actions, action_labels)
    search = _BatchExplorer(starts, offered, outcomes, len(labels))
    asked = search.explore(actions, check_count("max_states", max_states))

    states = search.found.states
    order = states.order()
    rank = np.empty(order.size, np.uint32)
    rank[order] = np.arange(order.size)
    indptr, next_states, probabilities, rewards, ends, measures = search.found.grouped(rank)
    first = next(iter(start)) if isinstance(start, Mapping) else start
    rows = Rows(
        Labels(states.rows.take(order, 0), fields=fields_of(type(first))),
        labels,
        asked.take(order, 0),
        indptr,
        next_states,
        probabilities,
        rewards,
        per_outcome=True,
        terminated=ends if ends.any() else None,
        measures=measures,
    )
    if (empty := rows.available.ravel() & (indptr[1:] == indptr[:-1])).any():
        raise ModelError(f"{rows.name(empty.argmax())}: {user_functions.NO_OUTCOME}")
    model = assemble_rows(
        rows,
        discount=discount,
        start=np.bincount(rank[: len(starts)], chances, order.size),
        terminal=~rows.available.any(axis=1),
    )
    warn_if_random(model, partial(search.ask, order, rank), time.perf_counter() - began)
    return model


def _read_actions(actions: Any, given: Iterable[Hashable] | None) -> tuple[Labels, dict[int, Any]]:
    """The labels, and by its column each action that a state may offer."""
    if callable(actions) and given is None:
        raise ModelError(
            "with batched=True, actions() gives a mask: pass action_labels to name its columns"
        )
    labels = None if given is None else Labels(given, "action")
    listed = user_functions.distinct(labels if callable(actions) else actions)
    if not listed:
        raise ModelError(user_functions.NO_ACTION)
    labels = labels or sorted_labels(listed, "action")[0]
    return labels, {labels.index(action): action for action in listed}


class _BatchExplorer:
    """Asks the user's functions about batches of states, which are known by their numbers."""

    def __init__(self, starts: Array, actions: dict[int, Any], outcomes: Any, width: int) -> None:
        self.found = Findings(starts, width)
        self._actions, self._outcomes, self._n_actions = actions, outcomes, width
        self._readers = user_functions.FieldReaders()

    def explore(self, offered: Any, max_states: int) -> Array:
        """Ask about every state that can be reached, and return the (S, A) pairs asked about."""
        found, states, done, masks = self.found, self.found.states, 0, bytearray()
        limit = min(max_states, MAX_ENTRIES // self._n_actions)
        with Progress("Building", unit=" outcomes") as progress:
            while done < states.queued and states.size <= limit:
                numbers = states.queue[done : min(done + BATCH, states.queued)]
                pairs, before = numbers * self._n_actions, found.size
                if callable(offered):
                    mask = self._mask(offered, numbers)
                    masks += mask.tobytes()
                    for column in np.flatnonzero(mask.any(axis=0)).tolist():
                        rows = mask[:, column].nonzero()[0]
                        self._expand(numbers[rows], column, pairs[rows] + column)
                else:
                    for column in self._actions:
                        self._expand(numbers, column, pairs + column)
                found.settle()
                done += numbers.size
                progress.update(found.size - before, f"{done:,} of {states.queued:,} states")
        if states.size > max_states:
            raise self._too_many(max_states)
        check_size(states.size, self._n_actions, found.size, held=True)
        if callable(offered) and not any(masks):
            raise ModelError(user_functions.NO_ACTION)
        asked = np.zeros((states.size, self._n_actions), bool)
        if callable(offered):
            asked[states.queue[:done]] = np.frombuffer(masks, bool).reshape(done, -1)
        else:
            asked[states.queue[:done]] = np.isin(range(self._n_actions), list(self._actions))
        return asked

    def ask(self, order: Array, rank: Array, pairs: Array) -> Answers:
        """The outcomes of some pairs of the finished model, whose states are in `order`."""
        states, columns = np.divmod(pairs, self._n_actions)
        for column in np.unique(columns).tolist():
            questions = np.flatnonzero(columns == column)
            for part in np.array_split(questions, 1 + questions.size // BATCH):
                self._expand(order[states[part]], column, part)
        questions, targets, chances, plain, ends = map(np.concatenate, self.found.hand_over())
        rewards, measures = self.found.ledger.close(plain)
        return Answers(questions, rank[targets], chances, rewards, ends, measures)

    def _mask(self, offered: Callable[[Array], Any], numbers: Array) -> Array:
        def ask(numbers: Array) -> Array:
            given = offered(self.found.states.rows.take(numbers, 0))
            return read_mask(given, (numbers.size, self._n_actions))

        try:
            return ask(numbers)
        except Exception as error:
            failure, where = self._narrowed(error, ask, numbers)
        raise user_functions.placed(failure, "actions", where)

    def _expand(self, numbers: Array, column: int, pairs: Array) -> None:
        action = self._actions[column]
        answers = self._answers(numbers, action)
        while True:
            try:
                outcome = next(answers, None)
            except Exception as error:
                failure, where = self._narrowed(
                    error, lambda some: sum(1 for _ in self._answers(some, action)), numbers
                )
                break
            if outcome is None:
                return
            self.found.add(pairs, *outcome)  # At once, since the user may reuse its arrays.
        raise user_functions.placed(failure, "outcomes", f"{where}, action {action!r}")

    def _answers(self, numbers: Array, action: Any) -> Iterator[tuple[Any, ...]]:
        batch = self.found.states.rows.take(numbers, 0)  # A copy, which the user may change.
        n, d = batch.shape
        given = self._outcomes(batch, action)
        user_functions.check_iterable(given, "outcomes()")
        for count, outcome in enumerate(given):
            if count == user_functions.MAX_BRANCHES:
                raise user_functions.endless("outcomes()")
            parts = outcome if type(outcome) is tuple else self._readers[type(outcome)](outcome)
            yield read_outcome(parts, n, d)

    def _narrowed(
        self, error: Exception, ask: Callable[[Array], object], numbers: Array
    ) -> tuple[Exception, str]:
        """Halve a batch for as long as a half fails too, to find the state that is to blame."""
        while numbers.size > 1:
            for half in np.array_split(numbers, 2):
                try:
                    ask(half)
                except Exception as again:
                    error, numbers = again, half
                    break
            else:
                return error, f"a batch of {numbers.size} states such as {self._label(numbers[0])}"
        return error, f"state {self._label(numbers[0])}"

    def _too_many(self, limit: int) -> Exception:
        error = user_functions.too_many_states(limit, self._label(limit))
        pairs, targets = map(np.concatenate, self.found.hand_over()[:2])
        if not (entering := pairs[targets == limit]).size:
            return error
        state, column = divmod(int(entering[0]), self._n_actions)
        where = f"state {self._label(state)}, action {self._actions[column]!r}"
        return user_functions.placed(error, "outcomes", where)

    def _label(self, number: int) -> tuple[int, ...]:
        return tuple(self.found.states.rows[number].tolist())
