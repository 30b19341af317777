"""Large models with long paths, free boundaries or many near ties. Each takes a side or a count."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import minimum_spanning_tree

from benchmarks.families.model import SLIPS, Model, grid_moves, packed


def maze(side: int) -> Model:
    """A slippery maze with one route between any two cells."""
    cells, (_, _, moves) = np.arange(side**2), grid_moves(side)
    lengths = 1 + np.random.default_rng(0).random(2 * cells.size)
    edges = cells.repeat(2), moves[:, 1:3].ravel()
    tree = minimum_spanning_tree(sp.csr_matrix((lengths, edges), (cells.size, cells.size)))
    is_open = np.asarray((tree + tree.T)[cells.repeat(4), moves.ravel()]).reshape(-1, 4) > 0
    rewards = np.full((cells.size, 4), -1e-3)
    rewards[-1] = -np.inf
    moves = np.where(is_open, moves, cells[:, None])
    return packed(moves[:, SLIPS], np.array([0.8, 0.1, 0.1]), rewards, 1.0)


def lake(side: int, discount: float = 0.9999) -> Model:
    """FrozenLake with a hole in one cell of fifty."""
    successors = grid_moves(side)[2][:, SLIPS]
    ends = np.random.default_rng(0).random(side**2) < 0.02
    ends[[0, -1]] = False, True
    rewards = np.where(ends[:, None], -np.inf, (successors == side**2 - 1).mean(axis=2))
    return packed(successors, np.full(3, 1 / 3), rewards, discount)


def option(side: int) -> Model:
    """Optimal stopping: an American put on two assets, over a fixed time on a finer grid."""
    n, (row, column, moves) = side**2, grid_moves(side)
    successors = np.stack([moves, np.full_like(moves, n)], axis=1)
    basket = (np.exp(2 * row / side - 1) + np.exp(2 * column / side - 1)) / 2
    rewards = np.r_[np.c_[np.zeros(n), np.maximum(1.1 - basket, 0)], [[-np.inf] * 2]]
    return packed(np.r_[successors, successors[:1]], np.full(4, 0.25), rewards, 1 - 10 / n)


def diffusion(side: int) -> Model:
    """Collect rewards until a random walk reaches the edge, by choosing the axis of its noise."""
    row, column, moves = grid_moves(side)
    noises = np.array([[0.45, 0.05, 0.45, 0.05], [0.05, 0.45, 0.05, 0.45], [0.25] * 4])
    density = 1 + np.sin(9 * row / side) * np.cos(7 * column / side)
    rewards = np.outer(density, [10, 11, 12]) / side**2
    rewards[(np.minimum(row, column) == 0) | (np.maximum(row, column) == side - 1)] = -np.inf
    return packed(moves[:, None], noises, rewards, 1.0)


def racetrack(side: int) -> Model:
    """A car winds between walls, sometimes fails to accelerate, and starts again after a crash."""
    y, x, *speeds = (a[:, None] for a in np.indices((side, side, 7, 7)).reshape(4, -1))

    def driven(pushes):
        down, right = (np.clip(v + push, 0, 6) for v, push in zip(speeds, pushes, strict=True))
        row, column = y + down - 3, x + right - 3
        crashes = (np.minimum(row, column) < 0) | (np.maximum(row, column) >= side)
        crashes |= (row // 4 % 5 == 4) & np.where(row // 20 % 2, column > 10, column < side - 10)
        return np.where(crashes, 24, ((row * side + column) * 7 + down) * 7 + right)

    pushes = np.indices((3, 3)).reshape(2, -1) - 1
    rewards = np.where(y >= side - 2, -np.inf, np.full(9, -0.01))
    successors = np.stack([driven(pushes), driven(0 * pushes)], axis=2)
    return packed(successors, np.array([0.9, 0.1]), rewards, 1.0)


def gambler(goal: int) -> Model:
    """The probability of reaching the goal, with six stakes that span several magnitudes."""
    capital = np.arange(goal + 1)[:, None]
    stakes = (goal ** np.linspace(0.3, 1, 6) / 2).astype(int)
    stakes = np.minimum(np.minimum(capital, goal - capital), stakes)
    rewards = np.where(stakes > 0, 0.47 * (capital + stakes == goal), -np.inf)
    successors = np.stack([capital + stakes, capital - stakes], axis=2)
    return packed(successors, np.array([0.47, 0.53]), rewards, 1.0)
