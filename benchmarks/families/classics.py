"""Well-known problems from queueing, games, pricing and learning."""

from itertools import permutations

import numpy as np
import scipy.sparse as sp

from benchmarks.families.model import Model, packed


def polling(size: int = 28, discount: float = 0.9999) -> Model:
    """Three queues and one server, which is slow to move from one to another."""
    states, strides = np.arange(3 * size**3), size ** np.arange(2, -1, -1)
    place, *lengths = np.unravel_index(states, (3, size, size, size))
    queues, wanted = np.stack(lengths, axis=1), np.arange(3)
    served = states[:, None] - strides * (queues > 0)
    moved = states[:, None] + (wanted - place[:, None]) * size**3
    there = wanted == place[:, None]
    successors = np.empty((states.size, 3, 5), np.int32)
    successors[..., :3] = (states[:, None] + strides * (queues < size - 1))[:, None]
    successors[..., 3], successors[..., 4] = np.where(there, served, moved), states[:, None]
    chances = np.where(there[..., None], [0.2, 0.15, 0.1, 0.55, 0], [0.2, 0.15, 0.1, 0.1, 0.45])
    costs = np.repeat((queues @ [0.001, 0.002, 0.004])[:, None], 3, axis=1)
    return packed(successors, chances, -costs, discount)


def dice(goal: int = 500) -> Model:
    """Pig for one player, in the fewest turns: each banked score is a component with a hub."""
    banked, held = np.nonzero(np.add.outer(np.arange(goal), np.arange(goal)) < goal)
    n, number = banked.size, np.full((goal + 6, goal + 6), banked.size)
    number[banked, held] = np.arange(n)
    successors = np.full((n + 1, 2, 6), n)
    successors[:n, 0] = number[banked[:, None], np.c_[0 * held, held[:, None] + np.arange(2, 7)]]
    successors[:n, 1] = number[banked + held, 0][:, None]
    rewards = np.r_[np.c_[np.full(n, -1 / 6), np.where(held > 0, -1, -np.inf)], [[-np.inf] * 2]]
    return packed(successors, np.full(6, 1 / 6), rewards, 1.0)


def sysadmin(count: int = 10, discount: float = 0.9995) -> Model:
    """Dense rows: computers in a ring fail and infect each other, and one is rebooted a step."""
    up = np.arange(2**count)[:, None] >> np.arange(count) & 1
    lasts = np.where(up, 0.9 + 0.095 * np.roll(up, 1, axis=1), 0.002)
    lasts = np.where(np.eye(count + 1, count, dtype=bool), 0.6, lasts[:, None]).reshape(-1, count)
    rows = np.exp(np.log(lasts) @ up.T + np.log1p(-lasts) @ (1 - up.T))
    rewards = (up @ np.linspace(0.05, 0.15, count))[:, None] - np.r_[np.full(count, 0.03), 0]
    return Model(sp.csr_matrix(rows / rows.sum(axis=1, keepdims=True)), rewards, discount)


def pricing(size: int = 400, moods: int = 40, prices: int = 120, discount: float = 0.9995) -> Model:
    """Many actions: goods trickle in, the market's mood drifts, and the seller names a price."""
    states = np.arange(size * moods)
    (mood, stock), price = np.divmod(states, size), np.linspace(0.2, 3, prices)
    moves = [
        states - (stock > 0),
        states + (stock < size - 1),
        states + size * (mood < moods - 1),
        states - size * (mood > 0),
        states,
    ]
    chances = np.full((states.size, prices, 5), 0.02)
    chances[..., 0] = 0.7 * np.exp(-price / (0.5 + mood / moods)[:, None])
    chances[..., 1] = 0.2
    chances[..., 4] = 1 - chances[..., :4].sum(axis=2)
    rewards = price * chances[..., 0] * (stock > 0)[:, None] - 1e-4 * stock[:, None]
    return packed(np.stack(moves, axis=1)[:, None], chances, rewards, discount)


def pancakes(count: int = 9, discount: float = 0.999) -> Model:
    """A large puzzle with no chance: sort a stack by flipping its top, at a cost by weight."""
    stacks, digits = np.array(list(permutations(range(count)))), count ** np.arange(count)[::-1]
    flipped = [np.c_[stacks[:, k::-1], stacks[:, k + 1 :]] @ digits for k in range(1, count)]
    ahead = np.searchsorted(stacks @ digits, np.stack(flipped, axis=1))
    rewards = -0.01 * np.cumsum(stacks + 1, axis=1)[:, 1:]
    rewards[0] = -np.inf
    return packed(ahead[..., None], np.ones(1), rewards, discount)


def trials(length: int = 44, discount: float = 0.998) -> Model:
    """A Bayesian bandit of two arms, which are both replaced at will or after `length` pulls."""
    counts = np.argwhere(np.indices((length + 1,) * 4, np.int16).sum(axis=0) <= length)
    number = np.zeros((length + 2,) * 4, np.int32)
    number[*counts.T] = np.arange(len(counts))
    successors = np.zeros((len(counts), 3, 2), np.int32)
    for k, step in enumerate(np.eye(4, dtype=int)):
        successors[:, k // 2, k % 2] = number[*(counts + step).T]
    wins = (counts[:, ::2] + 1) / (counts[:, ::2] + counts[:, 1::2] + 2)
    wins = np.c_[wins, np.zeros(len(counts))]
    return packed(successors, np.stack([wins, 1 - wins], axis=2), wins, discount)
