"""The calls of the agent-environment loop: `observe`, `choose` and `take`.

An algorithm writes its loop once, with these calls. On a model Numba compiles the loop and inlines
them. On an env the same lines run as Python, and call the same compiled update rules.

Compiled code cannot reach an agent's attributes. So the loop is given an `Actor`, a tuple of
arrays that serves for one block of steps, and `planners.learning.runner` makes one for each block.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba.extending import overload
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import index32, inline_as, kernel, unsigned
from mdp.envs.indexed_env import IndexedEnv
from mdp.models.sampling import Sampler, draw_outcome, draw_start, finish_step
from mdp.training.exploration import restart_length, update_novelty
from planners.learning.q_table import QTable, most_novel_action, sample_action, ucb_action

F = TypeVar("F", bound=Callable[..., Any])

STATE, ACTION, LENGTH = range(3)
STEPS, EPISODES = range(2)


class EpisodePosition(NamedTuple):
    """How far the current episode has come.

    Attributes:
        current: Its STATE (-1 between episodes), the ACTION chosen there (-1 if none yet), and its
            LENGTH so far.
        total_reward: One number, the sum of its rewards so far.
    """

    current: Array
    total_reward: Array

    @classmethod
    def between_episodes(cls) -> "EpisodePosition":
        """The position before an episode starts."""
        return cls(np.array([-1, -1, 0]), np.zeros(1))


class Actor(NamedTuple):
    """All that a loop needs to act for one block of steps, and where it records what happened.

    Attributes:
        source: What is stepped: an IndexedEnv, or a named tuple that compiled code can step, such
            as a model's Sampler.
        max_steps, max_episodes: The block ends when it has taken, or finished, this many.
        current, total_reward: The arrays of an `EpisodePosition`.
        visits: How often each action has been taken in each state.
        trail: A row to fill with (state, action, reward) for each step, or no rows.
        log: A row of `EpisodeLog` to fill for each episode.
        elapsed: The STEPS taken and the EPISODES finished in this block.
        step_sizes, explorations: The schedules' values just before the block, and then for each
            step of it; or for each episode, if `by_episode`.
        explores_by_episode: Whether `explorations` are for each episode, even if the rest are not.
        softmax, ucb: Whether `explorations` are temperatures, or UCB weights, and not epsilon.
        bonuses: Likewise the probability of acting on `novelty`; empty if that is 0 throughout.
        restart_horizon: The shortest episode under restarts, or 0 for no restarts.
        first_episode: The number of the block's first episode in the whole run, from 1.
    """

    source: Any
    max_steps: int
    max_episodes: int
    time_limit: int
    current: Array
    total_reward: Array
    visits: Array
    trail: Array
    log: Array
    elapsed: Array
    step_sizes: Array = np.empty(0)
    explorations: Array = np.empty(0)
    by_episode: bool = False
    explores_by_episode: bool = False
    softmax: bool = False
    ucb: bool = False
    bonuses: Array = np.empty(0)
    novelty: Array = np.empty((0, 0))
    restart_horizon: int = 0
    first_episode: int = 1


def loop(function: F) -> F:
    """Decorate a loop that takes an Actor first. It runs compiled, unless the source is an env."""
    compiled = kernel(function)

    def run(actor: Actor, *arguments: Any) -> None:
        (compiled if isinstance(actor.source, tuple) else function)(actor, *arguments)

    return cast(F, run)


def _inlined(function: F) -> F:
    """Inline `function` in a compiled loop, and leave it as Python for any other caller."""
    inline_as(function, function)
    return function


@_inlined
def running(actor: Actor) -> bool:
    """Whether the block has steps and episodes left."""
    return actor.elapsed[STEPS] < actor.max_steps and actor.elapsed[EPISODES] < actor.max_episodes


@_inlined
def observe(actor: Actor, rng: Generator) -> int:
    """The current state. If the last episode is over, a new one starts."""
    current = actor.current
    if current[STATE] < 0:
        current[STATE] = _reset(actor.source, rng)
        current[ACTION], current[LENGTH], actor.total_reward[0] = -1, 0, 0.0
    return index32(current[STATE])


@_inlined
def choose(actor: Actor, table: QTable, state: int, rng: Generator) -> int:
    """The behaviour policy's action in the state just reached.

    It is sampled once, and further calls return the same action until it is taken.
    """
    if actor.current[ACTION] < 0:
        amount = exploration(actor)
        bonus = _bonus_probability(actor)
        if bonus > 0 and (bonus == 1 or rng.random() < bonus):
            actor.current[ACTION] = most_novel_action(table, actor.novelty, state, rng)
        elif actor.ucb:
            actor.current[ACTION] = ucb_action(table, actor.visits, state, amount, rng)
        else:
            actor.current[ACTION] = sample_action(table, state, amount, actor.softmax, rng)
    return index32(actor.current[ACTION])


@_inlined
def take(actor: Actor, action: int, rng: Generator) -> tuple[float, int, bool]:
    """Take a step. Returns (reward, next state, done), where done is terminated or truncated."""
    current, elapsed, total_reward = actor.current, actor.elapsed, actor.total_reward
    state = index32(current[STATE])
    reward, next_state, truncated = _step(actor.source, state, action, rng)
    actor.visits[state, action] += 1
    if len(actor.trail):
        row = actor.trail[elapsed[STEPS]]
        row[0], row[1], row[2] = state, action, reward
    length, terminated = current[LENGTH] + 1, next_state == actor.source.n_states
    if _bonus_probability(actor) > 0:
        update_novelty(actor.novelty, actor.visits, state, action, next_state, terminated)
    done = terminated or truncated or length >= actor.time_limit
    if 0 < actor.restart_horizon <= length:
        episode = actor.first_episode + elapsed[EPISODES]
        done |= length >= restart_length(actor.restart_horizon, episode)
    current[STATE], current[ACTION], current[LENGTH] = -1 if done else next_state, -1, length
    total_reward[0] += reward
    elapsed[STEPS] += 1
    if done:
        row = actor.log[elapsed[EPISODES]]
        row[0], row[1], row[2], row[3] = elapsed[STEPS], length, total_reward[0], not terminated
        elapsed[EPISODES] += 1
    return reward, index32(next_state), done


@_inlined
def exploration(actor: Actor) -> float:
    """Epsilon, the temperature or the UCB weight, at the time the current state was reached."""
    return actor.explorations[_schedule_index(actor, actor.explores_by_episode)]


@_inlined
def step_size(actor: Actor) -> float:
    """The step size for the step that was just taken."""
    return actor.step_sizes[_schedule_index(actor, actor.by_episode)]


@_inlined
def _bonus_probability(actor: Actor) -> float:
    return actor.bonuses[_schedule_index(actor, actor.by_episode)] if len(actor.bonuses) else 0.0


@_inlined
def _schedule_index(actor: Actor, by_episode: bool) -> int:
    if by_episode:
        return unsigned(actor.elapsed[EPISODES] + (1 if actor.current[STATE] >= 0 else 0))
    return unsigned(actor.elapsed[STEPS] + (1 if actor.current[LENGTH] == 0 else 0))


def fill_uniform(out: Array, rng: Generator) -> None:
    """Fill an array with uniform samples from [0, 1)."""
    rng.random(out=out)


def _fill_uniform_compiled(out: Array, rng: Generator) -> None:
    for i in range(len(out)):
        out[i] = rng.random()


inline_as(fill_uniform, _fill_uniform_compiled)


# These two run only in Python. A compiled loop calls what `register_source` was given instead.
def _reset(source: Sampler | IndexedEnv, rng: Generator) -> int:
    return _reset_model(source, rng) if isinstance(source, Sampler) else source.reset(rng)


def _step(source: Sampler | IndexedEnv, state: int, action: int, rng: Generator) -> Any:
    if isinstance(source, Sampler):
        return _step_model(source, state, action, rng)
    return source.step(source.actions.action(int(action)))


def _reset_model(source: Sampler, rng: Generator) -> int:
    return draw_start(source, rng.random())


def _step_model(
    source: Sampler, state: int, action: int, rng: Generator
) -> tuple[float, int, bool]:
    outcome = draw_outcome(source, state * source.n_actions + action, rng.random())
    reward, successor = finish_step(source, outcome, rng)
    return reward, successor, False


def register_source(kind: type, reset: Callable[..., int], step: Callable[..., Any]) -> None:
    """Tell compiled loops how to reset and step a source that is this class of named tuple."""

    def register(name: Callable[..., Any], body: Callable[..., Any]) -> None:
        select = wraps(body)(lambda source, *_: body if source.instance_class is kind else None)
        options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
        overload(name, jit_options=options)(select)

    register(_reset, reset)
    register(_step, step)


register_source(Sampler, _reset_model, _step_model)
