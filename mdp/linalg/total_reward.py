"""A chain's expected total reward, at any discount from 0 to 1."""

from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array
from mdp.linalg.average_reward import AverageReward
from mdp.linalg.linear_system import LinearSystem, solve_each
from mdp.linalg.sparse_chain import SparseChain, reachable_from

CANCELLING = 1e-12
"""Rewards cancel if their long-run mean is below this share of their long-run mean size."""


class TotalReward:
    """The values and the visits of a chain.

    Attributes:
        endless: The states of closed classes if the discount is 1, and otherwise none.
    """

    def __init__(self, chain: SparseChain, discount: float) -> None:
        self.chain, self.discount = chain, discount
        self.recurrent = chain.classes >= 0 if discount == 1 else np.zeros(len(chain), dtype=bool)

    def values(self, guess: Array | None = None, *, atol: float | None = None) -> Array:
        """The expected discounted total from each state.

        At discount 1 a closed class adds 0 if all its rewards are 0. Otherwise it adds -inf, +inf
        or, if its rewards cancel so that the total never settles, nan. Each state's equation holds
        to its own rounding, or to `least`.
        """
        values = self.accumulate(self.chain.rewards, atol=atol, guess=guess)
        if self.chain.rewards[self.recurrent].any():
            drift = self.drift()
            backwards = self.chain.transitions.T.tocsr()
            up, down = (reachable_from(backwards, drift == sign) for sign in (1, -1))
            values[up], values[down] = np.inf, -np.inf
            values[(up & down) | reachable_from(backwards, np.isnan(drift))] = np.nan
        return values

    def visits(
        self, start: Array, *, atol: Array | None = None, guess: Array | None = None
    ) -> Array:
        """The expected discounted number of steps taken in each state."""
        visits = np.maximum(self.accumulate(start, atol=atol, transposed=True, guess=guess), 0.0)
        reached = reachable_from(self.chain.transitions, start > 0)
        return np.where(reached, np.where(self.recurrent, np.inf, visits), 0.0)

    def termination_probability(self) -> Array:
        """The chance, from each state, that the chain ends. The discount must be 1."""
        if not self.recurrent.any():
            return np.ones(len(self.chain))
        backwards = self.chain.transitions.T.tocsr()
        unsure = reachable_from(backwards, self.recurrent)
        chances = np.clip(self.accumulate(self.chain.termination), 0.0, 1.0)
        return np.where(
            unsure, chances * reachable_from(backwards, self.chain.termination > 0), 1.0
        )

    def accumulate(
        self,
        amounts: Array,
        *,
        atol: Array | float | None = None,
        transposed: bool = False,
        guess: Array | None = None,
    ) -> Array:
        """The total of any `amounts` until the chain enters an endless state."""
        x, passing = np.zeros(amounts.size), ~self.recurrent
        if amounts[passing].any():
            x[passing] = solve_each(
                *self._system,
                self.discount,
                amounts[passing],
                atol=atol[passing] if isinstance(atol, np.ndarray) else atol,
                transposed=transposed,
                guess=guess[passing] if guess is not None and np.isfinite(guess).all() else None,
            )
        return x

    @cached_property
    def _system(self) -> tuple[LinearSystem, SparseChain]:
        chain = self.chain.restricted_to(~self.recurrent)
        return LinearSystem(chain, self.discount), chain

    def drift(self) -> Array:
        """For each endless state, the sign of its class's gain: nan where rewards cancel."""
        classes, rewards = self.chain.classes, self.chain.rewards
        wins, losses = (
            self.recurrent & np.isin(classes, classes[sign * rewards > 0]) for sign in (1, -1)
        )
        drift = wins.astype(float) - losses
        if (mixed := wins & losses).any():
            inner = self.chain.restricted_to(mixed)
            gain = AverageReward(inner).gain
            size = AverageReward(
                SparseChain(inner.transitions, inner.termination, np.abs(inner.rewards))
            ).gain
            drift[mixed] = np.where(np.abs(gain) > CANCELLING * size, np.sign(gain), np.nan)
        return drift


def expectation(chances: Array, values: Array) -> float:
    """The mean of `values`, which may be infinite where their chance is 0."""
    possible = chances > 0
    with np.errstate(invalid="ignore"):
        return float((chances[possible] * values[possible]).sum())
