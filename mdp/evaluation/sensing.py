"""Sampling on a POMDP: its MDP is simulated, and the observations are drawn from the sensor."""

from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.pomdp import POMDP
from mdp.models.sensors import Sparse
from mdp.policies.adapter import ActionMap, AdaptedPolicy, Answer, ObservationMap
from mdp.policies.policy import Context, Policy, update_memory


def adapt_to_hidden_states(policy: Policy, pomdp: POMDP, rng: np.random.Generator) -> Policy:
    """Adapt a policy that reads a sensor to `pomdp.model`, by sampling its observations."""
    actions = pomdp.model._action_space
    return AdaptedPolicy(policy, _SampledObservations(pomdp, rng), ActionMap(actions, actions))


class _SampledObservations(ObservationMap):
    """Draws an observation after each transition, and keeps it beside the policy's own memory."""

    has_memory = True

    def __init__(self, pomdp: POMDP, rng: np.random.Generator) -> None:
        super().__init__()
        self._pomdp = pomdp
        self._rng = rng
        self._sensor = stacked(pomdp)
        self._cumulative = np.r_[0, self._sensor.data.cumsum()]

    def query(self, answer: Answer, observations: Any, context: Context) -> Array:
        memory = context.memory
        return answer(memory["observations"], replace(context, memory=memory.get("inner")))

    def first_memory(self, inner: Policy, observations: Any) -> Any:
        return _memory(inner, None, None, self._pomdp._initial_observations[observations])

    def next_memory(self, inner: Policy, memory: Any, actions: Any, observations: Any) -> Any:
        rows = sensor_rows(self._pomdp, actions, observations)
        first, stop = self._sensor.indptr[rows], self._sensor.indptr[rows + 1]
        draws = self._cumulative[first] + self._rng.random(rows.size)
        entries = np.clip(self._cumulative.searchsorted(draws, "right") - 1, first, stop - 1)
        sampled = self._sensor.indices[entries].astype(np.int64)
        return _memory(inner, memory.get("inner"), actions, sampled)


def _memory(inner: Policy, previous: Any, actions: Any, observations: Array) -> dict[str, Any]:
    memory = {"observations": observations}
    if inner.has_memory:
        memory["inner"] = update_memory(inner, previous, actions, observations)
    return memory


def stacked(pomdp: POMDP) -> Sparse:
    """The sensor's matrices, one above another."""
    import scipy.sparse as sp

    return sp.vstack(pomdp._matrices, "csr")


def sensor_rows(pomdp: POMDP, actions: Array, states: Array) -> Array:
    """The rows of the stacked sensor."""
    return actions % len(pomdp._matrices) * pomdp.n_states + states
