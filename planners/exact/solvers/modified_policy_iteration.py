"""Modified policy iteration, for models that mix fast.

Sweeps under a fixed policy read one pair a state, not all of them. They need only flatten the
changes, not bring them to 0, since `Search` extrapolates what is common to every state.
"""

import math

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import in_threads, kernel, lean_kernel, signed, unsigned
from mdp.linalg.bellman import Rows, expected_value
from mdp.linalg.portfolio import Forecasts, Pace
from planners.exact.solvers.gauss_seidel import gauss_seidel_sweep
from planners.exact.solvers.state import Search
from planners.exact.sparse_model import at_policy, max_abs

_SHARE = 0.03  # Evaluate until the spread is this share of the last improvement's.
_LONG_ROW = 64
_SMALL, _FIRST_SWEEPS = 20_000, 30
_OUTCOMES_A_CALL, _WORK_A_CALL = 20_000, 5_000


def modified_policy_iteration(search: Search) -> Forecasts:
    """Alternate a few sweeps under the greedy policy with a greedy improvement."""
    sparse = search.sparse
    if sparse.successors.size < _SMALL and search.iterations == 1:
        # A few sweeps settle many small models, for less than Python takes to plan more.
        order = np.arange(sparse.n_states, dtype=np.uint32)
        for _ in range(_FIRST_SWEEPS):
            search.work += sparse.work
            change, _ = gauss_seidel_sweep(sparse.rows, sparse.discount, search.backup, order)
            if change <= search.enough:
                break
        search.improve()
        yield 0.0
    follower, pace = _Follower(search), Pace(search)
    n_pairs = sparse.rewards.size
    outcomes = sparse.successors.size * sparse.n_states // n_pairs
    batch = 2 * min(48, 1 + _OUTCOMES_A_CALL // (outcomes + sparse.n_states))
    while True:
        follower.adopt(search.policy)
        spread = search.spread
        goal = max(search.enough / 2, _SHARE * spread if search.switched else 0.0)
        # About as much work as the improvement, and more once the policy stands still.
        most = max(2 * n_pairs // sparse.n_states, batch) * (1 if search.switched else 4)
        count = 0
        while count == 0 or (count < most and spread > goal):
            previous, spread = spread, follower.sweep(batch)
            count += batch
            slow = spread > previous * max(0.7**batch, 0.2) and count >= most
            # Beside a sweep of long rows, extrapolating costs next to nothing.
            if spread > goal and (slow or outcomes > _LONG_ROW * sparse.n_states):
                spread = min(spread, follower.extrapolate())
        follower.improve()
        if search.done:
            return
        # Whatever the pace, once the policy stands each sweep shrinks the spread by the discount.
        at_worst = sparse.horizon * math.log(search.spread / max(search.enough, 1e-300))
        yield min(pace.forecast(search.spread, search.enough), 1.5 * follower.work * at_worst)


class _Follower:
    """Sweeps of `search.backup` under one policy."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._sparse = sparse = search.sparse
        self._spare = np.zeros(sparse.n_states + 1)
        share = sparse.n_states / sparse.rewards.size
        self._parts, self.work = sparse.parts_for(share), sparse.shared_work(share)
        # Short rows scattered through a large model are copied side by side, to be read in order.
        size = sparse.successors.size
        self._packed = size > 200_000 and size < 32 * sparse.rewards.size
        if self._packed:
            starts = _slots(sparse.first, sparse.indptr)
            self._arrays: tuple[Array, ...] = (
                starts,
                np.empty(sparse.n_states, np.uint32),
                np.empty(starts[-1], np.uint32),
                np.empty(starts[-1]),
                np.empty(sparse.n_states),
            )
            self._held = np.full(sparse.n_states, -2, np.int32)

    def adopt(self, policy: Array) -> None:
        """Follow `policy` from now on."""
        sparse = self._sparse
        self._search.work += self.work + 4 * _WORK_A_CALL
        if self._packed:
            sparse.sweep(_pack, sparse.rows, policy, self._held, self._arrays)
        else:
            starts, stops = sparse.indptr[policy], sparse.indptr[policy + 1]
            stops[policy < 0] = 0
            rewards = at_policy(sparse.rewards, policy)
            self._arrays = (np.minimum(starts, stops), stops, *sparse.rows[2:4], rewards)
        starts, self._stops, *outcomes = map(frozen, self._arrays)
        self._rows = (sparse.first, starts, *outcomes, sparse.rows[5])

    def sweep(self, count: int) -> float:
        """Sweep an even number of times, and return the spread of the last changes."""
        values = self._search.backup
        if len(self._parts) == 1:
            return self._run(values, self._spare, count)
        for _ in range(count // 2):
            self._run(values, self._spare)
            spread = self._run(self._spare, values)
        return spread

    def improve(self) -> None:
        """Make the policy greedy. The packed rows spare a search for its own among the others."""
        search = self._search
        search.improve(follow=self._run if self._packed and search.lazy else None)

    def extrapolate(self) -> float:
        """Sweep twice, and jump to the limit if two rates of decay explain the last three changes.

        This is reduced rank extrapolation. Two rates cover a slow mode beside an oscillating one.
        """
        values, spare = self._search.backup, self._spare
        self._search.work += 12 * values.size + 10 * _WORK_A_CALL
        changes = np.empty((3, values.size - 1))
        np.subtract(values[:-1], spare[:-1], out=changes[0])
        self._run(values, spare)
        np.subtract(spare[:-1], values[:-1], out=changes[1])
        spread = self._run(spare, values)
        np.subtract(values[:-1], spare[:-1], out=changes[2])
        if not self._search.ends:
            changes -= changes.mean(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            changes[:2] -= changes[2]
            products = np.einsum("ik,jk->ij", changes[:2], changes)
            if not np.isfinite(products).all():
                return spread
            a, b = np.linalg.lstsq(products[:, :2], -products[:, 2], rcond=1e-12)[0]
            left = max_abs(np.einsum("i,ik->k", [a, b, 1.0], changes, out=spare[:-1]))
        if not left < spread / 2:
            return spread
        values[:-1] -= np.einsum("i,ik->k", [a, 2 * a + b], changes[1:], out=spare[:-1])
        return left

    def _run(self, old: Array, new: Array, count: int = 1) -> float:
        self._search.work += count * self.work + _WORK_A_CALL
        state = (self._rows, self._stops, self._sparse.discount, old, new, count)
        parts = in_threads(lambda part: _policy_sweeps(*state, *part), self._parts)
        least, greatest = min(part[0] for part in parts), max(part[1] for part in parts)
        return max(greatest, -least) if self._search.ends else (greatest - least) / 2


@kernel
def _slots(first: Array, indptr: Array) -> Array:
    """Where each state's row starts, with room for the longest that it could choose."""
    starts = np.zeros(first.size, np.uint32)
    for state in range(first.size - 1):
        longest = 0
        for pair in range(first[state], first[state + 1]):
            longest = max(longest, signed(indptr[pair + 1] - indptr[pair]))
        starts[state + 1] = starts[state] + longest
    return starts


@lean_kernel
def _pack(
    rows: Rows, policy: Array, held: Array, packed: tuple[Array, ...], begin: int, end: int
) -> None:
    """Copy the rows of the states whose pair is not the one `held`."""
    _, indptr, successors, probabilities, rewards, _ = rows
    starts, stops, to_successors, to_probabilities, to_rewards = packed
    for state in range(unsigned(begin), unsigned(end)):
        pair = policy[state]
        if pair != held[state]:
            held[state], place = pair, unsigned(starts[state])
            to_rewards[state] = rewards[pair] if pair >= 0 else 0.0
            if pair >= 0:
                for k in range(indptr[pair], indptr[pair + 1]):
                    to_successors[place], to_probabilities[place] = successors[k], probabilities[k]
                    place += unsigned(1)
            stops[state] = place


@lean_kernel
def _policy_sweeps(
    rows: Rows,
    stops: Array,
    discount: float,
    old: Array,
    new: Array,
    count: int,
    begin: int,
    end: int,
) -> tuple[float, float]:
    """Apply a policy's backup `count` times, the two arrays taking turns.

    State s has reward `rows[4][s]` and the outcomes from `rows[1][s]` to `stops[s] - 1`. Returns
    the least and greatest change in the last sweep.
    """
    starts, rewards = rows[1], rows[4]
    least, greatest = np.inf, -np.inf
    for _ in range(count):
        least, greatest = np.inf, -np.inf
        for state in range(unsigned(begin), unsigned(end)):
            value = rewards[state] + discount * expected_value(
                rows, starts[state], stops[state], old
            )
            least, greatest = min(least, value - old[state]), max(greatest, value - old[state])
            new[state] = value
        old, new = new, old
    return least, greatest
