"""Saving an MDP, a POMDP or a game so that it loads back equal, and loading it from an archive."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import require_memory
from mdp.builders.assemble import assemble_rows, validate_outcomes
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.rows import Rows
from mdp.builders.stages import NO_CHOICE
from mdp.errors import FileError
from mdp.io.archive import Archive, reporting_damage, write_archive
from mdp.io.files import FilePath, suffix_of
from mdp.io.frames import (
    label_array,
    labels_at,
    outcome_frame,
    saves_as_table,
    with_fields,
    write_table,
)
from mdp.io.kinds import GAME, MODEL, OBSERVED_MODEL, POMDP_MODEL, STAGED_MODEL
from mdp.io.packing import (
    pack_axes,
    pack_fields,
    pack_labels,
    pack_observations,
    storable_aliases,
    unpack_axes,
    unpack_fields,
    unpack_labels,
    unpack_observations,
)
from mdp.io.tables.cells import find_near_duplicates, label_text
from mdp.io.tables.table import MAX_ROWS
from mdp.models.arguments import read_start
from mdp.models.column_roles import GROUP, MEASURE
from mdp.models.game import Game
from mdp.models.labels import Labels
from mdp.models.measures import objective_rewards
from mdp.models.model import MDP
from mdp.models.outcomes import Outcomes
from mdp.models.pomdp import POMDP
from mdp.models.stages import StagedOutcomes

if TYPE_CHECKING:
    import pandas as pd

_UNMASKED = "unmasked/"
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
    kind = MODEL if model.observations is None else OBSERVED_MODEL
    if in_stages := isinstance(model.outcomes, StagedOutcomes):
        kind = STAGED_MODEL
    write_archive(path, kind, *pack_model(model, in_stages))


def pack_model(model: MDP, in_stages: bool = False) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays that `unpack_model` reads."""
    header: dict[str, Any] = {"discount": model.discount, "time_limit": model.time_limit}
    if in_stages and isinstance(staged := model.outcomes, StagedOutcomes):
        header["stages"] = [stage.rewards.size for stage in staged.stages[1:]]
        stages = list(zip(staged.stages, staged.measures, strict=True))
    else:
        stages = [(model.outcomes, model.measures)]
    arrays = {"start": model.start, **pack_axes(model), **pack_observations(model.observations)}
    for k, (outcomes, measures) in enumerate(stages):
        amounts = {f"measures/{i}": x for i, x in enumerate(measures.stored().values())}
        arrays |= {_prefix(k) + name: x for name, x in (_pack_outcomes(outcomes) | amounts).items()}
    if model._unmasked is not None:
        arrays |= {_UNMASKED + name: x for name, x in _pack_outcomes(model._unmasked).items()}
    if model.features is not None:
        arrays["features"] = model.features
    require_memory(len(model.groups) * model.n_states, f"Saving {len(model.groups):,} groups")
    header |= {
        kind: list(x) for kind, x in [("measures", model.measures), ("groups", model.groups)] if x
    }
    arrays |= {f"groups/{number}": mask for number, mask in enumerate(model.groups.values())}
    if isinstance(model, EstimatedMDP):
        header["estimate"], estimate_arrays = _pack_estimate(model)
        arrays |= {f"estimate/{name}": array for name, array in estimate_arrays.items()}
    return header, arrays


def _prefix(stage: int) -> str:
    return f"stages/{stage}/" if stage else ""


def _unpack_stage(archive: Archive, stage: int, states: Labels, actions: Labels) -> Rows:
    prefix = _prefix(stage)
    arrays = {
        name.removeprefix(prefix): x
        for name, x in archive.arrays.items()
        if name.startswith(prefix)
    }
    rows = _unpack_rows(arrays, states, actions)
    shapes = rows.next_states.shape, rows.available.shape
    return replace(
        rows, measures=_named_arrays(archive, "measures", np.float64, *shapes, prefix=prefix)
    )


def _pack_outcomes(outcomes: Outcomes) -> dict[str, Array]:
    arrays = {
        "indptr": outcomes.indptr,
        "next_states": outcomes.next_states(),
        "probabilities": outcomes.probabilities,
        "terminated": outcomes.terminated(),
    }
    if outcomes.outcome_rewards is None:
        return arrays | {"pair_rewards": outcomes.rewards}
    return arrays | {"outcome_rewards": outcomes.outcome_rewards}


def _unpack_rows(arrays: dict[str, Array], states: Labels, actions: Labels) -> Rows:
    """The rows that `_pack_outcomes` stored."""
    indptr = _vector(arrays, "indptr", np.int64, len(states) * len(actions) + 1)
    if indptr[0] != 0 or (np.diff(indptr) < 0).any():
        raise ValueError("its rows are out of order")
    per_outcome, size = "outcome_rewards" in arrays, int(indptr[-1])
    rewards = ("outcome_rewards", size) if per_outcome else ("pair_rewards", indptr.size - 1)
    return Rows(
        states,
        actions,
        (np.diff(indptr) > 0).reshape(len(states), len(actions)),
        indptr,
        _vector(arrays, "next_states", np.int64, size),
        _vector(arrays, "probabilities", np.float64, size),
        _vector(arrays, rewards[0], np.float64, rewards[1]),
        per_outcome,
        _vector(arrays, "terminated", np.bool_, size),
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
        dead_ends=frozen(_vector(archive.arrays, "estimate/dead_ends", np.bool_, model.n_states)),
        report=str(header["report"]),
        _logged_rewards=None if logged is None else (logged, *header["reward_range"]),
        _reward_noise=by_pair("reward_noise"),
        _measure_noise={name: noise for name, noise in noises.items() if noise is not None},
        _start_samples=header["start_samples"] and int(header["start_samples"]),
    )


def unpack_model(archive: Archive, path: FilePath) -> MDP:
    """The MDP in an archive. It is validated in full, since kernels do not check indices."""
    with reporting_damage(path):
        arrays = archive.arrays
        states, actions, grid = unpack_axes(arrays)
        stages = [_unpack_stage(archive, 0, states, actions)]
        for k, size in enumerate(archive.header.get("stages", ()), 1):
            stages.append(_unpack_stage(archive, k, Labels(range(size)), NO_CHOICE))
        model = assemble_rows(
            *stages,
            discount=archive.header["discount"],
            start=arrays["start"],
            terminal=~stages[0].available.any(axis=1),
            features=arrays.get("features"),
            time_limit=archive.header["time_limit"],
            grid=grid,
            groups=_named_arrays(archive, "groups", np.bool_, (len(states),)),
        )
        model = replace(model, observations=unpack_observations(arrays, len(states), len(actions)))
        if f"{_UNMASKED}indptr" in arrays:
            stored = {
                x.removeprefix(_UNMASKED): arrays[x] for x in arrays if x.startswith(_UNMASKED)
            }
            unmasked, _ = validate_outcomes(_unpack_rows(stored, states, actions), model.terminal)
            model = replace(model, _unmasked=unmasked)
        return _unpack_estimate(archive, model) if "estimate" in archive.header else model


def _named_arrays(
    archive: Archive, kind: str, dtype: Any, *shapes: tuple[int, ...], prefix: str = ""
) -> dict[str, Array]:
    """The measures or groups that an archive's header lists."""
    named = {}
    for number, name in enumerate(archive.header.get(kind, ())):
        array = archive.arrays[f"{prefix}{kind}/{number}"]
        if array.shape not in shapes:
            raise ValueError(f"{name!r} has shape {array.shape}, not {shapes[-1]}")
        named[name] = array.astype(dtype, casting="safe", copy=False)
    return named


def _vector(arrays: dict[str, Array], name: str, dtype: Any, size: int) -> Array:
    if arrays[name].shape != (size,):
        raise ValueError(f"{name} has shape {arrays[name].shape}, not ({size},)")
    return arrays[name].astype(dtype, casting="safe", copy=False)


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
    arrays |= {"observation_labels": pack_labels(labels), **pack_fields(labels)}
    for number, matrix in enumerate(matrices):
        arrays |= {f"sensor/{number}/{part}": getattr(matrix, part) for part in _CSR_ARRAYS}
    return header | {"sensors": len(matrices)}, arrays


def unpack_pomdp(archive: Archive, path: FilePath) -> POMDP:
    """The POMDP in an archive, validated like any other."""
    import scipy.sparse as sp

    model, arrays, matrices = unpack_model(archive, path), archive.arrays, []
    with reporting_damage(path):
        labels = unpack_fields(arrays, unpack_labels(arrays["observation_labels"], "observation"))
        for number in range(archive.header["sensors"]):
            parts = tuple(
                arrays[f"sensor/{number}/{part}"].astype(dtype, casting="safe")
                for part, dtype in _CSR_ARRAYS.items()
            )
            matrices.append(sp.csr_array(parts, shape=(model.n_states, len(labels))))
            matrices[-1].check_format()
        sensor = matrices[0] if len(matrices) == 1 else matrices or None
        return POMDP(model, sensor, observation_labels=labels)


def save_game(game: Game, path: FilePath) -> None:
    """Write `game` as .npz: its model's arrays, and the player who moves in each state."""
    _require_npz(path, "a game")
    header, arrays = pack_model(game.model)
    write_archive(path, GAME, header, arrays | {"players": game.players})


def unpack_game(archive: Archive, path: FilePath) -> Game:
    model = unpack_model(archive, path)
    with reporting_damage(path):
        return Game(model, archive.arrays["players"])


def _complete_frame(model: MDP) -> pd.DataFrame:
    """The outcomes, a row for each terminal state, and a column for each non-default setting."""
    import pandas as pd

    terminal, unused = np.flatnonzero(model.terminal), np.flatnonzero(~model.available.any(axis=0))
    states, actions = np.divmod(model.outcomes.pairs(), model.n_actions)
    states = np.r_[states, terminal, np.full(unused.size, -1)]
    actions = np.r_[actions, np.full(terminal.size, -1), unused]
    frame = outcome_frame(model, label_text).astype({"terminated": object})
    measures = {name: model.measures.each(name, model.outcomes) for name in model.measures}
    if (
        measures.keys() & {"reward", "cost"}
        and (frame["reward"] == objective_rewards(measures)).all()
    ):
        del frame["reward"]  # Whoever edits the table then has no derived column to update.
    frame = frame.assign(**{f"{MEASURE}:{label_text(name)}": x for name, x in measures.items()})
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
        return (
            not all(a < b for a, b in pairwise(labels)) or find_near_duplicates(labels) is not None
        )
    except TypeError:
        return True
