"""Saving an MDP, a POMDP or a game so that it loads back equal, and loading it from an archive."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import require_memory
from mdp.builders.assemble import assemble_rows, validate_stages
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.replace import stage_rows
from mdp.builders.rows import NO_CHOICE, Rows
from mdp.errors import FileError
from mdp.io.archive import Archive, write_archive
from mdp.io.files import FilePath, suffix_of
from mdp.io.frames import (
    label_array,
    labels_at,
    outcome_frame,
    saves_as_table,
    with_fields,
    write_table,
)
from mdp.io.kinds import GAME, MODEL, POMDP_MODEL
from mdp.io.packing import (
    pack_axes,
    pack_axis,
    pack_observations,
    storable_aliases,
    unpack_axes,
    unpack_axis,
    unpack_observations,
)
from mdp.io.tables.cells import find_near_duplicates, label_text
from mdp.io.tables.in_memory import measure_heading
from mdp.io.tables.table import MAX_ROWS
from mdp.models.arguments import read_start
from mdp.models.column_roles import GROUP
from mdp.models.game import Game
from mdp.models.labels import Labels
from mdp.models.measures import NO_MEASURES, objective_rewards
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP

if TYPE_CHECKING:
    import pandas as pd

_CSR_ARRAYS = {"data": np.float64, "indices": np.int64, "indptr": np.int64}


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
        write_table(_complete_frame(model), path)
        return
    write_archive(path, MODEL, *pack_model(model))


def pack_model(model: MDP) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays that `unpack_model` reads."""
    first, *later = stage_rows(model)
    header: dict[str, Any] = {
        "discount": model.discount,
        "time_limit": model.time_limit,
        "stages": [rows.indptr.size - 1 for rows in later],
        "measures": list(model.measures),
        "groups": list(model.groups),
    }
    arrays = {"start": model.start, **pack_axes(model), **pack_observations(model.observations)}
    arrays |= _pack_rows(first, "")
    for k, rows in enumerate(later, 1):
        arrays |= _pack_rows(rows, f"stages/{k}/")
    if model._unmasked is not None:
        arrays |= _pack_rows(Rows.of(model._unmasked, NO_MEASURES), "unmasked/")
    if model.features is not None:
        arrays["features"] = model.features
    require_memory(len(model.groups) * model.n_states, f"Saving {len(model.groups):,} groups")
    arrays |= {f"groups/{number}": mask for number, mask in enumerate(model.groups.values())}
    if isinstance(model, EstimatedMDP):
        header["estimate"], estimate_arrays = _pack_estimate(model)
        arrays |= {f"estimate/{name}": array for name, array in estimate_arrays.items()}
    return header, arrays


def _pack_rows(rows: Rows, prefix: str) -> dict[str, Any]:
    arrays = {
        "indptr": rows.indptr,
        "next_states": rows.next_states,
        "probabilities": rows.probabilities,
        "terminated": rows.terminated,
        "outcome_rewards" if rows.rewards.ndim == 1 else "pair_rewards": rows.rewards.ravel(),
        **{f"measures/{number}": x for number, x in enumerate(rows.measures.values())},
    }
    return {prefix + name: array for name, array in arrays.items()}


def _unpack_rows(
    archive: Archive, prefix: str, states: Labels, actions: Labels, measures: Sequence[str]
) -> Rows:
    """The rows that `_pack_rows` stored."""
    shape = len(states), len(actions)
    indptr = archive.array(f"{prefix}indptr", np.int64, (math.prod(shape) + 1,))
    if indptr[0] != 0 or (np.diff(indptr) < 0).any():
        raise ValueError("its rows are out of order")

    def column(name: str, dtype: Any = np.float64, *other_shapes: Any) -> Array:
        return archive.array(prefix + name, dtype, (int(indptr[-1]),), *other_shapes)

    if f"{prefix}outcome_rewards" in archive.arrays:
        rewards = column("outcome_rewards")
    else:
        rewards = archive.array(f"{prefix}pair_rewards", np.float64).reshape(shape)
    return Rows(
        indptr,
        column("next_states", np.int64),
        column("probabilities"),
        rewards,
        column("terminated", np.bool_),
        {name: column(f"measures/{i}", np.float64, shape) for i, name in enumerate(measures)},
        states,
        actions,
    )


def _pack_estimate(model: EstimatedMDP) -> tuple[dict[str, Any], dict[str, Array]]:
    header: dict[str, Any] = {"report": model.report, "start_samples": model._start_samples}
    arrays = {"counts": model.counts, "dead_ends": model.dead_ends}
    if model._logged_rewards is not None:
        arrays["logged_rewards"], *header["reward_range"] = model._logged_rewards
    if model._reward_noise is not None:
        arrays["reward_noise"] = model._reward_noise
    for number, name in enumerate(model.measures):
        if name in model._measure_noise:
            arrays[f"measure_noise/{number}"] = model._measure_noise[name]
    return header, arrays


def _unpack_estimate(archive: Archive, model: MDP) -> EstimatedMDP:
    header = archive.header["estimate"]

    def by_pair(name: str) -> Any:
        array = archive.arrays.get(f"estimate/{name}")
        return None if array is None else frozen(array.reshape(model.available.shape))

    noises = {name: by_pair(f"measure_noise/{i}") for i, name in enumerate(model.measures)}
    logged = by_pair("logged_rewards")
    return EstimatedMDP._of(
        model,
        counts=frozen(by_pair("counts"), np.int64),
        dead_ends=frozen(archive.array("estimate/dead_ends", np.bool_, (model.n_states,))),
        report=str(header["report"]),
        _logged_rewards=None if logged is None else (logged, *header["reward_range"]),
        _reward_noise=by_pair("reward_noise"),
        _measure_noise={name: noise for name, noise in noises.items() if noise is not None},
        _start_samples=header["start_samples"] and int(header["start_samples"]),
    )


def unpack_model(archive: Archive) -> MDP:
    """The MDP in an archive. It is validated in full, since kernels do not check indices."""
    header, arrays = archive.header, archive.arrays
    (states, actions, grid), measures = unpack_axes(arrays), header.get("measures", ())
    stages = [_unpack_rows(archive, "", states, actions, measures)]
    for k, size in enumerate(header.get("stages", ()), 1):
        nodes = Labels(range(size))
        stages.append(_unpack_rows(archive, f"stages/{k}/", nodes, NO_CHOICE, measures))
    groups = {
        name: archive.array(f"groups/{number}", np.bool_, (len(states),))
        for number, name in enumerate(header.get("groups", ()))
    }
    model = assemble_rows(
        *stages,
        discount=header["discount"],
        start=arrays["start"],
        terminal=~stages[0].has_outcomes.any(axis=1),
        features=arrays.get("features"),
        time_limit=header["time_limit"],
        grid=grid,
        groups=groups,
    )
    model = replace(model, observations=unpack_observations(arrays, len(states), len(actions)))
    if "unmasked/indptr" in arrays:
        unmasked = _unpack_rows(archive, "unmasked/", states, actions, ())
        model = replace(model, _unmasked=validate_stages([unmasked], model.terminal)[0])
    return _unpack_estimate(archive, model) if "estimate" in header else model


def save_pomdp(pomdp: POMDP, path: FilePath) -> None:
    _require_npz(path, "a POMDP")
    write_archive(path, POMDP_MODEL, *pack_pomdp(pomdp))


def _require_npz(path: FilePath, what: str) -> None:
    """Refuse a file name with the suffix of another format."""
    if suffix_of(path) != ".npz":
        raise FileError(f"Cannot save {path}: {what} is saved as an archive. Use .npz.")


def pack_pomdp(pomdp: POMDP) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and arrays of the POMDP's model, sensor and observation labels."""
    header, arrays = pack_model(pomdp.model)
    labels, matrices = pomdp.observation_labels, [] if pomdp.sensor is None else pomdp._matrices
    arrays |= pack_axis(labels, "observation")
    for number, matrix in enumerate(matrices):
        arrays |= {f"sensor/{number}/{part}": getattr(matrix, part) for part in _CSR_ARRAYS}
    return header | {"sensors": len(matrices)}, arrays


def unpack_pomdp(archive: Archive) -> POMDP:
    """The POMDP in an archive, validated like any other."""
    import scipy.sparse as sp

    model, arrays, matrices = unpack_model(archive), archive.arrays, []
    labels = unpack_axis(arrays, "observation")
    for number in range(archive.header["sensors"]):
        parts = tuple(archive.array(f"sensor/{number}/{x}", _CSR_ARRAYS[x]) for x in _CSR_ARRAYS)
        matrices.append(sp.csr_array(parts, shape=(model.n_states, len(labels))))
        matrices[-1].check_format()
    sensor = matrices[0] if len(matrices) == 1 else matrices or None
    return POMDP(model, sensor, observation_labels=labels)


def save_game(game: Game, path: FilePath) -> None:
    """Write `game` as .npz: its model's arrays, and the player who moves in each state."""
    _require_npz(path, "a game")
    header, arrays = pack_model(game.model)
    write_archive(path, GAME, header, arrays | {"players": game.players})


def unpack_game(archive: Archive) -> Game:
    return Game(unpack_model(archive), archive.arrays["players"])


def _complete_frame(model: MDP) -> pd.DataFrame:
    """The outcomes, a row for each terminal state, and a column for each non-default setting."""
    import pandas as pd

    terminal, unused = np.flatnonzero(model.terminal), np.flatnonzero(~model.available.any(axis=0))
    states, actions = np.divmod(model.outcomes.pairs(), model.n_actions)
    states = np.r_[states, terminal, np.full(unused.size, -1)]
    actions = np.r_[actions, np.full(terminal.size, -1), unused]
    frame = outcome_frame(model, label_text).astype({"terminated": object})
    measures = {name: model.measures.each(name, model.outcomes) for name in model.measures}
    has_objective = measures.keys() & {"reward", "cost"}
    if has_objective and (frame["reward"] == objective_rewards(measures)).all():
        del frame["reward"]  # Whoever edits the table then has no derived column to update.
    frame = frame.assign(**{measure_heading(name): x for name, x in measures.items()})
    frame = frame.reindex(range(states.size))
    frame["state"] = labels_at(model.state_labels, states, label_text)
    frame["action"] = labels_at(model.action_labels, actions, label_text)

    def on_first_rows(groups: Array, values: Any) -> Array:
        """A column with `values[g]` on the first row of each group g, and otherwise empty."""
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
    if isolated or model.features is not None or _needs_index_column(model.state_labels):
        extra["state_index"] = on_first_rows(states, np.arange(model.n_states))
    if unused.size or _needs_index_column(model.action_labels):
        extra["action_index"] = on_first_rows(actions, np.arange(model.n_actions))
    for labels, rows in (model.state_labels, states), (model.action_labels, actions):
        if labels.aliases:
            aliases = label_array(storable_aliases(labels.aliases), label_text)
            extra[f"{labels.kind}_alias"] = on_first_rows(rows, aliases)
    for number, values in enumerate(() if model.features is None else model.features.T):
        extra[f"feature_{number}"] = on_first_rows(states, values)
    for name, members in model.groups.items():
        extra[f"{GROUP}:{label_text(name)}"] = on_first_rows(states, members)
    if isinstance(model, EstimatedMDP):
        pairs = np.where((states >= 0) & (actions >= 0), states * model.n_actions + actions, -1)
        extra["times_sampled"] = on_first_rows(pairs, model.counts.ravel())
        if model._reward_noise is not None and model._reward_noise.any():
            extra["reward_noise"] = on_first_rows(pairs, model._reward_noise.ravel())
        if model._start_samples:
            extra["starts_sampled"] = on_first_rows(0 * states, [model._start_samples])
        if model.dead_ends.any():
            extra["log_dead_end"] = on_first_rows(states, model.dead_ends)
    frame = pd.concat([frame, pd.DataFrame(extra, dtype=object)], axis=1)
    return with_fields(frame, model.state_labels, states, label_text)


def _needs_index_column(labels: Labels) -> bool:
    """Whether loading would sort these labels into another order, or warn that two are alike."""
    try:
        return not all(a < b for a, b in pairwise(labels)) or bool(find_near_duplicates(labels))
    except TypeError:
        return True


PROBLEM_UNPACKERS = {MODEL: unpack_model, POMDP_MODEL: unpack_pomdp, GAME: unpack_game}
