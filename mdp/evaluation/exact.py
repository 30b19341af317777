"""Exact policy evaluation on an MDP.

A policy makes the model a Markov chain with transition matrix P and rewards r. Its value function
solves the Bellman equation v = r + discount * P v, or for a finite horizon follows from it by
backward recursion. The values are computed first, and every other figure only when it is read.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.staged_chain import StagedChain, policy_chain, total_reward
from mdp.linalg.total_reward import expectation
from mdp.models.model import MDP
from mdp.policies.policy import Policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy

# The solver's default tolerance scales with the rewards. A start value below this share of the
# smallest reward, as when every reward is far from the start, would be lost in it.
_SMALL_START_VALUE = 1e-6
# An absolute tolerance just above underflow, so that every value has full relative precision.
_TINY_ATOL = 1e-290
# An addend below this share of a float64 sum does not change it.
_NEGLIGIBLE = 1e-17


class InfiniteHorizonScore:
    """The value function of the (S, A) action probabilities in `table`, with no limit on steps.

    Attributes:
        mean: The expected return from the start distribution.
    """

    def __init__(self, table: Array, model: MDP, guess: Array | None = None) -> None:
        self.table, self._model = table, model
        self.totals = total_reward(policy_chain(model.outcomes, table), model.discount)
        values, magnitudes = self.totals.values(guess), np.abs(self.totals.chain.rewards)
        smallest_reward = magnitudes.min(initial=1, where=magnitudes > 0)
        if expectation(model.start, np.abs(values)) < _SMALL_START_VALUE * smallest_reward:
            values = self.totals.values(values, atol=_TINY_ATOL)
        self.values = frozen(values)
        self.mean = expectation(model.start, self.values)

    def on(self, model: MDP) -> "InfiniteHorizonScore":
        """The same policy's score on a model with other rewards."""
        return InfiniteHorizonScore(self.table, model)

    @cached_property
    def occupancy(self) -> Array:
        return frozen(np.where(self._model.terminal, 0.0, self.totals.visits(self._model.start)))

    @cached_property
    def finish_chance(self) -> float:
        start = self._model.start
        probabilities = total_reward(self.totals.chain, 1.0).termination_probability()
        return 1.0 if (probabilities[start > 0] == 1).all() else expectation(start, probabilities)


class FiniteHorizonScore:
    """The value function of a policy, which may depend on the step, over `horizon` steps."""

    def __init__(self, policy: Policy, model: MDP, horizon: int) -> None:
        self._policy, self._model, self._horizon = policy, model, horizon
        self._stationary: tuple[Array, SparseChain | StagedChain] | None = None
        if not policy.uses_step:
            self._stationary = self.at(0)

    def on(self, model: MDP) -> "FiniteHorizonScore":
        """The same policy's score on a model with other rewards."""
        policy = TabularPolicy(self._stationary[0]) if self._stationary else self._policy
        return FiniteHorizonScore(policy, model, self._horizon)

    @cached_property
    def values(self) -> Array:
        values = np.zeros(self._model.n_states)
        for step in reversed(range(self._horizon)):
            chain, later = self.at(step)[1], values
            values = chain.rewards + self._model.discount * (chain.transitions @ later)
            if self._stationary and np.array_equal(values, later):
                break
        return frozen(values)

    @property
    def mean(self) -> float:
        return expectation(self._model.start, self.values)

    def steps(self) -> Iterator[tuple[Array, SparseChain | StagedChain, Array]]:
        """For each step: the policy's table, its chain, and the probability of each state."""
        distribution = np.where(self._model.terminal, 0.0, self._model.start)
        for step in range(self._horizon):
            table, chain = self.at(step)
            yield table, chain, distribution
            distribution = distribution @ chain.transitions
            if distribution.max() < np.finfo(float).tiny:
                return

    @cached_property
    def occupancy(self) -> Array:
        visits = np.zeros(self._model.n_states)
        for step, (_, _, distribution) in enumerate(self.steps()):
            if (weight := self._model.discount**step) == 0:
                break
            visits += weight * distribution
        return frozen(visits)

    @cached_property
    def finish_chance(self) -> float:
        at_start = self._model.start[self._model.terminal].sum()
        later = sum(expectation(states, chain.termination) for _, chain, states in self.steps())
        return min(1.0, float(at_start + later))

    def at(self, step: int) -> tuple[Array, SparseChain | StagedChain]:
        """The policy's table after this many steps, and its chain."""
        if self._stationary:
            return self._stationary
        table = policy_table(self._policy, self._model, step if self._policy.uses_step else None)
        return table, policy_chain(self._model.outcomes, table)


def exact_score(
    policy: Policy, model: MDP, horizon: int | None
) -> InfiniteHorizonScore | FiniteHorizonScore:
    """The score over `horizon` steps, or with no limit if that is None."""
    if horizon is None:
        return InfiniteHorizonScore(policy_table(policy, model), model)
    return FiniteHorizonScore(policy, model, horizon)


class ExactMeasures:
    """A policy's expected total of each measure, and its visits to each group of states.

    `Evaluation` defines `totals`, `visits` and `chances`.

    Args:
        undefined: Marks the states from which the policy can reach one that it has no action for.
    """

    def __init__(
        self, score: InfiniteHorizonScore | FiniteHorizonScore, model: MDP, undefined: Array | None
    ) -> None:
        self._score, self.model = score, model
        self._undefined = False if undefined is None else undefined

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Each measure's expected total from each state."""
        columns = {}
        for name in self.model.measures:
            values = self._score.on(self.model.replace(rewards=name)).values
            columns[name] = np.where(self._undefined, np.nan, values)
        return columns

    @cached_property
    def totals(self) -> dict[str, float]:
        return {name: expectation(self.model.start, each) for name, each in self.columns.items()}

    @cached_property
    def visits(self) -> dict[str, float]:
        groups = self.model.groups.items()
        return {name: float(self._score.occupancy[members].sum()) for name, members in groups}

    @cached_property
    def chances(self) -> dict[str, float]:
        return {
            name: min(max(self._hitting_probability(members), 0.0), 1.0)
            for name, members in self.model.groups.items()
        }

    def _hitting_probability(self, members: Array) -> float:
        """The total reward of a chain that ends on entering the group, and then gives 1."""
        model, score, outcomes = self.model, self._score, self.model.outcomes
        if not (members.any() and model.start[~members].any()):
            return float(members.any())
        # An outcome that ends the episode in the group has reached it too.
        entering = outcomes.probability_of_entering(members).reshape(model.available.shape)
        entering *= ~members[:, None]
        if isinstance(score, InfiniteHorizonScore):
            chain: SparseChain | StagedChain = score.totals.chain.terminating_at(members)
            chain = replace(chain, rewards=(score.table * entering).sum(axis=1))
            from_outside = total_reward(chain, 1.0).values(atol=_TINY_ATOL)
            return expectation(model.start, np.where(members, 1.0, from_outside))
        reached, outside = model.start[members].sum(), model.start * ~members
        for table, chain, _ in score.steps():
            reached += outside @ (table * entering).sum(axis=1)
            outside = (outside @ chain.transitions) * ~members
            if outside.sum() <= _NEGLIGIBLE * reached:
                break
        return float(reached)
