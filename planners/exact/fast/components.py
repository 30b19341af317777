"""Solving the strongly connected components in order, each after all that it can reach.

A state on no cycle then takes one backup. Small components that mix fast take a few sweeps, and
the others become problems of their own, in which leaving pays the value of where one lands.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mdp.chains.turns import Forecasts
from mdp.kernels import lean_kernel, unsigned
from mdp.outcomes import ROUNDING, Array, frozen
from planners.exact.choices import Choices
from planners.exact.fast.search import Search
from planners.exact.sweeps import Rows, gauss_seidel

_GIANT = 0.75  # With this share of the states in one component, there is too little to gain.
_BATCH = 30_000  # Outcomes. A smaller problem would cost more to set up than to solve.
_LARGE, _OUTCOMES_A_CALL = 1_000_000, 5_000_000
_SLOW_RATE, _FIRST_SWEEPS = 0.7, 4
_FINISHED = 2**32 - 1


class ComponentsInOrder:
    """The method. `finish` solves the problems that sweeps do not settle."""

    def __init__(self, search: Search, finish: Callable[[Search], object]) -> None:
        self._search, self._finish = search, finish

    def appraise(self) -> float:
        """Find the components. If they divide the model well, nothing else is cheaper."""
        choices = self._search.choices
        order, bounds = ordered_components(choices)
        self._search.work += 2 * choices.work
        if np.diff(bounds).max() > _GIANT * choices.n:
            return math.inf
        outcomes = np.r_[0, np.cumsum(np.diff(choices.indptr[choices.first])[order])]
        self._plan = order, bounds, outcomes[bounds]
        return choices.work

    def steps(self) -> Forecasts:
        """Only one: on each component it does what the other methods would do on them all."""
        search, choices, values = self._search, self._search.choices, self._search.backup
        order, bounds, outcomes = self._plan
        done, places = 0, np.full(choices.n + 1, _FINISHED, np.uint32)
        while done < bounds.size - 1:
            state = (values, *self._plan, search.enough / 4)
            done, stuck = _settle(choices.rows, choices.discount, *state, done)
            if stuck:
                last = min(np.searchsorted(outcomes, outcomes[done] + _BATCH), bounds.size - 1)
                states = np.sort(order[bounds[done] : bounds[last]])
                part = search.part(*_within(choices, states, values, places))
                self._finish(part)
                values[states], done = part.values(), int(last)
                search.work += part.work
        search.improve(attained=True)
        yield math.inf


def ordered_components(choices: Choices) -> tuple[Array, Array]:
    """The states, successors first, and where each component begins and ends among them."""
    n = choices.n
    order, bounds, lowest = np.empty(n, np.uint32), *np.zeros((2, n + 1), np.uint32)
    lowest[n] = _FINISHED
    graph = choices.indptr[choices.first], choices.successors
    count = _tarjan(*graph, lowest, np.empty((n, 3), np.uint32), order, bounds)
    return order, bounds[: count + 1]


@lean_kernel
def _tarjan(
    indptr: Array, successors: Array, lowest: Array, path: Array, order: Array, bounds: Array
) -> int:
    """Depth-first search, noting for each state the earliest visit that it can get back to.

    States whose component is still open wait at the far end of `order`.
    """
    n = order.size
    visits = count = placed = 0
    waiting = n
    for root in range(n):
        if lowest[root]:
            continue
        visits, depth = visits + 1, 0
        path[0, 0], path[0, 1], path[0, 2], lowest[root] = root, indptr[root], visits, visits
        while depth >= 0:
            state, k = path[depth, 0], unsigned(path[depth, 1])
            least, end = lowest[state], indptr[state + 1]
            while k < end and lowest[successors[k]]:
                least, k = min(least, lowest[successors[k]]), k + unsigned(1)
            lowest[state] = least
            if k < end:
                path[depth, 1], ahead = k, successors[k]
                visits, depth = visits + 1, depth + 1
                path[depth, 0], path[depth, 1] = ahead, indptr[ahead]
                path[depth, 2] = lowest[ahead] = visits
                continue
            if least < path[depth, 2]:
                waiting -= 1
                order[waiting] = state
            else:
                last = waiting
                while last < n and lowest[order[last]] >= least:
                    last += 1
                for i in range((last - waiting) // 2):  # Those that finished first go first.
                    near, far = waiting + i, last - 1 - i
                    order[near], order[far] = order[far], order[near]
                for i in range(waiting, last):
                    order[placed], lowest[order[i]], placed = order[i], _FINISHED, placed + 1
                order[placed], lowest[state], waiting = state, _FINISHED, last
                count, placed = count + 1, placed + 1
                bounds[count] = placed
            depth -= 1
    return count


@lean_kernel
def _settle(
    rows: Rows,
    discount: float,
    values: Array,
    order: Array,
    bounds: Array,
    outcomes: Array,
    enough: float,
    first: int,
) -> tuple[int, bool]:
    """Sweep components from the `first` on. Returns the next, and whether sweeps failed on it."""
    for component in range(first, bounds.size - 1):
        if outcomes[component] - outcomes[first] > _OUTCOMES_A_CALL:
            return component, False
        states = order[bounds[component] : bounds[component + 1]]
        if states.size > 1 and outcomes[component + 1] - outcomes[component] > _LARGE:
            return component, True
        allowed, count = np.inf, 0
        while True:
            change, size = gauss_seidel(rows, discount, values, states)
            if states.size == 1 or change <= max(enough, 4 * ROUNDING * size):
                break
            count += 1
            allowed = change if count <= _FIRST_SWEEPS else allowed * _SLOW_RATE
            if not change <= allowed < np.inf:
                return component, True
    return bounds.size - 1, False


def _within(choices: Choices, states: Array, values: Array, places: Array) -> tuple[Choices, bool]:
    """The problem among `states`, given the `values` of the others, and whether it ever ends."""
    begins, ends = choices.first[states], choices.first[states + 1]
    size, n_pairs = (choices.indptr[ends] - choices.indptr[begins]).sum(), (ends - begins).sum()
    first, indptr = np.zeros(states.size + 1, np.uint32), np.zeros(n_pairs + 1, np.uint32)
    copy = (first, indptr, np.empty(size, np.uint32), np.empty(size), np.empty(n_pairs))
    places[states] = np.arange(states.size)
    leaves = _copy(choices.rows, choices.discount, states, places, values, copy)
    places[states] = _FINISHED
    successors, probabilities = (frozen(array[: indptr[-1]]) for array in copy[2:4])
    part = replace(
        choices,
        first=frozen(first),
        indptr=frozen(indptr),
        successors=successors,
        probabilities=probabilities,
        rewards=frozen(copy[4]),
    )
    return part, leaves


@lean_kernel
def _copy(
    rows: Rows, discount: float, states: Array, places: Array, values: Array, copy: Rows
) -> bool:
    first, indptr, successors, probabilities, rewards, _ = rows
    to_first, to_indptr, to_successors, to_probabilities, to_rewards = copy
    n_pairs, size, leaves = 0, 0, False
    for place, state in enumerate(states):
        for pair in range(first[state], first[state + 1]):
            reward, leaving = rewards[pair], 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                if places[successors[k]] == _FINISHED:
                    reward += discount * probabilities[k] * values[successors[k]]
                    leaving += probabilities[k]
                else:
                    to_successors[size] = places[successors[k]]
                    to_probabilities[size], size = probabilities[k], size + 1
            if leaving > 0:
                to_successors[size], to_probabilities[size] = states.size, leaving
                size, leaves = size + 1, True
            to_rewards[n_pairs], to_indptr[n_pairs + 1], n_pairs = reward, size, n_pairs + 1
        to_first[place + 1] = n_pairs
    return leaves
