"""Observe, choose, take: the calls with which one loop runs on both a model and an env.

On a model the loop is compiled, and these are copied into it. On an env the same lines run as
Python, and call the same compiled rules.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.random import Generator

from mdp.kernels import index32, inline_as, kernel
from mdp.outcomes import Array
from mdp.sampling import Sampler, draw_outcome, draw_start
from planners.td.parts.envs import NumberedEnv
from planners.td.parts.table import QTable, explore

F = TypeVar("F", bound=Callable[..., Any])

STATE, ACTION, LENGTH = range(3)
TAKEN, LOGGED = range(2)


class Position(NamedTuple):
    """Where an episode stands, and what it has earned.

    Attributes:
        place: Its STATE (-1 once it is over), the ACTION chosen there (or -1), and its LENGTH.
    """

    place: Array
    earned: Array

    @classmethod
    def between_episodes(cls) -> "Position":
        """About to start an episode."""
        return cls(np.array([-1, -1, 0]), np.zeros(1))


class Actor(NamedTuple):
    """A learner's body for one block of steps.

    Attributes:
        source: The model's Sampler, or the NumberedEnv.
        log: Room for a row of `EpisodeLog` at each step.
        tally: How many steps it has TAKEN, and how many episodes it has LOGGED.
        explorations: Epsilon, or the temperature, at the step before the block and at each in it.
    """

    source: Any
    steps: int
    time_limit: int
    place: Array
    earned: Array
    log: Array
    tally: Array
    step_sizes: Array = np.empty(0)
    explorations: Array = np.empty(0)
    softmax: bool = False


def loop(function: F) -> F:
    """A function of an Actor and more, which is compiled if the actor is on a model."""
    compiled = kernel(function)

    def run(actor: Actor, *arguments: Any) -> None:
        (compiled if isinstance(actor.source, Sampler) else function)(actor, *arguments)

    return cast(F, run)


def _in_loop(function: F) -> F:
    """Compiled where the loop is, and plain Python where it is not."""
    inline_as(function, function)
    return function


@_in_loop
def observe(actor: Actor, rng: Generator) -> int:
    """The current state. If the last episode is over, a new one starts."""
    place = actor.place
    if place[STATE] < 0:
        place[STATE] = _reset(actor.source, rng)
        place[ACTION], place[LENGTH], actor.earned[0] = -1, 0, 0.0
    return index32(place[STATE])


@_in_loop
def choose(actor: Actor, table: QTable, state: int, rng: Generator) -> int:
    """The exploring action in the state just reached. It is drawn once, and stands until taken."""
    if actor.place[ACTION] < 0:
        actor.place[ACTION] = explore(table, state, exploration(actor), actor.softmax, rng)
    return index32(actor.place[ACTION])


@_in_loop
def exploration(actor: Actor) -> float:
    """Epsilon, or the temperature, as it was when the current state was reached."""
    return actor.explorations[actor.tally[TAKEN] + (1 if actor.place[LENGTH] == 0 else 0)]


@_in_loop
def take(actor: Actor, action: int, rng: Generator) -> tuple[float, int, bool]:
    """Step: the reward, the next state, and whether the episode ended or was cut there."""
    place, tally, earned = actor.place, actor.tally, actor.earned
    reward, successor, cut = _step(actor.source, index32(place[STATE]), action, rng)
    length, ended = place[LENGTH] + 1, successor == actor.source.n_states
    last = ended or cut or length >= actor.time_limit
    place[STATE], place[ACTION], place[LENGTH] = -1 if last else successor, -1, length
    earned[0] += reward
    tally[TAKEN] += 1
    if last:
        row = actor.log[tally[LOGGED]]
        row[0], row[1], row[2], row[3] = tally[TAKEN], length, earned[0], not ended
        tally[LOGGED] += 1
    return reward, index32(successor), last


def redraw(uniforms: Array, rng: Generator) -> None:
    """Fill an array with new uniform draws."""
    rng.random(out=uniforms)


def _reset(source: Sampler | NumberedEnv, rng: Generator) -> int:
    return _draw_start(source, rng) if isinstance(source, Sampler) else source.reset(rng)


def _step(source: Sampler | NumberedEnv, state: int, action: int, rng: Generator) -> Any:
    if isinstance(source, Sampler):
        return _draw_step(source, state, action, rng)
    return source.step(source.actions.action(int(action)))


def _draw_start(source: Sampler, rng: Generator) -> int:
    return draw_start(source, rng.random())


def _draw_step(source: Sampler, state: int, action: int, rng: Generator) -> tuple[float, int, bool]:
    outcome = draw_outcome(source, state * source.n_actions + action, rng.random())
    return source.rewards[outcome], source.successors[outcome], False


def _draw_each(uniforms: Array, rng: Generator) -> None:
    for each in range(len(uniforms)):
        uniforms[each] = rng.random()


inline_as(redraw, _draw_each)
inline_as(_reset, _draw_start)
inline_as(_step, _draw_step)
