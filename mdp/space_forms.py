"""The form of a Gymnasium space: as plain data for a file, and compared with another's."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp.spaces import NUMERIC


class AnyText(spaces.Text):
    """Stands for a space whose elements are not numbers, such as MiniGrid's missions."""

    def __init__(self) -> None:
        super().__init__(100, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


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
        case spaces.Dict():
            return ["dict", [[key, describe_space(part)] for key, part in space.items()]]
    return ["text"]


def build_space(description: list[Any]) -> Space[Any]:
    """The space that `describe_space` described."""
    match description:
        case ["discrete", n, start]:
            return spaces.Discrete(n, start=start)
        case ["box", low, high]:
            return spaces.Box(low, high, dtype=np.asarray(low).dtype.type)
        case ["multi_discrete", sizes, start]:
            return spaces.MultiDiscrete(sizes, start=start, dtype=np.asarray(sizes).dtype.type)
        case ["multi_binary", n]:
            return spaces.MultiBinary(n)
        case ["tuple", parts]:
            return spaces.Tuple(build_space(part) for part in parts)
        case ["dict", parts]:
            return spaces.Dict([(key, build_space(part)) for key, part in parts])
        case ["text"]:
            return AnyText()
    raise ValueError("it holds an unknown kind of space")


def is_text(space: Any) -> bool:
    """Whether a space holds sentences, as MiniGrid's for missions does."""
    return isinstance(space, spaces.Text) or type(space).__name__.endswith("MissionSpace")


def unread(space: spaces.Space[Any]) -> list[str]:
    """The names of the parts that are text, which a network is not given."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return []
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [name for key, part in parts for name in ([str(key)] if is_text(part) else unread(part))]


def same_form(first: Any, second: Any) -> bool:
    """Whether what reads one space can read the other. A Box's bounds do not matter."""
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return set(first) == set(second) and all(same_form(first[k], second[k]) for k in first)
    if isinstance(first, spaces.Tuple) and isinstance(second, spaces.Tuple):
        return len(first) == len(second) and all(map(same_form, first, second))
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return first.shape == second.shape
    known = (*NUMERIC, spaces.Dict, spaces.Tuple)
    return first == second or not (isinstance(first, known) or isinstance(second, known))
