"""Models of other shapes, written and first run only after `solve` had been tuned."""

import numpy as np
import scipy.sparse as sp
from scipy import stats

from benchmarks.families.model import Model, packed


def admission(lines: int = 26, discount: float = 0.9999) -> Model:
    """A loss network: calls of four classes share the lines, and each class may be turned away."""
    calls = np.argwhere(np.indices((lines + 1,) * 4).sum(axis=0) <= lines)
    n, number = len(calls), np.zeros((lines + 2,) * 4, np.int32)
    number[*calls.T] = np.arange(n)
    steps = np.r_[np.eye(4, dtype=int), -np.eye(4, dtype=int), np.zeros((1, 4), int)]
    successors = np.stack([number[*(calls + step).T] for step in steps], axis=1)
    admitted = (np.arange(8, 16)[:, None] >> np.arange(4) & 1) * (calls.sum(1) < lines)[
        :, None, None
    ]
    chances = np.empty((n, 8, 9))
    chances[..., :4] = admitted * [0.02, 0.05, 0.08, 0.15]
    chances[..., 4:8] = (calls * [0.001, 0.004, 0.01, 0.025])[:, None]
    chances[..., 8] = 1 - chances[..., :8].sum(axis=2)
    return packed(successors[:, None], chances, chances[..., :4] @ [1, 0.6, 0.4, 0.3], discount)


def snakes(size: int = 30_000) -> Model:
    """Snakes and ladders in the fewest throws, with a choice of three dice."""
    rng, squares, faces = np.random.default_rng(0), np.arange(size + 1), np.arange(1, 11)
    jumps = rng.integers(-150, 100, size + 1) * (rng.random(size + 1) < 0.1)
    landing = np.append(np.clip(squares + jumps, 0, size)[:-1], size)
    successors = landing[np.minimum(squares[:, None, None] + faces, size)]
    sides, rewards = np.array([[4], [6], [10]]), np.full((size + 1, 3), -0.01)
    rewards[size] = -np.inf
    return packed(successors, (faces <= sides) / sides, rewards, 1.0)


def job_search(size: int = 1500, discount: float = 0.999) -> Model:
    """Dense rows: wage offers drift, and a job that is taken lasts until it is lost."""
    logs = np.linspace(-1, 1, size)
    offers = stats.norm.pdf(logs, 0.95 * logs[:, None], 0.1) + 1e-9
    offers /= offers.sum(axis=1, keepdims=True)
    searching = sp.hstack([sp.csr_matrix(offers), sp.csr_matrix((size, size))])
    working = sp.hstack([0.02 * sp.eye(size), 0.98 * sp.eye(size)])
    rows = sp.vstack([searching, working], format="csr")
    wage = np.tile(np.arange(size), 2)
    rewards = np.c_[np.repeat([0.25, 0.0], size), 0.3 * np.exp(logs[wage])]
    return Model(rows[np.c_[wage, size + wage].ravel()], rewards, discount)


def fishery(size: int = 1200, discount: float = 0.98) -> Model:
    """Many actions: each leaves some of the stock, which then grows by a random factor."""
    stock, shocks = np.linspace(0, 2, size), np.linspace(0.85, 1.15, 9)
    grown = (stock + 0.2 * stock * (1 - stock / 1.5))[:, None] * shocks
    ahead = np.minimum(np.rint(grown / stock[1]), size - 1).astype(np.int32)
    catch = stock[:, None] - stock
    rewards = np.where(catch >= 0, np.abs(catch) ** 0.7, -np.inf)
    return packed(ahead[None], stats.binom.pmf(np.arange(9), 8, 0.5), rewards, discount)


def cart(places: int = 4001, speeds: int = 101, discount: float = 0.9995) -> Model:
    """No chance, and long paths: bring a cart to rest at the middle, at a quadratic cost."""
    place, speed = (x[:, None] for x in np.divmod(np.arange(places * speeds), speeds))
    push = np.arange(-2, 3)
    faster = np.clip(speed + push, 0, speeds - 1)
    further = np.clip(place + faster - speeds // 2, 0, places - 1)
    costs = (2 * place / (places - 1) - 1) ** 2 + 0.05 * push**2
    return packed((further * speeds + faster)[..., None], np.ones(1), -costs, discount)


def freshness(oldest: int = 20, discount: float = 0.9999) -> Model:
    """Age of information: one of four sensors is polled a step, over a link that often fails."""
    ages, strides = np.indices((oldest,) * 4).reshape(4, -1).T, oldest ** np.arange(3, -1, -1)
    older = np.minimum(ages + 1, oldest - 1)
    missed = np.repeat((older @ strides)[:, None], 4, axis=1)
    heard = np.array([0.15, 0.3, 0.5, 0.8])
    costs = np.repeat((ages**1.5 @ [1e-3, 2e-3, 1e-3, 3e-3])[:, None], 4, axis=1)
    successors = np.stack([missed - older * strides, missed], axis=2)
    return packed(successors, np.c_[heard, 1 - heard], -costs, discount)
