"""Asynchronous value iteration: one backup at a time, cyclically or by largest Bellman error.

See Sutton and Barto (2018), sections 4.5 and 8.4.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.kernels import inner_kernel, kernel, signed
from mdp._utils.progress import Progress
from mdp.linalg.bellman import Rows, q_value
from mdp.models.model import MDP
from planners.exact.sparse_model import SparseModel
from planners.priorities import pop, set_priority

_OUTCOMES_PER_CALL = 3_000_000  # Python can handle Ctrl-C only between calls of a kernel.


@kernel
def _cyclic_backups(
    rows: Rows, discount: float, values: Array, q: Array, cycle: Array, span: Rows, threshold: float
) -> tuple[int, bool]:
    """Make the backups numbered `span`, or stop after a cycle with no error above `threshold`."""
    for count in range(span[0], span[1]):
        state = cycle[count % len(cycle)]
        values[state] = _back_up(rows, discount, values, q, state)
        if threshold >= 0 and (count + 1) % len(cycle) == 0:
            largest = 0.0
            for each in cycle:
                largest = max(
                    largest, _distance(_back_up(rows, discount, values, q, each), values[each])
                )
            if largest <= threshold:
                return count + 1, True
    return span[1], False


@kernel
def _prioritized_backups(
    rows: Rows, discount: float, values: Array, q: Array, queue: Rows, span: Rows, threshold: float
) -> tuple[int, bool]:
    """Back up the state with the largest Bellman error, and update its predecessors' errors."""
    errors, incoming_starts, pairs, probabilities, pair_states = queue
    for count in range(span[0], span[1]):
        state = pop(errors)
        old, values[state] = values[state], _back_up(rows, discount, values, q, state)
        change = 0.0 if values[state] == old else values[state] - old
        for k in range(incoming_starts[state], incoming_starts[state + 1]):
            predecessor = pair_states[pairs[k]]
            q[pairs[k]] += discount * probabilities[k] * change
            if k + 1 == incoming_starts[state + 1] or pair_states[pairs[k + 1]] != predecessor:
                if not np.isfinite(change):
                    _back_up(rows, discount, values, q, predecessor)
                error = _distance(_max_q(rows, q, predecessor), values[predecessor])
                set_priority(errors, predecessor, error)
        if errors[1] <= threshold:
            return count + 1, True
    return span[1], False


@inner_kernel
def _back_up(rows: Rows, discount: float, values: Array, q: Array, state: int) -> float:
    """Write one state's Q values to `q`, and return the largest."""
    first = rows[0]
    for pair in range(first[state], first[state + 1]):
        q[pair] = q_value(rows, discount, values, pair)
    return _max_q(rows, q, state)


@inner_kernel
def _max_q(rows: Rows, q: Array, state: int) -> float:
    first, indptr = rows[0], rows[1]
    best = 0.0 if indptr[first[state]] == indptr[first[state + 1]] else -np.inf
    for pair in range(signed(first[state]), signed(first[state + 1])):
        best = max(best, q[pair])
    return best


@inner_kernel
def _distance(one: float, other: float) -> float:
    """|one - other|, which is 0 for two equal infinities."""
    return 0.0 if one == other else abs(one - other)


def read_order(order: str | Iterable[Any], model: MDP, *, must_cover: bool) -> Array | None:
    """The states to cycle through, or None for "priority"."""
    if isinstance(order, str):
        cyclic = check_choice("order", order, ("turns", "priority")) == "turns"
        return np.flatnonzero(~model.terminal) if cyclic else None
    cycle = np.array([model.index(label) for label in order], np.int64)
    omitted = np.setdiff1d(np.flatnonzero(~model.terminal), cycle)
    if not cycle.size or (must_cover and omitted.size):
        raise ValueError(
            f"order leaves out state {model.state_labels[omitted[0]]!r}, so the values would not "
            "converge. List every state, or say how many backups= to make"
        )
    return cycle


class AsynchronousRunner:
    """Runs single backups, with the same interface as `SweepRunner`.

    Attributes:
        count: The number of backups so far.
        sweeps: The number of full sweeps that they amount to.
        change: The largest Bellman error over the discount, which bounds the error in the same way
            as the change in a sweep.
    """

    def __init__(
        self,
        sparse: SparseModel,
        cycle: Array | None,
        progress: Progress,
        on_backup: Callable[[Array], None] | None,
    ) -> None:
        self._sparse = sparse
        self._cycle = cycle
        self._progress = progress
        self._on_backup = on_backup
        self._incoming = sparse.matrix.tocsc() if cycle is None else None
        self.count, self.sweeps, self.change = 0, 0, np.inf

    def __call__(self, values: Array, max_backups: int, threshold: float = -1.0) -> Array:
        """`values` after `max_backups`, or as soon as `change` is at most `threshold`."""
        sparse, end, converged = self._sparse, self.count + max_backups, False
        # A sweep's change times this bounds the Bellman errors after it.
        contraction = max(sparse.discount, 1e-16)
        q, values = sparse.q_values(values), np.append(values, 0.0)
        run_backups: Any = _cyclic_backups if self._incoming is None else _prioritized_backups
        schedule = self._cycle if self._incoming is None else self._queue(self._errors(values[:-1]))
        batch = (
            1 if self._on_backup else 1 + _OUTCOMES_PER_CALL * sparse.n_states // int(sparse.work)
        )
        while self.count < end and not converged:
            if self._on_backup:
                self._on_backup(values[:-1].copy())
            span = previous_count, _ = self.count, min(self.count + batch, end)
            self.count, converged = run_backups(
                sparse.rows, sparse.discount, values, q, schedule, span, threshold * contraction
            )
            self._progress.update(self.count - previous_count)
        self.sweeps = self.count // (sparse.n_states if self._cycle is None else len(self._cycle))
        self.change = self._errors(values[:-1]).max() / contraction
        return values[:-1]

    def _errors(self, values: Array) -> Array:
        sparse = self._sparse
        best = np.maximum.reduceat(sparse.q_values(values), sparse.first[:-1].astype(int))
        differs = sparse.nonterminal & (best != values)
        return np.abs(np.subtract(best, values, out=np.zeros(len(values)), where=differs))

    def _queue(self, errors: Array) -> Rows:
        """The errors as a priority queue, and the pairs that lead into each state."""
        levels = [np.pad(errors, (0, 2 ** (len(errors) - 1).bit_length() - len(errors)))]
        while len(levels[0]) > 1:
            levels.insert(0, levels[0].reshape(-1, 2).max(axis=1))
        incoming: Any = self._incoming
        tree = np.concatenate([np.zeros(1), *levels])
        return tree, incoming.indptr, incoming.indices, incoming.data, self._sparse.pair_states
