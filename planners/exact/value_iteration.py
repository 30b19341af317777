"""Value iteration, as the textbook has it."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.kernels import in_threads, lean_kernel, unsigned
from mdp._utils.keywords import explains_keywords
from mdp._utils.progress import Progress
from mdp.linalg.bellman import Rows, expected_value
from mdp.models.model import MDP
from planners.exact.asynchronous import OneAtATime, read_order
from planners.exact.convergence import ConvergenceCheck, unconverged
from planners.exact.greedy import check_model, greedy_pairs, policy_of, read_values
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, max_abs
from planners.exact.target import ErrorTarget
from planners.results import Iterate, require_history

_OUTCOMES_A_CALL = 10_000_000  # Between calls of the kernel, Python can hear Ctrl-C.


@lean_kernel
def _sweep_until_still(
    rows: Rows, discount: float, old: Array, new: Array, max_sweeps: int, enough: float, part: Rows
) -> tuple[int, float, float]:
    """The method itself. `old` and `new` take turns, and are one array for a sweep in place."""
    # State s has the pairs first[s]:first[s + 1], and pair p the outcomes indptr[p]:indptr[p + 1].
    first, indptr, rewards = rows[0], rows[1], rows[4]
    count, least, greatest = 0, -np.inf, np.inf
    while count < max_sweeps:
        least, greatest = np.inf, -np.inf
        for state in range(unsigned(part[0]), unsigned(part[1])):
            terminal = indptr[first[state]] == indptr[first[state + 1]]
            best = 0.0 if terminal else -np.inf
            for pair in range(first[state], first[state + 1]):
                begin, end = indptr[pair], indptr[pair + 1]  # An unavailable action has none.
                if begin < end:
                    best = max(
                        best, rewards[pair] + discount * expected_value(rows, begin, end, old)
                    )
            change = 0.0 if best == old[state] else best - old[state]
            least, greatest = min(least, change), max(greatest, change)
            new[state] = best
        old, new, count = new, old, count + 1
        if max(greatest, -least) <= enough:
            break
    return count, least, greatest


@explains_keywords
def value_iteration(
    model: MDP,
    *,
    tolerance: float | None = None,
    sweeps: int | None = None,
    in_place: bool = False,
    order: str | Iterable[Any] | None = None,
    backups: int | None = None,
    initial: ArrayLike | None = None,
    record: bool = False,
) -> Solution:
    """Repeat V(s) <- max over a of E[reward + discount * V(next)].

    It stops once a sweep changes no value by more than tolerance * (1 - discount) / discount,
    less rounding. The values are then within `tolerance` of the optimum, and their greedy policy
    within twice that. At discount 1 a small change proves nothing, so the values are checked
    against the optimum, and ConvergenceError is raised if they settle elsewhere.

    Args:
        tolerance: The error bound to meet, as for `solve`.
        sweeps: Make exactly this many sweeps instead. The bound is then whatever can be proved.
        in_place: Use each new value at once, in the order of the states (Gauss-Seidel).
        order: Back up one state at a time, and count and record each backup as an iteration.
            "turns" goes round the states that are not terminal, and a list of states round those.
            "priority" takes the state whose value would change most, and the first of any tied.
        backups: Make exactly this many of those, by default in "turns".
        initial: The values to start from; zeros by default.
        record: Keep each sweep's values and their greedy policy in `history`.
    """
    target = ErrorTarget.of(check_model(model), tolerance)
    singly = order is not None or backups is not None
    if singly and (sweeps is not None or in_place):
        raise ValueError("sweeps and in_place are for whole sweeps: with an order, pass backups")
    unit, count = ("backup", backups) if singly else ("sweep", sweeps)
    if count is not None:
        count = check_count(f"{unit}s", count, least=0)
        if tolerance is not None:
            raise ValueError(f"pass tolerance or {unit}s, not both")
    values = np.zeros(model.n_states) if initial is None else read_values("initial", initial, model)
    if record:
        require_history(_sweeps_needed(model, values, target) if count is None else count, model)
    sparse, history = SparseModel.of(model), _History(model)

    with Progress("value iteration", total=count, unit=unit) as progress:
        run: Sweeper | OneAtATime
        if singly:
            turns = read_order("turns" if order is None else order, model, must_cover=count is None)
            run = OneAtATime(sparse, turns, progress, history.add if record else None)
        else:
            run = Sweeper(sparse, in_place, progress, history.add if record else None)
        if count is not None:
            values = run(values, count)
            answer = unconverged(values, count, model)
        else:
            convergence = ConvergenceCheck(model, target, "value iteration")
            values = run(convergence.without_doomed(values), 1)
            # Sweep in growing batches. Between them, the threshold is brought up to date.
            while run.change > (enough := small_change(convergence, values, run.change)):
                if convergence.is_stuck(values, run.change, run.sweeps):
                    break
                if isinstance(run, Sweeper) and not in_place:
                    convergence.check_reach(values, run.least, run.greatest)
                values = run(values, 1 + run.count // 2, enough)
            answer = convergence.verdict(values, run.count)

    last = Iterate(values, policy_of(answer.policy, model))
    iterates = (*history.iterates, last) if record else ()
    return Solution._of(model, answer, target if count is None else None, iterates)


def small_change(convergence: ConvergenceCheck, values: Array, change: float) -> float:
    """The stopping rule: a sweep that changes no value by more than this is the last."""
    sparse = convergence.sparse
    if sparse.discount == 1:
        return convergence.change_to_stop_at(values, change)
    allowed = convergence.target.tolerance / sparse.horizon  # The horizon is 1 / (1 - discount).
    if (room := allowed - sparse.rounding_error(max_abs(values))) > 0:
        return room / max(sparse.discount, 1e-16)
    # Huge values come to rest at their own rounding, and must not end the work on small ones.
    return max(allowed / 2, sparse.rounding_error(np.abs(values[sparse.nonterminal]).min()))


class Sweeper:
    """Runs those sweeps on every core, and shows `watch` the values that each starts from.

    Attributes:
        count: How many sweeps have been made.
        least, greatest, change: The range of the changes in the last, and the largest in size.
    """

    def __init__(
        self,
        sparse: SparseModel,
        in_place: bool = False,
        progress: Progress | None = None,
        watch: Callable[[Array], None] | None = None,
    ) -> None:
        self._sparse, self._in_place = sparse, in_place
        self._progress, self._watch = progress, watch
        self.count, self.least, self.greatest, self.change = 0, -np.inf, np.inf, np.inf

    @property
    def sweeps(self) -> int:
        """The same as `count`."""
        return self.count

    def __call__(self, values: Array, most: int, enough: float = -1.0) -> Array:
        """`values` after `most` sweeps, or after the first that changes none by over `enough`."""
        sparse, end = self._sparse, self.count + most
        parts = [(0, sparse.n_states)] if self._in_place else sparse.parts
        batch = 1 + _OUTCOMES_A_CALL // (sparse.successors.size + 1)
        old = np.append(values, 0.0)  # The extra entry is what the end is worth.
        new = old if self._in_place else old.copy()
        while self.count < end:
            if self._watch:
                self._watch(old[:-1].copy())
            most = 1 if self._watch or len(parts) > 1 else min(batch, end - self.count)
            work = partial(_sweep_until_still, sparse.rows, sparse.discount, old, new, most, enough)
            (done, *_), least, greatest = zip(*in_threads(work, parts), strict=True)
            self.count, self.least, self.greatest = self.count + done, min(least), max(greatest)
            self.change = max(self.greatest, -self.least)
            if done % 2:
                old, new = new, old
            if self._progress:
                self._progress.update(done, note=f"change {self.change:.1e}")
            if self.change <= enough:
                break
        return old[:-1]


def _sweeps_needed(model: MDP, values: Array, target: ErrorTarget) -> float:
    """The most sweeps that the discount allows; at discount 1 nothing is known."""
    first_change = max_abs(model.rewards) + 2 * max_abs(values)
    if model.discount in (0, 1) or first_change == 0:
        return 1
    share = max(target.tolerance * (1 - model.discount) / first_change, 1e-16)
    return max(1, math.log(share) / math.log(model.discount))


class _History:
    """Iterates whose greedy policies change only where an action is really better."""

    def __init__(self, model: MDP) -> None:
        self._model, self._sparse = model, SparseModel.of(model)
        self._pairs: Array | None = None
        self.iterates: list[Iterate] = []

    def add(self, values: Array) -> None:
        if (count := len(self.iterates)) & (count - 1) == 0:
            require_history(count, self._model)  # Room to double.
        self._pairs = greedy_pairs(self._sparse, values, self._pairs)
        self.iterates.append(Iterate(values, policy_of(self._pairs, self._model)))
