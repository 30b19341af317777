"""Checkpoints: nested dicts of arrays, plain values, schedules and random generators, as files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from mdp._utils.arrays import Array
from mdp.envs.problem import Problem
from mdp.errors import FileError, PolicyError
from mdp.io.archive import read_archive, write_archive
from mdp.io.files import FilePath, damaged
from mdp.io.kinds import CHECKPOINT
from mdp.io.migrations import migrate_names
from mdp.io.packing import pack_labels, unpack_labels
from mdp.models.grid_layout import GridLayout
from mdp.models.matching import ModelLabels
from mdp.policies.pomdp import observations_as_states
from mdp.training.schedules import Schedule

# A file picks from this list; it never names code to import.
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def write_tree(path: FilePath, kind: str, tree: Mapping[str, Any]) -> None:
    """Write `tree` atomically: its arrays as arrays, and the rest in the archive's header."""
    arrays: dict[str, NDArray[Any]] = {}
    write_archive(path, kind, _pack(tree, kind, arrays), arrays)


def read_tree(path: FilePath, kind: str | None) -> dict[str, Any]:
    """Read back what `write_tree` wrote, which must be of `kind` unless that is None."""
    archive = read_archive(path, kind=kind)
    with reading(path):
        return _unpack(archive.header, archive.arrays)


def read_checkpoint(path: FilePath) -> dict[str, Any]:
    """What `Agent.save` wrote. Its "agent" entry is the name of the agent's class."""
    saved = read_tree(path, CHECKPOINT)
    match saved:
        case {"agent": str(), "spaces": str(), "settings": dict()}:
            return saved
    raise damaged(path, "it does not say which agent it holds")


def check_fits(path: FilePath, saved: Mapping[str, Any], agent: str, problem: Problem) -> None:
    """Raise FileError unless the checkpoint is of this class of agent, on these spaces."""
    if saved["agent"] != agent:
        held, wanted = with_article(saved["agent"]), with_article(agent)
        raise FileError(f"{path} holds {held}, not {wanted}: use {saved['agent']}.load.")
    if saved["spaces"] != (found := describe_spaces(problem)):
        raise FileError(
            f"{path} was trained on {saved['spaces']}, and this problem has {found}. "
            "Pass the problem that it was trained on."
        )


def renumbering(path: FilePath, names: Any, problem: Problem) -> tuple[Array, Array] | None:
    """For each state and action of the problem, its number in the checkpoint, if those differ."""
    if not isinstance(names, ModelLabels):
        return None
    pomdp = problem.observed_pomdp
    if (model := observations_as_states(pomdp) if pomdp else problem.observed_model) is None:
        return None
    try:
        return names.positions_of(model)
    except PolicyError:
        raise FileError(
            f"{path} was trained on another model, with the states {names.states} and the actions "
            f"{names.actions}. Pass the problem that it was trained on."
        ) from None


def describe_spaces(problem: Problem) -> str:
    """The sizes of a problem's spaces, in words that do not change with Gymnasium's version."""
    observations, actions = _describe(problem.observation_space), _describe(problem.action_space)
    return f"observations {observations}, actions {actions}"


def with_article(agent: str) -> str:
    """A class's name in a sentence: "a DQN", or "an A2C"."""
    return f"{'an' if agent.startswith(('A', 'E', 'I', 'O')) else 'a'} {agent}"


def _describe(space: gym.Space[Any]) -> str:
    match space:
        case gym.spaces.Discrete():
            inside = f"{space.n}, start={space.start}" if space.start else f"{space.n}"
        case gym.spaces.Tuple():
            inside = ", ".join(map(_describe, space.spaces))
        case gym.spaces.Dict():
            inside = ", ".join(f"{key}: {_describe(part)}" for key, part in space.items())
        case _:
            inside = ", ".join(map(str, space.shape or ()))
    return f"{type(space).__name__}({inside})"


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Report a missing or malformed entry as damage to the file at `path`."""
    try:
        yield
    except FileError:
        raise
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error


def _pack(value: Any, where: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """`value` as JSON, in which `{"$": tag, "is": ...}` stands for what JSON cannot hold."""
    match value:
        case np.ndarray():
            name = f"{len(arrays)}"
            arrays[name] = value
            return {"$": "array", "is": name}
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_pack(item, where, arrays) for item in value]
        case tuple():
            return {"$": "tuple", "is": _pack(list(value), where, arrays)}
        case ModelLabels():
            return _pack_names(value, where, arrays)
        case Schedule():
            return {"$": "schedule", "is": _pack(astuple(value), where, arrays)}
        case np.random.Generator():
            bits: Any = value.bit_generator
            # The seed sequence decides what `spawn` gives next, so it is part of the state.
            return {"$": "generator", "is": _pack([bits.state, bits.seed_seq.state], where, arrays)}
        case Mapping() if all(isinstance(key, str) and key != "$" for key in value):
            return {key: _pack(item, f"{where}.{key}", arrays) for key, item in value.items()}
        case Mapping():
            return {"$": "dict", "is": _pack([list(item) for item in value.items()], where, arrays)}
    raise FileError(
        f"Cannot save {where}, of type {type(value).__name__}. Only arrays, numbers, text, "
        "schedules, generators, and lists and dicts of these can be stored."
    )


def _pack_names(names: ModelLabels, where: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """Labels of the user's own types are kept as text or, if even that varies, left out."""
    try:
        labels = [pack_labels(names.states), pack_labels(names.actions)]
    except FileError:
        return _pack(names.as_text(), where, arrays)
    parts = [*labels, names.grid and names.grid.to_arrays(), names.spelled, names.sensed]
    return {"$": "names", "is": _pack(parts, where, arrays)}


def _unpack(value: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    match value:
        case {"$": "array", "is": name}:
            return arrays[name]
        case {"$": "tuple", "is": items}:
            return tuple(_unpack(items, arrays))
        case {"$": "dict", "is": items}:
            return dict(_unpack(items, arrays))
        case {"$": "names", "is": parts}:
            states, actions, grid, spelled, sensed = migrate_names(_unpack(parts, arrays))
            labels = unpack_labels(states, "state"), unpack_labels(actions, "action")
            return ModelLabels(*labels, grid and GridLayout(**grid), spelled, sensed=bool(sensed))
        case {"$": "schedule", "is": fields}:
            return Schedule(*_unpack(fields, arrays))
        case {"$": "generator", "is": states}:
            return _generator(*_unpack(states, arrays))
        case dict():
            return {key: _unpack(item, arrays) for key, item in value.items()}
        case list():
            return [_unpack(item, arrays) for item in value]
    return value


def _generator(state: dict[str, Any], seed: dict[str, Any]) -> np.random.Generator:
    if state["bit_generator"] not in _BIT_GENERATORS or seed["pool_size"] > 1024:
        raise ValueError("it holds an unknown kind of random generator")
    bits = getattr(np.random, state["bit_generator"])(np.random.SeedSequence(**seed))
    bits.state = state
    return np.random.Generator(bits)
