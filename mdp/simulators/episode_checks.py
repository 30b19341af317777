"""Checks that run the env's own episodes, with no snapshots, and compare them with the search.

They find what enumeration cannot see: other sources of randomness, snapshots that miss part of
the env, and attributes that are kept from one episode to the next.
"""

import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from mdp.envs.generators import Slot, attributes_of, find_slots
from mdp.envs.model_env import layers
from mdp.errors import ModelError
from mdp.simulators import errors
from mdp.simulators.distributions import (
    CONTINUES,
    TERMINATED,
    Distribution,
    MoveOutcome,
    describe_excess,
    sample_fits,
    samples_agree,
    without_endings,
    without_rewards,
)
from mdp.simulators.hidden_state import HiddenStateCheck
from mdp.simulators.random_sources import NEW_GENERATOR
from mdp.simulators.search import EnvSearch
from mdp.simulators.simulator import MoveResult, Simulator
from mdp.simulators.snapshots import is_number

StateAction: TypeAlias = tuple[Hashable, int]

_WARM_UP_EPISODES, _WARM_UP_STEPS = 5, 60
_REPEATED_EPISODES = 10
# Resets that are compared with the start distribution; many, if some draws may have gone unseen.
_FEW_RESETS, _MANY_RESETS, _RESETS_PER_SEED = 100, 2000, 10
_MAX_STANDARD_ERRORS = 7
_MAX_REPLAY_CANDIDATES = 20_000
_SKIPPED_EPISODES = 1_000_000

_BAD_RESTORE = (
    "the env does one thing after restore=, and another in its own episode. state= must include, "
    "and restore= must set, all that the env remembers"
)


def warm_up(simulator: Simulator, seeds: Sequence[int] | None) -> tuple[str | None, str | None]:
    """Run a few random episodes, to find the env's constants and its other sources of randomness.

    Returns the name of another generator that steps draw from, and of one that resets do, or None.
    """
    rng, sources = random.Random(0), simulator.sources
    step_source = reset_source = None
    simulator.reset(seeds[0] if seeds else 0)  # The first seed also goes to the env's generators.
    for episode in range(_WARM_UP_EPISODES):
        sources.restart()
        result = simulator.reset(seeds[episode % len(seeds)] if seeds else episode)
        reset_source = reset_source or sources.used_source()
        sources.restart(redirect=True)
        if episode == 0:
            simulator.snapshots.find_constants()
        generator = simulator.core._np_random
        _act_randomly(simulator.step_redirected, result, rng)
        step_source = step_source or sources.used_source()
        if generator is not simulator.core._np_random:
            step_source = NEW_GENERATOR
    _check_seeds_vary(simulator, rng)
    simulator.snapshots.drop_changed_constants(or_replaced=True)
    simulator.resets_draw = reset_source is not None
    return step_source, reset_source


def _act_randomly(
    step: Callable[[int], MoveResult], first: MoveResult, rng: random.Random
) -> list[MoveResult]:
    results = [first]
    while len(results) <= _WARM_UP_STEPS and results[-1].status == CONTINUES:
        results.append(step(rng.choice(results[-1].actions)))
    return results


def _check_seeds_vary(simulator: Simulator, rng: random.Random) -> None:
    """Refuse an env whose steps draw from a generator that every reset puts in the same state."""
    drawn_from = []
    for seed in range(2):
        result = simulator.reset(seed)
        simulator.sources.restart()
        _act_randomly(simulator.step, result, rng)
        drawn_from.append(simulator.sources.drawn_from())
    source, initial_state = drawn_from[0]
    if initial_state is not None and drawn_from[0] == drawn_from[1]:
        raise ModelError(
            f"the env's reset always gives {source} the same seed, so its steps draw the same "
            "numbers in every episode. Seed it only with reset's own seed"
        )


def is_repeatable(simulator: Simulator, seeds: Sequence[int] | None) -> bool:
    """Whether the env repeats an episode, given the same actions and state of `np_random`."""

    def run(episode: int) -> list[MoveResult]:
        first = simulator.reset(seeds[0] if seeds else episode)
        simulator.set_rng_state(episode)
        return _act_randomly(simulator.step_redirected, first, random.Random(episode))

    return all(run(episode) == run(episode) for episode in range(_REPEATED_EPISODES))


def check_restoring(search: EnvSearch, hidden: HiddenStateCheck, budget: int) -> None:
    """Raise RestoreError if a state that is reached by replaying differs from the restored one."""
    simulator = search.simulator
    if simulator.replays or not hidden.repeatable:
        return
    labels, by_category = list(search.transitions), defaultdict(list)
    for label in random.Random(0).sample(labels, min(len(labels), _MAX_REPLAY_CANDIDATES)):
        by_category[search.category(label)].append(search.first_visits[label])
    stop = simulator.steps + budget
    for visit in (each for row in zip_longest(*by_category.values()) for each in row if each):
        if visit.depth > budget // 4 or visit.depth + 1 >= (search.time_limit.steps or budget):
            continue
        for action in search.transitions[visit.label]:
            expected = hidden.expected(visit, action)
            simulator.replays = True
            try:
                agrees = hidden.agree(expected, hidden.distribution(visit, action))
            except errors.MismatchError:
                agrees = False
            finally:
                simulator.replays = False
            if not agrees:
                cause = _BAD_RESTORE if simulator.restore else "a copy of the env differs from it"
                raise errors.RestoreError(f"{simulator.describe_move(visit, action)}, {cause}")
            if simulator.steps > stop:
                return


class EpisodeCheck:
    """Runs episodes, and raises if they do what the search found impossible or very unlikely.

    Args:
        reset_source: The name of another generator that resets draw from, or None.
        repeatable: As for `HiddenStateCheck`.
    """

    def __init__(self, search: EnvSearch, reset_source: str | None, repeatable: bool) -> None:
        self._search, self._simulator = search, search.simulator
        self._reset_source, self._repeatable = reset_source, repeatable
        self._rng = random.Random(0)
        self._start_counts: Counter[MoveOutcome] = Counter()
        self._outcome_counts: dict[StateAction, Counter[MoveOutcome]] = defaultdict(Counter)
        self._n_episodes = 0
        self._reward_errors: list[float] = []

    def check_starts(self) -> None:
        """Compare the env's resets with the start distribution."""
        search = self._search
        count = _MANY_RESETS if self._reset_source or self._simulator.reseeds else _FEW_RESETS
        for _ in range(min(count, _RESETS_PER_SEED * len(search.seeds)) if search.seeds else count):
            self._reset()
        if search.seeds is None and (
            found := _disagreement(search.start, search.n_resets, self._start_counts)
        ):
            raise self._start_mismatch(
                f"the env's own episodes began in {found}",
                f"Pass {errors.SAMPLES}, or seeds= if a seed fixes the start",
            )

    def check_steps(self, budget: int, *, seek_best_reward: bool = False) -> None:
        """Compare about `budget` steps with the transitions.

        Episodes alternate: one avoids termination, to reach the time limit, and the next is random
        and short. With `seek_best_reward` all head for that, which random ones may never receive.
        """
        search, simulator = self._search, self._simulator
        distances = _steps_to_best_reward(search) if seek_best_reward else None
        stop = simulator.steps + budget
        # A seed may fix another generator too, and an episode that is repeated is no new evidence.
        max_episodes = math.inf if self._repeatable else search.n_resets or 0
        while simulator.steps < stop and self._n_episodes < max_episodes:
            self._n_episodes += 1
            avoid_ending = self._n_episodes % 2 == 1 and not seek_best_reward
            max_length = budget // 2 if avoid_ending or seek_best_reward else 50 + budget // 50
            result = self._reset()
            for length in range(max_length):
                if result.status != CONTINUES or result.label not in search.transitions:
                    break
                search.time_limit.record_running(length)
                search.check_observation(search.first_visits[result.label], result)
                action = self._choose_action(result.label, avoid_ending, distances)
                result = self._step(result.label, action, length + 1)
        for (label, action), counts in self._outcome_counts.items():
            self._check_counts(label, action, counts)
        residuals = np.array(self._reward_errors)
        if abs(residuals.sum()) > _MAX_STANDARD_ERRORS * np.linalg.norm(residuals):
            raise errors.outcome_mismatch("the env's own episodes had another mean reward")

    def _reset(self) -> MoveResult:
        seeds, simulator = self._search.seeds, self._simulator
        n_resets = self._start_counts.total()
        seed = seeds[n_resets % len(seeds)] if seeds else self._rng.getrandbits(31)
        result = _reset_original(simulator, seed)
        self._start_counts[result[:3]] += 1
        if seeds:
            if result[:3] not in self._search.start:
                raise self._start_mismatch(
                    f"reset(seed={seed}) began in different states at different times",
                    f"Leave out seeds=, and pass {errors.SAMPLES}",
                )
            simulator.set_rng_state(self._rng.getrandbits(128))
        return result

    def _start_mismatch(self, evidence: str, remedy: str) -> errors.MismatchError:
        source = self._reset_source or "another source"
        return errors.MismatchError(
            f"{evidence}. The env's reset takes random numbers from {source} and not from "
            f"`np_random`, or depends on earlier episodes. {remedy}"
        )

    def _choose_action(
        self, label: Hashable, avoid_ending: bool, distances: dict[StateAction, int] | None
    ) -> int:
        transitions = self._search.transitions[label]

        def cost(action: int) -> float:
            if distances is not None:
                return distances.get((label, action), math.inf)
            if not avoid_ending:
                return 0
            return sum(p for (*_, status), p in transitions[action].items() if status != CONTINUES)

        return min(transitions, key=lambda action: (cost(action), self._rng.random()))

    def _step(self, label: Hashable, action: int, length: int) -> MoveResult:
        """Take the episode's step number `length`, and count its outcome."""
        search, simulator = self._search, self._simulator
        # A seed that is used again may also repeat the draws of other generators.
        result = (simulator.step_redirected if search.seeds else simulator.step)(action)
        distribution, limit = self._expected(label, action), search.time_limit
        next_label, reward, status = result[:3]
        if self._simulator.has_noise:
            mean = sum(p * r for (_, r, _), p in search.transitions[label][action].items())
            if not math.isclose(reward, mean, rel_tol=1e-6):
                self._reward_errors.append(reward - mean)
            reward = 0.0
        if status != CONTINUES and length != limit.steps:
            is_explained = any(status == other for *_, other in distribution)
            if status == TERMINATED:  # Samples may have missed a rare termination.
                is_explained |= bool(search.samples) and not limit.terminates
            if not is_explained:
                limit.record_ending(length, terminated=status == TERMINATED)
        if length == limit.steps:  # There, the status says nothing of the state.
            distribution, status = without_endings(distribution), CONTINUES
        else:
            self._outcome_counts[label, action][next_label, reward, status] += 1
        if not search.samples and (outcome := (next_label, reward, status)) not in distribution:
            self._check_counts(label, action, Counter([outcome]), distribution)
        return result

    def _expected(self, label: Hashable, action: int) -> Distribution:
        """The outcomes that the search found, without their rewards if those are noisy."""
        distribution = self._search.transitions[label][action]
        return without_rewards(distribution) if self._simulator.has_noise else distribution

    def _check_counts(
        self,
        label: Hashable,
        action: int,
        counts: Counter[MoveOutcome],
        expected: Distribution | None = None,
    ) -> None:
        expected = expected or self._expected(label, action)
        if self._simulator.has_noise:  # Some steps may have been counted before noise was seen.
            counts = Counter(without_rewards(dict(counts)))
        if counts and (found := _disagreement(expected, self._search.samples, counts)):
            where = self._simulator.describe_move(self._search.first_visits[label], action)
            raise errors.outcome_mismatch(f"{where}, the env's own episodes went to {found}")


def _disagreement(
    expected: Distribution, samples: int | None, counts: Counter[MoveOutcome]
) -> str | None:
    """How `counts` contradict `expected`, which is exact or from so many `samples`; or None."""
    n = counts.total()
    found = {outcome: count / n for outcome, count in counts.items()}
    if samples_agree(expected, samples, found, n) if samples else sample_fits(expected, found, n):
        return None
    return (
        f"{describe_excess(found, expected)}, and exploring found "
        f"{describe_excess(expected, found)}"
    )


def _steps_to_best_reward(search: EnvSearch) -> dict[StateAction, int]:
    """For each state-action pair, the fewest steps in which the highest reward can be reached."""
    predecessors, best = defaultdict(list), (-math.inf, False)
    queue: list[StateAction] = []
    for label, transitions in search.transitions.items():
        for action, distribution in transitions.items():
            for next_label, reward, status in distribution:
                if status == CONTINUES and next_label != label:
                    predecessors[next_label].append((label, action))
                # Among equal rewards, one that terminates the episode is the likelier goal.
                if (preference := (reward, status == TERMINATED)) > best:
                    best, queue = preference, []
                if preference == best:
                    queue.append((label, action))
    distances = dict.fromkeys(queue, 0)
    for pair in queue:
        for predecessor in predecessors.pop(pair[0], ()):
            if predecessor not in distances:
                distances[predecessor] = distances[pair] + 1
                queue.append(predecessor)
    return distances


def _reset_original(simulator: Simulator, seed: int) -> MoveResult:
    """Reset the env itself, and not a restored snapshot, with a real generator."""
    simulator.restore_original()
    simulator.core._np_random = None
    return simulator.reset(seed)


class PersistentState:
    """What an env keeps between episodes, as a curriculum or a normaliser does.

    These are the numbers, and lengths of collections, that differ after two resets with one seed:
    one reset now, and one at each later call.
    """

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator, self._seed = simulator, seed
        self._initial = {slot.path: size for slot, size in self._sizes_after_reset()}

    def names(self) -> list[str]:
        """The attributes, as `Class.name`, inside which something has changed."""
        return list(dict.fromkeys(".".join(slot.path.split(".")[:2]) for slot in self._changed()))

    @contextmanager
    def fast_forwarded(self) -> Iterator[bool]:
        """Move each changed number on, as a million episodes might. Yields whether there is one."""
        numbers = [(slot, slot.value) for slot in self._changed() if is_number(slot.value)]
        try:
            for (path, namespace, key), value in numbers:
                direction = 1 if value > self._initial[path] else -1
                with suppress(OverflowError):
                    namespace[key] = value + direction * _SKIPPED_EPISODES
            yield bool(numbers)
        finally:
            self._simulator.restore_original()
            for (_, namespace, key), value in numbers:
                namespace[key] = value

    def _changed(self) -> list[Slot]:
        return [
            slot
            for slot, size in self._sizes_after_reset()
            if self._initial.get(slot.path, size) != size and size == size  # It may be NaN.
        ]

    def _sizes_after_reset(self) -> Iterator[tuple[Slot, Any]]:
        _reset_original(self._simulator, self._seed)
        env = self._simulator.env
        for attribute in attributes_of(env):
            if not attribute.path.startswith("RecordEpisodeStatistics."):
                for slot in find_slots(attribute, _has_size, layers(env)):
                    yield slot, slot.value if is_number(slot.value) else len(slot.value)


def _has_size(value: Any) -> bool:
    return is_number(value) or isinstance(value, list | deque | set)
