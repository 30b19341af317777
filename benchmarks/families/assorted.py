"""Models that each have one awkward trait."""

import numpy as np
from scipy import stats

from benchmarks.families.model import Model, grid_moves, packed


def machines(count: int = 8, levels: int = 4, discount: float = 0.999) -> Model:
    """A lattice of many dimensions: machines wear one at a time, and one can be under repair."""
    rng, states, strides = (
        np.random.default_rng(0),
        np.arange(levels**count),
        levels ** np.arange(count),
    )
    wear = states[:, None] // strides % levels
    worn = states[:, None] + strides * (wear < levels - 1)
    mended = np.c_[states[:, None] - strides * wear, states]
    rates = rng.uniform(0.02, 0.06, count)
    successors = np.empty((states.size, count + 1, count + 2), np.int32)
    successors[..., :count], successors[..., count] = worn[:, None], mended
    successors[..., -1] = states[:, None]
    costs = (wear**2 @ rng.uniform(0.02, 0.1, count))[:, None] + np.r_[np.full(count, 0.8), 0]
    return packed(successors, np.r_[rates, 0.2, 0.8 - rates.sum()], -costs, discount)


def reservoir(levels: int = 250, days: int = 365, discount: float = 0.9999) -> Model:
    """A periodic chain: water flows in with the season, and is sold at the season's price."""
    day, level = (x[:, None] for x in np.divmod(np.arange(days * levels), levels))
    season, release = np.cos(2 * np.pi * day / days), np.arange(7)
    chances = stats.binom.pmf(np.arange(6), 5, 0.5 + 0.35 * season)[:, None]
    left = np.clip((level - release)[..., None] + np.arange(6), 0, levels - 1)
    rewards = np.where(release <= level, (0.3 - 0.1 * season) * np.sqrt(release), -np.inf)
    return packed(((day + 1) % days * levels)[..., None] + left, chances, rewards, discount)


def growth(size: int = 2500, discount: float = 0.99) -> Model:
    """Very many actions and no chance: each chooses the next capital in the Ramsey model."""
    capital = np.linspace(0.1, 12, size)
    spent = (capital**0.33 + 0.95 * capital)[:, None] - capital
    rewards = np.where(spent > 1e-3, np.log(np.maximum(spent, 1e-3)), -np.inf)
    return packed(np.arange(size)[None, :, None], np.ones(1), rewards, discount)


def regimes(size: int = 400, count: int = 150, discount: float = 0.99999) -> Model:
    """Two time scales: a queue whose arrival rate drifts a thousand times as slowly."""
    states = np.arange(size * count)
    regime, length = np.divmod(states, size)
    moves = [
        states + (length < size - 1),
        states - (length > 0),
        states + size * (regime < count - 1),
        states - size * (regime > 0),
        states,
    ]
    chances = np.full((states.size, 3, 5), 3e-4)
    chances[..., 0], chances[..., 1] = (0.1 + 0.3 * regime / count)[:, None], [0.15, 0.3, 0.45]
    chances[..., 4] = 1 - chances[..., :4].sum(axis=2)
    costs = 0.01 * ((length / size)[:, None] + [0, 0.01, 0.04])
    return packed(np.stack(moves, axis=1)[:, None], chances, -costs, discount)


def rooms(count: int = 200, side: int = 25) -> Model:
    """Many components of middling size: slippery rooms of random tolls, joined by one-way doors."""
    n, (down, right) = count * side**2, np.array([[-1, 0, 1, 0], [0, 1, 0, -1]])
    room, row, column = (
        x[:, None] for x in np.unravel_index(np.arange(n + 1), (count + 1, side, side))
    )
    rows, columns = (np.clip(x, 0, side - 1) for x in (row + down, column + right))
    ahead = np.where(
        row + column == 2 * side - 2, (room + 1) * side**2, (room * side + rows) * side + columns
    )
    rewards = np.repeat(-np.random.default_rng(0).exponential(0.01, (n + 1, 1)), 4, axis=1)
    rewards[n] = -np.inf
    slips = (np.arange(4)[:, None] + np.arange(4)) % 4
    return packed(ahead[:, slips], np.array([0.46, 0.18, 0.18, 0.18]), rewards, 1.0)


def web(size: int = 150_000, discount: float = 0.998) -> Model:
    """Hubs and resets: links mostly stay within a site, and some lead to a few famous pages."""
    rng, site = np.random.default_rng(0), 100
    nearby = (np.arange(size) // site * site)[:, None, None] + rng.integers(site, size=(size, 4, 4))
    famous = np.minimum(rng.zipf(1.3, (size, 4, 1)), size) * 7919 % size
    successors = np.concatenate([nearby, famous, np.zeros_like(famous)], axis=2)
    chances = np.r_[np.full(4, 0.245), 0.018, 0.002]
    return packed(successors, chances, rng.lognormal(-3, 1.5, (size, 4)), discount)


def tolls(side: int = 600, discount: float = 0.9999) -> Model:
    """No chance, and a goal that far states give up on: they circle in their cheapest streets."""
    ahead = grid_moves(side)[2]
    rewards = -np.random.default_rng(0).exponential(0.01, ahead.shape) - 1e-4
    rewards[side**2 // 2 + side // 3] = -np.inf
    return packed(ahead[..., None], np.ones(1), rewards, discount)


def restocking(size: int = 600, discount: float = 0.999) -> Model:
    """Few states, many actions and a nearly periodic chain: stock with a fixed cost an order."""
    order, demand = np.arange(size), np.arange(40)
    level, chances = order[:, None] + order, stats.poisson.pmf(demand, 18)
    left, chances = level[..., None] - demand, chances / chances.sum()
    costs = 2 * (order > 0) + 0.01 * order + 0.001 * level + 0.2 * np.maximum(-left, 0) @ chances
    rewards = np.where(level < size, -costs, -np.inf)
    return packed(np.clip(left, 0, size - 1), chances, rewards, discount)
