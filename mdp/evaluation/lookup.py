"""Looking up one value or Q value by label, for results and agents."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from mdp._utils.arrays import Array
from mdp.linalg.bellman import q_table


class ValuesByLabel:
    """A mixin that gives `value` and `q_value`.

    By default it reads the attributes `model`, `values` and `q_values`. A class that lacks one
    explains why in its `_attribute_hints`, and one that stores them otherwise overrides a hook.
    """

    def value(self, state: Hashable) -> float:
        """V(state), for a state's label."""
        return float(self._value_at(self._state_index(state)))

    def q_value(self, state: Hashable, action: Hashable) -> float:
        """Q(state, action), by label. For an unavailable action it is -inf to whoever moves."""
        model = self._lookup_model
        return float(self._q_values_at(model.index(state))[model.action_labels.index(action)])

    @property
    def _lookup_model(self: Any) -> Any:
        """The MDP or game whose labels are meant."""
        return self.model

    def _state_index(self, state: Hashable) -> Any:
        return self._lookup_model.index(state)

    def _value_at(self: Any, state: int) -> Any:
        return self.values[state]

    def _q_values_at(self: Any, state: int) -> Array:
        return self.q_values[state]


class PolicyValuesByLabel(ValuesByLabel):
    """For a policy's value function: Q is the value of one action, followed by the policy."""

    def _q_values_at(self, state: int) -> Array:
        return self._lookahead[state]

    @cached_property
    def _lookahead(self: Any) -> Array:
        model = self._lookup_model
        return q_table(model.outcomes, model.discount, self.values)
