"""Action spaces as networks see them, and any space as plain data for a file."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from deep.parts.observations import Array


class Actions:
    """Converts between an environment's actions and a network's.

    A network counts discrete actions from 0. It gives a continuous action as a flat vector whose
    range from -1 to 1 is stretched over the bounds of the Box, where those are finite.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space, self.discrete = space, isinstance(space, spaces.Discrete)
        if isinstance(space, spaces.Discrete):
            self.size, self.start = int(space.n), int(space.start)
        elif isinstance(space, spaces.Box) and space.dtype.kind == "f":
            self.size, self.start = space.low.size, 0
            self.low, self.high = space.low, space.high
            # Some environments write "no bound" as the largest float.
            bounded = (self.low > -1e30) & (self.high < 1e30)
            low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
            self.middle, self.radius, self.bounded = (
                (high + low) / 2,
                (high - low) / 2,
                bounded.all(),
            )
        else:
            raise ValueError(
                f"Deep agents choose from Discrete or floating-point Box actions, not {space}. "
                "Wrap the environment, for example in gymnasium.wrappers.TransformAction."
            )

    def decode(self, actions: Array) -> Array:
        """A batch of the network's actions as the environment takes them, within its bounds."""
        if self.discrete:
            return actions + self.start if self.start else actions
        scaled = self.middle + self.radius * actions.reshape(-1, *self.low.shape)
        return np.minimum(np.maximum(scaled, self.low), self.high).astype(self.low.dtype)

    def encode(self, actions: Array) -> Array:
        """A batch of the environment's actions as the network would give them."""
        if self.discrete:
            return actions - self.start
        centred = actions.reshape(-1, *self.low.shape) - self.middle
        return (centred / np.where(self.radius > 0, self.radius, 1)).reshape(-1, self.size)


def describe_space(space: Any) -> list[Any]:
    """`space` as plain data, from which `build_space` makes it again."""
    match space:
        case spaces.Discrete():
            return ["discrete", int(space.n), int(space.start)]
        case spaces.Box():
            return ["box", space.low, space.high]
        case spaces.MultiDiscrete():
            return ["multi_discrete", space.nvec, space.start]
        case spaces.MultiBinary():
            return ["multi_binary", space.n]
        case spaces.Tuple():
            return ["tuple", [describe_space(part) for part in space]]
    return ["dict", [[key, describe_space(part)] for key, part in space.items()]]


def build_space(description: list[Any]) -> spaces.Space[Any]:
    """The space that `describe_space` described."""
    match description:
        case ["discrete", n, start]:
            return spaces.Discrete(n, start=start)
        case ["box", low, high]:
            return spaces.Box(low, high, dtype=np.asarray(low).dtype.type)
        case ["multi_discrete", sizes, start]:
            return spaces.MultiDiscrete(sizes, start=start)
        case ["multi_binary", n]:
            return spaces.MultiBinary(n)
        case ["tuple", parts]:
            return spaces.Tuple(build_space(part) for part in parts)
        case ["dict", parts]:
            return spaces.Dict([(key, build_space(part)) for key, part in parts])
    raise ValueError("it holds an unknown kind of space")
