"""Value iteration, as in Sutton and Barto (2018), section 4.4."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_positive
from mdp._utils.kernels import tiered_kernel, unsigned
from mdp._utils.keywords import explains_keywords
from mdp._utils.progress import Progress
from mdp._utils.threads import even_blocks, in_blocks
from mdp.errors import ConvergenceError
from mdp.linalg.bellman import Rows, q_value
from mdp.models.model import MDP
from planners.exact.asynchronous import AsynchronousRunner, read_order
from planners.exact.convergence import MAX_SWEEPS, ConvergenceCheck, unconverged_solution
from planners.exact.greedy import check_model, greedy_pairs, read_values, tabular_policy
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, max_abs
from planners.exact.target import ErrorTarget
from planners.results import Iterate, require_growing_history, require_history

_OUTCOMES_PER_CALL = 10_000_000  # Python can handle Ctrl-C only between calls of a kernel.
_MIN_DRIFT = 0.01  # Values oscillate if their net change is below this fraction of their movement.


@tiered_kernel
def _sweep_until_converged(
    rows: Rows,
    discount: float,
    old: Array,
    new: Array,
    max_sweeps: int,
    threshold: float,
    begin: int,
    end: int,
) -> tuple[int, float, float]:
    """Sweep the states `begin:end`. `old` and `new` alternate, or are one array to work in place.

    Returns the number of sweeps, and the smallest and largest change in the last one.
    """
    first, indptr = rows[0], rows[1]
    count, min_change, max_change = 0, -np.inf, np.inf
    while count < max_sweeps:
        min_change, max_change = np.inf, -np.inf
        for state in range(unsigned(begin), unsigned(end)):
            terminal = indptr[first[state]] == indptr[first[state + 1]]
            best = 0.0 if terminal else -np.inf
            for pair in range(first[state], first[state + 1]):  # One for each action.
                best = max(best, q_value(rows, discount, old, pair))
            change = 0.0 if best == old[state] else best - old[state]
            min_change, max_change = min(min_change, change), max(max_change, change)
            new[state] = best
        old, new, count = new, old, count + 1
        if max(max_change, -min_change) <= threshold:
            break
    return count, min_change, max_change


@explains_keywords
def value_iteration(
    model: MDP,
    *,
    tolerance: float | None = None,
    theta: float | None = None,
    sweeps: int | None = None,
    in_place: bool = False,
    order: str | Iterable[Any] | None = None,
    backups: int | None = None,
    initial: ArrayLike | None = None,
    record: bool = False,
) -> Solution:
    """Repeat V(s) <- max over a of E[reward + discount * V(next)].

    It stops once a sweep changes no value by more than tolerance * (1 - discount) / discount, less
    rounding error. The values are then within `tolerance` of the optimum, and the value of their
    greedy policy is within twice that. At discount 1 a small change proves nothing, so the values
    are compared with the optimum, and ConvergenceError is raised if their limit is wrong.

    Args:
        tolerance: The error bound to meet, as for `solve`.
        theta: Use the textbook's rule instead: stop after the first sweep in which every value
            changes by less than this. The error can be far larger, as `error_bound` shows.
        sweeps: Make exactly this many sweeps instead. The bound is then whatever can be proved.
        in_place: Use each new value at once, in the order of the states (Gauss-Seidel).
        order: Back up one state at a time (asynchronous value iteration), and count and record each
            backup as an iteration. "turns" cycles through the nonterminal states, and a list of
            states through those. "priority" takes the state with the largest Bellman error, and the
            first of any that tie.
        backups: Make exactly this many single backups, by default in the order "turns".
        initial: The values to start from; zeros by default.
        record: Keep each sweep's values and their greedy policy in `history`.
    """
    target = ErrorTarget.of(check_model(model), tolerance)
    asynchronous = order is not None or backups is not None
    if asynchronous and (sweeps is not None or theta is not None or in_place):
        raise ValueError(
            "theta, sweeps and in_place are for whole sweeps: with an order, pass backups"
        )
    unit, count = ("backup", backups) if asynchronous else ("sweep", sweeps)
    if count is not None:
        count = check_count(f"{unit}s", count, least=0)
    check_one_stopping_rule({"tolerance": tolerance, "theta": theta, f"{unit}s": count})
    values = np.zeros(model.n_states) if initial is None else read_values("initial", initial, model)
    if record and theta is None:
        require_history(_sweeps_needed(model, values, target) if count is None else count, model)
    # A backup that uses new values at once cannot share the later stages with other backups.
    sparse = SparseModel.of(model) if in_place or asynchronous else SparseModel.staged(model)
    history = _IterateRecorder(model)

    with Progress("value iteration", total=count, unit=unit) as progress:
        runner: SweepRunner | AsynchronousRunner
        if asynchronous:
            cycle = read_order("turns" if order is None else order, model, must_cover=count is None)
            runner = AsynchronousRunner(sparse, cycle, progress, history.add if record else None)
        else:
            runner = SweepRunner(sparse, in_place, progress, history.add if record else None)
        if count is not None:
            values = runner(values, count)
            result = unconverged_solution(values, count, model)
        elif theta is not None:
            assert isinstance(runner, SweepRunner)
            convergence = ConvergenceCheck(model, target, "value iteration")
            values = runner.until_below(theta, convergence.with_infinite_losses(values))
            result = convergence.bound_unconverged(values, runner.count)
        else:
            convergence = ConvergenceCheck(model, target, "value iteration")
            values = runner(convergence.with_infinite_losses(values), 1)
            # The threshold depends on the values, so it is updated between growing batches.
            while runner.change > (
                threshold := convergence.stopping_threshold(values, runner.change)
            ):
                if convergence.is_stuck(values, runner.change, runner.sweeps):
                    break
                if isinstance(runner, SweepRunner) and not in_place:
                    convergence.check_attainable(values, runner.min_change, runner.max_change)
                values = runner(values, 1 + runner.count // 2, threshold)
            result = convergence.certify(values, runner.count)

    last = Iterate(values, tabular_policy(result.policy, model))
    iterates = (*history.iterates, last) if record else ()
    return Solution._of(
        model, result, target if count is None and theta is None else None, iterates
    )


def check_one_stopping_rule(rules: dict[str, Any]) -> None:
    """Raise ValueError if more than one of these keywords was given."""
    if len(given := [name for name, value in rules.items() if value is not None]) > 1:
        raise ValueError(f"pass {given[0]} or {given[1]}, not both")


class SweepRunner:
    """Runs sweeps on all cores, and passes `on_sweep` the values that each starts from.

    Attributes:
        count: The number of sweeps so far.
        min_change, max_change: The range of the signed changes in the last sweep.
        change: The largest absolute change in the last sweep.
    """

    def __init__(
        self,
        sparse: SparseModel,
        in_place: bool = False,
        progress: Progress | None = None,
        on_sweep: Callable[[Array], None] | None = None,
    ) -> None:
        self._sparse, self._in_place = sparse, in_place
        self._progress, self._on_sweep = progress, on_sweep
        self.count, self.min_change, self.max_change, self.change = 0, -np.inf, np.inf, np.inf

    @property
    def sweeps(self) -> int:
        """The same as `count`."""
        return self.count

    def __call__(self, values: Array, max_sweeps: int, threshold: float = -1.0) -> Array:
        """`values` after `max_sweeps`, or after a sweep with no change above `threshold`."""
        sparse, end = self._sparse, self.count + max_sweeps
        blocks = even_blocks(sparse.n_states, 1) if self._in_place else sparse.blocks
        batch, max_batch = 8 + self.count, 1 + _OUTCOMES_PER_CALL // (sparse.successors.size + 1)
        if sparse.stages is not None:
            max_batch = 1
        # The extra entry is the value after termination.
        old = np.append(values, 0.0)
        new = old if self._in_place else old.copy()
        while self.count < end:
            if self._on_sweep:
                self._on_sweep(old[:-1].copy())
            batch = min(2 * batch, max_batch)  # Python runs the kernel only while that is brief.
            max_sweeps = 1 if self._on_sweep or blocks.size > 2 else min(batch, end - self.count)
            arguments = sparse.discount, sparse.pull_back(old), new, max_sweeps, threshold
            results = in_blocks(_sweep_until_converged, blocks, sparse.rows, *arguments)
            counts, min_change, max_change = zip(*results, strict=True)
            self.count += (done := int(counts[0]))
            self.min_change, self.max_change = min(min_change), max(max_change)
            self.change = max(self.max_change, -self.min_change)
            if done % 2:
                old, new = new, old
            if self._progress:
                self._progress.update(done, note=f"change {self.change:.1e}")
            if self.change <= threshold:
                break
        return old[:-1]

    def until_below(self, theta: float, values: Array) -> Array:
        """`values` after the first sweep in which every value changes by less than `theta`."""
        theta = check_positive("theta", theta)
        while True:
            # Values may need a sweep per state to propagate, so no batch is shorter.
            batch, earlier, earlier_change = self.count + values.size + 1000, values, self.change
            values = self(values, batch, math.nextafter(theta, 0))
            if self.change < theta:
                return values
            with np.errstate(invalid="ignore"):
                oscillates = max_abs(values - earlier) < _MIN_DRIFT * batch * self.change
            if (oscillates and not self.change < earlier_change) or self.count > MAX_SWEEPS:
                raise ConvergenceError(
                    f"after {self.count:,} sweeps a value still changes by {self.change:.2g}, and "
                    f"that is not falling towards theta={theta:g}: use a larger theta, or sweeps"
                )


def _sweeps_needed(model: MDP, values: Array, target: ErrorTarget) -> float:
    """An upper bound on the number of sweeps, from the contraction rate; 1 at discount 1."""
    first_change = max_abs(model.rewards) + 2 * max_abs(values)
    if model.discount in (0, 1) or first_change == 0:
        return 1
    reduction = max(target.tolerance * (1 - model.discount) / first_change, 1e-16)
    return max(1, math.log(reduction) / math.log(model.discount))


class _IterateRecorder:
    """Records iterates, whose greedy policy changes only where an action is strictly better."""

    def __init__(self, model: MDP) -> None:
        self._model, self._sparse = model, SparseModel.staged(model)
        self._pairs: Array | None = None
        self.iterates: list[Iterate] = []

    def add(self, values: Array) -> None:
        require_growing_history(len(self.iterates), self._model)
        self._pairs = greedy_pairs(self._sparse, values, self._pairs)
        self.iterates.append(Iterate(values, tabular_policy(self._pairs, self._model)))
