"""Encoders, which come before a network's dense layers: a small CNN, or a user's module."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from deep.parts.observations import Observations
from deep.parts.patches import PatchDictionary
from mdp._utils.seeding import env_seed
from mdp._utils.spaces import MAX_CATEGORIES, CategoricalImage

IMAGE_FEATURES = 128


def build_encoder(
    observations: Observations, custom: nn.Module | None, rng: np.random.Generator
) -> nn.Module | None:
    """A module from rows to (n, features), or None where the dense layers read the rows directly.

    A `custom` module is copied and kept in evaluation mode, so that the rows of a batch stay
    independent and it draws no random numbers.
    """
    if observations.kind == "image":
        return ImageEncoder(observations, custom, rng).eval()
    if custom is None:
        return None
    shape = observations.space.shape if isinstance(observations.space, spaces.Box) else ()
    first: nn.Module = nn.Unflatten(1, shape) if shape else nn.Identity()
    if isinstance(custom, PatchDictionary):
        if len(shape) not in (2, 3, 4):
            raise ValueError(
                f"PatchDictionary reads images, and these observations are {observations.space}."
            )
        first = nn.Sequential(first, ChannelsFirst())
    return nn.Sequential(first, _own_copy(custom, rng), nn.Flatten()).eval()


def _own_copy(custom: nn.Module, rng: np.random.Generator) -> nn.Module:
    module = copy.deepcopy(custom)
    for part in module.modules():
        if isinstance(part, PatchDictionary):
            part._seed = env_seed(rng)
    return module


class ChannelsFirst(nn.Module):
    """For images of floats, which are stored as vectors."""

    def forward(self, images: Tensor) -> Tensor:
        return channels_first(images)


class ImageEncoder(nn.Module):
    """Passes each image through its own CNN, and joins the results to any other numbers."""

    def __init__(
        self, observations: Observations, custom: nn.Module | None, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.shapes = [space.shape for _, space in observations.images]
        self.peaks = [max(float(space.high.max()), 1) for _, space in observations.images]
        self.sizes = [4 * observations.width] + [math.prod(shape) for shape in self.shapes]
        self.readers = nn.ModuleList(
            _reader(space, rng) if custom is None else _own_copy(custom, rng)
            for _, space in observations.images
        )

    def forward(self, rows: Tensor) -> Tensor:
        numbers, *images = rows.split(self.sizes, dim=1)
        features = [
            reader(image)
            if isinstance(reader, CodeReader)
            else reader(channels_first(image.reshape(-1, *shape)) / peak).flatten(1)
            for image, shape, peak, reader in zip(
                images, self.shapes, self.peaks, self.readers, strict=True
            )
        ]
        if self.sizes[0]:
            floats = numbers.flatten().clone().view(torch.float32)
            features.append(floats.view(len(rows), self.sizes[0] // 4))
        return torch.cat(features, dim=1)


class CodeReader(nn.Module):
    """A dense layer on each cell's one-hot codes. As intensities, all would be nearly 0."""

    places: Tensor
    codes: Tensor

    def __init__(self, space: CategoricalImage, rng: np.random.Generator) -> None:
        super().__init__()
        counts = np.broadcast_to(space.counts, space.shape).ravel()
        places, codes = torch.from_numpy(np.argwhere(np.arange(MAX_CATEGORIES) < counts[:, None])).T
        self.register_buffer("places", places.contiguous(), persistent=False)
        self.register_buffer("codes", codes.to(torch.uint8), persistent=False)
        self.dense = _initialized(nn.Linear(len(codes), IMAGE_FEATURES, device="meta"), rng)

    def forward(self, images: Tensor) -> Tensor:
        if images.numel() and images.max() >= MAX_CATEGORIES:
            raise ValueError(
                f"This network reads a grid of codes below {MAX_CATEGORIES}, and was given shades. "
                "For MiniGrid's pixels, add its ImgObsWrapper."
            )
        return torch.relu(self.dense((images.index_select(1, self.places) == self.codes).float()))


def _reader(space: Any, rng: np.random.Generator) -> nn.Module:
    if isinstance(space, CategoricalImage):
        return CodeReader(space, rng)
    return small_cnn(*channels_first(torch.empty(1, *space.shape)).shape[1:], rng=rng)


def channels_first(images: Tensor) -> Tensor:
    """A batch of grey, colour or stacked frames as (n, channels, height, width)."""
    if images.ndim == 3:
        return images[:, None]
    if images.shape[-1] < images.shape[-3] or images.shape[-1] == images.shape[-3] <= 4:
        images = images.movedim(-1, -3)
    return images.flatten(1, -3)


def small_cnn(channels: int, height: int, width: int, *, rng: np.random.Generator) -> nn.Module:
    """3x3 convolutions that halve the image until it is 8x8 or less, then one dense layer."""
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 8:
        filters, stride = 32 if layers else 16, 2 if max(height, width) > 8 else 1
        convolution = nn.Conv2d(channels, filters, 3, stride, padding=1, device="meta")
        layers += [_initialized(convolution, rng), nn.ReLU()]
        channels, height, width = filters, math.ceil(height / stride), math.ceil(width / stride)
    dense = nn.Linear(channels * height * width, IMAGE_FEATURES, device="meta")
    return nn.Sequential(*layers, nn.Flatten(), _initialized(dense, rng), nn.ReLU())


def _initialized(layer: nn.Conv2d | nn.Linear, rng: np.random.Generator) -> nn.Module:
    """`layer` with weights from `rng`; left alone, it would use torch's global generator."""
    outputs, *inputs = shape = layer.weight.shape
    weights = rng.normal(0, math.sqrt(2 / math.prod(inputs)), shape)
    layer.weight = nn.Parameter(torch.tensor(weights, dtype=torch.float32))
    layer.bias = nn.Parameter(torch.zeros(outputs))
    return layer
