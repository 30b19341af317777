"""Shapley's value iteration: player 0 takes the highest Q value, and player 1 the lowest."""

import numpy as np

from mdp.kernels import lean_kernel
from mdp.outcomes import ROUNDING, Array
from planners.exact.choices import Choices
from planners.exact.fast.components import ordered_components

# Sweeps only make a guess, which strategy iteration proves or improves, so they may give up.
_FEWEST_SWEEPS, _MOST_SWEEPS, _OUTCOMES_IN_ALL = 200, 5_000, 1e9
_OUTCOMES_A_CALL = 100_000_000  # Ctrl-C is heard between calls.


def swept_values(choices: Choices, signs: Array) -> Array:
    """Sweep each strongly connected component until it settles, after all that it can reach.

    A game that never repeats a position thus takes one backup a state: backward induction.
    """
    order, bounds = ordered_components(choices)
    most = int(np.clip(_OUTCOMES_IN_ALL / choices.successors.size, _FEWEST_SWEEPS, _MOST_SWEEPS))
    rows = choices.first, choices.indptr, choices.successors, choices.probabilities, choices.rewards
    values, place = np.zeros(choices.n + 1), (0, 0)
    while place[0] < bounds.size - 1:
        place = _settle(rows, choices.discount, signs, values, order, bounds, most, *place)
    return values[:-1]


@lean_kernel
def _settle(
    rows: tuple[Array, Array, Array, Array, Array],
    discount: float,
    signs: Array,
    values: Array,
    order: Array,
    bounds: Array,
    most: int,
    component: int,
    sweeps: int,
) -> tuple[int, int]:
    """Go on from a component that has had so many sweeps, and return the place reached."""
    first, indptr, successors, probabilities, rewards = rows
    work = 0
    while component < bounds.size - 1 and work < _OUTCOMES_A_CALL:
        change, size, cyclic = 0.0, 0.0, bounds[component + 1] - bounds[component] > 1
        for place in range(bounds[component], bounds[component + 1]):
            state, best = order[place], -np.inf
            for pair in range(first[state], first[state + 1]):
                if indptr[pair] < indptr[pair + 1]:
                    ahead = 0.0
                    for k in range(indptr[pair], indptr[pair + 1]):
                        ahead += probabilities[k] * values[successors[k]]
                        cyclic |= successors[k] == state
                        work += 1
                    best = max(best, signs[state] * (rewards[pair] + discount * ahead))
            if signs[state] != 0:
                change = max(change, abs(signs[state] * best - values[state]))
                values[state], size = signs[state] * best, max(size, abs(best))
        sweeps += 1
        if not cyclic or change <= 4 * ROUNDING * size or sweeps == most:
            component, sweeps = component + 1, 0
    return component, sweeps
