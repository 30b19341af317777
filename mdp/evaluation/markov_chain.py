"""A Markov chain, from a matrix or from following a policy, and where it goes from its start."""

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

    Every figure is from the start, and right on periodic chains and on those with several closed
    classes. An episode that has ended stays where it ended, and earns nothing more.

    Args:
        matrix: (S, S), dense, sparse, a DataFrame or a dict of dicts. Each row holds one state's
            next states.
        start: A label, a dict of label to probability or an (S,) array; by default uniform.
        rewards: (S,), paid on leaving each state, or (S, S).

    Attributes:
        state_labels: The states' names, in the order of every (S,) array.
        start: The (S,) chances of the first state.
    """

    def __init__(
        self,
        matrix: Any,
        *,
        start: Any = None,
        rewards: Any = None,
        state_labels: Iterable[Hashable] | None = None,
    ) -> None:
        matrix = _squared(matrix)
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
            raise ModelError(_in_chain_words(str(error), matrix)) from None
        self._follow(model, np.ones((shape[0], 1)))
        # A matrix has no other way to say that it is over than a state that is never left.
        moves = self._moves.transitions
        self._over = (np.diff(moves.indptr) == 1) & (moves.diagonal() > 0)

    @classmethod
    def _of(cls, policy: Any, model: MDP) -> Chain:
        chain = cls.__new__(cls)
        chain._follow(model, policy_table(as_policy(policy, model), model))
        return chain

    def _follow(self, model: MDP, table: Array) -> None:
        self._model, self._over = model, model.terminal
        self.start, self.state_labels = model.start, model.state_labels
        outcomes, n = model.outcomes, model.n_states
        self._moves: SparseChain = SparseChain.of_policy(outcomes, table)
        ends = np.flatnonzero(outcomes.terminated())
        pairs = np.searchsorted(outcomes.indptr, ends, side="right") - 1
        chances = table.ravel()[pairs] * outcomes.probabilities[ends]
        where = pairs // model.n_actions, outcomes.ended_in.astype(np.int64)
        self._endings = sp.csr_array((chances, where), (n, n))

    @cached_property
    def stationary(self) -> Array:
        """The (S,) share of the time spent in each state in the long run."""
        moves, closed = self._moves, self._long_run.recurrent
        shares = np.where(self._model.terminal, self.start, 0.0)
        weights: Array = np.ones(1)
        if moves.termination.any() or moves.classes.max() > 0:
            visits = TotalReward(moves, 1.0).accumulate(self.start, transposed=True).clip(min=0)
            shares += visits @ self._endings
            weights = np.bincount(
                moves.classes[closed], (self.start + visits @ moves.transitions)[closed]
            )
        if closed.any():
            shares[closed] += (
                weights[moves.classes[closed]] * self._long_run.stationary_distribution()
            )
        return frozen(shares / shares.sum())

    @cached_property
    def gain(self) -> float:
        """The reward for each step in the long run."""
        return expectation(self.start, self._long_run.gain)

    def chance_of(self, states: Any, *, within: int | None = None) -> float:
        """The chance of ever being in one of `states`, or of being there `within` so many steps.

        `states` is a group's name, a label, a list of labels or a boolean (S,) array.
        """
        goals = read_states(states, "states", self.state_labels, self._model.groups)
        entering = (self._moves.transitions + self._endings) @ goals
        before = self._moves.terminating_at(goals)
        if within is None:
            chances = TotalReward(before, 1.0).accumulate(entering)
        else:
            chances = np.zeros(len(goals))
            for _ in range(check_count("within", within, least=0)):
                chances, sooner = entering + before.transitions @ chances, chances
                if np.array_equal(chances, sooner):
                    break
        return min(1.0, expectation(self.start, np.where(goals, 1.0, chances.clip(0, 1))))

    def lengths(self, n: int) -> Array:
        """The (n + 1,) chances that an episode ends after exactly 0, 1, ... n steps.

        What is left of 1 is the chance of a longer one. A matrix's episode ends on entering a
        state that is never left.
        """
        n = check_count("n", n, least=0)
        require_memory(8 * n, f"The chances of {n:,} lengths")
        going = self._moves.terminating_at(self._over)
        lengths, chances = np.zeros(n + 1), np.where(self._over, 0.0, self.start)
        lengths[0], onward = self.start[self._over].sum(), going.transitions.T.tocsr()
        for step in range(1, n + 1):
            lengths[step], chances = chances @ going.termination, onward @ chances
            if chances.max() < np.finfo(float).tiny:
                break
        return lengths

    @cached_property
    def _long_run(self) -> GainAndBias:
        return GainAndBias(self._moves)

    def _frame(self, spell: Spelling | None) -> Any:
        columns = {"start": self.start, "stationary": self.stationary}
        return state_frame(self.state_labels, columns, spell)

    def __repr__(self) -> str:
        classes = int(self._moves.classes.max()) + 1
        return f"Chain({len(self.start):,} states, {classes:,} closed class{'es' * (classes != 1)})"


def _squared(matrix: Any) -> Any:
    """A dict of dicts as a frame, with a column for any state that is never entered."""
    if isinstance(matrix, MDP):
        raise ModelError("a model's chain depends on the policy: use model.chain(policy)")
    if is_dict(matrix) and all(map(is_dict, matrix.values())):
        import pandas as pd

        entered = list(dict.fromkeys(state for row in matrix.values() for state in row))
        chances = [[row.get(state, 0.0) for state in entered] for row in matrix.values()]
        axes = (pd.Index(list(x), dtype=object, tupleize_cols=False) for x in (matrix, entered))
        matrix = pd.DataFrame(chances, *axes)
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


def _in_chain_words(message: str, matrix: Any) -> str:
    """A model's complaint, for a matrix that has no actions and may be the wrong way round."""
    message = message.replace(", action 0", "")
    if "the probabilities sum to" in message:
        sums = matrix.sum(axis=0) if sp.issparse(matrix) else np.asarray(matrix, float).sum(axis=0)
        if np.allclose(sums, 1):
            return f"{message.partition('. Missing')[0]}. The columns do: pass the transpose"
    return message
