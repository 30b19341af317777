"""Opening any file that holds a problem."""

import os
import warnings
from typing import Any

from mdp import options
from mdp.builders.gridworld import gridworld
from mdp.builders.logs import EstimatedMDP
from mdp.errors import FileError, ModelError
from mdp.files.archive import FilePath, read_archive
from mdp.files.models import MODEL, OBSERVED_MODEL, archived_model
from mdp.files.policies import POLICY, archived_policy
from mdp.files.sheets import is_archive, no_header, table_or_text
from mdp.model import MDP
from mdp.tables.logs import LOG_COLUMNS, log_model
from mdp.tables.memory import as_table
from mdp.tables.table import TypedTable
from mdp.tables.transitions import COLUMNS, table_model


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
    if archive.kind not in (MODEL, OBSERVED_MODEL):
        raise FileError(
            f"{path} holds a saved {archive.kind!r}, not a model or a table of actions. "
            "Open it with the `load` of its class."
        )
    model = archived_model(archive, path)
    return model if discount is None else model.replace(discount=discount)


def estimate_model(
    log: Any, *, discount: float, start: Any = None, terminal: Any = None
) -> EstimatedMDP:
    """The maximum-likelihood model of logged transitions.

        P(s' | s, a) = N(s, a, s') / N(s, a),    r(s, a, s') = the mean reward logged there.

    An action never tried in a state is unavailable there, so no plan relies on it. A state that
    is entered and never left is terminal, and so worth 0. Either gives a warning, as does a
    further column of numbers, which becomes one of the model's `measures`.

    Args:
        log: A DataFrame or a file, with columns found by name, or rows of
            `(state, action, reward, next_state[, terminated])`.
        start: As in `MDP.from_arrays`; by default, uniform over the states that were left.
        terminal: States known to be terminal. Transitions out of them are left out.
    """
    discount = options.read_discount(discount)
    is_path = isinstance(log, str | os.PathLike)
    table = table_or_text(log, LOG_COLUMNS[:-1]) if is_path else as_table(log, LOG_COLUMNS)
    if isinstance(table, str):
        raise no_header(log, LOG_COLUMNS[:-1])
    return log_model(table, discount=discount, start=start, terminal=terminal, warns=True)


def _typed_model(path: FilePath, discount: float | None) -> MDP:
    contents = table_or_text(path, COLUMNS[:3])
    try:
        if not isinstance(contents, TypedTable):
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
