"""A Markov chain, of a matrix or a policy: its long-run behaviour and its hitting probabilities."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count, require_memory
from mdp.errors import ModelError
from mdp.io.frames import Spelling
from mdp.io.results import Tabulated, state_frame
from mdp.linalg.average_reward import GainAndBias
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.arguments import read_states
from mdp.models.matching import is_dict, is_labelled
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table


class Chain(Tabulated):
    """A Markov chain. `model.chain(policy)` gives that of a policy.

    Every figure is for the start distribution, and holds for periodic chains and for those with
    several closed classes. An episode that has ended stays in its last state, with no more reward.

    Args:
        matrix: (S, S), dense, sparse, a DataFrame or a dict of dicts. Each row holds the
            probabilities of one state's successors.
        start: A label, a dict of label to probability or an (S,) array; by default uniform.
        rewards: (S,), received on leaving each state, or (S, S).

    Attributes:
        state_labels: The states' names, in the order of every (S,) array.
        start: The (S,) distribution of the first state.
    """

    def __init__(
        self,
        matrix: Any,
        *,
        start: Any = None,
        rewards: Any = None,
        state_labels: Iterable[Hashable] | None = None,
    ) -> None:
        matrix = _square_matrix(matrix)
        shape = matrix.shape if sp.issparse(matrix) else np.shape(matrix)
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ModelError(f"a chain's matrix is square, and this one has shape {shape}")
        if rewards is None:
            rewards = np.zeros(shape[0])
        elif sp.issparse(rewards) or np.ndim(rewards) == 2:
            rewards = [rewards]
        if state_labels is None and is_labelled(matrix):
            state_labels = matrix.index
        options: dict[str, Any] = {"start": start, "state_labels": state_labels}
        try:
            model = MDP.from_arrays([matrix], rewards, discount=1, layout="action_first", **options)
        except ModelError as error:
            raise ModelError(_reword_for_chain(str(error), matrix)) from None
        self._set_policy(model, np.ones((shape[0], 1)))
        # A matrix has no terminal states, so its absorbing states end an episode.
        transitions = self._chain.transitions
        self._is_final = (np.diff(transitions.indptr) == 1) & (transitions.diagonal() > 0)

    @classmethod
    def _of(cls, policy: Any, model: MDP) -> Chain:
        chain = cls.__new__(cls)
        chain._set_policy(model, policy_table(as_policy(policy, model), model))
        return chain

    def _set_policy(self, model: MDP, table: Array) -> None:
        self._model, self._is_final = model, model.terminal
        self.start, self.state_labels = model.start, model.state_labels
        outcomes, n = model.outcomes, model.n_states
        self._chain: SparseChain = SparseChain.of_policy(outcomes, table)
        # The chain says only how likely termination is. This matrix says in which state it happens.
        terminating = np.flatnonzero(outcomes.terminated())
        pairs = np.searchsorted(outcomes.indptr, terminating, side="right") - 1
        probabilities = table.ravel()[pairs] * outcomes.probabilities[terminating]
        coordinates = pairs // model.n_actions, outcomes.ended_in.astype(np.int64)
        self._terminations = sp.csr_array((probabilities, coordinates), (n, n))

    @cached_property
    def stationary(self) -> Array:
        """The stationary distribution from the start: the (S,) long-run share of time."""
        chain, recurrent = self._chain, self._average_reward.recurrent
        shares = np.where(self._model.terminal, self.start, 0.0)
        absorption: Array = np.ones(1)  # The probability of entering each closed class.
        if chain.termination.any() or chain.classes.max() > 0:
            visits = TotalReward(chain, 1.0).accumulate(self.start, transposed=True).clip(min=0)
            shares += visits @ self._terminations
            entering = self.start + visits @ chain.transitions
            absorption = np.bincount(chain.classes[recurrent], entering[recurrent])
        if recurrent.any():
            within_class = self._average_reward.stationary_distribution()
            shares[recurrent] += absorption[chain.classes[recurrent]] * within_class
        return frozen(shares / shares.sum())

    @cached_property
    def gain(self) -> float:
        """The long-run average reward per step."""
        return expectation(self.start, self._average_reward.gain)

    def chance_of(self, states: Any, *, within: int | None = None) -> float:
        """The hitting probability of `states`: of ever being in one, or `within` so many steps.

        `states` is a group's name, a label, a list of labels or a boolean (S,) array.
        """
        targets = read_states(states, "states", self.state_labels, self._model.groups)
        entering = (self._chain.transitions + self._terminations) @ targets
        stopped = self._chain.terminating_at(targets)
        if within is None:
            hitting = TotalReward(stopped, 1.0).accumulate(entering)
        else:
            hitting = np.zeros(len(targets))
            for _ in range(check_count("within", within, least=0)):
                hitting, previous = entering + stopped.transitions @ hitting, hitting
                if np.array_equal(hitting, previous):
                    break
        return min(1.0, expectation(self.start, np.where(targets, 1.0, hitting.clip(0, 1))))

    def lengths(self, n: int) -> Array:
        """The (n + 1,) probabilities that an episode ends after exactly 0, 1, ... n steps.

        The remainder is the probability of a longer one. A matrix's episode ends on entering an
        absorbing state.
        """
        n = check_count("n", n, least=0)
        require_memory(8 * n, f"The probabilities of {n:,} lengths")
        stopped = self._chain.terminating_at(self._is_final)
        forward = stopped.transitions.T.tocsr()
        lengths, running = np.zeros(n + 1), np.where(self._is_final, 0.0, self.start)
        lengths[0] = self.start[self._is_final].sum()
        for step in range(1, n + 1):
            lengths[step], running = running @ stopped.termination, forward @ running
            if running.max() < np.finfo(float).tiny:
                break
        return lengths

    @cached_property
    def _average_reward(self) -> GainAndBias:
        return GainAndBias(self._chain)

    def _frame(self, spell: Spelling | None) -> Any:
        columns = {"start": self.start, "stationary": self.stationary}
        return state_frame(self.state_labels, columns, spell)

    def __repr__(self) -> str:
        classes = int(self._chain.classes.max()) + 1
        return f"Chain({len(self.start):,} states, {classes:,} closed class{'es' * (classes != 1)})"


def _square_matrix(matrix: Any) -> Any:
    """A dict of dicts as a frame, with a column for any state that is never entered."""
    if isinstance(matrix, MDP):
        raise ModelError("a model's chain depends on the policy: use model.chain(policy)")
    if is_dict(matrix) and all(map(is_dict, matrix.values())):
        import pandas as pd

        entered = list(dict.fromkeys(state for row in matrix.values() for state in row))
        rows = [[row.get(state, 0.0) for state in entered] for row in matrix.values()]
        axes = (pd.Index(list(x), dtype=object, tupleize_cols=False) for x in (matrix, entered))
        matrix = pd.DataFrame(rows, *axes)
    if is_labelled(matrix) and matrix.ndim == 2:
        known = matrix.columns.isin(matrix.index)
        if known.all() and matrix.columns.is_unique and len(known) < len(matrix):
            return matrix.reindex(columns=matrix.index, fill_value=0.0)
        if known.any() and len(known) > len(matrix) and not known.all():
            raise ModelError(
                f"the column {matrix.columns[known.argmin()]!r} has no row. If it is a state that "
                "is never left, give it a row with a 1 in its own column"
            )
    return matrix


def _reword_for_chain(message: str, matrix: Any) -> str:
    """A model's error message, for a matrix that has no actions and may be transposed."""
    message = message.replace(", action 0", "")
    if "the probabilities sum to" in message:
        sums = matrix.sum(axis=0) if sp.issparse(matrix) else np.asarray(matrix, float).sum(axis=0)
        if np.allclose(sums, 1):
            return f"{message.partition('. Missing')[0]}. The columns do: pass the transpose"
    return message
