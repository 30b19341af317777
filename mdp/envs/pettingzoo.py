"""A PettingZoo parallel env behind Gymnasium's interface, so that a `Problem` can return it."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym


def as_gymnasium(env: Any) -> Any:
    """A Team, if `env` is PettingZoo's. Anything else is returned as it is."""
    # PettingZoo is optional. If `env` is one of its envs, it has been imported already.
    module = sys.modules.get("pettingzoo.utils.env")
    if module and isinstance(env, module.AECEnv):
        raise TypeError(
            "in this PettingZoo env the agents take turns. Pass its parallel form, as in "
            "parallel_env(), or for two players build a Game"
        )
    return Team(env) if module and isinstance(env, module.ParallelEnv) else env


class Team(gym.Env[Any, Any]):
    """A parallel env whose agents share one policy.

    Its spaces are those of one agent. `reset` and `step` take and return PettingZoo's dicts.

    Attributes:
        parallel: The user's env.
        names: The name of every agent that may appear.
    """

    def __init__(self, parallel: Any) -> None:
        self.parallel, self.names = parallel, list(getattr(parallel, "possible_agents", ()))
        if not self.names:
            raise ValueError("a parallel env must list its agents, in possible_agents")
        self.observation_space = self._shared_space("observation", parallel.observation_space)
        self.action_space = self._shared_space("action", parallel.action_space)
        self.metadata = getattr(parallel, "metadata", {})
        self.render_mode = getattr(parallel, "render_mode", None)

    def _shared_space(self, kind: str, space_of: Any) -> Any:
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
        """The innermost env, by which two Teams of the same env are recognised."""
        return self.parallel.unwrapped

    def layers(self) -> list[Any]:
        """The user's env and everything that it wraps, outermost first."""
        layers = [self.parallel]
        while layers[-1] is not self.unwrapped:
            attributes = vars(layers[-1])
            inner = attributes.get("env", attributes.get("aec_env"))
            layers.append(inner if hasattr(inner, "unwrapped") else self.unwrapped)
        return layers


def agent_mask(observation: Any, info: Any) -> Any:
    """One agent's action mask, which may be in its info or its observation; or None."""
    for container in (info, observation):
        if isinstance(container, Mapping) and container.get("action_mask") is not None:
            return container["action_mask"]
    return None
