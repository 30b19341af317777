"""MiniGrid's envs as MDPs: their full state, and a reward that does not depend on the time step."""

import functools
import hashlib
import importlib.util
import sys
from typing import Any

import numpy as np

from mdp.envs.model_env import Env, layers
from mdp.evaluation.results import Evaluation
from mdp.models.model import MDP
from mdp.simulators.snapshots import Snapshotter

PREFIX = "MiniGrid-"
SEEDS = 500
# These notes are part of a model's digest, which results folders store.
STATE_NOTE = "A state is the agent's place and direction, what it carries, and the whole grid."
REWARD_NOTE = "Success gives a reward of 1, in place of MiniGrid's, which falls with each step."

_TIME_PENALTY = 0.9  # Success at step t gives 1 - this * t / max_steps.
_DIRECTIONS = ("east", "south", "west", "north")
_STATIC_TYPES = frozenset({"wall", "lava", "floor", "goal"})


def register(name: Any) -> None:
    """If `name` is one of MiniGrid's ids, and that is installed, make it known to Gymnasium."""
    if isinstance(name, str) and name.startswith(PREFIX) and importlib.util.find_spec("minigrid"):
        importlib.import_module("minigrid")


def is_minigrid(env: Env) -> bool:
    """Whether `env` is a MiniGridEnv. MiniGrid is optional, so this does not import it."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def success_reward() -> float:
    """Replaces `MiniGridEnv._reward`, which falls with the number of steps taken."""
    return 1.0


def original_return(score: Evaluation, model: MDP) -> float:
    """An undiscounted score up to the time limit, with MiniGrid's own reward for success."""
    assert model.time_limit is not None
    if score._computed:
        by_pair = model.outcomes.expectation(model.outcomes.each_reward() > 0)
        success_step = sum(
            step * distribution @ (table * by_pair).sum(axis=1)
            for step, (table, _, distribution) in enumerate(score._details.steps(), 1)
        )
    else:
        success_step = np.mean(score.lengths * (score.returns > 0))
    return float(score.mean - _TIME_PENALTY * success_step / model.time_limit)


def state(env: Any) -> tuple[Any, ...]:
    """(x, y, direction, the carried object, the doors and objects, a digest of the layout)."""
    core, objects = env.unwrapped, []
    layout = [core.mission, core.width]
    for index, cell in enumerate(core.grid.grid):
        if cell is None:
            continue
        if cell.type in _STATIC_TYPES:
            layout += index, cell.type, cell.color
        else:
            objects.append(f"{_describe(cell)} at {index % core.width},{index // core.width}")
    x, y = core.agent_pos
    direction, carried = _DIRECTIONS[core.agent_dir], _describe(core.carrying)
    return int(x), int(y), direction, carried, "; ".join(objects), _digest(tuple(layout))


def cache_observations(env: Env, snapshots: Snapshotter) -> None:
    """In MiniGrid's own classes, compute each state's observation once: it is most of a step."""
    core: Any = env.unwrapped
    if not type(core).__module__.startswith("minigrid.") or "gen_obs" in vars(core):
        return
    cache: dict[Any, Any] = {}

    def gen_obs() -> dict[str, Any]:
        key = state(core), core.agent_view_size, core.see_through_walls
        if key not in cache:
            cache[key] = type(core).gen_obs(core)
        return cache[key] | {"image": cache[key]["image"].copy()}

    snapshots.overrides["gen_obs"] = gen_obs
    snapshots.in_state.append((len(layers(env)) - 1, "grid"))


def _describe(item: Any) -> str:
    if item is None:
        return "nothing"
    name = f"{item.color} {item.type}"
    if item.type == "door":
        return f"{'open' if item.is_open else 'locked' if item.is_locked else 'closed'} {name}"
    return name if item.contains is None else f"{name} with {_describe(item.contains)}"


@functools.lru_cache(maxsize=1024)
def _digest(layout: tuple[Any, ...]) -> str:
    return hashlib.blake2b(repr(layout).encode(), digest_size=6).hexdigest()
