"""Gymnasium's spaces: numbering the discrete ones, and batches of observations from any."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from mdp._utils.arrays import Array
from mdp.errors import PolicyError

NUMERIC = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)


class Numbering:
    """Numbers the elements of a discrete space in row-major order, from 0."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self._starts, self.shape = zip(*_ranges(space), strict=True)
        self.size: int = math.prod(self.shape)

    def __call__(self, elements: Any) -> Any:
        """The number of one element, or of each in a batch."""
        try:
            parts = zip(_coordinates(self.space, elements), self._starts, strict=True)
            return np.ravel_multi_index([part - start for part, start in parts], self.shape)
        except (TypeError, ValueError, LookupError):
            raise PolicyError(f"{elements!r} is not in the space {self.space}") from None

    def action(self, numbers: Any) -> Any:
        """The inverse, for one number or a batch, in a Discrete or MultiDiscrete space."""
        if isinstance(self.space, spaces.Discrete):
            return numbers + self._starts[0]
        parts = np.stack(np.unravel_index(numbers, self.shape), axis=-1) + self._starts
        return parts.astype(self.space.dtype)

    def separate(self, masks: Array) -> Array:
        """The inverse of `joint`, for a batch."""
        cube, axes = masks.reshape(len(masks), *self.shape), set(range(1, len(self.shape) + 1))
        return np.hstack([cube.any(axis=tuple(axes - {axis})) for axis in sorted(axes)])

    def joint(self, masks: Array) -> Array:
        """Masks over the numbers, from masks that list each coordinate's choices in turn."""
        joint, *others = np.split(masks, np.cumsum(self.shape)[:-1], axis=-1)
        for part in others:
            joint = (joint[..., None] & part[..., None, :]).reshape(*masks.shape[:-1], -1)
        return joint


def _ranges(space: Space[Any]) -> Iterator[tuple[int, int]]:
    """The first value of each coordinate, and how many values it takes."""
    match space:
        case spaces.Discrete():
            yield int(space.start), int(space.n)
        case spaces.MultiDiscrete() if len(space.shape) == 1:
            yield from zip(space.start.tolist(), space.nvec.tolist(), strict=True)
        case spaces.MultiBinary() if len(space.shape) == 1:
            yield from [(0, 2)] * space.shape[0]
        case spaces.Tuple() | spaces.Dict():
            for part in space.values() if isinstance(space, spaces.Dict) else space:
                yield from _ranges(part)
        case _:
            raise ValueError(
                f"a table needs discrete observations, not a {type(space).__name__}. Use a deep "
                "agent, or make a table of the problem with discretize"
            )


def _coordinates(space: Space[Any], elements: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Discrete):
        yield np.asarray(elements)
    elif isinstance(space, spaces.Tuple):
        for part, observed in zip(space, elements, strict=True):
            yield from _coordinates(part, observed)
    elif isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _coordinates(part, elements[key])
    else:
        yield from np.asarray(elements).T


def choice_counts(space: Space[Any]) -> tuple[int, ...]:
    """How many choices each coordinate of a discrete action has; () for any other space."""
    flat = isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary) and len(space.shape) == 1
    return Numbering(space).shape if flat or isinstance(space, spaces.Discrete) else ()


def batched(space: Space[Any], observations: Sequence[Any]) -> Any:
    """Observations as a policy takes them: an array, or a tuple or dict of arrays."""
    if isinstance(space, spaces.Dict):
        return {key: batched(part, [x[key] for x in observations]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(batched(part, [x[i] for x in observations]) for i, part in enumerate(space))
    if not isinstance(space, NUMERIC):  # Such as text.
        return np.fromiter(observations, object, len(observations))
    room: Any = create_empty_array(space, len(observations))
    return concatenate(space, observations, room)


def map_parts(function: Callable[..., Any], batch: Any, *others: Any) -> Any:
    """`function` of each array in a batch, and of the same array in any others."""
    if isinstance(batch, Mapping):
        return {key: map_parts(function, batch[key], *(x[key] for x in others)) for key in batch}
    if isinstance(batch, tuple):
        return tuple(map_parts(function, *parts) for parts in zip(batch, *others, strict=True))
    return function(batch, *others)


def parts_of(batch: Any) -> list[Array]:
    """The arrays in a batch."""
    parts: list[Array] = []
    map_parts(parts.append, batch)
    return parts


def batch_of_one(observation: Any) -> Any:
    """One observation as a batch, where its space is not known."""
    if isinstance(observation, tuple):
        return tuple(map(batch_of_one, observation))
    if isinstance(observation, Mapping):
        return {key: batch_of_one(part) for key, part in observation.items()}
    return np.asarray(observation)[None]


def to_numpy(answer: Any) -> Any:
    """A torch tensor as an array, and anything else as it is."""
    return answer.detach().cpu().numpy() if hasattr(answer, "detach") else answer


def batch_size(observations: Any) -> int:
    """How many observations a batch holds."""
    if isinstance(observations, Mapping):
        return batch_size(tuple(observations.values()))
    return batch_size(observations[0]) if isinstance(observations, tuple) else len(observations)


def batch_row(observations: Any, row: int) -> Any:
    """One observation of a batch, with Python numbers in place of NumPy's."""
    if isinstance(observations, Mapping):
        return {key: batch_row(part, row) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(batch_row(part, row) for part in observations)
    observation = observations[row]
    return observation.item() if isinstance(observation, np.generic) else observation


MAX_CATEGORIES, _WIDEST_GRID = 16, 25
_MINIGRID_CODES = (11, 6, 4)  # Objects, colours, and a door's state or a direction.


class AnyText(spaces.Text):
    """Stands for a space whose elements are not numbers, such as MiniGrid's missions."""

    def __init__(self) -> None:
        super().__init__(100, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class CategoricalImage(spaces.Box):
    """An image of bytes that are not shades but kinds: below `counts[c]` in its channel c."""

    def __init__(self, low: Any, high: Any, counts: Any) -> None:
        super().__init__(low, high, dtype=np.uint8)
        self.counts = [int(count) for count in counts]


def mark_categorical_images(space: Any, shown: Any = None) -> Any:
    """`space` with its images of codes marked: MiniGrid's, or those of a batch of all it shows."""
    if isinstance(space, spaces.Dict):
        parts = {
            key: mark_categorical_images(x, shown[key] if shown else None)
            for key, x in space.items()
        }
        is_minigrid = "direction" in parts and "mission" in text_parts(space)
        if is_minigrid and _may_be_codes(image := parts.get("image"), shown and shown.get("image")):
            parts["image"] = CategoricalImage(image.low, image.high, _MINIGRID_CODES)
        marked = any(part is not space[key] for key, part in parts.items())
        return spaces.Dict(list(parts.items())) if marked else space
    if shown is not None and _may_be_codes(space, shown):
        return CategoricalImage(space.low, space.high, shown.max(axis=(0, 1, 2)) + 1)
    return space


def _may_be_codes(space: Any, shown: Any) -> TypeGuard[spaces.Box]:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) != 3:
        return False
    small = space.shape[2] <= 4 and max(space.shape) <= _WIDEST_GRID
    return small and space.high.max() == 255 and (shown is None or shown.max() < MAX_CATEGORIES)


def describe_space(space: Any) -> list[Any]:
    """`space` as plain data, from which `build_space` makes it again."""
    match space:
        case spaces.Discrete():
            return ["discrete", int(space.n), int(space.start)]
        case CategoricalImage():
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
            return CategoricalImage(low, high, counts)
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


def text_parts(space: spaces.Space[Any]) -> list[str]:
    """The names of the parts that are text, which a network is not given."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return []
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [
        name for key, part in parts for name in ([str(key)] if is_text(part) else text_parts(part))
    ]


def same_structure(first: Any, second: Any) -> bool:
    """Whether what reads one space can read the other. A Box's bounds do not matter."""
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return set(first) == set(second) and all(same_structure(first[k], second[k]) for k in first)
    if isinstance(first, spaces.Tuple) and isinstance(second, spaces.Tuple):
        return len(first) == len(second) and all(map(same_structure, first, second))
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return first.shape == second.shape
    known = (*NUMERIC, spaces.Dict, spaces.Tuple)
    return first == second or not (isinstance(first, known) or isinstance(second, known))
