"""Reading the arrays of `MDP.from_arrays`."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, sparse_rows
from mdp.builders.assemble import assemble_rows, check_size
from mdp.builders.axes import AxisLabels, arrange
from mdp.builders.rows import Rows
from mdp.errors import ModelError
from mdp.models import arguments
from mdp.models.arguments import read_numbers
from mdp.models.labels import Labels
from mdp.models.matching import depth, is_dict, is_labelled
from mdp.models.measures import find_objective, objective_rewards
from mdp.models.model import MDP

# For each layout: its shape, and the transposition that puts (state, action, next state) in order.
_LAYOUTS = {
    "state_first": ("(S, A, S)", (0, 1, 2)),
    "action_first": ("(A, S, S)", (1, 0, 2)),
    "action_last": ("(S, S, A)", (0, 2, 1)),
}


def from_arrays(
    transitions: Any,
    rewards: Any,
    *,
    layout: str | None,
    available: Any,
    state_labels: Iterable[Hashable] | None,
    action_labels: Iterable[Hashable] | None,
    start: Any,
    terminal: Any,
    features: Any,
    **settings: Any,
) -> MDP:
    """Match whatever has labels, check the shapes, and build; see `MDP.from_arrays`."""
    if layout is not None and layout not in _LAYOUTS:
        raise ModelError(f"layout must be one of {', '.join(_LAYOUTS)}, not {layout!r}")
    states, actions = AxisLabels(state_labels, "state"), AxisLabels(action_labels, "action")
    by_action = _is_sparse(transitions) and not sp.issparse(transitions)
    if is_dict(transitions):
        by_action = all(depth(x) == 2 and not is_dict(x) for x in transitions.values())
    layout = layout or ("action_first" if by_action else None)
    by_pair, axes = (states, actions, states), _axes(states, actions, layout)

    if is_labelled(transitions) and transitions.ndim == 2 == transitions.index.nlevels:
        transitions = sp.csr_array(
            read_numbers("transitions", arrange(transitions, "transitions", by_pair, 0))
        )
    transitions = arrange(transitions, "transitions", axes[3], 0)
    matrix = _as_matrix("transitions", transitions, layout)
    n_states, n_actions = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
    labels = states.model_labels(n_states), actions.model_labels(n_actions)
    measures = {}
    if _are_named(rewards, states, actions):
        find_objective(rewards)
        for name, part in rewards.items():
            measures[name] = _read_amounts(part, repr(name), matrix, layout, states, actions)
        rewards = objective_rewards(measures)
    else:
        rewards = _read_amounts(rewards, "rewards", matrix, layout, states, actions)
    available = _read_available(arrange(available, "available", axes[2], False), *labels)
    rows = Rows(
        *labels,
        available,
        matrix.indptr.copy(),
        matrix.indices[: matrix.nnz].astype(np.uint32),
        matrix.data[: matrix.nnz].astype(np.float64),
        rewards.ravel(),
        per_outcome=rewards.ndim == 1,
        measures=measures,
    )
    # The model's own labels may be only numbers, where these three use the frames' names.
    terminal = arguments.read_terminal(terminal, states.labels_for(terminal))
    if start is not None:
        start = arguments.read_start(start, states.labels_for(start), terminal)
    if is_dict(features) or is_labelled(features):
        features = arguments.read_features(features, states.labels_for(features))
    return assemble_rows(rows, start=start, terminal=terminal, features=features, **settings)


def read_amounts(given: Any, name: str, model: MDP) -> Array:
    """Rewards for a model that exists: (S, A), or one for each of its outcomes."""
    states, actions = (
        AxisLabels(model.state_labels, "state"),
        AxisLabels(model.action_labels, "action"),
    )
    stored = model.outcomes
    matrix = sparse_rows(stored.indptr, stored.next_states(), stored.probabilities, model.n_states)
    if depth(given) == 3 and not _is_sparse(given):
        raise ModelError(
            f"for each outcome, give {name} as a sparse (S*A, S) matrix or A of (S, S)"
        )
    amounts = _read_amounts(given, name, matrix, None, states, actions)
    return amounts if amounts.ndim == 1 else np.where(model.available, amounts, 0.0)


def _axes(
    states: AxisLabels, actions: AxisLabels, layout: str | None
) -> dict[int, list[AxisLabels]]:
    """What the axes of an argument stand for, by how many it has."""
    by_pair, order = (states, actions, states), _LAYOUTS[layout or "state_first"][1]
    return {1: [states], 2: [states, actions], 3: [by_pair[order.index(i)] for i in range(3)]}


def _are_named(rewards: Any, *axes: AxisLabels) -> bool:
    """Whether `rewards` is a dict of named amounts, and not one by state or by action."""
    if not is_dict(rewards) or not all(isinstance(key, str) for key in rewards):
        return False
    known = [names for axis in axes for names in axis.known()]
    test = all if "reward" in rewards or "cost" in rewards else any
    return not any(test(key in names for key in rewards) for names in known)


def _read_amounts(
    given: Any, name: str, matrix: Any, layout: str | None, states: AxisLabels, actions: AxisLabels
) -> Array:
    """A new array of the (S, A) rewards or amounts, or of one for each entry of `matrix`."""
    n_states, n_actions = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
    if is_labelled(given) and given.shape == matrix.shape != (n_states, n_actions):
        given = arrange(given, name, (states, actions, states))
    elif is_labelled(given) and given.ndim == 1 and actions.identifies(given.index, states):
        raise ModelError(f"{name} is labelled by action: give it a row for each state, (S, A)")
    given = arrange(given, name, _axes(states, actions, layout).get(depth(given), []))
    if sp.issparse(given) and given.shape in ((n_states,), (n_states, n_actions)):
        given = given.toarray()
    elif sp.issparse(given) and layout == "action_first" and n_actions > 1:
        raise ModelError(
            f"beside a matrix for each action, sparse {name} are ({n_states}, {n_actions}) or a "
            f"list of one matrix for each action, not one of shape {given.shape}"
        )
    if not _is_sparse(given):
        given = read_numbers(name, given)
        if given.shape in ((n_states,), (n_states, n_actions)):
            return np.broadcast_to(given.reshape(n_states, -1), (n_states, n_actions)).copy()
        if given.shape == matrix.shape:
            given = sp.csr_array(given)
        elif given.ndim != 3:
            raise ModelError(
                f"{name} must have shape ({n_states},), ({n_states}, {n_actions}) or that of "
                f"transitions, not {given.shape}"
            )
    paid = _as_matrix(name, given, None if _is_sparse(given) else layout)
    if paid.shape != matrix.shape:
        raise ModelError(
            f"{name} are for {paid.shape[1]} states and {paid.shape[0] // paid.shape[1]} actions, "
            f"but transitions are for {n_states} and {n_actions}"
        )
    return _each_outcome(paid, matrix)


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


def _read_available(available: Any, states: Labels, actions: Labels) -> Array:
    shape = len(states), len(actions)
    if available is None:
        return np.ones(shape, dtype=bool)
    flags = read_numbers("available", available.toarray() if sp.issparse(available) else available)
    if flags.shape != shape or not np.isin(flags, (0, 1)).all():
        raise ModelError(f"available must be a boolean array of shape {shape}")
    return flags.astype(bool)
