"""Value iteration one state at a time: in turn, or the state with the largest error first."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.kernels import inner_kernel, kernel, signed
from mdp._utils.progress import Progress
from mdp.linalg.bellman import Rows, expected_value
from mdp.models.model import MDP
from planners.exact.sparse_model import SparseModel
from planners.priorities import pop, set_priority

_OUTCOMES_A_CALL = 3_000_000  # Between calls of a kernel, Python can hear Ctrl-C.


@kernel
def _in_turn(
    rows: Rows, discount: float, values: Array, q: Array, turns: Array, span: Rows, enough: float
) -> tuple[int, bool]:
    """Back up `turns` round and round, until a round leaves no error over `enough`."""
    for count in range(span[0], span[1]):
        state = turns[count % len(turns)]
        values[state] = _look_ahead(rows, discount, values, q, state)
        if enough >= 0 and (count + 1) % len(turns) == 0:
            largest = 0.0
            for each in turns:
                largest = max(
                    largest, _gap(_look_ahead(rows, discount, values, q, each), values[each])
                )
            if largest <= enough:
                return count + 1, True
    return span[1], False


@kernel
def _by_priority(
    rows: Rows, discount: float, values: Array, q: Array, queue: Rows, span: Rows, enough: float
) -> tuple[int, bool]:
    """Back up the state with the largest error, and revise the errors of those before it."""
    errors, first_into, pairs, chances, owners = queue
    for count in range(span[0], span[1]):
        state = pop(errors)
        old, values[state] = values[state], _look_ahead(rows, discount, values, q, state)
        change = 0.0 if values[state] == old else values[state] - old
        for k in range(first_into[state], first_into[state + 1]):
            before = owners[pairs[k]]
            q[pairs[k]] += discount * chances[k] * change
            if k + 1 == first_into[state + 1] or owners[pairs[k + 1]] != before:
                if not np.isfinite(change):
                    _look_ahead(rows, discount, values, q, before)
                set_priority(errors, before, _gap(_best(rows, q, before), values[before]))
        if errors[1] <= enough:
            return count + 1, True
    return span[1], False


@inner_kernel
def _look_ahead(rows: Rows, discount: float, values: Array, q: Array, state: int) -> float:
    """Write Q(s, a) = E[reward + discount * V(next)] for one state, and return the best."""
    first, indptr, rewards = rows[0], rows[1], rows[4]
    for pair in range(first[state], first[state + 1]):
        begin, end = indptr[pair], indptr[pair + 1]
        if begin < end:
            q[pair] = rewards[pair] + discount * expected_value(rows, begin, end, values)
    return _best(rows, q, state)


@inner_kernel
def _best(rows: Rows, q: Array, state: int) -> float:
    first, indptr = rows[0], rows[1]
    best = 0.0 if indptr[first[state]] == indptr[first[state + 1]] else -np.inf
    for pair in range(signed(first[state]), signed(first[state + 1])):
        best = max(best, q[pair])
    return best


@inner_kernel
def _gap(one: float, other: float) -> float:
    return 0.0 if one == other else abs(one - other)


def read_order(order: str | Iterable[Any], model: MDP, *, must_cover: bool) -> Array | None:
    """The states to back up in turn, or None for "priority"."""
    if isinstance(order, str):
        by_turns = check_choice("order", order, ("turns", "priority")) == "turns"
        return np.flatnonzero(~model.terminal) if by_turns else None
    turns = np.array([model.index(label) for label in order], np.int64)
    left_out = np.setdiff1d(np.flatnonzero(~model.terminal), turns)
    if not turns.size or (must_cover and left_out.size):
        raise ValueError(
            f"order leaves out state {model.state_labels[left_out[0]]!r}, so the values would not "
            "converge. List every state, or say how many backups= to make"
        )
    return turns


class OneAtATime:
    """Runs those backups as a `Sweeper` runs sweeps.

    Attributes:
        count: How many backups have been made, and `sweeps` how many sweeps they amount to.
        change: The change in a sweep that would prove as much as the errors that are left do.
    """

    def __init__(
        self,
        sparse: SparseModel,
        turns: Array | None,
        progress: Progress,
        watch: Callable[[Array], None] | None,
    ) -> None:
        self._sparse, self._turns, self._progress, self._watch = sparse, turns, progress, watch
        self._into = sparse.matrix.tocsc() if turns is None else None
        self.count, self.sweeps, self.change = 0, 0, np.inf

    def __call__(self, values: Array, most: int, enough: float = -1.0) -> Array:
        """`values` after `most` backups, or as soon as `change` is at most `enough`."""
        sparse, end, settled = self._sparse, self.count + most, False
        shrink = max(sparse.discount, 1e-16)  # A sweep's change times this bounds the errors.
        q, values = sparse.q_values(values), np.append(values, 0.0)
        method: Any = _in_turn if self._into is None else _by_priority
        plan = self._turns if self._into is None else self._queue(self._errors(values[:-1]))
        batch = 1 if self._watch else 1 + _OUTCOMES_A_CALL * sparse.n_states // int(sparse.work)
        while self.count < end and not settled:
            if self._watch:
                self._watch(values[:-1].copy())
            span = before, _ = self.count, min(self.count + batch, end)
            work = sparse.rows, sparse.discount, values, q, plan, span, enough * shrink
            self.count, settled = method(*work)
            self._progress.update(self.count - before)
        self.sweeps = self.count // (sparse.n_states if self._turns is None else len(self._turns))
        self.change = self._errors(values[:-1]).max() / shrink
        return values[:-1]

    def _errors(self, values: Array) -> Array:
        sparse = self._sparse
        best = np.maximum.reduceat(sparse.q_values(values), sparse.first[:-1].astype(int))
        off = sparse.nonterminal & (best != values)
        return np.abs(np.subtract(best, values, out=np.zeros(len(values)), where=off))

    def _queue(self, errors: Array) -> Rows:
        """The errors as a tournament, and the pairs that lead into each state."""
        levels = [np.pad(errors, (0, 2 ** (len(errors) - 1).bit_length() - len(errors)))]
        while len(levels[0]) > 1:
            levels.insert(0, levels[0].reshape(-1, 2).max(axis=1))
        into: Any = self._into
        tournament = np.concatenate([np.zeros(1), *levels])
        return tournament, into.indptr, into.indices, into.data, self._sparse.pair_states
