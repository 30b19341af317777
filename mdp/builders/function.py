"""Building a model from functions, by a search of the reachable states: `MDP.from_function`."""

import time
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import islice
from types import GeneratorType
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, require_memory
from mdp._utils.progress import Progress
from mdp.builders.amounts import NamedAmounts
from mdp.builders.assemble import check_size
from mdp.builders.repeatability import (
    CHANGED_IN_PLACE,
    TOLERANCE,
    StateWatcher,
    is_plain,
    summarize,
)
from mdp.builders.rows import NO_CHOICE, Rows, location
from mdp.builders.search import Numbering, build_model
from mdp.builders.user_functions import (
    MAX_BRANCHES,
    NO_ACTION,
    NO_OUTCOME,
    UNHASHABLE,
    OutcomeReaders,
    add_location,
    distinct_actions,
    function_name,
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
    then: Sequence[Callable[[Any, Any], Iterable[Any]]] = (),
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
    functions, max_states = [outcomes, *then], check_count("max_states", max_states)
    watchers = [StateWatcher(function, readers) for function in functions]
    watched: Sequence[Any] = watchers if probe and not all(map(is_plain, starts)) else functions
    searches = [
        StateSearch(NO_CHOICE if stage else actions, function, readers, max_states, stage)
        for stage, function in enumerate(watched)
    ]
    first = searches[0]
    first.explore(starts, searches)
    for watcher in watchers:
        watcher.check_unchanged()
    if not first.actions:
        raise ModelError(NO_ACTION)

    order = order or sorted_labels(list(first.actions), "action")[0]
    model = build_model(searches, order, start, discount, began if probe else None)
    twins = {state: twin for each in watchers for state, twin in each.twins.items()}
    for search in searches if twins else ():
        search.check_twins(twins.values(), player)
    return model


class StateSearch:
    """A breadth-first search that numbers states as it finds them, and collects their outcomes.

    It is a `Search`. A model in stages has one for each stage.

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
        stage: int = 0,
    ) -> None:
        # The searches that number the next states of outcomes that do, and do not, terminate.
        self._first = self._following = self
        self._stage, self._name = stage, function_name(stage)
        self.states: dict[Any, int] = {}
        self.actions: dict[Any, int] = {}
        self._available: Any = actions if callable(actions) else distinct_actions(actions)
        self.function, self._max_states = outcomes, max_states
        self._readers = readers
        self._to_visit: deque[Any] = deque()
        # Recent outcomes go in lists, which append faster, and then move to arrays, which are
        # smaller. The six columns are the state, action and outcome count of each pair, and the
        # next state (~n if the episode terminates), probability and reward of each outcome.
        self._recent: list[list[Any]] = [[] for _ in range(6)]
        self._stored = [array(kind) for kind in "iiiidd"]
        self.named_amounts = NamedAmounts()

    def explore(self, starts: Iterable[Any], stages: Sequence["StateSearch"]) -> None:
        """Expand every state that is reachable from `starts`, through these searches in turn."""
        for search, following in zip(stages, [*stages[1:], self], strict=True):
            search._first, search._following = self, following
        for state in starts:
            self._discover(state, terminated=False)
        with Progress("Building", unit=" outcomes") as progress:
            while self._to_visit:
                for search in stages:
                    search._expand_queue(progress)
        for search in stages:
            search._flush()

    def _expand_queue(self, progress: Progress) -> None:
        while self._to_visit:
            state = self._to_visit.popleft()
            self.expand(state, self.actions_of(state))
            if len(self._recent[3]) > _OUTCOMES_BETWEEN_CHECKS:
                progress.update(len(self._recent[3]), f"{len(self._first.states):,} states")
                self._flush()

    def visited(self) -> Array:
        return np.flatnonzero(np.fromiter(self.states.values(), np.int64) >= 0)

    def sorted_states(self) -> tuple[Labels, Array]:
        return sorted_labels(list(self.states), "state")

    def rows(self, numbering: Numbering) -> Rows:
        (states, taken, rows), actions = self._drain(), numbering.actions
        check_size(len(self.states), len(actions), rows.probabilities.size)
        columns = np.array([actions.index(action) for action in self.actions])
        pairs = rows.each((numbering.rank[states] * len(actions) + columns[taken])[:, None])
        return numbering.renumbered(rows).regrouped(pairs, numbering.states, actions)

    def query(self, numbers: Array, columns: Array, actions: Labels) -> Rows:
        # The functions get the user's own objects, which labels need only equal.
        states, own = list(self.states), {actions.index(action): action for action in self.actions}
        for number, column in zip(numbers.tolist(), columns.tolist(), strict=True):
            self.expand(states[number], [own[column]])
        return self._drain()[2]

    def offered(self, numbers: Array, actions: Labels) -> list[set[int | None]]:
        if not callable(self._available):
            return []
        states = list(self.states)
        return [set(map(actions.find, self.actions_of(states[n]))) for n in numbers.tolist()]

    def check_twins(self, twins: Iterable[Any], player: Callable[[Any], Any] | None) -> None:
        """Refuse equal states that behave differently, since the model merges them into one.

        Their actions may have other names, as those of a board and of its mirror image do.
        """

        def summaries(state: Any) -> Array:
            self.expand(state, self.actions_of(state))
            return summarize(self._drain()[2])[0][:, :2]

        states = list(self.states)
        for twin in islice(twins, _MAX_TWINS):
            if (number := self.states.get(twin, -1)) < 0:
                continue
            state = states[number]
            ours, theirs = summaries(state), summaries(twin)
            alike: Any = np.isclose(ours[:, None], theirs, TOLERANCE, 1e-12).all(axis=2)
            if not (alike.any(axis=0).all() and alike.any(axis=1).all()):
                difference = "their actions or outcomes differ"
            elif player and len(ours) and player(state) != player(twin):
                difference = "another player moves in each"
            else:
                continue
            raise ModelError(
                f"two states are equal to {state!r}, but {difference}. A state's __eq__ and "
                "__hash__ must cover everything that the rules read"
            )

    def _drain(self) -> tuple[Array, Array, Rows]:
        """Return and forget the state, the action and the outcomes of each expanded pair."""
        self._flush()
        states, actions, counts, numbers, probabilities, unnamed = map(np.asarray, self._stored)
        self._stored = [array(stored.typecode) for stored in self._stored]
        rewards, measures = self.named_amounts.close(unnamed)
        indptr, next_states = np.r_[0, counts.cumsum()], np.maximum(numbers, ~numbers)
        rows = Rows(indptr, next_states, probabilities, rewards, numbers < 0, measures)
        return states, actions, rows

    def expand(self, state: Any, actions: Iterable[Any]) -> None:
        """Record the outcomes of these actions. This is the inner loop, so it avoids calls."""
        pair_states, pair_actions, counts, next_states, probabilities, rewards = self._recent
        number_of, outcomes = self._following.states.get, self.function
        if (origin := self.states.get(state)) is None:
            raise ModelError(CHANGED_IN_PLACE)
        for action in actions:
            try:
                given = outcomes(state, action)
                if type(given) is GeneratorType:
                    given = [*islice(given, MAX_BRANCHES + 1)]
                if type(given) is not list or len(given) > MAX_BRANCHES:
                    given = to_list(given, f"{self._name}()")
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
                        raise _malformed(outcome, self._name) from None
                    try:
                        number = number_of(next_state, -1)
                    except TypeError:
                        number = -1
                    if terminated:
                        number = ~self._first._discover(next_state, terminated)
                    elif number < 0:
                        number = self._following._discover(next_state, terminated)
                    next_states.append(number)
                    probabilities.append(probability)
                    rewards.append(reward)
                if not count:
                    raise ModelError(NO_OUTCOME)
            except Exception as error:
                add_location(error, self._name, location(self._stage, state, action))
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
                stored_rewards.fromlist(self.named_amounts.take(len(stored_rewards), rewards))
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
                entered = list((self._first if number < 0 else self._following).states)
                outcome = entered[max(number, ~number)], probabilities[i], rewards[i]
                flag = (True,) if number < 0 else ()
                where = location(self._stage, states[pair_states[pair]], pair_actions[pair])
                break
        return add_location(_malformed(outcome + flag, self._name), self._name, where)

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
            number = self.states.setdefault(state, ~len(self.states))
        except TypeError:
            raise ModelError(
                f"the state {state!r} is not hashable: use numbers, strings or tuples"
            ) from None
        if (number := max(number, ~number)) >= self._max_states:
            raise too_many_states(self._max_states, state, self._stage)
        if not terminated:
            self.states[state] = number
            self._to_visit.append(state)
        return number


def _malformed(outcome: Any, function: str) -> ModelError:
    return ModelError(
        f"{function}() must give a list of (next_state, probability, reward[, terminated]), and "
        f"{outcome!r} is not one of those"
    )
