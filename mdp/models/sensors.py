"""Reading a POMDP's sensor: its observation probabilities O(o | a, s'), as sparse matrices."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp._utils.keywords import takes_arguments
from mdp.errors import ModelError
from mdp.models.arguments import MIN_PROBABILITY, SUM_TOLERANCE, read_numbers
from mdp.models.labels import Labels, sorted_labels
from mdp.models.matching import (
    are_indices,
    depth,
    is_default_index,
    is_dict,
    is_labelled,
    match_labels,
    take_positions,
)
from mdp.models.model import MDP

Sparse: TypeAlias = Any
"""A SciPy CSR array."""

_REPEATED_CALLS = 256  # How often a sensor function is called again, to detect one that samples.


def read_sensor(
    given: Any, model: MDP, labels: Iterable[Hashable] | None
) -> tuple[list[Sparse], Labels]:
    """Return one validated (S, O) matrix, or one for each action, and the observation labels."""
    parts = _split_by_action(given, model)
    tables = {id(part): _read_part(part, model.state_labels) for part in parts}
    names = _observation_labels(list(tables.values()), labels)
    matrices = {key: _order_columns(*table, names) for key, table in tables.items()}
    entered, first = entered_by(model), matrices[id(parts[0])]
    if not any((matrix != first).nnz for matrix in matrices.values()):
        return [_validate(first, entered.max(axis=0), model, names, "")], names
    return [
        _validate(matrices[id(part)], entered[number], model, names, f" after action {action!r}")
        for number, (action, part) in enumerate(zip(model.action_labels, parts, strict=True))
    ], names


def entered_by(model: MDP) -> Array:
    """Return the boolean (A, S) mask of the states each action can reach without terminating."""
    entered = np.zeros((model.n_actions, model.n_states + 1), bool)
    entered[model.outcomes.pairs() % model.n_actions, model.outcomes.successors] = True
    return entered[:, :-1]


def available_after_observations(
    model: MDP, matrices: list[Sparse], labels: Labels, initial: Array
) -> Array:
    """Return the boolean (O + 1, A) mask of the actions available after each observation.

    The observation must determine the available actions, which would otherwise reveal the hidden
    state. Row O is for the empty observation at reset. `initial` holds each state's observation at
    the start of an episode.
    """
    available = np.ones((len(labels) + 1, model.n_actions), bool)
    if model.available[~model.terminal].all():
        return frozen(available)
    states = [np.flatnonzero(model.start * ~model.terminal)]
    observations = [initial[states[0]]]
    entered = entered_by(model)
    rows: Array = entered if len(matrices) > 1 else np.atleast_2d(entered.any(axis=0))
    for matrix, reached in zip(matrices, rows, strict=True):
        entries = matrix.tocoo()
        states.append(entries.row[reached[entries.row]])
        observations.append(entries.col[reached[entries.row]])
    # Compare every state that can emit an observation with one representative that can.
    emitting, emitted = np.concatenate(states), np.concatenate(observations)
    action_sets = np.unique(model.available, axis=0, return_inverse=True)[1].ravel()
    representative = np.full(len(available), -1)
    representative[emitted] = emitting
    if (leaks := action_sets[emitting] != action_sets[representative[emitted]]).any():
        observation = emitted[leaks.argmax()]
        pair = emitting[leaks.argmax()], representative[observation]
        action = (model.available[pair[0]] != model.available[pair[1]]).argmax()
        first, second = (model.state_labels[state] for state in sorted(pair))
        at_reset = observation == len(labels)
        alike = "begin an episode" if at_reset else f"show {labels[observation]!r}"
        raise ModelError(
            f"states {first!r} and {second!r} can both {alike}, and only one offers action "
            f"{model.action_labels[action]!r}, so the available actions would leak the state. "
            "Offer it in both, at a cost if need be, or let the observation tell them apart"
        )
    available[representative >= 0] = model.available[representative[representative >= 0]]
    return frozen(available)


def _split_by_action(given: Any, model: MDP) -> list[Any]:
    """Split a sensor into one part for each action, or one part that all actions share."""
    states, actions = model.state_labels, model.action_labels
    if callable(given):
        given = _of_state_and_action(given)
        parts = [
            {states[state]: given(states[state], action) for state in np.flatnonzero(entered)}
            for action, entered in zip(actions, entered_by(model), strict=True)
        ]
        _check_repeatable(given, parts, actions)
        return parts
    if is_dict(given):
        known = [all(key in labels for key in given) for labels in (states, actions)]
        if not (known[1] if known[0] != known[1] else depth(given) == 3):
            return [given]
        parts = list(given.values())
        order = match_labels(list(given), actions, "sensor")
        return parts if order is None else [parts[position] for position in order]
    if depth(given) != 3:
        return [given]
    if hasattr(given, "tocoo"):
        raise ModelError("give a sparse sensor as a list with an (S, O) matrix for each action")
    if len(given) != len(actions):
        raise ModelError(
            f"a sensor with three axes is (A, S, O), so its first needs {len(actions)} entries, "
            f"one for each action, and it has {len(given)}"
        )
    return list(given)


def _of_state_and_action(sensor: Any) -> Callable[[Any, Any], Any]:
    """Return a sensor function in its form with two arguments. It may leave out the action."""
    n_arguments = next((n for n in (2, 1) if takes_arguments(sensor, n)), None)
    if n_arguments is None:
        raise ModelError(
            "a sensor function takes the state reached and the action: sensor(next_state, action). "
            "If the observation depends on the state that was left, make that a part of the state"
        )

    def call(*arguments: Any) -> Any:
        result = sensor(*arguments[:n_arguments])
        # The function may fill the same container again in its next call.
        return result.copy() if isinstance(result, dict | list | np.ndarray) else result

    return call


def _check_repeatable(sensor: Any, parts: list[Any], actions: Labels) -> None:
    """Call a sensor function again, and refuse one that samples an observation."""
    calls = [(state, number) for number, part in enumerate(parts) for state in part]
    for at in np.random.default_rng(0).integers(len(calls), size=_REPEATED_CALLS) if calls else ():
        state, number = calls[at]
        if not np.all(sensor(state, actions[number]) == parts[number][state]):
            raise ModelError(
                f"asked again about state {state!r}, the sensor answered differently. It must not "
                "draw at random: give a dict of observation to probability"
            )


def _read_part(part: Any, states: Labels) -> tuple[Sparse, Any]:
    """Convert one part of a sensor to a matrix with rows in state order, and its column labels."""
    import scipy.sparse as sp

    if is_labelled(part) and part.ndim == 1:
        part = part.to_dict()
    if is_dict(part):
        return _from_dict(part, states)
    columns = None
    if is_labelled(part):
        columns = part.columns
        numbers = read_numbers("sensor", part.to_numpy())
        rows = match_labels(part.index, states, "sensor", allow_missing=True)
        part = take_positions(numbers, rows, fill=0.0)
    part = part if sp.issparse(part) else read_numbers("sensor", part)
    if part.ndim != 2 or part.shape[0] != len(states) or not part.shape[1]:
        raise ModelError(
            f"a sensor needs a row for each state and a column for each observation, "
            f"({len(states)}, O) or (A, {len(states)}, O), and this one has a part of shape "
            f"{part.shape}"
        )
    matrix = sp.csr_array(part, copy=True)
    matrix.data = read_numbers("sensor", matrix.data)
    return matrix, columns


def _from_dict(part: Mapping[Any, Any], states: Labels) -> tuple[Sparse, Any]:
    import scipy.sparse as sp

    seen: dict[Hashable, int] = {}
    rows, columns, probabilities = [], [], []
    for state, distribution in part.items():
        if isinstance(distribution, list | np.ndarray):
            distribution = dict(enumerate(distribution))
        row = states.index(state)
        for label, probability in (
            distribution.items() if hasattr(distribution, "items") else [(distribution, 1.0)]
        ):
            rows.append(row)
            columns.append(seen.setdefault(label, len(seen)))
            probabilities.append(probability)
    entries = read_numbers("sensor", probabilities), (np.array(rows, int), np.array(columns, int))
    listed = any(isinstance(distribution, list | np.ndarray) for distribution in part.values())
    return sp.csr_array(entries, shape=(len(states), len(seen))), None if listed else list(seen)


def _observation_labels(
    tables: list[tuple[Sparse, Any]], given: Iterable[Hashable] | None
) -> Labels:
    """Return the observation labels: those given, or else those of the columns, or indices."""
    named = [columns for _, columns in tables if not (columns is None or is_default_index(columns))]
    seen = list(dict.fromkeys(label for columns in named for label in columns))
    if given is not None:
        labels = Labels(given, "observation")
    elif not named:
        labels = Labels(range(tables[0][0].shape[1]), "observation")
    elif isinstance(named[0], list):
        labels = sorted_labels(seen, "observation")[0]
    else:
        labels = Labels(seen, "observation")
    if None in labels:
        raise ModelError(
            "None cannot label an observation: it stands for what is seen before the first "
            'action. Use a word such as "nothing"'
        )
    return Labels(range(len(labels)), "observation") if are_indices(labels) else labels


def _order_columns(matrix: Sparse, columns: Any, labels: Labels) -> Sparse:
    """Reorder the columns of `matrix`, which are labelled `columns`, to follow `labels`."""
    import scipy.sparse as sp

    positions = None
    if columns is not None:
        positions = match_labels(columns, labels, "sensor", allow_missing=True)
    if positions is None:
        if matrix.shape[1] != len(labels):
            raise ModelError(
                f"there are {len(labels)} observations, {labels}, and the sensor has a part with "
                f"{matrix.shape[1]} columns"
            )
        return matrix
    numbers = np.empty(matrix.shape[1], matrix.indices.dtype)
    numbers[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    parts = matrix.data, numbers[matrix.indices], matrix.indptr
    return sp.csr_array(parts, shape=(matrix.shape[0], len(labels)))


def _validate(matrix: Sparse, entered: Array, model: MDP, labels: Labels, after: str) -> Sparse:
    """Return a read-only copy whose rows sum to 1. A state not `entered` may have an empty row."""
    matrix, states = matrix.copy(), model.state_labels
    matrix.sum_duplicates()
    if not (valid := matrix.data >= MIN_PROBABILITY).all():
        bad = valid.argmin()
        raise ModelError(
            f"in state {states[int(matrix.indptr.searchsorted(bad, 'right')) - 1]!r}{after}, the "
            f"sensor's probability of {labels[matrix.indices[bad]]!r} is {matrix.data[bad]}"
        )
    matrix.data[matrix.data < 0] = 0
    matrix.eliminate_zeros()
    sums, counts = matrix.sum(axis=1), np.diff(matrix.indptr)
    if (wrong := (np.abs(sums - 1) > SUM_TOLERANCE) & (entered | (counts > 0))).any():
        raise ModelError(
            f"in state {states[wrong.argmax()]!r}{after}, the sensor's probabilities sum to "
            f"{sums[wrong.argmax()]:.9g}, not 1. Its rows are the states reached, and its columns "
            "the observations"
        )
    # A sum within rounding error of 1 is not rescaled, so that a saved POMDP loads unchanged.
    matrix.data /= np.repeat(np.where(abs(sums - 1) <= 4 * counts * UNIT_ROUNDOFF, 1, sums), counts)
    matrix.data = frozen(matrix.data)
    return matrix
