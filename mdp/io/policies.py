"""Saving and loading tabular policies and finite-state controllers, as archives or tables."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import FileError, PolicyError
from mdp.io.archive import Archive, is_archive, load_archive, write_archive
from mdp.io.detection import read_table_or_text, table_kind
from mdp.io.files import FilePath
from mdp.io.frames import (
    LabelFormatter,
    cell_text,
    labels_at,
    policy_frame,
    saves_as_table,
    write_table,
)
from mdp.io.kinds import CONTROLLER, MODEL, POLICY, wrong_kind
from mdp.io.models import pack_pomdp, unpack_pomdp
from mdp.io.packing import (
    pack_axes,
    pack_labels,
    pack_observations,
    unpack_axes,
    unpack_labels,
    unpack_observations,
)
from mdp.io.tables.cells import label_text
from mdp.io.tables.probabilities import normalize_groups
from mdp.io.tables.table import InputTable
from mdp.io.tables.text import no_header_error
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.conversion import match_to_model
from mdp.policies.pomdp import Controller
from mdp.policies.tabular import HAS_STEPS, TabularPolicy, check_has_states

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("state", "action")

# A controller's table has this column only if a node may fall back on the first available action.
_FALLS_BACK = "falls_back"


def save_policy(policy: TabularPolicy, path: FilePath) -> None:
    """Write `policy` as .npz, with its labels and grid, or as .csv, .tsv or .xlsx."""
    if saves_as_table(path):
        write_table(policy_frame(policy, label_text), path)
    else:
        names = pack_axes(policy) | pack_observations(policy._observations)
        write_archive(path, POLICY, {}, {"table": policy.table, **names})


@overload
def load_policy(path: FilePath, model: MDP | None = None) -> TabularPolicy: ...
@overload
def load_policy(path: FilePath, model: POMDP) -> Controller: ...
def load_policy(path: FilePath, model: Any = None) -> TabularPolicy | Controller:
    """Read a saved policy, a table of `state, action[, probability]`, or a grid of arrows.

    A table is in the labels of `model`, or in indices if there is none. Arrows need the model.
    For a POMDP, the file is a saved `Controller`, or its table of nodes.
    """
    if model is not None and not isinstance(model, POMDP):
        check_has_states(model)
    try:
        if is_archive(path):
            return _load_archive(path, model)
        contents = read_table_or_text(path, _COLUMNS)
        kind = table_kind(contents.header) if isinstance(contents, InputTable) else None
        if kind == MODEL or (kind == CONTROLLER and not isinstance(model, POMDP)):
            raise wrong_kind(path, kind, "a policy" if kind == MODEL else POLICY)
        if isinstance(model, POMDP):
            return _table_controller(_node_table(contents, path), model)
        if isinstance(contents, InputTable):
            return _table_policy(contents, model)
        if model is None or model.grid is None:
            raise no_header_error(path, _COLUMNS, "Arrows can be read only for a model on a grid.")
        probabilities = model.grid.read_arrows(contents) * ~model.terminal[:, None]
        return _simplest_policy(probabilities, model)
    except PolicyError as error:
        raise FileError(f"{path}: {error}") from None


def _load_archive(path: FilePath, model: MDP | POMDP | None) -> Any:
    if model is None:
        return load_archive(path, POLICY_UNPACKERS, POLICY)
    if isinstance(model, POMDP):
        return load_archive(path, {CONTROLLER: unpack_controller}, CONTROLLER)._for_pomdp(model)
    return _align_to_model(load_archive(path, {POLICY: unpack_policy}, POLICY), model)


def unpack_policy(archive: Archive) -> TabularPolicy:
    arrays = archive.arrays
    policy = TabularPolicy(arrays["table"])
    if "state_labels" in arrays:
        states, actions, policy.grid = unpack_axes(arrays)
        policy._check_fits(len(states), len(actions))
        policy.state_labels, policy.action_labels = states, actions
        policy._observations = unpack_observations(arrays, len(states), len(actions))
    return policy


def _align_to_model(policy: TabularPolicy, model: MDP) -> TabularPolicy:
    """A saved policy in the order of `model`, whose labels must include its own."""
    pairs = (policy.state_labels, model.state_labels), (policy.action_labels, model.action_labels)
    for saved, wanted in pairs:
        if saved is not None and saved != wanted and not set(saved) <= set(wanted):
            raise PolicyError(
                f"the policy was saved for another model: its {wanted.kind}s are {saved}, and "
                f"this model's are {wanted}."
            )
    ordered = match_to_model(policy, model)
    assert isinstance(ordered, TabularPolicy)
    return ordered if ordered is not policy else TabularPolicy(policy.table, model=model)


def _table_policy(table: InputTable, model: MDP | None) -> TabularPolicy:
    table.require(*_COLUMNS)
    table.require_filled("state")
    states = table.indices("state", model.state_labels if model else None, table.filled("state"))
    # The action of a terminal state is not read, so any placeholder may stand there.
    has_action = table.filled("action") if model is None else ~model.terminal[states]
    table.require_filled("action", has_action)
    actions = table.indices("action", model.action_labels if model else None, has_action)
    if model is None:
        shape = int(states.max()) + 1, max(int(actions.max()) + 1, 1)
        require_memory(24 * shape[0] * shape[1], f"{table.path}: a policy of shape {shape}")
    else:
        shape = model.n_states, model.n_actions

    probabilities = _row_probabilities(table, states, has_action)
    if model is not None:
        taken = has_action & (probabilities > 0)
        accepted = (model._without_mask if isinstance(model, MDP) else model).available
        table.refuse(taken & ~accepted[states, actions], "action", "is not available there")
        missing = ~model.terminal & (np.bincount(states, minlength=model.n_states) == 0)
        if missing.any():
            raise table.error(
                f"there is no row for state {model.state_labels[missing.argmax()]!r}. A policy "
                f"needs an action for each state that is not terminal; {missing.sum():,} lack one."
            )
    dense = np.zeros(shape)
    np.add.at(dense, (states[has_action], actions[has_action]), probabilities[has_action])
    if "probability" in table:
        return TabularPolicy(dense, model=model)
    return _simplest_policy(dense, model)


def _row_probabilities(table: InputTable, states: Array, has_action: Array) -> Array:
    """Each row's probability. Without that column, a state may have only one row."""
    if "probability" not in table:
        row_counts = np.bincount(states[has_action], minlength=states.max() + 1)
        repeated = has_action & (row_counts[states] > 1)
        if repeated.any():
            if "step" in table.header:
                raise table.error(f"{HAS_STEPS}.")
            raise table.error(
                "these rows are for the same state. Keep one, or add a probability column.",
                np.flatnonzero(states == states[repeated.argmax()]),
            )
        return np.ones(len(table))
    table.require_filled("probability", has_action)
    column = table.columns["state"]
    return normalize_groups(
        table,
        table.probabilities("probability"),
        np.where(has_action, states, -1),
        lambda row: f"state {column.cells[column.codes[row]]!r}",
        _COLUMNS,
    )


def _simplest_policy(probabilities: Array, model: MDP | None) -> TabularPolicy:
    """A deterministic policy if no state has several actions, and otherwise a stochastic one."""
    policy = TabularPolicy(probabilities, model=model)
    is_stochastic = (np.count_nonzero(probabilities, axis=1) > 1).any()
    return policy if is_stochastic else TabularPolicy(policy.actions, model=model)


def controller_frame(controller: Controller, formatter: LabelFormatter | None) -> pd.DataFrame:
    """The initial nodes, on rows that have no `node`; then each node's action and transitions."""
    import pandas as pd

    pomdp, starts = controller.pomdp, controller._starts
    # Each row is (node, observation, next node), with -1 for an empty cell.
    initial = np.flatnonzero(starts[:-1] >= 0) if pomdp._observes_start else np.array([-1])
    start_rows = np.c_[np.full_like(initial, -1), initial, starts[initial]]
    absorbing = np.setdiff1d(np.arange(len(controller.nodes)), controller._moves[:, 0])
    self_loops = np.c_[absorbing, np.full_like(absorbing, -1), absorbing]
    rows = np.r_[start_rows, controller._moves, self_loops]
    nodes, observations, next_nodes = rows[np.argsort(rows[:, 0], kind="stable")].T
    columns = {
        "node": (controller.nodes, nodes),
        "action": (pomdp.model.action_labels, np.append(controller.actions, -1)[nodes]),
        "observation": (pomdp.observation_labels, observations),
        "next_node": (controller.nodes, next_nodes),
    }
    frame = pd.DataFrame({name: labels_at(*column, formatter) for name, column in columns.items()})
    if controller._falls_back and not pomdp.model.available[~pomdp.model.terminal].all():
        frame[_FALLS_BACK] = True
    return frame


def _node_table(table: InputTable | str, path: FilePath) -> InputTable:
    """A controller's table with its columns under their own names, in place of their roles."""
    if isinstance(table, str) or table_kind(table.header) != CONTROLLER:
        raise FileError(
            f"{path}: a POMDP's policy is a controller: the .npz that policy.save writes, or a "
            "table with the columns node, action, observation and next_node."
        )
    columns = (*table.columns.values(), *table.extra_columns)
    return replace(table, columns={column.name.casefold(): column for column in columns})


def _table_controller(table: InputTable, pomdp: POMDP) -> Controller:
    """Invert `controller_frame`. A row with no observation applies to all that are not listed."""
    has_node, observed = table.filled("node"), table.filled("observation")
    if not has_node.any():
        raise table.error("there is no row for a node.")
    table.require_filled("next_node")
    table.require_filled("action", has_node)
    table.refuse(
        ~has_node & table.filled("action"), "node", "is empty, though the row has an action"
    )
    if not pomdp._observes_start:
        table.refuse(~has_node & observed, "observation", "cannot be seen before the first action")
    labels, (nodes,) = table.labels("node")
    node_labels, n_observations = Labels(labels, "node"), pomdp.n_observations
    next_nodes = table.indices("next_node", node_labels, table.filled("next_node"))
    row_actions = table.indices("action", pomdp.model.action_labels, has_node)
    observations = table.indices("observation", pomdp.observation_labels, observed)
    duplicates = table.duplicates(np.arange(len(table)), ("node", "observation"))
    table.refuse(duplicates, "observation", "already has a row for this node")
    actions = np.zeros(len(node_labels), np.int64)
    actions[nodes[has_node]] = row_actions[has_node]
    conflicts = has_node & (actions[nodes] != row_actions)
    table.refuse(conflicts, "action", "is not that of the node's other rows")

    starts = np.full(n_observations + 1, -1 if not has_node.all() else 0)
    for row in np.flatnonzero(~has_node & ~observed):
        starts[:] = next_nodes[row]
    starts[observations[~has_node & observed]] = next_nodes[~has_node & observed]
    moves = [np.c_[nodes, observations, next_nodes][has_node & observed]]
    for row in np.flatnonzero(has_node & ~observed & (next_nodes != nodes)):
        unlisted = np.setdiff1d(np.arange(n_observations), observations[nodes == nodes[row]])
        moves.append(np.c_[0 * unlisted + nodes[row], unlisted, 0 * unlisted + next_nodes[row]])
    falls_back = bool(table.flags(_FALLS_BACK).any())
    return Controller._of(
        pomdp, node_labels, actions, np.concatenate(moves), starts, falls_back=falls_back
    )


def save_controller(controller: Controller, path: FilePath) -> None:
    """Write `controller` as .npz, with its POMDP, or as .csv, .tsv or .xlsx."""
    if saves_as_table(path):
        write_table(controller_frame(controller, cell_text), path)
        return
    header, arrays = pack_pomdp(controller.pomdp)
    arrays |= {
        "controller/nodes": pack_labels(controller.nodes),
        "controller/actions": controller.actions,
        "controller/moves": controller._moves,
        "controller/starts": controller._starts,
    }
    write_archive(path, CONTROLLER, header | {"falls_back": controller._falls_back}, arrays)


def unpack_controller(archive: Archive) -> Controller:
    pomdp = unpack_pomdp(archive)
    nodes = unpack_labels(archive.arrays["controller/nodes"], "node")
    n_nodes, n_inputs = len(nodes), pomdp.n_observations + 1
    actions = archive.array("controller/actions", np.int64, (n_nodes,))
    starts = archive.array("controller/starts", np.int64, (n_inputs,))
    moves = archive.array("controller/moves", np.int64).reshape(-1, 3)
    stops = pomdp.n_actions, (n_nodes, n_inputs, n_nodes), n_nodes + 1
    for indices, stop in zip((actions, moves, starts + 1), stops, strict=True):
        if ((indices < 0) | (indices >= stop)).any():
            raise ValueError("its nodes do not fit its POMDP")
    falls_back = bool(archive.header["falls_back"])
    return Controller._of(pomdp, nodes, actions, moves, starts, falls_back=falls_back)


POLICY_UNPACKERS = {POLICY: unpack_policy, CONTROLLER: unpack_controller}
