"""`load` and `estimate_model`: deciding the format of a file, and reading the model in it."""

import os
from typing import Any

from mdp._utils.keywords import explains_keywords
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.gridworld import gridworld
from mdp.errors import FileError, MissingDiscountError, ModelError, warn
from mdp.io import detection, kinds
from mdp.io.archive import WORKBOOK_SUFFIXES, is_archive, load_archive, read_header
from mdp.io.files import FilePath, read_text, suffix_of
from mdp.io.formats import matrices
from mdp.io.formats.cassandra import is_cassandra, load_cassandra
from mdp.io.formats.drn import load_drn
from mdp.io.formats.matlab import is_mat, load_mat
from mdp.io.formats.prism import load_pexp, load_tra
from mdp.io.formats.source import as_source, read_source, uncompressed_name
from mdp.io.models import PROBLEM_UNPACKERS
from mdp.io.policies import POLICY_UNPACKERS
from mdp.io.tables.in_memory import as_table
from mdp.io.tables.logs import LOG_COLUMNS, log_model
from mdp.io.tables.table import InputTable
from mdp.io.tables.text import find_header, no_header_error, text_table
from mdp.io.tables.transitions import TRANSITION_COLUMNS, table_model
from mdp.models import arguments
from mdp.models.game import Game
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP

_MODEL_CHECKER_LOADERS = {".tra": load_tra, ".pexp": load_pexp, ".drn": load_drn}
_TRANSITION_ROLES = TRANSITION_COLUMNS[:3]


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
        return _load(path, discount)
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
    is_path, needed = isinstance(log, str | os.PathLike), LOG_COLUMNS[:-1]
    table = detection.read_table_or_text(log, needed) if is_path else as_table(log, LOG_COLUMNS)
    if isinstance(table, str):
        raise no_header_error(log, needed)
    return log_model(table, discount, start, terminal, warn_if_incomplete=True)


def _load(path: FilePath, discount: float | None) -> Any:
    """Decide a file's format from its suffix and first bytes, or else from its contents."""
    if is_archive(path):
        loaded = load_archive(path, {**PROBLEM_UNPACKERS, **POLICY_UNPACKERS}, "a model")
        is_changed = discount is not None and isinstance(loaded, MDP | POMDP | Game)
        return loaded.replace(discount=discount) if is_changed else loaded
    suffix = suffix_of(uncompressed_name(path))
    if suffix in _MODEL_CHECKER_LOADERS:
        return _MODEL_CHECKER_LOADERS[suffix](path, discount)
    # People also give these suffixes to tables and maps.
    source = read_source(path) if suffix in (".mdp", ".pomdp") else None
    if source and is_cassandra(source.text, has_suffix=True):
        return load_cassandra(source, discount)
    if is_mat(path):
        return load_mat(path, discount)
    detection.refuse_by_bytes(path)
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return _load_workbook(path, discount)
    return _load_text(detection.read_table_text(path), path, discount)


def _load_text(text: str, path: FilePath, discount: float | None) -> Any:
    """Tell a transition table, Cassandra's format, a matrix and a map apart."""
    header = find_header(text)
    if header and detection.table_kind(header.names) == kinds.MODEL:
        return _load_table(text_table(text, header, path), discount)
    if is_cassandra(text, has_suffix=False):
        return load_cassandra(as_source(path, text), discount)
    # This comes before an incomplete header, for which labels such as S, I and R can pass.
    may_be_matrix = suffix_of(path) not in detection.UNREAD_MODELS
    if may_be_matrix and (matrix := matrices.find_text_matrix(text, path)):
        return matrices.load_text_matrix(matrix, text, path, discount)
    detection.refuse_by_text(path, text)
    if header:
        return _load_table(text_table(text, header, path), discount)
    detection.refuse_binary(text, path)
    return _load_map(text, path, discount)


def _load_workbook(path: FilePath, discount: float | None) -> MDP:
    """Tell a workbook with a transition table from one with a matrix for each action."""
    from mdp.io.workbooks import open_workbook

    with open_workbook(path) as book:
        found = book.find_header(_TRANSITION_ROLES)
        is_table = found is not None and detection.table_kind(found[1].names) == kinds.MODEL
        sheets = None if is_table else matrices.find_sheet_matrices(book)
        table = book.table(*found) if found and not sheets else None
    if sheets:
        return matrices.matrices_model(*sheets, path, discount)
    if table is None:
        raise no_header_error(path, _TRANSITION_ROLES)
    return _load_table(table, discount)


def _load_table(table: InputTable, discount: float | None) -> MDP:
    kind = detection.table_kind(table.header)
    if kind == kinds.CONTROLLER:
        raise kinds.wrong_kind(str(table.path), kind, "a model")
    if kind == kinds.POLICY:  # Or a model whose next state has a name that is not known.
        _, call = kinds.KINDS[kind]
        table.require(*TRANSITION_COLUMNS[:-1], advice=f"If it is a policy, open it with {call}.")
    if "probability" in table or "next_state" not in table:
        return table_model(table, discount=discount)
    model = log_model(table, discount)
    warn(f"The table has no probability column, so it is read as a log.\n{model.report}")
    return model


def _load_map(text: str, path: FilePath, discount: float | None) -> MDP:
    if not (described := detection.UNREAD_MODELS.get(suffix_of(path))):
        matrices.refuse_non_square(text, path)
    try:
        model = gridworld(text, discount=1.0 if discount is None else discount)
    except ModelError as error:
        if described:
            raise detection.unsupported(path, "looks like", *described) from None
        raise no_header_error(path, TRANSITION_COLUMNS[:-1], f"Nor is it a map: {error}") from None
    if discount is None:
        raise MissingDiscountError(
            f"{path}: a map needs a discount, as in discount=0.95 or --discount 0.95."
        )
    return model
