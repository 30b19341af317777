"""The arrays that stand for a model, and ways to make them."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array = NDArray[Any]

SLIPS = (np.arange(4)[:, None] + [0, 1, -1]) % 4
"""For each move on a grid: itself, and the moves to either side."""


class Model(NamedTuple):
    """Transitions, rewards to maximise, and a discount."""

    transitions: sp.csr_matrix
    rewards: Array
    discount: float


def packed(successors: Array, chances: Array, rewards: Array, discount: float) -> Model:
    """Pack K outcomes a pair, broadcast to (S, A, K). Repeats are merged and zeros dropped."""
    n, n_actions = rewards.shape
    shape = np.broadcast_shapes(successors.shape, chances.shape, (n, n_actions, 1))
    successors, chances = np.broadcast_to(successors, shape), np.broadcast_to(chances, shape)
    kept = (chances > 0) & np.isfinite(rewards)[..., None]
    indptr = np.r_[0, np.cumsum(kept.sum(axis=2))]
    entries = (chances[kept], successors[kept].astype(np.int32), indptr)
    matrix = sp.csr_matrix(entries, shape=(n * n_actions, n))
    matrix.sum_duplicates()
    return Model(matrix, np.ascontiguousarray(rewards, dtype=float), discount)


def grid_moves(side: int) -> tuple[Array, Array, Array]:
    """Each cell's row and column in a square, and the cells above, to the right, below and left."""
    row, column = np.divmod(np.arange(side**2), side)
    rows = np.clip(row[:, None] + [-1, 0, 1, 0], 0, side - 1)
    return row, column, rows * side + np.clip(column[:, None] + [0, 1, 0, -1], 0, side - 1)


def jitter(seed: int, count: int) -> Array:
    """Factors within 3% of 1."""
    return np.random.default_rng(seed).uniform(0.97, 1.03, count)


def uniformised(states: Array, moves: list[Array], rates: Array) -> tuple[Array, Array]:
    """Outcomes of a continuous-time chain with (A, K) `rates`, seen at the ticks of one clock."""
    chances = rates / rates.sum(axis=1).max()
    staying = np.clip(1 - chances.sum(axis=1, keepdims=True), 0, 1).round(15)
    return np.stack([*moves, states], axis=1)[:, None], np.hstack([chances, staying])[None]
