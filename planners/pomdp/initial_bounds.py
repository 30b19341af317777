"""The bounds that the search starts from: blind plans below, and the fast informed bound above."""

from collections.abc import Iterator

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, signed
from mdp.evaluation.exact import UnlimitedScore
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.policy import one_hot
from planners.exact.solution import Solution
from planners.pomdp.blocks import Blocks

_WORK_A_CALL, _SETTLED = 2e7, 1e-8


def blind_values(model: MDP, rounding: float) -> Array:
    """(A, S) lower bounds on always taking one action, or else the first that is available."""
    found, matrix = np.zeros((model.n_actions, model.n_states + 1)), model.outcomes.matrix()
    for action, values in enumerate(found):
        taken = np.where(model.available[:, action], action, model.available.argmax(axis=1))
        table = one_hot(np.where(model.terminal, -1, taken), model.n_actions)
        values[:-1] = UnlimitedScore(table, model).values
        pairs = np.arange(model.n_states) * model.n_actions + taken
        moves, rewards = model.discount * matrix[pairs], model.outcomes.rewards[pairs]
        earned = rewards + moves @ values - rounding * (abs(rewards) + moves @ abs(values))
        values -= 2 * (values[:-1] - earned).max(initial=0.0) / (1 - model.discount)
    return found[:, :-1]


def full_sight_bound(solution: Solution, rounding: float) -> Array:
    """(S, A) upper bounds on the Q values with full sight; -inf for unavailable actions."""
    model, values = solution.model, np.append(solution.values + solution.error_bounds, 0.0)
    rewards, moves = model.outcomes.rewards, model.discount * model.outcomes.matrix()
    bound = rewards + moves @ values + 3 * rounding * (abs(rewards) + moves @ abs(values))
    bound = np.where(model.available, bound.reshape(model.available.shape), -np.inf)
    return np.where(model.terminal[:, None], 0.0, bound)


def informing(pomdp: POMDP, blocks: Blocks, informed: Array, rounding: float) -> Iterator[int]:
    """Sweep the (S, A) upper bounds `informed` until they settle, yielding the work in pieces."""
    stored, n, states = pomdp.model.outcomes, pomdp.n_observations, np.unique(blocks.states)
    world = stored.indptr, stored.successors, stored.probabilities, stored.rewards
    room = np.zeros((n, pomdp.n_actions)), np.full(n, -1), np.zeros(n, np.int64)
    sights = blocks.sights.size / (blocks.rows.size - 1)
    each = 20 + len(stored) / pomdp.n_states * sights * (8 + pomdp.n_actions)
    sweeps = np.tile(states, int(np.clip(_WORK_A_CALL / each / states.size, 1, 10)))
    pieces = np.array_split(sweeps, min(sweeps.size, int(1 + sweeps.size * each / _WORK_A_CALL)))
    tables = (*world, blocks.rows, blocks.sights)
    while True:
        drop = 0.0
        for piece in pieces:
            drop = max(
                drop,
                _inform(informed, tables, blocks.stride, pomdp.discount, rounding, piece, room),
            )
            yield int(1e4 + piece.size * each)
        if drop <= _SETTLED * np.median(np.abs(informed[states].max(axis=1))):
            return


@lean_kernel
def _inform(
    informed: Array,
    world: tuple[Array, ...],
    stride: int,
    discount: float,
    rounding: float,
    states: Array,
    room: tuple[Array, Array, Array],
) -> float:
    """Lower the Q values of `states` towards the fast informed bound; return the largest drop.

    Q(s, a) = r + discount sum_o max_a' sum_s' P(s', o | s, a) Q(s', a'): the state is known one
    step late. Each is rounded up far enough to cover the sums that it enters.
    """
    indptr, successors, probabilities, rewards, rows, sights = world
    (n_states, n_actions), drop = informed.shape, 0.0
    sums, slots, seen = room
    for state in states:
        for action in range(n_actions):
            pair, count = state * n_actions + action, 0
            for outcome in range(indptr[pair], indptr[pair + 1]):
                reached = signed(successors[outcome])
                if reached == n_states:
                    continue
                for at in range(
                    rows[action * stride + reached], rows[action * stride + reached + 1]
                ):
                    sight = sights[at]
                    if slots[sight.observation] < 0:
                        slots[sight.observation] = count
                        seen[count] = sight.observation
                        count = count + 1
                    slot = slots[sight.observation]
                    chance = max(probabilities[outcome] * sight.chance, 1e-300)
                    for then in range(n_actions):
                        sums[slot, then] += chance * informed[reached, then]
            value = rewards[pair] + rounding * abs(rewards[pair])
            for slot in range(count):
                best, slots[seen[slot]] = -np.inf, -1
                for then in range(n_actions):
                    best, sums[slot, then] = max(best, sums[slot, then]), 0.0
                value += discount * best
            value += 2 * rounding * abs(value)
            if value < informed[state, action]:
                drop, informed[state, action] = max(drop, informed[state, action] - value), value
    return drop
