"""Breadth first through every state that an env can reach."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from mdp._utils.checks import require_memory
from mdp._utils.progress import Progress
from mdp.builders.user_functions import too_many_states
from mdp.simulators import refusals
from mdp.simulators.answers import Answer
from mdp.simulators.clock import Clock
from mdp.simulators.labelling import fractions_in
from mdp.simulators.simulator import CUT, GOES_ON, Arrival, Place, Simulator
from mdp.simulators.snapshots import Snapshot

_FIRST_CHECK, _STEPS_A_STATE, _STATES_A_FRACTION = 256, 40, 100
_FEWEST_RESETS = 1000


class EndAtLimit(Exception):
    """The states past the time limit seem to have no end, and no episode reaches them."""


class Search:
    """Each state is explored from the first place where the env was in it.

    Attributes:
        places, arrivals: For each state that episodes go on from.
        endings: The observation's number, for each state that episodes only end in.
        answers: For each explored state, what each of its actions does.
        on_arrival: Called while the env stands in a state: how it got there, and if that is new.
    """

    def __init__(
        self,
        simulator: Simulator,
        limit: int | None,
        seeds: Sequence[int] | None,
        samples: int | None,
        max_states: int,
        past_limit: bool,
    ) -> None:
        self.simulator, self.clock = simulator, Clock(limit)
        self.seeds, self.samples, self._max_states = seeds, samples, max_states
        self.resets = len(seeds) if seeds else samples and max(samples, _FEWEST_RESETS)
        self.start: Answer = {}
        self.places: dict[Hashable, Place] = {}
        self.arrivals: dict[Hashable, Arrival] = {}
        self.endings: dict[Hashable, int] = {}
        self.answers: dict[Hashable, dict[int, Answer]] = {}
        self.on_arrival: Callable[[Place | None, Any, Any, Arrival, bool], None] = lambda *_: None
        self._queue: list[Place] = []
        self._fractions: set[float] = set()
        self._limit, self._past_limit = limit if past_limit else None, 0
        # Once a state has come round again, it is known that states do not count the steps.
        self._timeless = False

    def find_starts(self) -> None:
        simulator = self.simulator
        if self.seeds is None:
            lucks = simulator.lucks(self.resets) if self.resets else None
            self.start = self._answer(None, None, lucks)
        for seed in self.seeds or ():
            for outcome in self._answer(None, seed, [0]):
                self.start[outcome] = self.start.get(outcome, 0.0) + 1 / len(self.seeds or ())

    def explore(self, check: Callable[[], None], steps: float = math.inf) -> None:
        """Ask about every action in every state, within `steps`. `check` is called at times."""
        due, began = _FIRST_CHECK, self.simulator.steps
        with Progress("Exploring", unit=" states") as progress:
            for place in self._queue:  # The list grows as new states are met.
                if self.simulator.steps - began > steps:
                    return
                self.answers[place.label] = {
                    action: self._answer(place, action, self._lucks())
                    for action in self.arrivals[place.label].actions
                }
                progress.update()
                if max(len(self.answers), (self.simulator.steps - began) // _STEPS_A_STATE) >= due:
                    size = 2000 + len(place.saved.pickled) if type(place.saved) is Snapshot else 0
                    found = len(self.places)
                    require_memory(size * found, f"Going on from {found:,} states", "Pass restore=")
                    check()
                    due *= 4

    def check_sight(self, place: Place, arrival: Arrival) -> None:
        """Refuse a state that shows two things. The env stands where it arrived."""
        first, simulator = self.arrivals[place.label], self.simulator
        if (first.sight, first.actions) == (arrival.sight, arrival.actions):
            return
        what = "action masks" if first.sight == arrival.sight else "observations"
        suspects = [simulator.snapshots.name(slot) for slot in simulator.differences(place)]
        raise refusals.two_sights(what, place.label, suspects)

    def _lucks(self) -> list[int] | None:
        return self.simulator.lucks(self.samples) if self.samples else None

    def _answer(self, place: Place | None, move: int | None, lucks: list[int] | None) -> Answer:
        answer: Answer = {}
        depth = place.depth + 1 if place else 0
        past = self._timeless and self._limit is not None and depth >= self._limit
        for chance, luck, arrival in self.simulator.branches(place, move, lucks):
            label, reward, end = arrival[:3]
            end = GOES_ON if past and end == CUT else end
            if end != GOES_ON:
                if label not in self.places:
                    self.endings.setdefault(label, arrival.sight)
            elif (known := self.places.get(label)) is None:
                self._meet(self.simulator.place(place, move, luck, arrival), arrival, past)
                self.on_arrival(place, move, luck, arrival, True)
            else:
                label = known.label  # One copy of each label is enough.
                self._timeless |= known.depth < depth
                self.check_sight(known, arrival)
                self.on_arrival(place, move, luck, arrival, False)
            answer[label, reward, end] = answer.get((label, reward, end), 0.0) + chance
            if len(self.places) + len(self.endings) > self._max_states:
                raise EndAtLimit if self._past_limit else too_many_states(self._max_states, label)
        return answer

    def _meet(self, place: Place, arrival: Arrival, past: bool) -> None:
        self.places[place.label], self.arrivals[place.label] = place, arrival
        self.endings.pop(place.label, None)
        self._queue.append(place)
        self._past_limit += past
        if self._past_limit > 2000 + 0.8 * len(self.places):
            raise EndAtLimit
        self._fractions.update(fractions_in(place.label))
        if len(self._fractions) > max(5000, self._max_states // _STATES_A_FRACTION):
            raise refusals.continuous(len(self._fractions), place.label)
