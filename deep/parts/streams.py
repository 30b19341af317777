"""Random numbers for training: one stream for each seed, all drawn in one call."""

from __future__ import annotations

import math

import numpy as np

from deep.parts.state import Stateful
from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel, unsigned


class Streams(Stateful):
    """SplitMix64 (Steele, Lea and Flood 2014), with the methods of a NumPy `Generator`.

    In a batch of seeds a shape starts with the seed axis, and each seed's part is filled from its
    own stream. So a seed draws the same numbers alone and in any batch.
    """

    saved = per_seed = ("counter",)

    def __init__(self, rng: np.random.Generator) -> None:
        self.counter = np.array(rng.integers(2**63))

    def random(self, shape: tuple[int, ...]) -> Array:
        """Uniform numbers in the open interval from 0 to 1."""
        draws = np.empty(shape)
        fill_uniform(self.counter.reshape(-1), draws.reshape(-1))
        return draws

    def standard_normal(self, shape: tuple[int, ...]) -> Array:
        """Standard normal numbers, by the Box-Muller transform."""
        radii = np.sqrt(-2 * np.log(self.random(shape)))
        return radii * np.cos((2 * math.pi * self.random(shape)).astype(np.float32))

    def permutation(self, count: int) -> Array:
        """For each seed, the numbers below `count` in a random order."""
        return self.random((*self.counter.shape, count)).argsort(axis=-1)


Random = Streams | np.random.Generator


@kernel
def fill_uniform(counters: Array, draws: Array) -> None:
    """Fill equal parts of `draws` from the streams in turn."""
    count = len(draws) // len(counters)
    for seed in range(len(counters)):
        counter = unsigned(counters[seed])
        for index in range(seed * count, (seed + 1) * count):
            counter += unsigned(0x9E3779B97F4A7C15)
            bits = (counter ^ (counter >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> unsigned(27))) * unsigned(0x94D049BB133111EB)
            bits ^= bits >> unsigned(31)
            draws[index] = (np.int64(bits >> unsigned(12)) + 0.5) * 2.0**-52
        counters[seed] = counter
