"""Tile coding (Albus, 1975; Sutton and Barto, Section 9.5.4)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.kernels import lean_kernel, unsigned

MOST_TILES = 2**20
_STIR = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which scatters any sequence.


@dataclass(frozen=True)
class TileCoding:
    """Grids laid over the observations, each shifted a little. A point is in one tile of each.

    Each action has a weight for each tile. Past 2^20 tiles, they share that many by hashing.

    Args:
        tilings: How many grids. The k-th is shifted by k, 3k, 5k, ... parts in `tilings` of a tile.
        tiles: How many tiles span the bounds: one number, or one for each coordinate.
        bounds: A (low, high) for each coordinate; what lies outside counts as on the edge. By
            default the observation space's, or on an MDP the range of its states.
    """

    tilings: int = 8
    tiles: int | Sequence[int] = 8
    _: KW_ONLY
    bounds: Sequence[tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        tiles = [check_count("tiles", x) for x in np.ravel(self.tiles).tolist()]
        object.__setattr__(self, "tilings", check_count("tilings", self.tilings))
        object.__setattr__(self, "tiles", tuple(tiles) if np.ndim(self.tiles) else tiles[0])
        if self.bounds is not None:
            ends = np.array(self.bounds, float)
            if ends.shape[1:] != (2,) or not np.isfinite(ends).all() or np.diff(ends).min() < 0:
                raise ValueError(
                    f"bounds must be a finite (low, high) for each coordinate, not {self.bounds!r}"
                )
            object.__setattr__(self, "bounds", tuple(map(tuple, ends.tolist())))


class Tiling(NamedTuple):
    """A TileCoding as a kernel reads it. `size` is the number of weights that an action has."""

    low: Array
    scale: Array
    tiles: Array
    shifts: Array
    size: int
    hashed: bool

    @classmethod
    def of(cls, coding: TileCoding, bounds: Any) -> "Tiling":
        """The tiles that span `bounds`."""
        low, high = np.array(bounds, float).T.copy()
        if np.ndim(coding.tiles) and np.size(coding.tiles) != len(low):
            raise ValueError(f"tiles must be one number or {len(low)}, not {coding.tiles}")
        tiles, count = np.full(len(low), coding.tiles), coding.tilings
        scale = np.divide(tiles, high - low, out=np.zeros(len(low)), where=high > low)
        shifts = np.outer(range(count), 2 * np.arange(len(low)) + 1) % count / count
        size = count * prod((tiles + 1).tolist())  # A shifted grid needs one more tile each way.
        return cls(low, scale, tiles, shifts, min(size, MOST_TILES), size > MOST_TILES)


@lean_kernel
def find_tiles(tiling: Tiling, point: Array, indices: Array) -> None:
    """Write the (actions, tilings) indices of the weights of the tiles that hold `point`."""
    n_actions, n_tilings = indices.shape
    for grid in range(n_tilings):
        tile = unsigned(grid)
        for axis in range(len(point)):
            across = tiling.tiles[axis]
            place = min(max((point[axis] - tiling.low[axis]) * tiling.scale[axis], 0.0), across)
            cell = unsigned(place + tiling.shifts[grid, axis])
            if tiling.hashed:
                tile = (tile + (cell << unsigned(20))) * _STIR
                tile ^= tile >> unsigned(29)
            else:
                tile = tile * unsigned(across + 1) + cell
        first = (tile & unsigned(MOST_TILES - 1)) * unsigned(n_actions)
        for action in range(n_actions):
            indices[action, grid] = first + unsigned(action)


@lean_kernel
def find_each(tiling: Tiling, points: Array, indices: Array) -> None:
    """The same for each of many points."""
    for row in range(len(points)):
        find_tiles(tiling, points[row], indices[row])
