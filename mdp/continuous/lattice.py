"""Evenly spaced points in a box, and linear interpolation between them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mdp.continuous.dynamics import Floats, wrap


@dataclass(frozen=True, eq=False)
class Lattice:
    """`shape[i]` points along coordinate i, numbered in C order.

    Both bounds are points, except where an angle spans a full turn: there the upper bound is the
    lower one again, and the last point's neighbour is the first.
    """

    low: Floats
    high: Floats
    shape: tuple[int, ...]
    angles: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def periodic(self) -> NDArray[np.bool_]:
        is_angle = np.isin(np.arange(len(self.shape)), self.angles)
        return is_angle & np.isclose(self.high - self.low, 2 * np.pi)

    @cached_property
    def cells(self) -> NDArray[np.int64]:
        """How many intervals each coordinate is cut into."""
        return np.array(self.shape) - ~self.periodic

    @cached_property
    def axes(self) -> tuple[Floats, ...]:
        spans = zip(self.low, self.high, self.shape, self.periodic, strict=True)
        return tuple(np.linspace(low, high, n, endpoint=not turn) for low, high, n, turn in spans)

    def points(self, indices: NDArray[np.int64]) -> Floats:
        """The (n, d) coordinates of the points with these numbers."""
        places = np.unravel_index(indices, self.shape)
        return np.column_stack([axis[place] for axis, place in zip(self.axes, places, strict=True)])

    def outside(self, states: Floats) -> NDArray[np.bool_]:
        """Which states lie beyond the bounds, so that `locate` moves them to the edge."""
        return abs(self._fractions(states) - 0.5).max(axis=1) > 0.5 + 1e-6

    def locate(self, states: Floats) -> tuple[NDArray[np.int64], Floats]:
        """Write each state as a weighted mean of d + 1 points: their numbers and their weights.

        The points are the corners of the state's simplex in Kuhn's triangulation, reached from
        its cell's lowest corner by stepping along the coordinates in order of falling remainder.
        That is exact for linear functions, as the 2^d corners of the cell would be.
        """
        cells, shape = self.cells, np.array(self.shape)
        position = self._fractions(states).clip(0, 1) * cells
        corner = np.minimum(position.astype(np.int64), cells - 1)
        remainders = position - corner
        order = np.argsort(-remainders, axis=1, kind="stable")
        falling = np.take_along_axis(remainders, order, axis=1)
        strides = self.size // np.cumprod(shape)
        moves = ((corner + 1) % shape - corner) * strides
        path = np.column_stack([corner @ strides, np.take_along_axis(moves, order, axis=1)])
        return path.cumsum(axis=1), -np.diff(falling, axis=1, prepend=1.0, append=0.0)

    def nearest(self, states: Floats) -> NDArray[np.int64]:
        """The number of the point closest to each state."""
        places = np.rint(self._fractions(states).clip(0, 1) * self.cells).astype(np.int64)
        return np.ravel_multi_index(tuple(places.T), self.shape, mode="wrap")

    def interpolate(self, table: NDArray[np.float64], states: Floats) -> Floats:
        """A table with one row a point, read between the points."""
        corners, weights = self.locate(states)
        weights = weights.reshape(weights.shape + (1,) * (table.ndim - 1))
        # A point with no weight must not count even if its value is infinite.
        return (np.where(weights > 0, table[corners], 0.0) * weights).sum(axis=1)

    def __str__(self) -> str:
        return " x ".join(map(str, self.shape))

    def _fractions(self, states: Floats) -> Floats:
        """Where each coordinate lies between its bounds: 0 at the lower, 1 at the upper."""
        offsets = states - (self.low + self.high) / 2
        offsets[:, self.angles] = wrap(offsets[:, self.angles])
        return offsets / (self.high - self.low) + 0.5
