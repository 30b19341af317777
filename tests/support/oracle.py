"""Answers by enumerating every policy in exact arithmetic. It shares no code with the planners."""

import itertools
import math
from fractions import Fraction

import numpy as np

from mdp import MDP

END = "end"


class Oracle:
    """A small problem given as rows of (state, action, next state, probability, reward)."""

    def __init__(self, rows, discount):
        self.rows, self.discount = rows, Fraction(discount)
        self.states = sorted({row[0] for row in rows})
        self.options = {s: sorted({row[1] for row in rows if row[0] == s}) for s in self.states}

    def model(self):
        rows = [(s, a, s if t == END else t, float(p), r, t == END) for s, a, t, p, r in self.rows]
        return MDP.from_transitions(rows, discount=float(self.discount))

    def policies(self):
        for actions in itertools.product(*self.options.values()):
            yield dict(zip(self.states, actions, strict=True))

    def chain(self, policy):
        moves = {s: dict.fromkeys([*self.states, END], Fraction(0)) for s in self.states}
        rewards = dict.fromkeys(self.states, Fraction(0))
        for s, a, t, p, r in self.rows:
            if policy[s] == a:
                moves[s][t] += Fraction(p)
                rewards[s] += Fraction(p) * Fraction(r)
        return moves, rewards

    def gains(self, policy):
        """(1 - g) V at a discount g so near 1 that it is the gain to 30 places."""
        near = 1 - Fraction(1, 10**40)
        values = solve_exactly(self.states, *self.chain(policy), near)
        return {s: (1 - near) * value for s, value in values.items()}

    def values(self, policy):
        moves, rewards = self.chain(policy)
        if self.discount < 1:
            return solve_exactly(self.states, moves, rewards, self.discount)
        reach = {s: reachable(moves, s) for s in self.states}
        closed = [s for s in reach if END not in reach[s] and all(s in reach[t] for t in reach[s])]
        gains = self.gains(policy) if closed else {}
        values = dict.fromkeys(closed, Fraction(0))
        values |= solve_exactly([s for s in self.states if s not in closed], moves, rewards, 1)
        for s in self.states:
            for t in reach[s] & set(closed):
                if rewards[t] != 0:
                    level = abs(gains[t]) < Fraction(1, 10**30)
                    values[s] += math.nan if level else math.copysign(math.inf, gains[t])
        return values

    def all_values(self):
        return [self.values(policy) for policy in self.policies()]


def reachable(moves, state):
    seen, frontier = {state}, [state]
    while frontier:
        new = {t for t, p in moves.get(frontier.pop(), {}).items() if p} - seen
        seen |= new
        frontier += new
    return seen


def solve_exactly(states, moves, rewards, discount):
    table = [[(s == t) - discount * moves[s][t] for t in states] + [rewards[s]] for s in states]
    for k, row in enumerate(table):
        row[:] = [x / row[k] for x in row]
        for other in table:
            if other is not row and other[k]:
                other[:] = [x - other[k] * y for x, y in zip(other, row, strict=True)]
    return {s: row[-1] for s, row in zip(states, table, strict=True)}


def random_oracle(seed, discount):
    """Few, small rewards and sparse moves, so that ties, loops and dead ends are common."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 6))
    rewards = [[0, 0, 0, -1, 1], [0, 0, -1, -2], [-3, -2, -1, 0, 1], [-1, 1, -1, 0]][seed % 4]
    splits = [[8], [8], [4, 4], [1, 7], [2, 3, 3]]
    scale = [1, 1, 1, 0.1, 2.0**30][seed % 5]
    rows = []
    for state in range(n):
        for action in rng.choice(3, size=rng.integers(1, 4), replace=False):
            reward = int(rng.choice(rewards)) * (scale if discount < 1 or scale > 1 else 1)
            for eighths in splits[rng.integers(len(splits))]:
                ends = rng.random() < 0.2
                paid = reward + (int(rng.integers(-2, 5)) if ends else 0)
                target = END if ends else int(rng.integers(n))
                rows.append((state, int(action), target, Fraction(eighths, 8), paid))
    return Oracle(rows, discount)


def distance(a, b):
    """The exact gap between two values, either of which may be infinite."""
    if a == b:
        return 0
    return abs(Fraction(a) - Fraction(b)) if math.isfinite(a) and math.isfinite(b) else math.inf
