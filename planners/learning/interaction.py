"""The calls of the agent-environment loop: `observe`, `choose` and `take`.

An algorithm writes its loop once, with these calls. On a model Numba compiles the loop and inlines
them. On an env the same lines run as Python, and call the same compiled update rules.

Compiled code cannot reach an agent's attributes. So the loop is given an `Actor`, a tuple of
arrays that serves for one block of steps, and `planners.learning.runner` makes one for each block.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import by_class, index32, inline_as, kernel, unsigned
from mdp.envs.indexed_env import IndexedEnv
from mdp.models.sampling import draw_outcome, draw_start, finish_step
from mdp.training.exploration import restart_length, update_novelty
from planners.learning.behavior import Behavior, EpsilonGreedy, most_novel_action, sample_action
from planners.learning.q_table import QTable

F = TypeVar("F", bound=Callable[..., Any])

STEP_SIZE, EXPLORATION, BONUS = range(3)


@dataclass
class Status:
    """The numbers that a loop reads and changes. Compiled code gets them as a NumPy record.

    Attributes:
        state, action: The current state, or -1 between episodes; the action chosen there, or -1.
        length, total_reward: Of the current episode so far.
        steps, episodes: How many the block has taken, and finished. It ends at either maximum.
        first_episode: The number of the block's first episode in the whole run, from 1.
        restart_horizon: The shortest episode under restarts, or 0 for no restarts.
        step_size, exploration, bonus: The schedules' current values. `exploration` is the behaviour
            policy's parameter, and `bonus` the probability of acting on novelty instead.
        by_episode, explores_by_episode: Whether the schedules, and whether that of `exploration`,
            advance once an episode and not once a step.
    """

    state: int = -1
    action: int = -1
    length: int = 0
    total_reward: float = 0.0
    steps: int = 0
    episodes: int = 0
    max_steps: int = 0
    max_episodes: int = 0
    first_episode: int = 1
    time_limit: int = 0
    restart_horizon: int = 0
    step_size: float = 0.0
    exploration: float = 0.0
    bonus: float = 0.0
    by_episode: bool = False
    explores_by_episode: bool = False


_STATUS_RECORD = np.dtype([(field.name, field.type) for field in fields(Status)], align=True)


class Actor(NamedTuple):
    """All that a loop needs to act for one block of steps, and where it records what happened.

    Attributes:
        source: What is stepped: an IndexedEnv, or a named tuple that compiled code can step, such
            as a model's Sampler.
        schedules: Rows for the STEP_SIZE, EXPLORATION and BONUS. Each has the value just before the
            block, and then one for each of its steps or episodes.
        visits: How often each action has been taken in each state.
        trail: A row to fill with (state, action, reward) for each step, or no rows.
        log: A row of `EpisodeLog` to fill for each episode.
    """

    source: Any
    now: Status
    schedules: Array
    visits: Array
    trail: Array
    log: Array
    behavior: Behavior = EpsilonGreedy()
    novelty: Array = np.empty((0, 0))


def loop(function: F) -> F:
    """Decorate a loop that takes an Actor first. It runs compiled, unless the source is an env."""
    compiled = kernel(function)

    def run(actor: Actor, *arguments: Any) -> None:
        _read_schedules(actor.now, actor.schedules, 0)
        if isinstance(actor.source, IndexedEnv):
            function(actor, *arguments)
            return
        numbers = vars(actor.now)
        record = np.array([tuple(numbers.values())], _STATUS_RECORD).view(np.recarray)[0]
        try:
            compiled(actor._replace(now=record), *arguments)
        finally:
            numbers.update(zip(numbers, record.item(), strict=True))

    return cast(F, run)


def _inlined(function: F) -> F:
    """Inline `function` in a compiled loop, and leave it as Python for any other caller."""
    inline_as(function, function)
    return function


@_inlined
def running(now: Status) -> bool:
    """Whether the block has steps and episodes left."""
    return now.steps < now.max_steps and now.episodes < now.max_episodes


@_inlined
def observe(actor: Actor, rng: Generator) -> int:
    """The current state. If the last episode is over, a new one starts."""
    now = actor.now
    if now.state < 0:
        now.state = reset_source(actor.source, rng)
        now.action, now.length, now.total_reward = -1, 0, 0.0
        _read_schedules(now, actor.schedules, now.steps + 1)
    return index32(now.state)


@_inlined
def choose(actor: Actor, table: QTable, state: int, rng: Generator) -> int:
    """The behaviour policy's action in the state just reached.

    It is sampled once, and further calls return the same action until it is taken.
    """
    now, behavior, available = actor.now, actor.behavior, table.available
    if now.action < 0:
        if now.bonus > 0 and (now.bonus == 1 or rng.random() < now.bonus):
            now.action = most_novel_action(actor.novelty, available, state, rng)
        else:
            now.action = sample_action(behavior, table.q, available, state, now.exploration, rng)
    return index32(now.action)


@_inlined
def take(actor: Actor, action: int, rng: Generator) -> tuple[float, int, bool]:
    """Take a step. Returns (reward, next state, done), where done is terminated or truncated."""
    source, now, schedules, visits, trail, log, _, novelty = actor
    state = index32(now.state)
    reward, next_state, truncated = step_source(source, state, action, rng)
    terminated = next_state == source.n_states
    visits[state, action] += 1
    if now.bonus > 0:
        update_novelty(novelty, visits, state, action, next_state, terminated)
    if trail.size:
        trail[now.steps, 0], trail[now.steps, 1], trail[now.steps, 2] = state, action, reward
    now.steps += 1
    now.length += 1
    now.total_reward += reward
    _read_schedules(now, schedules, now.steps)
    done = terminated | truncated | (now.length >= now.time_limit)
    if 0 < now.restart_horizon <= now.length:
        done |= now.length >= restart_length(now.restart_horizon, now.first_episode + now.episodes)
    now.state, now.action = next_state, -1
    if done:
        row = log[now.episodes]
        row[0], row[1], row[2], row[3] = now.steps, now.length, now.total_reward, not terminated
        now.state, now.episodes = -1, now.episodes + 1
    return reward, index32(next_state), done


@_inlined
def _read_schedules(now: Status, schedules: Array, step: int) -> None:
    """Set the schedules' values to those of this step of the block, from 1, or of its episode."""
    episode = now.episodes + 1
    time = unsigned(episode if now.by_episode else step)
    now.step_size, now.bonus = schedules[STEP_SIZE, time], schedules[BONUS, time]
    now.exploration = schedules[EXPLORATION, unsigned(episode if now.explores_by_episode else step)]


def fill_uniform(out: Array, rng: Generator) -> None:
    """Fill an array with uniform samples from [0, 1)."""
    rng.random(out=out)


def _fill_uniform_compiled(out: Array, rng: Generator) -> None:
    for i in range(len(out)):
        out[i] = rng.random()


inline_as(fill_uniform, _fill_uniform_compiled)


@by_class
def reset_source(source: Any, rng: Generator) -> int:
    """Start an episode, and return its state. Each other class of source registers its own."""
    return draw_start(source, rng.random())


@by_class
def step_source(source: Any, state: int, action: int, rng: Generator) -> tuple[float, int, bool]:
    """Returns (reward, next state, truncated). Each other class of source registers its own."""
    outcome = draw_outcome(source, state * source.n_actions + action, rng.random())
    reward, successor = finish_step(source, outcome, rng)
    return reward, successor, False


reset_source.register(IndexedEnv, IndexedEnv.reset)
step_source.register(
    IndexedEnv, lambda env, state, action, rng: env.step(env.actions.action(int(action)))
)
