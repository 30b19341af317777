"""Exact scores: the policy's probabilities make the model a Markov chain, which is solved."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mdp.asking import policy_table
from mdp.chains.chain import Chain
from mdp.chains.totals import Totals, expectation
from mdp.model import MDP
from mdp.outcomes import Array, frozen
from mdp.policy import Policy


class UnlimitedScore:
    """The score of the (S, A) probabilities in `table`, with no limit on steps."""

    def __init__(self, table: Array, model: MDP, guess: Array | None = None) -> None:
        self.table, self._model = table, model
        self.totals = Totals(Chain.of_policy(model.outcomes, table), model.discount)
        self.values = frozen(self.totals.values(guess))
        self.mean = expectation(model.start, self.values)

    @cached_property
    def occupancy(self) -> Array:
        return frozen(np.where(self._model.terminal, 0.0, self.totals.visits(self._model.start)))

    @cached_property
    def finish_chance(self) -> float:
        start = self._model.start
        chances = Totals(self.totals.chain, 1.0).chance_of_ending()
        return 1.0 if (chances[start > 0] == 1).all() else expectation(start, chances)


class LimitedScore:
    """The score of a policy over `horizon` steps, after which a state is worth `final_values`."""

    def __init__(
        self, policy: Policy, model: MDP, horizon: int, final_values: Array | None = None
    ) -> None:
        self._policy, self._model, self._horizon = policy, model, horizon
        self._fixed = None if policy.uses_step else self._chain_at(0)
        values = np.zeros(model.n_states) if final_values is None else final_values
        for step in reversed(range(horizon)):
            chain = (self._fixed or self._chain_at(step))[1]
            values, later = chain.rewards + model.discount * (chain.moves @ values), values
            if self._fixed and np.array_equal(values, later):
                break
        self.values = frozen(values)
        self.mean = expectation(model.start, values)

    def steps(self) -> Iterator[tuple[Array, Chain, Array]]:
        """For each step: the policy's table, its chain, and the chance of being in each state."""
        chances = np.where(self._model.terminal, 0.0, self._model.start)
        for step in range(self._horizon):
            table, chain = self._fixed or self._chain_at(step)
            yield table, chain, chances
            chances = chances @ chain.moves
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
        later = sum(expectation(chances, chain.ending) for _, chain, chances in self.steps())
        return min(1.0, float(at_once + later))

    def _chain_at(self, step: int) -> tuple[Array, Chain]:
        table = policy_table(self._policy, self._model, step if self._policy.uses_step else None)
        return table, Chain.of_policy(self._model.outcomes, table)


def exact_score(policy: Policy, model: MDP, horizon: int | None) -> UnlimitedScore | LimitedScore:
    """The values at once, and the occupancy and the chance of finishing when they are read."""
    if horizon is None:
        return UnlimitedScore(policy_table(policy, model), model)
    return LimitedScore(policy, model, horizon)
