"""Building a model from functions, by a search of the reachable states: `MDP.from_function`."""

import time
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice
from types import GeneratorType
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, require_memory
from mdp._utils.progress import Progress
from mdp.builders.amounts import NamedAmounts
from mdp.builders.assemble import assemble
from mdp.builders.repeatability import (
    CHANGED_IN_PLACE,
    TOLERANCE,
    StateWatcher,
    check_outcomes,
    is_plain,
    not_repeatable,
    sample_of,
)
from mdp.builders.user_functions import (
    MAX_BRANCHES,
    NO_ACTION,
    NO_OUTCOME,
    RANDOM_ACTIONS,
    UNHASHABLE,
    OutcomeArrays,
    OutcomeReaders,
    add_location,
    distinct_actions,
    to_list,
    too_many_states,
)
from mdp.errors import ModelError
from mdp.models.arguments import MIN_PROBABILITY, read_discount
from mdp.models.labels import Labels, sorted_labels
from mdp.models.model import MDP

_OUTCOMES_BETWEEN_CHECKS = 2**14
_PEAK_BYTES_PER_OUTCOME = 80
_MAX_TWINS = 2_000  # The number of pairs of equal states whose outcomes are compared, at most.


def from_function(
    start: Any,
    actions: Callable[[Any], Iterable[Hashable]] | Iterable[Hashable],
    outcomes: Callable[[Any, Any], Iterable[Any]],
    *,
    discount: float,
    max_states: int = 1_000_000,
    action_labels: Iterable[Hashable] | None = None,
    probe: bool = False,
    player: Callable[[Any], Any] | None = None,
) -> MDP:
    """Search breadth first from `start`; see `MDP.from_function`.

    A state that only terminated outcomes enter is terminal, and is never passed to the
    functions. With `probe`, the checks of `mdp.builders.repeatability` follow, for which a game
    passes its `player` function.
    """
    discount, began = read_discount(discount), time.perf_counter()
    order = None if action_labels is None else Labels(action_labels, "action")
    starts, readers = start if isinstance(start, Mapping) else [start], OutcomeReaders()
    watcher = StateWatcher(outcomes, readers)
    watched = watcher if probe and not all(map(is_plain, starts)) else outcomes
    search = StateSearch(actions, watched, readers, check_count("max_states", max_states))
    search.explore(starts)
    watcher.check_unchanged()
    pair_states, pair_actions, pairs, next_states, *numbers, measures = search.drain()
    if not search.actions:
        raise ModelError(NO_ACTION)

    states, state_rank = sorted_labels(list(search.states), "state")
    order = order or sorted_labels(list(search.actions), "action")[0]
    action_rank = np.array([order.index(action) for action in search.actions])
    model = assemble(
        state_rank[pair_states][pairs],
        action_rank[pair_actions][pairs],
        state_rank[next_states],
        *numbers,
        measures=measures,
        state_labels=states,
        action_labels=order,
        discount=discount,
        start=start if isinstance(start, Mapping) else {start: 1.0},
        terminal=np.bincount(state_rank[pair_states], minlength=len(states)) == 0,
    )
    if probe:
        query = _query_function(search, state_rank, order)
        twins = dict(watcher.twins)
        check_outcomes(model, outcomes, query, time.perf_counter() - began)
        if callable(actions):
            _check_actions(model, search, state_rank)
        _check_twins(search, twins, player)
    return model


class StateSearch:
    """A breadth-first search that numbers states as it finds them, and collects their outcomes.

    Attributes:
        states: Each state's number n; or ~n, if only terminating outcomes have entered it so far.
        actions: Each action's number.
    """

    def __init__(
        self,
        actions: Any,
        outcomes: Callable[[Any, Any], Any],
        readers: OutcomeReaders,
        max_states: int,
    ) -> None:
        self.states: dict[Any, int] = {}
        self.actions: dict[Any, int] = {}
        self._available: Any = actions if callable(actions) else distinct_actions(actions)
        self._outcomes, self._max_states = outcomes, max_states
        self._readers = readers
        self._to_visit: list[Any] = []
        # Recent outcomes go in lists, which append faster, and then move to arrays, which are
        # smaller. The six columns are the state, action and outcome count of each pair, and the
        # next state (~n if the episode terminates), probability and reward of each outcome.
        self._recent: list[list[Any]] = [[] for _ in range(6)]
        self._stored = [array(kind) for kind in "iiiidd"]
        self._named_amounts = NamedAmounts()

    def explore(self, starts: Iterable[Any]) -> None:
        """Expand every state that is reachable from `starts`."""
        for state in starts:
            self._discover(state, terminated=False)
        with Progress("Building", unit=" outcomes") as progress:
            for state in self._to_visit:  # The list grows as new states are found.
                self.expand(state, self.actions_of(state))
                if len(self._recent[3]) > _OUTCOMES_BETWEEN_CHECKS:
                    progress.update(len(self._recent[3]), f"{len(self.states):,} states")
                    self._flush()

    def drain(self) -> list[Any]:
        """Return and forget each pair's state and action, then the fields of `OutcomeArrays`."""
        self._flush()
        states, actions, counts, next_states, probabilities, unnamed = map(np.asarray, self._stored)
        self._stored = [array(stored.typecode) for stored in self._stored]
        pairs = np.repeat(np.arange(counts.size), counts)
        rewards, measures = self._named_amounts.close(unnamed)
        terminated, next_states = next_states < 0, np.maximum(next_states, ~next_states)
        return [states, actions, pairs, next_states, probabilities, rewards, terminated, measures]

    def expand(self, state: Any, actions: Iterable[Any]) -> None:
        """Record the outcomes of these actions. This is the inner loop, so it avoids calls."""
        pair_states, pair_actions, counts, next_states, probabilities, rewards = self._recent
        number_of, outcomes = self.states.get, self._outcomes
        if (origin := number_of(state)) is None:
            raise ModelError(CHANGED_IN_PLACE)
        for action in actions:
            try:
                given = outcomes(state, action)
                if type(given) is GeneratorType:
                    given = [*islice(given, MAX_BRANCHES + 1)]
                if type(given) is not list or len(given) > MAX_BRANCHES:
                    given = to_list(given, "outcomes()")
                count = len(given)
                for outcome in given:
                    parts = outcome
                    if type(outcome) is not tuple:
                        parts = self._readers[type(outcome)](outcome)
                    try:
                        if len(parts) == 3:
                            next_state, probability, reward = parts
                            terminated = False
                        else:
                            next_state, probability, reward, terminated = parts
                            terminated = (False, True).index(terminated) == 1
                        # Skip an impossible outcome, whose next state is often invalid.
                        if probability <= 0.0 and probability >= MIN_PROBABILITY:
                            count -= 1
                            continue
                    except (TypeError, ValueError):
                        raise _malformed(outcome) from None
                    try:
                        number = number_of(next_state, -1)
                    except TypeError:
                        number = -1
                    if number < 0:
                        number = self._discover(next_state, terminated)
                    next_states.append(~number if terminated else number)
                    probabilities.append(probability)
                    rewards.append(reward)
                if not count:
                    raise ModelError(NO_OUTCOME)
            except Exception as error:
                add_location(error, "outcomes", f"state {state!r}, action {action!r}")
                raise
            pair_states.append(origin)
            pair_actions.append(action)
            counts.append(count)

    def _flush(self) -> None:
        """Move the recent outcomes into the arrays, which raise TypeError for a non-number."""
        pair_states, pair_actions, *others, rewards = self._recent
        for action in dict.fromkeys(pair_actions):
            self.actions.setdefault(action, len(self.actions))
        numbered = pair_states, list(map(self.actions.__getitem__, pair_actions)), *others
        try:
            for stored, recent in zip(self._stored[:-1], numbered, strict=True):
                stored.fromlist(recent)
            stored_rewards = self._stored[-1]
            try:
                stored_rewards.fromlist(rewards)
            except TypeError:
                stored_rewards.fromlist(self._named_amounts.take(len(stored_rewards), rewards))
        except TypeError:
            raise self._not_a_number() from None
        for recent in self._recent:
            recent.clear()
        found = len(self._stored[3])
        require_memory(_PEAK_BYTES_PER_OUTCOME * found, f"Storing {found:,} outcomes")

    def _not_a_number(self) -> Exception:
        """Return the error for the first recent outcome whose numbers are invalid."""
        pair_states, pair_actions, counts, next_states, probabilities, rewards = self._recent
        states, pairs = list(self.states), np.repeat(np.arange(len(counts)), counts)
        for i, pair in enumerate(pairs):
            amounts = rewards[i].values() if isinstance(rewards[i], Mapping) else [rewards[i]]
            try:
                array("d", (probabilities[i], *amounts))
            except TypeError:
                number = next_states[i]
                outcome = states[max(number, ~number)], probabilities[i], rewards[i]
                flag = (True,) if number < 0 else ()
                where = f"state {states[pair_states[pair]]!r}, action {pair_actions[pair]!r}"
                break
        return add_location(_malformed(outcome + flag), "outcomes", where)

    def actions_of(self, state: Any) -> Iterable[Any]:
        """Return the distinct actions that are available in a state."""
        if not callable(self._available):
            return self._available
        try:
            actions = self._available(state)
            if type(actions) not in (list, tuple, range) or len(actions) > MAX_BRANCHES:
                actions = to_list(actions, f"actions({state!r})")
        except Exception as error:
            if not isinstance(error, ModelError):
                add_location(error, "actions", f"state {state!r}")
            raise
        try:
            return dict.fromkeys(actions)
        except TypeError:
            raise ModelError(f"state {state!r}: {UNHASHABLE}") from None

    def _discover(self, state: Any, terminated: bool) -> int:
        """Number a state that is not yet queued, and queue it unless the episode terminated."""
        try:
            number = ~self.states.setdefault(state, ~len(self.states))
        except TypeError:
            raise ModelError(
                f"the state {state!r} is not hashable: use numbers, strings or tuples"
            ) from None
        if number >= self._max_states:
            raise too_many_states(self._max_states, state)
        if not terminated:
            self.states[state] = number
            self._to_visit.append(state)
        return number


def _malformed(outcome: Any) -> ModelError:
    return ModelError(
        "outcomes() must give a list of (next_state, probability, reward[, terminated]), and "
        f"{outcome!r} is not one of those"
    )


def _query_function(
    search: StateSearch, state_rank: Array, order: Labels
) -> Callable[[Array], OutcomeArrays]:
    """Return a function that queries pairs again, with the user's own state and action objects."""
    states, numbers = list(search.states), np.argsort(state_rank)
    actions = {order.index(action): action for action in search.actions}

    def query(pairs: Array) -> OutcomeArrays:
        for pair in pairs.tolist():
            state, action = divmod(pair, len(order))
            search.expand(states[numbers[state]], [actions[action]])
        _, _, queries, next_states, *others = search.drain()
        return OutcomeArrays(queries, state_rank[next_states], *others)

    return query


def _check_actions(model: MDP, search: StateSearch, state_rank: Array) -> None:
    """Call `actions` again in some states, and refuse a result that differs from the model's."""
    states = list(search.states)
    visited = np.flatnonzero(np.fromiter(search.states.values(), np.int64) >= 0)
    for number in sample_of(visited).tolist():
        columns = set(map(model.action_labels.find, search.actions_of(states[number])))
        if columns != set(np.flatnonzero(model.available[state_rank[number]]).tolist()):
            raise not_repeatable("actions", f"state {states[number]!r}", RANDOM_ACTIONS)


def _check_twins(
    search: StateSearch, twins: dict[Any, Any], player: Callable[[Any], Any] | None
) -> None:
    """Refuse equal states that behave differently, since the model merges them into one.

    Their actions may have other names, as those of a board and of its mirror image do.
    """
    states = list(search.states)
    for twin in islice(twins.values(), _MAX_TWINS):
        if (number := search.states.get(twin, -1)) < 0:
            continue
        state = states[number]
        ours, theirs = _action_summaries(search, state), _action_summaries(search, twin)
        alike: Any = np.isclose(ours[:, None], theirs, TOLERANCE, 1e-12).all(axis=2)
        if not (alike.any(axis=0).all() and alike.any(axis=1).all()):
            difference = "their actions or outcomes differ"
        elif player and len(ours) and player(state) != player(twin):
            difference = "another player moves in each"
        else:
            continue
        raise ModelError(
            f"two states are equal to {state!r}, but {difference}. A state's __eq__ and __hash__ "
            "must cover everything that the rules read"
        )


def _action_summaries(search: StateSearch, state: Any) -> Array:
    """Return a row for each action: its expected reward, and a checksum of its next states."""
    search.expand(state, search.actions_of(state))
    _, _, pairs, next_states, probabilities, rewards, terminated, _ = search.drain()
    checksums = np.cos(np.where(terminated, -0.5, next_states))
    return np.column_stack([np.bincount(pairs, probabilities * x) for x in (rewards, checksums)])
