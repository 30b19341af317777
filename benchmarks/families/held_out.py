"""Large models that were written and first run only after `solve` had been tuned."""

import numpy as np

from benchmarks.families.model import SLIPS, Model, grid_moves, packed


def sokoban(side: int, discount: float = 0.999) -> Model:
    """Push a box to the centre of a slippery floor. A box against a wall cannot come back."""
    cells, moves = side**2, grid_moves(side)[2]
    player, box = (x[:, None] for x in np.divmod(np.arange(cells**2), cells))
    stepped, pushed = moves[player[:, 0]], moves[box[:, 0]]
    pushes = stepped == box
    stepped = np.where(pushes & (pushed == box), player, stepped)
    successors = stepped * cells + np.where(pushes, pushed, box)
    is_over = (box == cells // 2 + side // 2) | (box == player)
    rewards = np.where(is_over, -np.inf, np.full(4, -0.01))
    return packed(successors[:, SLIPS], np.array([0.8, 0.1, 0.1]), rewards, discount)


def immunity(people: int, discount: float = 0.9999) -> Model:
    """An epidemic with waning immunity, one event at a time, under three levels of distancing."""
    ill, immune = np.nonzero(np.add.outer(np.arange(people), np.arange(people)) < people)
    number = np.zeros((people + 1, people + 1), np.int32)
    number[ill, immune] = np.arange(ill.size)
    events = (ill + 1, immune), (ill - 1, immune + 1), (ill, immune - 1), (ill, immune)
    successors = np.stack([number[event] for event in events], axis=1)
    exposed = (people - 1 - ill - immune) * (ill + 1) / people**2
    probabilities = np.empty((ill.size, 3, 4))
    probabilities[..., 0] = np.outer(exposed, [2.0, 1.3, 0.7])
    probabilities[..., 1:3] = np.c_[0.45 * ill, 0.1 * immune][:, None] / people
    probabilities[..., 3] = 1 - probabilities[..., :3].sum(axis=2)
    costs = 0.05 * ill[:, None] / people + [0, 0.001, 0.004]
    return packed(successors[:, None], probabilities, -costs, discount)


def hedging(side: int, discount: float = 0.9995) -> Model:
    """Track a wandering target, where each trade has a fixed cost and jumps by a chosen amount."""
    target, held = (x[:, None, None] for x in np.divmod(np.arange(side**2), side))
    trades = np.array([0, -1, 1, -4, 4]) * (side // 50)
    after = np.clip(held + trades[:, None], 0, side - 1)
    successors = np.clip(target + np.array([-3, -1, 1, 3]), 0, side - 1) * side + after
    costs = ((after - target)[..., 0] / side) ** 2 + 0.02 * (trades != 0)
    return packed(successors, np.array([0.2, 0.3, 0.3, 0.2]), -costs, discount)


def drone(side: int) -> Model:
    """Fly across a cube of air through fixed random gusts, in the least time."""
    rng, cells = np.random.default_rng(0), np.arange(side**3)
    moves = np.stack(
        [
            np.where(cells // stride % side == edge, cells, cells + step * stride)
            for step, edge in ((1, side - 1), (-1, 0))
            for stride in (side**2, side, 1)
        ],
        axis=1,
    )
    gusts = moves[cells[:, None], rng.integers(6, size=(cells.size, 2))]
    successors = np.concatenate([moves[..., None], gusts[:, None].repeat(6, axis=1)], axis=2)
    rewards = -rng.uniform(0.005, 0.02, (cells.size, 6))
    rewards[(side // 2) * (side**2 + side + 1)] = -np.inf
    return packed(successors, np.array([0.55, 0.3, 0.15]), rewards, 1.0)


def elevator(floors: int, discount: float = 0.999) -> Model:
    """An elevator moves or waits, and each step a call may come from one of four floors."""
    floor, calls = (x[:, None] for x in np.divmod(np.arange(floors << floors), 1 << floors))
    arrived = np.clip(floor + np.array([-1, 0, 1]), 0, floors - 1)
    callers = np.c_[1 << (3 * floor + calls + 5 * np.arange(4)) % floors, 0 * floor]
    waiting = (calls & ~(1 << arrived))[..., None] | callers[:, None]
    costs = 0.01 * (calls >> np.arange(floors) & 1).sum(axis=1)[:, None] + [0.002, 0, 0.002]
    successors = (arrived[..., None] << floors) + waiting
    return packed(successors, np.r_[np.full(4, 0.06), 0.76], -costs, discount)


def transfer(chunks: int, retries: int = 20) -> Model:
    """The probability of sending a file over a bursty link, which may also be reset at a risk."""
    n = chunks * retries * 5
    chunk, tries, quality = (x[:, None] for x in np.indices((chunks, retries, 5)).reshape(3, -1))
    drifted = np.clip(quality + np.array([-1, 1]), 0, 4)
    sent = np.where(chunk + 1 < chunks, (chunk + 1) * retries * 5 + drifted, n)
    lost = np.where(tries + 1 < retries, (chunk * retries + tries + 1) * 5 + drifted, n)
    reset = np.c_[np.maximum(chunk - 3, 0) * retries * 5 + np.arange(2, 5), np.full(n, n)]
    success, risk = (0.15 + 0.15 * quality).repeat(2, axis=1) / 2, 1 / chunks
    resetting = np.tile(np.r_[np.full(3, (1 - risk) / 3), risk], (n, 1))
    probabilities = np.stack([np.c_[success, 0.5 - success], resetting], axis=1)
    successors = np.stack([np.c_[sent, lost], reset], axis=1)
    rewards = np.c_[2 * success[:, :1] * (chunk + 1 == chunks), np.zeros(n)]
    rewards = np.r_[rewards, [[-np.inf] * 2]]
    return packed(
        np.r_[successors, successors[:1]], np.r_[probabilities, probabilities[:1]], rewards, 1.0
    )
