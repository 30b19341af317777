"""An env that can be asked, from any place it has been, for everything that an action can do."""

from __future__ import annotations

import copy
import random
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.spaces import Numbering
from mdp.envs.model_env import Env, layers
from mdp.envs.stepper import Stepper
from mdp.simulators import refusals
from mdp.simulators.generators import Watch
from mdp.simulators.labelling import label_of
from mdp.simulators.scripts import MAX_BRANCHES, Script, Unlisted
from mdp.simulators.snapshots import Slot, Snapshot, Snapshots
from mdp.simulators.stand_in import StandIn

GOES_ON, TERMINATED, CUT = range(3)
_RUNS_BEFORE_ESTIMATE, _ESTIMATES = 500, 50


class Arrival(NamedTuple):
    """What a reset or a step gave. `sight` numbers the observation."""

    label: Hashable
    reward: float
    end: int
    sight: int
    actions: tuple[int, ...]


@dataclass(slots=True, eq=False)
class Place:
    """Somewhere that the env has been, and how it got there.

    Attributes:
        move: The action taken at `parent`; at a start, the reset's seed or None.
        luck: The script that the draws followed, or the position of a real generator.
        saved: A snapshot, or the state as `restore` takes it.
    """

    parent: Place | None
    move: int | None
    luck: Sequence[int] | int
    depth: int
    label: Hashable
    saved: Any = None


class Simulator:
    """The user's env, played as it is or taken back to a place.

    Attributes:
        replays: Go back by playing an episode again, which is slow but needs no copy.
        reseeds: Whether a reset without a seed replaces `np_random`, whose draws then go unseen.
        sights: The distinct observations, in the order that they were met.
        steps: How many times the env has been reset or stepped.
    """

    def __init__(
        self,
        env: Env,
        state: Callable[[Any], Any] | None,
        restore: Callable[[Any, Any], Any] | None,
        reward: Callable[[Any], Any] | None,
    ) -> None:
        self.env, self.core, self.numbering = env, env.unwrapped, Numbering(env.action_space)
        self.state, self.restore, self._reward = state, restore, reward
        self.watch = Watch(env)
        self.snapshots = Snapshots(env, self.watch)
        self.replays, self.reseeds, self.steps = False, False, 0
        self.sights: list[Any] = []
        self._sight_of: dict[Hashable, int] = {}
        self._stepper, self._script = Stepper(env), Script()
        self.stand_in, self._real = StandIn(self._script), np.random.default_rng(0)
        self._luck = random.Random(0)
        self._all_actions = tuple(range(self.numbering.size))
        self._originals: list[dict[str, Any]] | None = None
        self._blank: Snapshot | None = None
        self._named: Any = None

    def reset(self, seed: int | None = None) -> Arrival:
        self.steps += 1
        self.watch.stepping = None
        arrival = self._arrival(self._stepper.reset(seed), 0.0, GOES_ON)
        if self.core._np_random is None:  # The env did not pass the seed on.
            self.core._np_random = np.random.default_rng(seed)
        return arrival

    def step(self, action: int) -> Arrival:
        self.steps += 1
        self.watch.stepping = threading.get_ident()
        observation, paid, terminated, cut, info = self.env.step(self.numbering.action(action))
        self.watch.stepping = None
        paid = paid if self._reward is None else self._reward(paid)
        _, reward, terminated, cut = self._stepper.took(observation, paid, terminated, cut, info)
        return self._arrival(observation, reward, TERMINATED if terminated else CUT * cut)

    def begin_copying(self) -> None:
        """Take the env as it stands for the one that each reset starts from."""
        self.snapshots.set_base()
        self._blank = self.snapshots.take()

    def be_original(self) -> None:
        """Give the env its own attributes again, in place of any copies."""
        for layer, own in zip(layers(self.env), self._originals or (), strict=False):
            vars(layer).clear()
            vars(layer).update(own)
        self._originals = None

    def place(self, parent: Place | None, move: int | None, luck: Any, at: Arrival) -> Place:
        """Where the env stands now, having just arrived."""
        saved = None
        if not self.replays:
            saved = copy.deepcopy(self._named) if self.restore else self.snapshots.take()
        return Place(parent, move, luck, parent.depth + 1 if parent else 0, at.label, saved)

    def branches(
        self, place: Place | None, move: int | None, lucks: Sequence[int] | None = None
    ) -> Iterator[tuple[float, Any, Arrival]]:
        """Each (chance, luck, arrival) of an action, or of a reset. The env waits at each.

        With `lucks` they are sampled, one for each.
        """
        if lucks is not None:
            for luck in lucks:
                yield 1 / len(lucks), luck, self.run(place, move, luck)
            return
        script: Sequence[int] | None = ()
        runs, total = 0, 0.0
        while script is not None:
            arrival = self.run(place, move, script)
            chance, taken, script = (
                self._script.chance,
                self._script.taken,
                self._script.following(),
            )
            yield chance, tuple(taken), arrival
            runs, total = runs + 1, total + chance
            if runs > MAX_BRANCHES or (
                runs == _RUNS_BEFORE_ESTIMATE and self.breadth(place, move) > 10 * MAX_BRANCHES
            ):
                cause = f"can go more than {MAX_BRANCHES:,} ways"
                raise refusals.unlisted(cause, self.where(place, move))
        if abs(total - 1) > 1e-9:
            raise refusals.unrepeatable(self.where(place, move), self.watch.drawn_from())

    def lucks(self, count: int) -> list[int]:
        return [self._luck.getrandbits(128) for _ in range(count)]

    def run(self, place: Place | None, move: int | None, luck: Any) -> Arrival:
        """Go to `place`, and make one move with this luck."""
        try:
            self.go_to(place, self._real if isinstance(luck, int) else self.stand_in)
            return self.move_on(place, move, luck)
        except Unlisted as error:
            raise refusals.unlisted(str(error), self.where(place, move)) from None
        except Exception as error:
            if not isinstance(error, refusals.Mismatch):
                error.add_note(f"This happened {self.where(place, move) or 'in reset()'}.")
            raise

    def go_to(self, place: Place | None, generator: Any) -> None:
        if self.replays or (self.restore and place is None):
            self.be_original()
            if place is not None:
                self._replay(place)
            return
        assert self._blank is not None
        if self._originals is None:
            self._originals = [dict(vars(layer)) for layer in layers(self.env)]
        if place is None or self.restore is None:
            self.snapshots.put(place.saved if place else self._blank, generator)
        else:
            # The wrappers' clocks go back too.
            for layer, own in zip(layers(self.env), self._originals, strict=True):
                vars(layer).update(own)
            self._with_env(self.restore, copy.deepcopy(place.saved))

    def move_on(self, place: Place | None, move: int | None, luck: Any) -> Arrival:
        """Make one move from where the env stands."""
        if isinstance(luck, int):
            self.core._np_random = self._real
            self.set_luck(luck)
        else:
            self.core._np_random = self.stand_in
            self._script.start(luck)
        if place is None:
            generator, arrival = self.core._np_random, self.reset(move)
            self.reseeds |= move is None and self.core._np_random is not generator
            return arrival
        assert move is not None
        return self.step(move)

    def set_luck(self, luck: int) -> None:
        """Move the env's own generator, and any other name that it has, to a new position."""
        bits = getattr(self.core.np_random, "bit_generator", None)
        if type(bits) is np.random.PCG64:
            position: Any = {"state": luck, "inc": 1}
            bits.state = {
                "bit_generator": "PCG64",
                "state": position,
                "has_uint32": 0,
                "uinteger": 0,
            }
        else:
            self.core._np_random = np.random.default_rng(luck)

    def differences(self, place: Place) -> dict[Slot, Any]:
        """The attributes, as they are now, in which the env differs from `place`. It goes there."""
        if not isinstance(place.saved, Snapshot):
            return {}
        snapshots = self.snapshots
        now, values = snapshots.marks(whole=True), [dict(vars(x)) for x in layers(self.env)]
        self.go_to(place, self.stand_in)
        then = snapshots.marks(whole=True)
        return {
            (layer, name): values[layer].get(name)
            for layer, name in sorted(now.keys() | then.keys(), reverse=True)
            if now.get((layer, name)) != then.get((layer, name))
        }

    def action_label(self, action: int) -> Any:
        return label_of(self.numbering.action(action))

    def where(self, place: Place | None, move: int | None) -> str:
        """A state and an action, for a message. It is empty for a reset."""
        if place is None or move is None:
            return ""
        return f"in state {refusals.short(place.label)}, with action {self.action_label(move)}"

    def _replay(self, place: Place) -> None:
        path = [place]
        while path[-1].parent is not None:
            path.append(path[-1].parent)
        for each in reversed(path):
            if self.move_on(each.parent, each.move, each.luck).label != each.label:
                where = self.where(each.parent, each.move)
                raise refusals.unrepeatable(where, self.watch.drawn_from())

    def breadth(self, place: Place | None, move: int | None) -> float:
        """Roughly how many ways a move can go."""
        self.run(place, move, ())
        self._script.guess, total = self._luck, 0
        try:
            for _ in range(_ESTIMATES):
                self.run(place, move, ())
                total += self._script.breadth()
        finally:
            self._script.guess = None
        return total / _ESTIMATES

    def _arrival(self, observation: Any, reward: float, end: int) -> Arrival:
        self._named = observation if self.state is None else self._with_env(self.state)
        key = label_of(observation) if self.state is None else _key(observation)
        if (sight := self._sight_of.get(key)) is None:
            sight = self._sight_of[key] = len(self.sights)
            self.sights.append(copy.deepcopy(observation))  # The env may write over it.
        mask, actions = self._stepper.mask, self._all_actions
        if mask is not None:
            actions = tuple(np.flatnonzero(self.numbering.joint(mask)).tolist())
        label = key if self.state is None else label_of(self._named)
        return Arrival(label, reward, end, sight, actions)

    def _with_env(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(self.env, *arguments)
        except AttributeError as error:
            error.add_note("The function is given the env with its wrappers: use env.unwrapped.")
            raise


def _key(observation: Any) -> Hashable:
    """Like its label, but quicker for arrays."""
    if type(observation) is dict:
        return tuple([(name, _key(observation[name])) for name in sorted(observation)])
    if type(observation) is np.ndarray and 16 < observation.nbytes <= 1024:
        return label_of(observation) if observation.dtype.hasobject else observation.tobytes()
    return label_of(observation)
