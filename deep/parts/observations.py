"""Turning the observations of any Gymnasium space into rows that a network can read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from deep.parts.state import Stateful
from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel
from mdp._utils.spaces import is_text

Leaf = tuple[tuple[int | str, ...], Any]

CLIP = np.float32(10)
_LEAVES = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)


class Observations(Stateful):
    """Stores each observation as one row, whose form is given by `kind`.

    - "index": a Discrete observation, counted from 0.
    - "vector": float32 numbers. Discrete parts of a Tuple or Dict are one-hot, and a state of a
      model with features is its row of features, each divided by its largest magnitude.
    - "image": bytes. Those of the `width` numbers come first, and then those of each image.
    """

    saved = ("normalizer",)

    def __init__(self, space: spaces.Space[Any], features: Array | None = None) -> None:
        self.space, self.features = space, None
        if features is not None:
            largest = np.abs(features).max(axis=0)
            self.features = (features / np.where(largest > 0, largest, 1)).astype(np.float32)
        leaves = list(_leaves(space))
        self.images = [leaf for leaf in leaves if _is_image(leaf[1])]
        self.numbers = [leaf for leaf in leaves if not _is_image(leaf[1])]
        self.width = sum(spaces.flatdim(leaf) for _, leaf in self.numbers)
        self.normalizer: Normalizer | None = None
        self.shape: tuple[int, ...]
        self.dtype: type
        if self.images:
            pixels = sum(spaces.flatdim(leaf) for _, leaf in self.images)
            self.kind, self.shape, self.dtype = "image", (4 * self.width + pixels,), np.uint8
        elif isinstance(space, spaces.Discrete) and features is None:
            self.kind, self.shape, self.dtype = "index", (), np.int64
        else:
            self.width = self.width if features is None else features.shape[1]
            self.kind, self.shape, self.dtype = "vector", (self.width,), np.float32

    def normalize(self) -> None:
        """From now on, standardise vectors by the statistics that `track` gathers."""
        if self.kind == "vector":
            self.normalizer = Normalizer(self.width)

    def track(self, rows: Array) -> None:
        """Add `rows` to the normaliser's statistics, if there is one. Only training calls this."""
        if self.normalizer is not None:
            self.normalizer.update(rows)

    def inputs(self, rows: Array) -> Array:
        """`rows` as a network sees them."""
        return rows if self.normalizer is None else self.normalizer(rows)

    def encode(self, observations: Any) -> Array:
        """The rows of a batch, in which a Tuple or Dict space is a tuple or dict of arrays."""
        parts = [
            np.asarray(reduce(getitem, path, observations))
            for path, _ in self.numbers + self.images
        ]
        for part, (_, leaf) in zip(parts, self.numbers + self.images, strict=True):
            _check(part, leaf)
        return self._rows(parts)

    def encode_each(self, observations: Sequence[Any]) -> Array:
        """The rows of a list of single observations, as environments give them."""
        parts = []
        for path, leaf in self.numbers + self.images:
            each = [reduce(getitem, path, one) for one in observations] if path else observations
            parts.append(np.array(each))
            _check_whole(parts[-1], leaf)
        return self._rows(parts)

    def _rows(self, parts: list[Array]) -> Array:
        if isinstance(self.space, spaces.Discrete):
            indices = parts[0] - self.space.start
            return indices if self.features is None else self.features[indices]
        blocks = [
            _numbers(part, leaf) for part, (_, leaf) in zip(parts, self.numbers, strict=False)
        ]
        if self.images:
            images = [
                part.reshape(len(part), math.prod(part.shape[1:])) for part in parts[len(blocks) :]
            ]
            blocks = [np.ascontiguousarray(block).view(np.uint8) for block in blocks]
            blocks += [image.astype(np.uint8, copy=False) for image in images]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def are_finite(self, rows: Array) -> bool:
        """Whether no number in `rows` is NaN or infinite."""
        if self.kind == "image":
            rows = rows[:, : 4 * self.width].copy().view(np.float32)
        return self.kind == "index" or np.count_nonzero(np.isfinite(rows)) == rows.size


class Normalizer(Stateful):
    """(x - mean) / standard deviation over all the rows seen so far, clipped to +-10."""

    per_seed = ("mean", "variance", "shift", "scale")
    saved = ("count", *per_seed)

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(width), np.zeros(width)
        self.shift, self.scale = np.zeros(width, np.float32), np.ones(width, np.float32)

    def update(self, rows: Array) -> None:
        """Merge the moments of `rows` into the running ones."""
        rows, count = rows.astype(np.float64), rows.shape[-2]
        self.count += count
        share, gap = count / self.count, rows.mean(axis=-2) - self.mean
        self.mean += share * gap
        self.variance += share * (rows.var(axis=-2) - self.variance)
        self.variance += share * (1 - share) * gap**2
        self.shift[:] = self.mean
        # A number that has never varied is not scaled, so that its first change is not huge.
        self.scale[:] = 1 / np.sqrt(np.where(self.variance > 1e-20, self.variance, 1))

    def __call__(self, rows: Array) -> Array:
        standardized = np.empty(rows.shape, np.float32)
        standardize(rows.ravel(), self.shift, self.scale, standardized.ravel())
        return standardized


@kernel
def standardize(numbers: Array, shift: Array, scale: Array, out: Array) -> None:
    """What a `Normalizer` does, to the flattened rows of each seed in turn."""
    width = shift.shape[-1]
    shift, scale = shift.reshape(-1, width), scale.reshape(-1, width)
    count = len(numbers) // len(shift)
    for seed in range(len(shift)):
        for row in range(seed * count, (seed + 1) * count, width):
            for column in range(width):
                x = (numbers[row + column] - shift[seed, column]) * scale[seed, column]
                out[row + column] = CLIP if x > CLIP else -CLIP if x < -CLIP else x  # Keeps NaN.


def _leaves(space: spaces.Space[Any], path: tuple[int | str, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            if not is_text(part) or all(map(is_text, _parts(space))):
                yield from _leaves(part, (*path, key))
    elif isinstance(space, _LEAVES):
        yield path, space
    else:
        raise ValueError(
            f"A network cannot read observations from {space}. Wrap the environment so that they "
            "are Discrete, Box, MultiDiscrete or MultiBinary, or a Tuple or Dict of these."
        )


def _parts(space: Any) -> Any:
    return space.values() if isinstance(space, spaces.Dict) else space


def _is_image(space: Any) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return False
    return len(space.shape) in (3, 4) or (len(space.shape) == 2 and space.high.max() == 255)


def _numbers(batch: Array, space: Any) -> Array:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return batch.reshape(len(batch), math.prod(space.shape)).astype(np.float32, copy=False)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    columns = (batch - space.start).reshape(len(batch), len(sizes)) + sizes.cumsum() - sizes
    one_hot = np.zeros((len(batch), sizes.sum()), np.float32)
    one_hot[np.arange(len(batch))[:, None], columns.astype(np.int64)] = 1
    return one_hot


def _check(batch: Array, space: Any) -> None:
    if batch.ndim == 0 or batch.shape[1:] != space.shape:
        raise ValueError(
            f"Expected a batch of observations from {space}, with one more axis than "
            f"{space.shape}, but got shape {batch.shape}. For one observation, pass [observation]."
        )
    _check_whole(batch, space)


def _check_whole(batch: Array, space: Any) -> None:
    """Refuse a discrete observation that would silently stand for another one."""
    if isinstance(space, spaces.Discrete):
        allowed = range(space.start, space.start + space.n)
        whole = batch.dtype.kind in "iub" and batch.ndim == 1
        valid = whole and all(number in allowed for number in batch.tolist())
    elif isinstance(space, spaces.MultiDiscrete):
        valid = bool(((batch >= space.start) & (batch - space.start < space.nvec)).all())
    else:
        return
    if not valid:
        raise ValueError(f"Observations must be whole numbers in {space}, not {batch}.")
