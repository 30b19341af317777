"""A linear action-value function, Q(s, a) = w . x(s, a), and its greedy policy."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from mdp._utils.spaces import Numbering
from mdp.models.matching import ModelLabels
from mdp.policies.policy import Context, Policy, one_hot
from planners.learning.q_table import QTable
from planners.linear.features import FeatureEncoder

MAX_SQUARED_NORM, ERROR_SUM = range(2)


class LinearQ(NamedTuple):
    """The weights w, and the sparse features x of each state and action: `indices` and `values`.

    Attributes:
        statistics: The MAX_SQUARED_NORM |x|^2 so far, and the ERROR_SUM of absolute TD errors.
        normalized: Whether step sizes are divided by that |x|^2. A step size above 1 / |x|^2
            overshoots its target.
    """

    weights: Array
    indices: Array
    values: Array
    statistics: Array
    normalized: bool = False


@inner_kernel
def q_value(q: LinearQ, state: int, action: int) -> float:
    """Q(s, a) = w . x(s, a)."""
    total = 0.0
    for k in range(q.indices.shape[2]):
        total += q.weights[q.indices[state, action, k]] * q.values[state, action, k]
    return total


@inner_kernel
def tabulate(q: LinearQ, table: QTable, state: int) -> None:
    """Write Q(s, .) into the table from which actions are chosen."""
    for action in range(table.q.shape[1]):
        table.q[state, action] = q_value(q, state, action)


@inner_kernel
def gradient_step(q: LinearQ, state: int, action: int, error: float, step_size: float) -> None:
    """w += step size * error * x(s, a)."""
    x, statistics = q.values[state, action], q.statistics
    if q.normalized:
        squared_norm = 0.0
        for value in x:
            squared_norm += value**2
        statistics[MAX_SQUARED_NORM] = max(statistics[MAX_SQUARED_NORM], squared_norm)
        step_size /= statistics[MAX_SQUARED_NORM] if statistics[MAX_SQUARED_NORM] else 1.0
    for k in range(len(x)):
        q.weights[q.indices[state, action, k]] += step_size * error * x[k]
    statistics[ERROR_SUM] += abs(error)


class LinearPolicy(Policy):
    """The greedy policy of fixed weights, in an env's observations and actions."""

    def __init__(
        self,
        weights: Array,
        encoder: FeatureEncoder,
        space: Space[Any],
        actions: Numbering,
        names: ModelLabels | None,
    ) -> None:
        self._weights, self._encoder, self._actions = weights, encoder, actions
        self._space, self._names = space, names
        self.action_start = actions.action(0) if self.has_probabilities else 0

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._actions.space, spaces.Discrete)

    @property
    def model_labels(self) -> ModelLabels | None:
        return self._names

    @property
    def input_space(self) -> Space[Any]:
        return self._space

    def q_values(self, observations: Any, mask: Array | None = None) -> Array:
        """The Q values of a batch of observations; -inf where `mask` forbids."""
        available = None if mask is None else self._actions.joint(mask)
        indices, values = self._encoder(observations, available)
        q_values = (self._weights[indices] * values).sum(axis=-1)
        return q_values if available is None else np.where(available, q_values, -np.inf)

    def probabilities(self, observations: Any, context: Context) -> Array:
        return one_hot(self.q_values(observations, context.mask).argmax(axis=1), self._actions.size)

    def act(self, observations: Any, context: Context) -> Array:
        return self._actions.action(self.q_values(observations, context.mask).argmax(axis=1))

    def __repr__(self) -> str:
        return f"LinearPolicy({len(self._weights):,} weights)"
