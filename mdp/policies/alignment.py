"""A policy on a model that numbers the same states and actions in another way."""

from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, sparse_rows
from mdp.errors import PolicyError
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.policies.policy import Context, Policy
from mdp.policies.query import is_table, policy_table
from mdp.policies.tabular import TabularPolicy


def in_order_of(policy: Policy, model: MDP) -> Policy:
    """`policy`, answering in `model`'s numbers if it knows the labels under others."""
    policy = policy._matched(model) if isinstance(policy, TabularPolicy) else policy
    names = policy._learned_on
    places = None if names is None else names.places_of(model)
    if names is None or (places is None and not _lacks_states(policy, model)):
        return policy
    rows, columns = places or (np.arange(model.n_states), np.arange(model.n_actions))
    if isinstance(policy, TabularPolicy):
        rows = np.where(policy._acts()[rows], rows, -1)
    renamed = _Renamed(policy, names, model, rows, columns)
    unknown = (rows < 0) & ~model.terminal
    if not unknown.any() and not isinstance(policy, TabularPolicy):
        return renamed
    if not is_table(policy):
        raise _no_action(model, unknown)
    table = TabularPolicy(policy_table(renamed, model), model=model)
    blind = _leading_to(unknown, table.table, model) if unknown.any() else None
    if blind is not None and (blind & (model.start > 0)).any():
        raise _no_action(model, unknown & _leading_to(model.start > 0, table.table, model, True))
    if isinstance(policy, TabularPolicy) and policy.table.ndim == 1:
        table = TabularPolicy(table.table.argmax(axis=1) - model.terminal, model=model)
    table._blind = blind
    return table


def _lacks_states(policy: Policy, model: MDP) -> bool:
    """A log's model takes a state that was never left for a terminal one."""
    return isinstance(policy, TabularPolicy) and bool((~policy._acts() & ~model.terminal).any())


def _no_action(model: MDP, states: Array) -> PolicyError:
    return PolicyError(
        f"this policy gives no action for state {model.state_labels[states.argmax()]!r}, which it "
        "can reach in this model. In the model that it was made for, that is missing or terminal"
    )


def _leading_to(states: Array, table: Array, model: MDP, backwards: bool = False) -> Array:
    """Where following `table` can lead to one of `states`; or, `backwards`, can lead from one."""
    from scipy.sparse.csgraph import dijkstra

    outcomes, n = model.outcomes, model.n_states
    taken = table.ravel()[outcomes.pairs()] > 0
    firsts = np.r_[0, taken.cumsum()][np.r_[outcomes.indptr[:: model.n_actions], taken.size]]
    moves = sparse_rows(firsts.astype(np.uint32), outcomes.successors[taken], taken[taken], n + 1)
    sources = np.flatnonzero(states)
    steps = dijkstra(moves if backwards else moves.T, indices=sources, min_only=True)
    return np.isfinite(steps[:n])


class _Renamed(Policy):
    """In a state that the policy does not know, it takes the first available action."""

    def __init__(
        self, policy: Policy, names: ModelLabels, model: MDP, rows: Array, columns: Array
    ) -> None:
        self._policy, self._names, self._model, self._rows = policy, names, model, rows
        self._shared = np.flatnonzero(columns >= 0)
        self._columns = columns[self._shared]
        self._actions = np.full(len(names.actions), -1)
        self._actions[self._columns] = self._shared
        self.uses_step = policy.uses_step

    @property
    def _learned_on(self) -> ModelLabels | None:
        names = ModelLabels.of(self._model)
        return names and replace(names, sensed=self._names.sensed)

    @property
    def has_probabilities(self) -> bool:
        return self._policy.has_probabilities

    @property
    def has_memory(self) -> bool:
        return self._policy.has_memory

    def first_memory(self, observations: Any) -> Any:
        return self._policy.first_memory(self._rows[observations])

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        own = self._columns[np.searchsorted(self._shared, actions)]
        return self._policy.next_memory(memory, own, self._rows[observations])

    def probabilities(self, observations: Any, context: Context) -> Array:
        available = self._model.available[observations]
        known = self._rows[observations] >= 0
        chances = np.zeros(available.shape)
        chances[~known, available[~known].argmax(axis=1)] = 1
        if known.any():
            own = self._policy.probabilities(*self._question(observations[known], context))
            self._check_shared(np.flatnonzero(own.any(axis=0)))
            chances[np.ix_(known, self._shared)] = own[:, self._columns]
        return chances

    def act(self, observations: Any, context: Context) -> Array:
        own = np.asarray(self._policy.act(*self._question(observations, context)))
        self._check_shared(own)
        return self._actions[own]

    def _question(self, states: Array, context: Context) -> tuple[Array, Context]:
        mask = np.zeros((len(states), len(self._actions)), bool)
        mask[:, self._columns] = self._model.available[np.ix_(states, self._shared)]
        return self._rows[states], replace(context, mask=mask)

    def _check_shared(self, actions: Array) -> None:
        for action in actions[self._actions[actions] < 0]:
            raise PolicyError(
                f"this policy takes action {self._names.actions[action]!r}, and the model's "
                f"actions are {self._model.action_labels}"
            )
