"""Transition matrices: one square table in text, or a sheet for each action in a workbook."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp.builders.gridworld import gridworld
from mdp.errors import FileError, ModelError
from mdp.io.archive import FilePath
from mdp.io.formats.blocks import Block, gather, text_rows
from mdp.io.formats.headings import label_of, matched, rows_are_entered, state_labels
from mdp.io.formats.payoffs import AMOUNTS, read_amounts, rest_of
from mdp.io.formats.source import warn_about
from mdp.io.formats.squares import find_matrix, is_oblong, outweighs_a_map
from mdp.io.formats.stochastic import (
    are_by_columns,
    are_stochastic,
    empty_rows,
    matrix_model,
    transposed,
    warn_of_zeros,
)
from mdp.io.sheets import open_workbook
from mdp.io.tables import settings
from mdp.io.tables.rows import NumberedRows, find_settings
from mdp.io.tables.table import TypedTable
from mdp.models.labels import Labels
from mdp.models.model import MDP

_UNNAMED = re.compile(r"(sheet|tabelle|feuil|hoja|foglio) ?\d*", re.IGNORECASE)
_EMPTY_CELL = re.compile(r"[,;\t] *+([,;\t]|\r?$)|^ *+[,;\t]", re.MULTILINE)
_IF_A_MAP = "If it is a map, write . for its floor."


def text_matrix(text: str, path: FilePath, discount: float | None) -> MDP | None:
    """The model with one action of a text that is a square table, and otherwise None."""
    for separator, rows in text_rows(text):
        if block := find_matrix(rows, f"{path}, line"):
            if not _EMPTY_CELL.search(text):
                return _model({0: block}, {}, path, discount)
            if outweighs_a_map(block, closed_up=separator == " ") or not _is_map(text):
                return _model_with_gaps(block, text, path, discount)
    return None


def _model_with_gaps(block: Block, text: str, path: FilePath, discount: float | None) -> MDP:
    """The model of a matrix in a text that has empty cells. If it could be a map, that is said."""
    try:
        model = _model({0: block}, {}, path, discount)
    except FileError as error:
        raise FileError(f"{error} {_IF_A_MAP}" if _is_map(text) else str(error)) from None
    # A map needs a discount, and its exits seldom sum to 1 unless each is 1.
    only_ones = (model.outcomes.probabilities == 1).all()
    if discount is not None and only_ones and not (block.header or block.side) and _is_map(text):
        warn_about(path, f"this is read as a transition matrix. {_IF_A_MAP}")
    return model


def _is_map(text: str) -> bool:
    try:
        gridworld(text, discount=1.0)
    except ModelError:
        return False
    return True


def refuse_oblong(text: str, path: FilePath) -> None:
    """Refuse a labelled table of numbers that is not square. Its empty corner is no map's floor."""
    head = text[:100_000].rpartition("\n")[0] if text[100_000:] else text
    for separator, rows in text_rows(head):
        closed_up = separator == " " and _EMPTY_CELL.search(head)
        if not closed_up and is_oblong(rows, f"{path}, line"):
            raise FileError(
                f"{path} looks like a labelled table of numbers. It is not a transition matrix, "
                "which has one row and one column for each state, and no others; nor has it a "
                f"header such as state,action,next_state,probability,reward. {_IF_A_MAP}"
            )


def workbook_matrices(path: FilePath, discount: float | None) -> MDP | None:
    """The model of a workbook with square tables, and otherwise None."""
    matrices, amounts, others = {}, {}, {}
    with open_workbook(path) as book:
        for title in book.sheets:
            where = f"{path}, sheet {title!r}, row"
            block = find_matrix(book.rows(title), where)
            if block and (not AMOUNTS.search(title) or _is_action(title, block, book.sheets)):
                matrices[title] = block
        for title in () if matrices else book.sheets:
            _refuse_formulas(book.rows(title), f"{path}, sheet {title!r}")
        for title in [title for title in book.sheets if matrices and title not in matrices]:
            where = f"{path}, sheet {title!r}, row"
            found = gather(book.rows(title), where, square=False)
            if found and AMOUNTS.search(title):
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
        warn_about(
            path, f"these sheets are neither matrices nor rewards, and are not read: {[*others]}."
        )
    return _model(
        dict(zip(_actions(matrices), matrices.values(), strict=True)), amounts, path, discount
    )


def _refuse_formulas(rows: NumberedRows, place: str) -> None:
    """Formulas with no values may be why a sheet was not seen to be a matrix."""
    from mdp.io.workbooks import Uncalculated

    for _, cells in islice(rows, 100):
        if formula := next((cell for cell in cells if isinstance(cell, Uncalculated)), None):
            raise FileError(f"{formula.problem(place)}.")


def _is_action(title: str, block: Block, titles: Iterable[str]) -> bool:
    """Whether a sheet such as "R" or "low cost" holds probabilities, whatever its title says."""
    rest = rest_of(title)
    if rest in {x.casefold() for x in titles} or not (rest or title.upper() == "R"):
        return False
    try:
        matrix = sp.csr_array(block.numbers())
    except FileError:
        return False
    if empty_rows([matrix]).any() or not are_stochastic([matrix]):
        return False
    place = block.where.rpartition(",")[0]
    warn_about(
        place, "its rows sum to 1, so it is an action's. If it holds rewards, name it 'rewards'."
    )
    return True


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
    said = rows_are_entered(first.side or [], first.header or [], first.corner)
    if flipped := are_by_columns(matrices, path) if said is None else said:
        matrices = transposed(matrices)

    def place(action: int, state: int) -> str:
        block, (rows, _) = pairs[action]
        if flipped:
            return f"{block.where.rpartition(',')[0]}, the column of state {states[state]!r}"
        return f"{block.where} {block.rows[rows[state]][0]}"

    amounts = read_amounts(sheets, states, actions, flipped)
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
