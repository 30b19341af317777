"""QMDP: track the belief, and act as if the state will be observable from the next step on."""

from typing import Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import AttributeHints, PolicyError
from mdp.models.pomdp import POMDP
from mdp.policies.pomdp import POMDPPolicy
from planners.exact.solve import solve


def qmdp(pomdp: POMDP) -> "QMDPPolicy":
    """The policy argmax_a sum_s b(s) Q(s, a), with the fully observable MDP's optimal Q.

    This baseline (Littman, Cassandra and Kaelbling 1995) never gives up reward to gather
    information, since it assumes that it will observe the next state. Ties are broken at random, so
    a sensing action that costs nothing is still sometimes taken.
    """
    if not isinstance(pomdp, POMDP):
        raise TypeError(f"qmdp is for a POMDP, not {type(pomdp).__name__}. For an MDP, use solve")
    model = pomdp.model
    return QMDPPolicy(pomdp, np.where(model.available, solve(model).q_values, 0.0))


class QMDPPolicy(POMDPPolicy, AttributeHints):
    """The QMDP policy. Its memory is a sparse belief: `states` and their `probabilities`."""

    _attribute_hints: ClassVar = dict.fromkeys(
        ("save", "to_frame"), "it acts on beliefs. Save the POMDP, and call qmdp on it again"
    )

    def __init__(self, pomdp: POMDP, q_values: Array) -> None:
        super().__init__(pomdp)
        self._q_values, self._start = q_values, pomdp._read_belief(pomdp.start)

    def _action_probabilities(self, observed: Array, memory: Any) -> Array:
        values = np.einsum("ns,nsa->na", memory["probabilities"], self._q_values[memory["states"]])
        available = self.pomdp.model.available[memory["states"][:, 0]]
        values = np.where(available, values, -np.inf)
        best = values == values.max(axis=1, keepdims=True)
        return best / best.sum(axis=1, keepdims=True)

    def first_memory(self, observations: Any) -> Any:
        observed, states = self._observation_indices(observations), np.flatnonzero(self._start)
        rows, columns = np.nonzero(observed[:, None] == self.pomdp._initial_observations[states])
        return self._beliefs(
            rows, states[columns], self._start[states[columns]], observed, 0 * observed
        )

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        observed = self._observation_indices(observations)
        action_indices = self._action_indices(actions)
        posterior = self.pomdp._bayes_filter.update(
            memory["states"], memory["probabilities"], action_indices, observed
        )
        return self._beliefs(*posterior, observed, action_indices)

    def _beliefs(
        self,
        rows: Array,
        states: Array,
        probabilities: Array,
        observed: Array,
        action_indices: Array,
    ) -> Any:
        """Normalise sparse posteriors, and pad them to rows of equal width.

        If an observation was impossible under its belief, that belief restarts from the observation
        alone.
        """
        if (impossible := np.flatnonzero(np.bincount(rows, minlength=observed.size) == 0)).size:
            restart = self.pomdp._bayes_filter.without_prior(
                action_indices[impossible], observed[impossible]
            )
            if np.unique(restart[0]).size < impossible.size:
                raise PolicyError("this policy received an observation that its POMDP cannot emit")
            rows = np.r_[rows, impossible[restart[0]]]
            order = rows.argsort(kind="stable")
            states = np.r_[states, restart[1]][order]
            probabilities = np.r_[probabilities, restart[2]][order]
        counts = np.bincount(rows)
        # A fixed width lets `evaluate` recognise when the beliefs of a small model recur.
        filled = np.arange(max(counts.max(), min(self.pomdp.n_states, 32))) < counts[:, None]
        support, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
        support[filled], weights[filled] = states, probabilities
        return {"states": support, "probabilities": weights / weights.sum(axis=1, keepdims=True)}

    def __repr__(self) -> str:
        return f"QMDPPolicy({self.pomdp})"
