"""`load` and `estimate_model`: deciding the format of a file, and reading the model in it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from mdp._utils.keywords import explains_keywords
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.gridworld import gridworld
from mdp.errors import FileError, ModelError, warn
from mdp.io import detection, kinds
from mdp.io.archive import (
    WORKBOOK_SUFFIXES,
    Archive,
    is_archive,
    read_archive,
    read_header,
    require_kind,
)
from mdp.io.files import FilePath, read_text, suffix_of
from mdp.io.formats import matrices
from mdp.io.formats.cassandra import is_cassandra, load_cassandra
from mdp.io.formats.drn import load_drn
from mdp.io.formats.matlab import is_mat, load_mat
from mdp.io.formats.prism import load_pexp, load_tra
from mdp.io.formats.source import as_source, read_source, uncompressed_name
from mdp.io.models import unpack_game, unpack_model, unpack_pomdp
from mdp.io.policies import unpack_controller, unpack_policy
from mdp.io.tables.in_memory import as_table
from mdp.io.tables.logs import LOG_COLUMNS, log_model
from mdp.io.tables.table import InputTable
from mdp.io.tables.text import find_header, no_header_error, text_table
from mdp.io.tables.transitions import TRANSITION_COLUMNS, table_model
from mdp.models import arguments
from mdp.models.model import MDP

_UNPACKERS: dict[str, Callable[[Archive, FilePath], Any]] = {
    kinds.MODEL: unpack_model,
    kinds.POMDP_MODEL: unpack_pomdp,
    kinds.GAME: unpack_game,
    kinds.POLICY: unpack_policy,
    kinds.CONTROLLER: unpack_controller,
}
_MODEL_CHECKER_LOADERS = {".tra": load_tra, ".pexp": load_pexp, ".drn": load_drn}
_TRANSITION_ROLES = TRANSITION_COLUMNS[:3]

# Builds the model from a file whose format is known, given a discount or None.
_Loader = Callable[[float | None], Any]


@explains_keywords
def load(path: FilePath, *, discount: float | None = None) -> Any:
    """Read the MDP, POMDP or Game in a file, or a tabular policy or Controller saved as .npz.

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
    try:
        return _choose_loader(path)(discount)
    except ModelError as error:
        raise FileError(f"{path}: {error}") from None


def is_model_checker_file(path: FilePath) -> bool:
    """Whether a file has the suffix of one of PRISM's or Storm's formats."""
    return suffix_of(uncompressed_name(path)) in _MODEL_CHECKER_LOADERS


def file_kind(path: FilePath) -> str | None:
    """Which of `mdp.io.kinds` a file holds, going by its header. None if that does not say."""
    if is_archive(path):
        return read_header(path)[0]
    try:
        if suffix_of(path) in WORKBOOK_SUFFIXES:
            from mdp.io.workbooks import open_workbook

            with open_workbook(path) as book:
                _, header = book.find_header(_TRANSITION_ROLES) or (None, None)
        else:
            header = find_header(read_text(path))
    except FileError:  # It may be binary, or compressed, and still a model for `load`.
        return None
    return detection.table_kind(header.names) if header else None


@explains_keywords
def estimate_model(
    log: Any, *, discount: float, start: Any = None, terminal: Any = None
) -> EstimatedMDP:
    """The maximum-likelihood model of logged transitions.

        P(s' | s, a) = N(s, a, s') / N(s, a),    r(s, a, s') = the mean reward logged there.

    An action never tried in a state is unavailable there, so no plan relies on it. A state that
    is entered and never left is terminal, unless the log shows that the episode did not terminate
    there: it is then given the worst logged reward for ever, if that is negative. Either gives a
    warning, as does a further column of numbers, which becomes one of the model's `measures`.

    Args:
        log: A DataFrame, a dict of columns or a file, with columns found by name, or rows of
            `(state, action, reward, next_state[, terminated])`.
        start: As in `MDP.from_arrays`; by default, where the log's episodes start. If it shows
            none, uniform over the states that were left.
        terminal: States known to be terminal. Transitions out of them are left out.
    """
    discount = arguments.read_discount(discount)
    is_path = isinstance(log, str | os.PathLike)
    table = (
        detection.read_table_or_text(log, LOG_COLUMNS[:-1])
        if is_path
        else as_table(log, LOG_COLUMNS)
    )
    if isinstance(table, str):
        raise no_header_error(log, LOG_COLUMNS[:-1])
    return log_model(
        table, discount=discount, start=start, terminal=terminal, warn_if_incomplete=True
    )


def _choose_loader(path: FilePath) -> _Loader:
    """Decide a file's format from its suffix and first bytes, or else from its contents."""
    if is_archive(path):
        return partial(_load_archive, path)
    suffix = suffix_of(uncompressed_name(path))
    if suffix in _MODEL_CHECKER_LOADERS:
        return partial(_MODEL_CHECKER_LOADERS[suffix], path)
    # People also give these suffixes to tables and maps.
    if suffix in (".mdp", ".pomdp"):
        source = read_source(path)
        if is_cassandra(source.text, has_suffix=True):
            return partial(load_cassandra, source)
    if is_mat(path):
        return partial(load_mat, path)
    detection.refuse_by_bytes(path)
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return _choose_workbook_loader(path)
    return _choose_text_loader(detection.read_table_text(path), path)


def _choose_text_loader(text: str, path: FilePath) -> _Loader:
    """Tell a transition table, Cassandra's format, a matrix and a map apart."""
    header = find_header(text)
    if header and detection.table_kind(header.names) == kinds.MODEL:
        return partial(_load_table, text_table(text, header, path))
    if is_cassandra(text, has_suffix=False):
        return partial(load_cassandra, as_source(path, text))
    # This comes before an incomplete header, for which labels such as S, I and R can pass.
    if not detection.describe_suffix(path) and (matrix := matrices.find_text_matrix(text, path)):
        return partial(matrices.load_text_matrix, matrix, text, path)
    detection.refuse_by_text(path, text)
    if header:
        return partial(_load_table, text_table(text, header, path))
    detection.refuse_binary(text, path)
    return partial(_load_map, text, path)


def _choose_workbook_loader(path: FilePath) -> _Loader:
    """Tell a workbook with a transition table from one with a matrix for each action."""
    from mdp.io.workbooks import open_workbook

    with open_workbook(path) as book:
        found = book.find_header(_TRANSITION_ROLES)
        is_table = found is not None and detection.table_kind(found[1].names) == kinds.MODEL
        if not is_table and (sheets := matrices.find_sheet_matrices(book)):
            return partial(matrices.matrices_model, *sheets, path)
        if found is None:
            raise no_header_error(path, _TRANSITION_ROLES)
        return partial(_load_table, book.table(*found))


def _load_archive(path: FilePath, discount: float | None) -> Any:
    kind = require_kind(path, _UNPACKERS, "a model")
    loaded = _UNPACKERS[kind](read_archive(path), path)
    if kind in kinds.PROBLEMS and discount is not None:
        return loaded.replace(discount=discount)
    return loaded


def _load_table(table: InputTable, discount: float | None) -> MDP:
    kind = detection.table_kind(table.header)
    if kind == kinds.CONTROLLER:
        raise kinds.wrong_kind(str(table.path), kind, "a model")
    if kind == kinds.POLICY:  # Or a model whose next state has a name that is not known.
        _, call = kinds.KINDS[kind]
        table.require(*TRANSITION_COLUMNS[:-1], advice=f"If it is a policy, open it with {call}.")
    if "probability" in table or "next_state" not in table:
        return table_model(table, discount=discount)
    model = log_model(table, discount=discount)
    warn(f"The table has no probability column, so it is read as a log.\n{model.report}")
    return model


def _load_map(text: str, path: FilePath, discount: float | None) -> MDP:
    if not detection.describe_suffix(path):
        matrices.refuse_non_square(text, path)
    try:
        model = gridworld(text, discount=1.0 if discount is None else discount)
    except ModelError as error:
        detection.refuse_by_suffix(path)
        raise no_header_error(path, TRANSITION_COLUMNS[:-1], f"Nor is it a map: {error}") from None
    if discount is None:
        raise FileError(f"{path}: a map needs a discount, as in discount=0.95 or --discount 0.95.")
    return model
