"""What happens late in a long episode, found without playing that long.

Where two laps of a loop add the same amounts to the env's counters, so will a million.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from mdp.simulators.search import Search
from mdp.simulators.simulator import GOES_ON, Place
from mdp.simulators.snapshots import Slot, Snapshot, is_number
from mdp.simulators.variants import Variants

Loop: TypeAlias = list[tuple[Any, Any]]
"""The moves, each with its luck, that lead from a state back to it."""

_LATE = 1_000_000


def check_late_steps(search: Search, variants: Variants, budget: int) -> None:
    """Ask the states again near the time limit, or else after a million steps."""
    simulator, asked = search.simulator, set[Hashable]()
    stop = simulator.steps + budget
    for first, loop in variants.loops:
        if first.label in asked or simulator.steps > stop:
            continue
        if laps := Laps.of(search, variants, first, loop):
            deepest = max(place.depth for place in search.places.values())
            late = (search.clock.limit or _LATE) - (deepest - first.depth) - 2
            _spread(search, variants, laps.latest(late), asked, stop)


class Laps:
    """The places that going round one loop again and again leads to."""

    def __init__(
        self, search: Search, variants: Variants, place: Place, loop: Loop, gains: dict[Slot, Any]
    ) -> None:
        self._search, self._variants = search, variants
        self._place, self._loop, self._gains = place, loop, gains

    @staticmethod
    def of(search: Search, variants: Variants, first: Place, loop: Loop) -> "Laps | None":
        """None unless a lap adds fixed amounts to some numbers, and changes nothing else."""
        places = [first]
        while len(places) < 4:
            if len(way := _walk(search, places[-1], loop)) <= len(loop):
                return None
            places.append(way[-1])
        saved = [place.saved for place in places[1:]]
        if not isinstance(first.saved, Snapshot) or saved[1].pickled != saved[2].pickled:
            return None
        before, between, after = (dict(each.atoms) for each in saved)
        gains = {}
        for slot, value in after.items():
            if value != between.get(slot):
                values = before.get(slot), between.get(slot), value
                if not all(map(is_number, values)):
                    continue
                a, b, c = (np.asarray(each).tolist() for each in values)
                if abs((c - b) - (b - a)) <= 1e-9 * abs(c - b):
                    gains[slot] = c - b
        return Laps(search, variants, places[-1], loop, gains) if gains else None

    def after(self, count: int) -> Place:
        place = self._place
        atoms = tuple(
            (slot, value + count * self._gains[slot] if slot in self._gains else value)
            for slot, value in place.saved.atoms
        )
        depth = place.depth + count * len(self._loop)
        return replace(place, depth=depth, saved=place.saved._replace(atoms=atoms))

    def latest(self, depth: int) -> Place:
        """The last such place within `depth` steps. A lap that goes otherwise is looked into."""
        good, bad = 0, max(0, (depth - self._place.depth) // len(self._loop))
        if self._goes_round(bad):
            return self.after(bad)
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self._goes_round(middle) else (good, middle)
        for count in good, bad:  # This refuses the env, or else tells the clock its limit.
            way = []
            with suppress(ArithmeticError, LookupError):
                way = _walk(self._search, self.after(count), self._loop)
            for place, (move, _) in zip(way, self._loop, strict=False):
                self._variants.compare(place, move)
        return self.after(good // 2)

    def _goes_round(self, count: int) -> bool:
        try:
            return len(_walk(self._search, self.after(count), self._loop)) > len(self._loop)
        except (ArithmeticError, LookupError):  # The counter is narrow, or indexes a table.
            return False


def _walk(search: Search, place: Place, loop: Loop) -> list[Place]:
    """The places along one lap. It stops short if the lap does not come round."""
    way = [place]
    for move, luck in loop:
        arrival = search.simulator.run(way[-1], move, luck)
        if arrival.end != GOES_ON or arrival.label not in search.answers:
            return way
        way.append(search.simulator.place(way[-1], move, luck, arrival))
    return way if way[-1].label == place.label else way[:-1]


def _spread(
    search: Search, variants: Variants, start: Place, asked: set[Hashable], stop: int
) -> None:
    simulator, queue = search.simulator, [start]
    asked.add(start.label)
    for place in queue:
        if simulator.steps > stop:
            return
        for action in search.answers[place.label]:
            variants.compare(place, action)
            lucks = simulator.lucks(8) if search.samples else None
            for _, luck, arrival in simulator.branches(place, action, lucks):
                label = arrival.label
                if arrival.end == GOES_ON and label in search.answers and label not in asked:
                    asked.add(label)
                    queue.append(simulator.place(place, action, luck, arrival))
