"""A user's env as a simulator: it can return to any earlier point, and enumerate a step's outcomes.

A move is an action taken at a `Visit`. With None for the visit it is a reset, and the move is its
seed or None.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import hashlib
import random
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mdp._utils.spaces import Numbering
from mdp.envs.model_env import Env, layers
from mdp.envs.stepper import Stepper
from mdp.errors import ModelError
from mdp.simulators import errors
from mdp.simulators.distributions import CONTINUES, TERMINATED, TRUNCATED
from mdp.simulators.loops import LoopEnumerator
from mdp.simulators.random_sources import RandomSources
from mdp.simulators.script import (
    MAX_BRANCHES,
    NEGLIGIBLE,
    TOO_MANY_BRANCHES,
    DrawScript,
    NotEnumerable,
    TooManyDraws,
)
from mdp.simulators.scripted_generator import ScriptedGenerator
from mdp.simulators.snapshots import Attribute, EnvSnapshot, Snapshotter, is_number
from mdp.simulators.symbolic import USES_VALUE, SymbolicNumber, Unknown

Draws: TypeAlias = Sequence[int] | int
"""What fixes a move's random draws: the branches of a script, or a real generator's state."""

_Branch: TypeAlias = "tuple[float, Draws, MoveResult]"

# After this many runs of one move, its number of branches is estimated from a few random runs, so
# that a move with far too many is refused early.
_RUNS_BEFORE_ESTIMATE, _ESTIMATE_RUNS = 500, 50

# Where in its range a draw that the env turned into a float is probed: both ends, and in between.
_PROBES = (1e-12, 0.4321, 1 - 1e-12)
# A cut tail matters if the least likely outcomes that were kept give this share of the reward.
_TAIL_SHARE = 1e-5

_PCG64_STATE: Any = {"bit_generator": "PCG64", "has_uint32": 0, "uinteger": 0}
_PLAIN_TYPES = frozenset({int, str, bool, bytes, type(None)})
_MAX_LABEL_ENTRIES = 256


class SearchAgain(BaseException):
    """An assumption about the env has failed and been dropped, so the search must start again."""


class MoveResult(NamedTuple):
    """What a reset or a step returned. Its first three fields are a `MoveOutcome`.

    Attributes:
        observation: An index into `Simulator.observations`.
        actions: The indices of the available actions.
    """

    label: Hashable
    reward: float
    status: int
    observation: int
    actions: tuple[int, ...]


@dataclasses.dataclass(slots=True, eq=False)
class Visit:
    """One occasion on which the env was in the state `label`, after `move` and `draws` at `parent`.

    Attributes:
        depth: The number of steps since the reset.
        saved: A snapshot; or the state as the user's `restore` takes it; or None, when replaying.
    """

    parent: Visit | None
    move: int | None
    draws: Draws
    depth: int
    label: Hashable
    saved: Any = None

    @property
    def pickled_bytes(self) -> int:
        return len(self.saved.pickled) if isinstance(self.saved, EnvSnapshot) else 0


class Simulator:
    """The user's env, which is either run as it is or first restored to a visit.

    A visit is restored from its snapshot, by the user's `restore`, or by replaying its episode.

    Attributes:
        state, restore: The user's functions, or None.
        replays: Whether to restore by replaying, which is slow but needs no copy.
        reseeds: Whether a reset without a seed replaces `np_random`, whose draws then go unseen.
        resets_draw: Whether a reset with a seed draws from another generator than `np_random`.
        overrides: A function for some attributes, applied to them after the env is restored.
        largest_cut: The most probability that the tails of any one move's draws left out.
        has_noise: Whether a reward with continuous noise has been replaced by its mean.
        observations: The distinct observations, in the order in which they were first returned.
        steps: How many times the env has been reset or stepped. Budgets are counted in these.
    """

    def __init__(
        self,
        env: Env,
        state: Callable[[Any], Any] | None,
        restore: Callable[[Any, Any], Any] | None,
        reward: Callable[[Any], Any] | None,
        rng: np.random.Generator,
    ) -> None:
        self.env, self.core, self.actions = env, env.unwrapped, Numbering(env.action_space)
        self.state, self.restore, self._reward = state, restore, reward
        self.sources = RandomSources(env)
        self.snapshots = Snapshotter(env, self.sources)
        self.replays, self.reseeds, self.resets_draw, self.steps = False, False, False, 0
        self.overrides: dict[Attribute, Callable[[Any], Any]] = {}
        self.largest_cut, self.has_noise = 0.0, False
        self._has_loops = {"reset": False, "step": False}
        self.observations: list[Any] = []
        self._observation_indices: dict[Hashable, int] = {}
        self._stepper, self._script = Stepper(env), DrawScript()
        self._scripted_generator = ScriptedGenerator(self._script)
        self._real_generator, self._rng = np.random.default_rng(0), random.Random(rng.bytes(16))
        self._all_actions = tuple(range(self.actions.size))
        self._env_action = functools.cache(self.actions.action)
        self._original_attributes: list[dict[str, Any]] | None = None
        self._before_reset: EnvSnapshot | None = None
        self._current_state: Any = None

    def reset(self, seed: int | None = None) -> MoveResult:
        """Reset the env as it is, with whatever generator it has."""
        self.steps += 1
        self.sources.stepping_thread = None
        result = self._result(self._stepper.reset(seed), 0.0, CONTINUES)
        if self.core._np_random is None:  # The env did not pass the seed on.
            self.core._np_random = np.random.default_rng(seed)
        return result

    def step(self, action: int) -> MoveResult:
        """Step the env as it is, with whatever generator it has."""
        self.steps += 1
        self.sources.stepping_thread = threading.get_ident()
        returned: Any = self.env.step(copy.copy(self._env_action(action)))
        observation, reward, *rest = returned
        self.sources.stepping_thread = None
        if self._reward is not None:
            reward = self._reward(reward)
        if isinstance(reward, Unknown):
            reward.refuse()
        if isinstance(reward, SymbolicNumber):
            reward, self.has_noise = reward.mean(), True
        _, reward, terminated, truncated = self._stepper.record_step(observation, reward, *rest)
        status = TERMINATED if terminated else TRUNCATED if truncated else CONTINUES
        return self._result(observation, reward, status)

    def step_redirected(self, action: int) -> MoveResult:
        """Step the env as it is, with all the draws that can be redirected from `np_random`."""
        try:
            self.sources.begin(self.core.np_random)
            return self.step(action)
        finally:
            self.sources.end()

    def start_snapshots(self) -> None:
        """Take the env as it is now for the base of all snapshots, and the start of all resets."""
        self.snapshots.set_base()
        self._before_reset = self.snapshots.take()

    def restore_original(self) -> None:
        """Give the env back the attributes that it had before any visit was restored."""
        for layer, original in zip(layers(self.env), self._original_attributes or (), strict=False):
            vars(layer).clear()
            vars(layer).update(original)
        self._original_attributes = None

    def save_visit(
        self, parent: Visit | None, move: int | None, draws: Draws, result: MoveResult
    ) -> Visit:
        """Save the env as it is, directly after the move that gave `result`."""
        saved = None
        if not self.replays:
            saved = copy.deepcopy(self._current_state) if self.restore else self.snapshots.take()
        return Visit(parent, move, draws, parent.depth + 1 if parent else 0, result.label, saved)

    def branches(
        self, visit: Visit | None, move: int | None, rng_states: Sequence[int]
    ) -> Iterator[tuple[float, Draws, MoveResult]]:
        """Yield (probability, draws, result) for every way in which a move's draws can fall.

        At each, the env is in the state that it reached. Given any `rng_states`, the move is
        sampled instead, once from each.
        """
        if rng_states:
            for rng_state in rng_states:
                yield 1 / len(rng_states), rng_state, self.run(visit, move, rng_state)
            return
        total = cut = size = tail_size = 0.0
        try:
            leaves = self._loop_leaves if self._has_loops[_kind(visit)] else self._leaves
            for probability, draws, result in leaves(visit, move):
                total, cut = total + probability, cut + probability * self._script.cut
                size += probability * abs(result.reward)
                tail_size += probability * abs(result.reward) * (probability < 100 * NEGLIGIBLE)
                yield probability, draws, result
        except NotEnumerable as error:
            raise self._not_enumerable(error, visit, move) from None
        if abs(total - 1) > 1e-9:
            raise self.not_repeatable(visit, move)
        if 1 - total > NEGLIGIBLE / 1000 and self._has_loops[_kind(visit)]:
            cut += 1 - total
        if cut and tail_size > _TAIL_SHARE * max(size, 1.0):
            raise ModelError(
                f"{self.describe_move(visit, move)}, the reward grows so fast with an unbounded "
                "random draw that no tail of the draw is negligible. Bound the draw, or pass "
                "reward= to bound the reward"
            )
        self.largest_cut = max(self.largest_cut, cut)

    def estimate_branches(self, visit: Visit | None, move: int | None) -> float:
        """Roughly how many results `branches` would yield."""
        estimates = []
        for _ in range(_ESTIMATE_RUNS):
            self._run_randomly(visit, move, ())
            estimates.append(min(self._script.leaf_estimate(), 10**100))
        # Rejected draws add no leaves, and the shortest run has the fewest of them.
        return min(estimates) if self._has_loops[_kind(visit)] else sum(estimates) / len(estimates)

    def run(self, visit: Visit | None, move: int | None, draws: Draws) -> MoveResult:
        """Restore `visit`, and make one move with these draws."""
        try:
            result = self._run_once(visit, move, draws)
            if self._script.fixed and not isinstance(draws, int):
                self._check_noise(visit, move, result)
            return result
        except NotEnumerable as error:
            raise self._not_enumerable(error, visit, move) from None
        except Exception as error:
            if not isinstance(error, errors.MismatchError):
                error.add_note(f"This happened {self.describe_move(visit, move) or 'in reset()'}.")
            raise

    def go_to(self, visit: Visit | None, *, scripted: bool = True) -> None:
        """Restore `visit`, or for None the env as it was before a reset."""
        if self.replays or (self.restore and visit is None):
            self.restore_original()
            if visit is not None:
                self._replay(visit)
            return
        assert self._before_reset is not None
        if self._original_attributes is None:
            self._original_attributes = [dict(vars(layer)) for layer in layers(self.env)]
        if visit is None or self.restore is None:
            generator = self._scripted_generator if scripted else self._real_generator
            self.snapshots.restore(visit.saved if visit else self._before_reset, generator)
        else:
            # The user's function knows nothing of the wrappers' step counters.
            for layer, original in zip(layers(self.env), self._original_attributes, strict=True):
                vars(layer).update(original)
            self._call_with_env(self.restore, copy.deepcopy(visit.saved))

    def new_rng_states(self, count: int | None) -> list[int]:
        """Random states for a real generator, with which to sample a move; or none."""
        return [self._rng.getrandbits(128) for _ in range(count or 0)]

    def set_rng_state(self, rng_state: int) -> None:
        """Set the state of `np_random`, in place so that the env's other names for it follow."""
        bit_generator = getattr(self.core.np_random, "bit_generator", None)
        if type(bit_generator) is np.random.PCG64:
            bit_generator.state = _PCG64_STATE | {"state": {"state": rng_state, "inc": 1}}
        else:
            self.core._np_random = np.random.default_rng(rng_state)

    def differences_from(self, visit: Visit) -> dict[Attribute, Any]:
        """The present values of the attributes that differ at `visit`, which is then restored."""
        if not isinstance(visit.saved, EnvSnapshot):
            return {}
        now = self.snapshots.summaries(complete=True)
        values = [dict(vars(layer)) for layer in layers(self.env)]
        self.go_to(visit)
        then = self.snapshots.summaries(complete=True)
        return {
            (layer, name): values[layer].get(name)
            for layer, name in sorted(now.keys() | then.keys(), reverse=True)
            if now.get((layer, name)) != then.get((layer, name))
        }

    def describe_move(self, visit: Visit | None, move: int | None) -> str:
        """The state and the action, for a message. It is empty for a reset."""
        if visit is None or move is None:
            return ""
        action = as_label(self._env_action(move))
        return f"in state {errors.short_repr(visit.label)}, with action {action}"

    def not_repeatable(self, visit: Visit | None, move: int | None) -> errors.MismatchError:
        """The error for a move that gave two different results from the same draws."""
        return errors.MismatchError(
            f"{self.describe_move(visit, move) or 'in reset()'}, the same draws from `np_random` "
            "gave two different outcomes. The env takes random numbers from "
            f"{self.sources.used_source() or 'another source'}, or keeps a hidden variable outside "
            f"itself. Pass {errors.SAMPLES}; for a variable, pass state= and restore="
        )

    def _not_enumerable(
        self, error: NotEnumerable, visit: Visit | None, move: int | None
    ) -> BaseException:
        """The refusal; or, the first time that a loop may be the cause, a new start."""
        if isinstance(error, TooManyDraws) and not self._has_loops[_kind(visit)]:
            self._has_loops[_kind(visit)] = True
            return SearchAgain()
        if visit is None:
            return ModelError(
                f"the env's reset {error}, so its initial states cannot be enumerated. Pass "
                "seeds=, such as seeds=range(100), to start from those resets"
            )
        return ModelError(
            f"{self.describe_move(visit, move)}, the env {error}, so its outcomes cannot be "
            f"enumerated. Pass {errors.SAMPLES}"
        )

    def _leaves(self, visit: Visit | None, move: int | None) -> Iterator[_Branch]:
        given: Sequence[int] | None = ()
        runs = 0
        while given is not None:
            result = self.run(visit, move, given)
            given = self._script.next_run()  # The caller may start other scripts meanwhile.
            yield self._script.probability, tuple(self._script.taken), result
            runs += 1
            if runs > MAX_BRANCHES:
                raise TooManyDraws(TOO_MANY_BRANCHES)

    def _loop_leaves(self, visit: Visit | None, move: int | None) -> Iterator[_Branch]:
        runs = 0

        def run(path: Sequence[int]) -> MoveResult:
            nonlocal runs
            runs += 1
            if runs == _RUNS_BEFORE_ESTIMATE and self.estimate_branches(visit, move) > MAX_BRANCHES:
                raise NotEnumerable(TOO_MANY_BRANCHES)
            return self._run_randomly(visit, move, path)

        for leaf in LoopEnumerator(run, self._script).leaves():
            if leaf.result is not None:
                yield leaf.probability, leaf.path, self.run(visit, move, leaf.path)

    def _run_randomly(self, visit: Visit | None, move: int | None, path: Draws) -> MoveResult:
        self._script.random_branches = self._rng
        try:
            return self.run(visit, move, path)
        finally:
            self._script.random_branches = None

    def _check_noise(self, visit: Visit | None, move: int | None, result: MoveResult) -> None:
        """Refuse a move whose fixed draws do more than add to its reward, in proportion."""
        script = self._script
        path, means = tuple(script.taken), script.fixed

        def all_but_reward(result: MoveResult) -> tuple[Any, ...]:
            return result._replace(reward=0.0), script.taken, script.probability, len(script.fixed)

        def reward_at(probes: dict[int, float]) -> float:
            expected, script.probes = all_but_reward(result), probes
            try:
                probed = self._run_once(visit, move, path)
            finally:
                script.probes = {}
            if all_but_reward(probed) != expected:
                raise NotEnumerable(USES_VALUE)
            return probed.reward

        for number, mean in enumerate(means):
            points = [(reward_at({number: x}), script.fixed[number] - mean) for x in _PROBES]
            (low, low_offset), *_, (high, high_offset) = points
            slope = (high - low) / (high_offset - low_offset)
            tolerance = 1e-6 * max(abs(low), abs(high))  # The reward may be a float32.
            if not slope or any(abs(y - result.reward - slope * x) > tolerance for y, x in points):
                raise NotEnumerable(USES_VALUE)
        for share in _PROBES if len(means) > 1 else ():
            reward_at(dict.fromkeys(range(len(means)), share))
        self.has_noise, probed = True, self.snapshots.summaries(complete=True)
        self._run_once(visit, move, path)
        # A later step must not take the mean for the noise that the env has stored.
        for attribute, value in self.snapshots.summaries(complete=True).items():
            if is_number(value) and value != probed.get(attribute, value):
                self.snapshots.write(attribute, Unknown())

    def _run_once(self, visit: Visit | None, move: int | None, draws: Draws) -> MoveResult:
        self.go_to(visit, scripted=not isinstance(draws, int))
        if not self.overrides:
            return self._make_move(visit, move, draws)
        before = {attribute: self.snapshots.read(attribute) for attribute in self.overrides}
        try:
            for attribute, change in self.overrides.items():
                self.snapshots.write(attribute, change(before[attribute]))
            return self._make_move(visit, move, draws)
        finally:
            if self.replays or self.restore:  # The env is no copy, and must stay usable.
                for attribute, value in before.items():
                    if not is_number(self.snapshots.read(attribute)):
                        self.snapshots.write(attribute, value)

    def _make_move(self, visit: Visit | None, move: int | None, draws: Draws) -> MoveResult:
        """Make one move, with the env already at `visit`."""
        if isinstance(draws, int):
            self.core._np_random = self._real_generator
            self.set_rng_state(draws)
        else:
            self.core._np_random = self._scripted_generator
            self._script.has_loops = self._has_loops[_kind(visit)]
            self._script.start(draws)
        if visit is not None:
            assert move is not None
            return self.step_redirected(move)
        if move is not None:  # With a seed, a reset is the env's own.
            with self.sources.ignoring_draws() if self.resets_draw else nullcontext():
                return self.reset(move)
        generator = self.core._np_random
        try:
            self.sources.begin(generator)
            result = self.reset()
        finally:
            self.sources.end()
        self.reseeds |= self.core._np_random is not generator
        return result

    def _replay(self, visit: Visit) -> None:
        path = [visit]
        while path[-1].parent is not None:
            path.append(path[-1].parent)
        for each in reversed(path):
            if self._make_move(each.parent, each.move, each.draws).label != each.label:
                raise self.not_repeatable(each.parent, each.move)

    def _result(self, observation: Any, reward: float, status: int) -> MoveResult:
        if self.state is None:
            self._current_state = observation
            label = key = as_label(observation)
        else:
            self._current_state = self._call_with_env(self.state)
            label, key = as_label(self._current_state), _observation_key(observation)
        if (index := self._observation_indices.get(key)) is None:
            index = self._observation_indices[key] = len(self.observations)
            self.observations.append(copy.deepcopy(observation))  # The env may overwrite it.
        mask, actions = self._stepper.mask, self._all_actions
        if mask is not None:
            actions = tuple(np.flatnonzero(self.actions.joint(mask)).tolist())
        return MoveResult(label, reward, status, index, actions)

    def _call_with_env(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(self.env, *arguments)
        except AttributeError as error:
            error.add_note("The function is given the env with its wrappers: use env.unwrapped.")
            raise


def _kind(visit: Visit | None) -> str:
    return "reset" if visit is None else "step"


def as_label(value: Any) -> Any:
    """`value` in hashable form: tuples for lists, arrays and dicts, and a digest for an image."""
    cls: Any = type(value)
    if cls in _PLAIN_TYPES:
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.size > _MAX_LABEL_ENTRIES and not value.dtype.hasobject:
            return hashlib.blake2b(value.tobytes(), digest_size=12).hexdigest()
        return as_label(value.tolist())
    if isinstance(value, float):
        return value if value == value else "nan"  # NaN would equal no label, not even itself.
    if isinstance(value, tuple | list | deque):
        parts = tuple(value if _PLAIN_TYPES.issuperset(map(type, value)) else map(as_label, value))
        return cls._make(parts) if hasattr(value, "_fields") else parts
    if isinstance(value, Mapping):
        items = ((as_label(key), as_label(part)) for key, part in value.items())
        return tuple(sorted(items, key=repr))
    if isinstance(value, set):
        return tuple(sorted(map(as_label, value), key=repr))
    if dataclasses.is_dataclass(value) and cls.__hash__ is None:
        return as_label([getattr(value, field.name) for field in dataclasses.fields(value)])
    if cls.__hash__ in (None, object.__hash__) and not isinstance(value, enum.Enum):
        raise ModelError(
            f"a state cannot hold {cls.__name__} objects, since two cannot be compared. Pass a "
            "state= that gives numbers, text, arrays, or tuples or dicts of these"
        )
    hash(value)
    return value


def _observation_key(observation: Any) -> Hashable:
    """Like `as_label`, but unreadable, and faster for arrays of moderate size."""
    if type(observation) is dict:
        return tuple([(name, _observation_key(observation[name])) for name in sorted(observation)])
    if type(observation) is np.ndarray and 16 < observation.nbytes <= 1024:
        return as_label(observation) if observation.dtype.hasobject else observation.tobytes()
    return as_label(observation)
