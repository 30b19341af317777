"""Probabilities in a table that must sum to 1, and the rounding that typing them allows."""

from collections.abc import Callable

import numpy as np

from mdp._utils.arrays import Array
from mdp.io.tables.table import TypedTable
from mdp.models.arguments import SUM_TOLERANCE

MOST_ROUNDING = 0.02


def summing_to_one(
    table: TypedTable,
    probabilities: Array,
    groups: Array,
    name: Callable[[int], str],
    identity: tuple[str, ...],
) -> Array:
    """Check that each group of rows sums to 1, and rescale those that a file rounded.

    n numbers typed to d decimals (at least 2) can be off by n / 2 in the last place, and are
    allowed up to `MOST_ROUNDING`. So three of 0.33 pass, with a warning, and three of 0.3 do not.

    Args:
        groups: Each row's group, or -1 to leave it out.
        name: Describes the group of a row.
        identity: The columns in which a row pasted twice would agree with itself.
    """
    used = groups >= 0
    given, groups = groups, groups + 1
    sums = np.bincount(groups, probabilities)[groups]
    rows = np.flatnonzero(used & (np.abs(sums - 1) > SUM_TOLERANCE))
    if not rows.size:
        return probabilities
    slack = rounding_slack(probabilities[rows], groups[rows]) if table.path else 0.0
    wrong = np.abs(sums[rows] - 1) > slack
    # A small row pasted twice is off by as little as rounding is.
    wrong |= table.repeats(rows, identity) & (np.abs(sums - probabilities - 1)[rows] < 1e-9)
    row = rows[wrong.argmax()]
    group = np.flatnonzero(groups == groups[row])
    problem = f"the probabilities of {name(row)} sum to {sums[row]:.9g}, not 1."
    if wrong.any() and (column := _telling_apart(table, probabilities, given, MOST_ROUNDING)):
        raise table.error(
            f"{problem} The table seems to hold several models, told apart by the column "
            f"{column!r}. Keep the rows for one of its values.",
            group,
        )
    if wrong.any():
        repeats = group[table.repeats(group, identity)]
        raise table.error(f"{problem} {_advice(table, repeats, sums[row])}", group)
    others = np.unique(groups[rows]).size - 1
    also = f", as were {others:,} more such sums" if others else ""
    table.warn(f"{problem} That is taken for rounding, and they were rescaled{also}.", group)
    rescaled = probabilities.copy()
    rescaled[rows] /= sums[rows]
    return rescaled


def rounding_slack(probabilities: Array, groups: Array) -> Array:
    """For each number of some whole groups, how far rounding could take its group's sum from 1."""
    sizes = np.bincount(groups)
    decimals = np.full(sizes.size, 2)
    np.maximum.at(decimals, groups, _decimals(probabilities))
    return np.minimum(sizes * 0.5 * 10.0**-decimals, MOST_ROUNDING)[groups] + 1e-12


def _decimals(numbers: Array) -> Array:
    """How many decimals each number was typed with, up to 7."""
    scaled = np.minimum(numbers, 1)[:, None] * 10.0 ** np.arange(7)
    return (np.abs(scaled - scaled.round()) > 1e-8).sum(axis=1)


def _advice(table: TypedTable, repeats: Array, total: float) -> str:
    if total > 1 and repeats.size:
        return f"Look for a duplicate: {table.where(repeats[0])} repeats an earlier one."
    if abs(total - 100) < 2:
        return "If they are percentages, write each with its % sign."
    return f"Correct a number, or {'delete a row' if total > 1 else 'add the row that is missing'}."


def _telling_apart(table: TypedTable, chances: Array, groups: Array, slack: float) -> str | None:
    """The column, if any, for each of whose values every group's probabilities sum to 1."""
    used = groups >= 0
    for column in table.others:
        codes = column.codes[used]
        if column.filled[used].all() and np.unique(codes).size < codes.size:
            _, parts = np.unique(groups[used] * len(column.cells) + codes, return_inverse=True)
            if np.abs(np.bincount(parts, chances[used]) - 1).max() <= slack:
                return column.name
    return None
