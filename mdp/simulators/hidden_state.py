"""Checking the Markov property: a state must have the same outcomes at every visit to it.

The search expands each state from its first visit alone. A later visit, at which some attribute of
the env differs, is a variant, and its actions are tried again. Most differences, such as the last
action, have no effect, and there are too many to try them all. So the most novel go first: a value
that an attribute has never had, then one that it has not had in that state. In this way a hidden
flag is followed through all the states, and a hidden counter is driven upwards.

Step counters are also tested at values that would take too long to reach. If each pass round a
cycle of states adds the same amounts to them, a million passes can be added at once.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mdp.simulators import errors
from mdp.simulators.distributions import (
    CONTINUES,
    Distribution,
    are_equal,
    describe_excess,
    samples_agree,
    without_endings,
    without_rewards,
    without_truncation,
)
from mdp.simulators.search import EnvSearch
from mdp.simulators.simulator import Draws, MoveResult, Visit
from mdp.simulators.snapshots import Attribute, EnvSnapshot, is_number

Moves: TypeAlias = list[tuple[Any, Draws]]
"""A sequence of moves, each with its draws."""

# A sampled env that is repeatable is compared at two visits with this many common random numbers.
_COMMON_RNG_STATES = 8
# Otherwise samples of these sizes are compared in turn, while they differ at the lower threshold.
_SAMPLE_SIZES, _RESAMPLE_THRESHOLD = (200, 1000, 5000), 4.0
# A first visit is run this often again before a difference is blamed on a hidden variable.
_REPEATS = 20
# Limits on memory: hashes of the values seen, and snapshots of variants for each attribute.
_MAX_HASHES, _MAX_SAVED_VARIANTS = 2_000_000, 200
_MAX_CYCLES, _MAX_CYCLE_LENGTH = 100, 400
# Restoring a snapshot of this many bytes is charged to the budget as one more step.
_BYTES_PER_STEP = 500
# The step near which an env with no time limit is tested.
_LATE_STEP = 1_000_000


class Variant(NamedTuple):
    """A later visit to the state `label`, and how to reach it again.

    Attributes:
        rank: 0 if `attribute` never had its value before, and higher for a less novel value.
        new_values: Every attribute that never had its value before.
        visit: The visit itself, if it was saved.
    """

    rank: int
    attribute: Attribute
    new_values: list[Attribute]
    label: Hashable
    parent: Visit | None
    move: Any
    draws: Draws
    visit: Visit | None


class HiddenStateCheck:
    """Collects the variants that a search passes through, and compares them with first visits.

    Attributes:
        repeatable: Whether the same draws from `np_random` always give the same outcome.
    """

    def __init__(self, search: EnvSearch, repeatable: bool) -> None:
        self._search, self._simulator, self.repeatable = search, search.simulator, repeatable
        self._n_common = search.samples and _COMMON_RNG_STATES
        self._common_rng_states = self._simulator.new_rng_states(self._n_common)
        self._sample_size = _SAMPLE_SIZES[0]
        self._attributes: dict[Attribute, None] = {}
        self._seen_hashes: set[int] = set()
        self._n_values: Counter[int] = Counter()
        self._n_saved: Counter[Attribute] = Counter()
        self._unqueued: list[Variant] = []
        self._of_unexpanded_states: list[Variant] = []
        self._heap: list[tuple[int, int, int, Variant]] = []
        self._group_sizes: Counter[Any] = Counter()
        self._n_queued = 0
        self._suspects: set[Attribute] = set()
        self._cycles: list[tuple[Visit, Moves]] = []
        self._has_cycle: set[Hashable] = set()
        search.on_visit = self._record_visit

    def try_variants(self, budget: int) -> None:
        """Compare the most novel variants with first visits, for about `budget` steps."""
        simulator, transitions = self._simulator, self._search.transitions
        self._unqueued, self._of_unexpanded_states = self._of_unexpanded_states + self._unqueued, []
        while budget > 0:
            self._queue_variants()
            if not self._heap:
                return
            *_, new_values, _, parent, move, draws, visit = heapq.heappop(self._heap)[-1]
            if self._suspects and self._suspects.isdisjoint(new_values):
                continue
            steps_before, status = simulator.steps, CONTINUES
            if visit is None:
                result = simulator.run(parent, move, draws)
                visit, status = simulator.save_visit(parent, move, draws, result), result.status
            if status == CONTINUES:
                for action in transitions.get(visit.label, ()):
                    self.compare(visit, action)
            cost_per_step = 1 + visit.pickled_bytes // _BYTES_PER_STEP
            budget -= (simulator.steps - steps_before) * cost_per_step

    def try_new_values(self, attributes: list[Attribute], budget: int) -> list[Attribute]:
        """Spend `budget` on these attributes alone. Return those that still have untried values."""
        self._suspects = set(attributes)
        self.try_variants(budget)
        if len(self._seen_hashes) > _MAX_HASHES:
            return attributes
        return [each for each in self.untried() if each in attributes]

    def untried(self) -> dict[Attribute, list[Variant]]:
        """For each attribute with values that no compared visit had, the variants with those."""
        untried = defaultdict(list)
        for variant in *self._unqueued, *(entry[-1] for entry in self._heap):
            for attribute in variant.new_values:
                if attribute[1] != "_np_random_seed":
                    untried[attribute].append(variant)
        return dict(untried)

    def try_late_steps(self, budget: int) -> None:
        """Compare the states again just before the time limit, or else after a million steps."""
        search, compared = self._search, set[Hashable]()
        stop = self._simulator.steps + budget
        for first, moves in self._cycles:  # The list may grow as visits are compared.
            if first.label in compared or self._simulator.steps > stop:
                continue
            if cycle := _Cycle.measure(search, first, moves):
                deepest = max(visit.depth for visit in search.first_visits.values())
                # Leave enough steps to reach every other state, and to act there.
                depth = (search.time_limit.steps or _LATE_STEP) - (deepest - first.depth) - 2
                self._compare_reachable(cycle.latest_visit(depth, self), compared, stop)

    def compare(self, visit: Visit, action: int) -> None:
        """Raise if `action` has other outcomes at `visit` than at the state's first visit.

        If the only difference is that it always ends the episode, that step is the time limit.
        """
        time_limit, first = self._search.time_limit, self._search.first_visits[visit.label]
        found, expected = self._found_and_expected(visit, first, action)
        continues = any(status == CONTINUES for *_, status in found)
        if continues:
            time_limit.record_running(visit.depth + 1)
        if self.agree(expected, found):
            return
        if not continues and self.agree(without_truncation(expected), without_truncation(found)):
            time_limit.record_ending(visit.depth + 1)
            return
        if not continues and self.agree(without_endings(expected), without_endings(found)):
            if time_limit.otherwise is None:
                time_limit.otherwise = self._error(visit, action, expected, found)
            time_limit.record_ending(visit.depth + 1, terminated=True)
            return
        if not all(self.agree(expected, self.distribution(first, action)) for _ in range(_REPEATS)):
            raise self._simulator.not_repeatable(visit, action)
        if visit.depth + 1 == time_limit.steps:
            expected, found = without_truncation(expected), without_truncation(found)
        raise self._error(visit, action, expected, found)

    def _error(
        self, visit: Visit, action: int, expected: Distribution, found: Distribution
    ) -> errors.HiddenVariableError:
        return errors.hidden_variable(
            f"{self._simulator.describe_move(visit, action)}, the env went once to "
            f"{describe_excess(expected, found)}, and once to {describe_excess(found, expected)}",
            self._responsible_attributes(visit, action),
            only_reward=self.agree(without_rewards(expected), without_rewards(found)),
        )

    def distribution(self, visit: Visit, action: int, *, record: bool = False) -> Distribution:
        """The outcomes of `action` at `visit`. With `record`, those that are variants are kept."""
        search, rng_states = self._search, self._common_rng_states
        if not self.repeatable:
            rng_states = self._simulator.new_rng_states(self._sample_size)
        distribution: Distribution = {}
        for probability, draws, result in self._simulator.branches(visit, action, rng_states):
            distribution[result[:3]] = distribution.get(result[:3], 0.0) + probability
            if record and result.status == CONTINUES and result.label in search.first_visits:
                search.check_observation(search.first_visits[result.label], result)
                self._record_visit(visit, action, draws, result, False)
        return distribution

    def expected(self, first: Visit, action: int) -> Distribution:
        """What `distribution` should give at any visit to the state of this first visit."""
        if self._search.samples:
            return self.distribution(first, action)
        return self._search.transitions[first.label][action]

    def agree(self, first: Distribution, second: Distribution) -> bool:
        """Whether two results of `distribution` are equal or, if not repeatable, could be."""
        if self.repeatable:
            return are_equal(first, second)
        return samples_agree(first, self._sample_size, second, self._sample_size)

    def _found_and_expected(
        self, visit: Visit, first: Visit, action: int
    ) -> tuple[Distribution, Distribution]:
        """The outcomes at each visit, from as many samples as it takes to tell them apart."""
        for size in _SAMPLE_SIZES:
            self._sample_size = size
            found = self.distribution(visit, action, record=size == _SAMPLE_SIZES[0])
            expected = self.expected(first, action)
            if self.repeatable or not self.agree(expected, found):
                break
            if samples_agree(expected, size, found, size, _RESAMPLE_THRESHOLD):
                break
        return found, expected

    def _record_visit(
        self, parent: Visit | None, move: Any, draws: Draws, result: MoveResult, is_first: bool
    ) -> None:
        """Note the env's attributes, and keep the visit as a variant if any is novel."""
        if not is_first and len(self._cycles) < _MAX_CYCLES and result.label not in self._has_cycle:
            self._record_cycle(self._search.first_visits[result.label], parent, [(move, draws)])
        if len(self._seen_hashes) > _MAX_HASHES:
            return
        novel = self._most_novel_attribute(result.label, complete=is_first or bool(self._suspects))
        if novel is None or is_first:
            return
        simulator, visit = self._simulator, None
        # A sampled env may draw from another source, and then the move does not lead back here.
        must_save = self._search.samples and not (simulator.replays or simulator.restore)
        if must_save and self._n_saved[novel[1]] < _MAX_SAVED_VARIANTS:
            self._n_saved[novel[1]] += 1
            visit = simulator.save_visit(parent, move, draws, result)
        self._unqueued.append(Variant(*novel, result.label, parent, move, draws, visit))

    def _most_novel_attribute(
        self, label: Hashable, complete: bool
    ) -> tuple[int, Attribute, list[Attribute]] | None:
        """The first three fields of a `Variant`, or None if no value is new in this state.

        The rank is 0 for a value that is new in every state, 1 for an integer whose magnitude is
        new in this state, and otherwise the number of values that came before it here.
        """
        summaries = self._simulator.snapshots.summaries(complete=complete)
        self._attributes.update(dict.fromkeys(summaries))
        seen, state = self._seen_hashes, hash(label)
        best: tuple[int, Attribute] | None = None
        new_values = []
        for attribute in self._attributes:
            value = summaries.get(attribute, "as in the base")
            if value is ... or (here := hash((state, attribute, repr(value)))) in seen:
                continue
            anywhere = hash((attribute, repr(value)))
            bits = value.bit_length() if type(value) is int else None
            magnitude = hash((state, attribute, bits, None))
            self._n_values[key := hash((state, attribute))] += 1
            if anywhere not in seen:
                rank = 0
                new_values.append(attribute)
            elif magnitude not in seen:
                rank = 1
            else:
                rank = self._n_values[key] - 1
            seen.update((here, anywhere, magnitude))
            if best is None or rank < best[0]:
                best = rank, attribute
        return best and (*best, new_values)

    def _record_cycle(self, first: Visit, visit: Visit | None, moves: Moves) -> None:
        """If `visit` descends from `first`, keep the moves from there back to the same state."""
        while visit is not None and visit.depth > first.depth and len(moves) < _MAX_CYCLE_LENGTH:
            moves.append((visit.move, visit.draws))
            visit = visit.parent
        if visit is first:
            self._cycles.append((first, moves[::-1]))
            self._has_cycle.add(first.label)

    def _queue_variants(self) -> None:
        """Push the new variants, so that attributes and categories of state take turns."""
        variants, self._unqueued = self._unqueued, []
        for variant in variants:
            if variant.label not in self._search.transitions:
                self._of_unexpanded_states.append(variant)
                continue
            group = variant.attribute, min(variant.rank, 2), self._search.category(variant.label)
            self._group_sizes[group] += 1
            self._n_queued += 1
            # Less novel variants wait longer, so that an attribute that changes at every step does
            # not take the whole budget.
            turn = self._group_sizes[group] * (1 if variant.rank < 2 else 4 * variant.rank)
            heapq.heappush(self._heap, (turn, variant.rank, self._n_queued, variant))

    def _compare_reachable(self, start: Visit, compared: set[Hashable], stop: int) -> None:
        """Search breadth first from `start`, comparing each state that is not yet `compared`."""
        simulator, transitions, queue = self._simulator, self._search.transitions, [start]
        compared.add(start.label)
        for visit in queue:
            if simulator.steps > stop:
                return
            for action in transitions[visit.label]:
                self.compare(visit, action)
                rng_states = simulator.new_rng_states(self._n_common)
                for _, draws, result in simulator.branches(visit, action, rng_states):
                    is_new = result.label in transitions and result.label not in compared
                    if is_new and result.status == CONTINUES:
                        compared.add(result.label)
                        queue.append(simulator.save_visit(visit, action, draws, result))

    def _responsible_attributes(self, visit: Visit, action: int) -> list[str]:
        """The attributes that alone change the outcomes, or failing that all that differ."""
        simulator, first = self._simulator, self._search.first_visits[visit.label]
        simulator.go_to(visit)
        differences = simulator.differences_from(first)
        expected, responsible = without_truncation(self.expected(first, action)), []
        for attribute, value in differences.items():
            simulator.go_to(first)
            simulator.snapshots.write(attribute, value)
            mixed = Visit(None, None, (), first.depth, first.label, simulator.snapshots.take())
            try:
                agrees = self.agree(expected, without_truncation(self.distribution(mixed, action)))
            except Exception:  # The mixture may be no valid state of the env.
                agrees = False
            if not agrees:
                responsible.append(attribute)
        return [simulator.snapshots.name(attribute) for attribute in responsible or differences]


@dataclass(frozen=True)
class _Cycle:
    """Moves that lead from a visit back to its state, and add `increments` to some attributes."""

    search: EnvSearch
    visit: Visit
    moves: Moves
    increments: dict[Attribute, Any]

    @classmethod
    def measure(cls, search: EnvSearch, first: Visit, moves: Moves) -> _Cycle | None:
        """Go round three times. None unless some numbers grow linearly, and no object changes."""
        visit, snapshots = first, []
        for _ in range(3):
            path = _follow_moves(search, visit, moves)
            if len(path) <= len(moves):
                return None
            visit = path[-1]
            snapshots.append(visit.saved)
        if not isinstance(first.saved, EnvSnapshot) or snapshots[1].pickled != snapshots[2].pickled:
            return None
        scalars = [dict(snapshot.scalars) for snapshot in snapshots]
        increments = {}
        for attribute in scalars[-1]:
            values = [each.get(attribute) for each in scalars]
            if all(map(is_number, values)) and values[2] != values[1]:
                a, b, c = (np.asarray(value).tolist() for value in values)
                if abs((c - b) - (b - a)) <= 1e-9 * abs(c - b):
                    increments[attribute] = c - b
        return cls(search, visit, moves, increments) if increments else None

    def latest_visit(self, max_depth: int, check: HiddenStateCheck) -> Visit:
        """The last extrapolated visit within `max_depth` steps.

        If the cycle stops closing before that, bisection finds where. Comparing the visits there
        either refuses the env or finds its time limit, and an earlier visit is returned.
        """
        closes, fails = 0, max(0, (max_depth - self.visit.depth) // len(self.moves))
        if self._closes_after(fails):
            return self._after(fails)
        while fails - closes > 1:
            middle = (closes + fails) // 2
            closes, fails = (middle, fails) if self._closes_after(middle) else (closes, middle)
        for passes in closes, fails:
            for visit, (move, _) in zip(self._path_after(passes), self.moves, strict=False):
                check.compare(visit, move)
        return self._after(closes // 2)

    def _after(self, passes: int) -> Visit:
        """The visit that this many more passes would lead to."""
        visit, increments = self.visit, self.increments
        scalars = tuple(
            (key, value + passes * increments[key] if key in increments else value)
            for key, value in visit.saved.scalars
        )
        depth = visit.depth + passes * len(self.moves)
        return replace(visit, depth=depth, saved=visit.saved._replace(scalars=scalars))

    def _path_after(self, passes: int) -> list[Visit]:
        # The counter may be a narrow integer, or an index into a table.
        with suppress(ArithmeticError, LookupError):
            return _follow_moves(self.search, self._after(passes), self.moves)
        return []

    def _closes_after(self, passes: int) -> bool:
        return len(self._path_after(passes)) > len(self.moves)


def _follow_moves(search: EnvSearch, start: Visit, moves: Moves) -> list[Visit]:
    """The visits along a cycle. There is one more than there are moves only if it closes."""
    path = [start]
    for move, draws in moves:
        result = search.simulator.run(path[-1], move, draws)
        if result.status != CONTINUES or result.label not in search.transitions:
            return path
        path.append(search.simulator.save_visit(path[-1], move, draws, result))
    return path if path[-1].label == start.label else path[:-1]
