"""Tabular policies in files: saved archives, tables of states and actions, and arrows."""

from typing import Any, overload

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import FileError, PolicyError
from mdp.io.archive import FilePath, read_archive, write_archive
from mdp.io.controllers import CONTROLLER, archived_controller, load_controller, refuse_nodes
from mdp.io.frames import policy_frame, saves_as_table, write_table
from mdp.io.models import checking, pack_names, unpack_names
from mdp.io.observations import pack_observations, unpack_observations
from mdp.io.sheets import is_archive, no_header, table_or_text
from mdp.io.tables.indices import indices_of
from mdp.io.tables.labels import label_text
from mdp.io.tables.sums import summing_to_one
from mdp.io.tables.table import TypedTable
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.policies.alignment import in_order_of
from mdp.policies.controller import Controller
from mdp.policies.tabular import HAS_STEPS, TabularPolicy, check_has_states

POLICY = "tabular_policy"
_COLUMNS = ("state", "action")


def save_policy(policy: TabularPolicy, path: FilePath) -> None:
    """Write `policy` as .npz, with its labels and grid, or as .csv, .tsv or .xlsx."""
    if saves_as_table(path):
        write_table(policy_frame(policy, label_text), path)
    else:
        names = pack_names(policy) | pack_observations(policy._observations)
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
        if isinstance(model, POMDP):
            return load_controller(path, model)
        if is_archive(path):
            if model is None and (archive := read_archive(path)).kind == CONTROLLER:
                return archived_controller(archive, path)
            policy = archived_policy(read_archive(path, kind=POLICY).arrays, path)
            return policy if model is None else _fitted(policy, model)
        contents = table_or_text(path, _COLUMNS)
        if isinstance(contents, TypedTable):
            return _table_policy(contents, model)
        if model is None or model.grid is None:
            raise no_header(path, _COLUMNS, "Arrows can be read only for a model on a grid.")
        chances = model.grid.read_arrows(contents) * ~model.terminal[:, None]
        return _simplest(chances, model)
    except PolicyError as error:
        raise FileError(f"{path}: {error}") from None


def archived_policy(arrays: dict[str, Array], path: FilePath) -> TabularPolicy:
    """The policy whose arrays `save_policy` wrote."""
    with checking(path):
        policy = TabularPolicy(arrays["table"])
        if "state_labels" in arrays:
            states, actions, policy.grid = unpack_names(arrays)
            policy._check_fits(len(states), len(actions))
            policy.state_labels, policy.action_labels = states, actions
            policy._observations = unpack_observations(arrays, len(states), len(actions))
        return policy


def _fitted(policy: TabularPolicy, model: MDP) -> TabularPolicy:
    """A saved policy for `model`, whose labels it must share if it has any."""
    pairs = (policy.state_labels, model.state_labels), (policy.action_labels, model.action_labels)
    for saved, wanted in pairs:
        if saved is not None and saved != wanted and not set(saved) <= set(wanted):
            raise PolicyError(
                f"the policy was saved for another model: its {wanted.kind}s are {saved}, and "
                f"this model's are {wanted}."
            )
    ordered = in_order_of(policy, model)
    assert isinstance(ordered, TabularPolicy)
    return ordered if ordered is not policy else TabularPolicy(policy.table, model=model)


def _table_policy(table: TypedTable, model: MDP | None) -> TabularPolicy:
    refuse_nodes(table)
    table.require(*_COLUMNS)
    if "next_state" in table:
        raise table.error("this is a table of transitions, and a policy has no next state.")
    table.require_filled("state")
    states = indices_of(
        table, "state", model.state_labels if model else None, table.filled("state")
    )
    # Whatever stands for "no action" at a terminal state, it is not read.
    acts = table.filled("action") if model is None else ~model.terminal[states]
    table.require_filled("action", acts)
    actions = indices_of(table, "action", model.action_labels if model else None, acts)
    if model is None:
        shape = int(states.max()) + 1, max(int(actions.max()) + 1, 1)
        require_memory(24 * shape[0] * shape[1], f"{table.path}: a policy of shape {shape}")
    else:
        shape = model.n_states, model.n_actions

    chances = _chances(table, states, acts)
    if model is not None:
        taken = acts & (chances > 0)
        table.refuse(taken & ~model.available[states, actions], "action", "is not available there")
        missing = ~model.terminal & (np.bincount(states, minlength=model.n_states) == 0)
        if missing.any():
            raise table.error(
                f"there is no row for state {model.state_labels[missing.argmax()]!r}. A policy "
                f"needs an action for each state that is not terminal; {missing.sum():,} lack one."
            )
    dense = np.zeros(shape)
    np.add.at(dense, (states[acts], actions[acts]), chances[acts])
    if "probability" in table:
        return TabularPolicy(dense, model=model)
    return _simplest(dense, model)


def _chances(table: TypedTable, states: Array, acts: Array) -> Array:
    """Each row's probability. Without that column, a state may have only one row."""
    if "probability" not in table:
        if (
            twice := acts & (np.bincount(states[acts], minlength=states.max() + 1) > 1)[states]
        ).any():
            if "step" in table.names:
                raise table.error(f"{HAS_STEPS}.")
            raise table.error(
                "these rows are for the same state. Keep one, or add a probability column.",
                np.flatnonzero(states == states[twice.argmax()]),
            )
        return np.ones(len(table))
    table.require_filled("probability", acts)
    column = table.columns["state"]
    return summing_to_one(
        table,
        table.probabilities("probability"),
        np.where(acts, states, -1),
        lambda row: f"state {column.cells[column.codes[row]]!r}",
        _COLUMNS,
    )


def _simplest(chances: Array, model: MDP | None) -> TabularPolicy:
    """A table of actions, unless some state mixes them."""
    policy = TabularPolicy(chances, model=model)
    mixes = (np.count_nonzero(chances, axis=1) > 1).any()
    return policy if mixes else TabularPolicy(policy.actions, model=model)
