"""The state that the methods share, and the test of whether it is good enough."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.kernels import lean_kernel, signed, unsigned
from mdp._utils.progress import Progress
from mdp.linalg.bellman import Rows, expected_value
from planners.exact.sparse_model import OUTSIDE, SparseModel, among
from planners.exact.target import ErrorTarget

_WORK_A_BACKUP = 20_000  # What Python adds.


class Search:
    """The latest Bellman backup, its greedy policy, and what they prove.

    If a backup Tv changes every value by between `least` and `greatest`, then the optimum and the
    greedy policy's value both lie between Tv + least * h and Tv + greatest * h, where h is
    discount / (1 - discount) (MacQueen's bounds). The end counts as a state that does not change.

    Attributes:
        backup: Tv, with the extra 0 for the end. Methods may overwrite it to prepare the next v.
        spread: Half the width of the range of changes, or their greatest size if 0 lies in it.
        enough: The spread at which the search is over.
        lazy: Whether backups skip the pairs that cannot win.
        attained: Whether some policy earns about `backup`, so that it is no overestimate.
        work: All that the methods have done, counted in outcomes read.
        switched: How many states changed their pair in the last backup.
    """

    def __init__(
        self, sparse: SparseModel, target: ErrorTarget, ends: bool, progress: Progress
    ) -> None:
        self.sparse, self.ends = sparse, ends
        self._target, self._progress = target, progress
        self.policy = np.full(sparse.n_states, -1, np.int32)
        self.backup, self._values = np.zeros(sparse.n_states + 1), np.zeros(sparse.n_states + 1)
        # Skipping a pair pays only if reading it costs more than keeping its ceiling.
        self.lazy = sparse.successors.size >= 4 * sparse.rewards.size
        self._ceilings = np.full(sparse.rewards.size if self.lazy else 0, np.inf)
        self._rise = self.rounding = 0.0
        self.iterations, self.work, self.attained = 0, 0.0, False
        self._back_up(discount=0.0, tie=0.0)  # From v = 0, only the rewards need be read.

    @property
    def done(self) -> bool:
        """Whether the target is met, or nothing but rounding is left."""
        return self.spread <= self.enough

    def improve(
        self, *, attained: bool = False, follow: Callable[[Array, Array], object] | None = None
    ) -> None:
        """Back up the values now in `backup`, and make the policy greedy for them.

        `follow(values, out)` is a faster way to the backup under the present policy.
        """
        self.attained = attained
        tie = 0.0
        if attained and self.sparse.discount == 1:
            # A switch on noise could pick a tied action that barely makes progress.
            tie = self.sparse.rounding_error(max(self.backup.max(), -self.backup.min()))
        if self.lazy:
            growth = np.subtract(self.backup, self._values, out=self._values)
            most = growth.max() if self.ends else growth[:-1].max()
            slack = self.rounding + self.sparse.rounding_error(abs(most))
            self._rise += (
                self.sparse.discount * most + 2 * slack + 8 * UNIT_ROUNDOFF * abs(self._rise)
            )
        self._values, self.backup = self.backup, self._values
        if follow:
            follow(self._values, self.backup)
        self._back_up(self.sparse.discount, tie, followed=follow is not None)

    def enough_among(self, size: float) -> float:
        """The spread at which the search is over, if no value is larger than `size`."""
        sparse = self.sparse
        rounding = sparse.rounding_error(size)
        room = self._target.tolerance / sparse.horizon - rounding
        # With no room left, aim at rounding: once for the arithmetic, and once for ties.
        return room / max(sparse.discount, UNIT_ROUNDOFF) if room > 0 else 2 * rounding

    def centred(self) -> tuple[Array, Array]:
        """The v of the last backup and its residual Tv - v, without the drift common to all."""
        values, residual = self._values[:-1], self.backup[:-1] - self._values[:-1]
        if not self._shift:
            return values, residual
        level = self._shift / self.sparse.discount
        return values + level, residual - level * (1 - self.sparse.discount)

    def part(self, sparse: SparseModel, ends: bool) -> "Search":
        """A search of some of the states, which goes far enough for this one."""
        return Search(sparse, ErrorTarget(self._target.tolerance / 2), ends, self._progress)

    @contextmanager
    def renumbered(self, order: Array) -> Iterator[None]:
        """Work for a while on a copy, in which state i is what was `order[i]`."""
        sparse, places = self.sparse, np.full(order.size + 1, OUTSIDE, np.uint32)
        self._move_to(among(sparse, order, self.backup, places)[0], order)
        try:
            yield
        finally:
            places[order] = np.arange(order.size)
            self._move_to(sparse, places[:-1])

    def settle(self) -> None:
        """End the search: rounding keeps it from doing better."""
        self.enough = self.spread

    def values(self) -> Array:
        """The best estimate of the optimum, which `bound` is for."""
        return np.where(self.policy >= 0, self.backup[:-1] + self._shift, 0.0)

    def _move_to(self, sparse: SparseModel, order: Array) -> None:
        policy, shift = self.policy[order], sparse.first[:-1] - self.sparse.first[order]
        self.sparse, self.policy = sparse, np.where(policy < 0, policy, policy + shift.view("i4"))
        for values in self.backup, self._values:
            values[:-1] = values[order]
        self._ceilings.fill(np.inf)

    def _back_up(self, discount: float, tie: float, *, followed: bool = False) -> None:
        sparse = self.sparse
        state = (sparse.rows, discount, self._values, self.backup, self.policy, tie)
        if self.lazy:
            parts = sparse.sweep(_improve_lazily, *state, followed, self._ceilings, self._rise)
        else:
            parts = sparse.sweep(_improve, *state)
        least, greatest, lowest, highest, switched, read = zip(*parts, strict=True)
        share = sum(read) / max(1, sparse.rewards.size) if discount else 0.0
        self.work += sparse.shared_work(share) + sparse.rewards.size + _WORK_A_BACKUP
        self.switched = sum(switched)
        self._judge(min(least), max(greatest) + tie, min(lowest), max(highest))
        self.iterations += 1
        self._progress.update(note=f"error at most {self.bound:.1e}")

    def _judge(self, least: float, greatest: float, lowest: float, highest: float) -> None:
        sparse = self.sparse
        discount, horizon = sparse.discount, sparse.horizon
        if self.ends or least <= 0 <= greatest or horizon == np.inf:
            # No shift: values that are already exact, such as a goal's, stay so.
            self.spread, self._shift = max(greatest, -least), 0.0
        else:
            self.spread = (greatest - least) / 2
            self._shift = (greatest + least) / 2 * discount / (1 - discount)
        size = max(highest, -lowest) + max(greatest, -least) + 2 * abs(self._shift)
        self.rounding = sparse.rounding_error(size)
        if not self.rounding < np.inf:
            self._target.check(np.inf)
        error = discount * self.spread + self.rounding
        self.bound = error * horizon if error else 0.0
        self.enough = self.enough_among(size)


Improvement = tuple[float, float, float, float, int, int]
"""The least and greatest change and new value; the states that switched; the pairs read."""


@lean_kernel
def _improve(
    rows: Rows,
    discount: float,
    values: Array,
    backup: Array,
    policy: Array,
    tie: float,
    begin: int,
    end: int,
) -> Improvement:
    """One Bellman backup that also makes `policy` greedy, changing only for more than `tie`.

    It is for short rows. With few instructions and no branch on a value, many reads overlap.
    """
    first, indptr, successors, probabilities, rewards, _ = rows
    least, greatest, lowest, highest, switched, read = np.inf, -np.inf, np.inf, -np.inf, 0, 0
    for state in range(unsigned(begin), unsigned(end)):
        current = chosen = signed(policy[state])
        pair, stop, kept, best = unsigned(first[state]), first[state + 1], -np.inf, -np.inf
        while pair < stop:
            k, high, ahead = unsigned(indptr[pair]), indptr[pair + unsigned(1)], 0.0
            q, read = rewards[pair] if k < high else -np.inf, read + (k < high)
            while k < high and discount > 0.0:
                ahead, k = ahead + probabilities[k] * values[successors[k]], k + unsigned(1)
            q += discount * ahead
            kept = q if signed(pair) == current else kept
            chosen += (q > best) * (signed(pair) - chosen)
            best, pair = q if q > best else best, pair + unsigned(1)
        if not best > kept + tie:
            best, chosen = kept if current >= 0 else 0.0, current
        policy[state], backup[state] = chosen, best
        switched += chosen != current
        least, greatest = min(least, best - values[state]), max(greatest, best - values[state])
        lowest, highest = min(lowest, best), max(highest, best)
    return least, greatest, lowest, highest, switched, read


@lean_kernel
def _improve_lazily(
    rows: Rows,
    discount: float,
    values: Array,
    backup: Array,
    policy: Array,
    tie: float,
    followed: bool,
    ceilings: Array,
    rise: float,
    begin: int,
    end: int,
) -> Improvement:
    """The same for long rows, skipping unread each pair that cannot win.

    No pair's Q value exceeds its ceiling plus `rise`. If `followed`, `backup` already holds the
    policy's own Q values.
    """
    first, indptr, rewards = rows[0], rows[1], rows[4]
    least, greatest, lowest, highest, switched, read = np.inf, -np.inf, np.inf, -np.inf, 0, 0
    for state in range(unsigned(begin), unsigned(end)):
        current = chosen = policy[state]
        best, bar = 0.0, -np.inf
        if current >= 0:
            pair, best = unsigned(current), backup[state]
            if not followed:
                low, high = indptr[pair], indptr[pair + 1]
                best = rewards[pair] + discount * expected_value(rows, low, high, values)
            bar, ceilings[pair], read = best + tie, best - rise, read + 1
        for pair in range(first[state], first[state + 1]):
            low, high = indptr[pair], indptr[pair + 1]
            if pair == current or low == high or ceilings[pair] + rise <= bar:
                continue
            q, read = rewards[pair], read + 1
            if discount > 0.0:
                q += discount * expected_value(rows, low, high, values)
            ceilings[pair] = q - rise
            if q > bar:
                best, bar, chosen = q, q, np.int32(pair)
        policy[state], backup[state] = chosen, best
        switched += chosen != current
        least, greatest = min(least, best - values[state]), max(greatest, best - values[state])
        lowest, highest = min(lowest, best), max(highest, best)
    return least, greatest, lowest, highest, switched, read
