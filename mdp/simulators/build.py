"""`from_simulator`: explore an env, check what was found, and assemble the model."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gymnasium.envs.registration import EnvSpec

from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp._utils.spaces import choice_counts
from mdp.envs.model_env import Env, time_limit
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import ModelError
from mdp.models.arguments import read_discount
from mdp.models.model import MDP
from mdp.simulators import minigrid, refusals
from mdp.simulators.checking import checked_search
from mdp.simulators.findings import model_of_search
from mdp.simulators.simulator import Simulator

_MOST_ACTIONS = 100_000


@explains_keywords
def from_simulator(
    env: ProblemLike,
    *,
    discount: float,
    state: Callable[[Any], Any] | None = None,
    restore: Callable[[Any, Any], Any] | None = None,
    reward: Callable[[Any], Any] | None = None,
    seeds: Iterable[int] | None = None,
    samples: int | None = None,
    max_states: int = 1_000_000,
) -> MDP:
    """Build the model of a Gymnasium env, wrappers included, by exploring it.

    Every way that the env's draws from `np_random` can go is tried, so the model is exact. It
    keeps the env's masks and time limit, and what the env shows is `model.observations`. An env
    that the model would not match raises ModelError, which names the cause. An env object is
    played, so reset it afterwards.

    Args:
        state: `state(env)` names the current state. By default the observation does, and MiniGrid
            has a state of its own.
        restore: `restore(env, state)` puts the env in a state, in place of copying or replaying.
        reward: `reward(reward)` replaces what the env pays.
        seeds: The resets to start from, equally likely, where they cannot all be listed.
        samples: Try each action this many times in each state, and return an `EstimatedMDP`. It
            is for draws that cannot be listed, such as `normal`.
        max_states: Exploring stops with an error past this many states.
    """
    discount = read_discount(discount)
    for name, function in ("state", state), ("restore", restore), ("reward", reward):
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}")
    samples = None if samples is None else check_count("samples", samples)
    max_states, seeds = check_count("max_states", max_states), _read_seeds(seeds)
    minigrid.register(env)
    by_name = isinstance(env, str | EnvSpec)
    with Problem.of(env).playing() as (env,):
        _check_actions(env)
        notes, limit = [], time_limit(env)
        changes: dict[str, Any] = {"render_mode": None}
        if minigrid.is_minigrid(env):
            if reward is None and (state is None or by_name):
                changes["_reward"] = minigrid.success_reward
                notes.append(minigrid.REWARD_NOTE)
            if state is None:
                state = minigrid.state
                notes.append(minigrid.STATE_NOTE)
        simulator = Simulator(env, state, restore, reward)
        if state is minigrid.state:
            minigrid.speed_up(env, simulator.snapshots)
        with _changed(simulator, changes), simulator.watch.on_entropy():
            search, kept = checked_search(simulator, limit, seeds, samples, max_states)
        if kept:
            notes.append(
                f"The env carries {refusals.listed(kept)} from one episode to the next, and no "
                "effect of that was seen."
            )
        return model_of_search(search, discount, notes)


@contextmanager
def _changed(simulator: Simulator, changes: dict[str, Any]) -> Iterator[None]:
    """Give the env these attributes for a while, and afterwards its own and its generator."""
    own = vars(simulator.core)
    names = [*changes, "_np_random", "_np_random_seed"]
    before = {name: own[name] for name in names if name in own}
    own.update(changes)
    try:
        yield
    finally:
        simulator.be_original()
        for name in names:
            with suppress(KeyError):
                del own[name]
        own.update(before)


def _check_actions(env: Env) -> None:
    counts = choice_counts(env.action_space)
    if not counts or math.prod(counts) > _MOST_ACTIONS:
        raise ModelError(
            f"a model needs Discrete, MultiDiscrete or MultiBinary actions, at most "
            f"{_MOST_ACTIONS:,}, and this env has {env.action_space}. Wrap it in "
            "gymnasium.wrappers.TransformAction, or for a continuous problem use discretize"
        )


def _read_seeds(seeds: Any) -> list[int] | None:
    if seeds is None:
        return None
    listed = list(seeds) if isinstance(seeds, Iterable) else []
    if not listed:
        raise ValueError(f"seeds must list some seeds, as [0] and range(100) do, not {seeds!r}")
    return [check_count("a seed", seed, least=0) for seed in listed]
