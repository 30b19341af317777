"""Digests that are equal from one process to the next, and change when their subject does.

A pickle's bytes depend on memory addresses, line numbers and the order of sets, so they cannot say
whether a folder's results came from this problem and this code. Yet pickle knows what each object
is made of, so it is asked about everything that has no rule here.
"""

import copyreg
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import io
import random
import site
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Iterator, Mapping, MappingView
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env, Space

from mdp.models.labels import Labels
from mdp.policies.sb3 import normalizers_of

OUR_PACKAGES = frozenset({"mdp", "planners", "deep", "bellmark"})

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_HOLD_NO_DATA = (type(threading.Lock()), type(threading.RLock()))
# Every process seeds these anew, and `from random import choice` refers to one.
_GLOBAL_GENERATORS = [getattr(draw, "__self__", None) for draw in (random.random, np.random.rand)]
_PARTS_THAT_ORDER_A_SET = 200


class Unreadable(Exception):
    """Something cannot be fingerprinted. The message is the name of its type."""


def fingerprint(subject: Any, *, skip_unreadable: bool = False) -> str:
    """A digest of data, of the user's own code with what it refers to, and of libraries' names."""
    return digest_of(_parts(subject, skip_unreadable))


def digest_of(parts: Iterator[Any]) -> str:
    """The SHA-256 of some texts and buffers."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()


def is_users_module(name: str | None) -> bool:
    """Whether a module is the user's own, rather than an installed library."""
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    return name == "__main__" or (not _is_ours(name) and _is_users_file(file))


def _is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] in OUR_PACKAGES


def _is_users_file(file: str | None) -> bool:
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return file is not None and not any(Path(file).is_relative_to(each) for each in libraries)


def _parts(root: Any, skip_unreadable: bool, nested_sets: int = 3) -> Iterator[Any]:
    """All that `root` holds, depth first. What is met again is named by its number."""

    def rank(member: Any) -> str:
        if type(member) in _PLAIN:
            return repr(member)
        parts = _parts(member, True, nested_sets - 1)
        return digest_of(islice(parts, _PARTS_THAT_ORDER_A_SET))

    seen: dict[int, tuple[int, Any]] = {}
    waiting = [root]
    while waiting:
        subject = waiting.pop()
        kind = type(subject)
        if kind in _PLAIN or (kind in (list, tuple) and _PLAIN.issuperset(map(type, subject))):
            yield repr(subject)
        elif isinstance(subject, np.generic) or (
            kind is np.ndarray and not subject.dtype.hasobject
        ):
            yield f"{kind.__name__} {subject.dtype}{subject.shape}"
            yield np.ascontiguousarray(subject).reshape(-1).view(np.uint8)
        elif id(subject) in seen:
            yield f"number {seen[id(subject)][0]}"
        else:
            if kind is not tuple:  # Whether equal tuples are one object is an accident.
                seen[id(subject)] = len(seen), subject
            try:
                if kind in (set, frozenset):
                    contents = sorted(subject, key=rank) if nested_sets else []
                else:
                    contents = _contents(subject)
            except Exception as error:
                if not skip_unreadable:
                    raise Unreadable(kind.__name__) from error
                contents = []
            yield f"{kind.__name__} of {len(contents)}"
            waiting += reversed(contents)


def _contents(subject: Any) -> list[Any]:
    kind = type(subject)
    if kind in (list, tuple) or isinstance(subject, MappingView):
        return list(subject)
    if kind in (dict, types.MappingProxyType):
        return [list(subject), list(subject.values())]
    if isinstance(subject, _HOLD_NO_DATA) or any(subject is x for x in _GLOBAL_GENERATORS):
        return []
    if isinstance(subject, types.ModuleType | types.FunctionType | type):
        return _code_contents(subject)
    if isinstance(subject, Env | Space):  # Many envs pickle only their constructor's arguments.
        return [kind, {k: v for k, v in _attributes(subject).items() if "_np_random" not in k}]
    match subject:
        case types.CodeType():
            return [subject.co_code, subject.co_consts, subject.co_names, subject.co_varnames]
        case types.MethodType():
            return [subject.__func__, subject.__self__]
        case property():
            return [subject.fget, subject.fset]
        case weakref.ref():
            return [subject()]
        case Enum():
            return [kind, subject.name, subject.value]
        case set() | frozenset():
            return [kind, set(subject), _attributes(subject)]
        case Labels():
            return [subject.items]
        case io.IOBase() if subject in (sys.stdout, sys.stderr) or not subject.readable():
            return []  # Notes go there, and nothing comes back.
    if callable(wrapped := getattr(subject, "__dict__", {}).get("__wrapped__")):
        return [kind, wrapped]  # A cache or a compiler around a function.
    if hasattr(kind, "get_parameters") and hasattr(subject, "num_timesteps"):
        # Stable-Baselines3's model also holds clock times.
        scalings = [(x.obs_rms, x.clip_obs, x.epsilon) for x in normalizers_of(subject)]
        return [kind, repr(subject.policy), subject.get_parameters(), scalings]
    if hasattr(kind, "__torch_function__") and hasattr(kind, "detach"):
        return [str(subject.dtype), tuple(subject.shape), subject.flatten().tolist()]
    if dataclasses.is_dataclass(subject) and _is_ours(kind.__module__):
        # A field that is added later changes the digest only of what uses it.
        fields = {each.name: getattr(subject, each.name) for each in dataclasses.fields(subject)}
        return [(name, value) for name, value in sorted(fields.items()) if not is_unused(value)]
    return _as_pickled(subject)


def is_unused(value: Any) -> bool:
    """Whether an optional field holds nothing."""
    return value is None or (isinstance(value, Mapping) and not value)


def _as_pickled(subject: Any) -> list[Any]:
    reduce = copyreg.dispatch_table.get(type(subject))
    recipe = reduce(subject) if reduce else subject.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [getattr(subject, "__module__", None), recipe]
    make, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if state is not None and state is getattr(subject, "__dict__", None):
        state = _attributes(subject)
    return [type(subject), make, arguments, state, list(items or ()), list(pairs or ())]


def _attributes(subject: Any) -> dict[str, Any]:
    """An object's attributes, less those that it fills in when they are first read."""
    return {
        name: value
        for name, value in sorted(vars(subject).items())
        if not isinstance(getattr(type(subject), name, None), functools.cached_property)
    }


def _code_contents(subject: types.ModuleType | types.FunctionType | type) -> list[Any]:
    module = subject.__name__ if isinstance(subject, types.ModuleType) else subject.__module__
    name = getattr(subject, "__qualname__", "")
    if module in sys.modules and not is_users_module(module) and not _is_closure(subject):
        # Our own code may move from one file to another.
        return [module.partition(".")[0] if name and _is_ours(module) else module, name]
    if isinstance(subject, types.FunctionType):
        return _function_contents(subject)
    members = [
        (key, getattr(member, "__func__", member))
        for key, member in sorted(vars(subject).items())
        if isinstance(member, types.FunctionType) or not key.startswith(("__", "_abc_"))
    ]
    return [name, members, getattr(subject, "__bases__", ())]


def _is_closure(subject: Any) -> bool:
    """Whether a function was made by a call, and so holds values that its name does not tell."""
    return isinstance(subject, types.FunctionType) and "<" in subject.__qualname__


def _function_contents(function: types.FunctionType) -> list[Any]:
    held = [function.__defaults__, function.__kwdefaults__, vars(function)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    scope, home = function.__globals__, function.__globals__.get("__name__")
    if home in sys.modules and not is_users_module(home):
        return [function.__qualname__, held]
    code = function.__code__
    read = sorted(set(_names(code, "LOAD_GLOBAL", "LOAD_NAME")) & scope.keys())
    imported = [_users_source(name) for name in _names(code, "IMPORT_NAME")]
    return [code, held, [scope[name] for name in read], imported]


def _names(code: types.CodeType, *operations: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant, *operations)


def _users_source(module: str) -> bytes | None:
    """The file of a module that a function imports only when it runs, if that is the user's."""
    with suppress(ImportError, ValueError, OSError):
        spec = None if _is_ours(module) else importlib.util.find_spec(module)
        if spec and spec.has_location and _is_users_file(spec.origin):
            return Path(str(spec.origin)).read_bytes()
    return None
