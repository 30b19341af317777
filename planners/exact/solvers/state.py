"""The working state that the solvers share: the latest Bellman backup and its error bound."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.kernels import signed, tiered_kernel, unsigned
from mdp._utils.progress import Progress
from mdp.linalg.bellman import Rows, expected_value
from planners.exact.sparse_model import OUTSIDE, SparseModel, submodel
from planners.exact.target import ErrorTarget

_WORK_PER_BACKUP = 20_000  # Python's overhead on a backup, in outcomes read.
_MIN_LAZY_ROW = 4  # On shorter rows, keeping a bound on a Q value costs more than computing it.

BackupSummary = tuple[float, float, float, float, int, int]
"""The range of the changes, the range of the new values, the states switched, the pairs read."""


class SolverState:
    """The latest Bellman backup T v, its greedy policy, and the error bound that they prove.

    If T v - v lies between a and b in every state, then with h = discount / (1 - discount)

        T v + a h  <=  v_pi  <=  v*  <=  T v + b h

    for the greedy policy pi (MacQueen, 1966; Puterman, 1994, theorem 6.6.3). Termination counts as
    a state whose change is 0. The estimate is the midpoint of these bounds, or T v if they enclose
    it. A method writes its next v to `backup`, by any means, and calls `improve`. So the bound
    never depends on the method's own accuracy. At discount 1 it is inf, and `Certifier` finds one.

    Attributes:
        terminates: Whether any outcome terminates the episode.
        backup: T v, with an extra 0 for termination.
        residual: (b - a) / 2 if the estimate is the midpoint, and otherwise max(|a|, |b|).
        threshold: The residual at which the target is met.
        bound: The error bound of `values()`, rounding error included.
        lazy: Whether backups skip the pairs whose Q value cannot be the largest.
        attained: Whether `backup` is about the value of some policy, and so is no overestimate.
        work: The work of all methods so far, in outcomes read.
        n_switched: The number of states that changed their action in the last backup.
    """

    def __init__(
        self, sparse: SparseModel, target: ErrorTarget, terminates: bool, progress: Progress
    ) -> None:
        self.sparse, self.terminates = sparse, terminates
        self._target, self._progress = target, progress
        self.policy = np.full(sparse.n_states, -1, np.int32)
        self.backup, self._values = np.zeros(sparse.n_states + 1), np.zeros(sparse.n_states + 1)
        self.lazy = sparse.successors.size >= _MIN_LAZY_ROW * sparse.rewards.size
        self._q_bounds = np.full(sparse.rewards.size if self.lazy else 0, np.inf)
        self._drift = self.rounding = 0.0
        self.iterations, self.work, self.attained = 0, 0.0, False
        self._back_up(discount=0.0, tie=0.0)  # From v = 0, only the rewards need be read.

    @property
    def done(self) -> bool:
        """Whether the target is met, or only rounding error remains."""
        return self.residual <= self.threshold

    def improve(
        self,
        *,
        attained: bool = False,
        policy_backup: Callable[[Array, Array], object] | None = None,
    ) -> None:
        """Back up the values that are in `backup`, and make the policy greedy for them.

        `policy_backup(values, out)` is an optional faster backup under the current policy.
        """
        self.attained = attained
        tie = 0.0
        if attained and self.sparse.discount == 1:
            # A switch caused by rounding error could pick a tied action that makes little progress.
            tie = self.sparse.rounding_error(max(self.backup.max(), -self.backup.min()))
        if self.lazy:
            # No Q value can have grown by more than the discount times the largest growth of a
            # value.
            growth = np.subtract(self.backup, self._values, out=self._values)
            max_growth = growth.max() if self.terminates else growth[:-1].max()
            slack = self.rounding + self.sparse.rounding_error(abs(max_growth))
            self._drift += (
                self.sparse.discount * max_growth + 2 * slack + 8 * UNIT_ROUNDOFF * abs(self._drift)
            )
        self._values, self.backup = self.backup, self._values
        if policy_backup:
            policy_backup(self._values, self.backup)
        self._back_up(self.sparse.discount, tie, has_policy_backup=policy_backup is not None)

    def threshold_for(self, size: float) -> float:
        """The residual at which the target is met, if no value is larger than `size`."""
        sparse = self.sparse
        rounding = sparse.rounding_error(size)
        remaining = self._target.tolerance / sparse.horizon - rounding
        # If rounding error uses up the tolerance, stop at twice it: for the backup and for ties.
        return remaining / max(sparse.discount, UNIT_ROUNDOFF) if remaining > 0 else 2 * rounding

    def centred_residual(self) -> tuple[Array, Array]:
        """The last v and T v - v, after shifting v by the constant that centres T v - v on 0."""
        values, residual = self._values[:-1], self.backup[:-1] - self._values[:-1]
        if not self._shift:
            return values, residual
        level = self._shift / self.sparse.discount
        return values + level, residual - level * (1 - self.sparse.discount)

    def for_submodel(self, sparse: SparseModel, terminates: bool) -> "SolverState":
        """A new state for a submodel, whose target is tight enough for this one."""
        return SolverState(
            sparse, ErrorTarget(self._target.tolerance / 2), terminates, self._progress
        )

    @contextmanager
    def reordered(self, order: Array) -> Iterator[None]:
        """Work temporarily on a copy of the model, in which state i is state `order[i]`."""
        sparse, positions = self.sparse, np.full(order.size + 1, OUTSIDE, np.uint32)
        self._switch_model(submodel(sparse, order, self.backup, positions)[0], order)
        try:
            yield
        finally:
            positions[order] = np.arange(order.size)
            self._switch_model(sparse, positions[:-1])

    def stop(self) -> None:
        """Finish at the current residual, because rounding error prevents further progress."""
        self.threshold = self.residual

    def values(self) -> Array:
        """The estimate of the optimal values, to which `bound` applies."""
        return np.where(self.policy >= 0, self.backup[:-1] + self._shift, 0.0)

    def _switch_model(self, sparse: SparseModel, order: Array) -> None:
        policy, shift = self.policy[order], sparse.first[:-1] - self.sparse.first[order]
        self.sparse, self.policy = sparse, np.where(policy < 0, policy, policy + shift.view("i4"))
        for values in self.backup, self._values:
            values[:-1] = values[order]
        self._q_bounds.fill(np.inf)

    def _back_up(self, discount: float, tie: float, *, has_policy_backup: bool = False) -> None:
        sparse = self.sparse
        values = sparse.pull_back(self._values)
        arguments = (sparse.rows, discount, values, self.backup, self.policy, tie)
        if self.lazy:
            parts = sparse.sweep(
                _improve_lazily, *arguments, has_policy_backup, self._q_bounds, self._drift
            )
        else:
            parts = sparse.sweep(_improve, *arguments)
        min_change, max_change, lowest, highest, n_switched, read = zip(*parts, strict=True)
        fraction = sum(read) / max(1, sparse.rewards.size) if discount else 0.0
        self.work += sparse.parallel_work(fraction) + sparse.rewards.size + _WORK_PER_BACKUP
        self.n_switched = sum(n_switched)
        self._update_bound(min(min_change), max(max_change) + tie, min(lowest), max(highest))
        self.iterations += 1
        self._progress.update(note=f"error at most {self.bound:.1e}")

    def _update_bound(
        self, min_change: float, max_change: float, lowest: float, highest: float
    ) -> None:
        """Apply MacQueen's bounds, given the ranges of the changes and of the new values."""
        sparse = self.sparse
        discount, horizon = sparse.discount, sparse.horizon
        if self.terminates or min_change <= 0 <= max_change or horizon == np.inf:
            # Without a shift, values that are already exact, such as a goal's, stay exact.
            self.residual, self._shift = max(max_change, -min_change), 0.0
        else:
            self.residual = (max_change - min_change) / 2
            self._shift = (max_change + min_change) / 2 * discount / (1 - discount)
        # The shift enters no dot product, so only the rows' sums and five roundings bear on it.
        weight = (sparse.row_error + 5 * UNIT_ROUNDOFF) / sparse.relative_error
        size = max(highest, -lowest) + max(max_change, -min_change) + weight * abs(self._shift)
        self.rounding = sparse.rounding_error(size)
        if not self.rounding < np.inf:
            self._target.check(np.inf)
        error = discount * self.residual + self.rounding
        self.bound = error * horizon if error else 0.0
        self.threshold = self.threshold_for(size)


@tiered_kernel
def _improve(
    rows: Rows,
    discount: float,
    values: Array,
    backup: Array,
    policy: Array,
    tie: float,
    begin: int,
    end: int,
) -> BackupSummary:
    """One Bellman backup, which switches `policy` where another action is better by over `tie`.

    This version is for short rows. It spells out the Q value with few instructions and no branch on
    a value, so that the processor can overlap many memory reads.
    """
    first, indptr, successors, probabilities, rewards, _ = rows
    min_change, max_change, lowest, highest = np.inf, -np.inf, np.inf, -np.inf
    n_switched = read = 0
    for state in range(unsigned(begin), unsigned(end)):
        current = chosen = signed(policy[state])
        pair, stop, current_q, best = unsigned(first[state]), first[state + 1], -np.inf, -np.inf
        while pair < stop:
            k, high, next_value = unsigned(indptr[pair]), indptr[pair + unsigned(1)], 0.0
            q, read = rewards[pair] if k < high else -np.inf, read + (k < high)
            while k < high and discount > 0.0:
                next_value = next_value + probabilities[k] * values[successors[k]]
                k = k + unsigned(1)
            q += discount * next_value
            current_q = q if signed(pair) == current else current_q
            chosen += (q > best) * (signed(pair) - chosen)
            best, pair = q if q > best else best, pair + unsigned(1)
        if not best > current_q + tie:
            best, chosen = current_q if current >= 0 else 0.0, current
        policy[state], backup[state] = chosen, best
        n_switched += chosen != current
        min_change = min(min_change, best - values[state])
        max_change = max(max_change, best - values[state])
        lowest, highest = min(lowest, best), max(highest, best)
    return min_change, max_change, lowest, highest, n_switched, read


@tiered_kernel
def _improve_lazily(
    rows: Rows,
    discount: float,
    values: Array,
    backup: Array,
    policy: Array,
    tie: float,
    has_policy_backup: bool,
    q_bounds: Array,
    drift: float,
    begin: int,
    end: int,
) -> BackupSummary:
    """`_improve` for long rows, with temporary action elimination (Hastings, 1976).

    A pair's Q value is at most `q_bounds[pair] + drift`, so it is skipped if that cannot beat the
    best so far. If `has_policy_backup`, `backup` already holds the current policy's Q values.
    """
    first, indptr, rewards = rows[0], rows[1], rows[4]
    min_change, max_change, lowest, highest = np.inf, -np.inf, np.inf, -np.inf
    n_switched = read = 0
    for state in range(unsigned(begin), unsigned(end)):
        current = chosen = policy[state]
        best, to_beat = 0.0, -np.inf
        if current >= 0:
            pair, best = unsigned(current), backup[state]
            if not has_policy_backup:
                low, high = indptr[pair], indptr[pair + 1]
                best = rewards[pair] + discount * expected_value(rows, low, high, values)
            to_beat, q_bounds[pair], read = best + tie, best - drift, read + 1
        for pair in range(first[state], first[state + 1]):
            low, high = indptr[pair], indptr[pair + 1]
            if pair == current or low == high or q_bounds[pair] + drift <= to_beat:
                continue
            q, read = rewards[pair], read + 1
            if discount > 0.0:
                q += discount * expected_value(rows, low, high, values)
            q_bounds[pair] = q - drift
            if q > to_beat:
                best, to_beat, chosen = q, q, np.int32(pair)
        policy[state], backup[state] = chosen, best
        n_switched += chosen != current
        min_change = min(min_change, best - values[state])
        max_change = max(max_change, best - values[state])
        lowest, highest = min(lowest, best), max(highest, best)
    return min_change, max_change, lowest, highest, n_switched, read
