"""QMDP: track the belief, and act as if the state will be known from the next step on."""

from typing import Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import AttributeHints, PolicyError
from mdp.models.pomdp import POMDP
from mdp.policies.pomdp import POMDPPolicy
from planners.exact.solve import solve


def qmdp(pomdp: POMDP) -> "QMDPPolicy":
    """The policy argmax_a sum_s b(s) Q(s, a), where Q is optimal with full sight (Littman, 1995).

    It is the baseline that never pays for information, since it expects to be told for free.
    Ties are drawn at random: a sensor that costs nothing then gets used, if only by chance.
    """
    if not isinstance(pomdp, POMDP):
        raise TypeError(f"qmdp is for a POMDP, not {type(pomdp).__name__}. For an MDP, use solve")
    model = pomdp.model
    return QMDPPolicy(pomdp, np.where(model.available, solve(model).q_values, 0.0))


class QMDPPolicy(POMDPPolicy, AttributeHints):
    """Its memory is the belief: the `states` that are possible, and their `chances`."""

    _attribute_hints: ClassVar = dict.fromkeys(
        ("save", "to_frame"), "it goes by beliefs. Save the POMDP, and call qmdp on it again"
    )

    def __init__(self, pomdp: POMDP, q_values: Array) -> None:
        super().__init__(pomdp)
        self._q_values, self._start = q_values, pomdp._read_belief(pomdp.start)

    def _action_probabilities(self, seen: Array, memory: Any) -> Array:
        values = np.einsum("ns,nsa->na", memory["chances"], self._q_values[memory["states"]])
        offered = self.pomdp.model.available[memory["states"][:, 0]]
        values = np.where(offered, values, -np.inf)
        best = values == values.max(axis=1, keepdims=True)
        return best / best.sum(axis=1, keepdims=True)

    def first_memory(self, observations: Any) -> Any:
        seen, states = self._observation_indices(observations), np.flatnonzero(self._start)
        rows, columns = np.nonzero(seen[:, None] == self.pomdp._initial_observations[states])
        return self._beliefs(rows, states[columns], self._start[states[columns]], seen, 0 * seen)

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        seen = self._observation_indices(observations)
        taken = self._action_indices(actions)
        posterior = self.pomdp._bayes_filter.update(
            memory["states"], memory["chances"], taken, seen
        )
        return self._beliefs(*posterior, seen, taken)

    def _beliefs(
        self, rows: Array, states: Array, chances: Array, seen: Array, taken: Array
    ) -> Any:
        """Rows of one width. A belief that ruled out what it saw starts anew from that alone."""
        if (lost := np.flatnonzero(np.bincount(rows, minlength=seen.size) == 0)).size:
            restart = self.pomdp._bayes_filter.without_prior(taken[lost], seen[lost])
            if np.unique(restart[0]).size < lost.size:
                raise PolicyError("this policy saw what no state of its POMDP can show just then")
            rows = np.r_[rows, lost[restart[0]]]
            order = rows.argsort(kind="stable")
            states, chances = np.r_[states, restart[1]][order], np.r_[chances, restart[2]][order]
        counts = np.bincount(rows)
        # A width that never changes lets `evaluate` see that a small model's beliefs recur.
        filled = np.arange(max(counts.max(), min(self.pomdp.n_states, 32))) < counts[:, None]
        possible, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
        possible[filled], weights[filled] = states, chances
        return {"states": possible, "chances": weights / weights.sum(axis=1, keepdims=True)}

    def __repr__(self) -> str:
        return f"QMDPPolicy({self.pomdp})"
