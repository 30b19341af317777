"""Hunting for hidden variables: ask a state again wherever the env's insides were different.

Most differences, such as the last action, change nothing. Trying them all would never end, so the
most novel go first: a value that an attribute has not had, then one that it has not had in that
state. A hidden flag spreads through the states in this way, and a counter climbs.
"""

import heapq
from collections import Counter
from collections.abc import Hashable
from typing import Any

from mdp.simulators import refusals
from mdp.simulators.answers import Answer, could_match, describe, same, uncut, unpaid
from mdp.simulators.search import Search
from mdp.simulators.simulator import GOES_ON, Arrival, Place
from mdp.simulators.snapshots import Slot, Snapshot

_COMMON_LUCKS = 8
# Where luck cannot be repeated, two samples that differ suspiciously are taken again, larger.
_SAMPLES, _SUSPICIOUS = (200, 1000, 5000), 4.0
_MOST_NOTED, _MOST_KEPT = 2_000_000, 200
_MOST_LOOPS, _LONGEST_LOOP = 100, 400


class Variants:
    """The other places where the env was in each state.

    Args:
        repeatable: Whether the same luck always gives the same outcome.

    Attributes:
        loops: Some first places, each with the moves and lucks that lead from it to its state.
    """

    def __init__(self, search: Search, repeatable: bool) -> None:
        self._search, self._simulator, self.repeatable = search, search.simulator, repeatable
        self._lucks = self._simulator.lucks(_COMMON_LUCKS) if search.samples else None
        self._samples = _SAMPLES[0]
        self._seen: set[int] = set()
        self._counts: Counter[int] = Counter()
        self._slots: dict[Slot, None] = {}
        self._kept: Counter[Slot] = Counter()
        self._found: list[
            Any
        ] = []  # A rank, a slot, a state, the way there, and the place if kept.
        self._later: list[Any] = []  # Those of states that are not yet explored.
        self._waiting: list[tuple[Any, ...]] = []
        self._turns: Counter[Any] = Counter()
        self._pushed = 0
        self.loops: list[tuple[Place, list[tuple[Any, Any]]]] = []
        self._looped: set[Hashable] = set()
        search.on_arrival = self._note

    def hunt(self, budget: int) -> None:
        """Try variants for about this many steps; fewer, if the env is costly to copy."""
        simulator = self._simulator
        self._found, self._later = self._later + self._found, []
        while budget > 0 and self._rank_found():
            *_, parent, move, luck, place = heapq.heappop(self._waiting)
            before, end = simulator.steps, GOES_ON
            if place is None:
                arrival = simulator.run(parent, move, luck)
                place, end = simulator.place(parent, move, luck, arrival), arrival.end
            if end == GOES_ON and place.label in self._search.answers:
                for action in self._search.answers[place.label]:
                    self.compare(place, action)
            size = len(place.saved.pickled) if isinstance(place.saved, Snapshot) else 0
            budget -= (simulator.steps - before) * (1 + size // 500)

    def compare(self, place: Place, action: int) -> None:
        """Refuse the state if `action` does at `place` what it did not at the state's first."""
        search, first = self._search, self._search.places[place.label]
        seen, known = self._both(place, first, action)
        if any(end == GOES_ON for *_, end in seen):
            search.clock.went_on(place.depth + 1)
        if self.agree(known, seen):
            return
        if self.agree(uncut(known), uncut(seen)) and all(end != GOES_ON for *_, end in seen):
            search.clock.cut(place.depth + 1)
            return
        where = self._simulator.where(place, action)
        if not all(self.agree(known, self.ask(first, action)) for _ in range(20)):
            raise refusals.unrepeatable(where, self._simulator.watch.drawn_from())
        known, seen = (
            (uncut(known), uncut(seen)) if place.depth + 1 == search.clock.limit else (known, seen)
        )
        raise refusals.hidden(
            f"{where}, the env went once to {describe(known, seen)}, and once to "
            f"{describe(seen, known)}",
            self._culprits(place, action),
            only_reward=self.agree(unpaid(known), unpaid(seen)),
        )

    def _both(self, place: Place, first: Place, action: int) -> tuple[Answer, Answer]:
        """What `action` does at each place, from as many samples as it takes to tell."""
        for size in _SAMPLES:
            self._samples = size
            seen = self.ask(place, action, follow=size == _SAMPLES[0])
            known = self.known(first, action)
            if self.repeatable or not self.agree(known, seen):
                break
            if could_match(known, size, seen, size, _SUSPICIOUS):
                break
        return seen, known

    def known(self, first: Place, action: int) -> Answer:
        """What `ask` should give in this state."""
        if self._search.samples:
            return self.ask(first, action)
        return self._search.answers[first.label][action]

    def ask(self, place: Place, action: int, *, follow: bool = False) -> Answer:
        """What `action` does at `place`. To `follow` is to note the variants that it leads to."""
        answer: Answer = {}
        lucks = self._lucks if self.repeatable else self._simulator.lucks(self._samples)
        for chance, luck, arrival in self._simulator.branches(place, action, lucks):
            answer[arrival[:3]] = answer.get(arrival[:3], 0.0) + chance
            if follow and arrival.end == GOES_ON and arrival.label in self._search.places:
                self._search.check_sight(self._search.places[arrival.label], arrival)
                self._note(place, action, luck, arrival, False)
        return answer

    def agree(self, first: Answer, second: Answer) -> bool:
        if self.repeatable:
            return same(first, second)
        return could_match(first, self._samples, second, self._samples)

    def kind(self, label: Hashable) -> int:
        """States are of a kind if they pay and end alike. The rare kinds are tried early."""
        answers = self._search.answers.get(label, {}).values()
        paid = {(reward > 0, reward < 0, end) for answer in answers for _, reward, end in answer}
        return hash(frozenset(paid))

    def _note(self, parent: Place | None, move: Any, luck: Any, at: Arrival, new: bool) -> None:
        if not new and len(self.loops) < _MOST_LOOPS and at.label not in self._looped:
            self._note_loop(self._search.places[at.label], parent, [(move, luck)])
        if len(self._seen) > _MOST_NOTED:
            return
        marks, seen, state = self._simulator.snapshots.marks(whole=new), self._seen, hash(at.label)
        self._slots.update(dict.fromkeys(marks))
        best: tuple[int, Slot] | None = None
        for slot in self._slots:
            mark = marks.get(slot, "as at first")
            if mark is ... or (here := hash((state, slot, repr(mark)))) in seen:
                continue
            anywhere = hash((slot, repr(mark)))
            scale = hash((state, slot, mark.bit_length() if type(mark) is int else None, None))
            self._counts[pair := hash((state, slot))] += 1
            rank = 0 if anywhere not in seen else 1 if scale not in seen else self._counts[pair] - 1
            seen.update((here, anywhere, scale))
            if best is None or rank < best[0]:
                best = rank, slot
        if best is not None and not new:
            kept = self._keep(best[1], parent, move, luck, at)
            self._found.append((*best, at.label, parent, move, luck, kept))

    def _keep(
        self, slot: Slot, parent: Place | None, move: Any, luck: Any, at: Arrival
    ) -> Place | None:
        """A copy of a sampled env: if it draws from another source, the way may not lead back."""
        simulator = self._simulator
        copies = not (simulator.replays or simulator.restore)
        if not (self._search.samples and copies) or self._kept[slot] >= _MOST_KEPT:
            return None
        self._kept[slot] += 1
        return simulator.place(parent, move, luck, at)

    def _note_loop(self, first: Place, place: Place | None, moves: list[tuple[Any, Any]]) -> None:
        while place is not None and place.depth > first.depth and len(moves) < _LONGEST_LOOP:
            moves.append((place.move, place.luck))
            place = place.parent
        if place is first:
            self.loops.append((first, moves[::-1]))
            self._looped.add(first.label)

    def _rank_found(self) -> bool:
        """Queue what was noted, so that attributes and kinds of state take turns."""
        found, self._found = self._found, []
        for rank, slot, label, *route in found:
            if label not in self._search.answers:
                self._later.append((rank, slot, label, *route))
                continue
            group = slot, min(rank, 2), self.kind(label)
            self._turns[group] += 1
            self._pushed += 1
            # One attribute that is new at every step must not starve the others.
            turn = self._turns[group] * (1, 1, 4 * rank)[min(rank, 2)]
            heapq.heappush(self._waiting, (turn, rank, self._pushed, *route))
        return bool(self._waiting)

    def _culprits(self, place: Place, action: int) -> list[str]:
        """The attributes that differ at `place`; if some change the answer alone, those."""
        simulator, first = self._simulator, self._search.places[place.label]
        simulator.go_to(place, simulator.stand_in)
        differences, guilty = simulator.differences(first), []
        known = uncut(self.known(first, action))
        for slot, value in differences.items():
            simulator.go_to(first, simulator.stand_in)
            simulator.snapshots.write(slot, value)
            mixed = Place(None, None, (), first.depth, first.label, simulator.snapshots.take())
            try:
                changes = not self.agree(known, uncut(self.ask(mixed, action)))
            except Exception:  # The mixture may be no state of the env.
                changes = True
            guilty += [slot] * changes
        return [simulator.snapshots.name(slot) for slot in guilty or differences]
