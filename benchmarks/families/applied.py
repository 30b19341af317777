"""Models from queueing, inventory, economics, epidemiology and control."""

import numpy as np
import scipy.sparse as sp
from scipy import special, stats

from benchmarks.families.model import SLIPS, Model, grid_moves, jitter, packed, uniformised


def tandem(size: int = 300, seed: int = 0, discount: float = 0.9995) -> Model:
    """Two queues in series, each with a slow server and a dear fast one. S = size**2, A = 4."""
    states = np.arange(size**2)
    first, second = np.divmod(states, size)
    moves = [
        np.where(first < size - 1, states + size, states),
        np.where((first > 0) & (second < size - 1), states - size + 1, states),
        np.where(second > 0, states - 1, states),
    ]
    fast = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    rates = np.c_[np.ones(4), 0.8 + 0.6 * fast] * jitter(seed, 3)
    costs = (4 * (first + 1.2 * second) / size)[:, None] + 0.3 * fast.sum(axis=1)
    return packed(*uniformised(states, moves, rates), -costs, discount)


def network(size: int = 35, seed: int = 0, discount: float = 0.999) -> Model:
    """The criss-cross network, at a load near 0.9. S = size**3, A = 3.

    One server idles or takes buffer 1 or 2. Jobs from buffer 1 then leave; those from buffer 2
    wait in buffer 3 for a second server.
    """
    states = np.arange(size**3)
    one, two, three = np.unravel_index(states, (size,) * 3)
    moves = [
        np.where(one < size - 1, states + size**2, states),
        np.where(two < size - 1, states + size, states),
        np.where(one > 0, states - size**2, states),
        np.where((two > 0) & (three < size - 1), states - size + 1, states),
        np.where(three > 0, states - 1, states),
    ]
    rates = np.array([[0.9, 0.9, 0, 0, 1], [0.9, 0.9, 2, 0, 1], [0.9, 0.9, 0, 2, 1]])
    costs = np.repeat(((one + two + 1.5 * three) / size)[:, None], 3, axis=1)
    return packed(*uniformised(states, moves, rates * jitter(seed, 5)), -costs, discount)


def perishable(size: int = 16, seed: int = 0, discount: float = 0.99, life: int = 4) -> Model:
    """De Moor's perishable stock, oldest sold first. S = size**life, A = size.

    The state counts units by age. An order of up to size - 1 units arrives the next morning.
    """
    demand = np.arange(21)
    chances = np.diff(stats.gamma.cdf(demand[:-1] + 0.5, 4), prepend=0, append=1)
    stock = np.unravel_index(np.arange(size**life), (size,) * life)  # The newest come first.
    unmet, left = demand[None], []
    for units in reversed(stock):
        left.append(np.maximum(units[:, None] - unmet, 0))
        unmet = np.maximum(unmet - units[:, None], 0)
    expired, kept = left[0], np.array(left[1:])
    held, aged = kept.sum(axis=0), np.tensordot(size ** np.arange(life - 1), kept, 1)
    order_cost, shortage, waste, holding = np.array([3, 5, 7, 1]) * jitter(seed, 4)
    orders = np.arange(size)
    costs = (shortage * unmet + waste * expired + holding * held) @ chances
    successors = (aged[:, None] + orders[:, None] * size ** (life - 1)).astype(np.int32)
    return packed(successors, chances, -(costs[:, None] + order_cost * orders), discount)


def savings(size: int = 300, seed: int = 0, discount: float = 0.98, incomes: int = 15) -> Model:
    """Optimal savings with Markov income, as in QuantEcon. S = size * incomes, A = size.

    The action is next period's wealth, so only S distinct rows occur among the S * A.
    """
    persistence, noise = 0.9, 0.1 * jitter(seed, 1)[0]
    logs = np.linspace(-3, 3, incomes) * noise / np.sqrt(1 - persistence**2)  # Tauchen's grid
    edges = ((logs[1:] + logs[:-1]) / 2 - persistence * logs[:, None]) / noise
    income_moves = np.diff(special.ndtr(edges), prepend=0, append=1)
    wealth = np.linspace(0.01, 5, size)
    spent = (1.01 * wealth[:, None] + np.exp(logs)).reshape(-1, 1) - wealth
    rewards = np.where(spent > 0.01, -1 / np.maximum(spent, 0.01), -np.inf)
    successors = np.arange(size * incomes, dtype=np.int32).reshape(1, size, incomes)
    return packed(successors, np.tile(income_moves, (size, 1))[:, None], rewards, discount)


def epidemic(size: int = 5000, seed: int = 0, discount: float = 0.99, window: int = 100) -> Model:
    """SIS epidemic control, after madupite's example. S = size + 1, A = 20.

    The state is the number infected. They recover in a step, having infected a binomial number of
    the others, which is cut to the `window` likeliest counts. Actions pair hygiene and distancing.
    """
    infected = np.arange(size + 1)[:, None]
    hygiene, distancing = np.divmod(np.arange(20), 4)
    contagion = np.array([0.25, 0.2, 0.16, 0.13, 0.1])[hygiene] * jitter(seed, 1)
    contacts = np.array([12, 10, 8, 6])[distancing]
    risk = -np.expm1(-contagion * contacts * infected / size)[..., None]
    healthy = (size - infected)[..., None]
    cases = np.maximum((healthy * risk).astype(np.int32) - window // 2, 0) + np.arange(window)
    possible, cases = cases <= healthy, np.minimum(cases, healthy)
    factorials = special.gammaln(np.arange(size + 1) + 1.0)
    logs = special.xlogy(cases, risk) + (healthy - cases) * np.log1p(-risk)
    logs -= factorials[cases] + factorials[healthy - cases]
    chances = possible * np.exp(logs - logs.max(axis=2, keepdims=True))
    chances[chances < 1e-14] = 0
    costs = 0.3 * hygiene**1.5 + 0.4 * distancing**1.5 + 8 * (infected / size) ** 1.1
    return packed(cases, chances / chances.sum(axis=2, keepdims=True), -costs, discount)


def bus(size: int = 100_000, seed: int = 0, discount: float = 0.9999) -> Model:
    """Rust's engine replacement on a fine mileage grid. S = size, A = 2 (keep, replace).

    A month adds a random mileage, on a grid so fine that an engine lasts some hundreds of months.
    """
    steps = np.unique(np.linspace(0, size / 500, 12).astype(int))
    chances = np.random.default_rng(seed).dirichlet(np.full(steps.size, 5.0))
    mileage = np.arange(size)
    successors = np.minimum(np.c_[mileage, 0 * mileage][..., None] + steps, size - 1)
    return packed(successors, chances, -np.c_[0.2 * mileage / size, np.full(size, 10)], discount)


def layered(size: int = 1000, seed: int = 0, layers: int = 300) -> Model:
    """A finite horizon with time in the state, so no cycles. S = size * layers + 1, A = 5."""
    rng, n = np.random.default_rng(seed), size * layers
    ahead = (np.arange(n + 1) // size + 1) * size
    successors = np.minimum(ahead[:, None, None] + rng.integers(size, size=(n + 1, 5, 4)), n)
    rewards = rng.normal(size=(n + 1, 5))
    rewards[n] = -np.inf
    return packed(successors, rng.dirichlet(np.ones(4), (n + 1, 5)), rewards, 1.0)


def sailing(size: int = 150, seed: int = 0) -> Model:
    """Vanderbei's lake: reach the far corner under a shifting wind. S = 8 * size**2, A = 8."""
    row, column, wind = (x[:, None] for x in np.indices((size, size, 8)).reshape(3, -1))
    heading = np.arange(8)
    down, right = np.array([[-1, -1, 0, 1, 1, 1, 0, -1], [0, 1, 1, 1, 0, -1, -1, -1]])
    to_row, to_column = row + down, column + right
    angle = np.minimum((heading - wind) % 8, (wind - heading) % 8)  # 4 is into the wind.
    times = np.array([1, 2, 3, 4, np.inf])[angle] * np.hypot(down, right)
    afloat = (np.minimum(to_row, to_column) >= 0) & (np.maximum(to_row, to_column) < size)
    rewards = np.where(afloat & (row + column < 2 * size - 2), -times, -np.inf)
    winds = (wind[..., None] + np.arange(-1, 2)) % 8
    shifts = np.random.default_rng(seed).dirichlet([12, 16, 12], 8)[wind]
    return packed(8 * (to_row * size + to_column)[..., None] + winds, shifts, rewards, 1.0)


def scattered(size: int = 300, seed: int = 0, discount: float = 0.999) -> Model:
    """A slippery grid with a random reward in every cell and no goal. S = size**2, A = 4."""
    rewards = np.repeat(np.random.default_rng(seed).normal(size=(size**2, 1)), 4, axis=1)
    return packed(grid_moves(size)[2][:, SLIPS], np.array([0.8, 0.1, 0.1]), rewards, discount)


def _discretised(name: str, size: int, seed: int, discount: float, **options: int) -> Model:
    """Bellmark's own grid for a classic-control task, with one more state for the end."""
    from mdp.continuous import discretize

    model = discretize(name, bins=size, discount=discount, seed=seed, **options).model
    n, n_actions, matrix = model.n_states, model.n_actions, sp.csr_matrix(model.outcomes.matrix())
    matrix = sp.vstack([matrix, sp.csr_matrix((n_actions, n + 1))], format="csr")
    matrix.sum_duplicates()
    rewards = np.where(model.available, model.rewards, -np.inf)
    if not (matrix.indices == n).any():
        return Model(matrix[: n * n_actions, :n], rewards, discount)
    return Model(matrix, np.vstack([rewards, np.full(n_actions, -np.inf)]), discount)


def pendulum(size: int = 301, seed: int = 0, discount: float = 0.99) -> Model:
    """Pendulum-v1 on a size x size grid, with 9 torques."""
    return _discretised("Pendulum-v1", size, seed, discount, actions=9)


def mountain_car(size: int = 500, seed: int = 0, discount: float = 0.999) -> Model:
    """MountainCar-v0 on a size x size grid."""
    return _discretised("MountainCar-v0", size, seed, discount)
