"""Opening any file that holds a problem."""

import warnings
from typing import Any

from mdp.builders import options
from mdp.builders.logs import log_model
from mdp.builders.transitions import COLUMNS, table_model
from mdp.errors import FileError, ModelError
from mdp.files.archive import FilePath, read_archive
from mdp.files.models import MODEL, archived_model
from mdp.files.policies import POLICY, archived_policy
from mdp.files.sheets import is_archive, no_header, table_or_text
from mdp.files.table import Table
from mdp.grids import gridworld
from mdp.model import MDP


def load(path: FilePath, *, discount: float | None = None) -> Any:
    """Read the MDP in a file, or the TabularPolicy in an .npz that one was saved to.

    The file is an .npz archive, a transition table (CSV, TSV or xlsx), a log of transitions, or
    a text map. A log is a table with no probability column: its model is `estimate_model`'s, and
    a warning reports the counts.

    Args:
        discount: Overrides the file's own discount, and is needed if the file gives none.

    Raises:
        FileError: The file cannot be read, or is not a valid model. The message gives the line.
    """
    if discount is not None:
        discount = options.read_discount(discount)
    if not is_archive(path):
        return _typed_model(path, discount)
    archive = read_archive(path)
    if archive.kind == POLICY:
        return archived_policy(archive.arrays, path)
    if archive.kind != MODEL:
        raise FileError(
            f"{path} holds a saved {archive.kind!r}, not a model or a table of actions. "
            "Open it with the `load` of its class."
        )
    model = archived_model(archive, path)
    return model if discount is None else model.replace(discount=discount)


def _typed_model(path: FilePath, discount: float | None) -> MDP:
    contents = table_or_text(path, COLUMNS[:3])
    try:
        if not isinstance(contents, Table):
            return _map_model(contents, path, discount)
        if "probability" in contents or "next_state" not in contents:
            return table_model(contents, discount=discount)
        model = log_model(contents, discount=discount)
    except ModelError as error:
        raise FileError(f"{path}: {error}") from None
    notice = "The table has no probability column, so it is read as a log."
    warnings.warn(f"{notice}\n{model.report}", stacklevel=3)
    return model


def _map_model(text: str, path: FilePath, discount: float | None) -> MDP:
    try:
        model = gridworld(text, discount=1.0 if discount is None else discount)
    except ModelError as error:
        raise no_header(path, COLUMNS[:-1], f"Nor is it a map: {error}") from None
    if discount is None:
        raise FileError(f"{path}: a map needs a discount, as in discount=0.95 or --discount 0.95.")
    return model
