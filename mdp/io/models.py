"""Saving a model, as an archive or as a table, so that it reads back equal."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.assemble import assemble_rows
from mdp.builders.rows import Rows
from mdp.errors import FileError
from mdp.io.archive import Archive, FilePath, damaged, write_archive
from mdp.io.fields import pack_fields, unpack_fields
from mdp.io.frames import label_array, outcome_frame, saves_as_table, with_fields, write_table
from mdp.io.observations import pack_observations, unpack_observations
from mdp.io.tables.labels import label_text, look_alikes, storable
from mdp.io.tables.rows import MAX_ROWS
from mdp.models.arguments import read_start
from mdp.models.column_roles import GROUP, MEASURE
from mdp.models.grid_layout import GridLayout
from mdp.models.labels import Labels
from mdp.models.measures import objective_rewards
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy

if TYPE_CHECKING:
    import pandas as pd

MODEL = "model"
# A kind of its own, so that a reader which knows nothing of observations refuses the file.
OBSERVED_MODEL = "model with observations"


def save_model(model: MDP, path: FilePath) -> None:
    """Write `model` as .npz, or as .csv, .tsv or .xlsx, which hold everything but its grid."""
    if saves_as_table(path):
        if model.observations is not None:
            raise FileError(
                f"Cannot save {path}: a table cannot hold observations. Use .npz, or leave them "
                "out with model.replace(observations=None)."
            )
        if len(model.outcomes) + model.n_states + model.n_actions > MAX_ROWS:
            raise FileError(f"Cannot save {path}: a table holds {MAX_ROWS:,} rows. Use .npz.")
        write_table(_whole_table(model), path)
        return
    write_archive(path, MODEL if model.observations is None else OBSERVED_MODEL, *pack_model(model))


def pack_model(model: MDP) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays that `archived_model` reads."""
    outcomes = model.outcomes
    arrays = {
        "indptr": outcomes.indptr,
        "next_states": outcomes.next_states(),
        "probabilities": outcomes.probabilities,
        "terminated": outcomes.terminated(),
        "start": model.start,
        **pack_names(model),
        **pack_observations(model.observations),
    }
    if outcomes.outcome_rewards is None:
        arrays["pair_rewards"] = outcomes.rewards
    else:
        arrays["outcome_rewards"] = outcomes.outcome_rewards
    if model.features is not None:
        arrays["features"] = model.features
    header: dict[str, Any] = {"discount": model.discount, "time_limit": model.time_limit}
    for kind, named in (("measures", model.measures.stored()), ("groups", dict(model.groups))):
        if named:
            header[kind] = list(named)
            arrays |= {f"{kind}/{number}": array for number, array in enumerate(named.values())}
    return header, arrays


def archived_model(archive: Archive, path: FilePath) -> MDP:
    """The model in an archive, validated like any other: the kernels trust its indices."""
    with checking(path):
        arrays = archive.arrays
        states, actions, grid = unpack_names(arrays)
        indptr = _vector(arrays, "indptr", np.int64, len(states) * len(actions) + 1)
        if indptr[0] != 0 or (np.diff(indptr) < 0).any():
            raise ValueError("its rows are out of order")
        per_outcome, size = "outcome_rewards" in arrays, int(indptr[-1])
        rewards = ("outcome_rewards", size) if per_outcome else ("pair_rewards", indptr.size - 1)
        available = (np.diff(indptr) > 0).reshape(len(states), len(actions))
        rows = Rows(
            states,
            actions,
            available,
            indptr,
            _vector(arrays, "next_states", np.int64, size),
            _vector(arrays, "probabilities", np.float64, size),
            _vector(arrays, rewards[0], np.float64, rewards[1]),
            per_outcome,
            _vector(arrays, "terminated", np.bool_, size),
            _named(archive, "measures", np.float64, (size,), available.shape),
        )
        model = assemble_rows(
            rows,
            discount=archive.header["discount"],
            start=arrays["start"],
            terminal=~available.any(axis=1),
            features=arrays.get("features"),
            time_limit=archive.header["time_limit"],
            grid=grid,
            groups=_named(archive, "groups", np.bool_, (len(states),)),
        )
        return replace(model, observations=unpack_observations(arrays, len(states), len(actions)))


def pack_names(owner: MDP | TabularPolicy) -> dict[str, Array]:
    """The labels and grid of a model or a policy, as arrays."""
    if owner.state_labels is None or owner.action_labels is None:
        return {}
    grid = {} if owner.grid is None else owner.grid.to_arrays()
    return {
        "state_labels": pack_labels(owner.state_labels),
        "action_labels": pack_labels(owner.action_labels),
        **pack_fields(owner.state_labels),
        **pack_fields(owner.action_labels),
        **{f"grid/{name}": array for name, array in grid.items()},
    }


def unpack_names(arrays: dict[str, Array]) -> tuple[Labels, Labels, GridLayout | None]:
    """The inverse of `pack_names`."""
    states = unpack_fields(arrays, unpack_labels(arrays["state_labels"], "state"))
    actions = unpack_fields(arrays, unpack_labels(arrays["action_labels"], "action"))
    parts = {name[5:]: array for name, array in arrays.items() if name.startswith("grid/")}
    grid = GridLayout(**parts) if parts else None
    if grid is not None and (len(grid.cells), len(grid.moves)) != (len(states), len(actions)):
        raise ValueError("its grid does not fit its states and actions")
    return states, actions, grid


@contextmanager
def checking(path: FilePath) -> Iterator[None]:
    """Report contents that are missing or inconsistent as damage to the file."""
    try:
        yield
    except KeyError as error:
        raise damaged(path, f"it has no {error}") from error
    except (IndexError, TypeError, ValueError) as error:
        raise damaged(path, str(error)) from error


def _named(archive: Archive, kind: str, dtype: Any, *shapes: tuple[int, ...]) -> dict[str, Array]:
    """The measures or groups that an archive's header lists."""
    named = {}
    for number, name in enumerate(archive.header.get(kind, ())):
        array = archive.arrays[f"{kind}/{number}"]
        if array.shape not in shapes:
            raise ValueError(f"{name!r} has shape {array.shape}, not {shapes[-1]}")
        named[name] = array.astype(dtype, casting="safe", copy=False)
    return named


def _vector(arrays: dict[str, Array], name: str, dtype: Any, size: int) -> Array:
    if arrays[name].shape != (size,):
        raise ValueError(f"{name} has shape {arrays[name].shape}, not ({size},)")
    return arrays[name].astype(dtype, casting="safe", copy=False)


def _whole_table(model: MDP) -> pd.DataFrame:
    """The outcomes, a row for each terminal state, and columns for what is not the default."""
    import pandas as pd

    terminal, unused = np.flatnonzero(model.terminal), np.flatnonzero(~model.available.any(axis=0))
    states, actions = np.divmod(model.outcomes.pairs(), model.n_actions)
    states = np.r_[states, terminal, np.full(unused.size, -1)]
    actions = np.r_[actions, np.full(terminal.size, -1), unused]
    frame = outcome_frame(model, label_text).astype({"terminated": object})
    amounts = {name: model.measures.each(name, model.outcomes) for name in model.measures}
    if (
        amounts.keys() & {"reward", "cost"}
        and (frame["reward"] == objective_rewards(amounts)).all()
    ):
        del frame["reward"]  # One column less to keep in step for whoever edits the table.
    frame = frame.assign(**{f"{MEASURE}:{label_text(name)}": x for name, x in amounts.items()})
    frame = frame.reindex(range(states.size))
    for role, labels, rows in (
        ("state", model.state_labels, states),
        ("action", model.action_labels, actions),
    ):
        frame[role] = np.append(label_array(labels, label_text), np.array([None]))[rows]

    def on_first_rows(groups: Array, values: Any) -> Array:
        found, rows = np.unique(groups, return_index=True)
        column = np.full(groups.size, None)
        column[rows[found >= 0]] = np.asarray(values)[found[found >= 0]].tolist()
        return column

    extra = {"discount": on_first_rows(0 * states, [model.discount])}
    if model.time_limit is not None:
        extra["time_limit"] = on_first_rows(0 * states, [model.time_limit])
    if not np.array_equal(model.start, read_start(None, model.state_labels, model.terminal)):
        extra["start"] = on_first_rows(np.where(model.start[states] > 0, states, -1), model.start)
    isolated = not np.isin(terminal, model.outcomes.ended_in).all()
    if isolated or model.features is not None or _needs_index(model.state_labels):
        extra["state_index"] = on_first_rows(states, np.arange(model.n_states))
    if unused.size or _needs_index(model.action_labels):
        extra["action_index"] = on_first_rows(actions, np.arange(model.n_actions))
    for number, values in enumerate(() if model.features is None else model.features.T):
        extra[f"feature_{number}"] = on_first_rows(states, values)
    for name, members in model.groups.items():
        extra[f"{GROUP}:{label_text(name)}"] = on_first_rows(states, members)
    frame = pd.concat([frame, pd.DataFrame(extra, dtype=object)], axis=1)
    return with_fields(frame, model.state_labels, states, label_text)


def _needs_index(labels: Labels) -> bool:
    """Whether a reader would put these labels in another order, or take two for a typing slip."""
    try:
        return not all(a < b for a, b in pairwise(labels)) or look_alikes(labels) is not None
    except TypeError:
        return True


def pack_labels(labels: Labels) -> Array:
    """Labels as int64 numbers or rows of coordinates, or else as the bytes of a JSON list."""
    if isinstance(labels.items, range | np.ndarray):
        return np.asarray(labels.items, dtype=np.int64)
    return np.frombuffer(json.dumps(list(map(storable, labels))).encode(), dtype=np.uint8)


def unpack_labels(packed: Array, kind: str) -> Labels:
    """The inverse of `pack_labels`. Raises ValueError on anything else."""
    if packed.dtype == np.int64 and packed.ndim in (1, 2) and packed.size:
        are_indices = np.array_equal(packed, np.arange(len(packed)))
        return Labels(range(len(packed)) if are_indices else packed, kind)
    try:
        return Labels(map(_tuples, json.loads(packed.tobytes())), kind)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"its {kind} labels cannot be read") from error


def _tuples(value: Any) -> Hashable:
    if isinstance(value, dict):
        raise TypeError(value)
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
