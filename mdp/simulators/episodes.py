"""The env's own episodes, with its own generator and no copies, against what was explored."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from mdp.simulators import refusals
from mdp.simulators.answers import Answer, Outcome, could_give, could_match, describe, uncut
from mdp.simulators.search import Search
from mdp.simulators.simulator import CUT, GOES_ON, TERMINATED, Arrival, Simulator
from mdp.simulators.variants import Variants

Distances: TypeAlias = dict[tuple[Hashable, int], int]

_FIRST_EPISODES, _FIRST_STEPS = 5, 60
_FEW_RESETS, _MANY_RESETS = 100, 2000


def first_look(simulator: Simulator, seeds: Sequence[int] | None) -> tuple[str | None, str | None]:
    """Play a little. Return another generator that steps draw from, and one that resets do."""
    rng, watch, in_steps, in_resets = random.Random(0), simulator.watch, None, None
    for episode in range(_FIRST_EPISODES):
        watch.begin()
        arrival = simulator.reset(seeds[episode % len(seeds)] if seeds else episode)
        in_resets = in_resets or watch.drawn_from()
        watch.begin()
        if episode == 0:
            simulator.snapshots.find_tables()
        generator = simulator.core._np_random
        for _ in range(_FIRST_STEPS):
            if arrival.end == GOES_ON:
                arrival = simulator.step(rng.choice(arrival.actions))
        in_steps = in_steps or watch.drawn_from()
        if generator is not simulator.core._np_random:
            in_steps = "a generator that it makes anew"
    simulator.snapshots.changed_tables(replaced=True)
    return in_steps, in_resets


def repeats(simulator: Simulator, seeds: Sequence[int] | None) -> bool:
    """Whether the env plays the same episodes twice, given the same luck."""

    def play(number: int) -> list[Arrival]:
        seen = [simulator.reset(seeds[0] if seeds else number)]
        simulator.set_luck(number)
        while len(seen) < 50 and not seen[-1].end:
            actions = seen[-1].actions
            seen.append(simulator.step(actions[(number + len(seen)) % len(actions)]))
        return seen

    return all(play(number) == play(number) for number in range(10))


def check_copies(search: Search, variants: Variants, budget: int) -> None:
    """Reach states of each kind by playing again from the start, and ask them again there."""
    simulator = search.simulator
    if simulator.replays or not variants.repeatable:
        return
    kinds, rng = defaultdict(list), random.Random(0)
    for label in rng.sample(list(search.answers), min(len(search.answers), 20_000)):
        kinds[variants.kind(label)].append(search.places[label])
    stop = simulator.steps + budget
    for place in (each for row in zip_longest(*kinds.values()) for each in row if each):
        if place.depth > budget // 4 or place.depth + 1 >= (search.clock.limit or budget):
            continue
        for action in search.answers[place.label]:
            known, simulator.replays = variants.known(place, action), True
            try:
                agrees = variants.agree(known, variants.ask(place, action))
            except refusals.Mismatch:
                agrees = False
            finally:
                simulator.replays = False
            if not agrees:
                raise refusals.bad_copy(simulator.where(place, action), bool(simulator.restore))
            if simulator.steps > stop:
                return


def _steps_to_best_reward(search: Search) -> Distances:
    """For each state and action, the fewest steps to the best-paid outcome, with luck."""
    sources, best = defaultdict(list), (-math.inf, False)
    queue: list[tuple[Hashable, int]] = []
    for label, answers in search.answers.items():
        for action, answer in answers.items():
            for target, reward, end in answer:
                if end == GOES_ON and target != label:
                    sources[target].append((label, action))
                if (worth := (reward, end == TERMINATED)) > best:
                    best, queue = worth, []
                if worth == best:
                    queue.append((label, action))
    distances = dict.fromkeys(queue, 0)
    for pair in queue:
        for source in sources.pop(pair[0], ()):
            if source not in distances:
                distances[source] = distances[pair] + 1
                queue.append(source)
    return distances


class Episodes:
    """Plays the env, and refuses it if it does what was found impossible or very unlikely."""

    def __init__(self, search: Search, in_resets: str | None) -> None:
        self._search, self._simulator, self._in_resets = search, search.simulator, in_resets
        self._rng = random.Random(0)
        self._starts: Counter[Outcome] = Counter()
        self._seen: dict[tuple[Hashable, int], Counter[Outcome]] = defaultdict(Counter)
        self._played = 0

    def check_starts(self) -> None:
        search = self._search
        count = _MANY_RESETS if self._in_resets or self._simulator.reseeds else _FEW_RESETS
        for _ in range(min(count, 10 * len(search.seeds)) if search.seeds else count):
            self._reset()
        if search.seeds is None and (what := self._disagreement(search.start, self._starts)):
            raise refusals.bad_start(f"the env's own episodes began in {what}", self._in_resets)

    def play(self, budget: int, repeatable: bool, *, winning: bool = False) -> None:
        """Every other episode tries to last, which shows what the clock does.

        `winning` ones head for the best reward, which random play may never see.
        """
        search, simulator = self._search, self._simulator
        distances = _steps_to_best_reward(search) if winning else None
        stop = simulator.steps + budget
        # A seed may fix another generator too, and an episode played twice is no new evidence.
        while simulator.steps < stop and (repeatable or self._played < (search.resets or 0)):
            self._played += 1
            lasting = self._played % 2 == 1 and not winning
            arrival, length = self._reset(), 0
            while arrival.label in search.answers and arrival.end == GOES_ON:
                if length >= (budget // 2 if lasting or winning else 50 + budget // 50):
                    break
                search.clock.went_on(length)
                search.check_sight(search.places[arrival.label], arrival)
                action = self._choose(arrival.label, lasting, distances)
                arrival, length = self._step(arrival.label, action, length + 1), length + 1
        for (label, action), counts in self._seen.items():
            self._check(label, action, counts)

    def _reset(self) -> Arrival:
        seeds, simulator = self._search.seeds, self._simulator
        simulator.be_original()
        simulator.core._np_random = None
        seed = seeds[self._starts.total() % len(seeds)] if seeds else self._rng.getrandbits(31)
        arrival = simulator.reset(seed)
        self._starts[arrival[:3]] += 1
        if seeds:
            if arrival[:3] not in self._search.start:
                what = f"reset(seed={seed}) began in different states at different times"
                raise refusals.bad_seed(what, self._in_resets)
            simulator.set_luck(self._rng.getrandbits(128))
        return arrival

    def _choose(self, label: Hashable, lasting: bool, distances: Distances | None) -> int:
        answers = self._search.answers[label]

        def cost(action: int) -> Any:
            if distances is not None:
                return distances.get((label, action), math.inf), self._rng.random()
            risk = sum(p for (*_, end), p in answers[action].items() if end) if lasting else 0
            return risk, self._rng.random()

        return min(answers, key=cost)

    def _step(self, label: Hashable, action: int, length: int) -> Arrival:
        arrival, answer = self._simulator.step(action), self._search.answers[label][action]
        outcome, counts = arrival[:3], self._seen[label, action]
        if arrival.end == CUT:
            if length == self._search.clock.limit:
                if not self._search.samples and outcome not in answer:
                    self._check(label, action, Counter([(*outcome[:2], GOES_ON)]), uncut(answer))
                return arrival
            if all(end != CUT for *_, end in answer):
                self._search.clock.cut(length)
                outcome = (*outcome[:2], GOES_ON)
        if length != self._search.clock.limit:  # There, only the terminations would be counted.
            counts[outcome] += 1
        if outcome not in answer and not self._search.samples:
            self._check(label, action, Counter([outcome]))
        return arrival

    def _check(
        self, label: Hashable, action: int, counts: Counter[Outcome], answer: Answer | None = None
    ) -> None:
        answer = answer or self._search.answers[label][action]
        if counts and (what := self._disagreement(answer, counts)):
            where = self._simulator.where(self._search.places[label], action)
            raise refusals.surprise(f"{where}, the env's own episodes went to {what}")

    def _disagreement(self, answer: Answer, counts: Counter[Outcome]) -> str | None:
        trials, search = counts.total(), self._search
        seen = {outcome: count / trials for outcome, count in counts.items()}
        samples = search.resets if answer is search.start else search.samples
        if (
            could_match(answer, samples, seen, trials)
            if samples
            else could_give(answer, seen, trials)
        ):
            return None
        return f"{describe(seen, answer)}, and exploring found {describe(answer, seen)}"
