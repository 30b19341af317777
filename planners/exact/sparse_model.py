"""The bare decision problem that the solvers work on."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen, sparse_rows
from mdp._utils.kernels import in_threads, lean_kernel, thread_count
from mdp.errors import ConvergenceError
from mdp.linalg.bellman import Rows, dense_from, fill_q_values
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.total_reward import TotalReward
from mdp.models.model import MDP

R = TypeVar("R")

# Work is counted in outcomes. Waking a thread can take as long as reading 200,000 of them.
_WORK_A_PAIR, _WORK_A_THREAD = 4, 200_000


@dataclass(frozen=True, eq=False)
class SparseModel:
    """States that each choose among a run of pairs: `first[s]` to `first[s + 1] - 1`.

    The other arrays are those of `Outcomes`. Unlike a model's, the runs may differ in length, so
    states can be merged. A policy is an int32 array of pairs, with -1 where there is no choice.

    Attributes:
        distinct: Whether each pair's successors, the end aside, are strictly increasing.
    """

    first: Array
    indptr: Array
    successors: Array
    probabilities: Array
    rewards: Array
    discount: float
    row_error: float = 0.0
    reward_error: float = 0.0
    distinct: bool = False

    @staticmethod
    def of(model: MDP) -> SparseModel:
        """A view of `model`, in which pair `s * A + a` is action a in state s."""
        outcomes = model.outcomes
        return SparseModel(
            frozen(np.arange(0, outcomes.rewards.size + 1, model.n_actions, dtype=np.uint32)),
            outcomes.indptr,
            outcomes.successors,
            outcomes.probabilities,
            outcomes.rewards,
            model.discount,
            outcomes.row_error,
            outcomes.reward_error,
            distinct=outcomes.outcome_rewards is None,
        )

    def rebuilt(self, pair_states: Array, matrix: Any, rewards: Array) -> SparseModel:
        """Other choices, in which row i of `matrix` belongs to state `owners[i]`, in order."""
        return replace(
            self,
            first=frozen(np.searchsorted(pair_states, np.arange(matrix.shape[1])), np.uint32),
            indptr=frozen(matrix.indptr, np.uint32),
            successors=frozen(matrix.indices, np.uint32),
            probabilities=frozen(matrix.data),
            rewards=frozen(rewards),
            distinct=False,
        )

    def only(self, kept: Array) -> SparseModel:
        """The same states, with only the pairs where `kept` is true."""
        return self.rebuilt(self.pair_states[kept], self.matrix[kept], self.rewards[kept])

    def fixed_to(self, chain: SparseChain) -> SparseModel:
        """The same states, each with only one pair: to follow `chain`."""
        return self.rebuilt(np.arange(self.n_states), chain.rows(), chain.rewards)

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.first.size - 1

    @cached_property
    def rows(self) -> Rows:
        """What the kernels read. The last entry is the length from which a row may be dense."""
        arrays = (self.first, self.indptr, self.successors, self.probabilities, self.rewards)
        return (*arrays, dense_from(self.distinct))

    @cached_property
    def matrix(self) -> Any:
        """The probabilities as a SciPy array, with a row for each pair and a column for the end."""
        return sparse_rows(self.indptr, self.successors, self.probabilities, self.n_states + 1)

    @cached_property
    def pair_states(self) -> Array:
        """Each pair's state."""
        return np.repeat(np.arange(self.n_states, dtype=np.int32), np.diff(self.first))

    @cached_property
    def available(self) -> Array:
        """Whether each pair is available."""
        return self.indptr[1:] > self.indptr[:-1]

    @cached_property
    def nonterminal(self) -> Array:
        """Whether each state has a pair that is available."""
        return np.diff(self.indptr[self.first]) > 0

    @cached_property
    def longest_row(self) -> int:
        """The most outcomes that a pair has."""
        return int((self.indptr[1:] - self.indptr[:-1]).max(initial=0))

    def rounding_error(self, size: float) -> float:
        """A bound on the error of one backup, among values no larger than `size`.

        It covers the arithmetic, and probabilities that do not sum to exactly 1.
        """
        return (self.row_error + (self.longest_row + 4) * UNIT_ROUNDOFF) * size + self.reward_error

    @property
    def horizon(self) -> float:
        """The most that an error made at every step can add up to, in steps."""
        leak = 1 - self.discount * (1 + self.row_error)
        return 1 / leak if leak > 0 else np.inf

    @cached_property
    def work(self) -> float:
        """What a sweep of every pair costs on one thread, counted in outcomes."""
        return self.successors.size + _WORK_A_PAIR * self.rewards.size

    @cached_property
    def parts(self) -> list[tuple[int, int]]:
        """Ranges of states with about equal work, one for each thread that is worth starting."""
        return self.parts_for(1.0)

    def parts_for(self, share: float) -> list[tuple[int, int]]:
        """The same, for a sweep that reads only a `share` of the pairs."""
        size = self.successors.size
        count = min(thread_count(), int(share * self.work) // _WORK_A_THREAD)
        if count < 2:
            return [(0, self.n_states)]
        shares = (np.arange(1, count) * size // count).astype(np.uint32)
        pairs = np.searchsorted(self.indptr, shares).astype(np.uint32)
        return list(pairwise([0, *np.searchsorted(self.first, pairs).tolist(), self.n_states]))

    def shared_work(self, share: float) -> float:
        """What a sweep of a `share` of the pairs counts for, given that threads may divide it.

        The count is for two threads, whatever the machine has, so that every machine runs alike.
        """
        work = share * self.work
        return min(work, work / 2 + _WORK_A_THREAD / 2)

    def sweep(self, kernel: Callable[..., R], *arguments: Any) -> list[R]:
        """Run `kernel(*arguments, begin, end)` on every part, in threads."""
        return in_threads(lambda part: kernel(*arguments, *part), self.parts)

    def q_values(self, values: Array) -> Array:
        """Each pair's reward plus discounted next value, given the (n,) `values`."""
        q = np.empty(self.rewards.size)
        self.sweep(fill_q_values, self.rows, self.discount, np.append(values, 0.0), q)
        return q

    def argmax(self, scores: Array, current: Array | None = None, tie: float = 0.0) -> Array:
        """The policy of the best pairs. Ties keep the `current` one, then take the first."""
        policy = (
            np.full(self.n_states, -1, np.int32) if current is None else current.astype(np.int32)
        )
        _argmax(self.first, scores, policy, tie)
        return policy

    def chain(self, policy: Array) -> SparseChain:
        """The Markov chain of following `policy`."""
        chosen = policy >= 0
        rows = self.matrix[policy[chosen]]
        indptr = rows.indptr[np.r_[0, np.cumsum(chosen)]].astype(np.int32)
        rows = sparse_rows(indptr, frozen(rows.indices, np.int32), rows.data, self.n_states + 1)
        return SparseChain.of_rows(rows, at_policy(self.rewards, policy))


def at_policy(scores: Array, policy: Array) -> Array:
    """Each state's score for the pair that `policy` takes, and 0 where it takes none."""
    return np.where(policy >= 0, scores[policy], 0.0) if scores.size else np.zeros(policy.size)


def max_abs(values: Array) -> float:
    """The largest finite size among `values`."""
    return float(np.abs(values).max(initial=0.0, where=np.isfinite(values)))


def policy_hash(policy: Array) -> bytes:
    """A short stand-in for `policy`, to tell whether it has been seen before."""
    return hashlib.sha1(frozen(policy, np.int32).data, usedforsecurity=False).digest()


@lean_kernel
def _argmax(first: Array, scores: Array, policy: Array, tie: float) -> None:
    """Keep each state's pair if it is within `tie` of the best, or else take the first that is."""
    for state in range(policy.size):
        best = -np.inf
        for pair in range(first[state], first[state + 1]):
            best = max(best, scores[pair])
        if best > -np.inf and (policy[state] < 0 or scores[policy[state]] < best - tie):
            pair = first[state]
            while scores[pair] < best - tie:
                pair += 1
            policy[state] = pair


@dataclass(frozen=True)
class SparseSolution:
    """Values within each state's `bounds` of the optimum, and a policy within twice that."""

    values: Array
    policy: Array
    error_bounds: Array
    iterations: int
    method: str

    @property
    def error_bound(self) -> float:
        """The largest of `error_bounds`."""
        return float(self.error_bounds.max())


def value_of(
    sparse: SparseModel, rewards: Array, policy: Array, least: float, guess: Array | None = None
) -> Array:
    """The total of `rewards` under `policy`, with no step out by more than rounding or `least`."""
    chain = replace(sparse.chain(policy), rewards=at_policy(rewards, policy))
    totals = TotalReward(chain, sparse.discount)
    if totals.recurrent.any():
        raise ConvergenceError("a cycle loses less than rounding can tell")
    return totals.values(guess, atol=least)


OUTSIDE = 2**32 - 1


def among(
    sparse: SparseModel, states: Array, values: Array, places: Array
) -> tuple[SparseModel, bool]:
    """The problem among `states`, given the `values` of the others, and whether it ever ends.

    `places` is room to work in: n + 1 entries, all `OUTSIDE`, which are left so.
    """
    begins, ends = sparse.first[states], sparse.first[states + 1]
    size, n_pairs = (sparse.indptr[ends] - sparse.indptr[begins]).sum(), (ends - begins).sum()
    first, indptr = np.zeros(states.size + 1, np.uint32), np.zeros(n_pairs + 1, np.uint32)
    copy = (first, indptr, np.empty(size, np.uint32), np.empty(size), np.empty(n_pairs))
    places[states] = np.arange(states.size)
    leaves = _copy(sparse.rows, sparse.discount, states, places, values, copy)
    places[states] = OUTSIDE
    successors, probabilities = (frozen(array[: indptr[-1]]) for array in copy[2:4])
    part = replace(
        sparse,
        first=frozen(first),
        indptr=frozen(indptr),
        successors=successors,
        probabilities=probabilities,
        rewards=frozen(copy[4]),
        distinct=sparse.distinct and bool((states[1:] > states[:-1]).all()),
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
