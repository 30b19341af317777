"""Copies of a problem: of some of its states, or of them all in a better order."""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import lean_kernel, unsigned
from planners.exact.sparse_model import SparseModel
from planners.exact.sweeps import Rows

OUTSIDE = 2**32 - 1
_SAMPLES, _NEAR = 101, 64


def is_scrambled(choices: SparseModel) -> bool:
    """Whether states with consecutive numbers mostly lead to unrelated places."""
    live = np.flatnonzero(choices.live[:-1] & choices.live[1:])
    states = live[np.random.default_rng(0).integers(live.size, size=_SAMPLES if live.size else 0)]
    starts, far = choices.indptr[choices.first[states[:, None] + np.arange(3)]], 0
    for low, middle, high in starts.tolist():
        size = min(middle - low, high - middle, _NEAR)
        one, other = (choices.successors[k : k + size].astype(np.int64) for k in (low, middle))
        far += 4 * int(np.count_nonzero(np.abs(one - other) > _NEAR)) > size
    return 4 * far > 3 * _SAMPLES


def breadth_first(choices: SparseModel) -> Array:
    """The states in the order in which a search along every pair meets them."""
    order, met = np.empty(choices.n + 1, np.uint32), np.arange(choices.n + 1) == choices.n
    _meet(choices.indptr[choices.first], choices.successors, met, order)
    return order[:-1]


@lean_kernel
def _meet(indptr: Array, successors: Array, met: Array, order: Array) -> None:
    root = size = unsigned(0)
    for done in range(unsigned(order.size - 1)):
        if done == size:
            while met[root]:
                root += unsigned(1)
            order[size], met[root], size = root, True, size + unsigned(1)
        for k in range(indptr[order[done]], indptr[order[done] + 1]):
            order[size] = ahead = successors[k]
            size, met[ahead] = size + unsigned(not met[ahead]), True


def among(
    choices: SparseModel, states: Array, values: Array, places: Array
) -> tuple[SparseModel, bool]:
    """The problem among `states`, given the `values` of the others, and whether it ever ends.

    `places` is room to work in: n + 1 entries, all `OUTSIDE`, which are left so.
    """
    begins, ends = choices.first[states], choices.first[states + 1]
    size, n_pairs = (choices.indptr[ends] - choices.indptr[begins]).sum(), (ends - begins).sum()
    first, indptr = np.zeros(states.size + 1, np.uint32), np.zeros(n_pairs + 1, np.uint32)
    copy = (first, indptr, np.empty(size, np.uint32), np.empty(size), np.empty(n_pairs))
    places[states] = np.arange(states.size)
    leaves = _copy(choices.rows, choices.discount, states, places, values, copy)
    places[states] = OUTSIDE
    successors, probabilities = (frozen(array[: indptr[-1]]) for array in copy[2:4])
    part = replace(
        choices,
        first=frozen(first),
        indptr=frozen(indptr),
        successors=successors,
        probabilities=probabilities,
        rewards=frozen(copy[4]),
        distinct=choices.distinct and bool((states[1:] > states[:-1]).all()),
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
                if places[successors[k]] == OUTSIDE:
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
