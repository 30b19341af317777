"""Proofs of how far values v are from the optimal values v*, and from a policy's values.

Both rest on the monotonicity of the Bellman operator T (Puterman, 1994, theorem 6.2.2):

    if T u <= u, then v* <= u;        if T_pi l >= l, then l <= v_pi <= v*.

At discount 1 this holds for a stochastic shortest-path problem, in which a policy that never
terminates has an infinite loss (Bertsekas and Tsitsiklis, 1991). `UniformCertificate` finds u and l
from the largest Bellman residual, for the cost of a few sweeps. `PerStateCertificate` solves an
auxiliary MDP for them, which costs more but bounds each state at its own scale.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.kernels import tiered_kernel, unsigned
from mdp.errors import ConvergenceError
from mdp.linalg.bellman import Rows, expected_value
from mdp.linalg.iterative import IterativeSolver
from planners.exact.graphs import QuotientModel, TransitionGraph, make_proper, strong_components
from planners.exact.greedy import advantages, greedy_pairs
from planners.exact.sparse_model import SparseModel, at_policy, max_abs, policy_values
from planners.exact.target import TIGHT, ErrorTarget

# Sweeps spent on a guess at the number of steps, and on a large model that has no guess.
_MAX_SWEEPS, _SWEEPS_FROM_ZERO = 12, 2
# The first guess at that bound allows this many free steps for each costly one, or has this factor
# of slack if no step is free.
_FREE_STEPS, _STEP_SLACK = 32, 1.25
_NARROW_MARGIN = 8  # As a multiple of the error that adds up along the greedy policy's episodes.
_FREE_MARGINS = 8  # A step is free if it costs less than this many margins.
# Models up to this size can afford refinement merely to resolve ties.
_SMALL_OUTCOMES, _SMALL_STATES = 50_000, 5_000

# Policy iteration on the auxiliary MDP gives up after this many iterations, or after this many in
# which it keeps the policy and only enlarges the slack.
_MAX_ITERATIONS, _MAX_STALLS = 100, 3
# Below this horizon, the errors in the stored rows' sums stay small when they are added up.
_MAX_STORED_HORIZON = 1e11
# The relative differences of value within a plateau, in the order in which they are tried.
_PLATEAU_RTOLS = (1e-10, 0.0, 1e-12, 1e-8, 1e-6, 1e-4, np.inf)
_MAX_BOUND_RATIO = 1e6  # A bound this many times the largest value or reward is abandoned.

UpperBound = tuple[Array, Array]
"""For each state, a bound on v* - v; and the optimal policy of the auxiliary MDP."""


class _NearGreedy(NamedTuple):
    """The pairs whose Q value is within the margin of their state's value, or above it.

    Attributes:
        near: Whether each pair is one of them.
        free: Whether it is one of them and costs almost nothing.
        max_advantage: The largest Q(s, a) - v(s), or 0.
        max_costly_reward: The largest reward among those that are not free.
        max_reward: The largest reward among them all.
    """

    near: Array
    free: Array
    max_advantage: float
    max_costly_reward: float
    max_reward: float


class UniformCertificate:
    """One error bound for all states, from the Bellman residual of `values`.

    Let e bound Q(s, a) - v(s) for every pair and v(s) - Q(s, pi(s)) for every state, rounding error
    included. Let w >= 0 satisfy w >= 1 + discount * P w, so that it bounds the expected discounted
    number of steps. Then u = v + e w and l = v - e w satisfy the inequalities above, and

        |v* - v| <= e max(w),        |v_pi - v| <= e max(w).

    Below discount 1, w = 1 / (1 - discount) gives the classical residual bound (Williams and Baird,
    1993). At or near discount 1 a smaller w is sought. It need only hold for the near-greedy pairs:
    any other has Q < v - margin, and so satisfies T u <= u if e max(w) <= margin / 2.
    """

    def __init__(self, sparse: SparseModel, values: Array, tolerance: float) -> None:
        self._sparse, self._values, self._tolerance = sparse, values, tolerance

    def bound(self, policy: Array) -> float:
        """The bound e max(w) on both |v* - v| and |v_pi - v|; inf if none is found."""
        sparse, values = self._sparse, self._values
        if not np.isfinite(values).all():
            return math.inf
        policy_residual = (values - at_policy(self._q, policy)).max()
        residual = max(self._near_greedy.max_advantage, policy_residual, 0.0)
        error = residual + sparse.rounding_error(self._size + residual)
        bound = sparse.residual_bound(residual, self._size)
        if bound > self._tolerance and error < self._margin:
            steps, margin = self._max_steps
            if error * max(steps, 1) <= margin / 2:  # Then pi's pairs are near-greedy too.
                return float(min(bound, error * steps))
        return float(bound)

    @cached_property
    def greedy_policy(self) -> Array:
        """The greedy policy that takes the first of the pairs that tie to within rounding error."""
        return greedy_pairs(self._sparse, self._values, q=self._q)

    def may_hide_ties(self, bound: float) -> bool:
        """Whether an error of `bound` could hide a tie, in a model small enough to refine."""
        sparse = self._sparse
        small_undiscounted = sparse.discount == 1 and sparse.n_states <= _SMALL_STATES
        if sparse.successors.size > _SMALL_OUTCOMES and not small_undiscounted:
            return False
        return not np.array_equal(sparse.argmax(self._q, tie=2 * bound), self.greedy_policy)

    @cached_property
    def _q(self) -> Array:
        return self._sparse.q_values(self._values)

    @cached_property
    def _near_greedy(self) -> _NearGreedy:
        return self._within(self._margin)

    def _within(self, margin: float) -> _NearGreedy:
        near, free = np.zeros((2, self._q.size), bool)
        arguments = (self._q, frozen(self._values), margin, near, free)
        extremes = np.max(
            self._sparse.sweep(_find_near_greedy, self._sparse.rows, *arguments), axis=0
        )
        return _NearGreedy(near, free, *extremes)

    @cached_property
    def _size(self) -> float:
        return max_abs(self._values)

    @property
    def _margin(self) -> float:
        """Twice the largest bound of interest. Pairs this far below v are not near-greedy."""
        return 2 * max(self._tolerance, TIGHT * self._size)

    @cached_property
    def _max_steps(self) -> tuple[float, float]:
        """max(w), or inf if a few sweeps do not find a w; and the margin within which it holds.

        From a guess, it makes Gauss-Seidel sweeps of w <- max(w, 1 + discount * P w). After a sweep
        that raises no entry by more than d < 1, w - discount * P w >= 1 - d, so w / (1 - d)
        satisfies the inequality. This is accepted once d <= 0.5.
        """
        sparse = self._sparse
        # If no outcome terminates, no w is smaller than the horizon. Stages allow no such sweeps.
        if sparse.successors.max(initial=0) < sparse.n_states or sparse.stages is not None:
            return math.inf, 0.0
        _, free, _, max_costly_reward, max_reward = self._near_greedy
        order = np.arange(sparse.n_states, dtype=np.uint32)
        if max_reward > max_costly_reward:
            order = strong_components(sparse, free)[1]
        for steps, margin, sweeps in self._guessed_steps():
            near = (self._near_greedy if margin == self._margin else self._within(margin)).near
            for _ in range(sweeps):
                increase = _count_steps(sparse.rows, sparse.discount, near, order, steps)
                if increase <= 0.5:
                    decrease = 1 - increase - sparse.rounding_error(max_abs(steps))
                    return max_abs(steps) / decrease if decrease > 0 else math.inf, margin
        return math.inf, 0.0

    def _guessed_steps(self) -> Iterator[tuple[Array, float, int]]:
        """Yield finite, nonnegative guesses at w, each with a margin and a number of sweeps.

        If every step costs at least c, then -v / c falls by about 1 per step. If a few steps cost
        so little that this is too large for the tolerance, the largest multiple of -v that would
        meet it comes first. The last resort is the greedy policy's expected number of steps, with
        a margin so narrow that few other policies are within it.
        """
        sparse, values = self._sparse, self._values
        _, _, max_advantage, max_costly_reward, max_reward = self._near_greedy
        error = 4 * float(max_advantage + sparse.rounding_error(self._size))
        is_small = sparse.successors.size <= _SMALL_OUTCOMES
        # The constant offset keeps a guess nonnegative, and makes it fall on termination too.
        heights = np.append(2 * max(values.max(), 0) - values, 0.0)
        weight = _FREE_STEPS if max_reward > max_costly_reward else _STEP_SLACK
        slope = weight / -float(max_costly_reward) if max_reward <= 0 else 0.0
        if 0 < self._tolerance < error * max_abs(heights) * slope:
            yield (
                heights * (self._tolerance / (error * max_abs(heights))),
                self._margin,
                _MAX_SWEEPS,
            )
        yield heights * slope, self._margin, _MAX_SWEEPS if slope or is_small else _SWEEPS_FROM_ZERO
        if is_small or not 0 < error < self._margin:
            return
        # Any more steps would be of no use, and this horizon keeps the equations nonsingular.
        horizon = min(4 * self._margin / error, _MAX_STORED_HORIZON)
        chain = sparse.chain_view(self.greedy_policy)
        solver = IterativeSolver()
        solver.set_chain(chain, min(sparse.discount, 1 - 1 / horizon))
        steps = solver.rough_steps()
        if steps.max() < horizon / 4:
            margin = min(self._margin, _NARROW_MARGIN * error * steps.max())
            yield np.append(2 * steps, 0.0), margin, _MAX_SWEEPS


@tiered_kernel
def _find_near_greedy(
    rows: Rows,
    q: Array,
    values: Array,
    margin: float,
    near: Array,
    free: Array,
    begin: int,
    end: int,
) -> tuple[float, float, float]:
    """Fill `near` and `free` for the states `begin:end`, and return the three maxima."""
    first, rewards = rows[0], rows[4]
    max_advantage, max_costly_reward, max_reward = 0.0, -np.inf, -np.inf
    for state in range(unsigned(begin), unsigned(end)):
        for pair in range(first[state], first[state + 1]):
            if q[pair] >= values[state] - margin and q[pair] > -np.inf:
                near[pair], free[pair] = True, rewards[pair] >= -_FREE_MARGINS * margin
                max_advantage = max(max_advantage, q[pair] - values[state])
                max_reward = max(max_reward, rewards[pair])
                if not free[pair]:
                    max_costly_reward = max(max_costly_reward, rewards[pair])
    return max_advantage, max_costly_reward, max_reward


@tiered_kernel
def _count_steps(rows: Rows, discount: float, pairs: Array, order: Array, steps: Array) -> float:
    """One sweep of w <- max(w, 1 + discount * P w) over `pairs`. Returns the largest increase."""
    first, indptr, increase = rows[0], rows[1], 0.0
    for state in order:
        count = steps[state]
        for pair in range(first[state], first[state + 1]):
            if pairs[pair]:
                next_count = expected_value(rows, indptr[pair], indptr[pair + 1], steps)
                count = max(count, 1 + discount * next_count)
        increase, steps[state] = max(increase, count - steps[state]), count
    return increase


@dataclass(frozen=True)
class PerStateCertificate:
    """An error bound for each state, for models on which one uniform bound is too loose.

    Write u = v + x, and let A(s, a) = Q(s, a) - v(s) be the advantage. Then T u <= u exactly when

        x(s) >= A(s, a) + discount * E[x(s')]        for every pair,

    so x is the optimal value function of an auxiliary MDP whose rewards are the advantages plus
    their rounding errors. A huge value then loosens the bounds only of states that can reach it.
    The same proof, for one policy with its rewards negated, bounds v - v_pi.

    At discount 1 a policy may take 1e50 steps among states of equal value, a plateau, and then any
    rounding error sums to a useless x. So each plateau is merged into one state. That makes moving
    within it free, which can only raise the optimum, and leaves short episodes.

    Attributes:
        errors: A bound on the rounding error of each pair's reward.
    """

    sparse: SparseModel
    errors: Array
    values: Array
    target: ErrorTarget

    def upper_bounds(self, policy: Array, *, unmerged_first: bool = False) -> Iterator[UpperBound]:
        """Yield bounds on v* - v, from the likeliest to be tight to the likeliest to be found."""
        sparse, sufficient = self.sparse, self.target.sufficient_for(self.values)
        if sparse.discount < 1:
            # First prove the bound for the probabilities as stored. If their row errors can add up
            # to more than is sufficient, prove it for rows that sum to exactly 1.
            never_terminates = (
                sparse.successors.max() < sparse.n_states
                if sparse.stages is None
                else not sparse.stages.terminates
            )
            if sparse.horizon < _MAX_STORED_HORIZON and never_terminates:
                yield from self._supersolution(policy, np.inf, as_stored=True)
            else:
                yield from self._supersolution(policy, sufficient, as_stored=True)
                yield from self._supersolution(policy, np.inf)
            return
        if unmerged_first or self._plateaus(_PLATEAU_RTOLS[0]) is None:
            yield from self._supersolution(policy, sufficient, as_stored=True)
        reward_scale = max(sparse.rewards.max(), self.errors.max(), self.target.sufficient)
        give_up_at, tried = _MAX_BOUND_RATIO * (max_abs(self.values) + reward_scale), set()
        for rtol in _PLATEAU_RTOLS:
            groups = self._plateaus(rtol) if rtol else None
            if (count := None if groups is None else groups.max()) in tried:
                continue
            tried.add(count)
            if groups is None:
                yield from self._supersolution(policy, give_up_at)
            else:
                yield from self._bounds_on_quotient(
                    groups, policy, np.inf if rtol > 1 else give_up_at
                )

    def policy_gap(self, policy: Array, *, unmerged_only: bool = False) -> Array:
        """For each state, a bound on v - v_pi; inf if none is found."""
        sparse, gap = self.sparse, np.full(self.sparse.n_states, np.inf)
        pairs = TransitionGraph(sparse).pairs_of(policy)
        chain = sparse.restricted_to(pairs)
        chain = replace(chain, rewards=frozen(-chain.rewards))
        negated = PerStateCertificate(chain, self.errors[pairs], -self.values, self.target)
        single_pairs = np.where(policy >= 0, chain.first[:-1].astype(np.int32), -1)
        if sparse.discount == 1:
            can_terminate = TransitionGraph(chain).can_terminate(chain.available)
            if (can_terminate != chain.nonterminal).any():
                return gap
        sufficient = self.target.sufficient_for(self.values)
        if unmerged_only:
            proofs = negated._supersolution(single_pairs, np.inf, as_stored=True)
        else:
            proofs = negated.upper_bounds(single_pairs, unmerged_first=True)
        for bound, _ in proofs:
            gap = np.minimum(gap, bound)
            if (gap <= sufficient).all():
                break
        return gap

    def _supersolution(
        self, policy: Array, limit: Array | float, *, as_stored: bool = False
    ) -> Iterator[UpperBound]:
        """Yield an x with T(v + x) <= v + x, found by policy iteration, or nothing on failure.

        It gives up once x exceeds `limit`. With `as_stored`, the proof also holds for the
        probabilities as stored, whose sums may differ from 1 by `row_error`.
        """
        sparse, pair_states = self.sparse, self.sparse.pair_states
        row_error = sparse.row_error if as_stored else 0.0
        advantage, errors = advantages(sparse, sparse.rewards, self.values)
        errors += self.errors + row_error * np.abs(self.values)[pair_states]
        negligible = self.target.negligible_gain(sparse)
        # x is solved for with twice the errors plus this slack, and verified with the errors once.
        # The difference absorbs the rounding error of x itself.
        slack = np.full(sparse.n_states, negligible)
        x = None
        stalls = 0
        for _ in range(_MAX_ITERATIONS):
            try:
                x = policy_values(
                    sparse, advantage + 2 * errors + slack[pair_states], policy, negligible / 8, x
                )
            except ConvergenceError:
                return
            if (x > limit).any():
                return
            residual, residual_error = advantages(sparse, advantage + errors, x)
            excess = np.where(
                sparse.available,
                residual + residual_error + row_error * np.abs(x)[pair_states],
                -np.inf,
            )
            if excess.max() <= 0:
                yield np.maximum(x, 0.0), policy
                return
            # Switch only to pairs that beat the current one by more than the noise in x. A pair
            # that ties has an excess of about -(errors + slack). If none does, enlarge the slack.
            # The factors here only steer the iteration: the proof is the test above.
            noise = 4 * (sparse.relative_error * np.abs(x) + at_policy(residual_error, policy))
            better = excess + 0.75 * (errors + slack[pair_states]) > (noise / 2)[pair_states]
            improved = sparse.argmax(np.where(better, residual + errors, -np.inf), policy)
            stalls = stalls + 1 if np.array_equal(improved, policy) else 0
            if stalls > _MAX_STALLS:
                return
            policy, slack = improved, np.maximum(slack, noise * 4 ** max(stalls - 1, 0))

    def _plateaus(self, rtol: float) -> Array | None:
        """Label the groups of states of nearly equal value that are linked by nearly free steps.

        Returns None if every group is a single state.
        """
        from scipy.sparse.csgraph import connected_components

        sparse, values, n = self.sparse, self.values, self.sparse.n_states
        # The second term lets states whose values are about 0 form a plateau too.
        width = rtol * (np.abs(values) + 1e3 * self.target.sufficient)
        free = (sparse.rewards <= 0) & (sparse.rewards >= -width[sparse.pair_states])
        steps = sparse.matrix[free][:, :n].tocoo()
        tails, heads = sparse.pair_states[free][steps.row], steps.col
        flat = (np.abs(values[tails] - values[heads]) <= width[tails]) & (tails != heads)
        if not flat.any():
            return None
        links = sp.csr_array((flat[flat], (tails[flat], heads[flat])), shape=(n, n))
        return connected_components(links, directed=False)[1]

    def _bounds_on_quotient(
        self, groups: Array, policy: Array, limit: float
    ) -> Iterator[UpperBound]:
        """Merge each group into one state at its largest value, and bound the merged model."""
        sparse, graph = self.sparse, TransitionGraph(self.sparse)
        free = sparse.available & (sparse.rewards <= 0)
        quotient = QuotientModel(graph, groups, graph.inside(free, groups), sparse.rewards)
        # Merging can create zero-reward cycles, which must be merged too.
        after = TransitionGraph(quotient.sparse)
        if (cycles := after.end_components(quotient.sparse.rewards == 0)).any():
            groups = after.components(cycles)[quotient.representative]
            quotient = QuotientModel(graph, groups, graph.inside(free, groups), sparse.rewards)
        merged, representative, origins = quotient.sparse, quotient.representative, quotient.origins
        level = np.full(sparse.n_states, -np.inf)
        np.maximum.at(level, representative, self.values)
        values = np.where(merged.nonterminal, level, 0.0)
        scores = np.where(graph.pairs_of(policy)[origins], merged.q_values(values), -np.inf)
        initial = make_proper(merged, merged.argmax(scores))
        smaller = PerStateCertificate(merged, self.errors[origins], values, self.target)
        for gap, best in smaller._supersolution(initial, limit):
            lifted = quotient.lift_policy(origins[best[best >= 0]])
            gap = values[representative] - self.values + gap[representative]
            gap *= 1 + 4 * UNIT_ROUNDOFF  # Covers the rounding error of the line above.
            yield gap, np.where(lifted >= 0, lifted, policy)
