"""A finite controller as a table, and in an archive beside its POMDP."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mdp.errors import FileError
from mdp.io.archive import Archive, FilePath, read_archive, write_archive
from mdp.io.frames import Spelling, cell_text, label_array, saves_as_table, write_table
from mdp.io.models import checking, pack_labels, unpack_labels
from mdp.io.pomdps import archived_pomdp, pack_pomdp
from mdp.io.sheets import is_archive, table_or_text
from mdp.io.tables.indices import indices_of
from mdp.io.tables.table import TypedTable
from mdp.models.labels import Labels
from mdp.models.pomdp import POMDP
from mdp.policies.controller import Controller

if TYPE_CHECKING:
    import pandas as pd

CONTROLLER = "controller"
# A column that is there only if some nodes may have to take the first available action.
_FALLS_BACK = "falls_back"


def controller_frame(controller: Controller, spell: Spelling | None) -> pd.DataFrame:
    """The ways to start, which have no node, and then each node's action and moves."""
    import pandas as pd

    pomdp, starts = controller.pomdp, controller._starts
    firsts = np.flatnonzero(starts[:-1] >= 0) if pomdp._observes_start else np.array([-1])
    still = np.setdiff1d(np.arange(len(controller.nodes)), controller._moves[:, 0])
    begin, stay = np.c_[0 * firsts - 1, firsts, starts[firsts]], np.c_[still, 0 * still - 1, still]
    rows = np.r_[begin, controller._moves, stay]
    nodes, seen, following = rows[np.argsort(rows[:, 0], kind="stable")].T
    columns = {
        "node": (controller.nodes, nodes),
        "action": (pomdp.model.action_labels, np.append(controller.actions, -1)[nodes]),
        "observation": (pomdp.observation_labels, seen),
        "next_node": (controller.nodes, following),
    }
    blank = np.array([None])
    frame = pd.DataFrame(
        {
            name: np.append(label_array(labels, spell), blank)[at]
            for name, (labels, at) in columns.items()
        }
    )
    if controller._falls_back and not pomdp.model.available[~pomdp.model.terminal].all():
        frame[_FALLS_BACK] = True
    return frame


def load_controller(path: FilePath, pomdp: POMDP) -> Controller:
    """The controller for `pomdp` in an archive, or in a table like `controller_frame`'s."""
    if is_archive(path):
        return archived_controller(read_archive(path, kind=CONTROLLER), path)._on(pomdp)
    table = table_or_text(path, ("state", "action"))  # A table calls an observation a state.
    if not isinstance(table, TypedTable) or (nodes := _node_table(table)) is None:
        raise FileError(
            f"{path}: a POMDP's policy is a controller: the .npz that policy.save writes, or a "
            "table with the columns node, action, observation and next_node."
        )
    return _table_controller(nodes, pomdp)


def refuse_nodes(table: TypedTable) -> None:
    """Refuse a controller's table, which means nothing without its POMDP."""
    if _node_table(table) is not None:
        raise table.error("this lists a controller's nodes. Read it with load_policy(path, pomdp).")


def _node_table(table: TypedTable) -> TypedTable | None:
    """The table with a controller's columns under their own names, if it has them."""
    columns = {
        column.name.casefold(): column for column in (*table.columns.values(), *table.others)
    }
    is_one = columns.keys() >= {"node", "action", "observation", "next_node"}
    return replace(table, columns=columns) if is_one else None


def _table_controller(table: TypedTable, pomdp: POMDP) -> Controller:
    """A row with no node is a way to start. One with no observation holds for all the others."""
    acts, sees = table.filled("node"), table.filled("observation")
    if not acts.any():
        raise table.error("there is no row for a node.")
    table.require_filled("next_node")
    table.require_filled("action", acts)
    table.refuse(~acts & table.filled("action"), "node", "is empty, though the row has an action")
    if not pomdp._observes_start:
        table.refuse(~acts & sees, "observation", "cannot be seen before the first action")
    labels, (nodes,) = table.labels("node")
    names, count = Labels(labels, "node"), pomdp.n_observations
    following = indices_of(table, "next_node", names, table.filled("next_node"))
    taken = indices_of(table, "action", pomdp.model.action_labels, acts)
    seen = indices_of(table, "observation", pomdp.observation_labels, sees)
    repeats = table.repeats(np.arange(len(table)), ("node", "observation"))
    table.refuse(repeats, "observation", "already has a row for this node")
    actions = np.zeros(len(names), np.int64)
    actions[nodes[acts]] = taken[acts]
    table.refuse(acts & (actions[nodes] != taken), "action", "is not that of the node's other rows")

    starts = np.full(count + 1, -1 if not acts.all() else 0)
    for row in np.flatnonzero(~acts & ~sees):
        starts[:] = following[row]
    starts[seen[~acts & sees]] = following[~acts & sees]
    moves = [np.c_[nodes, seen, following][acts & sees]]
    for row in np.flatnonzero(acts & ~sees & (following != nodes)):
        rest = np.setdiff1d(np.arange(count), seen[nodes == nodes[row]])
        moves.append(np.c_[0 * rest + nodes[row], rest, 0 * rest + following[row]])
    falls_back = bool(table.flags(_FALLS_BACK).any())
    return Controller._of(
        pomdp, names, actions, np.concatenate(moves), starts, falls_back=falls_back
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


def archived_controller(archive: Archive, path: FilePath) -> Controller:
    """The controller that `save_controller` wrote."""
    pomdp = archived_pomdp(archive, path)
    with checking(path):
        nodes = unpack_labels(archive.arrays["controller/nodes"], "node")
        actions, moves, starts = (
            archive.arrays[f"controller/{name}"].astype(np.int64, casting="safe")
            for name in ("actions", "moves", "starts")
        )
        n, seen = len(nodes), pomdp.n_observations + 1
        shapes = (actions.shape, moves.shape[1:], starts.shape) == ((n,), (3,), (seen,))
        ranges = (actions, pomdp.n_actions), (moves, (n, seen, n)), (starts + 1, n + 1)
        if not shapes or not all(((x >= 0) & (x < stop)).all() for x, stop in ranges):
            raise ValueError("its nodes do not fit its POMDP")
        falls_back = bool(archive.header["falls_back"])
        return Controller._of(pomdp, nodes, actions, moves, starts, falls_back=falls_back)
