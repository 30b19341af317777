"""Transition matrices: one square table in text, or a sheet for each action in a workbook."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp.errors import FileError
from mdp.files.archive import FilePath
from mdp.files.formats.headings import label_of, matched, rows_are_entered, state_labels
from mdp.files.formats.source import warn
from mdp.files.formats.squares import (
    Block,
    find_matrix,
    gather,
    oblong_shape,
    readings_of,
    text_rows,
)
from mdp.files.formats.stochastic import (
    are_by_columns,
    empty_rows,
    matrix_model,
    transposed,
    warn_of_zeros,
)
from mdp.files.sheets import open_workbook
from mdp.labels import Labels
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.tables import settings
from mdp.tables.rows import find_settings
from mdp.tables.table import TypedTable

_AMOUNTS = re.compile(
    r"(?<![a-z])(?:(reward|payoff|profit)|(cost))s?(?![a-z])|^(R)$", re.IGNORECASE
)
_UNNAMED = re.compile(r"(sheet|tabelle|feuil|hoja|foglio) ?\d*", re.IGNORECASE)


def text_matrix(text: str, path: FilePath, discount: float | None) -> MDP | None:
    """The model with one action of a text that is a square table, and otherwise None."""
    blocks = (find_matrix(rows, f"{path}, line") for rows in text_rows(text))
    block = next(filter(None, blocks), None)
    return None if block is None else _model({0: block}, {}, path, discount)


def refuse_oblong(text: str, path: FilePath) -> None:
    """Refuse a labelled table of numbers that is not square. Its empty corner is no map's floor."""
    for rows in text_rows(text[:100_000].rpartition("\n")[0] if text[100_000:] else text):
        if shape := oblong_shape(rows, f"{path}, line"):
            raise FileError(
                f"{path} looks like a table of numbers, with {shape[1]:,} columns. It is not a "
                "transition matrix, which has a row and a column for each state, and rows that "
                "sum to 1; nor has it a header such as state,action,next_state,probability,reward."
            )


def workbook_matrices(path: FilePath, discount: float | None) -> MDP | None:
    """The model of a workbook with square tables, and otherwise None."""
    matrices, amounts, others = {}, {}, {}
    with open_workbook(path) as book:
        for title in book.sheets:
            where = f"{path}, sheet {title!r}, row"
            if not _AMOUNTS.search(title) and (block := find_matrix(book.rows(title), where)):
                matrices[title] = block
        for title in [title for title in book.sheets if matrices and title not in matrices]:
            where = f"{path}, sheet {title!r}, row"
            found = gather(book.rows(title), where, square=False)
            if found and _AMOUNTS.search(title):
                amounts[title] = found[0]
            elif next(book.rows(title), None):
                others[title] = found and found[0]
    if not matrices:
        return None
    first = next(iter(matrices.values()))
    for title, other in others.items():
        if other and _resembles(other, first):
            raise FileError(
                f"{path}: the sheet {title!r} looks like an action's, but is not a square table "
                "with a row and a column for each state. If it holds rewards, name it 'rewards'."
            )
    if others:
        warn(path, f"these sheets are neither matrices nor rewards, and are not read: {[*others]}.")
    return _model(
        dict(zip(_actions(matrices), matrices.values(), strict=True)), amounts, path, discount
    )


def _resembles(other: Block, matrix: Block) -> bool:
    """Whether a sheet has a row or a column for most states."""
    if names := set(matrix.side or matrix.header or ()):
        lines = [other.header or [], other.rows[0][1], [cells[0] for _, cells in other.rows]]
        if any(2 * len(names.intersection(line)) > len(names) for line in lines):
            return True
    size = len(matrix.rows)
    return not names and abs(len(other.rows) - size) + abs(len(other.rows[0][1]) - size) < 2


def _actions(matrices: dict[str, Block]) -> Labels:
    """The sheets' titles or, where nobody has chosen those, the corners."""
    corners = {block.corner for block in matrices.values()} - {""}
    if all(map(_UNNAMED.fullmatch, matrices)):
        if len(matrices) == 1:
            return Labels(range(1), "action")
        if len(corners) == len(matrices):
            return Labels((label_of(block.corner) for block in matrices.values()), "action")
    return Labels((label_of(title.strip()) for title in matrices), "action")


def _model(
    blocks: dict[Any, Block], sheets: dict[str, Block], path: FilePath, discount: float | None
) -> MDP:
    first, actions = next(iter(blocks.values())), Labels(blocks, "action")
    states = Labels(state_labels(first.side, first.header) or range(len(first.rows)))
    orders = [_orders(block, states) for block in blocks.values()]
    pairs = list(zip(blocks.values(), orders, strict=True))
    matrices = [sp.csr_array(block.numbers()[np.ix_(*order)]) for block, order in pairs]
    flipped = rows_are_entered(first.side or [], first.header or [], first.corner)
    if flipped := are_by_columns(matrices, path) if flipped is None else flipped:
        matrices = transposed(matrices)

    def place(action: int, state: int) -> str:
        block, (rows, _) = pairs[action]
        if flipped:
            return f"{block.where.rpartition(',')[0]}, the column of state {states[state]!r}"
        return f"{block.where} {block.rows[rows[state]][0]}"

    amounts = _amounts(sheets, states, actions, flipped)
    titles = [row for block in [*blocks.values(), *sheets.values()] for row in block.titles]
    stated = find_settings(titles, first.where)
    table = TypedTable(
        {}, np.empty(0, int), [], str(path), first.where.split()[-1], ",", stated, []
    )
    if amounts or "discount" in stated:
        discount = settings.read_discount(table, discount)
    terminal = settings.read_terminal(table, states, None)
    model = matrix_model(
        matrices,
        amounts,
        path,
        place,
        state_labels=states,
        action_labels=actions,
        discount=1.0 if discount is None else discount,
        start=settings.read_start(table, states, np.empty(0, int)),
        terminal=terminal,
        time_limit=settings.read_time_limit(table),
    )
    warn_of_zeros(empty_rows(matrices) & ~terminal[:, None], place)
    return model


def _orders(block: Block, states: Labels) -> tuple[list[int], list[int]]:
    """Where each state's row and column are."""
    where = f"{block.where} {block.rows[0][0]}"
    if len(block.rows) != len(states):
        raise FileError(f"{where}: this matrix has {len(block.rows)} states, not {len(states)}.")
    side, header = block.side or block.header, block.header or block.side
    if side is None or header is None:
        return list(range(len(states))), list(range(len(states)))
    rows, columns = matched(states, side), matched(states, header)
    if rows is None or columns is None:
        raise FileError(
            f"{where}: rows and columns are matched by label, and "
            f"{list(side if rows is None else header)!r:.200} are not the states {states}."
        )
    return rows, columns


def _amounts(sheets: dict[str, Block], states: Labels, actions: Labels, flipped: bool) -> Any:
    """Rewards and costs: a sheet of states by actions, or one such as "reward fix" an action."""
    found: dict[str, dict[int | None, Any]] = {}
    for title, block in sheets.items():
        match = _AMOUNTS.search(title)
        assert match is not None
        rest = title.replace(match[0], "").strip(" _-:()").casefold()
        action = next((i for i, x in enumerate(actions) if str(x).casefold() == rest), None)
        parts = found.setdefault("cost" if match[2] else "reward", {})
        if parts and (action is None or action in parts or None in parts):
            raise FileError(f"{block.where} {block.rows[0][0]}: another sheet gives these too.")
        by_action = _table(block, states, actions) if action is None else None
        if by_action is not None:
            parts[None] = by_action
        elif (action is not None or len(actions) == 1) and (
            (square := _table(block, states, states)) is not None
        ):
            parts[action or 0] = sp.csr_array(square.T if flipped else square)
        else:
            raise FileError(
                f"{block.where} {block.rows[0][0]}: expected a row for each of the states "
                f"{states}, and a column for each of {actions if action is None else 'them'}."
            )
    for role, parts in found.items():
        if None not in parts and (missing := set(range(len(actions))) - parts.keys()):
            raise FileError(
                f"{block.where} 1: no sheet has the {role}s of {actions[min(missing)]!r}."
            )
    return {
        role: parts[None] if None in parts else [parts[action] for action in range(len(actions))]
        for role, parts in found.items()
    }


def _table(block: Block, rows: Labels, columns: Labels) -> Array | None:
    """A block's numbers in the order of these labels, whichever way round it has them."""
    readings = readings_of(block)
    for x in sorted(readings, key=lambda x: (x.side is None) + (x.header is None)):
        shape = len(x.rows), len(x.rows[0][1])
        for across, (down, along) in enumerate([(rows, columns), (columns, rows)]):
            order = _order(down, x.side, shape[0]), _order(along, x.header, shape[1])
            if order[0] is not None and order[1] is not None and _is_all_of(block, x):
                numbers = x.numbers(None)[np.ix_(order[0], order[1])]
                return numbers.T if across else numbers
        # One column, headed "reward" or not at all, is paid whatever the action.
        is_plain = not x.header or len(columns) == 1 or _AMOUNTS.search(str(x.header[0]))
        if shape[1] == 1 and is_plain and (by_state := _order(rows, x.side, shape[0])):
            return np.repeat(x.numbers(None)[by_state], len(columns), axis=1)
    return None


def _is_all_of(block: Block, reading: Block) -> bool:
    """Whether a reading heeds the row of words above the numbers, if there is one."""
    return block.header is None or reading.header is not None


def _order(wanted: Labels, given: Sequence[Any] | None, size: int) -> list[int] | None:
    if size != len(wanted):
        return None
    return list(range(size)) if given is None else matched(wanted, given)
