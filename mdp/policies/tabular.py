"""A stationary Markov policy, stored as a table with one row for each state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_fraction, check_positive
from mdp.errors import PolicyError
from mdp.models.arguments import MIN_PROBABILITY
from mdp.models.labels import Labels
from mdp.models.matching import ModelLabels, axes_of, by_label, match_labels, take_positions
from mdp.models.model import MDP
from mdp.policies.policy import Context, Policy, one_hot

if TYPE_CHECKING:
    import pandas as pd

    from mdp.models.grid_layout import GridLayout
    from mdp.models.observations import ObservationTable

_MAX_STATES_PRINTED = 20
_MAX_CELLS_PRINTED = 10_000

HAS_STEPS = (
    "this table has an action for each step, and a policy's table has one for each state. Keep "
    "one step's rows, or score the plan itself, with horizon="
)


class TabularPolicy(Policy):
    """A table of action indices, shape (S,), or of action probabilities, shape (S, A).

    A terminal state has the action -1, or a row of zeros. Given its `model`, the policy prints in
    that model's labels, or as arrows on a grid, and looks up an env's Tuple observations by label.
    """

    def __init__(self, table: ArrayLike, *, model: MDP | None = None) -> None:
        self.table = frozen(_read_table(_in_model_order(table, "the table", model)))
        # A DataFrame's index and columns, kept until there is a model to match them to.
        self._frame_axes = axes_of(table if model is None else None)
        self.state_labels: Labels | None = None
        self.action_labels: Labels | None = None
        self.grid: GridLayout | None = None
        self._observations: ObservationTable | None = None
        if model is not None:
            self._check_fits(model.n_states, model.n_actions)
            self.state_labels, self.action_labels = model.state_labels, model.action_labels
            self.grid, self._observations = model.grid, model.observations

    @classmethod
    def uniform(cls, model: MDP) -> TabularPolicy:
        """Each available action with the same probability."""
        check_has_states(model)
        return cls(_normalised(model.available), model=model)

    @classmethod
    def greedy(cls, q_values: ArrayLike, *, model: MDP | None = None) -> TabularPolicy:
        """The first greedy action for (S, A) Q values, in which -inf marks an unavailable one."""
        _, available, greedy = _read_q_values(q_values, model)
        actions = np.where(available.any(axis=1), greedy.argmax(axis=1), -1)
        return cls(actions, model=model)._with_axes_of(q_values)

    @classmethod
    def epsilon_greedy(
        cls, q_values: ArrayLike, epsilon: float, *, model: MDP | None = None
    ) -> TabularPolicy:
        """A uniform action with probability `epsilon`, else a greedy one. Ties are split evenly."""
        epsilon = check_fraction("epsilon", epsilon)
        _, available, greedy = _read_q_values(q_values, model)
        probabilities = epsilon * _normalised(available) + (1 - epsilon) * _normalised(greedy)
        return cls(probabilities, model=model)._with_axes_of(q_values)

    @classmethod
    def softmax(
        cls, q_values: ArrayLike, temperature: float = 1.0, *, model: MDP | None = None
    ) -> TabularPolicy:
        """The Boltzmann policy: each available action in proportion to exp(Q / temperature)."""
        temperature = check_positive("temperature", temperature)
        table, available, greedy = _read_q_values(q_values, model)
        with np.errstate(invalid="ignore", over="ignore"):
            advantages = np.where(greedy, 0.0, table - table.max(axis=1, keepdims=True))
            weights = np.exp(np.where(available, advantages / temperature, -np.inf))
        return cls(_normalised(weights), model=model)._with_axes_of(q_values)

    @property
    def actions(self) -> Array:
        """Each state's action index, or -1 if it has none. A stochastic policy raises an error."""
        if self.table.ndim == 1:
            return self.table
        if (stochastic := np.count_nonzero(self.table, axis=1) > 1).any():
            state = self._labels()[0][stochastic.argmax()]
            raise PolicyError(f"this policy mixes actions in state {state!r}: read .table")
        return np.where(self.table.any(axis=1), self.table.argmax(axis=1), -1)

    @property
    def n_actions(self) -> int:
        """The number of actions. Without a model, action indices give only a lower bound."""
        if self.table.ndim == 2:
            return self.table.shape[1]
        return len(self.action_labels) if self.action_labels else int(self.table.max()) + 1

    def probabilities(self, observations: Any, context: Context) -> Array:
        states = np.asarray(observations)
        if states.ndim != 1 or states.dtype.kind not in "iu":
            states = self._indices_of_labels(observations)
        elif (outside := (states < 0) | (states >= len(self.table))).any():
            raise PolicyError(
                f"this table has states 0 to {len(self.table) - 1}, not {states[outside][0]}"
            )
        if self.table.ndim == 2:
            return self.table[states]
        n_actions = self.n_actions if context.mask is None else context.mask.shape[1]
        return one_hot(self.table[states], n_actions)

    @property
    def model_labels(self) -> ModelLabels | None:
        if self.state_labels is None or self.action_labels is None:
            return None
        labels = ModelLabels(self.state_labels, self.action_labels, self.grid)
        if self._observations is None:
            return labels
        return replace(labels, observations=self._observations, terminal=~self._has_action())

    def _has_action(self) -> Array:
        """Return the (S,) mask of the states for which the table has an action."""
        return np.asarray(self.table >= 0 if self.table.ndim == 1 else self.table.any(axis=1))

    def _with_axes_of(self, q_values: Any) -> TabularPolicy:
        """Keep the labels of the DataFrame that the table was computed from, if it was one."""
        self._frame_axes = axes_of(q_values if self.state_labels is None else None)
        return self

    def _check_fits(self, n_states: int, n_actions: int) -> None:
        """Raise PolicyError unless the table has the shape for a problem of this size."""
        wrong_width = self.table.shape[1:] not in ((), (n_actions,))
        if len(self.table) != n_states or wrong_width:
            raise PolicyError(
                f"a policy for {n_states} states and {n_actions} actions has shape ({n_states},) "
                f"or ({n_states}, {n_actions}), not {self.table.shape}"
            )
        if self.table.ndim == 1 and self.table.max() >= n_actions:
            raise PolicyError(
                f"state {self._labels()[0][self.table.argmax()]!r} has action {self.table.max()}, "
                f"but the actions are 0 to {n_actions - 1}"
            )

    def __getitem__(self, state: Any) -> Any:
        """A state's action by label: a dict of probabilities if stochastic, None if terminal."""
        states, actions = self._labels()
        choice = self._choice((self.state_labels or Labels(states)).index(state), actions)
        return next(iter(choice), None) if isinstance(choice, dict) and len(choice) < 2 else choice

    def to_dict(self, model: MDP) -> dict[Any, Any]:
        """A dict from each non-terminal state to its action, or to its actions' probabilities."""
        check_has_states(model)
        policy = match_frame_labels(self, model)
        labels, actions = policy.model_labels, list(model.action_labels)
        if labels and (positions := labels.positions_of(model)):
            rows, columns = positions
            by_column = dict(zip(columns.tolist(), actions, strict=True))
            actions = [by_column.get(column, own) for column, own in enumerate(labels.actions)]
        else:
            policy._check_fits(model.n_states, model.n_actions)
            rows = np.arange(model.n_states)
        return {
            label: policy._choice(row, actions)
            for label, row, terminal in zip(model.state_labels, rows, model.terminal, strict=True)
            if row >= 0 and not terminal
        }

    def to_frame(self) -> pd.DataFrame:
        """The policy as a table of states and actions."""
        from mdp.io.frames import policy_frame

        return policy_frame(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy as an .npz archive or as a table, by the file's suffix."""
        from mdp.io.policies import save_policy

        save_policy(self, path)

    def __eq__(self, other: object) -> bool:
        """Whether two tables give the same actions the same probabilities, matched by label."""
        if not isinstance(other, TabularPolicy):
            return NotImplemented
        by_label = all(x.state_labels or has_frame_labels(x) for x in (self, other))
        return self._support(by_label) == other._support(by_label)

    def __hash__(self) -> int:
        return hash(int(self._has_action().sum()))

    def _labels(self) -> list[Any]:
        """The labels of the states and of the actions: a model's, a frame's, or else indices."""
        if self.state_labels is not None:
            return [self.state_labels, self.action_labels]
        axes = zip(self._frame_axes, (len(self.table), self.n_actions), strict=True)
        return [range(size) if axis is None else axis.tolist() for axis, size in axes]

    def _support(self, by_label: bool) -> dict[Any, dict[Any, float]]:
        """For each state that has an action, its actions' positive probabilities."""
        indices = range(len(self.table)), range(self.n_actions)
        states, actions = self._labels() if by_label else indices
        choices = {states[s]: self._choice(s, actions) for s in self._has_action().nonzero()[0]}
        return choices if self.table.ndim == 2 else {s: {a: 1.0} for s, a in choices.items()}

    def __repr__(self) -> str:
        n_states, shown = len(self.table), _MAX_STATES_PRINTED
        if self.grid is not None and n_states <= _MAX_CELLS_PRINTED:
            table = self.table if self.table.ndim == 2 else one_hot(self.table, self.n_actions)
            return self.grid.arrows(table)
        states, actions = self._labels()
        choices = ((states[s], self._choice(s, actions)) for s in range(min(n_states, shown)))
        listed = [f"{state!r}: {choice!r}" for state, choice in choices if choice not in (None, {})]
        more = [f"... {n_states:,} states"] if n_states > shown else []
        return f"TabularPolicy({{{', '.join(listed + more)}}})"

    def _choice(self, state: Any, actions: Sequence[Any]) -> Any:
        row = self.table[state]
        if self.table.ndim == 1:
            return actions[row] if row >= 0 else None
        return {actions[a]: float(row[a]) for a in np.flatnonzero(row).tolist()}

    def _indices_of_labels(self, observations: Any) -> Array:
        """Return the state indices for a batch of Tuple observations that are state labels."""
        if self.state_labels is None or not isinstance(observations, tuple):
            raise PolicyError(
                "a table takes a state's index as its observation: see model.index(label)"
            )
        labels = list(zip(*(part.tolist() for part in observations), strict=True))
        states = [self.state_labels.find(label) for label in labels]
        if None in states:
            raise PolicyError(f"this table has no state {labels[states.index(None)]!r}")
        return np.array(states)


def has_frame_labels(policy: Policy) -> bool:
    """Whether `policy` is a table that was made from a Series or DataFrame without a model."""
    return isinstance(policy, TabularPolicy) and policy._frame_axes[0] is not None


def match_frame_labels(policy: TabularPolicy, model: MDP) -> TabularPolicy:
    """Return a table with frame labels in the order of `model`, and any other table unchanged."""
    index, columns = policy._frame_axes
    if index is None:
        return policy
    table = policy.table
    if columns is not None:
        table = table if table.ndim == 2 else one_hot(table, len(columns))
        positions = match_labels(columns, model.action_labels, "the policy", allow_missing=True)
        table = take_positions(table, positions, axis=1, fill=0)
    positions = match_labels(index, model.state_labels, "the policy", allow_missing=True)
    table = take_positions(table, positions, fill=0 if table.ndim == 2 else -1)
    return TabularPolicy(table, model=model)


def check_has_states(model: object) -> None:
    """Refuse a problem whose states and actions are not enumerated."""
    if not all(hasattr(model, name) for name in ("state_labels", "action_labels", "available")):
        raise TypeError(
            f"a table of actions is for an MDP or a Game, not {type(model).__name__}. For a "
            "Gymnasium env with a table, pass from_gymnasium(env, discount=...); for a POMDP, "
            "pomdp.model; and for a Discretization, its .model"
        )


def _in_model_order(table: Any, name: str, model: MDP | None) -> Any:
    if model is None:
        return table
    check_has_states(model)
    return by_label(table, name, model.state_labels, model.action_labels)


def _read_table(table: ArrayLike) -> Array:
    try:
        array = np.asarray(table)
    except ValueError:
        raise PolicyError("a policy's table must have rows of one length") from None
    if array.ndim not in (1, 2) or array.size == 0 or array.dtype.kind not in "biuf":
        raise PolicyError(
            "a policy's table holds action indices, shape (S,), or probabilities, shape (S, A). "
            "For labels, use a dict"
        )
    if array.ndim == 2:
        valid = (array >= MIN_PROBABILITY).all(axis=1)
        valid &= np.isin(array.sum(axis=1).round(4), (0, 1))
        if not valid.all():
            state = valid.argmin()
            raise PolicyError(f"row {state}, {array[state]}, is not probabilities that sum to 1")
        return np.maximum(array, 0, dtype=np.float64)
    valid = array >= -1
    if array.dtype.kind == "f":
        valid &= np.isfinite(array) & (array == np.floor(array))
    if not valid.all():
        raise PolicyError(f"row {valid.argmin()}, {array[~valid][0]}, is not an action's index")
    return array.astype(np.int64)


def _read_q_values(q_values: ArrayLike, model: MDP | None) -> tuple[Array, Array, Array]:
    """Return the Q values, the mask of available actions, and the mask of greedy actions."""
    q_values = np.asarray(_in_model_order(q_values, "the Q values", model), dtype=np.float64)
    if q_values.ndim != 2 or (model is not None and q_values.shape != model.available.shape):
        raise PolicyError(f"Q values must have shape (states, actions), not {q_values.shape}")
    available = q_values != -np.inf if model is None else model.available
    q_values = np.where(available, q_values, -np.inf)
    if np.isnan(q_values).any():
        raise PolicyError(f"row {np.isnan(q_values).any(axis=1).argmax()} has a NaN Q value")
    return q_values, available, available & (q_values == q_values.max(axis=1, keepdims=True))


def _normalised(weights: Array) -> Array:
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)
