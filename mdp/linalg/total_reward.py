"""The expected total reward of a Markov chain, at any discount factor from 0 to 1."""

from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array
from mdp.linalg.average_reward import GainAndBias
from mdp.linalg.linear_system import LinearSystem, solve_refined
from mdp.linalg.sparse_chain import SparseChain, reachable_from

ZERO_GAIN_RTOL = 1e-12
"""A gain counts as 0 if it is below this fraction of the long-run mean absolute reward."""


class TotalReward:
    """The value function and the expected visit counts of a Markov chain.

    Attributes:
        recurrent: At discount 1, the states of recurrent classes, which are left out of the linear
            system because it is singular on them. Below discount 1 it is all false.
    """

    def __init__(self, chain: SparseChain, discount: float) -> None:
        self.chain, self.discount = chain, discount
        self.recurrent = chain.classes >= 0 if discount == 1 else np.zeros(len(chain), dtype=bool)

    def values(self, guess: Array | None = None, *, atol: float | None = None) -> Array:
        """The expected discounted total reward from each state: V = r + discount * P V.

        At discount 1 a recurrent class contributes 0 if all its rewards are 0. Otherwise it
        contributes -inf or +inf, by the sign of its gain, or nan if the gain is 0 and the total has
        no limit. Each state's equation holds to its own rounding error plus `atol`.
        """
        values = self.accumulate(self.chain.rewards, atol=atol, guess=guess)
        if self.chain.rewards[self.recurrent].any():
            signs = self.gain_signs()
            backwards = self.chain.transitions.T.tocsr()
            to_positive, to_negative = (
                reachable_from(backwards, signs == sign) for sign in (1, -1)
            )
            values[to_positive], values[to_negative] = np.inf, -np.inf
            values[(to_positive & to_negative) | reachable_from(backwards, np.isnan(signs))] = (
                np.nan
            )
        return values

    def visits(
        self, start: Array, *, atol: Array | None = None, guess: Array | None = None
    ) -> Array:
        """The expected discounted number of visits to each state, from the distribution `start`."""
        visits = np.maximum(self.accumulate(start, atol=atol, transposed=True, guess=guess), 0.0)
        reached = reachable_from(self.chain.transitions, start > 0)
        return np.where(reached, np.where(self.recurrent, np.inf, visits), 0.0)

    def termination_probability(self) -> Array:
        """The probability of eventually terminating, from each state. The discount must be 1."""
        if not self.recurrent.any():
            return np.ones(len(self.chain))
        backwards = self.chain.transitions.T.tocsr()
        may_not_terminate = reachable_from(backwards, self.recurrent)
        probabilities = np.clip(self.accumulate(self.chain.termination), 0.0, 1.0)
        return np.where(
            may_not_terminate,
            probabilities * reachable_from(backwards, self.chain.termination > 0),
            1.0,
        )

    def accumulate(
        self,
        amounts: Array,
        *,
        atol: Array | float | None = None,
        transposed: bool = False,
        guess: Array | None = None,
    ) -> Array:
        """The expected discounted sum of per-state `amounts`, until a recurrent state is entered.

        If `transposed`, `amounts` is an initial distribution and the result counts visits.
        """
        x, transient = np.zeros(amounts.size), ~self.recurrent
        if amounts[transient].any():
            x[transient] = solve_refined(
                *self._system,
                self.discount,
                amounts[transient],
                atol=atol[transient] if isinstance(atol, np.ndarray) else atol,
                transposed=transposed,
                guess=guess[transient] if guess is not None and np.isfinite(guess).all() else None,
            )
        return x

    @cached_property
    def _system(self) -> tuple[LinearSystem, SparseChain]:
        chain = self.chain.restricted_to(~self.recurrent)
        return LinearSystem(chain, self.discount), chain

    def gain_signs(self) -> Array:
        """The sign of each recurrent state's gain: nan if nonzero rewards average to 0."""
        classes, rewards = self.chain.classes, self.chain.rewards
        has_positive, has_negative = (
            self.recurrent & np.isin(classes, classes[sign * rewards > 0]) for sign in (1, -1)
        )
        signs = has_positive.astype(float) - has_negative
        if (mixed := has_positive & has_negative).any():
            mixed_chain = self.chain.restricted_to(mixed)
            gain = GainAndBias(mixed_chain).gain
            mean_abs_reward = GainAndBias(
                SparseChain(
                    mixed_chain.transitions, mixed_chain.termination, np.abs(mixed_chain.rewards)
                )
            ).gain
            signs[mixed] = np.where(
                np.abs(gain) > ZERO_GAIN_RTOL * mean_abs_reward, np.sign(gain), np.nan
            )
        return signs


def expectation(probabilities: Array, values: Array) -> float:
    """The expectation of `values`, which may be infinite where their probability is 0."""
    possible = probabilities > 0
    with np.errstate(invalid="ignore"):
        return float((probabilities[possible] * values[possible]).sum())
