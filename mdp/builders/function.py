"""A model from the rules of a problem, by exploring what can be reached."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from mdp.builders.assemble import assemble
from mdp.checks import check_count, require_memory
from mdp.errors import ModelError
from mdp.labels import Labels, in_order
from mdp.model import MDP
from mdp.options import read_discount
from mdp.outcomes import Array

# The most actions of one state, or outcomes of one action. It stops a generator that never ends.
MAX_BRANCHES = 1_000_000
_OUTCOMES_BETWEEN_CHECKS = 2**20
_PEAK_BYTES_AN_OUTCOME = 120
_NUMBERS = (float, int, np.bool_, Real)  # The first two are far quicker to check than Real.


def from_function(
    start: Any,
    actions: Callable[[Any], Iterable[Hashable]] | Iterable[Hashable],
    outcomes: Callable[[Any, Any], Iterable[Any]],
    *,
    discount: float,
    max_states: int = 1_000_000,
    action_labels: Iterable[Hashable] | None = None,
) -> MDP:
    """Explore breadth first from `start`; see `MDP.from_function`.

    A state that only terminated outcomes enter is terminal, and is never asked about.
    """
    discount = read_discount(discount)
    if not callable(outcomes):
        raise TypeError("outcomes must be a function of a state and an action")
    offered = actions if callable(actions) else _always(_listed(actions, "actions"))
    order = None if action_labels is None else Labels(action_labels, "action")
    search = _Search(offered, outcomes, check_count("max_states", max_states))
    search.explore(start if isinstance(start, Mapping) else [start])
    if not search.actions:
        raise ModelError("no start state has an action, so there is nothing to decide")

    states = Labels(in_order(search.states))
    order = order or Labels(in_order(search.actions), "action")
    state_rank, action_rank = _ranks(search.states, states), _ranks(search.actions, order)
    origins, choices, targets, endings = np.reshape(search.indices, (-1, 4)).T
    probabilities, rewards = np.reshape(search.numbers, (-1, 2)).T
    return assemble(
        state_rank[origins],
        action_rank[choices],
        state_rank[targets],
        probabilities,
        rewards,
        endings,
        state_labels=states,
        action_labels=order,
        discount=discount,
        start=start if isinstance(start, Mapping) else {start: 1.0},
        terminal=np.bincount(state_rank[origins], minlength=len(states)) == 0,
    )


class _Search:
    """Numbers states and actions as it meets them, and keeps their outcomes in flat arrays."""

    def __init__(
        self, offered: Callable[[Any], Any], outcomes: Callable[[Any, Any], Any], max_states: int
    ) -> None:
        self._offered, self._outcomes, self._max_states = offered, outcomes, max_states
        self._to_visit: list[Any] = []
        self._queued: set[int] = set()
        self.states: dict[Any, int] = {}
        self.actions: dict[Any, int] = {}
        self.indices, self.numbers = array("i"), array("d")

    def explore(self, starts: Iterable[Any]) -> None:
        for state in starts:
            self._meet(state, goes_on=True)
        next_check = _OUTCOMES_BETWEEN_CHECKS
        for state in self._to_visit:  # The list grows as new states are met.
            for action in self._actions_of(state):
                try:
                    self._expand(state, action)
                except Exception as error:
                    where = f"state {state!r}, action {action!r}"
                    if isinstance(error, ModelError):
                        raise ModelError(f"{where}: {error}") from None
                    error.add_note(f"This happened in outcomes(), for {where}.")
                    raise
                if (found := len(self.numbers) // 2) > next_check:
                    next_check += _OUTCOMES_BETWEEN_CHECKS
                    require_memory(_PEAK_BYTES_AN_OUTCOME * found, f"Storing {found:,} outcomes")

    def _actions_of(self, state: Any) -> list[Any]:
        try:
            actions = _listed(self._offered(state), f"actions({state!r})")
        except Exception as error:
            if not isinstance(error, ModelError):
                error.add_note(f"This happened in actions(), for state {state!r}.")
            raise
        try:
            return list(dict.fromkeys(actions))
        except TypeError:
            raise ModelError(
                f"state {state!r}: actions must be hashable, such as numbers, strings or tuples"
            ) from None

    def _expand(self, state: Any, action: Any) -> None:
        pair = self.states[state], self.actions.setdefault(action, len(self.actions))
        before = len(self.numbers)
        for outcome in _listed(self._outcomes(state, action), "outcomes()"):
            target, probability, reward, ends = _unpacked(outcome)
            # What cannot happen is not explored: it is often a state outside the problem.
            if probability != 0:
                self.indices.extend((*pair, self._meet(target, goes_on=not ends), ends))
                self.numbers.extend((probability, reward))
        if len(self.numbers) == before:
            raise ModelError("there is no outcome. A terminal state is one that has no actions")

    def _meet(self, state: Any, *, goes_on: bool) -> int:
        try:
            number = self.states.setdefault(state, len(self.states))
        except TypeError:
            raise ModelError(
                f"the state {state!r} is not hashable: use numbers, strings or tuples"
            ) from None
        if number >= self._max_states:
            raise ModelError(
                f"more than {self._max_states:,} states can be reached, such as {state!r}. Put a "
                "bound on the state, or raise max_states"
            )
        if goes_on and number not in self._queued:
            self._queued.add(number)
            self._to_visit.append(state)
        return number


def _always(actions: list[Any]) -> Callable[[Any], list[Any]]:
    return lambda state: actions


def _listed(given: Any, name: str) -> list[Any]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise ModelError(f"{name} must give a list or a generator, not {given!r}")
    items = list(islice(given, MAX_BRANCHES + 1))
    if len(items) > MAX_BRANCHES:
        raise ModelError(f"{name} gives more than {MAX_BRANCHES:,} items: put a bound on it")
    return items


def _unpacked(outcome: Any) -> tuple[Any, float, float, bool]:
    if isinstance(outcome, tuple | list) and 3 <= len(outcome) <= 4:
        target, chance, reward, ends = (*outcome, False)[:4]
        if isinstance(chance, _NUMBERS) and isinstance(reward, _NUMBERS) and ends in (True, False):
            return target, float(chance), float(reward), bool(ends)
    raise ModelError(
        "outcomes() must give a list of (next_state, probability, reward[, terminated]), and "
        f"{outcome!r} is not one of those"
    )


def _ranks(first_seen: Iterable[Any], labels: Labels) -> Array:
    return np.array([labels.index(label) for label in first_seen])
