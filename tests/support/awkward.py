"""Awkward models of some thousands of states, and their optimum in extended precision.

The oracle is policy iteration on SciPy's sparse LU, corrected in long doubles. It shares no code
with the planners. Probabilities are sixty-fourths, so that they sum to exactly 1.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from mdp import MDP

ACTIONS, OUTCOMES = 3, 3


def _plane(rng, n, moves):
    side = int(n**0.5)
    cells = np.stack(np.divmod(np.arange(side**2), side), axis=1)[:, None, None]
    row, column = np.moveaxis(np.clip(cells + moves, 0, side - 1), -1, 0)
    return row * side + column


def _ahead(n, steps):
    return np.arange(n)[:, None, None] + steps


def _any(rng, n, low, high):
    return rng.integers(low, high, (n, ACTIONS, OUTCOMES))


# Each gives the (S, A, K) successors. The last state is the goal, if the model has one.
SHAPES = {
    "mixing": lambda rng, n: _any(rng, n // 3, 0, n // 3),
    "line": lambda rng, n: _ahead(n, np.tile([-1, 0, 1], (ACTIONS, 1))).clip(0, n - 1),
    "ring": lambda rng, n: _ahead(n, 2 * _any(rng, n, 0, 2) + 1) % n,
    "stages": lambda rng, n: (_ahead(n, 0) // 8 * 8 + _any(rng, n, 0, 90)).clip(0, n - 1),
    "acyclic": lambda rng, n: _ahead(n, _any(rng, n, 1, 60)).clip(0, n - 1),
    "renewal": lambda rng, n: (
        _ahead(n, _any(rng, n, 1, 40)).clip(0, n - 1) * (_any(rng, n, 0, 20) > 0)
    ),
    "map": lambda rng, n: _plane(
        rng, n, [[(0, 1), (1, 0), (-1, 0)], [(1, 0), (0, 1), (0, -1)], [(0, -1), (-1, 0), (1, 1)]]
    ),
    "islands": lambda rng, n: (
        (_ahead(n, 0) // 50 * 50 + _any(rng, n, 0, 50) + 50 * (_any(rng, n, 0, 40) == 0)) % n
    ),
    "deterministic": lambda rng, n: _any(rng, n, 0, n)[..., :1].repeat(OUTCOMES, axis=2),
}


@dataclass
class Awkward:
    """Row `s * A + a` of `matrix` is action a in state s. The states in `ends` are terminal."""

    matrix: sp.csr_array
    rewards: np.ndarray
    discount: float
    ends: np.ndarray

    def model(self):
        terminal = np.flatnonzero(self.ends).tolist() or None
        return MDP.from_arrays(self.matrix, self.rewards, discount=self.discount, terminal=terminal)

    def values(self, actions):
        """A policy's values. At discount 1 it must be sure to end."""
        n, live = self.ends.size, sp.diags_array(~self.ends * 1.0)
        pairs = np.arange(n) * ACTIONS + np.maximum(actions, 0)
        moves, rewards = live @ self.matrix[pairs], live @ self.rewards.ravel()[pairs]
        lu = splu((sp.eye_array(n) - self.discount * moves).tocsc(), diag_pivot_thresh=0)
        values, moves = np.zeros(n, np.longdouble), moves.astype(np.longdouble)
        for _ in range(4):
            values += lu.solve((rewards + self.discount * (moves @ values) - values).astype(float))
        return values

    def optimum(self, actions):
        """The optimal values, by improving `actions` until nothing is gained."""
        matrix, states = self.matrix.astype(np.longdouble), np.arange(self.ends.size)
        for _ in range(200):
            values = self.values(actions)
            q = self.rewards + self.discount * (matrix @ values).reshape(-1, ACTIONS)
            noise = 100 * np.finfo(np.longdouble).eps * (np.abs(values) + 1)
            better = (q.max(axis=1) > q[states, actions] + noise) & ~self.ends
            if not better.any():
                return values
            actions = np.where(better, q.argmax(axis=1), actions)
        raise AssertionError("the oracle did not settle")


def awkward(shape, discount, seed, *, pit=0.0, n=2000):
    """The seed decides on ties, scale and numbering. `pit` is the cost of an avoidable state."""
    rng = np.random.default_rng(seed)
    successors = SHAPES[shape](rng, n)
    n = len(successors)
    chances = (1 + rng.multinomial(64 - OUTCOMES, [1 / OUTCOMES] * OUTCOMES, (n, ACTIONS))) / 64
    rewards = rng.normal(size=(n, ACTIONS)) if seed % 2 else rng.integers(-2, 2, (n, ACTIONS)) * 1.0
    ends = np.zeros(n + 1, bool)
    if discount == 1 or seed % 3 == 0:
        rewards, ends[n - 1] = -np.abs(rewards) - (seed % 4 > 1), True
        rewards[:, 1:] -= 1 / 8  # Only action 0 may be free, and it always has a way to the goal.
        successors[:, 0, 0] = np.maximum(successors[:, 0, 0], np.arange(1, n + 1)).clip(0, n - 1)
    rewards *= [1, 1, 1e-4, 1e3, 1][seed % 5]

    # State n is the pit, or else harmless. At discount 1 it is left, slowly, for the goal.
    if pit:
        successors[rng.random(n) < 0.2, -1, -1] = n
    way_out = [n, n, n - 1 if discount == 1 or not pit else n]
    successors = np.r_[successors, [[way_out] * ACTIONS]]
    chances, rewards = np.r_[chances, chances[:1]], np.r_[rewards, [[-pit] * ACTIONS]]

    place = rng.permutation(n + 1) if rng.random() < 0.5 else np.arange(n + 1)
    old = np.argsort(place)
    starts = np.arange(0, chances.size + 1, OUTCOMES)
    entries = (chances[old].ravel(), place[successors[old]].ravel(), starts)
    matrix = sp.csr_array(entries, shape=((n + 1) * ACTIONS, n + 1))
    matrix.sum_duplicates()
    return Awkward(matrix, rewards[old], discount, ends[old])


def check_solution(case, solution):
    """The promise holds in every state, with a bound that is of use there."""
    actions = solution.policy.actions
    best, achieved, bounds = case.optimum(actions), case.values(actions), solution.error_bounds
    # Where a long double is only a double, the oracle is no better than what it judges.
    slack = 1e3 * np.finfo(np.longdouble).eps * (np.abs(best) + 1)
    assert (np.abs(solution.values - best) <= bounds + slack).all()
    assert (best - achieved <= 2 * bounds + slack).all()
    assert (bounds <= 1e-6 + 1e-7 * np.maximum(np.abs(best), np.median(np.abs(best)))).all()
    assert solution.error_bound == bounds.max()
    return best
