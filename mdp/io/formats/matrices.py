"""Models given as square transition matrices: one in a text file, or a sheet for each action.

A workbook may also have sheets of rewards or costs, which are recognised by their titles.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.builders.gridworld import gridworld
from mdp.errors import FileError, ModelError
from mdp.io.files import FilePath, warn_about
from mdp.io.formats.blocks import (
    CellBlock,
    candidate_splits,
    find_block,
    find_matrix,
    interpretations,
    is_labelled_table,
    is_surely_matrix,
)
from mdp.io.formats.headings import label_of, match_headings, rows_are_next_states, state_labels
from mdp.io.formats.stochastic import (
    are_stochastic,
    empty_rows,
    is_column_stochastic,
    matrix_model,
    transposed,
    warn_of_empty_rows,
)
from mdp.io.tables import settings
from mdp.io.tables.settings import find_settings
from mdp.io.tables.table import InputTable
from mdp.io.tables.text import MAX_TITLE_LINES
from mdp.models.labels import Labels
from mdp.models.model import MDP

if TYPE_CHECKING:
    from mdp.io.workbooks import WorkbookReader

_DEFAULT_TITLE = re.compile(r"(sheet|tabelle|feuil|hoja|foglio) ?\d*", re.IGNORECASE)
_EMPTY_CELL = re.compile(r"[,;\t] *+([,;\t]|\r?$)|^ *+[,;\t]", re.MULTILINE)
_MAX_AMBIGUOUS_ROWS = 1_000
_IF_A_MAP = "If it is a map, write . for its floor."

_REWARD_TITLE = re.compile(
    r"(?<![a-z])(?:(reward|payoff|profit)|(cost))s?(?![a-z])|^(R)$", re.IGNORECASE
)


def find_text_matrix(text: str, path: FilePath) -> CellBlock | None:
    """The square matrix in a text, or None if it has none or is more likely a map."""
    for separator, rows in candidate_splits(text):
        block = find_matrix(rows, f"{path}, line")
        if block and (
            not _may_be_map(block, text)
            or is_surely_matrix(block, split_at_spaces=separator == " ")
            or not _is_map(text)
        ):
            return block
    return None


def load_text_matrix(block: CellBlock, text: str, path: FilePath, discount: float | None) -> MDP:
    """The model with one action. If the text could also be a map, errors and a warning say so."""
    may_be_map = _may_be_map(block, text)
    try:
        model = matrices_model({0: block}, {}, path, discount)
    except FileError as error:
        if may_be_map and _is_map(text):
            raise FileError(f"{error} {_IF_A_MAP}") from None
        raise
    # A map needs a discount, and its rewards seldom sum to 1 unless each of them is 1.
    only_ones = (model.outcomes.probabilities == 1).all() and not block.labels
    if may_be_map and discount is not None and only_ones and _is_map(text):
        warn_about(path, f"this is read as a transition matrix. {_IF_A_MAP}")
    return model


def _may_be_map(block: CellBlock, text: str) -> bool:
    """Whether the text has empty cells, which a map would have for floor, and is small enough."""
    return len(block.rows) <= _MAX_AMBIGUOUS_ROWS and bool(_EMPTY_CELL.search(text))


def _is_map(text: str) -> bool:
    try:
        gridworld(text, discount=1.0)
    except ModelError:
        return False
    return True


def refuse_non_square(text: str, path: FilePath) -> None:
    """Refuse a labelled table that is not square. Its empty corner could pass for map floor."""
    head = text[:100_000].rpartition("\n")[0] if text[100_000:] else text
    for separator, rows in candidate_splits(head):
        split_at_spaces = separator == " " and _EMPTY_CELL.search(head)
        if not split_at_spaces and is_labelled_table(rows, f"{path}, line"):
            raise FileError(
                f"{path} looks like a labelled table of numbers. It is not a transition matrix, "
                "which has one row and one column for each state, and no others; nor has it a "
                f"header such as state,action,next_state,probability,reward. {_IF_A_MAP}"
            )


def find_sheet_matrices(
    book: "WorkbookReader",
) -> tuple[dict[Any, CellBlock], dict[str, CellBlock]] | None:
    """The matrices by action and the sheets of rewards by title, or None if there is no matrix."""
    from mdp.io.workbooks import is_settings_sheet, refuse_uncalculated

    path, matrices, reward_sheets, unread = book.path, {}, {}, []
    for title in book.sheets:
        block = find_matrix(book.rows(title), f"{path}, sheet {title!r}, row")
        if block and (not _REWARD_TITLE.search(title) or _is_action(title, block, book.sheets)):
            refuse_uncalculated(list(block.cells), f"{path}, sheet {title!r}")
            matrices[title] = block
    if not matrices:
        # Formulas with no values may be the reason.
        for title in book.sheets:
            for _, cells in islice(book.rows(title), MAX_TITLE_LINES):
                refuse_uncalculated(cells, f"{path}, sheet {title!r}")
        return None
    first = next(iter(matrices.values()))
    first.titles.extend(book.settings_rows())
    for title in [x for x in book.sheets if x not in matrices and not is_settings_sheet(x)]:
        found = find_block(book.rows(title), f"{path}, sheet {title!r}, row", square=False)
        if found and _REWARD_TITLE.search(title):
            reward_sheets[title] = found
        elif found and _resembles(found, first):
            raise FileError(
                f"{path}: the sheet {title!r} looks like an action's, but is not a square table "
                "with a row and a column for each state. If it holds rewards, name it 'rewards'."
            )
        elif next(book.rows(title), None):
            unread.append(title)
    if unread:
        warn_about(path, f"these sheets are neither matrices nor rewards, so not read: {unread}.")
    return dict(zip(_action_labels(matrices), matrices.values(), strict=True)), reward_sheets


def _is_action(title: str, block: CellBlock, titles: Iterable[str]) -> bool:
    """Whether a sheet such as "R" or "low cost" holds probabilities, whatever its title says."""
    rest = _title_without_role(title)
    if rest in {x.casefold() for x in titles} or not (rest or title.upper() == "R"):
        return False
    try:
        matrix = sp.csr_array(block.numbers())
    except FileError:
        return False
    if empty_rows([matrix]).any() or not are_stochastic([matrix]):
        return False
    problem = "its rows sum to 1, so it is an action's. If it holds rewards, name it 'rewards'."
    warn_about(block.location.rpartition(",")[0], problem)
    return True


def _resembles(other: CellBlock, matrix: CellBlock) -> bool:
    """Whether a sheet has a row or a column for most states."""
    if names := set(matrix.row_labels or matrix.header or ()):
        lines = [other.header or [], other.rows[0][1], [cells[0] for _, cells in other.rows]]
        if any(2 * len(names.intersection(line)) > len(names) for line in lines):
            return True
    size = len(matrix.rows)
    return not names and abs(len(other.rows) - size) + abs(other.shape[1] - size) < 2


def _action_labels(matrices: dict[str, CellBlock]) -> Labels:
    """The sheets' titles or, if those are defaults such as Sheet1, the corner cells."""
    corners = {block.corner for block in matrices.values()} - {""}
    if all(map(_DEFAULT_TITLE.fullmatch, matrices)):
        if len(matrices) == 1:
            return Labels(range(1), "action")
        if len(corners) == len(matrices):
            return Labels((label_of(block.corner) for block in matrices.values()), "action")
    return Labels((label_of(title.strip()) for title in matrices), "action")


def matrices_model(
    blocks: dict[Any, CellBlock],
    reward_sheets: dict[str, CellBlock],
    path: FilePath,
    discount: float | None,
) -> MDP:
    first, actions = next(iter(blocks.values())), Labels(blocks, "action")
    states = Labels(state_labels(first.row_labels, first.header) or range(len(first.rows)))
    orders = [_state_positions(block, states) for block in blocks.values()]
    pairs = list(zip(blocks.values(), orders, strict=True))
    matrices = [
        sp.csr_array(block.numbers())[rows][:, columns].sorted_indices()
        for block, (rows, columns) in pairs
    ]
    by_columns = rows_are_next_states(first.row_labels or [], first.header or [], first.corner)
    if by_columns is None:
        by_columns = is_column_stochastic(matrices, path)
    if by_columns:
        matrices = transposed(matrices)

    def locate(action: int, state: int) -> str:
        block, (rows, _) = pairs[action]
        if not block.rows[rows[state]][0]:
            return f"{block.location.rpartition(',')[0]}, state {states[state]!r}, which has no row"
        if by_columns:
            return f"{block.location.rpartition(',')[0]}, the column of state {states[state]!r}"
        return f"{block.location} {block.rows[rows[state]][0]}"

    rewards = _read_reward_sheets(reward_sheets, states, actions, by_columns)
    titles = [
        (line, cells)
        for block in [*blocks.values(), *reward_sheets.values()]
        for line, cells in block.titles
        if not _is_header(cells, block)
    ]
    stated = find_settings(titles, first.location)
    unit = first.location.split()[-1]
    table = InputTable({}, np.empty(0, int), path=str(path), unit=unit, settings=stated)
    if rewards or "discount" in stated:
        discount = settings.read_discount(table, discount)
    terminal = settings.read_terminal(table, states, None)
    model = matrix_model(
        matrices,
        rewards,
        path,
        locate,
        state_labels=states,
        action_labels=actions,
        discount=1.0 if discount is None else discount,
        start=settings.read_start(table, states, np.empty(0, int)),
        terminal=terminal,
        time_limit=settings.read_time_limit(table),
    )
    warn_of_empty_rows(empty_rows(matrices) & ~terminal[:, None], locate)
    return model


def _is_header(cells: list[Any], block: CellBlock) -> bool:
    """Whether a row above a block is its header, which may begin with a state such as "start"."""
    first = next((cell for cell in cells if cell != ""), "")
    return first in (block.corner, *(block.header or ())) and len({*cells} & {*block.labels}) > 1


def _state_positions(block: CellBlock, states: Labels) -> tuple[list[int], list[int]]:
    """Where each state's row and column are."""
    location = f"{block.location} {block.rows[0][0]}"
    if len(block.rows) != len(states):
        raise FileError(f"{location}: this matrix has {len(block.rows)} states, not {len(states)}.")
    row_labels, header = block.row_labels or block.header, block.header or block.row_labels
    if row_labels is None or header is None:
        return list(range(len(states))), list(range(len(states)))
    rows, columns = match_headings(states, row_labels), match_headings(states, header)
    if rows is None or columns is None:
        raise FileError(
            f"{location}: rows and columns are matched by label, and "
            f"{list(row_labels if rows is None else header)!r:.200} are not the states {states}. "
            "If a state has no row because it is terminal, put 'terminal: STATE' above the table."
        )
    return rows, columns


def _title_without_role(title: str) -> str:
    """A title without its word for rewards or costs."""
    return _REWARD_TITLE.sub("", title, count=1).strip(" _-:()").casefold()


def _read_reward_sheets(
    sheets: dict[str, CellBlock], states: Labels, actions: Labels, by_columns: bool
) -> Any:
    """Rewards and costs, from a sheet of states by actions or from sheets like "reward fix"."""
    found: dict[str, dict[int | None, Any]] = {}
    for title, block in sheets.items():
        match = _REWARD_TITLE.search(title)
        assert match is not None
        rest = _title_without_role(title)
        action = next((i for i, x in enumerate(actions) if str(x).casefold() == rest), None)
        parts = found.setdefault("cost" if match[2] else "reward", {})
        if parts and (action is None or action in parts or None in parts):
            raise FileError(f"{block.location} {block.rows[0][0]}: another sheet gives these too.")
        is_for_one_action = action is not None or len(actions) == 1
        if action is None and (by_action := _reward_array(block, states, actions)) is not None:
            parts[None] = by_action
        elif is_for_one_action and (square := _reward_array(block, states, states)) is not None:
            parts[action or 0] = sp.csr_array(square.T if by_columns else square)
        else:
            raise FileError(
                f"{block.location} {block.rows[0][0]}: expected a row for each of the states "
                f"{states}, and a column for each of {actions if action is None else 'them'}."
            )
    for role, parts in found.items():
        if None not in parts and (missing := set(range(len(actions))) - parts.keys()):
            action = actions[min(missing)]
            raise FileError(f"{block.location} 1: no sheet has the {role}s of {action!r}.")
    return {
        role: parts[None] if None in parts else [parts[action] for action in range(len(actions))]
        for role, parts in found.items()
    }


def _reward_array(block: CellBlock, rows: Labels, columns: Labels) -> Array | None:
    """A block's numbers in the order of these labels, transposed if necessary."""
    candidates = interpretations(block)
    candidates.sort(key=lambda x: (x.row_labels is None) + (x.header is None))  # Most labels first.
    for candidate in candidates:
        shape = candidate.shape
        keeps_header = block.header is None or candidate.header is not None
        for is_transposed, (row_axis, column_axis) in enumerate([(rows, columns), (columns, rows)]):
            down = _positions(row_axis, candidate.row_labels, shape[0])
            across = _positions(column_axis, candidate.header, shape[1])
            if down and across and keeps_header:
                numbers = candidate.numbers(None)[np.ix_(down, across)]
                return numbers.T if is_transposed else numbers
        # One column, headed "reward" or not at all, applies to every action.
        heading = str(candidate.header[0]) if candidate.header and len(columns) > 1 else "reward"
        by_state = _positions(rows, candidate.row_labels, shape[0])
        if shape[1] == 1 and by_state and _REWARD_TITLE.search(heading):
            return np.repeat(candidate.numbers(None)[by_state], len(columns), axis=1)
    return None


def _positions(wanted: Labels, given: Sequence[Any] | None, size: int) -> list[int] | None:
    if size != len(wanted):
        return None
    return list(range(size)) if given is None else match_headings(wanted, given)
