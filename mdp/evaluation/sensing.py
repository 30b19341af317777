"""Sampling on a POMDP: its model is played, and what the policy sees is drawn on the way."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.pomdp import POMDP
from mdp.models.sensors import Sparse
from mdp.policies.policy import Context, Policy, remembered
from mdp.policies.query import PolicyQuery


class Sensing(Policy):
    """A policy for a POMDP with a sensor, given states, whose observations are drawn here."""

    def __init__(self, policy: Policy, pomdp: POMDP, rng: np.random.Generator) -> None:
        self.inner, self._pomdp, self._rng, self.uses_step = policy, pomdp, rng, policy.uses_step
        self._sensor = stacked(pomdp)
        self._totals = np.r_[0, self._sensor.data.cumsum()]

    def first_memory(self, observations: Any) -> Any:
        return self._with(None, None, self._pomdp._initial_observations[observations])

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        rows = sensor_rows(self._pomdp, actions, observations)
        first, stop = self._sensor.indptr[rows], self._sensor.indptr[rows + 1]
        drawn = self._totals.searchsorted(
            self._totals[first] + self._rng.random(rows.size), "right"
        )
        seen = self._sensor.indices[np.clip(drawn - 1, first, stop - 1)].astype(np.int64)
        return self._with(memory.get("own"), actions, seen)

    def _with(self, memory: Any, actions: Any, seen: Array) -> dict[str, Any]:
        if not self.inner.has_memory:
            return {"seen": seen}
        return {"seen": seen, "own": remembered(self.inner, memory, actions, seen)}

    def act(self, observations: Any, context: Context) -> Array:
        seen, memory = context.memory["seen"], context.memory.get("own")
        space, mask = self._pomdp.model._action_space, self._pomdp._available_actions[seen]
        return PolicyQuery(
            self.inner, seen, space, context.rng, mask=mask, step=context.step, memory=memory
        ).actions()


def stacked(pomdp: POMDP) -> Sparse:
    """The sensor's matrices, one above another."""
    import scipy.sparse as sp

    return sp.vstack(pomdp._matrices, "csr")


def sensor_rows(pomdp: POMDP, actions: Array, states: Array) -> Array:
    """The rows of the stacked sensor."""
    return actions % len(pomdp._matrices) * pomdp.n_states + states
