"""Tile coding (Albus, 1975; Sutton and Barto, Section 9.5.4)."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, require_memory
from mdp._utils.kernels import lean_kernel, unsigned
from mdp._utils.spaces import NUMERIC
from mdp.continuous.classic import CartPole
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.envs.problem import Problem
from mdp.errors import PolicyError
from mdp.models.model import MDP

MAX_TILES = 2**20
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: 2^64 over the golden ratio.


@dataclass(frozen=True)
class TileCoding:
    """Grids over the observations, each offset a little. A point is in one tile of each grid.

    Each action has a weight for each tile. Past 2^20 tiles, they are hashed to that many.

    Args:
        tilings: How many grids. The k-th is offset by (k, 3k, 5k, ...) / `tilings` of a tile.
        tiles: How many tiles span the bounds: one number, or one for each coordinate.
        bounds: A (low, high) for each coordinate; a point outside is clipped to them. By default
            the observation space's, or on an MDP the range of its states.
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


class Tilings(NamedTuple):
    """A TileCoding as arrays, for kernels. `size` is the number of weights of each action."""

    low: Array
    scale: Array
    tiles: Array
    offsets: Array
    size: int
    hashed: bool

    @classmethod
    def of(cls, coding: TileCoding, bounds: Any) -> "Tilings":
        """The tilings that span `bounds`."""
        low, high = np.array(bounds, float).T.copy()
        if np.ndim(coding.tiles) and np.size(coding.tiles) != len(low):
            raise ValueError(f"tiles must be one number or {len(low)}, not {coding.tiles}")
        tiles, count = np.full(len(low), coding.tiles), coding.tilings
        scale = np.divide(tiles, high - low, out=np.zeros(len(low)), where=high > low)
        offsets = np.outer(range(count), 2 * np.arange(len(low)) + 1) % count / count
        # An offset grid needs one more tile on each axis.
        size = count * prod((tiles + 1).tolist())
        return cls(low, scale, tiles, offsets, min(size, MAX_TILES), size > MAX_TILES)


@lean_kernel
def find_tiles(tilings: Tilings, point: Array, indices: Array) -> None:
    """Write the (actions, tilings) indices of the weights of the tiles that contain `point`."""
    n_actions, n_tilings = indices.shape
    for tiling in range(n_tilings):
        tile = unsigned(tiling)
        for axis in range(len(point)):
            n_tiles = tilings.tiles[axis]
            scaled = min(max((point[axis] - tilings.low[axis]) * tilings.scale[axis], 0.0), n_tiles)
            cell = unsigned(scaled + tilings.offsets[tiling, axis])
            if tilings.hashed:
                tile = (tile + (cell << unsigned(20))) * _HASH_MULTIPLIER
                tile ^= tile >> unsigned(29)  # Only the low bits are kept, so mix the high ones in.
            else:
                tile = tile * unsigned(n_tiles + 1) + cell
        first = (tile & unsigned(MAX_TILES - 1)) * unsigned(n_actions)
        for action in range(n_actions):
            indices[action, tiling] = first + unsigned(action)


@lean_kernel
def _find_tiles_of_batch(tilings: Tilings, points: Array, indices: Array) -> None:
    for row in range(len(points)):
        find_tiles(tilings, points[row], indices[row])


class TileEncoder:
    """Converts a batch of observations to the indices of their active tiles, and values of 1."""

    def __init__(self, coding: TileCoding, space: Space[Any], bounds: Array, n_actions: int):
        if coding.bounds is not None and len(coding.bounds) != len(bounds):
            raise ValueError(f"bounds needs a (low, high) for each of {len(bounds)} coordinates")
        self.bounds = bounds if coding.bounds is None else np.array(coding.bounds)
        # Some envs write the largest float for "no bound".
        if (unbounded := ~(np.abs(self.bounds) < 1e30).all(axis=1)).any():
            raise ValueError(
                f"coordinate {unbounded.argmax()} of the observations has no bounds to lay tiles "
                f"between: pass TileCoding(bounds=...), with {len(bounds)} pairs (low, high)"
            )
        self.tilings, self._space = Tilings.of(coding, self.bounds), space
        self.n_features, self.shape = self.tilings.size * n_actions, (n_actions, coding.tilings)
        require_memory(24 * self.n_features, f"Learning {self.n_features:,} weights")

    @classmethod
    def on_env(cls, coding: TileCoding, problem: Problem, n_actions: int) -> "TileEncoder":
        """Tiles over an env's observations. CartPole's unbounded velocities get usual ranges."""
        space = problem.observation_space
        bounds = np.vstack([_bounds_of(leaf) for leaf, _ in _leaves(space, None)])
        known = not np.isfinite(bounds).all() and has_dynamics(problem)
        if known and isinstance(dynamics := dynamics_of(problem), CartPole):
            bounds = np.array(dynamics.default_grid().bounds)
        return cls(coding, space, bounds, n_actions)

    def __call__(self, observations: Any, available: Array | None = None) -> tuple[Array, Array]:
        points = _coordinates(self._space, observations)
        indices = np.empty((len(points), *self.shape), np.uint32)
        _find_tiles_of_batch(self.tilings, points, indices)
        return indices, np.ones(indices.shape)


def state_coordinates(model: MDP, states: Array) -> Array:
    """Points for these states: their observations, or else features, grid cells or labels."""
    if model.observations is not None:
        return _coordinates(model.observations.space, model.observations[states])
    if model.features is not None:
        return np.array(model.features[states], float)
    if model.grid is not None:
        return model.grid.cells[states].astype(float)
    try:
        points = np.array([model.state_labels[state] for state in states.tolist()])
    except ValueError:
        points = np.array([None])
    if points.dtype.kind not in "biuf":
        raise ValueError(
            "tiles need states that are numbers, or tuples of numbers. Give this model's states "
            "coordinates, with model.replace(features=table)"
        )
    return points.reshape(len(states), -1).astype(float)


def _coordinates(space: Space[Any], observations: Any) -> Array:
    """A batch of observations as an (n, d) array."""
    columns = []
    for leaf, batch in _leaves(space, observations):
        numbers = np.asarray(batch, float)
        if numbers.shape[1:] != leaf.shape or not numbers.ndim or np.isnan(numbers).any():
            raise PolicyError(f"{observations!r} is not a batch of observations from {space}")
        columns.append(numbers.reshape(len(numbers), -1))
    return np.ascontiguousarray(np.hstack(columns))


def _leaves(space: Space[Any], batch: Any) -> Iterator[tuple[Space[Any], Any]]:
    """The numeric spaces inside nested Dict and Tuple spaces, each with its part of `batch`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _leaves(space[key], None if batch is None else batch[key])  # type: ignore[index]
    elif isinstance(space, NUMERIC):
        yield space, batch
    else:
        raise ValueError(f"tiles need numbers, not a {type(space).__name__}: pass a function")


def _bounds_of(space: Any) -> Array:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = space.start, space.start + count - 1
    return np.column_stack([np.ravel(low), np.ravel(high)]).astype(float)
