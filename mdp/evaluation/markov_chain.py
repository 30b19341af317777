"""A Markov chain, of a matrix or a policy: its long-run behaviour and its hitting probabilities."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count, did_you_mean, require_memory
from mdp.builders.arrays import read_square
from mdp.builders.axes import AxisLabels
from mdp.errors import ConvergenceError, ModelError
from mdp.io.frames import LabelFormatter
from mdp.io.results import Tabulated, state_frame
from mdp.linalg.average_reward import GainAndBias
from mdp.linalg.log_elimination import log_visits
from mdp.linalg.sparse_chain import SparseChain, policy_rows
from mdp.linalg.staged_chain import StagedChain, policy_chain
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.arguments import read_numbers, read_states
from mdp.models.labels import Labels
from mdp.models.matching import is_dict, is_labelled
from mdp.models.model import MDP
from mdp.models.sampling import node_offsets
from mdp.models.stages import StagedOutcomes
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table

# In longer episodes, a probability that underflows in one step could still matter in total.
_MAX_STEPS = 1e200
_SMALL_PROBABILITY = 1e-4  # Below this, visits of the default accuracy give too few digits.


class Chain(Tabulated):
    """A Markov chain. `model.chain(policy)` gives that of a policy.

    Every figure is for the start distribution, and holds for periodic chains and for those with
    several closed classes. An episode that has ended stays in its last state, with no more reward.

    Args:
        matrix: (S, S), dense, sparse, a DataFrame or a dict of dicts. Each row holds the
            probabilities of one state's successors. The chain ends in a state whose row is all 0,
            or is missing from a DataFrame.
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
        model = _chain_model(matrix, start, rewards, state_labels)
        self._set_policy(model, np.ones((model.n_states, 1)))
        # A matrix's absorbing states end an episode too.
        transitions = self._chain.transitions
        is_absorbing = (np.diff(transitions.indptr) == 1) & (transitions.diagonal() > 0)
        self._is_final = model.terminal | (is_absorbing & (self._chain.termination == 0))

    @classmethod
    def _of(cls, policy: Any, model: MDP) -> Chain:
        chain = cls.__new__(cls)
        chain._set_policy(model, policy_table(as_policy(policy, model), model))
        return chain

    def _set_policy(self, model: MDP, table: Array) -> None:
        self._model, self.start, self.state_labels = model, model.start, model.state_labels
        chain, stages = policy_chain(model.outcomes, table), model.outcomes.stages
        # A chain too large to multiply out is unrolled, and a step takes `_stride` of its own.
        unrolled = isinstance(chain, StagedChain)
        self._chain: SparseChain = chain.unrolled if isinstance(chain, StagedChain) else chain
        self._stride = len(stages) if unrolled else 1
        self._start, self._terminal = self._padded(model.start), self._padded(model.terminal)
        self._is_final = self._terminal
        # The chain says only how likely termination is. This matrix says in which state it happens.
        self._terminations = _terminations(model, table, len(self._chain))

    def _padded(self, array: Array) -> Array:
        """Extend an (S,) array with zeros for any post-decision states of the chain."""
        return np.pad(array, (0, len(self._chain) - array.size))

    @cached_property
    def stationary(self) -> Array:
        """The stationary distribution from the start: the (S,) long-run share of time."""
        recurrent, (ended, absorption) = self._average_reward.recurrent, self._destinations
        shares = ended.copy()
        if recurrent.any():
            classes = self._chain.classes[recurrent]
            shares[recurrent] += self._stride * absorption[classes] * self._within_classes
        shares = shares[: self.start.size]
        return frozen(shares / shares.sum())

    @cached_property
    def gain(self) -> float:
        """The long-run average reward per step."""
        recurrent = self._average_reward.recurrent
        absorption = self._stride * self._destinations[1][self._chain.classes[recurrent]]
        try:
            gains = self._average_reward.class_gain[recurrent]
        except ConvergenceError:
            return float(absorption * self._within_classes @ self._chain.rewards[recurrent])
        first = np.unique(self._chain.classes[recurrent], return_index=True)[1]
        return float(absorption[first] @ gains[first])

    @cached_property
    def _destinations(self) -> tuple[Array, Array]:
        """The probabilities of ending in each state, and of entering each closed class."""
        chain, recurrent = self._chain, self._average_reward.recurrent
        ended = np.where(self._terminal, self._start, 0.0)
        if not chain.termination.any() and chain.classes.max() == 0:
            return ended, np.ones(1)
        exits = sp.hstack([self._terminations, chain.transitions[:, recurrent]], format="csr")
        ends, entries = np.split(_exit_probabilities(chain, self._start, exits), [len(chain)])
        return ended + ends, np.bincount(chain.classes[recurrent], self._start[recurrent] + entries)

    @cached_property
    def _within_classes(self) -> Array:
        """For each recurrent state, its stationary probability within its own class."""
        try:
            return self._average_reward.stationary_distribution()
        except ConvergenceError:
            recurrent = self._average_reward.recurrent
        # These are proportional to the visits between two returns to any one state of the class.
        classes = self._chain.classes[recurrent]
        references = np.isin(np.arange(classes.size), np.unique(classes, return_index=True)[1])
        excursions = self._chain.restricted_to(recurrent).terminating_at(references)
        logs, largest = log_visits(excursions, 1.0 * references), np.zeros(classes.max() + 1)
        np.maximum.at(largest, classes, logs)
        visits = np.exp(logs - largest[classes])
        return visits / np.bincount(classes, visits)[classes]

    def distribution(self, steps: int) -> Array:
        """The (steps + 1, S) probabilities of each state after 0, 1, ... `steps` steps."""
        steps, n_states = check_count("steps", steps, least=0), self.start.size
        require_memory(8 * (steps + 1) * n_states, f"{steps:,} steps of {n_states:,} states")
        forward, ending = self._chain.transitions.T, self._terminations.T
        # An episode can end in a state that others pass through, so the two are kept apart.
        ended = np.where(self._terminal, self._start, 0.0)
        running, distributions = self._start - ended, np.empty((steps + 1, n_states))
        for row in distributions:
            row[:] = (running + ended)[:n_states]
            for _ in range(self._stride):
                running, ended = forward @ running, ended + ending @ running
        return distributions

    def chance_of(self, states: Any, *, within: int | None = None) -> float:
        """The hitting probability of `states`: of ever being in one, or `within` so many steps.

        `states` is a group's name, a label, a list of labels or a boolean (S,) array.
        """
        targets = self._padded(read_states(states, "states", self.state_labels, self._model.groups))
        entering = (self._chain.transitions + self._terminations) @ targets
        stopped = self._chain.terminating_at(targets)
        if within is None:
            outside, exits = np.where(targets, 0.0, self._start), sp.csr_array(entering[:, None])
            later = _exit_probabilities(stopped, outside, exits)[0]
            return min(1.0, float(self._start[targets].sum() + later))
        hitting = np.zeros(len(targets))
        for _ in range(self._stride * check_count("within", within, least=0)):
            hitting, previous = entering + stopped.transitions @ hitting, hitting
            if np.array_equal(hitting, previous):
                break
        return min(1.0, expectation(self._start, np.where(targets, 1.0, hitting.clip(0, 1))))

    def lengths(self, n: int) -> Array:
        """The (n + 1,) probabilities that an episode ends after exactly 0, 1, ... n steps.

        The remainder is the probability of a longer one. A matrix's episode ends on entering an
        absorbing state.
        """
        n = check_count("n", n, least=0)
        require_memory(8 * n, f"The probabilities of {n:,} lengths")
        stopped = self._chain.terminating_at(self._is_final)
        forward = stopped.transitions.T.tocsr()
        lengths, running = np.zeros(n + 1), np.where(self._is_final, 0.0, self._start)
        lengths[0] = self._start[self._is_final].sum()
        for step in range(1, n + 1):
            for _ in range(self._stride):
                lengths[step] += running @ stopped.termination
                running = forward @ running
            if running.max() < np.finfo(float).tiny:
                break
        return lengths

    @cached_property
    def _average_reward(self) -> GainAndBias:
        return GainAndBias(self._chain)

    def _frame(self, formatter: LabelFormatter | None) -> Any:
        columns = {"start": self.start, "stationary": self.stationary}
        return state_frame(self.state_labels, columns, formatter)

    def __repr__(self) -> str:
        classes = int(self._chain.classes.max()) + 1
        return f"Chain({len(self.start):,} states, {classes:,} closed class{'es' * (classes != 1)})"


def _terminations(model: MDP, table: Array, n: int) -> Any:
    """The (n, n) probabilities that a step terminates in each state, for a chain of n nodes."""
    if not model.outcomes.terminates:
        return sp.csr_array((n, n))
    outcomes, offsets = model.outcomes.unrolled, node_offsets(model)
    taken = np.pad(table.ravel(), (0, outcomes.rewards.size - table.size), constant_values=1)
    pairs = np.searchsorted(outcomes.indptr, outcomes.endings, side="right") - 1
    nodes = np.searchsorted(offsets, outcomes.endings, side="right") - 1
    entries = (
        taken[pairs] * outcomes.probabilities[outcomes.endings],
        (nodes, outcomes.ended_in.astype(np.int64)),
    )
    by_node = sp.csr_array(entries, (outcomes.n_states, n))
    if not isinstance(staged := model.outcomes, StagedOutcomes) or n == staged.n_nodes:
        return by_node
    total, reached = by_node[:n], policy_rows(staged, table)[0]
    for stage, layer in zip(staged.stages[1:], staged.layers[1:], strict=True):
        total, reached = (
            total + reached[:, layer] @ by_node[layer],
            reached[:, layer] @ stage.matrix(),
        )
    return total


def _exit_probabilities(chain: SparseChain, start: Array, exits: Any) -> Array:
    """The probability of leaving the transient states by each column of the (S, m) `exits`."""
    totals = TotalReward(chain, 1.0)
    try:
        if totals.accumulate(np.ones(len(chain))).max() < _MAX_STEPS:
            visits = totals.accumulate(start, transposed=True)
            if (visits @ exits).sum() < _SMALL_PROBABILITY:
                visits = totals.accumulate(start, transposed=True, atol=1e-290, guess=visits)
            return np.asarray(visits.clip(min=0) @ exits)
    except ConvergenceError:
        pass
    transient = ~totals.recurrent
    logs = log_visits(chain.restricted_to(transient), start[transient])
    entries = exits[transient].tocoo()
    entries.eliminate_zeros()
    flows = np.exp(logs[entries.row] + np.log(entries.data))
    return np.bincount(entries.col, flows, exits.shape[1])


def _chain_model(given: Any, start: Any, rewards: Any, labels: Iterable[Hashable] | None) -> MDP:
    """The model with one action that a matrix describes. A row of zeros is a terminal state."""
    if isinstance(given, MDP):
        raise ModelError("a model's chain depends on the policy: use model.chain(policy)")
    if isinstance(given, list | tuple):
        given = read_numbers("a chain's matrix", given)
    shape = given.shape if sp.issparse(given) else np.shape(given)
    is_square = len(shape) == 2 and (shape[0] == shape[1] or is_labelled(given))
    if not (is_square or _is_nested(given)):
        raise ModelError(f"a chain's matrix is square, and this one has shape {shape}")
    if labels is None and _is_nested(given):
        labels = dict.fromkeys([*given, *(state for row in given.values() for state in row)])
    elif labels is None and is_labelled(given) and given.columns.isin(given.index).all():
        labels = given.index
    states = AxisLabels(labels, "state")
    matrix = read_square(given, states)
    n_states = matrix.shape[0]
    states.labels = states.labels or states.frame_labels
    labels = states.model_labels(n_states)
    _check_missing_rows(given, labels, matrix)
    if rewards is None:
        rewards = np.zeros(n_states)
    elif _is_nested(rewards):
        rewards = [read_square(rewards, AxisLabels(labels, "state"))]
    elif sp.issparse(rewards) or np.ndim(rewards) == 2:
        rewards = [rewards]
    try:
        return MDP.from_arrays(
            [matrix],
            rewards,
            discount=1,
            layout="action_first",
            start=np.full(n_states, 1 / n_states) if start is None else start,
            terminal=abs(matrix).sum(axis=1) == 0,
            state_labels=labels,
        )
    except ModelError as error:
        raise ModelError(_reword_for_chain(str(error), matrix)) from None


def _is_nested(given: Any) -> bool:
    return is_dict(given) and bool(given) and all(map(is_dict, given.values()))


def _check_missing_rows(given: Any, labels: Labels, matrix: Any) -> None:
    """Refuse a state without a row where that is more likely a slip than the end of the chain."""
    if not (is_dict(given) or is_labelled(given)):
        return
    rows = set(given if is_dict(given) else given.index)
    is_entered, is_left = (abs(matrix).sum(axis=axis) > 0 for axis in (0, 1))
    never_entered = list(compress(labels, ~is_entered))
    for state in compress(labels, is_entered & ~is_left):
        if state in rows:
            continue
        # A table of counts often lacks a row, so there only a likely misspelling is refused.
        is_word = isinstance(state, str) and not any(map(str.isdigit, state))
        hint = did_you_mean(state, never_entered) if is_word else ""
        if hint or is_dict(given):
            raise ModelError(
                f"the next state {state!r} has no row.{hint} If the chain ends there, give it an "
                "empty row, or a 1 in its own column"
            )


def _reword_for_chain(message: str, matrix: Any) -> str:
    """A model's error message, for a matrix that has no actions and may be transposed."""
    message = message.replace(", action 0", "").partition(". Missing")[0]
    sums = matrix.sum(axis=0)
    if "the probabilities sum to" in message and np.allclose(sums[sums != 0], 1):
        return f"{message}. The columns do: pass the transpose"
    return message
