"""Checking that groups of probabilities sum to 1, up to the rounding of typed numbers."""

from collections.abc import Callable

import numpy as np

from mdp._utils.arrays import Array
from mdp.io.tables.table import Column, InputTable
from mdp.models.arguments import SUM_TOLERANCE

MAX_ROUNDING_ERROR = 0.02

_MIN_OMITTED_PROBABILITY = 0.001
_DENOMINATORS = (3, 6, 7, 9, 12)  # Of the common fractions that have no exact decimal.


def normalize_groups(
    table: InputTable,
    probabilities: Array,
    groups: Array,
    describe: Callable[[int], str],
    keys: tuple[str | Column, ...],
) -> Array:
    """Check that each group of rows sums to 1, and rescale the groups that a file has rounded.

    A table in memory is not rounded, and gets no such tolerance.

    Args:
        groups: Each row's group, or -1 to leave the row out.
        describe: Names the group of a given row, for messages.
        keys: The columns in which two rows must agree to be duplicates.
    """
    used = groups >= 0
    given_groups, groups = groups, groups + 1
    sums = np.bincount(groups, probabilities)[groups]
    rows = np.flatnonzero(used & (np.abs(sums - 1) > SUM_TOLERANCE))
    if not rows.size:
        return probabilities
    invalid = ~is_rounding(probabilities[rows], groups[rows]) | (not table.path)
    # A duplicated row with a small probability would otherwise pass for rounding.
    invalid |= table.duplicates(rows, keys) & (np.abs(sums - probabilities - 1)[rows] < 1e-9)
    row = rows[invalid.argmax()]
    group = np.flatnonzero(groups == groups[row])
    problem = f"the probabilities of {describe(row)} sum to {sums[row]:.9g}, not 1."
    if invalid.any() and (column := _model_id_column(table, probabilities, given_groups)):
        raise table.error(
            f"{problem} The table seems to hold several models, told apart by the column "
            f"{column!r}. Keep the rows for one of its values.",
            group,
        )
    if invalid.any():
        duplicates = group[table.duplicates(group, keys)]
        raise table.error(f"{problem} {_remedy(table, duplicates, sums[row])}", group)
    n_others = np.unique(groups[rows]).size - 1
    also = f", as were {n_others:,} more such sums" if n_others else ""
    table.warn(f"{problem} That is taken for rounding, and they were rescaled{also}.", group)
    rescaled = probabilities.copy()
    rescaled[rows] /= sums[rows]
    return rescaled


def is_rounding(probabilities: Array, groups: Array) -> Array:
    """For each probability, whether rounding explains why its group does not sum to 1.

    The sum of n numbers rounded to d decimals (at least 2) misses 1 by less than n * 10^-d / 2.
    But a sum such as 0.99 may also lack an outcome, and rescaling that can change values by any
    amount. So it needs further evidence: the numbers are rounded fractions, as three of 0.33 are,
    or another group sums to more than 1, which no omission can cause.
    """
    sizes, excess = np.bincount(groups), np.bincount(groups, probabilities) - 1
    decimals = np.full(sizes.size, 2)
    np.maximum.at(decimals, groups, _count_decimals(probabilities))
    half_unit = 0.5 * 10.0**-decimals
    is_close = np.abs(excess) < np.minimum(sizes * half_unit - 1e-12, MAX_ROUNDING_ERROR + 1e-12)
    has_evidence = (excess > 1e-12 - _MIN_OMITTED_PROBABILITY) | (is_close & (excess > 0)).any()
    for denominator in (*_DENOMINATORS, sizes[groups]):
        fractions = np.round(probabilities * denominator) / denominator
        misses = np.bincount(groups, np.abs(probabilities - fractions) > half_unit[groups] + 1e-12)
        has_evidence |= (misses == 0) & np.isclose(np.bincount(groups, fractions), 1)
    return np.asarray(is_close & has_evidence)[groups]


def _count_decimals(numbers: Array) -> Array:
    """How many decimals each number was typed with, up to 7."""
    scaled = np.minimum(numbers, 1)[:, None] * 10.0 ** np.arange(7)
    return (np.abs(scaled - scaled.round()) > 1e-8).sum(axis=1)


def _remedy(table: InputTable, duplicates: Array, total: float) -> str:
    if total > 1 and duplicates.size:
        return f"Look for a duplicate: {table.locate(duplicates[0])} repeats an earlier one."
    if abs(total - 100) < 2:
        return "If they are percentages, write each with its % sign."
    remedy = "delete a row" if total > 1 else "add the row that is missing"
    may_be_rounded = table.path and abs(total - 1) <= MAX_ROUNDING_ERROR
    digits = " If they are rounded, give more digits." if may_be_rounded else ""
    return f"Correct a number, or {remedy}.{digits}"


def _model_id_column(table: InputTable, probabilities: Array, groups: Array) -> str | None:
    """The name of a column that splits the table into several valid models, if there is one."""
    used = groups >= 0
    for column in table.extra_columns:
        codes = column.codes[used]
        if column.filled[used].all() and np.unique(codes).size < codes.size:
            _, parts = np.unique(groups[used] * len(column.cells) + codes, return_inverse=True)
            if np.abs(np.bincount(parts, probabilities[used]) - 1).max() <= MAX_ROUNDING_ERROR:
                return column.name
    return None
