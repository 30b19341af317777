"""The average reward of a Markov chain: its gain, bias and stationary distribution."""

from functools import cached_property

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.linalg.linear_system import LinearSystem, solve_refined
from mdp.linalg.sparse_chain import SparseChain

_MIN_STATES_TO_ITERATE = 1000  # A smaller chain is quick to solve directly.
# Relative value iteration is abandoned unless every 10 sweeps multiply the span by 0.2 or less.
_SWEEPS_PER_CHECK, _MAX_SPAN_RATIO = 10, 0.2
_SPAN_RTOL = 1e-13  # It has converged when the span is this fraction of a typical reward.
# Visits are counted at this discount, to find a frequently visited state of each class. One
# nearer to 1 makes that count cost more than the solves that it is meant to speed up.
_VISIT_DISCOUNT = 1 - 1e-3
_NEAR_UNDERFLOW = 1e-250


class GainAndBias:
    """The gain g and bias h of a chain: g = P g and g + h = r + P h, with long-run mean h = 0.

    See Puterman (1994), section 8.2. A large chain that mixes fast is solved by relative value
    iteration. Any other is split into excursions from one reference state of each recurrent class.
    By the renewal-reward theorem, a long-run mean is the expected total over an excursion divided
    by its expected length. That holds for periodic and multichain models too.
    """

    def __init__(self, chain: SparseChain) -> None:
        self.chain = chain

    @cached_property
    def recurrent(self) -> Array:
        """Whether each state is recurrent."""
        return self.chain.classes >= 0

    @cached_property
    def class_gain(self) -> Array:
        """The gain of the recurrent states, and 0 elsewhere. It needs no transient analysis."""
        gain = np.zeros(len(self.chain))
        if self._relative_value_iteration is not None:
            gain[self.recurrent] = self._relative_value_iteration[0]
        elif self.recurrent.any():
            gain[self.recurrent] = self._stationary_mean(self.chain.rewards[self.recurrent])
        return gain

    @cached_property
    def gain(self) -> Array:
        """The gain of every state. After termination the gain is 0."""
        gains = np.unique(self.class_gain[self.recurrent])
        if gains.size == 1 and not self.chain.termination.any():
            return np.full(len(self.chain), gains[0])
        return self._extend_to_transient(self.class_gain, np.zeros(len(self.chain)))

    def bias(self, gain: Array) -> Array:
        """The total reward in excess of `gain`, which must be the chain's."""
        if self._relative_value_iteration is not None:
            return self._relative_value_iteration[1]
        bias, recurrent = np.zeros(len(self.chain)), self.recurrent
        if recurrent.any():
            relative = self._excursion_total((self.chain.rewards - self.class_gain)[recurrent])
            bias[recurrent] = relative - self._stationary_mean(relative)
        return self._extend_to_transient(bias, self.chain.rewards - gain)

    def stationary_distribution(self) -> Array:
        """For each recurrent state, its stationary probability within its own class."""
        system, excursions, reference = self._excursions
        references = (reference == np.arange(reference.size)).astype(float)
        visits = solve_refined(system, excursions, 1.0, references, transposed=True).clip(min=0)
        if visits.min() > _NEAR_UNDERFLOW:
            return visits / np.bincount(reference, visits)[reference]
        # This raises an error if a part of the class that matters lies beyond the underflow.
        return visits / self._excursion_lengths

    @cached_property
    def _relative_value_iteration(self) -> tuple[float, Array] | None:
        """The gain and bias by relative value iteration, or None if it converges slowly."""
        chain = self.chain
        if len(chain) < _MIN_STATES_TO_ITERATE or chain.termination.any():
            return None
        typical_reward = float(np.median(np.abs(chain.rewards)) or np.abs(chain.rewards).mean())
        # h is the sum over k of P^k r - g. Subtracting the latest estimate of g keeps each term
        # near 0, and the last line corrects for the errors of those estimates.
        term, bias, estimates, span = chain.rewards, np.zeros(len(chain)), [0.0], np.inf
        while span > _SPAN_RTOL * typical_reward:
            for _ in range(_SWEEPS_PER_CHECK):
                estimates.append(estimates[-1] + (shift := float(term.mean())))
                bias += (term := term - shift)
                term = chain.transitions @ term
            previous_span, span = span, float(np.ptp(term))
            too_slow = span > _MAX_SPAN_RATIO * previous_span
            too_inexact = np.ptp(bias) * UNIT_ROUNDOFF > 100 * _SPAN_RTOL * typical_reward
            if too_slow or too_inexact:
                return None
        gain = estimates[-1] + float(term.mean())
        return gain, bias + sum(estimate - gain for estimate in estimates[1:])

    @cached_property
    def _excursions(self) -> tuple[LinearSystem, SparseChain, Array]:
        """The recurrent states' chain until it enters a reference state, and each state's one."""
        chain = self.chain.restricted_to(self.recurrent)
        classes = self.chain.classes[self.recurrent]
        # Excursions from a rarely visited state are long, which makes the system ill-conditioned.
        visits = LinearSystem(chain, _VISIT_DISCOUNT).solve(np.ones(len(chain)), transposed=True)
        by_visits = np.argsort(-visits, kind="stable")
        references = by_visits[np.unique(classes[by_visits], return_index=True)[1]]
        excursions = chain.terminating_at(np.isin(np.arange(len(chain)), references))
        return LinearSystem(excursions, 1.0), excursions, references[classes]

    @cached_property
    def _excursion_lengths(self) -> Array:
        system, _, reference = self._excursions
        return system.solve(np.ones(reference.size))[reference]

    def _excursion_total(self, amounts: Array) -> Array:
        return solve_refined(*self._excursions[:2], 1.0, amounts)

    def _stationary_mean(self, amounts: Array) -> Array:
        return self._excursion_total(amounts)[self._excursions[2]] / self._excursion_lengths

    @cached_property
    def _transient_system(self) -> tuple[LinearSystem, SparseChain]:
        chain = self.chain.restricted_to(~self.recurrent)
        return LinearSystem(chain, 1.0), chain

    def _extend_to_transient(self, recurrent_values: Array, amounts: Array) -> Array:
        """Solve x = amounts + P x on the transient states, given x on the recurrent ones."""
        result, transient = recurrent_values.copy(), ~self.recurrent
        if (rhs := (amounts + self.chain.transitions @ recurrent_values)[transient]).any():
            result[transient] = solve_refined(*self._transient_system, 1.0, rhs)
        return result
