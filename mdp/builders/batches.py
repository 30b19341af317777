"""Reading what the functions of `MDP.from_function(batched=True)` are given and give back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError
from mdp.models.arguments import MIN_PROBABILITY

_SCALARS = (float, int, bool, np.float64)


def read_starts(start: Any) -> Array:
    """The (n, d) array of the states in `start`."""
    states = list(start) if isinstance(start, Mapping) else [start]
    for state in states or [start]:
        if not (
            isinstance(state, tuple)
            and len(state) == len(states[0]) > 0
            and all(isinstance(x, int | np.integer) and -(2**63) <= x < 2**63 for x in state)
        ):
            raise ModelError(
                "with batched=True, states are tuples of 64-bit integers and of one length, such "
                f"as (0,) or (3, 0). The start {state!r} is not"
            )
    return np.array(states, np.int64)


def read_mask(given: Any, shape: tuple[int, int]) -> Array:
    """The (n, A) actions that a batch of states offers."""
    mask = _numbers(given, "the mask from actions()")
    if mask.shape != shape:
        raise ModelError(
            f"actions() must give a mask with a row for each state and a column for each of "
            f"action_labels, {shape}, not {mask.shape}"
        )
    return mask if mask.dtype.kind == "b" else _flags(mask, "the mask from actions()")


def read_outcome(parts: tuple[Any, ...], n: int, d: int) -> tuple[Any, ...]:
    """Next states, probabilities, rewards and endings, each of which fits n rows."""
    if len(parts) not in (3, 4):
        raise ModelError(
            "outcomes() must yield, or give a list of, "
            "(next_states, probabilities, rewards[, terminated])"
        )
    chances, rewards = _column(parts[1], n, "probabilities"), parts[2]
    if type(rewards) is not np.ndarray and isinstance(rewards, Mapping):
        rewards = {name: _column(amounts, n, repr(name)) for name, amounts in rewards.items()}
    else:
        rewards = _column(rewards, n, "rewards")
    ends = _column(parts[3], n, "terminated") if len(parts) == 4 else False
    if type(ends) is not bool and np.result_type(ends).kind != "b":
        ends = _flags(np.asarray(ends), "terminated")
    states = parts[0]
    if type(states) is not np.ndarray or states.shape != (n, d) or states.dtype.kind != "i":
        states = _next_states(states, n, d, chances)
    return states, chances, rewards, ends


def _next_states(given: Any, n: int, d: int, chances: Any) -> Array:
    if isinstance(given, tuple) and len(given) == d:  # One entry for each coordinate.
        joined = np.empty((n, d), np.int64)
        for j, part in enumerate(given):
            if not (type(part) is np.ndarray and part.shape == (n,) and part.dtype.kind == "i"):
                part = _whole(np.asarray(_column(part, n, "next_states")), chances)
            joined[:, j] = part
        return joined
    states: Any = _numbers(given, "next_states")
    if states.shape == (n,) and d == 1:
        states = states[:, None]
    if states.shape not in ((n, d), (1, d), (d,), ()):
        hint = ". For one entry a coordinate, give a tuple" * (states.shape == (d, n))
        raise ModelError(f"next_states must have shape {(n, d)}, not {states.shape}{hint}")
    return _whole(np.broadcast_to(states, (n, d)).T, chances).T


def _whole(coordinates: Array, chances: Any) -> Array:
    """Coordinates as integers. The last axis is the batch's rows."""
    if np.can_cast(coordinates.dtype, np.int64):
        return coordinates
    with np.errstate(invalid="ignore"):
        whole = coordinates.astype(np.int64)
    wrong = whole != coordinates
    if coordinates.dtype.kind == "f":  # Past this, floats skip whole numbers.
        wrong |= np.abs(coordinates) > 2.0 ** (np.finfo(coordinates.dtype).nmant + 1)
    # A row that cannot happen may hold anything.
    wrong = wrong & np.logical_not((chances <= 0) & (chances >= MIN_PROBABILITY))
    if wrong.any():
        bad = np.broadcast_to(coordinates, wrong.shape)[wrong][0]
        raise ModelError(
            f"a next state has the coordinate {bad}, which is not a whole number "
            "or is too large for its type. States are 64-bit integers"
        )
    return whole


def _column(given: Any, n: int, name: str) -> Any:
    if type(given) in _SCALARS:
        return given
    column = _numbers(given, name)
    if column.shape in ((n,), (), (1,)):
        return column
    if column.shape != (n, 1):
        raise ModelError(f"{name} must be one number or have shape ({n},), not {column.shape}")
    return column[:, 0]


def _numbers(given: Any, name: str) -> Array:
    try:
        array = np.asarray(given)
        if array.dtype.kind == "O":  # Such as a Fraction. Adding refuses text and None.
            array = np.asarray(array + 0.0, np.float64)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError):
        pass
    raise ModelError(f"{name} must be an array of numbers, not {given!r:.80}")


def _flags(numbers: Array, name: str) -> Array:
    if (wrong := (numbers != 0) & (numbers != 1)).any():
        raise ModelError(f"in {name}, {numbers[wrong][0]} is neither true nor false")
    return numbers != 0
