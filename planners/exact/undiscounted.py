"""Reduces a model at discount 1 to a stochastic shortest-path problem, and lifts its solution.

In such a problem every state can terminate with probability 1, and a policy that does not has an
infinite loss. Its Bellman equation has a unique solution (Bertsekas and Tsitsiklis, 1991), so the
usual methods apply. The reduction has three steps:

1. Raise an error if some cycle has a positive gain, since the optimum is then +inf.
2. Merge each end component of zero gain into one state (de Alfaro, 1997). If its rewards are not
   all 0, they are first made so by potential-based shaping. If they are, staying forever becomes an
   action that terminates with reward 0.
3. Remove the states that cannot terminate with probability 1, whose value is -inf, and the actions
   that may lead to them.
"""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ConvergenceError
from mdp.linalg.sparse_chain import reachable_from
from mdp.linalg.total_reward import ZERO_GAIN_RTOL, TotalReward
from mdp.models.model import MDP
from planners.exact.certification import Certifier
from planners.exact.gains import optimal_gains
from planners.exact.graphs import QuotientModel, TransitionGraph
from planners.exact.greedy import q_rounding_errors
from planners.exact.sparse_model import SparseModel, SparseSolution, max_abs
from planners.exact.target import ErrorTarget

_STEPS_SHOWN = 6  # An error message shows this many steps of a cycle.
_POTENTIAL_ROUNDINGS = 16  # The error allowed for in a potential, which comes from a linear solve.


class ShortestPathReduction:
    """The stochastic shortest-path problem of a model: `sparse`, with the same state numbers."""

    def __init__(self, model: MDP, sparse: SparseModel) -> None:
        self._model = model
        self._graph = graph = TransitionGraph(sparse)
        self._zero_reward = graph.end_components(graph.sparse.rewards == 0)
        self._zero_gain, self._potential = zero_gain_cycles(model, graph, self._zero_reward)
        self.sparse, self._quotient = graph.sparse, self._merge_cycles()
        # Each pair's index in the model, or None if that is unchanged.
        self._origins: Array | None = None
        self._representative: Array | slice = slice(None)
        if quotient := self._quotient:
            error = self.sparse.rounding_error(_POTENTIAL_ROUNDINGS * max_abs(self._potential))
            self.sparse = replace(quotient.sparse, reward_error=error)
            self._origins, self._representative = quotient.origins, quotient.representative
        safe = TransitionGraph(self.sparse).almost_surely_terminating(self.sparse.available)
        if not np.array_equal(safe, self.sparse.available):
            self.sparse = self.sparse.restricted_to(safe)
            self._origins = self._original_pairs(np.flatnonzero(safe))
        self._infinite_loss = ~self.sparse.nonterminal[self._representative] & sparse.nonterminal

    def reward_errors(self, errors: Array) -> Array:
        """The rounding error of each reduced pair's reward, given that of each original pair's."""
        original, potential = self._graph.sparse, self._potential
        if potential.any():
            errors = errors + _POTENTIAL_ROUNDINGS * (
                q_rounding_errors(original, potential)
                + original.rounding_error(1.0) * np.abs(potential[original.pair_states])
            )
        return errors[self._original_pairs(np.arange(self.sparse.rewards.size))]

    def lift(self, certifier: Certifier) -> SparseSolution:
        """The values, policy and error bounds of the original model."""
        if self._quotient:
            self._prefer_termination(certifier)
        best, graph = certifier.result(), self._graph
        values = best.values[self._representative]
        bounds = best.error_bounds[self._representative]
        policy = best.policy
        if self._quotient:
            values = values + self._potential
            bounds = bounds + np.where(self._potential != 0, np.spacing(np.abs(values)), 0.0)
            self._check_oscillation(np.where(self._infinite_loss, -np.inf, values + bounds))
            # If one state of a zero-reward component stays forever, all of them do.
            chosen = self._original_pairs(policy[policy >= 0])
            pair_states = graph.sparse.pair_states
            cycle, stays = graph.components(self._zero_reward), self._zero_reward[chosen]
            staying = graph.first_in(self._zero_reward)[
                np.isin(cycle, cycle[pair_states[chosen[stays]]])
            ]
            policy = self._quotient.lift_policy(np.r_[chosen[~stays], staying])
        elif self._origins is not None:
            policy = np.append(self._origins, -1)[policy]
        values = self._clip_to_terminal_rewards(values)
        if self._infinite_loss.any():
            values = np.where(self._infinite_loss, -np.inf, values)
            policy = np.where(self._infinite_loss, self._policy_for_infinite_loss(), policy)
        return replace(best, values=values, policy=policy, error_bounds=bounds)

    def _original_pairs(self, pairs: Array) -> Array:
        return pairs if self._origins is None else self._origins[pairs]

    def _merge_cycles(self) -> QuotientModel | None:
        if not self._zero_gain.any():
            return None
        graph, potential = self._graph, self._potential
        # After shaping by the potential, all states of a component have the same value.
        rewards = np.where(self._zero_reward, 0.0, graph.sparse.q_values(potential))
        rewards -= potential[graph.sparse.pair_states]
        stays = graph.first_in(self._zero_reward)
        return QuotientModel(
            graph, graph.components(self._zero_gain), self._zero_gain, rewards, stays[stays >= 0]
        )

    def _check_oscillation(self, upper_bounds: Array) -> None:
        """Raise if a zero-gain cycle's partial sums sometimes exceed the best convergent total.

        Following the cycle from s to s' collects v(s) - v(s'), which exceeds v(s) if v(s') < 0.
        """
        original, representative = self._graph.sparse, np.asarray(self._representative)
        oscillating = self._zero_gain & (original.rewards != 0)
        on_cycle = np.isin(representative, representative[original.pair_states[oscillating]])
        if (below := on_cycle & (upper_bounds < 0)).any():
            offending = np.isin(representative, representative[below])[original.pair_states]
            raise _undefined_error(
                self._model, self._graph, self._zero_gain, oscillating & offending
            )

    def _prefer_termination(self, certifier: Certifier) -> None:
        """Prefer terminating to staying forever, where both have the same value."""
        sparse, policy, values = self.sparse, certifier.policy, certifier.values
        stays = self._zero_reward[self._origins]
        staying = np.append(stays, False)[policy]
        if not staying.any():
            return
        q = sparse.q_values(values) + 2 * q_rounding_errors(sparse, values)
        graph = TransitionGraph(sparse)
        terminating = graph.policy_towards(
            graph.almost_surely_terminating((q >= values[sparse.pair_states]) & ~stays)
        )
        changed = reachable_from(sparse.chain(policy).transitions.T, staying) & (terminating >= 0)
        certifier.try_policy(np.where(changed, terminating, policy))

    def _clip_to_terminal_rewards(self, values: Array) -> Array:
        """If only termination is rewarded, clip to those rewards, so no probability exceeds 1."""
        original, n_endings = self._graph.sparse, self._model.outcomes.stages[0].ended_in.size
        if (
            np.count_nonzero(original.rewards) > n_endings
            or original.rewards[self._graph.nonterminating].any()
        ):
            return values
        rewarded = original.rewards != 0
        terminal_rewards = original.rewards[rewarded] / (
            original.matrix[rewarded] @ (np.arange(original.n_states + 1) == original.n_states)
        )
        return np.clip(values, terminal_rewards.min(initial=0.0), terminal_rewards.max(initial=0.0))

    def _policy_for_infinite_loss(self) -> Array:
        """For states of value -inf, a policy that still moves towards termination if it can."""
        available = self._graph.sparse.available
        terminating = self._graph.policy_towards(available, ~self._infinite_loss)
        return np.where(terminating >= 0, terminating, self._graph.first_in(available))


def zero_gain_cycles(model: MDP, graph: TransitionGraph, zero_reward: Array) -> tuple[Array, Array]:
    """The pairs of the end components of zero gain, and a potential for their rewards.

    On those pairs the reward equals the expected decrease of the potential. They include the
    `zero_reward` pairs. An end component of positive gain raises ConvergenceError.
    """
    sparse, no_potential = graph.sparse, np.zeros(graph.sparse.n_states)
    rewarded = graph.inside(sparse.rewards > 0, np.zeros(sparse.n_states, np.int32))
    if not rewarded.any():
        return zero_reward, no_potential
    if ((nonnegative_cycles := graph.end_components(sparse.rewards >= 0)) & rewarded).any():
        raise _unbounded_error(model, graph, nonnegative_cycles, rewarded)
    cyclic, groups = graph.maximal_end_components(graph.nonterminating)
    component = groups[sparse.pair_states]
    mixed = cyclic & np.isin(component, component[cyclic & rewarded])
    if not mixed.any():
        return zero_reward, no_potential

    best = optimal_gains(sparse, mixed, groups, ErrorTarget.of(model, None))
    totals = TotalReward(sparse.chain(best.policy), 1.0)
    if (gaining := totals.gain_signs() > 0).any():
        raise _unbounded_error(model, graph, graph.pairs_of(best.policy[gaining]), rewarded)
    potential = np.nan_to_num(best.bias)
    shortfall = potential[sparse.pair_states] - sparse.q_values(potential)
    # A pair is on a zero-gain cycle only if the potential explains its reward to within this.
    noise = ZERO_GAIN_RTOL * np.abs(sparse.rewards)
    noise += _POTENTIAL_ROUNDINGS * q_rounding_errors(sparse, potential)
    noise += 8 * sparse.reward_error
    zero_gain = graph.end_components(zero_reward | (mixed & (shortfall <= noise)))
    # Where no potential is needed it is set to 0, since it would only add rounding error.
    oscillating = np.isin(component, component[zero_gain & (sparse.rewards != 0)])
    needed = np.bincount(sparse.pair_states[oscillating & mixed], minlength=sparse.n_states) > 0
    if not needed.any():
        return zero_reward, no_potential
    return zero_gain, np.where(needed, potential, 0.0)


def _undefined_error(
    model: MDP, graph: TransitionGraph, zero_gain: Array, offending: Array
) -> ConvergenceError:
    """The error for a cycle whose partial sums oscillate above every convergent total."""
    return ConvergenceError(
        "at discount 1 the best total reward is undefined: the rewards on the cycle "
        f"{_describe_cycle(model, graph, zero_gain, offending)} cancel, so their sum has no "
        "limit. Use a discount below 1, a horizon (backward_induction), or average_reward"
    )


def _unbounded_error(
    model: MDP, graph: TransitionGraph, cyclic: Array, rewarded: Array
) -> ConvergenceError:
    return ConvergenceError(
        "at discount 1 the total reward is unbounded: the cycle "
        f"{_describe_cycle(model, graph, cyclic, rewarded)} has a positive gain. Use a "
        "discount below 1, a horizon (backward_induction), or the average reward (average_reward)"
    )


def _describe_cycle(model: MDP, graph: TransitionGraph, cyclic: Array, marked: Array) -> str:
    """The labels of a short cycle of `cyclic` pairs, through a pair that is also `marked`."""
    sparse = graph.sparse
    pair = int((cyclic & marked).argmax())
    first_state = int(sparse.pair_states[pair])
    back = graph.policy_towards(cyclic, np.arange(sparse.n_states) == first_state)
    distances = graph.distances(cyclic, np.arange(sparse.n_states) == first_state)
    steps: list[str] = []
    while len(steps) < _STEPS_SHOWN:
        state, action = divmod(pair, model.n_actions)
        if state < model.n_states:  # Otherwise it is a post-decision state.
            steps.append(f"{model.state_labels[state]!r} (action {model.action_labels[action]!r})")
        successors = sparse.successors[sparse.indptr[pair] : sparse.indptr[pair + 1]]
        if (state := int(successors[distances[successors].argmin()])) == first_state:
            break
        pair = int(back[state])
    else:
        steps.append("...")
    return " -> ".join([*steps, repr(model.state_labels[first_state])])
