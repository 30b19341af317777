"""Proving a bound for each state, where one bound for all is too poor.

Any u that no pair's backup exceeds lies above the optimum. It is held as a sum, v + x, and x
solves the problem that pays each pair its advantage under v and twice the rounding of that. A
huge value then widens the bounds only of the states that may meet it. The same proof, on one
policy with its rewards negated, gives a floor under that policy's value.

At discount 1 a careful policy can wander for 1e50 steps, over which any rounding adds up. But it
wanders on a plateau of equal values. So each plateau is merged into one state, which makes moving
on it free: that can only raise the optimum, and leaves a problem whose episodes are short.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp.errors import ConvergenceError
from planners.exact.greedy import advantages, unit
from planners.exact.refinement import value_of
from planners.exact.sparse_model import SparseModel, magnitude, taken
from planners.exact.target import Target
from planners.exact.undiscounted.graphs import Graph, made_proper
from planners.exact.undiscounted.quotient import Quotient

_MOST_ROUNDS, _MOST_STALLS = 100, 3
_SHORT_HORIZON = 1e11
# How flat a plateau must be, as a share of its value, in the order in which they are tried.
_FLATNESS = (1e-10, 0.0, 1e-12, 1e-8, 1e-6, 1e-4, np.inf)

# How far above the values the optimum may be, and the policy that comes nearest to that.
Ceiling = tuple[Array, Array]


@dataclass(frozen=True)
class Enclosure:
    """Proofs about `values`. `errors` bounds the rounding in each pair's reward."""

    choices: SparseModel
    errors: Array
    values: Array
    target: Target

    def ceilings(self, policy: Array, *, plain_first: bool = False) -> Iterator[Ceiling]:
        """The proofs that succeed, from the likeliest to be tight to the surest to be found."""
        choices, wanted = self.choices, self.target.wanted(self.values)
        if choices.discount < 1:
            final = choices.horizon < _SHORT_HORIZON and choices.successors.max() < choices.n
            yield from self._rise(policy, np.inf if final else wanted, as_stored=True)
            yield from () if final else self._rise(policy, np.inf)
            return
        if plain_first or self._plateaus(_FLATNESS[0]) is None:
            yield from self._rise(policy, wanted, as_stored=True)
        prize = max(choices.rewards.max(), self.errors.max(), self.target.floor)
        hopeless, tried = 1e6 * (magnitude(self.values) + prize), set()
        for flatness in _FLATNESS:
            groups = self._plateaus(flatness) if flatness else None
            if (count := None if groups is None else groups.max()) in tried:
                continue
            tried.add(count)
            if groups is None:
                yield from self._rise(policy, hopeless)
            else:
                yield from self._merged(groups, policy, np.inf if flatness > 1 else hopeless)

    def floor(self, policy: Array, *, plain_only: bool = False) -> Array:
        """How far below the values `policy` may be worth."""
        choices, below = self.choices, np.full(self.choices.n, np.inf)
        pairs = Graph(choices).pairs_of(policy)
        one = choices.only(pairs)
        one = replace(one, rewards=frozen(-one.rewards))
        mirror = Enclosure(one, self.errors[pairs], -self.values, self.target)
        only = np.where(policy >= 0, one.first[:-1].astype(np.int32), -1)
        if choices.discount == 1 and (Graph(one).can_end(one.offered) != one.live).any():
            return below
        wanted = self.target.wanted(self.values)
        proofs = mirror.ceilings(only, plain_first=True)
        for rise, _ in mirror._rise(only, np.inf, as_stored=True) if plain_only else proofs:
            below = np.minimum(below, rise)
            if (below <= wanted).all():
                break
        return below

    def _rise(
        self, policy: Array, most: Array | float, *, as_stored: bool = False
    ) -> Iterator[Ceiling]:
        """Find x by policy iteration, or give up once it exceeds `most`.

        With `as_stored`, the proof also holds if probabilities are not read as summing to 1.
        """
        choices, owners = self.choices, self.choices.owners
        stored = choices.row_error if as_stored else 0.0
        gains, errors = advantages(choices, choices.rewards, self.values)
        errors += self.errors + stored * np.abs(self.values)[owners]
        least = self.target.least_gain(choices)
        spare, x, stalls = np.full(choices.n, least), None, 0  # Room for the rounding of x itself.
        for _ in range(_MOST_ROUNDS):
            try:
                x = value_of(choices, gains + 2 * errors + spare[owners], policy, least / 8, x)
            except ConvergenceError:
                return
            if (x > most).any():
                return
            rise, doubt = advantages(choices, gains + errors, x)
            excess = np.where(choices.offered, rise + doubt + stored * np.abs(x)[owners], -np.inf)
            if excess.max() <= 0:
                yield np.maximum(x, 0.0), policy
                return
            noise = 4 * (unit(choices) * np.abs(x) + taken(doubt, policy))
            better = excess + 0.75 * (errors + spare[owners]) > (noise / 2)[owners]
            improved = choices.best(np.where(better, rise + errors, -np.inf), policy)
            stalls = stalls + 1 if np.array_equal(improved, policy) else 0
            if stalls > _MOST_STALLS:
                return
            policy, spare = improved, np.maximum(spare, noise * 4 ** max(stalls - 1, 0))

    def _plateaus(self, flatness: float) -> Array | None:
        """Groups of states that free steps join at about one value; None if there are none."""
        from scipy.sparse.csgraph import connected_components

        choices, values, n = self.choices, self.values, self.choices.n
        width = flatness * (np.abs(values) + 1e3 * self.target.floor)
        free = (choices.rewards <= 0) & (choices.rewards >= -width[choices.owners])
        steps = choices.matrix[free][:, :n].tocoo()
        tails, heads = choices.owners[free][steps.row], steps.col
        flat = (np.abs(values[tails] - values[heads]) <= width[tails]) & (tails != heads)
        if not flat.any():
            return None
        links = sp.csr_array((flat[flat], (tails[flat], heads[flat])), shape=(n, n))
        return connected_components(links, directed=False)[1]

    def _merged(self, groups: Array, policy: Array, most: float) -> Iterator[Ceiling]:
        choices, graph = self.choices, Graph(self.choices)
        free = choices.offered & (choices.rewards <= 0)
        quotient = Quotient(graph, groups, graph.inside(free, groups), choices.rewards)
        # Merging may close free cycles, and these must be merged too.
        after = Graph(quotient.choices)
        if (cycles := after.end_components(quotient.choices.rewards == 0)).any():
            groups = after.components(cycles)[quotient.leader]
            quotient = Quotient(graph, groups, graph.inside(free, groups), choices.rewards)
        merged, leader, origins = quotient.choices, quotient.leader, quotient.origins
        level = np.full(choices.n, -np.inf)
        np.maximum.at(level, leader, self.values)
        values = np.where(merged.live, level, 0.0)
        scores = np.where(graph.pairs_of(policy)[origins], merged.action_values(values), -np.inf)
        first = made_proper(merged, merged.best(scores))
        smaller = Enclosure(merged, self.errors[origins], values, self.target)
        for rise, best in smaller._rise(first, most):
            walk = quotient.walked(origins[best[best >= 0]])
            rise = (values[leader] - self.values + rise[leader]) * (1 + 4 * UNIT_ROUNDOFF)
            yield rise, np.where(walk >= 0, walk, policy)
