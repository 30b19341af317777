"""What MiniGrid's envs need: a state, and a reward that does not depend on the clock."""

import functools
import hashlib
import importlib.util
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from mdp._utils.arrays import Array
from mdp.envs.model_env import Env, layers
from mdp.models.model import MDP
from mdp.simulators.snapshots import Snapshots

PREFIX = "MiniGrid-"
SEEDS = 500
STATE_NOTE = "A state is the agent's place and direction, what it carries, and the whole grid."
REWARD_NOTE = "Success pays 1, in place of MiniGrid's reward, which falls with the clock."

_DIRECTIONS = ("east", "south", "west", "north")
_SCENERY = frozenset({"wall", "lava", "floor", "goal"})


def register(name: Any) -> None:
    """If `name` is one of MiniGrid's ids, and that is installed, make it known to Gymnasium."""
    if isinstance(name, str) and name.startswith(PREFIX) and importlib.util.find_spec("minigrid"):
        importlib.import_module("minigrid")


def is_minigrid(env: Env) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def success_reward() -> float:
    return 1.0


def state(env: Any) -> tuple[Any, ...]:
    """(x, y, direction, what is carried, the doors and things, a name for the rest)."""
    core, things = env.unwrapped, []
    scenery = [core.mission, core.width]
    for place, cell in enumerate(core.grid.grid):
        if cell is None:
            continue
        if cell.type in _SCENERY:
            scenery += place, cell.type, cell.color
        else:
            things.append(f"{_name(cell)} at {place % core.width},{place // core.width}")
    x, y = core.agent_pos
    facing, layout = _DIRECTIONS[core.agent_dir], _digest(tuple(scenery))
    return int(x), int(y), facing, _name(core.carrying), "; ".join(things), layout


def speed_up(env: Env, snapshots: Snapshots) -> None:
    """For MiniGrid's own classes, work out each view once. That is most of a step's cost."""
    core: Any = env.unwrapped
    if not type(core).__module__.startswith("minigrid.") or "gen_obs" in vars(core):
        return
    views: dict[Any, Any] = {}

    def gen_obs() -> dict[str, Any]:
        key = state(core), core.agent_view_size, core.see_through_walls
        if key not in views:
            views[key] = type(core).gen_obs(core)
        return views[key] | {"image": views[key]["image"].copy()}

    snapshots.short_cuts["gen_obs"] = gen_obs
    snapshots.named.append((len(layers(env)) - 1, "grid"))


def pictures(spec: EnvSpec, model: MDP, states: list[int]) -> dict[int, tuple[Array, list[str]]]:
    """The env's own picture of each state that it can be steered to, and its actions' names."""
    if model.observations is None or not spec.id.startswith(PREFIX):
        return {}
    found = {}
    with gym.make(spec, render_mode="rgb_array") as env:
        core: Any = env.unwrapped
        seed_of = {}
        for seed in reversed(range(SEEDS)):
            env.reset(seed=seed)
            seed_of[model.state_labels.find(state(env))] = seed
        routes = _routes(model, [start for start in seed_of if start is not None])
        for target in states:
            at, actions = target, []
            while routes.get(at):
                at, action = routes[at]
                actions.append(action)
            env.reset(seed=seed_of.get(at, 0))
            for action in reversed(actions):
                env.step(action)
            if state(env) == model.state_labels[target]:
                found[target] = np.asarray(env.render()), [each.name for each in core.actions]
    return found


def _routes(model: MDP, starts: list[int]) -> dict[int, Any]:
    """For each state, the state and action before it on a shortest way from a start."""
    outcomes, queue = model.outcomes, list(starts)
    routes: dict[int, Any] = dict.fromkeys(starts)
    for origin in queue:
        for action in range(model.n_actions):
            first, stop = outcomes.indptr[origin * model.n_actions + action :][:2]
            for successor in outcomes.successors[first:stop].tolist():
                if successor < model.n_states and successor not in routes:
                    routes[successor] = origin, action
                    queue.append(successor)
    return routes


def _name(thing: Any) -> str:
    if thing is None:
        return "nothing"
    name = f"{thing.color} {thing.type}"
    if thing.type == "door":
        return f"{'open' if thing.is_open else 'locked' if thing.is_locked else 'closed'} {name}"
    return name if thing.contains is None else f"{name} with {_name(thing.contains)}"


@functools.lru_cache(maxsize=1024)
def _digest(scenery: tuple[Any, ...]) -> str:
    return hashlib.blake2b(repr(scenery).encode(), digest_size=6).hexdigest()
