"""A finite controller as a table, and in an archive beside its POMDP."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mdp.controller import Controller
from mdp.files.archive import Archive, FilePath, write_archive
from mdp.files.frames import Spelling, label_array
from mdp.files.models import checking, pack_labels, unpack_labels
from mdp.files.pomdps import archived_pomdp, check_suffix, pack_pomdp

if TYPE_CHECKING:
    import pandas as pd

CONTROLLER = "controller"


def controller_frame(controller: Controller, spell: Spelling | None) -> pd.DataFrame:
    """The ways to start, which have no node, and then each node's action and moves."""
    import pandas as pd

    pomdp, starts = controller.pomdp, controller._starts
    firsts = np.flatnonzero(starts[:-1] >= 0) if pomdp._sees_start else np.array([-1])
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
    return pd.DataFrame(
        {
            name: np.append(label_array(labels, spell), blank)[at]
            for name, (labels, at) in columns.items()
        }
    )


def save_controller(controller: Controller, path: FilePath) -> None:
    """Write `controller` as .npz."""
    check_suffix(path, "a controller")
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
