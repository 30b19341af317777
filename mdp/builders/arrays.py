"""Reading the arrays of `MDP.from_arrays`."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from mdp.builders.assemble import check_size
from mdp.builders.rows import Rows
from mdp.errors import ModelError
from mdp.labels import Labels
from mdp.options import read_numbers
from mdp.outcomes import Array

# For each layout: its shape, and the transposition that puts (state, action, next state) in order.
_LAYOUTS = {
    "state_first": ("(S, A, S)", (0, 1, 2)),
    "action_first": ("(A, S, S)", (1, 0, 2)),
    "action_last": ("(S, S, A)", (0, 2, 1)),
}


def read_arrays(
    transitions: Any,
    rewards: Any,
    layout: str | None,
    available: ArrayLike | None,
    state_labels: Iterable[Hashable] | None,
    action_labels: Iterable[Hashable] | None,
) -> Rows:
    """Check the arrays' shapes, and copy them into rows."""
    matrix = _as_matrix("transitions", transitions, layout)
    n_pairs, n_states = matrix.shape
    n_actions = n_pairs // n_states
    rows = {
        "state_labels": _read_labels(state_labels, n_states, "state"),
        "action_labels": _read_labels(action_labels, n_actions, "action"),
        "available": _read_available(available, (n_states, n_actions)),
    }
    if not _is_sparse(rewards):
        rewards = read_numbers("rewards", rewards)
        if rewards.shape in ((n_states,), (n_states, n_actions)):
            per_pair = np.broadcast_to(rewards.reshape(n_states, -1), (n_states, n_actions))
            return _rows(matrix, per_pair.flatten(), per_outcome=False, **rows)
        if rewards.shape == matrix.shape:
            rewards = sp.csr_array(rewards)
        elif rewards.ndim != 3:
            raise ModelError(
                f"rewards must have shape ({n_states},), ({n_states}, {n_actions}) or that of "
                f"transitions, not {rewards.shape}"
            )
    if layout is None and isinstance(transitions, list | tuple):
        layout = "action_first"
    paid = _as_matrix("rewards", rewards, layout)
    if paid.shape != matrix.shape:
        raise ModelError(
            f"rewards are for {paid.shape[1]} states and {paid.shape[0] // paid.shape[1]} actions, "
            f"but transitions are for {n_states} and {n_actions}"
        )
    return _rows(matrix, _each_outcome(paid, matrix), per_outcome=True, **rows)


def _rows(matrix: Any, rewards: Array, **others: Any) -> Rows:
    return Rows(
        indptr=matrix.indptr.copy(),
        next_states=matrix.indices[: matrix.nnz].astype(np.uint32),
        probabilities=matrix.data[: matrix.nnz].astype(np.float64),
        rewards=rewards,
        **others,
    )


def _each_outcome(paid: Any, matrix: Any) -> Array:
    """The entries of `paid` at the places where `matrix` stores one."""
    pairs = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    if pairs.size == 0:
        return np.empty(0)
    rewards = np.asarray(paid[pairs, matrix.indices[: matrix.nnz]], np.float64)
    # A reward that is not finite is a mistake even on an impossible outcome: let it be reported.
    spoiled = np.flatnonzero(~np.isfinite(paid.data))
    if spoiled.size:
        by_pair = np.zeros(matrix.shape[0])
        by_pair[np.searchsorted(paid.indptr, spoiled, side="right") - 1] = paid.data[spoiled]
        rewards = np.where(by_pair[pairs] == 0, rewards, by_pair[pairs])
    return rewards


def _is_sparse(given: Any) -> bool:
    """Whether `given` is a sparse matrix or a collection of them."""
    if isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object):
        return any(map(sp.issparse, given))
    return sp.issparse(given)


def _as_matrix(name: str, given: Any, layout: str | None) -> Any:
    """`given` as a CSR array with row `s * A + a`, which may share its memory."""
    if layout is not None and layout not in _LAYOUTS:
        raise ModelError(f"layout must be one of {', '.join(_LAYOUTS)}, not {layout!r}")
    if not _is_sparse(given):
        return _from_dense(name, read_numbers(name, given), layout)
    expected = "state_first" if sp.issparse(given) else "action_first"
    if layout not in (None, expected):
        raise ModelError(f"sparse {name} in this form are {expected!r}, not {layout!r}")
    if not sp.issparse(given):
        given = _interleave(name, given)
    if given.ndim != 2 or 0 in given.shape or given.shape[0] % given.shape[1]:
        raise ModelError(f"one sparse matrix of {name} must be (S*A, S), not {given.shape}")
    if given.dtype.kind == "c":
        raise ModelError(f"{name} hold complex numbers")
    check_size(given.shape[1], given.shape[0] // given.shape[1], given.nnz)
    return sp.csr_array(given)


def _interleave(name: str, matrices: Any) -> Any:
    """One matrix with row `s * A + a`, from one (S, S) matrix for each action."""
    shapes = [np.shape(matrix) for matrix in matrices]
    n_states = shapes[0][0]
    if set(shapes) != {(n_states, n_states)}:
        raise ModelError(f"the matrices of {name} must all be (S, S), not {shapes}")
    check_size(n_states, len(shapes), 0)
    stacked = sp.vstack([sp.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(-1, n_states).T.ravel()]


def _from_dense(name: str, dense: Array, layout: str | None) -> Any:
    if layout is None:
        choices = ", ".join(f"{layout!r} {shape}" for layout, (shape, _) in _LAYOUTS.items())
        raise ModelError(
            f"dense {name} need a layout, because one array can be valid in several: {choices}"
        )
    shape, axes = _LAYOUTS[layout]
    ordered = dense.transpose(axes) if dense.ndim == 3 else dense
    if dense.ndim != 3 or dense.size == 0 or ordered.shape[0] != ordered.shape[2]:
        raise ModelError(f"with layout={layout!r}, {name} must be {shape}, not {dense.shape}")
    return sp.csr_array(ordered.reshape(-1, ordered.shape[2]))


def _read_labels(labels: Iterable[Hashable] | None, n: int, kind: str) -> Labels:
    read = Labels(range(n) if labels is None else labels, kind)
    if len(read) != n:
        raise ModelError(f"there are {n} {kind}s, but {len(read)} {kind}_labels")
    return read


def _read_available(available: ArrayLike | None, shape: tuple[int, int]) -> Array:
    if available is None:
        return np.ones(shape, dtype=bool)
    flags = read_numbers("available", available)
    if flags.shape != shape or not np.isin(flags, (0, 1)).all():
        raise ModelError(f"available must be a boolean array of shape {shape}")
    return flags.astype(bool)
