"""The digests that Bellmark 0.1 wrote, so that its folders still open. These rules never change."""

import dataclasses
import functools
import inspect
import json
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from bellmark.running.fingerprints import (
    OUR_PACKAGES,
    Unreadable,
    digest_of,
    is_unused,
    is_users_module,
)
from mdp import MDP, Dynamics, TabularPolicy
from mdp.envs.copies import names_used
from mdp.models.labels import Labels

LENGTH = 16
MAX_DEPTH = 40
# The attributes of an env that were read.
CONSTANTS = (int, float, str, tuple, np.ndarray, types.FunctionType, Space, MDP, Dynamics)

_MODEL_FIELDS = [field.name for field in dataclasses.fields(MDP)[:8]]
# No result of that version can depend on these, which the same file or world may come with today.
_NAMED_PARTS = ("measures", "groups")
_RENAMED: dict[Any, list[str]] = {
    ("planners.control", "episode_lqr"): ["planners.control", "_episode_lqr"]
}
_TABLE_ATTRIBUTES = ("table", "state_labels", "action_labels", "grid")


def first_digest(subject: Any, *, skip_unreadable: bool = False) -> str:
    """The digest. It raises Unreadable at data, such as a deque, whose changes it would miss."""
    return digest_of(_parts(subject, {}, 0, skip_unreadable))[:LENGTH]


def are_first(digests: Collection[str]) -> bool:
    """Whether only that version has recorded these digests."""
    return all(len(digest) == LENGTH for digest in digests)


def _parts(subject: Any, seen: dict[int, Any], depth: int, skip: bool) -> Iterator[Any]:
    if subject is None or isinstance(subject, str | bytes | int | float | np.generic | Path):
        yield repr(subject)
    elif isinstance(subject, np.ndarray) and subject.dtype.kind != "O":
        yield f"{subject.dtype}{subject.shape}"
        yield np.ascontiguousarray(subject).reshape(-1).view(np.uint8)
    elif isinstance(subject, set | frozenset):
        yield from sorted(first_digest(item, skip_unreadable=skip) for item in subject)
    elif depth < MAX_DEPTH and id(subject) not in seen:
        if not isinstance(subject, tuple):
            seen[id(subject)] = subject
        yield type(subject).__name__
        for item in _contents(subject, skip):
            yield from _parts(item, seen, depth + 1, skip)
        yield "end"


def _contents(subject: Any, skip: bool) -> list[Any]:
    kind = type(subject)
    if not skip and kind.__module__.startswith("pandas"):
        raise Unreadable(kind.__name__)
    if isinstance(subject, list | tuple):
        return list(subject)
    if isinstance(subject, Mapping):
        return list(subject.items())
    if isinstance(subject, types.CodeType):
        return [subject.co_code, subject.co_consts, subject.co_names]
    if isinstance(subject, types.ModuleType | types.FunctionType | type):
        return _code_contents(subject)
    if isinstance(subject, functools.partial):
        return [subject.func, subject.args, subject.keywords]
    if isinstance(subject, types.MethodType):
        return [subject.__func__, subject.__self__]
    if isinstance(subject, property):
        return [subject.fget]
    if hasattr(subject, "get_parameters"):
        return [kind, subject.get_parameters()]
    if hasattr(subject, "state_dict"):
        return [kind, subject.state_dict()]
    if hasattr(subject, "tolist"):
        return [subject.tolist()]
    if isinstance(subject, Space | range | slice | complex):
        return [repr(subject)]
    if dataclasses.is_dataclass(subject) and kind.__module__.startswith("mdp."):
        return _fields(subject)
    if isinstance(subject, Labels):
        return [subject.items]
    if isinstance(subject, TabularPolicy):
        if not any(axis is not None for axis in subject._axes):
            return [kind, {name: getattr(subject, name) for name in _TABLE_ATTRIBUTES}]
        raise Unreadable("DataFrame")
    if not skip and _hides_data(subject):
        raise Unreadable(kind.__name__)
    return [kind, getattr(subject, "__dict__", None)]


def _fields(subject: Any) -> list[Any]:
    """A dataclass's values, without the optional ones that models have gained, if unused."""
    values = {field.name: getattr(subject, field.name) for field in dataclasses.fields(subject)}
    later = {f.name for f in dataclasses.fields(MDP) if isinstance(subject, MDP)} - {*_MODEL_FIELDS}
    left_out = {name for name in later if name in _NAMED_PARTS or is_unused(values[name])}
    return [value for name, value in values.items() if name not in left_out]


def _hides_data(subject: Any) -> bool:
    is_code = callable(subject) or hasattr(subject, "__get__")
    holds_nothing = type(subject).__module__ in ("_abc", "_thread", "torch", "numpy.dtypes")
    return not (hasattr(subject, "__dict__") or is_code or holds_nothing or subject is Ellipsis)


def _code_contents(subject: types.ModuleType | types.FunctionType | type) -> list[Any]:
    module = subject.__name__ if isinstance(subject, types.ModuleType) else subject.__module__
    if not is_users_module(module):
        name = getattr(subject, "__qualname__", None)
        return _RENAMED.get((module, name)) or [_first_home(module, name), name]
    if isinstance(subject, types.FunctionType):
        used = sorted(names_used(subject.__code__) & subject.__globals__.keys())
        return [
            subject.__code__,
            subject.__defaults__,
            subject.__kwdefaults__,
            inspect.getclosurevars(subject).nonlocals,
            [subject.__globals__[name] for name in used],
        ]
    members = [
        (name, getattr(member, "__func__", member))
        for name, member in sorted(vars(subject).items())
        if inspect.isfunction(member) or not name.startswith("__")
    ]
    return [members, getattr(subject, "__bases__", ())]


def _first_home(module: str, name: str | None) -> str:
    """The module that held one of our functions or classes at the time."""
    package = str(module).partition(".")[0]
    if package not in OUR_PACKAGES:
        return module
    homes = [home for home, names in _homes().items() if name in names.split()]
    return min(homes, key=lambda home: not home.startswith(package), default=module)


@functools.cache
def _homes() -> dict[str, str]:
    return json.loads(Path(__file__).with_name("first_homes.json").read_bytes())
