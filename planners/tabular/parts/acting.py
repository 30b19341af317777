"""Observe, choose, take: the calls with which one loop runs on both a model and an env.

On a model the loop is compiled, and these are copied into it. On an env the same lines run as
Python, and call the same compiled rules.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba.extending import overload
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import index32, inline_as, kernel, unsigned
from mdp.models.sampling import Sampler, draw_outcome, draw_start
from mdp.training.exploration import restart_length, update_novelty
from planners.tabular.parts.envs import NumberedEnv
from planners.tabular.parts.table import QTable, explore, most_novel, most_promising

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
        source: A model's Sampler or another named tuple, which kernels step; or a NumberedEnv.
        steps, episodes: The block ends when it has taken, or finished, this many.
        visits: How often each action has been taken in each state.
        trail: Room for the state, action and reward of each step, or no rows.
        log: Room for a row of `EpisodeLog` at each step.
        tally: How many steps it has TAKEN, and how many episodes it has LOGGED.
        step_sizes, explorations: The schedules just before the block, and at each step in it; or
            at each episode, if they go `by_episode`.
        softmax, ucb: Whether `explorations` are temperatures, or weights of UCB, and not epsilon.
        bonuses: Likewise the chance of following `novelty`; empty if that is 0 throughout.
        horizon, episode: The unit of the restarts, or 0; and the number of the first episode.
    """

    source: Any
    steps: int
    episodes: int
    time_limit: int
    place: Array
    earned: Array
    visits: Array
    trail: Array
    log: Array
    tally: Array
    step_sizes: Array = np.empty(0)
    explorations: Array = np.empty(0)
    by_episode: bool = False
    softmax: bool = False
    ucb: bool = False
    bonuses: Array = np.empty(0)
    novelty: Array = np.empty((0, 0))
    horizon: int = 0
    episode: int = 1


def loop(function: F) -> F:
    """A function of an Actor and more, which is compiled unless the actor is on an env."""
    compiled = kernel(function)

    def run(actor: Actor, *arguments: Any) -> None:
        (compiled if isinstance(actor.source, tuple) else function)(actor, *arguments)

    return cast(F, run)


def _in_loop(function: F) -> F:
    """Compiled where the loop is, and plain Python where it is not."""
    inline_as(function, function)
    return function


@_in_loop
def running(actor: Actor) -> bool:
    """Whether any of the block's budget is left."""
    return actor.tally[TAKEN] < actor.steps and actor.tally[LOGGED] < actor.episodes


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
        amount = exploration(actor)
        bonus = _bonus(actor)
        if bonus > 0 and (bonus == 1 or rng.random() < bonus):
            actor.place[ACTION] = most_novel(table, actor.novelty, state, rng)
        elif actor.ucb:
            actor.place[ACTION] = most_promising(table, actor.visits, state, amount, rng)
        else:
            actor.place[ACTION] = explore(table, state, amount, actor.softmax, rng)
    return index32(actor.place[ACTION])


@_in_loop
def exploration(actor: Actor) -> float:
    """Epsilon, or the temperature, as it was when the current state was reached."""
    return actor.explorations[_tick(actor)]


@_in_loop
def step_size(actor: Actor) -> float:
    """The step size for the step that was just taken."""
    return actor.step_sizes[_tick(actor)]


@_in_loop
def _bonus(actor: Actor) -> float:
    return actor.bonuses[_tick(actor)] if len(actor.bonuses) else 0.0


@_in_loop
def _tick(actor: Actor) -> int:
    if actor.by_episode:
        return unsigned(actor.tally[LOGGED] + (1 if actor.place[STATE] >= 0 else 0))
    return unsigned(actor.tally[TAKEN] + (1 if actor.place[LENGTH] == 0 else 0))


@_in_loop
def take(actor: Actor, action: int, rng: Generator) -> tuple[float, int, bool]:
    """Step: the reward, the next state, and whether the episode ended or was cut there."""
    place, tally, earned = actor.place, actor.tally, actor.earned
    state = index32(place[STATE])
    reward, successor, cut = _step(actor.source, state, action, rng)
    actor.visits[state, action] += 1
    if len(actor.trail):
        row = actor.trail[tally[TAKEN]]
        row[0], row[1], row[2] = state, action, reward
    length, ended = place[LENGTH] + 1, successor == actor.source.n_states
    if _bonus(actor) > 0:
        update_novelty(actor.novelty, actor.visits, state, action, successor, ended)
    last = ended or cut or length >= actor.time_limit
    if 0 < actor.horizon <= length:
        last |= length >= restart_length(actor.horizon, actor.episode + tally[LOGGED])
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


def compile_source(kind: type, reset: Callable[..., int], step: Callable[..., Any]) -> None:
    """Say how a compiled loop resets and steps a source that is this kind of named tuple."""

    def register(name: Callable[..., Any], body: Callable[..., Any]) -> None:
        pick = wraps(body)(lambda source, *_: body if source.instance_class is kind else None)
        options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
        overload(name, jit_options=options)(pick)

    register(_reset, reset)
    register(_step, step)


inline_as(redraw, _draw_each)
compile_source(Sampler, _draw_start, _draw_step)
