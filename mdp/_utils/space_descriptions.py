"""The form of a Gymnasium space: as plain data for a file, and compared with another's."""

from typing import Any, TypeGuard

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.spaces import NUMERIC

MOST_CODES, _WIDEST_GRID = 16, 25
_MINIGRID_CODES = (11, 6, 4)  # Objects, colours, and a door's state or a direction.


class AnyText(spaces.Text):
    """Stands for a space whose elements are not numbers, such as MiniGrid's missions."""

    def __init__(self) -> None:
        super().__init__(100, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class Codes(spaces.Box):
    """An image of bytes that are not shades but kinds: below `counts[c]` in its channel c."""

    def __init__(self, low: Any, high: Any, counts: Any) -> None:
        super().__init__(low, high, dtype=np.uint8)
        self.counts = [int(count) for count in counts]


def with_codes(space: Any, shown: Any = None) -> Any:
    """`space` with its images of codes marked: MiniGrid's, or those of a batch of all it shows."""
    if isinstance(space, spaces.Dict):
        parts = {key: with_codes(x, shown[key] if shown else None) for key, x in space.items()}
        is_minigrid = "direction" in parts and "mission" in unread(space)
        if is_minigrid and _may_be_codes(image := parts.get("image"), shown and shown.get("image")):
            parts["image"] = Codes(image.low, image.high, _MINIGRID_CODES)
        marked = any(part is not space[key] for key, part in parts.items())
        return spaces.Dict(list(parts.items())) if marked else space
    if shown is not None and _may_be_codes(space, shown):
        return Codes(space.low, space.high, shown.max(axis=(0, 1, 2)) + 1)
    return space


def _may_be_codes(space: Any, shown: Any) -> TypeGuard[spaces.Box]:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) != 3:
        return False
    small = space.shape[2] <= 4 and max(space.shape) <= _WIDEST_GRID
    return small and space.high.max() == 255 and (shown is None or shown.max() < MOST_CODES)


def describe_space(space: Any) -> list[Any]:
    """`space` as plain data, from which `build_space` makes it again."""
    match space:
        case spaces.Discrete():
            return ["discrete", int(space.n), int(space.start)]
        case Codes():
            return ["codes", space.low, space.high, space.counts]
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
        case ["codes", low, high, counts]:
            return Codes(low, high, counts)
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
