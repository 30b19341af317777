"""Breadth-first search of every state that an env can reach."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from mdp._utils.checks import require_memory
from mdp._utils.progress import Progress
from mdp.builders.user_functions import too_many_states
from mdp.errors import ModelError
from mdp.simulators import errors
from mdp.simulators.distributions import CONTINUES, TRUNCATED, Distribution
from mdp.simulators.simulator import Draws, MoveResult, Simulator, Visit
from mdp.simulators.snapshots import EnvSnapshot

# The checks first run after this many states, or the steps that these typically take, and then at
# each fourfold growth. So an env is refused early, and the checks cost a fixed share of the time.
_FIRST_CHECK_STATES, _TYPICAL_STEPS_PER_STATE = 256, 40
_OVERHEAD_BYTES_PER_STATE = 2000
_MIN_SAMPLED_RESETS = 1000
# States are taken to be continuous once their labels have this many distinct non-integers, or one
# for every hundred of `max_states` if that is more.
_MAX_NON_INTEGERS, _STATES_PER_NON_INTEGER = 5000, 100
# The search past the time limit stops once this many states, plus this share of all, lie there.
_LATE_STATES, _LATE_SHARE = 2000, 0.8


class UnboundedPastLimit(Exception):
    """The states past the time limit, which no episode reaches, seem to have no end."""


class EnvTimeLimit:
    """The step at which an env truncates its episodes, whether it declares one or not.

    An ending that the state does not explain must come at the same step in every episode.

    Attributes:
        steps: The limit, or None while none is known.
        terminates: Whether the env reports the limit as termination, as with the older `done`.
        otherwise: The error to raise if what was taken for the limit is none.
    """

    def __init__(self, declared: int | None) -> None:
        self.steps = declared
        self.terminates, self._longest_episode = False, 0
        self.otherwise: errors.MismatchError | None = None

    def record_running(self, length: int) -> None:
        """Record that an episode was still running after `length` steps."""
        self._longest_episode = max(self._longest_episode, length)
        if self.steps is not None and length >= self.steps:
            raise self._inconsistent(self.steps)

    def record_ending(self, length: int, *, terminated: bool = False) -> None:
        """Record an ending at step `length`, from a state where other episodes continued."""
        if length <= self._longest_episode:
            raise self._inconsistent(length)
        self.steps, self.terminates = length, self.terminates or terminated

    def _inconsistent(self, length: int) -> errors.MismatchError:
        evidence = f"the env ended one episode at step {length:,}, and not another"
        return self.otherwise or errors.hidden_variable(evidence, [])


class EnvSearch:
    """Expands each state once, from the first visit to it. States are known by their labels.

    Args:
        past_limit: Ignore truncation by the time limit, since a model is also solved without it.

    Attributes:
        start: The distribution of a reset's outcomes.
        first_visits, first_results: For each state from which episodes continue.
        terminal: The index of the observation, for each state in which episodes only end.
        transitions: For each expanded state, the distribution of each available action.
        n_resets: How many resets estimate `start`; None if they are enumerated.
        on_visit: Called as `(parent, move, draws, result, is_first)` whenever a move reaches a
            state from which episodes continue, with the env in that state.
    """

    def __init__(
        self,
        simulator: Simulator,
        time_limit: int | None,
        seeds: Sequence[int] | None,
        samples: int | None,
        max_states: int,
        past_limit: bool,
    ) -> None:
        self.simulator, self.time_limit = simulator, EnvTimeLimit(time_limit)
        self.seeds, self.samples, self._max_states = seeds, samples, max_states
        self.n_resets = len(seeds) if seeds else samples and max(samples, _MIN_SAMPLED_RESETS)
        self.start: Distribution = {}
        self.first_visits: dict[Hashable, Visit] = {}
        self.first_results: dict[Hashable, MoveResult] = {}
        self.terminal: dict[Hashable, int] = {}
        self.transitions: dict[Hashable, dict[int, Distribution]] = {}
        self.on_visit: Callable[[Visit | None, Any, Draws, MoveResult, bool], None] | None = None
        self._queue: list[Visit] = []
        self._non_integers: set[float] = set()
        self._ignored_limit = time_limit if past_limit else None
        self._n_past_limit = 0
        # If the state counts the steps, truncation is part of the model. Otherwise some state is
        # reached at two depths.
        self._state_omits_time = False

    def find_starts(self) -> None:
        """Enumerate or sample the resets, and queue the initial states."""
        if self.seeds is None:
            self.start = self._expand(None, None, self.simulator.new_rng_states(self.n_resets))
            return
        for seed in self.seeds:
            for outcome in self._expand(None, seed, [0]):
                self.start[outcome] = self.start.get(outcome, 0.0) + 1 / len(self.seeds)

    def explore(self, check: Callable[[], None], max_steps: float = math.inf) -> None:
        """Try every action in every state, within `max_steps`, and call `check` at intervals."""
        next_check, steps_before = _FIRST_CHECK_STATES, self.simulator.steps
        with Progress("Exploring", unit=" states") as progress:
            for visit in self._queue:  # The list grows as new states are found.
                if self.simulator.steps - steps_before > max_steps:
                    return
                self.transitions[visit.label] = {
                    action: self._expand(visit, action, self.simulator.new_rng_states(self.samples))
                    for action in self.first_results[visit.label].actions
                }
                progress.update()
                steps = self.simulator.steps - steps_before
                if max(len(self.transitions), steps // _TYPICAL_STEPS_PER_STATE) >= next_check:
                    self._check_memory(visit)
                    check()
                    next_check *= 4

    def check_observation(self, first_visit: Visit, result: MoveResult) -> None:
        """Refuse a state with two observations or masks. The env must be where `result` left it."""
        first, simulator = self.first_results[first_visit.label], self.simulator
        if (first.observation, first.actions) == (result.observation, result.actions):
            return
        what = "action masks" if first.observation == result.observation else "observations"
        names = [simulator.snapshots.name(each) for each in simulator.differences_from(first_visit)]
        raise errors.HiddenVariableError(
            f"the state leaves out a hidden variable{f' ({errors.code_list(names)})' * bool(names)}"
            f", or the {what} are random. Pass {errors.STATE}, and its latest observation. The "
            f"evidence: the env gave two different {what} in state "
            f"{errors.short_repr(first_visit.label)}"
        )

    def category(self, label: Hashable) -> int:
        """A hash of the signs of a state's rewards, and of the ways in which it can end an episode.

        The checks take states from each category in turn, so that rare ones come early.
        """
        distributions = self.transitions.get(label, {}).values()
        outcomes = (outcome for distribution in distributions for outcome in distribution)
        return hash(frozenset({(reward > 0, reward < 0, status) for _, reward, status in outcomes}))

    def _expand(self, visit: Visit | None, move: int | None, rng_states: list[int]) -> Distribution:
        """The distribution of a move's outcomes. The new states among them are queued."""
        distribution: Distribution = {}
        depth, limit = visit.depth + 1 if visit else 0, self._ignored_limit
        past_limit = self._state_omits_time and limit is not None and depth >= limit
        for probability, draws, result in self.simulator.branches(visit, move, rng_states):
            label, reward, status = result[:3]
            if past_limit and status == TRUNCATED:
                status = CONTINUES
            if status == CONTINUES:
                first_visit = self.first_visits.get(label)
                if first_visit is None:
                    new_visit = self.simulator.save_visit(visit, move, draws, result)
                    self._add_state(new_visit, result, past_limit)
                else:
                    label = first_visit.label  # Keep one copy of each label in memory.
                    self._state_omits_time |= first_visit.depth < depth
                    self.check_observation(first_visit, result)
                if self.on_visit:
                    self.on_visit(visit, move, draws, result, first_visit is None)
            elif label not in self.first_visits:
                self.terminal.setdefault(label, result.observation)
            outcome = label, reward, status
            distribution[outcome] = distribution.get(outcome, 0.0) + probability
            if len(self.first_visits) + len(self.terminal) > self._max_states:
                if self._n_past_limit:
                    raise UnboundedPastLimit
                raise too_many_states(self._max_states, label)
        return distribution

    def _add_state(self, visit: Visit, result: MoveResult, past_limit: bool) -> None:
        self.first_visits[visit.label], self.first_results[visit.label] = visit, result
        self.terminal.pop(visit.label, None)
        self._queue.append(visit)
        self._n_past_limit += past_limit
        if self._n_past_limit > _LATE_STATES + _LATE_SHARE * len(self.first_visits):
            raise UnboundedPastLimit
        self._non_integers.update(_non_integers(visit.label))
        allowed = max(_MAX_NON_INTEGERS, self._max_states // _STATES_PER_NON_INTEGER)
        if len(self._non_integers) > allowed:
            raise ModelError(
                f"there seem to be too many states: those found contain over {allowed:,} different "
                f"non-integer values, as {errors.short_repr(visit.label)} does. For a continuous "
                "problem use discretize. Otherwise remove any wrapper that normalises, pass a "
                "state= that leaves out noise, or raise max_states"
            )

    def _check_memory(self, visit: Visit) -> None:
        """Raise unless there is room for as many snapshots again, each the size of this one."""
        if isinstance(visit.saved, EnvSnapshot):
            found = len(self.first_visits)
            needed = found * (_OVERHEAD_BYTES_PER_STATE + visit.pickled_bytes)
            require_memory(needed, f"Exploring beyond {found:,} states", "Pass restore=")


def _non_integers(label: Any) -> Iterator[float]:
    if isinstance(label, float) and not label.is_integer():
        yield label
    elif isinstance(label, tuple):
        for part in label:
            yield from _non_integers(part)
