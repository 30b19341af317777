"""A PettingZoo parallel env, in the form in which a `Problem` hands out envs."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym


def as_gymnasium(env: Any) -> Any:
    """A Team, if `env` is PettingZoo's. Anything else is returned as it is."""
    # Whoever has such an env has imported PettingZoo, so we never need to.
    kinds = sys.modules.get("pettingzoo.utils.env")
    if kinds and isinstance(env, kinds.AECEnv):
        raise TypeError(
            "in this PettingZoo env the agents take turns. Pass its parallel form, as in "
            "parallel_env(), or for two players build a Game"
        )
    return Team(env) if kinds and isinstance(env, kinds.ParallelEnv) else env


class Team(gym.Env[Any, Any]):
    """Agents that share one policy. Its spaces are one agent's, and its steps PettingZoo's.

    Attributes:
        parallel: The user's env.
        names: Of every agent that may appear.
    """

    def __init__(self, parallel: Any) -> None:
        self.parallel, self.names = parallel, list(getattr(parallel, "possible_agents", ()))
        if not self.names:
            raise ValueError("a parallel env must list its agents, in possible_agents")
        self.observation_space = self._shared("observation", parallel.observation_space)
        self.action_space = self._shared("action", parallel.action_space)
        self.metadata = getattr(parallel, "metadata", {})
        self.render_mode = getattr(parallel, "render_mode", None)

    def _shared(self, kind: str, space_of: Any) -> Any:
        first = self.names[0]
        for name in self.names:
            if space_of(name) != space_of(first):
                raise ValueError(
                    f"agents that share a policy need the same {kind} space, but {first!r} has "
                    f"{space_of(first)} and {name!r} has {space_of(name)}. Wrap the env so that "
                    "they match, as SuperSuit's padding does"
                )
        return space_of(first)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.parallel.reset(seed=seed)

    def step(self, action: Any) -> Any:
        return self.parallel.step(action)

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()

    @property
    def unwrapped(self) -> Any:
        """The env at the core, by which two Teams of one env are known to be the same."""
        return self.parallel.unwrapped

    def layers(self) -> list[Any]:
        """The user's env and everything that it wraps, outermost first."""
        found = [self.parallel]
        while found[-1] is not self.unwrapped:
            held = vars(found[-1])
            inner = held.get("env", held.get("aec_env"))
            found.append(inner if hasattr(inner, "unwrapped") else self.unwrapped)
        return found


def mask_of(observation: Any, info: Any) -> Any:
    """One agent's action mask, which PettingZoo allows in either place; or None."""
    for holder in (info, observation):
        if isinstance(holder, Mapping) and holder.get("action_mask") is not None:
            return holder["action_mask"]
    return None
