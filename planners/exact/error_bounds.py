"""Proving, for the price of a few sweeps, how far values are from the optimum.

Suppose that no action beats the values v by more than e in one step, and that a policy's actions
fall short by no more than e. Errors of e a step add up over the steps that are left, so the
optimum and the policy's value both lie within e * steps of v. With a discount, 1 / (1 - discount)
steps will do. Otherwise any w with w - P w >= 1, for the actions that matter, counts them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.kernels import lean_kernel, unsigned
from mdp.errors import ConvergenceError
from mdp.linalg.bellman import Rows, expected_value
from planners.exact.graphs import Graph, Quotient, made_proper, strong_components
from planners.exact.greedy import advantages, greedy_pairs, unit
from planners.exact.sparse_model import SparseModel, at_policy, max_abs, value_of
from planners.exact.target import SHARP, ErrorTarget

_FREE_STEPS, _MOST_SWEEPS = 32, 12
_FEW_OUTCOMES, _FEW_STATES = 50_000, 5_000


class _Survey(NamedTuple):
    """The pairs `near` the best, of which the `free` cost about nothing, and their extremes."""

    near: Array
    free: Array
    gain: float  # The most by which one beats its state's value.
    cheapest: float  # The greatest reward among those that are not free.
    richest: float  # The greatest reward of all.


class Certificate:
    """What one backup of `values` proves. At discount 1, never ending must lose for ever."""

    def __init__(self, sparse: SparseModel, values: Array, aim: float) -> None:
        self._sparse, self._values, self._aim = sparse, values, aim

    def bound(self, policy: Array) -> float:
        """A bound on the distance from the values to the optimum, and to the value of `policy`."""
        sparse, values = self._sparse, self._values
        if not np.isfinite(values).all():
            return math.inf
        residual = max(self._survey.gain, (values - at_policy(self._q, policy)).max(), 0.0)
        error = residual + sparse.rounding_error(self._size + residual)
        bound = error * sparse.horizon if error else 0.0
        if bound > self._aim and error < self._margin and error * self._steps <= self._margin / 2:
            return float(min(bound, error * self._steps))
        return float(bound)

    @cached_property
    def lowest(self) -> Array:
        """The greedy policy that takes the first of the pairs that tie to within rounding."""
        return greedy_pairs(self._sparse, self._values, q=self._q)

    def hides_ties(self, bound: float) -> bool:
        """Whether an error of `bound` could hide a tie, in a model small enough to look closer."""
        sparse = self._sparse
        few = sparse.discount == 1 and sparse.n_states <= _FEW_STATES
        if sparse.successors.size > _FEW_OUTCOMES and not few:
            return False
        return not np.array_equal(sparse.argmax(self._q, tie=2 * bound), self.lowest)

    @cached_property
    def _q(self) -> Array:
        return self._sparse.q_values(self._values)

    @cached_property
    def _survey(self) -> _Survey:
        near, free = np.zeros((2, self._q.size), bool)
        state = (self._q, frozen(self._values), self._margin, near, free)
        found = np.max(self._sparse.sweep(_survey, self._sparse.rows, *state), axis=0)
        return _Survey(near, free, *found)

    @cached_property
    def _size(self) -> float:
        return max_abs(self._values)

    @property
    def _margin(self) -> float:
        """A pair that falls short by this much cannot upset a bound of half as much."""
        return 2 * max(self._aim, SHARP * self._size)

    @cached_property
    def _steps(self) -> float:
        """The most steps that the other pairs can take, if that is soon found; or else inf.

        Where steps cost something, the values themselves count those that are left. Sweeps add
        the free steps in between, which is quick if these seldom go round in circles.
        """
        sparse, values = self._sparse, self._values
        if sparse.successors.max(initial=0) < sparse.n_states:
            return math.inf
        near, free, _, cheapest, richest = self._survey
        order, weight = np.arange(sparse.n_states, dtype=np.uint32), 1.25
        if richest > cheapest:
            order, weight = strong_components(sparse, free)[1], _FREE_STEPS
        steps = np.zeros(sparse.n_states + 1)
        if richest <= 0:
            steps[:-1] = (2 * max(values.max(), 0) - values) * (weight / -cheapest)
        for _ in range(_MOST_SWEEPS):
            rise = _count_steps(sparse.rows, sparse.discount, near, order, steps)
            if rise <= 0.5:
                drop = 1 - rise - sparse.rounding_error(max_abs(steps))
                return max_abs(steps) / drop if drop > 0 else math.inf
        return math.inf


@lean_kernel
def _survey(
    rows: Rows,
    q: Array,
    values: Array,
    margin: float,
    near: Array,
    free: Array,
    begin: int,
    end: int,
) -> tuple[float, float, float]:
    first, rewards = rows[0], rows[4]
    gain, cheapest, richest = 0.0, -np.inf, -np.inf
    for state in range(unsigned(begin), unsigned(end)):
        for pair in range(first[state], first[state + 1]):
            if q[pair] >= values[state] - margin and q[pair] > -np.inf:
                near[pair], free[pair] = True, rewards[pair] >= -8 * margin
                gain, richest = max(gain, q[pair] - values[state]), max(richest, rewards[pair])
                if not free[pair]:
                    cheapest = max(cheapest, rewards[pair])
    return gain, cheapest, richest


@lean_kernel
def _count_steps(rows: Rows, discount: float, pairs: Array, order: Array, steps: Array) -> float:
    """Raise each state's count to one more than it expects next, and return the greatest rise."""
    first, indptr, rise = rows[0], rows[1], 0.0
    for state in order:
        count = steps[state]
        for pair in range(first[state], first[state + 1]):
            if pairs[pair]:
                ahead = expected_value(rows, indptr[pair], indptr[pair + 1], steps)
                count = max(count, 1 + discount * ahead)
        rise, steps[state] = max(rise, count - steps[state]), count
    return rise


_MOST_ROUNDS, _MOST_STALLS = 100, 3
_SHORT_HORIZON = 1e11
# How flat a plateau must be, as a share of its value, in the order in which they are tried.
_FLATNESS = (1e-10, 0.0, 1e-12, 1e-8, 1e-6, 1e-4, np.inf)

# How far above the values the optimum may be, and the policy that comes nearest to that.
Ceiling = tuple[Array, Array]


@dataclass(frozen=True)
class Enclosure:
    """Proofs about `values`. `errors` bounds the rounding in each pair's reward."""

    sparse: SparseModel
    errors: Array
    values: Array
    target: ErrorTarget

    def ceilings(self, policy: Array, *, plain_first: bool = False) -> Iterator[Ceiling]:
        """The proofs that succeed, from the likeliest to be tight to the surest to be found."""
        sparse, wanted = self.sparse, self.target.sufficient_for(self.values)
        if sparse.discount < 1:
            final = sparse.horizon < _SHORT_HORIZON and sparse.successors.max() < sparse.n_states
            yield from self._rise(policy, np.inf if final else wanted, as_stored=True)
            yield from () if final else self._rise(policy, np.inf)
            return
        if plain_first or self._plateaus(_FLATNESS[0]) is None:
            yield from self._rise(policy, wanted, as_stored=True)
        prize = max(sparse.rewards.max(), self.errors.max(), self.target.sufficient)
        hopeless, tried = 1e6 * (max_abs(self.values) + prize), set()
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
        sparse, below = self.sparse, np.full(self.sparse.n_states, np.inf)
        pairs = Graph(sparse).pairs_of(policy)
        one = sparse.only(pairs)
        one = replace(one, rewards=frozen(-one.rewards))
        mirror = Enclosure(one, self.errors[pairs], -self.values, self.target)
        only = np.where(policy >= 0, one.first[:-1].astype(np.int32), -1)
        if sparse.discount == 1 and (Graph(one).can_end(one.available) != one.nonterminal).any():
            return below
        wanted = self.target.sufficient_for(self.values)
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
        sparse, owners = self.sparse, self.sparse.pair_states
        stored = sparse.row_error if as_stored else 0.0
        gains, errors = advantages(sparse, sparse.rewards, self.values)
        errors += self.errors + stored * np.abs(self.values)[owners]
        least = self.target.negligible_gain(sparse)
        spare, x, stalls = (
            np.full(sparse.n_states, least),
            None,
            0,
        )  # Room for the rounding of x itself.
        for _ in range(_MOST_ROUNDS):
            try:
                x = value_of(sparse, gains + 2 * errors + spare[owners], policy, least / 8, x)
            except ConvergenceError:
                return
            if (x > most).any():
                return
            rise, doubt = advantages(sparse, gains + errors, x)
            excess = np.where(sparse.available, rise + doubt + stored * np.abs(x)[owners], -np.inf)
            if excess.max() <= 0:
                yield np.maximum(x, 0.0), policy
                return
            noise = 4 * (unit(sparse) * np.abs(x) + at_policy(doubt, policy))
            better = excess + 0.75 * (errors + spare[owners]) > (noise / 2)[owners]
            improved = sparse.argmax(np.where(better, rise + errors, -np.inf), policy)
            stalls = stalls + 1 if np.array_equal(improved, policy) else 0
            if stalls > _MOST_STALLS:
                return
            policy, spare = improved, np.maximum(spare, noise * 4 ** max(stalls - 1, 0))

    def _plateaus(self, flatness: float) -> Array | None:
        """Groups of states that free steps join at about one value; None if there are none."""
        from scipy.sparse.csgraph import connected_components

        sparse, values, n = self.sparse, self.values, self.sparse.n_states
        width = flatness * (np.abs(values) + 1e3 * self.target.sufficient)
        free = (sparse.rewards <= 0) & (sparse.rewards >= -width[sparse.pair_states])
        steps = sparse.matrix[free][:, :n].tocoo()
        tails, heads = sparse.pair_states[free][steps.row], steps.col
        flat = (np.abs(values[tails] - values[heads]) <= width[tails]) & (tails != heads)
        if not flat.any():
            return None
        links = sp.csr_array((flat[flat], (tails[flat], heads[flat])), shape=(n, n))
        return connected_components(links, directed=False)[1]

    def _merged(self, groups: Array, policy: Array, most: float) -> Iterator[Ceiling]:
        sparse, graph = self.sparse, Graph(self.sparse)
        free = sparse.available & (sparse.rewards <= 0)
        quotient = Quotient(graph, groups, graph.inside(free, groups), sparse.rewards)
        # Merging may close free cycles, and these must be merged too.
        after = Graph(quotient.sparse)
        if (cycles := after.end_components(quotient.sparse.rewards == 0)).any():
            groups = after.components(cycles)[quotient.leader]
            quotient = Quotient(graph, groups, graph.inside(free, groups), sparse.rewards)
        merged, leader, origins = quotient.sparse, quotient.leader, quotient.origins
        level = np.full(sparse.n_states, -np.inf)
        np.maximum.at(level, leader, self.values)
        values = np.where(merged.nonterminal, level, 0.0)
        scores = np.where(graph.pairs_of(policy)[origins], merged.q_values(values), -np.inf)
        first = made_proper(merged, merged.argmax(scores))
        smaller = Enclosure(merged, self.errors[origins], values, self.target)
        for rise, best in smaller._rise(first, most):
            walk = quotient.walked(origins[best[best >= 0]])
            rise = (values[leader] - self.values + rise[leader]) * (1 + 4 * UNIT_ROUNDOFF)
            yield rise, np.where(walk >= 0, walk, policy)
