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
from mdp._utils.kernels import in_threads, thread_count
from mdp.linalg.sparse_chain import SparseChain
from mdp.models.model import MDP
from planners.exact import sweeps

R = TypeVar("R")

# Work is counted in outcomes. Waking a thread can take as long as reading 200,000 of them.
_WORK_A_PAIR, _WORK_A_THREAD = 4, 200_000
_LONG_ROW, _NEVER = 16, 2**32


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

    def rebuilt(self, owners: Array, matrix: Any, rewards: Array) -> SparseModel:
        """Other choices, in which row i of `matrix` belongs to state `owners[i]`, in order."""
        return replace(
            self,
            first=frozen(np.searchsorted(owners, np.arange(matrix.shape[1])), np.uint32),
            indptr=frozen(matrix.indptr, np.uint32),
            successors=frozen(matrix.indices, np.uint32),
            probabilities=frozen(matrix.data),
            rewards=frozen(rewards),
            distinct=False,
        )

    def only(self, kept: Array) -> SparseModel:
        """The same states, with only the pairs where `kept` is true."""
        return self.rebuilt(self.owners[kept], self.matrix[kept], self.rewards[kept])

    def fixed_to(self, chain: SparseChain) -> SparseModel:
        """The same states, each with only one pair: to follow `chain`."""
        return self.rebuilt(np.arange(self.n), chain.rows(), chain.rewards)

    @property
    def n(self) -> int:
        """The number of states."""
        return self.first.size - 1

    @cached_property
    def rows(self) -> sweeps.Rows:
        """What the kernels read. The last entry is the length from which a row may be dense."""
        arrays = (self.first, self.indptr, self.successors, self.probabilities, self.rewards)
        return (*arrays, _LONG_ROW if self.distinct else _NEVER)

    @cached_property
    def matrix(self) -> Any:
        """The probabilities as a SciPy array, with a row for each pair and a column for the end."""
        return sparse_rows(self.indptr, self.successors, self.probabilities, self.n + 1)

    @cached_property
    def owners(self) -> Array:
        """Each pair's state."""
        return np.repeat(np.arange(self.n, dtype=np.int32), np.diff(self.first))

    @cached_property
    def offered(self) -> Array:
        """Whether each pair is available."""
        return self.indptr[1:] > self.indptr[:-1]

    @cached_property
    def live(self) -> Array:
        """Whether each state has a pair that is available."""
        return np.diff(self.indptr[self.first]) > 0

    @cached_property
    def longest_row(self) -> int:
        """The most outcomes that a pair has."""
        return int((self.indptr[1:] - self.indptr[:-1]).max(initial=0))

    def rounding(self, size: float) -> float:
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
            return [(0, self.n)]
        shares = (np.arange(1, count) * size // count).astype(np.uint32)
        pairs = np.searchsorted(self.indptr, shares).astype(np.uint32)
        return list(pairwise([0, *np.searchsorted(self.first, pairs).tolist(), self.n]))

    def shared_work(self, share: float) -> float:
        """What a sweep of a `share` of the pairs counts for, given that threads may divide it.

        The count is for two threads, whatever the machine has, so that every machine runs alike.
        """
        work = share * self.work
        return min(work, work / 2 + _WORK_A_THREAD / 2)

    def sweep(self, kernel: Callable[..., R], *arguments: Any) -> list[R]:
        """Run `kernel(*arguments, begin, end)` on every part, in threads."""
        return in_threads(lambda part: kernel(*arguments, *part), self.parts)

    def action_values(self, values: Array) -> Array:
        """Each pair's reward plus discounted next value, given the (n,) `values`."""
        q = np.empty(self.rewards.size)
        self.sweep(sweeps.action_values, self.rows, self.discount, np.append(values, 0.0), q)
        return q

    def best(self, scores: Array, current: Array | None = None, tie: float = 0.0) -> Array:
        """The policy of the best pairs. Ties keep the `current` one, then take the first."""
        policy = np.full(self.n, -1, np.int32) if current is None else current.astype(np.int32)
        sweeps.best_pairs(self.first, scores, policy, tie)
        return policy

    def chain(self, policy: Array) -> SparseChain:
        """The Markov chain of following `policy`."""
        chosen = policy >= 0
        rows = self.matrix[policy[chosen]]
        indptr = rows.indptr[np.r_[0, np.cumsum(chosen)]].astype(np.int32)
        rows = sparse_rows(indptr, frozen(rows.indices, np.int32), rows.data, self.n + 1)
        return SparseChain.of_rows(rows, taken(self.rewards, policy))


def taken(scores: Array, policy: Array) -> Array:
    """Each state's score for the pair that `policy` takes, and 0 where it takes none."""
    return np.where(policy >= 0, scores[policy], 0.0) if scores.size else np.zeros(policy.size)


def magnitude(values: Array) -> float:
    """The largest finite size among `values`."""
    return float(np.abs(values).max(initial=0.0, where=np.isfinite(values)))


def fingerprint(policy: Array) -> bytes:
    """A short stand-in for `policy`, to tell whether it has been seen before."""
    return hashlib.sha1(frozen(policy, np.int32).data, usedforsecurity=False).digest()
