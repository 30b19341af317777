"""Models and policies as DataFrames, and DataFrames as CSV, TSV or xlsx."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import FileError
from mdp.io.archive import FilePath, atomic_write
from mdp.io.sheets import MAX_SHEET_ROWS
from mdp.io.tables.labels import FORMULA_STARTS, label_text
from mdp.io.tables.memory import NONE_IS_A_LABEL, with_index_columns
from mdp.models.column_roles import FIELD, MEASURE, is_bookkeeping, is_free
from mdp.models.labels import Labels, fields_of, to_python
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

Spelling = Callable[[Hashable], str]

_NUMBER = re.compile(r"-[0-9.]+(?:e[-+][0-9]+)?")
_MAX_CELL_LENGTH = 32_767
_MAX_SHEET_COLUMNS = 16_384


def model_frame(model: MDP) -> pd.DataFrame:
    """The transition table, with a row for each outcome."""
    amounts = {name: model.measures.each(name, model.outcomes) for name in model.measures}
    frame = with_measures(outcome_frame(model), amounts)
    return with_fields(frame, model.state_labels, model.outcomes.pairs() // model.n_actions)


def outcome_frame(model: MDP, spell: Spelling | None = None) -> pd.DataFrame:
    """The columns that every transition table has. `spell` turns labels into text."""
    outcomes = model.outcomes
    states, actions = np.divmod(outcomes.pairs(), model.n_actions)
    state_labels = label_array(model.state_labels, spell)
    columns = {
        "state": state_labels[states],
        "action": label_array(model.action_labels, spell)[actions],
        "next_state": state_labels[outcomes.next_states()],
        "probability": outcomes.probabilities,
        "reward": outcomes.each_reward(),
        "terminated": outcomes.terminated(),
    }
    return labelled_frame(columns)


def labelled_frame(columns: Mapping[str, Array]) -> pd.DataFrame:
    """A table of outcomes, in which a state or an action that is None reads back as that."""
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


def policy_frame(
    policy: TabularPolicy, spell: Spelling | None = None, columns: Mapping[str, Array] | None = None
) -> pd.DataFrame:
    """A row for each state and its action, which is None at a terminal state.

    A table of probabilities gets a row for each action that it takes, and a column for them.
    Further `columns` have an entry for each state.
    """
    import pandas as pd

    table, extra = policy.table, {}
    states, actions = np.arange(len(table)), table
    if table.ndim == 2:
        padded = np.column_stack([~table.any(axis=1), table])  # Column 0 stands for no action.
        states, places = np.nonzero(padded)
        actions = places - 1
        extra["probability"] = np.where(actions >= 0, padded[states, places], np.nan)
    for name, column in (columns or {}).items():
        extra[name] = column[states]
    labels = policy.state_labels or range(len(table))
    frame = pd.DataFrame(
        {
            "state": label_array(labels, spell)[states],
            "action": action_column(
                policy.action_labels or range(policy.n_actions), actions, spell
            ),
            **extra,
        }
    )
    return with_fields(frame, labels, states, spell)


def action_column(labels: Sequence[Hashable], actions: Array, spell: Spelling | None) -> pd.Series:
    """The labels of these actions, and None for -1."""
    import pandas as pd

    names = label_array(labels, spell).astype(object)
    return pd.Series(np.append(names, np.array([None]))[actions], dtype=object)


def with_measures(frame: pd.DataFrame, amounts: Mapping[str, Array]) -> pd.DataFrame:
    """`frame` with a column for each measure, under its own name unless that is taken.

    `attrs` says which columns are measures, so that reading them back needs no warning.
    """
    marked, rewards = [], frame.get("reward")
    for name, column in amounts.items():
        if name == "reward" and np.array_equal(column, rewards):
            marked.append(name)
        elif name == "cost" or (name not in frame and is_free(name)):
            frame[name] = column
            # Unmarked, a cost that is edited to disagree with the reward is reported.
            marked += [name] * (name != "cost" or not np.array_equal(-column, rewards))
        else:
            frame[f"{MEASURE}:{label_text(name)}"] = column
    if marked:
        frame.attrs["measures"] = marked
    return frame


def with_fields(
    frame: pd.DataFrame, labels: Sequence[Hashable], states: Array, spell: Spelling | None = None
) -> pd.DataFrame:
    """`frame`, whose rows are about these states (-1 for none), with a column for each field.

    A field whose name is taken, or would be misread, is headed as in "state:cost".
    """
    import pandas as pd

    kinds = {kind: fields_of(kind) for kind in Labels(labels).types}
    shapes = set(filter(None, kinds.values()))
    records = list(labels) if shapes else []
    for name in dict.fromkeys(name for fields in kinds.values() for name in fields):
        parts = [to_python(getattr(x, name)) if name in kinds[type(x)] else None for x in records]
        if spell is not None:
            parts = [x if x is None or isinstance(x, int | float) else spell(x) for x in parts]
        column = pd.Series([*parts, *[None] * bool(states.min(initial=0) < 0)], dtype=object)
        column = column.convert_dtypes() if column.isna().any() else column.infer_objects()
        misread = spell and "next_state" in frame and (is_bookkeeping(name) or len(shapes) > 1)
        bare = name not in frame and is_free(name) and not misread
        frame[name if bare else f"{FIELD}:{name}"] = column.take(states).set_axis(frame.index)
    return frame


def cell_text(label: Hashable) -> str:
    """`label_text`, or for a label of the user's own type, how it prints."""
    try:
        return label_text(label)
    except FileError:
        return label_text(str(label))


def label_array(labels: Sequence[Hashable], spell: Spelling | None = None) -> Array:
    """Labels as a 1-d array, in which a tuple is one item and every label keeps its type."""
    if spell is None and all(type(label) is int and abs(label) < 2**63 for label in labels):
        return np.fromiter(labels, np.int64, len(labels))
    return np.fromiter(labels if spell is None else map(spell, labels), object, len(labels))


def saves_as_table(path: FilePath) -> bool:
    """Whether `path` names a table and not an archive. Any other suffix is refused."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npz", *TABLE_SUFFIXES):
        raise FileError(f"Cannot save {path}: end its name in .npz, {', '.join(TABLE_SUFFIXES)}.")
    return suffix != ".npz"


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write a DataFrame by the path's suffix, with its index only if that has a name.

    Numbers keep every digit. Text that a spreadsheet would run is put in single quotes.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise FileError(f"Cannot write {path}: end its name in {', '.join(TABLE_SUFFIXES)}.")
    frame = with_index_columns(frame)
    if suffix == ".xlsx":
        if len(frame) >= MAX_SHEET_ROWS or frame.shape[1] > _MAX_SHEET_COLUMNS:
            raise FileError(f"Cannot write {path}: no sheet holds {frame.shape} cells. Use .csv.")
        with atomic_write(path) as file:
            _write_workbook(frame, file)
        return
    frame = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            cells = map(_as_text, frame.iloc[:, position].tolist())
            frame.isetitem(position, np.fromiter(cells, object, len(frame)))
    text = frame.to_csv(index=False, sep="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    with atomic_write(path) as file:
        # Excel takes a file for UTF-8 only if it has the mark, which plain ASCII does not need.
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"))


def _as_text(cell: Any) -> Any:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell)
    runs = text.lstrip(" ").startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(text)
    return label_text(text) if runs else cell


def _write_workbook(frame: pd.DataFrame, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Table")

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        made = WriteOnlyCell(
            sheet, label_text(text) if ILLEGAL_CHARACTERS_RE.search(text) else text
        )
        # Left to itself, openpyxl makes "=..." a formula and cuts numbers to 16 digits.
        made.data_type = "n" if isinstance(value, int | float) and math.isfinite(value) else "s"
        return made

    rows = [list(frame.columns), *frame.astype(object).where(frame.notna(), None).to_numpy()]
    if any(len(str(value)) > _MAX_CELL_LENGTH for row in rows for value in row):
        raise FileError(f"An xlsx cell holds {_MAX_CELL_LENGTH:,} characters at most. Use .csv.")
    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(file)
