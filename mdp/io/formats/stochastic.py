"""Checking that sparse matrices, one for each action, are stochastic, and building their MDP."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.builders.assemble import assemble
from mdp.errors import FileError
from mdp.io.files import FilePath, warn_about
from mdp.io.tables.probabilities import MAX_ROUNDING_ERROR, is_rounding
from mdp.models.arguments import MIN_PROBABILITY, SUM_TOLERANCE
from mdp.models.measures import objective_rewards
from mdp.models.model import MDP

RowLocator = Callable[[int, int], str]  # Names the place in a file of (action, state).


def _invalid_rows(matrix: Any) -> Array:
    """The mask of the rows that are neither all 0 nor, up to rounding, a distribution."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    sums = np.bincount(rows, matrix.data, matrix.shape[0])
    invalid = np.zeros(matrix.shape[0], bool)
    invalid[rows[~(matrix.data >= MIN_PROBABILITY) | (matrix.data > 2)]] = True
    off = ~invalid[rows] & (np.abs(sums - 1) > SUM_TOLERANCE)[rows] & (sums != 0)[rows]
    invalid[rows[off][~is_rounding(matrix.data[off], rows[off])]] = True
    return invalid


def are_stochastic(matrices: Sequence[Any]) -> bool:
    """Whether all rows are distributions or 0, and some are not 0."""
    return any(x.nnz for x in matrices) and not any(_invalid_rows(x).any() for x in matrices)


def transposed(matrices: Sequence[Any]) -> list[Any]:
    return [sp.csr_array(matrix.T) for matrix in matrices]


def is_column_stochastic(matrices: Sequence[Any], path: FilePath) -> bool:
    """Whether columns, not rows, are the current states. Warns if so, or if either could be."""
    transposes = transposed(matrices)
    if not are_stochastic(transposes):
        return False
    if not are_stochastic(matrices):
        warn_about(path, "the columns sum to 1 and the rows do not, so columns are current states.")
        return True
    if any((a != b).nnz for a, b in zip(matrices, transposes, strict=True)):
        warn_about(
            path,
            "both rows and columns sum to 1. Rows are read as current states, as is usual. If "
            "the columns are, save the transpose.",
        )
    return False


def matrix_model(
    matrices: Sequence[Any],
    rewards: dict[str, Any],
    path: FilePath,
    locate: RowLocator,
    **settings: Any,
) -> MDP:
    """The model in which a row of zeros is an action that is not available.

    Args:
        rewards: For "reward" and "cost", if given, an (S, A) array or a matrix for each action.
        settings: The labels and the discount, and whatever else `assemble` takes.
    """
    if not any(matrix.nnz for matrix in matrices):
        raise FileError(f"{path}: every probability is 0.")
    stacked, n_states = sp.vstack(matrices, format="csr"), matrices[0].shape[0]
    check_sums(stacked, lambda row: locate(*divmod(row, n_states)))
    entries = stacked.tocoo()
    actions, states = np.divmod(entries.row, n_states)
    terminal, by_transition = empty_rows(matrices).all(axis=1), {}
    for name, given in rewards.items():
        if isinstance(given, list):
            by_transition[name] = sp.vstack(given, format="csr")[entries.coords]
            continue
        by_transition[name] = given[states, actions]
        if np.nan_to_num(given[terminal], posinf=0, neginf=0).any():
            state = (terminal & given.any(axis=1)).argmax()
            raise FileError(
                f"{locate(0, state)}: this state has a {name} but no transitions. Give it a move "
                f"to a state that loops, or set its {name} to 0 to make it terminal."
            )
    if len(rewards) > 1 and not np.array_equal(by_transition["cost"], -by_transition["reward"]):
        warn_about(
            path,
            "the costs could change the answer, but the objective is only the rewards. Both are "
            "kept as measures. For their difference, use model.replace(rewards={'reward': 1, "
            "'cost': -1}) or -p rewards=reward:1,cost:-1.",
        )
    settings["terminal"] = terminal | settings.get("terminal", False)
    return assemble(
        states,
        actions,
        entries.col,
        entries.data,
        objective_rewards(by_transition) if by_transition else np.zeros(states.size),
        measures=by_transition if "cost" in by_transition else None,
        normalize=True,
        **settings,
    )


def warn_of_empty_rows(empty: Array, locate: RowLocator) -> None:
    """Warn that the rows of zeros in this (S, A) mask are read as unavailable actions."""
    if empty.any():
        state, action = map(int, np.argwhere(empty)[0])
        more = f", as are {empty.sum() - 1:,} more" if empty.sum() > 1 else ""
        warn_about(
            locate(action, state),
            f"the probabilities are all 0{more}. Such an action is not available, whatever its "
            "reward, and a state that has no other is terminal.",
        )


def empty_rows(matrices: Sequence[Any]) -> Array:
    """The boolean (S, A) array of the rows of zeros."""
    return np.stack([np.diff(matrix.indptr) == 0 for matrix in matrices], axis=1)


def check_sums(matrix: Any, locate: Callable[[int], str]) -> None:
    """Refuse a row that is neither 0 nor a distribution, and warn of one that was rounded."""
    if (invalid := _invalid_rows(matrix)).any():
        row = int(invalid.argmax())
        raise FileError(f"{locate(row)}: {_describe_invalid_row(matrix[[row]].data)}")
    sums = matrix.sum(axis=1)
    if (off := (sums != 0) & (np.abs(sums - 1) > SUM_TOLERANCE)).any():
        problem = f"the probabilities sum to {sums[off][0]:.9g}, not 1. That is taken for rounding"
        warn_about(locate(int(off.argmax())), f"{problem}, and all such sums were rescaled.")


def _describe_invalid_row(row: Array) -> str:
    if not (valid := np.isfinite(row) & (row >= MIN_PROBABILITY)).all():
        is_generator = np.isfinite(row).all() and abs(row.sum()) <= 1e-6 * np.abs(row).max()
        rates = " These look like rates in continuous time, which is not read."
        return f"{row[valid.argmin()]:g} is not a probability.{rates if is_generator else ''}"
    advice = ""
    if abs(row.sum() - 100) < 2:
        advice = " If they are percentages, divide them by 100."
    elif (row == row.round()).all():
        advice = " If they are counts, divide each row by its sum."
    elif abs(row.sum() - 1) <= MAX_ROUNDING_ERROR:
        advice = " Correct a number, or give more digits if they are rounded."
    return f"the probabilities sum to {row.sum():.9g}, not 1.{advice}"
