"""Gymnasium spaces: indexing discrete ones, batching observations, and describing a space."""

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
    """Maps the elements of a discrete space to the indices 0 to `size - 1`, in row-major order."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self._starts, self.shape = zip(*_ranges(space), strict=True)
        self.size: int = math.prod(self.shape)

    def __call__(self, elements: Any) -> Any:
        """Return the index of one element, or of each element of a batch."""
        try:
            parts = zip(_coordinates(self.space, elements), self._starts, strict=True)
            return np.ravel_multi_index([part - start for part, start in parts], self.shape)
        except (TypeError, ValueError, LookupError):
            raise PolicyError(f"{elements!r} is not in the space {self.space}") from None

    def action(self, indices: Any) -> Any:
        """Convert an index, or a batch, to elements of a Discrete or MultiDiscrete space."""
        if isinstance(self.space, spaces.Discrete):
            return indices + self._starts[0]
        parts = np.stack(np.unravel_index(indices, self.shape), axis=-1) + self._starts
        return parts.astype(self.space.dtype)

    def separate(self, masks: Array) -> Array:
        """Convert a batch of masks over joint indices to concatenated masks of each coordinate."""
        cube, axes = masks.reshape(len(masks), *self.shape), set(range(1, len(self.shape) + 1))
        return np.hstack([cube.any(axis=tuple(axes - {axis})) for axis in sorted(axes)])

    def joint(self, masks: Array) -> Array:
        """Convert concatenated masks of each coordinate to masks over joint indices."""
        joint, *others = np.split(masks, np.cumsum(self.shape)[:-1], axis=-1)
        for part in others:
            joint = (joint[..., None] & part[..., None, :]).reshape(*masks.shape[:-1], -1)
        return joint


def _ranges(space: Space[Any]) -> Iterator[tuple[int, int]]:
    """Yield the first value and the number of values of each coordinate of a discrete space."""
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
    """Return the number of values of each coordinate of a discrete action space, or else ()."""
    flat = isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary) and len(space.shape) == 1
    return Numbering(space).shape if flat or isinstance(space, spaces.Discrete) else ()


def batched(space: Space[Any], observations: Sequence[Any]) -> Any:
    """Stack observations into the batch a policy takes: an array, or a tuple or dict of them."""
    if isinstance(space, spaces.Dict):
        return {key: batched(part, [x[key] for x in observations]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(batched(part, [x[i] for x in observations]) for i, part in enumerate(space))
    if not isinstance(space, NUMERIC):  # Such as text.
        return np.fromiter(observations, object, len(observations))
    out: Any = create_empty_array(space, len(observations))
    return concatenate(space, observations, out)


def map_parts(function: Callable[..., Any], batch: Any, *others: Any) -> Any:
    """Apply `function` to each array of a batch and the corresponding arrays of `others`."""
    if isinstance(batch, Mapping):
        return {key: map_parts(function, batch[key], *(x[key] for x in others)) for key in batch}
    if isinstance(batch, tuple):
        return tuple(map_parts(function, *parts) for parts in zip(batch, *others, strict=True))
    return function(batch, *others)


def parts_of(batch: Any) -> list[Array]:
    """Return the arrays of a batch as a flat list."""
    parts: list[Array] = []
    map_parts(parts.append, batch)
    return parts


def batch_of_one(observation: Any) -> Any:
    """Convert one observation to a batch of size 1, without knowing its space."""
    return map_parts(lambda part: np.asarray(part)[None], observation)


def to_numpy(value: Any) -> Any:
    """Convert a torch tensor to an array, and return anything else unchanged."""
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def batch_size(observations: Any) -> int:
    if isinstance(observations, Mapping):
        return batch_size(tuple(observations.values()))
    return batch_size(observations[0]) if isinstance(observations, tuple) else len(observations)


def batch_row(observations: Any, row: int) -> Any:
    """Return one observation of a batch, with Python scalars in place of NumPy's."""
    if isinstance(observations, Mapping):
        return {key: batch_row(part, row) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(batch_row(part, row) for part in observations)
    observation = observations[row]
    return observation.item() if isinstance(observation, np.generic) else observation


# An image of bytes counts as categorical only if its values and its sides are this small.
MAX_CATEGORIES, _MAX_GRID_SIDE = 16, 25
_MINIGRID_CATEGORIES = (11, 6, 4)  # Objects, colours, and a door's state or a direction.


class AnyText(spaces.Text):
    """A placeholder for a space whose elements are not numbers, such as MiniGrid's missions."""

    def __init__(self) -> None:
        super().__init__(100, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class CategoricalImage(spaces.Box):
    """An image whose bytes are categories, not intensities. Channel c has `counts[c]` of them."""

    def __init__(self, low: Any, high: Any, counts: Any) -> None:
        super().__init__(low, high, dtype=np.uint8)
        self.counts = [int(count) for count in counts]


def mark_categorical_images(space: Any, observed: Any = None) -> Any:
    """Return `space` with `CategoricalImage` in place of each Box that holds categories.

    MiniGrid's images are recognised by their space. Others are recognised only from `observed`, a
    batch of every possible observation.
    """
    if isinstance(space, spaces.Dict):
        parts = {
            key: mark_categorical_images(x, observed[key] if observed else None)
            for key, x in space.items()
        }
        is_minigrid = "direction" in parts and "mission" in text_parts(space)
        if is_minigrid and _may_be_categorical(
            image := parts.get("image"), observed and observed.get("image")
        ):
            parts["image"] = CategoricalImage(image.low, image.high, _MINIGRID_CATEGORIES)
        marked = any(part is not space[key] for key, part in parts.items())
        return spaces.Dict(list(parts.items())) if marked else space
    if observed is not None and _may_be_categorical(space, observed):
        return CategoricalImage(space.low, space.high, observed.max(axis=(0, 1, 2)) + 1)
    return space


def _may_be_categorical(space: Any, observed: Any) -> TypeGuard[spaces.Box]:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) != 3:
        return False
    small = space.shape[2] <= 4 and max(space.shape) <= _MAX_GRID_SIDE
    return (
        small and space.high.max() == 255 and (observed is None or observed.max() < MAX_CATEGORIES)
    )


def describe_space(space: Any) -> list[Any]:
    """Convert `space` to plain data for a file. `build_space` is the inverse."""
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
    """Rebuild a space from the result of `describe_space`."""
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
    """Whether the elements of a space are text, as MiniGrid's missions are."""
    return isinstance(space, spaces.Text) or type(space).__name__.endswith("MissionSpace")


def text_parts(space: spaces.Space[Any]) -> list[str]:
    """Return the names of the parts of a space that are text, which a network does not receive."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return []
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [
        name for key, part in parts for name in ([str(key)] if is_text(part) else text_parts(part))
    ]


def same_structure(first: Any, second: Any) -> bool:
    """Whether a policy for one space accepts the other's elements. Box bounds are ignored."""
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return set(first) == set(second) and all(same_structure(first[k], second[k]) for k in first)
    if isinstance(first, spaces.Tuple) and isinstance(second, spaces.Tuple):
        return len(first) == len(second) and all(map(same_structure, first, second))
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return first.shape == second.shape
    known = (*NUMERIC, spaces.Dict, spaces.Tuple)
    return first == second or not (isinstance(first, known) or isinstance(second, known))
