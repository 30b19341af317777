"""From a model at discount 1 to a shortest-path problem, and back.

In a shortest-path problem every state can be sure to end, and never ending loses for ever. Its
Bellman equation has one solution, so the usual methods work. Three steps get there:

1. Refuse a cycle that gains.
2. Merge the states of each cycle that neither gains nor loses, since moving among them is free.
   Where every reward on the cycle is 0, staying for ever becomes a pair that ends at once.
3. Drop the states that cannot be sure to end, which are worth -inf, and the pairs that risk them.
"""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import Array
from mdp.linalg.sparse_chain import reached_from
from mdp.models.model import MDP
from planners.exact.certified import Certified, Certifier
from planners.exact.greedy import roundings
from planners.exact.sparse_model import SparseModel, magnitude
from planners.exact.undiscounted.cycles import level_cycles, undefined
from planners.exact.undiscounted.graphs import Graph
from planners.exact.undiscounted.quotient import Quotient


class Reduction:
    """A model's shortest-path problem, `choices`, which has the model's states."""

    def __init__(self, model: MDP) -> None:
        self._model = model
        self._graph = graph = Graph(SparseModel.of(model))
        self._free = graph.end_components(graph.choices.rewards == 0)
        self._level, self._potential = level_cycles(model, graph, self._free)
        self.choices, self._quotient = graph.choices, self._merged()
        self._origins: Array | None = None  # Each pair's own in the model, if they differ.
        self._leader: Array | slice = slice(None)
        if quotient := self._quotient:
            error = self.choices.rounding(16 * magnitude(self._potential))
            self.choices = replace(quotient.choices, reward_error=error)
            self._origins, self._leader = quotient.origins, quotient.leader
        safe = Graph(self.choices).sure_to_end(self.choices.offered)
        if not np.array_equal(safe, self.choices.offered):
            self.choices, self._origins = self.choices.only(safe), self._own(np.flatnonzero(safe))
        self._doomed = ~self.choices.live[self._leader] & ~model.terminal

    def reward_errors(self, errors: Array) -> Array:
        """From the rounding in the reward of each of the model's pairs, that in each of these."""
        whole, potential = self._graph.choices, self._potential
        if potential.any():
            errors = errors + 16 * (
                roundings(whole, potential) + whole.rounding(1.0) * np.abs(potential[whole.owners])
            )
        return errors[self._own(np.arange(self.choices.rewards.size))]

    def lift(self, certifier: Certifier) -> Certified:
        """The model's own values and policy."""
        if self._quotient:
            self._end_where_tied(certifier)
        best, graph = certifier.result(), self._graph
        values, bounds, policy = best.values[self._leader], best.bounds[self._leader], best.policy
        if self._quotient:
            values = values + self._potential
            bounds = bounds + np.where(self._potential != 0, np.spacing(np.abs(values)), 0.0)
            self._check_swings(np.where(self._doomed, -np.inf, values + bounds))
            # A whole free cycle stays if one of its states does; the rest walk to who acts.
            chosen, owners = self._own(policy[policy >= 0]), graph.choices.owners
            cycle, stays = graph.components(self._free), self._free[chosen]
            staying = graph.first_of(self._free)[np.isin(cycle, cycle[owners[chosen[stays]]])]
            policy = self._quotient.walked(np.r_[chosen[~stays], staying])
        elif self._origins is not None:
            policy = np.append(self._origins, -1)[policy]
        values = self._within_the_prizes(values)
        if self._doomed.any():
            values = np.where(self._doomed, -np.inf, values)
            policy = np.where(self._doomed, self._least_bad(), policy)
        return replace(best, values=values, policy=policy, bounds=bounds)

    def _own(self, pairs: Array) -> Array:
        return pairs if self._origins is None else self._origins[pairs]

    def _merged(self) -> Quotient | None:
        if not self._level.any():
            return None
        graph, potential = self._graph, self._potential
        # Measured from the potential, the states of a cycle are all worth the same.
        rewards = np.where(self._free, 0.0, graph.choices.action_values(potential))
        rewards -= potential[graph.choices.owners]
        stays = graph.first_of(self._free)
        return Quotient(
            graph, graph.components(self._level), self._level, rewards, stays[stays >= 0]
        )

    def _check_swings(self, ceilings: Array) -> None:
        """Going round a level cycle earns a value less the value of where one is at the time."""
        whole, leader = self._graph.choices, np.asarray(self._leader)
        swinging = self._level & (whole.rewards != 0)
        if (below := np.isin(leader, leader[whole.owners[swinging]]) & (ceilings < 0)).any():
            tempting = np.isin(leader, leader[below])[whole.owners]
            raise undefined(self._model, self._graph, self._level, swinging & tempting)

    def _end_where_tied(self, certifier: Certifier) -> None:
        """Prefer really ending to staying for ever, where both are worth the same."""
        choices, policy, values = self.choices, certifier.policy, certifier.values
        stays = self._free[self._origins]
        staying = np.append(stays, False)[policy]
        if not staying.any():
            return
        q = choices.action_values(values) + 2 * roundings(choices, values)
        graph = Graph(choices)
        ending = graph.towards(graph.sure_to_end((q >= values[choices.owners]) & ~stays))
        changed = reached_from(choices.chain(policy).moves.T, staying) & (ending >= 0)
        certifier.prefer(np.where(changed, ending, policy))

    def _within_the_prizes(self, values: Array) -> Array:
        """If only ending pays, no value lies beyond the prizes: a chance is at most 1."""
        whole, paid = self._graph.choices, np.count_nonzero(self._model.outcomes.rewards)
        if paid > self._model.outcomes.ended_in.size or whole.rewards[self._graph.staying].any():
            return values
        paying = whole.rewards != 0
        prizes = whole.rewards[paying] / (
            whole.matrix[paying] @ (np.arange(whole.n + 1) == whole.n)
        )
        return np.clip(values, prizes.min(initial=0.0), prizes.max(initial=0.0))

    def _least_bad(self) -> Array:
        """Where all is lost, still head for the end if there is a path."""
        offered = self._graph.choices.offered
        heading = self._graph.towards(offered, ~self._doomed)
        return np.where(heading >= 0, heading, self._graph.first_of(offered))
