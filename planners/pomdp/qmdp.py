"""QMDP: track the belief, and act as if the state will be known from the next step on."""

from typing import Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges, sparse_rows
from mdp.errors import AttributeHints, PolicyError
from mdp.models.pomdp import POMDP
from mdp.policies.pomdp_policies import Observer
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


class QMDPPolicy(Observer, AttributeHints):
    """Its memory is the belief: the `states` that are possible, and their `chances`."""

    _attribute_hints: ClassVar = dict.fromkeys(
        ("save", "to_frame"), "it goes by beliefs. Save the POMDP, and call qmdp on it again"
    )

    def __init__(self, pomdp: POMDP, q_values: Array) -> None:
        super().__init__(pomdp)
        self._q_values, self._start = q_values, pomdp._read_belief(pomdp.start)
        self._moves = pomdp.model.outcomes.matrix()
        # The sensor's entries, in the order of (matrix, observation, state).
        entries = [matrix.T.tocsr().tocoo() for matrix in pomdp._matrices]
        keys = [self._key(number, x.row, x.col) for number, x in enumerate(entries)]
        self._keys = np.concatenate([*keys, [np.iinfo(np.int64).max]])
        self._showing = np.concatenate([*(x.data for x in entries), [0.0]])

    def _chances(self, seen: Array, memory: Any) -> Array:
        values = np.einsum("ns,nsa->na", memory["chances"], self._q_values[memory["states"]])
        offered = self.pomdp.model.available[memory["states"][:, 0]]
        values = np.where(offered, values, -np.inf)
        best = values == values.max(axis=1, keepdims=True)
        return best / best.sum(axis=1, keepdims=True)

    def first_memory(self, observations: Any) -> Any:
        seen, states = self._seen(observations), np.flatnonzero(self._start)
        rows, columns = np.nonzero(seen[:, None] == self.pomdp._initial_observations[states])
        return self._beliefs(rows, states[columns], self._start[states[columns]], seen, 0 * seen)

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        seen = self._seen(observations)
        taken = self._taken(actions)
        n_actions = self.pomdp.n_actions
        pairs = (memory["states"] * n_actions + taken[:, None]).astype(np.uint32)
        firsts = pairs.shape[1] * np.arange(seen.size + 1, dtype=np.uint32)
        beliefs = sparse_rows(
            firsts, pairs.ravel(), memory["chances"].ravel(), self._moves.shape[0]
        )
        ahead = beliefs @ self._moves
        ahead.sort_indices()
        rows, states = np.repeat(np.arange(seen.size), np.diff(ahead.indptr)), ahead.indices
        keys = self._key(taken[rows], seen[rows], states)
        found = self._keys.searchsorted(keys)
        chances = ahead.data * self._showing[found] * (self._keys[found] == keys)
        kept = chances > 0
        return self._beliefs(rows[kept], states[kept], chances[kept], seen, taken)

    def _key(self, actions: Any, seen: Any, states: Any) -> Array:
        pomdp, matrices = self.pomdp, np.asarray(actions, np.int64) % len(self.pomdp._matrices)
        views = matrices * (pomdp.n_observations + 1) + np.asarray(seen, np.int64)
        return views * (pomdp.n_states + 1) + states

    def _beliefs(
        self, rows: Array, states: Array, chances: Array, seen: Array, taken: Array
    ) -> Any:
        """Rows of one width. A belief that ruled out what it saw starts anew from that alone."""
        if (lost := np.flatnonzero(np.bincount(rows, minlength=seen.size) == 0)).size:
            ends = (self._key(taken[lost], seen[lost], x) for x in (0, self.pomdp.n_states))
            firsts, stops = map(self._keys.searchsorted, ends)
            if (firsts == stops).any():
                raise PolicyError("this policy saw what no state of its POMDP can show just then")
            found, rows = (
                concatenate_ranges(firsts, stops - firsts),
                np.r_[rows, np.repeat(lost, stops - firsts)],
            )
            order = rows.argsort(kind="stable")
            states = np.r_[states, self._keys[found] % (self.pomdp.n_states + 1)][order]
            chances = np.r_[chances, self._showing[found]][order]
        counts = np.bincount(rows)
        # A width that never changes lets `evaluate` see that a small model's beliefs recur.
        filled = np.arange(max(counts.max(), min(self.pomdp.n_states, 32))) < counts[:, None]
        possible, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
        possible[filled], weights[filled] = states, chances
        return {"states": possible, "chances": weights / weights.sum(axis=1, keepdims=True)}

    def __repr__(self) -> str:
        return f"QMDPPolicy({self.pomdp})"
