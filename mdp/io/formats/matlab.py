"""MATLAB's .mat files, with the arrays of MDPtoolbox: P(s, s', a) or a cell array, and R."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.builders.assemble import check_size
from mdp.errors import FileError
from mdp.io.archive import FilePath
from mdp.io.formats.source import warn_about
from mdp.io.formats.stochastic import (
    are_by_columns,
    are_stochastic,
    empty_rows,
    matrix_model,
    transposed,
    warn_of_zeros,
)
from mdp.io.formats.variables import is_numeric, read_variables
from mdp.models import arguments
from mdp.models.model import MDP

_ROLES = {
    "transitions": r"[PTpt]([\d_].*|ssa|sas)?|(?i:.*(trans|prob).*)",
    "reward": r"(PR|[Rr])([\d_].*|ssa|sa)?|(?i:.*reward.*|rew)",
    "cost": r"[GCgc]([\d_].*)?|(?i:.*cost.*)",
    "discount": r"(?i:discount.*|gamma|beta)",
}
# The axes of the action, the state left and the state entered.
_LAYOUTS = {"P(s, s', a)": (2, 0, 1), "P(a, s, s')": (0, 1, 2), "P(s, a, s')": (1, 0, 2)}
_USUAL = _LAYOUTS["P(s, s', a)"]


def load_mat(path: FilePath, discount: float | None) -> MDP:
    """The one model in a .mat. Its states and actions are numbered from 0."""
    variables = read_variables(path)
    name = _choose_transitions(variables, path)
    axes = _choose_layout(variables[name], name, path)
    matrices = _matrices(variables[name], axes)
    if flipped := are_by_columns(matrices, f"{path}, {name}"):
        matrices = transposed(matrices)
    n_states, n_actions = matrices[0].shape[0], len(matrices)

    def place(action: int, state: int) -> str:
        return f"{path}, {name}, state {state + 1}, action {action + 1} (counting from 1)"

    used, amounts = [name], dict[str, Any]()
    for role in ("reward", "cost"):
        readings = {
            key: _amounts(variables[key], n_states, n_actions, axes, flipped)
            for key in _beside(name, role, variables)
        }
        if key := _choose_amounts(readings, role, (n_states, n_actions), path):
            amounts[_role_of(key, role, readings[key], amounts, path)] = readings[key]
            used.append(key)
    stated = [x for x in _beside(name, "discount", variables) if _is_fraction(variables[x])]
    if discount is None and amounts and len(stated) != 1:
        raise FileError(f"{path} needs a discount, as in discount=0.95 or --discount 0.95.")
    if discount is None:
        discount = arguments.read_discount(variables[stated[0]].item()) if stated else 1.0
    if not amounts:
        warn_about(path, "no variable such as R or G holds rewards, so they are 0.")
    if unused := [key for key in variables if key not in used + stated]:
        warn_about(
            path, f"the model is in {' and '.join(used)}. Not read: {', '.join(unused):.300}."
        )
    forbidden = _forbidden(amounts, n_states, n_actions)
    warn_of_zeros(empty_rows(matrices) & ~forbidden, place)
    matrices = [_without_rows(x, forbidden[:, action]) for action, x in enumerate(matrices)]
    entered = np.concatenate([matrix.indices for matrix in matrices])
    if (trapped := np.asarray(forbidden.all(axis=1))[entered]).any():
        raise FileError(
            f"{path}: state {entered[trapped.argmax()] + 1} (counting from 1) can be entered, but "
            "Inf forbids all its actions. Give one of them a finite amount."
        )
    labels = {"state_labels": range(n_states), "action_labels": range(n_actions)}
    return matrix_model(matrices, amounts, path, place, discount=discount, **labels)


def _has_role(name: str, role: str) -> bool:
    return bool(re.fullmatch(_ROLES[role], name.rpartition(".")[2]))


def _beside(transitions: str, role: str, variables: dict[str, Any]) -> list[str]:
    """The names for this role in the same struct as the transitions, or else outside any."""
    named = [name for name in variables if _has_role(name, role) and name != transitions]
    scope = transitions.rpartition(".")[0]
    inside = [name for name in named if name.rpartition(".")[0] == scope]
    return inside or [name for name in named if "." not in name]


def _is_fraction(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray) and is_numeric(value) and value.size == 1 >= value.item() >= 0
    )


def _layouts_of(value: Any) -> dict[str, tuple[int, ...]]:
    """The layouts in which a variable has the shape of a square matrix for each action."""
    if isinstance(value, list):
        shapes = {part.shape for part in value}
        fits = len(shapes) == 1 and value[0].shape == 2 * value[0].shape[:1]
    elif is_numeric(value) and value.ndim == 3:
        return {k: x for k, x in _LAYOUTS.items() if value.shape[x[1]] == value.shape[x[2]]}
    else:
        fits = is_numeric(value) and value.shape == 2 * value.shape[:1]
    return {"P(s, s', a)": _USUAL} if fits else {}


def _matrices(value: Any, axes: Sequence[int]) -> list[Any]:
    if not isinstance(value, list):  # MATLAB drops a last axis of length 1.
        value = value.transpose(axes) if value.ndim == 3 else [value]
    check_size(value[0].shape[0], len(value), 0)
    matrices = [sp.csr_array(part.astype(np.float64)) for part in value]
    for matrix in matrices:
        matrix.eliminate_zeros()
    return matrices


def _valid_layouts(value: Any) -> dict[str, list[Any]]:
    """The matrices of each layout in which the rows sum to 1 or, in the usual one, the columns."""
    readings = {key: _matrices(value, axes) for key, axes in _layouts_of(value).items()}
    valid = {key: x for key, x in readings.items() if are_stochastic(x)}
    usual = {key: x for key, x in readings.items() if _LAYOUTS[key] == _USUAL}
    return valid or {key: x for key, x in usual.items() if are_stochastic(transposed(x))}


def _choose_transitions(variables: dict[str, Any], path: FilePath) -> str:
    shaped = [
        name
        for name, value in variables.items()
        if _layouts_of(value) and not any(_has_role(name, role) for role in ("reward", "cost"))
        if isinstance(value, list) or value.shape != (1, 1)
    ]
    named = [name for name in shaped if _has_role(name, "transitions")]
    found = named or [name for name in shaped if _valid_layouts(variables[name])]
    if len(found) > 1:
        raise FileError(
            f"{path} holds several sets of transitions: {', '.join(found):.300}. Save one model "
            "to a file, with its actions' matrices in one cell array or as P(s, s', a)."
        )
    if not found:
        raise FileError(
            f"{path} holds no transitions, as P(s, s', a) or a cell array of square matrices. "
            f"Its variables are: {', '.join(variables) or 'none':.300}."
        )
    return found[0]


def _choose_layout(value: Any, name: str, path: FilePath) -> tuple[int, ...]:
    layouts = _layouts_of(value)
    valid = _valid_layouts(value) if len(layouts) > 1 else {}
    first = next(iter(valid or layouts))
    for other in list(valid)[1:]:
        if any((a != b).nnz for a, b in zip(valid[first], valid[other], strict=True)):
            raise FileError(
                f"{path}: the layout of {name} is ambiguous: it could be {' or '.join(valid)}. "
                "Save it as a cell array, or give it to MDP.from_arrays with its layout."
            )
    return layouts[first]


def _amounts(value: Any, n_states: int, n_actions: int, axes: Sequence[int], flipped: bool) -> Any:
    """An (S, A) array, or a matrix for each action; or None if the shape is neither's."""
    if isinstance(value, list) and {x.shape for x in value} <= {(n_states, 1), (1, n_states)}:
        value = np.stack([_dense(part).ravel() for part in value], axis=1)
    if is_numeric(value) and value.shape in ((n_states, n_actions), (n_states, 1)):
        return np.broadcast_to(_dense(value), (n_states, n_actions))
    if is_numeric(value) and value.shape in ((n_actions, n_states), (1, n_states)):
        return np.broadcast_to(_dense(value).T, (n_states, n_actions))
    is_cube = is_numeric(value) and value.ndim == 3
    if axes in _layouts_of(value).values() if is_cube else _layouts_of(value):
        matrices = _matrices(value, axes)
        if (matrices[0].shape[0], len(matrices)) == (n_states, n_actions):
            return transposed(matrices) if flipped else matrices
    return None


def _dense(value: Any) -> Array:
    return np.asarray(value.toarray() if sp.issparse(value) else value, np.float64)


def _choose_amounts(
    readings: dict[str, Any], role: str, sizes: tuple[int, int], path: FilePath
) -> str | None:
    fitting = [name for name, reading in readings.items() if reading is not None]
    if {"R", "PR"} == {name.rpartition(".")[2] for name in fitting}:  # PR is R's expectation.
        return min(fitting, key=len)
    if len(fitting) > 1:
        raise FileError(f"{path}: {' and '.join(fitting)} could each be the {role}. Keep one.")
    plain = [name for name in readings if name.rpartition(".")[2] in ("R", "G")]
    if plain and not fitting:
        raise FileError(
            f"{path}: {plain[0]} is not (S, A), (S, S, A) or a cell array of A matrices, for "
            f"{sizes[0]:,} states and {sizes[1]:,} actions."
        )
    return fitting[0] if fitting else None


def _role_of(name: str, role: str, given: Any, others: dict[str, Any], path: FilePath) -> str:
    """G is a cost in most files and a gain in some. The sign of an Inf tells them apart."""
    if name.rpartition(".")[2][0] not in "Gg" or "cost" in name.lower() or others:
        return role
    numbers = given if isinstance(given, np.ndarray) else np.concatenate([x.data for x in given])
    if np.isneginf(numbers).any():
        return "reward"
    if not np.isposinf(numbers).any():
        warn_about(
            path, f"{name} is read as a cost, to be minimised. If it is a reward, call it R."
        )
    return role


def _forbidden(amounts: dict[str, Any], n_states: int, n_actions: int) -> Array:
    """The pairs with an infinite cost, or a reward of -Inf."""
    forbidden = np.zeros((n_states, n_actions), bool)
    for role, given in amounts.items():
        if isinstance(given, np.ndarray):
            forbidden |= given == (np.inf if role == "cost" else -np.inf)
    return forbidden


def _without_rows(matrix: Any, dropped: Array) -> Any:
    matrix.data[np.repeat(dropped, np.diff(matrix.indptr))] = 0.0
    matrix.eliminate_zeros()
    return matrix
