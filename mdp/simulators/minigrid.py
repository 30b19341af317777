"""What MiniGrid's envs need: a state, and a reward that does not depend on the clock."""

import functools
import hashlib
import importlib.util
import sys
from typing import Any

from mdp.env import Env

STATE_NOTE = "A state is the agent's place and direction, what it carries, and the whole grid."
REWARD_NOTE = "Success pays 1, in place of MiniGrid's reward, which falls with the clock."

_DIRECTIONS = ("east", "south", "west", "north")
_SCENERY = frozenset({"wall", "lava", "floor", "goal"})


def register() -> None:
    """Make MiniGrid's ids known to Gymnasium, if it is installed."""
    if importlib.util.find_spec("minigrid"):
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
