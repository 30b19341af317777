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
from mdp.errors import ConvergenceError
from mdp.linalg.sparse_chain import reachable_from
from mdp.linalg.total_reward import CANCELLING, TotalReward
from mdp.models.model import MDP
from planners.exact.certification import Certifier
from planners.exact.gains import best_gains
from planners.exact.graphs import Graph, Quotient
from planners.exact.greedy import q_rounding_errors
from planners.exact.sparse_model import SparseModel, SparseSolution, max_abs
from planners.exact.target import ErrorTarget


class Reduction:
    """A model's shortest-path problem, `choices`, which has the model's states."""

    def __init__(self, model: MDP) -> None:
        self._model = model
        self._graph = graph = Graph(SparseModel.of(model))
        self._free = graph.end_components(graph.sparse.rewards == 0)
        self._level, self._potential = level_cycles(model, graph, self._free)
        self.sparse, self._quotient = graph.sparse, self._merged()
        self._origins: Array | None = None  # Each pair's own in the model, if they differ.
        self._leader: Array | slice = slice(None)
        if quotient := self._quotient:
            error = self.sparse.rounding_error(16 * max_abs(self._potential))
            self.sparse = replace(quotient.sparse, reward_error=error)
            self._origins, self._leader = quotient.origins, quotient.leader
        safe = Graph(self.sparse).sure_to_end(self.sparse.available)
        if not np.array_equal(safe, self.sparse.available):
            self.sparse, self._origins = self.sparse.only(safe), self._own(np.flatnonzero(safe))
        self._doomed = ~self.sparse.nonterminal[self._leader] & ~model.terminal

    def reward_errors(self, errors: Array) -> Array:
        """From the rounding in the reward of each of the model's pairs, that in each of these."""
        whole, potential = self._graph.sparse, self._potential
        if potential.any():
            errors = errors + 16 * (
                q_rounding_errors(whole, potential)
                + whole.rounding_error(1.0) * np.abs(potential[whole.pair_states])
            )
        return errors[self._own(np.arange(self.sparse.rewards.size))]

    def lift(self, certifier: Certifier) -> SparseSolution:
        """The model's own values and policy."""
        if self._quotient:
            self._end_where_tied(certifier)
        best, graph = certifier.result(), self._graph
        values, bounds, policy = (
            best.values[self._leader],
            best.error_bounds[self._leader],
            best.policy,
        )
        if self._quotient:
            values = values + self._potential
            bounds = bounds + np.where(self._potential != 0, np.spacing(np.abs(values)), 0.0)
            self._check_swings(np.where(self._doomed, -np.inf, values + bounds))
            # A whole free cycle stays if one of its states does; the rest walk to who acts.
            chosen, owners = self._own(policy[policy >= 0]), graph.sparse.pair_states
            cycle, stays = graph.components(self._free), self._free[chosen]
            staying = graph.first_of(self._free)[np.isin(cycle, cycle[owners[chosen[stays]]])]
            policy = self._quotient.walked(np.r_[chosen[~stays], staying])
        elif self._origins is not None:
            policy = np.append(self._origins, -1)[policy]
        values = self._within_the_prizes(values)
        if self._doomed.any():
            values = np.where(self._doomed, -np.inf, values)
            policy = np.where(self._doomed, self._least_bad(), policy)
        return replace(best, values=values, policy=policy, error_bounds=bounds)

    def _own(self, pairs: Array) -> Array:
        return pairs if self._origins is None else self._origins[pairs]

    def _merged(self) -> Quotient | None:
        if not self._level.any():
            return None
        graph, potential = self._graph, self._potential
        # Measured from the potential, the states of a cycle are all worth the same.
        rewards = np.where(self._free, 0.0, graph.sparse.q_values(potential))
        rewards -= potential[graph.sparse.pair_states]
        stays = graph.first_of(self._free)
        return Quotient(
            graph, graph.components(self._level), self._level, rewards, stays[stays >= 0]
        )

    def _check_swings(self, ceilings: Array) -> None:
        """Going round a level cycle earns a value less the value of where one is at the time."""
        whole, leader = self._graph.sparse, np.asarray(self._leader)
        swinging = self._level & (whole.rewards != 0)
        if (below := np.isin(leader, leader[whole.pair_states[swinging]]) & (ceilings < 0)).any():
            tempting = np.isin(leader, leader[below])[whole.pair_states]
            raise undefined(self._model, self._graph, self._level, swinging & tempting)

    def _end_where_tied(self, certifier: Certifier) -> None:
        """Prefer really ending to staying for ever, where both are worth the same."""
        sparse, policy, values = self.sparse, certifier.policy, certifier.values
        stays = self._free[self._origins]
        staying = np.append(stays, False)[policy]
        if not staying.any():
            return
        q = sparse.q_values(values) + 2 * q_rounding_errors(sparse, values)
        graph = Graph(sparse)
        ending = graph.towards(graph.sure_to_end((q >= values[sparse.pair_states]) & ~stays))
        changed = reachable_from(sparse.chain(policy).transitions.T, staying) & (ending >= 0)
        certifier.prefer(np.where(changed, ending, policy))

    def _within_the_prizes(self, values: Array) -> Array:
        """If only ending pays, no value lies beyond the prizes: a chance is at most 1."""
        whole, paid = self._graph.sparse, np.count_nonzero(self._model.outcomes.rewards)
        if paid > self._model.outcomes.ended_in.size or whole.rewards[self._graph.staying].any():
            return values
        paying = whole.rewards != 0
        prizes = whole.rewards[paying] / (
            whole.matrix[paying] @ (np.arange(whole.n_states + 1) == whole.n_states)
        )
        return np.clip(values, prizes.min(initial=0.0), prizes.max(initial=0.0))

    def _least_bad(self) -> Array:
        """Where all is lost, still head for the end if there is a path."""
        offered = self._graph.sparse.available
        heading = self._graph.towards(offered, ~self._doomed)
        return np.where(heading >= 0, heading, self._graph.first_of(offered))


_STEPS_NAMED = 6


def level_cycles(model: MDP, graph: Graph, free: Array) -> tuple[Array, Array]:
    """The pairs on cycles that neither gain nor lose, and a potential that explains their rewards.

    On those pairs the reward is the expected drop in the potential. They include the `free` ones,
    whose cycles pay nothing at all. A cycle that gains raises ConvergenceError.
    """
    sparse, flat = graph.sparse, np.zeros(graph.sparse.n_states)
    paying = graph.inside(sparse.rewards > 0, np.zeros(sparse.n_states, np.int32))
    if not paying.any():
        return free, flat
    if ((never_losing := graph.end_components(sparse.rewards >= 0)) & paying).any():
        raise _unbounded(model, graph, never_losing, paying)
    cyclic, groups = graph.end_groups(graph.staying)
    component = groups[sparse.pair_states]
    mixed = cyclic & np.isin(component, component[cyclic & paying])
    if not mixed.any():
        return free, flat

    best = best_gains(sparse, mixed, groups, ErrorTarget.of(model, None))
    totals = TotalReward(sparse.chain(best.policy), 1.0)
    if (gaining := totals.drift() > 0).any():
        raise _unbounded(model, graph, graph.pairs_of(best.policy[gaining]), paying)
    potential = np.nan_to_num(best.bias)
    shortfall = potential[sparse.pair_states] - sparse.q_values(potential)
    noise = CANCELLING * np.abs(sparse.rewards) + 16 * q_rounding_errors(sparse, potential)
    noise += 8 * sparse.reward_error
    level = graph.end_components(free | (mixed & (shortfall <= noise)))
    # The potential of a component in which every cycle loses would only add its rounding.
    swinging = np.isin(component, component[level & (sparse.rewards != 0)])
    needed = np.bincount(sparse.pair_states[swinging & mixed], minlength=sparse.n_states) > 0
    return (level, np.where(needed, potential, 0.0)) if needed.any() else (free, flat)


def undefined(model: MDP, graph: Graph, level: Array, tempting: Array) -> ConvergenceError:
    """The error for a cycle that swings up and down, sometimes above every total that settles."""
    return ConvergenceError(
        "at discount 1 the best total reward is undefined: the rewards on the cycle "
        f"{_name_cycle(model, graph, level, tempting)} cancel, so their sum never settles. Use a "
        "discount below 1, a horizon (backward_induction), or average_reward"
    )


def _unbounded(model: MDP, graph: Graph, cyclic: Array, paying: Array) -> ConvergenceError:
    return ConvergenceError(
        "at discount 1 the total reward is unbounded: the cycle "
        f"{_name_cycle(model, graph, cyclic, paying)} gains for ever. Use a discount below 1, a "
        "horizon (backward_induction), or the average reward (average_reward)"
    )


def _name_cycle(model: MDP, graph: Graph, cyclic: Array, marked: Array) -> str:
    """A short cycle of `cyclic` pairs, through one that is also `marked`."""
    sparse = graph.sparse
    pair = int((cyclic & marked).argmax())
    home = int(sparse.pair_states[pair])
    back = graph.towards(cyclic, np.arange(sparse.n_states) == home)
    depths = graph.depths(cyclic, np.arange(sparse.n_states) == home)
    steps: list[str] = []
    while len(steps) < _STEPS_NAMED:
        state, action = divmod(pair, model.n_actions)
        steps.append(f"{model.state_labels[state]!r} (action {model.action_labels[action]!r})")
        successors = sparse.successors[sparse.indptr[pair] : sparse.indptr[pair + 1]]
        if (state := int(successors[depths[successors].argmin()])) == home:
            break
        pair = int(back[state])
    else:
        steps.append("...")
    return " -> ".join([*steps, repr(model.state_labels[home])])
