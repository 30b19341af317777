"""Building a model from transition and reward arrays, frames or dicts: `MDP.from_arrays`.

Labels are matched by `mdp.models.matching`. `AxisLabels` only decides which labels to match an
argument to, since a new model's labels may be given, or may be those of its first frame.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, sparse_rows
from mdp.builders.assemble import assemble_rows, check_size
from mdp.builders.rows import Rows
from mdp.builders.stages import NO_CHOICE
from mdp.errors import ModelError
from mdp.models import arguments
from mdp.models.arguments import read_numbers
from mdp.models.labels import Labels, sorted_labels
from mdp.models.matching import (
    are_indices,
    by_label,
    depth,
    find_labels,
    is_default_index,
    is_dict,
    is_labelled,
    match_labels,
    take_positions,
)
from mdp.models.measures import find_objective, objective_rewards
from mdp.models.model import MDP

# For each layout: its shape, and the transposition that puts (state, action, next state) in order.
_LAYOUTS = {
    "state_first": ("(S, A, S)", (0, 1, 2)),
    "action_first": ("(A, S, S)", (1, 0, 2)),
    "action_last": ("(S, S, A)", (0, 2, 1)),
}
_LOOSE_SPELLINGS = (str, lambda label: str(label).strip().casefold())


def from_arrays(
    transitions: Any,
    rewards: Any,
    *,
    then: Any,
    layout: str | None,
    available: Any,
    state_labels: Iterable[Hashable] | None,
    action_labels: Iterable[Hashable] | None,
    start: Any,
    terminal: Any,
    features: Any,
    **settings: Any,
) -> MDP:
    """Align labelled arguments, check their shapes, and build the model; see `MDP.from_arrays`."""
    if layout is not None and layout not in _LAYOUTS:
        raise ModelError(f"layout must be one of {', '.join(_LAYOUTS)}, not {layout!r}")
    states, actions = AxisLabels(state_labels, "state"), AxisLabels(action_labels, "action")
    later, frame_axes = _list_stages(then), None
    if later and any(map(_has_labels, [transitions, *later])):
        transitions, later, frame_axes = _align_stages(transitions, later, layout, states, actions)
    if later := _read_stages(later):
        n_states = later[-1].shape[1]
        if _is_sparse(transitions) and not sp.issparse(transitions):
            layout = layout or "action_first"
        matrix = _as_matrix("transitions", transitions, None if frame_axes else layout, n_states)
    else:
        matrix, layout = read_transitions(transitions, layout, states, actions)
        n_states = matrix.shape[1]
    n_actions = matrix.shape[0] // n_states
    labels = states.model_labels(n_states), actions.model_labels(n_actions)

    def read(given: Any, name: str) -> Array:
        if frame_axes and (frame := _as_pair_frame(given, layout)) is not None:
            given = by_label(frame, name, *frame_axes)
        elif frame_axes and _has_labels(given) and _is_by_column(given, matrix, n_actions):
            raise ModelError(f"give {name} as (S, A), or in the same form as transitions")
        return _read_amounts(given, name, matrix, layout, states, actions)

    measures = {}
    if _is_dict_of_measures(rewards, states, actions):
        find_objective(rewards)
        for name, part in rewards.items():
            measures[name] = read(part, repr(name))
        rewards = objective_rewards(measures)
    else:
        rewards = read(rewards, "rewards")
    available = _read_available(_arrange(available, "available", (states, actions), False), *labels)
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
    # These three arguments may use the frames' labels, even if the model's are only indices.
    terminal = arguments.read_terminal(terminal, states.labels_for(terminal))
    if start is not None:
        start = arguments.read_start(start, states.labels_for(start), terminal)
    if is_dict(features) or is_labelled(features):
        features = arguments.read_features(features, states.labels_for(features))
    stages = _in_stages(rows, matrix.shape[1], later)
    return assemble_rows(*stages, start=start, terminal=terminal, features=features, **settings)


def _list_stages(then: Any) -> list[Any]:
    if then is None:
        return []
    is_list = isinstance(then, list | tuple) and not (then and depth(then[0]) == 1)
    return list(then) if is_list else [then]


def _has_labels(given: Any) -> bool:
    parts = given if isinstance(given, list | tuple) else [given]
    return any(is_labelled(part) or is_dict(part) for part in parts)


def _is_frame(given: Any) -> bool:
    return is_labelled(given) and given.ndim == 2


def _as_pair_frame(given: Any, layout: str | None) -> Any:
    """Return a frame indexed by (state, action), from one or from a dict of frames, or None."""
    if _is_frame(given) and given.index.nlevels == 2:
        return given if layout in (None, "state_first") else None
    if is_dict(given) and given and all(map(_is_frame, given.values())) and layout != "action_last":
        import pandas as pd

        stacked = pd.concat(given)
        return stacked if layout == "state_first" else stacked.swaplevel()
    return None


def _is_by_column(given: Any, matrix: Any, n_actions: int) -> bool:
    """Whether amounts have an axis for the columns of `matrix`, as well as states and actions."""
    return depth(given) == 3 or (
        _is_frame(given) and n_actions > 1 and len(given) == matrix.shape[0]
    )


def _align_stages(
    transitions: Any, later: list[Any], layout: str | None, states: AxisLabels, actions: AxisLabels
) -> tuple[Any, list[Array], tuple[Labels | None, Labels]]:
    """Match each frame's rows to the columns of the one before, and the last's columns to states.

    Returns:
        The first stage as a sparse matrix, the later ones, and the labels of the first's two axes.
    """
    first = _as_pair_frame(transitions, layout)
    if first is None or not all(map(_is_frame, later)):
        raise ModelError(
            "to match post-decision states by label, give every stage of then as a frame, and "
            "transitions as a frame indexed by (state, action) or a dict of action to frame. Or "
            "give them all as arrays, which are read by position"
        )
    pairs = _pair_labels(first.index, states, actions)
    states.transitions_are_read = actions.transitions_are_read = True
    rows = [Labels(frame.columns, "post-decision state") for frame in [first, *later[:-1]]]
    stages = [by_label(frame, f"then[{k}]", rows[k]) for k, frame in enumerate(later[:-1])]
    last, name = later[-1], f"then[{len(later) - 1}]"
    known = next(iter(states.known()), Labels(first.index.unique(0)))
    columns = states.order_for(last.columns) or known
    entered = match_labels(last.columns, columns, name, allow_missing=True)
    stages.append(take_positions(by_label(last, name, rows[-1]), entered, axis=1, fill=0))
    if stages[-1].shape[1] != len(known):
        raise ModelError(f"there are {len(known)} states, but {name} has {last.shape[1]} columns")
    matrix = read_numbers("transitions", by_label(first, "transitions", pairs, fill=0))
    return sp.csr_array(matrix), stages, (pairs, rows[0])


def _read_stages(given: list[Any]) -> list[Any]:
    """Return the later stages as CSR arrays."""
    stages = []
    for k, matrix in enumerate(given):
        matrix = matrix if sp.issparse(matrix) else read_numbers(f"then[{k}]", matrix)
        if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind == "c":
            raise ModelError(f"then[{k}] must be a matrix of real numbers, not {matrix!r:.80}")
        stages.append(sp.csr_array(matrix))
    return stages


def _in_stages(first: Rows, width: int, later: list[Any]) -> list[Rows]:
    """Return the rows of every stage, with nodes for next states. `first` has `width` columns."""
    stages, n_nodes = [first], len(first.state_labels)
    for k, matrix in enumerate(later):
        if matrix.shape[0] != width:
            before = f"then[{k - 1}]" if k else "transitions"
            raise ModelError(
                f"{before} leads to {width} post-decision states, but then[{k}] has "
                f"{matrix.shape[0]} rows"
            )
        stages[-1].next_states[:] += n_nodes
        labels, available = (Labels(range(width)), NO_CHOICE), np.ones((width, 1), bool)
        entries = (
            matrix.indices[: matrix.nnz].astype(np.uint32),
            matrix.data[: matrix.nnz].astype(float),
        )
        stages.append(
            Rows(*labels, available, matrix.indptr.copy(), *entries, np.zeros(width), False)
        )
        n_nodes, width = n_nodes + width, matrix.shape[1]
    return stages


def read_transitions(
    given: Any, layout: str | None, states: AxisLabels, actions: AxisLabels
) -> tuple[Any, str | None]:
    """Return the transitions as a CSR array with row `s * A + a`, and the layout that they had."""
    by_action = _is_sparse(given) and not sp.issparse(given)
    if is_dict(given):
        by_action = all(depth(x) == 2 and not is_dict(x) for x in given.values())
    layout = layout or ("action_first" if by_action else None)
    parts = given.values() if is_dict(given) else given if isinstance(given, list | tuple) else []

    if parts and all(is_dict(part) and all(map(is_dict, part.values())) for part in parts):
        matrix = _from_nested_dicts(given, layout, states, actions)
    else:
        if layout == "action_first" and states.labels is None:
            states.labels = _states_of_incomplete_frames(list(filter(is_labelled, parts)))
        if is_labelled(given) and given.ndim == 2 == given.index.nlevels:
            states.labels = states.labels or _states_of_incomplete_frames([given.droplevel(1)])
            given = _arrange(given, "transitions", (states, actions, states), 0)
            given = sp.csr_array(read_numbers("transitions", given))
        given = _arrange(given, "transitions", _axes_by_ndim(states, actions, layout)[3], 0)
        matrix = _as_matrix("transitions", given, layout)
    states.transitions_are_read = actions.transitions_are_read = True
    return matrix, layout


def _from_nested_dicts(
    given: Any, layout: str | None, states: AxisLabels, actions: AxisLabels
) -> Any:
    """Convert dicts of dicts of probabilities, in a dict or a list, without making them dense."""
    order = _axis_order("nested dicts of transitions", layout)
    axes = _axes_by_ndim(states, actions, layout)[3]
    outer = given if is_dict(given) else dict(enumerate(given))
    rows = [(key, middle, row) for key, part in outer.items() for middle, row in part.items()]
    keys = [
        list(outer),
        [middle for _, middle, _ in rows],
        [inner for _, _, row in rows for inner in row],
    ]
    labelled = range(0 if is_dict(given) else 1, 3)
    for axis in states, actions:
        seen = [key for level in labelled if axes[level] is axis for key in keys[level]]
        axis.labels_of_dict(dict.fromkeys(seen or outer))
    sizes = [len(axis.known()[0]) for axis in axes]
    if len(outer) != sizes[0] and not is_dict(given):
        raise ModelError(
            f"there are {sizes[0]} {axes[0].kind}s, but {len(outer)} dicts of transitions"
        )
    indices = [
        axes[level].positions_of(keys[level]) if level in labelled else np.arange(len(outer))
        for level in range(3)
    ]
    counts = [len(row) for _, _, row in rows]
    indices[0] = indices[0].repeat([len(part) for part in outer.values()]).repeat(counts)
    indices[1] = indices[1].repeat(counts)
    state, action, next_state = (indices[level] for level in order)
    n_states, n_actions = sizes[order[0]], sizes[order[1]]
    probabilities = read_numbers("transitions", [p for _, _, row in rows for p in row.values()])
    if probabilities.ndim != 1:
        raise ModelError(
            "the innermost dicts of transitions must hold one probability for each key"
        )
    check_size(n_states, n_actions, probabilities.size)
    entries = probabilities, (state * n_actions + action, next_state)
    return sp.csr_array(entries, shape=(n_states * n_actions, n_states))


def _labels_of_keys(keys: Collection[Any], kind: str) -> Labels:
    """Return distinct keys as labels in their own order, unless they are 0, 1, 2, ... in any."""
    return Labels(range(len(keys)) if set(keys) == set(range(len(keys))) else keys, kind)


def _states_of_incomplete_frames(frames: list[Any]) -> Labels | None:
    """Return all the states of (S, S) frames, or None if the first frame has a row for each.

    A crosstab has no row for a state that was never left, and no column for one never entered.
    """
    seen: dict[Hashable, None] = {}
    for frame in (frame for frame in frames if frame.ndim == 2):
        rows, columns = (axis.unique() for axis in frame.axes)
        are_numbers = rows.dtype.kind in "iu" and columns.dtype.kind in "iu"
        is_square = len(rows) == len(columns)
        defaults = [is_default_index(axis) and axis.name is None for axis in frame.axes]
        has_row = find_labels(columns, Labels(rows), _LOOSE_SPELLINGS) >= 0
        if any(defaults):
            is_ambiguous = are_numbers and not has_row.all()
        else:
            is_ambiguous = bool(rows.name and columns.name) and not (are_numbers or has_row.any())
        if is_square and is_ambiguous:
            raise ModelError(
                f"a frame has the rows {Labels(rows)} and the columns {Labels(columns)}, which "
                "could be the same states or different ones. Pass state_labels, or its "
                ".to_numpy() to read it by position"
            )
        if all(defaults) or (any(defaults) and is_square):
            continue
        seen |= dict.fromkeys(rows)
        # Columns such as "to A" and "to B" are other names for the rows, and not other states.
        if has_row.any() or are_numbers or not is_square:
            seen |= dict.fromkeys(columns[~has_row])
    if not seen or len(seen) <= len(frames[0].index.unique()):
        return None
    return _labels_of_keys(sorted_labels(list(seen), "state")[0], "state")


def read_amounts(given: Any, name: str, model: MDP) -> Array:
    """Read rewards or a measure for an existing model, as (S, A) or one for each outcome."""
    states, actions = (
        AxisLabels(model.state_labels, "state"),
        AxisLabels(model.action_labels, "action"),
    )
    stored = model.outcomes.stages[0]
    matrix = sparse_rows(stored.indptr, stored.next_states(), stored.probabilities, stored.n_states)
    if depth(given) == 3 and not _is_sparse(given):
        raise ModelError(
            f"for each outcome, give {name} as a sparse (S*A, S) matrix or A of (S, S)"
        )
    amounts = _read_amounts(given, name, matrix, None, states, actions)
    return amounts if amounts.ndim == 1 else np.where(model.available, amounts, 0.0)


def is_by_outcome(given: Any, model: MDP) -> bool:
    """Whether rewards for an existing model may depend on the next state."""
    shape = getattr(given, "shape", None)
    return (
        _is_sparse(given)
        or shape == (model.available.size, model.n_states) != model.available.shape
    )


def _axes_by_ndim(
    states: AxisLabels, actions: AxisLabels, layout: str | None
) -> dict[int, list[AxisLabels]]:
    """Map the number of axes of an argument to what each of those axes stands for."""
    by_pair, order = (states, actions, states), _LAYOUTS[layout or "state_first"][1]
    return {1: [states], 2: [states, actions], 3: [by_pair[order.index(i)] for i in range(3)]}


def _is_dict_of_measures(rewards: Any, *axes: AxisLabels) -> bool:
    """Whether `rewards` is a dict of measures, rather than one keyed by state or by action."""
    if not is_dict(rewards) or not all(isinstance(key, str) for key in rewards):
        return False
    known = [names for axis in axes for names in axis.known()]
    test = all if "reward" in rewards or "cost" in rewards else any
    return not any(test(key in names for key in rewards) for names in known)


def _read_amounts(
    given: Any, name: str, matrix: Any, layout: str | None, states: AxisLabels, actions: AxisLabels
) -> Array:
    """Read rewards or a measure into a new array: (S, A), or one for each entry of `matrix`."""
    n_states, n_actions = len(states.known()[0]), len(actions.known()[0])
    if matrix.shape[1] == n_states and (layout == "action_first" or is_labelled(given)):
        given = _with_unused_states(given, matrix, states)
    if is_labelled(given) and given.shape == matrix.shape != (n_states, n_actions):
        given = _arrange(given, name, (states, actions, states))
    elif is_labelled(given) and given.ndim == 1 and actions.identifies(given.index, states):
        raise ModelError(f"{name} is labelled by action: give it a row for each state, (S, A)")
    given = _arrange(given, name, _axes_by_ndim(states, actions, layout).get(depth(given), []))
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
    amounts = _as_matrix(
        name, given, None if _is_sparse(given) else layout, n_states * (matrix.shape[1] != n_states)
    )
    if amounts.shape[1] != matrix.shape[1] != n_states:
        raise ModelError(
            f"transitions lead to {matrix.shape[1]} post-decision states, but {name} are for "
            f"{amounts.shape[1]}. For amounts that depend on the next state, give their "
            f"({n_states}, {n_actions}) expectation, or use from_function"
        )
    if amounts.shape != matrix.shape:
        n_pairs, n_columns = amounts.shape
        raise ModelError(
            f"{name} are for {n_columns} states and {n_pairs // n_columns} actions, "
            f"but transitions are for {n_states} and {n_actions}"
        )
    return _amounts_by_outcome(amounts, matrix)


def _with_unused_states(given: Any, matrix: Any, states: AxisLabels) -> Any:
    """Add to frames of amounts the rows of states never left, and columns of any never entered."""
    parts = given.values() if is_dict(given) else given if isinstance(given, list | tuple) else ()
    if parts and all(is_labelled(part) and part.ndim == 2 for part in parts):
        padded = [_with_unused_states(part, matrix, states) for part in parts]
        return dict(zip(given, padded, strict=True)) if is_dict(given) else padded
    if not is_labelled(given) or states.labels is None:
        return given
    n_states = matrix.shape[1]
    is_left = np.diff(matrix.indptr).reshape(n_states, -1).any(axis=1)
    is_entered = np.bincount(matrix.indices, minlength=n_states) > 0
    for axis, (index, is_used) in enumerate(zip(given.axes, (is_left, is_entered), strict=False)):
        found = find_labels(index, states.labels)
        # Columns that number the actions must not be taken for states.
        are_actions = axis == 1 and len(index) * n_states == matrix.shape[0]
        if are_actions or not index.is_unique or (found < 0).any():
            break
        if is_used[missing := np.setdiff1d(np.arange(n_states), found)].any():
            break
        if missing.size:
            labels = [*index, *map(states.labels.__getitem__, missing)]
            given = given.reindex(labels, axis=axis, fill_value=0)
    return given


def _amounts_by_outcome(amounts: Any, matrix: Any) -> Array:
    """Return the entries of `amounts` at the positions that `matrix` stores."""
    pairs = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    if pairs.size == 0:
        return np.empty(0)
    rewards = np.asarray(amounts[pairs, matrix.indices[: matrix.nnz]], np.float64)
    # A non-finite reward is an error even on an impossible outcome. Copy it to the possible
    # outcomes of its state-action pair, so that validation reports it.
    non_finite = np.flatnonzero(~np.isfinite(amounts.data))
    if non_finite.size:
        by_pair = np.zeros(matrix.shape[0])
        by_pair[np.searchsorted(amounts.indptr, non_finite, side="right") - 1] = amounts.data[
            non_finite
        ]
        rewards = np.where(by_pair[pairs] == 0, rewards, by_pair[pairs])
    return rewards


def _is_sparse(given: Any) -> bool:
    """Whether `given` is a sparse matrix or a collection of them."""
    if isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object):
        return any(map(sp.issparse, given))
    return sp.issparse(given)


def _as_matrix(name: str, given: Any, layout: str | None, n_states: int = 0) -> Any:
    """Convert `given` to a CSR array with row `s * A + a`, which may share its memory.

    If `n_states` is given, the columns are post-decision states, and may be any number.
    """
    if not _is_sparse(given):
        return _from_dense(name, read_numbers(name, given), layout, n_states)
    expected = "state_first" if sp.issparse(given) else "action_first"
    if layout not in (None, expected):
        raise ModelError(f"sparse {name} in this form are {expected!r}, not {layout!r}")
    if not sp.issparse(given):
        given = _interleave(name, given, n_states)
    if given.ndim != 2 or 0 in given.shape or given.shape[0] % (n_states or given.shape[1]):
        shape = _expected_shape("(S*A, S)", n_states)
        raise ModelError(f"one sparse matrix of {name} must be {shape}, not {given.shape}")
    if given.dtype.kind == "c":
        raise ModelError(f"{name} hold complex numbers")
    n_states = n_states or given.shape[1]
    check_size(n_states, given.shape[0] // n_states, given.nnz)
    return sp.csr_array(given)


def _expected_shape(shape: str, n_states: int) -> str:
    """Describe a shape. With stages, its axis of next states is one of P post-decision states."""
    if not n_states:
        return shape
    return "P".join(shape.rsplit("S", 1)) + f", where then's last matrix gives S = {n_states}"


def _interleave(name: str, matrices: Any, n_states: int) -> Any:
    """Combine one (S, S) matrix for each action into one matrix with row `s * A + a`."""
    shapes = [np.shape(matrix) for matrix in matrices]
    if set(shapes) != {(n_states, shapes[0][-1]) if n_states else (shapes[0][0],) * 2}:
        shape = _expected_shape("(S, S)", n_states)
        raise ModelError(f"the matrices of {name} must all be {shape}, not {shapes}")
    n_states = shapes[0][0]
    check_size(n_states, len(shapes), 0)
    stacked = sp.vstack([sp.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(-1, n_states).T.ravel()]


def _axis_order(what: str, layout: str | None) -> tuple[int, int, int]:
    """Return the axes that hold the state, the action and the next state."""
    if layout is None:
        choices = ", ".join(f"{layout!r} {shape}" for layout, (shape, _) in _LAYOUTS.items())
        raise ModelError(
            f"{what} need a layout, because one array can be valid in several: {choices}"
        )
    return _LAYOUTS[layout][1]


def _from_dense(name: str, dense: Array, layout: str | None, n_states: int) -> Any:
    axes, shape = _axis_order(f"dense {name}", layout), _LAYOUTS[str(layout)][0]
    ordered = dense.transpose(axes) if dense.ndim == 3 else dense
    if dense.ndim != 3 or dense.size == 0 or ordered.shape[0] != (n_states or ordered.shape[2]):
        shape = _expected_shape(shape, n_states)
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


class AxisLabels:
    """The labels in which the arguments may name the states, or the actions.

    Attributes:
        labels: The model's labels, once they are known.
        frame_labels: The first pandas index read that uses none of `labels`. Its order becomes the
            model's, and later arguments may use either set of labels.
        transitions_are_read: From then on, labels unrelated to the transitions' are refused.
    """

    def __init__(self, labels: Iterable[Hashable] | None, kind: str) -> None:
        self.kind = kind
        self.labels = None if labels is None else Labels(labels, kind)
        self.frame_labels = self.labels.aliases if self.labels else None
        self.transitions_are_read = False
        self._column_labels: Labels | None = None  # Other names, such as "to A", for next states.
        self._in_use: Labels | None = None  # The labels of the last index that had any.

    def known(self) -> list[Labels]:
        """Return the sets of labels known so far, the model's first."""
        return [labels for labels in (self.labels, self.frame_labels) if labels]

    def used_by(self, index: Any) -> Labels | None:
        """Return the known set of labels that a pandas index uses, if any."""
        return next((labels for labels in self.known() if _uses(index, labels)), None)

    def identifies(self, index: Any, other: AxisLabels) -> bool:
        """Whether the labels of a pandas index show that it is this axis, and not `other`."""
        labels = self.used_by(index)
        return bool(labels and not are_indices(labels) and not other.used_by(index))

    def order_for(self, index: Any) -> Labels | None:
        """Return the labels to match a pandas index to, or None to read it by position."""
        if is_default_index(index):
            return self.labels
        labels = self.used_by(index)
        fits = index.is_unique and len(index) == len(self.labels or index)
        if not labels and self._in_use and (find_labels(index, self._in_use) >= 0).any():
            match_labels(list(index), self._in_use, f"a frame's {self.kind}s")
        if not labels and self._in_use and not are_indices(self._in_use):
            if self._column_labels is None and fits and not self.transitions_are_read:
                self._column_labels = Labels(index, self.kind)
            if self._column_labels and _uses(index, self._column_labels):
                return self._column_labels
            raise ModelError(
                f"a frame's {self.kind}s are {Labels(index.unique())}, and those before it were "
                f"{self._in_use}. Use the same labels, or its .to_numpy() to read it by position"
            )
        if not labels and self.frame_labels is None and fits:
            numbers = Labels(range(len(index)), self.kind)
            labels = numbers if _uses(index, numbers) else Labels(index, self.kind)
            self.frame_labels = labels
        self._in_use = labels or self._in_use
        return labels

    def labels_of_dict(self, keys: Collection[Any]) -> Labels:
        """Return the labels to match a dict's keys to. The first dict's become the model's."""
        if not self.known():
            self.labels = _labels_of_keys(keys, self.kind)
        uses_frames = self.frame_labels and next(iter(keys), None) in self.frame_labels
        self._in_use = self.known()[-1 if uses_frames else 0]
        return self._in_use

    def positions_of(self, keys: list[Any]) -> Array:
        """Return the position of each of these keys of the transitions' dicts."""
        labels = self.labels_of_dict(keys)
        if ((found := find_labels(keys, labels)) < 0).any():
            raise ModelError(f"in transitions, {labels.unknown_message(keys[found.argmin()])}")
        return found

    def model_labels(self, n: int) -> Labels:
        """Return the model's `n` labels, which are 0, 1, 2, ... unless others were given."""
        if self.labels is None:
            self.labels = Labels(range(n), self.kind)
        if len(self.labels) != n:
            raise ModelError(
                f"there are {n} {self.kind}s, but {len(self.labels)} {self.kind}_labels"
            )
        if self.frame_labels and self.frame_labels != self.labels:
            self.labels.aliases = self.frame_labels
        return self.labels

    def labels_for(self, given: Any) -> Labels:
        """Return the set of labels that a `start`, `terminal` or `features` argument uses."""
        assert self.labels is not None
        if is_labelled(given) and (given.ndim > 1 or given.values.dtype.kind in "biuf"):
            return self.order_for(given.index) or self.labels
        if self.frame_labels is None or isinstance(given, np.ndarray | Iterator):
            return self.labels
        is_single = any(given in x for x in self.known()) or not isinstance(given, Collection)
        listed = [given] if is_single else list(given)
        in_model, in_frames = ([labels.find(x) for x in listed] for labels in self.known())
        if None not in in_model + in_frames and in_model != in_frames:
            raise ModelError(
                f"{given!r:.80} could be read in the model's labels, {self.labels}, or in the "
                f"frames', {self.frame_labels}. Pass the latter as {self.kind}_labels to use them"
            )
        return self.frame_labels if None in in_model and None not in in_frames else self.labels


def _uses(index: Any, labels: Labels) -> bool:
    """Whether a pandas index is written in `labels`, though some of its entries may be wrong."""
    if is_default_index(index):
        return False
    found = find_labels(index, labels, _LOOSE_SPELLINGS) >= 0
    # An index 1 to n overlaps the numbering 0 to n - 1 without being written in it.
    return bool(found.all() if len(index) == len(labels) and are_indices(labels) else found.any())


def _arrange(given: Any, name: str, axes: Sequence[AxisLabels], fill: Any = None) -> Any:
    """Return `given` with each frame or dict in it reordered to follow `axes`, without labels."""
    if is_labelled(given):
        return _arrange_frame(given, name, axes, fill)
    if not axes or not (is_dict(given) or isinstance(given, list | tuple)) or not given:
        return given
    axis, *inner = axes
    if is_dict(given):
        labels = axis.labels_of_dict(given)
        allow_missing = fill is not None and not inner
        positions = match_labels(list(given), labels, name, allow_missing=allow_missing)
        assert positions is not None  # A list is always matched by label.
        entries = [*given.values(), fill]
        given = [entries[position] for position in positions.tolist()]
    return [_arrange(part, name, inner, fill) for part in given] if inner else given


def _arrange_frame(given: Any, name: str, axes: Sequence[AxisLabels], fill: Any) -> Any:
    if len(axes) == 3 and given.ndim == 2:
        pairs = _pair_labels(given.index, axes[0], axes[1])
        return by_label(given, name, pairs, axes[2].order_for(given.columns), fill=fill)
    if given.ndim == len(axes) == 2:
        rows, columns = axes
        if columns.identifies(given.index, rows) or rows.identifies(given.columns, columns):
            given = given.T
    orders = [axis.order_for(index) for axis, index in zip(axes, given.axes, strict=False)]
    return by_label(given, name, *orders, fill=fill)


def _pair_labels(index: Any, states: AxisLabels, actions: AxisLabels) -> Labels | None:
    """Return the labels to match an index of state-action pairs to, or None to use position."""
    if states.known() and actions.known():
        pairs = Labels(product(states.known()[0], actions.known()[0]), "pair")
        if _uses(index, pairs):
            return pairs
    if index.nlevels != 2:
        return None
    first, second = (index.unique(level) for level in range(2))
    levels = states.order_for(first) or first, actions.order_for(second) or second
    return Labels(product(*levels), "pair")
