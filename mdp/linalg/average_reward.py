"""What a chain earns for each step in the long run."""

from functools import cached_property

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.linalg.linear_system import LinearSystem, solve_each
from mdp.linalg.sparse_chain import SparseChain

_MANY_STATES, _SWEEPS_A_CHECK, _LEAST_FALL = 1000, 10, 0.2
_FLAT = 1e-13  # Changes that differ by this share of a usual reward count as equal.


class AverageReward:
    """The gain g and bias h of a chain: g = P g, g + h = r + P h, and h averages 0 in the long run.

    A large chain that mixes fast is swept. Any other is cut into excursions at one state of each
    closed class. A long-run mean is then an excursion's total over its length, whatever the period
    and however many classes there are.
    """

    def __init__(self, chain: SparseChain) -> None:
        self.chain = chain

    @cached_property
    def recurrent(self) -> Array:
        """The states that the chain keeps coming back to."""
        return self.chain.classes >= 0

    @cached_property
    def class_gain(self) -> Array:
        """The gain of the closed states, and 0 elsewhere. The way to them may be of any length."""
        gain = np.zeros(len(self.chain))
        if self._swept is not None:
            gain[self.recurrent] = self._swept[0]
        elif self.recurrent.any():
            gain[self.recurrent] = self._mean(self.chain.rewards[self.recurrent])
        return gain

    @cached_property
    def gain(self) -> Array:
        """The gain of every state. An episode that has ended gains 0."""
        gains = np.unique(self.class_gain[self.recurrent])
        if gains.size == 1 and not self.chain.termination.any():
            return np.full(len(self.chain), gains[0])
        return self._carried_back(self.class_gain, np.zeros(len(self.chain)))

    def bias(self, gain: Array) -> Array:
        """The total reward in excess of `gain`, which must be the chain's."""
        if self._swept is not None:
            return self._swept[1]
        bias, recurrent = np.zeros(len(self.chain)), self.recurrent
        if recurrent.any():
            relative = self._total((self.chain.rewards - self.class_gain)[recurrent])
            bias[recurrent] = relative - self._mean(relative)
        return self._carried_back(bias, self.chain.rewards - gain)

    def stationary_distribution(self) -> Array:
        """For each closed state, its share of the time that is spent in its class."""
        cut, system, anchor, lengths = self._excursions
        anchors = (anchor == np.arange(anchor.size)).astype(float)
        return solve_each(system, cut, 1.0, anchors, transposed=True).clip(min=0) / lengths[anchor]

    @cached_property
    def _swept(self) -> tuple[float, Array] | None:
        """The gain and bias by relative value iteration, if that soon converges."""
        chain = self.chain
        if len(chain) < _MANY_STATES or chain.termination.any():
            return None
        usual = float(np.median(np.abs(chain.rewards)) or np.abs(chain.rewards).mean())
        # h is the sum of P^k r - g. Each term is kept near 0 by the best guess at g so far.
        term, bias, guesses, spread = chain.rewards, np.zeros(len(chain)), [0.0], np.inf
        while spread > _FLAT * usual:
            for _ in range(_SWEEPS_A_CHECK):
                guesses.append(guesses[-1] + (shift := float(term.mean())))
                bias += (term := term - shift)
                term = chain.transitions @ term
            before, spread = spread, float(np.ptp(term))
            if spread > _LEAST_FALL * before or np.ptp(bias) * UNIT_ROUNDOFF > 100 * _FLAT * usual:
                return None
        gain = guesses[-1] + float(term.mean())
        return gain, bias + sum(guess - gain for guess in guesses[1:])

    @cached_property
    def _excursions(self) -> tuple[SparseChain, LinearSystem, Array, Array]:
        """The closed states' chain, ending at anchors; its system; each one's anchor; lengths."""
        inner, classes = (
            self.chain.restricted_to(self.recurrent),
            self.chain.classes[self.recurrent],
        )
        # Excursions from a rare state are too long, so each class is cut at a busy one.
        visits = LinearSystem(inner, 1 - 1e-6).solve(np.ones(len(inner)), transposed=True)
        by_visits = np.argsort(-visits, kind="stable")
        anchors = by_visits[np.unique(classes[by_visits], return_index=True)[1]]
        cut = inner.terminating_at(np.isin(np.arange(len(inner)), anchors))
        system = LinearSystem(cut, 1.0)
        return cut, system, anchors[classes], system.solve(np.ones(len(inner)))

    def _total(self, amounts: Array) -> Array:
        cut, system, _, _ = self._excursions
        return solve_each(system, cut, 1.0, amounts)

    def _mean(self, amounts: Array) -> Array:
        _, _, anchor, lengths = self._excursions
        return self._total(amounts)[anchor] / lengths[anchor]

    @cached_property
    def _passing(self) -> tuple[LinearSystem, SparseChain]:
        chain = self.chain.restricted_to(~self.recurrent)
        return LinearSystem(chain, 1.0), chain

    def _carried_back(self, final: Array, amounts: Array) -> Array:
        """`final` on the closed states; elsewhere, its mean there plus the `amounts` on the way."""
        result, passing = final.copy(), ~self.recurrent
        if (right := (amounts + self.chain.transitions @ final)[passing]).any():
            result[passing] = solve_each(*self._passing, 1.0, right)
        return result
