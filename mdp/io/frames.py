"""Models and policies as DataFrames, and DataFrames as CSV, TSV or xlsx."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import FileError
from mdp.io.files import FilePath, atomic_write, suffix_of
from mdp.io.tables.cells import FORMULA_STARTS, label_text
from mdp.io.tables.in_memory import NONE_IS_A_LABEL, measure_heading, with_index_columns
from mdp.models.column_roles import FIELD, is_bookkeeping, is_free
from mdp.models.labels import Labels, fields_of, to_python
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

# Turns a label into the text of a cell. Without one, a DataFrame holds the labels themselves.
LabelFormatter = Callable[[Hashable], str]

_NEGATIVE_NUMBER = re.compile(r"-[0-9.]+(?:e[-+][0-9]+)?")


def model_frame(model: MDP) -> pd.DataFrame:
    """The transition table, with a row for each outcome."""
    measures = {name: model.measures.each(name, model.outcomes) for name in model.measures}
    frame = with_measures(outcome_frame(model), measures)
    return with_fields(frame, model.state_labels, model.outcomes.pairs() // model.n_actions)


def outcome_frame(model: MDP, formatter: LabelFormatter | None = None) -> pd.DataFrame:
    """The columns that every transition table has. `formatter` turns labels into text."""
    outcomes = model.outcomes
    states, actions = np.divmod(outcomes.pairs(), model.n_actions)
    state_labels = label_array(model.state_labels, formatter)
    columns = {
        "state": state_labels[states],
        "action": label_array(model.action_labels, formatter)[actions],
        "next_state": state_labels[outcomes.next_states()],
        "probability": outcomes.probabilities,
        "reward": outcomes.each_reward(),
        "terminated": outcomes.terminated(),
    }
    return labelled_frame(columns)


def labelled_frame(columns: Mapping[str, Array]) -> pd.DataFrame:
    """A DataFrame of outcomes, marked so that a state or action of None reads back as None."""
    import pandas as pd

    with_none = {
        role: pd.Series(columns[role], dtype=object)  # Beside text, pandas would make it NaN.
        for role in ("state", "action", "next_state")
        if columns[role].dtype == object and None in columns[role].tolist()
    }
    frame = pd.DataFrame({**columns, **with_none})
    if with_none:
        frame.attrs[NONE_IS_A_LABEL] = True
    return frame


def policy_columns(
    table: Array, labels: Sequence[Any], formatter: LabelFormatter | None
) -> tuple[Array, dict[str, Any]]:
    """For each row of a policy's frame: the row of `table`, the action and any probability."""
    import pandas as pd

    rows, actions, columns = np.arange(len(table)), table, {}
    if table.ndim == 2:
        rows, taken = np.nonzero(np.column_stack([~table.any(axis=1), table]))
        actions = taken - 1  # Which is -1 for a row of zeros.
        columns["probability"] = np.where(taken > 0, table[rows, actions], np.nan)
    action_column = pd.Series(labels_at(labels, actions, formatter), dtype=object)
    return rows, {"action": action_column, **columns}


def policy_frame(
    policy: TabularPolicy,
    formatter: LabelFormatter | None = None,
    columns: Mapping[str, Array] | None = None,
) -> pd.DataFrame:
    """A row for each state and its action, which is None at a terminal state.

    A table of probabilities gets a row for each action that it takes, and a column for them.
    Further `columns` have an entry for each state.
    """
    import pandas as pd

    actions = policy.action_labels or range(policy.n_actions)
    states, own = policy_columns(policy.table, actions, formatter)
    extra = {name: column[states] for name, column in (columns or {}).items()}
    labels = policy.state_labels or range(len(policy.table))
    frame = pd.DataFrame({"state": label_array(labels, formatter)[states], **own, **extra})
    return with_fields(frame, labels, states, formatter)


def with_measures(frame: pd.DataFrame, measures: Mapping[str, Array]) -> pd.DataFrame:
    """`frame` with a column for each measure, under its own name unless that is taken.

    `attrs` says which columns are measures, so that reading them back needs no warning.
    """
    marked, rewards = [], frame.get("reward")
    for name, column in measures.items():
        if name == "reward" and np.array_equal(column, rewards):
            marked.append(name)
        elif name == "cost" or (name not in frame and is_free(name)):
            frame[name] = column
            # A cost that is only the negated reward stays unmarked, so that an edit that makes
            # the two disagree is reported.
            if name != "cost" or not np.array_equal(-column, rewards):
                marked.append(name)
        else:
            frame[measure_heading(name)] = column
    if marked:
        frame.attrs["measures"] = marked
    return frame


def with_fields(
    frame: pd.DataFrame,
    labels: Sequence[Hashable],
    states: Array,
    formatter: LabelFormatter | None = None,
) -> pd.DataFrame:
    """`frame`, whose rows are about these states (-1 for none), with a column for each field.

    A field whose name is taken, or would be misread, is headed as in "state:cost".
    """
    import pandas as pd

    fields_by_type = {label_type: fields_of(label_type) for label_type in Labels(labels).types}
    shapes = set(filter(None, fields_by_type.values()))
    records, is_models_file = list(labels) if shapes else [], formatter and "next_state" in frame
    for name in dict.fromkeys(name for fields in fields_by_type.values() for name in fields):
        values = [
            to_python(getattr(x, name)) if name in fields_by_type[type(x)] else None
            for x in records
        ]
        if formatter is not None:
            values = [x if isinstance(x, int | float | None) else formatter(x) for x in values]
        column = pd.Series([*values, *[None] * bool(states.min(initial=0) < 0)], dtype=object)
        column = column.convert_dtypes() if column.isna().any() else column.infer_objects()
        is_ambiguous = is_models_file and (is_bookkeeping(name) or len(shapes) > 1)
        keeps_name = name not in frame and is_free(name) and not is_ambiguous
        frame[name if keeps_name else f"{FIELD}:{name}"] = column.take(states).set_axis(frame.index)
    return frame


def cell_text(label: Hashable) -> str:
    """`label_text`, extended to labels of the user's own types by way of `str`."""
    try:
        return label_text(label)
    except FileError:
        return label_text(str(label))


def label_array(labels: Sequence[Hashable], formatter: LabelFormatter | None = None) -> Array:
    """Labels as a 1-d array, in which a tuple is one item and every label keeps its type."""
    if formatter is None and all(type(label) is int and abs(label) < 2**63 for label in labels):
        return np.fromiter(labels, np.int64, len(labels))
    return np.fromiter(labels if formatter is None else map(formatter, labels), object, len(labels))


def labels_at(labels: Sequence[Hashable], at: Array, formatter: LabelFormatter | None) -> Array:
    """The labels at these positions, and None for -1."""
    return np.append(label_array(labels, formatter), np.array([None]))[at]


def saves_as_table(path: FilePath) -> bool:
    """Whether `path` names a table and not an archive. Any other suffix is refused."""
    suffix = suffix_of(path)
    if suffix not in (".npz", *TABLE_SUFFIXES):
        raise FileError(f"Cannot save {path}: end its name in .npz, {', '.join(TABLE_SUFFIXES)}.")
    return suffix != ".npz"


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write a DataFrame by the path's suffix, with its index only if that has a name.

    Numbers keep every digit. Text that a spreadsheet would run is put in single quotes.
    """
    suffix = suffix_of(path)
    if suffix not in TABLE_SUFFIXES:
        raise FileError(f"Cannot write {path}: end its name in {', '.join(TABLE_SUFFIXES)}.")
    frame = with_index_columns(frame)
    if suffix == ".xlsx":
        from mdp.io.workbooks import write_workbook  # openpyxl is slow to import.

        write_workbook(frame, path)
        return
    frame = frame.rename(columns=_escape_formula)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            cells = map(_escape_formula, frame.iloc[:, position].tolist())
            frame.isetitem(position, np.fromiter(cells, object, len(frame)))
    text = frame.to_csv(index=False, sep="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    with atomic_write(path) as file:
        # Excel reads a file as UTF-8 only if it has a byte order mark. ASCII needs none.
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"))


def _escape_formula(cell: Any) -> Any:
    if isinstance(cell, int | float | None) or not str(cell).lstrip(" ").startswith(FORMULA_STARTS):
        return cell
    return cell if _NEGATIVE_NUMBER.fullmatch(str(cell)) else label_text(str(cell))
