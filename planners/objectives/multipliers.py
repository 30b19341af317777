"""Good guesses at the price of a single bound, which save `constrained` some solves.

On a large model cost falls smoothly with price, and a mixture's own price only halves the distance
to the right one. That price is sure to finish, so it takes over after a few guesses.
"""

import numpy as np

from mdp._utils.arrays import Array
from planners.objectives.mixtures import Plans

_GUESSES = 8
_PAST = 0.03  # A mixture needs a plan on each side of the bound, so a guess goes a little past.


def first_price(plans: Plans) -> Array:
    """The price at which cost varies over the model as much as reward does."""
    reward, cost = plans.amounts[:, plans.model.available].std(axis=1)
    return np.array([reward / cost if reward and cost else 1.0])


def next_price(plans: Plans, prices: Array, limits: Array) -> Array:
    """Where a cubic through the two nearest plans puts the least ceiling; or else `prices`."""
    from scipy.interpolate import CubicHermiteSpline

    if len(limits) > 1 or not 2 <= len(plans.priced) <= _GUESSES or plans.repeated:
        return prices
    tried, rewards, costs = np.array(sorted(plans.priced)).T
    excess = costs - limits[0]
    low, high = tried[excess > 0].max(initial=0), tried[excess <= 0].min(initial=np.inf)
    order = np.argsort(np.abs(excess))
    two, nearest = np.sort(order[:2]), tried[order[0]]
    if not np.ptp(tried[two]):
        return prices
    ceiling = CubicHermiteSpline(tried[two], (rewards - tried * excess)[two], -excess[two])
    roots = ceiling.derivative().roots()
    guesses = [x for x in roots + _PAST * (roots - nearest) if low < x < high]
    return np.array([min(guesses, key=lambda x: abs(x - nearest))]) if guesses else prices
