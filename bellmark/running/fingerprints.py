"""Fingerprints of a problem and of each method, by which a results folder detects a change.

A fingerprint is equal from one process to the next, and changes when its subject does. A pickle's
bytes depend on memory addresses, line numbers and the order of sets, so they cannot serve. Objects
with no rule here are taken apart by the pickle protocol, and their parts are hashed.
"""

import copyreg
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import io
import os
import random
import re
import secrets
import site
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Iterator, Mapping, MappingView
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env, Space

from bellmark.inputs.methods import MethodSpec
from mdp import MDP, POMDP
from mdp.envs.model_env import layers, time_limit
from mdp.envs.problem import Problem
from mdp.envs.trial import seeded_trial
from mdp.models.labels import Labels
from mdp.models.stages import ImplicitOutcomes
from mdp.policies.sb3 import normalizers_of

OUR_PACKAGES = frozenset({"mdp", "planners", "deep", "bellmark"})
_PRIMITIVES = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
# Every process seeds these differently, and `from random import choice` refers to one.
_GLOBAL_GENERATORS = [getattr(draw, "__self__", None) for draw in (random.random, np.random.rand)]
_SORT_KEY_PARTS = 200
TRIAL_STEPS = 100
# The env inside, how the env was made, its random state, and clock times.
_IGNORED_ATTRIBUTES = re.compile(r"env|_?(cached_)?spec|_saved_kwargs|_np_random|\w+_queue")


class UnreadableError(Exception):
    """An object cannot be fingerprinted. The message is the name of its type."""


def fingerprint(subject: Any, *, skip_unreadable: bool = False) -> str:
    """A digest of data, of the user's own code with what it refers to, and of libraries' names."""
    return hash_parts(_parts(subject, skip_unreadable))


def hash_parts(parts: Iterator[Any]) -> str:
    """The SHA-256 of a sequence of strings and buffers."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()


def is_users_module(name: str | None) -> bool:
    """Whether a module is the user's own, rather than an installed library."""
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    return name == "__main__" or (not _is_ours(name) and is_users_file(file))


def _is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] in OUR_PACKAGES


def is_users_file(file: str | None) -> bool:
    """Whether a file lies outside Python's own library and the installed packages."""
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return file is not None and not any(Path(file).is_relative_to(each) for each in libraries)


def _parts(root: Any, skip_unreadable: bool, nested_sets: int = 3) -> Iterator[Any]:
    """Yield the contents of `root`, depth first. An object seen before yields its number."""

    def sort_key(member: Any) -> str:
        if type(member) in _PRIMITIVES:
            return repr(member)
        parts = _parts(member, True, nested_sets - 1)
        return hash_parts(islice(parts, _SORT_KEY_PARTS))

    seen: dict[int, tuple[int, Any]] = {}
    stack = [root]
    while stack:
        subject = stack.pop()
        kind = type(subject)
        is_flat = kind in (list, tuple) and _PRIMITIVES.issuperset(map(type, subject))
        is_numeric = kind is np.ndarray and not subject.dtype.hasobject
        if kind in _PRIMITIVES or is_flat:
            yield repr(subject)
        elif is_numeric or isinstance(subject, np.generic):
            yield f"{kind.__name__} {subject.dtype}{subject.shape}"
            yield np.ascontiguousarray(subject).reshape(-1).view(np.uint8)
        elif id(subject) in seen:
            yield f"number {seen[id(subject)][0]}"
        else:
            if kind is not tuple:  # Python may or may not share equal tuples.
                seen[id(subject)] = len(seen), subject
            try:
                if kind in (set, frozenset):
                    contents = sorted(subject, key=sort_key) if nested_sets else []
                else:
                    contents = _contents(subject)
            except Exception as error:
                if not skip_unreadable:
                    raise UnreadableError(kind.__name__) from error
                contents = []
            yield f"{kind.__name__} of {len(contents)}"
            stack += reversed(contents)


def _contents(subject: Any) -> list[Any]:
    kind = type(subject)
    if kind in (list, tuple) or isinstance(subject, MappingView):
        return list(subject)
    if kind in (dict, types.MappingProxyType):
        return [list(subject), list(subject.values())]
    if isinstance(subject, _LOCK_TYPES) or any(subject is x for x in _GLOBAL_GENERATORS):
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
            return []  # An output stream cannot affect results.
    if callable(wrapped := getattr(subject, "__dict__", {}).get("__wrapped__")):
        return [kind, wrapped]  # A cache or a compiler around a function.
    if hasattr(kind, "get_parameters") and hasattr(subject, "num_timesteps"):
        # Stable-Baselines3's model also holds clock times.
        normalization = [(x.obs_rms, x.clip_obs, x.epsilon) for x in normalizers_of(subject)]
        return [kind, repr(subject.policy), subject.get_parameters(), normalization]
    if hasattr(kind, "__torch_function__") and hasattr(kind, "detach"):
        return [str(subject.dtype), tuple(subject.shape), subject.flatten().tolist()]
    if isinstance(subject, ImplicitOutcomes):  # Reading its fields would multiply it out.
        return _reduce(subject)
    if dataclasses.is_dataclass(subject) and _is_ours(kind.__module__):
        # A field that is added later changes the digest only of what uses it.
        names = (x.name for x in dataclasses.fields(subject) if x.metadata.get("digest", True))
        fields = {name: getattr(subject, name) for name in names}
        empty = {k for k, x in fields.items() if x is None or (isinstance(x, Mapping) and not x)}
        return [(name, fields[name]) for name in sorted(fields.keys() - empty)]
    return _reduce(subject)


def _reduce(subject: Any) -> list[Any]:
    reduce = copyreg.dispatch_table.get(type(subject))
    reduced = reduce(subject) if reduce else subject.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [getattr(subject, "__module__", None), reduced]
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if state is not None and state is getattr(subject, "__dict__", None):
        state = _attributes(subject)
    return [type(subject), make, arguments, state, list(items or ()), list(pairs or ())]


def _attributes(subject: Any) -> dict[str, Any]:
    """An object's attributes, without its cached properties."""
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
    """Whether a function is defined inside another, and so may capture values."""
    return isinstance(subject, types.FunctionType) and "<" in subject.__qualname__


def _function_contents(function: types.FunctionType) -> list[Any]:
    captured = [function.__defaults__, function.__kwdefaults__, vars(function)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            captured.append(cell.cell_contents)
    scope, module = function.__globals__, function.__globals__.get("__name__")
    if module in sys.modules and not is_users_module(module):
        return [function.__qualname__, captured]
    code = function.__code__
    read = sorted(set(_names(code, "LOAD_GLOBAL", "LOAD_NAME")) & scope.keys())
    imported = [_users_source(name) for name in _names(code, "IMPORT_NAME")]
    return [code, captured, [scope[name] for name in read], imported, *_environment(code)]


def _environment(code: types.CodeType) -> Iterator[tuple[str, str]]:
    """The environment variables that some code may read: those whose names it holds."""
    reads_any = not {"environ", "getenv"}.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _environment(constant)
        elif reads_any and isinstance(constant, str) and constant in list(os.environ):
            yield constant, os.environ[constant]


def _names(code: types.CodeType, *operations: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant, *operations)


def _users_source(module: str) -> bytes | None:
    """The source of a module that a function imports in its body, if it is the user's."""
    with suppress(ImportError, ValueError, OSError):
        spec = None if _is_ours(module) else importlib.util.find_spec(module)
        if spec and spec.has_location and is_users_file(spec.origin):
            return Path(str(spec.origin)).read_bytes()
    return None


@dataclass(frozen=True)
class Identity:
    """What a problem or a method is: readable `facts`, and a digest that covers the rest.

    Attributes:
        unreadable: The type of a part that cannot be fingerprinted. The digest is then random, so
            that it never matches.
    """

    facts: dict[str, Any]
    digest: str
    unreadable: str = ""

    @classmethod
    def of(cls, facts: dict[str, Any], subject: Any) -> "Identity":
        try:
            return cls(facts, fingerprint(subject))
        except UnreadableError as error:
            return cls(facts, secrets.token_hex(32), str(error))


def describe_method(method: MethodSpec) -> dict[str, Any]:
    """A method's kind, budget and settings in readable form. A results folder stores them."""
    settings = {key: to_readable(value) for key, value in sorted(method.settings.items())}
    return {"method": method.kind} | ({"steps": method.steps} if method.steps else {}) | settings


def to_readable(value: Any) -> Any:
    """A value as it is if JSON keeps it exactly, and otherwise as short text."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if type(value) in (set, frozenset):
        return f"{{{', '.join(sorted(map(repr, value)))}}}"
    text = repr(tuple(value) if isinstance(value, list) else value)
    return without_addresses(text) if len(text) < 200 else type(value).__name__


def is_literal(value: Any) -> bool:
    """Whether `to_readable` loses nothing of a value: a number, text, or a short tuple of those."""
    items = value if isinstance(value, list | tuple) else [value]
    return _PRIMITIVES.issuperset(map(type, items)) and to_readable(value) != type(value).__name__


def without_addresses(text: str) -> str:
    """`text` without the memory addresses in it, which differ between processes."""
    return re.sub(r" at 0x\w+", "", text)


def method_identity(method: MethodSpec) -> Identity:
    """A method is identified by the source of its policy and by its settings."""
    # A list typed on the command line is the tuple that was passed in Python.
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in method.settings.items()}
    return Identity.of(describe_method(method), [method.source, sorted(settings.items())])


def problem_identity(problem: Any, facts: dict[str, Any]) -> Identity:
    """A model is identified by its contents, and an env by its code, data and seeded steps.

    The steps cover parts that cannot be read, such as a physics engine.
    """
    if isinstance(problem, MDP):
        return Identity.of(facts, problem)
    if isinstance(problem, POMDP):
        sensor = [(x.data, x.indices.astype(int), x.indptr.astype(int)) for x in problem._matrices]
        return Identity.of(facts, [problem.model, problem.observation_labels, sensor])
    return Identity(facts, _env_digest(problem))


def _env_digest(problem: Any) -> str:
    def trial() -> dict[str, str]:
        with Problem(problem).open_envs() as (env,):
            steps = list(seeded_trial(env, TRIAL_STEPS))
            facts: dict[str, Any] = {"steps": steps, "time limit": time_limit(env)}
            for depth, layer in enumerate(layers(env)):
                facts[f"{depth}"] = type(layer)
                for name, value in vars(layer).items():
                    if not _IGNORED_ATTRIBUTES.fullmatch(name):
                        facts[f"{depth}.{name}"] = value
            return {key: fingerprint(fact, skip_unreadable=True) for key, fact in facts.items()}

    first, second = trial(), trial()
    # An env may ignore its seed, so leave out whatever differs between two trials.
    return fingerprint([(key, part) for key, part in first.items() if second.get(key) == part])
