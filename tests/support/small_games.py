"""Small games, and their answers by trying every pair of strategies."""

from itertools import product

import numpy as np

from mdp import Game


def from_rules(rules, discount=1.0, start=None):
    """`rules[state]` is `(player, {action: [(next_state, probability, reward), ...]})`."""
    return Game.from_function(
        next(iter(rules)) if start is None else start,
        lambda state: rules[state][0],
        lambda state: list(rules[state][1]) if state in rules else [],
        lambda state, action: rules[state][1][action],
        discount=discount,
    )


def random_rules(rng, kind, n=4):
    """Any player may move anywhere, so some move twice running.

    In a "leaky" game every move may end it. In a "prize" game only ending pays, and players can
    often stall. In a "loose" game they can stall, and moves pay too.
    """
    rules = {}
    for state in range(n):
        moves = {}
        for action in "abc"[: rng.integers(1, 4)]:
            targets = [*rng.integers(0, n + 1, rng.integers(1, 3)), *[n] * (kind == "leaky")]
            pays = [x == n or (kind != "prize" and rng.random() < 0.3) for x in targets]
            chances = rng.integers(1, 4, len(targets))
            rewards = rng.integers(-2, 3, len(targets)) * pays
            moves[action] = list(zip(targets, chances / chances.sum(), rewards, strict=True))
        rules[state] = int(rng.integers(2)), moves
    return rules


def played(rules, choices, discount):
    """Player 0's values, if `choices[state]` is an action or a dict of their chances.

    They are totals over 2^30 moves, so an endless gain is some millions.
    """
    n = len(rules)
    step = np.zeros((n + 1, n + 1))
    step[n, n] = 1
    for state, choice in choices.items():
        for action, weight in choice.items() if isinstance(choice, dict) else [(choice, 1)]:
            for target, chance, reward in rules[state][1][action]:
                step[state, n] += weight * chance * reward
                if target < n:
                    step[state, target] += weight * chance * discount
    return np.linalg.matrix_power(step, 2**30)[:n, n]


def strategies(rules, player):
    states = [state for state in rules if rules[state][0] == player]
    choices = product(*(rules[state][1] for state in states))
    return [dict(zip(states, each, strict=True)) for each in choices]


def secured(rules, choices, player, discount):
    """Player 0's values, if `player` makes these choices and the other replies at its best."""
    own = {state: choice for state, choice in choices.items() if rules[state][0] == player}
    values = [played(rules, own | reply, discount) for reply in strategies(rules, 1 - player)]
    return np.max(values, axis=0) if player else np.min(values, axis=0)


def minimax(rules, discount):
    return np.max([secured(rules, each, 0, discount) for each in strategies(rules, 0)], axis=0)


def nim(*piles, discount=1.0):
    """Whoever takes the last object wins. A state is the piles and the player."""

    def outcomes(state, move):
        (*left, player), (pile, count) = state, move
        left[pile] -= count
        yield (*left, 1 - player), 1, 0 if any(left) else 1 - 2 * player

    def moves(state):
        return [(pile, n + 1) for pile, size in enumerate(state[:-1]) for n in range(size)]

    return Game.from_function(
        (*piles, 0), lambda state: state[-1], moves, outcomes, discount=discount
    )
