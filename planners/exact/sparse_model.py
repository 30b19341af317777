"""The unlabelled form of an MDP that the solvers work on, and their solution of it.

Throughout this package a "pair" is a state-action pair, identified by its row. A deterministic
policy is an int32 array of each state's pair, with -1 for a terminal state.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen, sparse_rows
from mdp._utils.kernels import lean_kernel, tiered_kernel, unsigned
from mdp._utils.threads import block_count, even_blocks, in_blocks
from mdp.errors import ConvergenceError
from mdp.linalg.bellman import Rows, dense_from, fill_q_values
from mdp.linalg.equations import ChainRows, chain_rows
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.staged_chain import StagedChain, chain_through, total_reward
from mdp.models.model import MDP
from mdp.models.outcomes import Outcomes
from mdp.models.stages import StagedOutcomes

R = TypeVar("R")

_WORK_PER_PAIR = 4  # Work is counted in outcomes read, and this is the overhead of a pair.

OUTSIDE = 2**32 - 1
"""The position of a state that is not in a submodel."""


@dataclass(frozen=True, eq=False)
class SparseModel:
    """An MDP in CSR form, in which state s has the pairs `first[s]:first[s + 1]`.

    The other fields are those of `Outcomes`. The successor `n_states` is termination. States may
    have different numbers of pairs, so that states can be merged and pairs removed.

    Attributes:
        distinct: Whether each pair's successors, apart from termination, are strictly increasing.
        stages: In the result of `staged`, the model's stages. The rows are then those of the first
            stage, and a kernel needs the values from `pull_back`.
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
    stages: StagedOutcomes | None = None

    @staticmethod
    def of(model: MDP) -> SparseModel:
        """A view of `model`, in which pair `s * A + a` is action a in state s."""
        return SparseModel._of(model.outcomes.explicit, model.discount)

    @staticmethod
    def staged(model: MDP) -> SparseModel:
        """Like `of`, but without multiplying out a model in stages."""
        if not isinstance(stages := model.outcomes, StagedOutcomes):
            return SparseModel.of(model)
        return replace(
            SparseModel._of(stages.stages[0], model.discount),
            rewards=stages.rewards,
            row_error=stages.stage_error,
            reward_error=stages.reward_error,
            stages=stages,
        )

    @staticmethod
    def unrolled(model: MDP) -> SparseModel:
        """`model` at discount 1, with its post-decision states as further states of one action.

        The states and their pairs keep their numbers, and a step's whole reward comes first. So
        total rewards are the model's, and a gain is the model's divided by the number of stages.
        """
        sparse = replace(SparseModel.staged(model), discount=1.0)
        if sparse.stages is None:
            return sparse
        rows, n_pairs = sparse.stages.unrolled, sparse.rewards.size
        first = np.r_[sparse.first, n_pairs + 1 : rows.rewards.size + 1]
        return replace(
            SparseModel._of(rows, 1.0),
            first=frozen(first, np.uint32),
            rewards=frozen(np.pad(sparse.rewards, (0, rows.rewards.size - n_pairs))),
            row_error=sparse.row_error,
            reward_error=sparse.reward_error,
        )

    @staticmethod
    def _of(outcomes: Outcomes, discount: float) -> SparseModel:
        return SparseModel(
            frozen(np.arange(0, outcomes.rewards.size + 1, outcomes.n_actions, dtype=np.uint32)),
            outcomes.indptr,
            outcomes.successors,
            outcomes.probabilities,
            outcomes.rewards,
            discount,
            outcomes.row_error,
            outcomes.reward_error,
            distinct=outcomes.outcome_rewards is None,
        )

    def with_rows(self, pair_states: Array, matrix: Any, rewards: Array) -> SparseModel:
        """A model whose pair i has row i of `matrix` and state `pair_states[i]`, in order."""
        n_states = matrix.shape[1] - 1 if self.stages is None else self.n_states
        return replace(
            self,
            first=frozen(np.searchsorted(pair_states, np.arange(n_states + 1)), np.uint32),
            indptr=frozen(matrix.indptr, np.uint32),
            successors=frozen(matrix.indices, np.uint32),
            probabilities=frozen(matrix.data),
            rewards=frozen(rewards),
            distinct=False,
        )

    def restricted_to(self, kept: Array) -> SparseModel:
        """The same states, with only the pairs where `kept` is true."""
        return self.with_rows(self.pair_states[kept], self.matrix[kept], self.rewards[kept])

    def with_chain(self, chain: SparseChain | StagedChain) -> SparseModel:
        """The same states, each with a single action that follows `chain`."""
        states = np.arange(self.n_states)
        if isinstance(chain, StagedChain):
            return self.with_rows(states, chain.unrolled.rows()[: states.size], chain.rewards)
        return replace(self, stages=None).with_rows(states, chain.rows(), chain.rewards)

    def layout_of(self, states: Array) -> tuple[Array, Array]:
        """Where each state's pairs and outcomes would start, in a copy of these states in order."""
        begins, ends = self.first[states], self.first[states + 1]
        first, starts = np.zeros((2, states.size + 1), np.uint32)
        np.cumsum(ends - begins, out=first[1:])
        np.cumsum(self.indptr[ends] - self.indptr[begins], out=starts[1:])
        return first, starts

    def pull_back(self, values: Array) -> Array:
        """The values that kernels read, given those of the states and then 0 for termination."""
        return values if self.stages is None else self.stages.pull_back(values)

    def expected(self, values: Array) -> Array:
        """Each pair's expected next value, given the (n_states,) `values`."""
        return self.matrix @ self.pull_back(np.append(values, 0.0))

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.first.size - 1

    @cached_property
    def rows(self) -> Rows:
        """The arrays in the form that kernels read."""
        arrays = (self.first, self.indptr, self.successors, self.probabilities, self.rewards)
        return (*arrays, dense_from(self.distinct))

    @cached_property
    def matrix(self) -> Any:
        """The (pairs, n_states + 1) SciPy array of probabilities. The last column terminates."""
        n_nodes = self.n_states if self.stages is None else self.stages.n_nodes
        return sparse_rows(self.indptr, self.successors, self.probabilities, n_nodes + 1)

    @cached_property
    def pair_states(self) -> Array:
        """The state of each pair."""
        return np.repeat(np.arange(self.n_states, dtype=np.int32), np.diff(self.first))

    @cached_property
    def available(self) -> Array:
        """Whether each pair is available."""
        return self.indptr[1:] > self.indptr[:-1]

    @cached_property
    def nonterminal(self) -> Array:
        """Whether each state has an available action."""
        return np.diff(self.indptr[self.first]) > 0

    @cached_property
    def longest_row(self) -> int:
        """The largest number of outcomes of any pair."""
        return int((self.indptr[1:] - self.indptr[:-1]).max(initial=0))

    @cached_property
    def hubs(self) -> Array:
        """The states that a sample shows to have over 64 times the mean number of predecessors."""
        sample = np.random.default_rng(0).choice(self.successors, self.n_states // 8)
        return np.flatnonzero(np.bincount(sample)[: self.n_states] > 8)

    @property
    def relative_error(self) -> float:
        """A bound on the error of one Q value, relative to the sum of the sizes of its terms.

        A dot product of k terms errs by at most about k roundoffs (Higham, 2002, section 3.1).
        Four more cover the discount, the reward and the subtractions that follow, and `row_error`
        covers probabilities that do not sum to exactly 1.
        """
        return self.row_error + (self.longest_row + 4) * UNIT_ROUNDOFF

    def rounding_error(self, size: float) -> float:
        """A bound on the error of one Bellman backup, among values no larger than `size`."""
        return self.relative_error * size + self.reward_error

    def residual_bound(self, residual: float, size: float) -> float:
        """The error of values up to `size` that have this Bellman residual, as it was computed."""
        error = residual + self.rounding_error(size + residual)
        return error * self.horizon if error else 0.0

    @property
    def horizon(self) -> float:
        """The effective horizon 1 / (1 - discount), allowing for `row_error`; inf at discount 1."""
        contraction_gap = 1 - self.discount * (1 + self.row_error)
        return 1 / contraction_gap if contraction_gap > 0 else np.inf

    @cached_property
    def work(self) -> float:
        """The cost of one sweep over all pairs on one thread, in outcomes read."""
        return self.successors.size + _WORK_PER_PAIR * self.rewards.size

    @cached_property
    def stage_work(self) -> float:
        """The cost of `pull_back`, in outcomes read."""
        return 0 if self.stages is None else self.stages.work

    @cached_property
    def blocks(self) -> Array:
        """The boundaries of ranges of states with about equal work, for `in_blocks`."""
        return self.blocks_for_fraction(1.0)

    def blocks_for_fraction(self, fraction: float) -> Array:
        """`blocks` for a sweep that reads only a `fraction` of the pairs."""
        if (count := block_count(fraction * self.work)) == 1:
            return np.array([0, self.n_states])
        boundaries = (np.arange(1, count) * self.successors.size // count).astype(np.uint32)
        pairs = np.searchsorted(self.indptr, boundaries).astype(np.uint32)
        return np.concatenate([[0], np.searchsorted(self.first, pairs), [self.n_states]])

    def parallel_work(self, fraction: float) -> float:
        """The cost of a sweep over a `fraction` of the pairs, allowing for threads.

        It assumes two threads on every machine, so that the choice of method is reproducible.
        """
        work = fraction * self.work
        return work / min(2, block_count(work))

    def sweep(self, kernel: Callable[..., R], *arguments: Any) -> list[R]:
        """Run `kernel(*arguments, begin, end)` on every block of states, on all cores."""
        return in_blocks(kernel, self.blocks, *arguments)

    def q_values(self, values: Array) -> Array:
        """Each pair's Q value under the (n_states,) `values`; -inf if it is unavailable."""
        q = np.empty(self.rewards.size)
        self.sweep(
            fill_q_values, self.rows, self.discount, self.pull_back(np.append(values, 0.0)), q
        )
        return q

    def argmax(self, scores: Array, current: Array | None = None, tie: float = 0.0) -> Array:
        """Each state's pair of highest score. Ties keep `current`, or else take the first."""
        policy = (
            np.full(self.n_states, -1, np.int32) if current is None else current.astype(np.int32)
        )
        fill_argmax(self.first, scores, policy, tie)
        return policy

    def chain(self, policy: Array) -> SparseChain:
        """The Markov chain of following `policy`, in a model without `stages`."""
        assert self.stages is None
        return SparseChain.of_rows(*self._policy_rows(policy))

    def chain_view(self, policy: Array) -> ChainRows:
        """The transitions of `chain` as the linear solvers read them, without a copy."""
        return chain_rows(self.indptr, self.successors, self.probabilities, policy)

    def staged_chain(self, policy: Array) -> SparseChain | StagedChain:
        """The Markov chain of following `policy`, which stays in `stages` if it is large."""
        if self.stages is None:
            return self.chain(policy)
        return chain_through(self.stages, *self._policy_rows(policy))

    def _policy_rows(self, policy: Array) -> tuple[Any, Array]:
        chosen = policy >= 0
        rows = self.matrix[policy[chosen]]
        indptr = rows.indptr[np.r_[0, np.cumsum(chosen)]].astype(np.int32)
        rows = sparse_rows(indptr, frozen(rows.indices, np.int32), rows.data, rows.shape[1])
        return rows, at_policy(self.rewards, policy)


def at_policy(scores: Array, policy: Array) -> Array:
    """Each state's score for the pair that `policy` takes, and 0 for a terminal state."""
    return np.where(policy >= 0, scores[policy], 0.0) if scores.size else np.zeros(policy.size)


def max_abs(values: Array) -> float:
    """The largest absolute value among the finite `values`."""
    return float(np.abs(values).max(initial=0.0, where=np.isfinite(values)))


def policy_hash(policy: Array) -> bytes:
    """A digest of `policy`, for detecting that an iteration has returned to it."""
    return hashlib.sha1(frozen(policy, np.int32).data, usedforsecurity=False).digest()


@tiered_kernel
def fill_argmax(first: Array, scores: Array, policy: Array, tie: float) -> None:
    """The kernel of `SparseModel.argmax`, which updates `policy` in place."""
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
    """Values and a policy for a `SparseModel`: what a solver returns, and `Certifier` tightens.

    Attributes:
        policy: Each state's pair. Its value is within twice `error_bounds` of the optimum.
        error_bounds: For each state, a bound on the error of `values`; inf if none is proved.
        method: The name of the method that finished.
    """

    values: Array
    policy: Array
    error_bounds: Array
    iterations: int
    method: str

    @property
    def error_bound(self) -> float:
        """The largest of `error_bounds`."""
        return float(self.error_bounds.max())


def policy_values(
    sparse: SparseModel, rewards: Array, policy: Array, atol: float, guess: Array | None = None
) -> Array:
    """The values of `policy` under `rewards`, with residuals within rounding error plus `atol`."""
    chain = replace(sparse.staged_chain(policy), rewards=at_policy(rewards, policy))
    totals = total_reward(chain, sparse.discount)
    if totals.recurrent.any():
        raise ConvergenceError("the loss on a cycle is smaller than the rounding error")
    return totals.values(guess, atol=atol)


def submodel(
    sparse: SparseModel, states: Array, values: Array, positions: Array
) -> tuple[SparseModel, bool]:
    """The MDP on `states` in their given order, and whether any of its outcomes terminates.

    A transition to any other state terminates, with that state's discounted entry of `values` as a
    reward. `positions` is scratch space: n_states + 1 entries, all `OUTSIDE` before and after.
    """
    first, starts = sparse.layout_of(states)
    n_pairs, size = int(first[-1]), int(starts[-1])
    indptr = np.zeros(n_pairs + 1, np.uint32)
    copy = (first, indptr, np.empty(size, np.uint32), np.empty(size), np.empty(n_pairs))
    positions[states] = np.arange(states.size)
    bounds = even_blocks(states.size, block_count(size))
    arguments = (sparse.discount, states, positions, values, starts, copy)
    terminates = bool(np.any(in_blocks(_copy_submodel, bounds, sparse.rows, *arguments)))
    positions[states] = OUTSIDE
    first, indptr, successors, probabilities, rewards = map(frozen, copy)
    part = replace(
        sparse,
        first=first,
        indptr=indptr,
        successors=successors,
        probabilities=probabilities,
        rewards=rewards,
        distinct=sparse.distinct and not terminates and bool((states[1:] > states[:-1]).all()),
    )
    return part, terminates


@lean_kernel
def _copy_submodel(
    rows: Rows,
    discount: float,
    states: Array,
    positions: Array,
    values: Array,
    starts: Array,
    copy: Rows,
    begin: int,
    end: int,
) -> tuple[bool]:
    first, indptr, successors, probabilities, rewards, _ = rows
    to_first, to_indptr, to_successors, to_probabilities, to_rewards = copy
    to_pair, size, terminates = unsigned(to_first[begin]), unsigned(starts[begin]), False
    for state in states[begin:end]:
        for pair in range(first[state], first[state + 1]):
            reward = rewards[pair]
            for k in range(indptr[pair], indptr[pair + 1]):
                position = positions[successors[k]]
                if position == OUTSIDE:
                    reward += discount * probabilities[k] * values[successors[k]]
                    position, terminates = np.uint32(states.size), True
                to_successors[size], to_probabilities[size] = position, probabilities[k]
                size += unsigned(1)
            to_rewards[to_pair], to_pair = reward, to_pair + unsigned(1)
            to_indptr[to_pair] = size
    return (terminates,)
