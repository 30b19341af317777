"""A perishable inventory of a million states, built from its rules and solved.

A shop orders up to 9 units a day, which arrive the next morning and keep for `life` days. The
state counts the units of each age, newest first, so there are 10 ** life states. The oldest are
sold first. After De Moor, Gijsbrechts and Boute (2022).

    python examples/perishable_inventory.py [life]

The default life of 4 takes seconds. A life of 6 has a million states, and takes 5 GB to build.
"""

import sys

import numpy as np
from scipy import stats

from mdp import MDP
from planners import solve

ORDERS = range(10)
DEMANDS = np.arange(13)
PROBABILITIES = stats.binom.pmf(DEMANDS, 12, 1 / 3)
PRICE, SHORTAGE, WASTE, HOLDING = 3, 5, 7, 1


def outcomes(stock, order):
    """One day, for a batch of states: `stock` has a row for each, and a column for each age."""
    this_old_or_older = stock[:, ::-1].cumsum(axis=1)[:, ::-1]
    total, oldest = this_old_or_older[:, 0], stock[:, -1]
    for demand, probability in zip(DEMANDS, PROBABILITIES, strict=True):
        left = np.minimum(stock, np.maximum(this_old_or_older - demand, 0))
        unmet, expired = np.maximum(demand - total, 0), np.maximum(oldest - demand, 0)
        held = total - demand + unmet - expired
        cost = PRICE * order + SHORTAGE * unmet + WASTE * expired + HOLDING * held
        yield np.column_stack([np.full(len(stock), order), left[:, :-1]]), probability, -cost


def inventory(life):
    return MDP.from_function((0,) * life, ORDERS, outcomes, discount=0.99, batched=True)


if __name__ == "__main__":
    life = int(sys.argv[1]) if len(sys.argv) > 1 else 4
    model = inventory(life)
    best = solve(model)
    print(model, best, sep="\n")
    for fresh in range(10):
        state = (fresh,) + (0,) * (life - 1)
        print(f"with {fresh} fresh units, order {best.policy[state]}")
