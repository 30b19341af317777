"""Building a model from transition and reward arrays, frames or dicts: `MDP.from_arrays`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, sparse_rows
from mdp.builders.assemble import assemble_rows, check_size
from mdp.builders.axes import (
    AxisLabels,
    arrange,
    parts_of,
    states_of_incomplete_frames,
    with_unused_states,
)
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


class Axes(NamedTuple):
    """The axes of the transitions, which `layout` puts in order.

    Attributes:
        entered: The axis of next states: `states`, or else that of post-decision states.
    """

    states: AxisLabels
    actions: AxisLabels
    entered: AxisLabels
    layout: str | None = None

    def of(self, ndim: int) -> Sequence[AxisLabels]:
        """Return what each axis of an argument with `ndim` of them stands for."""
        if ndim != 3:
            return (self.states, self.actions)[:ndim] if ndim < 3 else ()
        order = _LAYOUTS[self.layout or "state_first"][1]
        return [self[:3][order.index(axis)] for axis in range(3)]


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
    states, actions = AxisLabels(state_labels, "state"), AxisLabels(action_labels, "action")
    later = _list_stages(then, transitions)
    entered = [*(AxisLabels(None, "post-decision state") for _ in later), states]
    axes = Axes(states, actions, entered[0], _read_layout(transitions, layout))
    transitions = _arrange_transitions(transitions, axes)
    later = [_read_stage(x, f"then[{k}]", entered[k : k + 2]) for k, x in enumerate(later)]
    n_states = later[-1].shape[1] if later else None
    matrix = _as_matrix("transitions", transitions, axes.layout, n_states)
    n_states = n_states or matrix.shape[1]
    labels = states.model_labels(n_states), actions.model_labels(matrix.shape[0] // n_states)

    measures = {}
    if _is_dict_of_measures(rewards, states, actions):
        find_objective(rewards)
        measures = {name: _read_amounts(x, repr(name), matrix, axes) for name, x in rewards.items()}
        rewards = objective_rewards(measures)
    else:
        rewards = _read_amounts(rewards, "rewards", matrix, axes)
    stages = [Rows(*_entries(matrix), rewards, None, measures, *labels)]
    n_nodes, width = n_states, matrix.shape[1]
    for k, stage in enumerate(later):
        if stage.shape[0] != width:
            raise ModelError(
                f"{f'then[{k - 1}]' if k else 'transitions'} leads to {width} post-decision "
                f"states, but then[{k}] has {stage.shape[0]} rows"
            )
        stages[k].next_states[:] += n_nodes
        names = next(iter(entered[k].known()), None)
        stages.append(Rows(*_entries(stage), np.zeros((width, 1)), state_labels=names))
        n_nodes, width = n_nodes + width, stage.shape[1]

    available = _read_available(arrange(available, "available", axes.of(2), False), *labels)
    # These three arguments may use the frames' labels, even if the model's are only indices.
    terminal = arguments.read_terminal(terminal, states.labels_for(terminal))
    if start is not None:
        start = arguments.read_start(start, states.labels_for(start), terminal)
    if is_dict(features) or is_labelled(features):
        features = arguments.read_features(features, states.labels_for(features))
    settings |= {"start": start, "terminal": terminal, "features": features}
    return assemble_rows(*stages, available=available, **settings)


def _entries(matrix: Any) -> tuple[Array, Array, Array]:
    """Return copies of the row pointers, columns and entries of a CSR array."""
    columns, entries = matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]
    return matrix.indptr.copy(), columns.astype(np.uint32), entries.astype(np.float64)


def _list_stages(then: Any, transitions: Any) -> list[Any]:
    """Return the matrices in `then`. Either every stage has labels, or none has."""
    is_list = isinstance(then, list | tuple) and not (then and depth(then[0]) == 1)
    later = [] if then is None else list(then) if is_list else [then]
    parts = parts_of(transitions)
    has_labels = is_labelled(transitions) or any(is_labelled(x) or is_dict(x) for x in parts)
    if any(is_labelled(stage) != has_labels for stage in later):
        raise ModelError(
            "to match post-decision states by label, give every stage of then as a frame, and "
            "transitions as a frame indexed by (state, action) or a dict of action to frame. Or "
            "give them all as arrays, which are read by position"
        )
    return later


def _read_stage(given: Any, name: str, axes: Sequence[AxisLabels]) -> Any:
    """Return a later stage as a CSR array, whose rows follow the columns of the one before."""
    matrix = given if sp.issparse(given) else read_numbers(name, arrange(given, name, axes, 0))
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind == "c":
        raise ModelError(f"{name} must be a matrix of real numbers, not {matrix!r:.80}")
    axes[1].transitions_are_read = True
    return sp.csr_array(matrix)


def read_square(given: Any, states: AxisLabels) -> Any:
    """Return a Markov chain's (S, S) array, frame or nested dicts as a CSR array."""
    axes = Axes(states, AxisLabels(None, "action"), states, "action_first")
    return _as_matrix("transitions", _arrange_transitions([given], axes), axes.layout, None)


def _read_layout(given: Any, layout: str | None) -> str | None:
    """Return the layout of the transitions, which some of their forms imply."""
    if layout is not None and layout not in _LAYOUTS:
        raise ModelError(f"layout must be one of {', '.join(_LAYOUTS)}, not {layout!r}")
    by_action = any(map(sp.issparse, parts_of(given)))
    if by_action or sp.issparse(given) or _is_by_pair(given):
        expected = "action_first" if by_action else "state_first"
        if layout not in (None, expected):
            raise ModelError(f"sparse transitions in this form are {expected!r}, not {layout!r}")
    elif is_dict(given):
        by_action = all(depth(part) == 2 and not is_dict(part) for part in given.values())
    return layout or ("action_first" if by_action else None)


def _is_by_pair(given: Any) -> bool:
    """Whether `given` is a frame indexed by (state, action)."""
    return is_labelled(given) and given.ndim == 2 == given.index.nlevels


def _is_sparse(given: Any) -> bool:
    """Whether `given` is a sparse matrix or a list of them."""
    return sp.issparse(given) or (not is_dict(given) and any(map(sp.issparse, parts_of(given))))


def _arrange_transitions(given: Any, axes: Axes) -> Any:
    """Return the transitions in the model's order, as dense or sparse arrays without labels."""
    states, parts = axes.states, parts_of(given)
    if parts and all(is_dict(part) and all(map(is_dict, part.values())) for part in parts):
        given = _from_nested_dicts(given, axes)
    else:
        frames = filter(is_labelled, parts if axes.layout == "action_first" else ())
        if axes.entered is states and states.labels is None:
            by_state = [given.droplevel(1)] if _is_by_pair(given) else list(frames)
            states.labels = states_of_incomplete_frames(by_state)
        is_by_pair, given = _is_by_pair(given), arrange(given, "transitions", axes.of(3), 0)
        given = sp.csr_array(read_numbers("transitions", given)) if is_by_pair else given
    for axis in axes[:3]:
        axis.transitions_are_read = True
    return given


def _from_nested_dicts(given: Any, roles: Axes) -> Any:
    """Convert dicts of dicts of probabilities, in a dict or a list, without making them dense."""
    order, axes = _axis_order("nested dicts of transitions", roles.layout), roles.of(3)
    outer = given if is_dict(given) else dict(enumerate(given))
    rows = [(key, middle, row) for key, part in outer.items() for middle, row in part.items()]
    keys = list(outer), [middle for _, middle, _ in rows], [x for _, _, row in rows for x in row]
    labelled = range(0 if is_dict(given) else 1, 3)
    for axis in dict.fromkeys(roles[:3]):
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
        raise ModelError("the innermost dicts of transitions must hold single probabilities")
    check_size(n_states, n_actions, probabilities.size)
    entries = probabilities, (state * n_actions + action, next_state)
    return sp.csr_array(entries, shape=(n_states * n_actions, sizes[order[2]]))


def read_amounts(given: Any, name: str, model: MDP) -> Array:
    """Read rewards or a measure for an existing model, as (S, A) or one for each outcome."""
    states = AxisLabels(model.state_labels, "state")
    axes = Axes(states, AxisLabels(model.action_labels, "action"), states)
    stored = model.outcomes.stages[0]
    matrix = sparse_rows(stored.indptr, stored.next_states(), stored.probabilities, stored.n_states)
    if depth(given) == 3 and not _is_sparse(given):
        raise ModelError(
            f"for each outcome, give {name} as a sparse (S*A, S) matrix or A of (S, S)"
        )
    amounts = _read_amounts(given, name, matrix, axes)
    return amounts if amounts.ndim == 1 else np.where(model.available, amounts, 0.0)


def is_by_outcome(given: Any, model: MDP) -> bool:
    """Whether rewards for an existing model may depend on the next state."""
    shape, by_outcome = getattr(given, "shape", None), (model.available.size, model.n_states)
    return _is_sparse(given) or shape == by_outcome != model.available.shape


def _is_dict_of_measures(rewards: Any, *axes: AxisLabels) -> bool:
    """Whether `rewards` is a dict of measures, rather than one keyed by state or by action."""
    if not is_dict(rewards) or not all(isinstance(key, str) for key in rewards):
        return False
    known = [names for axis in axes for names in axis.known()]
    test = all if "reward" in rewards or "cost" in rewards else any
    return not any(test(key in names for key in rewards) for names in known)


def _read_amounts(given: Any, name: str, matrix: Any, axes: Axes) -> Array:
    """Read rewards or a measure into a new array: (S, A), or one for each entry of `matrix`."""
    states, actions, entered, layout = axes
    n_states, n_actions = len(states.known()[0]), len(actions.known()[0])
    is_square = entered is states and matrix.shape[1] == n_states
    if is_square and (layout == "action_first" or is_labelled(given)):
        given = with_unused_states(given, matrix, states)
    if is_labelled(given) and given.shape == matrix.shape != (n_states, n_actions):
        given = arrange(given, name, axes[:3])
    elif is_labelled(given) and given.ndim == 1 and actions.identifies(given.index, states):
        raise ModelError(f"{name} is labelled by action: give it a row for each state, (S, A)")
    given = arrange(given, name, axes.of(depth(given)))
    given = given if _is_sparse(given) else read_numbers(name, given)
    shape = getattr(given, "shape", None)
    if shape in ((n_states,), (n_states, n_actions)) and given.dtype != object:
        by_pair = (given.toarray() if sp.issparse(given) else given).reshape(n_states, -1)
        return np.broadcast_to(read_numbers(name, by_pair), (n_states, n_actions)).copy()
    if sp.issparse(given) and layout == "action_first" and n_actions > 1:
        raise ModelError(
            f"beside a matrix for each action, sparse {name} are ({n_states}, {n_actions}) or a "
            f"list of one matrix for each action, not one of shape {shape}"
        )
    if shape == matrix.shape:
        given = sp.csr_array(given)
    elif not _is_sparse(given) and given.ndim != 3:
        raise ModelError(
            f"{name} must have shape ({n_states},), ({n_states}, {n_actions}) or that of "
            f"transitions, not {shape}"
        )
    amounts = _as_matrix(name, given, layout, None if is_square else n_states)
    n_pairs, width = amounts.shape
    if width != matrix.shape[1] and not is_square:
        raise ModelError(
            f"transitions lead to {matrix.shape[1]} post-decision states, but {name} are for "
            f"{width}. For amounts that depend on the next state, give their "
            f"({n_states}, {n_actions}) expectation, or use from_function"
        )
    if amounts.shape != matrix.shape:
        own = width if is_square else n_states
        raise ModelError(
            f"{name} are for {own} states and {n_pairs // own} actions, "
            f"but transitions are for {n_states} and {n_actions}"
        )
    return _amounts_by_outcome(amounts, matrix)


def _amounts_by_outcome(amounts: Any, matrix: Any) -> Array:
    """Return the entries of `amounts` at the positions that `matrix` stores."""
    pairs = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    if pairs.size == 0:
        return np.empty(0)
    rewards = np.asarray(amounts[pairs, matrix.indices[: matrix.nnz]], np.float64)
    # A non-finite reward is an error even on an impossible outcome. Copy it to the possible
    # outcomes of its state-action pair, so that validation reports it.
    if (non_finite := np.flatnonzero(~np.isfinite(amounts.data))).size:
        by_pair, rows = np.zeros(matrix.shape[0]), amounts.tocoo().row
        by_pair[rows[non_finite]] = amounts.data[non_finite]
        rewards = np.where(by_pair[pairs] == 0, rewards, by_pair[pairs])
    return rewards


def _as_matrix(name: str, given: Any, layout: str | None, n_states: int | None) -> Any:
    """Convert `given` to a CSR array with row `s * A + a`, which may share its memory.

    If `n_states` is given, the columns are post-decision states, and may be any number.
    """

    def misshapen(what: str, shape: str, found: object) -> ModelError:
        if n_states:
            shape = "P".join(shape.rsplit("S", 1))
            shape += f", where then's last matrix gives S = {n_states}"
        return ModelError(f"{what} be {shape}, not {found}")

    if not _is_sparse(given):
        dense, order = read_numbers(name, given), _axis_order(f"dense {name}", layout)
        given = dense.transpose(order) if dense.ndim == 3 else dense
        if dense.ndim != 3 or dense.size == 0 or len(given) != (n_states or given.shape[2]):
            shape = _LAYOUTS[str(layout)][0]
            raise misshapen(f"with layout={layout!r}, {name} must", shape, dense.shape)
        return sp.csr_array(given.reshape(-1, given.shape[2]))
    if not sp.issparse(given):  # Interleave the rows of a matrix for each action.
        shapes = [np.shape(matrix) for matrix in given]
        if set(shapes) != {(n_states or shapes[0][-1], shapes[0][-1])}:
            raise misshapen(f"the matrices of {name} must all", "(S, S)", shapes)
        check_size(shapes[0][0], len(shapes), 0)
        stacked = sp.vstack([sp.csr_array(matrix) for matrix in given], format="csr")
        given = stacked[np.arange(stacked.shape[0]).reshape(len(shapes), -1).T.ravel()]
    if given.ndim != 2 or 0 in given.shape or given.shape[0] % (n_states or given.shape[1]):
        raise misshapen(f"one sparse matrix of {name} must", "(S*A, S)", given.shape)
    if given.dtype.kind == "c":
        raise ModelError(f"{name} hold complex numbers")
    size = n_states or given.shape[1]
    check_size(size, given.shape[0] // size, given.nnz)
    return sp.csr_array(given)


def _axis_order(what: str, layout: str | None) -> tuple[int, int, int]:
    """Return the axes that hold the state, the action and the next state."""
    if layout is None:
        choices = ", ".join(f"{layout!r} {shape}" for layout, (shape, _) in _LAYOUTS.items())
        raise ModelError(
            f"{what} need a layout, because one array can be valid in several: {choices}"
        )
    return _LAYOUTS[layout][1]


def _read_available(available: Any, states: Labels, actions: Labels) -> Array:
    shape = len(states), len(actions)
    if available is None:
        return np.ones(shape, dtype=bool)
    flags = read_numbers("available", available.toarray() if sp.issparse(available) else available)
    if flags.shape != shape or not np.isin(flags, (0, 1)).all():
        raise ModelError(f"available must be a boolean array of shape {shape}")
    return flags.astype(bool)
