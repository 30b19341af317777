"""From a model at discount 1 to a shortest-path problem, and back.

In a shortest-path problem every state can be sure to end, and never ending loses for ever. Its
Bellman equation has one solution, so the usual methods work. Three steps get there:

1. Refuse a cycle that gains.
2. Merge the states of each cycle that neither gains nor loses, since moving among them is free.
   Where every reward on the cycle is 0, staying for ever becomes a pair that ends at once.
3. Drop the states that cannot be sure to end, which are worth -inf, and the pairs that risk them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mdp.chains.chain import reached_from
from mdp.model import MDP
from mdp.outcomes import Array
from planners.exact.certificate import error_bound
from planners.exact.choices import Choices, magnitude
from planners.exact.fast.choose import Optimum
from planners.exact.target import Target
from planners.exact.undiscounted.cycles import level_cycles, undefined
from planners.exact.undiscounted.graphs import Graph

Method = Callable[[Choices, Target, bool], Optimum]


def optimise_model(model: MDP, target: Target, method: Method) -> Optimum:
    """Run `method` on the model itself if it is discounted, or else on its reduction."""
    if model.discount < 1:
        optimum = method(Choices.of(model), target, model.outcomes.ended_in.size > 0)
    else:
        reduction = _Reduction(model)
        if reduction.choices.offered.any():
            optimum = method(reduction.choices, target, True)
        else:
            nothing = np.full(model.n_states, -1, np.int32)
            optimum = Optimum(np.zeros(model.n_states), nothing, 0.0, 0, "graph analysis")
        optimum = reduction.lift(optimum, target)
    target.check(optimum.bound)
    return optimum


class _Reduction:
    """A model's shortest-path problem, `choices`, which has the model's states.

    One state of each merged cycle stands for it, and the others are left with no pairs.
    """

    def __init__(self, model: MDP) -> None:
        self._model = model
        self._graph = graph = Graph(Choices.of(model))
        self._free = graph.end_components(graph.choices.rewards == 0)
        self._level, self._potential = level_cycles(model, graph, self._free)
        self.choices = graph.choices
        self._leader = np.arange(model.n_states)
        self._origins = np.arange(self.choices.rewards.size)
        if self._level.any():
            self._merge()
            graph = Graph(self.choices)
        safe = graph.sure_to_end(self.choices.offered)
        solvable = np.bincount(self.choices.owners[safe], minlength=model.n_states) > 0
        self._doomed = ~solvable[self._leader] & ~model.terminal
        if self._doomed.any():
            self.choices, self._origins = self.choices.only(safe), self._origins[safe]

    def _merge(self) -> None:
        """A pair that stands for staying has as its origin a free pair that does stay."""
        choices, n, potential = self.choices, self.choices.n, self._potential
        component = self._graph.components(self._level)
        self._leader = np.unique(component, return_index=True)[1][component]
        stay = self._one_each(self._free)
        real, stays = np.flatnonzero(choices.offered & ~self._level), stay[stay >= 0]

        rows = choices.matrix[real]
        rows.indices = np.append(self._leader, n).astype(rows.indices.dtype)[rows.indices]
        ends = (np.ones(stays.size), np.full(stays.size, n), np.arange(stays.size + 1))
        rows = sp.vstack([rows, sp.csr_array(ends, shape=(stays.size, n + 1))], format="csr")
        origins = np.r_[real, stays]
        # Measured from the potential, the states of a cycle are all worth the same.
        rewards = np.r_[choices.action_values(potential)[real], np.zeros(stays.size)]
        rewards -= potential[choices.owners[origins]]
        owners = self._leader[choices.owners[origins]]
        order = np.argsort(owners, kind="stable")
        merged = choices.rebuilt(owners[order], rows[order], rewards[order])
        self.choices = replace(merged, reward_error=choices.rounding(16 * magnitude(potential)))
        self._origins = origins[order]

    def lift(self, optimum: Optimum, target: Target) -> Optimum:
        """The model's own values and policy."""
        optimum = self._ending_where_tied(optimum, target)
        graph, original = self._graph, self._graph.choices
        values = np.where(self._doomed, -np.inf, optimum.values[self._leader] + self._potential)
        # Going round a level cycle earns a value less the value of where one is at the time.
        swinging = self._level & (original.rewards != 0)
        on_swing = np.isin(self._leader, self._leader[original.owners[swinging]])
        if (below := on_swing & (values < -optimum.bound)).any():
            tempting = np.isin(self._leader, self._leader[below])[original.owners]
            raise undefined(self._model, graph, self._level, swinging & tempting)

        policy = np.full(original.n, -1, np.int32)
        chosen = self._origins[optimum.policy[optimum.policy >= 0]]
        policy[original.owners[chosen]] = chosen
        if self._level.any():
            # A whole free cycle stays if one of its states does; the rest walk to who acts.
            cycle = graph.components(self._free)
            stays = np.isin(cycle, cycle[original.owners[chosen[self._free[chosen]]]])
            policy = np.where(stays, self._one_each(self._free), policy)
            policy = np.where(policy >= 0, policy, graph.towards(self._level, policy >= 0))
        if self._doomed.any():
            policy = np.where(self._doomed, self._least_bad(), policy)
        return replace(optimum, values=values, policy=policy)

    def _ending_where_tied(self, optimum: Optimum, target: Target) -> Optimum:
        """Prefer really ending to staying for ever, where both are worth the same."""
        choices, policy, values = self.choices, optimum.policy, optimum.values
        stays = self._free[self._origins]
        staying = np.append(stays, False)[policy]
        if not staying.any():
            return optimum
        advantages = choices.action_values(values) - values[choices.owners]
        tied = advantages >= -choices.rounding(magnitude(values))
        graph = Graph(choices)
        ending = graph.towards(graph.sure_to_end(tied & ~stays))
        changed = reached_from(choices.chain(policy).moves.T, staying) & (ending >= 0)
        if not changed.any():
            return optimum
        policy = np.where(changed, ending, policy)
        bound = error_bound(choices, values, policy, target.aim)
        fine = bound <= max(target.aim, 4 * optimum.bound)
        return replace(optimum, policy=policy, bound=bound) if fine else optimum

    def _least_bad(self) -> Array:
        """Where all is lost, still head for the end if there is a path."""
        offered = self._graph.choices.offered
        heading = self._graph.towards(offered, ~self._doomed)
        return np.where(heading >= 0, heading, self._one_each(offered))

    def _one_each(self, pairs: Array) -> Array:
        """The policy of each state's first pair in the set."""
        return self._graph.choices.best(np.where(pairs, 0.0, -np.inf))
