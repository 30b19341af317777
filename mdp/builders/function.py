"""A model from the rules of a problem, by exploring what can be reached."""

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
from mdp.builders import user_functions
from mdp.builders.amounts import NamedAmounts
from mdp.builders.assemble import assemble
from mdp.builders.user_functions import MAX_BRANCHES, Answers, listed, placed, warn_if_random
from mdp.errors import ModelError
from mdp.models.arguments import MIN_PROBABILITY, read_discount
from mdp.models.labels import Labels, sorted_labels
from mdp.models.model import MDP

_OUTCOMES_BETWEEN_CHECKS = 2**14
_PEAK_BYTES_AN_OUTCOME = 80


def from_function(
    start: Any,
    actions: Callable[[Any], Iterable[Hashable]] | Iterable[Hashable],
    outcomes: Callable[[Any, Any], Iterable[Any]],
    *,
    discount: float,
    max_states: int = 1_000_000,
    action_labels: Iterable[Hashable] | None = None,
    probe: bool = False,
) -> MDP:
    """Explore breadth first from `start`; see `MDP.from_function`.

    A state that only terminated outcomes enter is terminal, and is never asked about.
    `probe` asks `outcomes` again afterwards, and warns if it answers at random.
    """
    discount, began = read_discount(discount), time.perf_counter()
    order = None if action_labels is None else Labels(action_labels, "action")
    search = Explorer(actions, outcomes, check_count("max_states", max_states))
    search.explore(start if isinstance(start, Mapping) else [start])
    origins, choices, pairs, targets, *numbers, measures = search.hand_over()
    if not search.actions:
        raise ModelError(user_functions.NO_ACTION)

    states, state_rank = sorted_labels(list(search.states), "state")
    order = order or sorted_labels(list(search.actions), "action")[0]
    action_rank = np.array([order.index(action) for action in search.actions])
    model = assemble(
        state_rank[origins][pairs],
        action_rank[choices][pairs],
        state_rank[targets],
        *numbers,
        measures=measures,
        state_labels=states,
        action_labels=order,
        discount=discount,
        start=start if isinstance(start, Mapping) else {start: 1.0},
        terminal=np.bincount(state_rank[origins], minlength=len(states)) == 0,
    )
    if probe:
        warn_if_random(model, _asker(search, state_rank, order), time.perf_counter() - began)
    return model


class Explorer:
    """Numbers states as it meets them, and keeps their outcomes in flat arrays.

    Attributes:
        states: Each state's number n; or ~n, if no episode has gone on from it.
        actions: Each action's number.
    """

    def __init__(self, actions: Any, outcomes: Callable[[Any, Any], Any], max_states: int) -> None:
        self.states: dict[Any, int] = {}
        self.actions: dict[Any, int] = {}
        self._offered: Any = actions if callable(actions) else user_functions.distinct(actions)
        self._outcomes, self._max_states = outcomes, max_states
        self._readers = user_functions.FieldReaders()
        self._to_visit: list[Any] = []
        # Lists are quicker to add to, and arrays smaller. Both hold each pair's state, action and
        # number of outcomes; and each outcome's next state (~n if it ends), chance and reward.
        self._recent: list[list[Any]] = [[] for _ in range(6)]
        self._stored = [array(kind) for kind in "iiiidd"]
        self._ledger = NamedAmounts()

    def explore(self, starts: Iterable[Any]) -> None:
        """Ask about every state that can be reached from these."""
        for state in starts:
            self._meet(state, ends=False)
        varies = callable(self._offered)
        with Progress("Building", unit=" outcomes") as progress:
            for state in self._to_visit:  # The list grows as new states are met.
                self.expand(state, self._actions_of(state) if varies else self._offered)
                if len(self._recent[3]) > _OUTCOMES_BETWEEN_CHECKS:
                    progress.update(len(self._recent[3]), f"{len(self.states):,} states")
                    self._store()

    def hand_over(self) -> list[Any]:
        """Each pair's state and action; each outcome's pair and target, and then its `Answers`."""
        self._store()
        states, actions, counts, targets, chances, plain = map(np.asarray, self._stored)
        self._stored = [array(stored.typecode) for stored in self._stored]
        pairs = np.repeat(np.arange(counts.size), counts)
        rewards, measures = self._ledger.close(plain)
        ends, targets = targets < 0, np.maximum(targets, ~targets)
        return [states, actions, pairs, targets, chances, rewards, ends, measures]

    def expand(self, state: Any, actions: Iterable[Any]) -> None:
        """Note the outcomes of these actions. This runs for every outcome, so it calls little."""
        origins, choices, counts, targets, chances, rewards = self._recent
        number_of, origin, outcomes = self.states.get, self.states[state], self._outcomes
        for action in actions:
            try:
                given = outcomes(state, action)
                if type(given) is GeneratorType:
                    given = [*islice(given, MAX_BRANCHES + 1)]
                if type(given) is not list or len(given) > MAX_BRANCHES:
                    given = listed(given, "outcomes()")
                count = len(given)
                for outcome in given:
                    parts = outcome
                    if type(outcome) is not tuple:
                        parts = self._readers[type(outcome)](outcome)
                    try:
                        if len(parts) == 3:
                            target, chance, reward = parts
                            ends = False
                        else:
                            target, chance, reward, ends = parts
                            ends = (False, True).index(ends) == 1
                        # What cannot happen is not explored: it is often outside the problem.
                        if chance <= 0.0 and chance >= MIN_PROBABILITY:
                            count -= 1
                            continue
                    except (TypeError, ValueError):
                        raise _malformed(outcome) from None
                    try:
                        number = number_of(target, -1)
                    except TypeError:
                        number = -1
                    if number < 0:
                        number = self._meet(target, ends)
                    targets.append(~number if ends else number)
                    chances.append(chance)
                    rewards.append(reward)
                if not count:
                    raise ModelError(user_functions.NO_OUTCOME)
            except Exception as error:
                placed(error, "outcomes", f"state {state!r}, action {action!r}")
                raise
            origins.append(origin)
            choices.append(action)
            counts.append(count)

    def _store(self) -> None:
        """Move the recent outcomes into the arrays, which refuse whatever is not a number."""
        origins, choices, *others, rewards = self._recent
        for action in dict.fromkeys(choices):
            self.actions.setdefault(action, len(self.actions))
        numbered = origins, list(map(self.actions.__getitem__, choices)), *others
        try:
            for stored, recent in zip(self._stored[:-1], numbered, strict=True):
                stored.fromlist(recent)
            paid = self._stored[-1]
            try:
                paid.fromlist(rewards)
            except TypeError:
                paid.fromlist(self._ledger.take(len(paid), rewards))
        except TypeError:
            raise self._not_a_number() from None
        for recent in self._recent:
            recent.clear()
        found = len(self._stored[3])
        require_memory(_PEAK_BYTES_AN_OUTCOME * found, f"Storing {found:,} outcomes")

    def _not_a_number(self) -> Exception:
        origins, choices, counts, targets, chances, rewards = self._recent
        states, pairs = list(self.states), np.repeat(np.arange(len(counts)), counts)
        for pair, target, chance, reward in zip(pairs, targets, chances, rewards, strict=True):
            try:
                array(
                    "d", (chance, *(reward.values() if isinstance(reward, Mapping) else [reward]))
                )
            except TypeError:
                outcome = states[max(target, ~target)], chance, reward, *[True] * (target < 0)
                where = f"state {states[origins[pair]]!r}, action {choices[pair]!r}"
                break
        return placed(_malformed(outcome), "outcomes", where)

    def _actions_of(self, state: Any) -> Iterable[Any]:
        try:
            actions = self._offered(state)
            if type(actions) not in (list, tuple, range) or len(actions) > MAX_BRANCHES:
                actions = listed(actions, f"actions({state!r})")
        except Exception as error:
            if not isinstance(error, ModelError):
                placed(error, "actions", f"state {state!r}")
            raise
        try:
            return dict.fromkeys(actions)
        except TypeError:
            raise ModelError(f"state {state!r}: {user_functions.UNHASHABLE}") from None

    def _meet(self, state: Any, ends: bool) -> int:
        """Number a state that is new, or that no episode has gone on from."""
        try:
            number = ~self.states.setdefault(state, ~len(self.states))
        except TypeError:
            raise ModelError(
                f"the state {state!r} is not hashable: use numbers, strings or tuples"
            ) from None
        if number >= self._max_states:
            raise user_functions.too_many_states(self._max_states, state)
        if not ends:
            self.states[state] = number
            self._to_visit.append(state)
        return number


def _malformed(outcome: Any) -> ModelError:
    return ModelError(
        "outcomes() must give a list of (next_state, probability, reward[, terminated]), and "
        f"{outcome!r} is not one of those"
    )


def _asker(search: Explorer, state_rank: Array, order: Labels) -> Callable[[Array], Answers]:
    """Asks with the user's own objects, which labels may have made plain."""
    states, numbers = list(search.states), np.argsort(state_rank)
    actions = {order.index(action): action for action in search.actions}

    def ask(pairs: Array) -> Answers:
        origins, choices = np.divmod(pairs, len(order))
        for number, choice in zip(numbers[origins].tolist(), choices.tolist(), strict=True):
            search.expand(states[number], [actions[choice]])
        _, _, questions, targets, *others = search.hand_over()
        return Answers(questions, state_rank[targets], *others)

    return ask
