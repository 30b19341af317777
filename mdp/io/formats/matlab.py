"""MATLAB's .mat files with the arrays of MDPtoolbox: P(s, s', a) or a cell array, and R.

Variables are recognised by name and shape. SciPy reads the file, after checks of its size and of
the element types and sparse indices that SciPy trusts.
"""

import math
import os
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.builders.assemble import check_size
from mdp.errors import FileError, MissingDiscountError
from mdp.io.files import FilePath, damaged, first_bytes, open_file, suffix_of, warn_about
from mdp.io.formats.stochastic import (
    are_stochastic,
    empty_rows,
    is_column_stochastic,
    matrix_model,
    transposed,
    warn_of_empty_rows,
)
from mdp.models import arguments
from mdp.models.model import MDP

_NAME_PATTERNS = {
    "transitions": r"[PTpt]([\d_].*|ssa|sas)?|(?i:.*(trans|prob).*)",
    "reward": r"(PR|[Rr])([\d_].*|ssa|sa)?|(?i:.*reward.*|rew)",
    "cost": r"[GCgc]([\d_].*)?|(?i:.*cost.*)",
    "discount": r"(?i:discount.*|gamma|beta)",
    "start": r"(?i:start.*|init.*|(p|pi|mu)_?0)",
}
# The axes of the action, the state and the next state.
_LAYOUTS = {"P(s, s', a)": (2, 0, 1), "P(a, s, s')": (0, 1, 2), "P(s, a, s')": (1, 0, 2)}
_DEFAULT_AXES = _LAYOUTS["P(s, s', a)"]

MAX_MAT_BYTES = 2**31
MAX_STRUCT_DEPTH = 8

_HEADER_BYTES = 128
# Element types of the Level 5 MAT-file format: miMATRIX and miCOMPRESSED.
_ARRAY, _COMPRESSED = 14, 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}  # The types of numbers and of text.


def load_mat(path: FilePath, discount: float | None) -> MDP:
    """The one model in a .mat. Its states and actions are numbered from 0."""
    variables = _read_variables(path)
    name = _choose_transitions(variables, path)
    axes = _choose_layout(variables[name], name, path)
    matrices = _matrices(variables[name], axes)
    if by_columns := is_column_stochastic(matrices, f"{path}, {name}"):
        matrices = transposed(matrices)
    n_states, n_actions = matrices[0].shape[0], len(matrices)

    def locate(action: int, state: int) -> str:
        return f"{path}, {name}, state {state + 1}, action {action + 1} (counting from 1)"

    used, rewards = [name], dict[str, Any]()
    for role in ("reward", "cost"):
        candidates = {
            key: _as_rewards(variables[key], n_states, n_actions, axes, by_columns)
            for key in _names_in_scope(name, role, variables)
        }
        if key := _choose_rewards(candidates, role, (n_states, n_actions), path):
            rewards[_reward_or_cost(key, role, candidates[key], rewards, path)] = candidates[key]
            used.append(key)
    stated = [x for x in _names_in_scope(name, "discount", variables) if _is_discount(variables[x])]
    starts = _names_in_scope(name, "start", variables)
    starts = [key for key in starts if _is_distribution(variables[key], n_states)][:1]
    used += starts
    unused = [key for key in variables if key not in used + stated]
    # One matrix with no discount is a Markov chain, which needs no rewards.
    if not rewards and (n_actions > 1 or stated or discount is not None):
        _refuse_unread_rewards({key: variables[key] for key in unused}, path)
    if discount is None and rewards and len(stated) != 1:
        raise MissingDiscountError(
            f"{path} needs a discount, as in discount=0.95 or --discount 0.95."
        )
    if discount is None:
        discount = arguments.read_discount(variables[stated[0]].item()) if stated else 1.0
    if not rewards:
        warn_about(path, "no variable such as R or G holds rewards, so they are 0.")
    if unused:
        skipped = ", ".join(unused)
        warn_about(path, f"the model is in {' and '.join(used)}. Not read: {skipped:.300}.")
    unavailable = _unavailable_pairs(rewards, n_states, n_actions)
    warn_of_empty_rows(empty_rows(matrices) & ~unavailable, locate)
    matrices = [_without_rows(x, unavailable[:, action]) for action, x in enumerate(matrices)]
    entered = np.concatenate([matrix.indices for matrix in matrices])
    if (trapped := np.asarray(unavailable.all(axis=1))[entered]).any():
        raise FileError(
            f"{path}: state {entered[trapped.argmax()] + 1} (counting from 1) can be entered, but "
            "Inf forbids all its actions. Give one of them a finite value."
        )
    labels = {"state_labels": range(n_states), "action_labels": range(n_actions)}
    start = _dense(variables[starts[0]]).ravel() if starts else None
    return matrix_model(matrices, rewards, path, locate, discount=discount, start=start, **labels)


def _has_role(name: str, role: str) -> bool:
    return bool(re.fullmatch(_NAME_PATTERNS[role], name.rpartition(".")[2]))


def _names_in_scope(transitions: str, role: str, variables: dict[str, Any]) -> list[str]:
    """The names for this role in the same struct as the transitions, or else outside any."""
    named = [name for name in variables if _has_role(name, role) and name != transitions]
    scope = transitions.rpartition(".")[0]
    inside = [name for name in named if name.rpartition(".")[0] == scope]
    return inside or [name for name in named if "." not in name]


def _is_discount(value: Any) -> bool:
    is_number = isinstance(value, np.ndarray) and _is_numeric(value) and value.size == 1
    return is_number and 0 <= value.item() <= 1


def _is_distribution(value: Any, n_states: int) -> bool:
    is_vector = _is_numeric(value) and value.shape in ((1, n_states), (n_states, 1))
    return is_vector and value.min() >= 0 and abs(value.sum() - 1) <= arguments.SUM_TOLERANCE


def _layouts_of(value: Any) -> dict[str, tuple[int, ...]]:
    """The layouts in which a variable has the shape of a square matrix for each action."""
    if isinstance(value, list):
        shapes = {part.shape for part in value}
        fits = len(shapes) == 1 and value[0].shape == 2 * value[0].shape[:1]
    elif _is_numeric(value) and value.ndim == 3:
        return {k: x for k, x in _LAYOUTS.items() if value.shape[x[1]] == value.shape[x[2]]}
    else:
        fits = _is_numeric(value) and value.shape == 2 * value.shape[:1]
    return {"P(s, s', a)": _DEFAULT_AXES} if fits else {}


def _matrices(value: Any, axes: Sequence[int]) -> list[Any]:
    if not isinstance(value, list):  # MATLAB drops a last axis of length 1.
        value = value.transpose(axes) if value.ndim == 3 else [value]
    check_size(value[0].shape[0], len(value), 0)
    matrices = [sp.csr_array(part.astype(np.float64)) for part in value]
    for matrix in matrices:
        matrix.eliminate_zeros()
    return matrices


def _valid_layouts(value: Any) -> dict[str, list[Any]]:
    """The matrices in each layout whose rows sum to 1; failing that, whose columns do."""
    candidates = {key: _matrices(value, axes) for key, axes in _layouts_of(value).items()}
    valid = {key: x for key, x in candidates.items() if are_stochastic(x)}
    default = {key: x for key, x in candidates.items() if _LAYOUTS[key] == _DEFAULT_AXES}
    return valid or {key: x for key, x in default.items() if are_stochastic(transposed(x))}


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


def _as_rewards(
    value: Any, n_states: int, n_actions: int, axes: Sequence[int], by_columns: bool
) -> Any:
    """An (S, A) array, or an (S, S) matrix for each action; None if the shape fits neither."""
    if isinstance(value, list) and {x.shape for x in value} <= {(n_states, 1), (1, n_states)}:
        value = np.stack([_dense(part).ravel() for part in value], axis=1)
    if _is_numeric(value) and value.shape in ((n_states, n_actions), (n_states, 1)):
        return np.broadcast_to(_dense(value), (n_states, n_actions))
    if _is_numeric(value) and value.shape in ((n_actions, n_states), (1, n_states)):
        return np.broadcast_to(_dense(value).T, (n_states, n_actions))
    is_cube = _is_numeric(value) and value.ndim == 3
    if axes in _layouts_of(value).values() if is_cube else _layouts_of(value):
        matrices = _matrices(value, axes)
        if (matrices[0].shape[0], len(matrices)) == (n_states, n_actions):
            return transposed(matrices) if by_columns else matrices
    return None


def _dense(value: Any) -> Array:
    return np.asarray(value.toarray() if sp.issparse(value) else value, np.float64)


def _choose_rewards(
    candidates: dict[str, Any], role: str, sizes: tuple[int, int], path: FilePath
) -> str | None:
    fitting = [name for name, candidate in candidates.items() if candidate is not None]
    if {"R", "PR"} == {name.rpartition(".")[2] for name in fitting}:  # PR is R's expectation.
        return min(fitting, key=len)
    if len(fitting) > 1:
        raise FileError(f"{path}: {' and '.join(fitting)} could each be the {role}. Keep one.")
    standard = [name for name in candidates if re.search(r"(^|\.)([RG]|[Rr]ewards?)$", name)]
    if standard and not fitting:
        raise FileError(
            f"{path}: {standard[0]} is not (S, A), (S, S, A) or a cell array of A matrices, for "
            f"{sizes[0]:,} states and {sizes[1]:,} actions."
        )
    return fitting[0] if fitting else None


def _refuse_unread_rewards(unused: dict[str, Any], path: FilePath) -> None:
    """Refuse to make all rewards 0 if they may be in an array, or in a number named like them."""
    possible = []
    for name, value in unused.items():
        is_named = _has_role(name, "reward") or _has_role(name, "cost")
        if isinstance(value, list) or (_is_numeric(value) and (is_named or value.shape != (1, 1))):
            possible.append(name)
    if possible:
        raise FileError(
            f"{path}: no variable is read as rewards, but they may be in "
            f"{', '.join(possible):.300}. Save rewards as R, or costs as C, with the shape (S, A) "
            "or that of the transitions. For a model with none, save R = zeros(S, A)."
        )


def _reward_or_cost(
    name: str, role: str, given: Any, others: dict[str, Any], path: FilePath
) -> str:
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


def _unavailable_pairs(rewards: dict[str, Any], n_states: int, n_actions: int) -> Array:
    """The state-action pairs with a cost of Inf or a reward of -Inf."""
    unavailable = np.zeros((n_states, n_actions), bool)
    for role, given in rewards.items():
        if isinstance(given, np.ndarray):
            unavailable |= given == (np.inf if role == "cost" else -np.inf)
    return unavailable


def _without_rows(matrix: Any, dropped: Array) -> Any:
    matrix.data[np.repeat(dropped, np.diff(matrix.indptr))] = 0.0
    matrix.eliminate_zeros()
    return matrix


def is_mat(path: FilePath) -> bool:
    """Whether a file says that it is MATLAB's or, having the suffix, is not text."""
    head = first_bytes(path, _HEADER_BYTES)
    if re.match(rb"MATLAB \d\.\d MAT-file", head):
        return True
    is_binary = b"\0" in head and not head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return is_binary and suffix_of(path) == ".mat"


def _read_variables(path: FilePath) -> dict[str, Any]:
    """Arrays by name, such as "model.P" in a struct. A cell array of matrices is a list."""
    from scipy.io import loadmat, whosmat

    with open_file(path) as file:
        head = file.read(_HEADER_BYTES)
        if head.startswith((b"MATLAB 7.3", b"\x89HDF")):
            raise FileError(
                f"{path} is a MATLAB v7.3 file (HDF5), which is not read. Save it again with "
                "save(name, '-v7')."
            )
        try:
            size = _unpacked_size(file, head, path)
            file.seek(0)
            for name, shape, kind in whosmat(file):
                if kind not in ("sparse", "logical") and math.prod(shape) > size:
                    raise ValueError(f"{name} claims the shape {shape}")
            file.seek(0)
            loaded = loadmat(file, spmatrix=False)
            named = {key: x for key, x in loaded.items() if not key.startswith("__")}
            return dict(pair for key, x in named.items() for pair in _flatten(key, x, 0))
        except FileError:
            raise
        except Exception as error:  # SciPy raises many types on bad bytes.
            raise damaged(path, f"it is not a whole MATLAB file: {error}") from error


def _is_numeric(value: Any) -> bool:
    """Whether `value` is a dense or sparse array of real numbers, and not empty."""
    is_array = isinstance(value, np.ndarray) or sp.issparse(value)
    return is_array and value.dtype.kind in "biuf" and 0 not in value.shape


def _unpacked_size(file: BinaryIO, head: bytes, path: FilePath) -> int:
    """Check each variable of a Level 5 file, and count the bytes that they unpack to."""
    size, order = os.fstat(file.fileno()).st_size, {b"IM": "<", b"MI": ">"}.get(head[-2:])
    while order and size <= MAX_MAT_BYTES and (tag := file.read(8)):
        kind, length = struct.unpack(f"{order}II", tag)
        data = file.read(min(length, size))
        if kind == _COMPRESSED:
            data = zlib.decompressobj().decompress(data, MAX_MAT_BYTES + 1 - size)
            size += len(data)
        if size <= MAX_MAT_BYTES:
            _check_elements(memoryview(data if kind == _COMPRESSED else tag + data), order)
    if size > MAX_MAT_BYTES:
        raise FileError(
            f"{path} unpacks to over {MAX_MAT_BYTES / 2**30:g} GiB, which is the limit. Save "
            "the transitions as a cell array of sparse matrices."
        )
    return size


def _check_elements(data: memoryview, order: str) -> list[int]:
    """The type of each element. SciPy trusts these, and a wrong one crashes Python."""
    kinds, offset = [], 0
    while offset + 8 <= len(data):
        kind, length = struct.unpack_from(f"{order}II", data, offset)
        if kind >> 16:  # A small element shares these 8 bytes with its length.
            kind, length = kind & 0xFFFF, 0
        body = data[offset + 8 : offset + 8 + length]
        offset += 8 + length + -length % 8
        if kind == _ARRAY and length:
            parts = _check_elements(body, order)
            [flags] = struct.unpack_from(f"{order}I", body, 8)
            # The low byte is the class: 5 is sparse, and 4 to 15 hold data. 0x800 means complex.
            # Flags, shape and name; a sparse array's indices; real and any imaginary numbers.
            needed = 3 + 2 * (flags & 0xFF == 5) + 1 + bool(flags & 0x800)
            if 4 <= flags & 0xFF <= 15 and sum(x in _DATA_TYPES for x in parts[:needed]) < needed:
                raise ValueError("an array's numbers are missing, or of no known type")
        kinds.append(kind)
    return kinds


def _flatten(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if sp.issparse(value):
        yield name, _check_sparse(value)
    elif type(value) is not np.ndarray or depth > MAX_STRUCT_DEPTH:
        yield name, None  # An object of one of MATLAB's classes.
    elif value.dtype.names:
        for number, record in enumerate(value.ravel("F"), 1):
            owner = name if value.size == 1 else f"{name}({number})"
            for field in value.dtype.names:
                yield from _flatten(f"{owner}.{field}", record[field], depth + 1)
    elif value.dtype == object and value.size:
        cells = [_check_sparse(cell) for cell in value.ravel("F")]
        is_list = value.size == max(value.shape) and all(_is_numeric(x) for x in cells)
        yield name, cells if is_list else None
    else:
        yield name, value


def _check_sparse(value: Any) -> Any:
    """SciPy trusts a sparse matrix's indices, and crashes on wrong ones."""
    if sp.issparse(value) and value.format == "csc":
        value.check_format()
    return value
