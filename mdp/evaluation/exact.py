"""Exact scores: the policy's probabilities make the model a Markov chain, which is solved."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.model import MDP
from mdp.policies.policy import Policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy

_FAINT, _TINY = 1e-6, 1e-290


class UnlimitedScore:
    """The score of the (S, A) probabilities in `table`, with no limit on steps."""

    def __init__(self, table: Array, model: MDP, guess: Array | None = None) -> None:
        self.table, self._model = table, model
        self.totals = TotalReward(SparseChain.of_policy(model.outcomes, table), model.discount)
        values, sizes = self.totals.values(guess), np.abs(self.totals.chain.rewards)
        if expectation(model.start, np.abs(values)) < _FAINT * sizes.min(
            initial=1, where=sizes > 0
        ):
            values = self.totals.values(values, atol=_TINY)  # Every reward is far from the start.
        self.values = frozen(values)
        self.mean = expectation(model.start, self.values)

    def on(self, model: MDP) -> "UnlimitedScore":
        """The same policy's score on a model with other rewards."""
        return UnlimitedScore(self.table, model)

    @cached_property
    def occupancy(self) -> Array:
        return frozen(np.where(self._model.terminal, 0.0, self.totals.visits(self._model.start)))

    @cached_property
    def finish_chance(self) -> float:
        start = self._model.start
        chances = TotalReward(self.totals.chain, 1.0).termination_probability()
        return 1.0 if (chances[start > 0] == 1).all() else expectation(start, chances)


class LimitedScore:
    """The score of a policy over `horizon` steps."""

    def __init__(self, policy: Policy, model: MDP, horizon: int) -> None:
        self._policy, self._model, self._horizon = policy, model, horizon
        self._fixed: tuple[Array, SparseChain] | None = None
        if not policy.uses_step:
            self._fixed = self.at(0)

    def on(self, model: MDP) -> "LimitedScore":
        """The same policy's score on a model with other rewards."""
        policy = TabularPolicy(self._fixed[0]) if self._fixed else self._policy
        return LimitedScore(policy, model, self._horizon)

    @cached_property
    def values(self) -> Array:
        values = np.zeros(self._model.n_states)
        for step in reversed(range(self._horizon)):
            chain = self.at(step)[1]
            values, later = (
                chain.rewards + self._model.discount * (chain.transitions @ values),
                values,
            )
            if self._fixed and np.array_equal(values, later):
                break
        return frozen(values)

    @property
    def mean(self) -> float:
        return expectation(self._model.start, self.values)

    def steps(self) -> Iterator[tuple[Array, SparseChain, Array]]:
        """For each step: the policy's table, its chain, and the chance of being in each state."""
        chances = np.where(self._model.terminal, 0.0, self._model.start)
        for step in range(self._horizon):
            table, chain = self.at(step)
            yield table, chain, chances
            chances = chances @ chain.transitions
            if chances.max() < np.finfo(float).tiny:
                return

    @cached_property
    def occupancy(self) -> Array:
        visits = np.zeros(self._model.n_states)
        for step, (_, _, chances) in enumerate(self.steps()):
            if (weight := self._model.discount**step) == 0:
                break
            visits += weight * chances
        return frozen(visits)

    @cached_property
    def finish_chance(self) -> float:
        at_once = self._model.start[self._model.terminal].sum()
        later = sum(expectation(chances, chain.termination) for _, chain, chances in self.steps())
        return min(1.0, float(at_once + later))

    def at(self, step: int) -> tuple[Array, SparseChain]:
        """The policy's table after this many steps, and its chain."""
        if self._fixed:
            return self._fixed
        table = policy_table(self._policy, self._model, step if self._policy.uses_step else None)
        return table, SparseChain.of_policy(self._model.outcomes, table)


def exact_score(policy: Policy, model: MDP, horizon: int | None) -> UnlimitedScore | LimitedScore:
    """The values at once, and the occupancy and the chance of finishing when they are read."""
    if horizon is None:
        return UnlimitedScore(policy_table(policy, model), model)
    return LimitedScore(policy, model, horizon)
