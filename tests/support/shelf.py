"""Small awkward models that know their own optimal values."""

from dataclasses import dataclass
from math import inf

import numpy as np

from mdp import MDP, gridworld, worlds


@dataclass
class Case:
    model: MDP
    values: list
    digits: float = 1e-9
    textbook_may_refuse: bool = False


def rows(discount, *listed, terminal=None):
    return MDP.from_transitions(listed, discount=discount, terminal=terminal)


def arrays(transitions, rewards, discount, **options):
    return MDP.from_arrays(transitions, rewards, discount=discount, layout="state_first", **options)


def self_loop(reward, discount):
    return arrays([[[1]]], [reward], discount)


def corridor():
    waits = [(s, "0 wait", s, 1, -1) for s in (0, 1)]
    return rows(1, *waits, (0, "1 go", 1, 1, -1), (1, "1 go", 2, 1, -1), terminal=[2])


def tempting_detour():
    listed = [("A", "wait", "A", 1, 0), ("A", "take", "B", 1, 1), ("B", "end", "B", 1, -2, True)]
    return rows(1, *listed)


def pit(cost):
    """State 2 costs this much a step, and the best policy never goes there."""
    first = [(0, "a", 0, 1, 1), (0, "b", 1, 1, 0), (0, "c", 2, 1, 5)]
    second = [(1, "a", 0, 0.5, 3), (1, "a", 1, 0.5, 3), (1, "b", 0, 1, 2)]
    return rows(0.95, *first, *second, (2, "a", 2, 1, -cost)).replace(start=0)


def ruin(goal, coins):
    listed = [
        (capital, coin, capital + move, chance, float(capital + move == goal))
        for capital in range(1, goal)
        for coin, win in enumerate(coins)
        for move, chance in ((1, win), (-1, 1 - win))
    ]
    return rows(1, *listed, terminal=[0, goal]).replace(start=1)


def queue(size):
    """Empty a queue. The free server is slower than the arrivals."""
    listed = [
        (jobs, server, min(jobs + move, size), chance, -cost - 0.1 * jobs)
        for jobs in range(1, size + 1)
        for server, (rate, cost) in enumerate([(0.2, 0), (0.35, 1), (0.6, 4)])
        for move, chance in ((1, 0.3), (-1, rate), (0, 0.7 - rate))
    ]
    return rows(1, *listed, terminal=[0]).replace(start=10)


def climb(height, ends=False, way_back=False):
    """Resting pays 1 at the bottom and 2 at the top, and most steps of the climb slip back."""
    listed = [(0, "rest", 0, 1, 1, ends), (height, "rest", height, 1, 2, ends)]
    listed += [(s, "climb", s + 1, 0.3, 0, False) for s in range(height)]
    listed += [(s, "climb", max(s - 1, 0), 0.7, 0, False) for s in range(height)]
    return rows(1, *listed, *[(height, "climb", 0, 1, 0, False)] * way_back).replace(start=0)


SWAP = [[[0, 1]], [[1, 0]]]
SHELF = {
    "offset": lambda: Case(
        arrays([[[0.9, 0.1]], [[0.1, 0.9]]], [0, 2], 0.99), [95.192308, 104.807692], 1e-6
    ),
    "slow loop": lambda: Case(self_loop(1, 0.999), [1000]),
    "huge reward": lambda: Case(self_loop(1e9, 0.99), [1e11], 1e-3),
    "no rewards": lambda: Case(arrays(SWAP, [0, 0], 0.9), [0, 0]),
    "no rewards, undiscounted": lambda: Case(arrays(SWAP, [0, 0], 1), [0, 0]),
    "equal cycle": lambda: Case(arrays(SWAP, [3, 3], 0.9), [30, 30]),
    "discount 0": lambda: Case(arrays(SWAP, [3, 1], 0), [3, 1]),
    "reward on an outcome": lambda: Case(
        rows(0.5, (0, 0, 0, 0.75, 4), (0, 0, 0, 0.25, -8, True)), [1.6]
    ),
    "uneven actions": lambda: Case(
        rows(0.9, (0, 0, 1, 1, -5), (1, 0, 1, 1, -1), (1, 1, 1, 1, -2)), [-14, -10]
    ),
    "terminal with a row": lambda: Case(
        arrays([[[0, 1]], [[0, 1]]], [2, 7], 0.9, terminal=[1]), [2, 0]
    ),
    "a forbidding penalty": lambda: Case(arrays([[[1], [1]]], [[-1e30, 1]], 0.9), [10]),
    "corridor": lambda: Case(corridor(), [-2, -1, 0]),
    "coordinates": lambda: Case(
        gridworld("..T\n...", discount=1, step_reward=-1), [-2, -1, 0, -3, -2, -1]
    ),
    "stalling is best": lambda: Case(
        rows(1, (0, "a", 0, 1, 0), (0, "b", 0, 1, -1, True)), [0], textbook_may_refuse=True
    ),
    "tempting detour": lambda: Case(tempting_detour(), [0, -2], textbook_may_refuse=True),
    "rare ending": lambda: Case(rows(1, (0, 0, 0, 1 - 1e-5, 1), (0, 0, 0, 1e-5, 1, True)), [1e5]),
    "gambler's ties": lambda: Case(
        worlds.gambler(goal=8, win=0.3),
        [0, 0.027, 0.09, 0.153, 0.3, 0.363, 0.51, 0.657, 0],
    ),
    "dead end": lambda: Case(
        rows(
            1,
            (0, "risk", 1, 0.01, 50),
            (0, "risk", 0, 0.99, 50, True),
            (0, "safe", 0, 1, -3, True),
            (1, "safe", 1, 1, -1),
        ),
        [-3, -inf],
    ),
    "all is lost": lambda: Case(self_loop(-1, 1), [-inf]),
    "losing cycle with a prize": lambda: Case(
        rows(1, (0, "on", 1, 1, 1), (1, "on", 0, 1, -2), (1, "out", 1, 1, 0, True)), [1, 0]
    ),
    "cancelling cycle with a better exit": lambda: Case(
        rows(1, (0, "on", 1, 1, 1), (1, "on", 0, 1, -1), (0, "exit", 0, 1, 5, True)),
        [5, 4],
        textbook_may_refuse=True,
    ),
    "fair bets for ever": lambda: Case(rows(1, (0, 0, 0, 0.1, 0.9), (0, 0, 0, 0.9, -0.1)), [0]),
    "unreachable state": lambda: Case(arrays(np.eye(2)[:, None], [1, 2], 0.5, start=0), [2, 4]),
}
