"""The Markov chain of a policy on a model in stages, when it is too large to multiply out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.linalg.sparse_chain import SparseChain, multiplied_rows, policy_rows
from mdp.linalg.total_reward import TotalReward
from mdp.models.outcomes import Outcomes
from mdp.models.stages import StagedOutcomes

# A chain is multiplied out if that takes at most this many times its stages' entries, plus this.
_MAX_GROWTH, _SMALL_ENTRIES = 4, 1_000_000


@dataclass(frozen=True, eq=False)
class StagedChain:
    """A chain on the states, whose one step is a step of `unrolled` through each of the `layers`.

    Its attributes are those of `SparseChain`, but `transitions` can only multiply vectors.
    """

    unrolled: SparseChain
    layers: list[slice]
    rewards: Array

    def __len__(self) -> int:
        return self.rewards.size

    def padded(self, array: Array) -> Array:
        """Extend an (S,) array with zeros for the post-decision states."""
        return np.pad(array, (0, len(self.unrolled) - len(self)))

    @cached_property
    def transitions(self) -> Any:
        from scipy.sparse.linalg import aslinearoperator

        return reduce(matmul, map(aslinearoperator, self._blocks))

    @cached_property
    def termination(self) -> Array:
        later = np.zeros(len(self))
        for layer, block in zip(self.layers[::-1], self._blocks[::-1], strict=True):
            later = self.unrolled.termination[layer] + block @ later
        return later

    @property
    def classes(self) -> Array:
        return self.unrolled.classes[: len(self)]

    def terminating_at(self, targets: Array) -> StagedChain:
        return replace(self, unrolled=self.unrolled.terminating_at(self.padded(targets)))

    @cached_property
    def _blocks(self) -> list[Any]:
        steps = zip(self.layers, [*self.layers[1:], self.layers[0]], strict=True)
        return [self.unrolled.transitions[rows, columns] for rows, columns in steps]


def policy_chain(outcomes: Outcomes, table: Array) -> SparseChain | StagedChain:
    """`SparseChain.of_policy`, except that a large chain stays in the model's stages."""
    if not isinstance(outcomes, StagedOutcomes):
        return SparseChain.of_policy(outcomes, table)
    return chain_through(outcomes, *policy_rows(outcomes, table))


def chain_through(outcomes: StagedOutcomes, rows: Any, rewards: Array) -> SparseChain | StagedChain:
    """The chain whose first stage is the (S, n_nodes + 1) `rows`, and whose others are given."""
    later = [stage.matrix() for stage in outcomes.stages[1:]]
    limit = _MAX_GROWTH * sum(x.nnz for x in [rows, *later]) + _SMALL_ENTRIES
    if outcomes.node_paths[rows.indices].sum() <= limit:
        return SparseChain.of_rows(multiplied_rows(outcomes, rows), rewards)
    stacked = sp.vstack([rows, *later], format="csr")
    unrolled = SparseChain.of_rows(stacked, np.pad(rewards, (0, outcomes.n_nodes - rewards.size)))
    return StagedChain(unrolled, outcomes.layers, rewards)


def total_reward(chain: SparseChain | StagedChain, discount: float) -> TotalReward:
    """The `TotalReward` of either kind of chain."""
    if isinstance(chain, StagedChain):
        return _StagedTotalReward(chain, discount)
    return TotalReward(chain, discount)


class _StagedTotalReward(TotalReward):
    """Solves the unrolled chain, which terminates with probability 1 - discount once a step."""

    def __init__(self, chain: Any, discount: float) -> None:
        self.chain, self.discount, self._padded, n = chain, discount, chain.padded, len(chain)
        transitions, termination = chain.unrolled.transitions, chain.unrolled.termination
        if discount < 1:
            transitions, termination = transitions.copy(), termination.copy()
            transitions.data[: transitions.indptr[n]] *= discount
            transitions.eliminate_zeros()
            termination[:n] = (1 - discount) + discount * termination[:n]
        unrolled = SparseChain(transitions, termination, chain.padded(chain.rewards))
        self._inner, self._states = TotalReward(unrolled, 1.0), slice(n)
        self.recurrent, self._n_stages = self._inner.recurrent[:n], len(chain.layers)

    def values(self, guess: Array | None = None, *, atol: float | None = None) -> Array:
        return self._inner.values(atol=self._for_each_node(atol))[self._states]

    def visits(self, start: Array, *, atol: Any = None, guess: Array | None = None) -> Array:
        return self._inner.visits(self._padded(start), atol=self._for_each_node(atol))[self._states]

    def termination_probability(self) -> Array:
        return self._inner.termination_probability()[self._states]

    def accumulate(
        self, amounts: Array, *, atol: Any = None, transposed: bool = False, guess: Any = None
    ) -> Array:
        amounts, atol = self._padded(amounts), self._for_each_node(atol)
        return self._inner.accumulate(amounts, atol=atol, transposed=transposed)[self._states]

    def _for_each_node(self, atol: Any) -> Any:
        """A step's residual is the sum of those of its stages."""
        return None if atol is None else float(np.min(atol)) / self._n_stages
