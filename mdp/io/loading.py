"""Opening any file that holds a problem."""

import os
from pathlib import Path
from typing import Any

from mdp._utils.keywords import explains_keywords
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.gridworld import gridworld
from mdp.errors import FileError, ModelError, warn
from mdp.io import kinds
from mdp.io.archive import read_archive, read_header, require_kind
from mdp.io.controllers import CONTROLLER, _node_table, archived_controller, refuse_nodes
from mdp.io.files import FilePath
from mdp.io.formats import looks
from mdp.io.formats.cassandra import load_cassandra
from mdp.io.formats.drn import load_drn
from mdp.io.formats.explicit import load_pexp, load_tra
from mdp.io.formats.matlab import load_mat
from mdp.io.formats.matrices import refuse_oblong, text_matrix, workbook_matrices
from mdp.io.formats.source import as_source, plain_name, read_source
from mdp.io.formats.statements import is_cassandra
from mdp.io.formats.variables import is_mat
from mdp.io.games import GAME, archived_game
from mdp.io.models import MODEL, OBSERVED_MODEL, archived_model
from mdp.io.policies import POLICY, archived_policy
from mdp.io.pomdps import HIDDEN_MODEL, archived_pomdp
from mdp.io.sheets import OTHER_FORMATS, is_archive, is_workbook, no_header, table_or_text
from mdp.io.tables.logs import LOG_COLUMNS, log_model
from mdp.io.tables.memory import as_table
from mdp.io.tables.table import TypedTable
from mdp.io.tables.transitions import COLUMNS, table_model
from mdp.io.text import read_text
from mdp.models import arguments
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP

_READERS = {".tra": load_tra, ".pexp": load_pexp, ".drn": load_drn}
_UNPACKERS: dict[str, Any] = {
    MODEL: archived_model,
    OBSERVED_MODEL: archived_model,
    HIDDEN_MODEL: archived_pomdp,
    GAME: archived_game,
}


@explains_keywords
def load(path: FilePath, *, discount: float | None = None) -> Any:
    """Read the MDP, POMDP or Game in a file, or a table or Controller that was saved to an .npz.

    The file is an .npz archive, a transition table (CSV, TSV or xlsx), a log of transitions, or
    a text map. A log is a table with no probability column: its model is `estimate_model`'s, and
    a warning reports the counts. It can also be PRISM's or Storm's (.tra with the files that share
    its stem, .pexp, .drn), Cassandra's .mdp or .pomdp, MATLAB's .mat, a square table of
    probabilities, or a workbook with one such table for each action.

    Args:
        discount: Overrides the file's own discount, and is needed if the file gives none. A
            model checker's file, or a matrix without rewards, has a discount of 1.

    Raises:
        FileError: The file cannot be read, or is not a valid model. The message gives the line.
    """
    if discount is not None:
        discount = arguments.read_discount(discount)
    if not is_archive(path):
        return _file_model(path, discount)
    require_kind(path, (*kinds.PROBLEMS, POLICY, CONTROLLER), "a model")
    archive = read_archive(path)
    if archive.kind == POLICY:
        return archived_policy(archive.arrays, path)
    if archive.kind == CONTROLLER:
        return archived_controller(archive, path)
    model = _UNPACKERS[archive.kind](archive, path)
    return model if discount is None else model.replace(discount=discount)


def file_kind(path: FilePath) -> str | None:
    """Which of `mdp.io.kinds` a file holds, or None if it is none of ours."""
    if is_archive(path):
        return read_header(path)[0]
    try:
        table = table_or_text(path, COLUMNS[:2])
    except FileError:
        return None
    if not isinstance(table, TypedTable):
        return None
    if _node_table(table) is not None:
        return CONTROLLER
    if "state" in table and "action" in table:
        return MODEL if "next_state" in table else POLICY
    return None


@explains_keywords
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
    discount = arguments.read_discount(discount)
    is_path = isinstance(log, str | os.PathLike)
    table = table_or_text(log, LOG_COLUMNS[:-1]) if is_path else as_table(log, LOG_COLUMNS)
    if isinstance(table, str):
        raise no_header(log, LOG_COLUMNS[:-1])
    return log_model(table, discount=discount, start=start, terminal=terminal, warns=True)


def _file_model(path: FilePath, discount: float | None) -> MDP | POMDP:
    try:
        if reader := _READERS.get(suffix := plain_name(path).suffix.lower()):
            return reader(path, discount)
        if suffix in (".mdp", ".pomdp"):  # People also give these suffixes to tables and maps.
            source = read_source(path)
            if is_cassandra(source.text, expected=True):
                return load_cassandra(source, discount)
        if is_mat(path):
            return load_mat(path, discount)
        return _typed_model(path, discount)
    except ModelError as error:
        raise FileError(f"{path}: {error}") from None


def _typed_model(path: FilePath, discount: float | None) -> MDP | POMDP:
    """A table, a matrix or a map. A matrix's labels, such as S, I and R, can pass for a header."""
    try:
        contents = table_or_text(path, COLUMNS[:3])
        if isinstance(contents, TypedTable) and not all(x in contents for x in COLUMNS[:3]):
            refuse_nodes(contents)
            return _table_model(contents, discount)
    except FileError:
        if (model := _other_model(path, None, discount)) is not None:
            return model
        raise
    if isinstance(contents, TypedTable):
        return _table_model(contents, discount)
    model = _other_model(path, contents, discount)
    return _map_model(contents, path, discount) if model is None else model


def _table_model(table: TypedTable, discount: float | None) -> MDP:
    if "probability" in table or "next_state" not in table:
        return table_model(table, discount=discount)
    model = log_model(table, discount=discount)
    notice = "The table has no probability column, so it is read as a log."
    warn(f"{notice}\n{model.report}")
    return model


def _other_model(path: FilePath, text: str | None, discount: float | None) -> MDP | POMDP | None:
    """The model of a file that is no table, or None. Another tool's file is refused by name."""
    looks.refuse_by_bytes(path)
    if is_workbook(path):
        return workbook_matrices(path, discount)
    if text is None and Path(path).suffix.lower() in OTHER_FORMATS:
        return None
    text = text or read_text(path)
    if is_cassandra(text, expected=False):
        return load_cassandra(as_source(path, text), discount)
    model = None if looks.by_suffix(path) else text_matrix(text, path, discount)
    if model is None:
        looks.refuse_by_text(path, text)
    return model


def _map_model(text: str, path: FilePath, discount: float | None) -> MDP:
    if not looks.by_suffix(path):
        refuse_oblong(text, path)
    try:
        model = gridworld(text, discount=1.0 if discount is None else discount)
    except ModelError as error:
        looks.refuse_by_suffix(path)
        raise no_header(path, COLUMNS[:-1], f"Nor is it a map: {error}") from None
    if discount is None:
        raise FileError(f"{path}: a map needs a discount, as in discount=0.95 or --discount 0.95.")
    return model
