"""The sheets of rewards and costs that go with a workbook's transition matrices."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.errors import FileError
from mdp.io.formats.blocks import Block
from mdp.io.formats.headings import matched
from mdp.io.formats.squares import readings_of
from mdp.models.labels import Labels

AMOUNTS = re.compile(r"(?<![a-z])(?:(reward|payoff|profit)|(cost))s?(?![a-z])|^(R)$", re.IGNORECASE)


def rest_of(title: str) -> str:
    """A title without its word for rewards or costs."""
    return AMOUNTS.sub("", title, count=1).strip(" _-:()").casefold()


def read_amounts(sheets: dict[str, Block], states: Labels, actions: Labels, flipped: bool) -> Any:
    """Rewards and costs: a sheet of states by actions, or one such as "reward fix" an action."""
    found: dict[str, dict[int | None, Any]] = {}
    for title, block in sheets.items():
        match = AMOUNTS.search(title)
        assert match is not None
        rest = rest_of(title)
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
        is_plain = not x.header or len(columns) == 1 or AMOUNTS.search(str(x.header[0]))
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
