"""Models that are timed only for their growth, up to about a million states."""

import numpy as np
from scipy import stats

from benchmarks.families.model import Model, grid_moves, packed


def warehouse(side: int, discount: float = 0.995) -> Model:
    """A robot drifts through a cube of shelves, and one in 500 gives a reward at each visit."""
    rng, states = np.random.default_rng(3), np.arange(side**3)
    neighbours = [
        np.where(states // stride % side == edge, states, states + step * stride)
        for step, edge in ((1, side - 1), (-1, 0))
        for stride in (side**2, side, 1)
    ]
    stocked = rng.random(states.size) < 1 / 500
    rewards = np.outer(stocked * rng.exponential(size=states.size), np.ones(6))
    chances = np.where(np.eye(6), 0.75, 0.05)
    return packed(np.stack(neighbours, axis=1)[:, None], chances, rewards, discount)


def villages(count: int, size: int = 400, discount: float = 0.9995) -> Model:
    """Nearly decomposable: a ring of clusters that mix fast, each left once in 500 steps."""
    rng, shape = np.random.default_rng(9), (count * size, 3, 5)
    village = np.arange(count).repeat(size)
    hops = rng.integers(-2, 3, shape) * (np.arange(5) == 0)
    successors = (village[:, None, None] + hops) % count * size + rng.integers(size, size=shape)
    rewards = rng.random(count)[village, None] + rng.random(shape[:2])
    return packed(successors, np.array([2, 249.5, 249.5, 249.5, 249.5]) / 1000, rewards, discount)


def battery(charges: int, prices: int, discount: float = 0.9998) -> Model:
    """Arbitrage: a battery buys and sells at a mean-reverting price, which follows the hour."""
    hour, price, charge = (x[:, None] for x in np.indices((24, prices, charges)).reshape(3, -1))
    level = np.clip(charge + np.array([-3, -1, 0, 1, 3]), 0, charges - 1)
    rising = 0.3 - 0.2 * (price / prices - 0.5) + 0.1 * np.sin(np.pi * hour / 12)
    chances = np.stack([0.6 - rising, np.full(rising.shape, 0.4), rising], axis=2)
    next_price = np.clip(price[..., None] + np.arange(-1, 2), 0, prices - 1)
    successors = ((hour[..., None] + 1) % 24 * prices + next_price) * charges + level[..., None]
    bought = level - charge
    rewards = -0.02 * (price / prices * bought + 0.02 * bought**2)
    return packed(successors, chances, rewards, discount)


def pursuit(side: int) -> Model:
    """Catch a target that wanders at random on a grid, in the fewest steps. Both are the state."""
    cells, moved = side**2, grid_moves(side)[2]
    hunter, target = np.divmod(np.arange(cells**2), cells)
    fled = np.c_[moved, np.arange(cells)][target]
    rewards = np.where((hunter == target)[:, None], -np.inf, np.full(4, -1.0))
    return packed(moved[hunter][..., None] * cells + fled[:, None], np.full(5, 0.2), rewards, 1.0)


def switches(count: int, discount: float = 0.999) -> Model:
    """A hypercube: faults flip a few of many switches, and a repair resets one of three groups."""
    rng, states = np.random.default_rng(0), np.arange(2**count)
    flipped = states[:, None] ^ 1 << (states[:, None] * 7 + np.arange(4) * 5) % count
    groups = [sum(1 << bit for bit in range(first, count, 3)) for first in range(3)]
    successors = np.empty((states.size, 4, 5), np.int32)
    successors[..., :4], successors[..., 4] = flipped[:, None], states[:, None] & ~np.r_[0, groups]
    faults = (states[:, None] >> np.arange(count) & 1) @ rng.uniform(0.005, 0.02, count)
    costs = faults[:, None] + [0, 0.05, 0.05, 0.05]
    return packed(successors, np.array([0.2, 0.2, 0.2, 0.2, 0.2]), -costs, discount)


def hierarchy(size: int, discount: float = 0.9999) -> Model:
    """A random tree: climb, descend or cross to a sibling, with rewards at the leaves."""
    rng, nodes = np.random.default_rng(0), np.arange(size)
    parent = (nodes * rng.uniform(0.3, 0.6, size)).astype(int)
    first, last = nodes.copy(), nodes.copy()
    first[parent[::-1]], last[parent] = nodes[::-1], nodes
    near = np.c_[parent, first, last, last[parent]]
    rewards = np.outer((last == nodes) * rng.exponential(0.01, size), np.ones(4))
    return packed(near[:, None], 0.1 + 0.6 * np.eye(4), rewards, discount)


def roads(size: int) -> Model:
    """Cross a map of towns in random order, each joined to six near ones, with wrong turnings."""
    from scipy.spatial import KDTree

    places = np.random.default_rng(0).random((size, 2))
    distances, near = KDTree(places).query(places, np.arange(2, 8))
    # One more road leads to a town nearer the goal, so that none is cut off.
    remoteness = np.hypot(*(places - places[0]).T)
    inward = KDTree(places).query(places + (places[0] - places) * 2 / size**0.5, 1)[1]
    near[:, 5] = np.where(remoteness[inward] < remoteness, inward, near[:, 5])
    distances[:, 5] = np.hypot(*(places[near[:, 5]] - places).T)
    near[remoteness < 10 / size**0.5, 5] = 0
    rewards = -(10 * distances + 1e-3)
    rewards[0] = -np.inf
    turnings = (np.arange(6)[:, None] + np.arange(2)) % 6
    return packed(near[:, turnings], np.array([0.9, 0.1]), rewards, 0.99999)


def echelons(size: int, discount: float = 0.998) -> Model:
    """Stock at a depot and at a shop, with random demand and a fixed cost for each shipment."""
    depot, shop = (x[:, None] for x in np.divmod(np.arange(size**2), size))
    order, shipment = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * [[size // 4], [size // 10]]
    shipped, demand = np.minimum(np.minimum(shipment, depot), size - 1 - shop), np.arange(7)
    chances = stats.binom.pmf(demand, 6, 0.4)
    left = (shop + shipped)[..., None] - demand
    costs = (0.05 * depot + 0.1 * shop) / size + 3.0 * (order > 0) + 1.0 * (shipment > 0)
    costs = costs + 0.3 * np.maximum(-left, 0) @ chances
    stored = np.minimum(depot - shipped + order, size - 1)
    return packed(stored[..., None] * size + np.maximum(left, 0), chances, -costs, discount)
