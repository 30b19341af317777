"""Digests that are equal from one process to the next, and change when their subject does.

A pickle's bytes depend on memory addresses, line numbers and the order of sets, so they cannot say
whether a folder's results came from this problem and this code.
"""

import dataclasses
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from mdp import MDP, Dynamics
from mdp.env import layers, time_limit
from mdp.labels import Labels
from mdp.measures import Measures, NamedArrays
from mdp.problems import Problem

OUR_PACKAGES = frozenset({"mdp", "planners", "deep", "bellmark"})
MAX_DEPTH = 40
TRIAL_STEPS = 100
CONSTANTS = (int, float, str, tuple, np.ndarray, types.FunctionType, Space, MDP, Dynamics)


def fingerprint(subject: Any) -> str:
    """A digest of data, of the user's own code with what it refers to, and of libraries' names."""
    digest = hashlib.sha256()
    for part in _parts(subject, {}, 0):
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def problem_fingerprint(problem: Any) -> str:
    """A digest of a model, or of an env's code and constants and of what it does from one seed."""
    if isinstance(problem, MDP):
        return fingerprint(problem)
    trials = [_trial(problem) for _ in range(2)]
    # What differs between two tries, in an env that ignores its seed, says nothing of the problem.
    return fingerprint(
        [(key, part) for key, part in trials[0].items() if trials[1].get(key) == part]
    )


def _trial(problem: Any) -> dict[str, str]:
    with Problem(problem).playing() as (env,):
        env.action_space.seed(0)
        seen: list[Any] = [env.reset(seed=0)]
        for _ in range(TRIAL_STEPS):
            seen.append(env.step(env.action_space.sample(**_mask_in(seen[-1][-1]))))
            if seen[-1][2] or seen[-1][3]:
                seen.append(env.reset())
        facts: dict[str, Any] = {
            "steps": [each[:-1] for each in seen],
            "time limit": time_limit(env),
        }
        for depth, layer in enumerate(layers(env)):
            facts[f"{depth}"] = type(layer)
            facts |= {
                f"{depth}.{name}": value
                for name, value in vars(layer).items()
                if isinstance(value, CONSTANTS)
            }
        return {key: fingerprint(fact) for key, fact in facts.items()}


def _mask_in(info: dict[str, Any]) -> dict[str, Any]:
    return {"mask": np.asarray(info["action_mask"], np.int8)} if "action_mask" in info else {}


def is_users_module(name: str | None) -> bool:
    """Whether a module is the user's own, rather than an installed library."""
    if name == "__main__":
        return True
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    if file is None or str(name).partition(".")[0] in OUR_PACKAGES:
        return False
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return not any(Path(file).is_relative_to(folder) for folder in libraries)


def _parts(subject: Any, seen: dict[int, Any], depth: int) -> Iterator[Any]:
    if subject is None or isinstance(subject, str | bytes | int | float | np.generic | Path):
        yield repr(subject)
    elif isinstance(subject, np.ndarray) and subject.dtype.kind != "O":
        yield f"{subject.dtype}{subject.shape}"
        yield np.ascontiguousarray(subject).reshape(-1).view(np.uint8)
    elif isinstance(subject, set | frozenset):
        yield from sorted(fingerprint(item) for item in subject)
    elif depth < MAX_DEPTH and id(subject) not in seen:
        if not isinstance(subject, tuple):  # Whether equal tuples are one object is an accident.
            seen[id(subject)] = subject
        yield type(subject).__name__
        for item in _contents(subject):
            yield from _parts(item, seen, depth + 1)
        yield "end"


def _contents(subject: Any) -> list[Any]:
    if isinstance(subject, list | tuple):
        return list(subject)
    if isinstance(subject, Measures):
        return list(subject.stored().items())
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
    if hasattr(subject, "get_parameters"):  # Stable-Baselines3's model also holds clock times.
        return [type(subject), subject.get_parameters()]
    if hasattr(subject, "state_dict"):  # A network or an optimiser.
        return [type(subject), subject.state_dict()]
    if hasattr(subject, "tolist"):  # A tensor, or an array of objects.
        return [subject.tolist()]
    if isinstance(subject, Space | range | slice | complex):
        return [repr(subject)]
    if isinstance(subject, MDP):  # What a model does not have leaves its digest as it is.
        parts = subject._fields().values()
        return [part for part in parts if not isinstance(part, NamedArrays) or part]
    if dataclasses.is_dataclass(subject) and type(subject).__module__.startswith("mdp."):
        return [getattr(subject, field.name) for field in dataclasses.fields(subject)]
    if isinstance(subject, Labels):
        return [subject.items]
    return [type(subject), getattr(subject, "__dict__", None)]


def _code_contents(subject: types.ModuleType | types.FunctionType | type) -> list[Any]:
    module = subject.__name__ if isinstance(subject, types.ModuleType) else subject.__module__
    if not is_users_module(module):
        return [module, getattr(subject, "__qualname__", None)]
    if isinstance(subject, types.FunctionType):
        used = sorted(set(_names_used(subject.__code__)) & subject.__globals__.keys())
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


def _names_used(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_used(constant)
